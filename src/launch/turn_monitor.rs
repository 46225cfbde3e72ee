//! Checks a box's trees when a turn begins and ends. Under mounts it also runs the mount watcher.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::{spawn_blocking, spawn_local};
use tokio_util::task::AbortOnDropHandle;

use super::Prompter;
use crate::workspace::mount_watcher::{MountWatcher, Phase};
use crate::workspace::{View, set_aside_rebase_commands};

pub struct TurnMonitor {
    view: Arc<View>,
    turn_began: Cell<Option<SystemTime>>,
    /// Set only under mounts. The mutex is fair, so turns' starts and ends reach the watcher in order.
    watching: Option<(Arc<Mutex<MountWatcher>>, AbortOnDropHandle<()>)>,
}

/// What a check of the trees has found.
#[derive(Default)]
pub struct TreeCheck {
    /// For the user, in Markdown.
    pub notices: Vec<String>,
    pub needs_new_box: bool,
    is_watching: bool,
}

impl TurnMonitor {
    pub(super) fn new(view: Arc<View>, phase: Phase, launched: SystemTime) -> Self {
        let turn_began = (phase == Phase::InTurn).then_some(launched).into();
        Self { view, turn_began, watching: None }
    }

    /// Has the watcher follow the host's changes from now on. Its first walk runs while the agent starts.
    pub(super) fn run_watcher(&mut self, watcher: MountWatcher, prompter: Rc<dyn Prompter>) {
        let mount_watcher = Arc::new(Mutex::new(watcher));
        let first = mount_watcher.clone().try_lock_owned().expect("nobody else has it yet");
        let task = AbortOnDropHandle::new(spawn_local(watch(first, prompter)));
        self.watching = Some((mount_watcher, task));
    }

    /// Returns once all that the host has done so far is visible in the box, and is in the rules.
    pub async fn catch_up(&self) -> TreeCheck {
        let view = self.view.clone();
        let is_current =
            view.is_caught_up() || spawn_blocking(move || view.catch_up()).await.unwrap_or(false);
        let check = self.work(MountWatcher::catch_up).await;
        let needs_new_box = check.needs_new_box || !is_current || self.view.is_outdated();
        TreeCheck { needs_new_box, ..check }
    }

    pub async fn enter(&self, phase: Phase) -> TreeCheck {
        let mut disarmed = Vec::new();
        match (phase, self.turn_began.take()) {
            (Phase::InTurn, began) => {
                self.turn_began.set(began.or_else(|| Some(SystemTime::now())))
            }
            (Phase::BetweenTurns, Some(began)) => {
                disarmed = set_aside_rebase_commands(&self.view, began)
            }
            (Phase::BetweenTurns, None) => {}
        }
        let mut check = self.work(move |mount_watcher| mount_watcher.enter(phase)).await;
        check.notices.append(&mut disarmed);
        check
    }

    async fn work(&self, act: impl FnOnce(&mut MountWatcher) + Send + 'static) -> TreeCheck {
        match &self.watching {
            Some((watcher, _)) => work(watcher.clone().lock_owned().await, act).await,
            None => TreeCheck::default(),
        }
    }
}

async fn watch(mut first: OwnedMutexGuard<MountWatcher>, prompter: Rc<dyn Prompter>) {
    let mount_watcher = OwnedMutexGuard::mutex(&first).clone();
    let Ok((events, first)) = spawn_blocking(move || (first.start_watching(), first)).await else {
        return;
    };
    // SAFETY: the `AsyncFd` owns the descriptor, so that stays open for as long as it is registered.
    let register = |it| unsafe { AsyncFd::register_with_interest(it, Interest::READABLE) }.ok();
    let events = events.and_then(register);
    let mut check = work(first, MountWatcher::catch_up).await;
    loop {
        check.notices.into_iter().for_each(|notice| prompter.tell(notice));
        let Some(events) = events.as_ref().filter(|_| check.is_watching) else { return };
        let Ok(mut ready) = events.readable().await else { return };
        if rustix::io::ioctl_fionread(events) == Ok(0) {
            ready.clear_ready();
        }
        check = work(mount_watcher.clone().lock_owned().await, MountWatcher::catch_up).await;
    }
}

/// Runs `act` on another thread only if the watcher has events to handle, which in most turns it has not.
async fn work(
    mut mount_watcher: OwnedMutexGuard<MountWatcher>,
    act: impl FnOnce(&mut MountWatcher) + Send + 'static,
) -> TreeCheck {
    if mount_watcher.is_quiet() {
        act(&mut mount_watcher);
    } else {
        // The lock is kept until the notices are taken, so that no turn is prepared in between.
        let working = spawn_blocking(move || {
            act(&mut mount_watcher);
            mount_watcher
        });
        let Ok(back) = working.await else {
            return TreeCheck { needs_new_box: true, ..TreeCheck::default() };
        };
        mount_watcher = back;
    }
    TreeCheck {
        notices: mount_watcher.take_notices(),
        needs_new_box: mount_watcher.needs_new_box(),
        is_watching: mount_watcher.is_watching(),
    }
}
