//! Real agents whose login sits in the box.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::signing_in::{put_behind_proxy, sign_in};
use crate::support::{Editor, Issuer, Received, Server, World, eventually};
use crate::tools;

const OLD_REFRESH: &str = "made-up-old-refresh";

fn issuer_saying(answer: Value) -> Server {
    Server::new(move |_| (200, "application/json", answer.to_string().into_bytes()))
}

fn jwt() -> String {
    jwt_until(4_000_000_000)
}

fn jwt_until(end: u64) -> String {
    let plan = json!({ "chatgpt_account_id": "account-1", "chatgpt_plan_type": "plus" });
    let claims = json!({ "email": Issuer::USER, "exp": end, "https://api.openai.com/auth": plan });
    format!("e30.{}.x", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// One answer for its issuer and for its account's look-up.
fn openais_answer() -> Value {
    let workspace = json!({
        "id": "account-1",
        "workspace_backend_origin": "https://chatgpt.com",
        "account_routing_override": "NO_CONSTRAINT",
    });
    json!({
        "id_token": jwt(),
        "access_token": jwt(),
        "refresh_token": "made-up-refresh",
        "expires_in": 3600,
        "accounts": [workspace],
    })
}

/// Makes the agent's login a script that writes this file.
fn login_writes(world: &World, agent: &str, path: &str, file: &Value) {
    let command =
        json!(["sh", "-c", r#"mkdir -p "${0%/*}"; echo "$1" >"$0""#, path, file.to_string()]);
    world.settings(&format!("[agents.{agent}.login]\ncommand = {command}\n"));
}

/// A server that was refused a session gets one after the login. Returns what `login` does.
fn opens_a_session_only_after(
    world: &mut World,
    agent: &str,
    login: impl FnOnce(&mut World) -> String,
) -> String {
    let mut editor = Editor::spawn(world, &[agent]);
    editor.initialize();
    let refused = editor.call("session/new", json!({ "cwd": world.project, "mcpServers": [] }));
    assert_eq!(refused["error"]["code"], -32000, "{refused}");
    let printed = login(world);
    editor.new_session(&world.project);
    printed
}

#[test]
#[ignore = "needs the Codex adapter and openssl; run make test-full"]
fn codex_signs_in_through_its_loopback_callback() {
    let mut world = tools::world_for_agents();
    put_behind_proxy(&mut world, &issuer_saying(openais_answer()));
    let printed = opens_a_session_only_after(&mut world, "codex", |world| sign_in(world, "codex"));
    assert!(printed.contains(&format!("Signed in to codex as {}", Issuer::USER)), "{printed}");
}

/// Gemini's own login is its whole interface, so a script writes the file.
#[test]
#[ignore = "needs Gemini and openssl; run make test-full"]
fn gemini_uses_the_login_that_it_is_given() {
    let mut world = tools::world_for_agents();
    let issuer = issuer_saying(json!({
        "expires_in": 3600,
        "scope": "openid",
        "currentTier": { "id": "standard-tier" },
        "cloudaicompanionProject": "example",
    }));
    put_behind_proxy(&mut world, &issuer);
    let file = json!({ "access_token": "made-up-access", "id_token": jwt(), "expiry_date": 4_000_000_000_000_u64 });
    login_writes(&world, "gemini", ".gemini/oauth_creds.json", &file);
    let login = |world: &mut World| world.boxgate(&["login", "gemini"]).ok();
    assert!(opens_a_session_only_after(&mut world, "gemini", login).contains(Issuer::USER));
    let requests = issuer.received();
    let mut bearers = requests.iter().filter_map(|request| request.headers.get("authorization"));
    assert!(bearers.any(|bearer| bearer == "Bearer made-up-access"), "{requests:?}");
}

/// Two servers start with a login that has run out, and the issuer is slow enough for both to refresh.
fn refreshes_once_from_two_boxes(agent: &str, path: &str, expired: &Value) {
    let mut world = tools::world_for_agents();
    let issuer = Server::new(|request| {
        if request.target == "/oauth/token" {
            std::thread::sleep(Duration::from_secs(2));
        }
        (200, "application/json", openais_answer().to_string().into_bytes())
    });
    put_behind_proxy(&mut world, &issuer);
    login_writes(&world, agent, path, expired);
    world.boxgate(&["login", agent]).ok();
    let projects = [world.project.clone(), world.repository("other")];
    world.write(
        "opencode.json",
        r#"{"$schema": "https://opencode.ai/config.json", "enabled_providers": ["openai"]}"#,
    );
    world.write("../other/opencode.json", &world.read("opencode.json"));

    let has_gone_on = |project: &Path| {
        let is_meant =
            |it: &Value| it["workspace"] == json!(project) && it["subject"] == "chatgpt.com:443";
        world.audit().iter().any(is_meant).then_some(())
    };
    let bearer = format!("Bearer {}", jwt());
    let has_new_token = |request: &Received| request.headers.get("authorization") == Some(&bearer);
    std::thread::scope(|scope| {
        for project in &projects {
            scope.spawn(|| {
                // Each in its own project: two opencodes that set up one home at once can fail.
                let mut server = world.command(World::binary());
                let mut editor =
                    Editor::of(server.args(["acp", agent]).current_dir(project.as_path()));
                editor.initialize();
                let session = editor.new_session(project);
                editor.begin_prompt(&session, "hello");
                eventually("the new token is used", || {
                    issuer.received().into_iter().find(has_new_token)
                });
                eventually("this box has gone on too", || has_gone_on(project));
            });
        }
    });
    let is_old = |request: &&Received| String::from_utf8_lossy(&request.body).contains(OLD_REFRESH);
    assert_eq!(issuer.received().iter().filter(is_old).count(), 1);
}

#[test]
#[ignore = "needs the Codex adapter and openssl; run make test-full"]
fn codex_refreshes_once_from_two_boxes() {
    let tokens = json!({ "id_token": jwt(), "access_token": jwt_until(1), "refresh_token": OLD_REFRESH, "account_id": "account-1" });
    let file =
        json!({ "auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z" });
    refreshes_once_from_two_boxes("codex", ".codex/auth.json", &file);
}

#[test]
#[ignore = "needs opencode and openssl; run make test-full"]
fn opencode_refreshes_once_from_two_boxes() {
    let login =
        json!({ "type": "oauth", "access": jwt_until(1), "refresh": OLD_REFRESH, "expires": 1 });
    let path = ".local/share/opencode/auth.json";
    refreshes_once_from_two_boxes("opencode", path, &json!({ "openai": login }));
}
