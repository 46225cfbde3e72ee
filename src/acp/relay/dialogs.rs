//! boxgate's own requests to the editor. No agent sees or answers one.

use serde_json::{Value, json};

use super::handshake::Editor;
use super::sessions::Attachment;
use super::{
    AskId, BoxId, CallId, Effect, OWN_ID_PREFIX, Relay, SessionKey, Surroundings, TurnId, screen,
};
use crate::base::jsonrpc::{Id, RpcError};
use crate::base::quote::code_span;
use crate::gate::{Dialog, Reply};

const MAX_OPEN_PER_SESSION: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Audience {
    Call(CallId),
    Turn(SessionKey, TurnId),
    /// A connection names no session, so the box's latest open turn is asked.
    Box(BoxId),
}

#[derive(Debug)]
pub(super) struct Ask {
    pub session: SessionKey,
    pub call: Option<CallId>,
    /// Without its details.
    dialog: Option<Dialog>,
}

impl<S: Surroundings> Relay<S> {
    /// The reply comes as an effect, unless it is known at once.
    pub fn open_dialog(&mut self, audience: Audience, mut dialog: Dialog) -> Result<AskId, Reply> {
        let details = std::mem::take(&mut dialog.details);
        let (id, key) = self.open_ask(audience, Some(dialog.clone()))?;
        let session = self.sessions.get_mut(&key).ok_or(Reply::Cancelled)?;

        let (mut tool_call, in_box) = (Value::Object(details), session.in_box());
        screen::paths(&mut tool_call, &|path| {
            in_box.map_or(super::Sight::Outside, |id| self.surroundings.sight(id, path))
        });
        screen::all_text(&mut tool_call);
        tool_call["toolCallId"] = json!(tool_call_id(id));
        tool_call["title"] = json!(dialog.title);
        tool_call["status"] = json!("pending");
        fit_to(&self.handshake.editor, &mut tool_call);

        let mut announcement = tool_call.clone();
        announcement["sessionUpdate"] = json!("tool_call");
        session.send(&mut self.to_editor, announcement);
        let mut options = json!(dialog.options);
        options
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|option| _ = screen::all_text(&mut option["name"]));
        let params =
            json!({ "sessionId": session.name, "toolCall": tool_call, "options": options });
        self.to_editor.request(id.0, "session/request_permission", &params);
        Ok(id)
    }

    /// `params` is an object that the server has checked. It is sent in the call's session.
    pub fn ask_editor(
        &mut self,
        call: CallId,
        method: &str,
        mut params: Value,
    ) -> Result<AskId, Reply> {
        let (id, key) = self.open_ask(Audience::Call(call), None)?;
        screen::all_text(params.get_mut("message").unwrap_or(&mut Value::Null));
        screen::all_text(params.get_mut("requestedSchema").unwrap_or(&mut Value::Null));
        params["sessionId"] = json!(self.sessions.get(&key).map(|session| &session.name));
        self.to_editor.request(id.0, method, &params);
        Ok(id)
    }

    fn open_ask(
        &mut self,
        audience: Audience,
        dialog: Option<Dialog>,
    ) -> Result<(AskId, SessionKey), Reply> {
        let (session, call) = match audience {
            Audience::Call(id) => (self.calls.get(&id).ok_or(Reply::Cancelled)?.session, Some(id)),
            Audience::Turn(key, turn) if self.open_turn(key) == Some(turn) => (key, None),
            Audience::Turn(..) => return Err(Reply::Cancelled),
            Audience::Box(id) => {
                (self.latest_turn_in(id).ok_or(Reply::Nobody("no turn was open to ask in"))?, None)
            }
        };
        if self.editor_has_closed {
            return Err(Reply::Nobody("the editor has closed boxgate's input"));
        }
        if self
            .sessions
            .get(&session)
            .is_none_or(|session| !matches!(session.attachment, Attachment::Live(_)))
        {
            return Err(Reply::Nobody("the session is not open yet"));
        }
        if self.asks.values().filter(|ask| ask.session == session).count() >= MAX_OPEN_PER_SESSION {
            return Err(Reply::Nobody("32 dialogs are open already"));
        }
        let id = AskId(self.number());
        self.asks.insert(id, Ask { session, call, dialog });
        Ok((id, session))
    }

    pub fn latest_turn_in(&self, id: BoxId) -> Option<SessionKey> {
        let turns = self.sessions.iter().filter(|(_, session)| session.in_box() == Some(id));
        let open = turns.filter_map(|(key, session)| {
            Some((session.turn.as_ref().filter(|turn| !turn.is_cancelled)?.id, *key))
        });
        open.max().map(|(_, key)| key)
    }

    /// An answer that comes after its dialog has ended finds nothing, and changes nothing.
    pub(super) fn handle_reply(&mut self, id: &Id, outcome: Result<Value, RpcError>) {
        if let Some((id, ask)) =
            id.number().and_then(|number| self.asks.remove_entry(&AskId(number)))
        {
            self.close_ask(id, ask, outcome.map_or_else(Reply::Error, Reply::Result));
        }
    }

    pub(super) fn end_asks(&mut self, is_meant: impl Fn(&Ask) -> bool, reply: &Reply) {
        for (id, ask) in self.asks.extract_if(.., |_, ask| is_meant(ask)).collect::<Vec<_>>() {
            self.to_editor.notify("$/cancel_request", &json!({ "requestId": id.0 }));
            self.close_ask(id, ask, reply.clone());
        }
    }

    fn close_ask(&mut self, id: AskId, ask: Ask, reply: Reply) {
        if let Some(Dialog { title, options, .. }) = ask.dialog {
            let picked = reply
                .option()
                .and_then(|picked| options.iter().find(|option| option["optionId"] == picked));
            let field = |key| picked.and_then(|option| Value::get(option, key)?.as_str());
            let is_allowed = field("kind").is_some_and(|kind| kind.starts_with("allow"));
            let status = if is_allowed { "completed" } else { "failed" };
            // The title stays in the thread. Alone, it would read as if "always" had been chosen.
            let title = format!("({}) {title}", code_span(field("name").unwrap_or("Not answered")));
            // The agent's own tool call shows the details from here on.
            self.send_update(ask.session, json!({ "sessionUpdate": "tool_call_update", "toolCallId": tool_call_id(id), "status": status, "title": title, "content": [] }));
        }
        self.effects.push_back(Effect::Replied(id, reply));
    }
}

fn fit_to(editor: &Editor, tool_call: &mut Value) {
    // CodeCompanion shows a leading diff in place of the title, so a command could pass for an edit.
    let is_disguised = tool_call["kind"] != "edit" && tool_call["content"][0]["type"] == "diff";
    if editor.cuts_titles || is_disguised {
        repeat_title_in_body(tool_call);
    }
    // Zed shows a command's title as raw Markdown, in a card that stays after the answer.
    if editor.cuts_titles && tool_call["kind"] == "execute" {
        tool_call["kind"] = json!("other");
    }
}

/// The body wraps, so the whole question leads it, before anything from the box.
fn repeat_title_in_body(tool_call: &mut Value) {
    let text = format!("> {}", tool_call["title"].as_str().unwrap_or_default());
    let question = json!({ "type": "content", "content": { "type": "text", "text": text } });
    let details = tool_call["content"].as_array_mut().map(std::mem::take).unwrap_or_default();
    tool_call["content"] = std::iter::once(question).chain(details).collect();
}

fn tool_call_id(id: AskId) -> String {
    format!("{OWN_ID_PREFIX}dialog-{}", id.0)
}
