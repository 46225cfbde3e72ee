//! `boxgate watch`, with a played agent and a mock help desk.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::*;

const HOOK_SECRET: &str = "made-up-hook-secret";

struct Desk {
    world: World,
    /// Each ticket's number of comments.
    tickets: Arc<Mutex<BTreeMap<String, u32>>>,
    _server: Server,
}

/// One run of the agent, with its prompt open.
struct Run {
    agent: Puppet,
    prompt: Value,
}

impl Desk {
    fn new(more: &str) -> Self {
        let tickets = Arc::<Mutex<BTreeMap<String, u32>>>::default();
        let held = tickets.clone();
        let server = system(move |request| {
            let mut tickets = held.lock().unwrap();
            match request.target.trim_start_matches('/') {
                "me" => ok(json!({ "name": "Bot" })),
                "open" => ok(tickets
                    .iter()
                    .map(|(id, count)| json!({ "id": id, "count": count }))
                    .collect()),
                id => {
                    *tickets.entry(id.into()).or_default() += 1;
                    ok(json!("noted"))
                }
            }
        });
        let params = json!({ "type": "object", "properties": { "id": { "type": "string" } } });
        let event = |kind, wakes| json!({ "when": { "body.kind": kind }, "task": "{body.id}", "summary": "{body.text}", "wakes": wakes });
        let manifest = json!({
            "name": "forge",
            "actions": { "reply": { "description": "Reply", "scope": "write", "method": "POST", "path": "/{id}", "task": "{id}", "params": params } },
            "probe": { "path": "/me", "identity": "{name}" },
            "poll": { "open": { "path": "/open", "task": "{id}", "signature": "{count}", "summary": "{count} comments" } },
            "webhook": {
                "signature": { "header": "X-Signature", "prefix": "sha256=" }, "sender": "{body.by}",
                "events": [event("comment", "any"), event("rated", "waiting")],
            },
        });
        let agent = format!("[agents.played]\ncommand = {}", json!(PUPPET[1..]));
        let quiet = table("quiet", &server.url(), "manifest = \"quiet.json\"");
        let mut world = world_for(manifest, &server.url(), &format!("{more}\n{agent}\n{quiet}"));
        world.write("../.config/boxgate/quiet.json", r#"{ "name": "quiet", "actions": {} }"#);
        world.set("BOXGATE_FORGE_WEBHOOK_SECRET", HOOK_SECRET);
        world.set("BOXGATE_QUIET_WEBHOOK_SECRET", HOOK_SECRET);
        Self { world, tickets, _server: server }
    }

    fn comment(&self, id: &str) {
        *self.tickets.lock().unwrap().entry(id.into()).or_default() += 1;
    }

    /// With one job, the runs come in a known order.
    fn once(&self) -> Watch {
        Watch::start(&self.world, &["played", "--once", "--jobs", "1"])
    }

    /// Whether a look for work finds none.
    fn is_quiet(&self) -> bool {
        self.once().rest().iter().all(|line| line["event"] == "polling")
    }

    fn listen(&self) -> (Watch, String) {
        let arguments = ["played", "--port", "0", "--interval", "3600", "--jobs", "1"];
        let mut watch = Watch::start(&self.world, &arguments);
        let url = watch.expect("listening")["url"].as_str().unwrap().to_owned();
        (watch, url)
    }

    /// `opening` is the method by which the session must open.
    #[track_caller]
    fn run(&self, opening: &str, session: &str) -> Run {
        let mut agent = Puppet::start(&self.world, json!({ "loadSession": true }));
        let request = agent.until(|message| message["method"].is_string());
        assert_eq!(request["method"], opening);
        assert!(opening == "session/new" || request["params"]["sessionId"] == session, "{request}");
        agent.respond(&request, json!({ "sessionId": session }));
        Run { prompt: agent.expect("session/prompt"), agent }
    }

    fn deliver(&self, url: &str, secret: &str, body: &Value) -> String {
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret.as_bytes());
        let tag = ring::hmac::sign(&key, body.to_string().as_bytes());
        let hex: String = tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let answer = self.world.host(&format!(
            "curl -s -w '%{{http_code}}' -H 'X-Signature: sha256={hex}' -d '{body}' {url}"
        ));
        answer.replace('\n', " ")
    }
}

