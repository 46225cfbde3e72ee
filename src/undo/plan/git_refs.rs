//! Gives each ref the value that it should have. Restoring the files mostly does that already, but
//! not once the user's git has packed refs, or has changed a ref that the box had packed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::Planner;
use crate::undo::disk;
use crate::undo::git::refs::{self, PACKED_REFS, RefFiles, STASH};
use crate::undo::git::{Scratch, reflog};
use crate::undo::record::RefChange;
use crate::workspace::common_of_worktree;

/// The value that each ref should get.
type Wanted = BTreeMap<PathBuf, Option<String>>;

impl Planner<'_> {
    pub(super) fn correct_refs(&mut self) -> io::Result<()> {
        let mut affected = refs::affected_by(self.record, self.changes.keys().copied());
        for change in &self.record.refs {
            affected.entry(change.git_directory.clone()).or_default().insert(change.name.clone());
        }
        for (directory, names) in affected {
            if !self.was_created(&directory) && self.planned(&directory).is_directory() {
                self.correct_refs_in(&self.scratch(&directory)?, &directory, &names);
            }
        }
        Ok(())
    }

    fn correct_refs_in(&mut self, scratch: &Scratch, directory: &Path, names: &BTreeSet<PathBuf>) {
        let now = RefFiles::read(directory, names, disk::read);
        let planned = RefFiles::read(directory, names, |path| self.planned_bytes(path));
        let moving = now.changes_to(&planned).into_iter().map(|change| change.name);
        let mut wanted: Wanted =
            moving.chain(names.clone()).map(|name| (name.clone(), now.value(&name))).collect();
        let mut left = BTreeMap::new();
        for change in self.record.refs.iter().rev().filter(|it| it.git_directory == directory) {
            let state = wanted.entry(change.name.clone()).or_default();
            if *state == change.after {
                state.clone_from(&change.before);
            } else if *state != change.before && change.before != change.after {
                left.insert(change.name.clone(), change.before.clone());
            }
        }
        if let Some(latest) = self.latest_stash(directory) {
            wanted.insert(STASH.into(), latest);
            left.remove(Path::new(STASH));
        }
        for name in self.unsafe_to_change(scratch, directory, &wanted, &now, &left) {
            let given_up = wanted.insert(name.clone(), now.value(&name));
            left.entry(name).or_insert(given_up.flatten());
        }

        let mut unpacked = BTreeSet::new();
        for (name, wanted) in wanted {
            let (path, present) = (directory.join(&name), now.value(&name));
            self.plan.conflicts.remove(&path);
            if planned.value(&name) != wanted {
                self.write_merged(&path, wanted.as_ref().map(|value| format!("{value}\n").into()));
                unpacked.extend(wanted.is_none().then(|| name.clone()));
            }
            let change = |before, after| RefChange {
                git_directory: directory.into(),
                name: name.clone(),
                before,
                after,
            };
            if let Some(earlier) = left.remove(&name) {
                self.plan.refs_left.push(change(earlier, wanted.clone()));
            }
            if present != wanted {
                self.plan.refs.push(change(present, wanted));
            }
        }
        let packed = directory.join(PACKED_REFS);
        self.plan.conflicts.remove(&packed);
        if let Some(bytes) = self.planned_bytes(&packed).filter(|_| !unpacked.is_empty()) {
            self.write_merged(&packed, Some(refs::remove_packed(&bytes, &unpacked)));
        }
    }

    /// The value that `refs/stash` must get: the last entry of its reflog, which is the list of
    /// stashes. `None` if the turn did not change that list, and `Some(None)` if it ends up empty.
    fn latest_stash(&self, directory: &Path) -> Option<Option<String>> {
        let log = directory.join("logs").join(STASH);
        self.changes.contains_key(log.as_path()).then(|| {
            let log = self.planned_bytes(&log)?;
            Some(reflog::objects(reflog::lines(&log).next_back()?).nth(1)?.to_owned())
        })
    }

    /// The refs that would point at nothing or clash with another, and those that the user's checkout
    /// depends on. `left` has the refs that undo leaves alone, because the user has moved them.
    fn unsafe_to_change(
        &self,
        scratch: &Scratch,
        directory: &Path,
        wanted: &Wanted,
        now: &RefFiles,
        left: &Wanted,
    ) -> Vec<PathBuf> {
        let planned = |name: &Path| wanted.get(name).cloned().unwrap_or_else(|| now.value(name));
        let changing = wanted.iter().filter(|(name, value)| now.value(name) != **value);
        let arriving: Vec<_> =
            changing.filter_map(|(name, value)| Some((name, value.as_deref()?))).collect();
        let missing = self.missing(scratch, arriving.iter().map(|it| it.1));
        let is_invalid = |(name, value): &&(&PathBuf, &str)| {
            missing.contains(*value)
                || now.clashing_names(name).iter().any(|it| planned(it).is_some())
        };
        let mut names: Vec<_> = arriving.iter().filter(is_invalid).map(|it| it.0.clone()).collect();

        let head = Path::new("HEAD");
        let exists = |head: Option<String>| {
            let branch = head.as_deref().and_then(refs::target_of);
            branch.is_none_or(|it| planned(it).is_some_and(|value| !missing.contains(&value)))
        };
        let is_linked = common_of_worktree(directory).is_some();
        let would_dangle = !is_linked && exists(now.value(head)) && !exists(planned(head));
        let now_head = now.value(head);
        let branch = now_head.as_deref().and_then(refs::target_of);
        let has_user_commit = branch.is_some_and(|it| left.contains_key(it));
        if now_head.is_some() && now_head != planned(head) && (would_dangle || has_user_commit) {
            names.push(head.to_owned());
        }

        let linked = disk::list(&directory.join("worktrees")).unwrap_or_default();
        let linked = linked.into_iter().map(|name| directory.join("worktrees").join(name));
        for file in linked.chain([directory.to_owned()]).map(|directory| directory.join(head)) {
            let was_switched = self.changed_since_turn_began(&file);
            let stays = self.planned_bytes(&file) == disk::read(&file);
            let value = disk::read(&file).filter(|_| was_switched && stays).unwrap_or_default();
            if let Some(branch) = str::from_utf8(&value).ok().and_then(refs::target_of)
                && wanted.get(branch) == Some(&None)
                && now.value(branch).is_some()
            {
                names.push(branch.to_owned());
            }
        }
        names
    }
}
