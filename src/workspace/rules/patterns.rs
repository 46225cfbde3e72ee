//! A list of patterns in gitignore syntax that knows where each was written.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::base::error::{Error, Result};
use crate::base::text;
use crate::secrets::names::originals;

/// For one file. A wildcard makes a pattern a regular expression, hundreds of times its size.
const MAX_WILDCARD_BYTES: usize = 64 << 10;

#[derive(Debug, Clone)]
pub struct Patterns {
    pub(super) base: PathBuf,
    matcher: Gitignore,
    pub(super) lines: Vec<String>,
    /// By byte: whether the name of a matching file can end in it.
    last_bytes: [bool; 256],
    /// Matches the folders that the patterns pass through. Built on demand, as few boxes need it.
    folders: OnceLock<Option<Gitignore>>,
}

impl PartialEq for Patterns {
    fn eq(&self, other: &Self) -> bool {
        (&self.base, &self.lines) == (&other.base, &other.lines)
    }
}

pub enum Matched {
    No,
    Yes {
        pattern: String,
        origin: String,
    },
    /// A `!` line matched last.
    Cancelled,
}

impl Patterns {
    pub fn from_ignore_file(file: &Path, text: &str) -> Result<Self> {
        let text = text.replace("\r\n", "\n");
        let lines = text
            .split(['\n', '\r'])
            .zip(1..)
            .map(|(line, number)| (line, format!("{}:{number}", text::path(file))));
        Self::compile(file.parent().unwrap_or(file), lines)
    }

    /// Each line comes with where it was written.
    pub fn compile<'a>(
        base: &Path,
        lines: impl Iterator<Item = (&'a str, String)>,
    ) -> Result<Self> {
        let mut builder = GitignoreBuilder::new("");
        builder.allow_unclosed_class(false);
        let (mut compiled, mut wildcard_bytes) = (Vec::new(), 0);
        for (line, origin) in lines {
            let broken = |why: &dyn std::fmt::Display| {
                let why = text::shortened(&why.to_string(), 300);
                Error::usage(text::one_line(&format!("{origin}: {why}")))
            };
            let line = normalized(line).map_err(|why| broken(&why))?;
            if !line.starts_with('#') && line.contains(['*', '?', '[', '{']) {
                wildcard_bytes += line.len();
            }
            if wildcard_bytes > MAX_WILDCARD_BYTES {
                return Err(broken(&"the patterns with wildcards come to more than 64 KiB"));
            }
            builder.add_line(Some(origin.clone().into()), &line).map_err(|why| broken(&why))?;
            compiled.push(line);
        }
        let matcher = builder
            .build()
            .map_err(|why| Error::usage(format!("the patterns for {}: {why}", text::path(base))))?;
        let (last_bytes, folders) = (last_bytes_of(&compiled), OnceLock::new());
        Ok(Self { base: base.to_owned(), matcher, lines: compiled, last_bytes, folders })
    }

    pub fn is_empty(&self) -> bool {
        self.matcher.is_empty()
    }

    /// A fast test: if it is false, no pattern matches a file of this name.
    pub fn may_match_file(&self, name: &[u8]) -> bool {
        name.last().is_some_and(|last| self.last_bytes[usize::from(*last)])
    }

    pub fn leads_through(&self, path: &Path) -> bool {
        let folders = self.folders.get_or_init(|| {
            let mut builder = GitignoreBuilder::new("");
            for line in self.lines.iter().filter(|line| !line.starts_with('!')) {
                let line = line.trim_end().trim_matches('/');
                let folders = line.match_indices('/').map(|(end, _)| &line[..end]);
                for folder in folders.filter(|folder| *folder != "**") {
                    builder.add_line(None, &format!("/{folder}")).ok()?;
                }
            }
            builder.build().ok()
        });
        let is_on_the_way =
            |path| folders.as_ref().is_none_or(|it| it.matched(path, true).is_ignore());
        path.strip_prefix(&self.base).is_ok_and(is_on_the_way)
    }

    pub fn matched(&self, path: &Path, is_directory: bool) -> Matched {
        if self.is_empty() {
            return Matched::No;
        }
        let Ok(path) = path.strip_prefix(&self.base) else { return Matched::No };
        match self.matcher.matched(path, is_directory) {
            Match::None => Matched::No,
            Match::Whitelist(_) => Matched::Cancelled,
            Match::Ignore(glob) => Matched::Yes {
                pattern: glob.original().to_owned(),
                origin: glob.from().map(|origin| origin.display().to_string()).unwrap_or_default(),
            },
        }
    }

    /// Also matches an editor's backup of a matching file.
    pub fn matched_or_backup(&self, path: &Path, is_directory: bool) -> Matched {
        let matched = self.matched(path, is_directory);
        if self.is_empty() || !matches!(matched, Matched::No) {
            return matched;
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut backups = originals(&name)
            .map(|original| self.matched(&path.with_file_name(original), is_directory));
        backups.find(|matched| matches!(matched, Matched::Yes { .. })).unwrap_or(Matched::No)
    }
}

fn last_bytes_of(lines: &[String]) -> [bool; 256] {
    let mut possible = [false; 256];
    for last in lines.iter().filter_map(|line| line.bytes().last()) {
        if !last.is_ascii_alphanumeric() && last != b'/' {
            return [true; 256];
        }
        possible[usize::from(last)] = true;
    }
    possible
}

/// Repairs or refuses a slip that git would silently let match nothing. Here that would leave a
/// secret visible.
fn normalized(line: &str) -> Result<String, &'static str> {
    let line = line.trim_start();
    if line.starts_with('#') {
        return Ok(String::new());
    }
    if line.contains(" #") || line.contains("\t#") {
        return Err("a comment needs a line of its own; write \\# for a # in a name");
    }
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        if character == '\\'
            && characters.next().is_some_and(|next| next.is_alphanumeric() || "._".contains(next))
        {
            return Err("separate folders with /, not with a backslash");
        }
    }
    let (negation, pattern) = line.split_at(line.starts_with('!').into());
    let names: Vec<_> = pattern.trim_end().split('/').collect();
    if line.starts_with("~/") || names.contains(&"..") || line.contains('\0') {
        return Err("a pattern names paths inside the project, such as /config/prod.yml");
    }
    if !names.contains(&".") && !pattern.contains("//") {
        return Ok(line.to_owned());
    }
    let is_name = |name: &&str| !["", "."].contains(name);
    let end = if names.last().is_some_and(is_name) { "" } else { "/" };
    let path: String = names.into_iter().filter(is_name).flat_map(|name| ["/", name]).collect();
    Ok(format!("{negation}{path}{end}{}", if pattern.ends_with("\\ ") { " " } else { "" }))
}
