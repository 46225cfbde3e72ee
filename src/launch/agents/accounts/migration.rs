//! Carries over the logins of release 1, which gave boxes the real file.
//!
//! ```text
//! shared/login    the login, mounted in each box
//! refreshes.json  the latest refreshes, which an agent may not have saved
//! homes/          a marker for each box home that has used the account, with its login's path
//! tokens.json     Claude's tokens
//! ```

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::document::Document;
use super::tokens::Tokens;
use super::vault::{LOGIN, RECORD, TOKENS, Vault, read, remove, write};
use crate::base::config::{Login, digest};
use crate::base::error::{Context, Result};
use crate::base::host::files::open_without_links;
use crate::launch::agents::spec::PLACEHOLDER;

const OLD_FILES: [&str; 3] = ["homes", "refreshes.json", "shared"];

#[derive(Deserialize)]
struct OldRefresh {
    /// The digest of the refresh token that was used up.
    spent: String,
    answer: Value,
    at: Timestamp,
}

impl Vault {
    /// Call this before the login is read, and before any box of the agent starts.
    pub fn carry_over(&self, login: &Login) -> Result<()> {
        self.leave_boxes()?;
        let Some(own) = self.own_file(login)? else { return Ok(()) };
        let has_old = || [LOGIN, TOKENS].iter().any(|name| self.file(name).exists());
        if !has_old() {
            return Ok(());
        }
        let _lock = self.lock_agent()?;
        let contents = read(&self.file(LOGIN)).map(|(contents, _)| contents);
        if let Some(contents) = contents.or_else(|| self.as_claudes_file()) {
            write(&own, &contents)?;
        }
        [LOGIN, TOKENS].iter().try_for_each(|name| remove(&self.file(name)).map(drop))
    }

    /// Takes the logins of all the agent's accounts out of every place that boxes get. The accounts
    /// share box homes, so one account's box could otherwise find another's login.
    pub(super) fn leave_boxes(&self) -> Result<()> {
        let all = self.siblings();
        if !all.iter().any(|vault| OLD_FILES.iter().any(|name| vault.file(name).exists())) {
            return Ok(());
        }
        let _lock = self.lock_agent()?;
        for vault in &all {
            vault.keep_newest(&all)?;
        }
        for vault in &all {
            vault.strays().iter().try_for_each(|stray| remove_stray(stray))?;
        }
        let old = all.iter().flat_map(|vault| OLD_FILES.map(|name| vault.file(name)));
        old.into_iter().try_for_each(|path| remove(&path).map(drop))
    }

    fn keep_newest(&self, all: &[Self]) -> Result<()> {
        let is_only_ours = |stray: &PathBuf| {
            let marker = Path::new("homes").join(digest(stray.as_os_str().as_bytes()));
            all.iter().filter(|vault| vault.file(&marker).exists()).count() == 1
        };
        let signed_in = read(&self.file(RECORD)).map(|(_, written)| written);
        let strays = self.strays().into_iter().filter(is_only_ours).filter_map(|it| read(&it));
        let strays = strays.filter(|(contents, written)| {
            Some(*written) >= signed_in
                && memchr::memmem::find(contents, PLACEHOLDER.as_bytes()).is_none()
        });
        let copies = read(&self.file("shared/login")).into_iter().chain(strays);
        let copies = copies.chain(read(&self.file(LOGIN)));
        let Some((mut contents, _)) = copies.max_by_key(|(_, written)| *written) else {
            return Ok(());
        };
        let login = Login::default();
        for old in self.load::<Vec<OldRefresh>>("refreshes.json").unwrap_or_default() {
            let Some(mut document) = Document::parse(&contents, &login) else { break };
            let mut tokens = document.tokens().into_iter();
            if let Some(token) = tokens.find(|it| digest(it.value.as_bytes()) == old.spent) {
                document.renew(&token, &old.answer, old.at);
                contents = document.to_bytes();
            }
        }
        write(&self.file(LOGIN), &contents)
    }

    /// An agent that saves its login by renaming has left the file in a box's home.
    fn strays(&self) -> Vec<PathBuf> {
        let markers = fs::read_dir(self.file("homes")).into_iter().flatten().flatten();
        markers.filter_map(|it| Some(OsStr::from_bytes(&read(&it.path())?.0).into())).collect()
    }

    fn as_claudes_file(&self) -> Option<Vec<u8>> {
        let (tokens, record) = (self.load::<Tokens>(TOKENS)?, self.record());
        let login = json!({
            "accessToken": tokens.access,
            "refreshToken": tokens.refresh,
            "expiresAt": tokens.expires_at.map(Timestamp::as_millisecond),
            "scopes": tokens.scopes,
            "subscriptionType": record.variables.get("CLAUDE_CODE_SUBSCRIPTION_TYPE"),
            "rateLimitTier": record.variables.get("CLAUDE_CODE_RATE_LIMIT_TIER"),
        });
        Some(json!({ "claudeAiOauth": login }).to_string().into_bytes())
    }

    fn lock_agent(&self) -> Result<File> {
        let folder = File::open(self.agent_directory());
        folder.and_then(|it| it.lock().map(|()| it)).context("cannot lock the agent's accounts")
    }
}

/// Follows no link, because a box can write in its home.
fn remove_stray(stray: &Path) -> Result<()> {
    let (Some(parent), Some(name)) = (stray.parent(), stray.file_name()) else { return Ok(()) };
    let Ok(parent) = open_without_links(parent) else { return Ok(()) };
    match rustix::fs::unlinkat(parent, name, rustix::fs::AtFlags::empty()) {
        Err(rustix::io::Errno::NOENT | rustix::io::Errno::ISDIR) => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", stray.display())),
    }
}
