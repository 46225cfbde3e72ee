//! The rules as filters on a whole path, for macOS's Seatbelt, which checks each access by name.
//!
//! A filter cannot follow gitignore's precedence in every case. Where it cannot, it is stricter.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::patterns::Patterns;
use super::protected::{PROTECTED, PROTECTED_IN_GIT, PROTECTED_PATHS};
use super::{Fact, Rules, SettingsPatterns};
use crate::secrets::names::{self, BACKUP_ENDS};
use crate::secrets::roles::role_of;

#[derive(Debug, Clone)]
pub enum Filter {
    /// A POSIX regular expression for what follows this directory's path.
    Below(PathBuf, String),
    Exactly(PathBuf),
    Within(PathBuf),
    Directory,
    Any(Vec<Filter>),
    All(Vec<Filter>),
    Not(Box<Filter>),
}

#[derive(Debug)]
pub struct PathFilters {
    pub root: PathBuf,
    pub hidden: Filter,
    pub read_only: Filter,
}

/// What a list of patterns does. This decides whether its filter may match too much or too little.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Hides,
    Protects,
    Widens,
}

const ANY_DEPTH: &str = "(/.*)?/";
const ITSELF_OR_BELOW: &str = "(/.*)?$";

impl Filter {
    pub fn unless(self, exception: Self) -> Self {
        Self::All(vec![self, Self::Not(exception.into())])
    }
}

impl Rules {
    pub fn by_name(&self) -> PathFilters {
        use Filter::{Any, Below, Directory, Exactly, Within};
        let below = |regex: String| Below(self.root.clone(), regex);
        let in_git = |names: &str| {
            let git = glob(".git", true);
            let own = if self.is_git_storage { String::new() } else { format!("{ANY_DEPTH}{git}") };
            below(format!("{own}(/(modules|worktrees)/.+)?/{names}{ITSELF_OR_BELOW}"))
        };
        let facts = |is_wanted: fn(&Fact) -> bool, filter: fn(PathBuf) -> Filter| {
            let meant = self.facts.iter().filter(|(_, fact)| is_wanted(fact));
            Any(meant.map(|(path, _)| filter(path.clone())).collect())
        };
        let of_settings = |pick: fn(&SettingsPatterns) -> &Patterns, effect| {
            Any(self.settings.iter().map(|file| of_patterns(pick(file), effect)).collect())
        };
        // A built-in name applies everywhere but inside git's storage and dependency trees.
        let outside = folders_but(&[&[".git"][..], &names::DEPENDENCY_TREES].concat());
        let by_default = |name: &str, end: &str| match self.is_git_storage {
            true => Any(Vec::new()),
            false => below(format!("{outside}/{name}{end}")),
        };
        let is_ambiguous = |name: &&str| names::AMBIGUOUS_DIRECTORIES.contains(name);
        let secret =
            or_backup(&one_of(names::HIDDEN.split_whitespace().filter(|n| !is_ambiguous(n))));
        let ambiguous = one_of(names::AMBIGUOUS_DIRECTORIES);
        let public = one_of(names::PUBLIC.split_whitespace());
        let hidden_by_default = Any(vec![
            by_default(&secret, "$").unless(by_default(&public, "$")),
            by_default(&secret, "/"),
            by_default(&with_backup_end(&ambiguous), ITSELF_OR_BELOW),
            by_default(&ambiguous, ITSELF_OR_BELOW).unless(Directory),
        ])
        .unless(facts(|it| matches!(it, Fact::TrackedSource), Exactly));
        let ignored = self.ignore_files.values().flatten().map(|it| of_patterns(it, Effect::Hides));
        let revealable = Any(vec![
            hidden_by_default,
            Any(ignored.collect()),
            facts(|it| matches!(it, Fact::Hidden(_)), Within),
        ]);
        // Seatbelt lets the box read the real file, and so whatever the user adds to it. People do
        // add tokens to a plain settings file, so that stays closed unless they have revealed it.
        let opened = self.with_copies.iter().filter(|file| {
            self.reveals_blob(file)
                || file.strip_prefix(&self.root).ok().and_then(role_of).is_some()
        });
        let hidden = Any(vec![
            facts(|it| matches!(it, Fact::Secret(_)), Within),
            in_git(&one_of(names::HIDDEN_IN_GIT)),
            // Backups of those files and of the config, and git's drafts of the config.
            in_git(&with_backup_end(&one_of(names::HIDDEN_IN_GIT.into_iter().chain(["config*"])))),
            in_git(&glob("config*.lock", true)),
            of_settings(|file| &file.hide, Effect::Hides),
            // A file with a copy is left to its cover, which opens it only if it holds nothing more
            // than that copy.
            revealable.unless(Any(vec![
                of_settings(|file| &file.reveal, Effect::Widens),
                Any(opened.cloned().map(Exactly).collect()),
            ])),
        ]);

        let protected =
            one_of([PROTECTED, PROTECTED_PATHS].iter().flat_map(|it| it.split_whitespace()));
        let unprotectable = Any(vec![
            by_default(&protected, ITSELF_OR_BELOW),
            facts(|it| matches!(it, Fact::ReadOnly(_)), Within),
        ]);
        let read_only = Any(vec![
            in_git(&one_of(PROTECTED_IN_GIT)),
            // With each `.git` read-only, the box cannot create, move or replace a repository.
            below(format!("{ANY_DEPTH}{}$", glob(".git", true))),
            of_settings(|file| &file.protect, Effect::Protects),
            unprotectable.unless(of_settings(|file| &file.unprotect, Effect::Widens)),
        ]);
        PathFilters { root: self.root.clone(), hidden, read_only }
    }
}

