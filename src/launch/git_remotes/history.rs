//! Finds out whether an update of a ref would drop commits on the server.

use std::pin::pin;

use futures_util::StreamExt;

use super::GitRemotes;
use crate::guest::messages::Streams;
use crate::network::git::{Update, descends};
use crate::sandbox::{Command, Event};

/// Some 20,000 commits.
const MAX_PROOF_BYTES: usize = 16 << 20;
const NOT_AN_ANCESTOR: i32 = 3;

/// Prints the commits from `$1` to `$2`. Nothing says which repository is pushing, so this tries
/// the project, and then the directory of each git that runs in the box.
const PRINT_COMMITS: &str = r#"
export GIT_NO_REPLACE_OBJECTS=1 GIT_NO_LAZY_FETCH=1 GIT_ALLOW_PROTOCOL=
for place in "$PWD" /proc/[0-9]*/cwd; do
  [ "$place" = "$PWD" ] || { read -r name <"${place%cwd}comm" && [ "$name" = git ]; } || continue
  git -C "$place" cat-file -e "$2" || continue
  commits=$(git -C "$place" rev-list --ancestry-path "$1..$2") && [ -n "$commits" ] || exit 3
  echo "$commits" | git -C "$place" cat-file --batch
  exit
done
"#;

/// In the order in which a dialog lists them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Delete,
    Force,
    /// The box has shown nothing that the host could check.
    MayForce,
    FastForward,
    Create,
}

impl Change {
    /// What is known of an update without reading history.
    pub fn at_sight(update: &Update) -> Self {
        match update {
            _ if update.deletes() => Self::Delete,
            _ if update.creates() => Self::Create,
            _ if update.name.starts_with("refs/tags/") => Self::Force,
            _ => Self::MayForce,
        }
    }
}

impl GitRemotes {
    /// The box is believed only where it admits to forcing.
    pub(super) async fn read_history(&self, update: &Update) -> Change {
        let Some(runner) = self.runner.get() else { return Change::MayForce };
        let argv = ["/bin/sh", "-c", PRINT_COMMITS, "sh", &update.old, &update.new];
        let mut command = Command::new(argv.map(Into::into).into());
        command.streams = Streams::Separate;
        command.timeout = Some(Command::CAPTURE_TIMEOUT);
        command.max_output = Some(MAX_PROOF_BYTES);
        let (mut events, mut commits) = (pin!(runner.run(command)), Vec::new());
        while let Some(event) = events.next().await {
            match event {
                Event::Stdout(bytes) => commits.extend(bytes),
                Event::Done(it) if it.exit_code == Some(NOT_AN_ANCESTOR) => return Change::Force,
                Event::Stderr(_) | Event::Done(_) => {}
            }
        }
        match descends(&update.new, &update.old, &commits) {
            true => Change::FastForward,
            false => Change::MayForce,
        }
    }
}
