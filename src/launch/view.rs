//! Starts the server of a filtered view.

use std::sync::Arc;

use rustix::process::{getgid, getuid};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::App;
use crate::base::error::Result;
use crate::base::host::Programs;
use crate::base::store::Store;
use crate::sandbox::{self, Backend, Plan};
use crate::workspace::{Observer, View, ViewKind, Viewer, filtered};

impl App {
    /// Returns its notices for the user. `None` under mounts, which need no server.
    pub(super) fn serve_view(
        &self,
        view: &View,
        viewer: &Viewer,
        observer: Option<Arc<dyn Observer>>,
        backend: &Backend,
        plan: &mut Plan,
    ) -> Result<Option<UnboundedReceiver<String>>> {
        if view.kind() == ViewKind::Mounts {
            return Ok(None);
        }
        // The project's disk has been checked, but not those of the other trees.
        view.outermost().try_for_each(ViewKind::check_disk)?;
        let mut user = plan.user;
        if self.host_mounts_view.get() && matches!(backend, Backend::Bubblewrap(_)) {
            plan.fusermount =
                Some(sandbox::fusermount(&Programs::new(viewer.box_writable.clone()))?);
            // The kernel reads a FUSE server's ids in the user namespace that made the mount.
            user = (getuid().as_raw(), getgid().as_raw());
        }
        let (notices, received) = unbounded_channel();
        let state = viewer.directories.state.clone();
        // The view's threads cannot share the relay's connection to the store.
        let record =
            move |before: &_, after: &_| Store::open(&state)?.update_withheld(before, after);
        plan.view_descriptors =
            filtered::serve(view, viewer.clone(), user, notices, observer, record)?;
        plan.view_breakdown = view.breakdown();
        Ok(Some(received))
    }
}
