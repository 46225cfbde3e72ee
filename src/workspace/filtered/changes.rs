//! What the host changes. The kernel queues an event before the host's call returns, and every
//! request hears the queue first, so no request is judged by what was true before it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar};
use std::time::{Duration, Instant};

use fuser::{INodeNo, Notifier};
use rustix::fs::FileType;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::admission::is_repository;
use super::backlog::{Backlog, Name, Urgency};
use super::disk::{self, Stamp, Stat, age};
use super::drafts::{self, Drafts};
use super::git_config::is_config;
use super::judging::Place;
use super::names::REMEMBERED_AS_MISSING;
use super::nodes::Number;
use super::state::State;
use crate::base::text;
use crate::guest::messages::FsEvent;
use crate::secrets::names::IGNORE_FILES;
use crate::workspace::Access;

const WATCHED: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::EXCL_UNLINK);
const APPEARED: ReadFlags = ReadFlags::CREATE.union(ReadFlags::MOVED_TO);
const RENAMED: ReadFlags = APPEARED.union(ReadFlags::DELETE).union(ReadFlags::MOVED_FROM);

pub struct Changes {
    /// `None` once the user has no inotify instances left. Nothing is cached then.
    pub inotify: Option<Arc<OwnedFd>>,
    watched: HashMap<i32, Number>,
    /// The watches on git directories, which last whether or not the box goes there.
    sentinels: HashSet<i32>,
    drafts: Drafts,
    /// The cookie of the directory that has just been moved away, and whether it was plain.
    departed: Option<(u32, bool)>,
    has_told_of_limit: bool,
    pub notifier: Option<Notifier>,
    /// The files that the host has changed since the last barrier.
    pub touched: HashSet<Number>,
    /// When the files that the kernel knows were last compared with the disk.
    pub compared: Instant,
    pub backlog: Backlog,
    pub has_echo: Arc<Condvar>,
    pub has_echoed: Arc<Condvar>,
    /// What the guest is acting out just now.
    pub echo: Option<(FsEvent, Name)>,
    /// The file that the guest has opened for that, and what it was then.
    pub reopened: Option<(Number, Option<Stamp>)>,
    pub has_ended: bool,
}

impl Changes {
    pub fn new() -> Self {
        Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().map(Arc::new),
            watched: HashMap::new(),
            sentinels: HashSet::new(),
            drafts: Drafts::default(),
            departed: None,
            has_told_of_limit: false,
            notifier: None,
            touched: HashSet::new(),
            compared: Instant::now(),
            backlog: Backlog::default(),
            has_echo: Arc::default(),
            has_echoed: Arc::default(),
            echo: None,
            reopened: None,
            has_ended: false,
        }
    }

    /// Only notices that wait for no lock of the kernel's are sent. A thread that waited for one
    /// when boxgate is killed would never end, so names and pages are left to the guest's echo.
    pub fn forget_attributes(&self, number: Number) {
        self.notifier.iter().for_each(|notifier| _ = notifier.inval_inode(INodeNo(number), -1, 0));
    }

    /// No request holds a directory's pages.
    fn forget_listing(&self, number: Number) {
        self.notifier.iter().for_each(|notifier| _ = notifier.inval_inode(INodeNo(number), 0, 0));
    }

    pub fn send_echo(&mut self, name: Name, motions: &'static [FsEvent], urgency: Urgency) {
        self.backlog.add(name, motions, urgency);
        self.has_echo.notify_one();
    }

    fn add_watch(&self, directory: impl AsFd) -> Option<i32> {
        let path = Some(disk::pinned(&directory)).filter(|path| disk::is_local(path))?;
        inotify::add_watch(self.inotify.as_deref()?, path, WATCHED).ok()
    }

    pub fn unwatch(&mut self, watch: i32) {
        self.watched.remove(&watch);
        if let Some(inotify) = self.inotify.as_deref().filter(|_| !self.sentinels.contains(&watch))
        {
            _ = inotify::remove_watch(inotify, watch);
        }
    }
}

impl State {
    pub fn is_watched(&self, number: Number) -> bool {
        self.nodes.get(number).is_ok_and(|node| node.watch.is_some())
    }

    fn is_open(&self, number: Number) -> bool {
        self.nodes.get(number).is_ok_and(|node| !node.handles.is_empty())
    }

