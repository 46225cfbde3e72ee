//! Each real adapter's own modes and web tools, in a box.

use std::io::Write;
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::model::{DONE, Step};
use crate::support::{Editor, Server, eventually, free_port};
use crate::{schema, tools};

/// `modes` has each mode's id, and how many of an edit and a command it still asks about.
fn modes_do_what_they_say(agent: &str, key: &str, modes: &[(&str, usize)]) {
    let (world, model) = tools::world_for(agent, key);
    // Claude offers root no bypass without this.
    let settings = "env = { IS_SANDBOX = \"1\" }\n[commands]\ndeny = [\"git push\"]";
    world.settings(&(model.settings_for(agent) + settings));
    let mut editor = Editor::spawn(&world, &[agent]);
    editor.initialize();
    let opened = editor.result("session/new", json!({ "cwd": world.project, "mcpServers": [] }));
    let session = opened["sessionId"].as_str().unwrap();
    let options = opened["configOptions"].as_array().unwrap();
    let has_menu = |category: &str| options.iter().any(|option| option["category"] == category);
    assert!(has_menu("mode") && has_menu("model"), "{opened:#}");

    for (mode, dialogs) in modes {
        let params = json!({ "sessionId": session, "configId": "mode", "value": mode });
        let result = editor.result("session/set_config_option", params);
        let options = result["configOptions"].as_array().unwrap();
        assert!(options.iter().any(|it| it["id"] == "mode" && it["currentValue"] == *mode));

        let file = world.write(format!("{mode}.txt"), "old\n");
        model.will([
            Step::Read(file.clone()),
            Step::Edit(file.clone(), "old", "new"),
            Step::Run(format!("node -p 6*7 >{mode}.out 2>&1")),
            Step::run("git push; touch pushed"),
        ]);
        let turn = editor.prompt(session, "do the task", "allow_once");
        assert_eq!(turn.dialogs.len(), *dialogs, "{mode}: {:?}", turn.titles());
        assert_eq!([world.read(&file), world.read(format!("{mode}.out"))], ["new\n", "42\n"]);
        assert!(turn.text().contains("the settings deny this command"), "{mode}: {turn:#?}");
        assert!(!world.has("pushed"));
    }
    schema::assert_valid_to_editor(&world, &editor);
}

#[test]
#[ignore = "needs the Claude adapter; run make test-full"]
fn claudes_modes() {
    let modes = [("acceptEdits", 1), ("bypassPermissions", 0), ("default", 2)];
    modes_do_what_they_say("claude", "ANTHROPIC_API_KEY", &modes);
}

#[test]
#[ignore = "needs the Codex adapter; run make test-full"]
fn codexs_modes() {
    let modes = [("workspace-write", 0), ("agent-full-access", 0), ("read-only", 2)];
    modes_do_what_they_say("codex", "OPENAI_API_KEY", &modes);
}

#[test]
#[ignore = "needs Gemini; run make test-full"]
fn geminis_modes() {
    let modes = [("autoEdit", 1), ("yolo", 0), ("default", 2)];
    modes_do_what_they_say("gemini", "GEMINI_API_KEY", &modes);
}

#[test]
#[ignore = "needs the Codex adapter; run make test-full"]
fn codex_searches_the_web_and_its_thread_says_why_a_rejection_ends_it() {
    let (world, model) = tools::world_for("codex", "OPENAI_API_KEY");
    model.will([
        Step::Tool("web__run", json!({ "search_query": [{ "q": "oranges" }] })),
        Step::run("echo options: $NODE_OPTIONS."),
        Step::run("touch made"),
    ]);
    let (mut editor, session) = Editor::in_session(&world, &["codex"]);
    let id = editor.begin_prompt(&session, "do the task");
    let asked = |dialog: &Value| dialog["params"]["toolCall"]["title"] == "touch made";
    loop {
        let dialog = editor.dialog();
        editor.choose(&dialog, if asked(&dialog) { "reject_once" } else { "allow_once" });
        if asked(&dialog) {
            break;
        }
    }
    let turn = editor.finish(&id, "reject_once");
    assert!(turn.text().contains("because you rejected `touch made`"), "{turn:#?}");
    let search = model.requests().into_iter().find(|it| it.target == "/v1/alpha/search").unwrap();
    assert_eq!(search.headers["authorization"], format!("Bearer {}", tools::KEY));
    assert!(!model.told().contains("codex-asks") && !world.has("made"));
}

#[test]
#[ignore = "needs the Claude adapter and openssl; run make test-full"]
fn claude_fetches_a_page_after_one_question() {
    let (mut world, model) = tools::world_for("claude", "ANTHROPIC_API_KEY");
    world.write("../site/page.txt", "Oranges keep for three weeks.");
    world.host(
        "cd ~/site; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert \
         -subj /CN=docs.example -addext subjectAltName=DNS:docs.example 2>/dev/null",
    );
    let (site, port) = (world.home.join("site"), free_port());
    let mut server = world.command("openssl");
    server.args(["s_server", "-quiet", "-WWW", "-key", "key", "-cert", "cert", "-accept"]);
    let mut server = server
        .arg(format!("127.0.0.1:{port}"))
        .current_dir(&site)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the site listens", || TcpStream::connect(("127.0.0.1", port)).ok());
    // The host's proxy stands in for the name's lookup.
    let proxy = Server::raw(move |_, client| {
        let mut site = TcpStream::connect(("127.0.0.1", port))?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let (mut from, mut to) = (client.try_clone()?, site.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        std::io::copy(&mut site, client)?;
        client.shutdown(std::net::Shutdown::Both)
    });
    world.set("HTTPS_PROXY", proxy.url());
    world.set("NODE_EXTRA_CA_CERTS", site.join("cert"));

    let input = json!({ "url": "https://docs.example/page.txt", "prompt": "How long?" });
    let (mut editor, session) = Editor::in_session(&world, &["claude"]);
    let outcomes = ["reject_once", "allow_once"].map(|answer| {
        model.will([Step::Tool("WebFetch", input.clone())]);
        let turn = editor.prompt(&session, "look it up", answer);
        (turn.titles().concat(), turn.text().contains(DONE), model.told().contains("three weeks"))
    });
    server.kill().unwrap();
    server.wait().unwrap();
    let question = "Let the box connect to `docs.example:443`?".to_owned();
    assert_eq!(outcomes, [(question.clone(), true, false), (question, true, true)]);
}
