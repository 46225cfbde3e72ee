//! Stores the contents of the snapshot's files by hash. Records hard-link those that they need.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::snapshot::{Content, Snapshot};
use crate::base::config::sha256;
use crate::base::host::files::open_regular_without_links;
use crate::undo::disk;
use crate::undo::history::{History, create_private};

pub struct Objects(PathBuf);

impl Objects {
    pub fn open(history: &History) -> io::Result<Self> {
        let folder = history.path("objects");
        create_private(&folder).map(|()| Self(folder))
    }

    pub fn path(&self, content: Content) -> PathBuf {
        self.0.join(hex(content))
    }

    /// Copies at most `size` bytes, by reflink where the disk can.
    pub fn save_file(&self, source: &Path, size: u64) -> io::Result<Content> {
        // `retain` removes what a kill leaves half written.
        let mut temp = tempfile::NamedTempFile::new_in(&self.0)?;
        let size =
            io::copy(&mut open_regular_without_links(source)?.take(size), temp.as_file_mut())?;
        let content = Content { hash: disk::hash(temp.path())?, size };
        self.keep(temp, content)
    }

    pub fn save_bytes(&self, bytes: &[u8]) -> io::Result<Content> {
        let mut temp = tempfile::NamedTempFile::new_in(&self.0)?;
        temp.write_all(bytes)?;
        self.keep(temp, Content { hash: sha256(bytes), size: bytes.len() as u64 })
    }

    fn keep(&self, temp: tempfile::NamedTempFile, content: Content) -> io::Result<Content> {
        if !fs::metadata(self.path(content)).is_ok_and(|it| it.len() == content.size) {
            temp.persist(self.path(content))?;
        }
        Ok(content)
    }

    /// Removes all that `snapshot` does not need.
    pub fn retain(&self, snapshot: &Snapshot) -> io::Result<()> {
        let needed = snapshot.nodes().filter_map(|node| node.content());
        let needed: HashSet<OsString> = needed.map(|content| hex(content).into()).collect();
        for object in fs::read_dir(&self.0)? {
            let object = object?;
            if !needed.contains(&object.file_name()) {
                fs::remove_file(object.path())?;
            }
        }
        Ok(())
    }
}

fn hex(content: Content) -> String {
    let digits = content.hash.into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}
