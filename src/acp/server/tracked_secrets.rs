//! Files that are hidden from the box, but that the agent can read in git's history.

use super::SessionContext;
use super::boxes::LiveBox;
use crate::base::error::Result;
use crate::base::quote::code_span;
use crate::base::text;
use crate::workspace::readable_in_history;

/// The key under which the store notes that the user was warned.
const TOPIC: &str = "tracked secrets";

/// Returns a pattern for each, which starts with a slash.
pub async fn find(live: &LiveBox) -> Vec<String> {
    let Some(workspace) = live.context.workspace.clone() else { return Vec::new() };
    let (view, git) = (live.context.view.clone(), live.git.clone());
    let found = tokio::task::spawn_blocking(move || readable_in_history(&view, &workspace, &git));
    found.await.unwrap_or_default()
}

/// Warns the user once for each workspace.
pub async fn mention(session: &SessionContext) -> Result<()> {
    let Some(workspace) = &session.live.context.workspace else { return Ok(()) };
    if session.app.store.was_notice_shown(workspace, TOPIC)? {
        return Ok(());
    }
    let names: Vec<_> = find(&session.live).await.iter().map(|it| code_span(&it[1..])).collect();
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
