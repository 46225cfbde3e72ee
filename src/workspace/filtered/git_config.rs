//! Git in the box edits a harmless copy of its config. What it changed is carried over to the real
//! one, if every changed key runs nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::admission::descend;
use super::disk::{self, Stat};
use super::judging::{Directory, Entry};
use super::state::{Outcome, State};
use crate::base::host::files::file_holding;
use crate::base::host::git::Config;
use crate::workspace::{Access, Action};

const MAX_CONFIG_BYTES: usize = 1 << 20;
/// Each costs a run of git.
const MAX_CHANGED_VALUES: usize = 200;
/// The rules hide this name, as they do git's own drafts.
const DRAFT: &str = "config.boxgate.lock";

/// `section.variable`. A subsection between them does not count.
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
        // It could also be a URL.
        "branch.remote" => all(|name| !name.contains([':', '/']), Key::Harmless),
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

fn by_key(config: &Config) -> BTreeMap<&str, Vec<&str>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    config
        .iter()
        .for_each(|(key, value)| keys.entry(key.as_str()).or_default().push(value.as_str()));
    keys
}

impl State {
    /// In place of the rename of `config.lock` to `config`. The real one is a new file, to which
    /// the box holds no descriptor.
    pub fn commit_config(
        &mut self,
        directory: &Directory,
        draft: &Entry,
        name: &OsStr,
    ) -> Outcome<()> {
        let (path, present) = (directory.place.path.join(name), self.find(directory, name)?);
        let real = match &present {
            Some(entry) if entry.stat.is_file() => {
                disk::read(&directory.opened, name, MAX_CONFIG_BYTES)?
            }
            Some(_) => return Err(Errno::ROFS.into()),
            None => Vec::new(),
        };
        let parse = |text: &[u8]| self.git.config_from(file_holding(text)?);
        let wanted =
            self.made.contents(draft.stat.identity).filter(|text| text.len() <= MAX_CONFIG_BYTES);
        let wanted = parse(wanted.ok_or(Errno::ROFS)?)?;
        let whole = parse(&real)?;
        let shown = match self.lineage_in(&directory.place, &path, false).1.is_revealed() {
            true => whole.clone(),
            false => parse(&self.trees[directory.place.tree].survey.copy_of_config(&path, &whole))?,
        };
        let (wanted, shown, whole) = (by_key(&wanted), by_key(&shown), by_key(&whole));
        let keys: BTreeSet<_> = wanted.keys().chain(shown.keys()).copied().collect();
        let changed = keys.into_iter().filter(|key| wanted.get(key) != shown.get(key));
        let changed: Vec<_> =
            changed.map(|key| (key, wanted.get(key).cloned().unwrap_or_default())).collect();
        if changed.iter().map(|(_, values)| values.len().max(1)).sum::<usize>() > MAX_CHANGED_VALUES
        {
            return Err(Errno::ROFS.into());
        }

        let is_own = present.as_ref().is_none_or(|entry| entry.is_own);
        for (key, values) in &changed {
            let remote = (path.clone(), key.to_string());
            // An editor fetches the user's remotes unasked, with the user's logins and past the gate.
            let is_init_or_deinit =
                key.starts_with("submodule.") && (values.is_empty() || !whole.contains_key(key));
            match classify(key, values) {
                Key::Harmless => {}
                Key::Address
                    if is_own || is_init_or_deinit || self.own_remotes.contains(&remote) =>
                {
                    self.own_remotes.insert(remote);
                }
                Key::WorkTree
                    if values.iter().all(|value| self.is_submodules_place(&path, value)) => {}
                _ => return Err(Errno::ROFS.into()),
            }
        }

        let edited = if changed.is_empty() { real } else { self.edit_config(&real, &changed)? };
        let mode = present.as_ref().map_or(draft.stat.mode, |entry| entry.stat.mode);
        let own_draft = directory.place.path.join(DRAFT);
        let stat =
            self.recorded(Action::Replace(&own_draft), |_| write_draft(directory, &edited, mode))?;
        self.recorded(Action::Rename { from: &own_draft, to: &path }, |_| {
            Ok(rustix::fs::renameat(&directory.opened, DRAFT, &directory.opened, name)?)
        })?;
        self.unlink(directory, draft, AtFlags::empty())?;

        present.iter().for_each(|entry| self.made.remove(entry.stat.identity));
        self.release_name(directory.number, draft);
        self.nodes.detach(directory.number, name);
        if is_own {
            self.made.add(stat.identity, None);
        }
        let number = directory.number;
        self.hear_own(&[(number, name), (number, draft.name()), (number, DRAFT.as_ref())], None);
        Ok(())
    }

    fn edit_config(&self, config: &[u8], changed: &[(&str, Vec<&str>)]) -> Outcome<Vec<u8>> {
        // These threads have no umask.
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let workshop = tempfile::Builder::new().permissions(private).tempdir()?;
        let edited = workshop.path().join("config");
        std::fs::write(&edited, config)?;
        changed.iter().try_for_each(|(key, values)| self.git.set_config(&edited, key, values))?;
        Ok(std::fs::read(edited)?)
    }

    /// For a directory that is about to become a repository.
    pub fn admit_whole_config(&self, path: &Path) -> Outcome<()> {
        let config = self.git.config_in(path).map_err(|_| Errno::ROFS)?;
        let is_harmless = |(key, values): (&&str, &Vec<&str>)| {
            matches!(classify(key, values), Key::Harmless | Key::Address)
        };
        if by_key(&config).iter().all(is_harmless) { Ok(()) } else { Err(Errno::ROFS.into()) }
    }

    /// The host's git writes a checkout there, so it must be an ordinary folder of the same tree.
    fn is_submodules_place(&self, config: &Path, value: &str) -> bool {
        let git_directory = config.parent().unwrap_or(config);
        let Some(place) = descend(git_directory, value.as_ref()) else { return false };
        let is_ordinary = |tree: usize| {
            let lineage = self.trees[tree].survey.rules.lineage(&place, true);
            self.trees[tree].writable
                && lineage.access() == Access::Visible
                && !lineage.in_git_storage
        };
        git_directory.iter().any(|part| part == "modules")
            && self.tree_at(&place).is_ok_and(is_ordinary)
            && self.stat_path(&place).is_some_and(|stat| stat.is_directory())
    }
}

fn write_draft(directory: &Directory, contents: &[u8], mode: u32) -> Outcome<Stat> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    _ = rustix::fs::unlinkat(&directory.opened, DRAFT, AtFlags::empty());
    let mode = Mode::from_raw_mode(mode & 0o666);
    let mut file = File::from(rustix::fs::openat(&directory.opened, DRAFT, flags, mode)?);
    file.write_all(contents)?;
    Ok(Stat::of(file)?)
}
