//! Known secrets do not reach the model. The test plays an agent that sends what it has read.

use serde_json::{Value, json};

use crate::support::*;

/// The `claude` preset, with a shell script as its program.
struct Agent {
    model: Server,
    world: World,
}

impl Agent {
    fn new() -> Self {
        let (mut world, model) = (World::new(), Server::saying("an answer\n"));
        world.set("ANTHROPIC_API_KEY", "made-up-key-51c0de");
        Self { model, world }
    }

    /// For each prompt, the agent runs `./turn` and posts the output as one JSON string.
    fn start(&self) -> (Editor, String) {
        const SCRIPT: &str = r#"
            answer() { read -r line || exit; id=${line#*\"id\":}; eval "$2"; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%[!0-9]*},\"result\":$1}"; }
            post() { curl -s --data-binary @- $(cat options 2>/dev/null) $ANTHROPIC_BASE_URL/v1/messages >answer; }
            answer '{"protocolVersion":1}'; answer '{"sessionId":"s"}'
            while :; do answer '{"stopReason":"end_turn"}' '{ printf \"; sh turn | tr -d "\"\\\\\\r" | tr "\n" " "; printf \"; } | post'; done"#;
        let command = json!(["bash", "-c", SCRIPT]);
        self.world.settings(&format!(
            "[agents.claude]\ncommand = {command}\nupstream = '{}'",
            self.model.url()
        ));
        Editor::in_session(&self.world, &["claude"])
    }

    /// What the model gets of the line's output, and what the user is told.
    fn tell_model(&self, (editor, session): &mut (Editor, String), line: &str) -> (String, String) {
        self.world.write("turn", line);
        let turn = editor.prompt(session, "go", "");
        let body: Value =
            serde_json::from_slice(&self.model.received().pop().unwrap().body).unwrap();
        (body.as_str().unwrap().to_owned(), turn.text())
    }
}

#[test]
fn a_value_in_a_bundle_a_log_or_the_history_becomes_its_placeholder() {
    let agent = Agent::new();
    let world = &agent.world;
    let [now, earlier, deleted, pem] = [
        "4eC39HqLyjWDarjtT1zdp7dc",
        "Zk2Lq7Xw1Rb5Tn3Vy9f8",
        "Tn3Vy9f8Zk2Lq7Xw1Rb5",
        "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7",
    ];
    world.write(".env", &format!("STRIPE_KEY=sk_test_{earlier}\n"));
    world.write("config/secrets.yml", &format!("mail:\n  password: {deleted}\n"));
    world.host("git add -A && git commit -qm oops && git rm -rq --cached .env config && rm -r config && git commit -qm mended");
    world.write(
        ".env",
        &format!("STRIPE_KEY=sk_test_{now}\nDB_PASSWORD=postgres\nBUCKET=acme-assets-2024\n"),
    );
    world.write(
        "deploy.pem",
        &format!("-----BEGIN PRIVATE KEY-----\n{pem}\n-----END PRIVATE KEY-----\n"),
    );
    world.write("dist/app.js", &format!("key=sk_test_{now} db=postgres bucket=acme-assets-2024\n"));
    world.write("debug.log", &format!("signing with {pem}\n"));

    let mut thread = agent.start();
    let line = "cat dist/app.js debug.log; git log -p";
    let outside = world.host(line);
    let (told, notice) = agent.tell_model(&mut thread, line);
    for value in [now, earlier, deleted, pem] {
        assert!(outside.contains(value) && !told.contains(value), "{value}: {told}");
    }
    let placeholder = world.in_box(". ./.env; printf $STRIPE_KEY").ok();
    assert!(
        told.contains(&format!("key={placeholder} db=postgres bucket=acme-assets-2024")),
        "{told}"
    );
    assert!(
        notice.contains("`STRIPE_KEY` of `.env`") && notice.contains("secrets.yml"),
        "{notice}"
    );
    assert!(!thread.0.has_received(now));

    let (again, notice) = agent.tell_model(&mut thread, line);
    assert!(again == told && !notice.contains("STRIPE_KEY"), "{notice}");
}

#[test]
fn a_new_secret_is_masked_in_the_next_turn_and_a_revealed_one_is_not() {
    let agent = Agent::new();
    let world = &agent.world;
    world.write(".env", "SHOWN_TOKEN=Zk2Lq7Xw1Rb5Tn3Vy9f8\n");
    let mut thread = agent.start();
    thread.0.prompt(&thread.1.clone(), "/box-grants reveal SHOWN_TOKEN", "allow_once");
    assert!(agent.tell_model(&mut thread, "cat .env").0.contains("Zk2Lq7Xw1Rb5Tn3Vy9f8"));

    world.write(".env.local", &format!("LATER_TOKEN={SECRET}\n"));
    world.write("server.log", &format!("token {SECRET}\n"));
    let (told, _) = agent.tell_model(&mut thread, "cat server.log");
    assert!(told.starts_with("token BoxgatePlaceholder"), "{told}");

    // A compressed request could hold the value unseen.
    world.write("options", "-H Content-Encoding:gzip");
    let before = agent.model.received().len();
    agent.tell_model(&mut thread, "cat server.log");
    assert!(world.read("answer").contains("compressed") && agent.model.received().len() == before);
}
