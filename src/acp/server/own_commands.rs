//! `/box`, `/box-grants` and `/box-undo`. The agent sees neither them nor their answers.

use std::fmt::Write;
use std::rc::Rc;

use super::{Server, SessionContext};
use crate::acp::relay::{OwnCommand, TurnId};
use crate::base::error::Result;
use crate::base::quote::code_span;
use crate::base::store::{Outcome, REVEAL, Reach};
use crate::base::text;
use crate::gate::Holder;

const MAX_LISTED: usize = 100;

impl Server {
    pub(super) async fn answer_command(
        self: &Rc<Self>,
        visit: &SessionContext,
        turn: TurnId,
        command: OwnCommand,
    ) -> Result<()> {
        let answer = match command {
            OwnCommand::Status => self.status(visit)?,
            OwnCommand::Grants(arguments) => self.grants(visit, &arguments).await?,
            OwnCommand::Undo(arguments) => self.undo(visit, turn, &arguments).await?,
        };
        self.with(|relay| relay.say(visit.key, &answer));
        Ok(())
    }

    fn status(&self, visit: &SessionContext) -> Result<String> {
        let context = &visit.live.context;
        let listed = |items: Vec<String>| {
            if items.is_empty() {
                "none".into()
            } else {
                text::some_of(&items.iter().map(|item| code_span(item)).collect::<Vec<_>>(), 8)
            }
        };
        let root = context.workspace.clone().unwrap_or_default();
        let hidden = context
            .view
            .hidden_in_workspace()
            .iter()
            .map(|path| text::path(path.strip_prefix(&root).unwrap_or(path)))
            .collect();
        let records = self.app.store.records(None, Some(&visit.session.name), u32::MAX)?;
        let count = |outcome| records.iter().filter(|record| record.outcome == outcome).count();

        let mut status = format!(
            "**The box**\n\n- Back end: {}, with the `{}` view. Policy: `{}`.\n- Chosen because {}.\n",
            visit.live.runner.backend,
            context.view.kind().name(),
            visit.session.policy.name(),
            visit.live.backends_reason.replace(['`', '[', '<'], "")
        );
        _ = writeln!(status, "- Folders: {}.", listed(context.view.describe()));
        _ = writeln!(status, "- Hidden: {}. {}", listed(hidden), context.view.kind().leaves_open());
        let hosts = context
            .settings
            .allowed_hosts
            .iter()
            .map(|host| &host.rule)
            .chain(&context.agents_hosts)
            .map(ToString::to_string)
            .collect();
        _ = writeln!(
            status,
            "- Open hosts: {}. Others: `{}`.",
            listed(hosts),
            format!("{:?}", context.settings.unlisted).to_lowercase()
        );
        _ = writeln!(status, "- {}", visit.live.runner.limits.describe());
        visit.live.addresses.iter().for_each(|address| _ = writeln!(status, "- {address}"));
        if visit.live.has_key {
            status.push_str("- The model's key stays on the host; the box has a placeholder.\n");
        }
        if visit.live.freshness.borrow().untrusted.is_some() {
            status.push_str("- The project's settings are not trusted, so they only narrow.\n");
        }
        _ = writeln!(
            status,
            "\n**This session:** {} allowed, {} denied, {} cancelled. `boxgate log` lists them.\n",
            count(Outcome::Allowed),
            count(Outcome::Denied),
            count(Outcome::Cancelled)
        );
        for record in
            records.iter().rev().filter(|record| record.outcome == Outcome::Denied).take(5)
        {
            _ = writeln!(
                status,
                "- Denied {} {}",
                record.action,
                code_span(&text::shortened(&record.subject, 100))
            );
        }
        Ok(status)
    }

    async fn grants(&self, visit: &SessionContext, arguments: &str) -> Result<String> {
        let (store, gate, workspace) = (
            &self.app.store,
            &self.app.gate,
            visit.live.context.workspace.clone().unwrap_or_default(),
        );
        let holders = [Holder::Session(visit.key.0), Holder::Box(visit.session.in_box.0)];
        let usage = "`/box-grants revoke ID` takes one back, and `/box-grants revoke session` all of this session's.";
        match arguments.split_whitespace().collect::<Vec<_>>().as_slice() {
            [] | ["list"] => {}
            ["revoke", "session"] => {
                holders.into_iter().for_each(|holder| gate.forget(holder));
                visit.live.freshness.borrow_mut().doubt();
                return Ok("This session's grants are revoked.".into());
            }
            ["revoke", id] if let Ok(id) = id.parse() => {
                return Ok(format!(
                    "Grant {id} {}.",
                    if store.revoke_grant(id)? { "is revoked" } else { "does not exist" }
                ));
            }
            ["reveal"] => {
                let tracked = self.tracked_secrets(visit).await;
                tracked.iter().try_for_each(|pattern| {
                    store.add_grant(REVEAL, pattern, Reach::Workspace(&workspace))
                })?;
                return Ok(format!(
                    "Revealed from the next prompt on: {} tracked files. `/box-grants` lists them.",
                    tracked.len()
                ));
            }
            _ => return Ok(usage.into()),
        }
        let stored = store.grants(Some(&workspace))?.into_iter().map(|grant| {
            (
                grant.id.to_string(),
                grant.action,
                grant.pattern,
                if grant.workspace.is_some() { "this project" } else { "every project" },
            )
        });
        let held = gate
            .session_grants(&holders)
            .into_iter()
            .map(|(action, pattern)| ("session".into(), action, pattern, "this session"));
        let lines: Vec<_> = held
            .chain(stored)
            .map(|(id, action, pattern, reach)| {
                format!(
                    "- **{id}** {action} {} in {reach}\n",
                    code_span(&text::shortened(&pattern, 200))
                )
            })
            .collect();
        Ok(match lines.len() {
            0 => "There are no grants here yet.".into(),
            1..=MAX_LISTED => format!("{}\n{usage}", lines.concat()),
            all => format!(
                "{}\nThese are {MAX_LISTED} of {all}; `boxgate grants list` has all. {usage}",
                lines[..MAX_LISTED].concat()
            ),
        })
    }
}
