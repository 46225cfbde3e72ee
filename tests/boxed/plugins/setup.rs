//! Settings, credentials, subjects and the HTTP client.

use super::*;

fn tickets() -> Value {
    let text = json!({ "type": "string" });
    let visibility = json!({ "enum": ["public", "internal"], "default": "public" });
    json!({
        "name": "tickets", "auth": { "header": "X-Key", "value": "{token}" },
        "actions": {
            "get": {
                "description": "Read a ticket", "scope": "read", "path": "/tickets/{id}",
                "query": { "q": "{id}" }, "headers": { "X-Why": "{why}" },
                "params": { "type": "object", "properties": { "id": text, "why": text } },
            },
            "reply": {
                "description": "Reply", "scope": "write", "method": "POST", "path": "/replies",
                "body": { "visibility": "{visibility}" }, "subject": "{visibility}",
                "params": { "type": "object", "properties": { "visibility": visibility } },
            },
        },
    })
}

fn get(world: &World, params: &[&str]) -> Ran {
    world.boxgate(&[&["plugin", "call", "forge", "get"], params].concat())
}

#[test]
fn the_server_is_offered_only_with_a_plugin_and_its_tools_are_asked_about_once() {
    let offered = |world: &World| {
        let mut editor = Editor::spawn(world, &PUPPET);
        let id = editor.request("initialize", Editor::greeting());
        let mut agent = Puppet::start(world, json!({}));
        editor.response(&id);
        let id = editor.request("session/new", json!({ "cwd": world.project, "mcpServers": [] }));
        let given = agent.answer("session/new", json!({ "sessionId": "s1" }));
        let session = editor.response(&id)["result"]["sessionId"].as_str().unwrap().to_owned();
        (given["params"]["mcpServers"].clone(), Stage { editor, agent, session })
    };
    assert_eq!(offered(&World::new()).0, json!([]));
    let system = Server::saying("");
    let world = world_for(tickets(), &system.url(), "");
    let (servers, mut stage) = offered(&world);
    assert_eq!((&servers[0]["name"], &servers[0]["env"]), (&json!("boxgate"), &json!([])));
    stage.editor.set_policy(&stage.session, "ask");
    let tool = json!({ "toolCallId": "t", "kind": "other", "name": "mcp__boxgate__forge_get" });
    assert_eq!(stage.decide(tool, None).0["outcome"]["optionId"], "yes");
    let input = json!({ "server": "boxgate", "tool": "forge_get", "command": "rm x" });
    let lookalike = json!({ "toolCallId": "t", "kind": "execute", "title": "boxgate: forge_get", "rawInput": input });
    assert_eq!(stage.decide(lookalike, Some("reject_once")).1, "rm x");
}

#[test]
fn a_broken_plugin_is_reported_by_name_and_leaves_the_others_working() {
    let system = Server::saying("found");
    let mut greedy = tickets();
    greedy["env"] = json!(["HOME"]);
    let broken = [
        ("garbled", "manifest = \"garbled.json\"", "line 2"),
        ("absent", "manifest = \"absent.json\"", "there is no file"),
        ("planted", "manifest = \"~/project/forge.json\"", "a box can write"),
        ("greedy", "manifest = \"greedy.json\"", "may not read the variable HOME"),
        ("module", "wasm = \"garbled.json\"", "no WebAssembly module"),
        (
            "server",
            "mcp = [\"sh\", \"-c\", \"echo bad $FORGE_TOKEN >&2\"]",
            "ended without an answer",
        ),
        ("unknown", "", "no such plugin is built in"),
        ("github", "scopes = [\"admin\"]", "no scope"),
        ("gitea", "max_download_mib = 2049", "2048"),
    ];
    let tables: String =
        broken.iter().map(|(name, line, _)| table(name, &system.url(), line)).collect();
    let world = world_for(tickets(), &system.url(), &tables);
    world.write("../.config/boxgate/garbled.json", "{\n\"name\": }");
    world.write("../.config/boxgate/greedy.json", &greedy.to_string());
    world.write("forge.json", &tickets().to_string());

    let mut agent = Agent::start(&world);
    let (tools, turn) = agent.tools();
    assert_eq!(tools, ["forge_get", "forge_reply"]);
    assert_eq!(agent.call("forge_get", json!({ "id": "1" }), "allow_once").text, "found");
    let listed = world.boxgate(&["plugin", "list", "--json"]);
    let rows = listed.json().as_array().unwrap().clone();
    assert_eq!(
        (listed.code, &rows[0]["name"], &rows[1]["name"]),
        (1, &json!("github"), &json!("gitea"))
    );
    for (name, _, complaint) in broken {
        assert!(
            turn.text().contains(&format!("the plugin {name} does not work")),
            "{}",
            turn.text()
        );
        let row = rows.iter().find(|row| row["name"] == name).unwrap();
        assert!(row["error"].as_str().unwrap().contains(complaint), "{row}");
    }
    assert!(!listed.stdout.contains(TOKEN) && !agent.editor.has_received(TOKEN));
}

