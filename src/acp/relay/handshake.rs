//! `initialize`: the editor's is said once and repeated to every box, with what each side may
//! believe of the other.

use std::time::Duration;

use serde_json::{Value, json};

use super::from_editor::Held;
use super::screen::{self, object_at, remove};
use super::{BoxId, Effect, Purpose, Relay, Surroundings, Timer};
use crate::base::error::Error;
use crate::base::jsonrpc::{Id, RpcError};

const PROTOCOL_VERSION: u64 = 1;
/// Under the 20 seconds after which some editors give up without a word.
const PATIENCE: Duration = Duration::from_secs(18);

/// What the editor said it can do.
#[derive(Debug, Clone, Default)]
pub struct Editor {
    pub reads_files: bool,
    pub shows_terminals: bool,
    pub takes_forms: bool,
    pub opens_urls: bool,
    /// Others keep one button per kind of option, so a wider scope would replace a narrower one.
    pub shows_every_option: bool,
    /// A title gets one line, and what does not fit is lost.
    pub cuts_titles: bool,
    pub runs_terminal_logins: bool,
}

/// What the agent said it can do with a session.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Abilities {
    pub load: bool,
    pub resume: bool,
    pub close: bool,
}

#[derive(Debug, Default)]
pub(super) struct Handshake {
    pub editor: Editor,
    pub abilities: Abilities,
    /// The editor's `initialize` as agents get it.
    greeting: Option<Value>,
    awaited_by: Option<Id>,
    /// What a script sent without waiting for the answer.
    pub held: Held,
    /// The last `authenticate` that worked, which each new box needs too.
    pub authentication: Option<Value>,
    /// boxgate's own, offered in place of the agent's.
    auth_methods: Vec<Value>,
    answer: Option<Value>,
}

impl Handshake {
    pub fn new(auth_methods: Vec<Value>) -> Self {
        Self { auth_methods, ..Self::default() }
    }

    pub fn is_awaited(&self) -> bool {
        self.awaited_by.is_some()
    }

    pub fn is_done(&self) -> bool {
        self.answer.is_some()
    }
}

impl<S: Surroundings> Relay<S> {
    pub(super) fn initialize(&mut self, id: &Id, mut params: Value) {
        if let Some(answer) = self.handshake.answer.clone() {
            return self.answer(id, Ok(answer));
        }
        self.handshake.editor = Editor::from(&params);
        params["protocolVersion"] = json!(PROTOCOL_VERSION);
        let offered = object_at(&mut params, "clientCapabilities");
        // boxgate serves these itself, in the box.
        object_at(offered, "fs")["readTextFile"] = json!(true);
        offered["fs"]["writeTextFile"] = json!(true);
        offered["terminal"] = json!(true);
        // An agent's terminal login would run on the host, and its sub-sessions have no box.
        for (parent, key) in [("/auth", "terminal"), ("/_meta", "terminal-auth"), ("", "subagents")]
        {
            remove(offered, parent, key);
        }
        self.handshake.greeting = Some(params);
        self.handshake.awaited_by = Some(id.clone());
        match self.boxes.keys().next() {
            Some(&early) => self.greet(early),
            None => _ = self.lobby_box(),
        }
    }

    pub(super) fn greet(&mut self, id: BoxId) {
        let Some(greeting) = self.handshake.greeting.clone() else { return };
        let number = self.expect(id, None, Purpose::Handshake);
        self.write_now(id, |outgoing| outgoing.request(number, "initialize", &greeting));
        self.watch_handshake(id);
    }

    /// The wait begins when the agent runs and has been spoken to.
    pub(super) fn watch_handshake(&mut self, id: BoxId) {
        if self.handshake.greeting.is_some()
            && self.boxes.get(&id).is_some_and(|agent| agent.has_started)
        {
            self.effects.push_back(Effect::Wake(Timer::Handshake(id), PATIENCE));
        }
    }

    pub fn awaits_handshake(&self, id: BoxId) -> bool {
        self.boxes.get(&id).is_some_and(|agent| agent.waiting.is_some())
    }

    pub(super) fn give_up_on_handshake(&mut self, id: BoxId) {
        if self.awaits_handshake(id) {
            let what = format!(
                "the agent did not answer `initialize` within {} seconds",
                PATIENCE.as_secs()
            );
            self.effects.push_back(Effect::Abandon(
                id,
                Error::new(what).fix("check that its command speaks ACP on stdio"),
            ));
        }
    }

