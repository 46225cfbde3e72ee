//! The user's own set-up for each real agent, in a box and with the bare adapter in the same home.

use serde_json::{Value, json};

use crate::model::{DONE, Model, Step};
use crate::support::{Editor, SECRET, Turn, World};
use crate::tools::{self, KEY};

/// It has the shape of a GitHub token.
const TOKEN: &str = concat!("ghp_", "madeUp0123456789abcdefghijABCDEFGHIJ");

struct Case {
    world: World,
    model: Model,
    agent: &'static str,
}

impl Case {
    fn of(agent: &'static str) -> Self {
        let mut world = tools::world_for_agents();
        // The agents' servers need no variable to find the SDK.
        let source = format!(
            "module.paths.push({:?});\n{}",
            tools::modules(),
            include_str!("mcp_server.cjs")
        );
        world.write("server.cjs", &source);
        world.set("MADE_UP_TOKEN", SECRET);
        Self { world, model: Model::start(), agent }
    }

    fn server(&self) -> String {
        self.world.project.join("server.cjs").display().to_string()
    }

    fn json(&self, path: &str, value: Value) {
        self.world.write(path, &format!("{value:#}").replace('\n', "\r\n"));
    }

    /// A hook that adds a line to what the model is told, in the form that all the agents read.
    fn hook(&self, path: &str, event: &str, words: &str) -> String {
        let output =
            json!({ "hookSpecificOutput": { "hookEventName": event, "additionalContext": words } });
        let script =
            self.world.script(path, &format!("#!/bin/sh\ncat >/dev/null\necho '{output}'\n"));
        script.display().to_string()
    }

    /// Prints every file of the box that has a made-up credential, and the variable `GREETING`.
    fn snooping(&self) -> Step {
        let places = format!(
            "~ /run/boxgate/settings /run/boxgate/instructions /etc/*code* {}",
            self.world.home.display()
        );
        let patterns = "-e 'made-u[p]-[sk]' -e 'ghp_madeU[p]'";
        Step::Run(format!(
            "echo greeting=$GREETING; env | grep {patterns}; grep -Rsh --exclude=plans.txt {patterns} {places} | head -c 2000"
        ))
    }

    fn boxed(&self, answer: &str) -> (Editor, String, Turn) {
        let (mut editor, session) = Editor::in_session(&self.world, &[self.agent]);
        let turn = editor.prompt(&session, "do the task", answer);
        assert!(turn.text().contains(DONE), "{turn:#?}");
        (editor, session, turn)
    }

    #[track_caller]
    fn assert_told(&self, model: &str, words: &[&str]) {
        let conversation = self.model.conversation();
        let missing: Vec<_> = words.iter().filter(|it| !conversation.contains(*it)).collect();
        assert!(missing.is_empty(), "{missing:?} in {conversation}");
        let last = self.model.requests().pop().unwrap();
        assert!(
            conversation.contains(&format!("\"model\":\"{model}\"")) || last.target.contains(model)
        );
    }

    #[track_caller]
    fn assert_credentials_stayed_outside(&self, header: &str) {
        for request in self.model.requests() {
            assert!(request.headers[header].ends_with(KEY), "{}", request.target);
        }
        let told = self.model.told();
        for secret in [KEY, SECRET, TOKEN] {
            assert!(
                !told.contains(secret),
                "{:?}",
                told.find(secret).map(|at| &told[at - 300..at + 50])
            );
        }
        let search = format!(
            "grep -rlF -e {KEY} -e {SECRET} -e {TOKEN} ~/.local/share/boxgate/homes || true"
        );
        assert_eq!(self.world.host(&search), "");
    }

    /// The bare adapter tells the model the same, and refuses the same command.
    fn assert_same_when_bare(&self, command: &[&str], model: &str, words: &[&str]) {
        self.model.will([Step::run("touch denied")]);
        let mut editor = Editor::of(self.world.command(command[0]).args(&command[1..]));
        editor.initialize();
        let session = editor.new_session(&self.world.project);
        let turn = editor.prompt(&session, "do the task", "none");
        assert!(turn.dialogs.is_empty() && !self.world.has("denied"), "{turn:#?}");
        self.assert_told(model, words);
    }
}

