//! Looks for secrets by their content, in what a box can see. No result holds a value.

#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, thread};

use super::{Access, View};
use crate::base::host::files::open_regular_without_links;
use crate::base::host::git::Git;
use crate::secrets::detect::{self, Language};
use crate::secrets::names::is_source_code;

pub const MAX_BYTES: u64 = 4 << 20;
/// As far as git looks for a zero byte.
const SNIFFED_BYTES: u64 = 8000;

#[derive(Debug, Default)]
pub struct Scan {
    pub findings: Vec<Finding>,
    /// Hidden, but some commit has a file of that name.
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

impl Scan {
    /// `starts` are in the view's trees, and free of links.
    pub fn of(view: &View, git: &Git, starts: &[PathBuf]) -> Self {
        let mut scan = Self::default();
        let (files, work_trees) = scan.list(view, starts);
        let next = AtomicUsize::new(0);
        let work = || {
            let mut part = Self::default();
            while let Some(file) = files.get(next.fetch_add(1, Relaxed)) {
                part.search(view, file);
            }
            part
        };
        thread::scope(|scope| {
            let count = thread::available_parallelism().map_or(1, |count| count.get().min(8));
            let workers: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
            work_trees.iter().for_each(|work_tree| scan.search_history(view, git, work_tree));
            for worker in workers {
                let part = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                scan.findings.extend(part.findings);
                scan.huge.extend(part.huge);
                scan.unread.extend(part.unread);
                scan.scanned += part.scanned;
                scan.binary += part.binary;
            }
        });
        scan.findings.sort();
        scan.in_history.sort();
        scan.huge.sort();
        scan.unread.sort();
        scan
    }

    /// The visible files, and the work trees among their directories. What a link leads to is
    /// either listed under its own name or not in the box.
    fn list(&mut self, view: &View, starts: &[PathBuf]) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let (mut files, mut work_trees) = (Vec::new(), Vec::new());
        let is_outermost = |(at, start): &(usize, &PathBuf)| {
            !starts[..*at].contains(start)
                && !starts.iter().any(|other| other != *start && start.starts_with(other))
        };
        let mut waiting = Vec::new();
        for (_, start) in starts.iter().enumerate().filter(is_outermost) {
            waiting.push((start.clone(), start.symlink_metadata().map(|it| it.file_type())));
        }
        while let Some((path, kind)) = waiting.pop() {
            let visit = |kind: fs::FileType| {
                let access = view.decide(&path, kind.is_dir()).map(|verdict| verdict.access);
                if access.is_none_or(|access| access == Access::Hidden) && !view.has_copy(&path) {
                    return Ok(());
                }
                if path.ends_with(".git") {
                    work_trees.extend(path.parent().map(Path::to_owned));
                }
                if kind.is_file() {
                    files.push(path.clone());
                } else if kind.is_dir() {
                    for entry in fs::read_dir(&path)? {
                        let entry = entry?;
                        waiting.push((entry.path(), entry.file_type()));
                    }
                }
                Ok(())
            };
            if let Err(error) = kind.and_then(visit) {
                self.unread.push((path, error.to_string()));
            }
        }
        (files, work_trees)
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
        // A deleted module of a `credentials` package was visible for as long as it existed.
        let is_hidden = |path: &PathBuf| {
            (path.exists() || !is_source_code(path))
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
