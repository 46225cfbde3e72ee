//! A refusal by the gate, in the one format that agents get.

use serde_json::{Value, json};

use crate::base::{quote, text};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Denial {
    pub action: String,
    pub subject: String,
    pub rule: String,
    pub reason: String,
    pub hint: String,
}

impl Denial {
    /// For the user, in Markdown.
    pub fn notice(&self) -> String {
        let subject = quote::code_span(&text::shortened(&self.subject, 200));
        format!("Refused {subject}: {} ({}).", self.reason, self.rule)
    }

    /// For the agent.
    pub fn envelope(&self) -> Value {
        json!({
            "denied": true,
            "action": self.action,
            "subject": self.subject,
            "rule": self.rule,
            "reason": self.reason,
            "hint": self.hint,
        })
    }
}
