//! Files that the user attaches from outside the project.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

fn link(path: &Path) -> Value {
    json!({ "type": "resource_link", "name": "n", "uri": url::Url::from_file_path(path).unwrap().as_str() })
}

/// The prompt as the agent gets it, and the open turn.
fn attach(stage: &mut Stage, blocks: &[Value]) -> (Vec<Value>, (Value, Value)) {
    let id = stage.editor.request("session/prompt", json!({ "sessionId": "s1", "prompt": blocks }));
    let request = stage.agent.expect("session/prompt");
    (request["params"]["prompt"].as_array().unwrap().clone(), (id, request))
}

fn read(stage: &mut Stage, path: &str) -> Value {
    stage.agent_calls("fs/read_text_file", json!({ "path": path }))["result"]["content"].clone()
}

#[test]
fn the_agent_reads_the_attached_file_and_not_its_neighbour() {
    let world = World::new();
    let report = world.write("../Downloads/my report.csv", "\u{feff}a,b\r\n");
    let large = world.write("../Downloads/large.rs", "the whole file");
    let neighbour = world.write("../Downloads/neighbour", "private");
    let outline = json!({ "type": "resource", "resource": { "uri": link(&large)["uri"], "text": "an outline" } });
    let mut selection = outline.clone();
    selection["resource"]["uri"] = json!(format!("file://{}#L1:1", neighbour.display()));
    let blocks = [link(&report), outline, selection, link(&world.project.join("README.md"))];

    let mut stage = Stage::new(&world);
    let (got, turn) = attach(&mut stage, &blocks);
    let path = |uri: &Value| uri.as_str().unwrap().strip_prefix("file://").unwrap().to_owned();
    let copy = path(&got[0]["uri"]);
    assert_eq!(read(&mut stage, &copy), "\u{feff}a,b\r\n");
    assert_eq!(read(&mut stage, &path(&got[1]["resource"]["uri"])), "the whole file");
    assert_eq!((&got[1]["resource"]["text"], &got[2..4]), (&json!("an outline"), &blocks[2..]));
    assert!(got[4]["text"].as_str().unwrap().contains("Downloads/my report.csv"), "{got:?}");
    assert_eq!(read(&mut stage, neighbour.to_str().unwrap()), Value::Null);
    let reading = json!({ "toolCallId": "r", "kind": "read", "rawInput": { "file_path": copy } });
    assert_eq!(stage.decide(reading, None).0["outcome"]["optionId"], "yes");
    let input = json!({ "filepath": copy, "parentDir": Path::new(&copy).parent() });
    let other = json!({ "toolCallId": "t", "kind": "other", "title": "deploy", "rawInput": input });
    assert_eq!(stage.decide(other, Some("allow_once")).0["outcome"]["optionId"], "yes");
    assert_eq!(stage.end_turn(turn).text(), "");
}

#[test]
fn an_attached_secret_is_not_sent_and_the_user_is_told() {
    let world = World::new();
    let body = "b3BlbnNzaC1rZXktdjEAAAAA".repeat(3);
    let key = format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{body}\n");
    let planted = world.project.join("innocent.txt");
    std::os::unix::fs::symlink(world.write("../diary", SECRET), &planted).unwrap();
    let secrets = [
        world.write("../Downloads/.env", SECRET),
        world.write("../.ssh/work/notes", SECRET),
        world.write("../Downloads/deploy.txt", &key),
        planted,
    ];
    let mut blocks: Vec<_> = secrets.iter().map(|path| link(path)).collect();
    blocks
        .push(json!({ "type": "resource", "resource": { "uri": blocks[2]["uri"], "text": key } }));
    blocks.push(link(&world.write("../Downloads/harmless.txt", "harmless")));

    let selected = format!("file://{}#L1:2", world.write("../Downloads/saved", "").display());
    blocks.push(json!({ "type": "resource", "resource": { "uri": selected, "text": key } }));

    let mut stage = Stage::new(&world);
    let (got, turn) = attach(&mut stage, &blocks);
    let is_withheld = |block: &Value| block["text"].as_str().unwrap().contains("boxgate withheld");
    assert!(got[..5].iter().all(is_withheld) && !stage.agent.has_received(&body), "{got:?}");
    assert_eq!(read(&mut stage, &got[5]["uri"].as_str().unwrap()["file://".len()..]), "harmless");
    let told = stage.end_turn(turn).text();
    assert!(secrets.iter().all(|path| told.contains(path.to_str().unwrap())), "{told}");
    assert!(told.contains("private key") && !told.contains("harmless"), "{told}");
}
