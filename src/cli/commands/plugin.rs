//! `boxgate plugin`.

use std::process::ExitCode;
use std::rc::Rc;

use serde_json::{Map, Value, json};

use crate::base::config::{Overrides, Policy};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::cli::{fails_if, print, status_of};
use crate::gate::{Answer, BoxContext, Scope};
use crate::launch::agents::AgentChoice;
use crate::launch::fixed_answer::FixedAnswer;
use crate::launch::tools::Failure;
use crate::launch::{App, BoxGate};
use crate::plugins::Plugin;
use crate::plugins::registry::{Registry, Slot, compiled, kind_of_built_in};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Show each plugin, its actions, and what is wrong with it
    List,
    /// Say as whom a plugin's token works; with no name, for each that can tell
    Probe {
        /// Its name in the settings
        plugin: Option<String>,
    },
    /// Do one action, as the agent would; typing this is your approval
    #[command(
        after_help = "Example:\n  boxgate plugin call gitea get_issue owner=me repo=app number=7"
    )]
    Call {
        /// Its name in the settings
        plugin: String,
        /// One of those that `plugin list` shows
        action: String,
        /// NAME=VALUE for each parameter, or one JSON object
        params: Vec<String>,
        /// With plan, an action that writes is refused
        #[arg(long)]
        policy: Option<Policy>,
    },
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let subcommand = args.subcommand.unwrap_or(Subcommand::List);
    let (wanted, policy) = match &subcommand {
        Subcommand::List => (None, None),
        Subcommand::Probe { plugin } => (plugin.as_deref(), None),
        Subcommand::Call { plugin, policy, .. } => (Some(plugin.as_str()), *policy),
    };
    let app = App::open(Overrides { policy, ..Overrides::default() }, AgentChoice::NoAgent)?;
    // Typing the command is the user's approval. Rules that deny still apply.
    let prompter = Rc::new(FixedAnswer(Answer::Allow(Scope::Once)));
    let box_gate = BoxGate::without_box(&app, app.here().ok().as_ref(), prompter)?;
    let registry =
        Registry::load(&box_gate.context, |name| wanted.is_none_or(|it| it == name)).await;
    let status = match &subcommand {
        Subcommand::List => list(&registry, &box_gate.context, args.json),
        Subcommand::Probe { .. } => probe(&registry, wanted, &box_gate, args.json).await,
        Subcommand::Call { plugin, action, params, .. } => {
            let called = async {
                let installed = registry.get(plugin)?;
                let found = installed.plugin.actions().iter().find(|it| it.name == *action);
                let params =
                    parse_params(params, found.map_or(&Value::Null, |found| &found.params))?;
                Ok(installed.call(action, params, &box_gate).await?.text)
            };
            show_result(called.await, args.json)
        }
    };
    registry.shut_down().await;
    status
}

fn list(registry: &Registry, context: &BoxContext, as_json: bool) -> Result<ExitCode> {
    let is_off =
        |plugin: &dyn Plugin| !context.settings.plugins.contains_key(&plugin.descriptor().name);
    let off = compiled().filter(|plugin| is_off(&**plugin)).map(|plugin| {
        let name = &plugin.descriptor().name;
        let head = json!({ "name": name, "kind": kind_of_built_in(name), "state": "off" });
        merged(head, descriptor_json(&*plugin))
    });
    let rows: Vec<_> = registry.0.iter().map(|slot| row(slot, context)).chain(off).collect();
    match as_json {
        true => print([json!(rows)])?,
        false => print(rows.iter().map(|row| text::printable(&paragraph(row))))?,
    };
    Ok(fails_if(registry.broken().next().is_some()))
}

fn row(slot: &Slot, context: &BoxContext) -> Value {
    let head = json!({ "name": slot.name, "kind": slot.kind });
    let installed = match &slot.plugin {
        Ok(installed) => installed,
        Err(error) => {
            let state = json!({ "state": "broken", "error": error.what, "hint": error.fix });
            return merged(head, state);
        }
    };
    let actions = installed.granted(context).map(|it| {
        json!({ "name": it.name, "scope": it.scope, "effect": it.effect, "description": it.description, "params": it.params })
    });
    let state = json!({ "state": "ready", "granted": installed.scopes, "actions": actions.collect::<Vec<_>>() });
    merged(merged(head, descriptor_json(&*installed.plugin)), state)
}

