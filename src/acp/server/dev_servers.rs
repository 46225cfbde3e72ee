//! Offers a box's servers in a thread, and answers `/box-grants publish`.

use super::SessionContext;
use crate::base::error::Result;
use crate::base::store::GrantScope;
use crate::gate::{RuleOutcome, Subject};

/// Call this at the end of a turn. A client without a user could not take the offer up.
pub async fn offer(session: &SessionContext) {
    let is_headless = session.relay.read().editor().is_headless;
    let offers = session.live.server_offers.upgrade();
    if let Some(offers) = offers.filter(|it| !is_headless && it.may_have_offers()) {
        for offer in offers.offers_for_thread().await {
            session.tell(&offer);
        }
    }
}

pub async fn publish(session: &SessionContext, port: u16) -> Result<String> {
    let (app, subject) = (&session.app, Subject::Serve(port));
    if let RuleOutcome::Deny(denial) = app.gate.evaluate(&session.actor(), &subject) {
        return Ok(denial.notice());
    }
    let workspace = session.live.context.workspace.clone().unwrap_or_default();
    let (action, pattern) = (subject.action(), port.to_string());
    let reach = GrantScope::Workspace(&workspace);
    app.store.add_grant(action, &pattern, reach)?;
    let id = app.store.find_grant(action, &pattern, reach)?.map_or(0, |grant| grant.id);
    if let Some(offers) = session.live.server_offers.upgrade() {
        offers.update().await;
    }
    Ok(format!(
        "In this project, port {port} is now published whenever a server in the box listens on it. Its pages run in your browser, outside the box. `/box-grants revoke {id}` takes this back."
    ))
}
