//! The two messages to the kernel that fuser cannot send. `linux/fuse.h` has their layouts.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use fuser::RequestId;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::replies::{CACHE_TTL, UserAndGroup};
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::requests::listing::Listed;
use crate::workspace::filtered::requests::lookup::EntryReply;

const HEADER_BYTES: usize = 16;
/// The sizes of `fuse_entry_out`, and of a `fuse_dirent` without its name.
const ENTRY_BYTES: usize = 128;
const DIRENT_BYTES: usize = 24;
const NOTIFY_PRUNE: u32 = 9;

pub struct Device(File);

struct Message(Vec<u8>);

impl Device {
    pub fn new(device: BorrowedFd) -> std::io::Result<Self> {
        device.try_clone_to_owned().map(|it: OwnedFd| Self(it.into()))
    }

    /// Also true once the mount has ended, which the next read then tells.
    pub fn has_request(&self) -> bool {
        let mut awaited = [PollFd::from_borrowed_fd(self.0.as_fd(), PollFlags::IN)];
        poll(&mut awaited, Some(&Timespec::default())) != Ok(0)
    }

    /// How much room an entry takes in the reply to a `READDIRPLUS`.
    pub fn bytes_in_listing(entry: &Listed) -> usize {
        (ENTRY_BYTES + DIRENT_BYTES + entry.name.len()).next_multiple_of(8)
    }

    /// Answers a `READDIRPLUS`. fuser cannot leave out one entry's attributes: it would send zero
    /// as that entry's inode, and the C library skips such entries.
    pub fn reply_with_listing(&self, request: RequestId, listing: &[Listed], owner: UserAndGroup) {
        let mut message = Message::new();
        for entry in listing {
            match &entry.attributes {
                Some(attributes) => message.add_entry(attributes, owner),
                None => message.0.extend([0; ENTRY_BYTES]),
            }
            message.add_u64(&[entry.inode, entry.next_offset]);
            message.add_u32(&[entry.name.len() as u32, entry.kind.as_raw_mode() >> 12]);
            message.0.extend(entry.name.as_bytes());
            message.0.resize(message.0.len().next_multiple_of(8), 0);
        }
        _ = self.send(message, 0, request.0);
    }

    /// Asks the kernel to forget those of these files that nothing uses. It waits for no lock that
    /// a request holds. Returns false before Linux 6.18, which lacks the message.
    pub fn prune(&self, ids: &[NodeId]) -> bool {
        let mut message = Message::new();
        message.add_u32(&[ids.len() as u32, 0, 0, 0]);
        message.add_u64(ids);
        self.send(message, NOTIFY_PRUNE, 0)
    }

    fn send(&self, Message(mut bytes): Message, code: u32, request: u64) -> bool {
        let mut header = Message(Vec::new());
        header.add_u32(&[bytes.len() as u32, code]);
        header.add_u64(&[request]);
        bytes[..HEADER_BYTES].copy_from_slice(&header.0);
        (&self.0).write(&bytes).is_ok()
    }
}

impl Message {
    fn new() -> Self {
        Self(vec![0; HEADER_BYTES])
    }

    fn add_u64(&mut self, numbers: &[u64]) {
        numbers.iter().for_each(|it| self.0.extend(it.to_ne_bytes()));
    }

    fn add_u32(&mut self, numbers: &[u32]) {
        numbers.iter().for_each(|it| self.0.extend(it.to_ne_bytes()));
    }

    fn add_entry(&mut self, entry: &EntryReply, (user, group): UserAndGroup) {
        let EntryReply { id, inode, stat, .. } = *entry;
        let ttl = if entry.is_cacheable { CACHE_TTL.as_secs() } else { 0 };
        self.add_u64(&[id, 0, ttl, entry.attribute_ttl().as_secs(), 0]);
        let times = [stat.accessed, stat.modified, stat.changed];
        self.add_u64(&[inode.unwrap_or(id), stat.size, stat.blocks]);
        self.add_u64(&times.map(|(seconds, _)| seconds.cast_unsigned()));
        self.add_u32(&times.map(|(_, nanoseconds)| nanoseconds));
        self.add_u32(&[stat.mode, stat.links, user, group, 0, 4096, 0]);
    }
}
