//! `initialize`. The editor sends it once, and the relay repeats it to every box. In both
//! directions, the capabilities are cut down to those in `protocol.toml`.

use std::time::Duration;

use serde_json::{Value, json};

use super::from_editor::Deferred;
use super::protocol::PROTOCOL;
use super::screen::{self, object_at};
use super::{BoxId, Effect, Host, Purpose, Relay, Timer};
use crate::acp::messages::{AuthMethod, PROTOCOL_VERSION, to_json};
use crate::base::error::Error;
use crate::base::jsonrpc::{Id, RpcError};

/// Under the 20 seconds after which some editors give up without a word.
const TIMEOUT: Duration = Duration::from_secs(18);

/// What the editor said it can do.
#[derive(Debug, Clone, Default)]
pub struct EditorCapabilities {
    pub reads_files: bool,
    pub writes_files: bool,
    pub shows_terminals: bool,
    pub takes_forms: bool,
    pub opens_urls: bool,
    /// Other editors keep one button per kind of option, so a wider scope would replace a narrower.
    pub shows_every_option: bool,
    /// The editor gives a title one line, and drops what does not fit.
    pub cuts_titles: bool,
    pub runs_terminal_logins: bool,
    /// `boxgate prompt` or a sub-run, which shows no cards.
    pub is_headless: bool,
}

/// What the agent said it can do with a session.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct AgentCapabilities {
    pub load: bool,
    pub resume: bool,
    pub close: bool,
    /// It takes further input in the middle of a turn.
    pub steering: bool,
}

#[derive(Debug, Default)]
pub(super) struct Handshake {
    pub editor: EditorCapabilities,
    pub agent: AgentCapabilities,
    /// The editor's `initialize` as agents get it.
    initialize_params: Option<Value>,
    /// The id of the editor's `initialize`, until it is answered.
    awaited_by: Option<Id>,
    /// What the editor sent without waiting for the answer to `initialize`, as scripts do.
    pub deferred: Deferred,
    /// The last `authenticate` that worked, which each new box needs too.
    pub authentication: Option<Value>,
    /// boxgate's own ways to sign in, which replace some of the agent's.
    auth_methods: Vec<Value>,
    /// The result that the editor got, for a repeated `initialize`.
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

    /// The agent's result of `initialize`, as the editor gets it.
    fn result_for_editor(&self, mut result: Value) -> Value {
        for key in ["agentCapabilities", "_meta"] {
            PROTOCOL.agent_capabilities.cut_down(&mut result, key);
        }
        let capabilities = object_at(&mut result, "agentCapabilities");
        let sessions = object_at(capabilities, "sessionCapabilities");
        object_at(sessions, "close");
        if self.agent.load || self.agent.resume {
            object_at(sessions, "list");
        }

        let agents = result["authMethods"].as_array().into_iter().flatten();
        let replaced = self.auth_methods.iter().map(|own| &own["_meta"]["boxgate"]["replaces"]);
        let replaced: Vec<_> = replaced.filter_map(Value::as_array).flatten().collect();
        let suits = |own: &&Value| (own["type"] == "terminal") == self.editor.runs_terminal_logins;
        let mut methods: Vec<_> = agents.filter_map(plain_auth_method).collect();
        methods.retain(|method| !replaced.contains(&&method["id"]));
        methods.extend(self.auth_methods.iter().filter(suits).cloned());
        result["authMethods"] = json!(methods);
        screen::all_text(&mut result);
        result
    }
}

impl<H: Host> Relay<H> {
    pub(super) fn initialize(&mut self, id: &Id, mut params: Value) {
        if let Some(answer) = self.handshake.answer.clone() {
            return self.answer(id, Ok(answer));
        }
        self.handshake.editor = EditorCapabilities::from(&params);
        params["protocolVersion"] = json!(PROTOCOL_VERSION);
        let offered = object_at(&mut params, "clientCapabilities");
        // boxgate serves these itself, in the box.
        object_at(offered, "fs")["readTextFile"] = json!(true);
        offered["fs"]["writeTextFile"] = json!(true);
        offered["terminal"] = json!(true);
        PROTOCOL.editor_capabilities.cut_down(&mut params, "clientCapabilities");
        self.handshake.initialize_params = Some(params);
        self.handshake.awaited_by = Some(id.clone());
        match self.boxes.keys().next() {
            Some(&early) => self.send_initialize(early),
            None => _ = self.any_box(),
        }
    }

