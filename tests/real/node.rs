//! Real adapters on the system's Node, which may be older than they need.

use crate::model::{DONE, Model, Step};
use crate::tools::{self, KEY};

#[test]
#[ignore = "needs the Claude adapter and Node 22; run make test-full"]
fn claude_works_on_the_systems_node_and_takes_a_fitting_one_if_there_is_one() {
    let (mut world, model) = (tools::world(), Model::start());
    world.set("ANTHROPIC_API_KEY", KEY);
    world.settings(&format!("policy = 'auto'\n{}", model.settings_for("claude")));
    let usual = world.host("node --version");
    let is_too_old = usual[1..].split('.').next().unwrap().parse::<u32>().unwrap() < 22;
    for has_node_22 in [false, true] {
        if has_node_22 {
            let folder = tools::node_22().with_file_name("");
            let versions = "~/.nvm/versions/node";
            world.host(&format!(
                "mkdir -p {versions} && ln -s {} {versions}/v22.0.0",
                folder.display()
            ));
        }
        model.will([Step::run("node --version >usual; cat /proc/[0-9]*/cmdline >running")]);
        let ran = world.boxgate(&["prompt", "claude", "do the task"]);
        assert_eq!(
            ran.stderr.contains("needs Node 22"),
            is_too_old && !has_node_22,
            "{}",
            ran.stderr
        );
        assert!(ran.ok().contains(DONE));
        assert_eq!(world.read("usual"), usual);
        assert_eq!(world.read("running").contains("v22.0.0/bin/node"), is_too_old && has_node_22);
    }
}

#[test]
#[ignore = "needs the Codex adapter and Node 22; run make test-full"]
fn codex_names_the_node_that_its_adapter_needs_and_does_not_declare() {
    let (mut world, model) = (tools::world(), Model::start());
    world.set("OPENAI_API_KEY", KEY);
    world.settings(&model.settings_for("codex"));
    let loads_bare = world.host("codex-acp --version >/dev/null 2>&1; echo $?") == "0\n";
    let ran = world.boxgate(&["prompt", "codex", "do the task"]);
    assert_eq!(ran.stderr.contains("needs Node 22.15"), !loads_bare, "{}", ran.stderr);

    let versions = "~/.nvm/versions/node";
    let folder = tools::node_22().with_file_name("");
    world.host(&format!("mkdir -p {versions} && ln -s {} {versions}/v22.22.0", folder.display()));
    assert!(world.boxgate(&["prompt", "codex", "do the task"]).ok().contains(DONE));
}
