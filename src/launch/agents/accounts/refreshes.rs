//! Records the token refreshes of a login that several boxes share.
//!
//! A refresh token works only once. An agent that presents a used one gets the newest tokens that
//! descend from it, instead of being signed out.

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::task::TaskTracker;

use super::vault::{REFRESHES, Vault};
use crate::base::config::digest;
use crate::base::error::{Context, Result};
use crate::network::{RefreshCache, TokenResponse};

/// How many refreshes are kept, to keep the file small. An agent that is further behind has to sign
/// in again.
const KEPT: usize = 12;

pub struct Refreshes {
    pub vault: Vault,
    /// Refreshes run here, because one that has begun must be saved even if its caller has gone.
    pub background_tasks: TaskTracker,
}

/// A refresh that returned a new refresh token. Others are not recorded, since the old token still
/// works after them.
#[derive(Serialize, Deserialize)]
pub(super) struct Refresh {
    issuer: String,
    /// The digest of the refresh token that was used up.
    spent: String,
    answer: Value,
    at: Timestamp,
}

impl RefreshCache for Refreshes {
    fn spend_once(
        &self,
        issuer: String,
        token: String,
        spend: LocalBoxFuture<'static, Result<TokenResponse>>,
    ) -> LocalBoxFuture<'_, Result<TokenResponse>> {
        let vault = self.vault.clone();
        let refresh = self.background_tasks.spawn_local(async move {
            let _lock = vault.lock().await?;
            let mut history: Vec<Refresh> = vault.load(REFRESHES).unwrap_or_default();
            if let Some(newest) = latest_descendant(&history, &issuer, &token) {
                return Ok((200, newest.answer_now().to_string().into_bytes()));
            }
            let (status, body) = spend.await?;
            let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
            if status == 200 && answer["refresh_token"].as_str().is_some_and(|new| new != token) {
                let (spent, at) = (digest(token.as_bytes()), Timestamp::now());
                history.push(Refresh { issuer, spent, answer, at });
                // Even if saving fails the agent must get these tokens, which are now the only
                // valid ones.
                history.drain(..history.len().saturating_sub(KEPT));
                vault.save(REFRESHES, &history).unwrap_or_else(|error| tracing::warn!("{error}"));
            }
            Ok((status, body))
        });
        Box::pin(async { refresh.await.context("the refresh failed")? })
    }
}

impl Refresh {
    /// The issuer's answer, with its lifetime reduced by the time that has passed since.
    fn answer_now(&self) -> Value {
        let (mut answer, age) = (self.answer.clone(), self.at.duration_until(Timestamp::now()));
        if let Some(lifetime) = answer["expires_in"].as_i64() {
            // At least 1, because some clients read 0 as "no expiry given".
            answer["expires_in"] = lifetime.saturating_sub(age.as_secs()).max(1).into();
        }
        answer
    }
}

/// The latest refresh that descends from `token`. `history` is oldest first, so one pass follows
/// the chain.
fn latest_descendant<'a>(history: &'a [Refresh], issuer: &str, token: &str) -> Option<&'a Refresh> {
    let (mut current, mut newest) = (digest(token.as_bytes()), None);
    for refresh in history.iter().filter(|refresh| refresh.issuer == issuer) {
        if refresh.spent == current {
            current = digest(refresh.answer["refresh_token"].as_str()?.as_bytes());
            newest = Some(refresh);
        }
    }
    newest
}