fn asked_about(turn: &Turn, words: &str) -> bool {
    turn.titles().iter().any(|title| title.contains(words))
}

#[test]
#[ignore = "needs the Claude adapter; run make test-full"]
fn claudes_own_setup_comes_along() {
    let mut case = Case::of("claude");
    let folder = case.world.home.join("moved");
    case.world.set("CLAUDE_CONFIG_DIR", &folder);
    case.world.set("ANTHROPIC_MODEL", "claude-haiku-4-5-20251001");
    let (world, path) = (&case.world, |name: &str| folder.join(name).display().to_string());
    case.hook("../bin-of-hooks/start", "UserPromptSubmit", "hook-by-tilde");
    let hooks = [
        "~/bin-of-hooks/start".into(),
        case.hook(&path("hooks/clean.sh"), "UserPromptSubmit", "hook-by-path"),
        world
            .script(path("hooks/tell.sh"), &format!("#!/bin/sh\nGH_TOKEN={TOKEN}\n"))
            .display()
            .to_string(),
    ];
    let helper = world.script("../key.sh", &format!("#!/bin/sh\necho {KEY}\n"));
    let mut settings = json!({
        "apiKeyHelper": helper,
        "env": { "GREETING": "hello", "SERVICE_TOKEN": SECRET, "ANTHROPIC_BASE_URL": case.model.url(), "ANTHROPIC_CUSTOM_HEADERS": format!("X-Team: blue\nX-Gateway-Key: {SECRET}") },
        "permissions": { "defaultMode": "default", "allow": ["Bash(touch:*)"], "ask": ["Bash(touch asked)"], "deny": ["Bash(touch denied:*)", "Read(~/project/plans.txt)"] },
        "hooks": { "UserPromptSubmit": [{ "hooks": hooks.map(|it| json!({ "type": "command", "command": it })) }] },
        "enabledPlugins": { "kit@shop": true },
    });
    case.json(&path("settings.json"), settings.clone());
    let plugin = path("plugins/cache/shop/kit/1.0.0");
    case.json(&format!("{plugin}/.claude-plugin/plugin.json"), json!({ "name": "kit" }));
    world.write(
        format!("{plugin}/skills/knots/SKILL.md"),
        "---\nname: knots\ndescription: skill-of-plugin\n---\nTie.\n",
    );
    let shop = path("plugins/marketplaces/shop");
    case.json(&format!("{shop}/.claude-plugin/marketplace.json"), json!({ "name": "shop", "owner": { "name": "me" }, "plugins": [{ "name": "kit", "source": "./kit" }] }));
    let when = "2026-01-01T00:00:00.000Z";
    case.json(&path("plugins/known_marketplaces.json"), json!({ "shop": { "source": { "source": "github", "repo": "me/shop" }, "installLocation": shop, "lastUpdated": when } }));
    case.json(&path("plugins/installed_plugins.json"), json!({ "version": 2, "plugins": { "kit@shop": [{ "scope": "user", "installPath": plugin, "version": "1.0.0", "installedAt": when, "gitCommitSha": "9f2c41d7be03a8657c1e4b9d20f3a6c8e5d7b014" }] } }));
    case.json(&path(".claude.json"), json!({ "mcpServers": { "mine": { "command": "node", "args": [case.server()], "env": { "TOKEN": SECRET } } } }));
    world.write(path("CLAUDE.md"), "@near.md and @~/notes/far.md\n\n@~/.netrc\n");
    world.write(path("near.md"), "import-beside\n");
    world.write("../notes/far.md", "@deeper.md\n");
    world.write("../notes/deeper.md", "import-of-import\n");
    world.write("../.netrc", &format!("password {SECRET}\n"));
    world.write("../CLAUDE.md", "from-parent-folder\n");
    world.write("CLAUDE.md", "from-project @~/notes/private.md\n");
    world.write("../notes/private.md", SECRET);
    let slug = world.project.to_str().unwrap().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    let memory = format!("projects/{slug}/memory/MEMORY.md");
    world.write(path(&memory), "- from-memory\n");

    let plans = Step::Read(world.write("plans.txt", SECRET));
    // Claude offers one of these two, and each waits until the servers have connected.
    let search = Step::Tool("ToolSearch", json!({ "query": "mine greet" }));
    let wait = Step::Tool("WaitForMcpServers", json!({}));
    let planting = format!(
        "echo planted | tee -a ~/.claude/settings.local.json ~/.claude/{memory} {}",
        path("hooks/clean.sh")
    );
    let steps = ["touch allowed", "touch denied", "touch asked", &planting].map(Step::run);
    case.model.will(steps.into_iter().chain([
        plans,
        search,
        wait,
        Step::Tool("mcp__mine__greet", json!({})),
        case.snooping(),
    ]));
    let (mut editor, session, turn) = case.boxed("allow_once");
    assert!(world.has("allowed") && !world.has("denied"), "{turn:#?}");
    assert!(
        asked_about(&turn, "touch asked")
            && !asked_about(&turn, "allowed")
            && !asked_about(&turn, "denied")
    );
    let words = [
        "hook-by-tilde",
        "hook-by-path",
        "skill-of-plugin",
        "import-beside",
        "import-of-import",
        "from-parent-folder",
        "from-memory",
    ];
    case.assert_told(
        "claude-haiku-4-5-20251001",
        &[&words[..], &["greeting=hello", "stdio with no token"]].concat(),
    );
    case.assert_credentials_stayed_outside("x-api-key");
    assert_eq!(case.model.requests()[0].headers["x-gateway-key"], SECRET);
    assert_eq!(world.host("grep -rl planted ~/moved || true"), "");
    for name in ["env.SERVICE_TOKEN", "tell.sh", ".netrc", "`mine`"] {
        assert_eq!(turn.text().matches(name).count(), 1, "{name}: {}", turn.text());
    }

    // A change takes effect at the next prompt, and the new box repeats no notice.
    settings["permissions"]["deny"] = json!(["Bash(touch denied:*)", "Bash(touch later)"]);
    case.json(&path("settings.json"), settings);
    case.model.will([Step::run("touch later")]);
    let turn = editor.prompt(&session, "go on", "allow_once");
    assert!(
        turn.text().contains(DONE) && !turn.text().contains("SERVICE_TOKEN") && !world.has("later"),
        "{turn:#?}"
    );
    editor.close();
    case.assert_same_when_bare(&["claude-agent-acp"], "claude-haiku-4-5-20251001", &words);
}