    /// Also looks for what the host did there between the survey and now.
    pub fn watch(&mut self, number: Number, place: &Place, opened: &OwnedFd, stat: &Stat) {
        let watch = self.changes.add_watch(opened);
        if let (Some(watch), Ok(node)) = (watch, self.nodes.get_mut(number)) {
            node.watch = Some(watch);
            // A directory that the host has moved has a new number, and the same watch.
            let former = self.changes.watched.insert(watch, number).filter(|it| *it != number);
            if let Some(Ok(former)) = former.map(|former| self.nodes.get_mut(former)) {
                former.watch = None;
            }
        } else if disk::is_local(disk::pinned(opened))
            && disk::open(opened, ".", rustix::fs::OFlags::DIRECTORY).is_ok()
            && !std::mem::replace(&mut self.changes.has_told_of_limit, true)
        {
            self.tell(format!(
                "{} cannot be watched, so it is slow in the box; raise the sysctls fs.inotify.max_user_watches and max_user_instances",
                text::path(&place.path)
            ));
        }
        if place.lineage.in_dependencies {
            return;
        }
        let taken = self.surveys.taken;
        let is_known = self.surveys.is_first_under_way()
            || self.trees[place.tree].survey.rules.ignore_files.contains_key(&place.path);
        let is_news = |file: Stat| {
            !file.is_directory()
                && (file.changed >= taken || !is_known && !place.lineage.in_git_storage)
        };
        self.surveys.is_due |=
            IGNORE_FILES.iter().any(|name| Stat::at(opened, name).is_ok_and(is_news));
        let read = self.trees[place.tree].survey.read.get(&place.path).into_iter().flatten();
        self.surveys.is_due |=
            read.flat_map(|name| Stat::at(opened, name)).any(|file| file.changed >= taken);
        let changed = Stat::of(opened).unwrap_or(*stat).changed;
        if watch.is_none() || changed < taken {
            return;
        }
        let has_drafts = age(changed) < drafts::TEMPORARY_LIFE && !place.lineage.in_git_storage;
        for (name, kind) in disk::list(opened).unwrap_or_default() {
            let bears = self.bears_on_survey(place, &name, Some(kind));
            let Some(Ok(file)) = (bears || has_drafts).then(|| Stat::at(opened, &name)) else {
                continue;
            };
            self.surveys.is_due |= bears && file.changed >= taken;
            if has_drafts && file.is_file() && file.changed >= taken {
                self.changes.drafts.add((number, name), age(file.changed));
            }
        }
    }

    pub fn add_sentinel(&mut self, git_directory: impl AsFd) -> bool {
        self.changes
            .add_watch(git_directory)
            .is_some_and(|watch| self.changes.sentinels.insert(watch))
    }

    pub fn watch_git_directory(&mut self, opened: &OwnedFd) {
        let is_new = |config: Stat| config.changed >= self.surveys.taken;
        let has_changed = Stat::at(opened, "config").is_ok_and(is_new);
        self.surveys.is_due |= self.add_sentinel(opened) && has_changed;
    }

    fn bears_on_survey(&self, place: &Place, name: &OsStr, kind: Option<FileType>) -> bool {
        let is_ruled =
            || self.lineage_in(place, &place.path.join(name), false).1.access() != Access::Visible;
        // The user, or another box, has just made a bare repository here.
        let is_new_repository = || {
            let has = |marker: &str| self.stat_path(&place.path.join(marker)).is_some();
            ["HEAD", "objects", "refs"].iter().any(|marker| name == *marker)
                && !place.lineage.is_git_directory
                && !place.lineage.in_git_storage
                && is_repository(has)
        };
        !place.lineage.in_dependencies
            && (IGNORE_FILES.iter().any(|file| name == *file)
                || is_new_repository()
                || self.trees[place.tree].survey.reads(&place.path, name)
                || name == ".git"
                    && !self.trees[place.tree].survey.repositories.contains_key(&place.path)
                || kind == Some(FileType::Symlink) && is_ruled())
    }

    /// Whether the survey looked into this directory, and found nothing of note.
    fn is_plain(&self, place: &Place, name: &OsStr) -> bool {
        let (path, survey) = (place.path.join(name), &self.trees[place.tree].survey);
        let mut noted = (survey.found.keys().chain(survey.rules.facts.keys()))
            .chain(survey.rules.ignore_files.keys().chain(&survey.rules.git_directories));
        !place.lineage.in_dependencies && !noted.any(|noted| noted.starts_with(&path))
    }

    pub fn may_be_a_draft(&self, number: Number) -> bool {
        let names = self.nodes.get(number).map(|node| node.names.as_slice()).unwrap_or_default();
        names.iter().any(|name| self.changes.drafts.holds(name))
    }

