//! Signing in and out from the editor.

use serde_json::Value;

use super::Server;
use crate::base::config::Preset;
use crate::launch::App;
use crate::launch::agents::Choice;
use crate::launch::agents::accounts::{Status, Vault};

pub(super) fn auth_methods(app: &App) -> Vec<Value> {
    let methods = || {
        let Choice::Named(account) = &app.agent else { return None };
        let settings = app.settings(None).ok()?;
        let preset = Preset::named(&account.agent, &settings).ok()?;
        let status = Status::of(&Vault::of(&app.directories, account), &preset, &settings);
        Some(super::auth_methods::auth_methods(account, preset.login.as_ref()?, &status))
    };
    methods().unwrap_or_default()
}

impl Server {
    pub(super) fn sign_out(&self) {
        let Choice::Named(account) = &self.app.agent else { return };
        let vault = Vault::of(&self.app.directories, account);
        self.chores.spawn_local(async move {
            if let Err(error) = vault.sign_out().await {
                tracing::error!("{error}");
            }
        });
    }
}
