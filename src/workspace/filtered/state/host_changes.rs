//! Applies the host's changes. The host's kernel queues an inotify event before the host's call
//! returns, and every request first reads that queue, so no request is judged by an older state.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{FileType, OFlags};

use super::State;
use crate::base::host::inotify::{Event, WatchId};
use crate::base::text;
use crate::guest::messages::FsEvent;
use crate::secrets::names::{IGNORE_FILES, TEMPORARY_LIFE};
use crate::workspace::filtered::disk::{self, Stat, age};
use crate::workspace::filtered::feed::{EventFlags, OwnWrite, Ticket, Urgency, drafts};
use crate::workspace::filtered::inodes::{Name, Node, NodeId};
use crate::workspace::filtered::policy::git_config::is_config;
use crate::workspace::filtered::policy::{Scope, SurveyStart};
use crate::workspace::{Access, View};

/// The kernel never asks about a name that it has cached as missing, so it may cache only this name
/// that way. `git status` looks for it in every directory, and would take half as long again.
pub const CACHED_AS_MISSING: &str = ".gitignore";

const APPEARED: EventFlags = EventFlags::CREATE.union(EventFlags::MOVED_TO);
const LEFT: EventFlags = EventFlags::DELETE.union(EventFlags::MOVED_FROM);
const RENAMED: EventFlags = APPEARED.union(LEFT);

/// What has happened where, and the cookie that joins the two ends of a move.
type Queued = ((WatchId, Option<OsString>, EventFlags), u32);

/// A host that saves one file without pause would else keep the view from ever answering. An event
/// only makes the view look at the disk as it is now, so the first and the last of its kind are enough.
fn without_repeats(events: Vec<Queued>) -> impl Iterator<Item = Queued> {
    let (mut first_and_last, mut is_kept) = (HashMap::new(), vec![false; events.len()]);
    for (index, (kind @ (.., flags), _)) in events.iter().enumerate() {
        is_kept[index] = flags.contains(EventFlags::ISDIR);
        first_and_last.entry(kind).or_insert([index; 2])[1] = index;
    }
    first_and_last.into_values().flatten().for_each(|index| is_kept[index] = true);
    events.into_iter().zip(is_kept).filter_map(|(event, is_kept)| is_kept.then_some(event))
}

impl State {
    pub fn apply_host_changes(&mut self) {
        self.skip_own_events(&[]);
    }

    /// Reads the inotify queue after the box has changed these names, which its kernel knows
    /// already. The state lock must have been held since before that change.
    pub fn skip_own_events(&mut self, names: &[(NodeId, &OsStr)]) {
        let Some(inotify) = self.feed.inotify() else { return };
        let (mut expected, mut has_moved) = (names.to_vec(), false);
        let mut has_more = true;
        while has_more {
            let mut events = Vec::new();
            has_more = inotify.read(|event: Event| {
                let (flags, directory) = (event.flags, self.feed.directory_of(event.watch));
                if let Some(name) = directory.zip(event.name) {
                    // A second event for the same name is the host's.
                    if let Some(own) = expected.iter().position(|own| *own == name) {
                        expected.swap_remove(own);
                        return;
                    }
                    if self.is_from_own_write(name, flags) {
                        return self.feed.note_skipped((name.0, name.1.to_owned()));
                    }
                }
                events.push(((event.watch, event.name.map(OsStr::to_owned), flags), event.cookie));
            });
            for ((watch, name, flags), cookie) in without_repeats(events) {
                has_moved |= flags.intersects(EventFlags::MOVED_FROM | EventFlags::QUEUE_OVERFLOW);
                self.policy.request_survey_if(
                    self.feed.is_git_watch(watch) && name.as_deref().is_some_and(is_config),
                );
                match (self.feed.directory_of(watch), name) {
                    _ if flags.contains(EventFlags::QUEUE_OVERFLOW) => self.recover_from_overflow(),
                    _ if flags.contains(EventFlags::IGNORED) => self.feed.note_watch_ended(watch),
                    (Some(directory), Some(name)) => {
                        self.apply_change((directory, name), flags, cookie)
                    }
                    (Some(directory), None) => self.invalidate(directory),
                    (None, _) => {}
                }
            }
        }
        if has_moved {
            self.files.note_new_name();
            self.judge_open_files_again();
        }
    }

