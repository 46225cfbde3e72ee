//! Peers: other agents that the lead agent can consult or delegate to, each in its own box.

mod tools;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::base::config::{Policy, Role, Settings};
use crate::base::error::{Error, Result};
use crate::base::fork_name::ForkName;
use crate::base::text;
use crate::gate::{Actor, Asker, BoxContext, Decision, PeerTask, Request, Subject};
use crate::headless::{Report, SubRun};
use crate::launch::agents::AgentChoice;
use crate::launch::tools::{Failure, Tool, Toolbox};
use crate::launch::{App, BoxGate, BoxUndo, Forks, OpenTurn};
use crate::undo::Difference;
use crate::workspace::{Access, WorkspaceRoots};

/// Each running peer costs a box and an agent's process. Further calls wait.
const MAX_RUNNING: usize = 4;
const MAX_PROMPT_BYTES: usize = 1 << 20;
const MAX_PATCH_CHARACTERS: usize = 64_000;
const MAX_LISTED_FILES: usize = 500;

pub struct Peers {
    role: Role,
    running: Semaphore,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    peer: String,
    prompt: String,
    session: Option<String>,
    directory: Option<PathBuf>,
    model: Option<String>,
    max_turns: Option<NonZeroU32>,
    #[serde(default)]
    fork: bool,
}

impl Peers {
    /// Adds the peer tools to `app`. An unknown peer fails here, not in the middle of a turn.
    pub fn join(app: &App, role: Role) -> Result<()> {
        if role == Role::default() {
            return Ok(());
        }
        role.check()?;
        if app.agent == AgentChoice::Shell && !role.peers.is_empty() {
            return Err(Error::usage("the shell agent has no model to lead peers")
                .fix("name another agent, or no peers"));
        }
        let settings = app.settings_here()?;
        for peer in &role.peers {
            let agent_spec =
                AgentChoice::named(peer).and_then(|it| it.agent_spec(&settings, &app.directories));
            agent_spec.map_err(|error| error.within("cannot use this peer"))?;
        }
        app.tools.add(Rc::new(Self { role, running: Semaphore::new(MAX_RUNNING) }));
        Ok(())
    }

    fn allowed_tasks(&self, settings: &Settings) -> impl Iterator<Item = PeerTask> {
        let is_possible = |task: &PeerTask| {
            !self.role.peers.is_empty() && settings.capabilities.admits(task.action())
        };
        [PeerTask::Consult, PeerTask::Delegate].into_iter().filter(is_possible)
    }

    async fn run_task(
        &self,
        task: PeerTask,
        arguments: Value,
        lead: &BoxGate,
    ) -> Result<Value, Failure> {
        let arguments = Arguments::checked(arguments, task, &self.role)?;
        let turn =
            lead.prompter.turn().ok_or_else(|| Error::new("a peer works only during a turn"))?;
        let request = Request::of(Subject::Peer { name: arguments.peer.clone(), task });
        let actor = Actor { policy: turn.policy, ..lead.actor() };
        let cancelled = || Error::new("the turn has ended, and the peer was stopped").into();
        match lead.app.gate.decide(&actor, &request, &*lead.prompter).await {
            Decision::Allowed => {}
            Decision::Denied(denial) => return Err(denial.into()),
            Decision::Cancelled => return Err(cancelled()),
        }
        let run = self.sub_run_for(task, arguments, lead, &turn)?;
        let work = async {
            let _permit = self.running.acquire().await;
            match task {
                PeerTask::Consult => Ok(json!(run.run(&lead.app).await?)),
                PeerTask::Delegate if run.fork.is_some() => {
                    delegate_in_fork(run, lead, &turn.place).await
                }
                PeerTask::Delegate => delegate(run, lead).await,
            }
        };
        turn.ended.run_until_cancelled(work).await.ok_or_else(cancelled)?.map_err(Failure::from)
    }

    fn sub_run_for(
        &self,
        task: PeerTask,
        given: Arguments,
        lead: &BoxGate,
        turn: &OpenTurn,
    ) -> Result<SubRun> {
        let directory = directory_in(&lead.context, turn, given.directory.as_deref())?;
        if given.fork && turn.place.fork.is_some() {
            let what = "you work in a fork yourself, and a peer's fork would lack your changes";
            return Err(Error::new(what).fix("leave out `fork`"));
        }
        Ok(SubRun {
            fork: given
                .fork
                .then(|| ForkName::derived(&given.peer, &uuid::Uuid::now_v7().to_string())),
            within: Some(turn.place.clone()),
            session: given.session,
            model: given.model.or_else(|| self.role.models.get(&given.peer).cloned()),
            max_turns: given.max_turns.into_iter().chain(self.role.max_turns).min(),
            policy: Some(if task == PeerTask::Consult { Policy::Plan } else { turn.policy }),
            capabilities: lead.context.settings.capabilities.clone(),
            prompter: Some(lead.prompter.clone()),
            ..SubRun::new("peer", AgentChoice::named(&given.peer)?, directory, given.prompt)
        })
    }
}

impl Arguments {
    fn checked(arguments: Value, task: PeerTask, role: &Role) -> Result<Self> {
        let wrong = |why: &dyn std::fmt::Display| {
            Error::new(format!("wrong arguments: {}", text::shortened(&why.to_string(), 300)))
        };
        let given = Self::deserialize(arguments).map_err(|error| wrong(&error))?;
        match given {
            _ if !role.peers.contains(&given.peer) => Err(wrong(&"there is no such peer")
                .fix(format!("name one of {}", role.peers.join(", ")))),
            _ if given.prompt.trim().is_empty() || given.prompt.len() > MAX_PROMPT_BYTES => {
                Err(wrong(&"the prompt is empty, or longer than 1 MiB"))
            }
            // A consultation's session is read-only, and must never be resumed with write access.
            Self { session: Some(_), .. } if task == PeerTask::Delegate => {
                Err(wrong(&"only `consult` continues a session"))
            }
            Self { fork: true, .. } if task == PeerTask::Consult => {
                Err(wrong(&"only `delegate` takes `fork`"))
            }
            _ => Ok(given),
        }
    }
}

