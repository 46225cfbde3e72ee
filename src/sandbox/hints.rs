//! Recognizes a failure that the box probably caused, and names the setting that would help.

/// Words in the output, and the hint that they call for. The first match wins.
const HINTS: [(&[&str], &str); 9] = [
    (
        &["could not create leading directories", "could not create work tree dir"],
        "the box cannot write beside the project, where files would vanish with it; use a folder in the project, such as .worktrees/NAME",
    ),
    (
        &["Stale file handle"],
        "a folder that the command was working in has been moved or replaced outside the box; enter it again by its path",
    ),
    (
        &[
            "could not write config file",
            "could not lock config file",
            "unable to write upstream branch configuration",
        ],
        "git's config is read-only in the box, but for harmless keys under the filtered view, because git obeys it on the host; change it there, or use `git -c`",
    ),
    (
        &["boxgate-hidden", "unable to unlink old"],
        "git has to rewrite a file that is hidden or protected in the box; do this on the host, or add the file to workspace.reveal or workspace.unprotect",
    ),
    (
        &[
            "CONNECT tunnel failed",
            "403 from proxy",
            "Tunnel connection failed: 403",
            "\"denied\":true",
            "E403",
            "returned error: 403",
            "403 Forbidden",
        ],
        "the box reaches only the hosts that you allow; add this one to network.allow",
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
        "the box has no network of its own; the program must use HTTP_PROXY, and the host must be in network.allow",
    ),
    (
        &[
            "Connection refused",
            "ECONNREFUSED",
            "Couldn't connect to server",
            "Could not connect to server",
        ],
        "the box has a loopback of its own; for a server on the host, add \"localhost:PORT\" to network.allow",
    ),
    (
        &["Read-only file system", "EROFS"],
        "the box can write only the project and /tmp, not their hidden or protected files, and nothing under the plan policy or --read-only; `boxgate explain PATH` names the rule, and workspace.unprotect or workspace.reveal lifts it",
    ),
    (
        &["Device or resource busy", "EBUSY"],
        "hidden and protected files, and the folders above them, cannot be moved or removed in the box; `boxgate explain PATH` names the rule, and workspace.reveal or workspace.unprotect lifts it",
    ),
];

const NOT_FOUND: &str = "the box has the system's programs and the toolchains on your PATH; put the program's folder on PATH, or in workspace.companions. A container has only its image's; add the program in .boxgate/Dockerfile";

pub fn for_failure(exit_code: i32, output: &str) -> Option<&'static str> {
    let matching = HINTS.iter().find(|(signs, _)| signs.iter().any(|sign| output.contains(sign)));
    match (exit_code, matching) {
        (0, _) => None,
        (_, Some((_, hint))) => Some(*hint),
        (_, None) => (exit_code == 127).then_some(NOT_FOUND),
    }
}