    fn is_from_own_write(&self, (directory, name): (NodeId, &OsStr), flags: EventFlags) -> bool {
        match self.feed.own_write() {
            Some(OwnWrite::File(id, _)) => {
                !flags.intersects(RENAMED) && self.inodes.child(directory, name) == Some(*id)
            }
            Some(OwnWrite::Draft(draft)) => (draft.0, &*draft.1) == (directory, name),
            None => false,
        }
    }

    pub fn apply_change(&mut self, name: Name, flags: EventFlags, cookie: u32) {
        let (parent, is_directory) = (name.0, flags.contains(EventFlags::ISDIR));
        let before = self.inodes.child(parent, &name.1);
        if flags.intersects(RENAMED) {
            self.invalidate(parent);
            let was_draft = self.drafts.remove(&name);
            if flags.contains(EventFlags::MOVED_FROM) || was_draft {
                self.pins.vacate(&name);
            }
        }
        let scope = self.scope(parent).ok();
        let stat =
            scope.as_ref().and_then(|scope| self.policy.stat_path(&scope.path.join(&name.1)));
        let now = stat.as_ref().and_then(|stat| self.inodes.known(stat));
        if let Some(before) = before.filter(|before| Some(*before) != now) {
            self.invalidate_subtree(before);
        }
        if let Some(now) = now {
            self.invalidate(now);
        }
        let Some(scope) = scope else { return };
        let path = scope.path.join(&name.1);
        self.feed.log_change(parent, flags.intersects(RENAMED).then_some(&path));
        if flags.intersects(APPEARED | EventFlags::MODIFY) {
            self.feed.report_to_undo(&path);
        }
        if IGNORE_FILES.iter().any(|file| name.1 == *file) && !scope.lineage.in_dependencies {
            self.policy.note_new_ignore_file();
        }
        // A directory can bring ignore files, links and repositories along, and so calls for a
        // survey. Builds often move plain directories, which do not.
        let is_leaving_plain = is_directory
            && flags.contains(EventFlags::MOVED_FROM)
            && self.policy.is_plain_directory(&scope, &path);
        let was_plain =
            self.feed.swap_plain_move(is_leaving_plain.then_some(cookie)) == Some(cookie);
        let has_arrived = is_directory
            && flags.contains(EventFlags::MOVED_TO)
            && !was_plain
            && !scope.lineage.in_dependencies;
        let kind = stat.map(|stat| stat.kind());
        self.policy
            .request_survey_if(has_arrived || self.policy.affects_survey(&scope, &name.1, kind));

        // Judging the file is what keeps a secret hidden under its next name, and revokes its
        // handles.
        let entry = stat.map(|stat| self.judge(&scope, &name.1, stat));
        if let Some(entry) = entry.as_ref().filter(|_| flags.intersects(APPEARED))
            && entry.access() == Access::ReadOnly
            && !entry.is_held
        {
            self.files.stop_writing(entry.stat.identity);
        }
        let may_be_secret = !scope.lineage.in_git_storage && self.policy.fork(scope.tree).is_none();
        if flags.contains(EventFlags::CREATE) && !is_directory && may_be_secret {
            self.drafts.add(name.clone(), Duration::ZERO);
        }
        // `None` if only git can tell. The replay thread then asks git, outside the state lock.
        let is_listed = match &entry {
            Some(entry) => self.stand_ins.is_listed(&self.policy, &scope, entry).ok(),
            None => Some(!scope.is_closed || before.is_some()),
        };
        let events = events_to_replay(kind, flags, before.is_some());
        if is_listed == Some(false) || events.is_empty() {
            return;
        }
        let is_stale = now.is_some_and(|now| self.inodes.is_open(now))
            || before != now && self.would_mislead(before, kind)
            || name.1 == CACHED_AS_MISSING;
        let urgency = if is_stale { Urgency::Stale } else { Urgency::ForWatchers };
        self.replay.add(name.clone(), events, urgency);
        if is_listed.is_none() {
            self.replay.mark_unverified(name);
        }
    }