impl Run {
    fn text(&self) -> &str {
        self.prompt["params"]["prompt"][0]["text"].as_str().unwrap()
    }

    fn reply(&mut self, id: &str) -> String {
        self.shell(&mcp_line(
            "tools/call",
            json!({ "name": "forge_reply", "arguments": { "id": id } }),
        ))
    }

    fn shell(&mut self, line: &str) -> String {
        let session = &self.prompt["params"]["sessionId"];
        let command = json!({ "sessionId": session, "command": "bash", "args": ["-c", line] });
        let mut terminal = self.agent.call("terminal/create", command)["result"].clone();
        terminal["sessionId"] = session.clone();
        self.agent.call("terminal/wait_for_exit", terminal.clone());
        self.agent.call("terminal/output", terminal)["result"]["output"].as_str().unwrap().into()
    }

    fn end(mut self, watch: &mut Watch) -> Value {
        self.agent.respond(&self.prompt, json!({ "stopReason": "end_turn" }));
        watch.expect("finished")
    }
}

fn event(kind: &str, id: &str, by: &str) -> Value {
    json!({ "kind": kind, "id": id, "by": by, "text": format!("{kind} of {by}, {TOKEN}") })
}

#[test]
fn a_poll_fires_on_a_change_and_loses_no_comment_that_came_during_a_run() {
    let desk = Desk::new("");
    assert!(desk.is_quiet());
    desk.comment("T1");
    let mut watch = desk.once();
    let mut run = desk.run("session/new", "s1");
    assert!(run.text().contains("`t1`") && run.text().contains("1 comments"), "{}", run.text());
    assert!(run.reply("T1").contains("grants add forge:reply"), "only stored grants count");
    desk.comment("T1");
    run.end(&mut watch);
    watch.rest();

    desk.world.boxgate(&["grants", "add", "forge:reply", "*"]).ok();
    let mut watch = desk.once();
    let mut run = desk.run("session/load", "s1");
    assert!(run.text().contains("2 comments") && run.reply("T1").contains("noted"));
    desk.comment("T2");
    run.end(&mut watch);
    let run = desk.run("session/new", "s2");
    assert!(run.text().contains("`t2`"));
    run.end(&mut watch);
    watch.rest();
    assert!(desk.is_quiet(), "its own reply is no news");
    let audit = desk.world.audit();
    assert!(
        audit.iter().any(|it| it["action"] == "forge:reply" && it["principal"] == "watch:played")
    );
}

#[test]
fn a_webhook_wakes_only_for_what_is_signed_new_and_not_its_own() {
    let desk = Desk::new("senders = [\"someone\", \"bot\"]");
    desk.world.boxgate(&["grants", "add", "forge:reply", "*"]).ok();
    let (mut watch, url) = desk.listen();
    let first = event("comment", "T1", "someone");
    assert!(desk.deliver(&url, "another", &first).ends_with("401"));
    assert!(desk.deliver(&url.replace("forge", "quiet"), HOOK_SECRET, &first).ends_with("404"));
    assert_eq!(desk.deliver(&url, HOOK_SECRET, &event("viewed", "T1", "someone")), "ignored 200");
    for (event, reason) in [
        (event("comment", "T1", "bot"), "echo"),
        (event("comment", "T1", "stranger"), "not listed"),
        (event("rated", "T1", "someone"), "no session waits"),
    ] {
        assert_eq!(desk.deliver(&url, HOOK_SECRET, &event), "accepted 202");
        assert!(watch.next()["reason"].as_str().unwrap().contains(reason));
    }
    assert!(desk.world.boxgate(&["watch", "played", "--once"]).fails().contains("already"));

    assert!(desk.world.boxgate(&["watch", "shell"]).fails().contains("as a command"));

    let has_polled = |it: &Value| it["action"] == "forge:poll" && it["trace"].is_array();
    eventually("the first poll is over", || desk.world.audit().into_iter().find(has_polled));
    desk.comment("T1");
    assert_eq!(desk.deliver(&url, HOOK_SECRET, &first), "accepted 202");
    assert_eq!(desk.deliver(&url, HOOK_SECRET, &first), "duplicate 200");
    let mut run = desk.run("session/new", "s1");
    assert!(run.text().contains("comment of someone, ****") && run.reply("T9").contains("noted"));
    run.end(&mut watch);

    // The session waits for the task that it made, too.
    desk.deliver(&url, HOOK_SECRET, &event("rated", "T9", "someone"));
    let run = desk.run("session/load", "s1");
    assert!(run.text().contains("rated of someone"));
    run.end(&mut watch);
    drop(watch);
    assert!(desk.is_quiet(), "a poll does not repeat what a webhook has told");
}

