//! The MCP servers of the editor, and of the user's settings for the agent. Their variables, headers and URLs hold the user's tokens, so each
//! either enters the box without them, or stays outside and answers on the box's loopback.

mod approvals;
mod calls;
mod left_out;
mod on_host;
mod placement;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::path::Path;
use std::rc::Rc;

use approvals::{Approvals, HostCommand};
use futures_util::StreamExt;
use placement::{Outside, Placement, Program};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::SessionContext;
use crate::acp::relay::{BoxId, TurnId};
use crate::base::box_layout::{BRIDGE_PORT, MCP_PORT};
use crate::base::config::McpPlace;
use crate::base::denial::Denial;
use crate::base::error::Error;
use crate::base::net::Destination;
use crate::base::quote::code_span;
use crate::gate::{Request, Subject};
use crate::guest::messages::BRIDGE;
use crate::launch::agents::{AgentChoice, setup};
use crate::launch::{App, BoxGate};
use crate::network;
use crate::network::{Dialer, Remote, RemotePolicy, SseEndpoints};
use crate::sandbox::{BoxConnection, Command, Event, GUEST};

/// The box chooses how often it connects, and each connection is a process on the host.
const MAX_RUNNING: usize = 32;
/// A script that succeeds if the box has the program `$1` and each file named after it.
const CHECK_SCRIPT: &str =
    r#"command -v "$1" || exit; shift; for f; do test -e "$f" || exit; done"#;

#[derive(Default)]
pub struct McpServers {
    /// The servers that each box was given.
    by_box: RefCell<HashMap<BoxId, BoxServers>>,
    approvals: Approvals,
}

#[derive(Default)]
struct BoxServers {
    /// The box names each by its index, which therefore means nothing in another box.
    outside: Vec<Rc<OutsideServer>>,
    /// Servers in the box. Whether it has their programs can be checked only once it runs.
    unchecked: Vec<(String, Program)>,
    /// Host commands that are left out until the user has answered: at most one per `[mcp.NAME]`.
    unapproved: BTreeMap<String, HostCommand>,
    /// Notices about the servers of the agent's own settings. Each is told once in a project.
    left_out: Vec<String>,
}

/// A server that stays outside the box.
struct OutsideServer {
    name: String,
    outside: Outside,
    sse_endpoints: SseEndpoints,
    running: Semaphore,
}

/// An outside server, and the gate that one box's messages to it have to pass.
struct GatedServer {
    server: Rc<OutsideServer>,
    box_gate: Rc<BoxGate>,
}

impl McpServers {
    /// The editor's servers and the agent's own as this box may have them, and notices for the user.
    pub fn for_box(
        &self,
        app: &App,
        id: BoxId,
        workspace: &Path,
        servers: Vec<Value>,
    ) -> (Vec<Value>, Vec<String>) {
        let (mut kept, mut notices) = (Vec::new(), Vec::new());
        let settings = std::cell::LazyCell::new(|| app.settings(Some(workspace)));
        let name_of = |server: &Value| server["name"].as_str().unwrap_or_default().to_owned();
        let mut all: Vec<_> = servers.into_iter().map(|it| (name_of(&it), Ok(it))).collect();
        let editors = all.len();
        if matches!(app.agent, AgentChoice::Named(_))
            && let (Ok(settings), Ok(mut written)) = (&*settings, app.box_writable(None))
        {
            written.0.push(workspace.into());
            let mut own = setup::mcp::servers(settings, &app.directories.home, &written);
            own.retain(|(name, _)| all.iter().all(|(editors, _)| editors != name));
            all.extend(own);
        }
        let mut left_out = Vec::new();
        for (index, (name, server)) in all.into_iter().enumerate() {
            let notices = if index < editors { &mut notices } else { &mut left_out };
            let kind = server.as_ref().map_or(Value::Null, |server| server["type"].clone());
            let entry = settings.as_ref().map(|settings| settings.mcp.get(&name));
            let placed = entry.map_err(Error::clone).and_then(|entry| match entry {
                Some(entry) if entry.run == Some(McpPlace::Off) => Ok(Placement::Nowhere),
                _ => placement::place(&server?, entry.unwrap_or(&Default::default())),
            });
            let mut boxes = self.by_box.borrow_mut();
            let in_box = boxes.entry(id).or_default();
            match placed {
                Ok(Placement::Nowhere) => {}
                Ok(Placement::InBox { program, withheld }) => {
                    notices.extend((!withheld.is_empty()).then(|| lacks(&name, &withheld)));
                    kept.push(program.entry(&name));
                    in_box.unchecked.retain(|(earlier, _)| *earlier != name);
                    in_box.unchecked.push((name, program));
                }
                Ok(Placement::Outside(Outside::Program(program))) => {
                    let command = HostCommand::new(&name, &program);
                    match self.approvals.answer_for(&command, &app.store) {
                        Some(true) => {
                            let outside = Outside::Program(program);
                            kept.push(in_box.add_outside(name, outside, &Value::Null))
                        }
                        Some(false) => notices.push(command.refusal()),
                        None => _ = in_box.unapproved.insert(name, command),
                    }
                }
                Ok(Placement::Outside(outside)) => {
                    kept.push(in_box.add_outside(name, outside, &kind))
                }
                Err(failure) => notices.push(notice(&name, &failure)),
            }
        }
        self.by_box.borrow_mut().entry(id).or_default().left_out = left_out;
        (kept, notices)
    }

