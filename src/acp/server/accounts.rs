//! Signing in and out from the editor.

use serde_json::{Value, json};

use crate::acp::messages::{AuthMethod, to_json};
use crate::acp::relay::OWN_ID_PREFIX;
use crate::base::config::Preset;
use crate::launch::App;
use crate::launch::agents::AgentChoice;
use crate::launch::agents::accounts::{Status, Vault};

/// The editor's sign-in buttons: one for editors that run a terminal, and while nobody is signed
/// in, one for the others. An agent without a known login has none of boxgate's.
pub fn auth_methods(app: &App) -> Option<Vec<Value>> {
    let AgentChoice::Named(account) = &app.agent else { return None };
    let settings = app.settings(None).ok()?;
    let preset = Preset::named(&account.agent, &settings).ok()?;
    let status = Status::of(&Vault::of(&app.directories, account), &preset, &settings);
    let login = preset.login.as_ref()?;

    let (name, command) = (format!("Sign in to {account}"), account.login_command());
    let method = |id: &str, description: String| {
        let id = format!("{OWN_ID_PREFIX}{id}");
        to_json(AuthMethod { id: &id, name: &name, description: Some(&description) })
    };
    // An editor appends `args` to `boxgate acp AGENT`. Older ones run what `terminal-auth` names.
    let older = std::env::current_exe().ok().map(|program| {
        json!({ "command": program.to_string_lossy(), "args": ["login", account.to_string()], "label": name })
    });
    let mut in_terminal = method("login", format!("Runs `{command}`"));
    in_terminal["type"] = json!("terminal");
    in_terminal["args"] = json!(["--login"]);
    in_terminal["_meta"] =
        json!({ "terminal-auth": older, "boxgate": { "replaces": login.replaces } });
    let by_hand = method("login-by-hand", format!("First run `{command}` in a terminal"));
    Some(if status.signed_in { vec![in_terminal] } else { vec![in_terminal, by_hand] })
}

pub fn sign_out(app: &App) {
    let AgentChoice::Named(account) = &app.agent else { return };
    let vault = Vault::of(&app.directories, account);
    app.background_tasks.spawn_local(async move {
        if let Err(error) = vault.sign_out().await {
            tracing::error!("{error}");
        }
    });
}
