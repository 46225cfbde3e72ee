//! The editor's sign-in button.

use serde_json::{Value, json};

use crate::acp::relay::OWN_ID_PREFIX;
use crate::base::config::Login;
use crate::launch::agents::accounts::{Account, Status};

/// One method for editors that run a terminal, and while nobody is signed in, one for the others.
pub fn auth_methods(account: &Account, login: &Login, status: &Status) -> Vec<Value> {
    let name = format!("Sign in to {account}");
    let command = account.login_command();
    let own = json!({ "replaces": login.replaces });
    // An editor appends `args` to `boxgate acp AGENT`. Older ones run what `terminal-auth` names.
    let older = std::env::current_exe().ok().map(|program| {
        json!({ "command": program.to_string_lossy(), "args": ["login", account.to_string()], "label": name })
    });
    let in_terminal = json!({
        "id": format!("{OWN_ID_PREFIX}login"),
        "name": name,
        "description": format!("Runs `{command}`"),
        "type": "terminal",
        "args": ["--login"],
        "_meta": { "terminal-auth": older, "boxgate": own },
    });
    let by_hand = json!({
        "id": format!("{OWN_ID_PREFIX}login-by-hand"),
        "name": name,
        "description": format!("First run `{command}` in a terminal"),
    });
    [in_terminal].into_iter().chain((!status.signed_in).then_some(by_hand)).collect()
}
