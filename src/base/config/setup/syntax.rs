//! Reads the agents' settings files into one kind of tree. No error quotes a file, which may hold keys.

use std::path::Path;

use jsonc_parser::ast;
use serde_json::{Value, json};

pub fn parse(path: &Path, text: &str) -> Result<Value, String> {
    let line_at = |offset: usize| text.bytes().take(offset).filter(|it| *it == b'\n').count() + 1;
    let value = match path.extension().and_then(|it| it.to_str()) {
        Some("toml") => toml::from_str(text).map_err(|error| {
            format!("line {} is not valid TOML", line_at(error.span().map_or(0, |it| it.start)))
        })?,
        Some("rules") => super::prefix_rules::read(text),
        _ => json_with_comments(text)
            .map_err(|offset| format!("line {} is not valid JSON", line_at(offset)))?,
    };
    if value.is_object() { Ok(value) } else { Err("it is not a table of settings".into()) }
}

/// The error is the offset of the mistake.
pub(super) fn json_with_comments(text: &str) -> Result<Value, usize> {
    fn convert(value: ast::Value) -> Value {
        match value {
            ast::Value::StringLit(it) => it.value.into(),
            ast::Value::NumberLit(it) => it.value.parse().unwrap_or_default(),
            ast::Value::BooleanLit(it) => it.value.into(),
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::Array(it) => it.elements.into_iter().map(convert).collect(),
            ast::Value::Object(it) => {
                let members = it.properties.into_iter();
                members.map(|it| (it.name.into_string(), convert(it.value))).collect()
            }
        }
    }
    serde_json::from_str(text).or_else(|_| {
        let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
        Ok(parsed.map_err(|error| error.range().start)?.value.map_or(json!({}), convert))
    })
}

/// Lays `upper` over `lower`. Tables merge, lists are joined, and other values are replaced.
pub fn merge(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (Value::Object(lower), Value::Object(upper)) => {
            for (key, value) in upper {
                merge(lower.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(lower), Value::Array(mut upper)) => {
            upper.retain(|item| !lower.contains(item));
            lower.extend(upper);
        }
        (lower, upper) => *lower = upper,
    }
}

/// The strings of a list, or the value itself if it is one.
pub fn strings(value: &Value) -> impl Iterator<Item = &str> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str)
}

pub fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A string as it is, and a number or a boolean as it is written.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
