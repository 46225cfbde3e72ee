//! What the unit tests share, and the check that the files in `schemas/` match the types.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::base::config::{Directories, SettingsFile};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Random JSON made of ACP's own keys and words, so that it reaches the code that looks for them.
pub fn any_json() -> impl Strategy<Value = Value> {
    const WORDS: &str = "sessionId update sessionUpdate content type text toolCall toolCallId options configOptions id path locations
        availableCommands _meta uri resource diff s1 tool_call config_option_update available_commands_update agent_message_chunk
        agentCapabilities sessionCapabilities authMethods rawInput ![x](y)";
    let word = || proptest::sample::select(WORDS.split_whitespace().collect::<Vec<_>>());
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        ".{0,6}".prop_map(Value::from),
        word().prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 5, move |inner| {
        prop_oneof![
            proptest::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            proptest::collection::btree_map(word(), inner, 0..5).prop_map(|fields| json!(fields)),
        ]
    })
}

pub fn directories() -> Directories {
    let home = std::path::Path::new("/home/user");
    let own = |name: &str| home.join(name).join("boxgate");
    Directories {
        home: home.into(),
        config_home: home.join(".config"),
        config: own(".config"),
        data: own(".local/share"),
        state: own(".local/state"),
        cache: own(".cache"),
    }
}

/// Asserts that a generated file is up to date. With `UPDATE_SCHEMAS` set, rewrites it first.
pub fn assert_generated(file: &str, generated: &str) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(&path, generated).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).is_ok_and(|saved| saved == generated);
    assert!(is_current, "{file} is out of date; run `make schemas`");
}

#[test]
fn the_schemas_are_those_of_the_types() {
    for (name, schema) in [
        ("settings", schemars::schema_for!(SettingsFile)),
        ("plugin-manifest", schemars::schema_for!(crate::plugins::manifest::format::ManifestFile)),
        ("audit-record", schemars::schema_for!(crate::base::store::AuditRecord)),
    ] {
        let generated = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        assert_generated(&format!("schemas/{name}.schema.json"), &generated);
    }
}
