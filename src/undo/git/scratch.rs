//! A throwaway repository that shares a real one's objects. Git is safe to run in it whatever the
//! box has done to the real one, because it finds no config, hook or filter there.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use crate::base::host::git::Git;
use crate::undo::disk::{self, unless_missing};
use crate::workspace::common_of_worktree;

pub struct Scratch<'a> {
    git: &'a Git,
    work_tree: tempfile::TempDir,
    /// A partial clone lacks objects by design.
    is_partial: bool,
}

impl<'a> Scratch<'a> {
    /// `folder` should be a record's folder, so that pruning removes what a kill leaves behind.
    pub fn new(git: &'a Git, git_directory: &Path, folder: &Path) -> io::Result<Self> {
        let work_tree = tempfile::TempDir::with_prefix_in("git-", folder)?;
        let own = work_tree.path().join(".git");
        let common = common_of_worktree(git_directory).unwrap_or(git_directory);
        fs::create_dir_all(own.join("refs"))?;
        fs::write(own.join("HEAD"), "ref: refs/heads/main\n")?;
        let config = git.config_in(&common.join("config")).unwrap_or_default();
        if config.iter().any(|(key, value)| key == "extensions.objectformat" && value == "sha256") {
            let config =
                "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n";
            fs::write(own.join("config"), config)?;
        }
        match crate::base::host::walk::open(&common.join("objects")) {
            Ok(_) => symlink(common.join("objects"), own.join("objects"))?,
            Err(_) => fs::create_dir(own.join("objects"))?,
        }
        for name in disk::list(git_directory).unwrap_or_default() {
            if name.as_encoded_bytes().starts_with(b"sharedindex.") {
                let bytes = disk::read(&git_directory.join(&name)).unwrap_or_default();
                fs::write(own.join(name), bytes)?;
            }
        }
        let is_partial = config.iter().any(|(key, _)| key.ends_with(".promisor"));
        Ok(Self { git, work_tree, is_partial })
    }

    pub fn run(&self, arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        self.git.run_in_scratch(self.work_tree.path(), arguments, input)
    }

    pub fn set_index(&self, bytes: Option<&[u8]>) -> io::Result<()> {
        let index = self.work_tree.path().join(".git/index");
        match bytes {
            Some(bytes) => fs::write(index, bytes),
            None => unless_missing(fs::remove_file(index)).map(drop),
        }
    }

    pub fn index(&self) -> io::Result<Vec<u8>> {
        fs::read(self.work_tree.path().join(".git/index"))
    }

    /// Those of `objects` that the repository should have, and does not.
    pub fn missing<'o>(
        &self,
        objects: impl Iterator<Item = &'o str>,
    ) -> io::Result<BTreeSet<String>> {
        let objects: BTreeSet<_> = objects.filter(|name| super::is_object_name(name)).collect();
        if objects.is_empty() || self.is_partial {
            return Ok(BTreeSet::new());
        }
        let asked: String = objects.iter().flat_map(|name| [name, "\n"]).collect();
        let answers = self.run(&["cat-file", "--batch-check"], asked.as_bytes())?;
        let answers = String::from_utf8_lossy(&answers);
        let missing = answers.lines().filter_map(|line| line.strip_suffix(" missing"));
        Ok(missing.map(Into::into).collect())
    }

    pub fn lacks_parent(&self, commit: &str) -> bool {
        let read = || self.run(&["cat-file", "commit", commit], b"").ok();
        let text = super::is_object_name(commit).then(read).flatten().unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let headers = text.lines().take_while(|line| !line.is_empty());
        let parents = headers.filter_map(|it| it.strip_prefix("parent "));
        self.missing(parents).is_ok_and(|missing| !missing.is_empty())
    }

    /// Whether the history of `new` holds `old`.
    pub fn is_ancestor(&self, old: &str, new: &str) -> bool {
        super::is_object_name(old)
            && super::is_object_name(new)
            && self.run(&["merge-base", "--is-ancestor", old, new], b"").is_ok()
    }
}
