//! `terminal/*`. The command runs in the box, after the gate; the editor only shows its output.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::SessionContext;
use super::pipes::QUEUE_BYTES;
use crate::acp::live_output::{LiveOutput, keep_end, whole_characters};
use crate::acp::messages::{
    CreateTerminalResponse, SessionUpdate, TerminalExitStatus, TerminalOutputResponse,
    ToolCallStatus, to_json,
};
use crate::acp::relay::{BoxId, Call, DialogOwner, OWN_ID_PREFIX, Service, SessionKey};
use crate::base::jsonrpc::RpcError;
use crate::base::shell;
use crate::base::stops::{Audience, as_sentence};
use crate::gate::{Request, RequestMode};
use crate::sandbox::{Command, Outcome};

const MAX_PER_SESSION: usize = 32;
const MAX_OUTPUT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Terminals {
    open: RefCell<HashMap<String, Rc<Terminal>>>,
    last_number: Cell<u64>,
}

struct Terminal {
    session: SessionKey,
    in_box: BoxId,
    output: RefCell<Vec<u8>>,
    limit: usize,
    is_truncated: Cell<bool>,
    outcome: SetOnce<Outcome>,
    kill: CancellationToken,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CreateTerminalRequest {
    command: String,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    cwd: Option<String>,
    output_byte_limit: Option<usize>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: String,
}

impl Terminals {
    pub async fn create(&self, session: &SessionContext, call: &Call) -> Result<Value, RpcError> {
        let params =
            CreateTerminalRequest::deserialize(&call.params).map_err(RpcError::invalid_params)?;
        let (args, variables) = (params.args.unwrap_or_default(), params.env.unwrap_or_default());
        // With no arguments, editors take the command as a shell line.
        let words = std::iter::once(&params.command).chain(&args).map(String::as_str);
        let line = if args.is_empty() {
            params.command.clone()
        } else {
            shlex::try_join(words).map_err(RpcError::invalid_params)?
        };
        // The gate judges exactly the text that then runs.
        let line = shell::unwrap_script(&line).into_owned();
        let directory = session.info.cwd.join(params.cwd.unwrap_or_default());

        let assignments: Vec<_> =
            variables.iter().map(|it| format!("{}={}", it.name, it.value)).collect();
        let request = Request::command(&session.live.context, &line, &directory, &assignments);
        if session.restart_for_command(DialogOwner::Call(call.id), &request).await {
            return Err(RpcError::cancelled());
        }
        let missing = session.missing_folders(&directory, &line);
        session.pass_gate(call, request.with_mode(RequestMode::Terminal)).await?;
        if !session.relay.read().is_open(call.id) {
            return Err(RpcError::cancelled());
        }
        let (id, terminal) = self.add(session, params.output_byte_limit)?;
        let mut command =
            Command::shell_line(&line).in_directory(&directory).stopped_by(terminal.kill.clone());
        command.environment =
            variables.into_iter().map(|it| (it.name.into(), it.value.into())).collect();

        let (relay, runner) = (session.relay.clone(), session.live.runner.clone());
        let mut live = LiveOutput::new(id.clone(), relay.read().editor().shows_terminals);
        relay.with(|relay| relay.send_update(session.key, live.announcement(&line)));
        tokio::task::spawn_local(async move {
            // An editor that has stopped reading misses some progress, but never the final update.
            let send = |update: SessionUpdate| {
                let is_progress = matches!(&update, SessionUpdate::ToolCallUpdate(call)
                    if call.status == Some(ToolCallStatus::InProgress));
                if !is_progress || relay.read().to_editor.len() < 4 * QUEUE_BYTES {
                    relay.with(|relay| relay.send_update(terminal.session, update));
                }
            };
            let outcome = live.follow(&runner, command, |bytes| terminal.keep(bytes), &send).await;
            if outcome.exit_code != Some(0) {
                runner.stops.record_as_cause(missing.into_iter().map(Into::into));
            }
            let notes = outcome.error.iter().chain(&outcome.hint).cloned();
            for note in notes.chain(runner.stops.take(Audience::Agent)) {
                // The agent's limit keeps the end of the output, which a note must not crowd out.
                match 2 * note.len() <= terminal.limit {
                    true => terminal.keep(format!("\nboxgate: {note}\n").as_bytes()),
                    false => relay.with(|relay| relay.tell_agent(terminal.session, &note)),
                }
            }
            for clause in runner.stops.take(Audience::User) {
                relay.with(|relay| relay.tell(terminal.session, &as_sentence(&clause)));
            }
            _ = terminal.outcome.set(outcome);
        });
        Ok(to_json(CreateTerminalResponse { terminal_id: id }))
    }

