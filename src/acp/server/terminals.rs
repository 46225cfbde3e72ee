//! `terminal/*`. The command runs in the box, after the gate; the editor only shows its output.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::pipes::QUEUE_BYTES;
use super::{Server, SessionContext};
use crate::acp::live_output::{LiveOutput, keep_end, whole_characters};
use crate::acp::relay::{BoxId, Call, OWN_ID_PREFIX, Service, SessionKey};
use crate::base::jsonrpc::RpcError;
use crate::base::shell;
use crate::gate::{Manner, Request};
use crate::sandbox::{Command, Outcome};

const MAX_PER_SESSION: usize = 32;
const MAX_OUTPUT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Terminals {
    open: RefCell<HashMap<String, Rc<Terminal>>>,
    last_number: Cell<u64>,
}

pub struct Terminal {
    pub session: SessionKey,
    pub in_box: BoxId,
    output: RefCell<Vec<u8>>,
    limit: usize,
    is_truncated: Cell<bool>,
    outcome: RefCell<Option<Outcome>>,
    kill: CancellationToken,
    ended: CancellationToken,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Creation {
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

impl Server {
    pub(super) async fn create_terminal(
        self: &Rc<Self>,
        visit: &SessionContext,
        call: &Call,
    ) -> Result<Value, RpcError> {
        let creation = Creation::deserialize(&call.params).map_err(RpcError::invalid_params)?;
        let (args, variables) =
            (creation.args.unwrap_or_default(), creation.env.unwrap_or_default());
        // With no arguments, editors take the command as a shell line.
        let words = std::iter::once(&creation.command).chain(&args).map(String::as_str);
        let line = if args.is_empty() {
            creation.command.clone()
        } else {
            shlex::try_join(words).map_err(RpcError::invalid_params)?
        };
        // The text that is judged is the text that runs.
        let line = shell::unwrap_script(&line).into_owned();
        let directory = visit.session.cwd.join(creation.cwd.unwrap_or_default());

        let assignments: Vec<_> = variables
            .iter()
            .map(|variable| format!("{}={}", variable.name, variable.value))
            .collect();
        self.pass_gate(
            visit,
            call,
            &Request::command(&visit.live.context, &line, &directory, &assignments)
                .in_manner(Manner::Runs),
        )
        .await?;
        if !self.relay.borrow().is_open(call.id) {
            return Err(RpcError::cancelled());
        }
        let (id, terminal) = self.terminals.add(visit, creation.output_byte_limit)?;
        let mut command =
            Command::shell_line(&line).in_directory(&directory).stopped_by(terminal.kill.clone());
        command.environment = variables
            .into_iter()
            .map(|variable| (variable.name.into(), variable.value.into()))
            .collect();

        let mut live = LiveOutput::new(id.clone(), self.relay.borrow().editor().shows_terminals);
        self.with(|relay| relay.send_update(visit.key, live.announcement(&line)));
        let (server, runner) = (self.clone(), visit.live.runner.clone());
        tokio::task::spawn_local(async move {
            // An editor that has stopped reading misses some progress, and never the end.
            let send = |update: Value| {
                if update["status"] != "in_progress" || server.editors_queue() < 4 * QUEUE_BYTES {
                    server.with(|relay| relay.send_update(terminal.session, update));
                }
            };
            let outcome = live.follow(&runner, command, |bytes| terminal.keep(bytes), &send).await;
            outcome
                .error
                .iter()
                .chain(&outcome.hint)
                .for_each(|note| terminal.keep(format!("\nboxgate: {note}\n").as_bytes()));
            terminal.outcome.replace(Some(outcome));
            terminal.ended.cancel();
        });
        Ok(json!({ "terminalId": id }))
    }
}

impl Terminals {
    fn add(
        &self,
        visit: &SessionContext,
        limit: Option<usize>,
    ) -> Result<(String, Rc<Terminal>), RpcError> {
        let mut open = self.open.borrow_mut();
        if open.values().filter(|terminal| terminal.session == visit.key).count() >= MAX_PER_SESSION
        {
            return Err(RpcError::internal("32 terminals are open already; release one"));
        }
        let id = format!(
            "{OWN_ID_PREFIX}terminal-{}",
            self.last_number.replace(self.last_number.get() + 1)
        );
        let terminal = Rc::new(Terminal {
            session: visit.key,
            in_box: visit.session.in_box,
            output: RefCell::default(),
            limit: limit.unwrap_or(Command::CAPTURE_BYTES).min(MAX_OUTPUT_BYTES),
            is_truncated: false.into(),
            outcome: RefCell::default(),
            kill: CancellationToken::new(),
            ended: CancellationToken::new(),
        });
        open.insert(id.clone(), terminal.clone());
        Ok((id, terminal))
    }

    pub async fn serve(&self, call: &Call) -> Result<Value, RpcError> {
        let id = call.params["terminalId"].as_str().unwrap_or_default();
        let terminal =
            self.open.borrow().get(id).filter(|terminal| terminal.session == call.session).cloned();
        let terminal =
            terminal.ok_or_else(|| RpcError::not_found("this session has no such terminal"))?;
        match call.service {
            Service::TerminalOutput => Ok(terminal.report()),
            Service::WaitForTerminal => {
                terminal.ended.cancelled().await;
                Ok(terminal.exit_status())
            }
            service => {
                terminal.kill.cancel();
                if service == Service::ReleaseTerminal {
                    self.open.borrow_mut().remove(id);
                }
                terminal.ended.cancelled().await;
                Ok(json!({}))
            }
        }
    }

    pub fn end_those(&self, is_meant: impl Fn(&Terminal) -> bool) {
        self.open
            .borrow_mut()
            .extract_if(|_, terminal| is_meant(terminal))
            .for_each(|(_, terminal)| terminal.kill.cancel());
    }
}

impl Terminal {
    /// Cuts only now and then, so that each byte is moved about once.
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
        let text = String::from_utf8_lossy(if self.ended.is_cancelled() {
            &output
        } else {
            whole_characters(&output)
        });
        json!({ "output": text, "truncated": self.is_truncated.get(), "exitStatus": self.exit_status() })
    }

    fn exit_status(&self) -> Value {
        let outcome = self.outcome.borrow();
        let Some(outcome) = outcome.as_ref() else { return Value::Null };
        let names = [
            (libc::SIGKILL, "SIGKILL"),
            (libc::SIGTERM, "SIGTERM"),
            (libc::SIGINT, "SIGINT"),
            (libc::SIGSEGV, "SIGSEGV"),
            (libc::SIGABRT, "SIGABRT"),
        ];
        let name = |signal| {
            names
                .iter()
                .find(|(number, _)| *number == signal)
                .map_or_else(|| format!("signal {signal}"), |(_, name)| name.to_string())
        };
        json!({ "exitCode": outcome.exit_code.filter(|code| outcome.signal.is_none() && *code >= 0), "signal": outcome.signal.map(name) })
    }
}
