//! The system calls that no box may make. bubblewrap applies the filter, and in a container the guest does.
//!
//! Namespaces and mounts stay open, because agents and browsers build sandboxes of their own. What
//! they make that way is locked inside ours.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// These calls reach past namespaces, or are common in kernel exploits and needless in builds.
const REFUSED: [libc::c_long; 21] = [
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_open_by_handle_at,
    libc::SYS_kexec_load,
    libc::SYS_kexec_file_load,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_syslog,
    libc::SYS_acct,
    libc::SYS_quotactl,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_reboot,
];

/// This bit marks the x32 variant of a call, whose number the list above would miss.
const X32_BIT: u32 = 0x4000_0000;

pub fn program() -> Result<BpfProgram, seccompiler::BackendError> {
    // The kernel reads these arguments as 32 bits, so the upper half must not count.
    let when = |argument, value: u32| {
        let (length, equals) = (SeccompCmpArgLen::Dword, SeccompCmpOp::Eq);
        SeccompRule::new(vec![SeccompCondition::new(argument, length, equals, value.into())?])
    };
    let mut rules: BTreeMap<_, _> = REFUSED.into_iter().map(|call| (call, Vec::new())).collect();
    // Both ioctls inject input into a terminal.
    let typing = vec![when(1, libc::TIOCSTI as u32)?, when(1, libc::TIOCLINUX as u32)?];
    rules.insert(libc::SYS_ioctl, typing);
    // A network namespace does not confine vsock, and AF_ALG exposes the kernel's cipher code.
    let families = vec![when(0, libc::AF_VSOCK as u32)?, when(0, libc::AF_ALG as u32)?];
    rules.insert(libc::SYS_socket, families);
    let (refuse, processor) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, processor.try_into()?)?;

    let step = |code: u32, jt, jf, k| sock_filter { code: code as u16, jt, jf, k };
    let refuse_x32 = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JSET | libc::BPF_K, 0, 1, X32_BIT),
        step(libc::BPF_RET | libc::BPF_K, 0, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ];
    Ok(refuse_x32.into_iter().chain(BpfProgram::try_from(filter)?).collect())
}
