//! All that the view knows, under one lock. The other files each add one job to it.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use rustix::fs::OFlags;
use rustix::io::Errno;
use tokio::sync::mpsc::UnboundedSender;

use super::backlog::Ticket;
use super::changes::Changes;
use super::disk::{self, Identity, Stat, Time};
use super::handles::Handles;
use super::held::Held;
use super::live::Secrets;
use super::locks::Locks;
use super::nodes::Nodes;
use super::pins::Pins;
use super::stand_ins::{Made, StandIns};
use super::surveys::Surveys;
use crate::base::host::files::open_without_links;
use crate::base::host::git::Git;
use crate::workspace::view::Tree;
use crate::workspace::{Observer, View};

pub type Outcome<T> = Result<T, Halt>;

/// Why a request has no answer, or none yet.
#[derive(Debug, PartialEq)]
pub enum Halt {
    Refused(Errno),
    /// It waits for a lock, or for the user's answer.
    Blocked,
    /// It will be answered in a moment.
    Soon,
    /// It waits until the guest has put the kernel right.
    Echo(Ticket),
}

impl From<Errno> for Halt {
    fn from(errno: Errno) -> Self {
        Self::Refused(errno)
    }
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Refused(disk::errno(error))
    }
}

pub struct State {
    /// Parents first.
    pub trees: Vec<Tree>,
    /// The outermost trees stay open, so that no folder that replaces one gets its inode.
    _roots: Vec<(PathBuf, OwnedFd)>,
    pub surveys: Surveys,
    pub nodes: Nodes,
    pub handles: Handles,
    pub pins: Pins,
    pub locks: Locks,
    /// The files of shared memory that the box has to itself, each with a lock against the host.
    pub reserved: HashMap<Identity, OwnedFd>,
    /// Files that no process of the host had mapped, and until when that is taken to hold.
    pub unmapped: HashMap<Identity, Instant>,
    pub changes: Changes,
    pub made: Made,
    pub stand_ins: StandIns,
    pub secrets: Secrets,
    /// Files with several names, and the change time up to which all of those are accounted for.
    pub vetted: HashMap<Identity, Time>,
    pub held: Held,
    /// The config files and keys of the remotes that this box added.
    pub own_remotes: HashSet<(PathBuf, String)>,
    pub observer: Option<Arc<dyn Observer>>,
    /// Open files that the observer ignores, until one of them may have got another name.
    pub unrecorded: HashSet<Identity>,
    pub git: Git,
    pub user: (u32, u32),
    notices: UnboundedSender<String>,
    /// The box ends when this closes.
    pub guest: Arc<UnixStream>,
}

impl State {
    pub fn new(
        view: &View,
        surveys: Surveys,
        git: Git,
        user: (u32, u32),
        notices: UnboundedSender<String>,
        held: PathBuf,
        guest: UnixStream,
    ) -> io::Result<Self> {
        let opened = view.outermost().map(|root| Ok((root.to_owned(), open_without_links(root)?)));
        let roots = opened.collect::<io::Result<Vec<_>>>()?;
        let written = view.trees.iter().find(|tree| tree.writable).or(view.trees.first());
        let written = open_without_links(written.ok_or(io::ErrorKind::NotFound)?.root())?;
        let mut nodes = Nodes::new(Stat::of(written)?.identity.device);
        for (index, (root, opened)) in roots.iter().enumerate() {
            nodes.add_root(index, root, Stat::of(opened)?);
        }
        Ok(Self {
            trees: view.trees.clone(),
            _roots: roots,
            surveys,
            nodes,
            handles: Handles::new(),
            pins: Pins::default(),
            locks: Locks::default(),
            reserved: HashMap::new(),
            unmapped: HashMap::new(),
            changes: Changes::new(),
            made: Made::default(),
            stand_ins: StandIns::default(),
            secrets: Secrets::default(),
            vetted: HashMap::new(),
            held: Held::new(held),
            own_remotes: HashSet::new(),
            observer: None,
            unrecorded: HashSet::new(),
            git,
            user,
            notices,
            guest: Arc::new(guest),
        })
    }

    pub fn tree_at(&self, path: &Path) -> rustix::io::Result<usize> {
        self.trees.iter().rposition(|tree| path.starts_with(tree.root())).ok_or(Errno::STALE)
    }

    /// By the whole path, so that nothing is reached in a project folder that has been moved away.
    pub fn open_path(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        self.tree_at(path)?;
        if path.components().any(|part| part == std::path::Component::ParentDir) {
            return Err(Errno::XDEV);
        }
        self.held.open(path, flags).unwrap_or_else(|| disk::open(rustix::fs::CWD, path, flags))
    }

    /// `STALE` makes the kernel look the path up again, and repeat the call.
    pub fn open_exactly(
        &self,
        path: &Path,
        identity: Identity,
        flags: OFlags,
    ) -> rustix::io::Result<(OwnedFd, Stat)> {
        let file = self.open_path(path, flags).map_err(|errno| match errno {
            Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ISDIR => Errno::STALE,
            other => other,
        })?;
        let stat = Stat::of(&file)?;
        if stat.identity == identity { Ok((file, stat)) } else { Err(Errno::STALE) }
    }

    pub fn stat_path(&self, path: &Path) -> Option<Stat> {
        self.open_path(path, OFlags::PATH).and_then(Stat::of).ok()
    }

    /// Lets go of the device, so that the box's requests fail, and of all that it had open or locked.
    pub fn end(&mut self) {
        (self.changes.has_ended, self.changes.notifier) = (true, None);
        (self.handles, self.locks) = (Handles::new(), Locks::default());
        self.reserved.clear();
        self.changes.has_echo.notify_all();
        self.changes.has_echoed.notify_all();
    }

    pub fn tell(&self, notice: String) {
        _ = self.notices.send(notice);
    }
}
