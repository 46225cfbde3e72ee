//! Other agents that the lead can ask or set to work, each in a box of its own.

mod tools;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::agents::Choice;
use crate::config::{Policy, Role, Settings};
use crate::error::{Error, Result};
use crate::gate::{Actor, Asker, Decision, Errand, Request, Scene, Subject};
use crate::headless::{Report, SubRun};
use crate::launch::BoxUndo;
use crate::launch::{Keeper, Machine, OpenTurn};
use crate::text;
use crate::tools::{Failure, Tool, Toolbox};
use crate::undo::Difference;
use crate::workspace::Access;

/// Each is a box and an agent's process. Further calls wait.
const MAX_AT_WORK: usize = 4;
const MAX_PROMPT_BYTES: usize = 1 << 20;
const MAX_LISTED_FILES: usize = 500;

pub struct Peers {
    role: Role,
    at_work: Semaphore,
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
}

impl Peers {
    /// Fails now, and not in the middle of a turn, on a peer that does not exist.
    pub fn join(machine: &Machine, role: Role) -> Result<()> {
        if role == Role::default() {
            return Ok(());
        }
        role.check()?;
        if machine.agent == Choice::Shell && !role.peers.is_empty() {
            return Err(Error::usage("the shell agent has no model to lead peers")
                .fix("name another agent, or no peers"));
        }
        let settings = machine.settings_here()?;
        for peer in &role.peers {
            let occupant =
                Choice::named(peer).and_then(|it| it.occupant(&settings, &machine.directories));
            occupant.map_err(|error| error.within("cannot use this peer"))?;
        }
        machine.tools.add(Rc::new(Self { role, at_work: Semaphore::new(MAX_AT_WORK) }));
        Ok(())
    }

    fn errands(&self, settings: &Settings) -> impl Iterator<Item = Errand> {
        let is_possible = |errand: &Errand| {
            !self.role.peers.is_empty() && settings.capabilities.admits(errand.action())
        };
        [Errand::Consult, Errand::Delegate].into_iter().filter(is_possible)
    }

    async fn send(
        &self,
        errand: Errand,
        arguments: Value,
        lead: &Keeper,
    ) -> Result<Value, Failure> {
        let arguments = Arguments::checked(arguments, errand, &self.role)?;
        let turn = lead.face.turn().ok_or_else(|| Error::new("a peer works only during a turn"))?;
        let request = Request::of(Subject::Peer { name: arguments.peer.clone(), errand });
        let actor = Actor { policy: turn.policy, ..lead.actor() };
        let cancelled = || Error::new("the turn has ended, and the peer was stopped").into();
        match lead.machine.gate.decide(&actor, &request, &*lead.face).await {
            Decision::Allowed => {}
            Decision::Denied(denial) => return Err(denial.into()),
            Decision::Cancelled => return Err(cancelled()),
        }
        let run = self.plan(errand, arguments, lead, &turn)?;
        let work = async {
            let _place = self.at_work.acquire().await;
            match errand {
                Errand::Consult => Ok(json!(lead.machine.sub_run(run).await?)),
                Errand::Delegate => delegate(run, lead, &turn.place.root).await,
            }
        };
        turn.ended.run_until_cancelled(work).await.ok_or_else(cancelled)?.map_err(Failure::from)
    }

    fn plan(
        &self,
        errand: Errand,
        given: Arguments,
        lead: &Keeper,
        turn: &OpenTurn,
    ) -> Result<SubRun> {
        let directory = directory_in(&lead.scene, turn, given.directory.as_deref())?;
        Ok(SubRun {
            within: Some(turn.place.clone()),
            session: given.session,
            model: given.model.or_else(|| self.role.models.get(&given.peer).cloned()),
            max_turns: given.max_turns.into_iter().chain(self.role.max_turns).min(),
            policy: Some(if errand == Errand::Consult { Policy::Plan } else { turn.policy }),
            capabilities: lead.scene.settings.capabilities.clone(),
            face: Some(lead.face.clone()),
            ..SubRun::new("peer", Choice::named(&given.peer)?, directory, given.prompt)
        })
    }
}

impl Arguments {
    fn checked(arguments: Value, errand: Errand, role: &Role) -> Result<Self> {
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
            // A session that was once read-only stays so.
            Self { session: Some(_), .. } if errand == Errand::Delegate => {
                Err(wrong(&"only `consult` continues a session"))
            }
            _ => Ok(given),
        }
    }
}

/// It is only where the peer starts. No mount depends on it, so the box gains nothing by a race.
fn directory_in(scene: &Scene, turn: &OpenTurn, given: Option<&Path>) -> Result<PathBuf> {
    let (place, given) = (&turn.place, given.unwrap_or(Path::new(".")));
    let directory = scene.view.resolve(&place.root.join(given));
    let is_inside = place.extra.iter().chain([&place.root]).any(|root| directory.starts_with(root));
    let is_seen = scene.view.decide(&directory, true).is_some_and(|it| it.access != Access::Hidden);
    if is_inside && is_seen && directory.is_dir() {
        return Ok(directory);
    }
    let given = text::shortened(&text::path(given), 300);
    Err(Error::new(format!("{given} is no visible directory of the project"))
        .fix("create it first, or name another"))
}

/// Compares files and not commits, so nothing that the peer does to git can hide a change.
async fn delegate(run: SubRun, lead: &Keeper, workspace: &Path) -> Result<Value> {
    let tracker =
        lead.machine.tracker(workspace, &lead.machine.git(&lead.scene), &lead.scene.settings);
    let undo = BoxUndo::new(tracker, &lead.scene);
    let baseline = undo.work(|tracker, scope| tracker.baseline(scope)).await?;
    let report = lead.machine.sub_run(run).await;
    let difference = undo.work(|tracker, scope| tracker.changes_since(baseline, scope)).await;
    describe(report, difference)
}

/// Either half can fail, and the lead still needs the other.
fn describe(report: Result<Report>, difference: Result<Difference>) -> Result<Value> {
    let listed = |paths: &[PathBuf]| {
        let names =
            paths.iter().take(MAX_LISTED_FILES).map(|path| path.to_string_lossy().into_owned());
        let rest = paths
            .len()
            .checked_sub(MAX_LISTED_FILES + 1)
            .map(|it| format!("… and {} more", it + 1));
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
        self.errands(settings).next().is_some()
    }

    fn tools<'a>(&'a self, scene: &'a Scene, _: &'a dyn Asker) -> LocalBoxFuture<'a, Vec<Tool>> {
        let describe = |errand| tools::describe(errand, &self.role);
        Box::pin(std::future::ready(self.errands(&scene.settings).map(describe).collect()))
    }

    fn briefing(&self, settings: &Settings) -> Option<String> {
        let can_consult = || self.errands(settings).any(|errand| errand == Errand::Consult);
        (self.role.council && can_consult()).then(|| tools::council(&self.role))
    }

    fn call<'a>(
        &'a self,
        name: &'a str,
        arguments: Value,
        caller: &'a Rc<Keeper>,
    ) -> LocalBoxFuture<'a, Result<String, Failure>> {
        let errand = if name == tools::DELEGATE { Errand::Delegate } else { Errand::Consult };
        Box::pin(async move { Ok(self.send(errand, arguments, caller).await?.to_string()) })
    }
}
