//! A prompter for a box that has no user interface.

use futures_util::future::LocalBoxFuture;

use super::Prompter;
use crate::gate::{Answer, Asker, Question};

/// Gives the same answer to every question, and drops notices.
pub struct FixedAnswer(pub Answer);

impl Asker for FixedAnswer {
    fn ask(&self, _: Question) -> LocalBoxFuture<'_, Answer> {
        Box::pin(async { self.0 })
    }

    fn tell(&self, _: String) {}
}

impl Prompter for FixedAnswer {
    fn session(&self) -> Option<String> {
        None
    }
}
