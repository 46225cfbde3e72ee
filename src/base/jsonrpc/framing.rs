//! Cuts a byte stream into lines. An oversized line is read to its end but not kept.

use bytes::{Buf, BytesMut};
use futures_util::{Stream, StreamExt};
use tokio::io::AsyncRead;
use tokio_util::codec::{Decoder, FramedRead};

use super::skeleton::Skeleton;

pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub enum Line {
    Complete(BytesMut),
    /// Only the top level is kept, so that the error can carry the message's id.
    Oversized(Skeleton),
}

#[derive(Debug)]
pub struct Lines {
    limit: usize,
    /// How much of the buffer is known to hold no line end.
    searched: usize,
    discarding: Option<Skeleton>,
}

/// The lines of `input`, up to the first that is oversized, unreadable or not UTF-8.
pub fn text_lines(input: impl AsyncRead + Unpin) -> impl Stream<Item = String> + Unpin {
    Lines::of(input).scan((), |(), line| {
        std::future::ready(match line {
            Ok(Line::Complete(bytes)) => str::from_utf8(&bytes).ok().map(str::to_owned),
            _ => None,
        })
    })
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self { limit, searched: 0, discarding: None }
    }

    /// The lines of `input`, with the limit for a message.
    pub fn of<R: AsyncRead>(input: R) -> FramedRead<R, Self> {
        FramedRead::new(input, Self::new(MAX_MESSAGE_BYTES))
    }

    /// The next line, if it is short and already in the buffer. Never waits.
    pub fn next_buffered<R>(lines: &mut FramedRead<R, Self>) -> Option<Line> {
        let buffer = lines.read_buffer_mut();
        let end = memchr::memchr(b'\n', &buffer[..buffer.len().min(READ_BYTES)])?;
        let line = buffer.split_to(end + 1);
        Some(lines.decoder_mut().line(line))
    }

    fn line(&mut self, mut bytes: BytesMut) -> Line {
        self.searched = 0;
        bytes.truncate(bytes.trim_ascii_end().len());
        if bytes.len() <= self.limit && self.discarding.is_none() {
            if bytes.starts_with("\u{feff}".as_bytes()) {
                bytes.advance(3);
            }
            return Line::Complete(bytes);
        }
        let mut skeleton = self.discarding.take().unwrap_or_default();
        skeleton.feed(&bytes);
        Line::Oversized(skeleton)
    }
}

impl Decoder for Lines {
    type Item = Line;
    type Error = std::io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> std::io::Result<Option<Line>> {
        if let Some(end) = memchr::memchr(b'\n', &buffer[self.searched..]) {
            let line = buffer.split_to(self.searched + end + 1);
            if line.len() > 16 * READ_BYTES {
                // Copies the rest out, so that the large allocation is freed with the line.
                *buffer = BytesMut::from(&buffer[..]);
            }
            return Ok(Some(self.line(line)));
        }
        // The extra byte allows for the CR of a line that is exactly at the limit.
        if buffer.len() > self.limit + 1 || self.discarding.is_some() {
            self.discarding.get_or_insert_default().feed(buffer);
            *buffer = BytesMut::new();
        }
        self.searched = buffer.len();
        buffer.reserve(READ_BYTES);
        Ok(None)
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> std::io::Result<Option<Line>> {
        let line = self.decode(buffer)?;
        let has_rest = !buffer.is_empty() || self.discarding.is_some();
        Ok(line.or_else(|| has_rest.then(|| self.line(buffer.split()))))
    }
}
