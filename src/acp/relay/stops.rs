//! Tells the user and the agent why the box has stopped something. The server knows what was
//! refused. Only the relay sees when the agent's own commands end, and how.

use std::time::Duration;

use serde_json::{Value, json};

use super::turns::MAX_NOTES;
use super::{Effect, Host, Purpose, Relay, SessionKey, Timer};
use crate::acp::messages::ContentBlock;
use crate::base::jsonrpc::{NOTE_START, RpcError};

/// The extension by which a client adds to the turn that is running.
pub(super) const STEERING: &str = "_session/steering";
/// Codex reports a command's end a moment before it has the result, and steering in that moment makes
/// it ask the model without one. After this long an agent is waiting for its model.
const STEERING_DELAY: Duration = Duration::from_millis(500);

/// How one of the agent's tool calls has ended, by the agent's own account. The default stands for
/// the start or the end of a turn.
#[derive(Debug, Default)]
pub struct ToolEnd<'a> {
    /// `None` if it has succeeded.
    pub failure: Option<i32>,
    pub is_command: bool,
    /// Text that holds its output.
    pub output: &'a str,
    /// Other tool calls of the session are still running.
    pub has_company: bool,
}

/// Sentences in Markdown.
#[derive(Debug, Default)]
pub struct Explanation {
    pub for_user: Vec<String>,
    pub for_agent: Vec<String>,
}

impl<'a> ToolEnd<'a> {
    /// `None` unless this update ends its tool call.
    pub(super) fn of(update: &Value, is_command: bool, output: &'a str) -> Option<Self> {
        let has_failed = match update["status"].as_str()? {
            "failed" => true,
            "completed" => false,
            _ => return None,
        };
        // opencode calls a command completed whatever its exit status.
        let result = &update["rawOutput"];
        let code = result["exit_code"].as_i64().or(result["metadata"]["exit"].as_i64());
        let code = code.and_then(|code| i32::try_from(code).ok()).filter(|code| *code != 0);
        let failure = code.or(has_failed.then_some(1));
        Some(Self { failure, is_command, output, has_company: false })
    }
}

impl<H: Host> Relay<H> {
    /// The agent's part joins the notes for its next prompt.
    pub(super) fn explain_stops(&mut self, key: SessionKey, end: &ToolEnd) {
        let Some(to) = self.sessions.get(key).and_then(|session| session.in_box()) else { return };
        let Explanation { for_user, for_agent } = self.host.explain(to, end);
        for notice in for_user {
            self.tell(key, &notice);
        }
        if !for_agent.is_empty() {
            let remark =
                "The user has been told, and only the user can change what the box may do.";
            self.tell_agent(key, &format!("{} {remark}", for_agent.join(" ")));
        }
    }

    pub(super) fn after_tool_call(&mut self, ended: Option<(SessionKey, ToolEnd)>) {
        let ended = ended.map(|(key, end)| (self.root_of(key), end));
        // A tool call that fails because its turn was stopped needs no explanation.
        let Some((key, end)) = ended.filter(|(key, _)| self.is_working(*key)) else { return };
        self.explain_stops(key, &end);
        if let Some(session) = self.sessions.get_mut(key).filter(|it| !it.notes.is_empty())
            && self.handshake.agent.steering
        {
            session.thread.latest_pause = self.pending.next_number();
            let timer = Timer::Steering(key, session.thread.latest_pause);
            self.effects.push_back(Effect::Wake(timer, STEERING_DELAY));
        }
    }

    /// Hands the agent its notes in the running turn, if it is still in this pause between tool calls.
    pub(super) fn steer(&mut self, key: SessionKey, pause: u64) {
        let is_working = self.is_working(key);
        let Some((to, session)) = self.sessions.attached(key) else { return };
        if !is_working || !session.thread.is_in_pause(pause) || session.notes.is_empty() {
            return;
        }
        let notes = std::mem::take(&mut session.notes);
        let text = format!("{}\n{NOTE_START}Go on with your task.]", notes.join("\n"));
        // If the turn has ended meanwhile, the agent must not begin one of its own for the notes.
        let params = json!({
            "sessionId": session.agents_name,
            "prompt": [ContentBlock::text(text)],
            "_meta": { "steering": { "idleBehavior": "promptRequired" } },
        });
        self.request(to, None, Purpose::Steer(key, notes), STEERING, &params);
    }

    pub(super) fn handle_steered(
        &mut self,
        key: SessionKey,
        notes: Vec<String>,
        outcome: Result<Value, RpcError>,
    ) {
        if !outcome.is_ok_and(|result| result["outcome"] == "injected")
            && let Some(session) = self.sessions.get_mut(key)
        {
            session.notes.splice(..0, notes);
            session.notes.truncate(MAX_NOTES);
        }
    }
}
