//! Looks at a box's trees beside the relay: at each edge of a turn, and with a sentry whenever they change.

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
use crate::workspace::{View, disarm_unfinished};

pub struct TurnMonitor {
    view: Arc<View>,
    turn_began: Cell<Option<SystemTime>>,
    /// Only mounts need a sentry.
    post: Option<Post>,
}

struct Post {
    /// Whoever locks first is served first, so the edges of turns keep their order.
    mount_watcher: Arc<Mutex<MountWatcher>>,
    _watching: AbortOnDropHandle<()>,
}

/// What came of some work of the sentry's.
#[derive(Default)]
pub struct Upshot {
    /// In Markdown.
    pub notices: Vec<String>,
    pub needs_new_box: bool,
    is_watching: bool,
}

impl TurnMonitor {
    pub(super) fn new(view: Arc<View>, phase: Phase, launched: SystemTime) -> Self {
        let turn_began = (phase == Phase::InTurn).then_some(launched).into();
        Self { view, turn_began, post: None }
    }

    /// Its first walk runs while the agent starts.
    pub(super) fn with(self, mount_watcher: MountWatcher, prompter: Rc<dyn Prompter>) -> Self {
        let mount_watcher = Arc::new(Mutex::new(mount_watcher));
        let first = mount_watcher.clone().try_lock_owned().expect("nobody else has it yet");
        let watching = AbortOnDropHandle::new(spawn_local(watch(first, prompter)));
        Self { post: Some(Post { mount_watcher, _watching: watching }), ..self }
    }

    /// A barrier: all that the host did before it is visible in the box, and is in the rules.
    pub async fn catch_up(&self) -> Upshot {
        let view = self.view.clone();
        let is_current =
            view.is_caught_up() || spawn_blocking(move || view.catch_up()).await.unwrap_or(false);
        let upshot = self.work(MountWatcher::catch_up).await;
        let needs_new_box = upshot.needs_new_box || !is_current || self.view.is_outdated();
        Upshot { needs_new_box, ..upshot }
    }

    pub async fn enter(&self, phase: Phase) -> Upshot {
        let mut disarmed = Vec::new();
        match (phase, self.turn_began.take()) {
            (Phase::InTurn, began) => {
                self.turn_began.set(began.or_else(|| Some(SystemTime::now())))
            }
            (Phase::BetweenTurns, Some(began)) => disarmed = disarm_unfinished(&self.view, began),
            (Phase::BetweenTurns, None) => {}
        }
        let mut upshot = self.work(move |mount_watcher| mount_watcher.enter(phase)).await;
        upshot.notices.append(&mut disarmed);
        upshot
    }

    async fn work(&self, act: impl FnOnce(&mut MountWatcher) + Send + 'static) -> Upshot {
        match &self.post {
            Some(post) => work(post.mount_watcher.clone().lock_owned().await, act).await,
            None => Upshot::default(),
        }
    }
}

async fn watch(mut first: OwnedMutexGuard<MountWatcher>, prompter: Rc<dyn Prompter>) {
    let mount_watcher = OwnedMutexGuard::mutex(&first).clone();
    let Ok((doorbell, first)) = spawn_blocking(move || (first.take_post(), first)).await else {
        return;
    };
    // SAFETY: it owns the descriptor, which so stays open for as long as it is registered.
    let register = |it| unsafe { AsyncFd::register_with_interest(it, Interest::READABLE) }.ok();
    let doorbell = doorbell.and_then(register);
    let mut upshot = work(first, MountWatcher::catch_up).await;
    loop {
        upshot.notices.into_iter().for_each(|notice| prompter.tell(notice));
        let Some(doorbell) = doorbell.as_ref().filter(|_| upshot.is_watching) else { return };
        let Ok(mut ready) = doorbell.readable().await else { return };
        if rustix::io::ioctl_fionread(doorbell) == Ok(0) {
            ready.clear_ready();
        }
        upshot = work(mount_watcher.clone().lock_owned().await, MountWatcher::catch_up).await;
    }
}

/// Most turns change no name, and then this costs one system call.
async fn work(
    mut mount_watcher: OwnedMutexGuard<MountWatcher>,
    act: impl FnOnce(&mut MountWatcher) + Send + 'static,
) -> Upshot {
    if mount_watcher.is_quiet() {
        act(&mut mount_watcher);
    } else {
        // The lock comes back too, so that no turn is prepared before the notices are told.
        let working = spawn_blocking(move || {
            act(&mut mount_watcher);
            mount_watcher
        });
        let Ok(back) = working.await else {
            return Upshot { needs_new_box: true, ..Upshot::default() };
        };
        mount_watcher = back;
    }
    Upshot {
        notices: mount_watcher.take_notices(),
        needs_new_box: mount_watcher.needs_new_box(),
        is_watching: mount_watcher.is_watching(),
    }
}
