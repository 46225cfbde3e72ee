//! Asks whether to trust project settings that would widen what the box may do.

use std::cell::RefCell;

use super::SessionContext;
use crate::acp::relay::TurnId;
use crate::base::config::Untrusted;
use crate::base::quote::code_span;
use crate::gate::{Answer, Scope};

const MAX_TITLE_BYTES: usize = 2000;

#[derive(Default)]
pub struct ProjectTrust {
    /// The settings that the user has declined, and is not asked about again.
    declined: RefCell<Vec<Untrusted>>,
}

impl ProjectTrust {
    pub fn was_declined(&self, settings: &Untrusted) -> bool {
        self.declined.borrow().contains(settings)
    }

    pub async fn ask(&self, session: &SessionContext, turn: TurnId, settings: Untrusted) {
        let (store, Untrusted { digests, widenings }) = (&session.app.store, &settings);
        let Some(workspace) = &session.live.context.workspace else { return };
        let listed = widenings.iter().map(|it| code_span(it)).collect::<Vec<_>>().join("; ");
        let is_only_boxgates = digests.iter().all(|(path, _)| path == workspace);
        let whose = if is_only_boxgates { "`.boxgate` settings" } else { "settings" };
        let title = format!(
            "Trust this project's {whose}? They would: {listed}. Always holds until they change."
        );
        let buttons = ["Trust until the editor closes", "Always trust this content"];
        let save = || settings.trust(store);
        let answer = match title.len() {
            ..=MAX_TITLE_BYTES => session.ask_to_approve(turn, title, buttons, save).await,
            _ => Answer::Nobody("a dialog cannot show it all"),
        };
        match answer {
            Answer::Allow(Scope::Once | Scope::Session) => {
                digests.iter().for_each(|(path, digest)| store.trust_for_now(path, digest))
            }
            Answer::Allow(_) | Answer::Cancelled => {}
            Answer::Reject | Answer::Nobody(_) => {
                self.declined.borrow_mut().push(settings);
                session.tell("Only what the project's settings narrow is in force. `boxgate trust` shows the rest, and accepts it.");
            }
        }
    }
}
