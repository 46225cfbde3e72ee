//! Gives the box the user's variables, without the credentials. One that configures a known tool
//! comes along unless it looks secret. Any other must be plainly harmless.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use super::catalog::{Names, TOOLS, Tool};
use super::places;
use super::settings::Copier;
use crate::base::config::setup::{Layout, fits_any};
use crate::base::host::files::read_beneath;
use crate::launch::agents::setup::is_secret_setting;
use crate::sandbox::Plan;
use crate::secrets::formats::{Change, Document, Entry, Format};

pub type Variables = BTreeMap<String, String>;

/// Says for each variable of no tool whether its value is harmless. Judging a desktop's hundred takes over a
/// millisecond, so `warm_up` does it ahead.
pub static IS_HARMLESS: LazyLock<BTreeMap<String, bool>> = LazyLock::new(|| {
    let of_no_tool = all().filter(|(name, _)| !is_in_catalog(name));
    of_no_tool.map(|(name, value)| (name.clone(), is_harmless(&name, &value))).collect()
});

/// The variables that a box may get. `secrets` are the agents' keys and the plugins' secrets, whose
/// variables may have any name.
pub fn of_user(hidden: &[String], secrets: &[String]) -> Variables {
    let hidden = Names(hidden.into());
    all().filter(|(name, value)| !hidden.has(name) && !secrets.contains(value)).collect()
}

pub fn all() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

fn is_in_catalog(name: &String) -> bool {
    places::is_named_by_variable(name)
        || TOOLS.values().any(|tool| {
            tool.variables.has(name)
                || tool.host_variables.has(name)
                || tool.selectors.contains(name)
                || tool.folders.contains_key(name)
        })
}

/// `referred_to` are the variables that the copies of the user's settings name.
pub fn add(
    plan: &mut Plan,
    users: &Variables,
    copier: &mut Copier,
    referred_to: &BTreeSet<String>,
) {
    let tools: Vec<_> = TOOLS.values().filter(|tool| tool.is_in(plan)).collect();
    let of_no_tool = Tool::default();
    for (name, value) in users {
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

/// Call this late, so that it replaces nothing and knows which paths the box has.
pub fn add_harmless(plan: &mut Plan, users: &Variables) {
    let is_in_box = |path: &Path| plan.is_in_tree(path) || plan.image.is_none() && plan.shows(path);
    let has_host_path = |value: &str| {
        let mut paths = value.split([':', ' ']).filter(|it| it.starts_with(['/', '~']));
        !value.contains("://") && paths.any(|path| !is_in_box(path.as_ref()))
    };
    let is_wanted = |(name, value): &(&String, &String)| {
        IS_HARMLESS.get(*name) == Some(&true)
            && !plan.variables.contains_key(OsStr::new(name))
            && !has_host_path(value)
    };
    let wanted: Vec<_> = users.iter().filter(is_wanted).collect();
    wanted.into_iter().for_each(|(name, value)| plan.set(name, value));
}

/// Adds the variables that configure the agent itself. Returns a notice of those that cannot come.
pub fn add_for_agent(plan: &mut Plan, users: &Variables, layout: &Layout) -> Option<String> {
    let mut missed = Vec::new();
    for (name, value) in users {
        if !fits_any(&layout.variables, name) || fits_any(&layout.host_variables, name) {
            continue;
        }
        let path = Path::new(value);
        if is_secret_setting(name, value) || path.is_absolute() && !plan.shows(path) {
            missed.push(name.clone());
        } else {
            plan.set(name, value);
        }
    }
    (!missed.is_empty()).then(|| {
        let names = crate::base::text::some_of(&missed, 10);
        format!("the agent does not get {names}, which may be secret or name a file outside the box; if the box may see it, list it under env.pass in boxgate's settings")
    })
}

pub fn in_box(plan: &Plan) -> Variables {
    let text = |it: &OsStr| it.to_string_lossy().into_owned();
    plan.variables.iter().map(|(name, value)| (text(name), text(value))).collect()
}

/// The variables of no tool that the finished plan lacks.
pub fn missing(plan: &Plan, users: Variables) -> Vec<String> {
    let is_missing = |name: &String| !plan.variables.contains_key(OsStr::new(name));
    users.into_keys().filter(|name| IS_HARMLESS.contains_key(name) && is_missing(name)).collect()
}

/// Projects commit `_authToken=${NPM_TOKEN}`. Without that variable, npm would send those very
/// characters as a token, and Yarn would not start. The real one is added outside the box.
pub fn add_empty_tokens(plan: &mut Plan, workspace: &Path) {
    for file in [".npmrc", ".yarnrc.yml"] {
        let text = read_beneath(workspace, file.as_ref()).ok().flatten().unwrap_or_default();
        let is_login =
            |line: &&str| ["_auth", "_password", "npmAuth"].iter().any(|it| line.contains(it));
        for name in text.lines().filter(is_login).flat_map(referred_to) {
            if !name.is_empty() && std::env::var_os(&name).is_some() {
                // With this setting, Yarn asks no registry until it has some token.
                let value = if text.contains("npmAlwaysAuth") { "boxgate-placeholder" } else { "" };
                plan.variables.entry(name.into()).or_insert(value.into());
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
    judged(name, value).is_none_or(|it| it.entries().iter().any(Entry::looks_secret))
}

fn is_harmless(name: &str, value: &str) -> bool {
    judged(name, value).is_some_and(|it| it.entries().iter().all(Entry::is_harmless))
}

fn judged(name: &str, value: &str) -> Option<Document> {
    Document::parse(Format::Json, &serde_json::json!({ name: value }).to_string()).ok()
}
