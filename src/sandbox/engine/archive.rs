//! Files for an engine, as a tar archive. The same files always give the same bytes.

use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tar::{Builder, EntryType, Header};

use crate::base::error::{Context, Result};
use crate::base::host::files::open_regular_without_links;
use crate::base::host::walk::{self, Directory, Entry, Visitor};

const MAX_DEPTH: usize = 64;

pub struct Archive(Builder<Vec<u8>>);

/// Says whether a path goes in. Its second argument is whether that is a directory.
pub type Filter<'a> = &'a dyn Fn(&Path, bool) -> bool;

/// One run of `Archive::copy`.
struct TreeCopy<'a> {
    archive: &'a mut Archive,
    admits: Filter<'a>,
    max_mib: u64,
}

impl Default for Archive {
    fn default() -> Self {
        Self(Builder::new(Vec::new()))
    }
}

impl Archive {
    pub fn is_empty(&self) -> bool {
        self.0.get_ref().is_empty()
    }

    pub fn add_file(&mut self, path: &Path, contents: &[u8], executable: bool) -> io::Result<()> {
        let mut header = header(EntryType::Regular, if executable { 0o755 } else { 0o644 });
        header.set_size(contents.len() as u64);
        self.0.append_data(&mut header, path.strip_prefix("/").unwrap_or(path), contents)
    }

    /// Adds a file or a folder. A box can write the tree, so links are stored and never followed.
    /// `max_mib` limits the whole archive.
    pub fn copy(&mut self, from: &Path, to: &Path, max_mib: u64, admits: Filter) -> io::Result<()> {
        let mut copy = TreeCopy { archive: self, admits, max_mib };
        let to = to.strip_prefix("/").unwrap_or(to);
        if copy.add(from, to, 0)? {
            walk::depth_first(&mut copy, from, (to.to_owned(), 0))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Bytes> {
        self.0.into_inner().map(Bytes::from).context("cannot make an archive")
    }
}

impl Visitor for TreeCopy<'_> {
    /// The directory's path in the archive, and its depth.
    type State = (PathBuf, usize);
    type Error = io::Error;

    fn enter(&mut self, at: Directory, _: &mut Self::State) -> io::Result<Vec<Entry>> {
        let mut entries = at.list()?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    fn visit(
        &mut self,
        path: &Path,
        entry: &Entry,
        (folder, depth): &mut Self::State,
    ) -> io::Result<Option<Self::State>> {
        let (to, depth) = (folder.join(&entry.name), *depth + 1);
        Ok(self.add(path, &to, depth)?.then_some((to, depth)))
    }
}

impl TreeCopy<'_> {
    /// Adds one entry. Returns whether that was a directory, whose entries must follow.
    fn add(&mut self, from: &Path, to: &Path, depth: usize) -> io::Result<bool> {
        let (builder, max_mib) = (&mut self.archive.0, self.max_mib);
        let kind = from.symlink_metadata()?.file_type();
        let room = (max_mib << 20).saturating_sub(builder.get_ref().len() as u64);
        let too_much = || {
            io::Error::other(format!(
                "it is larger than {max_mib} MiB, or deeper than {MAX_DEPTH} levels"
            ))
        };
        if room == 0 || depth > MAX_DEPTH {
            return Err(too_much());
        }
        if !(self.admits)(from, kind.is_dir()) {
            return Ok(false);
        }
        if kind.is_symlink() {
            builder.append_link(&mut header(EntryType::Symlink, 0o777), to, from.read_link()?)?;
        } else if kind.is_dir() {
            builder.append_data(&mut header(EntryType::Directory, 0o755), to, io::empty())?;
        } else if kind.is_file() {
            let (file, mut contents) = (open_regular_without_links(from)?, Vec::new());
            let metadata = file.metadata()?;
            if metadata.len() >= room || file.take(room).read_to_end(&mut contents)? as u64 == room
            {
                return Err(too_much());
            }
            self.archive.add_file(to, &contents, metadata.permissions().mode() & 0o100 != 0)?;
        }
        Ok(kind.is_dir())
    }
}

fn header(kind: EntryType, mode: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(0);
    header
}