    /// Whether the kernel's old file for a name could decide a call. For most files the view is
    /// asked, and answers `STALE`. But it is not asked to open a directory, and must answer for an
    /// open file.
    fn would_mislead(&self, before: Option<NodeId>, now: Option<FileType>) -> bool {
        before.and_then(|id| self.inodes.get(id).ok()).is_some_and(|node| {
            node.stat().is_directory()
                || !node.handles().is_empty()
                || now.is_some_and(|now| now != node.stat().kind())
        })
    }

    fn invalidate(&mut self, id: NodeId) {
        if let Ok(node) = self.inodes.get(id) {
            self.feed.invalidate(id, node.stat().is_directory());
        }
    }

    pub fn invalidate_subtree(&mut self, id: NodeId) {
        for id in self.inodes.subtree(id) {
            self.invalidate(id);
        }
    }

    /// Has the guest open the file, at which the kernel writes its pages back and drops them. The
    /// guest cannot reach a file that has lost its name. The kernel drops the pages of such a file
    /// when it sees a new time of modification.
    pub fn drop_pages(&mut self, id: NodeId) {
        if let Some(name) = self.inodes.get(id).ok().and_then(Node::last_name) {
            self.replay.add(name, &[FsEvent::Reopen], Urgency::Stale);
        }
    }

    /// Makes the kernel ask again about all that the host has changed until now. The replays up to
    /// the ticket correct what the kernel cannot be made to ask about.
    pub fn begin_barrier(&mut self) -> Ticket {
        self.apply_host_changes();
        self.feed.invalidate_touched();
        self.replay.ticket()
    }

    /// Also looks for what the host did in the directory between the survey and now.
    pub(super) fn start_watching(&mut self, id: NodeId, scope: &Scope, opened: &OwnedFd) {
        let is_watched = self.feed.watch(id, opened);
        if !is_watched && self.feed.should_report_limit(opened) {
            self.notify_user(format!(
                "{} cannot be watched, so it is slow in the box; raise the sysctls fs.inotify.max_user_watches and max_user_instances",
                text::path(&scope.path)
            ));
        }
        if scope.lineage.in_dependencies {
            return;
        }
        self.policy.request_survey_if(self.policy.has_unsurveyed_input(scope, opened));
        let is_changed = |stat: &Stat| is_watched && self.policy.is_newer_than_survey(stat);
        let Some(stat) = Stat::of(opened).ok().filter(is_changed) else { return };
        let has_drafts = age(stat.changed) < TEMPORARY_LIFE && !scope.lineage.in_git_storage;
        self.check_new_entries(id, scope, opened, has_drafts);
    }

    fn check_new_entries(&mut self, id: NodeId, scope: &Scope, opened: &OwnedFd, has_drafts: bool) {
        for (name, kind) in disk::list(opened).unwrap_or_default() {
            let affects_survey = self.policy.affects_survey(scope, &name, Some(kind));
            if (affects_survey || has_drafts)
                && let Ok(file) = Stat::at(opened, &name)
                && self.policy.is_newer_than_survey(&file)
            {
                self.policy.request_survey_if(affects_survey);
                if has_drafts && file.is_file() {
                    self.drafts.add((id, name), age(file.changed));
                }
            }
        }
    }

    /// `changed` are the directories in which the host made changes during the survey.
    pub fn adopt_survey(
        &mut self,
        view: View,
        start: SurveyStart,
        changed: impl IntoIterator<Item = NodeId>,
    ) {
        for (path, is_directory) in self.policy.adopt(view, start) {
            self.stand_ins.add_hidden(path, is_directory);
        }
        self.stand_ins.mark_announced();
        let trees = self.policy.trees().clone();
        for directory in trees.iter().flat_map(|tree| &tree.survey.rules.git_directories) {
            let Ok(opened) = self.policy.open_path(directory, OFlags::PATH) else { continue };
            // The config's time is read after the watch is added, so that no change falls between
            // them.
            let has_changed = self.feed.watch_git_directory(&opened)
                && Stat::at(&opened, "config")
                    .is_ok_and(|it| self.policy.is_newer_than_survey(&it));
            self.policy.request_survey_if(has_changed);
        }
        // Those changes were weighed by the old rules, and the new rules may depend on other files.
        for id in changed {
            if let (Ok(opened), Ok(scope)) = (self.open_directory(id), self.scope(id))
                && !scope.lineage.in_dependencies
            {
                self.check_new_entries(id, &scope, &opened, false);
            }
        }
        self.judge_open_files_again();
    }

