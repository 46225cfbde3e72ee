//! `/box-grants reveal`, and the warning about hidden files that the agent can read in git's history.

use std::path::Path;

use super::SessionContext;
use super::boxes::LiveBox;
use crate::base::error::Result;
use crate::base::quote::code_span;
use crate::base::store::{GrantScope, REVEAL_BLOB, REVEAL_FILE, REVEAL_VALUE};
use crate::base::text;
use crate::workspace::hidden_files::{self, Listed, pattern_for};

/// The key under which the store notes that the user was warned.
const TOPIC: &str = "tracked secrets";

pub async fn hidden_files(live: &LiveBox) -> Vec<Listed> {
    let (view, git) = (live.context.view.clone(), live.git.clone());
    let listing = tokio::task::spawn_blocking(move || hidden_files::list(&view, &git));
    listing.await.unwrap_or_default()
}

/// Warns the user once for each workspace.
pub async fn mention_committed(session: &SessionContext) -> Result<()> {
    let Some(workspace) = &session.live.context.workspace else { return Ok(()) };
    if session.app.store.was_notice_shown(workspace, TOPIC)? {
        return Ok(());
    }
    let committed = hidden_files(&session.live).await.into_iter().filter(|it| it.is_committed);
    let names: Vec<_> = committed.map(|it| code_span(&text::path(&it.path))).collect();
    if !names.is_empty() {
        session.tell(&format!(
            "Hidden, but tracked by git, so the agent can read them in the history anyway: {}. If they are fixtures, send `/box-grants reveal`.",
            text::some_of(&names, 8)
        ));
        if let Err(error) = session.app.store.mark_notice_shown(workspace, TOPIC) {
            tracing::warn!("{error}");
        }
    }
    Ok(())
}

/// `name` is a file, a variable, or `FILE:VARIABLE`. If it is empty, all that git has is revealed.
pub async fn answer(session: &SessionContext, name: &str) -> Result<String> {
    let (view, workspace) = (session.live.context.view.clone(), &session.live.context.workspace);
    let workspace = workspace.clone().unwrap_or_default();
    // The user may have saved the file a moment ago.
    _ = tokio::task::spawn_blocking(move || view.catch_up()).await;
    let files = hidden_files(&session.live).await;
    let grant = |action, pattern: &str| {
        session.app.store.add_grant(action, pattern, GrantScope::Workspace(&workspace))
    };
    let revealed = |what: &str| {
        format!(
            "Revealed from the next prompt on: {what}. `/box-grants` lists what you have revealed."
        )
    };
    if name.is_empty() {
        let committed = files.iter().filter(|file| file.is_committed);
        let patterns: Vec<_> = committed.filter_map(|file| pattern_for(&file.path)).collect();
        patterns.iter().try_for_each(|pattern| grant(REVEAL_BLOB, pattern))?;
        return Ok(revealed(&format!("{} tracked files", patterns.len())));
    }

    let name = name.trim_matches('`').trim_start_matches("./");
    let path = Path::new(name).strip_prefix(&workspace).unwrap_or(Path::new(name));
    let file = files.iter().find(|file| file.path == path);
    let is_in_hidden_folder = || {
        files.iter().any(|folder| path.starts_with(&folder.path))
            && crate::base::host::files::is_plain_relative(path)
            && workspace.join(path).exists()
    };
    if let Some(pattern) = pattern_for(path).filter(|_| file.is_some() || is_in_hidden_folder()) {
        let shown = code_span(&text::path(path));
        return Ok(if file.is_some_and(|file| file.is_committed) {
            grant(REVEAL_BLOB, &pattern)?;
            revealed(&format!("git's version of {shown}, without what you add to it later"))
        } else {
            grant(REVEAL_FILE, &pattern)?;
            revealed(&format!("{shown}, which the box can then read and edit"))
        });
    }

    let mut values = Vec::new();
    for file in &files {
        let Some(path) = file.path.to_str() else { continue };
        let spelled = file.placeholders.iter().map(|value| (value, format!("{path}:{value}")));
        values
            .extend(spelled.filter(|(value, full)| *value == name || full == name).map(|it| it.1));
    }
    values.dedup();
    Ok(match values.as_slice() {
        [] => format!(
            "No hidden file, and no value with a placeholder, is called {}. `boxgate explain FILE` names a file's placeholders.",
            code_span(name)
        ),
        [value] => {
            grant(REVEAL_VALUE, value)?;
            revealed(&format!("the value of {}", code_span(value)))
        }
        // The development database's password must not bring the production one along.
        _ => {
            let command = |value| code_span(&format!("/box-grants reveal {value}"));
            let commands: Vec<_> = values.iter().map(command).collect();
            format!("Several files have that name. Send one of {}.", text::some_of(&commands, 8))
        }
    })
}