    pub(super) fn send_initialize(&mut self, id: BoxId) {
        let Some(initialize_params) = self.handshake.initialize_params.clone() else { return };
        let number = self.pending.add_agent_request(id, None, Purpose::Handshake);
        self.write_now(id, |outgoing| outgoing.request(number, "initialize", &initialize_params));
        self.watch_handshake(id);
    }

    /// The timeout starts only once the agent runs and `initialize` has been sent to it.
    pub(super) fn watch_handshake(&mut self, id: BoxId) {
        if self.handshake.initialize_params.is_some()
            && self.boxes.get(&id).is_some_and(|agent| agent.has_started)
        {
            self.effects.push_back(Effect::Wake(Timer::Handshake(id), TIMEOUT));
        }
    }

    pub(super) fn give_up_on_handshake(&mut self, id: BoxId) {
        if self.awaits_handshake(id) {
            let seconds = TIMEOUT.as_secs();
            let what = format!("the agent did not answer `initialize` within {seconds} seconds");
            let error = Error::new(what).fix("check that its command speaks ACP on stdio");
            self.effects.push_back(Effect::FailBox(id, error));
        }
    }

    pub(super) fn finish_handshake(&mut self, id: BoxId, outcome: Result<Value, RpcError>) {
        let mut result = match outcome.and_then(checked_version) {
            Ok(result) => result,
            Err(error) => {
                self.fail_handshake(&error);
                let what = format!("the handshake with the agent failed: {}", error.message);
                return self.handle_box_ended(id, &Error::new(what));
            }
        };
        let steering = result["_meta"]["steering"]["supported"] == true;
        let capabilities = object_at(&mut result, "agentCapabilities");
        let can = |name: &str| capabilities["sessionCapabilities"][name].is_object();
        let load = capabilities["loadSession"] == true;
        self.handshake.agent =
            AgentCapabilities { load, resume: can("resume"), close: can("close"), steering };

        match self.handshake.authentication.clone() {
            Some(params) => {
                let number = self.pending.add_agent_request(id, None, Purpose::Reauthenticate);
                self.write_now(id, |outgoing| outgoing.request(number, "authenticate", &params));
            }
            None => self.release_after_handshake(id),
        }
        if let Some(editors_id) = self.handshake.awaited_by.take() {
            let answer = self.handshake.result_for_editor(result);
            self.handshake.answer = Some(answer.clone());
            self.answer(&editors_id, Ok(answer));
            std::mem::take(&mut self.handshake.deferred).for_each(|message| self.route(message));
        }
    }

    pub(super) fn fail_handshake(&mut self, error: &RpcError) {
        if let Some(editors_id) = self.handshake.awaited_by.take() {
            self.handshake.initialize_params = None;
            self.answer(&editors_id, Err(error.clone()));
            let deferred = std::mem::take(&mut self.handshake.deferred);
            self.refuse_deferred(deferred, error);
        }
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

/// Accepts only a sign-in method that the agent carries out itself, in the box, and keeps only its
/// id, name and description.
fn plain_auth_method(method: &Value) -> Option<Value> {
    let names_command = ["command", "args", "env"].iter().any(|key| method.get(key).is_some())
        || method["_meta"].get("terminal-auth").is_some();
    let is_plain = !names_command && method.get("type").is_none_or(|kind| kind == "agent");
    let (id, name) = (method["id"].as_str()?, method["name"].as_str()?);
    (is_plain && !id.starts_with(super::OWN_ID_PREFIX))
        .then(|| to_json(AuthMethod { id, name, description: method["description"].as_str() }))
}

impl From<&Value> for EditorCapabilities {
    fn from(params: &Value) -> Self {
        let capabilities = &params["clientCapabilities"];
        let name = params["clientInfo"]["name"].as_str().unwrap_or_default().to_lowercase();
        Self {
            reads_files: capabilities["fs"]["readTextFile"] == true,
            writes_files: capabilities["fs"]["writeTextFile"] == true,
            shows_terminals: capabilities["_meta"]["terminal_output"] == true,
            takes_forms: capabilities["elicitation"]["form"].is_object(),
            opens_urls: capabilities["elicitation"]["url"].is_object(),
            shows_every_option: ["zed", "vscode-acp", "vscode-acp-client", "boxgate"]
                .contains(&name.as_str()),
            cuts_titles: name == "zed",
            is_headless: ["boxgate", "boxgate-sub-run"].contains(&name.as_str()),
            runs_terminal_logins: capabilities["auth"]["terminal"] == true
                || capabilities["_meta"]["terminal-auth"] == true,
        }
    }
}
