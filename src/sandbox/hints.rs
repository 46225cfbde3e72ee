//! Guesses from a failed command's output that the box was the cause. This is only for what the
//! kernel refuses by itself. What the view or the gate refuses is in the box's record of stops.

use crate::workspace::ViewKind;

/// Words in the output, and the hint that they call for. The first match wins.
type Hints = &'static [(&'static [&'static str], &'static str)];

/// Under mounts the kernel enforces the path rules, and tells boxgate nothing.
const UNDER_MOUNTS: Hints = &[
    (
        &[
            "could not write config file",
            "could not lock config file",
            "unable to write upstream branch configuration",
        ],
        "git's config is read-only in the box, because git obeys it on the host; change it there, or use `git -c`",
    ),
    (
        &["unable to unlink old"],
        "git has to rewrite a file that is hidden or protected in the box; do this on the host, or add the file to workspace.reveal or workspace.unprotect",
    ),
    (
        READ_ONLY,
        "the box can write only the project and /tmp, not their hidden or protected files, and nothing under the plan policy or --read-only; `boxgate explain PATH` names the rule, and workspace.unprotect or workspace.reveal lifts it",
    ),
    (
        &["Device or resource busy", "EBUSY"],
        "hidden and protected files, and the folders above them, cannot be moved or removed in the box; `boxgate explain PATH` names the rule, and workspace.reveal or workspace.unprotect lifts it",
    ),
];

const UNDER_FILTERED_VIEW: Hints = &[
    // The view often answers `ESTALE`, and does not learn whether the kernel's retry succeeds.
    (
        &["Stale file handle"],
        "a folder that the command was working in has been moved or replaced outside the box; enter it again by its path",
    ),
    (READ_ONLY, "the box can write only the project, /tmp and its own home; use a folder there"),
];

/// None of these attempts reaches the view or the proxy.
const UNDER_ANY_VIEW: Hints = &[
    (
        &["could not create leading directories", "could not create work tree dir"],
        "the box cannot write beside the project, where files would vanish with it; use a folder in the project, such as .worktrees/NAME",
    ),
    (
        &[
            "ssh: Could not resolve",
            "ssh: connect to host",
            "Host key verification",
            "denied (publickey",
        ],
        "ssh in the box has none of your keys or settings; only git can use those, and only while GIT_SSH_COMMAND stays as the box sets it",
    ),
    (
        &[
            "Could not resolve host",
            "Temporary failure in name resolution",
            "Network is unreachable",
            "EAI_AGAIN",
            "ENOTFOUND",
            "ENETUNREACH",
            "Name or service not known",
        ],
        "the box carries only TCP, and resolves a name without a dot only if network.allow has it; on macOS and under gVisor, the program must use HTTP_PROXY",
    ),
    (
        &["x509: OSStatus"],
        "Seatbelt keeps programs from macOS's certificate service, which could reach the network past the gate; Go programs need it, so run this one on the host or in a container",
    ),
    (
        &["sandbox_apply: Operation not permitted"],
        "macOS allows no sandbox inside another; turn the program's own off, as `swift build --disable-sandbox` does",
    ),
    (
        &[
            "Connection refused",
            "ECONNREFUSED",
            "Couldn't connect to server",
            "Could not connect to server",
        ],
        "the box has a loopback of its own; for a server on the host that the project's settings do not name, add \"localhost:PORT\" to network.allow",
    ),
];

const READ_ONLY: &[&str] = &["Read-only file system", "EROFS"];

const NOT_FOUND: &str = "the box has the system's programs and the toolchains on your PATH; put the program's folder on PATH, or in workspace.companions. A container has only its image's; add the program in .boxgate/Dockerfile";

pub fn for_failure(view: ViewKind, exit_code: i32, output: &str) -> Option<&'static str> {
    let of_view = if view == ViewKind::Mounts { UNDER_MOUNTS } else { UNDER_FILTERED_VIEW };
    let mut hints = UNDER_ANY_VIEW.iter().chain(of_view);
    let matching = hints.find(|(signs, _)| signs.iter().any(|sign| output.contains(sign)));
    matching.map(|(_, hint)| *hint).or((exit_code == 127).then_some(NOT_FOUND))
}
