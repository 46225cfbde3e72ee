//! boxgate's own requests to the editor, most of them dialogs. No agent sees or answers one.

use serde_json::{Value, json};

use super::cards::FrozenCard;
use super::handshake::EditorCapabilities;
use super::pending::EditorRequest;
use super::sessions::Attachment;
use super::{
    BoxId, CallId, EDITOR_CLOSED, EditorRequestId, Effect, Host, OWN_ID_PREFIX, Relay, SessionKey,
    TurnId, screen,
};
use crate::acp::markdown::without_images;
use crate::acp::messages::{
    CancelRequest, RequestPermissionRequest, SessionUpdate, ToolCall, ToolCallContent,
    ToolCallStatus, to_json,
};
use crate::base::jsonrpc::{Id, RpcError};
use crate::base::quote::{code_block, code_span};
use crate::base::text;
use crate::gate::{Card, Dialog, DialogOption, Reply};

const MAX_OPEN_PER_SESSION: usize = 32;
/// How many characters of a title a narrow panel shows.
const SURE_TO_FIT: usize = 40;

/// What a dialog belongs to. That decides which session shows it, and when it is withdrawn.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DialogOwner {
    Call(CallId),
    Turn(SessionKey, TurnId),
    /// A network connection names no session, so the box's latest open turn shows the dialog.
    Box(BoxId),
}

impl<H: Host> Relay<H> {
    /// The reply comes as `Effect::Replied`. If the dialog cannot be shown, the error is its reply.
    pub fn open_dialog(
        &mut self,
        owner: DialogOwner,
        mut dialog: Dialog,
    ) -> Result<EditorRequestId, Reply> {
        let key = self.session_to_ask_in(owner)?;
        let in_box = self.sessions.get(key).and_then(|session| session.in_box());
        let has_cards = !self.handshake.editor.is_headless;
        let card = dialog.card.take().filter(|card| has_cards && self.is_free_card(key, &card.id));
        let screened = |mut tool_call: Value| {
            screen::paths(&mut tool_call, &|path| {
                in_box.map_or(super::Visibility::Outside, |id| self.host.visibility(id, path))
            });
            screen::all_text(&mut tool_call);
            tool_call
        };
        let mut tool_call = screened(Value::Object(std::mem::take(&mut dialog.details)));
        tool_call["status"] = to_json(ToolCallStatus::Pending);
        let frozen = card.as_ref().map(|card| FrozenCard {
            id: card.id.as_str().unwrap_or_default().to_owned(),
            content: screened(json!({ "content": card.content }))["content"].take(),
            held: Default::default(),
        });
        let id = self.add_editor_request(owner, key, Some(dialog.clone()), frozen);

        let session = self.sessions.get_mut(key).ok_or(Reply::Cancelled)?;
        if let Some(card) = card {
            session.thread.break_text();
            put_on_agents_card(&self.handshake.editor, &mut tool_call, card, &dialog);
        } else {
            tool_call["toolCallId"] = json!(tool_call_id(id));
            put_on_own_card(&self.handshake.editor, &mut tool_call, &dialog);
            let mut announcement = tool_call.clone();
            announcement["sessionUpdate"] = json!("tool_call");
            session.send(&mut self.to_editor, announcement);
        }
        for option in &mut dialog.options {
            option.name = without_images(&option.name).into_owned();
        }
        let params = RequestPermissionRequest {
            session_id: &session.name,
            tool_call,
            options: &dialog.options,
        };
        self.to_editor.request(id.0, "session/request_permission", &params);
        Ok(id)
    }

    /// Sends a request that is no dialog. `params` is an object that the server has checked.
    pub fn request_from_editor(
        &mut self,
        call: CallId,
        method: &str,
        mut params: Value,
    ) -> Result<EditorRequestId, Reply> {
        let key = self.session_to_ask_in(DialogOwner::Call(call))?;
        let id = self.add_editor_request(DialogOwner::Call(call), key, None, None);
        screen::all_text(params.get_mut("message").unwrap_or(&mut Value::Null));
        screen::all_text(params.get_mut("requestedSchema").unwrap_or(&mut Value::Null));
        params["sessionId"] = json!(self.sessions.get(key).map(|session| &session.name));
        self.to_editor.request(id.0, method, &params);
        Ok(id)
    }

    fn add_editor_request(
        &mut self,
        owner: DialogOwner,
        session: SessionKey,
        dialog: Option<Dialog>,
        card: Option<FrozenCard>,
    ) -> EditorRequestId {
        let call = if let DialogOwner::Call(id) = owner { Some(id) } else { None };
        self.pending.add_editor_request(EditorRequest { session, call, dialog, card })
    }

    /// The error is the reply for a request that cannot be sent.
    fn session_to_ask_in(&self, owner: DialogOwner) -> Result<SessionKey, Reply> {
        let session = match owner {
            DialogOwner::Call(id) => self.pending.call(id).ok_or(Reply::Cancelled)?.session,
            DialogOwner::Turn(key, turn) if self.open_turn(key) == Some(turn) => key,
            DialogOwner::Turn(..) => return Err(Reply::Cancelled),
            DialogOwner::Box(id) => {
                self.latest_turn_in(id).ok_or(Reply::Nobody("no turn was open to ask in"))?
            }
        };
        if self.editor_has_closed {
            return Err(EDITOR_CLOSED);
        }
        let attachment = self.sessions.get(session).map(|session| session.attachment);
        if !matches!(attachment, Some(Attachment::Live(_))) {
            return Err(Reply::Nobody("the session is not open yet"));
        }
        let open = self.pending.editor_requests().filter(|(_, request)| request.session == session);
        if open.count() >= MAX_OPEN_PER_SESSION {
            return Err(Reply::Nobody("32 dialogs are open already"));
        }
        Ok(session)
    }

