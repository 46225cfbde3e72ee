//! The top level of a JSON object with everything nested left out.
//!
//! A message that is too large, too deep or ambiguous must still be answered under its own id,
//! wherever in the line that id stands.

const MAX_BYTES: usize = 4096;
const MAX_STRING_BYTES: usize = 512;

#[derive(Debug, Default)]
pub struct Skeleton {
    text: Vec<u8>,
    depth: usize,
    string: Option<InString>,
}

#[derive(Debug)]
struct InString {
    start: usize,
    after_backslash: bool,
    is_cut: bool,
}

impl Skeleton {
    pub fn of(line: &[u8]) -> Self {
        let mut skeleton = Self::default();
        skeleton.feed(line);
        skeleton
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let is_kept = match (&mut self.string, byte) {
                (Some(string), b'"') if !string.after_backslash => {
                    self.string = None;
                    self.depth <= 1
                }
                (Some(string), _) => {
                    string.after_backslash = byte == b'\\' && !string.after_backslash;
                    if self.text.len().saturating_sub(string.start) > MAX_STRING_BYTES {
                        self.text.truncate(string.start);
                        string.is_cut = true;
                    }
                    self.depth <= 1 && !string.is_cut
                }
                (None, b'"') => {
                    let start = self.text.len() + 1;
                    self.string = Some(InString { start, after_backslash: false, is_cut: false });
                    self.depth <= 1
                }
                (None, b'{' | b'[') => {
                    self.depth += 1;
                    self.depth <= 2
                }
                (None, b'}' | b']') => {
                    self.depth = self.depth.saturating_sub(1);
                    self.depth <= 1
                }
                (None, _) => self.depth <= 1 && !byte.is_ascii_whitespace(),
            };
            if is_kept && self.text.len() < MAX_BYTES {
                self.text.push(byte);
            }
        }
    }
}
