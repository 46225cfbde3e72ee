//! The proxy, forwarded ports and the key broker. A loopback server stands in for the company's
//! proxy, so that names resolve nowhere and nothing leaves this machine.

use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::support::*;

fn behind_proxy() -> (World, Server) {
    let (mut world, proxy) = (World::new(), Server::saying("from outside\n"));
    ["HTTP_PROXY", "HTTPS_PROXY"].into_iter().for_each(|name| world.set(name, proxy.url()));
    (world, proxy)
}

fn targets(server: &Server) -> Vec<String> {
    server.received().into_iter().map(|request| request.target).collect()
}

#[test]
fn listed_hosts_pass_and_the_rest_get_the_reason() {
    let (world, proxy) = behind_proxy();
    world.settings("[network]\nallow = [\"*.docs.example\"]\ndeny = [\"bad.docs.example\"]");
    assert_eq!(world.in_box("curl -s http://A.Docs.Example./page").ok(), "from outside\n");
    for (host, rule) in [("bad.docs.example", "network.deny"), ("docs.example", "nobody to ask")] {
        let ran = world.in_box(&format!("curl -s -w '\\n%{{http_code}}' http://{host}/"));
        let (body, status) = ran.stdout.rsplit_once('\n').unwrap();
        let denial: Value = serde_json::from_str(body).unwrap();
        assert!(
            status == "403"
                && denial["action"] == "net.connect"
                && denial["rule"].as_str().unwrap().contains(rule),
            "{denial}"
        );
    }
    assert!(world.in_box("curl -sS https://docs.example/").fails().contains("network.allow"));
    assert_eq!(targets(&proxy), ["http://a.docs.example/page"]);
}

#[test]
fn a_port_of_the_host_answers_only_if_it_is_named() {
    let (world, named, other) =
        (World::new(), Server::saying("named\n"), Server::saying("other\n"));
    world.settings(&format!(
        "[network]\nunlisted = \"allow\"\nallow = [\"localhost:{}\"]",
        named.port
    ));
    let both_ways = |port| {
        format!(
            "curl -sf localhost:{port}; curl -sf --noproxy '' http://127.0.0.1:{port}; curl -sfp --noproxy '' http://localhost:{port}"
        )
    };
    assert_eq!(world.in_box(&both_ways(named.port)).ok(), "named\n".repeat(3));
    assert_eq!(
        (world.in_box(&both_ways(other.port)).stdout.as_str(), other.received().len()),
        ("", 0)
    );
}

#[test]
fn parallel_connections_wait_for_one_dialog_even_under_auto() {
    let (world, proxy) = behind_proxy();
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let line = "for n in 1 2 3 4; do curl -s http://new.example/$n & done; wait";
    let refused = editor.prompt(&session, line, "reject_once");
    assert!(
        refused.dialogs.len() == 1 && refused.titles()[0].contains("new.example"),
        "{refused:?}"
    );
    assert_eq!(
        (refused.output().matches("the user rejected it").count(), proxy.received().len()),
        (4, 0)
    );

    for (answer, dialogs) in [("allow_once", 1), ("allow_always", 1), ("reject_once", 0)] {
        let turn = editor.prompt(&session, line, answer);
        assert_eq!((turn.dialogs.len(), turn.output()), (dialogs, "from outside\n".repeat(4)));
    }
    assert_eq!(world.grants()[0]["pattern"], "new.example");
}

#[test]
fn with_no_turn_a_connection_is_denied_and_the_next_turn_says_so() {
    let (world, proxy) = behind_proxy();
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    editor.prompt(&session, "(until test -e go; do sleep 0.05; done; curl -s http://late.example/; touch done) >body 2>&1 &", "");
    world.write("go", "");
    eventually("curl has ended", || world.has("done").then_some(()));
    assert!(world.read("body").contains("no turn was open") && proxy.received().is_empty());
    assert!(editor.prompt(&session, "true", "").text().contains("late.example"));
}

