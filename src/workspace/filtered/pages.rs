//! Keeps the kernel's copy of a file's contents current at each open and each lock.
//!
//! This goes by the file's own change time, so it holds whether or not inotify has said anything.

use rustix::fs::OFlags;

use super::backlog::{Ticket, Urgency};
use super::disk::{Stamp, Stat};
use super::locks::Lock;
use super::nodes::Number;
use super::state::{Halt, Outcome, State};
use crate::guest::messages::FsEvent;

/// How far a request for a lock has come. It is tried again after each wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Locking {
    Begun,
    /// What the box wrote through a mapping has reached the disk.
    WrittenBack,
    Done,
}

impl State {
    /// Whoever gets a lock sees all that was written before, and whoever gives one up has written all.
    pub fn lock(&mut self, lock: Lock, waiter: Option<u64>, step: &mut Locking) -> Outcome<()> {
        let open = self.handles.get(lock.handle)?;
        let (number, file) = (open.node, self.handles.file(lock.handle));
        let Some(file) = file.filter(|_| !self.reserved.contains_key(&open.identity)) else {
            return self.set_lock(lock, waiter);
        };
        if *step == Locking::Begun {
            *step = Locking::WrittenBack;
            let may_be_mapped = rustix::fs::fcntl_getfl(&*file)?.contains(OFlags::RDWR);
            if may_be_mapped && self.ends_exclusion(lock) && Stat::of(&*file)?.size > 0 {
                self.drop_pages(number);
                self.wait_for(self.changes.backlog.ticket())?;
            }
        }
        if *step == Locking::WrittenBack {
            self.set_lock(lock, waiter)?;
            *step = Locking::Done;
            if lock.kind != libc::F_UNLCK {
                // The last holder may have written, and let go, since this request began.
                let stat = Stat::of(&*file)?;
                if !self.has_current_pages(number, &stat) {
                    self.changes.forget_attributes(number);
                    if stat.size > 0 {
                        self.drop_pages(number);
                    }
                }
                let ticket = self.begin_barrier();
                self.wait_for(ticket)?;
            }
        }
        Ok(())
    }

    fn wait_for(&self, ticket: Ticket) -> Outcome<()> {
        if self.changes.backlog.has_served(ticket) { Ok(()) } else { Err(Halt::Echo(ticket)) }
    }

    pub fn has_current_pages(&self, number: Number, stat: &Stat) -> bool {
        self.nodes.get(number).is_ok_and(|node| node.pages.is_some() && node.pages == stat.stamp())
    }

    /// Has the guest open the file, at which the kernel writes its pages back and drops them. A
    /// file that has lost its name is out of the guest's reach. The kernel drops the pages of that
    /// one when it sees a new time of modification.
    pub fn drop_pages(&mut self, number: Number) {
        if let Some(name) = self.nodes.get(number).ok().and_then(|node| node.names.last()) {
            self.changes.send_echo(name.clone(), &[FsEvent::Reopen], Urgency::Stale);
        }
    }

    /// The kernel drops the pages only after the open has been answered. So they count as current
    /// once the opener has been heard from again.
    pub fn note_dropped_pages(&mut self, number: Number, stamp: Option<Stamp>) {
        if let Ok(node) = self.nodes.get_mut(number) {
            node.pages = stamp;
        }
    }

    pub fn open_for_echo(&mut self, number: Number) {
        let handle = self.nodes.get(number).ok().and_then(|node| node.handles.first().copied());
        let file = handle.and_then(|handle| self.handles.file(handle));
        let stamp = file.and_then(|file| Stat::of(&*file).ok()?.stamp());
        self.changes.reopened = Some((number, stamp));
    }
}
