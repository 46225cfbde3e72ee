//! What `boxgate run` and `boxgate shell` say about the box's stops, and the question about the
//! folders that the project needs outside itself.

use std::path::Path;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::run::Unattended;
use crate::base::config::Policy;
use crate::base::error::Result;
use crate::base::stops::{Audience, Stops, as_hint, as_sentence};
use crate::base::text;
use crate::cli::terminal;
use crate::gate::{Actor, Answer, AnswerOwner, Asker, BoxContext, Decision, Question, Scope};
use crate::launch::{App, Needed, NeededFolders};
use crate::sandbox::Outcome;

/// Stops that follow one another within this time are told together.
const QUIET: Duration = Duration::from_millis(500);

struct FolderAsker;

/// Returns whether the user has granted a folder, which takes a new box. Each run is a process of
/// its own, so a refusal is stored.
pub async fn offer_folders(
    app: &App,
    context: &BoxContext,
    directory: &Path,
    line: &str,
) -> Result<bool> {
    let workspace = context.workspace.as_deref().unwrap_or(directory);
    let topic = |needed: &Needed| format!("folder {}", text::path(&needed.folder));
    let mut needed = app.folders.missing(context, directory, line);
    needed.retain(|it| !app.store.was_notice_shown(workspace, &topic(it)).unwrap_or(false));
    let actor = Actor::outside_session(context, Policy::Ask, AnswerOwner::Box(0));
    let decision = app.folders.offer(&app.gate, &actor, &needed, &FolderAsker).await;
    if matches!(decision, Some(Decision::Denied(_))) {
        needed.iter().try_for_each(|it| app.store.mark_notice_shown(workspace, &topic(it)))?;
    }
    Ok(decision == Some(Decision::Allowed))
}

/// Tells the user of stops while the command runs, since a server or a shell may run for hours. A
/// shell does not say which of its commands fail, so there every stop counts.
pub async fn tell_meanwhile(stops: &Stops, is_shell: bool) -> ! {
    loop {
        stops.new_entry().await;
        while tokio::time::timeout(QUIET, stops.new_entry()).await.is_ok() {}
        if is_shell {
            stops.blame_all();
        }
        for clause in stops.take(Audience::User) {
            Unattended("").tell(as_sentence(&clause));
        }
    }
}

/// Adds the folders that the box lacks to the hint of a command that has failed. One that the command
/// itself names is added in any case: `npm install` succeeds with a link that leads nowhere.
pub fn add_missing_folders(
    app: &App,
    context: &BoxContext,
    (directory, line): (&Path, &str),
    audience: Audience,
    outcome: &mut Outcome,
) {
    let needed = match outcome.exit_code {
        Some(0) | None => NeededFolders::missing_for_command(context, directory, line),
        Some(_) => app.folders.missing(context, directory, line),
    };
    let stops = context.stops();
    stops.record_as_cause(needed.into_iter().map(Into::into));
    outcome.hint = as_hint(outcome.hint.take().into_iter().chain(stops.take(audience)));
}

impl Asker for FolderAsker {
    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Answer> {
        let choices = "[y]es, this once; [a]lways; [n]o, and do not ask again:";
        let answer =
            match terminal::ask(&format!("{} {choices}", question.in_one_line())).as_deref() {
                Some("y" | "yes") => Answer::Allow(Scope::Once),
                Some("a" | "always") => Answer::Allow(Scope::Workspace),
                Some("n" | "no") => Answer::Reject,
                _ => Answer::Cancelled,
            };
        Box::pin(std::future::ready(answer))
    }

    fn tell(&self, notice: String) {
        Unattended("").tell(notice)
    }
}
