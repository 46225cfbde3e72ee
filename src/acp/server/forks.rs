//! `/box-diff`, `/box-apply`, `/box-update` and `/box-discard`, and the line that ends a turn in a fork.

use super::{Boxes, SessionContext};
use crate::acp::messages::{SessionUpdate, ToolCall, ToolCallContent, ToolCallStatus};
use crate::acp::relay::{DialogOwner, ForkCommand, OWN_ID_PREFIX, TurnId};
use crate::base::error::{Error, Result};
use crate::base::fork_name::ForkName;
use crate::base::quote::code_span;
use crate::forks::{FileDiff, Work};
use crate::gate::{Answer, Dialog, DialogOption, Scope};
use crate::launch::Forks;
use crate::undo::Label;

/// More would stall an editor. `boxgate fork diff` has no limit.
const MAX_DIFFS: usize = 200;
const MAX_DIFF_BYTES: usize = 8 << 20;
const MAX_LINES: usize = 300;

struct InFork<'a> {
    session: &'a SessionContext,
    turn: TurnId,
    forks: Forks,
    name: &'a ForkName,
}

pub async fn answer(
    boxes: &Boxes,
    session: &SessionContext,
    turn: TurnId,
    command: ForkCommand,
) -> Result<String> {
    let Some(name) = &session.info.place.fork else {
        return Ok("This thread works in the project itself. Its `Box fork` option gives it a copy of its own.".into());
    };
    let others = session.relay.read().others_in_fork(session.key);
    if others && command != ForkCommand::Diff {
        return Err(
            Error::new("another thread is at work in this fork").fix("wait for it, or cancel it")
        );
    }
    let this = InFork { session, turn, forks: Forks::of(&session.app, &session.info.place)?, name };
    match command {
        ForkCommand::Diff => {
            Ok(this.show(&*this.forks.work(name).await?)?.unwrap_or_else(|| this.nothing()))
        }
        ForkCommand::Apply => this.apply().await,
        ForkCommand::Update => this.update().await,
        ForkCommand::Discard => this.discard(boxes).await,
    }
}

pub async fn tell_what_waits(session: &SessionContext) {
    let Some(name) = &session.info.place.fork else { return };
    let next = match session.relay.read().editor().is_headless {
        true => format!("`boxgate fork apply {name}` brings that into the project."),
        false => "`/box-diff` shows that, and `/box-apply` brings it into the project.".into(),
    };
    match Forks::of(&session.app, &session.info.place) {
        Ok(forks) => forks.waiting(name, &next).await.iter().for_each(|line| session.tell(line)),
        Err(error) => tracing::warn!("{error}"),
    }
}

