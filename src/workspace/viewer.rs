//! Reads the host's trees and their rules, and makes the view that one box gets.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use super::box_written::BoxWritten;
use super::fork_tree::ForkTree;
use super::git::directories::Outside;
use super::locate::{WorkspaceRoots, mountable};
use super::rules::patterns::Patterns;
use super::rules::{Fact, Rules};
use super::survey::walk::read_ignore_file;
use super::survey::{Survey, Surveyor};
use super::view::{Role, Tree, View};
use super::view_kind::ViewKind;
use crate::base::config::{Directories, PROJECT_FILE, PathRules, Project, Settings};
use crate::base::error::Result;
use crate::base::host::files::read_own;
use crate::base::host::git::{Config, Git, GitSettings};
use crate::base::host::{BoxWritableDirs, ResolvedPath};
use crate::base::store::Withheld;
use crate::secrets::names::IGNORE_FILES;

/// Makes views. That blocks, but uses no store, so it can run on any thread.
#[derive(Clone)]
pub struct Viewer {
    pub kind: ViewKind,
    pub directories: Directories,
    pub settings: Arc<Settings>,
    pub git: Git,
    /// Read once, for the first workspace that is looked at.
    pub git_settings: Arc<OnceLock<GitSettings>>,
    pub box_writable: BoxWritableDirs,
    /// The paths that stay hidden on earlier evidence. Each survey updates them.
    pub withheld: BTreeMap<PathBuf, Withheld>,
    pub box_written: BoxWritten,
}

impl Viewer {
    /// Starts the git that `look` waits for, so that the caller can do other work meanwhile.
    pub fn prepare(&self, place: Option<&WorkspaceRoots>) {
        let (git, config) = (self.git.clone(), self.git_settings.clone());
        let folder = folder_of(place).to_owned();
        // If there is no thread to be had, `look` runs git itself.
        _ = std::thread::Builder::new()
            .spawn(move || _ = config.get_or_init(|| git.settings(&folder)));
    }

    pub fn git_settings(&self, place: Option<&WorkspaceRoots>) -> &GitSettings {
        self.git_settings.get_or_init(|| self.git.settings(folder_of(place)))
    }

    pub fn look(
        &mut self,
        place: Option<&WorkspaceRoots>,
        companions: &[PathBuf],
        writable: bool,
    ) -> Result<View> {
        self.fill_in(View::default(), place, companions, writable)
    }

    fn fill_in(
        &mut self,
        mut view: View,
        place: Option<&WorkspaceRoots>,
        companions: &[PathBuf],
        writable: bool,
    ) -> Result<View> {
        self.git_settings(place);
        for companion in self.settings.companions.iter().chain(companions) {
            match mountable(companion, &self.directories, &self.box_writable) {
                Ok(resolved) => _ = view.roots.insert(resolved.end, (Role::Companion, None)),
                Err(error) => {
                    view.warnings.push(format!("a companion folder is left out: {}", error.what))
                }
            }
        }
        let extra = place.iter().flat_map(|place| &place.extra).map(|root| (root, Role::Extra));
        for (root, role) in extra.chain(place.map(|place| (&place.root, Role::Workspace))) {
            view.roots.retain(|other, (it, _)| *it != Role::Companion || !other.starts_with(root));
            let outside = Outside::of(root, &self.git, &self.box_writable);
            let outside = outside.map_err(|warning| view.warnings.push(warning)).ok().flatten();
            if let Some(outside) = &outside {
                view.roots.insert(outside.common.clone(), (Role::GitDirectory, None));
            }
            view.roots.insert(root.clone(), (role, outside));
        }
        match self.kind {
            ViewKind::Mounts => self.survey(view, writable),
            ViewKind::Filtered => self.read_rules_only(view, writable),
        }
    }

    /// The rules of a box in a fork, with a survey from which the fork can be made. It changes nothing.
    pub fn look_for_fork(
        &mut self,
        place: &WorkspaceRoots,
        companions: &[PathBuf],
        writable: bool,
    ) -> Result<View> {
        let kind = std::mem::replace(&mut self.kind, ViewKind::Mounts);
        let empty = View { fork_kind: Some(kind), ..View::default() };
        let view = self.fill_in(empty, Some(place), companions, false);
        self.kind = kind;
        let mut view = view?;
        view.trees.iter_mut().for_each(|tree| tree.writable = writable && tree.is_forked());
        Ok(view)
    }

    /// The filtered view that serves a fork's copies in the place of the trees of `project`.
    pub fn serve_fork(&self, project: &View, fork: ForkTree) -> Result<View> {
        let on_disk = |(root, (role, outside)): (&PathBuf, &(Role, Option<Outside>))| match role
            .is_forked()
        {
            true => (fork.on_disk(root), (*role, None)),
            false => (root.clone(), (*role, outside.clone())),
        };
        let roots = project.roots.iter().map(on_disk).collect();
        let (stops, link_check) = (project.stops.clone(), project.link_check.clone());
        let view = View { roots, stops, link_check, fork: Some(fork.into()), ..View::default() };
        self.read_rules_only(view, project.trees.iter().any(|tree| tree.writable))
    }

    /// Reads the rules and lists no directory, so it takes the same time for any tree.
    fn read_rules_only(&self, mut view: View, writable: bool) -> Result<View> {
        for (root, (role, _)) in &view.roots {
            if let Some(tree) = fork_tree(&view, root, *role, writable) {
                view.trees.push(tree);
                continue;
            }
            // A broken ignore file should refuse the launch now, and not stop the box once it runs.
            for name in IGNORE_FILES.into_iter().filter(|name| !root.join(name).is_dir()) {
                read_ignore_file(root, &root.join(name))?;
            }
            let survey = Survey::new(self.rules(root, *role)?);
            let writable = writable && *role != Role::Companion && view.fork.is_none();
            view.trees.push(Tree { role: *role, writable, survey, read_at: SystemTime::now() });
        }
        Ok(View { published: Some(Arc::default()), ..view })
    }

