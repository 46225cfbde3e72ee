//! What the box reads at the path of a hidden file, under either view: the file itself if it turns
//! out to hold no secret, else its settings with placeholders, else nothing.
//!
//! If a file's size differs from the index, git takes it for changed without reading it. So a
//! tracked file's stand-in has the indexed size. Git then runs the filter, which gives it the blob.

mod masked;
mod ordinary;

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

pub use masked::{Masked, MergedEdit};
pub use ordinary::may_be_ordinary;

use super::box_written::Digest;
use super::rules::Lineage;
use super::survey::{Survey, token_files};
use crate::base::host::files::open_regular_without_links;
use crate::base::host::git::{Git, Tracked, is_blob_of};
use crate::secrets::formats::{self, Document, Format};

/// The limit for one stand-in and, under mounts, for all of a tree's together.
pub const MAX_BYTES: usize = 8 << 20;

/// `git-filter.sh` knows this text too.
pub const NOTICE: &[u8] = b"# hidden by boxgate\n";

#[derive(Clone)]
pub enum StandIn {
    /// The file's own bytes, which are no secret. They are a snapshot, so that the box never reads
    /// a secret that the user adds to the file.
    Itself(Vec<u8>),
    /// Settings with a placeholder for each secret value.
    Masked(Arc<Masked>),
    /// A tool's settings without their tokens, or a blob that the user has revealed.
    Copy(Vec<u8>),
    /// The blob that git has. This is for jj, which runs no filter and commits whatever it reads.
    Blob(Vec<u8>),
    /// `NOTICE`, repeated to fill this many bytes.
    Notice(usize),
    /// No contents are safe to show: they could end up in a commit, or would be too large.
    Unreadable,
}

/// The three kinds of file with a secret's name, as `explain` gives them.
#[derive(Debug, Clone, Copy, PartialEq, Hash, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Ordinary,
    StandIn,
    Empty,
}

/// A file that the rules hide.
pub struct HiddenFile<'a> {
    pub survey: &'a Survey,
    pub path: &'a Path,
    pub lineage: &'a Lineage,
    pub tracked: Option<&'a Tracked>,
    /// Gets the blob that `tracked` names. It is called only if the blob is needed.
    pub blob: &'a dyn Fn() -> Option<Vec<u8>>,
}

/// Runs git, to fill in `HiddenFile::blob`.
pub fn read_blob(
    (survey, git): (&Survey, &Git),
    path: &Path,
    tracked: Option<&Tracked>,
) -> Option<Vec<u8>> {
    let (work_tree, common) = survey.repository_of(path)?;
    git.blob(work_tree, common, &tracked?.object, MAX_BYTES).ok()
}

impl HiddenFile<'_> {
    /// What the box gets, and why, worded to follow "because".
    pub fn stand_in(&self) -> (StandIn, String) {
        let (stand_in, why) = self.by_contents();
        let Some(tracked) = self.tracked.filter(|_| !matches!(stand_in, StandIn::Itself(_))) else {
            return (stand_in, why);
        };
        let blob = |kind: fn(Vec<u8>) -> StandIn, why: &str| {
            ((self.blob)().map_or(StandIn::Unreadable, kind), why.to_owned())
        };
        let uses_jj = (self.survey.repository_of(self.path))
            .is_some_and(|(work_tree, _)| work_tree.join(".jj").is_dir());
        let (size, for_jj) = (self.indexed_size(), "jj commits whatever it reads");
        match stand_in {
            _ if tracked.is_only_intended => {
                (StandIn::Unreadable, "git would commit whatever it read".into())
            }
            _ if self.survey.rules.reveals_blob(self.path) => {
                blob(StandIn::Copy, "you have revealed git's version")
            }
            StandIn::Notice(_) if uses_jj => blob(StandIn::Blob, for_jj),
            _ if uses_jj => blob(StandIn::Copy, for_jj),
            _ if size > MAX_BYTES => (StandIn::Unreadable, "it is larger than 8 MiB".into()),
            StandIn::Notice(_) => (StandIn::Notice(size), why),
            StandIn::Copy(mut copy) => {
                copy.resize(size.max(copy.len()), b'\n');
                (StandIn::Copy(copy), why)
            }
            other => (other, why),
        }
    }

    fn indexed_size(&self) -> usize {
        self.tracked.and_then(|tracked| tracked.stat).map_or(0, |stat| stat.size as usize)
    }

    fn by_contents(&self) -> (StandIn, String) {
        let nothing = |why: &str| (StandIn::Notice(0), why.to_owned());
        if self.lineage.is_only_for_token() {
            return match token_files::copy_of(self.path) {
                Some(copy) => (StandIn::Copy(copy), "it holds a token".into()),
                None => nothing("it holds a private key, or is not text"),
            };
        }
        if !self.lineage.is_only_named() {
            return nothing("this rule hides the whole file");
        }
        let (format, written) = (Format::of(self.path), &self.survey.box_written);
        let unknown_format = "boxgate cannot tell the secret from the rest in such a file";
        if format.is_none() && self.tracked.is_none() && written.is_empty() {
            return nothing(unknown_format);
        }
        let Some((inode, contents)) = read(self.path) else {
            return nothing("it is larger than 1 MiB, or cannot be read");
        };
        if written.contains(&Digest::of_file(inode, &contents)) {
            return (StandIn::Itself(contents), "a box wrote it".into());
        }
        let document = match (format, str::from_utf8(&contents)) {
            (None, _) => Err(unknown_format.to_owned()),
            (_, Err(_)) => Err("it is not UTF-8".into()),
            (Some(format), Ok(text)) => Document::parse(format, text)
                .map_err(|error| format!("it does not parse as {format}: {error}")),
        };
        let is_committed = self.tracked.is_some_and(|it| is_blob_of(&it.object, &contents));
        if is_committed && let Some(why) = ordinary::why(self, &contents, document.as_ref().ok()) {
            return (StandIn::Itself(contents), format!("git has it, and {why}"));
        }
        match document.map(|document| Masked::new(self, document, contents, is_committed)) {
            Ok(masked) => {
                let why = masked.why();
                (StandIn::Masked(masked.into()), why)
            }
            Err(why) => nothing(&why),
        }
    }
}

/// A file's inode and contents.
pub fn read(path: &Path) -> Option<(u64, Vec<u8>)> {
    let (file, mut contents) = (open_regular_without_links(path).ok()?, Vec::new());
    let metadata = file.metadata().ok().filter(|it| it.len() <= formats::MAX_BYTES as u64)?;
    file.take(formats::MAX_BYTES as u64).read_to_end(&mut contents).ok()?;
    Some((metadata.ino(), contents))
}

impl StandIn {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Itself(_) => Kind::Ordinary,
            Self::Masked(_) | Self::Copy(_) | Self::Blob(_) => Kind::StandIn,
            Self::Notice(_) | Self::Unreadable => Kind::Empty,
        }
    }

    /// Whether programs get settings that they can work with.
    pub fn is_usable(&self) -> bool {
        matches!(self, Self::Itself(_) | Self::Masked(_) | Self::Copy(_))
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Itself(bytes) | Self::Copy(bytes) | Self::Blob(bytes) => bytes.len(),
            Self::Masked(masked) => masked.size(),
            Self::Notice(size) => *size,
            Self::Unreadable => 0,
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        match self {
            Self::Itself(bytes) | Self::Copy(bytes) | Self::Blob(bytes) => bytes.clone(),
            Self::Masked(masked) => masked.bytes(),
            _ => NOTICE.iter().copied().cycle().take(self.size()).collect(),
        }
    }
}
