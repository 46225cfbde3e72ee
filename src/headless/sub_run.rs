//! One turn of an agent on behalf of someone else: another agent, a plugin, or `boxgate watch`.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Client, Frontend, Next, TurnEvent};
use crate::acp::messages::{OpenSessionRequest, SetConfigOptionRequest, SetModelRequest, to_json};
use crate::base::config::{Capabilities, Policy};
use crate::base::error::{Error, Result};
use crate::base::fork_name::ForkName;
use crate::base::quote::code_span;
use crate::base::text;
use crate::gate::{Dialog, Reply};
use crate::launch::agents::AgentChoice;
use crate::launch::tools::Toolbox;
use crate::launch::{App, Delegation, Prompter};
use crate::workspace::WorkspaceRoots;

/// A longer answer loses its start, since the conclusion is at the end.
const MAX_ANSWER_BYTES: usize = 128 << 10;
const MAX_OPEN_CALLS: usize = 1024;
const MAX_NOTICES: usize = 20;

pub struct SubRun {
    /// On whose behalf: `peer`, `watch`, or a plugin's name. The principal is `CALLER:AGENT`, and
    /// each principal has a home and sessions of its own.
    pub caller: String,
    pub agent: AgentChoice,
    pub directory: PathBuf,
    pub prompt: String,
    /// The workspace of the turn that waits for this one. The box gets exactly that, whatever
    /// `directory` holds, and undoing that turn takes back both.
    pub within: Option<WorkspaceRoots>,
    /// The fork to work in. A continued session keeps its own.
    pub fork: Option<ForkName>,
    /// The `session` of an earlier report, to continue it.
    pub session: Option<String>,
    pub model: Option<String>,
    /// Rounds of tool calls, after which the turn is cancelled.
    pub max_turns: Option<NonZeroU32>,
    /// In place of the caller's `--policy`.
    pub policy: Option<Policy>,
    /// Narrows what the caller may do.
    pub capabilities: Capabilities,
    /// Gets the dialogs and notices. Without one, only rules and stored grants allow anything.
    pub prompter: Option<Rc<dyn Prompter>>,
    /// Without one, the agent gets no tool of boxgate's own.
    pub toolbox: Option<Rc<dyn Toolbox>>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    pub session: String,
    /// The agent's messages. Untrusted.
    pub answer: String,
    /// As in ACP; `max_turn_requests` after `max_turns`.
    pub stop_reason: String,
    /// The cost of the whole session, if the agent reports it.
    pub cost: Option<Cost>,
    /// boxgate's own notices, such as refusals, in Markdown.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cost {
    pub amount: f64,
    pub currency: String,
}

/// Collects the report, and passes dialogs and notices on to the caller's prompter.
#[derive(Default)]
struct Collector {
    /// Starts each dialog's title and each notice, to say whose they are.
    label: String,
    prompter: Option<Rc<dyn Prompter>>,
    /// Whether the prompt has been sent. What a loaded session replays before that is ignored.
    has_begun: bool,
    /// The shell agent's answer is its command's output.
    is_shell: bool,
    turns_left: Option<u32>,
    open_calls: HashSet<String>,
    report: Report,
}

impl SubRun {
    /// A fresh session with the caller's rights, and nobody to ask.
    pub fn new(caller: &str, agent: AgentChoice, directory: PathBuf, prompt: String) -> Self {
        Self {
            caller: caller.into(),
            agent,
            directory,
            prompt,
            within: None,
            fork: None,
            session: None,
            model: None,
            max_turns: None,
            policy: None,
            capabilities: Capabilities::all(),
            prompter: None,
            toolbox: None,
        }
    }

    /// Runs the turn in a box of its own, which is gone on return. Dropping the future ends it too.
    pub async fn run(self, caller: &App) -> Result<Report> {
        let delegation = Delegation {
            caller: self.caller.clone(),
            directory: self.directory.clone(),
            within: self.within.clone(),
            capabilities: self.capabilities.clone(),
        };
        let app = caller.for_sub_run(self.agent.clone(), self.policy, delegation);
        app.fork.replace(self.fork.clone());
        if let Some(toolbox) = &self.toolbox {
            app.tools.add(toolbox.clone());
        }
        crate::launch::adapters::install_if_missing(&app).await?;
        let collector = Collector {
            label: code_span(&app.principal()),
            prompter: self.prompter.clone(),
            is_shell: self.agent == AgentChoice::Shell,
            turns_left: self.max_turns.map(NonZeroU32::get),
            ..Collector::default()
        };
        let mut client = Client::start(app, collector, &caller.background_tasks);
        let outcome = run_turn(&mut client, &self).await;
        let Collector { mut report, turns_left, .. } = client.close().await;
        report.stop_reason = match outcome?["stopReason"].as_str() {
            Some("cancelled") if turns_left == Some(0) => "max_turn_requests".into(),
            reason => text::shortened(reason.unwrap_or("unknown"), 40),
        };
        Ok(report)
    }
}

