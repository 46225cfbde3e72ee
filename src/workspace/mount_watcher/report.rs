//! What the user is told about the files that the mount watcher found.

use std::path::{Path, PathBuf};

use crate::base::quote::code_span;
use crate::base::text;
use crate::workspace::View;

#[derive(Default)]
pub struct Report {
    pub warnings: Vec<String>,
    /// The files that were moved aside, by their new names.
    pub moved: Vec<PathBuf>,
    pub unmovable: Vec<PathBuf>,
    pub repositories: Vec<PathBuf>,
    pub link_escapes: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    pub protected: Vec<PathBuf>,
}

impl Report {
    pub fn notices(self, view: &View) -> Vec<String> {
        let root = view.workspace().unwrap_or(Path::new(""));
        let name = |path: &PathBuf| code_span(&text::path(path.strip_prefix(root).unwrap_or(path)));
        let groups = [
            (
                "Your editor, git or another program would obey or follow a file that appeared, so it was moved aside",
                self.moved,
                " Read it, and take the ending off if you want it.",
            ),
            (
                "A protected file appeared, and could not be moved aside",
                self.unmovable,
                " Read it now.",
            ),
            (
                "A repository appeared",
                self.repositories,
                " Its hooks, config and editor settings are the agent's: read them before you use it on the host.",
            ),
            (
                "A link appeared that leads out from under the rules for its path",
                self.link_escapes,
                " If you did not make it, remove it before you save anything through it.",
            ),
            ("New, and hidden from now on", self.hidden, ""),
            ("New, and read-only from now on", self.protected, " Read any that you did not make."),
        ];
        let notice = |(what, paths, advice): (&str, Vec<PathBuf>, &str)| {
            let names: Vec<_> = paths.iter().map(name).collect();
            (!names.is_empty()).then(|| format!("{what}: {}.{advice}", text::some_of(&names, 8)))
        };
        self.warnings.into_iter().chain(groups.into_iter().filter_map(notice)).collect()
    }
}
