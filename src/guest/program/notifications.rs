//! Has the kernel pause each `connect` and `listen` of the box until the guest has seen it. This
//! takes no privilege. Nothing relies on it for safety: a call that gets past it finds no network.

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;
const IS_VALID: u32 = 0x4008_2102;
const SET_FLAGS: u32 = 0x4008_2104;
/// Once we have received a call, only a fatal signal interrupts it. Linux 5.19 added this.
const WAIT_KILLABLE: libc::c_ulong = 1 << 5;
/// The caller and the guest hand one core back and forth. Linux 6.6 added this.
const WAKE_ON_SAME_CORE: libc::c_ulong = 1;

pub struct Notifications(Arc<OwnedFd>);

/// A paused system call. Dropping it lets the kernel carry it out.
pub struct Paused {
    source: Arc<OwnedFd>,
    call: libc::seccomp_notif,
    /// What the call returns instead.
    result: Option<Result<(), Errno>>,
}

impl Notifications {
    /// Covers the calling thread, and all that it starts from now on.
    pub fn install() -> io::Result<Self> {
        let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
        // The box's other filter refuses the calls of any other architecture.
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 2, libc::SYS_connect as u32),
            step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_listen as u32),
            step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
            step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_USER_NOTIF),
        ];
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        let install = |flags: libc::c_ulong| {
            let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
            let mode = libc::SECCOMP_SET_MODE_FILTER;
            // SAFETY: the kernel copies the program, which outlives the call.
            let number = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) };
            if number < 0 { Err(io::Error::last_os_error()) } else { Ok(number as i32) }
        };
        let number = install(WAIT_KILLABLE).or_else(|_| install(0))?;
        // SAFETY: this request takes its flags by value, and the new descriptor has no other owner.
        let source = unsafe {
            libc::ioctl(number, SET_FLAGS as _, WAKE_ON_SAME_CORE);
            OwnedFd::from_raw_fd(number)
        };
        Ok(Self(source.into()))
    }

    pub fn next(&self) -> io::Result<Paused> {
        loop {
            // SAFETY: the struct holds only numbers, and the kernel wants them to be zero.
            let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: the request fills in one such struct.
            if unsafe { libc::ioctl(self.0.as_raw_fd(), RECEIVE as _, &mut call) } == 0 {
                return Ok(Paused { source: self.0.clone(), call, result: None });
            }
            // A signal has interrupted us, or the caller.
            let error = io::Error::last_os_error();
            if !matches!(error.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) {
                return Err(error);
            }
        }
    }
}

impl Paused {
    pub fn thread(&self) -> u32 {
        self.call.pid
    }

    pub fn is_listen(&self) -> bool {
        self.call.data.nr == libc::SYS_listen as i32
    }

    /// Where a `connect` leads, if that is an internet address.
    pub fn address(&self) -> Option<SocketAddr> {
        let [_, pointer, length, ..] = self.call.data.args;
        let mut buffer = [0; 24];
        let bytes = &mut buffer[..(length as u32).min(24) as usize];
        File::open(self.in_proc("mem")).ok()?.read_exact_at(bytes, pointer).ok()?;
        let (&[family @ .., high, low], rest) = bytes.split_first_chunk::<4>()?;
        let address = match u16::from_ne_bytes(family).into() {
            libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
            libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
            _ => return None,
        };
        Some((address, u16::from_be_bytes([high, low])).into())
    }

    /// Whether the socket is for TCP, and the caller has no network namespace of its own.
    pub fn is_tcp_of_the_box(&self) -> bool {
        let (socket, mut name) = (self.in_proc(&format!("fd/{}", self.descriptor())), [0; 32]);
        let named = rustix::fs::getxattr(socket, "system.sockprotoname", &mut name);
        named.is_ok()
            && (name.starts_with(b"TCP") || name.starts_with(b"MPTCP"))
            && fs::read_link(self.in_proc("ns/net")).ok() == fs::read_link("/proc/self/ns/net").ok()
    }

    /// Connects the caller's socket to this address and port in place of the one that it `asked` for.
    pub fn redirect(mut self, asked: SocketAddr, address: Ipv4Addr, port: u16) {
        let to: SocketAddr = match asked {
            SocketAddr::V4(_) => (address, port).into(),
            SocketAddr::V6(_) => (address.to_ipv6_mapped(), port).into(),
        };
        match self.socket() {
            Ok(socket) => {
                if to.is_ipv6() {
                    _ = rustix::net::sockopt::set_ipv6_v6only(&socket, false);
                }
                self.result = Some(rustix::net::connect(&socket, &to));
            }
            // Docker's seccomp profile forbids taking a descriptor.
            Err(_) => _ = self.overwrite_address(to),
        }
    }

    fn socket(&self) -> io::Result<OwnedFd> {
        let status = fs::read(self.in_proc("status"))?;
        let status = String::from_utf8_lossy(&status);
        let id = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        let id = id.and_then(Pid::from_raw).ok_or(io::ErrorKind::NotFound)?;
        let process = pidfd_open(id, PidfdFlags::empty())?;
        let socket = pidfd_getfd(process, self.descriptor(), PidfdGetfdFlags::empty())?;
        self.check_still_paused().map(|()| socket)
    }

    /// The caller keeps the new address. That does no harm if it connects there again, since the
    /// address goes on standing for the same destination.
    fn overwrite_address(&self, to: SocketAddr) -> io::Result<()> {
        let memory = File::options().write(true).open(self.in_proc("mem"))?;
        let port = to.port().to_be_bytes();
        let after_family = match to.ip() {
            IpAddr::V4(address) => [&port[..], &address.octets()].concat(),
            IpAddr::V6(address) => [&port[..], &[0; 4], &address.octets()].concat(),
        };
        self.check_still_paused()?;
        memory.write_all_at(&after_family, self.call.data.args[1] + 2)
    }

    /// Call this after opening something by the caller's id, which may since have gone to another.
    fn check_still_paused(&self) -> io::Result<()> {
        // SAFETY: the request reads one id.
        match unsafe { libc::ioctl(self.source.as_raw_fd(), IS_VALID as _, &self.call.id) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn descriptor(&self) -> i32 {
        self.call.data.args[0] as i32
    }

    fn in_proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.call.pid)
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        let (error, flags) = match self.result {
            None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Some(result) => (result.err().map_or(0, |error| -error.raw_os_error()), 0),
        };
        let response = libc::seccomp_notif_resp { id: self.call.id, val: 0, error, flags };
        // SAFETY: the request reads one such struct. It fails harmlessly if the caller has gone.
        unsafe { libc::ioctl(self.source.as_raw_fd(), SEND as _, &response) };
    }
}
