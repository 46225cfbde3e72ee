//! One account's directory.
//!
//! ```text
//! accounts/AGENT/ACCOUNT/
//!   record.json     the user's name and the login's variables; replaced by each login
//!   login.json      a brokered login, as its agent wrote it; boxes get a copy with placeholders
//!   tokens.json     a login that is brokered as a key
//!   own/            the folder of an agent that keeps its own login
//!   new/            the same, while the user signs in
//!   unused/         the same, for a box that has a key instead
//!   lock
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::document::Document;
use super::tokens::{LoginFile, Tokens};
use super::{Account, name};
use crate::base::config::{Directories, Login, digest};
use crate::base::error::{Context, Error, Result};
use crate::base::host::files::{create_private_directory, open_regular_without_links};
use crate::launch::freshness::StampedFile;
use crate::sandbox::lock_when_free;

pub(super) const RECORD: &str = "record.json";
pub(super) const TOKENS: &str = "tokens.json";
pub(super) const LOGIN: &str = "login.json";
const OWN: &str = "own";
const NEW: &str = "new";
const UNUSED: &str = "unused";
pub(super) const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub struct Vault {
    pub account: Account,
    directory: PathBuf,
}

/// What is kept of a login besides its tokens.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub user: Option<String>,
    pub variables: BTreeMap<String, String>,
}

impl Vault {
    pub fn of(directories: &Directories, account: &Account) -> Self {
        let directory = agent_directory(directories, &account.agent).join(account.name());
        Self { account: account.clone(), directory }
    }

    /// The agent's accounts that have a directory.
    pub fn all(directories: &Directories, agent: &str) -> Vec<Self> {
        Self::all_in(&agent_directory(directories, agent), agent)
    }

    fn all_in(agent_directory: &Path, agent: &str) -> Vec<Self> {
        let vault = |entry: fs::DirEntry| {
            let account = Account::new(agent, entry.file_name().to_str()?).ok()?;
            Some(Self { account, directory: entry.path() })
        };
        fs::read_dir(agent_directory).into_iter().flatten().flatten().filter_map(vault).collect()
    }

    /// Notices a login or a logout.
    pub fn watch(&self) -> StampedFile {
        StampedFile::new(self.file(RECORD))
    }

    /// Locks out every other refresh, login and logout, in any process, until the file is dropped.
    pub(super) async fn lock(&self) -> Result<File> {
        create_private_directory(&self.directory)?;
        let locked = lock_when_free(File::create(self.file("lock")), || ()).await;
        locked.context("cannot lock the account")
    }

    pub fn record(&self) -> Record {
        self.load(RECORD).unwrap_or_default()
    }

    /// Parses one of the account's JSON files.
    pub(super) fn load<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&read(&self.file(name))?.0).ok()
    }

    pub(super) fn save(&self, name: &str, value: &impl Serialize) -> Result<()> {
        write(&self.file(name), &serde_json::to_vec(value).context("cannot save the login")?)
    }

    /// The login of an agent that keeps its own.
    pub(super) fn own_file(&self, login: &Login) -> Result<Option<PathBuf>> {
        let name = login.file()?.file_name().unwrap_or_default();
        Ok(login.folder_env.as_ref().map(|_| self.own_folder().join(name)))
    }

    pub fn own_folder(&self) -> PathBuf {
        self.file(OWN)
    }

    pub fn new_folder(&self) -> PathBuf {
        self.file(NEW)
    }

    pub fn unused_folder(&self) -> PathBuf {
        self.file(UNUSED)
    }

    pub(super) fn document<'a>(&self, login: &'a Login) -> Result<Document<'a>> {
        let (contents, _) = read(&self.file(LOGIN)).ok_or_else(|| self.signed_out("is gone"))?;
        Document::parse(&contents, login).ok_or_else(|| self.unreadable())
    }

    pub(super) fn save_login(&self, login: &Login, contents: &[u8]) -> Result<()> {
        write(&self.own_file(login)?.unwrap_or_else(|| self.file(LOGIN)), contents)
    }

    /// The login's tokens, and when they were issued.
    pub fn tokens(&self, login: &Login) -> Option<(Tokens, SystemTime)> {
        if login.is_brokered_as_key() {
            return Some((self.load(TOKENS)?, read(&self.file(TOKENS))?.1));
        }
        let file = self.own_file(login).ok()?.unwrap_or_else(|| self.file(LOGIN));
        let (contents, written) = read(&file)?;
        let tokens = LoginFile::new(&contents).tokens(login);
        // An agent that keeps its own login empties the file when its issuer has ended that.
        let is_empty =
            login.folder_env.is_some() && login.access_token.is_some() && tokens.access.is_none();
        (!is_empty).then_some((tokens, written))
    }

    /// Deletes the login, and returns whether there was one.
    pub async fn sign_out(&self) -> Result<bool> {
        if !self.directory.exists() {
            return Ok(false);
        }
        self.leave_boxes()?;
        let _lock = self.lock().await?;
        // A running box has the folder mounted, so it is emptied and stays.
        let own = fs::read_dir(self.own_folder()).into_iter().flatten().flatten();
        let mut removed = false;
        for path in own.map(|entry| entry.path()).chain([self.file(TOKENS), self.file(LOGIN)]) {
            removed |= remove(&path)?;
        }
        remove(&self.new_folder())?;
        self.save(RECORD, &Record::default()).map(|()| removed)
    }

    pub(super) fn signed_out(&self, how: &str) -> Error {
        Error::new(format!("the login of {} {how}", self.account))
            .fix(format!("run `{}`", self.account.login_command()))
    }

    pub(super) fn unreadable(&self) -> Error {
        let (account, agent) = (&self.account, &self.account.agent);
        Error::new(format!("the login of {account} is not JSON, so boxgate cannot find its tokens"))
            .fix(format!("set folder_env under [agents.{agent}.login], or sign in again"))
    }

    pub(super) fn file(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.join(name)
    }

    pub(super) fn agent_directory(&self) -> &Path {
        self.directory.parent().unwrap_or(&self.directory)
    }

    /// All accounts of the same agent.
    pub(super) fn siblings(&self) -> Vec<Self> {
        Self::all_in(self.agent_directory(), &self.account.agent)
    }
}

fn agent_directory(directories: &Directories, agent: &str) -> PathBuf {
    let folder = if name::is_plain(agent) { agent.to_owned() } else { digest(agent.as_bytes()) };
    directories.data.join("accounts").join(folder)
}

/// Anything but a regular file of at most `MAX_FILE_BYTES` counts as missing.
pub(super) fn read(path: &Path) -> Option<(Vec<u8>, SystemTime)> {
    let (file, mut contents) = (open_regular_without_links(path).ok()?, Vec::new());
    let written = file.metadata().ok()?.modified().ok()?;
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut contents).ok()?;
    (contents.len() <= MAX_FILE_BYTES).then_some((contents, written))
}

/// Writes by renaming, so that no link is followed and no reader sees half a file.
pub(super) fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let directory = path.parent().unwrap_or(path);
    create_private_directory(directory)?;
    let written = tempfile::NamedTempFile::new_in(directory).and_then(|mut draft| {
        draft.write_all(contents)?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(path).map(drop)?)
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file or a whole folder, and returns whether there was one.
pub(super) fn remove(path: &Path) -> Result<bool> {
    let is_folder = fs::symlink_metadata(path).is_ok_and(|it| it.is_dir());
    match if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        other => other.map(|()| true).with_context(|| format!("cannot remove {}", path.display())),
    }
}
