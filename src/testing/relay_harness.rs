//! The relay in memory, with its peers and the server played by a test.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::acp::relay::*;
use crate::base::config::Policy;
use crate::base::error::{Error, Result};
use crate::base::jsonrpc::{Line, Outgoing};
use crate::base::store::SessionRecord;
use crate::workspace::WorkspaceRoots;

/// A host on which every directory is a workspace, and only `.env` files are hidden.
pub struct FakeHost;

impl Host for FakeHost {
    fn locate(&self, cwd: &Path, _: &[PathBuf]) -> Result<(WorkspaceRoots, Policy)> {
        Ok((WorkspaceRoots { root: cwd.into(), ..WorkspaceRoots::default() }, Policy::Ask))
    }
    fn visibility(&self, _: BoxId, path: &Path) -> Visibility {
        if path.ends_with(".env") { Visibility::Hidden } else { Visibility::Visible }
    }
    fn mcp_servers(&self, _: BoxId, _: &Path, servers: Vec<Value>) -> (Vec<Value>, Vec<String>) {
        (servers, Vec::new())
    }
    fn holds_changes(&self, of: BoxId) -> bool {
        of.0.is_multiple_of(2)
    }
    fn stored_session(&self, _: &str) -> Option<SessionRecord> {
        None
    }
    fn list(&self, _: Option<&str>, _: u32, _: u32) -> Result<Vec<SessionRecord>> {
        Ok(Vec::new())
    }
}

/// Plays the editor, the agents and the server. Unanswered requests and effects wait in lists, so
/// that a test can pick their order.
pub struct Harness {
    pub relay: Relay<FakeHost>,
    pub last_id: u64,
    pub editor_got: Vec<Value>,
    pub agents_got: Vec<(BoxId, Value)>,
    pub unanswered: Vec<(BoxId, Value)>,
    pub effects: Vec<Effect>,
}

fn line(mut message: Value) -> Line {
    message["jsonrpc"] = json!("2.0");
    Line::Complete(message.to_string().as_str().into())
}

fn messages(outgoing: &mut Outgoing) -> Vec<Value> {
    let bytes = outgoing.take(Vec::new());
    serde_json::Deserializer::from_slice(&bytes).into_iter().map(Result::unwrap).collect()
}

impl Harness {
    pub fn new() -> Self {
        let relay = Relay::new(FakeHost, Path::new("/a"), Vec::new());
        let mut harness = Self {
            relay,
            last_id: 0,
            editor_got: vec![],
            agents_got: vec![],
            unanswered: vec![],
            effects: vec![],
        };
        harness.request("initialize", json!({}));
        harness.open("s", "/a");
        harness.settle();
        harness
    }

    pub fn collect(&mut self) {
        self.editor_got.extend(messages(&mut self.relay.to_editor));
        while let Some(effect) = self.relay.poll_effect() {
            match effect {
                Effect::Flush(id) => {
                    for message in self.relay.outgoing(id).map(messages).unwrap_or_default() {
                        if message.get("id").is_some() && message.get("method").is_some() {
                            self.unanswered.push((id, message.clone()));
                        }
                        self.agents_got.push((id, message));
                    }
                }
                other => self.effects.push(other),
            }
        }
    }

    pub fn editor(&mut self, message: Value) {
        self.relay.handle_editor_line(line(message));
        self.collect();
    }

    pub fn agent(&mut self, from: BoxId, message: Value) {
        self.relay.handle_agent_line(from, line(message));
        self.collect();
    }

    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.editor(json!({ "id": self.last_id, "method": method, "params": params }));
        self.last_id
    }

    pub fn open(&mut self, name: &str, cwd: &str) {
        let params = json!({ "cwd": cwd, "_meta": { "boxgate": { "sessionId": name } } });
        self.request("session/new", params);
    }

    pub fn prompt(&mut self, session: &str) -> u64 {
        self.request("session/prompt", json!({ "sessionId": session, "prompt": [] }))
    }

    pub fn cancel(&mut self, session: &str) {
        self.editor(json!({ "method": "session/cancel", "params": { "sessionId": session } }));
    }

    pub fn cancel_request(&mut self, id: u64) {
        self.editor(json!({ "method": "$/cancel_request", "params": { "requestId": id } }));
    }

    pub fn switch_policy(&mut self, session: &str, policy: &str) -> u64 {
        let params = json!({ "sessionId": session, "configId": "boxgate.policy", "value": policy });
        self.request("session/set_config_option", params)
    }

    pub fn kill(&mut self, id: BoxId) {
        self.relay.handle_box_ended(id, &Error::new("it died"));
        self.collect();
    }

    pub fn answer(&mut self, index: usize) {
        let (from, request) = self.unanswered.remove(index);
        let result = json!({ "protocolVersion": 1, "agentCapabilities": { "loadSession": true }, "sessionId": "s1", "stopReason": "end_turn" });
        self.agent(from, json!({ "id": request["id"], "result": result }));
    }

    /// Does what the server would. Timers fire only when a test says so.
    pub fn carry_out(&mut self, index: usize) {
        match self.effects.remove(index) {
            Effect::StartBox(id, ..) => self.relay.handle_box_started(id),
            Effect::PrepareTurn(session, turn, ..) => {
                self.relay.handle_turn_prepared(session, turn, Ok(Preparation::Proceed))
            }
            Effect::ReviewTurn(session, turn) => self.relay.handle_turn_reviewed(session, turn),
            Effect::CatchUp(id) => self.relay.handle_caught_up(id),
            Effect::Serve(call) => self.relay.handle_call_finished(call.id, Ok(json!({}))),
            Effect::Wake(timer, _) => self.relay.handle_timer(timer),
            Effect::FailBox(id, error) => self.relay.handle_box_ended(id, &error),
            _ => {}
        }
        self.collect();
    }

    pub fn run_server(&mut self) {
        while let Some(index) =
            self.effects.iter().position(|effect| !matches!(effect, Effect::Wake(..)))
        {
            self.carry_out(index);
        }
    }

    pub fn settle(&mut self) {
        self.run_server();
        while !self.unanswered.is_empty() {
            self.answer(0);
            self.run_server();
        }
    }

    pub fn answers_to(&self, id: u64) -> Vec<&Value> {
        self.editor_got.iter().filter(|it| it["id"] == id && it.get("method").is_none()).collect()
    }

    pub fn prompts_sent(&self) -> usize {
        self.agents_got.iter().filter(|(_, message)| message["method"] == "session/prompt").count()
    }
}
