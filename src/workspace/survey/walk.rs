//! Lists a tree, and notes each entry that the rules treat differently from its parent.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::{ATTRIBUTES, Found, Surveyor, templates, token_files};
use crate::base::error::{Context, Error, Result};
use crate::base::host::files::{changed_at, read_beneath};
use crate::base::host::walk::{self, Directory, Entry, Visitor};
use crate::base::text;
use crate::secrets::names::IGNORE_FILES;
use crate::secrets::roles;
use crate::workspace::git::directories;
use crate::workspace::rules::patterns::Patterns;
use crate::workspace::rules::protected::{ACTIVATION_SCRIPTS, VENV_PATTERN};
use crate::workspace::rules::{Access, Fact, Lineage, Rules};

/// What a walk leaves for the survey's later steps to examine.
#[derive(Default)]
pub struct FollowUps {
    /// Symbolic links whose own name is hidden or protected.
    pub links: BTreeSet<PathBuf>,
    /// By inode, the device, path and access of each restricted file that has other hard links.
    pub hard_links: HashMap<u64, (u64, PathBuf, Access)>,
    /// Each git directory with the files that its config includes, so that each is read only once.
    pub includes_read: BTreeSet<(PathBuf, PathBuf)>,
    /// The directories that have an attributes file of git's.
    pub with_attributes: BTreeSet<PathBuf>,
    pub need_another_walk: bool,
}

struct Walk<'a, 'b> {
    surveyor: &'a mut Surveyor<'b>,
    findings: Vec<(PathBuf, Found)>,
}

/// What the walk keeps for a directory.
struct Folder {
    lineage: Lineage,
    /// `None` once the directory turns out to be gone.
    access: Option<Access>,
    /// Whether the box sees anything inside.
    shows_something: bool,
    /// How many findings there were before this directory's.
    first_finding: usize,
}

pub fn walk(surveyor: &mut Surveyor) -> Result<()> {
    let rules = &surveyor.survey.rules;
    let (root, lineage) = (rules.root.clone(), rules.root_lineage());
    surveyor.follow_ups.includes_read.clear();
    let mut walk = Walk { surveyor, findings: Vec::new() };
    let folder = walk.folder(lineage);
    walk::depth_first(&mut walk, &root, folder)?;
    walk.surveyor.survey.found.extend(walk.findings);
    Ok(())
}

impl Visitor for Walk<'_, '_> {
    type State = Folder;
    type Error = Error;

    fn enter(&mut self, at: Directory, folder: &mut Folder) -> Result<Vec<Entry>> {
        let (path, rules) = (at.path, &mut self.surveyor.survey.rules);
        match at.list_if_searchable() {
            Ok(entries) => {
                read_markers(self.surveyor, path, &entries, &folder.lineage)?;
                self.surveyor.survey.rules.enter(&mut folder.lineage, path);
                return Ok(entries);
            }
            failed if path == rules.root => {
                return failed.with_context(|| format!("cannot list {}", text::path(path)));
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => folder.access = None,
            // A box could close a directory to dodge this walk, and open it again afterwards.
            Err(error) => {
                let why = format!("boxgate cannot look inside it: {error}");
                rules.facts.insert(path.to_owned(), Fact::Secret(why.into()));
                folder.access = Some(Access::Hidden);
            }
        }
        Ok(Vec::new())
    }

    /// Most of git's storage is never entered, so listing it ahead would be wasted.
    fn reads_ahead(&self, folder: &Folder) -> bool {
        !folder.lineage.in_git_storage
    }

    fn visit(&mut self, path: &Path, entry: &Entry, parent: &mut Folder) -> Result<Option<Folder>> {
        let (surveyor, above) = (&mut *self.surveyor, &parent.lineage);
        let is_ordinary = entry.kind.is_file()
            && surveyor.survey.rules.is_ordinary(above, path)
            && !surveyor.follow_ups.hard_links.contains_key(&entry.inode);
        if is_ordinary || entry.kind.is_dir() && surveyor.nested.iter().any(|it| it == path) {
            parent.shows_something = true;
            return Ok(None);
        }
        let lineage = judge(surveyor, above, path, entry);
        if entry.kind.is_dir() {
            let is_thorough =
                !surveyor.follow_ups.hard_links.is_empty() || surveyor.seeks_cloned_packages;
            if is_worth_entering(&surveyor.survey.rules, path, above, &lineage, is_thorough) {
                return Ok(Some(self.folder(lineage)));
            }
            self.leave(path, self.folder(lineage), Some(parent));
            return Ok(None);
        }
        if entry.kind.is_symlink() {
            warn_of_rules_below_link(surveyor, above, &lineage, path);
            if !above.in_dependencies
                && let Ok(metadata) = fs::symlink_metadata(path)
            {
                surveyor.survey.link_times.insert(path.to_owned(), changed_at(&metadata));
            }
        }
        if entry.kind.is_file()
            && lineage.access() != Access::Hidden
            && !(above.in_dependencies || above.in_git_storage)
        {
            templates::note(&mut surveyor.survey, path);
        }
        self.note_file(path, entry, above.access(), lineage.access());
        parent.shows_something |= lineage.access() != Access::Hidden;
        Ok(None)
    }

    fn leave(&mut self, path: &Path, folder: Folder, parent: Option<&mut Folder>) {
        let Some((access, parent)) = folder.access.zip(parent) else { return };
        let is_hidden = access == Access::Hidden;
        parent.shows_something |= !is_hidden || folder.shows_something;
        if is_hidden && folder.shows_something {
            self.findings.push((path.to_owned(), Found::OpenDirectory));
        } else if is_hidden || access != parent.lineage.access() {
            // One cover hides the whole directory, so the findings inside it need none.
            if is_hidden {
                self.findings.truncate(folder.first_finding);
            }
            self.findings.push((path.to_owned(), Found::Directory { tracked: Vec::new() }));
        }
    }
}

impl Walk<'_, '_> {
    fn folder(&self, lineage: Lineage) -> Folder {
        let (access, first_finding) = (Some(lineage.access()), self.findings.len());
        Folder { lineage, access, shows_something: false, first_finding }
    }

