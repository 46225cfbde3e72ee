//! Tells other processes, including those that start after a kill, which turn is open.
//!
//! Each `Checkpoints` owns a file and holds a lock on it while it lives. The file's first byte says
//! whether a turn is open, and that turn's label follows.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use borsh::BorshDeserialize;

use crate::undo::codec::encode;
use crate::undo::disk::{self, unless_missing};
use crate::undo::history::{History, create_private};
use crate::undo::record::Label;

const FOLDER: &str = "markers";
const IDLE: u8 = b'-';
const IN_TURN: u8 = b'T';

pub struct Marker {
    file: File,
    path: PathBuf,
    is_in_turn: bool,
}

impl Marker {
    /// The caller holds the history's lock, or the new file could be removed as abandoned.
    pub fn create(history: &History, open_turn: Option<&Label>) -> io::Result<Self> {
        create_private(&history.path(FOLDER))?;
        let (file, path) =
            tempfile::NamedTempFile::with_prefix_in("", history.path(FOLDER))?.keep()?;
        file.lock()?;
        let mut marker = Self { file, path, is_in_turn: false };
        marker.set(open_turn)?;
        Ok(marker)
    }

    pub fn set(&mut self, open_turn: Option<&Label>) -> io::Result<()> {
        let bytes = open_turn.map_or(vec![IDLE], |label| encode(&(IN_TURN, label)));
        self.file.write_all_at(&bytes, 0)?;
        self.is_in_turn = open_turn.is_some();
        Ok(())
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        // A child between fork and exec shares the lock, so closing alone may not release it.
        let _ = self.file.unlock();
        if !self.is_in_turn {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn all(history: &History) -> io::Result<Vec<PathBuf>> {
    let entries = unless_missing(fs::read_dir(history.path(FOLDER)))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.path())).collect()
}

pub fn open_turn(history: &History) -> io::Result<Option<Label>> {
    for path in all(history)? {
        if let Some([IN_TURN, label @ ..]) = unless_missing(fs::read(path))?.as_deref() {
            // The end of an earlier, longer label may follow this one.
            let unlabelled = |_| Label { began: disk::now(), ..Label::default() };
            return Ok(Some(Label::deserialize(&mut &*label).unwrap_or_else(unlabelled)));
        }
    }
    Ok(None)
}

fn is_abandoned(path: &PathBuf) -> io::Result<bool> {
    let file = unless_missing(File::options().write(true).open(path))?;
    Ok(file.is_none_or(|file| file.try_lock().is_ok() && file.unlock().is_ok()))
}

pub fn is_any_live(history: &History) -> io::Result<bool> {
    all(history)?.iter().try_fold(false, |is_any, path| Ok(is_any || !is_abandoned(path)?))
}

pub fn remove_abandoned(history: &History) -> io::Result<()> {
    for path in all(history)? {
        if is_abandoned(&path)? {
            unless_missing(fs::remove_file(path))?;
        }
    }
    Ok(())
}
