//! Keeps a file that the host has just changed within reach, from a lookup to the open behind it.
//!
//! On the disk those two are one step. Here the host can replace the file between them, and the
//! kernel repeats a call only once. So the name of such a file is not cached, which makes each call
//! start with a lookup, and the call may then go on with the file that this lookup found.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::backlog::Name;
use super::disk::{self, Stat};
use super::judging::{Directory, Entry};
use super::nodes::Number;
use super::state::State;

/// A file that has rested this long is unlikely to be replaced in the next few microseconds.
const RESTLESS: Duration = Duration::from_secs(1);
/// A pin is needed only for a moment, so the oldest one makes room.
const MAX_PINS: usize = 64;

#[derive(Default)]
pub struct Pins(VecDeque<Pin>);

struct Pin {
    number: Number,
    name: Name,
    /// `None` once the name has been vacant.
    file: Option<OwnedFd>,
}

impl Pins {
    pub fn add(&mut self, number: Number, name: Name, file: OwnedFd) {
        self.0.truncate(MAX_PINS - 1);
        self.0.push_front(Pin { number, name, file: Some(file) });
    }

    pub fn remove(&mut self, number: Number) {
        self.0.retain(|pin| pin.number != number);
    }

    /// The file may have gone on to become a secret, so it must not be read any more.
    pub fn vacate(&mut self, name: &Name) {
        self.0.iter_mut().filter(|pin| pin.name == *name).for_each(|pin| pin.file = None);
    }

    pub fn is_vacated(&self, number: Number) -> bool {
        self.get(number).is_some_and(|pin| pin.file.is_none())
    }

    fn get(&self, number: Number) -> Option<&Pin> {
        self.0.iter().find(|pin| pin.number == number)
    }
}

impl State {
    /// Opens a file that is worth a pin. The entry is then that of the file which was opened.
    pub fn pin(&mut self, directory: &Directory, entry: &mut Entry) -> Option<OwnedFd> {
        let is_restless = |stat: &Stat| {
            !stat.is_directory() && stat.links < 2 && disk::age(stat.changed) < RESTLESS
        };
        if !is_restless(&entry.stat) || entry.is_own || entry.is_held || directory.place.is_closed {
            return None;
        }
        let file = disk::open(&directory.opened, entry.name(), OFlags::PATH).ok()?;
        let stat = Stat::of(&file).ok()?;
        if stat.identity != entry.stat.identity {
            *entry = self.judge(&directory.place, entry.name(), stat);
        }
        is_restless(&stat).then_some(file)
    }

    /// The pinned file, if the host has put another in its place since the lookup.
    pub fn reach_pinned(&mut self, number: Number) -> Result<(Entry, OwnedFd)> {
        let file = self.pins.get(number).and_then(|pin| pin.file.as_ref()).ok_or(Errno::STALE)?;
        let file = rustix::io::fcntl_dupfd_cloexec(file, 0)?;
        let stat = Stat::of(&file)?;
        // Whatever took its last name is in the queue by now.
        self.hear();
        let pin = self.pins.get(number).filter(|pin| pin.file.is_some() && stat.links == 0);
        let (parent, name) = pin.ok_or(Errno::STALE)?.name.clone();
        let place = self.place(parent)?;
        Ok((self.judge(&place, &name, stat), file))
    }
}
