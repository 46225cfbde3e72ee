//! What an agent still lacks on this machine, so that `boxgate setup` says it before the editor fails.

use crate::base::config::{Preset, Settings};
use crate::base::error::{Error, Result};
use crate::launch::agents::AgentChoice;
use crate::launch::agents::accounts::{Status, Vault};
use crate::launch::{App, adapters};
use crate::sandbox::ProbeDepth;

/// Each problem has its cause and its remedy.
pub async fn problems(app: &App) -> Result<Vec<Error>> {
    let settings = app.settings_here()?;
    let programs = app.programs(app.here().ok().as_ref())?;
    let chosen = app.chooser(&settings, &programs).choose(ProbeDepth::Trial).await;
    // An image brings its own Node and adapters.
    let has_image = chosen.as_ref().is_ok_and(|it| it.backend.containers().is_some());
    let mut problems = Vec::from_iter(chosen.err());
    match app.agent.agent_spec(&settings, &app.directories) {
        Err(error) => problems.push(error),
        Ok(agent) => {
            if !has_image {
                problems.extend(adapters::problems(app, &agent, &programs).await);
            }
            if agent.brokered.is_none() {
                problems.extend(missing_account(app, &settings));
            }
        }
    }
    Ok(problems)
}

fn missing_account(app: &App, settings: &Settings) -> Option<Error> {
    let AgentChoice::Named(account) = &app.agent else { return None };
    let preset = Preset::named(&account.agent, settings).ok()?;
    let status = Status::of(&Vault::of(&app.directories, account), &preset, settings);
    let key = preset.keys.iter().flatten().next().filter(|_| account.is_default());
    let set = key.map(|key| format!("set {} where the editor starts", key.env));
    let login = preset.login.as_ref().map(|_| format!("run `{}`", account.login_command()));
    let remedies: Vec<_> = login.into_iter().chain(set).collect();
    let what = match status.expired {
        true => format!("the login of {account} has expired"),
        false => format!("{account} has no key and no login"),
    };
    (!status.signed_in && !remedies.is_empty())
        .then(|| Error::new(what).fix(remedies.join(", or ")))
}
