//! Chooses what makes a box. There is no weaker box to fall back to.

use std::path::{Path, PathBuf};

use super::bubblewrap;
use super::container::{self, Containers};
use super::engine::Kind;
use crate::config::{Backend, Directories, Settings, ViewSetting};
use crate::error::{Cause, Error, Result};
use crate::gate::Boundary;
use crate::host::{Programs, kernel};
use crate::text;
use crate::workspace::{ViewKind, filtered};

/// What `auto` tries, best first. bubblewrap starts in milliseconds, and has the host's toolchains.
/// On a Mac a container can only have mounts, while Seatbelt also hides a secret that is saved later.
pub const CANDIDATES: [Backend; 3] = if cfg!(target_os = "macos") {
    [Backend::Seatbelt, Backend::Docker, Backend::Podman]
} else {
    [Backend::Bubblewrap, Backend::Docker, Backend::Podman]
};

/// A back end that is there. `Running::start` starts a box with it.
pub enum Maker {
    Bubblewrap(PathBuf),
    Seatbelt,
    Container(Box<Containers>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scrutiny {
    /// An installed program is taken to work, which costs no time.
    Presence,
    Trial,
}

pub struct Chosen {
    pub maker: Maker,
    /// The better ones, and what is wrong with each.
    passed_over: Vec<(Backend, Error)>,
    was_named: bool,
}

pub struct Chooser<'a> {
    pub settings: &'a Settings,
    pub programs: &'a Programs,
    pub directories: &'a Directories,
}

impl Chooser<'_> {
    pub async fn choose(&self, scrutiny: Scrutiny) -> Result<Chosen> {
        self.choose_but(scrutiny, &[]).await
    }

    /// `unfit` has the back ends that have refused this box, by name.
    pub async fn choose_but(&self, scrutiny: Scrutiny, unfit: &[(&str, Error)]) -> Result<Chosen> {
        let mut passed_over = Vec::new();
        if self.settings.backend != Backend::Auto {
            let maker = self.probe(self.settings.backend, scrutiny).await?;
            return Ok(Chosen { maker, passed_over, was_named: true });
        }
        for backend in CANDIDATES {
            let probed = self.probe(backend, scrutiny).await;
            match probed.and_then(|maker| self.if_fit(maker, unfit)) {
                Ok(maker) => return Ok(Chosen { maker, passed_over, was_named: false }),
                Err(error) => passed_over.push((backend, error)),
            }
        }
        // The remedy for a back end that works but for this box is the nearest at hand.
        let errors = || passed_over.iter().map(|(_, error)| error);
        let nearest = errors().filter(|error| error.cause == Some(Cause::UnfitBackend));
        let fix = nearest.chain(errors()).find_map(|error| error.fix.clone());
        Err(Error { fix, ..Error::new(format!("no back end works. {}", faults(&passed_over))) })
    }

    /// What is known beforehand saves building an image for a box that would be refused.
    fn if_fit(&self, maker: Maker, unfit: &[(&str, Error)]) -> Result<Maker> {
        if let Some((_, refusal)) = unfit.iter().find(|(name, _)| *name == maker.name()) {
            return Err(refusal.clone());
        }
        let (Some(containers), Some(root)) = (maker.containers(), &self.settings.workspace) else {
            return Ok(maker);
        };
        if self.settings.view != ViewSetting::Mounts {
            containers.check_view()?;
        }
        if kernel::is_known_to_ignore_case(root) {
            return Err(container::ignores_case(&text::path(root)));
        }
        Ok(maker)
    }

