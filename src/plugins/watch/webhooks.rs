//! Receives webhooks on loopback. An event is on disk before its delivery is acknowledged.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Body, Bytes, Incoming};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use ring::hmac;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::Watcher;
use crate::base::config::digest;
use crate::base::text;
use crate::network::Redactor;
use crate::network::http::read_body;
use crate::plugins::installed::Installed;
use crate::plugins::{Delivery, Event, Signature};

const MAX_BODY_BYTES: usize = 5 << 20;
const MAX_CONNECTIONS: usize = 32;
const MAX_WAITING: usize = 1000;
const MAX_SUMMARY: usize = 8000;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(15);

type HttpReply = (StatusCode, &'static str);

impl Watcher {
    pub(super) async fn listen(self: &Rc<Self>, listener: TcpListener) -> Infallible {
        let permits = std::sync::Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let permit = permits.clone().acquire_owned().await;
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let watcher = self.clone();
            tokio::task::spawn_local(async move {
                let service = hyper::service::service_fn(|request| async {
                    let (Ok((status, text)) | Err((status, text))) =
                        watcher.handle_delivery(request).await;
                    let mut response = Response::new(Full::new(Bytes::from(format!("{text}\n"))));
                    *response.status_mut() = status;
                    Ok::<_, Infallible>(response)
                });
                let mut server = hyper::server::conn::http1::Builder::new();
                let connection =
                    server.keep_alive(false).serve_connection(TokioIo::new(stream), service);
                _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
                drop(permit);
            });
        }
    }

    /// The webhook's secret. Without one, no delivery could be verified, so the webhook is off.
    pub(super) fn secret_of(&self, installed: &Installed) -> Option<String> {
        let variable = installed.entry.webhook_secret_variable(&installed.name);
        Some(self.box_gate.context.settings.variable(&variable)?.trim().to_owned())
    }

    async fn handle_delivery(&self, request: Request<Incoming>) -> Result<HttpReply, HttpReply> {
        let (head, body) = request.into_parts();
        let unknown = (StatusCode::NOT_FOUND, "no plugin takes webhooks here");
        let installed =
            self.registry.get(head.uri.path().trim_matches('/')).map_err(|_| unknown)?;
        let (webhook, secret) =
            installed.plugin.webhook().zip(self.secret_of(installed)).ok_or(unknown)?;
        if head.method != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "use POST"));
        }
        let too_large =
            (StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 5 MiB, or broke off");
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(too_large);
        }
        let body = read_body(body, MAX_BODY_BYTES).await.map_err(|_| too_large)?;
        let Signature { header, prefix } = webhook.signature();
        let given =
            head.headers.get(header).and_then(|value| value.to_str().ok()?.strip_prefix(&prefix));
        if !given.is_some_and(|given| is_signed(&body, &secret, given)) {
            return Err((StatusCode::UNAUTHORIZED, "the signature is missing or wrong"));
        }
        let headers = head
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into())));
        let delivery = Delivery {
            headers: headers.collect(),
            body: serde_json::from_slice(&body)
                .map_err(|_| (StatusCode::BAD_REQUEST, "the body is not JSON"))?,
            variables: installed.variables.clone(),
        };
        let Some(event) = webhook.event(&delivery) else { return Ok((StatusCode::OK, "ignored")) };
        let id = digest(event.id.as_ref().map_or(&body[..], String::as_bytes));
        let known = self.box_gate.context.secrets.iter().map(|secret| secret.trim());
        let summary = Redactor::of_tokens(known).masked_text(&event.summary);
        let summary = text::shortened(&summary, MAX_SUMMARY);
        let event = Event { task: event.task.to_lowercase(), summary, ..event };

        let stored = self.stored();
        let unavailable = (StatusCode::SERVICE_UNAVAILABLE, "the event cannot be kept just now");
        stored.waiting().ok().filter(|waiting| waiting.len() < MAX_WAITING).ok_or(unavailable)?;
        let json = serde_json::json!(event).to_string();
        if !stored.accept(&installed.name, &id, &json).map_err(|_| unavailable)? {
            return Ok((StatusCode::OK, "duplicate"));
        }
        self.arrived.notify_one();
        Ok((StatusCode::ACCEPTED, "accepted"))
    }
}

/// Compares in constant time.
pub fn is_signed(body: &[u8], secret: &str, hex: &str) -> bool {
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let tag: Option<Vec<_>> = hex.as_bytes().chunks(2).map(byte).collect();
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    tag.is_some_and(|tag| hmac::verify(&key, body, &tag).is_ok())
}
