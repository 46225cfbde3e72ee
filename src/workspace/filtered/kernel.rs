//! Hands each of the kernel's requests to the view. What is missing here, the kernel does without.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use fuser::*;
use rustix::fs::{self, AtFlags, OFlags};
use rustix::io::ReadWriteFlags;

use super::files::Wanted;
use super::locks::Lock;
use super::replies::{self, empty, error};
use super::requests::Kernel;
use super::state::State;

fn open_flags(flags: i32) -> OFlags {
    OFlags::from_bits_retain(flags.cast_unsigned())
}

impl Filesystem for Kernel {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // No write-back cache: with one, the kernel would trust its own sizes over the host's. No
        // cache of links' targets: a write would follow a link that the host has since changed.
        let wanted = InitFlags::FUSE_ATOMIC_O_TRUNC
            | InitFlags::FUSE_AUTO_INVAL_DATA
            | InitFlags::FUSE_FLOCK_LOCKS
            | InitFlags::FUSE_POSIX_LOCKS
            | InitFlags::FUSE_PARALLEL_DIROPS;
        _ = config.add_capabilities(wanted & config.capabilities());
        _ = config.set_max_write(1 << 20);
        self.can_skip_opendir = config.capabilities().contains(InitFlags::FUSE_NO_OPENDIR_SUPPORT);
        Ok(())
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        self.runner.interrupt(request);
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let look =
            if request.pid() == self.echoer { State::look_up_for_echo } else { State::look_up };
        replies::entry(reply, self.owner)(self.runner.now(|state| look(state, parent.0, name)));
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        _ = self.runner.now(|state| {
            state.forget(node.0, lookups);
            Ok(())
        });
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        replies::attributes(reply, self.owner)(self.runner.now(|state| state.attributes(node.0)));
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
        let (accessed, modified) =
            (accessed.map(replies::timespec), modified.map(replies::timespec));
        let wanted = Wanted { mode, owner: (user, group), size, accessed, modified };
        let is_echo = request.pid() == self.echoer;
        let work = move |state: &mut State| match is_echo {
            true => state.touch_for_echo(node.0),
            false => state.change(node.0, handle.map(|handle| handle.0), wanted.clone()),
        };
        self.runner.patiently(request.request_id(), work, replies::attributes(reply, self.owner));
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        match self.runner.now(|state| state.read_link(node.0)) {
            Ok(target) => reply.data(&target),
            Err(errno) => reply.error(error(errno)),
        }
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
        let work = move |state: &mut State| {
            state.rename((parent.0, &name), (new_parent.0, &new_name), flags)
        };
        self.runner.patiently(request.request_id(), work, empty(reply));
    }

    fn link(
        &self,
        request: &Request,
        node: INodeNo,
        parent: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
    ) {
        let name = name.to_owned();
        let work = move |state: &mut State| state.link(node.0, parent.0, &name);
        self.runner.patiently(request.request_id(), work, replies::entry(reply, self.owner));
    }

    fn open(&self, request: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        if request.pid() == self.echoer {
            _ = self.runner.now(|state| {
                state.open_for_echo(node.0);
                Ok(())
            });
            // No handle has this number. Without `KEEP_CACHE` the kernel drops the file's pages.
            return reply.opened(FileHandle(0), FopenFlags::FOPEN_NOFLUSH);
        }
        let work = move |state: &mut State| state.open(node.0, open_flags(flags.0));
        self.runner.patiently(request.request_id(), work, |outcome| match outcome {
            Ok(opened) => reply.opened(FileHandle(opened.handle), opened.flags()),
            Err(errno) => reply.error(error(errno)),
        });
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
        let name = name.to_owned();
        let work = move |state: &mut State| state.create(parent.0, &name, mode, open_flags(flags));
        self.runner.patiently(request.request_id(), work, replies::created(reply, self.owner));
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        match self.read_part(handle.0, offset, size as usize) {
            Ok(bytes) => reply.data(&bytes),
            Err(errno) => reply.error(error(errno)),
        }
    }

    fn write(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        origin: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        // The host may have appended since the kernel last heard the size.
        let is_mapped = origin.contains(WriteFlags::FUSE_WRITE_CACHE);
        let appends = flags.0 & libc::O_APPEND != 0 && !is_mapped;
        let flags = if appends { ReadWriteFlags::APPEND } else { ReadWriteFlags::empty() };
        let answer = |outcome: rustix::io::Result<usize>| match outcome {
            Ok(written) => reply.written(written as u32),
            Err(errno) => reply.error(error(errno)),
        };
        let write = move |state: &mut State, data: &[u8]| {
            state.write(handle.0, offset, data, flags, is_mapped)
        };
        // Only a write that has to wait needs its own copy of the data.
        match self.runner.now(|state| write(state, data)) {
            Err(rustix::io::Errno::AGAIN) => {
                let data = data.to_vec();
                self.runner.patiently(
                    request.request_id(),
                    move |state| write(state, &data),
                    answer,
                )
            }
            outcome => answer(outcome),
        }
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
        let work = move |state: &mut State| state.allocate(handle.0, flags, offset, length);
        self.runner.patiently(request.request_id(), work, empty(reply));
    }

    fn flush(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        empty(reply)(self.runner.now(|state| {
            state.flush(handle.0, owner.0);
            Ok(())
        }));
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        empty(reply)(self.runner.now(|state| {
            state.release(handle.0);
            Ok(())
        }));
    }

    fn fsync(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        only_data: bool,
        reply: ReplyEmpty,
    ) {
        let sync = if only_data { fs::fdatasync } else { fs::fsync };
        let file = self.runner.now(|state| Ok(state.handles.file(handle.0)));
        empty(reply)(file.and_then(|file| file.map_or(Ok(()), sync)));
    }

    fn fsyncdir(&self, _: &Request, node: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        let opened = self.runner.now(|state| Ok(state.reach(node.0, OFlags::DIRECTORY)?.1));
        empty(reply)(opened.and_then(fs::fsync));
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        // The kernel then never asks again, and keeps each listing.
        match self.can_skip_opendir {
            true => reply.error(Errno::ENOSYS),
            false => reply.opened(FileHandle(0), FopenFlags::empty()),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let add = |inode, next, kind, name: &OsStr| {
            reply.add(INodeNo(inode), next, replies::kind(kind), name)
        };
        match self.runner.now(|state| state.list(node.0, offset, add)) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(error(errno)),
        }
    }

    fn access(&self, _: &Request, node: INodeNo, wanted: AccessFlags, reply: ReplyEmpty) {
        let wanted = fs::Access::from_bits_retain(wanted.bits().cast_unsigned());
        empty(reply)(self.runner.now(|state| state.check_access(node.0, wanted)));
    }

    fn statfs(&self, _: &Request, node: INodeNo, reply: ReplyStatfs) {
        let opened = self.runner.now(|state| Ok(state.reach(node.0, OFlags::PATH)?.1));
        match opened.and_then(fs::fstatvfs) {
            Ok(fs::StatVfs {
                f_blocks,
                f_bfree,
                f_bavail,
                f_files,
                f_ffree,
                f_bsize,
                f_namemax,
                f_frsize,
                ..
            }) => {
                let [block, name, fragment] =
                    [f_bsize, f_namemax, f_frsize].map(|size| size as u32);
                reply.statfs(f_blocks, f_bfree, f_bavail, f_files, f_ffree, block, name, fragment)
            }
            Err(errno) => reply.error(error(errno)),
        }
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
        match self.runner.now(|state| state.test_lock(lock)) {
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
