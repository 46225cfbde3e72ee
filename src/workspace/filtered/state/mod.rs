//! All that the view knows. Each owner keeps its own fields private. The methods of `State` are the
//! steps that involve several owners: `resolve.rs` finds files, and `host_changes.rs` applies
//! events.

mod host_changes;
mod resolve;

use std::io;
use std::os::fd::OwnedFd;

pub use host_changes::CACHED_AS_MISSING;
pub use resolve::Directory;

use super::Notices;
use super::disk::Stat;
use super::feed::drafts::Drafts;
use super::feed::{ChangeFeed, Replay};
use super::inodes::{InodeTable, Pins};
use super::open_files::OpenFiles;
use super::policy::Policy;
use super::stand_ins::StandIns;
use crate::base::host::files::open_without_links;
use crate::workspace::View;

pub struct State {
    pub inodes: InodeTable,
    pub pins: Pins,
    pub policy: Policy,
    pub stand_ins: StandIns,
    pub files: OpenFiles,
    pub feed: ChangeFeed,
    pub drafts: Drafts,
    pub replay: Replay,
    notices: Notices,
    /// The outermost trees stay open, so that no folder that replaces one of them gets its inode.
    _roots: Vec<OwnedFd>,
}

impl State {
    pub fn new(
        view: &View,
        policy: Policy,
        feed: ChangeFeed,
        notices: Notices,
    ) -> io::Result<Self> {
        let written = view.trees.iter().find(|tree| tree.writable).or(view.trees.first());
        let written = open_without_links(written.ok_or(io::ErrorKind::NotFound)?.root())?;
        let mut inodes = InodeTable::new(Stat::of(written)?.identity.device);
        let mut roots = Vec::new();
        for (index, root) in view.outermost().enumerate() {
            let opened = open_without_links(root)?;
            inodes.add_root(index, root, Stat::of(&opened)?);
            roots.push(opened);
        }
        let (stand_ins, files) = (StandIns::default(), OpenFiles::new());
        let (pins, drafts, replay) = Default::default();
        Ok(Self {
            inodes,
            pins,
            policy,
            stand_ins,
            files,
            feed,
            drafts,
            replay,
            notices,
            _roots: roots,
        })
    }

    pub fn notify_user(&self, notice: String) {
        _ = self.notices.send(notice);
    }

    /// Closes the FUSE device, so that the box's requests fail, and all that the box had open.
    pub fn end(&mut self) {
        self.feed.set_notifier(None);
        self.files = OpenFiles::default();
        self.replay.end();
    }
}
