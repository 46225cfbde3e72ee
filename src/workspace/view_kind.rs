//! Which of the two views a box gets, and what each leaves open.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use crate::base::error::{Cause, Error, Result};
use crate::base::text;

/// How many of a folder's names are tried in another letter case.
const NAMES_TRIED: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ViewKind {
    /// The trees themselves, with covers over what was there at launch.
    Mounts,
    /// A file system that boxgate serves, and that asks the rules at each step.
    Filtered,
}

impl ViewKind {
    /// Whether the disk of this tree allows the filtered view.
    pub fn check_disk(root: &Path) -> Result<()> {
        if !ignores_case(root) {
            return Ok(());
        }
        let why = format!(
            "the file system of {} ignores letter case, and the rules know one spelling of a name",
            text::path(root)
        );
        Err(Self::refusal_offering(why, "keep that folder on a case-sensitive file system", ""))
    }

    /// Refuses a box that cannot have the filtered view. Only the user may choose mounts instead.
    pub fn refusal(why: impl std::fmt::Display, remedy: &str) -> Error {
        let fork = "or add `--fork NAME`, which gives the box a copy without your secrets and needs no view; ";
        // A Mac's disk ignores letter case, on which no fork can be made.
        Self::refusal_offering(why, remedy, if cfg!(target_os = "linux") { fork } else { "" })
            .caused_by(Cause::NoFilteredView)
    }

    fn refusal_offering(why: impl std::fmt::Display, remedy: &str, fork: &str) -> Error {
        Error::new(format!("the filtered view is not available: {why}")).fix(format!(
            "{remedy}; {fork}or set workspace.view = \"mounts\" in your settings, which lets the box read a secret that you save while it runs"
        ))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Mounts => "mounts",
            Self::Filtered => "filtered",
        }
    }

    /// Whether an `Observer` hears of each change that the box makes.
    pub fn reports_changes(self) -> bool {
        self == Self::Filtered
    }

    /// The limits of this view, for the user.
    pub fn leaves_open(self) -> &'static str {
        match self {
            Self::Mounts => {
                "A secret that you save during a turn can be read for a moment, or if it is new, until the turn ends. In a container, it can be read until the next prompt. The box can create a protected file, which is then moved aside."
            }
            Self::Filtered => {
                "A secret is hidden from the moment it has its name. One that stays under an ordinary name for more than 0.2 s, or under a temporary file's for more than 10 s, can be read."
            }
        }
    }
}

/// No system call tells this for every file system, so this looks some names up in the other case.
pub fn ignores_case(root: &Path) -> bool {
    let mut paths: Vec<_> = names_in(root).take(NAMES_TRIED).map(|name| root.join(name)).collect();
    // An empty folder has only its own name to try.
    paths.push(if paths.is_empty() { root.into() } else { root.join(".git") });
    paths.iter().any(|path| answers_to_other_case(path))
}

/// Whether the name is found in the other case though it is not listed so. Comparing inode numbers
/// would not do, since some file systems make up one for each spelling.
fn answers_to_other_case(path: &Path) -> bool {
    let Some((parent, name)) = path.parent().zip(path.file_name()) else { return false };
    let swap = |byte: &u8| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte };
    let other = OsString::from_vec(name.as_bytes().iter().map(swap).collect());
    other != name
        && parent.join(&other).symlink_metadata().is_ok()
        && names_in(parent).all(|listed| listed != other)
}

fn names_in(folder: &Path) -> impl Iterator<Item = OsString> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name())
}