    /// Finds the changes in one directory that raise no event: those through a new hard link in a
    /// folder that has no watch, or through a shared mapping.
    pub fn compare_with_disk(&mut self, directory: NodeId) {
        let (Ok(opened), Ok(node)) = (self.open_directory(directory), self.inodes.get(directory))
        else {
            return;
        };
        for (name, child) in node.children() {
            let Ok(known) = self.inodes.get(child) else { continue };
            if !Stat::at(&opened, name).is_ok_and(|now| now.is_unchanged_since(&known.stat())) {
                self.feed.mark_touched(child);
            }
        }
    }

    /// Events were lost, so all that the kernel knows is compared with the disk.
    fn recover_from_overflow(&mut self) {
        self.policy.request_survey_if(true);
        self.pins = Default::default();
        for id in self.inodes.ids() {
            self.invalidate(id);
            if self.inodes.is_open(id) {
                self.drop_pages(id);
            }
            if self.feed.is_watched(id)
                && let Ok(opened) = self.open_directory(id)
            {
                self.apply_lost_events(id, &opened);
            }
        }
    }

    fn apply_lost_events(&mut self, id: NodeId, opened: &OwnedFd) {
        let known = self.inodes.get(id).into_iter().flat_map(Node::children);
        let known: HashMap<_, _> = known.map(|(name, child)| (name.to_owned(), child)).collect();
        let has_changed =
            Stat::of(opened).is_ok_and(|stat| self.policy.is_newer_than_survey(&stat));
        let listed = if has_changed { disk::list(opened).unwrap_or_default() } else { Vec::new() };
        let unknown = listed.into_iter().map(|it| it.0).filter(|name| !known.contains_key(name));
        for name in known.keys().cloned().chain(unknown) {
            let before = known.get(&name).and_then(|child| self.inodes.get(*child).ok());
            let (before, now) = (before.map(|node| node.stat()), Stat::at(opened, &name).ok());
            let mut flags = match (before, now) {
                (Some(before), Some(now)) if now.is_unchanged_since(&before) => continue,
                (Some(before), Some(now)) if before.identity == now.identity => EventFlags::MODIFY,
                (_, Some(now)) if age(now.changed) < drafts::life(&name) => EventFlags::CREATE,
                (_, Some(_)) => EventFlags::MOVED_TO,
                (_, None) => EventFlags::DELETE,
            };
            flags.set(EventFlags::ISDIR, now.or(before).is_some_and(|stat| stat.is_directory()));
            self.apply_change((id, name), flags, 0);
        }
    }
}

/// `kind` is that of the file which has the name now. `was_known` says that the kernel knew the
/// name.
fn events_to_replay(
    kind: Option<FileType>,
    flags: EventFlags,
    was_known: bool,
) -> &'static [FsEvent] {
    match (kind, flags.intersects(APPEARED)) {
        (None, _) if !flags.intersects(LEFT) => &[],
        (None, _) if flags.contains(EventFlags::ISDIR) => &[FsEvent::RemoveDirectory],
        (None, _) => &[FsEvent::RemoveFile],
        (Some(FileType::Directory), true) => &[FsEvent::MakeDirectory],
        (Some(FileType::Symlink), true) => &[FsEvent::MakeLink],
        (Some(_), true) if !was_known => &[FsEvent::MakeFile, FsEvent::Touch],
        // The first `Touch` is for whoever watches the file that was replaced.
        (Some(_), true) => &[FsEvent::Touch, FsEvent::MakeFile, FsEvent::Touch],
        (Some(FileType::RegularFile), false) => &[FsEvent::Touch],
        (Some(_), false) => &[],
    }
}
