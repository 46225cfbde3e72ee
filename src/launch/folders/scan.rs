//! Finds the folders that a project's manifests, or a command, name. It parses no format: any word
//! that leads to a folder of the right kind counts. A box can write all that is read here, so the
//! result is only ever put to the user.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;

use super::Needed;
use super::manifests::{MANIFESTS, Manifest, SCHEMES};
use crate::base::host::files::read_beneath;
use crate::base::host::{ResolvedPath, walk};
use crate::base::shell::{self, Split};
use crate::launch::freshness::StampedFile;

/// The limits of one scan. It ends early at any of them, with what it has found.
const MAX_FOLDERS: usize = 512;
const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_PATHS_TRIED: usize = 4096;
const MAX_LISTED_ENTRIES: usize = 50_000;

/// What the manifests in one folder name outside it, directly or by way of other manifests.
#[derive(Default)]
pub struct Scan {
    pub start: PathBuf,
    pub found: Vec<Needed>,
    /// All that was read.
    sources: Vec<StampedFile>,
}

#[derive(Default)]
struct Scanner {
    scan: Scan,
    seen: BTreeSet<PathBuf>,
    waiting: VecDeque<PathBuf>,
    text_bytes: usize,
    paths_tried: usize,
    listed_entries: usize,
}

impl Scan {
    /// `start` passes through no link.
    pub fn of(start: PathBuf) -> Self {
        let mut scanner = Scanner::default();
        scanner.seen.insert(start.clone());
        scanner.waiting.push_back(start.clone());
        scanner.scan.start = start;
        while let Some(folder) = scanner.waiting.pop_front() {
            scanner.visit(&folder);
        }
        scanner.scan
    }

    pub fn is_current(&self) -> bool {
        !self.sources.iter().any(StampedFile::has_changed)
    }
}

impl Scanner {
    fn visit(&mut self, folder: &Path) {
        let entries = self.list(folder);
        let names: BTreeSet<_> = entries.iter().map(|entry| entry.name.as_os_str()).collect();
        // This spares a system call for nearly every word.
        let may_exist =
            |path: &str| match Path::new(path).components().find(|it| *it != Component::CurDir) {
                Some(Component::Normal(first)) => names.contains(first),
                first => first.is_some(),
            };
        for manifest in MANIFESTS {
            for file in manifest.files.iter().filter(|file| may_exist(file)) {
                let (text, file) = (self.read(folder, file), folder.join(file));
                for word in words(&text, manifest.comment).filter(|word| may_exist(word)) {
                    for path in self.expand(&folder.join(manifest.base), word) {
                        self.follow(manifest, &path, &file);
                    }
                }
            }
            if let Some(links) = manifest.links.filter(|it| may_exist(it))
                && folder == self.scan.start
            {
                self.follow_links(manifest, &folder.join(links), true);
            }
        }
    }

    fn list(&mut self, folder: &Path) -> Vec<walk::Entry> {
        self.scan.sources.push(StampedFile::new(folder.into()));
        let count = || {
            self.listed_entries += 1;
            let has_room = self.listed_entries <= MAX_LISTED_ENTRIES;
            has_room.then_some(()).ok_or(std::io::ErrorKind::QuotaExceeded.into())
        };
        walk::open(folder).and_then(|opened| walk::list(&opened, count)).unwrap_or_default()
    }

    /// A file that cannot be read names nothing. Its own tool will say what is wrong with it.
    fn read(&mut self, folder: &Path, file: &str) -> String {
        if self.text_bytes > MAX_TEXT_BYTES {
            return String::new();
        }
        self.scan.sources.push(StampedFile::new(folder.join(file)));
        let text = read_beneath(folder, file.as_ref()).ok().flatten().unwrap_or_default();
        self.text_bytes += text.len();
        text
    }

    /// Expands the one kind of pattern that lists of workspace members commonly have.
    fn expand(&mut self, base: &Path, word: &str) -> Vec<PathBuf> {
        self.paths_tried += 1;
        match word.strip_suffix("/*").or(word.strip_suffix("/**")) {
            _ if self.paths_tried > MAX_PATHS_TRIED => Vec::new(),
            None => vec![base.join(word)],
            Some(parent) => {
                let Some(parent) = ResolvedPath::of(&base.join(parent)) else { return Vec::new() };
                self.list(&parent.end).iter().map(|entry| parent.end.join(&entry.name)).collect()
            }
        }
    }

