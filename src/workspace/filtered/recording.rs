//! Every change that the box makes to the host's disk passes through here, so that it can be undone.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::disk::{self, Identity, Stat};
use super::judging::Entry;
use super::state::{Halt, Outcome, State};
use crate::workspace::{Action, Refusal};

impl State {
    /// Runs `act`, which must have no effect before it is run: the request may be tried again.
    pub fn recorded<T>(
        &mut self,
        action: Action,
        act: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let Some(observer) = self.observer.clone() else { return act(self) };
        if matches!(action, Action::Link { .. } | Action::Rename { .. } | Action::Exchange(..)) {
            self.unrecorded.clear();
        }
        let (mut act, mut outcome) = (Some(act), None);
        match observer.observe(action, &mut || outcome = act.take().map(|act| act(self))) {
            Ok(()) => outcome.unwrap_or(Err(Errno::IO.into())),
            Err(Refusal::Asking) => Err(Halt::Blocked),
            Err(Refusal::NoRoom) => Err(Errno::NOSPC.into()),
        }
    }

    /// The same for a file by its descriptor, wherever it is by now. A held one is outside the project.
    pub fn recorded_on<T>(
        &mut self,
        (file, identity): (impl AsFd, Identity),
        action: impl FnOnce(&Path) -> Action,
        act: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let observer = self.observer.as_ref().filter(|_| !self.unrecorded.contains(&identity));
        let Some(observer) = observer else { return act(self) };
        let mut path = Some(disk::path_of(&file).ok_or(Errno::NAMETOOLONG)?);
        let is_marked =
            |path: &PathBuf| path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)");
        if path.take_if(|path| is_marked(path)).is_some() && Stat::of(&file)?.links > 0 {
            path = observer.name_of(identity.device, identity.inode);
        }
        match path {
            Some(path) => self.recorded(action(&path), act),
            None => act(self),
        }
    }

    /// Installs and builds write thousands of new files that undo ignores. This spares each write to
    /// one of them the search for its path.
    pub fn note_created(&mut self, file: &Entry) {
        if self.observer.as_ref().is_some_and(|observer| observer.ignores(&file.path)) {
            self.unrecorded.insert(file.stat.identity);
        }
    }
}
