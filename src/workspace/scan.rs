//! `boxgate scan`: searches the files that a box can see for secrets. No result holds a secret.

use std::convert::Infallible;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;

use rustix::fs::FileType;

use super::Kind;
use super::{Access, View};
use crate::base::host::files::open_regular_without_links;
use crate::base::host::git::Git;
use crate::base::host::walk::{self, Directory, Entry, Visitor};
use crate::secrets::detect::{self, Language};
use crate::secrets::names::is_source_code;

pub const MAX_BYTES: u64 = 4 << 20;
/// Git takes a file for binary if it finds a zero byte within this many.
const SNIFFED_BYTES: u64 = 8000;

#[derive(Debug, Default)]
pub struct Scan {
    pub findings: Vec<Finding>,
    /// Hidden files whose path is also in some commit.
    pub in_history: Vec<PathBuf>,
    pub scanned: usize,
    pub binary: usize,
    pub huge: Vec<PathBuf>,
    /// What could not be read, and why.
    pub unread: Vec<(PathBuf, String)>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub path: PathBuf,
    pub line: usize,
    pub kind: &'static str,
}

enum Contents {
    Text(Vec<u8>),
    Binary,
    Huge,
}

/// Lists the visible files. A link's target is either listed under its own name or not in the box.
struct Visible<'a> {
    view: &'a View,
    files: Vec<PathBuf>,
    work_trees: Vec<PathBuf>,
    unread: &'a mut Vec<(PathBuf, String)>,
}

impl Visible<'_> {
    fn add_tree(&mut self, start: &Path) {
        match start.symlink_metadata().map(|it| FileType::from_raw_mode(it.mode() as _)) {
            Ok(kind) if self.add(start, kind) => _ = walk::depth_first(self, start, ()),
            Ok(_) => {}
            Err(error) => self.unread.push((start.to_owned(), error.to_string())),
        }
    }

    /// Returns whether this is a directory to enter.
    fn add(&mut self, path: &Path, kind: FileType) -> bool {
        let access = self.view.decide(path, kind.is_dir()).map(|verdict| verdict.access);
        if access.is_none_or(|access| access == Access::Hidden) && !self.view.has_copy(path) {
            return false;
        }
        if path.ends_with(".git") {
            self.work_trees.extend(path.parent().map(Path::to_owned));
        }
        if kind.is_file() {
            self.files.push(path.to_owned());
        }
        kind.is_dir()
    }
}

impl Visitor for Visible<'_> {
    type State = ();
    type Error = Infallible;

    fn enter(&mut self, at: Directory, _: &mut ()) -> Result<Vec<Entry>, Infallible> {
        let path = at.path;
        let note = |error: io::Error| self.unread.push((path.to_owned(), error.to_string()));
        Ok(at.list().map_err(note).unwrap_or_default())
    }

    fn visit(&mut self, path: &Path, entry: &Entry, _: &mut ()) -> Result<Option<()>, Infallible> {
        Ok(self.add(path, entry.kind).then_some(()))
    }
}

impl Scan {
    /// `starts` are in the view's trees, and free of links.
    pub fn of(view: &View, git: &Git, starts: &[PathBuf]) -> Self {
        let mut scan = Self::default();
        let mut visible =
            Visible { view, files: Vec::new(), work_trees: Vec::new(), unread: &mut scan.unread };
        let mut outermost = starts.to_vec();
        outermost.sort();
        outermost.dedup_by(|inner, outer| inner.starts_with(outer));
        for start in outermost {
            visible.add_tree(&start);
        }
        let Visible { files, work_trees, .. } = visible;
        let parts = thread::scope(|scope| {
            scope.spawn(|| {
                for work_tree in &work_trees {
                    scan.search_history(view, git, work_tree);
                }
            });
            walk::in_parallel(&files, walk::threads(), |files| {
                let mut part = Self::default();
                for file in files {
                    part.search(view, file);
                }
                part
            })
        });
        for part in parts {
            scan.findings.extend(part.findings);
            scan.huge.extend(part.huge);
            scan.unread.extend(part.unread);
            scan.scanned += part.scanned;
            scan.binary += part.binary;
        }
        scan.findings.sort();
        scan.in_history.sort();
        scan.huge.sort();
        scan.unread.sort();
        scan
    }

    fn search(&mut self, view: &View, path: &Path) {
        let copy = view.copy_of(path).map(|copy| Ok(Contents::Text(copy)));
        match copy.unwrap_or_else(|| read(path)) {
            Ok(Contents::Text(text)) => {
                self.scanned += 1;
                let language = if is_source_code(path) { Language::Code } else { Language::Other };
                let found = detect::secrets(&text, language).into_iter();
                let finding = |(line, kind)| Finding { path: path.to_owned(), line, kind };
                self.findings.extend(found.map(finding));
            }
            Ok(Contents::Binary) => self.binary += 1,
            Ok(Contents::Huge) => self.huge.push(path.to_owned()),
            Err(error) => self.unread.push((path.to_owned(), error.to_string())),
        }
    }

    fn search_history(&mut self, view: &View, git: &Git, work_tree: &Path) {
        // Deleted source code does not count: in a `credentials` package it was visible while it
        // existed.
        let is_hidden = |path: &PathBuf| {
            (path.exists() || !is_source_code(path))
                && view.kind_of(path).is_none_or(|(kind, _)| *kind != Kind::Ordinary)
                && view.decide(path, false).is_some_and(|verdict| verdict.access == Access::Hidden)
        };
        match git.paths_in_history(work_tree) {
            Ok(paths) => self
                .in_history
                .extend(paths.iter().map(|path| work_tree.join(path)).filter(is_hidden)),
            Err(error) => {
                self.unread.push((work_tree.join(".git"), format!("its history: {error}")));
            }
        }
    }
}

fn read(path: &Path) -> io::Result<Contents> {
    let (file, mut bytes) = (open_regular_without_links(path)?, Vec::new());
    (&file).take(SNIFFED_BYTES).read_to_end(&mut bytes)?;
    // Windows tools save text as UTF-16.
    let unit: Option<fn([u8; 2]) -> u16> = match bytes[..] {
        [0xff, 0xfe, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] => Some(u16::from_be_bytes),
        _ if bytes.contains(&0) => return Ok(Contents::Binary),
        _ => None,
    };
    if file.metadata()?.len() > MAX_BYTES {
        return Ok(Contents::Huge);
    }
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    let decode = |unit| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units).into_bytes()
    };
    Ok(Contents::Text(unit.map(decode).unwrap_or(bytes)))
}
