//! How each agent writes its permission rules, and the mode that it starts in.

use std::cmp::Reverse;
use std::path::Path;

use serde_json::Value;

use super::Dialect;
use super::rules::{AgentRule, Effect, Paths, Target};
use super::syntax::{members, strings};

/// One of Codex's rules can list alternatives for each word. Further combinations are left to Codex.
const MAX_COMBINATIONS: usize = 256;

/// The folders that a rule's paths start from.
pub struct Anchors<'a> {
    pub home: &'a Path,
    pub workspace: &'a Path,
    /// The workspace for a repository's file, and else the file's own folder.
    pub source: &'a Path,
}

impl Dialect {
    /// The rules of one file, ordered so that the first match decides.
    pub fn rules(self, file: &Value, anchors: &Anchors) -> Vec<AgentRule> {
        match self {
            Self::Claude => claude(file, anchors),
            Self::Codex => codex(file),
            Self::Gemini => gemini(file),
            Self::Opencode => opencode(file, anchors),
        }
    }

    /// The adapter's id for the mode that these settings start in.
    pub fn first_mode(self, settings: &Value) -> Option<String> {
        let text = |pointer| settings.pointer(pointer).and_then(Value::as_str);
        let mode = match self {
            Self::Claude => match text("/permissions/defaultMode")? {
                "manual" => "default",
                mode => mode,
            },
            Self::Codex => match (text("/sandbox_mode"), text("/approval_policy")) {
                (Some("danger-full-access"), Some("never")) => "agent-full-access",
                (_, Some("untrusted")) | (Some("read-only"), _) => "read-only",
                (Some("workspace-write" | "danger-full-access"), _) => "workspace-write",
                _ => return None,
            },
            Self::Gemini => match text("/general/defaultApprovalMode")? {
                "auto_edit" => "autoEdit",
                mode => mode,
            },
            Self::Opencode => text("/default_agent")?,
        };
        Some(mode.to_owned())
    }
}

fn effect_named(name: &str) -> Option<Effect> {
    match name {
        "allow" => Some(Effect::Allow),
        "ask" | "ask_user" | "prompt" => Some(Effect::Ask),
        "deny" | "forbidden" => Some(Effect::Deny),
        _ => None,
    }
}

/// Splits `Tool(argument)`.
fn call(written: &str) -> (&str, Option<&str>) {
    let written = written.trim();
    match written.strip_suffix(')').and_then(|it| it.split_once('(')) {
        Some((tool, argument)) => (tool, Some(argument.trim())),
        None => (written, None),
    }
}

fn claude(file: &Value, anchors: &Anchors) -> Vec<AgentRule> {
    let paths = |argument: Option<&str>| {
        let Some(pattern) = argument.filter(|it| !["*", "**"].contains(it)) else {
            return Paths::All;
        };
        let starts = [
            ("//", Path::new("/")),
            ("~/", anchors.home),
            ("/", anchors.source),
            ("./", anchors.workspace),
        ];
        let anchored = starts.iter().find_map(|(start, folder)| {
            Some(Paths::Ignored(folder.into(), format!("/{}", pattern.strip_prefix(start)?)))
        });
        anchored.unwrap_or_else(|| Paths::Ignored(anchors.workspace.into(), pattern.into()))
    };
    let target = |written| match call(written) {
        ("Bash", pattern) => {
            let pattern = pattern.unwrap_or("*").replace("\\(", "(").replace("\\)", ")");
            let prefix = pattern.strip_suffix(":*").map(|prefix| format!("{prefix} *"));
            Some(Target::Command(prefix.unwrap_or(pattern)))
        }
        ("Read", pattern) => Some(Target::Read(paths(pattern))),
        ("Edit", pattern) => Some(Target::Edit(paths(pattern))),
        (tool, None) if let Some(name) = tool.strip_prefix("mcp__") => {
            let (server, tool) = name.split_once("__").unwrap_or((name, "*"));
            Some(Target::Tool(format!("{server}/{tool}")))
        }
        _ => None,
    };
    let mut rules = Vec::new();
    for (list, effect) in [("deny", Effect::Deny), ("ask", Effect::Ask), ("allow", Effect::Allow)] {
        for written in strings(&file["permissions"][list]) {
            // The gate cannot tell `Write` from `Edit`. Claude itself enforces a ban on `Write`.
            let target = match call(written) {
                ("Write", pattern) if effect != Effect::Deny => Some(Target::Edit(paths(pattern))),
                _ => target(written),
            };
            rules.extend(target.map(|target| AgentRule {
                effect,
                target,
                written: written.into(),
            }));
        }
    }
    rules
}

fn codex(file: &Value) -> Vec<AgentRule> {
    let mut rules = Vec::new();
    for rule in file["rules"].as_array().into_iter().flatten() {
        let effect = effect_named(rule["decision"].as_str().unwrap_or("allow"));
        let (Some(effect), Some(words)) = (effect, rule["pattern"].as_array()) else { continue };
        let prefixes = words.iter().fold(vec![String::new()], |prefixes, word| {
            let longer = prefixes
                .iter()
                .flat_map(|it| strings(word).map(move |word| format!("{it}{word} ")));
            longer.take(MAX_COMBINATIONS).collect()
        });
        // A `*` in Codex's words is no wildcard.
        for prefix in prefixes.into_iter().filter(|it| !it.is_empty() && !it.contains('*')) {
            let (target, written) = (Target::Command(format!("{prefix}*")), prefix.trim().into());
            rules.push(AgentRule { effect, target, written });
        }
    }
    rules.sort_by_key(|rule| Reverse(rule.effect));
    rules
}