    fn note_file(&mut self, path: &Path, entry: &Entry, parents: Access, own: Access) {
        if own == Access::Visible && parents != Access::ReadOnly {
            return;
        }
        let Ok(metadata) = fs::symlink_metadata(path) else { return };
        let follow_ups = &mut self.surveyor.follow_ups;
        if entry.kind.is_symlink() && own != Access::Visible && parents != Access::Hidden {
            follow_ups.links.insert(path.to_owned());
        }
        let is_known =
            follow_ups.hard_links.get(&entry.inode).is_some_and(|(.., access)| *access >= own);
        if metadata.nlink() > 1 && own != Access::Visible && !is_known {
            follow_ups.hard_links.insert(entry.inode, (metadata.dev(), path.to_owned(), own));
            follow_ups.need_another_walk = true;
        }
        if own != parents || own == Access::Hidden {
            self.findings.push((path.to_owned(), Found::of(&metadata)));
        }
    }
}

fn warn_of_rules_below_link(surveyor: &mut Surveyor, parent: &Lineage, own: &Lineage, link: &Path) {
    let survey = &mut surveyor.survey;
    let is_open = !own.in_dependencies && own.access() == Access::Visible;
    if is_open && survey.rules.has_rules_below(parent, link) && link.is_dir() {
        survey.warnings.push(format!(
            "{} is a link, so your rules for paths below it cover nothing; name the real folder",
            text::path(link)
        ));
    }
}

/// Reads the entries that change the rules for their siblings, such as ignore files and `.git`.
fn read_markers(
    surveyor: &mut Surveyor,
    directory: &Path,
    entries: &[Entry],
    lineage: &Lineage,
) -> Result<()> {
    if lineage.in_dependencies {
        if directory.ends_with(".git") && surveyor.seeks_cloned_packages {
            surveyor.survey.rules.git_directories.insert(directory.to_owned());
        }
        return Ok(());
    }
    let has_file = |name| entries.iter().any(|entry| entry.name == name && !entry.kind.is_dir());
    let has = |name| entries.iter().any(|entry| entry.name == name);
    let rules = &mut surveyor.survey.rules;

    let is_git_directory = if lineage.in_git_storage {
        ["HEAD", "config", "commondir"].into_iter().any(has_file)
    } else {
        has_file("HEAD") && has("objects") && has("refs")
    };
    if is_git_directory || directory.ends_with(".git") {
        rules.git_directories.insert(directory.to_owned());
    }
    for name in IGNORE_FILES.into_iter().filter(|name| has_file(name)) {
        let patterns = read_ignore_file(&rules.root, &directory.join(name))?;
        rules.add_ignored(directory, Arc::new(patterns));
    }
    // Editors source a venv's scripts in each new terminal. A venv that the box makes is only
    // protected from the next survey on.
    if has_file("pyvenv.cfg") {
        let scripts = ACTIVATION_SCRIPTS.iter().map(|name| directory.join("bin").join(name));
        for script in scripts.filter(|script| script.exists()) {
            let why = format!("`{VENV_PATTERN}`, built in").into();
            rules.facts.entry(script).or_insert(Fact::ReadOnly(why));
        }
    }
    if has_file(ATTRIBUTES) {
        surveyor.follow_ups.with_attributes.insert(directory.to_owned());
        surveyor.survey.note_read(&directory.join(ATTRIBUTES));
    }
    if has(".git") {
        directories::note_repository(surveyor, directory);
    }
    Ok(())
}

/// Follows only the links that stay inside `root`. A missing file has no patterns.
pub fn read_ignore_file(root: &Path, file: &Path) -> Result<Patterns> {
    let text = read_beneath(root, file.strip_prefix(root).unwrap_or(file))?;
    Patterns::from_ignore_file(file, &text.unwrap_or_default())
}

/// An entry's lineage, after recording any fact that its type, inode or contents give.
fn judge(surveyor: &mut Surveyor, parent: &Lineage, path: &Path, entry: &Entry) -> Lineage {
    let lineage = surveyor.survey.rules.step(parent, path, entry.kind.is_dir());
    let fact = if entry.kind.is_socket() || entry.kind.is_fifo() {
        Some(Fact::Hidden("built in: a socket or pipe leads to a process of the host".into()))
    } else if let Some(fact) = shared_inode(surveyor, path, entry, lineage.access()) {
        Some(fact)
    } else if entry.kind.is_file()
        && lineage.needs_token_search()
        && token_files::may_hold_token(path)
    {
        token_files::search(surveyor, path)
    } else {
        // People edit these all day, and put no secret in them. Any other file with a secret's name
        // is shown only while it holds what git has.
        let in_tree = path.strip_prefix(&surveyor.survey.rules.root).unwrap_or(path);
        let is_source = lineage.is_only_ambiguous() && roles::is_source(path)
            || lineage.is_only_named() && roles::is_translation(in_tree);
        (entry.kind.is_file() && is_source && surveyor.is_tracked_source(path))
            .then_some(Fact::TrackedSource)
    };
    let Some(fact) = fact else { return lineage };
    surveyor.survey.rules.facts.insert(path.to_owned(), fact);
    surveyor.survey.rules.step(parent, path, entry.kind.is_dir())
}

fn shared_inode(surveyor: &Surveyor, path: &Path, entry: &Entry, own: Access) -> Option<Fact> {
    let (device, original, access) = surveyor.follow_ups.hard_links.get(&entry.inode)?;
    let why = || format!("a hard link to {}", text::path(original)).into();
    let is_same_file = *access > own && fs::symlink_metadata(path).ok()?.dev() == *device;
    is_same_file.then(|| {
        if *access == Access::Hidden { Fact::Hidden(why()) } else { Fact::ReadOnly(why()) }
    })
}

/// Dependencies and git's objects are most of a tree. No built-in rule applies in them, so a walk
/// skips them. One that `is_thorough` still enters dependencies.
pub fn is_worth_entering(
    rules: &Rules,
    path: &Path,
    parent: &Lineage,
    lineage: &Lineage,
    is_thorough: bool,
) -> bool {
    if parent.in_git_storage && parent.is_git_directory {
        let is_named = |names: &[&str]| names.iter().any(|name| path.ends_with(name));
        let is_nested =
            path.parent().is_some_and(|above| !above.ends_with(".git") && above != rules.root);
        // A box can make a folder of submodules look like a git directory, to hide the real ones in
        // it. So only the bulky folders of a nested git directory are skipped.
        let may_hold_more = is_nested
            && (!is_named(&["objects", "refs", "logs", "lfs"]) || path.join("config").is_file());
        return !lineage.is_secret()
            && (may_hold_more || is_named(&["hooks", "modules", "worktrees"]));
    }
    let is_open_dependency = lineage.in_dependencies && lineage.access() != Access::Hidden;
    !lineage.is_secret() && (!is_open_dependency || rules.has_own_rules(lineage) || is_thorough)
}
