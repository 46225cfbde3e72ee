//! A plugin's action as the gate sees it, and how a dialog shows what it will send.

use serde_json::Value;

use super::question::{MAX_LISTED, MAX_SHOWN, quoted};
use crate::base::net::Destination;
use crate::base::quote::code_block;
use crate::base::text;

/// The pattern of a grant for every target of an action.
pub const ANY_TARGET: &str = "*";

#[derive(Debug, Clone, PartialEq)]
pub struct PluginUse {
    /// `PLUGIN:ACTION`.
    pub action: String,
    /// What the action is aimed at, such as a repository, if the plugin says. An "always" answer is
    /// limited to this target.
    pub target: Option<String>,
    pub at: Option<Destination>,
    pub purpose: Purpose,
    pub description: String,
    pub params: Value,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    Reads,
    Writes,
    /// A plugin's probe, or its poll for work. Only commands that the user runs make these.
    Checks,
}

impl PluginUse {
    /// A target that is spelled like the wildcard must not become a grant for everything.
    pub(super) fn always_pattern(&self) -> Option<String> {
        match self.target.as_deref() {
            None => Some(ANY_TARGET.into()),
            Some(ANY_TARGET) => None,
            Some(target) => Some(target.into()),
        }
    }

    pub(super) fn question(&self) -> String {
        let show = |(name, value): &(String, String)| format!("{} {}", label(name), quoted(value));
        let shown: Vec<_> = self.fields().iter().map(show).collect();
        let summary = self.description.split(['\n']).next().unwrap_or_default();
        let summary = summary.split(". ").next().unwrap_or_default().trim_end_matches('.');
        format!(
            "Use {} ({}) to {} {}{}{}?",
            quoted(&self.action),
            quoted(&text::shortened(summary, 120)),
            if self.purpose == Purpose::Writes { "write to" } else { "read from" },
            self.at.as_ref().map_or("its system".into(), |at| quoted(&at.host.to_string())),
            if shown.is_empty() { "" } else { ", with " },
            text::some_of(&shown, MAX_LISTED),
        )
    }

    /// The parameters as Markdown, if there are too many for the dialog's title, or if one is too
    /// long or has several lines.
    pub(super) fn in_full(&self) -> Option<String> {
        let fields = self.fields();
        let is_long = |value: &String| value.contains('\n') || value.len() > MAX_SHOWN / 10;
        let block =
            |(name, value): &(String, String)| format!("{}\n{}", label(name), code_block(value));
        (fields.len() > MAX_LISTED || fields.iter().any(|(_, value)| is_long(value)))
            .then(|| fields.iter().map(block).collect::<Vec<_>>().join("\n"))
    }

    fn fields(&self) -> Vec<(String, String)> {
        let mut fields = Vec::new();
        for (name, value) in self.params.as_object().into_iter().flatten() {
            flatten(name.clone(), value, &mut fields);
        }
        fields
    }
}

/// Quotes a parameter's name unless it is plain, because some schemas let the box choose the names.
fn label(name: &str) -> String {
    let is_plain = name.len() <= 40 && name.chars().all(|c| c.is_ascii_alphanumeric());
    if is_plain { name.into() } else { quoted(name) }
}

fn flatten(name: String, value: &Value, fields: &mut Vec<(String, String)>) {
    let name = text::shortened(&name, 100);
    match value {
        Value::String(text) => fields.push((name, text.clone())),
        Value::Object(inner) if !inner.is_empty() => {
            inner.iter().for_each(|(key, value)| flatten(format!("{name}.{key}"), value, fields));
        }
        Value::Array(items) if !items.is_empty() => {
            (1..).zip(items).for_each(|(nth, item)| flatten(format!("{name} {nth}"), item, fields));
        }
        other => fields.push((name, other.to_string())),
    }
}