/// What the list matches, and all that lies below such a directory.
fn of_patterns(patterns: &Patterns, effect: Effect) -> Filter {
    let mut matched = Vec::new();
    let mut cancelled = Vec::new();
    for line in patterns.lines.iter().rev().filter(|line| !line.is_empty()) {
        let (is_negated, line) = line.strip_prefix('!').map_or((false, &**line), |it| (true, it));
        // An inexact filter must err on the side of less access.
        let should_overmatch = is_negated == (effect == Effect::Widens);
        let backups = effect == Effect::Hides && !is_negated;
        let (itself, inside) = pattern(&patterns.base, line.trim_end(), should_overmatch, backups);
        match (is_negated, effect) {
            (true, Effect::Widens) => cancelled.extend([itself, inside]),
            (true, _) => cancelled.push(itself),
            (false, Effect::Widens) => {
                // Revealing or unprotecting a folder does not open a repository inside it.
                let git = Filter::Below(
                    patterns.base.clone(),
                    format!(r"{ANY_DEPTH}\.git{ITSELF_OR_BELOW}"),
                );
                let closed =
                    cancelled.iter().cloned().chain((!line.starts_with(".git")).then_some(git));
                matched
                    .push(Filter::Any(vec![itself, inside]).unless(Filter::Any(closed.collect())))
            }
            (false, _) => matched.extend([itself.unless(Filter::Any(cancelled.clone())), inside]),
        }
    }
    Filter::Any(matched)
}

/// The filters for what one line matches, and for what lies below that.
fn pattern(base: &Path, line: &str, any_case: bool, backups: bool) -> (Filter, Filter) {
    let (only_directories, line) = line.strip_suffix('/').map_or((false, line), |it| (true, it));
    // A user's pattern such as `logs/` is meant for the project, not for `.git`.
    let any_depth = if line.contains(".git") { "(/.*)?".into() } else { folders_but(&[".git"]) };
    let (folders, name) = line.rsplit_once('/').unwrap_or(("**", line));
    let folder =
        |part| if part == "**" { any_depth.clone() } else { format!("/{}", glob(part, any_case)) };
    let folders: String = folders.split('/').filter(|part| !part.is_empty()).map(folder).collect();
    let name = if name == "**" { ".+".into() } else { glob(name, any_case) };
    let regex = format!("{folders}/{}", if backups { or_backup(&name) } else { name });
    let itself = Filter::Below(base.into(), format!("{regex}$"));
    (
        if only_directories { Filter::All(vec![itself, Filter::Directory]) } else { itself },
        Filter::Below(base.into(), format!("{regex}/")),
    )
}

