//! Real clients that use a placeholder: `gh`, and Node over HTTP/2, event streams and WebSockets.

use std::net::TcpStream;
use std::process::Child;

use serde_json::json;

use crate::support::{Editor, Internet, SECRET, World, eventually, free_port};
use crate::tools;

#[test]
#[ignore = "needs gh; run make test-full"]
fn gh_lists_pull_requests_with_the_users_login_and_no_token_in_the_box() {
    let mut world = World::new();
    world.put_on_path(&tools::modules().with_file_name("gh/bin"));
    world.set("GH_NO_UPDATE_NOTIFIER", "1");
    world.set("GH_TELEMETRY", "false");
    let token = "gho_4eC39HqLyjWDarjtT1zdp7dcZk2Lq7Xw1Rb5";
    let internet = Internet::of(&mut world, &["api.github.com"], move |request, client| {
        let pull = json!({ "number": 7, "title": "Mend the gate", "headRefName": "mend", "state": "OPEN", "createdAt": "2026-01-02T03:04:05Z" });
        let found = json!({ "data": { "repository": { "pullRequests": { "totalCount": 1, "nodes": [pull] } } } });
        let is_known = request.headers["authorization"] == format!("token {token}");
        let status = if is_known { 200 } else { 401 };
        write!(
            client,
            "HTTP/1.1 {status} X\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n{found}"
        )
    });
    world.write("../.config/gh/config.yml", "# mine\nversion: \"1\"\naliases:\n  pulls: pr list\n");
    world.write(
        "../.config/gh/hosts.yml",
        &format!("github.com:\n    users:\n        me:\n            oauth_token: {token}\n    user: me\n    oauth_token: {token}\n"),
    );
    world.host("git remote add origin https://github.com/me/app.git");
    let outside = world.host("gh pr list && gh pulls");
    assert!(outside.contains("Mend the gate") && !internet.take().is_empty());

    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    // Left alone, `gh` reports only one run in a hundred, from a process that outlasts it.
    let line = "GH_TELEMETRY_SAMPLE_RATE=100 gh pr list && gh pulls && sleep 1";
    let turn = editor.prompt(&session, line, "allow_once");
    assert!(
        turn.dialogs.len() == 1 && turn.titles()[0].contains("`GH_TOKEN` with `api.github.com`"),
        "{turn:?}"
    );
    assert_eq!(turn.output(), outside);
    let looked = editor.prompt(&session, "gh auth token; env; grep -R . ~/.config/gh", "");
    assert!(
        looked.output().starts_with("BoxgatePlaceholder") && !editor.has_received(token),
        "{looked:?}"
    );
}

struct Stopped(Child);

impl Drop for Stopped {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs Node 22; run make test-full"]
fn streams_http2_and_websockets_carry_the_secret_as_they_do_outside() {
    let mut world = tools::world_for_agents();
    Internet::echoing(&mut world, &[]);
    let [secure, plain] = [free_port(), free_port()];
    world.set("KEY", SECRET);
    world.settings(&format!("secrets.KEY.hosts = ['localhost:{secure}', 'localhost:{plain}']"));
    let script = world.write("streams.cjs", include_str!("streams.cjs"));
    let mut server = world.command("node");
    server
        .arg(script)
        .args(["serve", &secure.to_string(), &plain.to_string()])
        .current_dir(&world.home);
    let _server = Stopped(server.spawn().unwrap());
    eventually("the server listens", || TcpStream::connect(("127.0.0.1", plain)).ok());

    let line = format!("node --no-warnings streams.cjs call {secure} {plain}");
    let outside = world.host(&line);
    assert_eq!(outside.matches(&format!("right {SECRET}")).count(), 8, "{outside}");
    assert_eq!(world.in_box(&line).ok(), outside.replace(SECRET, &"*".repeat(SECRET.len())));
}