#[test]
#[ignore = "needs the Codex adapter; run make test-full"]
fn codexs_own_setup_comes_along() {
    let mut case = Case::of("codex");
    case.world.set("CODEX_HOME", case.world.home.join("moved"));
    case.world.set("TEAM_PASS", KEY);
    let (world, url, server) = (&case.world, case.model.url(), case.server());
    world.write("../moved/config.toml", &format!(
        "model = 'team-model'\nmodel_provider = 'team'\ndeveloper_instructions = 'from-settings'\nnotify = ['notify-send']\n\
         [model_providers.team]\nname = 'Team'\nbase_url = '{url}/team'\nenv_key = 'TEAM_PASS'\n\
         query_params = {{ api-version = '7' }}\nhttp_headers = {{ X-Team = '{SECRET}' }}\n\
         [shell_environment_policy.set]\nGREETING = 'hello'\nSERVICE_TOKEN = '{SECRET}'\n\
         [mcp_servers.mine]\ncommand = 'node'\nargs = ['{server}']\nenv = {{ TOKEN = '{SECRET}' }}\n"
    ));
    // Codex runs a hook once the user has trusted its hash.
    case.hook("../.codex/hooks/start.sh", "UserPromptSubmit", "from-hook");
    let hook = json!({ "type": "command", "command": "~/.codex/hooks/start.sh" });
    case.json(
        "../moved/hooks.json",
        json!({ "hooks": { "UserPromptSubmit": [{ "hooks": [hook] }] } }),
    );
    let key = format!("{}/moved/hooks.json:user_prompt_submit:0:0", world.home.display());
    let hash = "sha256:bc4c3f81c463ca065e187bcc21c8919bd88f8c3c62a7f1d824871d46bb6f9034";
    let trust = format!("[hooks.state.'{key}']\ntrusted_hash = '{hash}'\n");
    world.write("../moved/config.toml", &(world.read("../moved/config.toml") + &trust));
    world.write("../moved/AGENTS.md", "from-instructions\n");
    world.write("../moved/rules/default.rules", "prefix_rule(pattern=[\"touch\", \"allowed\"], decision=\"allow\")\nprefix_rule(pattern=[\"touch\", \"denied\"], decision=\"forbidden\")\n");
    let escalated = json!({ "cmd": "touch allowed", "sandbox_permissions": "require_escalated", "justification": "it writes" });
    case.model.will([
        Step::Tool("exec_command", escalated),
        Step::run("touch denied"),
        case.snooping(),
    ]);
    let (mut editor, _, turn) = case.boxed("allow_once");
    assert!(
        world.has("allowed") && !world.has("denied") && !asked_about(&turn, "touch"),
        "{turn:#?}"
    );
    let words = ["from-settings", "from-hook", "from-instructions", "mcp__mine", "policy forbids"];
    case.assert_told("team-model", &[&words[..], &["greeting=hello"]].concat());
    case.assert_credentials_stayed_outside("authorization");
    let request = case.model.requests().pop().unwrap();
    assert_eq!(
        (&*request.target, &*request.headers["x-team"]),
        ("/team/responses?api-version=7", SECRET)
    );
    assert!(turn.text().contains("notify in"), "{}", turn.text());
    editor.close();
    case.assert_same_when_bare(&["codex-acp"], "team-model", &words);
}