/// The peer's working directory. No mount depends on it, so a box gains nothing by swapping it
/// after this check.
fn directory_in(context: &BoxContext, turn: &OpenTurn, given: Option<&Path>) -> Result<PathBuf> {
    let (place, given) = (&turn.place, given.unwrap_or(Path::new(".")));
    let directory = context.view.resolve(&place.root.join(given));
    let is_inside = place.extra.iter().chain([&place.root]).any(|root| directory.starts_with(root));
    let is_seen =
        context.view.decide(&directory, true).is_some_and(|it| it.access != Access::Hidden);
    if is_inside && is_seen && directory.is_dir() {
        return Ok(directory);
    }
    let given = text::shortened(&text::path(given), 300);
    Err(Error::new(format!("{given} is no visible directory of the project"))
        .fix("create it first, or name another"))
}

/// Compares files and not commits, so nothing that the peer does to git can hide a change.
async fn delegate(run: SubRun, lead: &BoxGate) -> Result<Value> {
    let undo = match BoxUndo::of_box(&lead.app, &lead.context) {
        Ok(undo) => undo,
        Err(error) => return delegation_result(run.run(&lead.app).await, Err(error)),
    };
    let baseline = undo.work(|tracker, scope| tracker.baseline(scope)).await?;
    let report = run.run(&lead.app).await;
    let difference = undo.work(|tracker, scope| tracker.changes_since(baseline, scope)).await;
    delegation_result(report, difference)
}

/// The work stays in the fork for the user to apply. The lead gets it as a patch to read.
async fn delegate_in_fork(run: SubRun, lead: &BoxGate, place: &WorkspaceRoots) -> Result<Value> {
    let (forks, name) = (
        Forks::of(&lead.app, place)?,
        run.fork.clone().ok_or_else(|| Error::new("there is no fork"))?,
    );
    // A cancelled turn drops this task, and the user still has to find the work.
    lead.prompter.tell(format!("The peer works in the fork `{name}`."));
    let (report, work) = (run.run(&lead.app).await, forks.work(&name).await);
    let difference = work.as_ref().map_err(Clone::clone).map(|work| {
        let (changed, deleted) = work.changed_and_removed();
        Difference { changed, deleted }
    });
    let result = delegation_result(report, difference);
    let Some(work) = work.ok().filter(|work| !work.is_empty()) else {
        forks.keep_if_worth_it(&name).await;
        return result;
    };
    let next = format!("`boxgate fork apply {name}` brings that into the project.");
    forks.waiting(&name, &next).await.into_iter().for_each(|line| lead.prompter.tell(line));
    let mut result = result?;
    let patch = work
        .patch()
        .map(|patch| text::shortened(&String::from_utf8_lossy(&patch), MAX_PATCH_CHARACTERS));
    result["fork"] = json!({ "name": name, "commits": work.commits(), "patch": patch.unwrap_or_else(|error| error.what) });
    Ok(result)
}

/// The run and the comparison can each fail, and the lead still needs the other's result.
fn delegation_result(report: Result<Report>, difference: Result<Difference>) -> Result<Value> {
    let listed = |paths: &[PathBuf]| {
        let names =
            paths.iter().take(MAX_LISTED_FILES).map(|path| path.to_string_lossy().into_owned());
        let unlisted = paths.len().saturating_sub(MAX_LISTED_FILES);
        let rest = (unlisted > 0).then(|| format!("… and {unlisted} more"));
        json!(names.chain(rest).collect::<Vec<_>>())
    };
    let files = match difference {
        Ok(Difference { changed, deleted }) => {
            json!({ "changed": listed(&changed), "deleted": listed(&deleted) })
        }
        Err(error) => json!({ "error": error.what }),
    };
    match report {
        Ok(report) => {
            let mut result = json!(report);
            result["files"] = files;
            Ok(result)
        }
        Err(error) => Err(Error { what: format!("{}\nfiles: {files}", error.what), ..error }),
    }
}

impl Toolbox for Peers {
    fn has_tools(&self, settings: &Settings) -> bool {
        self.allowed_tasks(settings).next().is_some()
    }

    fn tools<'a>(
        &'a self,
        context: &'a BoxContext,
        _: &'a dyn Asker,
    ) -> LocalBoxFuture<'a, Vec<Tool>> {
        let describe = |task| tools::describe(task, &self.role);
        Box::pin(std::future::ready(self.allowed_tasks(&context.settings).map(describe).collect()))
    }

    fn briefing(&self, settings: &Settings) -> Option<String> {
        let can_consult = || self.allowed_tasks(settings).any(|task| task == PeerTask::Consult);
        (self.role.council && can_consult()).then(|| tools::council(&self.role))
    }

    fn call<'a>(
        &'a self,
        name: &'a str,
        arguments: Value,
        caller: &'a Rc<BoxGate>,
    ) -> LocalBoxFuture<'a, Result<String, Failure>> {
        let task = if name == tools::DELEGATE { PeerTask::Delegate } else { PeerTask::Consult };
        Box::pin(async move { Ok(self.run_task(task, arguments, caller).await?.to_string()) })
    }
}