    pub fn hear(&mut self) {
        self.hear_own(&[], None);
    }

    /// After a change by the box, to these names or this file, of which the kernel knows already.
    pub fn hear_own(&mut self, names: &[(Number, &OsStr)], file: Option<Number>) {
        let Some(inotify) = self.changes.inotify.clone() else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&*inotify, &mut buffer);
        let (mut expected, mut has_moved) = (names.to_vec(), false);
        while let Ok(event) = reader.next() {
            let (watch, flags) = (event.wd(), event.events());
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            let directory = self.changes.watched.get(&watch).copied();
            let is_own = directory.zip(name).is_some_and(|(directory, name)| {
                // A second event for the same name is the host's.
                let own = expected.iter().position(|own| *own == (directory, name));
                own.map(|own| expected.swap_remove(own)).is_some()
                    || file.is_some()
                        && !flags.intersects(RENAMED)
                        && self.nodes.child(directory, name) == file
            });
            if is_own {
                continue;
            }
            has_moved |= flags.intersects(ReadFlags::MOVED_FROM | ReadFlags::QUEUE_OVERFLOW);
            self.surveys.is_due |=
                self.changes.sentinels.contains(&watch) && name.is_some_and(is_config);
            match (directory, name) {
                _ if flags.contains(ReadFlags::QUEUE_OVERFLOW) => self.doubt_everything(),
                _ if flags.contains(ReadFlags::IGNORED) => {
                    self.changes.watched.remove(&watch);
                    self.changes.sentinels.remove(&watch);
                    if let Some(Ok(node)) = directory.map(|number| self.nodes.get_mut(number)) {
                        node.watch.take_if(|own| *own == watch);
                    }
                }
                (Some(directory), Some(name)) => {
                    self.take_in((directory, name.to_owned()), flags, event.cookie())
                }
                (Some(directory), None) => self.forget_file(directory),
                (None, _) => {}
            }
        }
        if has_moved {
            self.judge_open_files_again();
        }
    }

    /// Makes the kernel ask again about its metadata and, for a directory, its entries.
    fn forget_file(&mut self, number: Number) {
        match self.nodes.get(number).map(|node| node.stat.is_directory()) {
            Ok(true) => self.changes.forget_listing(number),
            Ok(false) => self.changes.forget_attributes(number),
            Err(_) => return,
        }
        self.changes.touched.insert(number);
    }

    pub fn forget_all_below(&mut self, number: Number) {
        for number in self.nodes.subtree(number) {
            self.forget_file(number);
        }
    }

    pub fn take_in(&mut self, name: Name, flags: ReadFlags, cookie: u32) {
        let (parent, is_directory) = (name.0, flags.contains(ReadFlags::ISDIR));
        let before = self.nodes.child(parent, &name.1);
        if flags.intersects(RENAMED) {
            self.forget_file(parent);
            let was_draft = self.changes.drafts.remove(&name);
            if flags.contains(ReadFlags::MOVED_FROM) || was_draft {
                self.pins.vacate(&name);
            }
        }
        let place = self.place(parent).ok();
        let stat = place.as_ref().and_then(|place| self.stat_path(&place.path.join(&name.1)));
        let now = stat.as_ref().and_then(|stat| self.nodes.known(stat));
        if let Some(before) = before.filter(|before| Some(*before) != now) {
            self.forget_all_below(before);
        }
        if let Some(now) = now {
            self.forget_file(now);
        }
        let Some(place) = place else { return };
        if let Some(observer) =
            self.observer.as_ref().filter(|_| flags.intersects(APPEARED | ReadFlags::MODIFY))
        {
            observer.note_host_change(&place.path.join(&name.1));
        }
        if IGNORE_FILES.iter().any(|file| name.1 == *file) && !place.lineage.in_dependencies {
            self.surveys.first().has_new_ignore_file.store(true, Ordering::Relaxed);
        }
        // A directory can bring ignore files, links and repositories along. Builds move plain ones.
        let is_plain = self
            .changes
            .departed
            .take()
            .is_some_and(|(departed, is_plain)| departed == cookie && is_plain);
        if is_directory && flags.contains(ReadFlags::MOVED_FROM) {
            self.changes.departed = Some((cookie, self.is_plain(&place, &name.1)));
        }
        let has_arrived = is_directory
            && flags.contains(ReadFlags::MOVED_TO)
            && !is_plain
            && !place.lineage.in_dependencies;
        self.surveys.is_due |=
            has_arrived || self.bears_on_survey(&place, &name.1, stat.map(|stat| stat.kind()));

        // Judging it is what makes a secret stay one, and closes what the box has open of it.
        let entry = stat.map(|stat| self.judge(&place, &name.1, stat));
        if let Some(entry) = entry.as_ref().filter(|_| flags.intersects(APPEARED))
            && entry.access() == Access::ReadOnly
            && !entry.is_held
        {
            self.handles.stop_writing(entry.stat.identity);
        }
        let is_listed = match &entry {
            Some(entry) => self.is_listed(&place, entry),
            None => !place.is_closed || before.is_some(),
        };
        if flags.contains(ReadFlags::CREATE) && !is_directory && !place.lineage.in_git_storage {
            self.changes.drafts.add(name.clone(), Duration::ZERO);
        }
        let motions: &'static [FsEvent] = match stat.map(|stat| stat.kind()) {
            _ if !is_listed => &[],
            None if !flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) => &[],
            None if is_directory => &[FsEvent::RemoveDirectory],
            None => &[FsEvent::RemoveFile],
            Some(FileType::Directory) if flags.intersects(APPEARED) => &[FsEvent::MakeDirectory],
            Some(FileType::Symlink) if flags.intersects(APPEARED) => &[FsEvent::MakeLink],
            Some(_) if flags.intersects(APPEARED) && before.is_none() => {
                &[FsEvent::MakeFile, FsEvent::Touch]
            }
            // Whoever watches the file that it replaced hears the first.
            Some(_) if flags.intersects(APPEARED) => {
                &[FsEvent::Touch, FsEvent::MakeFile, FsEvent::Touch]
            }
            Some(FileType::RegularFile) => &[FsEvent::Touch],
            Some(_) => &[],
        };
        if !motions.is_empty() {
            let is_open = now.is_some_and(|now| self.is_open(now));
            let is_stale = is_open
                || before != now && self.would_mislead(before, stat)
                || name.1 == REMEMBERED_AS_MISSING;
            let urgency = if is_stale { Urgency::Stale } else { Urgency::ForWatchers };
            self.changes.send_echo(name, motions, urgency);
        }
    }

    /// Whether the kernel's old file for a name could decide a call. For most, the view is asked and
    /// answers `STALE`. But it is not asked to open a directory, and must answer for an open file.
    fn would_mislead(&self, before: Option<Number>, now: Option<Stat>) -> bool {
        before.and_then(|number| self.nodes.get(number).ok()).is_some_and(|node| {
            node.stat.is_directory()
                || !node.handles.is_empty()
                || now.is_some_and(|now| now.kind() != node.stat.kind())
        })
    }

    /// Events were lost, so all that the kernel knows is compared with the disk.
    fn doubt_everything(&mut self) {
        self.surveys.is_due = true;
        self.pins = Default::default();
        for number in self.nodes.numbers() {
            self.forget_file(number);
            if self.is_open(number) {
                self.drop_pages(number);
            }
            let opened = self.is_watched(number).then(|| self.open_directory(number));
            if let Some(Ok(opened)) = opened {
                self.replay_lost_events(number, &opened);
            }
        }
    }

    fn replay_lost_events(&mut self, number: Number, opened: &OwnedFd) {
        let known = self.nodes.get(number).map(|node| node.children.clone()).unwrap_or_default();
        let since = self.surveys.taken;
        let has_changed = Stat::of(opened).is_ok_and(|stat| stat.changed >= since);
        let listed = if has_changed { disk::list(opened).unwrap_or_default() } else { Vec::new() };
        let unknown = listed.into_iter().map(|it| it.0).filter(|name| !known.contains_key(name));
        for name in known.keys().cloned().chain(unknown) {
            let before = known.get(&name).and_then(|child| self.nodes.get(*child).ok());
            let (before, now) = (before.map(|node| node.stat), Stat::at(opened, &name).ok());
            let mut flags = match (before, now) {
                (Some(before), Some(now)) if now.is_unchanged_since(&before) => continue,
                (Some(before), Some(now)) if before.identity == now.identity => ReadFlags::MODIFY,
                (_, Some(now)) if age(now.changed) < drafts::life(&name) => ReadFlags::CREATE,
                (_, Some(_)) => ReadFlags::MOVED_TO,
                (_, None) => ReadFlags::DELETE,
            };
            flags.set(ReadFlags::ISDIR, now.or(before).is_some_and(|stat| stat.is_directory()));
            self.take_in((number, name), flags, 0);
        }
    }
}
