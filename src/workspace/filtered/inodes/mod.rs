//! The inode table: the files that the kernel knows, by id, and the names by which it found them.
//!
//! A request carries an id and no path. An id therefore stands for one file under exactly these
//! names, and the host's changes never alter them. Once one of the names leads elsewhere, requests
//! for that id fail with `ESTALE`, and the kernel looks the path up again and gets a new id. A
//! write thus cannot follow a file that the host has renamed, however old the kernel's cache is.
//!
//! An id never passes to another file while the kernel knows it. An `open` that was under way could
//! otherwise truncate the file that has reused the inode of a deleted one.

mod node;
mod pins;

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use node::Node;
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
/// A scope takes as much memory as three files do, and a few microseconds to work out again.
const MAX_CACHED_SCOPES: usize = 4096;

#[derive(Default)]
pub struct InodeTable {
    all: HashMap<NodeId, Box<Node>>,
    roots: HashMap<NodeId, PathBuf>,
    /// On this device a file's id is its inode, which git's index records.
    device: u64,
    /// The inodes that the box sees for files on other devices, by real device and inode.
    invented: HashMap<(u64, u64), NodeId>,
    /// The ids of the nodes that have a `Node::inode`, by that inode.
    substitutes: HashMap<u64, NodeId>,
    /// Directories that the kernel had forgotten, and that have since lost their last entry.
    emptied: Vec<NodeId>,
    last_unused: NodeId,
    /// Grows when a directory moves, which outdates the cached scopes.
    epoch: u64,
    /// The directories whose scopes were cached, the oldest first.
    with_scopes: VecDeque<NodeId>,
}

impl InodeTable {
    pub fn new(device: u64) -> Self {
        let top = Node::new(Stat::synthetic(FileType::Directory, 0));
        Self { all: [(TOP, top)].into(), device, last_unused: NodeId::MAX, ..Self::default() }
    }

    pub fn get(&self, id: NodeId) -> rustix::io::Result<&Node> {
        self.all.get(&id).map(|node| &**node).ok_or(rustix::io::Errno::STALE)
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        if let Some(node) = self.all.get_mut(&id) {
            change(node);
        }
    }

    pub fn set_stat(&mut self, id: NodeId, stat: Stat) {
        self.update(id, |node| node.set_stat(stat));
    }

    pub fn set_removed(&mut self, id: NodeId, is_removed: bool) {
        self.update(id, |node| node.is_removed = is_removed);
    }

    pub fn add_handle(&mut self, id: NodeId, handle: u64) {
        self.update(id, |node| node.change_rare(|it| it.handles.push(handle)));
    }

    pub fn remove_handle(&mut self, id: NodeId, handle: u64) {
        self.update(id, |node| node.change_rare(|it| it.handles.retain(|other| *other != handle)));
    }

    pub fn is_open(&self, id: NodeId) -> bool {
        self.get(id).is_ok_and(|node| !node.handles().is_empty())
    }

    /// This goes by the file's change time, so it holds whether or not inotify has reported a
    /// change.
    pub fn has_current_pages(&self, id: NodeId, stat: &Stat) -> bool {
        self.get(id).is_ok_and(|node| node.pages().is_some() && node.pages() == stat.stamp())
    }

    /// The kernel drops a file's pages only after the open has been answered, so call this only
    /// once the opener has made another request.
    pub fn note_dropped_pages(&mut self, id: NodeId, stamp: Option<Stamp>) {
        self.update(id, |node| node.set_pages(stamp));
    }

    pub fn cached_scope(&self, id: NodeId, rules_version: u64) -> Option<Arc<Scope>> {
        let (cached_at, scope) = self.all.get(&id)?.rare()?.scope.as_ref()?;
        (*cached_at == (self.epoch, rules_version)).then(|| scope.clone())
    }

    pub fn cache_scope(&mut self, id: NodeId, rules_version: u64, scope: Arc<Scope>) {
        let now = (self.epoch, rules_version);
        let Some(node) = self.all.get_mut(&id) else { return };
        if node.change_rare(|it| it.scope.replace((now, scope))).is_none() {
            self.with_scopes.push_back(id);
        }
        if self.with_scopes.len() > MAX_CACHED_SCOPES
            && let Some(oldest) = self.with_scopes.pop_front()
        {
            self.update(oldest, Node::drop_scope);
        }
    }

    pub fn ids(&self) -> Vec<NodeId> {
        self.all.keys().copied().collect()
    }

    pub fn child(&self, parent: NodeId, name: &OsStr) -> Option<NodeId> {
        self.all.get(&parent)?.rare()?.children.get(name).copied()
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
        let known = self.all.get(&id).filter(|node| !node.is_retired())?.stat();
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
        node.count_lookups(1);
        node.is_removed = false;
        self.attach(parent, name, id);
        id
    }

    fn add(&mut self, stat: Stat) -> NodeId {
        self.retire(stat.identity);
        let own = self.inode_for(stat.identity);
        let inode = self.all.contains_key(&own).then_some(own);
        let id = if inode.is_some() { self.unused_id() } else { own };
        self.substitutes.extend(inode.map(|inode| (inode, id)));
        let mut node = Node::new(stat);
        if inode.is_some() {
            node.change_rare(|it| it.inode = inode);
        }
        self.all.insert(id, node);
        id
    }

