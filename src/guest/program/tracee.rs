//! The ptrace calls of the guard, on one stopped thread.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::{fs, io};

const WORD: usize = 8;
const GET_SYSCALL_INFO: u32 = 0x420e;

/// Calls `execve(argv[0], argv, envp)`. `argv` starts 24 bytes below the stack pointer, and the word
/// before it holds `envp`. The last instruction is an illegal one.
#[cfg(target_arch = "x86_64")]
const EXECVE: &[u8] = &[
    0x48, 0x8d, 0x74, 0x24, 0xe8, // lea rsi, [rsp - 24]
    0x48, 0x8b, 0x3e, // mov rdi, [rsi]
    0x48, 0x8b, 0x56, 0xf8, // mov rdx, [rsi - 8]
    0xb8, 0x3b, 0x00, 0x00, 0x00, // mov eax, 59
    0x0f, 0x05, // syscall
    0x0f, 0x0b, // ud2
];
#[cfg(target_arch = "aarch64")]
const EXECVE: &[u8] = &[
    0xe1, 0x63, 0x00, 0xd1, // sub x1, sp, #24
    0x20, 0x00, 0x40, 0xf9, // ldr x0, [x1]
    0x22, 0x80, 0x5f, 0xf8, // ldur x2, [x1, #-8]
    0xa8, 0x1b, 0x80, 0xd2, // mov x8, #221
    0x01, 0x00, 0x00, 0xd4, // svc #0
    0x00, 0x00, 0x00, 0x00, // udf #0
];
/// Whatever the agent starts is then killed at its first system call.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const EXECVE: &[u8] = &[];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tracee(pub i32);

/// The kernel's `ptrace_syscall_info`.
#[repr(C)]
#[derive(Default)]
pub struct Call {
    operation: u8,
    architecture: u32,
    instruction_pointer: u64,
    stack_pointer: u64,
    /// On entry the call's number, and on exit its result.
    pub value: i64,
    pub arguments: [u64; 6],
}

impl Call {
    pub fn is_entry(&self) -> bool {
        self.operation == 1
    }
}

impl Tracee {
    /// Only for requests whose arguments are no pointers of ours.
    pub fn request(self, request: impl Into<i64>, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: the callers in this file pass buffers of the size that their request fills.
        match unsafe { libc::syscall(libc::SYS_ptrace, request.into(), self.0, address, data) } {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    pub fn call(self) -> io::Result<Call> {
        let mut call = Call::default();
        self.request(GET_SYSCALL_INFO, size_of::<Call>(), &raw mut call as usize).map(|()| call)
    }

    /// Whether the signal that stopped it comes from one of its own threads.
    pub fn has_signalled_itself(self) -> io::Result<bool> {
        // SAFETY: all zeros are a valid `siginfo_t`.
        let mut signal: libc::siginfo_t = unsafe { std::mem::zeroed() };
        self.request(libc::PTRACE_GETSIGINFO, 0, &raw mut signal as usize)?;
        // SAFETY: a signal with this code has a sender, which only the kernel can fill in.
        Ok(signal.si_code == libc::SI_TKILL && Some(unsafe { signal.si_pid() }) == self.id("Tgid:"))
    }

    pub fn file(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// A process id in its `status` file.
    pub fn id(self, field: &str) -> Option<i32> {
        let status = fs::read(self.file("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix(field)?.trim().parse().ok())
    }

    pub fn path_at(self, address: u64) -> io::Result<PathBuf> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        fs::File::open(self.file("mem"))?.read_at(&mut bytes, address)?;
        let text = CStr::from_bytes_until_nul(&bytes).map_err(io::Error::other)?;
        Ok(OsStr::from_bytes(text.to_bytes()).into())
    }

    /// The path that its last exec named.
    pub fn executed_path(self) -> io::Result<PathBuf> {
        let vector = fs::read(self.file("auxv"))?;
        let words: Vec<_> = vector.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it)).collect();
        let entry = words.chunks_exact(2).find(|entry| entry[0] == libc::AT_EXECFN);
        self.path_at(entry.ok_or(io::ErrorKind::NotFound)?[1])
    }

    /// Right after an exec, makes it execute `wrapper` followed by its own arguments instead.
    pub fn wrap(self, wrapper: [&OsStr; 4]) -> io::Result<()> {
        let Call { instruction_pointer, stack_pointer, .. } = self.call()?;
        let (stack, mut count) = (stack_pointer as usize, 0usize);
        // The stack holds the number of arguments, the arguments, a null, and then the environment.
        self.request(libc::PTRACE_PEEKDATA, stack, &raw mut count as usize)?;
        let mut pointers = vec![stack + (count + 2) * WORD];
        let mut free = stack - wrapper.len() * WORD;
        for word in wrapper {
            free -= (word.len() + 1).next_multiple_of(WORD);
            self.write(free, &[word.as_bytes(), b"\0"].concat())?;
            pointers.push(free);
        }
        let pointers: Vec<u8> = pointers.into_iter().flat_map(usize::to_ne_bytes).collect();
        self.write(stack - wrapper.len() * WORD, &pointers)?;
        self.write(instruction_pointer as usize, EXECVE)
    }

    /// Fills the last word with zeros.
    fn write(self, address: usize, bytes: &[u8]) -> io::Result<()> {
        bytes.chunks(WORD).enumerate().try_for_each(|(index, chunk)| {
            let mut word = [0; WORD];
            word[..chunk.len()].copy_from_slice(chunk);
            self.request(libc::PTRACE_POKEDATA, address + index * WORD, usize::from_ne_bytes(word))
        })
    }
}
