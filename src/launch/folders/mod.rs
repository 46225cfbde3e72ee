//! Offers the user the folders that a project needs outside itself, such as a path dependency.
//! Only the user's answer makes one a companion folder, which the next box then has.

mod manifests;
mod scan;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub use scan::Scan;

use crate::base::stops::Stop;
use crate::gate::{Actor, Asker, BoxContext, Decision, Gate, MAX_LISTED, Request};
use crate::workspace::{self, Access};

/// Past this, the scans are forgotten, and made again when they are needed.
const MAX_KEPT_SCANS: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub struct Needed {
    pub folder: PathBuf,
    /// `None` if a command names the folder.
    pub named_in: Option<PathBuf>,
}

#[derive(Default)]
pub struct NeededFolders {
    /// By the folder that each began in.
    scans: RefCell<BTreeMap<PathBuf, Scan>>,
    /// Each workspace and folder that was refused, and so is not offered again.
    refused: RefCell<BTreeSet<(Option<PathBuf>, PathBuf)>>,
}

impl From<Needed> for Stop {
    fn from(Needed { folder, named_in }: Needed) -> Self {
        Self::MissingFolder { folder, named_in }
    }
}

impl NeededFolders {
    /// Takes a scan that was made ahead, on another thread.
    pub fn keep(&self, scan: Scan) {
        let mut scans = self.scans.borrow_mut();
        if scans.len() >= MAX_KEPT_SCANS {
            scans.clear();
        }
        scans.insert(scan.start.clone(), scan);
    }

    fn named_from(&self, start: &Path) -> Vec<Needed> {
        if !self.scans.borrow().get(start).is_some_and(Scan::is_current) {
            self.keep(Scan::of(start.to_owned()));
        }
        self.scans.borrow()[start].found.clone()
    }

    /// The folders that the box lacks and may be given, for work in `directory`. `command` is a shell
    /// line that is about to run there, or empty.
    pub fn missing(&self, context: &BoxContext, directory: &Path, command: &str) -> Vec<Needed> {
        let mut starts = context.view.project_roots();
        if !starts.iter().any(|root| root == directory) {
            let directory = context.view.resolve(directory);
            starts.extend(context.view.tree_of(&directory).is_some().then_some(directory));
        }
        let mut named: Vec<_> = starts.iter().flat_map(|start| self.named_from(start)).collect();
        for needed in Self::missing_for_command(context, directory, command) {
            let further = self.named_from(&needed.folder);
            named.extend([needed].into_iter().chain(further));
        }
        offerable(context, named)
    }

    /// As `missing`, but reads no manifest.
    pub fn missing_for_command(context: &BoxContext, directory: &Path, line: &str) -> Vec<Needed> {
        let folders = scan::named_by_command(line, directory).into_iter();
        offerable(context, folders.map(|folder| Needed { folder, named_in: None }).collect())
    }

    /// Asks about these folders in one dialog, but for those that were refused before. `None` if that
    /// leaves none.
    pub async fn offer(
        &self,
        gate: &Gate,
        actor: &Actor<'_>,
        needed: &[Needed],
        asker: &dyn Asker,
    ) -> Option<Decision> {
        let key = |needed: &Needed| (actor.context.workspace.clone(), needed.folder.clone());
        let open = needed.iter().filter(|it| !self.refused.borrow().contains(&key(it)));
        let open: Vec<_> = open.take(MAX_LISTED).collect();
        if open.is_empty() {
            return None;
        }
        let folders = open.iter().map(|it| (it.folder.clone(), it.named_in.clone()));
        let decision = gate.decide(actor, &Request::folders(folders.collect()), asker).await;
        if matches!(decision, Decision::Denied(_)) {
            self.refused.borrow_mut().extend(open.into_iter().map(key));
        }
        Some(decision)
    }
}

/// Keeps what may be offered, and no folder that lies in another.
fn offerable(context: &BoxContext, named: Vec<Needed>) -> Vec<Needed> {
    let is_hidden = |file: &Path| {
        context.view.decide(file, false).is_some_and(|it| it.access == Access::Hidden)
    };
    let mut folders = BTreeMap::new();
    for Needed { folder, named_in } in named {
        if context.view.tree_of(&folder).is_none()
            && !named_in.as_deref().is_some_and(is_hidden)
            && let Some(folder) = folder_to_offer(context, &folder)
        {
            let near = |file: PathBuf| {
                let relative = context.workspace.as_ref().and_then(|it| file.strip_prefix(it).ok());
                relative.unwrap_or(&file).to_owned()
            };
            folders.entry(folder).or_insert(named_in.map(near));
        }
    }
    let mut needed: Vec<_> =
        folders.into_iter().map(|(folder, named_in)| Needed { folder, named_in }).collect();
    needed.dedup_by(|inner, outer| inner.folder.starts_with(&outer.folder));
    needed
}

/// The whole work tree around the folder, where that is safe: a package often inherits settings or
/// dependencies from the top of its repository. A folder around the project is never offered.
fn folder_to_offer(context: &BoxContext, named: &Path) -> Option<PathBuf> {
    // No box gets a `.git` by itself, since the rules for it come from its work tree.
    let named: PathBuf = named.iter().take_while(|name| *name != ".git").collect();
    let top =
        workspace::locate(&named, &[], &context.directories, &context.box_writable).ok()?.root;
    let holds_project =
        |it: &Path| context.workspace.as_ref().is_some_and(|root| root.starts_with(it));
    let is_safe =
        |it: &PathBuf| it.to_str().is_some() && !holds_project(it) && context.may_offer(it, it);
    is_safe(&named).then(|| Some(top).filter(is_safe).unwrap_or(named))
}
