//! Puts the gate's questions to the user, as dialogs in the editor.

use std::rc::{Rc, Weak};

use futures_util::future::LocalBoxFuture;
use serde_json::Value;

use super::boxes::LiveBoxes;
use super::{McpServers, RelayHandle, SessionContext};
use crate::acp::messages::{ToolCallContent, to_json};
use crate::acp::relay::{BoxId, DialogOwner};
use crate::base::text;
use crate::gate::{Answer, Asker, Card, Dialog, DialogOption, OptionId, Question, Reply, Scope};
use crate::launch::{BoxGate, OfferStyle, OpenTurn, Prompter};
use crate::network::Dialer;
use crate::sandbox::BoxConnection;

const MAX_WAITING_NOTICES: usize = 20;
/// A longer text would be cut off on its button.
const MAX_ON_BUTTON: usize = 52;
/// The kinds of an agent's tool call that change only its icon.
const KEPT_KINDS: [&str; 5] = ["read", "search", "fetch", "think", "switch_mode"];

/// Asks in one session, about one of its calls or turns.
pub struct SessionPrompter<'a> {
    pub session: &'a SessionContext,
    pub owner: DialogOwner,
    /// The agent's tool call that the questions are about, if any.
    pub tool_call: Option<&'a Value>,
}

/// Asks about what a box does without naming a session, such as a network connection.
pub struct BoxPrompter {
    pub id: BoxId,
    pub relay: Weak<RelayHandle>,
    pub live: Rc<LiveBoxes>,
    pub mcp: Rc<McpServers>,
}

/// The dialog for a question, without its buttons. Only a question about work inside the box sits
/// on the agent's card.
pub fn dialog_for(question: &Question, tool_call: Option<&Value>) -> Dialog {
    let agents = tool_call.unwrap_or(&Value::Null);
    let content = agents["content"].as_array().cloned().unwrap_or_default();
    // A terminal would keep changing. Some editors show a diff in place of the title, so with one a
    // command could pass for an edit.
    let is_shown = |item: &&Value| {
        item["type"] == "diff" && item["newText"].is_string() && question.kind != "execute"
            || item["type"] == "content" && item["content"]["text"].is_string()
    };
    let shown = match &question.in_full {
        Some(text) => to_json([ToolCallContent::text(text.clone())]),
        None => content.iter().filter(is_shown).cloned().collect(),
    };
    let locations = agents["locations"].as_array().cloned().unwrap_or_default();
    let is_own_kind = question.kind == "other" && !question.leaves_box;
    let kind = agents["kind"].as_str().filter(|kind| is_own_kind && KEPT_KINDS.contains(kind));
    let details = [
        ("kind", kind.unwrap_or(question.kind).into()),
        ("content", shown),
        ("locations", locations.into()),
        ("rawInput", agents["rawInput"].clone()),
    ];
    let details = details.into_iter().filter(|(_, it)| !it.is_null());
    let agents_title = agents["title"].as_str().filter(|title| !title.trim().is_empty());
    let title = question.action.clone().or(agents_title.map(text::one_line));
    let card = title.filter(|_| !question.leaves_box && tool_call.is_some()).map(|title| Card {
        id: agents["toolCallId"].clone(),
        title,
        remark: question.remark.clone(),
        content,
    });
    Dialog {
        title: question.title.clone(),
        details: details.map(|(key, it)| (key.into(), it)).collect(),
        card,
        ..Dialog::default()
    }
}

async fn ask(
    relay: &RelayHandle,
    owner: DialogOwner,
    question: Question,
    tool_call: Option<&Value>,
) -> Answer {
    let mut dialog = dialog_for(&question, tool_call);
    let editor = relay.read().editor().clone();
    let fits = question.covers.chars().count() <= MAX_ON_BUTTON;
    dialog.options.push(DialogOption::allow(Scope::Once, "Allow once"));
    if question.grants.is_empty() {
        dialog.note = question.note.filter(|_| dialog.card.is_none() || editor.is_headless);
    } else {
        let covers = if fits { format!(": {}", question.covers) } else { String::new() };
        let always = format!("Always, in this project{covers}");
        dialog.options.push(DialogOption::allow(Scope::Workspace, &always));
        if editor.shows_every_option {
            dialog.options.push(DialogOption::allow(Scope::Session, "The same, in this session"));
            dialog
                .options
                .push(DialogOption::allow(Scope::Everywhere, "The same, in every project"));
        }
        // An editor with three buttons may put its own words on them.
        dialog.note = question.note.filter(|_| !fits || !editor.shows_every_option);
    }
    if question.offers_box && editor.shows_every_option {
        dialog.options.push(DialogOption::allow_box());
    }
    dialog.options.push(DialogOption::reject("Reject"));
    match relay.show_dialog(owner, dialog).await {
        Reply::Selected(OptionId::AllowBox) if question.offers_box => Answer::Allow(Scope::Box),
        reply => reply.answer(),
    }
}

impl SessionPrompter<'_> {
    /// Tells the user once, in an editor that has no button for it, how to allow the whole box.
    fn mention_box_grant(&self) {
        let (session, topic) = (self.session, "/box-grants inside");
        let editor = session.relay.read().editor().clone();
        let (store, workspace) = (&session.app.store, session.live.context.workspace.as_deref());
        if let Some(workspace) =
            workspace.filter(|_| !editor.shows_every_option && !editor.is_headless)
            && store.was_notice_shown(workspace, topic).is_ok_and(|was_shown| !was_shown)
            && store.mark_notice_shown(workspace, topic).is_ok()
        {
            self.tell(format!(
                "Send `{topic}` to allow everything inside the box in this project. You are then asked only about what leaves it."
            ));
        }
    }
}

impl Asker for SessionPrompter<'_> {
    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Answer> {
        if question.offers_box {
            self.mention_box_grant();
        }
        Box::pin(ask(&self.session.relay, self.owner, question, self.tool_call))
    }

    fn tell(&self, notice: String) {
        self.session.tell(&notice);
    }
}

impl Asker for BoxPrompter {
    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Answer> {
        Box::pin(async {
            let Some(relay) = self.relay.upgrade() else { return Answer::Cancelled };
            ask(&relay, DialogOwner::Box(self.id), question, None).await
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

    fn offer_style(&self) -> OfferStyle {
        OfferStyle::InThread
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
