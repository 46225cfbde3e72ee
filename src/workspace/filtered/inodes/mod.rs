//! The inode table: the files that the kernel knows, by id, and the names by which it found them.
//!
//! A request carries an id and no path. An id therefore stands for one file under exactly these
//! names, and the host's changes never alter them. Once one of the names leads elsewhere, requests
//! for that id fail with `ESTALE`, and the kernel looks the path up again and gets a new id. A
//! write thus cannot follow a file that the host has renamed, however old the kernel's cache is.
//!
//! An id never passes to another file while the kernel knows it. An `open` that was under way could
//! otherwise truncate the file that has reused the inode of a deleted one.

mod pins;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use pins::{Pins, is_worth_a_pin};
use rustix::fs::FileType;

use super::disk::{Identity, Stamp, Stat};
use super::policy::Scope;

pub type NodeId = u64;
/// A directory, and a name in it.
pub type Name = (NodeId, OsString);

/// The mount's root, whose entries are the outermost trees. Only the guest ever sees it.
pub const TOP: NodeId = 1;
const FIRST_INVENTED: NodeId = 1 << 63;
/// No path that the kernel accepts has more components.
const MAX_DEPTH: usize = libc::PATH_MAX as usize / 2;

/// Only the table changes a node. Other modules get shared references.
#[derive(Default)]
pub struct Node {
    /// As last seen on the disk.
    pub stat: Stat,
    /// The inode that `stat` shows in the box, if an earlier file had taken it as its id.
    pub inode: Option<u64>,
    /// Every name by which the kernel may have reached this file.
    pub names: Vec<Name>,
    /// What the kernel was last told of each name in this directory.
    pub children: HashMap<OsString, NodeId>,
    pub handles: Vec<u64>,
    /// The box removed the file's last name, so the kernel knows that it is gone.
    pub is_removed: bool,
    lookups: u64,
    /// A directory's cached scope, with the table's epoch and the rules' version at that time.
    scope: Option<((u64, u64), Arc<Scope>)>,
    /// The file has another id now. This id serves only the handles that are still open.
    is_retired: bool,
    /// The kernel caches no page of this file that is older than this stamp.
    pages: Option<Stamp>,
}

#[derive(Default)]
pub struct InodeTable {
    all: HashMap<NodeId, Node>,
    roots: HashMap<NodeId, PathBuf>,
    /// On this device a file's id is its inode, which git's index records.
    device: u64,
    /// The inodes that the box sees for files on other devices, by real device and inode.
    invented: HashMap<(u64, u64), NodeId>,
    /// The ids of the nodes that have a `Node::inode`, by that inode.
    substitutes: HashMap<u64, NodeId>,
    last_unused: NodeId,
    /// Grows when a directory moves, which outdates the cached scopes.
    epoch: u64,
}

impl InodeTable {
    pub fn new(device: u64) -> Self {
        let top = Node { stat: Stat::synthetic(FileType::Directory, 0), ..Node::default() };
        Self { all: [(TOP, top)].into(), device, last_unused: NodeId::MAX, ..Self::default() }
    }

    pub fn get(&self, id: NodeId) -> rustix::io::Result<&Node> {
        self.all.get(&id).ok_or(rustix::io::Errno::STALE)
    }

    fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        self.all.entry(id).and_modify(change);
    }

    pub fn set_stat(&mut self, id: NodeId, stat: Stat) {
        self.update(id, |node| node.stat = stat);
    }

    pub fn set_removed(&mut self, id: NodeId, is_removed: bool) {
        self.update(id, |node| node.is_removed = is_removed);
    }

    pub fn add_handle(&mut self, id: NodeId, handle: u64) {
        self.update(id, |node| node.handles.push(handle));
    }

    pub fn remove_handle(&mut self, id: NodeId, handle: u64) {
        self.update(id, |node| node.handles.retain(|other| *other != handle));
    }

    pub fn is_open(&self, id: NodeId) -> bool {
        self.get(id).is_ok_and(|node| !node.handles.is_empty())
    }

    /// This goes by the file's change time, so it holds whether or not inotify has reported a
    /// change.
    pub fn has_current_pages(&self, id: NodeId, stat: &Stat) -> bool {
        self.get(id).is_ok_and(|node| node.pages.is_some() && node.pages == stat.stamp())
    }

    /// The kernel drops a file's pages only after the open has been answered, so call this only
    /// once the opener has made another request.
    pub fn note_dropped_pages(&mut self, id: NodeId, stamp: Option<Stamp>) {
        self.update(id, |node| node.pages = stamp);
    }

    pub fn cached_scope(&self, id: NodeId, rules_version: u64) -> Option<Arc<Scope>> {
        let (cached_at, scope) = self.all.get(&id)?.scope.as_ref()?;
        (*cached_at == (self.epoch, rules_version)).then(|| scope.clone())
    }

    pub fn cache_scope(&mut self, id: NodeId, rules_version: u64, scope: Arc<Scope>) {
        let now = (self.epoch, rules_version);
        self.update(id, |node| node.scope = Some((now, scope)));
    }

    pub fn ids(&self) -> Vec<NodeId> {
        self.all.keys().copied().collect()
    }

    pub fn child(&self, parent: NodeId, name: &OsStr) -> Option<NodeId> {
        self.all.get(&parent)?.children.get(name).copied()
    }

    pub fn inode_for(&mut self, Identity { device, inode, .. }: Identity) -> u64 {
        if device == self.device && (TOP + 1..FIRST_INVENTED).contains(&inode) {
            return inode;
        }
        let next = FIRST_INVENTED + self.invented.len() as u64;
        *self.invented.entry((device, inode)).or_insert(next)
    }

    /// An id that no file has.
    pub fn unused_id(&mut self) -> NodeId {
        self.last_unused -= 1;
        self.last_unused
    }

    pub fn known(&mut self, stat: &Stat) -> Option<NodeId> {
        let inode = self.inode_for(stat.identity);
        let id = self.substitutes.get(&inode).copied().unwrap_or(inode);
        let known = &self.all.get(&id).filter(|node| !node.is_retired)?.stat;
        ((known.identity, known.kind()) == (stat.identity, stat.kind())).then_some(id)
    }

    pub fn add_root(&mut self, index: usize, path: &Path, stat: Stat) {
        let id = self.add_lookup(TOP, index.to_string().as_ref(), stat);
        self.roots.insert(id, path.to_owned());
    }

    /// Counts one lookup, which the kernel will later forget.
    pub fn add_lookup(&mut self, parent: NodeId, name: &OsStr, stat: Stat) -> NodeId {
        let id = self.known(&stat).unwrap_or_else(|| self.add(stat));
        let node = self.all.entry(id).or_default();
        (node.lookups, node.is_removed) = (node.lookups + 1, false);
        self.attach(parent, name, id);
        id
    }

    fn add(&mut self, stat: Stat) -> NodeId {
        self.retire(stat.identity);
        let own = self.inode_for(stat.identity);
        let inode = self.all.contains_key(&own).then_some(own);
        let id = if inode.is_some() { self.unused_id() } else { own };
        self.substitutes.extend(inode.map(|inode| (inode, id)));
        self.all.insert(id, Node { stat, inode, ..Node::default() });
        id
    }

    /// The next lookup that finds this inode gets a new id.
    pub fn retire(&mut self, identity: Identity) {
        let inode = self.inode_for(identity);
        let id = self.substitutes.remove(&inode).unwrap_or(inode);
        // An id that has passed to a held copy no longer means this inode.
        let means_inode = |node: &&mut Node| node.inode.unwrap_or(id) == inode;
        if let Some(node) = self.all.get_mut(&id).filter(means_inode)
            && !self.roots.contains_key(&id)
        {
            node.is_retired = true;
            self.drop_names(id);
        }
    }

    /// Passes the id to a held copy that has taken its file's place.
    pub fn rebind(&mut self, id: NodeId, stat: Stat) {
        self.retire(stat.identity);
        let inode = self.inode_for(stat.identity);
        let Some(node) = self.all.get_mut(&id) else { return };
        if let Some(former) = node.inode.replace(inode) {
            self.substitutes.remove(&former);
        }
        node.stat = stat;
        self.substitutes.insert(inode, id);
    }

    /// Returns whether those were the last lookups, so that the node is gone.
    pub fn forget(&mut self, id: NodeId, lookups: u64) -> bool {
        if id == TOP || self.is_root(id) {
            return false;
        }
        let Some(node) = self.all.get_mut(&id) else { return true };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups > 0 {
            return false;
        }
        if let Some(inode) = node.inode.filter(|_| !node.is_retired) {
            self.substitutes.remove(&inode);
        }
        self.drop_names(id);
        self.all.remove(&id);
        true
    }

    fn drop_names(&mut self, id: NodeId) {
        let Some(node) = self.all.get_mut(&id) else { return };
        self.epoch += u64::from(node.scope.take().is_some() && !node.children.is_empty());
        for (parent, name) in std::mem::take(&mut node.names) {
            if self.child(parent, &name) == Some(id) {
                self.disown(parent, &name);
            }
        }
    }

    pub fn attach(&mut self, parent: NodeId, name: &OsStr, id: NodeId) {
        if self.child(parent, name) == Some(id) {
            return;
        }
        self.update(parent, |node| _ = node.children.insert(name.into(), id));
        let name = (parent, name.to_owned());
        if let Some(node) = self.all.get_mut(&id).filter(|node| !node.names.contains(&name)) {
            node.names.push(name);
        }
    }

    /// For when the kernel is being told that this name has changed. The name stays in its file's
    /// `names`, since a request that came by that name may still be on its way.
    pub fn disown(&mut self, parent: NodeId, name: &OsStr) -> Option<NodeId> {
        self.all.get_mut(&parent)?.children.remove(name)
    }

    /// For when the box itself has removed or moved this name.
    pub fn detach(&mut self, parent: NodeId, name: &OsStr) -> Option<NodeId> {
        let id = self.disown(parent, name)?;
        let node = self.all.get_mut(&id)?;
        node.names.retain(|known| (known.0, known.1.as_os_str()) != (parent, name));
        self.epoch += u64::from(node.scope.take().is_some());
        Some(id)
    }

    /// Whether a path can still lead the kernel to this file.
    pub fn is_named(&self, id: NodeId) -> bool {
        let is_current = |id, name: &Name| self.child(name.0, &name.1) == Some(id);
        let parent = |id: &NodeId| {
            let names = &self.all.get(id)?.names;
            names.iter().find(|name| is_current(*id, name)).map(|name| name.0)
        };
        std::iter::successors(Some(id), parent).take(MAX_DEPTH).any(|above| above == TOP)
    }

    /// This file, and all that the kernel knows below it.
    pub fn subtree(&self, id: NodeId) -> Vec<NodeId> {
        let (mut found, mut next) = (vec![id], 0);
        // Stale names could form a loop, and no subtree has more nodes than there are.
        while let Some(id) = found.get(next).filter(|_| next < self.all.len()) {
            let children = self.all.get(id).into_iter().flat_map(|node| node.children.values());
            found.extend(children);
            next += 1;
        }
        found
    }

    /// The path by the node's first name. A directory has no other.
    pub fn path(&self, mut id: NodeId) -> Option<PathBuf> {
        let mut names = Vec::new();
        while names.len() < MAX_DEPTH {
            if let Some(root) = self.roots.get(&id) {
                return Some(names.iter().rev().fold(root.clone(), |path, name| path.join(name)));
            }
            let (parent, name) = self.all.get(&id)?.names.first()?;
            names.push(name);
            id = *parent;
        }
        None
    }

    /// The file that the kernel knows by this path.
    pub fn at(&self, path: &Path) -> Option<NodeId> {
        let below =
            |(root, known): (&NodeId, &PathBuf)| Some((*root, path.strip_prefix(known).ok()?));
        let (root, below) = self.roots.iter().find_map(below)?;
        below.iter().try_fold(root, |parent, name| self.child(parent, name))
    }

    pub fn is_root(&self, id: NodeId) -> bool {
        self.roots.contains_key(&id)
    }
}
