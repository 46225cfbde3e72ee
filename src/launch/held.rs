//! Puts the box's changes to protected files to the user, as one diff, when a turn or command ends.

use std::path::Path;

use tokio::task::spawn_blocking;

use crate::base::quote::code_span;
use crate::base::text;
use crate::gate::{Actor, Asker, BoxContext, Decision, Gate, Request};
use crate::workspace::held::{HeldChange, SetAside};

/// The most that the diffs of one dialog may take.
const MAX_SHOWN_BYTES: usize = 1 << 20;
const MAX_NAMED: usize = 20;

/// What to say about changes that have not reached the host, in Markdown.
pub struct Unapplied {
    pub for_user: String,
    /// `None` while the box still sees its own versions.
    pub for_agent: Option<String>,
}

/// Without an asker, as after a cancellation, the changes stay held for the end of the next turn.
pub async fn review_held(
    gate: &Gate,
    actor: &Actor<'_>,
    asker: Option<&dyn Asker>,
) -> Option<Unapplied> {
    let context = actor.context;
    let (view, workspace) = (context.view.clone(), context.workspace.clone().unwrap_or_default());
    let (changes, diff) = spawn_blocking(move || show(view.review(), &workspace)).await.ok()?;
    let offered = changes.iter().filter(|change| change.obstacle.is_none());
    let offered: Vec<_> = offered.map(|change| change.path.clone()).collect();
    let decision = match asker {
        _ if changes.is_empty() => return None,
        _ if offered.is_empty() => Decision::Allowed,
        Some(asker) => gate.decide(actor, &Request::held(offered, diff), asker).await,
        None => Decision::Cancelled,
    };
    if decision == Decision::Cancelled {
        let names: Vec<_> = changes.iter().map(|change| name(context, &change.path)).collect();
        let for_user = format!(
            "The box has changed {}, and your versions are unchanged. You will be asked when the next turn ends.",
            text::some_of(&names, MAX_NAMED)
        );
        return Some(Unapplied { for_user, for_agent: None });
    }
    let (view, is_accepted) = (context.view.clone(), decision == Decision::Allowed);
    let aside = spawn_blocking(move || view.settle(changes, is_accepted)).await.ok()?;
    let why = match decision {
        Decision::Denied(denial) => format!(": {}", denial.reason),
        _ => String::new(),
    };
    report(context, aside, &why)
}

/// Joins the diffs for the dialog. A change that does not fit cannot be accepted, since the user
/// would not have seen it.
pub(super) fn show(mut changes: Vec<HeldChange>, workspace: &Path) -> (Vec<HeldChange>, String) {
    let mut all = String::new();
    for change in changes.iter_mut().filter(|change| change.obstacle.is_none()) {
        let diff = change.diff(change.path.strip_prefix(workspace).unwrap_or(&change.path));
        if all.len() + diff.len() > MAX_SHOWN_BYTES {
            change.obstacle = Some("it is too large to show".into());
        } else {
            all.extend([&diff, "\n"]);
        }
    }
    (changes, all)
}

fn report(
    context: &BoxContext,
    SetAside { paths, folder }: SetAside,
    why: &str,
) -> Option<Unapplied> {
    let explained = paths.iter().map(|(path, why)| match why {
        Some(why) => format!("{} (because {why})", name(context, path)),
        None => name(context, path),
    });
    let names = text::some_of(&explained.collect::<Vec<_>>(), MAX_NAMED);
    let what = format!(
        "The box's changes to {names} were not applied{why}. The earlier versions are back, and may differ from `HEAD`, so check `git status` before the next commit."
    );
    let place =
        folder.map(|folder| format!(" The box's are in {}.", code_span(&text::path(&folder))));
    (!paths.is_empty()).then(|| Unapplied {
        for_user: format!("{what}{}", place.unwrap_or_default()),
        for_agent: Some(what),
    })
}

fn name(context: &BoxContext, path: &Path) -> String {
    let near = context.workspace.as_ref().and_then(|root| path.strip_prefix(root).ok());
    code_span(&text::path(near.unwrap_or(path)))
}
