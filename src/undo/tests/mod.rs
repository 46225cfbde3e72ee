//! The tests in `tests/boxed` use real boxes. These reach the states that a box seldom does.

mod checkpoints;
mod formats;
mod kills;
mod stored;
mod undoing;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::record::Node;
use super::turns::{Proposal, UndoResult};
use super::{Choice, Label, Scope, Tracker};
use crate::base::host::git::Git;
use crate::base::host::{BoxWritableDirs, Programs};
use crate::workspace::Access;

pub struct Project {
    scratch: tempfile::TempDir,
    hidden: Mutex<Vec<&'static str>>,
}

impl Scope for Project {
    fn roots(&self) -> Vec<PathBuf> {
        vec![self.root()]
    }

    fn access(&self, path: &Path, _: bool) -> Access {
        let is_hidden = self.hidden.lock().unwrap().iter().any(|hidden| path == self.path(hidden));
        if is_hidden { Access::Hidden } else { Access::Visible }
    }
}

impl Project {
    /// Each file holds the text `old`.
    pub fn with(files: &[&str]) -> Self {
        let scratch = tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
        let project = Self { scratch, hidden: Mutex::default() };
        fs::create_dir(project.root()).unwrap();
        project.write_each(files, "old");
        project
    }

    pub fn root(&self) -> PathBuf {
        self.scratch.path().join("work")
    }

    fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root().join(path)
    }

    fn history(&self) -> PathBuf {
        self.scratch.path().join("history")
    }

    /// A tracker as a new process would open it.
    pub fn open(&self) -> Arc<Tracker> {
        let git = Git::new(&Programs::new(BoxWritableDirs(Vec::new())), self.scratch.path());
        Arc::new(Tracker::new(self.history(), self.root(), git, 1 << 30))
    }

    fn hide(&self, path: &'static str) {
        self.hidden.lock().unwrap().push(path);
    }

    fn write(&self, path: impl AsRef<Path>, text: &str) {
        fs::create_dir_all(self.path(&path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn write_each(&self, paths: &[&str], text: &str) {
        for path in paths {
            self.write(path, text);
        }
    }

    fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn remove(&self, path: &str) {
        let path = self.path(path);
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }

    fn link(&self, path: &str, target: impl AsRef<Path>) {
        self.remove(path);
        symlink(target, self.path(path)).unwrap();
    }

    pub fn set_mode(&self, path: impl AsRef<Path>, mode: u32) {
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// A turn between two checkpoints.
    fn turn(&self, work: impl FnOnce()) {
        self.turn_of(&self.open(), work);
    }

    fn turn_of(&self, tracker: &Tracker, work: impl FnOnce()) {
        self.start(tracker);
        work();
        self.end(tracker);
    }

    /// Returns the files that were too large.
    fn start(&self, tracker: &Tracker) -> Vec<PathBuf> {
        tracker.begin_turn(Label::new("agent".into(), "prompt", None));
        if tracker.skip_checkpoint() {
            Vec::new()
        } else {
            tracker.checkpoint_before_turn(self).unwrap()
        }
    }

    fn end(&self, tracker: &Tracker) {
        tracker.end_turn();
        if !tracker.skip_checkpoint() {
            tracker.checkpoint_after_turn(self).unwrap();
        }
    }

    fn propose(&self) -> Option<Proposal> {
        self.open().propose(&Choice::default(), Some(self)).unwrap()
    }

    fn carry_out(&self, proposal: &Proposal) -> UndoResult {
        self.open().carry_out(proposal, Some(self)).unwrap()
    }

    fn undo(&self) -> UndoResult {
        self.carry_out(&self.propose().unwrap())
    }

    /// The plan on one line: `~` restore, `+` bring back, `-` delete, `!` conflict, `?` not kept.
    fn summary(&self) -> String {
        let Some(Proposal { plan, turn, .. }) = self.propose() else { return "nothing".into() };
        let steps = plan.steps.iter().map(|(path, step)| match (&step.from, &step.to) {
            (Node::Absent, _) => ('+', path),
            (_, Node::Absent) => ('-', path),
            _ => ('~', path),
        });
        let conflicts = plan.conflicts.keys().map(|it| ('!', it));
        let left = conflicts.chain(plan.not_kept.iter().map(|it| ('?', it)));
        let named = steps.chain(left).map(|(mark, path)| {
            format!("{mark}{}", path.strip_prefix(self.root()).unwrap().display())
        });
        let is_unfinished = turn.header.kind == super::record::Kind::UnfinishedTurn;
        named.chain(is_unfinished.then(|| "unfinished".into())).collect::<Vec<_>>().join(" ")
    }

    /// The files in the history that hold this text.
    fn copies_of(&self, text: &str) -> Vec<PathBuf> {
        let mut found = Vec::new();
        let look = |path: &Path, _: &_| {
            found.extend(
                fs::read(path).is_ok_and(|it| it == text.as_bytes()).then(|| path.to_owned()),
            );
            true
        };
        super::disk::walk(&self.history(), look).unwrap();
        found
    }

    fn contents(&self) -> Vec<String> {
        let mut all = Vec::new();
        let look = |path: &Path, _: &_| {
            let metadata = path.symlink_metadata().unwrap();
            let file = metadata.is_file().then(|| (metadata.nlink(), fs::read(path).unwrap()));
            let target = path.read_link().ok();
            all.push(format!("{path:?} {:o} {target:?} {file:?}", metadata.mode()));
            true
        };
        super::disk::walk(&self.root(), look).unwrap();
        all.sort();
        all
    }
}
