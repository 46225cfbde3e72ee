//! Changes to protected files that wait for the user. Refusing such a write would leave a checkout
//! or an install half done. So the box gets its own version, and the host keeps the old one.

use std::fmt::Write;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use similar::TextDiff;

use super::stand_in::MergedEdit;
use crate::base::quote::{code_block, code_span};
use crate::base::text;
use crate::secrets::redact::masked;

/// The marker file in a box's folder of held changes. It exists while any change is unreviewed, and
/// is locked while that box runs.
pub const UNREVIEWED: &str = "unreviewed";
pub const CHANGED_OUTSIDE: &str = "it has also changed outside the box";
/// After this long, the diff settles for being correct rather than shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, PartialEq)]
pub enum Version {
    Absent,
    Directory,
    File { contents: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

#[derive(Debug, Clone)]
pub struct HeldChange {
    pub path: PathBuf,
    /// The host's version.
    pub before: Version,
    /// The box's version.
    pub after: Version,
    /// If that is an edit of a stand-in: the edit, and the real file with it.
    pub edit: Option<(MergedEdit, Version)>,
    pub masks_values: bool,
    /// Why the change cannot be accepted, worded to follow "because".
    pub obstacle: Option<String>,
}

/// The changes that did not reach the host.
#[derive(Debug, Default)]
pub struct SetAside {
    /// Each path, with the reason if that is particular to the path.
    pub paths: Vec<(PathBuf, Option<String>)>,
    /// Where the box's versions are, unless all were removals.
    pub folder: Option<PathBuf>,
}

impl Version {
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            // Git rewrites a file with the box's umask, and records only the right to execute.
            (Self::File { contents, mode }, Self::File { contents: others, mode: other }) => {
                contents == others && (mode ^ other) & 0o100 == 0
            }
            _ => self == other,
        }
    }

    fn kind(&self) -> String {
        match self {
            Self::Absent => "nothing".into(),
            Self::Directory => "a folder".into(),
            Self::File { mode, .. } if mode & 0o002 != 0 => format!("a file with mode {mode:o}"),
            Self::File { mode, .. } if mode & 0o100 != 0 => "an executable file".into(),
            Self::File { .. } => "a file".into(),
            Self::Link(target) => format!("a link to {}", code_span(&text::path(target))),
        }
    }

    fn contents(&self) -> &[u8] {
        if let Self::File { contents, .. } = self { contents } else { &[] }
    }
}

impl HeldChange {
    /// What the host gets if the change is accepted.
    pub fn applied(&self) -> &Version {
        self.edit.as_ref().map_or(&self.after, |(_, merged)| merged)
    }

    /// The change in Markdown. `name` is the path as the user knows it.
    pub fn diff(&self, name: &Path) -> String {
        let mut shown = code_span(&text::path(name));
        let (was, is) = (self.before.kind(), self.applied().kind());
        _ = match (&self.before, self.applied()) {
            (_, Version::Absent) => return format!("{shown} is removed.\n"),
            (Version::Absent, _) => writeln!(shown, " is new: {is}."),
            _ if was != is => writeln!(shown, " was {was}, and is now {is}."),
            (Version::File { mode: old, .. }, Version::File { mode, .. }) if old != mode => {
                writeln!(shown, " is changed, and its mode goes from {old:o} to {mode:o}.")
            }
            _ => writeln!(shown, " is changed."),
        };
        let [mut old, mut new] =
            [&self.before, &self.after].map(|it| String::from_utf8_lossy(it.contents()));
        if let Some((MergedEdit { shown: [stand_in, edited], lost, .. }, _)) = &self.edit {
            [old, new] = [stand_in.into(), edited.into()];
            let lost: Vec<_> = lost.iter().map(|name| code_span(name)).collect();
            _ = match lost.is_empty() {
                true => writeln!(shown, "Your secrets in it stay as they are."),
                false => writeln!(shown, "**You lose the real value of {}.**", lost.join(", ")),
            };
        }
        let masks_values = self.masks_values && self.edit.is_none();
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&*old, &*new);
        let mut lines = String::new();
        for hunk in diff.unified_diff().iter_hunks() {
            _ = writeln!(lines, "{}", hunk.header());
            for change in hunk.iter_changes() {
                let line = change.value().strip_suffix('\n').unwrap_or(change.value());
                let line = if masks_values { masked(line) } else { line.to_owned() };
                _ = writeln!(lines, "{}{line}", change.tag());
            }
        }
        if lines.is_empty() { shown } else { format!("{shown}\n{}", code_block(&lines)) }
    }
}

/// A warning for each box that ended while it held changes. `folders` has a folder for each box.
pub fn left_unreviewed(folders: &Path) -> Vec<String> {
    let is_abandoned = |folder: &PathBuf| {
        let marker = folder.join(UNREVIEWED);
        File::open(&marker)
            .is_ok_and(|it| it.try_lock().is_ok() && std::fs::remove_file(marker).is_ok())
    };
    let warning = |folder: PathBuf| {
        format!(
            "an earlier box ended before you saw its changes to protected files, so yours are unchanged and may differ from HEAD; check `git status`. Its versions are in {}",
            text::path(&folder)
        )
    };
    let folders = std::fs::read_dir(folders).into_iter().flatten().flatten();
    folders.map(|entry| entry.path()).filter(is_abandoned).map(warning).collect()
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(11),
        ..crate::testing::seeded(256)
    })]

    #[test]
    fn a_masked_diff_shows_names_and_no_value(
        value in "[A-Za-z0-9]{12}",
        form in "(export )?KEY=@|KEY=\"@\"\r|@=|@==\r|# @|key: @|\"key\": \"@\",|KEY = @|@",
    ) {
        let file = |text: String| Version::File { contents: text.into(), mode: 0o644 };
        let (before, after) = (file("PORT=1\n".into()), file(form.replace('@', &value)));
        let change = HeldChange { path: ".env".into(), before, after, edit: None, masks_values: true, obstacle: None };
        let diff = change.diff(&change.path);
        proptest::prop_assert!(diff.contains("-PORT=***") && !diff.contains(&value), "{}", diff);
    }
}
