//! Binds `run = "host"` to a command. The setting names a server, but the editor supplies what
//! runs under that name, and may have it from a repository. So the user approves each command.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::json;

use super::placement::Program;
use crate::acp::relay::{Audience, TurnId};
use crate::acp::server::asking::{answer_in, option};
use crate::acp::server::{Server, SessionContext};
use crate::base::config::digest;
use crate::base::error::Error;
use crate::base::quote::code_span;
use crate::base::store::{Reach, Store};
use crate::base::text;
use crate::gate::{Answer, Dialog, Scope, quoted};
use crate::secrets::redact::looks_secret;

const ACTION: &str = "mcp.run";
/// What the user cannot read whole cannot be approved.
const MAX_SHOWN_CHARACTERS: usize = 2000;

/// The answers that hold until the editor closes, by grant pattern. "Always" is in the store.
#[derive(Default)]
pub struct Approvals(RefCell<BTreeMap<String, bool>>);

/// One command under one server's name.
#[derive(Clone)]
pub struct HostCommand {
    name: String,
    /// It covers the variables too, since `NODE_OPTIONS` or `PATH` also decide what runs.
    pattern: String,
    shell_line: String,
}

impl Approvals {
    /// `None` if the user has not answered yet.
    pub fn answer_for(&self, command: &HostCommand, store: &Store) -> Option<bool> {
        let grant = store.find_grant(ACTION, &command.pattern, Reach::Everywhere);
        let is_granted = grant.is_ok_and(|grant| grant.is_some());
        is_granted.then_some(true).or_else(|| self.0.borrow().get(&command.pattern).copied())
    }
}

impl HostCommand {
    pub fn new(name: &str, Program { command, args, env }: &Program) -> Self {
        // Editors keep variables in hash maps, so their order means nothing. The last of a name wins.
        let env: BTreeMap<_, _> = env.iter().map(|(name, value)| (name, value)).collect();
        let digest = digest(json!([command, args, env]).to_string().as_bytes());
        let word = |text: &String| shlex::try_quote(text).map_or(format!("{text:?}"), Into::into);
        let variables = env.iter().map(|(name, value)| match is_token(name, value) {
            true => format!("{}=…", word(name)),
            false => format!("{}={}", word(name), word(value)),
        });
        let words: Vec<_> = variables.chain([command].into_iter().chain(args).map(word)).collect();
        Self {
            name: name.to_owned(),
            pattern: format!("{name} {digest}"),
            shell_line: words.join(" "),
        }
    }

    pub fn refusal(&self) -> String {
        let failure = Error::new("you have not approved its command to run on the host")
            .fix("restart the agent in the editor, and boxgate asks again");
        super::notice(&self.name, &failure)
    }
}

/// Only a single plain word is masked, so that no mask can hide a path, an option or code.
fn is_token(name: &str, value: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.=+".contains(c);
    value.starts_with(|c: char| c.is_ascii_alphanumeric())
        && value.chars().all(is_plain)
        && looks_secret(&format!("{name}={value}"))
}

impl Server {
    /// Agents start their servers as a session opens, when nobody can be asked, so one that is not
    /// approved is left out until the first prompt. Returns whether the box now lacks an approved one.
    pub(in crate::acp::server) async fn approve_host_servers(
        self: &Rc<Self>,
        visit: &SessionContext,
        turn: TurnId,
    ) -> bool {
        let in_box = visit.session.in_box;
        let left_out = self.mcp.given.borrow().get(&in_box).map(|given| given.unapproved.clone());
        let mut lacks_one = false;
        for command in left_out.unwrap_or_default().into_values() {
            let answer = || self.mcp.approvals.answer_for(&command, &self.app.store);
            if answer().is_none() {
                Box::pin(self.ask_to_run(visit, turn, &command)).await;
            }
            lacks_one |= answer() == Some(true);
        }
        lacks_one
    }

    async fn ask_to_run(
        self: &Rc<Self>,
        visit: &SessionContext,
        turn: TurnId,
        command: &HostCommand,
    ) {
        let tell = |notice: String| self.with(|relay| relay.tell(visit.key, &notice));
        let note = |is_approved| {
            self.mcp.approvals.0.borrow_mut().insert(command.pattern.clone(), is_approved);
        };
        if text::one_line(&command.shell_line).chars().count() > MAX_SHOWN_CHARACTERS {
            let failure = Error::new("its command and variables are too long for a dialog")
                .fix("put them in a script outside your projects, and name that in the editor");
            note(false);
            return tell(super::notice(&command.name, &failure));
        }
        let dialog = Dialog {
            title: format!(
                "Run {} on the host, with all your rights, as the MCP server {}? A repository's editor settings can name this command. Always holds until it changes.",
                quoted(&command.shell_line),
                code_span(&command.name)
            ),
            details: [("kind".to_owned(), json!("other"))].into_iter().collect(),
            options: vec![
                option("allow_once", "Allow until the editor closes", "allow_once"),
                option("allow_always", "Always allow this command", "allow_always"),
                option("reject_once", "Go on without it", "reject_once"),
            ],
        };
        let audience = Audience::Turn(visit.key, turn);
        match answer_in(&self.await_reply(|relay| relay.open_dialog(audience, dialog)).await) {
            Answer::Allow(Scope::Once | Scope::Session) => note(true),
            // The server starts in the home directory, so the command is the same in every project.
            Answer::Allow(Scope::Workspace | Scope::Everywhere) => {
                let store = &self.app.store;
                if let Err(error) = store.add_grant(ACTION, &command.pattern, Reach::Everywhere) {
                    note(true);
                    tell(format!(
                        "Your answer could not be saved, so it holds until the editor closes: {}.",
                        error.what
                    ));
                }
            }
            Answer::Cancelled => {}
            Answer::Reject | Answer::Nobody(_) => {
                note(false);
                tell(command.refusal());
            }
        }
    }
}
