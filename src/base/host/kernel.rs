//! The calls that Linux and macOS spell differently.

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "macos")]
pub use macos::*;

#[derive(Clone, Copy)]
pub struct FileTimes {
    /// The device and the inode.
    pub identity: (u64, u64),
    /// `None` where the file system does not keep it.
    pub created: Option<std::time::SystemTime>,
    pub modified: std::time::SystemTime,
}

/// Raises this process's limit on open files, and returns how many it can now count on.
pub fn allow_many_descriptors() -> u64 {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    // Enough for any build, and little enough for programs that close every possible descriptor.
    const WANTED: u64 = 1 << 16;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(WANTED, |most| most.min(WANTED));
    if current.is_some_and(|current| current < wanted) {
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
    wanted
}

pub fn memory_bytes() -> u64 {
    // SAFETY: `sysconf` takes no pointer.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    u64::try_from(pages).unwrap_or(0) * rustix::param::page_size() as u64
}

/// Makes glibc map and unmap each large block. By default, after the first is freed, it takes them
/// from the heap, zeroes them and keeps them. The mostly untouched buffers of each later filtered
/// view would then cost 64 MiB.
pub fn unmap_large_blocks_when_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointer.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// The allocator otherwise keeps freed small blocks for later.
pub fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` takes no pointer.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Unmaps the pages of boxgate's own file, most of which only a launch has needed. They stay in the
/// kernel's cache, from where those that are still in use come back.
pub fn unmap_program_pages() {
    #[cfg(target_os = "linux")]
    {
        unsafe extern "C" fn unmap(
            program: *mut libc::dl_phdr_info,
            _: usize,
            _: *mut libc::c_void,
        ) -> libc::c_int {
            // SAFETY: the C library passes a valid description, with that many headers.
            let (base, headers) = unsafe {
                let libc::dl_phdr_info { dlpi_addr, dlpi_phdr, dlpi_phnum, .. } = *program;
                (dlpi_addr, std::slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into()))
            };
            let page = rustix::param::page_size();
            let is_constant = |it: &&libc::Elf64_Phdr| it.p_flags & libc::PF_W == 0;
            for segment in
                headers.iter().filter(|it| it.p_type == libc::PT_LOAD).filter(is_constant)
            {
                let start = (base + segment.p_vaddr) as usize;
                let end = (start + segment.p_memsz as usize) / page * page;
                let start = start.next_multiple_of(page).min(end);
                // SAFETY: these pages were never written, so they read the same afterwards.
                unsafe { libc::madvise(start as _, end - start, libc::MADV_DONTNEED) };
            }
            // The program comes first, and this leaves its libraries out.
            1
        }
        // SAFETY: `unmap` does not use the pointer.
        unsafe { libc::dl_iterate_phdr(Some(unmap), std::ptr::null_mut()) };
    }
}

/// A static program must not load the system's plugins for looking names up, since those belong to
/// another version of the C library. Call this before the first lookup.
pub fn load_no_name_plugins_if_static() {
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                sources: *const libc::c_char,
            ) -> libc::c_int;
        }
        for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: both are C strings that last as long as the program.
            unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
        }
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::CStr;
    use std::fs::File;
    use std::os::fd::{AsFd, AsRawFd, OwnedFd};
    use std::path::Path;

    use rustix::fs::{FileType, MemfdFlags, Mode, OFlags, RawDir, ResolveFlags, openat2};
    use rustix::io::{Errno, Result};

    /// Opens a path only to name it, whatever its permissions.
    pub const HANDLE: OFlags = OFlags::PATH;

    pub fn open_no_links(
        from: impl AsFd,
        path: &Path,
        flags: OFlags,
        mode: Mode,
    ) -> Result<OwnedFd> {
        openat2(from, path, flags, mode, ResolveFlags::NO_SYMLINKS)
    }

    /// Follows no link.
    pub fn times_at(
        folder: impl AsFd,
        name: &std::ffi::OsStr,
    ) -> std::io::Result<super::FileTimes> {
        use rustix::fs::{AtFlags, StatxFlags, StatxTimestamp, makedev, statx};
        let wanted = StatxFlags::INO | StatxFlags::MTIME | StatxFlags::BTIME;
        let found = statx(folder, name, AtFlags::SYMLINK_NOFOLLOW, wanted)?;
        let time = |it: StatxTimestamp| {
            std::time::UNIX_EPOCH
                + std::time::Duration::new(it.tv_sec.max(0).cast_unsigned(), it.tv_nsec)
        };
        Ok(super::FileTimes {
            identity: (makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino),
            created: (found.stx_mask & StatxFlags::BTIME.bits() != 0)
                .then(|| time(found.stx_btime)),
            modified: time(found.stx_mtime),
        })
    }

    /// `XDEV` for a link that leaves `root`.
    pub fn open_beneath(root: &Path, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        let root = crate::base::host::files::open_without_links(root)?;
        openat2(root, path, flags, Mode::empty(), ResolveFlags::BENEATH)
    }

    /// Calls `each` with the name, type and inode of every entry, `.` and `..` included.
    pub fn read_directory(
        directory: &OwnedFd,
        mut each: impl FnMut(&CStr, FileType, u64) -> std::io::Result<()>,
    ) -> std::io::Result<()> {
        let mut buffer = Vec::<u8>::with_capacity(32 << 10);
        let mut entries = RawDir::new(directory, buffer.spare_capacity_mut());
        loop {
            match entries.next() {
                Some(Ok(entry)) => each(entry.file_name(), entry.file_type(), entry.ino())?,
                // `NOENT` means that the directory was removed after it was opened.
                None | Some(Err(Errno::NOENT)) => return Ok(()),
                Some(Err(Errno::INTR)) => {}
                Some(Err(error)) => return Err(error.into()),
            }
        }
    }

    /// Whether the kernel grants a lease of this kind. The lease is given back at once.
    pub fn grants_lease(file: impl AsFd, kind: i32) -> bool {
        const F_SETSIG: i32 = 10;
        let file = file.as_fd().as_raw_fd();
        // SAFETY: the descriptor is open, and these commands take a number.
        let control = |command, value: i32| unsafe { libc::fcntl(file, command, value) };
        // An open during the lease makes the kernel send SIGIO, which would kill boxgate. SIGURG is
        // ignored, so ask for that instead.
        let is_granted =
            control(F_SETSIG, libc::SIGURG) == 0 && control(libc::F_SETLEASE, kind) == 0;
        control(libc::F_SETLEASE, libc::F_UNLCK);
        is_granted
    }

    /// The kernel grants a write lease only on a file that no other descriptor has open.
    pub fn may_be_open(path: &Path) -> bool {
        let file = crate::base::host::files::open_regular_without_links(path);
        file.is_ok_and(|file| !grants_lease(file, libc::F_WRLCK))
    }

    pub fn kill_when_parent_exits(command: &mut tokio::process::Command) {
        use rustix::process::{Signal, set_parent_process_death_signal};
        // SAFETY: between fork and exec the closure only calls prctl.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    }

    /// Linux has no call that answers for every file system. A container's guest tests it instead.
    pub fn is_known_to_ignore_case(_: &Path) -> bool {
        false
    }

    /// Whether only this kernel writes the file system, so that inotify misses no change.
    pub fn is_local(file_system: &rustix::fs::StatFs) -> bool {
        const LOCAL: [u32; 8] = [
            0x0000_ef53, // ext4
            0x5846_5342, // XFS
            0x9123_683e, // Btrfs
            0x0102_1994, // tmpfs
            0x794c_7630, // overlayfs
            0x2fc1_2fc1, // ZFS
            0xf2f5_2010, // F2FS
            0xca45_1a4e, // bcachefs
        ];
        LOCAL.contains(&(file_system.f_type as u32))
    }

    pub fn anonymous_file() -> std::io::Result<File> {
        Ok(rustix::fs::memfd_create("input", MemfdFlags::CLOEXEC)?.into())
    }
}

#[cfg(target_os = "macos")]
mod macos {
    use std::ffi::CStr;
    use std::os::fd::{AsFd, OwnedFd};
    use std::path::Path;

    use rustix::fs::{CWD, Dir, FileType, Mode, OFlags, openat};
    use rustix::io::{Errno, Result};
    pub use tempfile::tempfile as anonymous_file;

    pub const HANDLE: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK);

    pub fn open_no_links(
        from: impl AsFd,
        path: &Path,
        flags: OFlags,
        mode: Mode,
    ) -> Result<OwnedFd> {
        let no_links = OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY.cast_unsigned());
        openat(from, path, flags | no_links, mode)
    }

    pub fn read_directory(
        directory: &OwnedFd,
        mut each: impl FnMut(&CStr, FileType, u64) -> std::io::Result<()>,
    ) -> std::io::Result<()> {
        for entry in Dir::new(directory.try_clone()?)? {
            let entry = entry?;
            each(entry.file_name(), entry.file_type(), entry.ino())?;
        }
        Ok(())
    }

    pub fn is_known_to_ignore_case(path: &Path) -> bool {
        let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes());
        // SAFETY: the string outlives the call, which only reads it.
        path.is_ok_and(
            |path| unsafe { libc::pathconf(path.as_ptr(), libc::_PC_CASE_SENSITIVE) } == 0,
        )
    }

    /// macOS has no quick way to tell.
    pub fn may_be_open(_: &Path) -> bool {
        false
    }

    /// macOS has no such call. The child learns that boxgate has ended when its input closes.
    pub fn times_at(
        folder: impl AsFd,
        name: &std::ffi::OsStr,
    ) -> std::io::Result<super::FileTimes> {
        let found = rustix::fs::statat(folder, name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW)?;
        let time = |seconds: i64, nanoseconds: i64| {
            std::time::UNIX_EPOCH
                + std::time::Duration::new(seconds.max(0) as u64, nanoseconds as u32)
        };
        Ok(super::FileTimes {
            identity: (found.st_dev as u64, found.st_ino),
            created: Some(time(found.st_birthtime, found.st_birthtime_nsec)),
            modified: time(found.st_mtime, found.st_mtime_nsec),
        })
    }

    pub fn kill_when_parent_exits(_: &mut tokio::process::Command) {}

    /// A link that is swapped in after the check makes the open fail.
    pub fn open_beneath(root: &Path, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        let real = root.join(path).canonicalize();
        let real = real.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        if real.starts_with(root) {
            open_no_links(CWD, &real, flags, Mode::empty())
        } else {
            Err(Errno::XDEV)
        }
    }
}
