//! Carries a login out of the box that made it. The guest does the reading, so no link leads anywhere.

use std::path::{Path, PathBuf};

use super::Vault;
use super::tokens::Document;
use super::vault::{MAX_FILE_BYTES, Record};
use crate::base::box_layout::BOX_HOME;
use crate::base::config::Login;
use crate::base::error::{Error, Result};
use crate::sandbox::Runner;

const MAX_FACT_BYTES: usize = 200;

pub struct SignIn<'a> {
    vault: &'a Vault,
    login: &'a Login,
    runner: &'a Runner,
    before: Option<Vec<u8>>,
}

impl<'a> SignIn<'a> {
    /// A shared file goes in first, since an agent may keep several providers' logins in it.
    pub async fn begin(vault: &'a Vault, login: &'a Login, runner: &'a Runner) -> Result<Self> {
        let before = vault.shared().filter(|_| login.brokered_as.is_none());
        if let Some(contents) = &before {
            let written = runner.write_file(&in_home(login.file()?), contents).await;
            written.map_err(|_| Error::new("cannot put the present login into the box"))?;
        }
        Ok(Self { vault, login, runner, before })
    }

    /// Saves the login, and returns the user's name if it tells one.
    pub async fn finish(self) -> Result<Option<String>> {
        let (login, file) = (self.login, self.login.file()?);
        let nothing = || {
            Error::new(format!("the login ended, and left no token in {}", file.display()))
                .fix("run it again, and follow it to its end")
        };
        let contents = self.read(file).await.ok_or_else(nothing)?;
        let document = Document::new(&contents);
        let users = match &login.user_file {
            Some(file) => &Document::new(&self.read(file).await.unwrap_or_default()),
            None => &document,
        };
        let is_fact = |text: &String| text.len() <= MAX_FACT_BYTES && !text.contains('\0');
        let variables = login.env_from_file.iter().filter_map(|(name, pointer)| {
            Some((name.clone(), document.text(Some(pointer)).filter(is_fact)?))
        });
        let record = Record {
            user: users.text(login.user.as_ref()).filter(is_fact),
            variables: variables.collect(),
        };

        let tokens = document.tokens(login);
        if login.brokered_as.is_some() && tokens.access.is_none() {
            return Err(nothing());
        }
        let _lock = self.vault.lock().await?;
        if login.brokered_as.is_some() {
            self.vault.save_brokered(&tokens)?;
        } else if self.before.as_ref() != Some(&contents) {
            // Unchanged, it would undo what other boxes have refreshed meanwhile.
            self.vault.save_shared(&contents)?;
        }
        self.vault.save_refreshes(&[])?;
        self.vault.save_record(&record).map(|()| record.user)
    }

    async fn read(&self, file: &Path) -> Option<Vec<u8>> {
        let contents = self.runner.read_file(&in_home(file)).await.ok();
        contents.filter(|contents| (1..=MAX_FILE_BYTES).contains(&contents.len()))
    }
}

fn in_home(file: &Path) -> PathBuf {
    Path::new(BOX_HOME).join(file)
}
