//! Every change that the box makes to the host's disk passes through here, so that it can be undone.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::io::Errno;

use super::disk;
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
        file: impl AsFd,
        action: impl FnOnce(&Path) -> Action,
        act: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let path = disk::path_of(file).ok_or(Errno::NAMETOOLONG)?;
        self.recorded(action(&path), act)
    }
}
