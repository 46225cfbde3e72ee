use std::path::Path;

use serde_json::{Value, json};

use super::calls::Message;
use crate::base::host::process::names_written_path;
use crate::base::host::{BoxWritableDirs, Programs};

fn read(message: Value) -> Message {
    Message::parse(message.to_string().as_bytes()).unwrap()
}

#[test]
fn all_but_housekeeping_needs_a_decision() {
    for (message, call) in [
        (json!({ "id": 1, "method": "initialize" }), None),
        (json!({ "method": "notifications/initialized" }), None),
        (json!({ "id": 1, "result": {} }), None),
        (json!({ "id": 1, "method": "tools/call", "params": { "name": "get" } }), Some("get")),
        (json!({ "method": "tools/call", "params": { "name": "get" } }), Some("get")),
        (json!({ "id": 1, "method": "tools/call", "params": ["get"] }), Some("(tools/call)")),
        (json!({ "id": 1, "method": "resources/read" }), Some("(resources/read)")),
        (json!({ "id": 1, "method": ["ping"] }), Some("()")),
    ] {
        assert_eq!(read(message).call().map(|(what, _)| what).as_deref(), call);
    }
}

#[test]
fn the_server_gets_only_what_was_judged() {
    for (sent, passed) in [
        (r#"{"method":"ping","Method":"tools/call"}"#, r#"{"method":"ping"}"#),
        (r#"{"method":"tools/call","method":"ping"}"#, r#"{"method":"ping"}"#),
        (
            r#"{"method":"tools/call","params":{"name":"a","Name":"b"}}"#,
            r#"{"method":"tools/call","params":{"name":"a"}}"#,
        ),
        (
            r#"{"params":{"capabilities":{"roots":{},"sampling":{}}}}"#,
            r#"{"params":{"capabilities":{"sampling":{}}}}"#,
        ),
        (r#"{"params":{"_Meta":{"a/Rootſ":[],"b":1}}}"#, r#"{"params":{"_Meta":{"b":1}}}"#),
        (
            r#"{"params":{"inputResponses":{"action":"","content":{"roots":[]}}}}"#,
            r#"{"params":{"inputResponses":{"action":"","content":{}}}}"#,
        ),
        (r#"{"id":1,"result":{"roots":[]}}"#, r#"{"id":1,"result":{}}"#),
    ] {
        assert_eq!(Message::parse(sent.as_bytes()).unwrap().text(), passed);
    }
    for sent in [r#"[{"method":"tools/call"}]"#, "{}{}", "null"] {
        assert!(Message::parse(sent.as_bytes()).is_err(), "{sent}");
    }
}

#[test]
fn a_written_path_is_found_however_it_is_given() {
    let programs =
        Programs::new(BoxWritableDirs(vec!["/made-up/home/my app".into(), "/made-up/p".into()]));
    for (text, is_written) in [
        ("/made-up/p/server.js", true),
        ("--require=/made-up/home/my app/x.js", true),
        ("~/my app/x.js", true),
        ("../p", true),
        ("/usr/lib:/made-up/p", true),
        ("cd '/made-up/p' && make serve", true),
        ("/made-up/plugins/server.js", false),
        ("@scope/server", false),
    ] {
        let found = names_written_path(text, &programs, Path::new("/made-up/home"));
        assert_eq!(found, is_written, "{text}");
    }
}
