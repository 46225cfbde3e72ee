//! Lists a tree, and notes each entry that the rules treat differently from its parent.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::listing::{Ahead, Entry, Listing, list};
use super::patterns::Patterns;
use super::rules::{Access, Fact, Lineage, Rules};
use super::survey::{Found, Surveyor};
use super::{git_directories, tokens};
use crate::base::error::{Context, Result};
use crate::base::host::files::{changed_at, read_beneath};
use crate::base::text;
use crate::secrets::names::{ACTIVATION_SCRIPTS, ATTRIBUTES, IGNORE_FILES, OF_A_VENV};

/// What a walk leaves for others to look into.
#[derive(Default)]
pub struct Leads {
    /// Symbolic links whose own name is hidden or protected.
    pub links: BTreeSet<PathBuf>,
    /// By inode: what holds for every other name of a file that has several.
    pub hard_links: HashMap<u64, (u64, PathBuf, Access)>,
    /// By git directory, so that a web of includes is read once.
    pub includes_read: BTreeSet<(PathBuf, PathBuf)>,
    /// The directories that have an attributes file of git's.
    pub with_attributes: BTreeSet<PathBuf>,
    pub need_another_walk: bool,
}

type Findings = Vec<(PathBuf, Found)>;

pub fn walk(surveyor: &mut Surveyor) -> Result<()> {
    let (root, lineage) =
        (surveyor.survey.rules.root.clone(), surveyor.survey.rules.root_lineage());
    let entries = list(&root).with_context(|| format!("cannot list {}", text::path(&root)))?;
    let mut findings = Findings::new();
    surveyor.leads.includes_read.clear();
    visit(surveyor, &root, entries, lineage, &mut findings)?;
    surveyor.survey.found.extend(findings);
    Ok(())
}

/// Returns whether the box sees anything in this directory.
fn visit(
    surveyor: &mut Surveyor,
    directory: &Path,
    entries: Vec<Entry>,
    mut parent: Lineage,
    findings: &mut Findings,
) -> Result<bool> {
    read_markers(surveyor, directory, &entries, &parent)?;
    surveyor.survey.rules.enter(&mut parent, directory);

    let mut shows_something = false;
    let (mut path, mut ahead) = (PathBuf::new(), Ahead::of(directory, &entries));
    for entry in &entries {
        path.clear();
        path.extend([directory.as_os_str(), &entry.name]);
        if entry.kind.is_file()
            && surveyor.survey.rules.is_ordinary(&parent, &path)
            && !surveyor.leads.hard_links.contains_key(&entry.inode)
        {
            shows_something = true;
            continue;
        }
        // Of git's storage, most is never entered.
        let listed = (entry.kind.is_dir() && !parent.in_git_storage).then(|| ahead.next_listing());
        if entry.kind.is_dir() && surveyor.nested.contains(&path) {
            shows_something = true;
            continue;
        }
        let lineage = judge(surveyor, &parent, &path, entry);
        if entry.kind.is_symlink() {
            warn_of_rules_through(surveyor, &parent, &lineage, &path);
            if !parent.in_dependencies
                && let Ok(metadata) = fs::symlink_metadata(&path)
            {
                surveyor.survey.link_times.insert(path.clone(), changed_at(&metadata));
            }
        }
        shows_something |= if entry.kind.is_dir() {
            visit_subdirectory(surveyor, (&path, listed.flatten()), &parent, lineage, findings)?
        } else {
            note_file(surveyor, &path, entry, parent.access(), lineage.access(), findings);
            lineage.access() != Access::Hidden
        };
    }
    Ok(shows_something)
}

fn warn_of_rules_through(surveyor: &mut Surveyor, parent: &Lineage, own: &Lineage, link: &Path) {
    let survey = &mut surveyor.survey;
    let is_open = !own.in_dependencies && own.access() == Access::Visible;
    if is_open && survey.rules.has_rules_below(parent, link) && link.is_dir() {
        survey.warnings.push(format!(
            "{} is a link, so your rules for paths below it cover nothing; name the real folder",
            text::path(link)
        ));
    }
}

/// The entries that change how their siblings are judged.
fn read_markers(
    surveyor: &mut Surveyor,
    directory: &Path,
    entries: &[Entry],
    lineage: &Lineage,
) -> Result<()> {
    if lineage.in_dependencies {
        return Ok(());
    }
    let has_file = |name| entries.iter().any(|entry| entry.name == name && !entry.kind.is_dir());
    let has = |name| entries.iter().any(|entry| entry.name == name);
    let rules = &mut surveyor.survey.rules;

    let is_git_directory = match lineage.in_git_storage || directory.ends_with(".git") {
        true => {
            directory.ends_with(".git") || ["HEAD", "config", "commondir"].into_iter().any(has_file)
        }
        false => has_file("HEAD") && has("objects") && has("refs"),
    };
    if is_git_directory {
        rules.git_directories.insert(directory.to_owned());
    }
    for file in
        IGNORE_FILES.into_iter().filter(|name| has_file(name)).map(|name| directory.join(name))
    {
        let text = read_beneath(&rules.root, file.strip_prefix(&rules.root).unwrap_or(&file))?;
        let patterns = Patterns::from_ignore_file(&file, &text.unwrap_or_default())?;
        rules.add_ignored(directory, Arc::new(patterns));
    }
    // Editors source these in each new terminal. A venv that the box makes is not known yet.
    if has_file("pyvenv.cfg") {
        let scripts = ACTIVATION_SCRIPTS.iter().map(|name| directory.join("bin").join(name));
        for script in scripts.filter(|script| script.exists()) {
            let why = format!("`{OF_A_VENV}`, built in").into();
            rules.facts.entry(script).or_insert(Fact::ReadOnly(why));
        }
    }
    if has_file(ATTRIBUTES) {
        surveyor.leads.with_attributes.insert(directory.to_owned());
        surveyor.survey.note_read(&directory.join(ATTRIBUTES));
    }
    if has(".git") {
        git_directories::note_repository(surveyor, directory);
    }
    Ok(())
}

