//! The files that the kernel knows, by number, and the names by which it came to them.
//!
//! A request carries a number and no path. So a number stands for one file under exactly these names,
//! and what the host does never changes them. Once one of them leads elsewhere, requests for that
//! number fail as stale, at which the kernel looks the path up again and gets a new number. A write
//! therefore cannot follow a file that the host has renamed, however old the kernel's names are.
//!
//! Nor does a number pass to another file while the kernel knows it. An `open` that was under way
//! could otherwise truncate the file that has got the inode of a deleted one.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FileType;

use super::disk::{Identity, Stamp, Stat};
use super::judging::Place;

pub type Number = u64;

/// Holds the outermost trees. Only the guest ever sees it.
pub const TOP: Number = 1;
const FIRST_INVENTED: Number = 1 << 63;
/// No path that the kernel takes has more parts.
const MAX_DEPTH: usize = libc::PATH_MAX as usize / 2;

#[derive(Default)]
pub struct Node {
    /// As last seen on the disk.
    pub stat: Stat,
    /// What `stat` shows, if an earlier file had taken that number.
    pub inode: Option<u64>,
    lookups: u64,
    /// All by which the kernel may have come to it.
    pub names: Vec<(Number, OsString)>,
    /// What the kernel was last told of each name in this directory.
    pub children: HashMap<OsString, Number>,
    pub handles: Vec<u64>,
    pub watch: Option<i32>,
    /// Of a directory, and the epoch in which it was worked out.
    pub place: Option<(u64, Arc<Place>)>,
    /// The box removed its last name, so the kernel knows.
    pub is_removed: bool,
    /// Its file has another number now. This one serves only the handles that are still open.
    is_retired: bool,
    /// The kernel has no page of this file that is older than this.
    pub pages: Option<Stamp>,
}

pub struct Nodes {
    all: HashMap<Number, Node>,
    roots: HashMap<Number, PathBuf>,
    /// On this device a file's number is its inode, which git's index records.
    device: u64,
    invented: HashMap<(u64, u64), Number>,
    /// By `Node::inode`.
    substitutes: HashMap<u64, Number>,
    last_ghost: Number,
    /// Grows when a directory moves or the rules change.
    pub epoch: u64,
}

impl Nodes {
    pub fn new(device: u64) -> Self {
        let top = Node { stat: Stat::imagined(FileType::Directory, 0), ..Node::default() };
        let (all, roots) = ([(TOP, top)].into(), HashMap::new());
        let (invented, substitutes) = Default::default();
        Self { all, roots, device, invented, substitutes, last_ghost: Number::MAX, epoch: 0 }
    }

    pub fn get(&self, number: Number) -> rustix::io::Result<&Node> {
        self.all.get(&number).ok_or(rustix::io::Errno::STALE)
    }

    pub fn get_mut(&mut self, number: Number) -> rustix::io::Result<&mut Node> {
        self.all.get_mut(&number).ok_or(rustix::io::Errno::STALE)
    }

    pub fn numbers(&self) -> Vec<Number> {
        self.all.keys().copied().collect()
    }

    pub fn child(&self, parent: Number, name: &OsStr) -> Option<Number> {
        self.all.get(&parent)?.children.get(name).copied()
    }

    pub fn inode_for(&mut self, Identity { device, inode, .. }: Identity) -> u64 {
        if device == self.device && (TOP + 1..FIRST_INVENTED).contains(&inode) {
            return inode;
        }
        let next = FIRST_INVENTED + self.invented.len() as u64;
        *self.invented.entry((device, inode)).or_insert(next)
    }

    /// A number that no file has.
    pub fn ghost(&mut self) -> Number {
        self.last_ghost -= 1;
        self.last_ghost
    }

    pub fn known(&mut self, stat: &Stat) -> Option<Number> {
        let inode = self.inode_for(stat.identity);
        let number = self.substitutes.get(&inode).copied().unwrap_or(inode);
        let known = &self.all.get(&number).filter(|node| !node.is_retired)?.stat;
        ((known.identity, known.kind()) == (stat.identity, stat.kind())).then_some(number)
    }

    pub fn add_root(&mut self, index: usize, path: &Path, stat: Stat) {
        let number = self.learn(TOP, index.to_string().as_ref(), stat);
        self.roots.insert(number, path.to_owned());
    }

    /// Counts one lookup, which the kernel will later forget.
    pub fn learn(&mut self, parent: Number, name: &OsStr, stat: Stat) -> Number {
        let number = self.known(&stat).unwrap_or_else(|| self.add(stat));
        let node = self.all.entry(number).or_default();
        (node.lookups, node.is_removed) = (node.lookups + 1, false);
        self.attach(parent, name, number);
        number
    }

    fn add(&mut self, stat: Stat) -> Number {
        self.retire(stat.identity);
        let own = self.inode_for(stat.identity);
        let inode = self.all.contains_key(&own).then_some(own);
        let number = if inode.is_some() { self.ghost() } else { own };
        self.substitutes.extend(inode.map(|inode| (inode, number)));
        self.all.insert(number, Node { stat, inode, ..Node::default() });
        number
    }

