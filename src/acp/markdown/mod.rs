//! Keeps an editor from fetching anything when it renders text from the box as Markdown.
//!
//! `inline` finds the last character at which an image or a tag with a value can still be
//! stopped, and a backslash goes before it, which a renderer does not show in prose. `blocks`
//! knows when that character is certainly inside a code block, where it is left alone.
//! Every prefix of the output is safe, since Zed reveals a chunk a few characters at a time.

mod blocks;
mod inline;
mod line;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use blocks::BlockStates;
use inline::Inline;

/// One stream of chunks that the editor concatenates and re-renders after each one.
#[derive(Default)]
pub struct ImageScreen {
    states: BlockStates,
    inline: Inline,
    previous: Option<char>,
    at_boundary: bool,
}

impl ImageScreen {
    /// The text to send in place of this chunk. Nothing is held back.
    pub fn screen<'a>(&mut self, chunk: &'a str) -> Cow<'a, str> {
        let mut output = String::new();
        let (mut copied, mut rest) = (0, chunk);
        loop {
            if self.is_in_plain_text() {
                rest = rest.trim_start_matches(inline::is_inert);
            }
            let Some(original) = rest.chars().next() else { break };
            let (at, sent) = (chunk.len() - rest.len(), self.replace(original, rest));
            rest = &rest[original.len_utf8()..];
            if sent != [None, None, Some(original)] {
                output.push_str(&chunk[copied..at]);
                output.extend(sent.into_iter().flatten());
                copied = at + original.len_utf8();
            }
        }
        if copied == 0 { Cow::Borrowed(chunk) } else { Cow::Owned(output + &chunk[copied..]) }
    }

    /// Marks a point at which the editor may begin a new document. The output is safe either way.
    pub fn maybe_new_document(&mut self) {
        self.states.add_new_document();
        self.inline.maybe_new_document();
        self.at_boundary = self.previous.is_some_and(|previous| previous != '\n');
    }

    /// Whether plain words can be skipped, as they would change no state. Most streamed text can.
    fn is_in_plain_text(&self) -> bool {
        !self.at_boundary && self.inline.is_idle() && self.states.all_in_text()
    }

    /// The output for one character: perhaps a line break, perhaps an escape, then the character.
    fn replace(&mut self, original: char, rest_of_chunk: &str) -> [Option<char>; 3] {
        // Parsers disagree on whether these are white space.
        let next = match original {
            '\u{b}' | '\u{c}' => ' ',
            '\u{feff}' if self.inline.in_margin() => return [None; 3],
            other => other,
        };
        // Parsers also disagree on whether a lone carriage return ends a line.
        let lone_return = self.previous == Some('\r') && next != '\n';
        // A fence on a line of its own opens a block whether or not a new document began.
        let fence_at_boundary = self.at_boundary && may_begin_with_fence(rest_of_chunk);
        let line_break = (lone_return || fence_at_boundary).then(|| self.send('\n'));
        let escape = self.escape_before(next).filter(|_| !self.states.all_in_code());
        [line_break, escape.map(|escape| self.send(escape)), Some(self.send(next))]
    }

    fn escape_before(&self, next: char) -> Option<char> {
        // Right after a tab, pulldown-cmark takes `>` as a quote's marker however far it is indented.
        if next == '>' && self.previous == Some('\t') && self.inline.in_margin() {
            return Some(' ');
        }
        self.inline.must_escape(next).then_some('\\')
    }

    fn send(&mut self, sent: char) -> char {
        self.previous = Some(sent);
        self.at_boundary = false;
        self.inline.push(sent);
        match sent {
            '\r' => {}
            '\n' => {
                if self.states.all_in_code() {
                    self.inline = Inline::default();
                }
                self.states.end_line();
            }
            _ => self.states.push(sent),
        }
        sent
    }
}

fn may_begin_with_fence(text: &str) -> bool {
    [b'`', b'~'].iter().any(|&marker| text.bytes().take(3).all(|byte| byte == marker))
}

/// Screens a complete text that is rendered as a document of its own.
pub fn without_images(text: &str) -> Cow<'_, str> {
    ImageScreen::default().screen(text)
}
