use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::testing::oracles::wire as oracle;
use crate::testing::oracles::wire::lines;
use crate::testing::{any_json, seeded};

fn forwarded(line: &str) -> String {
    let mut outgoing = Outgoing::default();
    outgoing.forward(&Message::from_line(&mut Line::Complete(line.into())).unwrap(), None, None);
    String::from_utf8(outgoing.take(Vec::new())).unwrap()
}

#[test]
fn what_two_parsers_could_read_differently_is_refused() {
    let one = Some("1");
    for (line, code, id) in [
        (r#"{"jsonrpc":"2.0","id":1,"method":"a","params":{"x":{"k":1,"\u006b":2}}}"#, -32600, one),
        (r#"{"jsonrpc":"2.0","id":1,"id":2,"method":"a"}"#, -32600, None),
        (r#"{"jsonrpc":"2.0","id":1,"method":"a","result":1}"#, -32600, one),
        (r#"{"jsonrpc":"2.0","id":1,"method":5,"result":1}"#, -32600, one),
        (
            r#"{"jsonrpc":"2.0","id":1,"result":{"$serde_json::private::RawValue":"1"}}"#,
            -32600,
            one,
        ),
        (r#"{"jsonrpc":"2.0","id":{},"method":"a"}"#, -32600, None),
        (r#"{"jsonrpc":"1.0","id":1,"method":"a"}"#, -32600, one),
        (r#"{"jsonrpc":"2.0","id":1,"method":"a","params":{"sessionId":1}}"#, -32602, one),
        (r#"{"jsonrpc":"2.0","method":"a"} {}"#, -32700, None),
    ] {
        let refusal = Message::parse(line.as_bytes()).unwrap_err();
        assert_eq!((refusal.error.code, refusal.id.as_ref().map(Id::text)), (code, id), "{line}");
    }
}

#[test]
fn a_lone_carriage_return_and_half_a_surrogate_pair_are_repaired() {
    assert_eq!(
        forwarded("{\"jsonrpc\":\"2.0\",\r\"method\":\"a\"}"),
        "{\"jsonrpc\":\"2.0\",\t\"method\":\"a\"}\n"
    );
    assert!(
        forwarded(r#"{"jsonrpc":"2.0","method":"\ud83d \ud83d\ude00 \\ud83d"}"#)
            .contains(r"\ufffd \ud83d\ude00 \\ud83d")
    );
}

#[test]
fn the_limit_is_exact_and_counts_no_line_end() {
    let kept: Vec<_> = lines(4, &[b"abcd\r", b"\nabcde\n", b"ab"])
        .iter()
        .map(|line| matches!(line, Line::Complete(_)))
        .collect();
    assert_eq!(kept, [true, false, true]);
}

#[test]
fn each_kind_of_message_gets_its_envelope() {
    let call = mcp::CallToolParams { name: "a", arguments: &json!({}) };
    let mut outgoing = Outgoing::default();
    outgoing.request(1, mcp::CALL_TOOL, &call);
    outgoing.notify_without_params("n");
    outgoing.respond(&Id::of(&json!("x")), Err(RpcError::internal("no")));
    let expected = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{}}}
{"jsonrpc":"2.0","method":"n"}
{"jsonrpc":"2.0","id":"x","error":{"code":-32603,"message":"no"}}
"#;
    assert_eq!(str::from_utf8(outgoing.bytes()), Ok(expected));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn forwarding_changes_the_two_ids_and_nothing_else(extra in any_json(), session in ".{0,8}", name in ".{0,8}", id_first in any::<bool>()) {
        let mut message = json!({ "jsonrpc": "2.0", "method": "m" });
        for key in if id_first { ["id", "params"] } else { ["params", "id"] } {
            message[key] = if key == "id" { json!("old") } else { json!({ "extra": extra, "sessionId": session }) };
        }
        oracle::forwarding_changes_only_the_ids(&Message::parse(message.to_string().as_bytes()).unwrap(), &name);
    }

    #[test]
    fn an_oversized_line_keeps_its_id_however_it_is_cut(extra in any_json(), size in 1..200_usize) {
        let line = json!({ "jsonrpc": "2.0", "result": [extra, { "id": 1 }], "note": "\\\"".repeat(400), "id": "mine" }).to_string();
        oracle::keeps_its_id_when_oversized(&Message::parse(line.as_bytes()).unwrap(), size);
    }

    #[test]
    fn whatever_is_accepted_is_json(cut in 0..60_usize, noise in r#"[\\u"d8{}\[\],:0a\r]{0,8}"#) {
        let mut text = r#"{"jsonrpc":"2.0","id":1,"method":"abc","params":{"sessionId":"s"}}"#.to_owned();
        text.insert_str(cut, &noise);
        if let Ok(message) = Message::from_line(&mut Line::Complete(text.as_str().into())) {
            oracle::is_read_one_way(&message);
        }
    }
}
