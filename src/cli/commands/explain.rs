//! `boxgate explain`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use crate::base::config::{Overrides, Policy};
use crate::base::error::Result;
use crate::base::text;
use crate::cli::{print, print_json};
use crate::gate::{Actor, AnswerOwner, BoxContext, Request, RuleOutcome, Subject};
use crate::launch::agents::AgentChoice;
use crate::launch::{App, current_directory, preview};
use crate::workspace::Kind;

#[derive(clap::Args)]
pub struct Args {
    /// A path, which need not exist
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    path: Option<PathBuf>,
    /// Show a command line's stages, and what decides each
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    command: Option<String>,
    /// Judge under this policy, not the settings'
    #[arg(long)]
    policy: Option<Policy>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// How the gate would decide on one part of a command.
#[derive(Serialize)]
struct Explanation<'a> {
    action: &'a str,
    subject: String,
    decision: &'static str,
    rule: String,
    always: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let app = App::open(Overrides { policy: args.policy, backend: None }, AgentChoice::NoAgent)?;
    let cwd = current_directory()?;
    let path = args.path.as_ref().map(|path| cwd.join(path));
    // If the current directory is in no project, use the project that holds the path.
    let nearest =
        path.iter().flat_map(|path| path.ancestors()).find(|directory| directory.is_dir());
    let place = app.here().or_else(|error| app.locate(nearest.ok_or(error)?, &[]))?;
    let (context, _) = preview(&app, &place)?;
    let command = args.command.as_deref().unwrap_or_default();
    match path {
        Some(path) => explain_path(&context, &path, args.json),
        None => explain_command(&app, &context, command, &cwd, args.json),
    }
}

fn explain_path(context: &BoxContext, given: &Path, as_json: bool) -> Result<ExitCode> {
    let path = context.view.resolve(given);
    let is_directory = path.is_dir() || given.as_os_str().as_encoded_bytes().ends_with(b"/");
    let kind = context.view.kind_of(&path);
    let (access, rule) = match context.view.decide(&path, is_directory) {
        Some(verdict) if kind.is_some_and(|it| it.0 == Kind::Ordinary) => {
            ("visible".into(), verdict.rule.to_string())
        }
        Some(verdict) => (verdict.access.to_string(), verdict.rule.to_string()),
        None => ("outside".into(), "the box has only the project, its companions, the system's programs and your toolchains".into()),
    };
    let has_copy = context.view.has_copy(&path) && access != "visible";
    if as_json {
        let (path, kind, because) =
            (path.to_string_lossy(), kind.map(|it| it.0), kind.map(|it| &it.1));
        return print_json(json!({
            "path": path, "access": access, "rule": rule, "harmless_copy": has_copy,
            "kind": kind, "because": because,
        }));
    }
    let gets = match kind {
        Some((kind, why)) => {
            let what = match kind {
                Kind::Ordinary => "the file itself",
                Kind::StandIn => "a stand-in",
                Kind::Empty => "an empty file",
            };
            format!("\n  the box gets {what}, because {}", text::one_line(why))
        }
        None if has_copy => "\n  the box gets a copy without credentials".into(),
        None => String::new(),
    };
    print([format!("{}: {access}\n  rule: {rule}{gets}", text::path(&path))])
}

fn explain_command(
    app: &App,
    context: &BoxContext,
    command: &str,
    cwd: &Path,
    as_json: bool,
) -> Result<ExitCode> {
    let policy = context.settings.policy;
    let actor = Actor::outside_session(context, policy, AnswerOwner::Session(0));
    let request = Request::command(context, &crate::base::shell::unwrap_script(command), cwd, &[]);
    let judge = |subject: &Subject| match (app.gate.evaluate(&actor, subject), subject) {
        (RuleOutcome::Allow(rule), _) => ("allow", rule),
        (RuleOutcome::Deny(denial), _) => ("deny", denial.rule),
        (RuleOutcome::Ask, Subject::Opaque { why, .. } | Subject::Unparsable { why, .. }) => {
            ("ask", format!("no grant can match, because {why}"))
        }
        (RuleOutcome::Ask, _) => ("ask", "no rule or grant covers it".into()),
    };
    let mut stages = Vec::new();
    for subject in &request.subjects {
        let (decision, rule) = judge(subject);
        let action = subject.action();
        let always = subject.always_grant().map(|(granted, pattern)| match granted == action {
            true => pattern,
            false => format!("{granted} {pattern}"),
        });
        stages.push(Explanation { action, subject: subject.text(), decision, rule, always });
    }
    let is_given = |decision: &&str| stages.iter().any(|stage| stage.decision == *decision);
    let decision = ["deny", "ask"].into_iter().find(is_given).unwrap_or("allow");
    if as_json {
        return print_json(json!({ "decision": decision, "stages": stages }));
    }
    let lines = stages.iter().map(|Explanation { action, subject, decision, rule, always }| {
        let always = always.as_deref().filter(|_| *decision == "ask").map(text::one_line);
        let always = always.map(|pattern| format!("\n       always would grant: {pattern}"));
        let (subject, rule) = (text::one_line(subject), text::one_line(rule));
        format!("{decision:5}  {action} {subject}\n       {rule}{}", always.unwrap_or_default())
    });
    print(lines.chain([format!("the whole command: {decision}")]))
}