    /// The next lookup that finds this inode gets a new number.
    pub fn retire(&mut self, identity: Identity) {
        let inode = self.inode_for(identity);
        let number = self.substitutes.remove(&inode).unwrap_or(inode);
        // A number that has passed to a held copy no longer means this inode.
        let is_its = |node: &&mut Node| node.inode.unwrap_or(number) == inode;
        if let Some(node) = self.all.get_mut(&number).filter(is_its)
            && !self.roots.contains_key(&number)
        {
            node.is_retired = true;
            self.unhook(number);
        }
    }

    /// The number passes to a copy that has taken its file's place.
    pub fn rebind(&mut self, number: Number, stat: Stat) {
        self.retire(stat.identity);
        let inode = self.inode_for(stat.identity);
        let Some(node) = self.all.get_mut(&number) else { return };
        if let Some(former) = node.inode.replace(inode) {
            self.substitutes.remove(&former);
        }
        node.stat = stat;
        self.substitutes.insert(inode, number);
    }

    /// Returns its watch, if that was the last lookup.
    pub fn forget(&mut self, number: Number, lookups: u64) -> Option<i32> {
        let is_kept = number == TOP || self.roots.contains_key(&number);
        let node = self.all.get_mut(&number).filter(|_| !is_kept)?;
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups > 0 {
            return None;
        }
        self.unhook(number);
        let node = self.all.remove(&number)?;
        if let Some(inode) = node.inode.filter(|_| !node.is_retired) {
            self.substitutes.remove(&inode);
        }
        node.watch
    }

    fn unhook(&mut self, number: Number) {
        let Some(node) = self.all.get_mut(&number) else { return };
        self.epoch += u64::from(node.place.take().is_some() && !node.children.is_empty());
        for (parent, name) in std::mem::take(&mut node.names) {
            if self.child(parent, &name) == Some(number) {
                self.disown(parent, &name);
            }
        }
    }

    pub fn attach(&mut self, parent: Number, name: &OsStr, number: Number) {
        if self.child(parent, name) == Some(number) {
            return;
        }
        self.all.entry(parent).and_modify(|node| _ = node.children.insert(name.into(), number));
        let name = (parent, name.to_owned());
        if let Some(node) = self.all.get_mut(&number).filter(|node| !node.names.contains(&name)) {
            node.names.push(name);
        }
    }

    /// The kernel is being told that this name has changed. Its file keeps the name, since a
    /// request that came by it may be on its way.
    pub fn disown(&mut self, parent: Number, name: &OsStr) -> Option<Number> {
        self.all.get_mut(&parent)?.children.remove(name)
    }

    /// The box itself has removed or moved this name.
    pub fn detach(&mut self, parent: Number, name: &OsStr) -> Option<Number> {
        let number = self.disown(parent, name)?;
        let node = self.all.get_mut(&number)?;
        node.names.retain(|known| (known.0, known.1.as_os_str()) != (parent, name));
        self.epoch += u64::from(node.place.take().is_some());
        Some(number)
    }

    /// Whether a path can still lead the kernel to this file.
    pub fn is_named(&self, number: Number) -> bool {
        let is_told =
            |number, name: &(Number, OsString)| self.child(name.0, &name.1) == Some(number);
        let parent = |number: &Number| {
            let names = &self.all.get(number)?.names;
            names.iter().find(|name| is_told(*number, name)).map(|name| name.0)
        };
        std::iter::successors(Some(number), parent).take(MAX_DEPTH).any(|above| above == TOP)
    }

    /// This file, and all that the kernel knows below it.
    pub fn subtree(&self, number: Number) -> Vec<Number> {
        let (mut found, mut next) = (vec![number], 0);
        // Stale names could form a loop, and no subtree has more nodes than there are.
        while let Some(number) = found.get(next).filter(|_| next < self.all.len()) {
            let children = self.all.get(number).into_iter().flat_map(|node| node.children.values());
            found.extend(children);
            next += 1;
        }
        found
    }

    /// Of a directory, which has one name.
    pub fn path(&self, mut number: Number) -> Option<PathBuf> {
        let mut names = Vec::new();
        while names.len() < MAX_DEPTH {
            if let Some(root) = self.roots.get(&number) {
                return Some(names.iter().rev().fold(root.clone(), |path, name| path.join(name)));
            }
            let (parent, name) = self.all.get(&number)?.names.first()?;
            names.push(name);
            number = *parent;
        }
        None
    }

    /// The file that the kernel knows by this path.
    pub fn at(&self, path: &Path) -> Option<Number> {
        let below =
            |(root, known): (&Number, &PathBuf)| Some((*root, path.strip_prefix(known).ok()?));
        let (root, below) = self.roots.iter().find_map(below)?;
        below.iter().try_fold(root, |parent, name| self.child(parent, name))
    }

    pub fn is_root(&self, number: Number) -> bool {
        self.roots.contains_key(&number)
    }
}
