//! Joins a box to its project's undo history, and keeps that work off the relay's thread.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;

use super::App;
use crate::base::config::Settings;
use crate::base::error::{Context, Result};
use crate::base::host::git::Git;
use crate::base::text;
use crate::gate::BoxContext;
use crate::undo::{Label, Losses, Scope, Style, Tracker, ViewScope};
use crate::workspace::ViewKind;

const WORTH_MENTIONING: Duration = Duration::from_secs(2);

/// By workspace.
pub(super) type Trackers = Rc<RefCell<BTreeMap<PathBuf, Arc<Tracker>>>>;

impl App {
    pub fn tracker(&self, workspace: &Path, git: &Git, settings: &Settings) -> Arc<Tracker> {
        let (directory, budget) =
            (self.directories.checkpoints(workspace), settings.undo.budget_bytes());
        let new = || Arc::new(Tracker::new(directory, workspace.into(), git.clone(), budget));
        let tracker =
            self.trackers.borrow_mut().entry(workspace.into()).or_insert_with(new).clone();
        tracker.set_budget(budget);
        tracker
    }
}

pub struct BoxUndo {
    pub tracker: Arc<Tracker>,
    scope: ViewScope,
    /// The last checkpoint may have been taken by another box's rules, until this is set.
    has_had_turn: Cell<bool>,
}

impl BoxUndo {
    pub fn new(tracker: Arc<Tracker>, context: &BoxContext) -> Self {
        Self { tracker, scope: ViewScope(context.view.clone()), has_had_turn: false.into() }
    }

    fn uses_checkpoints(&self) -> bool {
        self.scope.0.kind() == ViewKind::Mounts
    }

    /// Runs what may block. It gets a scope if this box needs checkpoints.
    pub async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tracker, Option<&dyn Scope>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let is_needed = self.uses_checkpoints();
        self.with_scope(move |tracker, scope| work(tracker, is_needed.then_some(scope))).await
    }

    async fn with_scope<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tracker, &dyn Scope) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (tracker, scope) = (self.tracker.clone(), self.scope.clone());
        spawn_blocking(move || work(&tracker, &scope)).await.context("undo has failed")?
    }

    /// Whether `end_turn` has any work to do. It never waits.
    pub fn has_changes(&self) -> bool {
        self.tracker.has_changes() || self.uses_checkpoints() && self.tracker.needs_checkpoint()
    }

    /// Under the filtered view this mostly returns at once, and touches no file.
    pub async fn begin_turn(&self, label: Label, style: Style, tell: &dyn Fn(String)) {
        self.tracker.begin_turn(label);
        let is_first = !self.has_had_turn.replace(true);
        if !self.uses_checkpoints() {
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
        let taken = match tokio::time::timeout(WORTH_MENTIONING, &mut taking).await {
            Ok(taken) => taken,
            Err(_) => {
                tell("Saving a checkpoint for undo. Later ones copy only what has changed.".into());
                taking.await
            }
        };
        let workspace = self.scope.0.workspace().unwrap_or(Path::new("/"));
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
        let losses = if self.uses_checkpoints() && !self.tracker.skip_checkpoint() {
            Box::pin(self.with_scope(|tracker, scope| tracker.checkpoint_after_turn(scope))).await
        } else if self.tracker.has_changes() {
            Box::pin(self.with_scope(|tracker, _| Ok(tracker.settle()))).await
        } else {
            Ok(Losses::default())
        };
        losses.inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default()
    }

    /// For when the box has ended.
    pub async fn close(&self) {
        let tracker = self.tracker.clone();
        _ = spawn_blocking(move || tracker.close()).await;
    }
}