    /// Fills in the trees of a view that has only its roots.
    pub(super) fn survey(&mut self, mut view: View, writable: bool) -> Result<View> {
        let (roots, read_at) = (view.roots.clone(), SystemTime::now());
        let users = &self.git_settings(None).users.clone();
        for (root, (role, outside)) in &roots {
            if let Some(tree) = fork_tree(&view, root, *role, writable) {
                view.trees.push(tree);
                continue;
            }
            let is_nested = |other: &&PathBuf| other.starts_with(root) && *other != root;
            let nested: Vec<_> = roots.keys().filter(is_nested).cloned().collect();
            let writable = writable && *role != Role::Companion && view.fork.is_none();
            let rules = self.rules(root, *role)?;
            let key = "core.attributesfile";
            let users_attributes = users_git_file(users, &self.directories, key, "attributes");
            let surveyor = Surveyor {
                survey: Survey { box_written: self.box_written.clone(), ..Survey::new(rules) },
                git: &self.git,
                users_config: users,
                users_attributes: &users_attributes,
                home: &self.directories.home,
                nested: &nested,
                outside_git: outside.as_ref(),
                withheld: &mut self.withheld,
                // A survey may create files for covers to be mounted on, which only mounts need.
                writable: writable && self.kind == ViewKind::Mounts,
                follow_ups: Default::default(),
                indexes: Default::default(),
                needs_decoys: self.kind == ViewKind::Mounts,
                seeks_cloned_packages: self.kind == ViewKind::Mounts
                    && !(view.fork_kind.is_some() && role.is_forked()),
            };
            let mut survey = surveyor.run()?;
            view.warnings.append(&mut survey.warnings);
            view.trees.push(Tree { role: *role, writable, survey, read_at });
        }
        Ok(view)
    }

    fn rules(&self, root: &Path, role: Role) -> Result<Rules> {
        let mut rules = Rules::new(root);
        rules.box_storage = self.directories.box_storage().into();
        if role == Role::GitDirectory {
            rules.is_git_storage = true;
            rules.git_directories.insert(root.to_owned());
            return Ok(rules);
        }
        for file in &self.settings.paths {
            let is_foreign = role != Role::Workspace && file.is_from_project;
            rules.add_settings(root, &if is_foreign { narrowing(file) } else { file.clone() })?;
        }
        // The narrowing rules also apply from each earlier workspace above this one, because a box
        // could make a subfolder look like a work tree of its own.
        for earlier in self.box_writable.0.iter().filter(|it| root.starts_with(it) && *it != root) {
            for file in &self.settings.paths {
                rules.add_settings(earlier, &narrowing(file))?;
            }
        }
        for directory in root.ancestors().filter(|it| *it != root || role != Role::Workspace) {
            let file = directory.join(PROJECT_FILE);
            if file.exists()
                && let Some(project) = Project::load(directory)?
            {
                let (hide, protect) = (project.file.workspace.hide, project.file.workspace.protect);
                let paths = PathRules { file, hide, protect, ..PathRules::default() };
                rules.add_settings(directory, &paths)?;
            }
            let ignore_files = IGNORE_FILES.map(|name| directory.join(name));
            for file in ignore_files.iter().filter(|file| directory != root && file.exists()) {
                let patterns = match self.box_writable.holds(file) {
                    true => read_ignore_file(directory, file),
                    false => Patterns::from_ignore_file(file, &read_own(file)?.unwrap_or_default()),
                };
                rules.add_ignored(directory, Arc::new(patterns?));
            }
        }
        let settings_file = self.directories.settings_file();
        let env_files = self.settings.env_files.iter().map(PathBuf::as_path);
        let own = self.directories.own().into_iter().chain([&*settings_file]).chain(env_files);
        for path in own.filter_map(ResolvedPath::of).filter(|it| it.end.starts_with(root)) {
            let why = "built in: boxgate's own settings, keys and records";
            rules.facts.insert(path.end, Fact::Secret(why.into()));
        }
        Ok(rules)
    }
}

/// The file that `key` names in the user's git config, or else the one that git looks for.
pub fn users_git_file(users: &Config, directories: &Directories, key: &str, name: &str) -> PathBuf {
    match users.iter().rfind(|(known, _)| known == key) {
        Some((_, path)) => directories.expand(Path::new(path), &directories.home),
        None => directories.config_home.join("git").join(name),
    }
}

/// A fork's copy has no rules to read, and nothing for a survey to find.
fn fork_tree(view: &View, root: &Path, role: Role, writable: bool) -> Option<Tree> {
    let mut rules = Rules::new(root);
    rules.fork = Some(view.fork.clone().filter(|_| role.is_forked())?);
    Some(Tree { role, writable, survey: Survey::new(rules), read_at: SystemTime::now() })
}

fn folder_of(place: Option<&WorkspaceRoots>) -> &Path {
    place.map_or(Path::new("/"), |place| &place.root)
}

fn narrowing(rules: &PathRules) -> PathRules {
    let (reveal, reveal_blobs, reveal_values, unprotect) = Default::default();
    PathRules { reveal, reveal_blobs, reveal_values, unprotect, ..rules.clone() }
}