    pub fn forget(&self, id: BoxId) {
        self.by_box.borrow_mut().remove(&id);
    }

    /// Serves a connection to `MCP_PORT` or `BRIDGE_PORT`.
    pub async fn serve(
        &self,
        (id, port): (BoxId, u16),
        stream: BoxConnection,
        box_gate: Rc<BoxGate>,
        dialer: &Dialer,
    ) {
        let find = |number: &str| {
            let server =
                self.by_box.borrow().get(&id)?.outside.get(number.parse::<usize>().ok()?)?.clone();
            // The user may have revoked the grant since the session opened.
            if let Outside::Program(program) = &server.outside {
                let command = HostCommand::new(&server.name, program);
                if self.approvals.answer_for(&command, &box_gate.app.store) != Some(true) {
                    box_gate.prompter.tell(command.refusal());
                    return None;
                }
            }
            Some(GatedServer { server, box_gate: box_gate.clone() })
        };
        match port {
            BRIDGE_PORT => on_host::serve(stream, box_gate.clone(), find).await,
            _ => network::serve_remotes(stream, dialer, find).await,
        }
    }

    /// Asks about the host commands that were left out of the session's box. Agents start their
    /// servers as a session opens, when nobody can be asked, so this waits for the first prompt.
    /// Returns whether the box now lacks an approved server.
    pub async fn approve_host_servers(&self, session: &SessionContext, turn: TurnId) -> bool {
        let left_out =
            self.by_box.borrow().get(&session.info.in_box).map(|it| it.unapproved.clone());
        let mut lacks_one = false;
        for command in left_out.unwrap_or_default().into_values() {
            if self.approvals.answer_for(&command, &session.app.store).is_none() {
                Box::pin(self.approvals.ask(session, turn, &command)).await;
            }
            lacks_one |= self.approvals.answer_for(&command, &session.app.store) == Some(true);
        }
        lacks_one
    }

    /// Also names what the box lacks of the user's own set-up.
    pub async fn mention_missing_programs(&self, session: &SessionContext) {
        let take = |it: &mut BoxServers| (take(&mut it.unchecked), take(&mut it.left_out));
        let taken = self.by_box.borrow_mut().get_mut(&session.info.in_box).map(take);
        let (unchecked, left_out) = taken.unwrap_or_default();
        if let Err(error) = session.tell_what_is_left_out(left_out) {
            tracing::warn!("{error}");
        }
        for (name, Program { command, args, .. }) in unchecked {
            let files = args.iter().filter(|arg| arg.starts_with('/') && Path::new(arg).is_file());
            let needed: Vec<_> = [&command].into_iter().chain(files).map(String::as_str).collect();
            let argv = ["/bin/sh", "-c", CHECK_SCRIPT, "sh"].iter().chain(&needed).map(Into::into);
            let mut check = Command::new(argv.collect());
            check.timeout = Some(Command::CAPTURE_TIMEOUT);
            let is_missing = async |event| matches!(event, Event::Done(done) if done.exit_code.is_some_and(|code| code != 0));
            if Box::pin(session.live.runner.run(check).any(is_missing)).await {
                let failure = Error::new(format!("the box lacks {}", needed.join(" or ")))
                    .fix(format!("{}, or add its folder to workspace.companions", to_host(&name)));
                session.tell(&notice(&name, &failure));
            }
        }
    }
}

