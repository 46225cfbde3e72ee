//! Joins a box to its project's undo history, and keeps that work off the relay's thread.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::spawn_blocking;

use super::{App, BoxGate};
use crate::base::config::{Directories, Settings};
use crate::base::error::{Context, Error, Result};
use crate::base::host::git::Git;
use crate::base::text;
use crate::forks::Fork;
use crate::gate::{BoxContext, Subject};
use crate::undo::{BackupQuestion, History, Label, Losses, Scope, Style, Tracker};
use crate::workspace::{View, ViewKind};

/// The user is told of a checkpoint that takes longer than this.
const SLOW_CHECKPOINT: Duration = Duration::from_secs(2);

/// A fork that is discarded and made again has the same folder, but not the same time.
type Key = (PathBuf, Option<std::time::SystemTime>);

/// One tracker for each workspace, which all boxes of that workspace report to.
#[derive(Clone)]
pub struct Trackers {
    directories: Directories,
    by_workspace: Rc<RefCell<BTreeMap<Key, Arc<Tracker>>>>,
}

impl Trackers {
    pub(super) fn new(directories: Directories) -> Self {
        Self { directories, by_workspace: Rc::default() }
    }

    pub fn of(&self, workspace: &Path, git: &Git, settings: &Settings) -> Arc<Tracker> {
        let directory = self.directories.checkpoints(workspace);
        let history = History { directory, workspace: workspace.into(), borrowed_until: None };
        self.kept_in(history, git, settings, |tracker| tracker)
    }

    /// A fork has a history of its own, which goes when the fork does.
    pub fn of_fork(
        &self,
        fork: &Fork,
        workspace: &Path,
        git: &Git,
        settings: &Settings,
    ) -> Arc<Tracker> {
        let (directory, borrowed_until) = (fork.undo_history(), fork.borrowed_until());
        let history = History { directory, workspace: fork.on_disk(workspace), borrowed_until };
        let (git, fork) = (git.for_fork(fork.files()), fork.clone());
        self.kept_in(history, &git, settings, |it| {
            it.sparing(Box::new(move || fork.hidden_since()))
        })
    }

    fn kept_in(
        &self,
        history: History,
        git: &Git,
        settings: &Settings,
        adapt: impl FnOnce(Tracker) -> Tracker,
    ) -> Arc<Tracker> {
        let (key, budget) =
            ((history.workspace.clone(), history.borrowed_until), settings.undo.budget_bytes());
        let new = || Arc::new(adapt(Tracker::of(history, git.clone(), budget)));
        let tracker = self.by_workspace.borrow_mut().entry(key).or_insert_with(new).clone();
        tracker.set_budget(budget);
        tracker
    }
}

/// Asks the user about each change that is too large for undo to keep.
pub(super) async fn ask_about_room(
    mut questions: UnboundedReceiver<BackupQuestion>,
    gate: Rc<BoxGate>,
) {
    while let Some(question) = questions.recv().await {
        let (path, why) = (question.path.clone(), question.why.clone());
        if gate.decide(Subject::BeyondUndo { path, why }).await.is_ok() {
            question.allow();
        }
    }
}

pub struct BoxUndo {
    pub tracker: Arc<Tracker>,
    scope: Arc<View>,
    uses_checkpoints: bool,
    /// Before this box's first turn, the latest checkpoint may follow another box's rules.
    has_had_turn: Cell<bool>,
}

impl BoxUndo {
    pub fn new(tracker: Arc<Tracker>, context: &BoxContext) -> Self {
        let uses_checkpoints =
            !context.view.fork_kind.unwrap_or(context.view.kind()).reports_changes();
        let scope = context.view.clone();
        Self { tracker, scope, uses_checkpoints, has_had_turn: false.into() }
    }

    /// The project's history, even for a box in a fork. An apply is recorded there.
    pub fn of_project(app: &App, context: &BoxContext) -> Option<Self> {
        let tracker =
            app.trackers.of(context.workspace.as_ref()?, &app.git(context), &context.settings);
        Some(Self { uses_checkpoints: tracker.has_checkpoint(), ..Self::new(tracker, context) })
    }

