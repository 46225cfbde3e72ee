//! One account's directory.
//!
//! ```text
//! accounts/AGENT/ACCOUNT/
//!   record.json     the user's name and the login's variables; replaced by each login
//!   tokens.json     a brokered login
//!   shared/login    any other login; `shared` is the one part that boxes get
//!   refreshes.json  the results of agents' latest refreshes of the shared login
//!   homes/          a marker for each box home that has used this account, with its login's path
//!   lock
//! ```

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::refreshes::Refresh;
use super::tokens::{LoginFile, Tokens};
use super::{Account, name};
use crate::base::config::{Directories, Login, digest};
use crate::base::error::{Context, Result};
use crate::base::host::files::{
    create_private_directory, open_regular_without_links, open_without_links,
};
use crate::launch::agents::spec::PLACEHOLDER;
use crate::launch::freshness::StampedFile;
use crate::sandbox::lock_when_free;

/// Where a box gets the `shared` directory. It is outside the box's home, so that the box cannot
/// swap the mount point for a link.
pub const SHARED_IN_BOX: &str = "/run/boxgate/account";
pub(super) const RECORD: &str = "record.json";
pub(super) const TOKENS: &str = "tokens.json";
pub(super) const REFRESHES: &str = "refreshes.json";
const SHARED_LOGIN: &str = "shared/login";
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

/// How much of the login a box gets.
#[derive(Debug, Clone, Default)]
pub enum LoginAccess {
    /// The login stays on the host. The box has a placeholder at most.
    #[default]
    Host,
    SharedLogin(SharedLogin),
    /// The box makes a new login, in a home that is discarded with the box.
    SigningIn,
}

/// A login that all the account's boxes read and refresh, through a link in each one's home.
#[derive(Debug, Clone)]
pub struct SharedLogin {
    pub vault: Vault,
    pub file: PathBuf,
    pub threads: Option<PathBuf>,
    /// Empty for a box that holds no token.
    pub issuers: Vec<url::Url>,
    pub certificates_env: Option<String>,
    mount: SharedMount,
}

/// What a box finds at [`SHARED_IN_BOX`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SharedMount {
    Login,
    /// An empty folder, for a box with a brokered key, whose agent may save the placeholder as its
    /// login.
    Scratch,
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

    pub(super) fn shared(&self) -> Option<Vec<u8>> {
        read(&self.file(SHARED_LOGIN)).map(|(contents, _)| contents)
    }

    pub(super) fn save_shared(&self, contents: &[u8]) -> Result<()> {
        write(&self.file(SHARED_LOGIN), contents)
    }

    /// The login's tokens, and when they were issued.
    pub fn tokens(&self, login: &Login) -> Option<(Tokens, SystemTime)> {
        if login.brokered_as.is_some() {
            return Some((self.load(TOKENS)?, read(&self.file(TOKENS))?.1));
        }
        let (contents, written) = read(&self.file(SHARED_LOGIN))?;
        Some((LoginFile::new(&contents).tokens(login), written))
    }

    pub fn share(&self, login: &Login, mount: SharedMount) -> Result<SharedLogin> {
        Ok(SharedLogin {
            vault: self.clone(),
            file: login.file()?.to_owned(),
            threads: login.threads()?.map(Path::to_owned),
            issuers: if mount == SharedMount::Login { login.issuers()? } else { Vec::new() },
            certificates_env: login.certificates_env.clone(),
            mount,
        })
    }

    /// Deletes the login, and returns whether there was one.
    pub async fn sign_out(&self) -> Result<bool> {
        if !self.directory.exists() {
            return Ok(false);
        }
        let _lock = self.lock().await?;
        for marker in fs::read_dir(self.directory.join("homes")).into_iter().flatten().flatten() {
            let stray = read(&marker.path()).map(|(path, _)| path).unwrap_or_default();
            self.collect_stray(Path::new(OsStr::from_bytes(&stray)))?;
        }
        self.save(REFRESHES, &Vec::<Refresh>::new())?;
        let mut removed = false;
        for file in [self.file(TOKENS), self.file(SHARED_LOGIN)] {
            match fs::remove_file(&file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => {
                    other.with_context(|| format!("cannot remove {}", file.display()))?;
                    removed = true;
                }
            }
        }
        self.save(RECORD, &Record::default()).map(|()| removed)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    fn marker_for(&self, stray: &Path) -> PathBuf {
        self.directory.join("homes").join(digest(stray.as_os_str().as_bytes()))
    }

    /// Moves a login file out of a box's home. An agent that saves by renaming leaves such a stray
    /// file in place of the link. It is saved to the account that has used this home, and is
    /// dropped if several have.
    fn collect_stray(&self, stray: &Path) -> Result<()> {
        let (Some((contents, written)), Some(agent_directory), Some(parent), Some(name)) =
            (read(stray), self.directory.parent(), stray.parent(), stray.file_name())
        else {
            return Ok(());
        };
        let mut users = Self::all_in(agent_directory, &self.account.agent);
        users.retain(|vault| vault.marker_for(stray).exists());
        if let [owner] = users.as_slice() {
            let is_newer =
                |file: PathBuf| read(&file).is_none_or(|(_, replaced)| replaced <= written);
            let is_real = memchr::memmem::find(&contents, PLACEHOLDER.as_bytes()).is_none();
            if is_real && is_newer(owner.file(SHARED_LOGIN)) && is_newer(owner.file(RECORD)) {
                owner.save_shared(&contents)?;
            }
        }
        let removed = open_without_links(parent)
            .and_then(|parent| rustix::fs::unlinkat(parent, name, rustix::fs::AtFlags::empty()));
        match removed {
            Err(rustix::io::Errno::NOENT) => Ok(()),
            other => other.with_context(|| format!("cannot remove {}", stray.display())),
        }
    }
}

