//! Gives the box the variables that configure the user's tools, without the credentials.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use super::catalog::{TOOLS, Tool};
use super::places;
use super::settings::Copier;
use crate::base::host::files::read_beneath;
use crate::sandbox::Plan;
use crate::secrets::formats::{Change, Document, Entry, Format};

/// `referred_to` are the variables that the copies of the user's settings name.
pub fn add(plan: &mut Plan, copier: &mut Copier, referred_to: &BTreeSet<String>) {
    let tools: Vec<_> = TOOLS.values().filter(|tool| tool.is_in(plan)).collect();
    let of_no_tool = Tool::default();
    for (name, value) in std::env::vars_os() {
        let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else { continue };
        let tool = tools.iter().copied().find(|tool| tool.variables.has(name));
        let Some(tool) = tool.or(referred_to.contains(name).then_some(&of_no_tool)) else {
            continue;
        };
        let Some(value) = copy(plan, copier, tool, name, value) else { continue };
        match plan.variables.get_mut(OsStr::new(name)) {
            None => plan.set(name, value),
            Some(own) if is_options(&value) => own.push(format!(" {value}")),
            Some(_) => {}
        }
    }
    for (name, value) in tools.iter().flat_map(|tool| &tool.set) {
        plan.set(name, value);
    }
}

/// Projects commit `_authToken=${NPM_TOKEN}`. Without that variable, npm would send those very
/// characters as a token, and Yarn would not start. With an empty one, public downloads work.
pub fn add_empty_tokens(plan: &mut Plan, workspace: &Path) {
    for file in [".npmrc", ".yarnrc.yml"] {
        let text = read_beneath(workspace, file.as_ref()).ok().flatten().unwrap_or_default();
        let is_login =
            |line: &&str| ["_auth", "_password", "npmAuth"].iter().any(|it| line.contains(it));
        for name in text.lines().filter(is_login).flat_map(referred_to) {
            if !name.is_empty() && std::env::var_os(&name).is_some() {
                plan.variables.entry(name.into()).or_default();
            }
        }
    }
}

/// The names in a settings file's `${NAME}`, `${NAME:-default}` and Maven's `${env.NAME}`.
pub fn referred_to(text: &str) -> impl Iterator<Item = String> {
    let is_in_name = |it: &char| it.is_ascii_alphanumeric() || *it == '_';
    let rests = text.split("${").skip(1).map(|rest| rest.strip_prefix("env.").unwrap_or(rest));
    rests.map(move |rest| rest.chars().take_while(is_in_name).collect())
}

/// What the box gets of one variable, if anything.
fn copy(
    plan: &mut Plan,
    copier: &mut Copier,
    tool: &Tool,
    name: &str,
    value: &str,
) -> Option<String> {
    let path = Path::new(value);
    let is_outside = (path.is_absolute() || path.starts_with("~")) && !plan.is_in_tree(path);
    let moves_files = name.starts_with("XDG_") || places::is_named_by_variable(name);
    if is_outside && (moves_files || tool.outputs.has(name)) {
        return None;
    }
    let mut value = match copier.change(plan, tool, &[name, tool.variables.setting_of(name)], value)
    {
        Change::Keep => value.to_owned(),
        Change::Replace(value) => value,
        Change::Remove => return None,
    };
    if is_options(&value) {
        value = harmless_options(tool, value)?;
    }
    (!looks_secret(name, &value)).then_some(value)
}

fn is_options(value: &str) -> bool {
    value.trim_start().starts_with('-')
}

/// Leaves out of a list such as `-Xmx1g -Dpassword=x` each option that a setting of its name would lose.
fn harmless_options(tool: &Tool, all: String) -> Option<String> {
    let words = shlex::split(&all)?;
    let is_harmless = |option: &&[String]| {
        let first = option[0].strip_prefix("-D").unwrap_or(&option[0]).trim_start_matches('-');
        let (name, value) = first.split_once(['=', ':']).unwrap_or((first, ""));
        let value = format!("{value} {}", option[1..].join(" "));
        !tool.credentials.has(name) && !tool.omit.has(name) && !looks_secret(name, &value)
    };
    let options = words.chunk_by(|_, next| !next.starts_with('-'));
    let kept: Vec<_> = options.filter(is_harmless).flatten().collect();
    if kept.len() == words.len() {
        return Some(all);
    }
    let quoted = |word: &&String| match word.contains(char::is_whitespace) {
        true => format!("\"{word}\""),
        false => word.to_string(),
    };
    (!kept.is_empty()).then(|| kept.iter().map(quoted).collect::<Vec<_>>().join(" "))
}

fn looks_secret(name: &str, value: &str) -> bool {
    let document = Document::parse(Format::Json, &serde_json::json!({ name: value }).to_string());
    document.map_or(true, |document| document.entries().iter().any(Entry::looks_secret))
}
