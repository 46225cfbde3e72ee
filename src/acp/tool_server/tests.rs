use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::acp::tool_server::{ToolProvider, serve};
use crate::base::error::Error;
use crate::launch::tools::{Failure, Tool};

struct MockTools;

impl ToolProvider for MockTools {
    async fn instructions(&self) -> String {
        String::new()
    }

    async fn list(&self) -> Vec<Tool> {
        let schema = json!({ "type": "object" });
        vec![Tool { name: "echo".into(), description: "Repeats".into(), schema }]
    }

    async fn call(&self, name: &str, arguments: Value) -> Result<String, Failure> {
        match name {
            "echo" => Ok(arguments.to_string()),
            "hang" => std::future::pending().await,
            _ => Err(Error::new("it broke").into()),
        }
    }
}

async fn answers(lines: impl IntoIterator<Item: ToString>) -> Vec<Value> {
    let mut output = Vec::new();
    let lines = lines.into_iter().map(|line| line.to_string());
    serve(stream::iter(lines), &mut output, &MockTools, Duration::from_secs(3600)).await;
    let answers = serde_json::Deserializer::from_slice(&output).into_iter().map(Result::unwrap);
    let mut answers: Vec<Value> = answers.collect();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    answers
}

fn call(id: u32, name: &str) -> Value {
    json!({ "id": id, "method": "tools/call", "params": { "name": name, "arguments": { "a": 1 } } })
}

#[tokio::test]
async fn tools_are_listed_and_called() {
    let answers = answers([
        json!({ "id": 0, "method": "initialize", "params": { "protocolVersion": "2025-03-26" } }),
        json!({ "method": "notifications/initialized" }),
        json!({ "id": 1, "method": "tools/list" }),
        call(2, "echo"),
        call(3, "fail"),
        json!({ "id": 4, "method": "resources/list" }),
    ])
    .await;
    assert_eq!(answers[0]["result"]["protocolVersion"], "2025-03-26");
    assert_eq!(answers[1]["result"]["tools"][0]["name"], "echo");
    assert_eq!(answers[2]["result"]["content"][0]["text"], r#"{"a":1}"#);
    assert_eq!(answers[3]["result"]["isError"], true);
    assert_eq!(answers[4]["error"]["code"], -32601);
}

#[tokio::test]
async fn a_waiting_call_holds_up_no_other_and_can_be_cancelled() {
    let cancel = json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } });
    let answers = answers([call(1, "hang"), call(2, "echo"), cancel]).await;
    assert_eq!(answers.iter().map(|answer| &answer["id"]).collect::<Vec<_>>(), [2]);
}

#[tokio::test]
async fn malformed_messages_are_refused_one_by_one() {
    let odd = r#"{"id":1,"method":"tools/call","params":7}"#;
    let answers = answers(["[1]", "{", "", odd, r#"{"id":2,"method":"ping"}"#]).await;
    assert_eq!(answers[0]["error"]["code"], -32700);
    assert_eq!(answers[2]["result"]["isError"], true);
    assert_eq!(answers[3]["result"], json!({}));
}

#[tokio::test]
async fn a_waiting_call_shows_progress_while_other_messages_keep_coming() {
    let mut waiting = call(1, "hang");
    waiting["params"]["_meta"] = json!({ "progressToken": "slow" });
    let chatter = stream::iter(0..2000).then(|_| async {
        tokio::time::sleep(Duration::from_millis(1)).await;
        json!({ "method": "notifications/initialized" })
    });
    let ping = json!({ "id": 2, "method": "ping" });
    let lines = stream::iter([waiting]).chain(chatter).chain(stream::iter([ping]));
    let lines = Box::pin(lines.map(|message| message.to_string()));
    let (to_box, output) = tokio::io::duplex(4096);
    let mut output = BufReader::new(output).lines();
    tokio::select! {
        () = serve(lines, to_box, &MockTools, Duration::from_millis(100)) => panic!("a call is open"),
        first = output.next_line() => assert!(first.unwrap().unwrap().contains("slow")),
    }
}
