//! Work that a plugin runs in a box of its own, because it touches files that a box wrote.

use std::io::Cursor;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;

use super::{Call, Effect};
use crate::base::config::{Capabilities, Policy};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::gate::{Answer, AnswerOwner};
use crate::guest::messages::Streams;
use crate::headless::SubRun;
use crate::launch::agents::AgentChoice;
use crate::launch::fixed_answer::FixedAnswer;
use crate::launch::{Delegation, Launched, launch};
use crate::sandbox::{Command, Event};
use crate::workspace::WorkspaceRoots;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);

/// A new box with the workspace read-only, no credentials and no network.
pub(super) struct ReadOnlyBox<'a> {
    call: &'a Call,
    launched: Launched,
}

impl Call {
    /// Gives `agent` one turn in a box of its own, and returns its answer. The agent has no
    /// plugins, no more capabilities than the caller, and can change the workspace only in an
    /// action that writes.
    pub async fn sub_run(&self, agent: &str, prompt: &str) -> Result<String> {
        let place = self.workspace_roots()?;
        let caller = format!("plugin-{}", self.plugin);
        let run = SubRun {
            policy: Some(match (self.effect, self.box_gate.prompter.turn()) {
                (Effect::Reads, _) => Policy::Plan,
                (Effect::Writes, Some(turn)) => turn.policy,
                (Effect::Writes, None) => self.box_gate.context.settings.policy,
            }),
            capabilities: self.box_gate.context.settings.capabilities.clone(),
            prompter: Some(self.box_gate.prompter.clone()),
            within: Some(place.clone()),
            ..SubRun::new(&caller, AgentChoice::named(agent)?, place.root, prompt.into())
        };
        Ok(run.run(&self.box_gate.app).await?.answer)
    }

    pub(super) async fn read_only_box(&self) -> Result<ReadOnlyBox<'_>> {
        let place = self.workspace_roots()?;
        let delegation = Delegation {
            caller: format!("plugin-{}", self.plugin),
            directory: place.root.clone(),
            within: Some(place.clone()),
            capabilities: Capabilities::default(),
        };
        let app = self.box_gate.app.for_sub_run(AgentChoice::NoAgent, None, delegation);
        let prompter = Rc::new(FixedAnswer(Answer::Nobody("this box only reads")));
        let launched = launch(&app, Some(&place), false, AnswerOwner::Box(0), prompter).await?;
        Ok(ReadOnlyBox { call: self, launched })
    }

    fn workspace_roots(&self) -> Result<WorkspaceRoots> {
        if let Some(turn) = self.box_gate.prompter.turn() {
            return Ok(turn.place);
        }
        let outside = || Error::usage("this action needs a project").fix("run it in one");
        let workspace = self.box_gate.context.workspace.as_deref().ok_or_else(outside)?;
        self.box_gate.app.locate(workspace, &[])
    }
}

impl ReadOnlyBox<'_> {
    /// The command's stdout, which is as untrusted as the workspace.
    pub async fn run(&self, argv: &[&str], input: Vec<u8>) -> Result<Vec<u8>> {
        let mut command = Command::new(argv.iter().map(Into::into).collect());
        command.streams = Streams::Separate;
        command.stdin = Some(Box::pin(Cursor::new(input)));
        command.timeout = Some(COMMAND_TIMEOUT);
        let mut events = std::pin::pin!(self.launched.running.runner.run(command));
        let (mut output, mut last_error) = (Vec::new(), String::new());
        while let Some(event) = events.next().await {
            match event {
                Event::Stdout(bytes) => output.extend(bytes),
                Event::Stderr(bytes) => {
                    last_error = text::shortened(String::from_utf8_lossy(&bytes).trim(), 500);
                }
                Event::Done(outcome) if outcome.exit_code == Some(0) => return Ok(output),
                Event::Done(outcome) => last_error = outcome.error.unwrap_or(last_error),
            }
            self.call.check_size(output.len() as u64)?;
        }
        Err(Error::new(format!("{} failed in the box: {last_error}", argv[0])))
    }

    pub async fn close(self) {
        self.launched.running.stop().await;
    }
}
