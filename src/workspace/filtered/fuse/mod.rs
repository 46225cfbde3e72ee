//! Hands each FUSE request to its handler. The kernel does without the requests that are missing
//! here.

mod connection;
mod device;
mod pacing;
mod replies;
mod walkers;
mod witness;

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use connection::Connection;
use device::Device;
use fuser::*;
pub use replies::UserAndGroup;
use replies::{empty, error};
use rustix::fs::{self, AtFlags, OFlags};
use walkers::Walkers;
use witness::{Target, Witness};

use super::open_files::Lock;
use super::outcome::Halt;
use super::requests::attributes::{self, NewAttributes};
use super::requests::{io, listing, locking, lookup, names, open, rename, replay};
use super::server::{Mutation, Runner};
use crate::base::stops::Operation::{Change, Create, Move, Remove};
use crate::base::stops::Stops;

pub struct Dispatcher {
    runner: Runner,
    connection: Arc<Connection>,
    witness: Witness,
    walkers: Arc<Walkers>,
    /// The guest's thread that replays the host's changes.
    replay_thread: u32,
    owner: UserAndGroup,
}

impl Dispatcher {
    /// `threads` is the number of threads that read `device`.
    pub fn new(
        runner: Runner,
        (device, threads): (BorrowedFd, usize),
        stops: Arc<Stops>,
        replay_thread: u32,
        owner: UserAndGroup,
    ) -> std::io::Result<Self> {
        let witness = Witness::new(runner.clone(), stops);
        let connection = Connection::new(Device::new(device)?, runner.clone(), threads);
        Ok(Self { runner, connection, witness, walkers: Arc::default(), replay_thread, owner })
    }

    fn is_replay(&self, request: &Request) -> bool {
        request.pid() == self.replay_thread
    }

    fn make(
        &self,
        request: &Request,
        (parent, name): (INodeNo, &OsStr),
        mode: u32,
        target: &Path,
        reply: ReplyEntry,
    ) {
        let (id, reply) = (request.request_id(), replies::entry(reply, self.owner));
        let (name, target) = (name.to_owned(), target.to_owned());
        if self.is_replay(request) {
            let kind = fs::FileType::from_raw_mode(mode);
            return self
                .connection
                .serve(request)
                .query(id, reply, move |it| replay::make(it, parent.0, &name, kind));
        }
        let reply = self.witness.of([(Create, Target::name(parent, &name))], reply);
        self.connection
            .serve(request)
            .mutate(id, reply, move |it| names::make_node(it, parent.0, &name, mode, &target));
    }

    fn remove(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        flags: AtFlags,
        reply: ReplyEmpty,
    ) {
        let (id, name, reply) = (request.request_id(), name.to_owned(), empty(reply));
        if self.is_replay(request) {
            return self
                .connection
                .serve(request)
                .query(id, reply, move |it| replay::remove(it, parent.0, &name));
        }
        let reply = self.witness.of([(Remove, Target::name(parent, &name))], reply);
        self.connection
            .serve(request)
            .mutate(id, reply, move |it| names::remove(it, parent.0, &name, flags));
    }

    fn lock(&self, request: &Request, lock: Lock, waits: bool, reply: ReplyEmpty) {
        let (id, runner, mut step) =
            (request.request_id(), self.runner.clone(), locking::Step::Begun);
        let reply = move |result: rustix::io::Result<()>| {
            if result.is_err() {
                _ = runner.now(|state| state.files.stop_waiting(id.0));
            }
            empty(reply)(result)
        };
        // A close returns before its release arrives here, so a refusal gets a second try.
        let mut is_second_try = false;
        self.connection.serve(request).query(id, reply, move |state| {
            match locking::lock(state, lock, waits.then_some(id.0), &mut step) {
                Err(Halt::Blocked) if !waits => match std::mem::replace(&mut is_second_try, true) {
                    false => Err(Halt::Soon),
                    true => Err(rustix::io::Errno::AGAIN.into()),
                },
                other => other,
            }
        });
    }
}

