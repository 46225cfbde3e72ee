//! Finds what git would obey on the host, wherever a repository's config points.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};

use crate::base::error::Result;
use crate::base::host::files::{open_without_links, read_beneath};
use crate::base::host::git::{Config, Git};
use crate::base::host::kernel::HANDLE;
use crate::base::host::{BoxWritableDirs, ResolvedPath};
use crate::base::text;
use crate::workspace::survey::{Found, Surveyor, links};

/// git's own limit.
const MAX_INCLUDE_DEPTH: usize = 10;

/// The git directories of a linked worktree or a submodule, which lie outside its work tree.
#[derive(Debug, Clone, PartialEq)]
pub struct Outside {
    pub own: PathBuf,
    pub common: PathBuf,
}

impl Outside {
    /// A box can write a `.git` file that names any repository, so a git directory counts only if
    /// it points back at the work tree. A box can also write `commondir`, so that file is not read.
    pub fn of(
        work_tree: &Path,
        git: &Git,
        box_writable: &BoxWritableDirs,
    ) -> Result<Option<Self>, String> {
        let resolved = git_directory_of(work_tree).filter(|it| !it.end.starts_with(work_tree));
        let Some(resolved) = resolved else { return Ok(None) };
        let own = &resolved.end;
        let points_back = |to: &str, expected: &Path| {
            ResolvedPath::of(&own.join(to.trim())).is_some_and(|back| back.end == expected)
        };
        let read = |name: &str| read_beneath(own, Path::new(name)).ok().flatten();

        let common = if read("gitdir").is_some_and(|to| points_back(&to, &work_tree.join(".git"))) {
            common_of_worktree(own)
        } else {
            let config = git.config_in(&own.join("config")).unwrap_or_default();
            let is_ours =
                |(key, to): &(_, String)| key == "core.worktree" && points_back(to, work_tree);
            config.iter().any(is_ours).then_some(own.as_path())
        };
        let is_safe = |common: &&Path| {
            common.join("objects").is_dir() && box_writable.link_escape(&resolved).is_none()
        };
        match common.filter(is_safe) {
            Some(common) => Ok(Some(Self { own: own.clone(), common: common.to_owned() })),
            None => Err(format!(
                "git will not work in the box: {} does not point back at this work tree",
                text::path(own)
            )),
        }
    }
}

/// The directory that has a linked worktree's objects and branches. `None` unless `own` is the git
/// directory of such a worktree.
pub fn common_of_worktree(own: &Path) -> Option<&Path> {
    own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()
}

pub fn git_directory_of(work_tree: &Path) -> Option<ResolvedPath> {
    let dot_git = work_tree.join(".git");
    if dot_git.is_dir() {
        return ResolvedPath::of(&dot_git);
    }
    let text = read_beneath(work_tree, Path::new(".git")).ok()??;
    ResolvedPath::of(&work_tree.join(text.strip_prefix("gitdir:")?.trim()))
}

pub fn note_repository(surveyor: &mut Surveyor, work_tree: &Path) {
    let Some(ResolvedPath { end: own, .. }) = git_directory_of(work_tree) else { return };
    let rules = &mut surveyor.survey.rules;
    let in_outside = surveyor.outside_git.is_some_and(|outside| own.starts_with(&outside.common));
    if !own.is_dir() || !(own.starts_with(&rules.root) || in_outside) {
        return;
    }
    if !in_outside && rules.git_directories.insert(own.clone()) {
        surveyor.follow_ups.need_another_walk |= !own.iter().any(|name| name == ".git");
    }
    let common = common_of_worktree(&own);
    surveyor.survey.repositories.insert(work_tree.to_owned(), common.unwrap_or(&own).to_owned());
}

/// Protects each repository's hooks and included configs, and makes the box's copy of its config.
pub fn inspect(surveyor: &mut Surveyor) -> Result<()> {
    let root = surveyor.survey.rules.root.clone();
    let mut directories: Vec<_> = surveyor.survey.rules.git_directories.iter().cloned().collect();
    if let Some(outside) = surveyor.outside_git {
        directories.extend([outside.common.clone(), outside.own.clone()]);
    }

    for directory in directories {
        let is_worktrees_own = common_of_worktree(&directory).is_some();
        if directory.starts_with(&root) && !is_worktrees_own && directory.join("objects").is_dir() {
            protect_hooks(surveyor, &directory.join("hooks"), "git's hooks")?;
        }
        let users_hooks = surveyor.users_config.iter().rfind(|(key, _)| key == "core.hookspath");
        let mut hooks_paths: Vec<_> = users_hooks.map(|(_, it)| it.clone()).into_iter().collect();
        for name in ["config", "config.worktree"] {
            read_config(surveyor, &directory.join(name), &directory, 0, &mut hooks_paths)?;
        }
        let mut hooks = Vec::new();
        for (work_tree, common) in &surveyor.survey.repositories {
            if *common == directory || is_worktrees_own && directory.starts_with(common) {
                let paths = hooks_paths.iter().filter(|path| !path.is_empty());
                hooks.extend(paths.map(|path| expand(path, work_tree, surveyor.home)));
            }
        }
        for hooks in hooks {
            protect_hooks(surveyor, &hooks, "core.hooksPath")?;
        }
    }
    Ok(())
}

