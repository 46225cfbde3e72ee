//! Real agents and real builds in forks.

use serde_json::json;

use crate::model::Step;
use crate::support::{Editor, World};
use crate::tools;

#[test]
#[ignore = "needs the Claude adapter; run make test-full"]
fn two_threads_change_one_node_project_with_no_install_and_both_are_applied() {
    let (world, model) = tools::world_for("claude", "ANTHROPIC_API_KEY");
    world.settings(&model.settings_for("claude"));
    world.write("../pad/package.json", r#"{ "name": "pad", "version": "1.0.0" }"#);
    world.write("../pad/index.js", "module.exports = (text) => `[${text}]`;\n");
    world.write("package.json", r#"{ "scripts": { "test": "node test.js" } }"#);
    world.write("words.js", "module.exports = [\n];\n");
    world.write("test.js", "console.log('passed', require('pad')(require('./words')));\n");
    world.host("echo node_modules >.gitignore; npm install --offline --silent --install-links ../pad; rm -r ../pad; git add -A; git commit -qm app");

    let (mut editor, first) = Editor::in_session(&world, &["claude", "--policy", "auto"]);
    let second = editor.new_session(&world.project);
    for (session, word) in [(&first, "one"), (&second, "two")] {
        editor.result(
            "session/set_config_option",
            json!({ "sessionId": session, "configId": "boxgate.fork", "value": "on" }),
        );
        model.will([Step::Run(format!(
            "sed -i '1a \"{word}\",' words.js && npm test && git commit -qam {word}"
        ))]);
        let turn = editor.prompt(session, "add a word", "reject_once");
        assert!(
            turn.dialogs.is_empty() && turn.text().contains("1 changed file and 1 commit"),
            "{turn:?}"
        );
        assert!(model.told().contains(&format!("passed [{word}]")));
    }
    assert_eq!(world.host("npm test --silent"), "passed []\n");
    editor.prompt(&first, "/box-apply", "allow_once");
    assert!(editor.prompt(&second, "/box-apply", "allow_once").titles()[0].contains("conflict"));
    model.will([]);
    model.will_once_told(
        "Resolve the conflict markers in `words.js`",
        Step::run("sed -i '/^[<=>]/d' words.js && git commit -qa --no-edit"),
    );
    editor.prompt(&second, "resolve it", "reject_once");
    editor.prompt(&second, "/box-apply", "allow_once");
    assert_eq!(
        world.host("npm test --silent; git status --short; git rev-list --count HEAD"),
        "passed [two,one]\n5\n"
    );
}

#[test]
#[ignore = "needs Cargo and /dev/fuse; run make test-full"]
fn cargo_has_nothing_to_redo_and_never_runs_the_other_sides_build() {
    let (mut world, home) = (World::with_view("filtered"), std::env::home_dir().unwrap());
    world.set("PATH", std::env::var_os("PATH").unwrap());
    for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        world.set(name, std::env::var_os(name).unwrap_or(home.join(default).into()));
    }
    world.write("build.rs", "fn main() { println!(\"cargo::rerun-if-changed=src\"); }");
    world.host("cargo init -q --name app; echo /target >.gitignore; cargo build -q --offline");
    let run = "cargo run --offline 2>&1 | grep -e Compiling -e world -e fork -e host | cut -c-16";
    let in_fork = |line: &str| world.boxgate(&["run", "--fork", "f", line]).ok();
    assert_eq!(in_fork(run), "Hello, world!\n");

    // The fork's edit is older than the host's next build.
    in_fork("sed -i s/world/fork/ src/main.rs");
    assert!(
        world.host(&format!("sed -i s/world/host/ src/main.rs; {run}")).ends_with("Hello, host!\n")
    );
    assert_eq!(in_fork(run), "   Compiling app\nHello, fork!\n");
    assert_eq!(world.host(run), "Hello, host!\n");
}
