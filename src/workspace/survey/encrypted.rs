//! Files that a filter of git's encrypts are plain text in the work tree, and so are secrets.
//!
//! Each attributes file that names such a filter counts as an ignore file: it hides what it names,
//! it is protected, and no other attributes file can take that back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{ATTRIBUTES, Surveyor, links};
use crate::base::error::Result;
use crate::base::host::files::{read_beneath, read_own};
use crate::base::text;
use crate::workspace::git::filters;
use crate::workspace::rules::patterns::Patterns;

/// Must run after a walk, which finds the attributes files and the git directories.
pub fn hide(surveyor: &mut Surveyor) -> Result<()> {
    let root = surveyor.survey.rules.root.clone();
    // A box could make a subfolder look like a work tree of its own, to shed the rules from above.
    let is_work_tree = |directory: &&Path| directory.join(".git/config").is_file();
    let top = root.ancestors().skip(1).filter(is_work_tree).last().unwrap_or(&root);
    let above: Vec<_> = root.ancestors().skip(1).filter(|it| it.starts_with(top)).collect();
    let outer = || above.iter().copied().filter(is_work_tree);

    let mut config = surveyor.users_config.clone();
    config.extend(surveyor.survey.filters.values().flatten().cloned());
    config.extend(outer().flat_map(|it| surveyor.git.config_in(&it.join(".git/config"))).flatten());
    let mut reader =
        Reader { filters: filters::encrypting(&config).collect(), macros: BTreeSet::new() };
    if reader.filters.is_empty() {
        return Ok(());
    }

    // Each attributes file, after the directory that its patterns start at. The files that may
    // define macros come first.
    let mut files: Vec<(PathBuf, PathBuf)> = Vec::new();
    let info = |git_directory: &Path| git_directory.join("info/attributes");
    let repositories = surveyor.survey.repositories.iter();
    files.extend(repositories.map(|(work_tree, common)| (work_tree.clone(), info(common))));
    files.extend(outer().map(|work_tree| (work_tree.to_owned(), info(&work_tree.join(".git")))));
    if surveyor.survey.rules.is_git_storage {
        files.push((root.clone(), info(&root)));
    }
    let inside = surveyor.follow_ups.with_attributes.iter().map(PathBuf::as_path);
    let directories = above.iter().rev().copied().chain(inside);
    files.extend(directories.map(|directory| (directory.to_owned(), directory.join(ATTRIBUTES))));

    if let Some(text) = read_own(surveyor.users_attributes)?
        && let Some(patterns) = reader.patterns(&root, surveyor.users_attributes, &text)?
    {
        surveyor.follow_ups.need_another_walk |= surveyor.survey.rules.add_ignored(&root, patterns);
    }
    for (base, file) in files {
        let Some((folder, name)) = file.parent().zip(file.file_name()) else { continue };
        surveyor.survey.note_read(&file);
        let Some(text) = read_beneath(folder, name.as_ref())? else { continue };
        let Some(patterns) = reader.patterns(&base, &file, &text)? else { continue };
        surveyor.follow_ups.need_another_walk |= surveyor.survey.rules.add_ignored(&base, patterns);
        links::protect(surveyor, &file, "built in: it says which files git encrypts".into())?;
    }
    Ok(())
}

struct Reader {
    /// The names of the filters that encrypt.
    filters: BTreeSet<String>,
    /// The attribute macros that set such a filter.
    macros: BTreeSet<String>,
}

impl Reader {
    /// `None` if the file neither has anything encrypted nor defines a macro that does.
    fn patterns(&mut self, base: &Path, file: &Path, text: &str) -> Result<Option<Arc<Patterns>>> {
        let (mut lines, mut encrypts) = (Vec::new(), false);
        for (line, number) in text.lines().zip(1..) {
            let Some((pattern, attributes)) = split(line.trim_start()) else { continue };
            let last = attributes.split_whitespace().rev().find_map(|it| self.encrypts(it));
            match (last, pattern.strip_prefix("[attr]")) {
                (Some(true), Some(name)) => _ = self.macros.insert(name.to_owned()),
                (Some(is_secret), None) => {
                    let line = format!("{}{}", if is_secret { "" } else { "!" }, glob(&pattern));
                    lines.push((line, format!("encrypted by {}:{number}", text::path(file))));
                }
                _ => {}
            }
            encrypts |= last == Some(true);
        }
        // Attributes apply to no directory, and git in the box must be able to read
        // `.gitattributes`.
        lines.extend(["!*/", "!.gitattributes"].map(|line| (line.to_owned(), String::new())));
        let lines = lines.iter().map(|(line, origin)| (line.as_str(), origin.clone()));
        encrypts.then(|| Patterns::compile(base, lines).map(Arc::new)).transpose()
    }

