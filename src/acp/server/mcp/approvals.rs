//! Binds `run = "host"` to a command. The setting names a server, but the editor supplies what
//! runs under that name, and may have it from a repository. So the user approves each command.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde_json::json;

use super::placement::Program;
use crate::acp::relay::TurnId;
use crate::acp::server::SessionContext;
use crate::base::config::digest;
use crate::base::error::Error;
use crate::base::quote::code_span;
use crate::base::store::{GrantScope, Store};
use crate::base::text;
use crate::gate::{Answer, Scope, quoted};
use crate::secrets::redact::looks_secret;

const ACTION: &str = "mcp.run";
/// A longer command does not fit in a dialog, and so cannot be approved.
const MAX_SHOWN_CHARACTERS: usize = 2000;

/// The answers that hold until the editor closes, by grant pattern. "Always" is in the store.
#[derive(Default)]
pub struct Approvals(RefCell<BTreeMap<String, bool>>);

/// One command under one server's name.
#[derive(Clone)]
pub struct HostCommand {
    name: String,
    /// What a grant stores. It covers the variables, since `NODE_OPTIONS` or `PATH` also decide
    /// what runs.
    pattern: String,
    shell_line: String,
}

impl Approvals {
    /// `None` if the user has not answered yet.
    pub fn answer_for(&self, command: &HostCommand, store: &Store) -> Option<bool> {
        let grant = store.find_grant(ACTION, &command.pattern, GrantScope::Everywhere);
        let is_granted = grant.is_ok_and(|grant| grant.is_some());
        is_granted.then_some(true).or_else(|| self.0.borrow().get(&command.pattern).copied())
    }

    pub async fn ask(&self, session: &SessionContext, turn: TurnId, command: &HostCommand) {
        let note =
            |is_approved| _ = self.0.borrow_mut().insert(command.pattern.clone(), is_approved);
        if text::one_line(&command.shell_line).chars().count() > MAX_SHOWN_CHARACTERS {
            let failure = Error::new("its command and variables are too long for a dialog")
                .fix("put them in a script outside your projects, and name that in the editor");
            note(false);
            return session.tell(&super::notice(&command.name, &failure));
        }
        let title = format!(
            "Run {} on the host, with all your rights, as the MCP server {}? A repository's editor settings can name this command. Always holds until it changes.",
            quoted(&command.shell_line),
            code_span(&command.name)
        );
        let buttons = ["Allow until the editor closes", "Always allow this command"];
        // The server starts in the home directory, so the command is the same in every project.
        let save = || session.app.store.add_grant(ACTION, &command.pattern, GrantScope::Everywhere);
        match session.ask_to_approve(turn, title, buttons, save).await {
            Answer::Allow(Scope::Once | Scope::Session) => note(true),
            Answer::Allow(_) | Answer::Cancelled => {}
            Answer::Reject | Answer::Nobody(_) => {
                note(false);
                session.tell(&command.refusal());
            }
        }
    }
}

impl HostCommand {
    pub fn new(name: &str, Program { command, args, env }: &Program) -> Self {
        // Editors keep variables in hash maps, so their order means nothing. Of two with one name,
        // the last wins.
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

/// Whether to mask a variable's value in the dialog. Only a single plain word is masked, so that no
/// mask can hide a path, an option or code.
fn is_token(name: &str, value: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.=+".contains(c);
    value.starts_with(|c: char| c.is_ascii_alphanumeric())
        && value.chars().all(is_plain)
        && looks_secret(&format!("{name}={value}"))
}