async fn run_turn(client: &mut Client<Collector>, run: &SubRun) -> Result<Value> {
    // Under this name a dialog has only the options that every editor can show.
    let initialized = client.initialize("boxgate-sub-run", json!({})).await?;
    let capabilities = &initialized["agentCapabilities"];
    let (cwd, session_id) = (&run.directory.to_string_lossy(), run.session.as_deref());
    let params = to_json(OpenSessionRequest { cwd, mcp_servers: &[], session_id });
    let method = match run.session {
        None => "session/new",
        Some(_) if capabilities["sessionCapabilities"]["resume"].is_object() => "session/resume",
        Some(_) if capabilities["loadSession"] == true => "session/load",
        Some(_) => {
            return Err(Error::new("this agent cannot continue a session").fix("start a new one"));
        }
    };
    let opened = client.call(method, params).await?;
    let session = session_id.or(opened["sessionId"].as_str()).unwrap_or_default();
    client.frontend.report.session = session.to_owned();
    if let Some(model) = &run.model {
        choose_model(client, session, &opened, model).await?;
    }
    client.frontend.has_begun = true;
    // An agent would take a leading slash for one of the user's commands, such as `/logout`.
    let is_command = run.prompt.trim_start().starts_with('/') && run.agent != AgentChoice::Shell;
    let lead_in = if is_command { "Request: " } else { "" };
    client.prompt(session, &format!("{lead_in}{}", run.prompt)).await
}

async fn choose_model(
    client: &mut Client<Collector>,
    session_id: &str,
    opened: &Value,
    model: &str,
) -> Result<()> {
    let mut options = opened["configOptions"].as_array().into_iter().flatten();
    let (method, params) = match options.find(|option| option["category"] == "model") {
        Some(option) => (
            "session/set_config_option",
            to_json(SetConfigOptionRequest { session_id, config_id: &option["id"], value: model }),
        ),
        // This method is older than config options, and still the only one that Gemini has.
        None if opened["models"].is_object() => {
            ("session/set_model", to_json(SetModelRequest { session_id, model_id: model }))
        }
        None => {
            return Err(Error::new("this agent offers no choice of model").fix("name no model"));
        }
    };
    let refused = |error: Error| {
        error.within(format_args!("cannot choose the model {}", text::one_line(model)))
    };
    client.call(method, params).await.map(drop).map_err(refused)
}

impl Collector {
    /// Calls that overlap come from one answer of the model, and count as one round.
    fn count(&mut self, call: &Value) -> Next {
        let id = text::shortened(call["toolCallId"].as_str().unwrap_or_default(), 200);
        let is_new = call["sessionUpdate"] == "tool_call";
        if call["status"] != "completed" && call["status"] != "failed" {
            if is_new && self.open_calls.len() < MAX_OPEN_CALLS {
                self.open_calls.insert(id);
            }
            return Next::Continue;
        }
        let ends_round = (self.open_calls.remove(&id) || is_new) && self.open_calls.is_empty();
        match &mut self.turns_left {
            Some(left @ 1..) if ends_round => {
                *left -= 1;
                if *left == 0 { Next::CancelTurn } else { Next::Continue }
            }
            _ => Next::Continue,
        }
    }

    fn add_to_answer(&mut self, text: &str) {
        let answer = &mut self.report.answer;
        answer.push_str(text);
        if answer.len() > MAX_ANSWER_BYTES {
            let cut = answer.ceil_char_boundary(answer.len() - MAX_ANSWER_BYTES / 2);
            answer.replace_range(..cut, "[the start is left out] ");
        }
    }
}

impl Frontend for Collector {
    fn on_event(&mut self, event: TurnEvent) -> Next {
        match event {
            _ if !self.has_begun => {}
            TurnEvent::Message(text) => self.add_to_answer(text),
            TurnEvent::Notice(notice) if self.report.notices.len() < MAX_NOTICES => {
                let notice = text::shortened(notice, 2000);
                if let Some(prompter) = &self.prompter {
                    prompter.tell(format!("{}: {notice}", self.label));
                }
                self.report.notices.push(notice);
            }
            TurnEvent::Notice(_) => {}
            TurnEvent::Update(update) => match update["sessionUpdate"].as_str().unwrap_or_default()
            {
                "tool_call" | "tool_call_update" => {
                    let output = update["rawOutput"]["output"].as_str().filter(|_| self.is_shell);
                    self.add_to_answer(output.unwrap_or_default());
                    // What the agent says next is a new paragraph.
                    if !self.report.answer.is_empty() && !self.report.answer.ends_with('\n') {
                        self.add_to_answer("\n\n");
                    }
                    return self.count(update);
                }
                "usage_update" => {
                    let cost = Cost::deserialize(&update["cost"]).ok();
                    let cost = cost.filter(|cost| cost.currency.len() <= 8);
                    self.report.cost = cost.or(self.report.cost.take());
                }
                _ => {}
            },
        }
        Next::Continue
    }

    async fn on_dialog(&mut self, dialog: Dialog) -> Reply {
        let title = format!("{}: {}", self.label, dialog.title);
        match &self.prompter {
            _ if self.turns_left == Some(0) => Reply::Cancelled,
            Some(prompter) => prompter.pass_on(Dialog { title, ..dialog }).await,
            None => Reply::Nobody("nobody attends this run"),
        }
    }
}
