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

use super::Face;
use crate::workspace::sentry::{Phase, Sentry};
use crate::workspace::{View, disarm_unfinished};

pub struct Vigil {
    view: Arc<View>,
    turn_began: Cell<Option<SystemTime>>,
    /// Only mounts need a sentry.
    post: Option<Post>,
}

struct Post {
    /// Whoever locks first is served first, so the edges of turns keep their order.
    sentry: Arc<Mutex<Sentry>>,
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

impl Vigil {
    pub(super) fn new(view: Arc<View>, phase: Phase, launched: SystemTime) -> Self {
        let turn_began = (phase == Phase::InTurn).then_some(launched).into();
        Self { view, turn_began, post: None }
    }

    /// Its first walk runs while the agent starts.
    pub(super) fn with(self, sentry: Sentry, face: Rc<dyn Face>) -> Self {
        let sentry = Arc::new(Mutex::new(sentry));
        let first = sentry.clone().try_lock_owned().expect("nobody else has it yet");
        let watching = AbortOnDropHandle::new(spawn_local(watch(first, face)));
        Self { post: Some(Post { sentry, _watching: watching }), ..self }
    }

    /// A barrier: all that the host did before it is visible in the box, and is in the rules.
    pub async fn catch_up(&self) -> Upshot {
        let view = self.view.clone();
        let is_current =
            view.is_caught_up() || spawn_blocking(move || view.catch_up()).await.unwrap_or(false);
        let upshot = self.work(Sentry::catch_up).await;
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
        let mut upshot = self.work(move |sentry| sentry.enter(phase)).await;
        upshot.notices.append(&mut disarmed);
        upshot
    }

    async fn work(&self, act: impl FnOnce(&mut Sentry) + Send + 'static) -> Upshot {
        match &self.post {
            Some(post) => work(post.sentry.clone().lock_owned().await, act).await,
            None => Upshot::default(),
        }
    }
}

async fn watch(mut first: OwnedMutexGuard<Sentry>, face: Rc<dyn Face>) {
    let sentry = OwnedMutexGuard::mutex(&first).clone();
    let Ok((doorbell, first)) = spawn_blocking(move || (first.take_post(), first)).await else {
        return;
    };
    // SAFETY: it owns the descriptor, which so stays open for as long as it is registered.
    let register = |it| unsafe { AsyncFd::register_with_interest(it, Interest::READABLE) }.ok();
    let doorbell = doorbell.and_then(register);
    let mut upshot = work(first, Sentry::catch_up).await;
    loop {
        upshot.notices.into_iter().for_each(|notice| face.tell(notice));
        let Some(doorbell) = doorbell.as_ref().filter(|_| upshot.is_watching) else { return };
        let Ok(mut ready) = doorbell.readable().await else { return };
        if rustix::io::ioctl_fionread(doorbell) == Ok(0) {
            ready.clear_ready();
        }
        upshot = work(sentry.clone().lock_owned().await, Sentry::catch_up).await;
    }
}

/// Most turns change no name, and then this costs one system call.
async fn work(
    mut sentry: OwnedMutexGuard<Sentry>,
    act: impl FnOnce(&mut Sentry) + Send + 'static,
) -> Upshot {
    if sentry.is_quiet() {
        act(&mut sentry);
    } else {
        // The lock comes back too, so that no turn is prepared before the notices are told.
        let working = spawn_blocking(move || {
            act(&mut sentry);
            sentry
        });
        let Ok(back) = working.await else {
            return Upshot { needs_new_box: true, ..Upshot::default() };
        };
        sentry = back;
    }
    Upshot {
        notices: sentry.take_notices(),
        needs_new_box: sentry.needs_new_box(),
        is_watching: sentry.is_watching(),
    }
}
