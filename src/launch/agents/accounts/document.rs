//! Finds the tokens in a login file of any agent, and makes the copy with placeholders that a box
//! gets. It goes by the fields' names and values, so it needs no description of the format.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::tokens::{SMALLEST_IN_MILLISECONDS, claims_of, time_of};
use crate::base::config::{Login, digest};
use crate::launch::agents::spec::PLACEHOLDER;

/// A word of this length that is nothing else is taken for a token.
const MIN_OPAQUE_BYTES: usize = 24;
const SECRET_WORDS: [&str; 7] =
    ["token", "key", "secret", "passw", "cookie", "credential", "session"];

pub struct Document<'a> {
    pub value: Value,
    login: &'a Login,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Access,
    Refresh,
    Identity,
    Other,
}

#[derive(Clone)]
pub struct Token {
    pointer: String,
    pub value: String,
    pub role: Role,
}

/// The roles that an issuer's answer renews, by their names there.
const ISSUED: [(&str, Role); 3] = [
    ("access_token", Role::Access),
    ("refresh_token", Role::Refresh),
    ("id_token", Role::Identity),
];

impl<'a> Document<'a> {
    /// The file must be JSON, or one word.
    pub fn parse(contents: &[u8], login: &'a Login) -> Option<Self> {
        let text = str::from_utf8(contents).ok()?.trim_start_matches('\u{feff}').trim();
        let value = match serde_json::from_str(text) {
            Ok(value @ (Value::Object(_) | Value::Array(_))) => value,
            _ if text.is_empty() || text.contains(char::is_whitespace) => return None,
            _ => text.into(),
        };
        Some(Self { value, login })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned).into_bytes()
    }

    pub fn tokens(&self) -> Vec<Token> {
        let token = |(pointer, value): (String, &Value)| {
            let value = value.as_str()?;
            Some(Token { role: self.role(&pointer, value)?, value: value.into(), pointer })
        };
        leaves(&self.value, String::new()).into_iter().filter_map(token).collect()
    }

    pub fn with_placeholders(&self) -> Self {
        let mut value = self.value.clone();
        for token in self.tokens() {
            set(&mut value, &token.pointer, token.placeholder().into());
        }
        Self { value, login: self.login }
    }

    /// Takes from `stored` each top-level entry that still has a placeholder.
    pub fn restore_from(&mut self, stored: &Self) {
        for (name, entry) in self.value.as_object_mut().into_iter().flatten() {
            if entry.to_string().contains(PLACEHOLDER) {
                *entry = stored.value[name].clone();
            }
        }
    }

    /// The token that a placeholder stands for now, even if that was made for an earlier one.
    pub fn token_for(&self, placeholder: &str) -> Option<Token> {
        self.tokens().into_iter().find(|token| placeholder.contains(&token.label()))
    }

    /// The token with this role in the same login as `token`.
    pub fn beside(&self, token: &Token, role: Role) -> Option<Token> {
        let is_meant = |it: &Token| it.role == role && self.belong_together(token, &it.pointer);
        self.tokens().into_iter().find(is_meant)
    }

    /// Stores an issuer's answer to a refresh with `token`.
    pub fn renew(&mut self, token: &Token, answer: &Value, now: Timestamp) {
        let lifetime = answer["expires_in"].as_f64();
        let lifetime = lifetime.and_then(|it| SignedDuration::try_from_secs_f64(it).ok());
        if let Some(end) = lifetime.and_then(|it| now.checked_add(it).ok())
            && let Some((pointer, old)) = self.expiry(token)
        {
            let new = match old.as_f64() {
                None => json!(end),
                Some(old) if (1e9..SMALLEST_IN_MILLISECONDS as f64).contains(&old) => {
                    json!(end.as_second())
                }
                Some(_) => json!(end.as_millisecond()),
            };
            set(&mut self.value, &pointer, new);
        }
        for (name, role) in ISSUED {
            if let (Some(old), Some(new)) = (self.beside(token, role), answer[name].as_str()) {
                set(&mut self.value, &old.pointer, new.into());
            }
        }
    }

    /// How long the access token beside `token` still lasts, in seconds.
    pub fn lifetime(&self, token: &Token, now: Timestamp) -> Option<i64> {
        let in_claims = || time_of(&claims_of(&self.beside(token, Role::Access)?.value)?["exp"]);
        let end = self.expiry(token).and_then(|(_, end)| time_of(end)).or_else(in_claims)?;
        Some(now.duration_until(end).as_secs())
    }

    /// What the box gets in place of an issuer's answer.
    pub fn answer(&self, token: &Token, lifetime: Option<i64>) -> Value {
        let mut answer = json!({ "token_type": "Bearer" });
        for (name, role) in ISSUED {
            if let Some(token) = self.beside(token, role) {
                answer[name] = token.placeholder().into();
            }
        }
        if let Some(seconds) = lifetime {
            // At least 1, because some clients read 0 as "no expiry given".
            answer["expires_in"] = seconds.max(1).into();
        }
        answer
    }

    fn expiry(&self, token: &Token) -> Option<(String, &Value)> {
        leaves(&self.value, String::new()).into_iter().find(|(pointer, value)| {
            let name = name_of(pointer);
            let is_named = name.starts_with("expir") && name != "expiresin";
            (is_named || self.login.expires_at.as_ref() == Some(pointer))
                && self.belong_together(token, pointer)
                && time_of(value).is_some()
        })
    }

    fn belong_together(&self, token: &Token, pointer: &String) -> bool {
        let Login { access_token, refresh_token, expires_at, .. } = self.login;
        let is_given = |pointer| {
            [access_token, refresh_token, expires_at].iter().any(|it| it.as_ref() == Some(pointer))
        };
        let parent = |pointer: &'_ str| pointer.rfind('/').map(|end| pointer[..end].to_owned());
        parent(&token.pointer) == parent(pointer) || is_given(&token.pointer) && is_given(pointer)
    }

    /// `None` for a text that is no secret.
    fn role(&self, pointer: &String, text: &str) -> Option<Role> {
        let name = name_of(pointer);
        let is_plain = uuid::Uuid::try_parse(text).is_ok()
            || text.contains(['@', ' '])
            || text.starts_with("https://")
            || name.ends_with("id");
        Some(match name.as_str() {
            _ if text.is_empty() || text.parse::<Timestamp>().is_ok() => return None,
            _ if self.login.access_token.as_ref() == Some(pointer) => Role::Access,
            _ if self.login.refresh_token.as_ref() == Some(pointer) => Role::Refresh,
            "" | "access" | "accesstoken" | "key" | "token" => Role::Access,
            "refresh" | "refreshtoken" => Role::Refresh,
            "idtoken" => Role::Identity,
            _ if ["type", "url", "uri", "endpoint"].iter().any(|it| name.ends_with(it)) => {
                return None;
            }
            _ if SECRET_WORDS.iter().any(|word| name.contains(word)) => Role::Other,
            _ if text.len() >= MIN_OPAQUE_BYTES && !is_plain => Role::Other,
            _ => return None,
        })
    }
}

