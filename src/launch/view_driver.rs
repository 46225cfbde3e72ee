//! The three ways to hold a box to the path rules. This file has all that a launch does
//! differently for each, so nothing else in `launch` asks which kind of view a box has.

use std::sync::Arc;

use rustix::process::{getgid, getuid};
use tokio::sync::mpsc::UnboundedSender;

use super::App;
use crate::base::config::ViewSetting;
use crate::base::error::{Error, Result};
use crate::base::host::Programs;
use crate::base::store::Store;
use crate::sandbox::{self, Backend, Plan};
use crate::workspace::{Observer, View, ViewKind, Viewer, WorkspaceRoots, filtered};

#[derive(Clone, Copy, PartialEq)]
pub enum ViewDriver {
    /// A FUSE file system that boxgate serves, and that asks the rules at each request.
    Filtered { is_mounted_by_host: bool },
    /// The host's own trees, with a cover mounted over each hidden or protected path.
    Mounts,
    /// macOS denies access by a path's name, so a file that is saved later needs no new cover.
    SeatbeltProfile,
}

impl ViewDriver {
    /// Fails if the box cannot have the view that the settings ask for. A fork that `needs_no_view`
    /// gets mounts instead.
    pub fn choose(
        app: &App,
        backend: &Backend,
        setting: ViewSetting,
        place: Option<&WorkspaceRoots>,
        needs_no_view: bool,
    ) -> Result<Self> {
        let kind = match backend.view(setting, place.map(|place| place.root.as_path())) {
            Err(error) if needs_no_view && error.cause.is_some() => ViewKind::Mounts,
            kind => kind?,
        };
        Ok(match (kind, backend) {
            (_, Backend::Seatbelt) if place.is_some_and(|place| place.fork.is_some()) => {
                let what = "a fork needs Linux: Seatbelt cannot put a copy at the project's path";
                return Err(Error::usage(what).fix("work in the project, or in a git worktree"));
            }
            (ViewKind::Mounts, Backend::Seatbelt) => Self::SeatbeltProfile,
            (ViewKind::Mounts, _) => Self::Mounts,
            (ViewKind::Filtered, Backend::Bubblewrap(_)) => {
                Self::Filtered { is_mounted_by_host: app.host_mounts_view.get() }
            }
            (ViewKind::Filtered, _) => Self::Filtered { is_mounted_by_host: false },
        })
    }

    pub fn kind(self) -> ViewKind {
        match self {
            Self::Filtered { .. } => ViewKind::Filtered,
            Self::Mounts | Self::SeatbeltProfile => ViewKind::Mounts,
        }
    }

    /// Completes the plan before the box starts. `notices` are for the user, in plain text.
    pub fn prepare(
        self,
        plan: &mut Plan,
        view: &View,
        viewer: &Viewer,
        observer: Option<Arc<dyn Observer>>,
        notices: UnboundedSender<String>,
    ) -> Result<()> {
        match self {
            Self::Mounts => {}
            Self::SeatbeltProfile => plan.by_name = view.by_name(),
            Self::Filtered { is_mounted_by_host } => {
                // `choose` has checked the project's disk, but not those of the other trees.
                view.outermost().try_for_each(ViewKind::check_disk)?;
                plan.filter(view.mount_points());
                let mut user = plan.user;
                if is_mounted_by_host {
                    plan.fusermount =
                        Some(sandbox::fusermount(&Programs::new(viewer.box_writable.clone()))?);
                    // The kernel reads a FUSE server's ids in the user namespace that made the mount.
                    user = (getuid().as_raw(), getgid().as_raw());
                }
                let state = viewer.directories.state.clone();
                // The view's threads cannot share the main thread's connection to the store.
                let record = move |before: &_, after: &_| {
                    Store::open(&state)?.update_withheld(before, after)
                };
                plan.view_descriptors =
                    filtered::serve(view, viewer.clone(), user, notices, observer, record)?;
                plan.view_failure = view.failure();
                // A command waits for the survey at its first file, whereas an agent is slow to start.
                if plan.setup.agent.is_none() {
                    view.begin_survey();
                }
            }
        }
        Ok(())
    }

    /// Whether a running box needs a `MountWatcher` to keep to the rules while the host changes files.
    pub fn needs_watcher(self) -> bool {
        self == Self::Mounts
    }
}
