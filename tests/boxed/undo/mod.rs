//! `/box-undo` and `boxgate undo`, under either view. `filtered/undo.rs` has what needs the filtered one.

mod files;
mod git;
mod released;
mod turns;

use crate::support::*;

/// Each name outside `.git` with its type, mode, number of links, and target or checksum.
const FILES: &str = "find . -name .git -prune -o -type d -printf '%p %m\\n' -o -printf '%p %y %m %n %l\\n' \
    -type f -exec cksum {} + | sort";
/// All that git knows, apart from objects.
const GIT: &str = "git for-each-ref; cat \"$(git rev-parse --git-dir)/HEAD\"; git stash list; \
    git ls-files --stage; git reflog --all | sort; git config --local --list";

pub fn files(world: &World) -> String {
    world.host(FILES)
}

/// It also checks that the repository is sound.
#[track_caller]
pub fn git_state(world: &World) -> String {
    world.host(&format!("git fsck --full --no-dangling >&2 && {{ {GIT}; }}"))
}

#[track_caller]
pub fn state(world: &World) -> String {
    files(world) + &git_state(world)
}

#[track_caller]
pub fn undo(world: &World) -> String {
    world.boxgate(&["undo", "--yes"]).ok()
}

/// Runs `line` in a box, and checks that an undo, a redo and another undo each give the right state.
/// Returns what boxgate said after the command.
#[track_caller]
pub fn round_trip(world: &World, line: &str) -> String {
    let before = state(world);
    let said = world.in_box(line).stderr;
    let after = files(world);
    undo(world);
    assert_eq!(state(world), before, "after the undo of `{line}`, which said: {said}");
    world.boxgate(&["undo", "--redo", "--yes"]).ok();
    assert_eq!(files(world), after, "after the redo of `{line}`");
    undo(world);
    assert_eq!(state(world), before, "after the second undo of `{line}`");
    said
}

/// What the file held, in the folder of earlier versions that `report` names.
#[track_caller]
pub fn earlier_version(report: &str, path: &str) -> String {
    let folder =
        report.lines().find_map(|line| line.strip_prefix("The earlier versions are kept in: "));
    let folder = folder.unwrap_or_else(|| panic!("{report}")).trim_end_matches('.');
    std::fs::read_to_string(format!("{folder}/{path}")).unwrap()
}