impl Token {
    /// The top-level key that holds it, which names the provider where a file has several.
    pub fn entry(&self) -> String {
        self.pointer.split('/').nth(1).unwrap_or_default().replace("~1", "/").replace("~0", "~")
    }

    /// Agents read a JWT's claims, so a placeholder keeps those. Without the signature they open
    /// nothing. The end changes with the token, which tells whether an agent is behind.
    pub fn placeholder(&self) -> String {
        let unsigned = claims_of(&self.value).and_then(|_| self.value.rsplit_once('.'));
        let start = unsigned.map(|(start, _)| format!("{start}.")).unwrap_or_default();
        format!("{start}{}{}", self.label(), &digest(self.value.as_bytes())[..8])
    }

    fn label(&self) -> String {
        format!("{PLACEHOLDER}-{}-", &digest(self.pointer.as_bytes())[..14])
    }
}

/// The last key of a pointer, in lower-case letters and digits alone.
fn name_of(pointer: &str) -> String {
    let last = pointer.rsplit('/').next().unwrap_or_default();
    last.replace(|it: char| !it.is_ascii_alphanumeric(), "").to_ascii_lowercase()
}

fn leaves(value: &Value, pointer: String) -> Vec<(String, &Value)> {
    let below = |key: &str| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
    match value {
        Value::Object(all) => all.iter().flat_map(|(key, it)| leaves(it, below(key))).collect(),
        Value::Array(all) => (0..)
            .zip(all)
            .flat_map(|(at, it): (u32, _)| leaves(it, below(&at.to_string())))
            .collect(),
        _ => vec![(pointer, value)],
    }
}

fn set(document: &mut Value, pointer: &str, value: Value) {
    if let Some(place) = document.pointer_mut(pointer) {
        *place = value;
    }
}