#[test]
fn the_manifest_of_the_manual_works_as_an_editor_saves_it() {
    let manual = include_str!("../../../docs/reference/plugins.md");
    let manifest = manual.split("```json\n").nth(1).unwrap().split("```").next().unwrap();
    let system = Server::saying(r#"{"id":7,"subject":"Help","noise":1}"#);
    let world = world_with(&table("tickets", &system.url(), "manifest = \"t.json\""));
    let saved = format!("\u{feff}// Ours.\n{},}}\n", manifest.trim().strip_suffix('}').unwrap());
    for text in [manifest, &saved.replace('\n', "\r\n")] {
        world.write("../.config/boxgate/t.json", text);
        let printed = world.boxgate(&["plugin", "call", "tickets", "get", "id=7"]).ok();
        assert_eq!(printed, "{\"id\":7,\"subject\":\"Help\"}\n");
    }
    world.boxgate(&["plugin", "call", "tickets", "reply", "id=7", "text=Hi"]).ok();
    assert_eq!(system.received()[2].body, br#"{"text":"Hi","visibility":"internal"}"#);

    let blocks =
        include_str!("../../../docs/reference/watch.md").split("```json\n").nth(1).unwrap();
    let head = manifest.trim().strip_suffix('}').unwrap();
    world.write(
        "../.config/boxgate/t.json",
        &format!("{head}, {} }}", blocks.split("```").next().unwrap()),
    );
    let row = &world.boxgate(&["plugin", "list", "--json"]).json()[0];
    assert_eq!((&row["work"], &row["webhook"]), (&json!(["open"]), &json!(true)), "{row}");
}

#[test]
fn always_covers_one_subject_and_once_covers_one_write() {
    let system = Server::saying("sent");
    let world = world_for(tickets(), &system.url(), "");
    let mut agent = Agent::start(&world);
    let note = json!({ "visibility": "internal" });
    let first = agent.call("forge_reply", note.clone(), "allow_always");
    let always = &first.turn.dialogs[0]["options"][1]["name"];
    assert_eq!(always, "Always, in this project: “forge:reply” for “internal”");
    assert!(!agent.call("forge_reply", note, "reject_once").failed);

    let public = mcp_line("tools/call", json!({ "name": "forge_reply" }));
    let turn = agent.editor.prompt(&agent.session, &format!("{public}; {public}"), "allow_once");
    assert_eq!(turn.titles().iter().filter(|it| it.contains("visibility `public`")).count(), 2);
}

#[test]
fn parameters_stay_text_in_paths_queries_and_headers() {
    let system = Server::saying("found");
    let world = world_for(tickets(), &(system.url() + "/v1/"), "");
    get(&world, &["id=a/b?c=d&e#f {why}", "why=ü {id}"]).ok();
    assert!(get(&world, &["id=1", "why=a\r\nX-Admin: 1"]).fails().contains("control character"));
    assert!(get(&world, &["id=../admin"]).fails().contains("cannot be a part of a path"));
    assert_eq!(get(&world, &["id=1", "whi=typo"]).code, 2);
    let [sent] = &system.received()[..] else { panic!() };
    let (path, query) = ("a%2Fb%3Fc%3Dd%26e%23f%20%7Bwhy%7D", "a%2Fb%3Fc%3Dd%26e%23f+%7Bwhy%7D");
    assert_eq!(sent.target, format!("/v1/tickets/{path}?q={query}"));
    assert_eq!((sent.headers["x-why"].as_str(), sent.headers["x-key"].as_str()), ("ü {id}", TOKEN));
}

#[test]
fn a_redirect_is_followed_only_within_the_system_and_an_answer_is_bounded() {
    let other = Server::saying("elsewhere");
    let away = other.url();
    let system = system(move |request| {
        let to = |target: &str| (302, format!("location: {target}\r\n"), String::new());
        match request.target.split('=').next_back().unwrap() {
            "moved" => to("/new"),
            "away" => to(&away),
            "loop" => to("?q=loop"),
            "huge" => (200, String::new(), "x".repeat((8 << 20) + 1)),
            _ => ok(json!(request.headers["x-key"] == TOKEN)),
        }
    });
    let world = world_for(tickets(), &system.url(), "");
    assert_eq!(get(&world, &["id=moved"]).ok(), "true\n");
    for (id, complaint) in
        [("id=away", "not the plugin's system"), ("id=loop", "5 times"), ("id=huge", "8 MiB")]
    {
        assert!(get(&world, &[id]).fails().contains(complaint), "{id}");
    }
    assert!(other.received().is_empty());
    let log = world.boxgate(&["log"]).ok();
    assert!(
        log.contains("/tickets/moved: 302\n    GET")
            && log.contains("failed: forge: the answer is larger"),
        "{log}"
    );
}

#[test]
fn a_token_command_runs_for_each_allowed_call_and_no_other() {
    let system = Server::saying("found");
    let world = world_for(tickets(), "", "");
    let command = r#"["sh", "-c", "echo >>runs; echo fresh-token-$(wc -l <runs)"]"#;
    let table =
        format!("manifest = \"forge.json\"\nurl = \"{}\"\ntoken_command = {command}", system.url());
    world.settings(&format!("policy = \"auto\"\n[plugins.forge]\n{table}"));
    let mut agent = Agent::start(&world);
    for answer in ["allow_once", "reject_once", "allow_once"] {
        agent.call("forge_get", json!({ "id": "1" }), answer);
    }
    let tokens: Vec<_> = system.received().iter().map(|it| it.headers["x-key"].clone()).collect();
    assert_eq!(tokens, ["fresh-token-1", "fresh-token-2"]);
}

#[test]
fn capabilities_and_denied_hosts_hold_for_plugins() {
    let system = Server::saying("found");
    let world =
        world_for(tickets(), &system.url(), "[capabilities]\nallow = [\"shell\", \"forge:get\"]");
    assert_eq!(Agent::start(&world).tools().0, ["forge_get"]);
    assert!(world.boxgate(&["plugin", "call", "forge", "reply"]).fails().contains("capabilities"));
    get(&world, &["id=1"]).ok();
    world
        .write(".boxgate/project.toml", &format!("network.deny = [\"127.0.0.1:{}\"]", system.port));
    assert!(get(&world, &["id=1"]).fails().contains("network.deny"));
    assert_eq!(system.received().len(), 1);
}

#[test]
fn a_project_cannot_point_a_plugin_elsewhere_until_trusted() {
    let (own, theirs) = (Server::saying("{}"), Server::saying("{}"));
    let world = world_with(&table("gitea", &own.url(), ""));
    world.write(".boxgate/project.toml", &table("gitea", &theirs.url(), ""));
    let read =
        || world.boxgate(&["plugin", "call", "gitea", "list_pulls", "owner=a", "repo=b"]).ok();
    read();
    let shown = world.boxgate(&["trust", "--yes"]).ok();
    assert!(
        shown.contains(&format!("gitea with your variable FORGE_TOKEN, at {}", theirs.url())),
        "{shown}"
    );
    read();
    assert_eq!((own.received().len(), theirs.received().len()), (1, 1));
}

#[test]
fn a_system_with_its_own_authority_is_trusted_only_by_ca() {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = made.signing_key.serialize_der().try_into().unwrap();
    #[expect(deprecated, reason = "the crate is built with ring alone")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config =
        std::sync::Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key).unwrap());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://localhost:{}", listener.local_addr().unwrap().port());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut tls = rustls::StreamOwned::new(
                rustls::ServerConnection::new(config.clone()).unwrap(),
                stream,
            );
            _ = std::io::Read::read(&mut tls, &mut [0; 4096])
                .and_then(|_| tls.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nsafe"));
        }
    });
    assert!(get(&world_for(tickets(), &url, ""), &["id=1"]).fails().contains("TLS"));
    let world = world_for(tickets(), &url, "ca = \"own.pem\"");
    let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, made.cert.der());
    let pem = format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n");
    world.write("../.config/boxgate/own.pem", &pem);
    assert_eq!(get(&world, &["id=1"]).ok(), "safe\n");
}