    pub fn latest_turn_in(&self, id: BoxId) -> Option<SessionKey> {
        let open =
            self.sessions.in_box(id).filter_map(|(key, it)| Some((it.active_turn()?.id, key)));
        open.max().map(|(_, key)| key)
    }

    /// An answer that comes after its dialog has ended finds nothing, and changes nothing.
    pub(super) fn handle_reply(&mut self, id: &Id, outcome: Result<Value, RpcError>) {
        let Some((id, request)) = self.pending.take_editor_request(id) else { return };
        let parse = if request.dialog.is_some() { Reply::to_dialog } else { Reply::Other };
        self.close_editor_request(id, request, parse(outcome));
    }

    pub(super) fn end_editor_requests(
        &mut self,
        filter: impl Fn(&EditorRequest) -> bool,
        reply: &Reply,
    ) {
        for (id, request) in self.pending.take_editor_requests(filter) {
            self.to_editor.notify("$/cancel_request", &CancelRequest { request_id: id.0 });
            self.close_editor_request(id, request, reply.clone());
        }
    }

    fn close_editor_request(&mut self, id: EditorRequestId, request: EditorRequest, reply: Reply) {
        let key = request.session;
        if let Some(Dialog { title, options, .. }) = request.dialog {
            let picked = reply.selected(&options);
            let is_allowed = picked.is_some_and(DialogOption::allows);
            if let Some(card) = request.card {
                self.thaw(key, card, is_allowed);
            } else {
                let status =
                    if is_allowed { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
                let choice = code_span(picked.map_or("Not answered", DialogOption::short_name));
                let update = ToolCall {
                    title: Some(format!("({choice}) {title}")),
                    content: Some(Vec::new()),
                    ..ToolCall::new(&tool_call_id(id), status)
                };
                self.send_update(key, SessionUpdate::ToolCallUpdate(update));
            }
        }
        self.effects.push_back(Effect::Replied(id, reply));
    }

    /// Gives a card back to the agent, without what boxgate added for the question.
    fn thaw(&mut self, key: SessionKey, card: FrozenCard, is_allowed: bool) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        // A new status is also what takes the buttons of a withdrawn question away.
        let status = if is_allowed { ToolCallStatus::InProgress } else { ToolCallStatus::Failed };
        let mut update = to_json(SessionUpdate::ToolCallUpdate(ToolCall::new(&card.id, status)));
        update["content"] = card.content;
        session.send(&mut self.to_editor, update);
        if let Some(from) = session.in_box() {
            card.held.for_each(|update| self.handle_update(from, update));
        }
    }
}

fn put_on_agents_card(
    editor: &EditorCapabilities,
    tool_call: &mut Value,
    card: Card,
    dialog: &Dialog,
) {
    // Other editors may show only a title's first line.
    let keeps_lines = editor.cuts_titles && tool_call["kind"] == "execute";
    let action = if keeps_lines { card.title } else { text::one_line(&card.title) };
    let title = without_images(&action);
    // The screen adds backslashes to a command that holds an image or HTML.
    let exact = (title != action).then(|| code_block(&action));
    let notes = [exact, card.remark, dialog.note.clone()].into_iter().flatten();
    let content = content_of(tool_call);
    content.extend(notes.map(|note| to_json(ToolCallContent::text(note))));
    tool_call["title"] = json!(title);
    tool_call["toolCallId"] = card.id;
}

fn put_on_own_card(editor: &EditorCapabilities, tool_call: &mut Value, dialog: &Dialog) {
    let title = match &dialog.note {
        Some(note) if !editor.is_headless => format!("{} {note}", dialog.title),
        _ => dialog.title.clone(),
    };
    if editor.is_headless {
        tool_call["_meta"] = json!({ "boxgate": { "note": dialog.note } });
    }
    // A body wraps and is never cut, so the whole question goes first in it.
    if editor.cuts_titles && title.chars().count() > SURE_TO_FIT {
        let question = to_json(ToolCallContent::text(format!("> {title}")));
        content_of(tool_call).insert(0, question);
    }
    // Zed shows a command's title as raw Markdown, in a card that stays after the answer.
    if editor.cuts_titles && tool_call["kind"] == "execute" {
        tool_call["kind"] = json!("other");
    }
    tool_call["title"] = json!(title);
}

fn content_of(tool_call: &mut Value) -> &mut Vec<Value> {
    if !tool_call["content"].is_array() {
        tool_call["content"] = json!([]);
    }
    tool_call["content"].as_array_mut().expect("it was just made an array")
}

fn tool_call_id(id: EditorRequestId) -> String {
    format!("{OWN_ID_PREFIX}dialog-{}", id.0)
}
