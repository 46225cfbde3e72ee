//! boxgate's own slash commands. The agent sees neither them nor their answers.

use std::fmt::Write;

use super::undo::UndoRecorder;
use super::{Boxes, SessionContext, dev_servers, forks, reveal};
use crate::acp::relay::{OwnCommand, TurnId};
use crate::base::error::Result;
use crate::base::quote::code_span;
use crate::base::store::{GrantScope, Outcome};
use crate::base::text;
use crate::gate::{AnswerOwner, INSIDE_THE_BOX};

const MAX_LISTED: usize = 100;

pub async fn answer(
    (undo, boxes): (&UndoRecorder, &Boxes),
    session: &SessionContext,
    turn: TurnId,
    command: OwnCommand,
) -> Result<()> {
    let answer = match command {
        OwnCommand::Status => status(session).await?,
        OwnCommand::Grants(arguments) => grants(session, &arguments).await?,
        OwnCommand::Undo(arguments) => undo.command(session, turn, &arguments).await?,
        OwnCommand::Fork(command) => forks::answer(boxes, session, turn, command).await?,
    };
    session.relay.with(|relay| relay.say(session.key, &answer));
    Ok(())
}

async fn status(session: &SessionContext) -> Result<String> {
    let context = &session.live.context;
    let listed = |items: Vec<String>| {
        if items.is_empty() {
            "none".into()
        } else {
            text::some_of(&items.iter().map(|item| code_span(item)).collect::<Vec<_>>(), 8)
        }
    };
    let hidden = reveal::hidden_files(&session.live).await;
    let hidden = hidden.iter().map(|file| text::path(&file.path)).collect();
    let records = session.app.store.records(None, Some(&session.info.name), u32::MAX)?;
    let count = |outcome| records.iter().filter(|record| record.outcome == outcome).count();

    let mut status = format!(
        "**The box**\n\n- Back end: {}, with the `{}` view. Policy: `{}`.\n- Chosen because {}.\n",
        session.live.runner.backend,
        session.live.runner.view_kind.name(),
        session.info.policy.name(),
        session.live.backends_reason.replace(['`', '[', '<'], "")
    );
    _ = writeln!(status, "- Folders: {}.", listed(context.view.describe()));
    let limits = match &context.fork {
        Some(name) => {
            _ = writeln!(
                status,
                "- The box has the fork {} in the place of the project.",
                code_span(name.as_str())
            );
            "The fork holds only their stand-ins."
        }
        None => context.view.kind().leaves_open(),
    };
    _ = writeln!(status, "- Hidden: {}. {limits}", listed(hidden));
    let allowed = context.settings.allowed_hosts.iter().map(|host| &host.rule);
    let routes = context.settings.allowed_requests.iter().map(|route| route.rule.to_string());
    let hosts =
        allowed.chain(&context.agents_hosts).map(ToString::to_string).chain(routes).collect();
    let unlisted = format!("{:?}", context.settings.unlisted).to_lowercase();
    _ = writeln!(status, "- Open hosts: {}. Others: `{unlisted}`.", listed(hosts));
    _ = writeln!(status, "- {}", session.live.runner.limits.describe());
    let servers = session.live.server_offers.upgrade().map(|it| it.describe());
    for address in session.live.addresses.iter().chain(servers.iter().flatten()) {
        _ = writeln!(status, "- {address}");
    }
    if session.live.has_key {
        status.push_str("- The model's key stays on the host; the box has a placeholder.\n");
    }
    if session.live.freshness.borrow().untrusted.is_some() {
        status.push_str("- The project's settings are not trusted, so they only narrow.\n");
    }
    _ = writeln!(
        status,
        "\n**This session:** {} allowed, {} denied, {} cancelled. `boxgate log` lists them.\n",
        count(Outcome::Allowed),
        count(Outcome::Denied),
        count(Outcome::Cancelled)
    );
    for record in records.iter().rev().filter(|record| record.outcome == Outcome::Denied).take(5) {
        let subject = code_span(&text::shortened(&record.subject, 100));
        _ = writeln!(status, "- Denied {} {subject}", record.action);
    }
    Ok(status)
}

async fn grants(session: &SessionContext, arguments: &str) -> Result<String> {
    let (store, gate) = (&session.app.store, &session.app.gate);
    let workspace = session.live.context.workspace.clone().unwrap_or_default();
    let holders = [AnswerOwner::Session(session.key.0), AnswerOwner::Box(session.info.in_box.0)];
    let usage = "`/box-grants inside` allows everything inside the box. `/box-grants revoke ID` takes a grant back, and `/box-grants revoke session` all of this session's. `/box-grants reveal NAME` shows the box one hidden file or value, and `/box-grants publish PORT` lets your browser reach a server in the box.";
    match arguments.split_whitespace().collect::<Vec<_>>().as_slice() {
        [] | ["list"] => {}
        ["revoke", "session"] => {
            holders.into_iter().for_each(|owner| gate.forget(owner));
            session.live.freshness.borrow_mut().invalidate();
            return Ok("This session's grants are revoked.".into());
        }
        ["revoke", id] if let Ok(id) = id.parse() => {
            let outcome = if store.revoke_grant(id)? { "is revoked" } else { "does not exist" };
            return Ok(format!("Grant {id} {outcome}."));
        }
        ["inside"] => {
            let (action, pattern) = INSIDE_THE_BOX;
            let reach = GrantScope::Workspace(&workspace);
            store.add_grant(action, pattern, reach)?;
            let id = store.find_grant(action, pattern, reach)?.map_or(0, |grant| grant.id);
            return Ok(format!(
                "Everything inside the box is now allowed in this project, for every agent. What leaves the box still asks, and deny rules hold. `/box-grants revoke {id}` takes this back."
            ));
        }
        ["publish", port] if let Ok(port @ 1..) = port.parse() => {
            return dev_servers::publish(session, port).await;
        }
        ["reveal", ..] => {
            let name = arguments.trim().trim_start_matches("reveal").trim();
            return reveal::answer(session, name).await;
        }
        _ => return Ok(usage.into()),
    }
    let mut lines = Vec::new();
    let mut add = |id: &str, action: &str, pattern: &str, reach: &str| {
        let pattern = code_span(&text::shortened(pattern, 200));
        lines.push(format!("- **{id}** {action} {pattern} in {reach}\n"));
    };
    for (action, pattern) in gate.session_grants(&holders) {
        add("session", &action, &pattern, "this session");
    }
    for grant in store.grants(Some(&workspace))? {
        let reach = if grant.workspace.is_some() { "this project" } else { "every project" };
        add(&grant.id.to_string(), &grant.action, &grant.pattern, reach);
    }
    Ok(match lines.len() {
        0 => "There are no grants here yet.".into(),
        1..=MAX_LISTED => format!("{}\n{usage}", lines.concat()),
        all => format!(
            "{}\nThese are {MAX_LISTED} of {all}; `boxgate grants list` has all. {usage}",
            lines[..MAX_LISTED].concat()
        ),
    })
}