impl LoginAccess {
    pub fn shared(&self) -> Option<&SharedLogin> {
        if let Self::SharedLogin(login) = self { Some(login) } else { None }
    }
}

impl SharedLogin {
    /// The directory to mount at [`SHARED_IN_BOX`], for a box with this home.
    pub fn prepare(&self, home: &Path) -> Result<Option<PathBuf>> {
        let stray = home.join(&self.file);
        self.vault.collect_stray(&stray)?;
        let marker = self.vault.marker_for(&stray);
        if !marker.exists() {
            write(&marker, stray.as_os_str().as_bytes())?;
        }
        let directory = self.vault.directory.join("shared");
        create_private_directory(&directory)?;
        Ok(Some(directory).filter(|_| self.mount == SharedMount::Login))
    }

    /// The path of the account's own box home, next to the home that a project's accounts share.
    pub fn home_beside(&self, shared: &Path) -> PathBuf {
        let mut home = shared.as_os_str().to_owned();
        home.push(format!("@{}", self.vault.account.name()));
        home.into()
    }

    pub fn link_target() -> PathBuf {
        Path::new(SHARED_IN_BOX).join("login")
    }
}

fn agent_directory(directories: &Directories, agent: &str) -> PathBuf {
    let folder = if name::is_plain(agent) { agent.to_owned() } else { digest(agent.as_bytes()) };
    directories.data.join("accounts").join(folder)
}

/// Anything but a regular file of at most `MAX_FILE_BYTES` counts as missing.
fn read(path: &Path) -> Option<(Vec<u8>, SystemTime)> {
    let (file, mut contents) = (open_regular_without_links(path).ok()?, Vec::new());
    let written = file.metadata().ok()?.modified().ok()?;
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut contents).ok()?;
    (contents.len() <= MAX_FILE_BYTES).then_some((contents, written))
}

/// Writes by renaming, so that no link is followed and no reader sees half a file.
fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let directory = path.parent().unwrap_or(path);
    create_private_directory(directory)?;
    let written = tempfile::NamedTempFile::new_in(directory).and_then(|mut draft| {
        draft.write_all(contents)?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(path).map(drop)?)
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}
