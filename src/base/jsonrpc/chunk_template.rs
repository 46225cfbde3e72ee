//! A fast path for streamed chunks, which differ only in their text. A line skips the strict parser
//! if it equals the last parsed chunk apart from that text, and the text has no escapes.

use std::borrow::Cow;
use std::ops::Range;

use super::outline::Chunk;
use super::{Kind, Line, Malformed, Message};

const MAX_BYTES: usize = 1024;

#[derive(Debug, Default)]
pub struct ChunkTemplate {
    /// The last chunk's line, without its text.
    line: Vec<u8>,
    offsets: Option<Offsets>,
}

/// Where the message's fields are in `ChunkTemplate::line`.
#[derive(Debug)]
struct Offsets {
    text: usize,
    weight: usize,
    method: Range<usize>,
    /// Includes the quotes.
    session: Range<usize>,
    kind: Range<usize>,
    content_type: Range<usize>,
    message: Option<Range<usize>>,
}

impl ChunkTemplate {
    /// Returns the same as `Message::from_line`.
    pub fn read<'a>(&mut self, line: &'a mut Line) -> Result<Message<'a>, Malformed> {
        if matches!(line, Line::Complete(bytes) if self.is_match(bytes)) {
            return Ok(self.read_matching(line).expect("the line matches"));
        }
        Message::from_line(line).inspect(|message| _ = self.learn_from(message))
    }

    fn is_match(&self, line: &[u8]) -> bool {
        let Some((head, tail)) = self.offsets.as_ref().map(|at| self.line.split_at(at.text)) else {
            return false;
        };
        let is_plain = |byte: &u8| *byte >= b' ' && *byte != b'"' && *byte != b'\\';
        let text = line.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail));
        text.is_some_and(|text| text.iter().all(is_plain) && str::from_utf8(text).is_ok())
    }

    fn read_matching<'a>(&self, line: &'a Line) -> Option<Message<'a>> {
        let (Line::Complete(line), Some(at)) = (line, &self.offsets) else { return None };
        let (line, length) = (str::from_utf8(line).ok()?, line.len() - self.line.len());
        let field = |range: &Range<usize>| {
            let shift = if range.start > at.text { length } else { 0 };
            &line[range.start + shift..range.end + shift]
        };
        let session_text = field(&at.session);
        Some(Message {
            text: line,
            kind: Kind::Notification(field(&at.method).into()),
            session: Some(session_text[1..session_text.len() - 1].into()),
            chunk: Chunk {
                kind: Some(field(&at.kind).into()),
                message: at.message.as_ref().map(|range| field(range).into()),
                content_type: Some(field(&at.content_type).into()),
                text: Some(line[at.text..at.text + length].into()),
            },
            weight: at.weight + length,
            id_text: None,
            session_text: Some(session_text),
        })
    }

    /// Makes `message` the template, if it is a chunk. If a field has an escape, its decoded text
    /// is not a slice of the line, and the old template stays.
    fn learn_from(&mut self, message: &Message) -> Option<()> {
        let range_of = |part: &str| {
            let start = part.as_ptr().addr() - message.text.as_ptr().addr();
            start..start + part.len()
        };
        let in_line = |field: &Cow<str>| matches!(field, Cow::Borrowed(_)).then(|| range_of(field));
        let (Kind::Notification(method), chunk) = (&message.kind, &message.chunk) else {
            return None;
        };
        let text = in_line(chunk.text.as_ref()?)?;
        let without_text = |range: Range<usize>| match range.start > text.start {
            true => range.start - text.len()..range.end - text.len(),
            false => range,
        };
        let offset_of = |field| in_line(field).map(without_text);
        in_line(message.session.as_ref()?)
            .filter(|_| message.text.len() - text.len() <= MAX_BYTES)?;
        self.offsets = Some(Offsets {
            text: text.start,
            weight: message.weight - text.len(),
            method: offset_of(method)?,
            session: without_text(range_of(message.session_text?)),
            kind: offset_of(chunk.kind.as_ref()?)?,
            content_type: offset_of(chunk.content_type.as_ref()?)?,
            message: match &chunk.message {
                Some(id) => Some(offset_of(id)?),
                None => None,
            },
        });
        self.line.clear();
        self.line.extend_from_slice(&message.text.as_bytes()[..text.start]);
        self.line.extend_from_slice(&message.text.as_bytes()[text.end..]);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const SHAPES: [&str; 4] = [
        r#"{"jsonrpc":"2.0","method":"m","params":{"sessionId":"s","update":{"sessionUpdate":"k","content":{"type":"text","text":"@"}}}}"#,
        r#"{"params":{"update":{"content":{"text":"@","type":""},"messageId":"é","sessionUpdate":"k"},"sessionId":""},"method":"m","jsonrpc":"2.0"}"#,
        r#"{"jsonrpc":"2.0","method":"m","params":{"sessionId":"\u0073","update":{"sessionUpdate":"k","content":{"type":"text","text":"@"}}}}"#,
        r#"{"jsonrpc":"2.0","id":1,"method":"m","params":{"sessionId":"s","update":{"sessionUpdate":"k","content":{"type":"text","text":"@"}}}}"#,
    ];
    const PIECES: [&[u8]; 10] = [
        b"a",
        b" b",
        "ß".as_bytes(),
        b"\\n",
        b"\\",
        b"\"",
        b"\",\"text\":\"",
        b"\r",
        b"\xff",
        b"\\ud800",
    ];

    proptest! {
        #![proptest_config(seeded(2000))]
        #[test]
        fn it_reads_every_line_as_the_strict_pass_does(
            lines in prop::collection::vec((0..SHAPES.len(), prop::collection::vec(prop_oneof![4 => 0..3usize, 1 => 3..PIECES.len()], 0..4)), 1..8),
        ) {
            let mut template = ChunkTemplate::default();
            for (shape, pieces) in lines {
                let (head, tail) = SHAPES[shape].split_once('@').unwrap();
                let text: Vec<u8> = pieces.iter().flat_map(|piece| PIECES[*piece]).copied().collect();
                let bytes = [head.as_bytes(), &text, tail.as_bytes()].concat();
                crate::testing::oracles::wire::template_agrees_with_parser(&mut template, &bytes);
                let is_plain = shape < 2 && pieces.iter().all(|piece| *piece < 3);
                prop_assert!(!is_plain || template.is_match(&bytes));
            }
        }
    }
}
