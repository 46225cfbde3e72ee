//! Reads the tokens in an agent's login file. The file is untrusted, since a box may have written
//! it.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::config::Login;

/// Times from here up are taken as milliseconds. This is the year 5138 in seconds, and 1973 in
/// milliseconds.
pub const SMALLEST_IN_MILLISECONDS: i64 = 100_000_000_000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    pub access: Option<String>,
    pub refresh: Option<String>,
    pub expires_at: Option<Timestamp>,
    pub scopes: Vec<String>,
}

/// A parsed login file. One that is not JSON counts as empty.
pub struct LoginFile(Value);

impl LoginFile {
    pub fn new(contents: &[u8]) -> Self {
        Self(serde_json::from_slice(contents).unwrap_or_default())
    }

    pub fn text(&self, pointer: Option<&String>) -> Option<String> {
        self.at(pointer)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
    }

    pub fn tokens(&self, login: &Login) -> Tokens {
        let end = self.at(login.expires_at.as_ref()).and_then(|end| time_of(&end));
        let scopes = self.at(login.scopes.as_ref()).unwrap_or_default();
        Tokens {
            access: self.text(login.access_token.as_ref()),
            refresh: self.text(login.refresh_token.as_ref()),
            expires_at: end,
            scopes: serde_json::from_value(scopes).unwrap_or_default(),
        }
    }

    /// Follows a JSON pointer, which may continue into the claims of a JWT.
    fn at(&self, pointer: Option<&String>) -> Option<Value> {
        let pointer = pointer?;
        self.0.pointer(pointer).cloned().or_else(|| {
            pointer.match_indices('/').find_map(|(split, _)| {
                let claims = claims_of(self.0.pointer(&pointer[..split])?.as_str()?)?;
                claims.pointer(&pointer[split..]).cloned()
            })
        })
    }
}

/// The claims, if the token is a JWT.
pub fn claims_of(token: &str) -> Option<Value> {
    let [_, claims, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok().filter(Value::is_object)
}

/// Reads seconds or milliseconds since 1970, or a date.
pub fn time_of(value: &Value) -> Option<Timestamp> {
    match value.as_f64().map(|number| number as i64) {
        Some(number @ SMALLEST_IN_MILLISECONDS..) => Timestamp::from_millisecond(number).ok(),
        Some(number) => Timestamp::from_second(number).ok(),
        None => value.as_str()?.parse().ok(),
    }
}

impl Tokens {
    pub fn expire_by(&self, time: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| end <= time)
    }

    /// Whether the access token has expired and cannot be refreshed, so the user must sign in
    /// again.
    pub fn have_expired(&self) -> bool {
        self.refresh.is_none() && self.expire_by(Timestamp::now())
    }
}
