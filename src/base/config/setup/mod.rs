//! What the user has set up for an agent on the host, in that agent's own files. This reads them
//! whole, credentials included. `launch/agents/setup/` decides what a box gets.

mod dialects;
mod layout;
mod prefix_rules;
mod rules;
pub mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use dialects::Anchors;
pub use dialects::has_gemini_condition;
pub use layout::{Dialect, LAYOUTS, Layout, fits, fits_any};
pub use rules::{Act, Effect, RuleFile, ruling};
use serde_json::Value;

use super::{Settings, Untrusted, digest, env_file};
use crate::base::error::Result;
use crate::base::host::files::{read_beneath, read_unless_link};
use crate::base::host::{BoxWritableDirs, ResolvedPath};
use crate::base::store::Store;
use crate::base::text;

/// Of the files that one pattern with a `*` names.
const MAX_FILES: usize = 64;

#[derive(Clone, Default, PartialEq)]
pub struct Setup {
    pub layout: Option<&'static Layout>,
    pub files: Vec<SetupFile>,
    /// The files that only the user could have written, laid over each other.
    pub trusted: Value,
    /// The variables that those files set.
    pub variables: BTreeMap<String, String>,
    pub rules: Vec<RuleFile>,
    /// The `rules` of the repository's files for Codex, which reads those files by itself. `None`
    /// stands for a file that boxgate cannot read whole.
    pub repositorys_rules: Vec<Option<Value>>,
    /// A file with a ban that boxgate cannot read. The agent must not start without that ban.
    pub unread_ban: Option<PathBuf>,
    /// The files and folders whose change may change any of this.
    pub watched: Vec<PathBuf>,
    /// What could not be read or believed, in plain text for the user.
    pub left_out: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct SetupFile {
    pub path: PathBuf,
    /// Where the box gets its copy: below `~` or `/etc`.
    pub in_box: Option<PathBuf>,
    pub value: Value,
    /// False if a box could have written the file, as in a repository of dotfiles.
    pub is_trusted: bool,
}

/// Shows no value, since any may be a key.
impl std::fmt::Debug for Setup {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_list().entries(self.files.iter().map(|file| &file.path)).finish()
    }
}

impl Setup {
    /// Reads the user's and the machine's files.
    pub fn load(
        layout: &'static Layout,
        home: &Path,
        workspace: Option<&Path>,
        box_writable: &BoxWritableDirs,
    ) -> Self {
        let mut setup = Self { layout: Some(layout), ..Self::default() };
        for place in &layout.files {
            let Some(pattern) = layout.locate(home, &place.at) else { continue };
            for path in setup.watch(pattern) {
                let Some((text, is_trusted)) = setup.read(&path, box_writable) else { continue };
                let Some(mut value) = setup.parse(&path, &text) else { continue };
                if let Some(profile) = value["profile"].as_str().map(|it| &value["profiles"][it])
                    && profile.is_object()
                {
                    let profile = profile.clone();
                    syntax::merge(&mut value, profile);
                }
                let same =
                    Path::new(&place.at).with_file_name(path.file_name().unwrap_or_default());
                let in_box = (!place.rules_only).then(|| place.to.clone().unwrap_or(same));
                if is_trusted {
                    syntax::merge(&mut setup.trusted, value.clone());
                }
                let source = path.parent().unwrap_or(home);
                let anchors = Anchors { home, workspace: workspace.unwrap_or(home), source };
                let rules = layout.dialect.rules(&value, &anchors);
                setup.rules.push(RuleFile { path: path.clone(), rules, may_allow: is_trusted });
                setup.files.push(SetupFile { path, in_box, value, is_trusted });
            }
        }
        if setup.has_only_managed_rules() {
            setup.rules.iter_mut().for_each(|file| file.may_allow &= file.path.starts_with("/etc"));
        }
        setup.read_variables(layout, home, box_writable);
        setup
    }

    /// A company can tell Claude to take allow rules from nobody else.
    fn has_only_managed_rules(&self) -> bool {
        self.trusted["allowManagedPermissionRulesOnly"] == true
    }

    fn read_variables(&mut self, layout: &Layout, home: &Path, box_writable: &BoxWritableDirs) {
        if layout.dialect == Dialect::Claude {
            let set = syntax::members(&self.trusted["env"]);
            self.variables.extend(set.map(|(name, value)| (name.clone(), syntax::as_text(value))));
        }
        if let Some(url) = self.trusted["openai_base_url"].as_str() {
            self.variables.insert("OPENAI_BASE_URL".into(), url.into());
        }
        let file = layout.variables_file.as_ref().and_then(|place| layout.locate(home, place));
        let Some(path) = file else { return };
        self.watched.push(path.clone());
        let Some((text, true)) = self.read(&path, box_writable) else { return };
        match env_file::parse(&text, &path, |_| None) {
            Ok(set) => self
                .variables
                .extend(set.into_iter().filter(|(name, _)| std::env::var_os(name).is_none())),
            Err(error) => self.leave_out(&path, error),
        }
    }

