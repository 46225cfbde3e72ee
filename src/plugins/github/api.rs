//! GitHub's REST conventions: versions, pages, rate limits and errors.

use std::cell::Cell;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::plugins::manifest::template::as_text;
use crate::plugins::{Call, Error, Request, Response, Result};

const VERSION: &str = "2022-11-28";
/// The largest page that GitHub serves.
const PER_PAGE: usize = 100;
const MAX_PAGES: usize = 20;

#[derive(Default)]
pub struct Api {
    /// GitHub may ban a client that goes on while rate-limited, so nothing is sent until this time.
    limited_until: Cell<Option<Timestamp>>,
    /// Consecutive rate limits. Each doubles the wait that applies when GitHub names no time.
    limit_hits: Cell<u32>,
}

impl Api {
    pub async fn send(&self, request: Request, call: &Call) -> Result<Response> {
        if let Some(until) = self.limited_until.get().filter(|until| *until > Timestamp::now()) {
            return Err(limited(until));
        }
        let request = request.header("Accept", "application/vnd.github+json");
        let response = call.send(request.header("X-GitHub-Api-Version", VERSION)).await?;
        if let Some(until) = limit_in(&response, Timestamp::now(), self.limit_hits.get()) {
            self.limited_until.set(Some(until));
            self.limit_hits.set(self.limit_hits.get() + 1);
            return Err(limited(until));
        }
        self.limit_hits.set(0);
        if (200..300).contains(&response.status) { Ok(response) } else { Err(refusal(&response)) }
    }

    /// Up to `limit` of the items that pass `keep`, and whether there are more. Pages are found only
    /// by their `Link` headers.
    pub async fn list(
        &self,
        request: Request,
        limit: usize,
        keep: impl Fn(&Value) -> bool,
        call: &Call,
    ) -> Result<(Vec<Value>, bool)> {
        let (mut next, mut items) =
            (Some(request.query("per_page", PER_PAGE.to_string())), Vec::new());
        for _ in 0..MAX_PAGES {
            let Some(request) = next.take_if(|_| items.len() < limit) else { break };
            let response = self.send(request, call).await?;
            let Value::Array(page) = response.json()? else {
                return Err(
                    Error::new("GitHub's answer is not a list").fix("check the plugin's url")
                );
            };
            items.extend(page.into_iter().filter(&keep));
            next = response.next_page().map(|url| Request::new("GET", [""; 0]).below(url));
        }
        let has_more = next.is_some() || items.len() > limit;
        items.truncate(limit);
        Ok((items, has_more))
    }
}

/// When the wait ends, if the response is a rate limit. A 403 can also be a missing permission.
pub fn limit_in(response: &Response, now: Timestamp, limit_hits: u32) -> Option<Timestamp> {
    if !matches!(response.status, 403 | 429) {
        return None;
    }
    let number = |name| response.header(name)?.trim().parse::<i64>().ok();
    let reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
    let is_limit = response.status == 429 || response.text().to_lowercase().contains("rate limit");
    let seconds = number("retry-after")
        .or(reset.map(|reset| reset.saturating_sub(now.as_second())))
        .or(is_limit.then(|| 60 << limit_hits.min(6)))?;
    now.checked_add(SignedDuration::from_secs(seconds.clamp(1, 3900))).ok()
}

fn limited(until: Timestamp) -> Error {
    Error::new("GitHub's rate limit is reached").fix(format!("try again after {until:.0}"))
}

fn refusal(response: &Response) -> Error {
    let body = response.json().unwrap_or_default();
    let mut what = format!("GitHub answered {}", response.status);
    what.extend(body["message"].as_str().map(|message| format!(": {message}")));
    for error in body["errors"].as_array().into_iter().flatten() {
        what += &match (&error["message"], error["field"].as_str(), error["code"].as_str()) {
            (Value::String(message), ..) => format!("; {message}"),
            (_, Some(field), Some(code)) => format!("; {field}: {code}"),
            _ => format!("; {}", as_text(error)),
        };
    }
    let fix = match (response.status, response.header("x-accepted-github-permissions")) {
        (401, _) => Some("the token is wrong or has expired; ask the user to renew it".into()),
        (403, Some(needed)) => {
            Some(format!("ask the user to give the token these permissions: {needed}"))
        }
        (404, _) => Some(
            "check the name; a private repository that the token may not see gives 404 too".into(),
        ),
        _ => None,
    };
    Error { fix, ..Error::new(what) }
}
