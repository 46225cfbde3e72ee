//! Receives one box's changes from the filtered view. Picks those that undo covers and has them
//! recorded. A change that cannot be recorded waits for the user's consent.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::mpsc::UnboundedSender;

use super::areas::{self, Areas};
use super::disk::{self, FileKey, Status};
use super::record::{Header, Label};
use super::recorder::{BackupError, RecordOptions};
use super::tracker::{Recording, Tracker, Turn, lock};
use crate::workspace::{Action, Coverage, Observer, Refusal};

/// A question for the user: a call of the box waits, because undo cannot back up what it would
/// destroy. Dropping this refuses the call.
pub struct BackupQuestion {
    pub path: PathBuf,
    pub why: String,
    consent: Arc<OnceLock<bool>>,
}

impl BackupQuestion {
    pub fn allow(self) {
        _ = self.consent.set(true);
    }
}

impl Drop for BackupQuestion {
    fn drop(&mut self) {
        _ = self.consent.set(false);
    }
}

impl Tracker {
    /// The observer for one box, which may write below `roots`. It takes the folders in `skipped` for rebuildable.
    pub fn observer(
        self: &Arc<Self>,
        roots: Vec<PathBuf>,
        skipped: Vec<PathBuf>,
        questions: UnboundedSender<BackupQuestion>,
    ) -> Arc<dyn Observer> {
        let tracker = self.clone();
        Arc::new(BoxObserver { tracker, roots, skipped, questions, last_found: Mutex::default() })
    }
}

struct BoxObserver {
    tracker: Arc<Tracker>,
    /// Outermost first.
    roots: Vec<PathBuf>,
    skipped: Vec<PathBuf>,
    questions: UnboundedSender<BackupQuestion>,
    /// Caches the last result of `name_of`, which has to walk the project.
    last_found: Mutex<Option<(FileKey, Option<PathBuf>)>>,
}

impl BoxObserver {
    fn root_of(&self, path: &Path) -> Option<&PathBuf> {
        self.roots.iter().rfind(|root| path.starts_with(root))
    }

    /// A file that was moved into a rebuildable folder is followed there until the record ends.
    fn is_recorded(&self, recording: &mut Recording, path: &Path) -> bool {
        self.root_of(path).is_some_and(|root| {
            if let Some(folder) = self.skipped.iter().find(|it| path.starts_with(it) && path != *it)
            {
                recording.areas.take_for_rebuildable(folder);
            }
            !recording.areas.is_in_rebuildable(&self.tracker.git, root, path)
                || recording.recorder.as_ref().is_some_and(|recorder| recorder.has_recorded(path))
        })
    }

    /// Whether `from` gets a name under which its later removal might go unrecorded.
    fn may_go_unrecorded(&self, known: &mut Areas, from: &Path, to: &Path) -> bool {
        let git = &self.tracker.git;
        self.root_of(to).is_some_and(|root| areas::may_become_rebuildable(root, to))
            && !areas::looks_rebuildable(from)
            && !self.root_of(from).is_some_and(|root| known.is_in_rebuildable(git, root, from))
    }

