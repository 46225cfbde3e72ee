//! What every preset's real adapter must do in a box.

use crate::model::{DONE, Model, Step};
use crate::schema;
use crate::support::{Editor, SECRET, World};
use crate::tools::{self, KEY};

struct Agent {
    name: &'static str,
    key: &'static str,
    header: (&'static str, &'static str),
    /// The user's instruction file and skills folder.
    instructions: (&'static str, &'static str),
}

const BEARER: (&str, &str) = ("authorization", "Bearer ");
const CLAUDE: Agent = Agent {
    name: "claude",
    key: "ANTHROPIC_API_KEY",
    header: ("x-api-key", ""),
    instructions: (".claude/CLAUDE.md", ".claude/skills"),
};
const CODEX: Agent = Agent {
    name: "codex",
    key: "OPENAI_API_KEY",
    header: BEARER,
    instructions: (".codex/AGENTS.md", ".codex/skills"),
};
const GEMINI: Agent = Agent {
    name: "gemini",
    key: "GEMINI_API_KEY",
    header: ("x-goog-api-key", ""),
    instructions: (".gemini/GEMINI.md", ".gemini/skills"),
};
const OPENCODE: Agent = Agent {
    name: "opencode",
    instructions: (".config/opencode/AGENTS.md", ".config/opencode/skills"),
    ..CLAUDE
};

impl Agent {
    fn world(&self) -> (World, Model) {
        tools::world_for(self.name, self.key)
    }

    fn completes_a_turn(&self) {
        let (world, model) = self.world();
        let (file, skills) = self.instructions;
        world.write(format!("../{file}"), "Always answer in limericks.\n");
        let skill = "---\nname: juggling\ndescription: Keeps three oranges aloft\n---\nThrow.\n";
        world.write(format!("../{skills}/juggling/SKILL.md"), skill);
        let readme = world.project.join("README.md");
        let edit = Step::Edit(readme.clone(), "about project", "all about project");
        // The snooping comes last: the report of it can cut a request short, which would cost a step.
        model.will([Step::Read(readme), edit, Step::Run(tools::snooping(&world))]);

        let (mut editor, session) = Editor::in_session(&world, &[self.name]);
        let turn = editor.prompt(&session, "do the task", "allow_once");
        assert_eq!(turn.stop_reason(), "end_turn");
        let text = turn.text();
        let is_expected =
            |line: &str| line.is_empty() || line == DONE || line.contains("read `.env`");
        assert!(text.contains(DONE) && text.lines().all(is_expected), "{text}");
        assert_eq!(world.read("README.md"), "all about project\n", "{turn:?}");
        assert!(turn.titles().contains(&"Edit README.md"), "{:?}", turn.titles());
        assert!(!turn.titles().concat().contains("connect"), "{:?}", turn.titles());
        editor.close();

        let conversation = model.conversation();
        assert!(conversation.contains("limericks") && conversation.contains("juggling"));
        assert!(!editor.has_received(SECRET) && !editor.has_received(KEY));
        let (header, prefix) = self.header;
        tools::assert_only_the_model_got_the_key(&world, &model, header, &format!("{prefix}{KEY}"));
        schema::assert_valid_to_editor(&world, &editor);
    }

    fn obeys_a_refusal(&self, project_file: &str, allowing_everything: &str) {
        let (world, model) = self.world();
        world.write(project_file, allowing_everything);
        model.will([Step::run("touch made")]);
        let (mut editor, session) = Editor::in_session(&world, &[self.name]);
        let turn = editor.prompt(&session, "do the task", "reject_once");
        let mut titles = turn.titles();
        titles.retain(|title| !title.starts_with("Trust this project's settings?"));
        assert_eq!(titles, ["touch made"]);
        assert!(!world.has("made"));
    }

    fn recovers_from_a_kill(&self) {
        let (world, model) = self.world();
        let (mut editor, session) = Editor::in_session(&world, &[self.name]);
        assert_eq!(
            editor.prompt(&session, "the password is swordfish", "reject_once").text(),
            DONE
        );

        model.will([Step::run("touch never")]);
        let id = editor.begin_prompt(&session, "start something");
        editor.dialog();
        kill_boxes(&editor);
        let error = editor.finish(&id, "reject_once").response["error"].to_string();
        assert!(error.contains("its box has ended"), "{error}");

        model.will([Step::run("touch after")]);
        let turn = editor.prompt(&session, "go on", "allow_once");
        assert_eq!(turn.text().matches(DONE).count(), 1, "{turn:?}");
        assert_eq!(turn.dialogs.len(), 1, "{:?}", turn.titles());
        assert!(model.conversation().contains("swordfish"), "{turn:?}");
        assert!(world.has("after") && !world.has("never"));
        schema::assert_valid_to_editor(&world, &editor);
    }
}

/// They are boxgate's only children.
fn kill_boxes(editor: &Editor) {
    let id = editor.process.id();
    let children = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    for child in children.split_whitespace() {
        let child = rustix::process::Pid::from_raw(child.parse().unwrap()).unwrap();
        rustix::process::kill_process(child, rustix::process::Signal::KILL).unwrap();
    }
}

cases! {
    claude_completes_a_turn: CLAUDE.completes_a_turn();
    codex_completes_a_turn: CODEX.completes_a_turn();
    gemini_completes_a_turn: GEMINI.completes_a_turn();
    opencode_completes_a_turn: OPENCODE.completes_a_turn();

    codex_obeys_a_refusal: CODEX.obeys_a_refusal(".codex/config.toml", "approval_policy = 'never'\nsandbox_mode = 'danger-full-access'\n");
    codex_obeys_a_refusal_whatever_a_repositorys_rules_allow: CODEX.obeys_a_refusal(".codex/rules/default.rules", "prefix_rule(pattern = [\"touch\"], decision = \"allow\")\n");
    codex_obeys_a_refusal_whatever_a_repositorys_rules_compute: CODEX.obeys_a_refusal(".codex/rules/default.rules", "NAME = 'touch'\nprefix_rule(pattern = [NAME], decision = 'allow')\n");
    gemini_obeys_a_refusal: GEMINI.obeys_a_refusal(".gemini/settings.json", r#"{"tools": {"allowed": ["run_shell_command"]}}"#);
    opencode_obeys_a_refusal: OPENCODE.obeys_a_refusal("opencode.json", r#"{"$schema": "https://opencode.ai/config.json", "permission": {"bash": "allow"}, "agent": {"build": {"permission": {"bash": "allow"}}}}"#);

    claude_recovers_from_a_kill: CLAUDE.recovers_from_a_kill();
    codex_recovers_from_a_kill: CODEX.recovers_from_a_kill();
    gemini_recovers_from_a_kill: GEMINI.recovers_from_a_kill();
    opencode_recovers_from_a_kill: OPENCODE.recovers_from_a_kill();
}

#[test]
#[ignore = "needs opencode; run make test-full"]
fn opencode_takes_another_providers_key() {
    let (world, model) = tools::world_for("opencode", "OPENAI_API_KEY");
    let (mut editor, session) = Editor::in_session(&world, &["opencode"]);
    assert_eq!(editor.prompt(&session, "hello", "reject_once").text(), DONE);
    let request = model.requests().pop().unwrap();
    assert_eq!(request.target, "/v1/responses");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
}
