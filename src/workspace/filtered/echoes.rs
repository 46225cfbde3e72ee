//! Answers the guest while it acts out a change of the host's. Nothing here touches the disk.

use std::ffi::OsStr;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::disk::Stat;
use super::names::Told;
use super::nodes::Number;
use super::state::{Outcome, State};
use crate::guest::messages::FsEvent;

impl State {
    /// The kernel makes only a name that it finds missing, and removes only one that it finds.
    pub fn look_up_for_echo(&mut self, parent: Number, name: &OsStr) -> Outcome<Told> {
        let echo = self.changes.echo.as_ref();
        let kind = match echo.filter(|(_, echoed)| (echoed.0, &*echoed.1) == (parent, name)) {
            None | Some((FsEvent::Touch | FsEvent::Reopen, _)) => {
                return self.look_up(parent, name);
            }
            Some((FsEvent::RemoveFile, _)) => FileType::RegularFile,
            Some((FsEvent::RemoveDirectory, _)) => FileType::Directory,
            Some(_) => {
                self.nodes.disown(parent, name);
                return Ok(Told::default());
            }
        };
        match self.remove_for_echo(parent, name) {
            Ok(()) => Ok(Told {
                number: self.nodes.ghost(),
                stat: Stat::imagined(kind, 0),
                ..Told::default()
            }),
            Err(_) => self.look_up(parent, name),
        }
    }

    pub fn make_for_echo(&mut self, parent: Number, name: &OsStr, kind: FileType) -> Outcome<Told> {
        let told = self.look_up(parent, name)?;
        if told.number != 0 && told.stat.kind() == kind {
            return Ok(told);
        }
        self.forget(told.number, 1);
        Err(Errno::EXIST.into())
    }

    /// The name may be back by now.
    pub fn remove_for_echo(&mut self, parent: Number, name: &OsStr) -> Outcome<()> {
        let directory = self.enter(parent)?;
        match self.find(&directory, name)? {
            Some(_) => Err(Errno::BUSY.into()),
            None => {
                self.nodes.disown(parent, name);
                Ok(())
            }
        }
    }

    /// Also of a file that is gone, so that its watchers hear of it.
    pub fn touch_for_echo(&mut self, number: Number) -> Outcome<Told> {
        let known = self.nodes.get(number)?.stat;
        let told =
            self.attributes(number).unwrap_or(Told { number, stat: known, ..Told::default() });
        // The kernel drops a file's pages when it learns of a new time, but not from this answer.
        let stat = Stat { modified: known.modified, ..told.stat };
        Ok(Told { stat, is_lasting: false, ..told })
    }

    pub fn forget(&mut self, number: Number, lookups: u64) {
        if let Some(watch) = self.nodes.forget(number, lookups) {
            self.changes.unwatch(watch);
        }
        if self.nodes.get(number).is_err() {
            self.pins.remove(number);
            self.changes.touched.remove(&number);
        }
    }
}