impl InFork<'_> {
    fn nothing(&self) -> String {
        format!("Nothing is waiting in the fork {}.", code_span(self.name.as_str()))
    }

    /// Sends the diffs as tool calls, and returns the list of all changes. `None` if there are none.
    fn show(&self, work: &Work) -> Result<Option<String>> {
        let Some(headline) = work.headline() else { return Ok(None) };
        let (diffs, mut room) = (work.diffs()?, MAX_DIFF_BYTES);
        let count = diffs.len();
        let fits = |diff: &FileDiff| {
            let left = room.checked_sub(diff.new.len() + diff.old.as_ref().map_or(0, String::len));
            left.inspect(|left| room = *left).is_some()
        };
        let diffs: Vec<_> = diffs.into_iter().filter(fits).take(MAX_DIFFS).collect();
        let lines = work.summary();
        let is_cut = diffs.len() < count || lines.len() > MAX_LINES;
        // Zed does not show a diff's path, so each gets a call whose title has it.
        for (index, FileDiff { path, name, old, new }) in diffs.into_iter().enumerate() {
            let id = format!("{OWN_ID_PREFIX}fork-{}-{index}", self.turn.0);
            let path = path.to_string_lossy().into_owned();
            let call = ToolCall {
                title: Some(code_span(&name)),
                kind: Some("edit"),
                content: Some(vec![ToolCallContent::Diff { path, old_text: old, new_text: new }]),
                ..ToolCall::new(&id, ToolCallStatus::Completed)
            };
            self.session
                .relay
                .with(|relay| relay.send_update(self.session.key, SessionUpdate::ToolCall(call)));
        }
        let listed: String =
            lines.iter().take(MAX_LINES).map(|line| format!("- {line}\n")).collect();
        let rest = if is_cut {
            format!("That is only a part. `boxgate fork diff {}` shows all.\n\n", self.name)
        } else {
            String::new()
        };
        Ok(Some(format!(
            "The fork {} has {headline}:\n\n{listed}\n{rest}",
            code_span(self.name.as_str())
        )))
    }

    async fn ask(&self, question: String, [yes, no]: [&str; 2]) -> bool {
        let options = vec![DialogOption::allow(Scope::Once, yes), DialogOption::reject(no)];
        matches!(
            self.session.ask(self.turn, Dialog::plain(question, options)).await,
            Answer::Allow(_)
        )
    }

    async fn apply(&self) -> Result<String> {
        let Self { session, forks, name, .. } = self;
        let work = forks.work(name).await?;
        let Some(headline) = work.headline() else { return Ok(self.nothing()) };
        let mut plan = forks.plan(&work).await?;
        if !plan.conflicts.is_empty() {
            return self.offer_update(work.conflict(&plan)).await;
        }
        let shown =
            self.show(&work)?.into_iter().chain(work.caveats(&plan)).collect::<Vec<_>>().join(" ");
        session.relay.with(|relay| relay.say(session.key, &shown));
        if !self.ask(format!("Apply {headline} to the project?"), ["Apply", "Not now"]).await {
            return Ok("Nothing was changed.".into());
        }
        let prompter = session.prompter(DialogOwner::Turn(session.key, self.turn));
        let review =
            forks.review(&mut plan, (&session.app.gate, &session.actor()), &prompter).await;
        let Some(review) = review else { return Ok("Nothing was changed.".into()) };
        let label =
            Label::new("fork".into(), &format!("apply {name}"), Some(session.info.name.clone()));
        match forks.apply(&work, review, label).await? {
            Ok(applied) => Ok(work.outcome(&applied, "/box-undo").join(" ")),
            Err(plan) => self.offer_update(work.conflict(&plan)).await,
        }
    }

    async fn offer_update(&self, conflict: String) -> Result<String> {
        let conflict = format!("There is a conflict: {conflict}.");
        let question = format!(
            "{conflict} Bring the project's changes into the fork, for the agent to resolve?"
        );
        match self.ask(question, ["Update the fork", "Not now"]).await {
            true => self.update().await,
            false => {
                Ok(format!("{conflict} `/box-update` brings the project's changes into the fork."))
            }
        }
    }

    async fn update(&self) -> Result<String> {
        let updated = self.forks.update(self.name).await?;
        let said = updated.describe();
        self.session.relay.with(|relay| relay.tell_agents(self.session.key, &said));
        let next = if updated.has_conflicts() {
            " The agent hears of this with your next prompt. Then `/box-apply` again."
        } else {
            ""
        };
        Ok(said + next)
    }

    async fn discard(&self, boxes: &Boxes) -> Result<String> {
        let Self { session, forks, name, .. } = self;
        let lost = forks
            .work(name)
            .await
            .map_or_else(|_| Some("work that cannot be read".into()), |it| it.at_stake());
        if let Some(lost) = lost
            && !self
                .ask(
                    format!("The fork has {lost}, which would be lost. Discard it?"),
                    ["Discard", "Keep it"],
                )
                .await
        {
            return Ok("Nothing was changed.".into());
        }
        for id in session.relay.with(|relay| relay.vacate_fork(session.key)) {
            boxes.gone(id).await;
        }
        forks.discard(name).await?;
        let note = "The user has discarded your copy of the project. You now have a fresh one, without your earlier changes.";
        session.relay.with(|relay| relay.tell_agents(session.key, note));
        Ok("The fork is discarded. This thread's next prompt gets a new one, unless you turn its `Box fork` option off.".into())
    }
}
