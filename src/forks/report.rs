//! Words a fork's work for the user and the agent, in Markdown that also reads as plain text.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::admission::Left;
use super::version::{Content, Node, Version, node_of};
use super::{Applied, Plan, Updated, Work};
use crate::base::quote::code_span;
use crate::base::text;

const MAX_NAMED: usize = 20;

impl Work {
    /// Such as "3 changed files and 1 commit". `None` if nothing is waiting.
    pub fn headline(&self) -> Option<String> {
        let has_other = self.new_submodules().next().is_some()
            || !self.unread.is_empty()
            || self.repositories.iter().any(|it| !it.events.is_empty());
        let parts = counts(self.changed().count(), "changed file", self.commits());
        match () {
            () if self.is_empty() => None,
            () if parts.is_empty() && has_other => Some("changes to git's state".into()),
            () => Some(parts.join(" and ")),
        }
    }

    /// What discarding the fork would lose, worded like `headline`.
    pub fn at_stake(&self) -> Option<String> {
        self.headline().or_else(|| {
            let mut names: Vec<_> = self.own_results().map(|it| self.name_of(it)).collect();
            names.extend(
                self.fork.hidden_work().exists().then(|| "paths that are now hidden".into()),
            );
            (!names.is_empty()).then(|| format!("files of its own in {}", text::some_of(&names, 5)))
        })
    }

    pub fn commits(&self) -> usize {
        self.repositories.iter().map(|it| it.commits.len()).sum()
    }

    /// Relative to the project.
    pub fn changed_files(&self) -> Vec<String> {
        self.changed().map(|(path, _)| text::path(self.fork.layout.relative(path))).collect()
    }

    /// The files that are new or changed, and those that are removed. Relative to the project.
    pub fn changed_and_removed(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let (changed, removed): (Vec<_>, Vec<_>) =
            self.changed().partition(|(_, version)| version.is_some());
        let names = |all: Vec<(&PathBuf, _)>| {
            all.into_iter().map(|(path, _)| self.fork.layout.relative(path).to_owned()).collect()
        };
        (names(changed), names(removed))
    }

    /// A line for each commit, each other change to git's state, and each changed file.
    pub fn summary(&self) -> Vec<String> {
        let mut lines =
            Vec::from_iter(self.unread.iter().map(|it| code_span(&text::one_line(&it.what))));
        for work in &self.repositories {
            let place = match work.repository.work_tree == self.fork.layout.workspace {
                true => String::new(),
                false => format!(" in {}", self.name_of(&work.repository.work_tree)),
            };
            lines.extend(work.commits.iter().map(|commit| {
                let files: Vec<_> = commit.files.iter().map(|it| code_span(it)).collect();
                let files = if files.is_empty() {
                    String::new()
                } else {
                    format!(": {}", text::some_of(&files, MAX_NAMED))
                };
                format!("commit{place} {}{files}", code_span(&commit.title))
            }));
            lines.extend(work.events.iter().map(|event| format!("{event}{place}")));
        }
        for (path, version) in self.changed() {
            let (before, after) =
                (self.baseline.entries.get(path).map(|it| &it.node), node_of(version));
            let what = match (before, after) {
                (None, _) => "added",
                (_, None) => "removed",
                _ => "changed",
            };
            let mode = |node: Option<&Node>| {
                if let Some(Node::File { mode, .. } | Node::Directory { mode }) = node {
                    Some(*mode)
                } else {
                    None
                }
            };
            let detail = match (after.or(before), mode(before), mode(after)) {
                (Some(link @ Node::Link(_)), ..) => format!(
                    " (a link to {})",
                    code_span(&text::path(link.target().unwrap_or(path)))
                ),
                (_, Some(old), Some(new)) if old != new => {
                    format!(" (its mode goes from {old:o} to {new:o})")
                }
                (Some(Node::Directory { .. }), ..) => " (a folder)".into(),
                (Some(Node::File { content: Content::Large { size, .. }, .. }), ..) => {
                    format!(" ({} MiB, too large to show)", size >> 20)
                }
                _ if version
                    .as_ref()
                    .and_then(Version::bytes)
                    .is_some_and(|it| it.contains(&0)) =>
                {
                    " (binary)".into()
                }
                (_, None, Some(mode)) if mode & 0o100 != 0 => " (executable)".into(),
                _ => String::new(),
            };
            lines.push(format!("{what} {}{detail}", self.name_of(path)));
        }
        lines
    }

    fn name_of(&self, path: &Path) -> String {
        name(&self.fork.layout.workspace, path)
    }