fn gemini(file: &Value) -> Vec<AgentRule> {
    let starting = |prefix: &str| Target::Command(format!("{} *", prefix.trim()));
    let whole_tool = |tool: &str| match tool {
        "run_shell_command" | "ShellTool" => vec![Target::Command("*".into())],
        "replace" | "write_file" => vec![Target::Edit(Paths::All)],
        "*" => {
            vec![Target::Command("*".into()), Target::Edit(Paths::All), Target::Tool("*".into())]
        }
        _ => Vec::from_iter(tool.strip_prefix("mcp_").map(|name| Target::Tool(name.into()))),
    };
    let mut ranked = Vec::new();
    for (list, effect) in [("exclude", Effect::Deny), ("allowed", Effect::Allow)] {
        for written in strings(&file["tools"][list]) {
            let targets = match call(written) {
                ("run_shell_command" | "ShellTool", Some(prefix)) => vec![starting(prefix)],
                // Gemini does not offer an excluded tool, and the other one may still edit.
                (_, Some(_)) | ("replace" | "write_file", _) if effect == Effect::Deny => {
                    Vec::new()
                }
                (tool, None) => whole_tool(tool),
                _ => Vec::new(),
            };
            let rule = |target| (0, AgentRule { effect, target, written: written.into() });
            ranked.extend(targets.into_iter().map(rule));
        }
    }
    for rule in file["rule"].as_array().into_iter().flatten() {
        let Some(effect) = rule["decision"].as_str().and_then(effect_named) else { continue };
        if has_gemini_condition(rule) {
            continue;
        }
        let tools = || strings(&rule["toolName"]);
        let targets: Vec<_> = if let Some(server) = rule["mcpName"].as_str() {
            vec![Target::Tool(format!("{server}/{}", tools().next().unwrap_or("*")))]
        } else if let Some(regex) = rule["commandRegex"].as_str() {
            vec![Target::CommandRegex(regex.into())]
        } else if rule.get("commandPrefix").is_some() {
            strings(&rule["commandPrefix"]).map(starting).collect()
        } else {
            tools().flat_map(whole_tool).collect()
        };
        for target in targets {
            let written = match &target {
                Target::Command(it) | Target::CommandRegex(it) | Target::Tool(it) => it.clone(),
                _ => "every edit".into(),
            };
            let priority = rule["priority"].as_i64().unwrap_or(0);
            ranked.push((priority, AgentRule { effect, target, written }));
        }
    }
    ranked.sort_by_key(|(priority, rule)| Reverse((*priority, rule.effect)));
    ranked.into_iter().map(|(_, rule)| rule).collect()
}

/// Whether one of Gemini's rules depends on something that the gate does not see.
pub fn has_gemini_condition(rule: &Value) -> bool {
    let is_in_default = strings(&rule["modes"]).any(|mode| mode == "default");
    let is_refusal = rule["decision"] == "deny";
    ["argsPattern", "subagent", "toolAnnotations", "interactive"]
        .iter()
        .any(|it| !rule[it].is_null())
        // JavaScript's expressions can look ahead and behind, and the gate's cannot.
        || rule["commandRegex"].as_str().is_some_and(|it| regex_lite::Regex::new(it).is_err())
        || strings(&rule["modes"]).next().is_some() && (is_refusal || !is_in_default)
}

fn opencode(file: &Value, anchors: &Anchors) -> Vec<AgentRule> {
    let paths = |pattern: &str| match pattern.strip_prefix("~/") {
        _ if pattern == "*" => Paths::All,
        Some(rest) => Paths::Fitting(anchors.home.into(), rest.into()),
        None => Paths::Fitting(anchors.workspace.into(), pattern.into()),
    };
    // A lone word stands for `{"*": word}`, at either level.
    fn entries(value: &Value) -> Vec<(&str, &Value)> {
        let lone = value.is_string().then_some(("*", value));
        members(value).map(|(key, value)| (key.as_str(), value)).chain(lone).collect()
    }
    let mut rules = Vec::new();
    for (tool, value) in ["bash", "edit"].map(|tool| (tool, &file["tools"][tool])) {
        let target =
            if tool == "bash" { Target::Command("*".into()) } else { Target::Edit(Paths::All) };
        let rule = AgentRule { effect: Effect::Deny, target, written: format!("tools.{tool}") };
        rules.extend((*value == false).then_some(rule));
    }
    let tables = [&file["permission"], &file["agent"]["build"]["permission"]];
    for (tool, patterns) in tables.into_iter().flat_map(entries) {
        for (pattern, effect) in entries(patterns) {
            let Some(effect) = effect.as_str().and_then(effect_named) else { continue };
            let targets = [
                super::fits(tool, "bash").then(|| Target::Command(pattern.into())),
                super::fits(tool, "edit").then(|| Target::Edit(paths(pattern))),
                (pattern == "*" && tool.contains(['_', '*'])).then(|| Target::Tool(tool.into())),
            ];
            let rule = |target| AgentRule { effect, target, written: format!("{tool}: {pattern}") };
            rules.extend(targets.into_iter().flatten().map(rule));
        }
    }
    // For opencode, the last match decides.
    rules.reverse();
    rules
}
