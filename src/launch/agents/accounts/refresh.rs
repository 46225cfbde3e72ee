//! Refreshes a brokered login when its agent asks to. The agent's request names the issuer and the
//! client, so boxgate need know neither. No token of the answer enters the box.

use std::rc::Rc;
use std::time::Duration;

use hyper::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use hyper::{HeaderMap, Request, StatusCode};
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use url::{Url, form_urlencoded};

use super::Vault;
use super::document::{Document, Role};
use crate::base::config::Login;
use crate::base::error::{Context, Error, Result};
use crate::launch::agents::spec::PLACEHOLDER;
use crate::network::{self, Dialer, http};

/// The limit on a refresh's request, and on its answer.
pub const MAX_BYTES: usize = 64 << 10;
/// Every other box of the account may be waiting for this answer.
const TIMEOUT: Duration = Duration::from_secs(30);
/// An agent that is behind gets the newest access token, if that lasts this many seconds more.
const MIN_LIFETIME: i64 = 60;
const MAX_ERROR_CODE_BYTES: usize = 40;

/// An OAuth refresh request that holds a placeholder.
pub struct Refresh {
    fields: Map<String, Value>,
    is_json: bool,
}

impl Refresh {
    /// Reads a form, which OAuth specifies, or JSON, which many clients send.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let in_json = serde_json::from_slice(body).ok();
        let is_json = in_json.is_some();
        let field = |(name, value): (_, _)| (String::from(name), Value::from(value));
        let mut fields: Map<_, _> =
            in_json.unwrap_or_else(|| form_urlencoded::parse(body).map(field).collect());
        // An issuer might take `Refresh_Token` for the token, and answer with a stranger's login.
        fields.retain(|name, _| {
            let is_plain = name.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
            name == "refresh_token" || is_plain && !name.contains("token")
        });
        let refresh = Self { fields, is_json };
        let is_refresh = refresh.fields.get("grant_type")? == "refresh_token";
        (is_refresh && refresh.placeholder().contains(PLACEHOLDER)).then_some(refresh)
    }

    pub fn placeholder(&self) -> &str {
        self.fields.get("refresh_token").and_then(Value::as_str).unwrap_or_default()
    }

    /// The body is written anew, so that the issuer reads the same fields as boxgate did.
    pub fn body_with(&self, token: &str) -> String {
        let mut fields = self.fields.clone();
        fields.insert("refresh_token".into(), token.into());
        if self.is_json {
            return Value::Object(fields).to_string();
        }
        let pairs = fields.iter().map(|(name, value)| (name, value.as_str().unwrap_or_default()));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    }

    /// Run this in a task of its own: once the token is spent, the new one must be saved.
    pub(super) async fn run(
        self,
        (vault, login): (Vault, Login),
        (url, headers): (Url, HeaderMap),
        dialer: Rc<Dialer>,
    ) -> Result<(StatusCode, Value)> {
        let _lock = vault.lock().await?;
        // Read the login only now, since the lock's previous holder may have refreshed it.
        let mut document = vault.document(&login)?;
        let token = document.token_for(self.placeholder()).filter(|it| it.role == Role::Refresh);
        let token = token.ok_or_else(|| vault.signed_out("is gone"))?;
        let lifetime = document.lifetime(&token, Timestamp::now());
        let is_behind = token.placeholder() != self.placeholder();
        if is_behind && lifetime.is_none_or(|seconds| seconds > MIN_LIFETIME) {
            return Ok((StatusCode::OK, document.answer(&token, lifetime)));
        }

        // The box does not choose the type, since one body can be valid both as JSON and as a form.
        let kind = if self.is_json { "json" } else { "x-www-form-urlencoded" };
        let mut request = Request::post("/").header(CONTENT_TYPE, format!("application/{kind}"));
        for name in [ACCEPT, USER_AGENT] {
            if let Some(value) = headers.get(&name) {
                request = request.header(name, value);
            }
        }
        let request = request.body(self.body_with(&token.value).into());
        let exchange = async {
            let request = request.context("cannot make the request")?;
            let (head, body) = network::fetch(&dialer, &url, request, None).await?.into_parts();
            let unread = |cause| Error::new(format!("cannot read the issuer's answer: {cause}"));
            Ok::<_, Error>((head.status, http::read_body(body, MAX_BYTES).await.map_err(unread)?))
        };
        let (status, body) =
            tokio::time::timeout(TIMEOUT, exchange).await.context("no token came")??;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !status.is_success() {
            return Ok((status, json!({ "error": error_code(&answer) })));
        }
        if !answer["access_token"].is_string() {
            return Err(Error::new("the issuer's answer has no access token"));
        }
        document.renew(&token, &answer, Timestamp::now());
        vault.save_login(&login, &Document::to_bytes(&document))?;
        Ok((status, document.answer(&token, answer["expires_in"].as_i64())))
    }
}

/// Only this much of a refusal reaches the box, because the rest may quote the token.
fn error_code(answer: &Value) -> &str {
    let error = &answer["error"];
    let code = [error, &error["code"], &error["type"]].into_iter().find_map(Value::as_str);
    let is_word = |code: &&str| code.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
    code.filter(|code| code.len() <= MAX_ERROR_CODE_BYTES).filter(is_word).unwrap_or("server_error")
}
