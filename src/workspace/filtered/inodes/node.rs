//! One file that the kernel knows. A walk of a large tree leaves hundreds of thousands of these, so
//! a node has room only for what every file needs.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::Arc;

use super::{Name, NodeId};
use crate::workspace::filtered::disk::{Identity, Stamp, Stat};
use crate::workspace::filtered::policy::Scope;

/// A name that shares its text with the entry in its directory's `children`.
pub(super) type SharedName = (NodeId, Arc<OsStr>);

/// Only the table changes a node. Other modules get shared references.
#[derive(Default)]
pub struct Node {
    seen: Seen,
    mode: u16,
    /// The box removed the file's last name, so the kernel knows that it is gone.
    pub is_removed: bool,
    /// The kernel caches no page that is older than the size and the change time in `seen`.
    has_current_pages: bool,
    lookups: u32,
    first_name: Option<SharedName>,
    rare: Option<Box<Rare>>,
}

/// What most files do without.
#[derive(Default)]
pub(super) struct Rare {
    /// The file has another id now. This id serves only the handles that are still open.
    pub is_retired: bool,
    pub inode: Option<u64>,
    later_names: Vec<SharedName>,
    pub children: HashMap<Arc<OsStr>, NodeId>,
    pub handles: Vec<u64>,
    /// A directory's cached scope, with the table's epoch and the rules' version at that time.
    pub scope: Option<((u64, u64), Arc<Scope>)>,
}

/// A `Stat` without its padding. The times are those of birth, modification and change.
#[derive(Default)]
struct Seen {
    device: u64,
    inode: u64,
    size: u64,
    seconds: [i64; 3],
    nanoseconds: [u32; 3],
    links: u32,
}

impl Node {
    pub(super) fn new(stat: Stat) -> Box<Self> {
        let mut node = Box::<Self>::default();
        node.set_stat(stat);
        node
    }

    /// As last seen on the disk. The access time and the blocks are estimates, which the box gets
    /// only for a file that is out of reach.
    pub fn stat(&self) -> Stat {
        let Seen { device, inode, size, seconds, nanoseconds, links } = self.seen;
        let [born, modified, changed] = [0, 1, 2].map(|it| (seconds[it], nanoseconds[it]));
        let (identity, mode) = (Identity { device, inode, born }, self.mode.into());
        let (accessed, blocks) = (modified, size.div_ceil(512));
        Stat { identity, mode, links, size, blocks, accessed, modified, changed }
    }

    pub(super) fn set_stat(&mut self, stat: Stat) {
        self.has_current_pages &= stat.is_unchanged_since(&self.stat());
        let Stat { identity: Identity { device, inode, born }, size, links, .. } = stat;
        let times = [born, stat.modified, stat.changed];
        let (seconds, nanoseconds) = (times.map(|it| it.0), times.map(|it| it.1));
        self.seen = Seen { device, inode, size, seconds, nanoseconds, links };
        self.mode = stat.mode as u16;
    }

    /// The kernel caches no page of this file that is older than this stamp.
    pub(super) fn pages(&self) -> Option<Stamp> {
        let stat = self.stat();
        self.has_current_pages.then_some((stat.size, stat.changed))
    }

    pub(super) fn set_pages(&mut self, stamp: Option<Stamp>) {
        let stat = self.stat();
        self.has_current_pages = stamp == Some((stat.size, stat.changed));
    }

    /// Every name by which the kernel may have reached this file, the latest last.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = (NodeId, &OsStr)> {
        let later = self.rare().into_iter().flat_map(|it| &it.later_names);
        self.first_name.iter().chain(later).map(|(parent, name)| (*parent, &**name))
    }

    pub(super) fn add_name(&mut self, name: SharedName) {
        if self.first_name.is_none() {
            self.first_name = Some(name);
        } else if !self.names().any(|known| known == (name.0, &*name.1)) {
            self.change_rare(|it| it.later_names.push(name));
        }
    }

    pub(super) fn remove_name(&mut self, name: (NodeId, &OsStr)) {
        let mut names = self.take_names();
        names.retain(|known| (known.0, &*known.1) != name);
        let mut names = names.into_iter();
        self.first_name = names.next();
        self.change_rare(|it| it.later_names.extend(names));
    }

    pub(super) fn take_names(&mut self) -> Vec<SharedName> {
        let later = self.change_rare(|it| std::mem::take(&mut it.later_names));
        self.first_name.take().into_iter().chain(later).collect()
    }

    /// A count that has reached its limit stays there, so the node is kept too long and not too briefly.
    pub(super) fn count_lookups(&mut self, change: i64) {
        if self.lookups != u32::MAX {
            self.lookups = (i64::from(self.lookups) + change).clamp(0, u32::MAX.into()) as u32;
        }
    }

    /// Whether the kernel has forgotten this file, and all that it knew in it.
    pub(super) fn is_forgotten(&self) -> bool {
        self.lookups == 0 && !self.has_children()
    }

    pub(super) fn has_children(&self) -> bool {
        self.children().next().is_some()
    }

    pub(super) fn is_retired(&self) -> bool {
        self.rare().is_some_and(|it| it.is_retired)
    }

    pub fn last_name(&self) -> Option<Name> {
        self.names().next_back().map(|(parent, name)| (parent, name.to_owned()))
    }

    /// The inode that `stat` shows in the box, if an earlier file had taken it as its id.
    pub fn inode(&self) -> Option<u64> {
        self.rare()?.inode
    }

    /// What the kernel was last told of each name in this directory.
    pub fn children(&self) -> impl Iterator<Item = (&OsStr, NodeId)> {
        self.rare().into_iter().flat_map(|it| &it.children).map(|(name, id)| (&**name, *id))
    }

    pub fn handles(&self) -> &[u64] {
        self.rare().map_or(&[], |it| &it.handles)
    }

    pub(super) fn rare(&self) -> Option<&Rare> {
        self.rare.as_deref()
    }

    pub(super) fn change_rare<T>(&mut self, change: impl FnOnce(&mut Rare) -> T) -> T {
        let rare = self.rare.get_or_insert_default();
        let result = change(rare);
        let Rare { is_retired, inode, later_names, children, handles, scope } = &**rare;
        let has_lists = !(later_names.is_empty() && children.is_empty() && handles.is_empty());
        if !is_retired && inode.is_none() && !has_lists && scope.is_none() {
            self.rare = None;
        }
        result
    }

    pub(super) fn drop_scope(&mut self) {
        if self.rare.is_some() {
            self.change_rare(|it| it.scope = None);
        }
    }
}
