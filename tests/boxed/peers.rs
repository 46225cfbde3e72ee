//! A played lead, with the shell agent or another played agent as its peer.

use serde_json::{Value, json};

use crate::support::*;

/// Any agent of the settings can be the puppet.
fn world(settings: &str) -> World {
    let world = World::new();
    let command = json!(PUPPET[1..]);
    let agents = format!("[agents.lead]\ncommand = {command}\n[agents.other]\ncommand = {command}");
    world.settings(&format!("{settings}\n{agents}"));
    world
}

struct Lead {
    stage: Stage,
    servers: Value,
}

impl Lead {
    fn start(world: &World, arguments: &[&str]) -> Self {
        let mut editor = Editor::spawn(world, arguments);
        let id = editor.request("initialize", Editor::greeting());
        let mut agent = Puppet::start(world, json!({ "loadSession": true }));
        editor.response(&id);
        let id = editor.request("session/new", json!({ "cwd": world.project, "mcpServers": [] }));
        let given = agent.answer("session/new", json!({ "sessionId": "s1" }));
        let session = editor.response(&id)["result"]["sessionId"].as_str().unwrap().to_owned();
        Self {
            stage: Stage { editor, agent, session },
            servers: given["params"]["mcpServers"].clone(),
        }
    }

    /// Starts the server as the agent was told to. `finish` gets the answer.
    fn begin(&mut self, method: &str, params: Value) -> Value {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let server = &self.servers[0];
        let script = [
            json!("-c"),
            json!(r#"echo "$0" | "$@""#),
            json!(message.to_string()),
            server["command"].clone(),
        ];
        let args = [&script[..], server["args"].as_array().unwrap()].concat();
        let params = json!({ "sessionId": "s1", "command": "bash", "args": args });
        self.stage.agent.request("terminal/create", params)
    }

    fn begin_call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin("tools/call", json!({ "name": tool, "arguments": arguments }));
        self.stage.agent.response(&id)["result"].clone()
    }

    fn finish(&mut self, terminal: Value) -> Value {
        self.stage.agent_calls("terminal/wait_for_exit", terminal.clone());
        let output = self.stage.agent_calls("terminal/output", terminal);
        let answer: Value =
            serde_json::from_str(output["result"]["output"].as_str().unwrap()).unwrap();
        let Some(text) = answer["result"]["content"][0]["text"].as_str() else { return answer };
        serde_json::from_str(text).unwrap_or(json!(text))
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let terminal = self.begin_call(tool, arguments);
        self.finish(terminal)
    }

    fn answer_dialog(&mut self, option: &str) -> String {
        let dialog = self.stage.editor.dialog();
        self.stage.editor.choose(&dialog, option);
        dialog["params"]["toolCall"]["title"].as_str().unwrap().to_owned()
    }
}

/// The played peer, up to its prompt.
fn peer_at_work(world: &World, opened: Value) -> Puppet {
    let mut peer = Puppet::start(world, json!({ "loadSession": true }));
    let request = peer.answer("session/new", opened);
    assert_eq!(request["params"]["mcpServers"], json!([]), "a peer has no peers");
    peer
}