/// Any number of folders, none with one of these names.
fn folders_but(names: &[&str]) -> String {
    format!("(/{})*", none_of(names))
}

/// Matches any name but these, which must be ASCII. POSIX has no "not", so the expression follows
/// the names letter by letter.
fn none_of(names: &[&str]) -> String {
    let firsts: BTreeSet<_> = names.iter().filter_map(|name| name.get(..1)).collect();
    let goes_on = |first: &&str| {
        let rests: Vec<_> = names.iter().filter_map(|name| name.strip_prefix(first)).collect();
        format!("|{}{}", literal(first), none_of(&rests))
    };
    let (class, others): (String, String) = firsts.iter().map(|it| (*it, goes_on(it))).unzip();
    format!("([^{class}/][^/]*{others}){}", if names.contains(&"") { "" } else { "?" })
}

fn one_of<'a>(globs: impl IntoIterator<Item = &'a str>) -> String {
    format!("({})", globs.into_iter().map(|it| glob(it, true)).collect::<Vec<_>>().join("|"))
}

fn or_backup(name: &str) -> String {
    format!("({name}|{})", with_backup_end(name))
}

fn with_backup_end(name: &str) -> String {
    format!(r"#?\.?{name}(#|\.~[^/]*~|{})", one_of(BACKUP_ENDS))
}

/// Turns the glob for one name of a path into a regular expression.
fn glob(glob: &str, any_case: bool) -> String {
    let (mut regex, mut characters, mut open_braces) = (String::new(), glob.chars(), 0);
    while let Some(character) = characters.next() {
        match character {
            '*' => regex.push_str("[^/]*"),
            '?' => regex.push_str("[^/]"),
            '{' => (regex, open_braces) = (regex + "(", open_braces + 1),
            '}' if open_braces > 0 => (regex, open_braces) = (regex + ")", open_braces - 1),
            ',' if open_braces > 0 => regex.push('|'),
            '[' if let Some((class, rest)) = split_class(characters.as_str()) => {
                match class.strip_prefix(['!', '^']) {
                    Some(excluded) => regex += &format!("[^{excluded}/]"),
                    None => regex += &format!("[{class}]"),
                }
                characters = rest.chars();
            }
            '\\' => regex.extend(characters.next().map(|it| literal(&it.to_string()))),
            _ if any_case && character.is_ascii_alphabetic() => regex.extend([
                '[',
                character.to_ascii_lowercase(),
                character.to_ascii_uppercase(),
                ']',
            ]),
            _ => regex += &literal(&character.to_string()),
        }
    }
    // A brace is left open if a slash split the pattern inside it. It then matches anything.
    regex + &"|.*)".repeat(open_braces)
}

/// Splits the text after a `[` at the end of its class. A `]` that comes first is a member.
fn split_class(text: &str) -> Option<(&str, &str)> {
    let first = text.len() - text.trim_start_matches(['!', '^']).len().saturating_sub(1);
    let end = first + text.get(first..)?.find(']')?;
    Some((&text[..end], &text[end + 1..]))
}

pub fn literal(text: &str) -> String {
    let escape = |character| r"\.+*?()|[]{}^$".contains(character).then_some('\\');
    text.chars().flat_map(|character| escape(character).into_iter().chain([character])).collect()
}

#[cfg(test)]
#[test]
fn a_committed_fixture_is_opened_and_a_committed_settings_file_is_not() {
    let mut rules = Rules::new(Path::new("/p"));
    rules.with_copies.extend(["/p/tests/a.key", "/p/.env.production"].map(PathBuf::from));
    let filter = format!("{:?}", rules.by_name().hidden);
    assert!(filter.contains("/p/tests/a.key") && !filter.contains("/p/.env.production"));
}
