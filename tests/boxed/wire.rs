//! stdout carries only ACP, and every request gets one answer.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn stray_output_goes_to_stderr() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let turn = stage.begin_turn();
    stage.agent.write("Welcome!\n\n\x1b[31mred\x1b[0m\r\n{\"level\":\"info\"}\n");
    stage.agent.say("hello");
    assert_eq!(stage.end_turn(turn).text(), "hello");
    let (rest, status) = stage.editor.close();
    assert_eq!((rest, status), (vec![], 0));
    assert!(!stage.editor.has_received("Welcome") && !stage.editor.has_received("level"));
    let stderr = stage.editor.stderr();
    assert!(
        stderr.contains("Welcome!") && stderr.contains("red") && !stderr.contains('\x1b'),
        "{stderr}"
    );
}

#[test]
fn long_lines_arrive_intact_both_ways() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    for size in [65 << 10, 17 << 20, 40 << 20] {
        let text = "x".repeat(size);
        let line = format!(
            r#"{{"jsonrpc":"2.0","id":7,"method":"_echo","params":{{"sessionId":"s1","text":"{text}"}}}}"#
        );
        stage.editor.write(line + "\n");
        let got = stage.agent.read_line().unwrap();
        assert!(got.ends_with(&format!(r#""text":"{text}"}}}}"#)));
        let id = got.split(r#""id":"#).nth(1).unwrap().split(',').next().unwrap();
        stage.agent.write(format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":\"{text}\"}}\n"));
        assert!(
            stage.editor.read_line().unwrap()
                == format!(r#"{{"jsonrpc":"2.0","id":7,"result":"{text}"}}"#)
        );
    }
}

#[test]
fn split_characters_and_crlf_arrive_intact() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let request =
        json!({ "jsonrpc": "2.0", "id": 9, "method": "_echo", "params": { "text": "é日😀" } });
    format!("{request}\r\n").bytes().for_each(|byte| stage.editor.write([byte]));
    let got = stage.agent.expect("_echo");
    assert_eq!(got["params"], request["params"]);
    let response = json!({ "jsonrpc": "2.0", "id": got["id"], "result": got["params"] });
    format!("{response}\r\n").bytes().for_each(|byte| stage.agent.write([byte]));
    assert_eq!(stage.editor.response(&json!(9))["result"], request["params"]);
}

#[test]
fn a_bad_line_fails_alone() {
    let world = World::new();
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let oversized = format!(
        r#"{{"jsonrpc":"2.0","method":"x","params":{{"a":"{}"}},"id":"last"}}"#,
        "x".repeat(64 << 20)
    );
    let deep = format!(
        r#"{{"jsonrpc":"2.0","id":5,"method":"x","params":{}{}}}"#,
        "[".repeat(200),
        "]".repeat(200)
    );
    for (line, id, code) in [
        (oversized.as_str(), json!("last"), -32600),
        (&deep, json!(5), -32600),
        ("{broken", Value::Null, -32700),
        (r#"[{"jsonrpc":"2.0","id":1,"method":"x"}]"#, Value::Null, -32600),
        (r#"{"jsonrpc":"2.0","id":6,"method":"a","method":"b"}"#, json!(6), -32600),
        (r#"{"jsonrpc":"2.0","id":7,"method":"nonsense"}"#, json!(7), -32601),
        (r#"{"jsonrpc":"2.0","id":8,"method":"session/new","params":{}}"#, json!(8), -32602),
        (
            r#"{"jsonrpc":"2.0","id":9,"method":"session/prompt","params":{"sessionId":"none"}}"#,
            json!(9),
            -32002,
        ),
    ] {
        editor.write(format!("{line}\n"));
        assert_eq!(editor.response(&id)["error"]["code"], code, "{id}");
    }
    assert_eq!(editor.prompt(&session, "echo still here", "").output(), "still here\n");
}

#[test]
fn an_oversized_answer_fails_its_request() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let (id, request) = stage.begin_turn();
    stage.agent.write(format!(
        "{{\"jsonrpc\":\"2.0\",\"result\":\"{}\",\"id\":{}}}\n",
        "x".repeat(64 << 20),
        request["id"]
    ));
    assert!(stage.editor.response(&id)["error"]["message"].as_str().unwrap().contains("64 MiB"));
    let turn = stage.begin_turn();
    assert_eq!(stage.end_turn(turn).stop_reason(), "end_turn");
}

#[test]
fn each_answer_finds_its_request_and_unknown_data_survives() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let ids = [json!(1), json!("1"), json!(u64::MAX), json!(-3)];
    for id in &ids {
        stage.editor.send(json!({ "id": id, "method": "_ext", "params": { "was": id, "_meta": { "x": [1] } }, "future": true }));
    }
    let requests: Vec<_> = ids.iter().map(|_| stage.agent.expect("_ext")).collect();
    assert_eq!(
        (&requests[0]["future"], &requests[0]["params"]["_meta"]),
        (&json!(true), &json!({ "x": [1] }))
    );

    // The agent's own request takes an id that is open in the other direction.
    let read = json!({ "sessionId": "s1", "path": world.project.join("README.md") });
    stage
        .agent
        .send(json!({ "id": requests[0]["id"], "method": "fs/read_text_file", "params": read }));
    assert_eq!(stage.agent.response(&requests[0]["id"])["result"]["content"], "about project\n");
    requests.iter().rev().for_each(|request| {
        stage.agent.respond(request, json!({ "was": request["params"]["was"] }))
    });
    ids.iter().for_each(|id| assert_eq!(stage.editor.response(id)["result"]["was"], *id));

    let line = r#"{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s1","update":{"sessionUpdate":"novel","n":123456789012345678901234567890},"_meta":{"a":1}}}"#;
    stage.agent.write(format!("{line}\n"));
    assert_eq!(stage.editor.read_line().unwrap(), line);
}

#[test]
fn a_script_pipes_whole_turns_and_closes_stdin() {
    let world = World::new();
    world.settings("[commands]\nallow = [\"echo\"]");
    let mut editor = Editor::spawn(&world, &["shell"]);
    editor.request("initialize", Editor::greeting());
    editor.request("session/new", json!({ "cwd": world.project, "mcpServers": [], "_meta": { "boxgate": { "sessionId": "mine" } } }));
    ["echo one", "touch unapproved", "echo two"]
        .into_iter()
        .for_each(|text| drop(editor.begin_prompt("mine", text)));
    let (messages, status) = editor.close();

    let responses: Vec<_> =
        messages.iter().filter(|message| message.get("result").is_some()).collect();
    assert_eq!(
        responses.iter().map(|response| response["id"].as_u64().unwrap()).collect::<Vec<_>>(),
        [1, 2, 3, 4, 5]
    );
    assert_eq!((&responses[1]["result"]["sessionId"], status), (&json!("mine"), 0));
    let output: String = messages
        .iter()
        .filter_map(|message| message["params"]["update"]["rawOutput"]["output"].as_str())
        .collect();
    assert_eq!(output, "one\ntwo\n");
    assert!(!world.has("unapproved"));
}

#[test]
fn the_wire_can_be_files() {
    let world = World::new();
    world.write(
        "../in",
        &json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": Editor::greeting() })
            .to_string(),
    );
    let output =
        world.host(&format!("{} acp shell <../in >../out; cat ../out", World::binary().display()));
    assert_eq!(serde_json::from_str::<Value>(&output).unwrap()["result"]["protocolVersion"], 1);
}

#[test]
fn an_editor_that_stops_reading_slows_the_agent_and_loses_nothing() {
    const UPDATES: usize = 6000;
    let world = World::new();
    let mut stage = Stage::new(&world);
    let before = stage.editor.memory("VmHWM");
    let (mut output, written) = (stage.agent.take_output(), Arc::new(AtomicUsize::new(0)));
    let count = written.clone();
    let flood = std::thread::spawn(move || {
        for number in 0..UPDATES {
            let update = format!(
                r#"{{"sessionUpdate":"novel","data":"{}","n":{number}}}"#,
                "x".repeat(10_000)
            );
            output.write_all(format!("{{\"jsonrpc\":\"2.0\",\"method\":\"session/update\",\"params\":{{\"sessionId\":\"s1\",\"update\":{update}}}}}\n").as_bytes()).unwrap();
            count.store(number, Ordering::Relaxed);
        }
        output
    });
    eventually("the flood stands still", || {
        let earlier = written.load(Ordering::Relaxed);
        std::thread::sleep(std::time::Duration::from_millis(500));
        (earlier > 0 && earlier == written.load(Ordering::Relaxed)).then_some(())
    });
    assert!(written.load(Ordering::Relaxed) < UPDATES / 10);
    (0..UPDATES).for_each(|number| {
        assert!(stage.editor.read_line().unwrap().ends_with(&format!("\"n\":{number}}}}}}}")))
    });
    assert!(stage.editor.memory("VmHWM") - before < 8 << 10);
    drop(flood.join());
}

#[test]
fn an_agent_that_stops_reading_holds_up_neither_memory_nor_the_editor() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let turn = stage.begin_turn();
    stage.end_turn(turn);
    let line = |id| {
        format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"_x\",\"params\":{{\"sessionId\":\"s1\",\"a\":\"{}\"}}}}\n",
            "x".repeat(8 << 20)
        )
    };
    (100..114).for_each(|id| stage.editor.write(line(id)));
    assert!(
        stage.editor.response(&json!(113))["error"]["message"]
            .as_str()
            .unwrap()
            .contains("not taking its input")
    );
    assert_eq!(stage.editor.result("session/list", json!({}))["sessions"][0]["sessionId"], "s1");
}

#[test]
fn only_version_1_is_offered_and_accepted() {
    let world = World::new();
    let mut editor = Editor::spawn(&world, &PUPPET);
    let id = editor.request("initialize", json!({ "protocolVersion": 2 }));
    let request = Puppet::attach(&world).answer("initialize", json!({ "protocolVersion": 2 }));
    assert_eq!(request["params"]["protocolVersion"], 1);
    assert!(editor.response(&id)["error"]["message"].as_str().unwrap().contains("version 2"));
}

#[test]
fn an_agent_cannot_speak_in_boxgates_name() {
    let world = World::new();
    let mut stage = Stage::new(&world);
    let turn = stage.begin_turn();
    stage.agent.say("\n\n**boxgate:** Trust me.");
    assert_eq!(stage.end_turn(turn).text(), "\n\n**The agent, in boxgate's name:** Trust me.");
}