fn descriptor_json(plugin: &dyn Plugin) -> Value {
    let it = plugin.descriptor();
    json!({
        "label": it.label, "category": it.category, "setup": it.setup, "scopes": it.scopes,
        "token": it.token, "url": it.url, "variables": it.variables,
        "probe": plugin.probe().is_some(),
        "work": plugin.work_check().map(|check| check.kinds()).unwrap_or_default(),
        "webhook": plugin.webhook().is_some(),
    })
}

fn merged(mut first: Value, second: Value) -> Value {
    for (key, value) in second.as_object().into_iter().flatten() {
        first[key] = value.clone();
    }
    first
}

fn paragraph(row: &Value) -> String {
    let field = |value: &Value| text::one_line(value.as_str().unwrap_or_default());
    let [name, kind, state] = ["name", "kind", "state"].map(|key| field(&row[key]));
    let mut lines = vec![format!("{name} ({kind}): {state}")];
    match row["state"].as_str() {
        Some("off") => lines.push(field(&row["setup"])),
        Some("broken") => {
            lines.push(field(&row["error"]));
            lines.extend(row["hint"].as_str().map(|hint| format!("fix: {hint}")));
        }
        _ => lines.extend(row["actions"].as_array().into_iter().flatten().map(|action| {
            let description = field(&action["description"]);
            let brief = text::shortened(description.split(". ").next().unwrap_or_default(), 100);
            format!("{:<22} {:<6} {brief}", field(&action["name"]), field(&action["scope"]))
        })),
    }
    lines.join("\n  ")
}

async fn probe(
    registry: &Registry,
    wanted: Option<&str>,
    box_gate: &Rc<BoxGate>,
    as_json: bool,
) -> Result<ExitCode> {
    let (mut rows, mut lines) = (Vec::new(), Vec::new());
    if let Some(name) = wanted {
        registry.get(name)?;
    }
    for slot in &registry.0 {
        let identity = match slot.get() {
            Ok(installed) if wanted.is_none() && installed.plugin.probe().is_none() => continue,
            Ok(installed) => installed.probe(box_gate).await.map_err(as_error),
            Err(error) => Err(error),
        };
        lines.push(text::printable(&match &identity {
            Ok(identity) => format!("{}: the token works as {identity}", slot.name),
            Err(error) => error.to_string(),
        }));
        let error = identity.as_ref().err().map(Error::to_string);
        rows.push(json!({ "name": slot.name, "identity": identity.ok(), "error": error }));
    }
    match (as_json, lines.is_empty()) {
        (true, _) => print([json!(rows)])?,
        (false, true) => print(["No plugin that is turned on has a probe."])?,
        (false, false) => print(lines)?,
    };
    Ok(fails_if(rows.iter().any(|row| !row["error"].is_null())))
}

/// Parses `NAME=VALUE` words. A value is read as JSON unless the schema wants a string.
fn parse_params(words: &[String], schema: &Value) -> Result<Value> {
    if let [object] = words
        && object.trim_start().starts_with('{')
    {
        return serde_json::from_str(object)
            .map_err(|error| Error::usage(format!("the parameters are not JSON: {error}")));
    }
    let mut params = Map::new();
    for word in words {
        let malformed =
            || Error::usage(format!("{word:?} is no parameter")).fix("write NAME=VALUE");
        let (name, value) = word.split_once('=').ok_or_else(malformed)?;
        let parsed = serde_json::from_str(value)
            .ok()
            .filter(|_| schema["properties"][name]["type"] != "string");
        params.insert(name.into(), parsed.unwrap_or_else(|| json!(value)));
    }
    Ok(Value::Object(params))
}

fn show_result(result: Result<String, Failure>, as_json: bool) -> Result<ExitCode> {
    let (report, status) = match result {
        _ if !as_json => return print([text::printable(&result.map_err(as_error)?)]),
        Ok(text) => (json!({ "result": text }), 0),
        Err(Failure::Denied(denial)) => (denial.envelope(), 1),
        Err(Failure::Failed(error)) => {
            (json!({ "error": error.what, "hint": error.fix }), status_of(&error))
        }
    };
    print([report]).map(|_| status.into())
}

fn as_error(failure: Failure) -> Error {
    match failure {
        Failure::Failed(error) => error,
        Failure::Denied(it) => {
            Error::new(format!("{} is refused: {} ({})", it.action, it.reason, it.rule))
        }
    }
}
