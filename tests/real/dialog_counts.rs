//! How many dialogs two ordinary tasks take with each real adapter, in a box and bare.

use serde_json::{Value, json};

use crate::model::{Model, Step};
use crate::support::{Editor, World};
use crate::tools;

/// `$` runs a command that only reads, and `!` one that writes. `<` reads a file. `~` edits one, and
/// is followed by the file, an old line and a new one, with ` | ` between them.
const ADD_A_FEATURE: &str = r#"
$ ls -la
$ git log --oneline | head -5
$ git status --short
$ cat package.json
$ find . -name '*.js' -not -path './node_modules/*'
$ grep -rn total src | head -20
< src/cart.js
$ sed -n 1,60p test/cart.js
$ for f in src/*.js; do wc -l $f; done
$ git blame src/cart.js | head
! npm test 2>&1 | tail -20
! git switch -c discounts
~ src/cart.js | const discount = 0; | const discount = require("./discount");
! mkdir -p docs
! echo 'module.exports = 0;' > src/discount.js
! node -e "console.log(require('./src/cart').total([1, 2]))"
! npx runner test/cart.js
< test/cart.js
~ test/cart.js | // more to come | assert.equal(total([]), 0);
! npx runner test/cart.js test/price.js
! npm run lint
$ git diff; echo "exit: $?"
< README.md
~ README.md | about project | about discounts
! cp README.md docs/discounts.md
! node scripts/report.js --short
! timeout 60 npm test
$ ls docs src test
$ grep -c discount src/*.js
! git add -A
$ git diff --cached --stat
! git commit -qm "Add discounts"
$ git show --stat HEAD | head -20
! npm test
$ git status
"#;

const FIX_A_BUG: &str = r#"
$ git status -sb
$ git log -3 --stat
$ git branch -a
$ ls src test scripts
$ grep -rnE 'round|toFixed' src test
< src/price.js
$ head -40 test/price.js
! npx runner test/price.js
! node -e "console.log(require('./src/price').price(1.005))"
$ git log --format='%h %s' -- src/price.js
! git switch -c rounding
~ src/price.js | const digits = 0; | const digits = 2;
< test/price.js
~ test/price.js | // more to come | assert.equal(price(1.25), 1.25);
! npx runner test/price.js 2>&1 | tail -5
! python3 -m unittest discover -s scripts
$ cat scripts/test_export.py
< scripts/export.py
~ scripts/export.py | DIGITS = 0 | DIGITS = 2
! python3 -m unittest discover -s scripts -v
! node scripts/report.js --long > report.txt
$ wc -l report.txt && tail -3 report.txt
! rm report.txt
! git mv docs/discounts.md docs/prices.md
$ find docs -type f | sort
! npm run lint -- --quiet
! timeout 120 npm test 2>&1 | tail
$ git diff HEAD --stat
$ echo "changed: $(git diff HEAD --name-only | wc -l)"
! git add -A && git commit -qm "Round prices to cents"
$ git log --oneline -3
$ git status --short | wc -l
"#;

const AGENTS: [(&str, &str); 4] = [
    ("claude", "ANTHROPIC_API_KEY"),
    ("codex", "OPENAI_API_KEY"),
    ("gemini", "GEMINI_API_KEY"),
    ("opencode", "ANTHROPIC_API_KEY"),
];

fn shop(agent: &str, key: &str) -> (World, Model) {
    let (world, model) = tools::world_for(agent, key);
    let scripts = json!({ "test": "runner test/*.js", "lint": "node --check src/cart.js && true" });
    let test = |name: &str, file: &str| {
        format!(
            "const assert = require('assert'), {{ {name} }} = require('../src/{file}');\n// more to come\n"
        )
    };
    for (path, text) in [
        ("package.json", json!({ "name": "shop", "scripts": scripts }).to_string().as_str()),
        (".gitignore", "node_modules\n__pycache__\n.env\n"),
        (
            "src/cart.js",
            "const discount = 0;\nexports.total = (all) => all.reduce((a, b) => a + b, 0) - discount;\n",
        ),
        ("src/price.js", "const digits = 0;\nexports.price = (it) => +it.toFixed(digits);\n"),
        ("test/cart.js", &test("total", "cart")),
        ("test/price.js", &test("price", "price")),
        ("scripts/report.js", "console.log(process.argv[2]);\n"),
        ("scripts/export.py", "DIGITS = 0\n"),
        (
            "scripts/test_export.py",
            "import unittest, export\nclass T(unittest.TestCase):\n    def test(self): assert export.DIGITS >= 0\n",
        ),
    ] {
        world.write(path, text);
    }
    world.script(
        "node_modules/.bin/runner",
        "#!/bin/sh\nfor file; do node $file || exit; done; echo passed\n",
    );
    world.host("rm .env; git add -A; git commit -qm shop");
    (world, model)
}

/// Bare Codex runs a command that writes only if its model asks to leave the sandbox.
fn steps(world: &World, task: &'static str, escalates: bool) -> Vec<Step> {
    let step = |line: &'static str| match line.split_at(2) {
        ("! ", command) if escalates => {
            let input = json!({ "cmd": command, "sandbox_permissions": "require_escalated", "justification": "It writes" });
            Step::Tool("exec_command", input)
        }
        ("$ " | "! ", command) => Step::run(command),
        ("< ", file) => Step::Read(world.project.join(file)),
        (_, edit) => {
            let [file, old, new] = edit.split(" | ").collect::<Vec<_>>()[..] else {
                panic!("{edit}")
            };
            Step::Edit(world.project.join(file), old, new)
        }
    };
    task.trim().lines().map(step).collect()
}

/// Runs each task with a new process of the agent, and returns the titles of its dialogs. Each dialog
/// gets the first option whose id or kind is `answer`, or else a yes for once.
fn dialogs(
    world: &World,
    model: &Model,
    bare: Option<&str>,
    start: impl Fn() -> Editor,
    answer: &str,
) -> [Vec<String>; 2] {
    let titles = [ADD_A_FEATURE, FIX_A_BUG].map(|task| {
        let steps = steps(world, task, bare == Some("codex"));
        assert!(steps.len() >= 30);
        model.will(steps);
        let mut editor = start();
        editor.initialize();
        let session = editor.new_session(&world.project);
        let (id, mut titles) = (editor.begin_prompt(&session, "do the task"), Vec::new());
        loop {
            let message = editor.until(|message| message.get("id").is_some());
            // Bare opencode also sends the editor each edit that it writes itself.
            if message["method"] == "fs/write_text_file" {
                editor.respond(&message, json!({}));
                continue;
            }
            let Some(options) = message["params"]["options"].as_array() else {
                assert_eq!(
                    (&message["id"], &message["result"]["stopReason"]),
                    (&id, &json!("end_turn"))
                );
                return titles;
            };
            let find = |wanted: &str| {
                options.iter().find(|it: &&Value| it["optionId"] == wanted || it["kind"] == wanted)
            };
            let option = find(answer).or(find("allow_once")).unwrap();
            editor.choose(&message, option["optionId"].as_str().unwrap());
            titles.push(message["params"]["toolCall"]["title"].as_str().unwrap().to_owned());
        }
    });
    let done = world.host("git log -2 --format=%s; git diff --name-only main; npm test -s");
    let changed = "README.md docs/prices.md scripts/export.py src/cart.js src/discount.js src/price.js test/cart.js test/price.js";
    let done: Vec<_> = done.lines().filter(|line| !line.starts_with('.')).collect();
    assert_eq!(
        done.join(" "),
        format!("Round prices to cents Add discounts {changed} passed"),
        "{titles:#?}"
    );
    titles
}

fn boxed(agent: &str, key: &str, answer: &str) -> [Vec<String>; 2] {
    let (world, model) = shop(agent, key);
    dialogs(&world, &model, None, || Editor::spawn(&world, &[agent]), answer)
}

/// The adapter with no box, in the mode in which it asks before it changes anything.
fn bare(agent: &str, key: &str) -> [Vec<String>; 2] {
    let (mut world, model) = shop(agent, key);
    let (url, v1) = (model.url(), model.url() + "/v1");
    let command: &[&str] = match agent {
        "claude" => {
            world.write(
                "../.claude/settings.json",
                r#"{ "permissions": { "defaultMode": "default" } }"#,
            );
            world.set("ANTHROPIC_BASE_URL", url);
            world.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
            &["claude-agent-acp"]
        }
        "codex" => {
            let provider = json!({ "name": "OpenAI", "base_url": v1, "env_key": key, "wire_api": "responses" });
            world.set(
                "CODEX_CONFIG",
                json!({ "model_provider": "mock", "model_providers": { "mock": provider } })
                    .to_string(),
            );
            world.set("MODEL_PROVIDER", "mock");
            world.set("INITIAL_AGENT_MODE", "read-only");
            &["codex-acp"]
        }
        "gemini" => {
            world.write(
                "../.gemini/settings.json",
                r#"{ "security": { "auth": { "selectedType": "gemini-api-key" } } }"#,
            );
            world.set("GOOGLE_GEMINI_BASE_URL", url);
            world.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
            &["gemini", "--acp"]
        }
        _ => {
            let settings = json!({
                "enabled_providers": ["anthropic"],
                "provider": { "anthropic": { "options": { "baseURL": v1 } } },
                "permission": { "bash": "ask", "edit": "ask" },
            });
            world.set("OPENCODE_CONFIG_CONTENT", settings.to_string());
            world.set("OPENCODE_DISABLE_MODELS_FETCH", "1");
            world.write("../.config/opencode/node_modules/.keep", "");
            world.write(
                "../.config/opencode/package-lock.json",
                r#"{ "packages": { "": { "dependencies": { "@opencode-ai/plugin": "*" } } } }"#,
            );
            &["opencode", "acp"]
        }
    };
    let start = || Editor::of(world.command(tools::program(command[0])).args(&command[1..]));
    dialogs(&world, &model, Some(agent), start, "allow_always")
}

fn takes_one_dialog_and_then_none((agent, key): (&str, &str)) {
    let titles = boxed(agent, key, "allow_box");
    assert_eq!(titles.each_ref().map(Vec::len), [1, 0], "{titles:#?}");
}

fn asks_less_than_bare((agent, key): (&str, &str)) {
    let (boxed, bare) = (boxed(agent, key, "allow_always"), bare(agent, key));
    let [ours, theirs] = [&boxed, &bare].map(|titles| titles.each_ref().map(Vec::len));
    println!("{agent}: {ours:?} dialogs in a box, {theirs:?} bare");
    assert!(ours[0] < theirs[0] && ours[1] < theirs[1], "{boxed:#?} {bare:#?}");
}

macro_rules! cases {
    ($($agent:ident: $index:literal,)*) => {$(
        mod $agent {
            #[test]
            #[ignore = "needs the real adapter; run make test-full"]
            fn with_allow_box() {
                super::takes_one_dialog_and_then_none(super::AGENTS[$index]);
            }

            #[test]
            #[ignore = "needs the real adapter, and takes minutes; run make dialogs"]
            fn compared_with_bare() {
                super::asks_less_than_bare(super::AGENTS[$index]);
            }
        }
    )*};
}

cases! { claude: 0, codex: 1, gemini: 2, opencode: 3, }
