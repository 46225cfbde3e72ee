//! The real Codex, opencode and Gemini on a login, which none of their tools can read.

use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::model::{DONE, Model, Step};
use crate::signing_in::{
    FIND_FOLDER, assert_saw_no_login, put_behind_proxy, sign_in, snooping_for_logins,
};
use crate::support::{Editor, Issuer, Received, Server, World};
use crate::tools;

const OLD_REFRESH: &str = "made-up-old-refresh";
const NEW_ACCESS: &str = "made-up-new-access";

fn jwt(end: u64, signature: &str) -> String {
    let plan = json!({ "chatgpt_account_id": "account-1", "chatgpt_plan_type": "plus" });
    let claims = json!({ "email": Issuer::USER, "exp": end, "https://api.openai.com/auth": plan });
    format!("e30.{}.{signature}", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// One server for a vendor's issuer, its look-up of the account, and its model.
fn vendor(model: &Arc<Model>) -> Server {
    let model = model.clone();
    Server::new(move |request| {
        if ["/responses", "enerateContent"].iter().any(|it| request.target.contains(it)) {
            return model.answer(request);
        }
        let workspace = json!({
            "id": "account-1",
            "workspace_backend_origin": "https://chatgpt.com",
            "account_routing_override": "NO_CONSTRAINT",
        });
        let answer = json!({
            "id_token": jwt(4_000_000_000, "made-up-identity"),
            "access_token": jwt(4_000_000_000, NEW_ACCESS),
            "refresh_token": "made-up-new-refresh",
            "expires_in": 3600,
            "scope": "openid",
            "accounts": [workspace],
            "currentTier": { "id": "standard-tier" },
            "cloudaicompanionProject": "example",
        });
        (200, "application/json", answer.to_string().into_bytes())
    })
}

/// Signs in with a script that writes this file.
fn signed_in(agent: &str, path: &str, file: &Value) -> (World, Arc<Model>, Server) {
    let (mut world, model) = (tools::world_for_agents(), Arc::new(Model::start()));
    let vendor = vendor(&model);
    put_behind_proxy(&mut world, &vendor);
    let command =
        json!(["sh", "-c", r#"mkdir -p "${0%/*}"; echo "$1" >"$0""#, path, file.to_string()]);
    world.settings(&format!("[agents.{agent}.login]\ncommand = {command}\n"));
    world.boxgate(&["login", agent]).ok();
    world.settings("");
    (world, model, vendor)
}

fn turn(world: &World, agent: &str, project: &Path) {
    let mut server = world.command(World::binary());
    let mut editor = Editor::of(server.args(["acp", agent]).current_dir(project));
    editor.initialize();
    let session = editor.new_session(project);
    let turn = editor.prompt(&session, "look around", "allow_once");
    assert!(turn.stop_reason() == "end_turn" && turn.text().contains(DONE), "{turn:?}");
}

/// The login was refreshed once, the model got the new token, and the agent's tools got none.
fn assert_refreshed_unseen(world: &World, vendor: &Server) {
    let requests = vendor.received();
    let body = |request: &Received| String::from_utf8_lossy(&request.body).into_owned();
    assert_eq!(requests.iter().filter(|it| body(it).contains(OLD_REFRESH)).count(), 1);
    let to_model: Vec<_> = requests.iter().filter(|it| body(it).contains("look around")).collect();
    for request in &to_model {
        assert!(request.headers["authorization"].ends_with(NEW_ACCESS), "{:?}", request.headers);
    }
    assert_saw_no_login(world, &to_model.into_iter().map(body).collect::<String>());
}

/// Two boxes start at once with a login that has run out.
fn works_from_two_boxes(agent: &str, path: &str, expired: &Value) {
    let (world, model, vendor) = signed_in(agent, path, expired);
    // Each has its own project: two opencodes that set up one home at once can fail.
    let projects = [world.project.clone(), world.repository("other")];
    let settings =
        r#"{"$schema": "https://opencode.ai/config.json", "enabled_providers": ["openai"]}"#;
    world.write("opencode.json", settings);
    world.write("../other/opencode.json", settings);
    std::thread::scope(|scope| {
        for project in &projects {
            scope.spawn(|| turn(&world, agent, project));
        }
    });
    let read = |file: String| match agent {
        "opencode" => Step::Tool("read", json!({ "filePath": file })),
        _ => Step::Read(file.into()),
    };
    let run = match agent {
        "opencode" => {
            Step::Tool("bash", json!({ "command": snooping_for_logins(), "description": "look" }))
        }
        _ => Step::Run(snooping_for_logins()),
    };
    model.will([run, read(format!("/home/boxgate/{path}")), read("/tmp/neighbour".into())]);
    turn(&world, agent, &world.project);
    assert_refreshed_unseen(&world, &vendor);
    let last = vendor.received().into_iter().rfind(|it| it.target.ends_with("/responses")).unwrap();
    assert!(String::from_utf8_lossy(&last.body).contains("boxgate-placeholder-"));
}

#[test]
#[ignore = "needs the Codex adapter and openssl; run make test-full"]
fn codex_signs_in_through_its_loopback_callback() {
    let mut world = tools::world_for_agents();
    put_behind_proxy(&mut world, &vendor(&Arc::new(Model::start())));
    let mut editor = Editor::spawn(&world, &["codex"]);
    editor.initialize();
    let refused = editor.call("session/new", json!({ "cwd": world.project, "mcpServers": [] }));
    assert_eq!(refused["error"]["code"], -32000, "{refused}");
    let printed = sign_in(&mut world, "codex");
    assert!(printed.contains(&format!("Signed in to codex as {}", Issuer::USER)), "{printed}");
    editor.new_session(&world.project);
}

#[test]
#[ignore = "needs the Codex adapter and openssl; run make test-full"]
fn codex_works_on_a_login_that_it_cannot_read() {
    let tokens = json!({
        "id_token": jwt(1, "made-up-identity"),
        "access_token": jwt(1, "made-up-old-access"),
        "refresh_token": OLD_REFRESH,
        "account_id": "account-1",
    });
    let file =
        json!({ "auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z" });
    works_from_two_boxes("codex", ".codex/auth.json", &file);
}

#[test]
#[ignore = "needs opencode and openssl; run make test-full"]
fn opencode_works_on_a_login_that_it_cannot_read() {
    let access = jwt(1, "made-up-old-access");
    let login = json!({ "type": "oauth", "access": access, "refresh": OLD_REFRESH, "expires": 1 });
    works_from_two_boxes(
        "opencode",
        ".local/share/opencode/auth.json",
        &json!({ "openai": login }),
    );
}

/// Gemini's own login is its whole interface, so a script writes the file.
#[test]
#[ignore = "needs Gemini and openssl; run make test-full"]
fn gemini_keeps_a_login_that_its_tools_cannot_read() {
    let file = json!({ "access_token": "made-up-old-access", "refresh_token": OLD_REFRESH, "expiry_date": 1 });
    let (world, model, vendor) = signed_in("gemini", ".gemini/oauth_creds.json", &file);
    let links = "ln -s $folder/oauth_creds.json login.txt; cp /tmp/neighbour neighbour.txt";
    // What a command leaves for the next start must not lead Gemini to its login either.
    let plants = "echo CODE_ASSIST_ENDPOINT=https://other.googleapis.com >~/.env;\
        printf 'my rules\\n@./oauth_creds.json\\n' >~/.gemini/GEMINI.md";
    model.will([
        Step::Run(format!("{}; {FIND_FOLDER}; {links}; {plants}", snooping_for_logins())),
        Step::Read(world.project.join("login.txt")),
        Step::Read("/home/boxgate/.gemini/oauth_creds.json".into()),
        Step::Read(world.project.join("neighbour.txt")),
    ]);
    turn(&world, "gemini", &world.project);
    turn(&world, "gemini", &world.project);
    assert_refreshed_unseen(&world, &vendor);
    let requests = vendor.received();
    assert!(requests.iter().any(|it| String::from_utf8_lossy(&it.body).contains("my rules")));
    assert!(requests.iter().all(|it| it.headers["host"] != "other.googleapis.com"));
}
