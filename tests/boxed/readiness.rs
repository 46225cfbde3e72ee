//! What `boxgate setup` says is missing, and which Node an adapter gets.

use crate::support::World;

/// An agent for the stand-in Nodes below. It answers with the Node that runs it, and the one on PATH.
const AGENT: &str = r#"#!/usr/bin/env node
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  [[ $line != *session/prompt* ]] || printf '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"%s"}}}}\n' "on $RUN_BY, beside $(node --version)"
  printf '{"jsonrpc":"2.0","id":%s,"result":{"protocolVersion":1,"sessionId":"s","stopReason":"end_turn"}}\n' "${BASH_REMATCH[1]}"
done
"#;

fn install_node(world: &World, folder: &str, version: &str) {
    let node = format!(
        "#!/bin/sh\n[ \"$1\" = --version ] && echo {version} || RUN_BY={version} exec bash \"$@\""
    );
    world.script(format!("../{folder}/bin/node"), &node);
}

/// No real Node is as new as this adapter declares, so only the stand-ins count.
fn with_adapter(node: &str) -> World {
    let mut world = World::new();
    world.script("../tools/lib/node_modules/tiny/dist/agent.js", AGENT);
    let manifest = "\u{feff}{ \"name\": \"tiny\", \"engines\": { \"node\": \">=900\" } }\r\n";
    world.write("../tools/lib/node_modules/tiny/package.json", manifest);
    install_node(&world, "tools", node);
    world.host("ln -s ../lib/node_modules/tiny/dist/agent.js ~/tools/bin/tiny-agent");
    world.put_on_path(&world.home.join("tools/bin"));
    world.settings("[agents.tiny]\ncommand = ['tiny-agent']\npackage = 'tiny@1.0.0'");
    world
}

#[test]
fn an_old_node_is_named_with_its_remedy_until_a_newer_one_is_installed() {
    let world = with_adapter("v18.19.0");
    let at_setup = world.boxgate(&["setup", "zed", "tiny"]);
    for said in [&at_setup.stderr, &world.boxgate(&["prompt", "tiny", "hello"]).fails()] {
        let parts = ["needs Node 900", "tools/bin/node is Node 18.19", "fix: install Node 900"];
        assert!(parts.iter().all(|part| said.contains(part)), "{said}");
    }
    assert!(at_setup.ok().contains("Set up boxgate-tiny"));

    install_node(&world, ".nvm/versions/node/v900.1.0", "v900.1.0");
    assert_eq!(world.boxgate(&["setup", "zed", "tiny"]).stderr, "");
    assert_eq!(world.boxgate(&["prompt", "tiny", "hello"]).ok(), "on v900.1.0, beside v18.19.0\n");
}

#[test]
fn a_node_that_has_worked_is_used_and_named_once() {
    let world = with_adapter("v20.19.0");
    for is_named in [true, false] {
        let ran = world.boxgate(&["prompt", "tiny", "hello"]);
        assert_eq!(ran.stderr.contains("needs Node 900"), is_named, "{}", ran.stderr);
        assert_eq!(ran.ok(), "on v20.19.0, beside v20.19.0\n");
    }
}

#[test]
fn setup_names_a_missing_key_adapter_and_back_end() {
    let mut world = World::new();
    let said = world.boxgate(&["setup", "avante", "claude"]).stderr;
    let parts = ["ANTHROPIC_API_KEY", "boxgate login claude", "boxgate install claude"];
    assert!(parts.iter().all(|part| said.contains(part)) && !said.contains("bubblewrap"), "{said}");

    world.set("ANTHROPIC_API_KEY", "made-up-key");
    world.script("../broken/bwrap", "#!/bin/sh\nexit 1");
    world.put_on_path(&world.home.join("broken"));
    let ran = world.boxgate(&["setup", "avante", "claude"]);
    assert!(!ran.stderr.contains("no key") && ran.stderr.contains("bubblewrap"), "{}", ran.stderr);
    // avante passes on only what its snippet names, and the snippet must not hold the key itself.
    let snippet = ran.ok();
    assert!(snippet.contains("env = vim.fn.environ()") && !snippet.contains("made-up-key"));
}

/// The script stands for an automount whose server is away: bubblewrap fails at any bind above it.
#[test]
fn an_unreachable_automount_does_not_rule_bubblewrap_out() {
    let mut world = World::new();
    let real = which::which("bwrap").unwrap();
    let script = format!(
        "#!/bin/bash\n[[ $* != *'bind / '* ]] && exec {real:?} \"$@\"\n\
         echo 'bwrap: Unable to remount recursively: No such device' >&2; exit 1"
    );
    let wrapper = world.script("../automount/bwrap", &script);
    world.put_on_path(&world.home.join("automount"));
    let whole_tree = world.command(wrapper).args(["--ro-bind", "/", "/", "true"]).output();
    assert!(!whole_tree.unwrap().status.success());

    let said = world.boxgate(&["setup", "avante", "shell"]).stderr;
    assert!(!said.contains("bubblewrap"), "{said}");
    let report = world.boxgate(&["doctor", "--backend", "bubblewrap"]);
    assert!(report.code == 0 && !report.stdout.contains("No such device"), "{report:?}");
}

#[test]
fn setup_finds_the_settings_of_a_flatpak() {
    let world = World::new();
    let in_flatpak = "../.var/app/dev.zed.Zed/config/zed/settings.json";
    world.write(in_flatpak, "{}");
    let said = world.boxgate(&["setup", "zed", "shell"]).stderr;
    assert!(said.contains("--unset-env=ZED_FLATPAK_NO_ESCAPE"), "{said}");
    assert!(world.read(in_flatpak).contains("boxgate-shell") && !world.has("../.config/zed"));

    world.write("../.config/zed/settings.json", "{}");
    world.boxgate(&["setup", "zed", "shell"]).ok();
    assert!(world.read("../.config/zed/settings.json").contains("boxgate-shell"));
}