fn judge(surveyor: &mut Surveyor, parent: &Lineage, path: &Path, entry: &Entry) -> Lineage {
    let lineage = surveyor.survey.rules.step(parent, path, entry.kind.is_dir());
    let fact = if entry.kind.is_socket() || entry.kind.is_fifo() {
        Some(Fact::Hidden("built in: a socket or pipe leads to a process of the host".into()))
    } else if let Some(fact) = shared_inode(surveyor, path, entry, lineage.access()) {
        Some(fact)
    } else if entry.kind.is_file() && lineage.is_open_to_tokens() && tokens::may_hold_one(path) {
        tokens::judge(surveyor, path)
    } else {
        (entry.kind.is_file() && lineage.is_only_suspect() && surveyor.is_tracked_source(path))
            .then_some(Fact::TrackedSource)
    };
    let Some(fact) = fact else { return lineage };
    surveyor.survey.rules.facts.insert(path.to_owned(), fact);
    surveyor.survey.rules.step(parent, path, entry.kind.is_dir())
}

fn shared_inode(surveyor: &Surveyor, path: &Path, entry: &Entry, own: Access) -> Option<Fact> {
    let (device, original, access) = surveyor.leads.hard_links.get(&entry.inode)?;
    let why = || format!("a hard link to {}", text::path(original)).into();
    let is_same_file = *access > own && fs::symlink_metadata(path).ok()?.dev() == *device;
    is_same_file.then(|| {
        if *access == Access::Hidden { Fact::Hidden(why()) } else { Fact::ReadOnly(why()) }
    })
}

fn note_file(
    surveyor: &mut Surveyor,
    path: &Path,
    entry: &Entry,
    parents: Access,
    own: Access,
    findings: &mut Findings,
) {
    if own == Access::Visible && parents != Access::ReadOnly {
        return;
    }
    let Ok(metadata) = fs::symlink_metadata(path) else { return };
    let leads = &mut surveyor.leads;
    if entry.kind.is_symlink() && own != Access::Visible && parents != Access::Hidden {
        leads.links.insert(path.to_owned());
    }
    let is_known = leads.hard_links.get(&entry.inode).is_some_and(|(.., access)| *access >= own);
    if metadata.nlink() > 1 && own != Access::Visible && !is_known {
        leads.hard_links.insert(entry.inode, (metadata.dev(), path.to_owned(), own));
        leads.need_another_walk = true;
    }
    if own != parents || own == Access::Hidden {
        findings.push((path.to_owned(), Found::of(&metadata)));
    }
}

fn visit_subdirectory(
    surveyor: &mut Surveyor,
    (path, listed): (&Path, Option<Listing>),
    parent: &Lineage,
    lineage: Lineage,
    findings: &mut Findings,
) -> Result<bool> {
    let mut access = lineage.access();
    let before = findings.len();
    let mut shows_something = false;
    let seeks_links = !surveyor.leads.hard_links.is_empty();
    if is_worth_entering(&surveyor.survey.rules, path, parent, &lineage, seeks_links) {
        match listed.unwrap_or_else(|| list(path)) {
            Ok(entries) => shows_something = visit(surveyor, path, entries, lineage, findings)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            // A box could close a directory to dodge this walk, and open it again afterwards.
            Err(error) => {
                let why = format!("boxgate cannot look inside it: {error}");
                surveyor.survey.rules.facts.insert(path.to_owned(), Fact::Secret(why.into()));
                access = Access::Hidden;
            }
        }
    }
    if access == Access::Hidden && shows_something {
        findings.push((path.to_owned(), Found::OpenDirectory));
    } else if access == Access::Hidden || access != parent.access() {
        if access == Access::Hidden {
            findings.truncate(before);
        }
        findings.push((path.to_owned(), Found::Directory { tracked: Vec::new() }));
    }
    Ok(access != Access::Hidden || shows_something)
}

/// Dependencies and git's objects are most of a tree, and no built-in rule applies in them.
pub fn is_worth_entering(
    rules: &Rules,
    path: &Path,
    parent: &Lineage,
    lineage: &Lineage,
    seeks_links: bool,
) -> bool {
    if parent.in_git_storage && parent.is_git_directory {
        let is_named = |names: &[&str]| names.iter().any(|name| path.ends_with(name));
        let is_nested =
            path.parent().is_some_and(|above| !above.ends_with(".git") && above != rules.root);
        // A box can make a folder of submodules look like a git directory, so that proves nothing.
        let may_hold_more = is_nested
            && (!is_named(&["objects", "refs", "logs", "lfs"]) || path.join("config").is_file());
        return !lineage.is_secret()
            && (may_hold_more || is_named(&["hooks", "modules", "worktrees"]));
    }
    let is_open_dependency = lineage.in_dependencies && lineage.access() != Access::Hidden;
    !lineage.is_secret() && (!is_open_dependency || rules.has_own_rules(lineage) || seeks_links)
}
