//! Tells the threads that look at the files of a listing, such as `grep -r`, from those that want
//! only names. The first kind get each file's attributes with the listing, which saves a request
//! for each. For the others that would cost time, and memory for as long as the kernel keeps them.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::workspace::filtered::inodes::NodeId;

const MAX_WALKERS: usize = 64;
/// Git looks up one `.gitignore` in a directory, and none of the other files.
const TELLING_LOOKUPS: usize = 4;

/// The latest to list a directory comes first.
#[derive(Default)]
pub struct Walkers(Mutex<VecDeque<Walker>>);

struct Walker {
    thread: u32,
    /// The last directory that it listed, and how many files it has looked up there.
    directory: NodeId,
    lookups: usize,
}

impl Walkers {
    fn all(&self) -> MutexGuard<'_, VecDeque<Walker>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether this thread looks at the files that it lists.
    pub fn note_listing(&self, thread: u32, directory: NodeId) -> bool {
        let mut all = self.all();
        let known = all.iter().position(|it| it.thread == thread).and_then(|at| all.remove(at));
        let looks = known.is_some_and(|it| it.lookups >= TELLING_LOOKUPS);
        all.truncate(MAX_WALKERS - 1);
        all.push_front(Walker { thread, directory, lookups: usize::from(looks) * TELLING_LOOKUPS });
        looks
    }

    pub fn note_lookup(&self, thread: u32, directory: NodeId) {
        let mut all = self.all();
        let walker = all.iter_mut().find(|it| it.thread == thread);
        if let Some(walker) = walker.filter(|it| it.directory == directory) {
            walker.lookups += 1;
        }
    }
}
