//! Words stops, for the user and the agent alike: the cause, then the remedy.

use std::path::Path;

use super::{Cause, Operation, Stop};
use crate::base::quote::code_span;
use crate::base::text;

/// The limit for the paths in one clause.
const MAX_NAMED: usize = 5;
/// Names of variables are short, and the user has no other list of the missing ones.
pub const MAX_VARIABLES: usize = 40;
const MAX_CLAUSES: usize = 8;
const MAX_NAME_CHARACTERS: usize = 200;

pub const NO_ENGINE: &str = "the box cannot use Docker, which would give it the whole host; list the containers that it needs as services in .boxgate/compose.yml (see docs/reference/services.md in boxgate's manual)";

/// Stops with the same cause share one clause.
pub(super) fn of(stops: &[&Stop], is_in_thread: bool) -> Vec<String> {
    let mut groups: Vec<Vec<&Stop>> = Vec::new();
    for &stop in stops {
        match groups.iter_mut().find(|group| share_a_clause(group[0], stop)) {
            Some(group) => group.push(stop),
            None => groups.push(vec![stop]),
        }
    }
    let mut clauses: Vec<_> =
        groups.iter().take(MAX_CLAUSES).map(|group| clause(group, is_in_thread)).collect();
    if groups.len() > MAX_CLAUSES {
        clauses.push(format!("the box has refused {} more things", groups.len() - MAX_CLAUSES));
    }
    clauses
}

/// Joins clauses into the one hint of a command's result.
pub fn as_hint(clauses: impl IntoIterator<Item = String>) -> Option<String> {
    clauses.into_iter().reduce(|all, next| format!("{all}. Also, {next}"))
}

pub fn as_sentence(clause: &str) -> String {
    let mut sentence = format!("{clause}.");
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    sentence
}

pub fn missing_variables(names: &[String]) -> String {
    let shown = names.iter().map(|name| code_span(&text::shortened(name, MAX_NAME_CHARACTERS)));
    let shown = text::some_of(&shown.collect::<Vec<_>>(), MAX_VARIABLES);
    let (noun, it) = if names.len() == 1 { ("variable", "it") } else { ("variables", "one") };
    format!(
        "the box lacks your {noun} {shown}, which may hold a secret or a path outside the box; if a program needs {it}, add it to env.pass"
    )
}

fn share_a_clause(one: &Stop, other: &Stop) -> bool {
    match (one, other) {
        (Stop::HiddenRead(_), Stop::HiddenRead(_)) => true,
        (Stop::PlaceholderRead(_), Stop::PlaceholderRead(_)) => true,
        (Stop::MissingVariable(_), Stop::MissingVariable(_)) => true,
        (Stop::Path { operation, cause, .. }, Stop::Path { operation: same, cause: also, .. }) => {
            (operation, cause) == (same, also)
        }
        _ => false,
    }
}

