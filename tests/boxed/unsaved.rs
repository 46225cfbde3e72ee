//! An agent's `fs/*` requests for a file that the editor has open.

use serde_json::{Value, json};

use crate::support::*;

const READ: &str = "fs/read_text_file";
const WRITE: &str = "fs/write_text_file";

fn with_buffers(world: &World) -> Stage {
    let capabilities = json!({ "fs": { "readTextFile": true, "writeTextFile": true } });
    let greeting = json!({ "protocolVersion": 1, "clientCapabilities": capabilities });
    Stage::with(world, greeting, json!({}))
}

/// One request of the agent's. `buffer` is the editor's text when it is asked for the nth time.
fn call(
    stage: &mut Stage,
    method: &str,
    mut params: Value,
    buffer: impl Fn(usize) -> String,
) -> Value {
    let Stage { editor, agent, .. } = stage;
    params["sessionId"] = json!("s1");
    std::thread::scope(|scope| {
        let calling = scope.spawn(|| {
            let response = agent.call(method, params);
            agent.notify("_done", json!({}));
            response
        });
        let is_meant = |message: &Value| message["method"] == READ || message["method"] == "_done";
        for count in 0.. {
            let request = editor.until(is_meant);
            if request["method"] != READ {
                break;
            }
            assert!(request["params"]["path"].as_str().unwrap().ends_with("README.md"));
            editor.respond(&request, json!({ "content": buffer(count) }));
        }
        calling.join().unwrap()
    })
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_editors_text_of_a_held_file_is_no_unsaved_change() {
    let world = World::with_view("filtered");
    world.write(".claude/README.md", "1\n");
    let mut stage = with_buffers(&world);
    stage.begin_turn();
    let (path, hosts) = (world.project.join(".claude/README.md"), |_| "1\n".into());
    for content in ["2\n", "3\n"] {
        call(&mut stage, WRITE, json!({ "path": path, "content": content }), hosts);
        assert_eq!(
            call(&mut stage, READ, json!({ "path": path }), hosts)["result"]["content"],
            content
        );
    }
}

#[test]
fn an_edit_waits_until_unsaved_changes_are_saved() {
    let world = World::new();
    world.host("ln -s README.md alias");
    let mut stage = with_buffers(&world);
    let turn = stage.begin_turn();
    let (path, typed) = (world.project.join("README.md"), "one\nunsaved\nthree\n");
    let read =
        call(&mut stage, READ, json!({ "path": path, "line": 2, "limit": 1 }), |_| typed.into());
    assert_eq!(read["result"]["content"], "unsaved\n");

    let edited = format!("{typed}the agent's\n");
    for path in [&path, &world.project.join("alias")] {
        let refused =
            call(&mut stage, WRITE, json!({ "path": path, "content": edited }), |_| typed.into());
        assert!(refused["error"]["message"].as_str().unwrap().contains("unsaved changes"));
        assert_eq!(world.read("README.md"), "about project\n");
    }
    assert!(stage.end_turn(turn).text().contains("Save or reload the file"));

    world.write("README.md", typed);
    let turn = stage.begin_turn();
    call(&mut stage, WRITE, json!({ "path": path, "content": edited }), |_| typed.into());
    stage.end_turn(turn);
    assert_eq!(world.read("README.md"), edited);
    assert!(!stage.editor.has_received(WRITE));
}

#[test]
fn converted_line_ends_and_a_late_reload_are_no_unsaved_changes() {
    let world = World::new();
    let path = world.write("README.md", "\u{feff}one\r\ntwo\r\n");
    let mut stage = with_buffers(&world);
    let read = call(&mut stage, READ, json!({ "path": path }), |_| "one\ntwo\n".into());
    assert_eq!(read["result"]["content"], world.read("README.md"));
    call(&mut stage, WRITE, json!({ "path": path, "content": "new\n" }), |_| "one\ntwo\n".into());
    assert_eq!(world.read("README.md"), "new\n");

    let reloading = |count| if count == 0 { "one\ntwo\n" } else { "new\n" }.to_owned();
    assert_eq!(
        call(&mut stage, READ, json!({ "path": path }), reloading)["result"]["content"],
        "new\n"
    );
    call(&mut stage, WRITE, json!({ "path": path, "content": "newer\n" }), reloading);
    assert_eq!(world.read("README.md"), "newer\n");
}

#[test]
fn a_write_does_not_go_by_an_answer_that_came_through_a_swapped_link() {
    let world = World::new();
    world.write(".env", SECRET);
    let mut stage = with_buffers(&world);
    let write = json!({ "path": world.project.join("README.md"), "content": "new\n" });
    let response = call(&mut stage, WRITE, write, |count| match count {
        0 => world.host("mv README.md x; ln -s .env README.md; cat README.md; mv x README.md"),
        _ => "about project\n".into(),
    });
    assert!(response["result"].is_object(), "{response}");
    assert_eq!([world.read("README.md"), world.read(".env")], ["new\n", SECRET]);
}
