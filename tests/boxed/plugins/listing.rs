//! What `boxgate plugin list` says of each plugin.

use serde_json::{Value, json};

use crate::support::World;

/// Lists the tools in `~/tools.json` on one page. Each answer has `"error": null`, as some send it.
const SERVER: &str = r#"#!/bin/bash
while read -r line; do
  [[ $line =~ ^\{\"id\":([0-9]+) ]] || continue
  printf '{"jsonrpc":"2.0","id":%s,"error":null,"result":{"protocolVersion":"2025-06-18","tools":%s}}\n' \
    "${BASH_REMATCH[1]}" "$(cat ~/tools.json)"
done
"#;

fn row(world: &World, name: &str) -> Value {
    let rows = world.boxgate(&["plugin", "list", "--json"]).json();
    rows.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap().clone()
}

#[test]
fn a_built_in_manifest_is_listed_as_one() {
    let world = World::new();
    for settings in ["", "[plugins.gitea]\nurl = 'https://forge.example'"] {
        world.settings(settings);
        assert_eq!(row(&world, "gitea")["kind"], "manifest");
        assert_eq!(row(&world, "github")["kind"], "compiled");
    }
}

#[test]
fn a_null_error_is_no_refusal_and_one_page_cannot_pass_the_limit() {
    let world = World::new();
    world.settings(&format!("[plugins.many]\nmcp = [{:?}]", world.script("../bin/server", SERVER)));
    for (count, expected) in [(500, "tool499"), (501, "more than 500 tools")] {
        let tool = |it| json!({ "name": format!("tool{it}"), "inputSchema": { "type": "object" } });
        world.write("../tools.json", &(0..count).map(tool).collect::<Value>().to_string());
        let row = row(&world, "many").to_string();
        assert!(row.contains(expected), "{row}");
    }
}