    /// `None` if the attribute says nothing of the filter.
    fn encrypts(&self, attribute: &str) -> Option<bool> {
        match attribute.strip_prefix("filter=") {
            Some(name) => Some(self.filters.contains(name)),
            None if self.macros.contains(attribute) => Some(true),
            None => ["filter", "-filter", "!filter"].contains(&attribute).then_some(false),
        }
    }
}

/// A line's pattern, which may be quoted as in C, and its attributes.
fn split(line: &str) -> Option<(String, &str)> {
    let Some(quoted) = line.strip_prefix('"') else {
        let (pattern, attributes) = line.split_once([' ', '\t'])?;
        return (!pattern.starts_with(['#', '!'])).then(|| (pattern.to_owned(), attributes));
    };
    let (mut pattern, mut rest) = (Vec::new(), quoted.as_bytes());
    loop {
        let byte;
        (byte, rest) = match rest {
            [b'"', rest @ ..] => {
                let attributes = &quoted[quoted.len() - rest.len()..];
                return Some((String::from_utf8_lossy(&pattern).into_owned(), attributes));
            }
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                (((a - b'0') << 6) | ((b - b'0') << 3) | (c - b'0'), rest)
            }
            [b'\\', byte @ (b'"' | b'\\'), rest @ ..] => (*byte, rest),
            // The other escapes are control characters, which a wildcard matches too.
            [b'\\', _, rest @ ..] => (b'?', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return None,
        };
        pattern.push(byte);
    }
}

/// Rewrites git's pattern for our matcher, which gives braces a meaning and lacks classes such as
/// `[[:space:]]`.
fn glob(pattern: &str) -> String {
    let mut pattern = pattern.to_owned();
    while let Some(start) = pattern.find("[[:")
        && let Some(length) = pattern[start..].find(":]]")
    {
        pattern.replace_range(start..start + length + 3, "?");
    }
    let (mut glob, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => match characters.next() {
                Some(plain) if plain.is_alphanumeric() || "._".contains(plain) => glob.push(plain),
                other => glob.extend(['\\', other.unwrap_or('\\')]),
            },
            '{' | '}' | '#' | ' ' => glob.extend(['\\', character]),
            _ => glob.push(character),
        }
    }
    glob
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;
    use crate::workspace::rules::patterns::Matched;

    fn hides(text: &str, path: &str) -> bool {
        let mut reader = Reader { filters: ["crypt".into()].into(), macros: BTreeSet::new() };
        let (base, file) = (Path::new("/p"), Path::new("/p/.gitattributes"));
        reader.patterns(base, file, text).unwrap().is_some_and(|patterns| {
            matches!(patterns.matched(&base.join(path), path.ends_with('/')), Matched::Yes { .. })
        })
    }

    #[test]
    fn lines_mean_what_they_mean_to_git() {
        let text = "[attr]private filter=crypt -diff\r\n# x filter=crypt\r\nvault/** filter=crypt\r\n\
            vault/*.md !filter\r\na[[:space:]]b private\r\n\"caf\\303\\251 1\"\tfilter=crypt\r\n\
            *.bin filter=lfs\r\n*.txt text\r\n";
        for path in ["vault/a.txt", "vault/deep/b.md", "sub/a b", "café 1"] {
            assert!(hides(text, path), "{path}");
        }
        for path in ["vault/a.md", "vault/deep/", "vault/.gitattributes", "x", "a.bin", "a.txt"] {
            assert!(!hides(text, path), "{path}");
        }
    }

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn a_quoted_name_hides_its_file_and_no_longer_one(name in "[a-c{}#, é]{0,6}x") {
            let text = format!("\"{name}\" filter=crypt\n");
            let longer = name.clone() + "y";
            prop_assert!(hides(&text, &name) && !hides(&text, &longer));
        }
    }
}