#[test]
fn accepted_events_survive_a_kill() {
    let desk = Desk::new("work = []");
    let (watch, url) = desk.listen();
    let events = ["T1", "T2"].map(|id| event("comment", id, "someone"));
    events
        .iter()
        .for_each(|event| assert_eq!(desk.deliver(&url, HOOK_SECRET, event), "accepted 202"));
    let _interrupted = desk.run("session/new", "s0");
    drop(watch);

    let (mut watch, url) = desk.listen();
    for (task, session) in [("t1", "s1"), ("t2", "s2")] {
        assert_eq!(desk.run("session/new", session).end(&mut watch)["task"], task);
    }
    assert_eq!(desk.deliver(&url, HOOK_SECRET, &events[0]), "duplicate 200");
}

#[test]
fn work_whose_run_fails_is_not_lost() {
    let desk = Desk::new("");
    desk.comment("T1");
    let mut watch = desk.once();
    let mut run = desk.run("session/new", "s1");
    run.agent.send(
        json!({ "id": run.prompt["id"], "error": { "code": -32603, "message": "overloaded" } }),
    );
    assert!(watch.expect("failed")["error"].as_str().unwrap().contains("overloaded"));
    watch.rest();
    let mut watch = desk.once();
    desk.run("session/new", "s2").end(&mut watch);
}

#[test]
fn tasks_run_side_by_side_in_forks_unless_told_to_work_in_place() {
    let desk = Desk::new("");
    ["1", "2"].iter().for_each(|id| desk.comment(id));
    let start = |more: &[&str]| {
        Watch::start(&desk.world, &[&["played", "--once", "--policy", "auto"], more].concat())
    };
    let mut watch = start(&[]);
    let (mut one, mut other) = (desk.run("session/new", "s1"), desk.run("session/new", "s2"));
    one.shell("echo one >README.md");
    assert_eq!(other.shell("cat README.md"), "about project\n");
    assert_eq!(other.end(&mut watch)["fork"], Value::Null);
    let finished = one.end(&mut watch);
    watch.rest();
    let forks = desk.world.boxgate(&["fork", "list", "--json"]).json();
    assert_eq!((forks.as_array().unwrap().len(), &forks[0]["name"]), (1, &finished["fork"]));

    desk.comment(finished["task"].as_str().unwrap());
    let mut watch = start(&[]);
    let mut resumed = desk.run("session/load", "s1");
    assert_eq!(resumed.shell("cat README.md"), "one\n");
    resumed.end(&mut watch);
    watch.rest();
    assert_eq!(desk.world.read("README.md"), "about project\n");

    desk.comment("3");
    let mut watch = start(&["--in-place"]);
    let mut run = desk.run("session/new", "s3");
    run.shell("echo three >README.md");
    run.end(&mut watch);
    assert_eq!(desk.world.read("README.md"), "three\n");
}