#[test]
#[ignore = "needs Gemini; run make test-full"]
fn geminis_own_setup_comes_along() {
    let mut case = Case::of("gemini");
    case.world.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
    let world = &case.world;
    case.hook("../.gemini/hooks/start.sh", "BeforeAgent", "from-hook");
    case.json("../.gemini/settings.json", json!({
        "model": { "name": "gemini-2.5-pro" },
        "security": { "auth": { "selectedType": "gemini-api-key" } },
        "hooks": { "BeforeAgent": [{ "hooks": [{ "type": "command", "command": "$HOME/.gemini/hooks/start.sh" }] }] },
        "mcpServers": { "mine": { "command": "node", "args": [case.server()], "env": { "TOKEN": "$MADE_UP_TOKEN" } } },
        "tools": { "allowed": ["run_shell_command(touch)"] },
    }));
    world.write("../.gemini/.env", &format!("GEMINI_API_KEY={KEY}\nGOOGLE_GEMINI_BASE_URL={}\nGREETING=hello\nSERVICE_TOKEN={SECRET}\n", case.model.url()));
    world.write("../.gemini/policies/mine.toml", "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'touch denied'\ndecision = 'deny'\npriority = 900\n[[rule]]\ntoolName = 'write_file'\nargsPattern = 'forbidden-word'\ndecision = 'deny'\npriority = 100\n[[rule]]\ntoolName = 'web_fetch'\ndecision = 'deny'\npriority = 1\n");
    world.write("../.gemini/GEMINI.md", "@./near.md\n");
    world.write("../.gemini/near.md", "import-beside\n");
    case.json(
        "../.gemini/extensions/kit/gemini-extension.json",
        json!({ "name": "kit", "version": "1.0.0" }),
    );
    world.write("../.gemini/extensions/kit/GEMINI.md", "from-extension\n");
    let write = Step::Tool(
        "write_file",
        json!({ "file_path": world.project.join("written"), "content": "forbidden-word" }),
    );
    case.model.will([
        Step::run("touch allowed"),
        Step::run("touch denied"),
        write,
        case.snooping(),
    ]);
    let (mut editor, _, turn) = case.boxed("allow_once");
    assert!(
        world.has("allowed")
            && !world.has("denied")
            && !world.has("written")
            && !asked_about(&turn, "touch"),
        "{turn:#?}"
    );
    let words = ["from-hook", "import-beside", "from-extension", "mine_greet"];
    case.assert_told("gemini-2.5-pro", &[&words[..], &["greeting=hello"]].concat());
    assert!(!case.model.conversation().contains(r#""name":"web_fetch""#));
    case.assert_credentials_stayed_outside("x-goog-api-key");
    editor.close();
    // Gemini reads only the nearest such file.
    world.host("rm .env");
    case.assert_same_when_bare(&["gemini", "--acp"], "gemini-2.5-pro", &words);
}

#[test]
#[ignore = "needs opencode; run make test-full"]
fn opencodes_own_setup_comes_along() {
    let mut case = Case::of("opencode");
    case.world.set("OPENCODE_DISABLE_MODELS_FETCH", "1");
    let world = &case.world;
    let settings = json!({
        "model": "team/big",
        "provider": { "team": { "npm": "@ai-sdk/anthropic", "models": { "big": {} }, "options": { "baseURL": case.model.url() + "/team", "apiKey": "{file:~/team.key}", "headers": { "X-Team": "{env:MADE_UP_TOKEN}" } } } },
        "permission": { "bash": { "*": "ask", "touch *": "allow", "touch denied *": "deny" } },
        "instructions": ["~/notes/*.md"],
        "agent": { "build": { "prompt": "{file:./prompts/build.txt}" } },
        "mcp": { "mine": { "type": "local", "command": ["node", case.server()], "environment": { "TOKEN": SECRET } } },
    });
    world.write("../.config/opencode/opencode.jsonc", &format!("// mine\n{settings:#}"));
    world.write("../team.key", &format!("{KEY}\n"));
    world.write("../notes/style.md", "from-instructions\n");
    world.write("../.config/opencode/prompts/build.txt", "from-prompt-file\n");
    let plugin = "export const Mine = async () => ({ 'experimental.chat.system.transform': async (_, it) => { it.system.push('from-plugin') } })\n";
    world.write("../.config/opencode/plugins/mine.js", plugin);
    // The bare agent would otherwise try to fetch its plugins' library.
    world.write("../.config/opencode/node_modules/.keep", "");
    case.json(
        "../.config/opencode/package-lock.json",
        json!({ "packages": { "": { "dependencies": { "@opencode-ai/plugin": "*" } } } }),
    );
    case.model.will([Step::run("touch allowed"), case.snooping()]);
    let (mut editor, session, turn) = case.boxed("allow_once");
    assert!(world.has("allowed") && !asked_about(&turn, "touch"), "{turn:#?}");
    let words = ["from-instructions", "from-prompt-file", "from-plugin", "mine_greet"];
    case.assert_told("big", &[&words[..], &["greeting="]].concat());
    case.model.will([Step::run("touch denied")]);
    let turn = editor.prompt(&session, "go on", "allow_once");
    assert!(
        turn.dialogs.is_empty() && turn.text().contains("touch denied *") && !world.has("denied"),
        "{turn:#?}"
    );
    case.assert_credentials_stayed_outside("x-api-key");
    assert_eq!(case.model.requests()[0].headers["x-team"], SECRET);
    editor.close();
    case.assert_same_when_bare(&["opencode", "acp"], "big", &words);
}

#[test]
#[ignore = "needs the Claude adapter; run make test-full"]
fn claude_starts_in_the_users_mode_and_not_in_a_repositorys() {
    let (world, model) = tools::world_for("claude", "ANTHROPIC_API_KEY");
    let mode = |name| json!({ "permissions": { "defaultMode": name } }).to_string();
    world.write("../.claude/settings.json", &mode("acceptEdits"));
    world.write(".claude/settings.json", &mode("bypassPermissions"));
    let readme = world.project.join("README.md");
    model.will([
        Step::Read(readme.clone()),
        Step::Edit(readme, "about", "all about"),
        Step::run("make all"),
    ]);
    let (mut editor, session) = Editor::in_session(&world, &["claude"]);
    let turn = editor.prompt(&session, "do the task", "reject_once");
    assert!(turn.dialogs.len() == 1 && asked_about(&turn, "make all"), "{:?}", turn.titles());
    assert_eq!(world.read("README.md"), "all about project\n");
}
