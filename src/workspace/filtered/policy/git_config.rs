//! Which keys of git's config the box may set.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;

use super::{Entry, Policy, descend};
use crate::base::host::git::Config;
use crate::workspace::Access;
use crate::workspace::git::config;
use crate::workspace::survey::Found;

/// The keys that the box may set freely, as `section.variable`. A subsection between them does not
/// count.
const HARMLESS: &str = "
    core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase
    core.precomposeunicode core.symlinks core.autocrlf core.eol core.safecrlf core.whitespace
    core.sparsecheckout core.sparsecheckoutcone core.quotepath core.abbrev index.sparse
    extensions.objectformat extensions.refstorage extensions.worktreeconfig
    user.name user.email init.defaultbranch merge.ff merge.conflictstyle pull.rebase pull.ff
    remote.fetch remote.tagopt branch.merge branch.rebase submodule.active submodule.branch";

pub fn is_config(name: &OsStr) -> bool {
    name == "config" || name == "config.worktree"
}

#[derive(Debug, PartialEq)]
pub enum Key {
    Harmless,
    /// Where the host fetches from, and sends its credentials.
    Address,
    WorkTree,
    Refused,
}

pub fn classify(key: &str, values: &[&str]) -> Key {
    let (Some((section, _)), Some((_, variable))) = (key.split_once('.'), key.rsplit_once('.'))
    else {
        return Key::Refused;
    };
    let all = |is_fine: fn(&str) -> bool, kind| {
        if values.iter().all(|value| is_fine(value)) { kind } else { Key::Refused }
    };
    match format!("{section}.{variable}").as_str() {
        _ if values.iter().any(|value| value.starts_with('-')) => Key::Refused,
        "remote.url" | "submodule.url" => all(is_plain_address, Key::Address),
        // Git also accepts a URL in place of the remote's name.
        "branch.remote" | "branch.pushremote" => {
            all(|name| !name.contains([':', '/']), Key::Harmless)
        }
        "core.worktree" => Key::WorkTree,
        name if HARMLESS.split_whitespace().any(|known| known == name) => Key::Harmless,
        _ => Key::Refused,
    }
}

/// For any other scheme, and for `name::address`, git runs the program `git-remote-name`.
fn is_plain_address(address: &str) -> bool {
    match address.split_once("://") {
        Some((scheme, _)) => ["https", "http", "ssh", "git", "file"].contains(&scheme),
        None => !address.contains("::"),
    }
}

pub fn by_key(config: &Config) -> BTreeMap<&str, Vec<&str>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for (key, value) in config {
        keys.entry(key.as_str()).or_default().push(value.as_str());
    }
    keys
}

/// Whether the real config, `whole`, already has these values. A credential never counts, or the box
/// could test its guesses.
pub fn is_already_set(whole: &BTreeMap<&str, Vec<&str>>, key: &str, values: &[&str]) -> bool {
    whole.get(key).is_some_and(|real| real == values) && !holds_credential(key, values)
}

/// Git renames or removes the whole section of a branch or a submodule, with whatever keys other
/// programs have added to it. That gives the host's git nothing new to obey.
pub fn follows_its_section(shown: &BTreeMap<&str, Vec<&str>>, key: &str, values: &[&str]) -> bool {
    let Some(key) = config::Key::parse(key).filter(|key| key.subsection.is_some()) else {
        return false;
    };
    let is_of_a_branch = |(other, its_values): (&&str, &Vec<&str>)| {
        let is_alike = |it: config::Key| (it.section, it.variable) == ("branch", key.variable);
        its_values == values && config::Key::parse(other).is_some_and(is_alike)
    };
    match key.section {
        "branch" if values.is_empty() => true,
        // The copy of an address lacks its login, and must not replace the real one.
        "branch" => !key.variable.ends_with("remote") && shown.iter().any(is_of_a_branch),
        "submodule" => values.is_empty(),
        _ => false,
    }
}

fn holds_credential(key: &str, values: &[&str]) -> bool {
    config::Key::parse(key).is_none_or(|key| values.iter().any(|it| key.holds_credential(it)))
}

pub fn is_harmless_for_new_repository(config: &Config) -> bool {
    by_key(config)
        .iter()
        .all(|(key, values)| matches!(classify(key, values), Key::Harmless | Key::Address))
}

impl Policy {
    /// Whether the entry is a git config of which the box gets a harmless copy.
    pub fn is_git_config(&self, entry: &Entry) -> bool {
        let is_included = || {
            let found = self.trees[entry.tree].survey.found.get(&entry.path);
            matches!(found, Some(Found::File { copy: Some(_), .. }))
        };
        entry.access() == Access::ReadOnly
            && !entry.lineage.is_revealed()
            && (entry.is_in_git_directory && is_config(entry.name()) || is_included())
    }

    /// Whether the box may give `key` these values in the config at `path`. `is_own` says that the
    /// box made this config, and `is_new` that the config lacks the key.
    pub fn admit_config_key(
        &mut self,
        path: &Path,
        key: &str,
        values: &[&str],
        is_own: bool,
        is_new: bool,
    ) -> bool {
        match classify(key, values) {
            Key::Harmless => true,
            // An editor fetches the user's remotes unasked, with the user's logins and past the
            // gate.
            Key::Address => {
                let remote = (path.to_owned(), key.to_owned());
                let is_init_or_deinit =
                    key.starts_with("submodule.") && (values.is_empty() || is_new);
                let is_allowed = is_own || is_init_or_deinit || self.own_remotes.contains(&remote);
                if is_allowed {
                    self.own_remotes.insert(remote);
                }
                is_allowed
            }
            Key::WorkTree => {
                values.iter().all(|value| self.may_be_submodule_work_tree(path, value))
            }
            Key::Refused => false,
        }
    }

    /// The host's git writes a checkout to `core.worktree`, so that must be an ordinary folder.
    fn may_be_submodule_work_tree(&self, config: &Path, value: &str) -> bool {
        let git_directory = config.parent().unwrap_or(config);
        let Some(work_tree) = descend(git_directory, value.as_ref()) else { return false };
        let is_ordinary = |tree: usize| {
            let lineage = self.trees[tree].survey.rules.lineage(&work_tree, true);
            self.trees[tree].writable
                && lineage.access() == Access::Visible
                && !lineage.in_git_storage
        };
        git_directory.iter().any(|part| part == "modules")
            && self.tree_at(&work_tree).is_ok_and(is_ordinary)
            && self.stat_path(&work_tree).is_some_and(|stat| stat.is_directory())
    }
}
