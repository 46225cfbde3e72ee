//! What the box reads in place of a hidden file, under either view.
//!
//! If a file's size differs from the index, git takes it for changed without reading it. So a
//! tracked file's stand-in has the indexed size. Git then runs the filter, which gives it the blob.

use std::path::Path;

use super::copies;
use super::rules::{Lineage, Why};
use super::survey::{Survey, token_files};
use crate::base::host::git::{Git, Tracked};

/// The limit for one stand-in and, under mounts, for all of a tree's together.
pub const MAX_BYTES: usize = 8 << 20;

/// `git-filter.sh` knows this text too.
pub const NOTICE: &[u8] = b"# hidden by boxgate\n";

#[derive(Debug, Clone, PartialEq)]
pub enum StandIn {
    /// The harmless part of a settings file, or a blob that the user has revealed.
    Copy(Vec<u8>),
    /// The blob that git has. This is for jj, which runs no filter and commits whatever it reads.
    Blob(Vec<u8>),
    /// `NOTICE`, repeated to fill this many bytes.
    Notice(usize),
    /// No contents are safe to show: they could end up in a commit, or would be too large.
    Unreadable,
}

fn uses_jj(survey: &Survey, path: &Path) -> bool {
    survey.repository_of(path).is_some_and(|(work_tree, _)| work_tree.join(".jj").is_dir())
}

impl StandIn {
    pub fn of(
        (survey, git): (&Survey, &Git),
        path: &Path,
        lineage: &Lineage,
        tracked: Option<&Tracked>,
    ) -> Self {
        let copy = || match lineage.allows_copy() {
            true if lineage.verdict().rule == Why::HoldsToken => token_files::copy_of(path),
            true => copies::of_tool_settings(path),
            false => None,
        };
        let Some((tracked, (work_tree, common))) = tracked.zip(survey.repository_of(path)) else {
            return copy().map_or(Self::Notice(0), Self::Copy);
        };
        if tracked.is_only_intended {
            return Self::Unreadable;
        }
        let blob = || git.blob(work_tree, common, &tracked.object, MAX_BYTES).ok();
        if survey.rules.reveals_blob(path) {
            return blob().map_or(Self::Unreadable, Self::Copy);
        }
        let size = tracked.stat.map_or(0, |stat| stat.size as usize);
        match (uses_jj(survey, path), copy()) {
            (true, Some(_)) => blob().map_or(Self::Unreadable, Self::Copy),
            (true, None) => blob().map_or(Self::Unreadable, Self::Blob),
            _ if size > MAX_BYTES => Self::Unreadable,
            (false, Some(mut copy)) => {
                copy.resize(size.max(copy.len()), b'\n');
                Self::Copy(copy)
            }
            (false, None) => Self::Notice(size),
        }
    }

    /// Whether `of` runs git for this tracked file. The filtered view then calls it outside its lock.
    pub fn runs_git(survey: &Survey, path: &Path) -> bool {
        survey.rules.reveals_blob(path) || uses_jj(survey, path)
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Copy(bytes) | Self::Blob(bytes) => bytes.len(),
            Self::Notice(size) => *size,
            Self::Unreadable => 0,
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        match self {
            Self::Copy(bytes) | Self::Blob(bytes) => bytes.clone(),
            _ => NOTICE.iter().copied().cycle().take(self.size()).collect(),
        }
    }
}
