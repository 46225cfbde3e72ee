//! Compares the framing with a plain split, and the strict parser with serde_json's tree.

use bytes::BytesMut;
use serde_json::{Value, json};
use tokio_util::codec::Decoder;

use crate::base::jsonrpc::{ChunkTemplate, Id, Kind, Line, Lines, Message, Outgoing};

/// The first two bytes are the size of each read and the limit of a line.
pub fn check(input: &[u8]) {
    let [size, limit, stream @ ..] = input else { return };
    let (size, limit) = (usize::from(*size) + 1, usize::from(*limit) * 4);
    let expected: Vec<_> = stream.split_inclusive(|byte| *byte == b'\n').collect();
    let lines = lines(limit, &stream.chunks(size).collect::<Vec<_>>());
    assert_eq!(lines.len(), expected.len());
    let mut template = ChunkTemplate::default();
    for (mut line, sent) in lines.into_iter().zip(expected) {
        let text = sent.trim_ascii_end();
        // On the second read, the line may match the template that the first read made.
        for _ in 0..2 {
            template_agrees_with_parser(&mut template, text);
        }
        match &line {
            Line::Complete(bytes) => {
                assert!(text.len() <= limit);
                assert_eq!(&bytes[..], text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
            }
            Line::Oversized(_) => assert!(sent.len() > limit),
        }
        match Message::from_line(&mut line) {
            Ok(message) => {
                is_read_one_way(&message);
                forwarding_changes_only_the_ids(&message, "\"é\\");
                keeps_its_id_when_oversized(&message, size);
            }
            Err(malformed) => {
                let mut outgoing = Outgoing::default();
                outgoing.respond(&malformed.id.unwrap_or_else(Id::null), Err(malformed.error));
                assert!(only_message(outgoing)["error"]["code"].is_i64());
            }
        }
    }
}

pub fn lines(limit: usize, pieces: &[&[u8]]) -> Vec<Line> {
    let (mut codec, mut buffer, mut lines) = (Lines::new(limit), BytesMut::new(), Vec::new());
    for piece in pieces {
        buffer.extend_from_slice(piece);
        lines.extend(std::iter::from_fn(|| codec.decode(&mut buffer).unwrap()));
    }
    lines.extend(std::iter::from_fn(|| codec.decode_eof(&mut buffer).unwrap()));
    lines
}

pub fn template_agrees_with_parser(template: &mut ChunkTemplate, bytes: &[u8]) {
    let [mut from_template, mut parsed] = [(); 2].map(|()| Line::Complete(bytes.into()));
    let (from_template, parsed) =
        (template.read(&mut from_template), Message::from_line(&mut parsed));
    assert_eq!(format!("{from_template:?}"), format!("{parsed:?}"));
}

pub fn is_read_one_way(message: &Message) {
    let tree: Value = serde_json::from_str(message.text).unwrap();
    assert_eq!(tree["jsonrpc"], "2.0");
    assert_eq!(keys_in_text(message.text), keys_in_tree(&tree), "a key is repeated");
    assert_eq!(message.method(), tree["method"].as_str().unwrap_or_default());
    assert_eq!(id_of(message).is_some(), tree.get("id").is_some());
    assert!(id_of(message).is_none_or(|id| id.is(&tree["id"])));
    let (update, chunk) = (&tree["params"]["update"], &message.chunk);
    for (picked, whole) in [
        (&message.session, &tree["params"]["sessionId"]),
        (&chunk.kind, &update["sessionUpdate"]),
        (&chunk.message, &update["messageId"]),
        (&chunk.content_type, &update["content"]["type"]),
        (&chunk.text, &update["content"]["text"]),
    ] {
        assert_eq!(picked.as_deref(), whole.as_str());
    }
}

pub fn forwarding_changes_only_the_ids(message: &Message, session: &str) {
    let (mut outgoing, mut expected) = (Outgoing::default(), message.value());
    outgoing.forward(message, Some(&Id::from(7)), Some(session));
    if let Some(id) = expected.get_mut("id") {
        *id = json!(7);
    }
    if message.session.is_some() {
        expected["params"]["sessionId"] = json!(session);
    }
    assert_eq!(only_message(outgoing), expected);
}

pub fn keeps_its_id_when_oversized(message: &Message, size: usize) {
    let stream = format!("{}\n{{}}\n", message.text);
    let mut lines = lines(20, &stream.as_bytes().chunks(size).collect::<Vec<_>>());
    assert_eq!(lines.len(), 2);
    let malformed = Message::from_line(&mut lines[0]).unwrap_err();
    assert_eq!(malformed.id.as_ref(), id_of(message));
    assert_eq!(malformed.is_response, matches!(message.kind, Kind::Success(_) | Kind::Failure(_)));
}

fn id_of<'a>(message: &'a Message) -> Option<&'a Id> {
    match &message.kind {
        Kind::Request(id, _) | Kind::Success(id) | Kind::Failure(id) => Some(id),
        Kind::Notification(_) => None,
    }
}

/// Asserts that there is exactly one line, even to a reader that ends lines at a CR.
fn only_message(mut outgoing: Outgoing) -> Value {
    let bytes = outgoing.take(Vec::new());
    assert_eq!(memchr::memchr2(b'\n', b'\r', &bytes), Some(bytes.len() - 1));
    serde_json::from_slice(&bytes).unwrap()
}

fn keys_in_text(json: &str) -> usize {
    let plain = json.replace(r"\\", "").replace("\\\"", "");
    plain.split('"').step_by(2).map(|between_strings| between_strings.matches(':').count()).sum()
}

fn keys_in_tree(tree: &Value) -> usize {
    match tree {
        Value::Object(fields) => fields.len() + fields.values().map(keys_in_tree).sum::<usize>(),
        Value::Array(items) => items.iter().map(keys_in_tree).sum(),
        _ => 0,
    }
}
