//! What a service needs to act for one session.

use std::rc::Rc;

use super::RelayHandle;
use super::boxes::LiveBox;
use super::prompters::SessionPrompter;
use crate::acp::relay::{Call, DialogOwner, SessionInfo, SessionKey, TurnId};
use crate::base::error::Error;
use crate::base::jsonrpc::RpcError;
use crate::gate::{Actor, Answer, AnswerOwner, Decision, Dialog, DialogOption, Request, Scope};
use crate::launch::App;

/// A session and its box as they were when a request began. It lasts for that request only.
pub struct SessionContext {
    pub app: Rc<App>,
    pub key: SessionKey,
    pub info: SessionInfo,
    pub live: Rc<LiveBox>,
    pub relay: Rc<RelayHandle>,
}

impl SessionContext {
    pub fn actor(&self) -> Actor<'_> {
        Actor {
            context: &self.live.context,
            policy: self.info.policy,
            mode: self.info.mode,
            owner: AnswerOwner::Session(self.key.0),
            session: Some(self.info.name.clone()),
        }
    }

    pub fn prompter(&self, owner: DialogOwner) -> SessionPrompter<'_> {
        SessionPrompter { session: self, owner, tool_call: None }
    }

    /// Shows the user a notice, which is Markdown.
    pub fn tell(&self, notice: &str) {
        self.relay.with(|relay| relay.tell(self.key, notice));
    }

    pub async fn ask(&self, turn: TurnId, dialog: Dialog) -> Answer {
        self.relay.show_dialog(DialogOwner::Turn(self.key, turn), dialog).await.answer()
    }

    /// Asks for an approval that holds until the editor closes, or always. `save` stores an
    /// "always", and one that cannot be stored is returned as `Scope::Once`.
    pub async fn ask_to_approve(
        &self,
        turn: TurnId,
        title: String,
        [for_now, always]: [&str; 2],
        save: impl FnOnce() -> Result<(), Error>,
    ) -> Answer {
        let options = vec![
            DialogOption::allow(Scope::Once, for_now),
            DialogOption::allow(Scope::Workspace, always),
            DialogOption::reject("Go on without it"),
        ];
        let answer = self.ask(turn, Dialog::plain(title, options)).await;
        if matches!(answer, Answer::Allow(Scope::Workspace | Scope::Everywhere))
            && let Err(Error { what, .. }) = save()
        {
            self.tell(&format!(
                "Your answer could not be saved, so it holds until the editor closes: {what}."
            ));
            return Answer::Allow(Scope::Once);
        }
        answer
    }

    /// Asks the gate about a call whose refusal is an error response.
    pub async fn pass_gate(&self, call: &Call, request: Request) -> Result<(), RpcError> {
        let prompter = self.prompter(DialogOwner::Call(call.id));
        match self.app.gate.decide(&self.actor(), &request, &prompter).await {
            Decision::Allowed => Ok(()),
            Decision::Denied(denial) => {
                let message = format!("boxgate: {}; {}", denial.reason, denial.hint);
                Err(RpcError::invalid_params(message).with_data(denial.envelope()))
            }
            Decision::Cancelled => Err(RpcError::cancelled()),
        }
    }
}