#[test]
fn the_companys_authority_is_trusted_in_the_box() {
    let mut world = World::new();
    let bundle = world.write("../corp/ca.pem", &format!("-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\n-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"));
    world.set("SSL_CERT_FILE", bundle);
    let seen = world.in_box("cat $SSL_CERT_FILE; cmp $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS").ok();
    assert_eq!(
        without_boxs_authority(&seen),
        "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    );
}

/// The `claude` preset with a shell line as its program. Returns what that line printed.
fn as_claude(world: &World, settings: &str, upstream: &str, line: &str) -> String {
    let command = json!(["bash", "-c", format!("({line}) >seen 2>&1")]);
    world.settings(&format!(
        "{settings}\n[agents.claude]\ncommand = {command}\nupstream = \"{upstream}\""
    ));
    Editor::spawn(world, &["claude"]).call("initialize", Editor::greeting());
    world.read("seen")
}

#[test]
fn the_broker_adds_the_key_on_the_host_and_only_on_model_paths() {
    for (variable, header, value) in [
        ("ANTHROPIC_API_KEY", "x-api-key", SECRET.to_owned()),
        ("ANTHROPIC_AUTH_TOKEN", "authorization", format!("Bearer {SECRET}")),
    ] {
        let (mut world, model) = (World::new(), Server::saying("an answer\n"));
        world.set(variable, SECRET);
        let post = "curl -s -d x -H 'x-api-key: another' $ANTHROPIC_BASE_URL";
        let seen = as_claude(
            &world,
            "",
            &model.url(),
            &format!("env; cat /proc/*/environ; {post}/v1/messages; {post}/v1/files"),
        );
        assert!(
            !seen.contains(SECRET)
                && seen.contains(&format!("{variable}="))
                && seen.contains("an answer")
                && seen.contains("\"denied\":true"),
            "{seen}"
        );

        let [request] = model.received().try_into().unwrap();
        assert_eq!((request.target.as_str(), &request.headers[header]), ("/v1/messages", &value));
        assert!(!request.headers.values().any(|value| value == "another"));
    }
}

#[test]
fn the_broker_streams() {
    let mut world = World::new();
    let first_seen = world.project.join("first");
    let model = Server::raw(move |_, stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\none\n")?;
        eventually("the box has the first event", || {
            std::fs::File::open(&first_seen).ok()?.read(&mut []).ok()
        });
        stream.write_all(b"two\n")
    });
    world.set("ANTHROPIC_API_KEY", SECRET);
    let seen = as_claude(
        &world,
        "",
        &model.url(),
        "curl -sN -d x $ANTHROPIC_BASE_URL/v1/messages | while read -r line; do echo $line; touch first; done",
    );
    assert_eq!(seen, "one\ntwo\n");
}

#[test]
fn while_it_brokers_there_is_no_tunnel_to_the_models_host() {
    let (mut world, proxy) = behind_proxy();
    let (open, line) = ("[network]\nunlisted = \"allow\"", "curl -s http://api.anthropic.com/");
    assert_eq!(as_claude(&world, "", "https://api.anthropic.com", line), "from outside\n");
    world.set("ANTHROPIC_API_KEY", SECRET);
    assert!(as_claude(&world, open, "https://api.anthropic.com", line).contains("key broker"));
    assert_eq!(proxy.received().len(), 1);
}

#[test]
fn even_the_model_needs_its_capability() {
    let (mut world, model) = (World::new(), Server::saying("an answer\n"));
    world.set("ANTHROPIC_API_KEY", SECRET);
    let seen = as_claude(
        &world,
        "[capabilities]\nallow = [\"shell\"]",
        &model.url(),
        "curl -s -d x $ANTHROPIC_BASE_URL/v1/messages",
    );
    assert!(seen.contains("model.call") && model.received().is_empty(), "{seen}");
}

#[test]
fn a_long_download_arrives_whole_and_ends_or_else_fails() {
    let body: Vec<u8> = (0..5_000_000_u32).flat_map(u32::to_le_bytes).collect();
    let world = World::new();
    std::fs::write(world.project.join("expected"), &body).unwrap();
    let server = Server::raw(move |request, client| {
        let length = match request.target.as_str() {
            // Only the connection's end tells curl that it has all.
            "/unsized" => String::new(),
            "/cut" => format!("Content-Length: {}\r\n", body.len() + 1),
            _ => format!("Content-Length: {}\r\n", body.len()),
        };
        let head = format!("HTTP/1.1 200 OK\r\n{length}\r\n");
        std::io::Write::write_all(client, &[head.as_bytes(), &body].concat())
    });
    world.settings(&format!("network.allow = ['127.0.0.1:{}']", server.port));
    for way in ["--proxytunnel", ""] {
        let fetch = format!("curl -sS -m 60 --noproxy none {way} {}", server.url());
        for path in ["sized", "unsized"] {
            world.in_box(&format!("set -o pipefail; {fetch}/{path} | cmp - expected")).ok();
        }
        // 18 is curl's code for a partial file.
        world.in_box(&format!("{fetch}/cut -o /dev/null; test $? = 18")).ok();
    }
}

#[test]
fn an_answer_for_one_turn_ends_with_that_turn_and_with_no_other() {
    let (world, _proxy) = behind_proxy();
    let mut editor = Editor::spawn(&world, &["shell", "--policy", "auto"]);
    editor.initialize();
    let [first, second] = [(); 2].map(|()| editor.new_session(&world.project));
    let fetch = "curl -s http://docs.example/";
    let wait_for = |name: &str| format!("until test -e {name}; do sleep 0.02; done");

    let line = format!("{fetch}; touch fetched; {}; {fetch}", wait_for("go"));
    let waiting = editor.begin_prompt(&first, &line);
    let dialog = editor.dialog();
    editor.choose(&dialog, "allow_once");
    editor.prompt(&second, &wait_for("fetched"), "reject_once");
    world.write("go", "");
    let turn = editor.finish(&waiting, "reject_once");
    assert_eq!((turn.dialogs.len(), turn.output().matches("from outside").count()), (0, 2));

    // A turn that stays open in the same box does not keep another session's answer alive.
    editor.begin_prompt(&second, &format!("touch begun; {}", wait_for("never")));
    eventually("the long turn begins", || world.has("begun").then_some(()));
    for _ in 0..2 {
        assert_eq!(editor.prompt(&first, fetch, "allow_once").dialogs.len(), 1);
    }
}
