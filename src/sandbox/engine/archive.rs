//! Files for an engine, as a tar archive. The same files always give the same bytes.

use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bytes::Bytes;
use tar::{Builder, EntryType, Header};

use crate::base::error::{Context, Result};
use crate::base::host::files::open_regular_without_links;

const MAX_DEPTH: usize = 64;

pub struct Archive {
    builder: Builder<Vec<u8>>,
    max_mib: u64,
}

/// Says whether a path goes in. Its second argument is whether that is a directory.
pub type Filter<'a> = &'a dyn Fn(&Path, bool) -> bool;

impl Archive {
    pub fn new(max_mib: u64) -> Self {
        Self { builder: Builder::new(Vec::new()), max_mib }
    }

    pub fn is_empty(&self) -> bool {
        self.builder.get_ref().is_empty()
    }

    pub fn add_file(&mut self, path: &Path, contents: &[u8], executable: bool) -> io::Result<()> {
        let mut header = header(EntryType::Regular, if executable { 0o755 } else { 0o644 });
        header.set_size(contents.len() as u64);
        self.builder.append_data(&mut header, path.strip_prefix("/").unwrap_or(path), contents)
    }

    /// Adds a file or a folder. A box can write the tree, so links are stored and never followed.
    pub fn copy(&mut self, from: &Path, to: &Path, admits: Filter) -> io::Result<()> {
        self.add(from, to.strip_prefix("/").unwrap_or(to), admits, 0)
    }

    pub fn finish(self) -> Result<Bytes> {
        self.builder.into_inner().map(Bytes::from).context("cannot make an archive")
    }

    fn add(&mut self, from: &Path, to: &Path, admits: Filter, depth: usize) -> io::Result<()> {
        let (kind, max_mib) = (from.symlink_metadata()?.file_type(), self.max_mib);
        let room = (max_mib << 20).saturating_sub(self.builder.get_ref().len() as u64);
        let too_much = || {
            io::Error::other(format!(
                "it is larger than {max_mib} MiB, or deeper than {MAX_DEPTH} levels"
            ))
        };
        if room == 0 || depth > MAX_DEPTH {
            return Err(too_much());
        }
        if !admits(from, kind.is_dir()) {
            Ok(())
        } else if kind.is_symlink() {
            self.builder.append_link(&mut header(EntryType::Symlink, 0o777), to, from.read_link()?)
        } else if kind.is_dir() {
            self.builder.append_data(&mut header(EntryType::Directory, 0o755), to, io::empty())?;
            let names = from.read_dir()?.map(|entry| Ok(entry?.file_name()));
            let mut names: Vec<_> = names.collect::<io::Result<_>>()?;
            names.sort();
            let add = |name: &_| self.add(&from.join(name), &to.join(name), admits, depth + 1);
            names.iter().try_for_each(add)
        } else if kind.is_file() {
            let (file, mut contents) = (open_regular_without_links(from)?, Vec::new());
            let metadata = file.metadata()?;
            if metadata.len() >= room || file.take(room).read_to_end(&mut contents)? as u64 == room
            {
                return Err(too_much());
            }
            self.add_file(to, &contents, metadata.permissions().mode() & 0o100 != 0)
        } else {
            Ok(())
        }
    }
}

fn header(kind: EntryType, mode: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(0);
    header
}