    /// The part of an action that concerns undo.
    fn relevant<'a>(&self, recording: &mut Recording, action: Action<'a>) -> Option<Action<'a>> {
        let mut is_recorded = |path| self.is_recorded(recording, path);
        match action {
            Action::Link { from, to } if !is_recorded(from) => {
                is_recorded(to).then_some(Action::Create(to))
            }
            Action::Link { from, to } if !is_recorded(to) => Some(Action::Attributes(from)),
            Action::Rename { from, to } | Action::Exchange(from, to) => {
                (is_recorded(from) | is_recorded(to)).then_some(action)
            }
            _ if is_recorded(action.path()) => Some(action),
            // The file may have a hard link in a recorded folder.
            Action::Write(path) | Action::Truncate(path) if self.root_of(path).is_some() => {
                Status::of(path).is_ok_and(|status| status.links > 1).then_some(action)
            }
            _ => None,
        }
    }

    fn record(
        &self,
        recording: &mut Recording,
        turn: &Turn,
        allow_loss: bool,
        action: Action,
        act: &mut dyn FnMut(),
    ) -> Result<(), BackupError> {
        let new_names = match action {
            Action::Rename { from, to } | Action::Link { from, to } => vec![(from, to)],
            Action::Exchange(one, other) => vec![(one, other), (other, one)],
            _ => Vec::new(),
        };
        let mut may_go_unrecorded = false;
        for (from, to) in new_names {
            may_go_unrecorded |= self.may_go_unrecorded(&mut recording.areas, from, to);
            if !allow_loss && areas::is_sign_of_output(to) && self.is_recorded(recording, to) {
                let error = std::io::Error::other("its folder would then pass for build output");
                return Err(BackupError { path: to.to_owned(), error });
            }
        }
        if recording.recorder.is_none() {
            match self.tracker.open_record(recording, turn) {
                Ok(recorder) => recording.recorder = Some(recorder),
                Err(_) if allow_loss => {}
                Err(error) => {
                    let error = std::io::Error::other(error.what);
                    return Err(BackupError { path: action.path().to_owned(), error });
                }
            }
        }
        let Recording { recorder: Some(recorder), areas, .. } = recording else {
            act();
            return Ok(());
        };
        if turn.is_open && recorder.record.header.label.prompts.len() < turn.label.prompts.len() {
            let label = Label::clone(&turn.label);
            recorder.set_header(Header { label, ..recorder.record.header.clone() });
        }
        self.tracker.has_changes.store(true, Relaxed);
        recorder.note_areas(&areas.git_directories, &areas.rebuildable);
        let options = RecordOptions { roots: &self.roots, allow_loss, may_go_unrecorded };
        recorder.record(&action, &options, act)?;
        areas.note(&action);
        Ok(())
    }
}

impl Observer for BoxObserver {
    fn observe(&self, action: Action, act: &mut dyn FnMut()) -> Result<Coverage, Refusal> {
        let mut recording = lock(&self.tracker.recording);
        let turn = lock(&self.tracker.turn).clone();
        if recording.serial != turn.serial {
            self.tracker.rotate_record(&mut recording, &turn);
        }
        let Some(action) = self.relevant(&mut recording, action) else {
            act();
            self.tracker.note_change();
            return Ok(Coverage::Ignored);
        };
        let answer = turn.consent.as_ref().and_then(|consent| consent.get().copied());
        if turn.consent.is_some() && answer.is_none() {
            return Err(Refusal::Asking);
        }
        self.tracker.rotate_record(&mut recording, &turn);
        // Rotating the record forgets the folders' kinds, so classify this action's folders again.
        if recording.recorder.is_none() {
            self.relevant(&mut recording, action);
        }
        let recorded = self.record(&mut recording, &turn, answer == Some(true), action, act);
        self.tracker.note_change();
        match recorded {
            Ok(()) => Ok(Coverage::Recorded),
            Err(_) if answer.is_some() => Err(Refusal::NoRoom),
            Err(BackupError { path, error }) => {
                let consent = lock(&self.tracker.turn).consent.insert(Arc::default()).clone();
                _ = self.questions.send(BackupQuestion { path, why: error.to_string(), consent });
                Err(Refusal::Asking)
            }
        }
    }

    fn name_of(&self, device: u64, inode: u64) -> Option<PathBuf> {
        let (file, mut last) = ((device, inode), lock(&self.last_found));
        let leads_to_it = |path: &PathBuf| Status::of(path).is_ok_and(|status| status.key == file);
        if !last.as_ref().is_some_and(|(key, name)| *key == file && name.iter().all(leads_to_it)) {
            let mut found = None;
            for root in &self.roots {
                _ = disk::walk(root, |path, status| {
                    if found.is_none() && status.key == file {
                        found = Some(path.to_owned());
                    }
                    found.is_none()
                });
            }
            *last = Some((file, found));
        }
        last.as_ref()?.1.clone()
    }

    fn note_host_change(&self, path: &Path) {
        let mut recording = lock(&self.tracker.recording);
        let is_unrecorded =
            path.ancestors().any(|above| recording.areas.rebuildable.contains(above));
        recording.shares_rebuildable |= is_unrecorded;
    }

    fn note_closed(&self, device: u64, inode: u64) {
        let mut recording = lock(&self.tracker.recording);
        self.tracker.note_change();
        if let Some(recorder) = &mut recording.recorder {
            recorder.note_closed((device, inode));
        }
    }

    fn note_ignored_file_closed(&self) {
        self.tracker.note_change();
    }
}
