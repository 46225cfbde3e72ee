//! Each part of ACP, and each capability of a real adapter, has been decided on.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::Editor;
use crate::tools;

/// The names among `found` that the section of `protocol.toml` neither passes nor withholds.
fn undecided(section: &str, found: impl IntoIterator<Item = String>) -> Vec<String> {
    let lists: Value = toml::from_str(include_str!("../../src/acp/relay/protocol.toml")).unwrap();
    let names =
        |key: &str| lists[section][key].as_array().unwrap().iter().filter_map(Value::as_str);
    let is_below =
        |name: &str, above: &str| name == above || name.starts_with(&format!("{above}."));
    let found: BTreeSet<_> = found.into_iter().collect();
    assert!(!found.is_empty(), "{section}");
    let is_decided = |name: &String| {
        names("pass").any(|it| is_below(it, name))
            || names("withheld").any(|it| is_below(name, it) || is_below(it, name))
    };
    found.into_iter().filter(|name| !is_decided(name)).collect()
}

/// The path of each field below a part of the schema.
fn fields(definitions: &Value, part: &Value, path: &str) -> Vec<String> {
    let named = part["$ref"].as_str().map(|it| &definitions[it.rsplit('/').next().unwrap()]);
    let listed = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| part[key].as_array());
    let alike = named.into_iter().chain(listed.flatten());
    let mut found: Vec<_> = alike.flat_map(|it| fields(definitions, it, path)).collect();
    let properties = part["properties"].as_object().into_iter().flatten();
    for (key, field) in properties.filter(|(key, _)| *key != "_meta") {
        let path = format!("{path}.{key}");
        found.extend(fields(definitions, field, &path));
        found.push(path);
    }
    found
}

fn keys(value: &Value, path: &str) -> Vec<String> {
    let below = |(key, field)| {
        let path = format!("{path}.{key}");
        keys(field, &path).into_iter().chain([path])
    };
    value.as_object().into_iter().flatten().flat_map(below).collect()
}

#[test]
#[ignore = "needs the ACP SDK; run make test-full"]
fn the_schema_has_nothing_that_nobody_has_decided_on() {
    assert_eq!(undecided("editor_methods", ["session/novel".into()]), ["session/novel"]);
    for file in ["schema.json", "schema.unstable.json"] {
        let file = tools::modules().join("@agentclientprotocol/sdk/schema/v1").join(file);
        let schema: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let all = &schema["$defs"];
        let methods = |sides: &[&str], suffixes: &[&str]| -> Vec<String> {
            let fits = |(name, it): &(&String, &Value)| {
                sides.iter().any(|side| it["x-side"] == *side)
                    && suffixes.iter().any(|it| name.ends_with(it))
            };
            let found = all.as_object().unwrap().iter().filter(fits);
            found.map(|(_, it)| it["x-method"].as_str().unwrap().to_owned()).collect()
        };
        let updates = all["SessionUpdate"]["oneOf"].as_array().unwrap().iter();
        let kind = |it: &Value| it["properties"]["sessionUpdate"]["const"].as_str().unwrap().into();
        for (section, found) in [
            ("agent_capabilities", fields(all, &all["AgentCapabilities"], "agentCapabilities")),
            ("editor_capabilities", fields(all, &all["ClientCapabilities"], "clientCapabilities")),
            ("editor_methods", methods(&["agent", "proxy", "protocol"], &[""])),
            ("agent_notifications", methods(&["client", "protocol"], &["Notification"])),
            ("agent_requests", methods(&["client"], &["Request"])),
            ("updates", updates.map(kind).collect()),
        ] {
            assert_eq!(undecided(section, found), [""; 0], "add these to [{section}]");
        }
    }
}

#[test]
#[ignore = "needs the real adapters; run make test-full"]
fn no_adapter_advertises_what_nobody_has_decided_on() {
    let world = tools::world_for_agents();
    let commands =
        [&["claude-agent-acp"][..], &["codex-acp"], &["gemini", "--acp"], &["opencode", "acp"]];
    let greeting = json!({ "protocolVersion": 1, "clientCapabilities": { "subagents": {} } });
    for command in commands {
        let mut editor = Editor::of(world.command(tools::program(command[0])).args(&command[1..]));
        let result = editor.result("initialize", greeting.clone());
        let found = ["agentCapabilities", "_meta"].map(|key| keys(&result[key], key)).concat();
        assert_eq!(undecided("agent_capabilities", found), [""; 0], "{command:?}");
    }
}
