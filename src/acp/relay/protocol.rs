//! Applies the allow-lists of `protocol.toml`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

pub(super) static PROTOCOL: LazyLock<Protocol> =
    LazyLock::new(|| toml::from_str(include_str!("protocol.toml")).expect("the lists are valid"));

#[derive(Deserialize)]
pub(super) struct Protocol {
    pub agent_capabilities: AllowList,
    pub editor_capabilities: AllowList,
    pub editor_methods: AllowList,
    pub agent_notifications: AllowList,
}

#[derive(Deserialize)]
pub(super) struct AllowList {
    pass: BTreeSet<String>,
}

impl AllowList {
    pub fn passes_method(&self, method: &str) -> bool {
        method.starts_with('_') || self.pass.contains(method)
    }

    /// Takes each capability that is not listed out of the field `key` of an `initialize` message.
    pub fn cut_down(&self, message: &mut Value, key: &str) {
        if let Some(field) = message.get_mut(key) {
            self.retain_below(field, key);
        }
    }

    fn retain_below(&self, value: &mut Value, path: &str) {
        let Some(fields) = value.as_object_mut() else { return };
        fields.retain(|key, field| {
            let path = format!("{path}.{key}");
            let leads_on = |listed: &String| {
                listed.strip_prefix(&path).is_some_and(|rest| rest.starts_with('.'))
            };
            let passes =
                self.pass.contains(&path) || field.is_object() && self.pass.iter().any(leads_on);
            if passes {
                self.retain_below(field, &path);
            }
            passes && !key.contains('.')
        });
    }
}
