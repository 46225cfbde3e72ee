//! The three ways to hold a box to the path rules. Each driver has all that a launch does
//! differently for it, so nothing else in `launch` asks which kind of view a box has.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rustix::process::{getgid, getuid};
use tokio::sync::mpsc::UnboundedSender;

use super::App;
use crate::base::config::ViewSetting;
use crate::base::error::Result;
use crate::base::host::Programs;
use crate::base::store::Store;
use crate::sandbox::{self, Backend, Plan, Running};
use crate::workspace::mount_watcher::{MountWatcher, Phase};
use crate::workspace::{Observer, View, ViewKind, Viewer, filtered};

pub trait ViewDriver {
    fn kind(&self) -> ViewKind;

    /// Completes the plan before the box starts. `notices` are for the user, in plain text.
    fn prepare(
        &self,
        _plan: &mut Plan,
        _view: &View,
        _viewer: &Viewer,
        _observer: Option<Arc<dyn Observer>>,
        _notices: UnboundedSender<String>,
    ) -> Result<()> {
        Ok(())
    }

    /// What keeps a running box to the rules while the host changes files, if it needs anything.
    fn watcher(
        &self,
        _view: &Arc<View>,
        _surveyed: SystemTime,
        _phase: Phase,
        _running: &Running,
    ) -> Option<MountWatcher> {
        None
    }
}

/// Fails if the box cannot have the view that the settings ask for.
pub fn choose(
    app: &App,
    backend: &Backend,
    setting: ViewSetting,
    workspace: Option<&Path>,
) -> Result<Box<dyn ViewDriver>> {
    Ok(match (backend.view(setting, workspace)?, backend) {
        (ViewKind::Mounts, Backend::Seatbelt) => Box::new(SeatbeltProfile),
        (ViewKind::Mounts, _) => Box::new(Mounts),
        (ViewKind::Filtered, Backend::Bubblewrap(_)) => {
            Box::new(Filtered { is_mounted_by_host: app.host_mounts_view.get() })
        }
        (ViewKind::Filtered, _) => Box::new(Filtered { is_mounted_by_host: false }),
    })
}

/// A FUSE file system that boxgate serves, and that asks the rules at each request.
struct Filtered {
    is_mounted_by_host: bool,
}

impl ViewDriver for Filtered {
    fn kind(&self) -> ViewKind {
        ViewKind::Filtered
    }

    fn prepare(
        &self,
        plan: &mut Plan,
        view: &View,
        viewer: &Viewer,
        observer: Option<Arc<dyn Observer>>,
        notices: UnboundedSender<String>,
    ) -> Result<()> {
        // `choose` has checked the project's disk, but not those of the other trees.
        view.outermost().try_for_each(ViewKind::check_disk)?;
        plan.filter(view.outermost());
        let mut user = plan.user;
        if self.is_mounted_by_host {
            plan.fusermount =
                Some(sandbox::fusermount(&Programs::new(viewer.box_writable.clone()))?);
            // The kernel reads a FUSE server's ids in the user namespace that made the mount.
            user = (getuid().as_raw(), getgid().as_raw());
        }
        let state = viewer.directories.state.clone();
        // The view's threads cannot share the main thread's connection to the store.
        let record =
            move |before: &_, after: &_| Store::open(&state)?.update_withheld(before, after);
        plan.view_descriptors =
            filtered::serve(view, viewer.clone(), user, notices, observer, record)?;
        plan.view_failure = view.failure();
        Ok(())
    }
}

/// The host's own trees, with a cover mounted over each hidden or protected path.
struct Mounts;

impl ViewDriver for Mounts {
    fn kind(&self) -> ViewKind {
        ViewKind::Mounts
    }

    fn watcher(
        &self,
        view: &Arc<View>,
        surveyed: SystemTime,
        phase: Phase,
        running: &Running,
    ) -> Option<MountWatcher> {
        Some(MountWatcher::new(view.clone(), surveyed, phase, running.coverer()))
    }
}

/// macOS denies access by a path's name, so a file that is saved later needs no new cover.
struct SeatbeltProfile;

impl ViewDriver for SeatbeltProfile {
    fn kind(&self) -> ViewKind {
        ViewKind::Mounts
    }

    fn prepare(
        &self,
        plan: &mut Plan,
        view: &View,
        _: &Viewer,
        _: Option<Arc<dyn Observer>>,
        _: UnboundedSender<String>,
    ) -> Result<()> {
        plan.by_name = view.by_name();
        Ok(())
    }
}
