//! Real agents run commands in their own process. Their models still learn why the box stopped one.

use serde_json::json;

use crate::model::{DONE, Step};
use crate::support::Editor;
use crate::tools;

/// Codex asks before a command only if the model wants to leave Codex's own sandbox.
fn running(agent: &str, command: &str) -> Step {
    let input = json!({ "cmd": command, "sandbox_permissions": "require_escalated", "justification": "it writes" });
    if agent == "codex" { Step::Tool("exec_command", input) } else { Step::run(command) }
}

fn learns_of_stops(agent: &str, key: &str, is_steered: bool) {
    let (world, model) = tools::world_for(agent, key);
    let (mut editor, session) = Editor::in_session(&world, &[agent, "--policy", "auto"]);

    // The step that needs the folder is stopped, so the model takes it twice. Before the cancellation
    // reaches it, the agent in the old box may ask the model once more, and drop the answer.
    world.repository("lib");
    let clone = running(agent, "git clone -q --shared ../lib copy");
    model.will([clone.clone()]);
    model.will_once_told("started a new box", clone);
    let turn = editor.prompt(&session, "copy the library", "allow_once");
    assert!(turn.titles().len() == 1 && turn.text().ends_with(DONE), "{turn:?}");
    assert_eq!(turn.stop_reason(), "end_turn");
    assert_eq!(world.read("copy/README.md"), "about lib\n");

    let cause = if world.is_filtered() { "may not create" } else { "workspace.unprotect" };
    model.will([running(agent, "touch .git/hooks/pre-commit")]);
    if is_steered {
        model.will_think_before_it_ends();
    }
    let turn = editor.prompt(&session, "add a hook", "reject_once");
    assert!(turn.text().contains(cause) && turn.stop_reason() == "end_turn", "{turn:?}");
    if !is_steered {
        editor.prompt(&session, "what happened?", "reject_once");
    }
    assert!(model.conversation().contains(cause), "{turn:?}");
}

#[test]
#[ignore = "needs the real adapters; run make test-full"]
fn claude_learns_of_stops() {
    learns_of_stops("claude", "ANTHROPIC_API_KEY", true);
}

#[test]
#[ignore = "needs the real adapters; run make test-full"]
fn codex_learns_of_stops() {
    learns_of_stops("codex", "OPENAI_API_KEY", true);
}

#[test]
#[ignore = "needs the real adapters; run make test-full"]
fn opencode_learns_of_stops() {
    learns_of_stops("opencode", "ANTHROPIC_API_KEY", false);
}