    /// The next lookup that finds this inode gets a new id.
    pub fn retire(&mut self, identity: Identity) {
        let inode = self.inode_for(identity);
        let id = self.substitutes.remove(&inode).unwrap_or(inode);
        // An id that has passed to a held copy no longer means this inode.
        let means_inode = |node: &&mut Box<Node>| node.inode().unwrap_or(id) == inode;
        if let Some(node) = self.all.get_mut(&id).filter(means_inode)
            && !self.roots.contains_key(&id)
        {
            node.change_rare(|it| it.is_retired = true);
            self.drop_names(id);
        }
    }

    /// Passes the id to a held copy that has taken its file's place.
    pub fn rebind(&mut self, id: NodeId, stat: Stat) {
        self.retire(stat.identity);
        let inode = self.inode_for(stat.identity);
        let Some(node) = self.all.get_mut(&id) else { return };
        if let Some(former) = node.change_rare(|it| it.inode.replace(inode)) {
            self.substitutes.remove(&former);
        }
        node.set_stat(stat);
        self.substitutes.insert(inode, id);
    }

    /// Returns the nodes that are gone now. The kernel can forget a directory and keep a file in it
    /// that a program watches. The directory then stays until that file goes, since the file's
    /// path and its events depend on it.
    pub fn forget(&mut self, id: NodeId, lookups: u64) -> Vec<NodeId> {
        let Some(node) = self.all.get_mut(&id) else { return vec![id] };
        node.count_lookups(0i64.saturating_sub_unsigned(lookups));
        let (mut gone, mut first) = (Vec::new(), Some(id));
        while let Some(id) = first.take().or_else(|| self.emptied.pop()) {
            let is_needless = |node: &&Node| node.is_forgotten() && !self.is_root(id);
            let Some(node) = self.get(id).ok().filter(|_| id != TOP).filter(is_needless) else {
                continue;
            };
            if let Some(inode) = node.inode().filter(|_| !node.is_retired()) {
                self.substitutes.remove(&inode);
            }
            self.drop_names(id);
            self.all.remove(&id);
            gone.push(id);
        }
        if self.all.len() < self.all.capacity() / 8 {
            self.all.shrink_to_fit();
        }
        gone
    }

    fn drop_names(&mut self, id: NodeId) {
        let Some(node) = self.all.get_mut(&id) else { return };
        node.drop_scope();
        self.epoch += u64::from(node.has_children());
        for (parent, name) in node.take_names() {
            if self.child(parent, &name) == Some(id) {
                self.disown(parent, &name);
            }
        }
    }

    pub fn attach(&mut self, parent: NodeId, name: &OsStr, id: NodeId) {
        if self.child(parent, name) == Some(id) {
            return;
        }
        let name = (parent, Arc::<OsStr>::from(name));
        self.update(parent, |node| {
            _ = node.change_rare(|it| it.children.insert(name.1.clone(), id))
        });
        self.update(id, |node| node.add_name(name));
    }

    /// For when the kernel is being told that this name has changed. The name stays in its file's
    /// `names`, since a request that came by that name may still be on its way.
    pub fn disown(&mut self, parent: NodeId, name: &OsStr) -> Option<NodeId> {
        let directory = self.all.get_mut(&parent)?;
        let child = directory.change_rare(|it| it.children.remove(name))?;
        if directory.is_forgotten() && parent != TOP {
            self.emptied.push(parent);
        }
        Some(child)
    }

    /// For when the box itself has removed or moved this name.
    pub fn detach(&mut self, parent: NodeId, name: &OsStr) -> Option<NodeId> {
        let id = self.disown(parent, name)?;
        let node = self.all.get_mut(&id)?;
        node.remove_name((parent, name));
        node.drop_scope();
        self.epoch += u64::from(node.stat().is_directory());
        Some(id)
    }

    /// Whether a path can still lead the kernel to this file.
    pub fn is_named(&self, id: NodeId) -> bool {
        let parent = |id: &NodeId| {
            let mut names = self.all.get(id)?.names();
            names.find(|(parent, name)| self.child(*parent, name) == Some(*id)).map(|name| name.0)
        };
        std::iter::successors(Some(id), parent).take(MAX_DEPTH).any(|above| above == TOP)
    }

    /// This file, and all that the kernel knows below it.
    pub fn subtree(&self, id: NodeId) -> Vec<NodeId> {
        let (mut found, mut next) = (vec![id], 0);
        // Stale names could form a loop, and no subtree has more nodes than there are.
        while let Some(id) = found.get(next).filter(|_| next < self.all.len()) {
            let children = self.all.get(id).into_iter().flat_map(|node| node.children());
            found.extend(children.map(|(_, child)| child));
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
            let (parent, name) = self.all.get(&id)?.names().next()?;
            names.push(name);
            id = parent;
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

#[cfg(test)]
mod tests;