    /// Whether this back end can make a box under these settings, and if not, the remedy.
    pub async fn probe(&self, backend: Backend, scrutiny: Scrutiny) -> Result<Maker> {
        if boundary_of(backend, self.settings) < self.settings.containment.of_commands().needs() {
            let what = format!(
                "the settings demand hardware containment, and {} gives only kernel confinement",
                backend.name()
            );
            let fix = "set container.runtime to Kata, set containment = \"kernel\", or run boxgate itself in a virtual machine";
            return Err(Error::new(what).fix(fix));
        }
        let containers = async |kind| {
            let found = Containers::find(kind, self.settings, self.directories).await?;
            Ok(Maker::Container(found.into()))
        };
        match backend {
            Backend::Docker => containers(Kind::Docker).await,
            Backend::Podman => containers(Kind::Podman).await,
            _ if self.settings.backend == Backend::Auto
                && self.settings.container.runtime.is_some() =>
            {
                Err(Error::new("container.runtime asks for a container"))
            }
            Backend::Auto | Backend::Bubblewrap => self.bubblewrap(scrutiny).await,
            Backend::Seatbelt => super::seatbelt::check().map(|()| Maker::Seatbelt),
        }
    }

    async fn bubblewrap(&self, scrutiny: Scrutiny) -> Result<Maker> {
        let program = bubblewrap::program(self.programs)?;
        if scrutiny == Scrutiny::Trial {
            bubblewrap::try_out(&program).await?;
        }
        Ok(Maker::Bubblewrap(program))
    }
}

impl Maker {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Bubblewrap(_) => Backend::Bubblewrap.name(),
            Self::Seatbelt => Backend::Seatbelt.name(),
            Self::Container(containers) => containers.engine.kind.name(),
        }
    }

    /// The view that a box gets, or why it is refused. No back end falls back to covers unasked.
    pub fn view(&self, setting: ViewSetting, workspace: Option<&Path>) -> Result<ViewKind> {
        let Some(workspace) = workspace.filter(|_| setting != ViewSetting::Mounts) else {
            return Ok(ViewKind::Mounts);
        };
        match self {
            // It mounts nothing: its profile denies by name, also what is saved later.
            Self::Seatbelt if setting == ViewSetting::Auto => return Ok(ViewKind::Mounts),
            Self::Seatbelt => {
                let what = "workspace.view is \"filtered\", which seatbelt does not offer";
                return Err(Error::new(what).fix("set it to \"auto\""));
            }
            Self::Container(containers) => containers.check_view()?,
            Self::Bubblewrap(_) => {}
        }
        ViewKind::check_disk(workspace)?;
        filtered::check_device().map(|()| ViewKind::Filtered)
    }

    pub fn containers(&self) -> Option<&Containers> {
        if let Self::Container(containers) = self { Some(containers) } else { None }
    }
}

impl Chosen {
    /// Finishes "because".
    pub fn why(&self) -> String {
        match &self.passed_over[..] {
            _ if self.was_named => "the settings or --backend name it".into(),
            [] => "it is the first choice, and works".into(),
            better => format!("nothing better works. {}", faults(better)),
        }
    }

    pub fn warning(&self) -> Option<String> {
        let warning = || format!("the box runs on {}, because {}", self.maker.name(), self.why());
        (!self.passed_over.is_empty()).then(warning)
    }

    pub fn was_named(&self) -> bool {
        self.was_named
    }

    /// Whether a failure to start is a reason to choose again, by trial.
    pub fn is_a_guess(&self) -> bool {
        !self.was_named && self.maker.containers().is_none()
    }
}

/// What every box under these settings gives.
pub fn boundary(settings: &Settings) -> Boundary {
    boundary_of(settings.backend, settings)
}

/// With a runtime set, `auto` means a container.
fn boundary_of(backend: Backend, settings: &Settings) -> Boundary {
    match backend {
        Backend::Auto | Backend::Docker | Backend::Podman => {
            container::boundary(settings.container.runtime.as_deref())
        }
        Backend::Bubblewrap | Backend::Seatbelt => Boundary::Kernel,
    }
}

fn faults(failures: &[(Backend, Error)]) -> String {
    let faults =
        failures.iter().map(|(backend, error)| format!("{}: {}", backend.name(), error.what));
    faults.collect::<Vec<_>>().join("; ")
}
