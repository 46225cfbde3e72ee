//! Text with `{name}` or `{outer.inner}` in it. `{{` and `}}` stand for braces.
//!
//! A substituted value is never scanned again, so it cannot bring a placeholder of its own.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Template(Vec<Part>);

#[derive(Debug, Clone, PartialEq)]
enum Part {
    Text(String),
    Name(String),
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (mut parts, mut rest) = (Vec::new(), text.as_str());
        while let Some(start) = rest.find(['{', '}']) {
            let (before, from) = rest.split_at(start);
            parts.push(Part::Text(before.into()));
            let is_name = |(name, _): &(&str, &str)| {
                let name = name.strip_suffix('*').unwrap_or(name);
                !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
            };
            rest = if from.starts_with("{{") || from.starts_with("}}") {
                parts.push(Part::Text(from[..1].into()));
                &from[2..]
            } else if let Some((name, after)) =
                from.strip_prefix('{').and_then(|open| open.split_once('}')).filter(is_name)
            {
                parts.push(Part::Name(name.into()));
                after
            } else {
                return Err(format!("{text:?} has a stray brace; write {{name}}, or double it"));
            };
        }
        parts.push(Part::Text(rest.into()));
        parts.retain(|part| *part != Part::Text(String::new()));
        Ok(Self(parts))
    }
}

impl Template {
    /// The outermost name of each placeholder.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Name(name) => name.split(['.', '*']).next(),
            Part::Text(_) => None,
        })
    }

    /// `None` if a value is missing.
    pub fn fill(&self, values: &Value) -> Option<String> {
        self.0.iter().map(|part| part.fill(values)).collect()
    }

    /// A placeholder whose value is missing becomes empty text.
    pub fn fill_or_blank(&self, values: &Value) -> String {
        self.0.iter().filter_map(|part| part.fill(values)).collect()
    }

    /// A placeholder that stands alone keeps its value's type.
    pub fn value(&self, values: &Value) -> Option<Value> {
        match self.0.as_slice() {
            [Part::Name(name)] => find(values, name).cloned(),
            _ => self.fill(values).map(Value::String),
        }
    }

    /// Splits a path at the template's own slashes and those in a `{name*}`, and at no others. The
    /// error is the name of a value that is missing or empty.
    pub fn segments(&self, values: &Value) -> Result<Vec<String>, &str> {
        let mut segments = vec![String::new()];
        for part in &self.0 {
            let (text, has_slashes) = match part {
                Part::Text(text) => (text.clone(), true),
                Part::Name(name) => {
                    let value = part.fill(values).filter(|value| !value.is_empty());
                    (value.ok_or(name.as_str())?, name.ends_with('*'))
                }
            };
            let mut pieces = text.split(|c| has_slashes && c == '/');
            if let Some(last) = segments.last_mut() {
                last.extend(pieces.next());
            }
            segments.extend(pieces.map(str::to_owned));
        }
        Ok(segments.split_off(usize::from(segments[0].is_empty())))
    }
}

impl Part {
    fn fill(&self, values: &Value) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.clone()),
            Self::Name(name) => find(values, name).filter(|value| !value.is_null()).map(as_text),
        }
    }
}

pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The value at a dotted path. The empty path is the value itself.
pub fn find<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let mut keys = path.trim_end_matches('*').split('.').filter(|key| !key.is_empty());
    keys.try_fold(value, |value, key| match value {
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        _ => value.get(key),
    })
}

/// Only the fields at these dotted paths, of a value or of each item of a list.
pub fn pick(value: &Value, paths: &[&str]) -> Value {
    match value {
        _ if paths.is_empty() || paths.contains(&"") => value.clone(),
        Value::Array(items) => items.iter().map(|item| pick(item, paths)).collect(),
        Value::Object(fields) => {
            let picked = fields.iter().filter_map(|(key, field)| {
                let split = paths.iter().map(|path| path.split_once('.').unwrap_or((path, "")));
                let inner: Vec<_> =
                    split.filter(|(first, _)| first == key).map(|(_, rest)| rest).collect();
                (!inner.is_empty()).then(|| (key.clone(), pick(field, &inner)))
            });
            Value::Object(picked.collect())
        }
        _ => value.clone(),
    }
}

/// JSON in which every string is a template.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "Value", inline)]
pub enum JsonTemplate {
    Fixed(Value),
    Text(Template),
    List(Vec<JsonTemplate>),
    Object(Vec<(String, JsonTemplate)>),
}

impl TryFrom<Value> for JsonTemplate {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let field = |(key, value): (String, Value)| Ok((key, value.try_into()?));
        Ok(match value {
            Value::String(text) => Self::Text(text.try_into()?),
            Value::Array(items) => {
                Self::List(items.into_iter().map(Self::try_from).collect::<Result<_, _>>()?)
            }
            Value::Object(fields) => {
                Self::Object(fields.into_iter().map(field).collect::<Result<_, String>>()?)
            }
            other => Self::Fixed(other),
        })
    }
}

impl JsonTemplate {
    /// A field or item whose placeholder has no value is left out.
    pub fn fill(&self, values: &Value) -> Option<Value> {
        let field = |(key, inner): &(String, Self)| Some((key.clone(), inner.fill(values)?));
        match self {
            Self::Fixed(value) => Some(value.clone()),
            Self::Text(template) => template.value(values),
            Self::List(items) => Some(items.iter().filter_map(|item| item.fill(values)).collect()),
            Self::Object(fields) => Some(Value::Object(fields.iter().filter_map(field).collect())),
        }
    }

    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Fixed(_) => Vec::new(),
            Self::Text(template) => vec![template],
            Self::List(items) => items.iter().flat_map(Self::templates).collect(),
            Self::Object(fields) => {
                fields.iter().flat_map(|(_, inner)| inner.templates()).collect()
            }
        }
    }
}