    /// A folder whose name starts with `@` is a scope, with links of its own.
    fn follow_links(&mut self, manifest: &Manifest, folder: &Path, has_scopes: bool) {
        for entry in self.list(folder) {
            let path = folder.join(&entry.name);
            // pnpm links every package to its store, which is in the same folder.
            let may_leave = |target: PathBuf| {
                target.is_absolute() || target.starts_with(if has_scopes { ".." } else { "../.." })
            };
            match entry.kind {
                FileType::Symlink if path.read_link().is_ok_and(may_leave) => {
                    self.follow(manifest, &path, &path)
                }
                FileType::Directory if has_scopes && entry.name.as_encoded_bytes()[0] == b'@' => {
                    self.follow_links(manifest, &path, false)
                }
                _ => {}
            }
        }
    }

    fn follow(&mut self, manifest: &Manifest, path: &Path, named_in: &Path) {
        self.paths_tried += 1;
        if self.paths_tried <= MAX_PATHS_TRIED
            && self.seen.len() < MAX_FOLDERS
            && let Some(folder) = marked_folder(manifest, path)
            && self.seen.insert(folder.clone())
        {
            if !folder.starts_with(&self.scan.start) {
                let named_in = Some(named_in.to_owned());
                self.scan.found.push(Needed { folder: folder.clone(), named_in });
            }
            self.waiting.push_back(folder);
        }
    }
}

fn marked_folder(manifest: &Manifest, path: &Path) -> Option<PathBuf> {
    let is_marked = manifest.marks.iter().any(|mark| path.join(mark).exists());
    Some(is_marked.then(|| ResolvedPath::of(path))??.end)
}

/// The folders that a command line hands to one of the manifests' tools.
pub fn named_by_command(line: &str, directory: &Path) -> Vec<PathBuf> {
    // Few commands pass this test, so few are parsed.
    let may_leave =
        line.contains("..") || [" /", ":/", "=/", "\"/", "'/"].iter().any(|it| line.contains(it));
    let commands = || MANIFESTS.iter().flat_map(|manifest| manifest.commands);
    if !may_leave || !commands().any(|command| line.contains(command)) {
        return Vec::new();
    }
    let stages = match shell::split(&shell::unwrap_script(line)) {
        Split::Stages(stages) | Split::Opaque { seen: stages, .. } => stages,
        Split::Unparsable { .. } => Vec::new(),
    };
    let mut folders = Vec::new();
    for stage in stages {
        let directory = directory.join(stage.directory.unwrap_or_default());
        let is_run = |command: &&str| {
            let start = stage.words.iter().take(command.split(' ').count());
            start.filter_map(|word| word.rsplit('/').next()).eq(command.split(' '))
        };
        for manifest in MANIFESTS.iter().filter(|it| it.commands.iter().any(is_run)) {
            let values = stage.words[1..].iter().filter_map(|word| word.rsplit('=').next());
            let paths = values.take(MAX_FOLDERS).map(|value| directory.join(without_scheme(value)));
            folders.extend(paths.filter_map(|path| marked_folder(manifest, &path)));
        }
    }
    folders
}

/// The words of a file that could be paths: each quoted string, each bare word, and each whole line.
pub(super) fn words<'a>(text: &'a str, comment: Option<&'a str>) -> impl Iterator<Item = &'a str> {
    let is_gap = |character: char| character.is_whitespace() || "=,()<>[]{}".contains(character);
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let words = lines.flat_map(move |line| {
        let mut rest = line;
        let parts = std::iter::from_fn(move || {
            let first = rest.chars().next()?;
            if comment.is_some_and(|comment| rest.starts_with(comment)) {
                return None;
            }
            let word;
            (word, rest) = match first {
                '"' | '\'' => rest[1..].split_once(first).unwrap_or((&rest[1..], "")),
                _ if is_gap(first) => ("", &rest[first.len_utf8()..]),
                _ => rest.split_at(
                    rest.find(|it| is_gap(it) || it == '"' || it == '\'').unwrap_or(rest.len()),
                ),
            };
            Some(word)
        });
        parts.chain(line.starts_with(['/', '.']).then_some(line))
    });
    words.filter(|word| !word.is_empty()).map(without_scheme)
}

fn without_scheme(word: &str) -> &str {
    SCHEMES.iter().find_map(|scheme| word.split_once(scheme)).map_or(word, |(_, path)| path)
}
