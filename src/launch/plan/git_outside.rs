//! The hooks and the included files that git's settings name outside the project. Git passes over
//! missing ones without a word, so a commit would skip the user's checks or get another author.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::instructions::harmless_trail;
use super::toolchains::{Toolchains, is_executable};
use crate::base::box_layout::BOX_HOME;
use crate::base::host::files::{is_plain_relative, read_unless_link};
use crate::base::host::git::{Config, GitSettings};
use crate::base::host::{ResolvedPath, walk};
use crate::base::stops::Stop;
use crate::sandbox::{Mount, Plan};
use crate::secrets::names::is_secret_name;
use crate::secrets::tokens;
use crate::workspace::{GitKey, copies, mountable};

const HOOKS: &str = "
    applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push post-rewrite pre-auto-gc
    reference-transaction post-index-change sendemail-validate";
/// A repository's config may name any file, and many programs keep their settings in git's syntax.
/// Only these sections are copied.
const SECTIONS: &str = "
    add advice alias am apply author blame branch checkout clean clone color column commit committer
    core diff difftool feature fetch format gc grep help hooks i18n include includeif index init
    interactive lfs log mailmap merge mergetool notes pack pager pretty pull push rebase remote rerere
    revert safe secrets stash status submodule tag trailer transfer url user versionsort worktree";
/// The limit for the entries in a folder of hooks, which is searched at each start.
const MAX_SEARCHED: usize = 256;

/// The folder that `core.hooksPath` names, if the setting is not relative to the work tree.
pub struct Hooks {
    as_written: PathBuf,
    folder: PathBuf,
    /// False if the repository's config names it. That may have come with the project, and so
    /// chooses no mount.
    is_users: bool,
}

impl Hooks {
    pub fn of(git: &GitSettings, home: &Path) -> Option<Self> {
        let users = git.users.iter().map(|entry| (entry, true));
        let mut all = users.chain(git.local.iter().map(|(_, entry)| (entry, false)));
        let ((_, value), is_users) = all.rfind(|((key, _), _)| key == "core.hookspath")?;
        let as_written = PathBuf::from(value);
        let folder = as_written.strip_prefix("~").map_or(as_written.clone(), |it| home.join(it));
        let hooks = Self { as_written, folder, is_users };
        (hooks.folder.is_absolute() && hooks.programs().next().is_some()).then_some(hooks)
    }

    fn programs(&self) -> impl Iterator<Item = PathBuf> {
        HOOKS.split_whitespace().map(|name| self.folder.join(name)).filter(|it| is_executable(it))
    }

    /// Returns the folder if the caller must mount it as a companion, whose rules hide its secrets.
    pub fn mount(&self, toolchains: &mut Toolchains) -> Option<PathBuf> {
        let Toolchains { directories, programs, .. } = *toolchains;
        let resolved = harmless_trail(&self.folder, &directories.home, &programs.box_writable)?;
        if !self.is_users || toolchains.plan.shows(&resolved.end) || may_show_token(&resolved.end) {
            return None;
        }
        if mountable(&self.folder, directories, &programs.box_writable).is_ok() {
            return Some(resolved.end);
        }
        if programs.is_trusted(&self.folder) && !directories.is_shared_folder(&resolved.end) {
            toolchains.add_folder(&resolved.end);
        }
        None
    }

    /// Call this once the trees are in the plan. A hook may be a link to a program elsewhere.
    pub fn add_programs(&self, toolchains: &mut Toolchains) {
        link_in_home(toolchains.plan, &self.as_written, &toolchains.directories.home);
        let has_folder =
            ResolvedPath::of(&self.folder).is_some_and(|it| toolchains.plan.shows(&it.end));
        for hook in self.programs() {
            let Some(resolved) = ResolvedPath::of(&hook) else { continue };
            toolchains.plan.add_trail(&resolved);
            if toolchains.plan.shows(&resolved.end) {
                continue;
            }
            match has_folder && toolchains.programs.is_trusted(&hook) && !has_token(&resolved.end) {
                true => toolchains.add_program(&resolved),
                false => {
                    let stop = Stop::MissingHook(resolved.end.clone());
                    toolchains.plan.add_stop(&resolved.end, &stop)
                }
            }
        }
    }
}

/// Whether a file that the path rules leave visible has a token, or the folder is too large to tell.
fn may_show_token(folder: &Path) -> bool {
    let mut seen = 0;
    let searched = walk::each_entry(
        folder,
        |_| false,
        |path, _, entry| {
            seen += 1;
            let is_hidden = entry.name == ".git" || is_secret_name(&entry.name);
            match seen > MAX_SEARCHED || !is_hidden && entry.kind.is_file() && has_token(path) {
                true => Err(io::ErrorKind::PermissionDenied.into()),
                false => Ok(!is_hidden && entry.kind.is_dir()),
            }
        },
    );
    searched.is_err()
}

/// A compiled program is no text, and is not searched.
fn has_token(file: &Path) -> bool {
    read_unless_link(file).ok().flatten().is_some_and(|text| tokens::has_token(&text))
}

/// Gives the box a copy without credentials of each file that the repository's config includes.
/// Call this once the trees are in the plan.
pub fn add_includes(toolchains: &mut Toolchains, git: &GitSettings) {
    let (plan, home) = (&mut *toolchains.plan, &toolchains.directories.home);
    let resolve = |file: &Path| harmless_trail(file, home, &toolchains.programs.box_writable);
    // A box can write a `.git` file that names any repository.
    let Some((own, _)) = git.local.first() else { return };
    if !ResolvedPath::of(own).is_some_and(|own| plan.is_in_tree(&own.end)) {
        return;
    }
    let mut files: BTreeMap<&Path, Config> = BTreeMap::new();
    for (file, (name, value)) in &git.local {
        let Some(key) = GitKey::parse(name).filter(|key| key.is_in(SECTIONS)) else { continue };
        let mut value = value.clone();
        if key.is_include() {
            link_in_home(plan, value.as_ref(), home);
            // Git may reach this file by a link in the box's home, from where a relative path misses.
            let included = toolchains.directories.expand(value.as_ref(), &file.with_file_name(""));
            value = included.to_string_lossy().into_owned();
        }
        files.entry(file).or_default().push((name.clone(), value));
    }
    files.remove(own.as_path());
    for (file, config) in files {
        if let Some(resolved) = resolve(file).filter(|it| !plan.shows(&it.end)) {
            plan.add_trail(&resolved);
            plan.add(resolved.end, Mount::File(copies::of_git_config(&config).into_bytes()));
        }
    }
}

/// In the box, `~` is another folder.
fn link_in_home(plan: &mut Plan, path: &Path, home: &Path) {
    if let Some(rest) = path.strip_prefix("~").ok().filter(|it| is_plain_relative(it)) {
        let rest: PathBuf = rest.components().collect();
        plan.setup.links.push((Path::new(BOX_HOME).join(&rest).into(), home.join(rest).into()));
    }
}
