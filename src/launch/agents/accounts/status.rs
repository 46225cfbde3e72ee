//! The status of an account, as far as it is known without asking the issuer.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::{Account, Vault};
use crate::base::config::{Directories, Preset, Settings};

#[derive(Debug, Serialize)]
pub struct Status {
    pub agent: String,
    pub account: String,
    pub signed_in: bool,
    /// What a new box would use.
    pub source: Option<Source>,
    /// The variable that holds a key.
    pub key: Option<String>,
    /// This field and the following ones describe the login, even if a key is used instead.
    pub user: Option<String>,
    /// The access token has expired, and there is no refresh token.
    pub expired: bool,
    pub expires_at: Option<Timestamp>,
    pub token_age_seconds: Option<u64>,
    /// The agent itself holds the token or the key, under a guard.
    pub token_in_box: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Key,
    Login,
}

impl Status {
    /// The default account of each agent that takes a login or a key, and each other that has a login.
    pub fn all(directories: &Directories, settings: &Settings) -> Vec<(Account, Self)> {
        let mut all = Vec::new();
        for (agent, preset) in Preset::all(&settings.agents) {
            let has_accounts = preset.login.is_some() || preset.keys.is_some();
            let stored = Vault::all(directories, &agent).into_iter().map(|vault| vault.account);
            let accounts: BTreeSet<_> =
                stored.chain(has_accounts.then(|| Account::default_of(&agent))).collect();
            for account in accounts {
                let status = Self::of(&Vault::of(directories, &account), &preset, settings);
                if account.is_default() || status.source.is_some() {
                    all.push((account, status));
                }
            }
        }
        all
    }

    pub fn of(vault: &Vault, preset: &Preset, settings: &Settings) -> Self {
        let key = vault.account.key(preset, settings).map(|(key, _)| key.env.clone());
        let stored = preset.login.as_ref().and_then(|login| {
            vault.carry_over(login).unwrap_or_else(|error| tracing::warn!("{error}"));
            vault.tokens(login)
        });
        let expired = stored.as_ref().is_some_and(|(tokens, _)| tokens.have_expired());
        let source = key.as_ref().map(|_| Source::Key).or(stored.as_ref().map(|_| Source::Login));
        let token_in_box = preset.login.as_ref().is_some_and(|login| match &key {
            Some(key) => login.keeps_key(key),
            None => stored.is_some() && login.folder_env.is_some(),
        });
        Self {
            agent: vault.account.agent.clone(),
            account: vault.account.name().to_owned(),
            signed_in: key.is_some() || (stored.is_some() && !expired),
            source,
            key,
            user: vault.record().user,
            expired,
            expires_at: stored.as_ref().and_then(|(tokens, _)| tokens.expires_at),
            token_age_seconds: stored
                .map(|(_, issued)| issued.elapsed().unwrap_or_default().as_secs()),
            token_in_box,
        }
    }
}