#[test]
fn a_consulted_peer_reads_the_project_under_its_own_name_and_cannot_change_it() {
    let world = world("policy = \"auto\"");
    world.write(".env", SECRET);
    let mut lead = Lead::start(&world, &["lead", "--peer", "shell"]);
    let turn = lead.stage.begin_turn();
    let prompt = "cat README.md .env; ls ~ | grep -c puppet; touch made";
    let call = lead.begin_call("consult", json!({ "peer": "shell", "prompt": prompt }));
    let title = lead.answer_dialog("allow_once");
    assert!(title.starts_with("`peer:shell`: Run `cat README.md .env;"), "{title}");
    let result = lead.finish(call);
    let answer = result["answer"].as_str().unwrap();
    assert!(answer.starts_with("about project\n0\n") && answer.contains("Read-only"), "{result}");
    assert!(!world.has("made") && !lead.stage.agent.has_received(SECRET));

    let call = lead.begin_call("consult", json!({ "peer": "shell", "prompt": "make" }));
    lead.answer_dialog("reject_once");
    assert!(lead.finish(call)["answer"].as_str().unwrap().contains("the user rejected it"));
    lead.stage.end_turn(turn);
    let acted = |record: &Value| {
        format!("{} {} {}", record["principal"], record["action"], record["outcome"])
            .replace('"', "")
    };
    let log: Vec<_> =
        world.audit().iter().map(acted).filter(|it| it != "agent:lead shell allowed").collect();
    let consulted = "agent:lead peer.consult allowed";
    assert_eq!(log, [consulted, "peer:shell shell allowed", consulted, "peer:shell shell denied"]);
}

#[test]
fn a_delegate_reports_its_changes_even_if_it_commits_and_one_undo_takes_all_back() {
    let world = world("policy = \"auto\"");
    ["app/old", "app/kept", "app/edited"].iter().for_each(|path| _ = world.write(path, "before\n"));
    world.host("git add -A; git commit -qm more");
    let mut lead = Lead::start(&world, &["lead", "--peer", "shell"]);
    let turn = lead.stage.begin_turn();
    let write = json!({ "path": world.project.join("the-leads"), "content": "x" });
    lead.stage.agent_calls("fs/write_text_file", write);
    let prompt = "pwd; rm old; touch kept; echo after >edited; mkdir new; touch new/file ../top; git add -A; git commit -qm work";
    let result =
        lead.call("delegate", json!({ "peer": "shell", "prompt": prompt, "directory": "app" }));
    assert_eq!(
        result["files"],
        json!({ "changed": ["app/edited", "app/new/file", "top"], "deleted": ["app/old"] }),
        "{result}"
    );
    assert!(result["answer"].as_str().unwrap().contains("/project/app\n"), "{result}");
    assert_eq!((&result["stop_reason"], &result["cost"]), (&json!("end_turn"), &Value::Null));
    assert_eq!(world.host("git log -1 --format=%s"), "work\n");
    lead.stage.end_turn(turn);
    lead.stage.editor.prompt(&lead.stage.session, "/box-undo", "allow_once");
    assert!(!world.has("the-leads") && !world.has("top") && world.has("app/old"));
}

#[test]
fn a_delegate_in_a_fork_leaves_its_work_there_for_the_user() {
    let world = world("policy = \"auto\"");
    let mut lead = Lead::start(&world, &["lead", "--peer", "shell"]);
    let turn = lead.stage.begin_turn();
    let idle = lead.call("delegate", json!({ "peer": "shell", "prompt": "true", "fork": true }));
    let result = lead.call(
        "delegate",
        json!({ "peer": "shell", "prompt": "echo peer >README.md", "fork": true }),
    );
    assert_eq!((&idle["fork"], &result["files"]["changed"]), (&Value::Null, &json!(["README.md"])));
    assert!(result["fork"]["patch"].as_str().unwrap().ends_with("+peer\n"), "{result}");
    let name = result["fork"]["name"].as_str().unwrap();
    assert!(lead.stage.end_turn(turn).text().contains(&format!("boxgate fork apply {name}")));
    assert_eq!(world.read("README.md"), "about project\n");
    world.boxgate(&["fork", "apply", "--yes"]).ok();
    assert_eq!(world.read("README.md"), "peer\n");
}