impl BoxServers {
    /// The entry by which the box reaches the server.
    fn add_outside(&mut self, name: String, outside: Outside, kind: &Value) -> Value {
        let is_program = matches!(outside, Outside::Program(_));
        let known =
            self.outside.iter().position(|known| known.name == name && known.outside == outside);
        let number = known.unwrap_or_else(|| {
            let (sse_endpoints, running) = (SseEndpoints::default(), Semaphore::new(MAX_RUNNING));
            let server = OutsideServer { name: name.clone(), outside, sse_endpoints, running };
            self.outside.push(Rc::new(server));
            self.outside.len() - 1
        });
        if is_program {
            return bridge(&name, &number.to_string());
        }
        let url = format!("http://127.0.0.1:{MCP_PORT}/{number}");
        json!({ "type": kind, "name": name, "url": url, "headers": [] })
    }
}

impl RemotePolicy for GatedServer {
    fn remote(&self) -> Option<(&Remote, &SseEndpoints)> {
        match &self.server.outside {
            Outside::Remote(remote) => Some((remote, &self.server.sse_endpoints)),
            Outside::Program(_) => None,
        }
    }

    async fn admit(&self, to: &Destination) -> Result<(), Denial> {
        let passed = self.box_gate.pass(&Request::of(Subject::McpServer(to.clone()))).await;
        passed.inspect_err(|denial| self.report(&Error::new(&denial.reason).fix(&denial.hint)))
    }

    async fn screen(&self, message: &[u8]) -> Result<String, String> {
        let message = calls::Message::parse(message)?;
        if let Some((what, arguments)) = message.call() {
            let request = Request::mcp_call(format!("{}/{what}", self.server.name), arguments);
            self.box_gate.pass(&request).await.map_err(|denial| message.refusal(&denial))?;
        }
        Ok(message.text())
    }

    fn report(&self, failure: &Error) {
        self.box_gate.prompter.tell(notice(&self.server.name, failure));
    }
}

/// The entry of a stdio server on the host. The box runs the guest's bridge in its place, which
/// connects to the host and asks for the server `wanted`.
pub fn bridge(name: &str, wanted: &str) -> Value {
    let args = vec![BRIDGE.into(), format!("127.0.0.1:{BRIDGE_PORT}"), wanted.into()];
    Program { command: GUEST.into(), args, env: Vec::new() }.entry(name)
}

fn notice(name: &str, failure: &Error) -> String {
    let fix =
        failure.fix.as_deref().unwrap_or("check its entry in the editor's or the agent's settings");
    format!(
        "The MCP server {} does not work: {}. Fix: {}.",
        code_span(name),
        code_span(&failure.what),
        code_span(fix)
    )
}

fn lacks(name: &str, withheld: &[String]) -> String {
    let names: Vec<_> = withheld.iter().map(|name| code_span(name)).collect();
    format!(
        "The MCP server {} runs in the box without {}, which may be secret. Under {} in your settings, list in `env` those that the box may see, or set `run = \"host\"`.",
        code_span(name),
        names.join(", "),
        code_span(&table(name))
    )
}

fn to_host(name: &str) -> String {
    format!("set run = \"host\" under {} in your settings", table(name))
}

fn table(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
    if is_bare { format!("[mcp.{name}]") } else { format!("[mcp.{}]", json!(name)) }
}
