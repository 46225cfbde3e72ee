//! `boxgate explain`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use crate::base::config::{Overrides, Policy};
use crate::base::error::Result;
use crate::base::text;
use crate::gate::{Actor, BoxContext, Holder, Request, Ruling, Subject};
use crate::launch::agents::Choice;
use crate::launch::{App, current_directory};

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

pub fn run(args: &Args) -> Result<ExitCode> {
    let app = App::open(Overrides { policy: args.policy, backend: None }, Choice::Nobody)?;
    let cwd = current_directory()?;
    let path = args.path.as_ref().map(|path| cwd.join(path));
    // From a directory that is no project, the path's own project is meant.
    let nearest =
        path.iter().flat_map(|path| path.ancestors()).find(|directory| directory.is_dir());
    let place = app.here().or_else(|error| app.locate(nearest.ok_or(error)?, &[]))?;
    let (context, _) = app.preview(&place)?;
    match (path, &args.command) {
        (Some(path), _) => explain_path(&context, &path, args.json),
        (None, command) => {
            explain_command(&app, &context, command.as_deref().unwrap_or_default(), &cwd, args.json)
        }
    }
}

fn explain_path(context: &BoxContext, given: &Path, as_json: bool) -> Result<ExitCode> {
    let path = context.view.resolve(given);
    let is_directory = path.is_dir() || given.as_os_str().as_encoded_bytes().ends_with(b"/");
    let (access, rule) = match context.view.decide(&path, is_directory) {
        Some(verdict) => (verdict.access.to_string(), verdict.rule.to_string()),
        None => ("outside".into(), "the box has only the project, its companions, the system's programs and your toolchains".into()),
    };
    let has_copy = context.view.has_copy(&path);
    if as_json {
        return crate::cli::print([
            json!({ "path": path.to_string_lossy(), "access": access, "rule": rule, "harmless_copy": has_copy }),
        ]);
    }
    let copy =
        has_copy.then(|| "  the box gets a copy with only what is known to be harmless".to_owned());
    crate::cli::print(
        [format!("{}: {access}", text::path(&path)), format!("  rule: {rule}")]
            .into_iter()
            .chain(copy),
    )
}

fn explain_command(
    app: &App,
    context: &BoxContext,
    command: &str,
    cwd: &Path,
    as_json: bool,
) -> Result<ExitCode> {
    let actor = Actor {
        context,
        policy: context.settings.policy,
        holder: Holder::Session(0),
        session: None,
    };
    let request = Request::command(context, &crate::base::shell::unwrap_script(command), cwd, &[]);
    let judge = |subject: &Subject| match (app.gate.rule_on(&actor, subject), subject) {
        (Ruling::Allow(rule), _) => ("allow", rule),
        (Ruling::Deny(denial), _) => ("deny", denial.rule),
        (Ruling::Ask, Subject::Opaque { why, .. } | Subject::Unparsable { why, .. }) => {
            ("ask", format!("no grant can match, because {why}"))
        }
        (Ruling::Ask, _) => ("ask", "no rule or grant covers it".into()),
    };
    let stages: Vec<_> = request.subjects.iter().map(|subject| (subject, judge(subject))).collect();
    let decision = ["deny", "ask"]
        .into_iter()
        .find(|strictest| stages.iter().any(|(_, (decision, _))| decision == strictest))
        .unwrap_or("allow");
    if as_json {
        let stage = |(subject, (decision, rule)): &(&Subject, (&str, String))| json!({ "action": subject.action(), "subject": subject.text(), "decision": decision, "rule": rule, "always": subject.always_pattern() });
        return crate::cli::print([
            json!({ "decision": decision, "stages": stages.iter().map(stage).collect::<Vec<_>>() }),
        ]);
    }
    let lines = stages.iter().map(|(subject, (decision, rule))| {
        let always = subject
            .always_pattern()
            .filter(|_| *decision == "ask")
            .map(|pattern| format!("\n       always would grant: {}", text::one_line(&pattern)));
        format!(
            "{decision:5}  {} {}\n       {}{}",
            subject.action(),
            text::one_line(&subject.text()),
            text::one_line(rule),
            always.unwrap_or_default()
        )
    });
    crate::cli::print(lines.chain([format!("the whole command: {decision}")]))
}
