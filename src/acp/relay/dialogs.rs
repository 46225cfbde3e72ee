//! boxgate's own requests to the editor, most of them dialogs. No agent sees or answers one.

use serde_json::{Value, json};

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
use crate::base::quote::code_span;
use crate::gate::{Dialog, DialogOption, Reply};

const MAX_OPEN_PER_SESSION: usize = 32;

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
        let details = std::mem::take(&mut dialog.details);
        let (id, key) = self.open_editor_request(owner, Some(dialog.clone()))?;
        let session = self.sessions.get_mut(key).ok_or(Reply::Cancelled)?;

        let (mut tool_call, in_box) = (Value::Object(details), session.in_box());
        screen::paths(&mut tool_call, &|path| {
            in_box.map_or(super::Visibility::Outside, |id| self.host.visibility(id, path))
        });
        screen::all_text(&mut tool_call);
        tool_call["toolCallId"] = json!(tool_call_id(id));
        tool_call["title"] = json!(dialog.title);
        tool_call["status"] = to_json(ToolCallStatus::Pending);
        adapt_to_editor(&self.handshake.editor, &mut tool_call);

        let mut announcement = tool_call.clone();
        announcement["sessionUpdate"] = json!("tool_call");
        session.send(&mut self.to_editor, announcement);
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
        let (id, key) = self.open_editor_request(DialogOwner::Call(call), None)?;
        screen::all_text(params.get_mut("message").unwrap_or(&mut Value::Null));
        screen::all_text(params.get_mut("requestedSchema").unwrap_or(&mut Value::Null));
        params["sessionId"] = json!(self.sessions.get(key).map(|session| &session.name));
        self.to_editor.request(id.0, method, &params);
        Ok(id)
    }

    fn open_editor_request(
        &mut self,
        owner: DialogOwner,
        dialog: Option<Dialog>,
    ) -> Result<(EditorRequestId, SessionKey), Reply> {
        let (session, call) = match owner {
            DialogOwner::Call(id) => {
                (self.pending.call(id).ok_or(Reply::Cancelled)?.session, Some(id))
            }
            DialogOwner::Turn(key, turn) if self.open_turn(key) == Some(turn) => (key, None),
            DialogOwner::Turn(..) => return Err(Reply::Cancelled),
            DialogOwner::Box(id) => {
                (self.latest_turn_in(id).ok_or(Reply::Nobody("no turn was open to ask in"))?, None)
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
        Ok((self.pending.add_editor_request(EditorRequest { session, call, dialog }), session))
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
        if let Some(Dialog { title, options, .. }) = request.dialog {
            let picked = reply.selected(&options);
            let is_allowed = picked.is_some_and(DialogOption::allows);
            let status =
                if is_allowed { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
            // The title stays in the thread, and would read as if "always" had been chosen.
            let choice = code_span(picked.map_or("Not answered", |option| &option.name));
            let update = ToolCall {
                title: Some(format!("({choice}) {title}")),
                // The agent's own tool call shows the details from here on.
                content: Some(Vec::new()),
                ..ToolCall::new(&tool_call_id(id), status)
            };
            self.send_update(request.session, SessionUpdate::ToolCallUpdate(update));
        }
        self.effects.push_back(Effect::Replied(id, reply));
    }
}

fn adapt_to_editor(editor: &EditorCapabilities, tool_call: &mut Value) {
    // CodeCompanion shows a leading diff instead of the title, so a command could pass for an edit.
    let is_disguised = tool_call["kind"] != "edit" && tool_call["content"][0]["type"] == "diff";
    if editor.cuts_titles || is_disguised {
        repeat_title_in_body(tool_call);
    }
    // Zed shows a command's title as raw Markdown, in a card that stays after the answer.
    if editor.cuts_titles && tool_call["kind"] == "execute" {
        tool_call["kind"] = json!("other");
    }
}

/// A dialog's body wraps and is never cut, so the whole question goes first in it, before anything
/// from the box.
fn repeat_title_in_body(tool_call: &mut Value) {
    let text = format!("> {}", tool_call["title"].as_str().unwrap_or_default());
    let question = to_json(ToolCallContent::text(text));
    let details = tool_call["content"].as_array_mut().map(std::mem::take).unwrap_or_default();
    tool_call["content"] = std::iter::once(question).chain(details).collect();
}

fn tool_call_id(id: EditorRequestId) -> String {
    format!("{OWN_ID_PREFIX}dialog-{}", id.0)
}