    fn add(
        &self,
        session: &SessionContext,
        limit: Option<usize>,
    ) -> Result<(String, Rc<Terminal>), RpcError> {
        let mut open = self.open.borrow_mut();
        if open.values().filter(|it| it.session == session.key).count() >= MAX_PER_SESSION {
            return Err(RpcError::internal("32 terminals are open already; release one"));
        }
        let number = self.last_number.replace(self.last_number.get() + 1);
        let id = format!("{OWN_ID_PREFIX}terminal-{number}");
        let terminal = Rc::new(Terminal {
            session: session.key,
            in_box: session.info.in_box,
            output: RefCell::default(),
            limit: limit.unwrap_or(Command::CAPTURE_BYTES).min(MAX_OUTPUT_BYTES),
            is_truncated: false.into(),
            outcome: SetOnce::new(),
            kill: CancellationToken::new(),
        });
        open.insert(id.clone(), terminal.clone());
        Ok((id, terminal))
    }

    /// Serves the requests about a terminal that exists already.
    pub async fn serve(&self, call: &Call) -> Result<Value, RpcError> {
        let id = call.params["terminalId"].as_str().unwrap_or_default();
        let terminal =
            self.open.borrow().get(id).filter(|terminal| terminal.session == call.session).cloned();
        let terminal =
            terminal.ok_or_else(|| RpcError::not_found("this session has no such terminal"))?;
        match call.service {
            Service::TerminalOutput => Ok(terminal.report()),
            Service::WaitForTerminal => {
                terminal.outcome.wait().await;
                Ok(to_json(terminal.exit_status()))
            }
            service => {
                terminal.kill.cancel();
                if service == Service::ReleaseTerminal {
                    self.open.borrow_mut().remove(id);
                }
                terminal.outcome.wait().await;
                Ok(json!({}))
            }
        }
    }

    /// Kills and forgets the terminals whose session and box `has_ended` accepts.
    pub fn end_where(&self, has_ended: impl Fn(SessionKey, BoxId) -> bool) {
        let mut open = self.open.borrow_mut();
        for (_, terminal) in open.extract_if(|_, it| has_ended(it.session, it.in_box)) {
            terminal.kill.cancel();
        }
    }
}

impl Terminal {
    /// The output is cut only at twice its limit, so that each byte is moved about once.
    fn keep(&self, bytes: &[u8]) {
        let mut output = self.output.borrow_mut();
        output.extend_from_slice(bytes);
        if output.len() > 2 * self.limit {
            self.is_truncated.set(keep_end(&mut output, self.limit));
        }
    }

    fn report(&self) -> Value {
        let mut output = self.output.borrow_mut();
        self.is_truncated.set(keep_end(&mut output, self.limit) || self.is_truncated.get());
        let complete = if self.outcome.initialized() { &output } else { whole_characters(&output) };
        to_json(TerminalOutputResponse {
            output: &String::from_utf8_lossy(complete),
            truncated: self.is_truncated.get(),
            exit_status: self.exit_status(),
        })
    }

    fn exit_status(&self) -> Option<TerminalExitStatus> {
        self.outcome.get().map(|outcome| TerminalExitStatus {
            exit_code: outcome.exit_code.filter(|code| outcome.signal.is_none() && *code >= 0),
            signal: outcome.signal.map(signal_name),
        })
    }
}

fn signal_name(signal: i32) -> String {
    match signal {
        libc::SIGKILL => "SIGKILL".into(),
        libc::SIGTERM => "SIGTERM".into(),
        libc::SIGINT => "SIGINT".into(),
        libc::SIGSEGV => "SIGSEGV".into(),
        libc::SIGABRT => "SIGABRT".into(),
        _ => format!("signal {signal}"),
    }
}