    pub fn conflict(&self, plan: &Plan) -> String {
        let names: Vec<_> = plan.conflicts.iter().map(|path| self.name_of(path)).collect();
        format!(
            "the fork and the project have both changed {}, so nothing was applied",
            text::some_of(&names, MAX_NAMED)
        )
    }

    /// What the user should know before the apply, besides `summary`.
    pub fn caveats(&self, plan: &Plan) -> Vec<String> {
        plan.notes().cloned().chain(self.left(&plan.left)).collect()
    }

    fn left(&self, left: &Left) -> Vec<String> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        let is_outermost = |path: &Path| !path.ancestors().skip(1).any(|it| left.contains_key(it));
        for (path, why) in left.iter().filter(|(path, _)| is_outermost(path)) {
            by_reason.entry(why).or_default().push(self.name_of(path));
        }
        let sentence = |(why, names): (&String, Vec<_>)| {
            format!("Left in the fork, because {why}: {}.", text::some_of(&names, MAX_NAMED))
        };
        by_reason.into_iter().map(sentence).collect()
    }

    /// Sentences. `undo` is the command that takes the apply back.
    pub fn outcome(&self, applied: &Applied, undo: &str) -> Vec<String> {
        let parts = counts(applied.files, "file", applied.commits);
        let signed = if applied.are_signed { ", signed" } else { "" };
        let mut lines =
            vec![match (parts.is_empty(), self.repositories.iter().all(|it| it.is_empty())) {
                (true, true) => "Nothing was applied.".to_owned(),
                (true, false) => {
                    format!("Applied the changes to git's state. `{undo}` takes that back.")
                }
                _ => format!("Applied {}{signed}. `{undo}` takes that back.", parts.join(" and ")),
            }];
        lines.extend(applied.notes.iter().cloned().chain(self.left(&applied.left)));
        let has_committed_derived = self.repositories.iter().any(|work| {
            let files = work.commits.iter().flat_map(|it| &it.files);
            let mut paths = files.map(|it| work.repository.work_tree.join(it));
            paths.any(|path| self.listing.derived.iter().any(|it| path.starts_with(it)))
        });
        if (!applied.left.is_empty() || has_committed_derived) && applied.commits > 0 {
            lines.push("What was left may differ from `HEAD`, so check `git status` before the next commit.".into());
        }
        if applied.has_git_settings {
            lines.push("The fork's changes to git's config and hooks stay there.".into());
        }
        if !applied.derived.is_empty() {
            let names: Vec<_> = applied.derived.iter().map(|it| self.name_of(it)).collect();
            lines.push(format!(
                "Dependency and build folders stay in the fork, so install or build to renew {}.",
                text::some_of(&names, 5)
            ));
        }
        lines
    }
}

impl Updated {
    pub fn has_conflicts(&self) -> bool {
        self.is_merging || !self.marked.is_empty() || !self.unmarked.is_empty()
    }

    /// For the user and the agent alike.
    pub fn describe(&self) -> String {
        let names = |paths: &std::collections::BTreeSet<PathBuf>| {
            text::some_of(
                &paths.iter().map(|path| name(&self.workspace, path)).collect::<Vec<_>>(),
                MAX_NAMED,
            )
        };
        if !self.has_news && !self.has_conflicts() {
            return "The fork has all of the project's changes already.".into();
        }
        let mut said = "The fork now has the project's newer changes.".to_owned();
        if !self.marked.is_empty() {
            said += &format!(" Resolve the conflict markers in {}.", names(&self.marked));
        }
        if !self.unmarked.is_empty() {
            said += &format!(
                " Both have changed {}, which cannot be merged. Check those, since an apply gives the project the fork's version.",
                names(&self.unmarked)
            );
        }
        if self.is_merging {
            said +=
                " Git is in the middle of a merge there, which `git add` and `git commit` finish.";
        }
        said
    }
}

fn name(workspace: &Path, path: &Path) -> String {
    let relative = path.strip_prefix(workspace).unwrap_or(path);
    code_span(&text::path(if relative.as_os_str().is_empty() { Path::new(".") } else { relative }))
}

fn counts(files: usize, kind: &str, commits: usize) -> Vec<String> {
    let count = |(count, what): (usize, &str)| match count {
        0 => None,
        1 => Some(format!("1 {what}")),
        _ => Some(format!("{count} {what}s")),
    };
    [(files, kind), (commits, "commit")].into_iter().filter_map(count).collect()
}
