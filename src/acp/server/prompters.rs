//! Puts the gate's questions to the user, as dialogs in the editor.

use std::rc::{Rc, Weak};

use futures_util::future::LocalBoxFuture;
use serde_json::{Map, Value};

use super::boxes::LiveBoxes;
use super::{McpServers, RelayHandle, SessionContext};
use crate::acp::messages::{ToolCallContent, to_json};
use crate::acp::relay::{BoxId, DialogOwner};
use crate::gate::{Answer, Asker, Dialog, DialogOption, Question, Reply, Scope};
use crate::launch::{BoxGate, OpenTurn, Prompter};
use crate::network::Dialer;
use crate::sandbox::BoxConnection;

const MAX_WAITING_NOTICES: usize = 20;

/// Asks in one session, about one of its calls or turns.
pub struct SessionPrompter<'a> {
    pub session: &'a SessionContext,
    pub owner: DialogOwner,
    /// As in `Dialog`.
    pub details: Map<String, Value>,
}

/// Asks about what a box does without naming a session, such as a network connection.
pub struct BoxPrompter {
    pub id: BoxId,
    pub relay: Weak<RelayHandle>,
    pub live: Rc<LiveBoxes>,
    pub mcp: Rc<McpServers>,
}

async fn ask(
    relay: &RelayHandle,
    owner: DialogOwner,
    question: Question,
    mut details: Map<String, Value>,
) -> Answer {
    let mut options = vec![DialogOption::allow(Scope::Once, "Allow once")];
    if !question.grants.is_empty() {
        options.push(DialogOption::allow(Scope::Workspace, "Always, in this project"));
        if relay.read().editor().shows_every_option {
            options.push(DialogOption::allow(Scope::Session, "Always, in this session"));
            options.push(DialogOption::allow(Scope::Everywhere, "Always, in every project"));
        }
    }
    options.push(DialogOption::reject("Reject"));
    details.insert("kind".into(), question.kind.into());
    if let Some(text) = question.in_full {
        details.insert("content".into(), to_json([ToolCallContent::text(text)]));
    }
    relay.show_dialog(owner, Dialog { title: question.title, details, options }).await.answer()
}

impl Asker for SessionPrompter<'_> {
    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Answer> {
        Box::pin(ask(&self.session.relay, self.owner, question, self.details.clone()))
    }

    fn tell(&self, notice: String) {
        self.session.tell(&notice);
    }
}

impl Asker for BoxPrompter {
    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Answer> {
        Box::pin(async {
            let Some(relay) = self.relay.upgrade() else { return Answer::Cancelled };
            ask(&relay, DialogOwner::Box(self.id), question, Map::new()).await
        })
    }

    /// A program that retries causes the same notice many times, so each is shown once in a turn.
    fn tell(&self, notice: String) {
        let Some((relay, live)) = self.relay.upgrade().zip(self.live.get(self.id)) else { return };
        let session = relay.read().latest_turn_in(self.id);
        let notices = if session.is_some() { &live.told_this_turn } else { &live.notices };
        let mut notices = notices.borrow_mut();
        if notices.len() < MAX_WAITING_NOTICES && !notices.contains(&notice) {
            if let Some(key) = session {
                relay.with(|relay| relay.tell(key, &notice));
            }
            notices.push(notice);
        }
    }
}

impl Prompter for BoxPrompter {
    fn session(&self) -> Option<String> {
        let relay = self.relay.upgrade()?;
        let relay = relay.read();
        Some(relay.session(relay.latest_turn_in(self.id)?)?.name)
    }

    fn turn(&self) -> Option<OpenTurn> {
        let ended = self.live.get(self.id)?.turns_ended.borrow().clone();
        let relay = self.relay.upgrade()?;
        let relay = relay.read();
        let (place, policy) = relay.strictest_turn_in(self.id)?;
        Some(OpenTurn { place: place.clone(), policy, ended })
    }

    fn pass_on(&self, dialog: Dialog) -> LocalBoxFuture<'_, Reply> {
        Box::pin(async {
            let Some(relay) = self.relay.upgrade() else { return Reply::Cancelled };
            relay.show_dialog(DialogOwner::Box(self.id), dialog).await
        })
    }

    fn serve_mcp(
        &self,
        port: u16,
        stream: BoxConnection,
        box_gate: Rc<BoxGate>,
        dialer: Rc<Dialer>,
    ) -> LocalBoxFuture<'static, ()> {
        let (servers, id) = (self.mcp.clone(), self.id);
        Box::pin(async move { servers.serve((id, port), stream, box_gate, &dialer).await })
    }
}