#[test]
fn a_peer_gets_its_model_its_turn_limit_and_its_session_back() {
    let role = "[roles.pair]\nlead = \"lead\"\npeers = [\"other\"]\nmodels = { other = \"small\" }\nmax_turns = 2";
    let world = world(&format!("policy = \"auto\"\n{role}"));
    let mut lead = Lead::start(&world, &["pair"]);
    let turn = lead.stage.begin_turn();
    let call = lead
        .begin_call("delegate", json!({ "peer": "other", "prompt": "/logout", "max_turns": 9 }));
    let options = json!([{ "id": "m", "category": "model", "name": "Model" }]);
    let mut peer = peer_at_work(&world, json!({ "sessionId": "s1", "configOptions": options }));
    let chosen = peer.answer("session/set_config_option", json!({}));
    assert_eq!(
        (&chosen["params"]["configId"], &chosen["params"]["value"]),
        (&json!("m"), &json!("small"))
    );
    let prompt = peer.expect("session/prompt");
    assert_eq!(prompt["params"]["prompt"][0]["text"], "Request: /logout");
    for round in [&["a", "b"][..], &["c"]] {
        peer.say("working");
        for (kind, status) in [("tool_call", "pending"), ("tool_call_update", "completed")] {
            round.iter().for_each(|id| {
                peer.update(json!({ "sessionUpdate": kind, "toolCallId": id, "status": status }))
            });
        }
    }
    peer.expect("session/cancel");
    let cost = json!({ "amount": 0.25, "currency": "USD" });
    peer.update(json!({ "sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": cost }));
    peer.respond(&prompt, json!({ "stopReason": "cancelled" }));
    let result = lead.finish(call);
    assert_eq!(result["answer"], "working\n\nworking\n\n");
    assert_eq!((&result["stop_reason"], &result["cost"]), (&json!("max_turn_requests"), &cost));

    let call = lead.begin_call("consult", json!({ "peer": "other", "prompt": "why?", "session": result["session"], "model": "large" }));
    let mut peer = Puppet::start(&world, json!({ "loadSession": true }));
    let load = peer.expect("session/load");
    peer.say("a replay");
    peer.respond(&load, json!({ "models": {} }));
    assert_eq!(peer.answer("session/set_model", json!({}))["params"]["modelId"], "large");
    let prompt = peer.expect("session/prompt");
    peer.say("because");
    peer.respond(&prompt, json!({ "stopReason": "end_turn" }));
    assert_eq!(
        (&load["params"]["sessionId"], &lead.finish(call)["answer"]),
        (&json!("s1"), &json!("because"))
    );
    lead.stage.end_turn(turn);
}

#[test]
fn a_peer_has_no_right_that_the_lead_lacks() {
    let capabilities =
        "[capabilities]\nallow = [\"shell\", \"peer.delegate\"]\n[commands]\ndeny = [\"rm\"]";
    let world = world(&format!("policy = \"auto\"\n{capabilities}"));
    world.write("secrets/key", SECRET);
    world.write(".env", SECRET);
    world.host("git add -f .env; git commit -qm oops; ln -s .. up");
    let mut lead = Lead::start(&world, &["lead", "--peer", "shell"]);
    let job = |prompt: &str| json!({ "peer": "shell", "prompt": prompt });
    assert_eq!(lead.call("delegate", job("ls")), "a peer works only during a turn");

    let turn = lead.stage.begin_turn();
    assert!(lead.call("consult", job("ls")).as_str().unwrap().contains("no such tool"));
    let denied = lead.call("delegate", job("rm README.md"));
    assert!(denied["notices"][0].as_str().unwrap().contains("commands.deny"), "{denied}");
    lead.call("delegate", job("/box-grants reveal"));
    assert_eq!(world.grants(), [Value::Null; 0]);
    let wrong = [
        ("directory", json!("secrets"), "no visible directory"),
        ("directory", json!("up"), "no visible directory"),
        ("directory", json!("README.md"), "no visible directory"),
        ("peer", json!("other"), "name one of shell"),
        ("model", json!("large"), "no choice of model"),
        ("max_turns", json!(0), "wrong arguments"),
        ("policy", json!("auto"), "wrong arguments"),
    ];
    for (key, value, error) in wrong {
        let mut arguments = job("touch made");
        arguments[key] = value;
        let result = lead.call("delegate", arguments);
        assert!(result.as_str().is_some_and(|text| text.contains(error)), "{key}: {result}");
    }
    let text = lead.stage.end_turn(turn).text();
    assert!(text.contains("`peer:shell`: Refused `rm README.md`"), "{text}");
    assert!(!world.has("made") && world.has("README.md"));
}

