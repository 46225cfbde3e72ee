//! Chooses the back end that makes a box. boxgate never falls back to a weaker box.

use std::path::{Path, PathBuf};

use super::bubblewrap;
use super::container::{self, Containers};
use super::engine::Kind;
use crate::base::config::{BackendSetting, Boundary, Directories, Settings, ViewSetting};
use crate::base::error::{Cause, Error, Result};
use crate::base::host::{Programs, kernel};
use crate::base::text;
use crate::workspace::{ViewKind, filtered};

/// What `auto` tries, best first. bubblewrap starts in milliseconds, and has the host's toolchains.
/// On a Mac a container can only have mounts, while Seatbelt also hides a secret that is saved later.
pub const CANDIDATES: [BackendSetting; 3] = if cfg!(target_os = "macos") {
    [BackendSetting::Seatbelt, BackendSetting::Docker, BackendSetting::Podman]
} else {
    [BackendSetting::Bubblewrap, BackendSetting::Docker, BackendSetting::Podman]
};

/// A back end that was found on this machine. `Running::start` starts a box with it.
pub enum Backend {
    Bubblewrap(PathBuf),
    Seatbelt,
    Container(Box<Containers>),
}

/// How thoroughly to check a back end.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ProbeDepth {
    /// Assume that an installed program works, which costs no time.
    Presence,
    /// Run bubblewrap once, to see whether it can make namespaces.
    Trial,
}

pub struct Chosen {
    pub backend: Backend,
    /// The preferred back ends that were skipped, and why.
    passed_over: Vec<(BackendSetting, Error)>,
    was_named: bool,
}

pub struct Chooser<'a> {
    pub settings: &'a Settings,
    pub programs: &'a Programs,
    pub directories: &'a Directories,
}

impl Chooser<'_> {
    pub async fn choose(&self, depth: ProbeDepth) -> Result<Chosen> {
        self.choose_except(depth, &[]).await
    }

    /// `unfit` has the back ends that have refused this box, by name.
    pub async fn choose_except(
        &self,
        depth: ProbeDepth,
        unfit: &[(&str, Error)],
    ) -> Result<Chosen> {
        let mut passed_over = Vec::new();
        if self.settings.backend != BackendSetting::Auto {
            let backend = self.probe(self.settings.backend, depth).await?;
            return Ok(Chosen { backend, passed_over, was_named: true });
        }
        for backend in CANDIDATES {
            let probed = self.probe(backend, depth).await;
            match probed.and_then(|backend| self.if_fit(backend, unfit)) {
                Ok(backend) => return Ok(Chosen { backend, passed_over, was_named: false }),
                Err(error) => passed_over.push((backend, error)),
            }
        }
        // Prefer the remedy for a back end that works in general and only refuses this box, since
        // it is the easiest to apply.
        let errors = || passed_over.iter().map(|(_, error)| error);
        let nearest = errors().filter(|error| error.cause == Some(Cause::UnfitBackend));
        let fix = nearest.chain(errors()).find_map(|error| error.fix.clone());
        Err(Error { fix, ..Error::new(format!("no back end works. {}", faults(&passed_over))) })
    }

    /// Rules a back end out early, which saves building an image for a box that it would refuse.
    fn if_fit(&self, backend: Backend, unfit: &[(&str, Error)]) -> Result<Backend> {
        if let Some((_, refusal)) = unfit.iter().find(|(name, _)| *name == backend.name()) {
            return Err(refusal.clone());
        }
        let (Some(containers), Some(root)) = (backend.containers(), &self.settings.workspace)
        else {
            return Ok(backend);
        };
        if self.settings.view != ViewSetting::Mounts {
            containers.check_view()?;
        }
        if kernel::is_known_to_ignore_case(root) {
            return Err(container::ignores_case(&text::path(root)));
        }
        Ok(backend)
    }

    /// Whether this back end can make a box under these settings, and if not, the remedy.
    pub async fn probe(&self, backend: BackendSetting, depth: ProbeDepth) -> Result<Backend> {
        if boundary_of(backend, self.settings) < self.settings.containment {
            let what = format!(
                "the settings demand hardware containment, and {} gives only kernel confinement",
                backend.name()
            );
            let fix = "set container.runtime to Kata, set containment = \"kernel\", or run boxgate itself in a virtual machine";
            return Err(Error::new(what).fix(fix));
        }
        let containers = async |kind| {
            let found = Containers::find(kind, self.settings, self.directories).await?;
            Ok(Backend::Container(found.into()))
        };
        match backend {
            BackendSetting::Docker => containers(Kind::Docker).await,
            BackendSetting::Podman => containers(Kind::Podman).await,
            _ if self.settings.backend == BackendSetting::Auto
                && self.settings.container.runtime.is_some() =>
            {
                Err(Error::new("container.runtime asks for a container"))
            }
            BackendSetting::Auto | BackendSetting::Bubblewrap => {
                let program = bubblewrap::program(self.programs)?;
                if depth == ProbeDepth::Trial {
                    bubblewrap::try_out(&program).await?;
                }
                Ok(Backend::Bubblewrap(program))
            }
            BackendSetting::Seatbelt => super::seatbelt::check().map(|()| Backend::Seatbelt),
        }
    }
}

impl Backend {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Bubblewrap(_) => BackendSetting::Bubblewrap.name(),
            Self::Seatbelt => BackendSetting::Seatbelt.name(),
            Self::Container(containers) => containers.engine.kind.name(),
        }
    }

    /// The view that a box gets, or why it is refused. No back end falls back to covers unasked.
    pub fn view(&self, setting: ViewSetting, workspace: Option<&Path>) -> Result<ViewKind> {
        let Some(workspace) = workspace.filter(|_| setting != ViewSetting::Mounts) else {
            return Ok(ViewKind::Mounts);
        };
        match self {
            // Seatbelt needs no view: its profile denies by name, even files saved later.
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
    /// The reason for the choice, worded to follow "because".
    pub fn why(&self) -> String {
        match &self.passed_over[..] {
            _ if self.was_named => "the settings or --backend name it".into(),
            [] => "it is the first choice, and works".into(),
            better => format!("nothing better works. {}", faults(better)),
        }
    }

    pub fn warning(&self) -> Option<String> {
        let warning = || format!("the box runs on {}, because {}", self.backend.name(), self.why());
        (!self.passed_over.is_empty()).then(warning)
    }
}

/// The isolation that every box under these settings has.
pub fn boundary(settings: &Settings) -> Boundary {
    boundary_of(settings.backend, settings)
}

/// With a runtime set, `auto` means a container.
fn boundary_of(backend: BackendSetting, settings: &Settings) -> Boundary {
    match backend {
        BackendSetting::Auto | BackendSetting::Docker | BackendSetting::Podman => {
            container::boundary(settings.container.runtime.as_deref())
        }
        BackendSetting::Bubblewrap | BackendSetting::Seatbelt => Boundary::Kernel,
    }
}

fn faults(failures: &[(BackendSetting, Error)]) -> String {
    let faults =
        failures.iter().map(|(backend, error)| format!("{}: {}", backend.name(), error.what));
    faults.collect::<Vec<_>>().join("; ")
}
