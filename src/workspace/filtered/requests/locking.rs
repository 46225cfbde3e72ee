//! Requests for file locks. Whoever gets a lock sees all that was written before, and whoever gives
//! a lock up has written everything to the disk.

use rustix::fs::OFlags;

use crate::workspace::filtered::disk::Stat;
use crate::workspace::filtered::feed::Ticket;
use crate::workspace::filtered::open_files::Lock;
use crate::workspace::filtered::outcome::{Halt, Outcome};
use crate::workspace::filtered::state::State;

/// How far a request for a lock has come. The request runs again after each wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Begun,
    /// What the box wrote through a mapping has reached the disk.
    WrittenBack,
    Done,
}

/// `waiter` is the request's id, if the request waits for the lock.
pub fn lock(state: &mut State, lock: Lock, waiter: Option<u64>, step: &mut Step) -> Outcome<()> {
    let open = state.files.get(lock.handle)?;
    let (id, file) = (open.node, state.files.file(lock.handle));
    let Some(file) = file.filter(|_| !state.files.is_reserved(open.identity)) else {
        return state.files.set_lock(lock, waiter);
    };
    if *step == Step::Begun {
        *step = Step::WrittenBack;
        let may_be_mapped = rustix::fs::fcntl_getfl(&*file)?.contains(OFlags::RDWR);
        if may_be_mapped && state.files.ends_exclusion(lock) && Stat::of(&*file)?.size > 0 {
            state.drop_pages(id);
            wait_for(state, state.replay.ticket())?;
        }
    }
    if *step == Step::WrittenBack {
        state.files.set_lock(lock, waiter)?;
        *step = Step::Done;
        if lock.kind != libc::F_UNLCK {
            // The last holder may have written, and let go, since this request began.
            let stat = Stat::of(&*file)?;
            if !state.inodes.has_current_pages(id, &stat) {
                state.feed.invalidate_attributes(id);
                if stat.size > 0 {
                    state.drop_pages(id);
                }
            }
            let ticket = state.begin_barrier();
            wait_for(state, ticket)?;
        }
    }
    Ok(())
}

fn wait_for(state: &State, ticket: Ticket) -> Outcome<()> {
    if state.replay.has_served(ticket) { Ok(()) } else { Err(Halt::Replay(ticket)) }
}
