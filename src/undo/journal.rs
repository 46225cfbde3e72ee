//! The file of a record that is still growing.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::history::{History, Lock};
use super::record::{Entry, Record};

/// Most entries are soon superseded. Once the file exceeds twice its compact length by this much,
/// it is rewritten without them.
const WORTH_COMPACTING: u64 = 16 << 20;

pub struct Journal {
    file: File,
    length: u64,
    compact_length: u64,
    /// Encoded entries that are not in the file yet. They stay here while the disk is full.
    unwritten: Vec<u8>,
    _live: Lock,
}

impl Journal {
    /// Gives `record` its number, and writes what it has so far.
    pub fn create(history: &History, record: &mut Record) -> io::Result<Self> {
        let (number, live) = history.new_folder()?;
        record.number = number;
        let (file, length) = write(history, record).inspect_err(|_| _ = history.remove(number))?;
        Ok(Self { file, length, compact_length: length, unwritten: Vec::new(), _live: live })
    }

    pub fn add(&mut self, entry: Entry) {
        entry.append_to(&mut self.unwritten);
    }

    /// Writes at the known length, so that a retry overwrites what a failed write has left.
    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.unwritten, self.length)?;
        self.length += self.unwritten.len() as u64;
        self.unwritten.clear();
        Ok(())
    }

    pub fn needs_compacting(&self) -> bool {
        self.length > WORTH_COMPACTING + 2 * self.compact_length
    }

    pub fn rewrite(&mut self, history: &History, record: &mut Record) -> io::Result<()> {
        (self.file, self.length) = write(history, record)?;
        self.compact_length = self.length;
        self.unwritten.clear();
        Ok(())
    }
}

fn write(history: &History, record: &mut Record) -> io::Result<(File, u64)> {
    let length = history.save(record)?;
    Ok((File::options().write(true).open(history.file(record.number))?, length))
}