    /// The files that a pattern names, in the order of their names.
    fn watch(&mut self, pattern: PathBuf) -> Vec<PathBuf> {
        let name = pattern.file_name().unwrap_or_default().to_string_lossy();
        let mut paths = vec![pattern.clone()];
        if let Some(folder) = pattern.parent().filter(|_| name.contains('*')) {
            self.watched.push(folder.into());
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            let fitting = entries.filter(|it| fits(&name, &it.file_name().to_string_lossy()));
            paths = fitting.map(|entry| entry.path()).collect();
            paths.sort();
            if paths.len() > MAX_FILES {
                paths.truncate(MAX_FILES);
                self.leave_out(folder, format!("only the first {MAX_FILES} files are read"));
            }
        }
        self.watched.extend(paths.iter().cloned());
        paths
    }

    /// Returns the file's text, and whether only the user could have written it.
    fn read(&mut self, path: &Path, box_writable: &BoxWritableDirs) -> Option<(String, bool)> {
        let resolved = path.exists().then(|| ResolvedPath::of(path))??;
        if resolved.links.iter().any(|(link, _)| box_writable.holds(link)) {
            self.leave_out(path, "a box could have made a link on the way to it; use a copy");
            return None;
        }
        let text =
            read_unless_link(&resolved.end).map_err(|error| self.leave_out(path, error.what));
        let is_trusted = !box_writable.holds(&resolved.end);
        if !is_trusted {
            self.left_out.push(format!(
                "{} lies in a project that a box could write, so its allow rules, mode, keys, providers, \
                 MCP servers and the files that it names are left out; keep it outside your projects",
                text::path(path)
            ));
        }
        Some((text.ok()??, is_trusted))
    }

    fn parse(&mut self, path: &Path, text: &str) -> Option<Value> {
        let value = syntax::parse(path, text).map_err(|why| self.leave_out(path, why)).ok()?;
        if value["has_unread_ban"] == true {
            self.unread_ban = Some(path.into());
        } else if value["is_partial"] == true {
            self.left_out.push(format!(
                "{} computes something, so only its literal bans and questions apply",
                text::path(path)
            ));
        }
        Some(value)
    }

    fn leave_out(&mut self, path: &Path, why: impl std::fmt::Display) {
        self.left_out.push(format!("the settings in {} do not apply: {why}", text::path(path)));
    }

    pub fn first_mode(&self) -> Option<String> {
        self.layout?.dialect.first_mode(&self.trusted)
    }
}

impl Settings {
    /// Adds the rules of the repository's files for one agent. Trust is recorded for each file's
    /// rules, apart from the trust in `.boxgate`, so that a change to one does not end the other.
    pub fn add_project_rules(&mut self, layout: &Layout, home: &Path, store: &Store) -> Result<()> {
        let Some(root) = self.workspace.clone() else { return Ok(()) };
        let anchors = Anchors { home, workspace: &root, source: &root };
        for pattern in &layout.project_files {
            for path in self.setup.watch(root.join(pattern)) {
                let name = path.strip_prefix(&root).unwrap_or(&path);
                let text =
                    read_beneath(&root, name).map_err(|it| self.setup.leave_out(&path, it.what));
                let value = text.ok().flatten().and_then(|text| self.setup.parse(&path, &text));
                if layout.dialect == Dialect::Codex {
                    let whole = value.as_ref().filter(|it| it["is_partial"] == false);
                    self.setup.repositorys_rules.push(whole.map(|it| it["rules"].clone()));
                }
                let Some(value) = value else { continue };
                let rules = layout.dialect.rules(&value, &anchors);
                let allowing = rules.iter().filter(|rule| rule.effect == Effect::Allow);
                let mut allowed: Vec<_> = allowing.map(|rule| rule.written.as_str()).collect();
                allowed.dedup();
                // The other rules count too, since they may be exceptions to those that allow.
                let all: Vec<_> = rules.iter().map(|it| (it.effect as u8, &it.written)).collect();
                let digest = digest(serde_json::json!(all).to_string().as_bytes());
                let needs_trust = !allowed.is_empty() && !self.setup.has_only_managed_rules();
                let may_allow = needs_trust && store.is_trusted(&root.join(name), &digest)?;
                if needs_trust && !may_allow {
                    let Untrusted { digests, widenings } = self.untrusted.get_or_insert_default();
                    digests.push((path.clone(), digest));
                    let (name, allowed) = (name.display(), allowed.join(", "));
                    widenings.push(text::one_line(&format!("allow unasked, by {name}: {allowed}")));
                }
                self.setup.rules.push(RuleFile { path, rules, may_allow });
            }
        }
        Ok(())
    }
}

/// Takes back the trust in a project's settings and rules. Returns whether it had any.
pub fn distrust(store: &Store, root: &Path) -> Result<bool> {
    let patterns = LAYOUTS.values().flat_map(|layout| &layout.project_files);
    let files = patterns.flat_map(|pattern| Setup::default().watch(root.join(pattern)));
    files.chain([root.into()]).try_fold(false, |had, path| Ok(store.distrust(&path)? || had))
}
