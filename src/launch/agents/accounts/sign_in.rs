//! Saves the login that an agent made in a box. The guest reads the files inside the box, so a link
//! that the box made cannot lead to a file of the host.

use std::path::{Path, PathBuf};

use super::Vault;
use super::document::Document;
use super::tokens::LoginFile;
use super::vault::{MAX_FILE_BYTES, RECORD, Record, TOKENS, read, remove};
use crate::base::box_layout::BOX_HOME;
use crate::base::config::Login;
use crate::base::error::{Context, Error, Result};
use crate::base::host::files::create_private_directory;
use crate::sandbox::Runner;

const MAX_VALUE_BYTES: usize = 200;

pub struct SignIn<'a> {
    vault: &'a Vault,
    login: &'a Login,
    runner: &'a Runner,
    before: Option<Vec<u8>>,
}

impl<'a> SignIn<'a> {
    /// Gives the box the placeholders of a brokered login, since one file may hold several
    /// providers' logins.
    pub async fn begin(vault: &'a Vault, login: &'a Login, runner: &'a Runner) -> Result<Self> {
        let before = vault.document(login).ok().map(|it| it.with_placeholders().to_bytes());
        if let Some(contents) = &before {
            let written = runner.write_file(&in_home(login.file()?), contents).await;
            written.map_err(|_| Error::new("cannot put the present login into the box"))?;
        }
        Ok(Self { vault, login, runner, before })
    }

    /// Saves the login, and returns the user's name if the login has one.
    pub async fn finish(self) -> Result<Option<String>> {
        let (login, file) = (self.login, self.login.file()?);
        let nothing = || {
            Error::new(format!("the login ended, and left no token in {}", file.display()))
                .fix("run it again, and follow it to its end")
        };
        let new_file = self.vault.new_folder().join(file.file_name().unwrap_or_default());
        let agents_own = read(&new_file).map(|(contents, _)| contents);
        let contents = agents_own.clone().or(self.read(file).await).ok_or_else(nothing)?;
        let document = LoginFile::new(&contents);
        let user_document = match &login.user_file {
            Some(file) => &LoginFile::new(&self.read(file).await.unwrap_or_default()),
            None => &document,
        };
        let is_storable = |text: &String| text.len() <= MAX_VALUE_BYTES && !text.contains('\0');
        let variables = login.env_from_file.iter().filter_map(|(name, pointer)| {
            Some((name.clone(), document.text(Some(pointer)).filter(is_storable)?))
        });
        let record = Record {
            user: user_document.text(login.user.as_ref()).filter(is_storable),
            variables: variables.collect(),
        };

        let tokens = document.tokens(login);
        if login.is_brokered_as_key() && tokens.access.is_none() {
            return Err(nothing());
        }
        let _lock = self.vault.lock().await?;
        match self.vault.own_file(login)? {
            // The file that the agent wrote is the one that it goes on to use.
            Some(own) if agents_own.is_some() => {
                create_private_directory(&self.vault.own_folder())?;
                std::fs::rename(new_file, own).context("cannot keep the login")?;
            }
            Some(_) => self.vault.save_login(login, &contents)?,
            None if login.is_brokered_as_key() => self.vault.save(TOKENS, &tokens)?,
            None if self.before.as_ref() == Some(&contents) => {}
            None => {
                let mut new =
                    Document::parse(&contents, login).ok_or_else(|| self.vault.unreadable())?;
                if let Ok(stored) = self.vault.document(login) {
                    new.restore_from(&stored);
                }
                self.vault.save_login(login, &new.to_bytes())?;
            }
        }
        self.vault.save(RECORD, &record).map(|()| record.user)
    }

    async fn read(&self, file: &Path) -> Option<Vec<u8>> {
        let contents = self.runner.read_file(&in_home(file)).await.ok();
        contents.filter(|contents| (1..=MAX_FILE_BYTES).contains(&contents.len()))
    }
}

impl Drop for SignIn<'_> {
    fn drop(&mut self) {
        _ = remove(&self.vault.new_folder());
    }
}

fn in_home(file: &Path) -> PathBuf {
    Path::new(BOX_HOME).join(file)
}
