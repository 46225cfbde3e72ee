//! A login with `brokered_as`: the box has no file for it, and the host refreshes it unasked.

use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;
use url::Url;

use super::Vault;
use super::tokens::Tokens;
use super::vault::TOKENS;
use crate::base::config::Login;
use crate::base::error::{Context, Error, Result};
use crate::network::{self, Dialer};

/// A token is refreshed this long before it expires, to allow for clock skew and request time.
const MARGIN: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, Clone)]
pub struct Subscription {
    vault: Vault,
    token_url: Option<Url>,
    client_id: Option<String>,
}

#[derive(Deserialize)]
struct Issued {
    access_token: String,
    refresh_token: Option<String>,
    expires_in: Option<f64>,
}

impl Subscription {
    pub fn new(vault: &Vault, login: &Login) -> Result<Self> {
        let token_url = login.token_url.as_deref().map(|url| Url::parse(url.trim())).transpose();
        Ok(Self {
            vault: vault.clone(),
            token_url: token_url.map_err(|why| Error::usage(format!("login.token_url: {why}")))?,
            client_id: login.client_id.clone(),
        })
    }

    /// A refresh runs on `tasks`, because once begun it must be saved even if the caller has gone.
    pub async fn access_token(&self, dialer: &Rc<Dialer>, tasks: &TaskTracker) -> Result<String> {
        let mut tokens = self.stored()?;
        if is_due(&tokens) {
            let (subscription, dialer) = (self.clone(), dialer.clone());
            let refresh = tasks.spawn_local(async move { subscription.refresh(&dialer).await });
            tokens = match refresh.await.context("the refresh failed")? {
                Ok(fresh) => fresh,
                Err(error) if tokens.expire_by(Timestamp::now()) => return Err(error),
                Err(_) => tokens,
            };
        }
        let is_valid = !tokens.have_expired();
        tokens.access.filter(|_| is_valid).ok_or_else(|| self.vault.signed_out("has expired"))
    }

    async fn refresh(&self, dialer: &Dialer) -> Result<Tokens> {
        let _lock = self.vault.lock().await?;
        // Read the tokens again, since the lock's previous holder may have refreshed them.
        let old = self.stored()?;
        if !is_due(&old) {
            return Ok(old);
        }
        let url = self.token_url.as_ref().ok_or_else(|| self.vault.signed_out("has expired"))?;
        let mut request = json!({ "grant_type": "refresh_token", "refresh_token": old.refresh });
        if let Some(client_id) = &self.client_id {
            request["client_id"] = json!(client_id);
        }
        if !old.scopes.is_empty() {
            request["scope"] = json!(old.scopes.join(" "));
        }
        let doing = format!("cannot refresh the login of {}", self.vault.account);
        let (status, answer) =
            network::post(dialer, url, &request).await.map_err(|error| error.within(&doing))?;

        let new = match serde_json::from_slice::<Issued>(&answer) {
            Ok(issued) if status == 200 => issued.in_place_of(old),
            _ if is_refusal(status, &answer) => Tokens { refresh: None, ..old },
            // The error leaves the answer out, because it may hold a token.
            _ => {
                return Err(Error::new(format!("{doing}: no token came, with status {status}"))
                    .fix(format!("try again, or run `{}`", self.vault.account.login_command())));
            }
        };
        self.vault.save(TOKENS, &new).map(|()| new)
    }

    fn stored(&self) -> Result<Tokens> {
        self.vault.load(TOKENS).ok_or_else(|| self.vault.signed_out("is gone"))
    }
}

impl Issued {
    fn in_place_of(self, old: Tokens) -> Tokens {
        let end = |seconds| {
            Timestamp::now().checked_add(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
        };
        Tokens {
            access: Some(self.access_token),
            refresh: self.refresh_token.or(old.refresh),
            expires_at: self.expires_in.and_then(end),
            scopes: old.scopes,
        }
    }
}

fn is_due(tokens: &Tokens) -> bool {
    tokens.refresh.is_some() && tokens.expire_by(Timestamp::now() + MARGIN)
}

/// Whether the issuer itself rejected the token. A gateway's error or an outage must not end a
/// login.
fn is_refusal(status: u16, answer: &[u8]) -> bool {
    let error = &serde_json::from_slice::<Value>(answer).unwrap_or_default()["error"];
    matches!(status, 400 | 401) && (*error == "invalid_grant" || error["type"] == "invalid_grant")
}