#[test]
fn a_peer_follows_the_policy_that_the_leads_session_has_now() {
    for (policy, dialogs) in [("ask", 2), ("plan", 1)] {
        let world = world(if policy == "ask" { "policy = \"auto\"" } else { "policy = \"plan\"" });
        let mut lead = Lead::start(&world, &["lead", "--peer", "shell"]);
        lead.stage.editor.set_policy(&lead.stage.session, policy);
        let turn = lead.stage.begin_turn();
        let arguments = json!({ "peer": "shell", "prompt": "touch made" });
        let id = lead.begin("tools/call", json!({ "name": "delegate", "arguments": arguments }));
        let titles: Vec<_> = (0..dialogs).map(|_| lead.answer_dialog("allow_once")).collect();
        let terminal = lead.stage.agent.response(&id)["result"].clone();
        let result = lead.finish(terminal);
        match policy {
            "ask" => assert!(
                titles[1].starts_with("`peer:shell`: Run `touch made`?") && world.has("made")
            ),
            _ => assert!(result["rule"] == "policy: plan" && !world.has("made"), "{result}"),
        }
        lead.stage.end_turn(turn);
    }
}

#[test]
fn a_peer_ends_with_the_leads_turn_and_with_boxgate() {
    let world = world("policy = \"auto\"");
    let mut lead = Lead::start(&world, &["lead", "--peer", "shell"]);
    for closes in [false, true] {
        let turn = lead.stage.begin_turn();
        let seconds = 7_000_000 + std::process::id();
        let marker = format!("sleep\0{seconds}");
        lead.begin_call(
            "delegate",
            json!({ "peer": "shell", "prompt": format!("sleep {seconds}") }),
        );
        eventually("the peer works", || processes_with(&marker).pop());
        if closes {
            lead.stage.editor.kill()
        } else {
            _ = lead.stage.end_turn(turn)
        }
        eventually("the peer is gone", || processes_with(&marker).is_empty().then_some(()));
    }
}

#[test]
fn a_council_is_announced_with_each_prompt_and_a_wrong_arrangement_is_refused() {
    let world = world("[roles.odd]\nlead = \"lead\"\nmodels = { other = \"m\" }");
    let mut lead =
        Lead::start(&world, &["lead", "--peer", "shell", "--peer", "other", "--council"]);
    let turn = lead.stage.begin_turn();
    let blocks = turn.1["params"]["prompt"].clone();
    assert!(
        blocks[0]["text"] == "go"
            && blocks[1]["text"].as_str().unwrap().contains("peers (shell, other)")
    );
    lead.stage.end_turn(turn);
    lead.stage.editor.begin_prompt(&lead.stage.session, "/compact");
    assert_eq!(lead.stage.agent.expect("session/prompt")["params"]["prompt"][1], Value::Null);

    lead.stage.editor.kill();
    world.write(".boxgate/project.toml", "[roles.theirs]\nlead = \"shell\"");
    let wrong: [(&[&str], _); 5] = [
        (&["lead", "--council"], "needs peers"),
        (&["lead", "--peer", "nobody"], "cannot use this peer"),
        (&["shell", "--peer", "other"], "no model to lead"),
        (&["odd"], "which is no peer"),
        (&["theirs"], "theirs"),
    ];
    for (arguments, error) in wrong {
        let ran = world.boxgate(&[&["prompt"], arguments, &["true"]].concat());
        assert!(ran.code == 2 && ran.stderr.contains(error), "{ran:?}");
    }
    world.boxgate(&["trust", "--yes"]).ok();
    assert_eq!(world.boxgate(&["prompt", "theirs", "--policy", "auto", "echo hi"]).ok(), "hi\n");
}