    pub(super) fn finish_handshake(&mut self, id: BoxId, outcome: Result<Value, RpcError>) {
        let mut result = match outcome.and_then(checked_version) {
            Ok(result) => result,
            Err(error) => {
                self.fail_handshake(&error);
                return self.handle_box_ended(
                    id,
                    &Error::new(format!("the handshake with the agent failed: {}", error.message)),
                );
            }
        };
        let capabilities = object_at(&mut result, "agentCapabilities");
        let can = |name: &str| capabilities["sessionCapabilities"][name].is_object();
        self.handshake.abilities = Abilities {
            load: capabilities["loadSession"] == true,
            resume: can("resume"),
            close: can("close"),
        };

        match self.handshake.authentication.clone() {
            Some(params) => {
                let number = self.expect(id, None, Purpose::Reauthenticate);
                self.write_now(id, |outgoing| outgoing.request(number, "authenticate", &params));
            }
            None => self.release_waiting(id),
        }
        if let Some(editors_id) = self.handshake.awaited_by.take() {
            let answer = self.handshake.as_editor_sees(result);
            self.handshake.answer = Some(answer.clone());
            self.answer(&editors_id, Ok(answer));
            let mut held = std::mem::take(&mut self.handshake.held);
            while let Some(line) = held.pop() {
                self.replay(&line);
            }
        }
    }

    pub(super) fn release_waiting(&mut self, id: BoxId) {
        if let Some(waiting) = self.boxes.get_mut(&id).and_then(|agent| agent.waiting.take()) {
            self.write_now(id, |outgoing| outgoing.append(waiting));
        }
    }

    pub(super) fn fail_handshake(&mut self, error: &RpcError) {
        if let Some(editors_id) = self.handshake.awaited_by.take() {
            self.handshake.greeting = None;
            self.answer(&editors_id, Err(error.clone()));
            let held = std::mem::take(&mut self.handshake.held);
            self.refuse_held(held, error);
        }
    }
}

impl Handshake {
    fn as_editor_sees(&self, mut result: Value) -> Value {
        let capabilities = object_at(&mut result, "agentCapabilities");
        // A fork would name directories and a provider keys, past boxgate. MCP over ACP is a way out.
        for (parent, key) in
            [("/sessionCapabilities", "fork"), ("/mcpCapabilities", "acp"), ("", "providers")]
        {
            remove(capabilities, parent, key);
        }
        let sessions = object_at(capabilities, "sessionCapabilities");
        object_at(sessions, "close");
        if self.abilities.load || self.abilities.resume {
            object_at(sessions, "list");
        }

        let agents = result
            .get_mut("authMethods")
            .and_then(Value::as_array_mut)
            .map(std::mem::take)
            .unwrap_or_default();
        let is_replaced = |method: &Value| {
            let mut replaced = self
                .auth_methods
                .iter()
                .flat_map(|own| own["_meta"]["boxgate"]["replaces"].as_array());
            replaced.any(|ids| ids.contains(&method["id"]))
        };
        let suits = |own: &&Value| (own["type"] == "terminal") == self.editor.runs_terminal_logins;
        let mut methods: Vec<_> = agents
            .iter()
            .filter_map(plain_auth_method)
            .filter(|method| !is_replaced(method))
            .collect();
        methods.extend(self.auth_methods.iter().filter(suits).cloned());
        result["authMethods"] = json!(methods);
        screen::all_text(&mut result);
        result
    }
}

fn checked_version(result: Value) -> Result<Value, RpcError> {
    if result["protocolVersion"] == PROTOCOL_VERSION {
        return Ok(result);
    }
    let chosen = crate::base::text::shortened(&result["protocolVersion"].to_string(), 20);
    let what = format!(
        "the agent chose ACP version {chosen}, and boxgate can guard only version {PROTOCOL_VERSION}"
    );
    Err(Error::new(what).fix("use a release of the agent that speaks version 1").into())
}

/// Only a method that the agent carries out itself, in the box, and nothing of it but its name.
fn plain_auth_method(method: &Value) -> Option<Value> {
    let names_command = ["command", "args", "env"].iter().any(|key| method.get(key).is_some())
        || method["_meta"].get("terminal-auth").is_some();
    let is_plain = !names_command && method.get("type").is_none_or(|kind| kind == "agent");
    let (id, name) = (method["id"].as_str()?, method["name"].as_str()?);
    (is_plain && !id.starts_with(super::OWN_ID_PREFIX))
        .then(|| json!({ "id": id, "name": name, "description": method["description"].as_str() }))
}

impl From<&Value> for Editor {
    fn from(params: &Value) -> Self {
        let capabilities = &params["clientCapabilities"];
        let name = params["clientInfo"]["name"].as_str().unwrap_or_default().to_lowercase();
        Self {
            reads_files: capabilities["fs"]["readTextFile"] == true,
            shows_terminals: capabilities["_meta"]["terminal_output"] == true,
            takes_forms: capabilities["elicitation"]["form"].is_object(),
            opens_urls: capabilities["elicitation"]["url"].is_object(),
            shows_every_option: ["zed", "vscode-acp", "vscode-acp-client", "boxgate"]
                .contains(&name.as_str()),
            cuts_titles: name == "zed",
            runs_terminal_logins: capabilities["auth"]["terminal"] == true
                || capabilities["_meta"]["terminal-auth"] == true,
        }
    }
}