fn open_flags(flags: i32) -> OFlags {
    OFlags::from_bits_retain(flags.cast_unsigned())
}

impl Filesystem for Dispatcher {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        // No write-back cache: with one, the kernel would trust its own sizes over the host's. No
        // cache of links' targets: a write would follow a link that the host has since changed.
        let wanted = InitFlags::FUSE_ATOMIC_O_TRUNC
            | InitFlags::FUSE_AUTO_INVAL_DATA
            | InitFlags::FUSE_FLOCK_LOCKS
            | InitFlags::FUSE_POSIX_LOCKS
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_READDIRPLUS_AUTO;
        _ = config.add_capabilities(wanted & config.capabilities());
        _ = config.set_max_write(1 << 20);
        Ok(())
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        self.runner.interrupt(request);
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let (name, reply) = (name.to_owned(), replies::entry(reply, self.owner));
        let (id, witness) = (request.request_id(), self.witness.clone());
        if self.is_replay(request) {
            return self
                .connection
                .serve(request)
                .query(id, reply, move |it| replay::look_up(it, parent.0, &name));
        }
        let (walkers, thread) = (self.walkers.clone(), request.pid());
        self.connection.serve(request).query(id, reply, move |state| {
            let entry = lookup::look_up(state, parent.0, &name)?;
            if entry.id == 0 {
                witness.note_missing(state, parent, &name);
            } else if entry.stat.is_file() {
                walkers.note_lookup(thread, parent.0);
            }
            Ok(entry)
        });
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        _ = self.runner.now(|state| lookup::forget(state, node.0, lookups));
    }

    fn getattr(&self, request: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let reply = replies::attributes(reply, self.owner);
        self.connection
            .serve(request)
            .query(request.request_id(), reply, move |state| lookup::attributes(state, node.0));
    }

    fn setattr(
        &self,
        request: &Request,
        node: INodeNo,
        mode: Option<u32>,
        user: Option<u32>,
        group: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let (id, reply) = (request.request_id(), replies::attributes(reply, self.owner));
        if self.is_replay(request) {
            return self
                .connection
                .serve(request)
                .query(id, reply, move |state| replay::touch(state, node.0));
        }
        let [accessed, modified] = [accessed, modified].map(|time| time.map(replies::timespec));
        let changes_owner =
            user.is_some_and(|it| it != self.owner.0) || group.is_some_and(|it| it != self.owner.1);
        let new = NewAttributes { mode, changes_owner, size, accessed, modified };
        let handle = handle.map(|it| it.0);
        let reply = self.witness.of([(Change, Target::file(node))], reply);
        self.connection
            .serve(request)
            .mutate(id, reply, move |it| attributes::set(it, node.0, handle, &new));
    }

    fn readlink(&self, request: &Request, node: INodeNo, reply: ReplyData) {
        self.connection.serve(request).run(
            request.request_id(),
            replies::data(reply),
            move |attempt| {
                let (link, target) = attempt.query(|state| lookup::read_link(state, node.0))?;
                attempt.check_link(&link, &target)?;
                Ok(target.into_os_string().into_encoded_bytes())
            },
        );
    }

    fn mknod(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(request, (parent, name), mode, Path::new(""), reply);
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(request, (parent, name), mode | libc::S_IFDIR, Path::new(""), reply);
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(request, (parent, name), libc::S_IFLNK, target, reply);
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(request, parent, name, AtFlags::empty(), reply);
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(request, parent, name, AtFlags::REMOVEDIR, reply);
    }

    fn rename(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let (name, new_name) = (name.to_owned(), new_name.to_owned());
        let flags = fs::RenameFlags::from_bits_retain(flags.bits());
        let (from, to) = (Target::name(parent, &name), Target::name(new_parent, &new_name));
        let reply = self.witness.of([(Move, from), (Change, to)], empty(reply));
        self.connection.serve(request).mutate(request.request_id(), reply, move |it| {
            rename::rename(it, (parent.0, &name), (new_parent.0, &new_name), flags)
        });
    }

    fn link(
        &self,
        request: &Request,
        node: INodeNo,
        parent: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
    ) {
        let (name, reply) = (name.to_owned(), replies::entry(reply, self.owner));
        let targets = [(Create, Target::name(parent, &name)), (Change, Target::file(node))];
        let reply = self.witness.of(targets, reply);
        self.connection.serve(request).mutate(request.request_id(), reply, move |it| {
            names::link(it, node.0, parent.0, &name)
        });
    }

    fn open(&self, request: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        if self.is_replay(request) {
            _ = self.runner.now(|state| replay::open(state, node.0));
            // No handle has this number. Without `KEEP_CACHE` the kernel drops the file's pages.
            return reply.opened(FileHandle(0), FopenFlags::FOPEN_NOFLUSH);
        }
        let (flags, reply) = (open_flags(flags.0), replies::opened(reply));
        let (id, thread) = (request.request_id(), request.pid());
        if open::writes(flags) {
            let reply = self.witness.of([(Change, Target::file(node))], reply);
            let open = move |it: &mut Mutation| open::open_to_write(it, node.0, flags);
            return self.connection.serve(request).mutate(id, reply, open);
        }
        let reply = self.witness.of_read(node, thread, reply);
        let open = move |state: &mut _| open::open_to_read(state, node.0, flags, thread);
        self.connection.serve(request).query(id, reply, open);
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let (name, reply) = (name.to_owned(), replies::created(reply, self.owner));
        let reply = self.witness.of([(Create, Target::name(parent, &name))], reply);
        self.connection.serve(request).mutate(request.request_id(), reply, move |it| {
            open::create(it, (parent.0, &name), mode, open_flags(flags))
        });
    }

    fn read(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let read = io::read(handle.0, offset, size as usize);
        self.connection.serve(request).run(request.request_id(), replies::data(reply), read);
    }

    fn write(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        origin: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let is_from_mapping = origin.contains(WriteFlags::FUSE_WRITE_CACHE);
        let data = data.to_vec();
        let reply = |result: rustix::io::Result<usize>| match result {
            Ok(written) => reply.written(written as u32),
            Err(errno) => reply.error(error(errno)),
        };
        let reply = self.witness.of([(Change, Target::file(node))], reply);
        self.connection.serve(request).mutate(request.request_id(), reply, move |it| {
            io::write(it, (handle.0, offset, &data), open_flags(flags.0), is_from_mapping)
        });
    }

    fn fallocate(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let flags = fs::FallocateFlags::from_bits_retain(mode.cast_unsigned());
        self.connection.serve(request).mutate(request.request_id(), empty(reply), move |it| {
            io::allocate(it, handle.0, flags, offset, length)
        });
    }

    fn flush(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        self.connection
            .serve(request)
            .run(request.request_id(), empty(reply), move |it| open::flush(it, handle.0, owner.0));
    }

    fn release(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.connection.serve(request).run(request.request_id(), empty(reply), move |attempt| {
            attempt.without_host_changes(|state| open::release(state, handle.0))
        });
    }

    fn fsync(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        only_data: bool,
        reply: ReplyEmpty,
    ) {
        let sync = if only_data { fs::fdatasync } else { fs::fsync };
        let runner = self.connection.serve(request);
        let file = runner.now(|state| state.files.file(handle.0));
        empty(reply)(file.and_then(|file| file.map_or(Ok(()), sync)));
    }

    fn fsyncdir(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.connection.serve(request).run(request.request_id(), empty(reply), move |attempt| {
            Ok(fs::fsync(attempt.query(|state| state.reach(node.0, OFlags::DIRECTORY))?.1)?)
        });
    }

    fn opendir(&self, request: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let (id, reply) = (request.request_id(), replies::opened(reply));
        self.connection.serve(request).query(id, reply, move |state| listing::open(state, node.0));
    }

    fn readdir(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        reply: ReplyDirectory,
    ) {
        let (id, reply) = (request.request_id(), replies::listing(reply));
        self.connection
            .serve(request)
            .query(id, reply, move |state| listing::list(state, node.0, offset));
    }

    fn readdirplus(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        reply: ReplyDirectoryPlus,
    ) {
        let (id, room) = (request.request_id(), reply.remaining_capacity());
        let (connection, owner) = (self.connection.clone(), self.owner);
        // Once dropped, fuser's own reply sends an error, which the kernel ignores after ours.
        let reply = move |result: rustix::io::Result<Vec<_>>| match result {
            Ok(listed) => connection.device.reply_with_listing(id, &listed, owner),
            Err(errno) => reply.error(error(errno)),
        };
        let wants_attributes = self.walkers.note_listing(request.pid(), node.0);
        self.connection.serve(request).query(id, reply, move |state| {
            let (mut listed, mut needed) = (listing::list(state, node.0, offset)?, 0);
            listed.retain(|entry| {
                needed += Device::bytes_in_listing(entry);
                needed <= room
            });
            if wants_attributes {
                listing::add_attributes(state, node.0, &mut listed);
            }
            Ok(listed)
        });
    }

    fn releasedir(
        &self,
        request: &Request,
        _: INodeNo,
        _: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        let _serving = self.connection.serve(request);
        reply.ok();
    }

    fn access(&self, request: &Request, node: INodeNo, wanted: AccessFlags, reply: ReplyEmpty) {
        let wanted = fs::Access::from_bits_retain(wanted.bits().cast_unsigned());
        self.connection.serve(request).query(request.request_id(), empty(reply), move |state| {
            lookup::check_access(state, node.0, wanted)
        });
    }

    fn statfs(&self, request: &Request, node: INodeNo, reply: ReplyStatfs) {
        let reply = |result: rustix::io::Result<fs::StatVfs>| match result {
            Ok(it) => {
                let [block, name, fragment] =
                    [it.f_bsize, it.f_namemax, it.f_frsize].map(|size| size as u32);
                let fs::StatVfs { f_blocks, f_bfree, f_bavail, f_files, f_ffree, .. } = it;
                reply.statfs(f_blocks, f_bfree, f_bavail, f_files, f_ffree, block, name, fragment)
            }
            Err(errno) => reply.error(error(errno)),
        };
        self.connection.serve(request).run(request.request_id(), reply, move |attempt| {
            Ok(fs::fstatvfs(attempt.query(|state| state.reach(node.0, OFlags::PATH))?.1)?)
        });
    }

    fn getlk(
        &self,
        _: &Request,
        _: INodeNo,
        FileHandle(handle): FileHandle,
        LockOwner(owner): LockOwner,
        start: u64,
        end: u64,
        kind: i32,
        process: u32,
        reply: ReplyLock,
    ) {
        let lock = Lock { handle, owner, process, kind, range: Some((start, end)) };
        match self.runner.now(|state| state.files.test_lock(lock)).flatten() {
            Ok(held) => reply.locked(held.bytes().0, held.bytes().1, held.kind, held.process),
            Err(errno) => reply.error(error(errno)),
        }
    }

    fn setlk(
        &self,
        request: &Request,
        _: INodeNo,
        FileHandle(handle): FileHandle,
        LockOwner(owner): LockOwner,
        start: u64,
        end: u64,
        kind: i32,
        process: u32,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        let lock = Lock { handle, owner, process, kind, range: Some((start, end)) };
        self.lock(request, lock, waits, reply);
    }

    fn flock(
        &self,
        request: &Request,
        _: INodeNo,
        FileHandle(handle): FileHandle,
        LockOwner(owner): LockOwner,
        kind: i32,
        process: u32,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        self.lock(request, Lock { handle, owner, process, kind, range: None }, waits, reply);
    }
}
