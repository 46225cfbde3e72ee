//! The Claude adapter on the system's Node, which may be older than the adapter declares.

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