fn clause(group: &[&Stop], is_in_thread: bool) -> String {
    let paths = group.iter().filter_map(|stop| match stop {
        Stop::Path { path, .. } | Stop::HiddenRead(path) | Stop::PlaceholderRead(path) => {
            Some(name(path))
        }
        _ => None,
    });
    let names = text::some_of(&paths.collect::<Vec<_>>(), MAX_NAMED);
    let is_one = group.len() == 1;
    let (it_is, it) = if is_one { ("it is", "it") } else { ("they are", "one") };
    let reveal = |path: &Path| match (is_in_thread, is_one) {
        (true, true) => {
            let command = code_span(&format!("/box-grants reveal {}", shortened(path)));
            format!("to show it to the box, send {command}")
        }
        (true, false) => "to show one to the box, send `/box-grants reveal NAME`".into(),
        (false, _) => format!("to show {it} to the box, add it to workspace.reveal"),
    };
    match group[0] {
        Stop::HiddenRead(path) => {
            format!("a program read {names}, but got no contents: {it_is} hidden; {}", reveal(path))
        }
        Stop::PlaceholderRead(_) => {
            let remedy = match is_in_thread {
                true => "send `/box-grants reveal NAME`",
                false => "add its file to workspace.reveal",
            };
            format!(
                "a program read {names}, and got placeholders for the secret values; if a server needs a real one, name its host under [secrets.NAME] in the settings; if the program itself does, {remedy}"
            )
        }
        Stop::GitKey(key) => format!(
            "{} was not changed in git's config, because git on the host would obey it; run the same command on the host, or use `git -c`",
            code_span(&text::shortened(key, MAX_NAME_CHARACTERS))
        ),
        Stop::Path { operation, path, cause } => {
            let explanation = match cause {
                Cause::Hidden(rule) if *operation == Operation::Read => {
                    format!("{it_is} hidden ({}); {}", cite(rule), reveal(path))
                }
                Cause::Hidden(rule) => format!(
                    "{it_is} hidden ({}); do this on the host, or add {it} to workspace.reveal",
                    cite(rule)
                ),
                Cause::Protected(rule) => format!(
                    "{it_is} protected ({}); do this on the host, or add {it} to workspace.unprotect",
                    cite(rule)
                ),
                Cause::GitConfig => "git obeys its config on the host, so the box can set only harmless keys; set this one on the host, or use `git -c`".into(),
                Cause::CopyOfStandIn => "it would be a copy of a hidden file's stand-in, which git could commit; leave the placeholders out, or copy the real file on the host".into(),
                Cause::HoldsGuardedFiles => "a folder with hidden or protected paths below it must stay in place; do this on the host".into(),
                Cause::EscapesRules => "that would lead around the rules for hidden and protected files; do this on the host".into(),
                Cause::ReadOnlyProject => "the project is read-only; switch from the plan policy to another, or leave out --read-only".into(),
                Cause::ReadOnlyFolder(folder) => format!(
                    "{} is outside the project, and read-only; do this on the host, or in a box of that folder",
                    name(folder)
                ),
            };
            format!("the box may not {} {names}: {explanation}", verb(*operation))
        }
        Stop::Connection(denial) => format!(
            "refused {}: {} ({}); {}",
            code_span(&text::shortened(&denial.subject, MAX_NAME_CHARACTERS)),
            denial.reason,
            denial.rule,
            denial.hint
        ),
        Stop::Unreachable(what) => format!(
            "a connection failed on the host: {}; in the box, the lookup and `connect` succeed before that is known",
            code_span(&text::shortened(what, MAX_NAME_CHARACTERS))
        ),
        Stop::Engine => NO_ENGINE.into(),
        Stop::MissingFolder { folder, named_in } => {
            let path = text::path(folder);
            let grant = format!(
                "boxgate grants add fs.read {}",
                shlex::try_quote(&path).unwrap_or_default()
            );
            format!(
                "{} names {}, which is outside the project and so missing in the box; to let the box read it, run {} on the host",
                named_in.as_deref().map_or("the command".into(), name),
                name(folder),
                code_span(&grant)
            )
        }
        Stop::MissingPython(python) => format!(
            "a venv's Python, {}, is not in the box, because a box could have made the venv point to it; on the host, put {} on PATH, and start a new box",
            name(python),
            name(python.parent().unwrap_or(python))
        ),
        Stop::MissingHook(hook) => format!(
            "git's hook {} is not in the box, because a box could have chosen it, or it may come with a token; run git on the host, or add {} to workspace.companions",
            name(hook),
            name(hook.parent().unwrap_or(hook))
        ),
        Stop::MissingVariable(_) => {
            let names = group.iter().filter_map(|stop| match stop {
                Stop::MissingVariable(name) => Some(name.clone()),
                _ => None,
            });
            missing_variables(&names.collect::<Vec<_>>())
        }
        Stop::Guess(hint) => (*hint).into(),
    }
}

fn verb(operation: Operation) -> &'static str {
    match operation {
        Operation::Read => "read",
        Operation::Create => "create",
        Operation::Change => "change",
        Operation::Remove => "remove",
        Operation::Move => "move",
    }
}

/// A rule may quote an ignore file of the project, so it is as untrusted as a path.
fn cite(rule: &str) -> String {
    code_span(&text::shortened(&rule.replace('`', ""), MAX_NAME_CHARACTERS))
}

fn shortened(path: &Path) -> String {
    text::shortened(&path.to_string_lossy(), MAX_NAME_CHARACTERS)
}

fn name(path: &Path) -> String {
    code_span(&shortened(path))
}
