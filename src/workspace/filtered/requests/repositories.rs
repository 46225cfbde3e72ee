//! Directories that the box turns into git repositories.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use crate::workspace::Access;
use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::filtered::outcome::{Halt, Outcome};
use crate::workspace::filtered::policy::git_config::is_harmless_for_new_repository;
use crate::workspace::filtered::policy::is_repository;
use crate::workspace::filtered::server::Mutation;
use crate::workspace::filtered::state::Directory;

/// Git takes any directory with `HEAD`, `objects` and `refs` for a repository, and obeys the config
/// in it. The last of those names is therefore refused, unless all in the directory is harmless.
pub fn admit_marker(
    mutation: &mut Mutation,
    Directory { scope, opened, .. }: &Directory,
    name: &OsStr,
) -> Outcome<()> {
    let has = |marker: &str| name == marker || Stat::at(opened, marker).is_ok();
    if scope.lineage.is_git_directory
        || mutation.policy.fork(scope.tree).is_some()
        || !["HEAD", "objects", "refs", "commondir"].iter().any(|marker| name == *marker)
        || !is_repository(has)
    {
        return Ok(());
    }
    let is_work_tree = has(".git") || scope.path == mutation.policy.trees()[scope.tree].root();
    if is_work_tree || ["commondir", "gitdir", "config.worktree", "remotes"].into_iter().any(has) {
        return Err(Errno::ROFS.into());
    }
    let mut own = Vec::new();
    if let Some(config) = Stat::if_any(opened, "config")? {
        let (entry, git) = (mutation.judge(scope, "config".as_ref(), config), mutation.git());
        if !config.is_file() || config.links > 1 || entry.access() != Access::Visible {
            return Err(Errno::ROFS.into());
        }
        let parsed = mutation.unlocked(|| git.config_in(&entry.path));
        if !parsed.is_ok_and(|config| is_harmless_for_new_repository(&config)) {
            return Err(Errno::ROFS.into());
        }
        mutation.confirm(&[&entry.path])?;
        if !Stat::at(opened, "config")?.is_unchanged_since(&config) {
            return Err(Halt::Outdated);
        }
        own.push(config);
    }
    for folder in ["hooks", "branches"] {
        let Some(stat) = Stat::if_any(opened, folder)? else { continue };
        let inside = disk::open(opened, folder, OFlags::DIRECTORY).map_err(|_| Errno::ROFS)?;
        for (name, kind) in disk::list(&inside)? {
            let is_sample = folder == "hooks" && name.as_bytes().ends_with(b".sample");
            if kind != FileType::RegularFile || !is_sample {
                return Err(Errno::ROFS.into());
            }
            own.push(Stat::at(&inside, name)?);
        }
        own.push(stat);
    }
    for stat in own {
        mutation.files.stop_writing(stat.identity);
        if mutation.policy.secrets().why(stat.identity).is_none() {
            mutation.policy.own_mut().add(stat.identity, None);
        }
    }
    mutation.policy.add_git_directory(scope.tree, scope.path.clone());
    mutation.feed.watch_git_directory(opened);
    Ok(())
}
