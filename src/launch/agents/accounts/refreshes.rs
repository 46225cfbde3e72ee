//! The refreshes that agents have made of a login that sits in their boxes.
//!
//! Whoever comes with a token that has been spent gets the newest tokens that it led to.

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::task::TaskTracker;

use super::Vault;
use crate::base::config::digest;
use crate::base::error::{Context, Result};
use crate::network::{Issued, Ledger};

/// An agent that is further behind than this has to sign in again. It keeps the file small.
const KEPT: usize = 12;

pub struct Refreshes {
    pub vault: Vault,
    /// Once begun, a refresh must be saved, whoever still waits for it.
    pub chores: TaskTracker,
}

/// A refresh that brought a new refresh token. One that brought none has spent nothing.
#[derive(Serialize, Deserialize)]
pub(super) struct Refresh {
    issuer: String,
    /// A digest.
    spent: String,
    answer: Value,
    at: Timestamp,
}

impl Ledger for Refreshes {
    fn spend_once(
        &self,
        issuer: String,
        token: String,
        spend: LocalBoxFuture<'static, Result<Issued>>,
    ) -> LocalBoxFuture<'_, Result<Issued>> {
        let vault = self.vault.clone();
        let refresh = self.chores.spawn_local(async move {
            let _lock = vault.lock().await?;
            let mut made = vault.refreshes();
            if let Some(newest) = outcome_of(&made, &issuer, &token) {
                return Ok((200, newest.answer_now().to_string().into_bytes()));
            }
            let (status, body) = spend.await?;
            let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
            if status == 200 && answer["refresh_token"].as_str().is_some_and(|new| new != token) {
                let (spent, at) = (digest(token.as_bytes()), Timestamp::now());
                made.push(Refresh { issuer, spent, answer, at });
                // The agent must get these tokens all the same: they are the only valid ones.
                let saved = vault.save_refreshes(&made[made.len().saturating_sub(KEPT)..]);
                saved.unwrap_or_else(|error| tracing::warn!("{error}"));
            }
            Ok((status, body))
        });
        Box::pin(async { refresh.await.context("the refresh failed")? })
    }
}

impl Refresh {
    fn answer_now(&self) -> Value {
        let (mut answer, age) = (self.answer.clone(), self.at.duration_until(Timestamp::now()));
        if let Some(lifetime) = answer["expires_in"].as_i64() {
            // To some clients 0 means that the issuer did not say.
            answer["expires_in"] = lifetime.saturating_sub(age.as_secs()).max(1).into();
        }
        answer
    }
}

/// `made` is in order of time, so one pass follows the chain.
fn outcome_of<'a>(made: &'a [Refresh], issuer: &str, token: &str) -> Option<&'a Refresh> {
    let (mut held, mut newest) = (digest(token.as_bytes()), None);
    for refresh in made.iter().filter(|refresh| refresh.issuer == issuer) {
        if refresh.spent == held {
            held = digest(refresh.answer["refresh_token"].as_str()?.as_bytes());
            newest = Some(refresh);
        }
    }
    newest
}
