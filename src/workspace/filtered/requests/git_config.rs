//! Git in the box edits a harmless copy of its config. Its changes are carried over to the real
//! config, if none of the changed keys can run a program.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Write};

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;

use super::names;
use crate::base::host::files::memory_file;
use crate::base::host::git::Git;
use crate::base::stops::Stop;
use crate::workspace::Action;
use crate::workspace::filtered::disk::{self, Stat};
use crate::workspace::filtered::feed::OwnWrite;
use crate::workspace::filtered::outcome::Outcome;
use crate::workspace::filtered::policy::Entry;
use crate::workspace::filtered::policy::git_config::{by_key, follows_its_section, is_already_set};
use crate::workspace::filtered::server::Mutation;
use crate::workspace::filtered::state::Directory;

const MAX_CONFIG_BYTES: usize = 1 << 20;
/// Each changed value costs a run of git.
const MAX_CHANGED_VALUES: usize = 200;
/// The rules hide this name, as they do git's own drafts.
const DRAFT: &str = "config.boxgate.lock";

/// Takes the place of git's rename of `draft` (`config.lock`) to `name` (`config`). The real config
/// becomes a new file, to which the box holds no descriptor.
pub fn commit(
    mutation: &mut Mutation,
    directory: &Directory,
    draft: &Entry,
    name: &OsStr,
) -> Outcome<()> {
    let (path, present) = (directory.scope.path.join(name), mutation.find(directory, name)?);
    let real = match &present {
        Some(entry) if entry.stat.is_file() => {
            disk::read(&directory.opened, name, MAX_CONFIG_BYTES)?
        }
        Some(_) => return Err(Errno::ROFS.into()),
        None => Vec::new(),
    };
    let (policy, git) = (&mutation.policy, mutation.git());
    let wanted =
        policy.own().contents(draft.stat.identity).filter(|it| it.len() <= MAX_CONFIG_BYTES);
    let (wanted, trees) = (wanted.ok_or(Errno::ROFS)?.to_vec(), policy.trees().clone());
    let is_revealed = policy.lineage_in(&directory.scope, &path, false).1.is_revealed();
    let (wanted, shown, whole) = mutation.unlocked(|| -> io::Result<_> {
        let parse = |text: &[u8]| git.config_from(memory_file(text)?);
        let (wanted, whole) = (parse(&wanted)?, parse(&real)?);
        let shown = match is_revealed {
            true => whole.clone(),
            false => parse(&trees[directory.scope.tree].survey.copy_of_config(&path, &whole))?,
        };
        Ok((wanted, shown, whole))
    })?;
    let (wanted, shown, whole) = (by_key(&wanted), by_key(&shown), by_key(&whole));
    let keys: BTreeSet<_> = wanted.keys().chain(shown.keys()).copied().collect();
    let changed = keys.into_iter().filter(|key| wanted.get(key) != shown.get(key));
    let changed = changed.map(|key| (key, wanted.get(key).cloned().unwrap_or_default()));
    let changed: Vec<_> =
        changed.filter(|(key, values)| !is_already_set(&whole, key, values)).collect();
    let is_own = present.as_ref().is_none_or(|entry| entry.is_own);
    let count: usize = changed.iter().map(|(_, values)| values.len().max(1)).sum();
    let refused = changed.iter().find(|(key, values)| {
        let is_new = !whole.contains_key(key);
        count > MAX_CHANGED_VALUES
            || !follows_its_section(&shown, key, values)
                && !mutation.policy.admit_config_key(&path, key, values, is_own, is_new)
    });
    if let Some((key, _)) = refused {
        // A program such as husky goes on after the error, and reports success.
        mutation.record_stop(Stop::GitKey((*key).into()));
        return Err(Errno::ROFS.into());
    }

    let edited =
        if changed.is_empty() { real } else { mutation.unlocked(|| edit(git, &real, &changed))? };
    let mode = present.as_ref().map_or(draft.stat.mode, |entry| entry.stat.mode);
    let own_draft = directory.scope.path.join(DRAFT);
    let stat = mutation.recorded(Action::Replace(&own_draft), |mutation| {
        mutation.confirm(&[&path])?;
        let target = OwnWrite::Draft((directory.id, DRAFT.into()));
        mutation.write_unlocked(target, || write_draft(directory, &edited, mode))
    })?;
    mutation.change_name(Action::Rename { from: &own_draft, to: &path }, |state| {
        rustix::fs::renameat(&directory.opened, DRAFT, &directory.opened, name)?;
        if let Some(present) = &present {
            state.policy.own_mut().remove(present.stat.identity);
        }
        state.inodes.detach(directory.id, name);
        if is_own {
            state.policy.own_mut().add(stat.identity, None);
        }
        state.skip_own_events(&[(directory.id, name), (directory.id, DRAFT.as_ref())]);
        Ok(())
    })?;
    // If this halts, the next attempt finds nothing left to change, and comes here again.
    names::unlink(mutation, directory, draft, |state| {
        names::release_name(state, directory.id, draft);
        Ok(())
    })
}

fn edit(git: &Git, config: &[u8], changed: &[(&str, Vec<&str>)]) -> io::Result<Vec<u8>> {
    // The view's threads have no umask.
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let scratch = tempfile::Builder::new().permissions(private).tempdir()?;
    let edited = scratch.path().join("config");
    std::fs::write(&edited, config)?;
    for (key, values) in changed {
        git.set_config(&edited, key, values)?;
    }
    std::fs::read(edited)
}

fn write_draft(directory: &Directory, contents: &[u8], mode: u32) -> Outcome<Stat> {
    _ = rustix::fs::unlinkat(&directory.opened, DRAFT, AtFlags::empty());
    let mut file = disk::create(&directory.opened, DRAFT, Mode::from_raw_mode(mode & 0o666))?;
    file.write_all(contents)?;
    Ok(Stat::of(file)?)
}