    /// The history in which a running box's changes are recorded.
    pub fn of_box(app: &App, context: &BoxContext) -> Result<Self> {
        let (git, settings) = (app.git(context), &context.settings);
        let workspace =
            context.workspace.as_ref().ok_or_else(|| Error::new("this box has no project"))?;
        let Some(name) = &context.fork else {
            return Ok(Self::new(app.trackers.of(workspace, &git, settings), context));
        };
        let fork = Fork::find(&app.directories.forks(workspace), name)?;
        let fork = fork.filter(|_| context.view.fork_kind.is_some_and(ViewKind::reports_changes));
        let fork = fork.ok_or_else(|| {
            Error::new("a fork's changes are recorded only under the filtered view")
        })?;
        Ok(Self::new(app.trackers.of_fork(&fork, workspace, &git, settings), context))
    }

    /// Runs blocking work on another thread. `work` gets a scope only if this box uses checkpoints.
    pub async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tracker, Option<&dyn Scope>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let is_needed = self.uses_checkpoints;
        self.with_scope(move |tracker, scope| work(tracker, is_needed.then_some(scope))).await
    }

    async fn with_scope<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tracker, &dyn Scope) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (tracker, scope) = (self.tracker.clone(), self.scope.clone());
        spawn_blocking(move || work(&tracker, &*scope)).await.context("undo has failed")?
    }

    /// Whether `end_turn` has any work to do. It never waits.
    pub fn has_changes(&self) -> bool {
        self.tracker.has_changes() || self.uses_checkpoints && self.tracker.needs_checkpoint()
    }

    /// Without checkpoints this touches no file, except to retire one that an earlier box took.
    pub async fn begin_turn(&self, label: Label, style: Style, tell: &dyn Fn(String)) {
        self.tracker.begin_turn(label);
        let is_first = !self.has_had_turn.replace(true);
        if !self.uses_checkpoints {
            if is_first && self.tracker.has_checkpoint() {
                let retired =
                    self.with_scope(|tracker, scope| tracker.retire_checkpoint(scope)).await;
                retired.unwrap_or_else(|error| tracing::warn!("{error}"));
            }
        } else if is_first || !self.tracker.skip_checkpoint() {
            Box::pin(self.take_checkpoint(style, tell)).await;
        }
    }

    async fn take_checkpoint(&self, style: Style, tell: &dyn Fn(String)) {
        let mut taking =
            std::pin::pin!(self.with_scope(|tracker, scope| tracker.checkpoint_before_turn(scope)));
        let taken = match tokio::time::timeout(SLOW_CHECKPOINT, &mut taking).await {
            Ok(taken) => taken,
            Err(_) => {
                tell("Saving a checkpoint for undo. Later ones copy only what has changed.".into());
                taking.await
            }
        };
        let workspace = self.scope.workspace().unwrap_or(Path::new("/"));
        let name = |path: &PathBuf| {
            style.quote(&path.strip_prefix(workspace).unwrap_or(path).to_string_lossy())
        };
        match taken.map(|too_large| too_large.iter().map(name).collect::<Vec<_>>()) {
            Ok(too_large) if too_large.is_empty() => {}
            Ok(too_large) => tell(format!(
                "Undo has no room for {}. Free some disk space, or raise undo.budget_mib.",
                text::some_of(&too_large, 5)
            )),
            Err(error) => tell(format!("Undo is off for this turn: {}.", style.quote(&error.what))),
        }
    }

    /// Returns what the turn has removed.
    pub async fn end_turn(&self) -> Losses {
        self.tracker.end_turn();
        let losses = if self.uses_checkpoints && !self.tracker.skip_checkpoint() {
            Box::pin(self.with_scope(|tracker, scope| tracker.checkpoint_after_turn(scope))).await
        } else if self.tracker.has_changes() {
            Box::pin(self.with_scope(|tracker, _| Ok(tracker.finish_turn()))).await
        } else {
            Ok(Losses::default())
        };
        losses.inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default()
    }

    /// Finishes the open record once the box has ended.
    pub async fn close(&self) {
        let tracker = self.tracker.clone();
        _ = spawn_blocking(move || tracker.close()).await;
    }
}