/// Creates a missing hooks folder, because a mount needs a mount point. Git ignores empty folders.
fn protect_hooks(surveyor: &mut Surveyor, hooks: &Path, what: &str) -> Result<()> {
    if let Some(ResolvedPath { end, .. }) = ResolvedPath::of(hooks)
        && end.starts_with(&surveyor.survey.rules.root)
        && surveyor.writable
        && !end.exists()
        && links::is_creatable(surveyor, &end)
    {
        // On failure `protect` warns that it is missing.
        _ = create_directory(&end);
    }
    if matches!(surveyor.survey.found.get(hooks), Some(Found::Directory { .. })) {
        return Ok(());
    }
    links::protect(surveyor, hooks, format!("built in: {what}").into())
}

pub fn create_directory(path: &Path) -> io::Result<OwnedFd> {
    if let Ok(directory) = open_without_links(path) {
        return Ok(directory);
    }
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
    let parent = create_directory(parent)?;
    rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(0o755))?;
    let flags = HANDLE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(&parent, name, flags, Mode::empty())?)
}

/// Returns the entries that define filters, in this file and in those that it includes.
fn read_config(
    surveyor: &mut Surveyor,
    file: &Path,
    git_directory: &Path,
    depth: usize,
    hooks_paths: &mut Vec<String>,
) -> Result<Config> {
    let Some(resolved) = ResolvedPath::of(file).filter(|resolved| resolved.end.is_file()) else {
        return Ok(Config::new());
    };
    // A config that git cannot parse runs nothing on the host. The box gets an empty copy.
    let config: Config = surveyor.git.config_in(&resolved.end).unwrap_or_default();

    let is_filter = |(key, _): &&(String, String)| key.starts_with("filter.");
    let mut filters: Config = Vec::new();
    for (key, value) in &config {
        if key == "core.hookspath" {
            hooks_paths.push(value.clone());
        }
        if key == "include.path" || key.starts_with("includeif.") && key.ends_with(".path") {
            let included = expand(value, file.parent().unwrap_or(file), surveyor.home);
            let why = format!("built in: {} includes it", text::path(file));
            links::protect(surveyor, &included, why.into())?;
            let key = (git_directory.to_owned(), included.clone());
            if depth < MAX_INCLUDE_DEPTH && surveyor.follow_ups.includes_read.insert(key) {
                let more = read_config(surveyor, &included, git_directory, depth + 1, hooks_paths)?;
                filters.extend(more);
            }
        }
    }
    filters.extend(config.iter().filter(is_filter).cloned());
    surveyor.survey.filters.insert(resolved.end.clone(), filters.clone());

    let lineage = surveyor.survey.rules.lineage(&resolved.end, false);
    let is_private = depth == 0 || resolved.end.starts_with(git_directory);
    if is_private && resolved.end.starts_with(&surveyor.survey.rules.root) && !lineage.is_revealed()
    {
        let copy = Some(surveyor.survey.copy_of_config(&resolved.end, &config));
        surveyor.survey.found.insert(resolved.end.clone(), Found::File { executable: false, copy });
    }
    Ok(filters)
}

fn expand(path: &str, base: &Path, home: &Path) -> PathBuf {
    path.strip_prefix("~/").map_or_else(|| base.join(path), |rest| home.join(rest))
}

/// Reads each `info` folder. The box gets a copy of it that tells its git about the stand-ins.
pub fn read_info(surveyor: &mut Surveyor) {
    let survey = &mut surveyor.survey;
    let repositories = survey.hidden().filter_map(|(path, _)| survey.repository_of(path));
    let folders: Vec<_> = repositories.map(|(_, common)| common.join("info")).collect();
    for info in folders {
        if survey.git_info.contains_key(&info) {
            continue;
        }
        if surveyor.writable && create_directory(&info).is_err() {
            survey.warnings.push(format!(
                "{} is no folder, so git in the box may add hidden files as empty",
                text::path(&info)
            ));
        } else if let Ok(entries) =
            open_without_links(&info).map_err(io::Error::from).and_then(|_| fs::read_dir(&info))
        {
            let file = |entry: fs::DirEntry| {
                let text = read_beneath(&info, entry.file_name().as_ref()).ok()??;
                Some((entry.file_name(), text.into_bytes()))
            };
            survey.git_info.insert(info.clone(), entries.flatten().filter_map(file).collect());
        }
    }
}
