//! Passes a box's stderr on to ours, and keeps its end for error messages.

use std::cell::RefCell;
use std::io::Write;
use std::rc::Rc;

use crate::base::log::Stderr;
use crate::base::text;

const TAIL_BYTES: usize = 2000;

#[derive(Clone, Default)]
pub struct StderrTail(Rc<RefCell<String>>);

impl StderrTail {
    pub fn forward(&self, bytes: &[u8]) {
        let text = text::printable(&String::from_utf8_lossy(bytes));
        _ = Stderr.write_all(text.as_bytes());
        let mut tail = self.0.borrow_mut();
        tail.push_str(&text);
        let excess = tail.floor_char_boundary(tail.len().saturating_sub(TAIL_BYTES));
        tail.drain(..excess);
    }

    pub fn text(&self) -> String {
        self.0.borrow().trim().to_owned()
    }
}
