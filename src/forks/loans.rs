//! The time of modification that each linked file had when the snapshot took it. A program such as
//! `cp -p` writes in place and then sets an old time, which only a comparison with this one shows.
//!
//! The file `loans` has these times for the directories that have been filled.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use super::version::Time;

/// An inode, and its time.
pub type Loan = (u64, Time);

/// The stored size of one. The file is a series of them.
const LOAN_BYTES: usize = 20;

#[derive(Debug)]
pub struct Loans {
    file: PathBuf,
    /// Read at the first use, since most commands need none.
    times: Mutex<Option<HashMap<u64, Time>>>,
}

impl Loans {
    pub fn in_fork(folder: &Path) -> Self {
        Self { file: folder.join("loans"), times: Mutex::default() }
    }

    pub fn add(&self, loans: &[Loan]) -> io::Result<()> {
        let mut bytes = Vec::new();
        loans.iter().try_for_each(|loan| borsh::to_writer(&mut bytes, loan))?;
        let mut file = File::options().append(true).create(true).open(&self.file)?;
        file.lock()?;
        // A full disk may have left a part of one.
        let length = file.metadata()?.len();
        file.set_len(length - length % LOAN_BYTES as u64)?;
        file.write_all(&bytes)?;
        file.unlock()?;
        self.with_times(|times| times.extend(loans.iter().copied()));
        Ok(())
    }

    pub fn has_other_time(&self, inode: u64, modified: SystemTime) -> bool {
        self.with_times(|times| times.get(&inode).is_some_and(|it| *it != Time::from(modified)))
    }

    fn with_times<T>(&self, work: impl FnOnce(&mut HashMap<u64, Time>) -> T) -> T {
        let read = || {
            let bytes = fs::read(&self.file).unwrap_or_default();
            bytes.chunks(LOAN_BYTES).filter_map(|it| borsh::from_slice(it).ok()).collect()
        };
        work(self.times.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(read))
    }
}
