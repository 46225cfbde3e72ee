//! Bounds the memory of the model requests that are held whole, to be searched or signed.

use std::sync::Arc;

use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Bytes};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::http::{Body, Refusal};
use crate::base::error::Context;

/// The models' APIs take less than this.
const MAX_BODY: usize = 128 << 20;
/// The limit for all of a box's requests together. Further ones wait.
const MAX_TOTAL: usize = 2 * MAX_BODY;

/// Clones share one budget.
#[derive(Clone)]
pub struct HeldBodies(Arc<Semaphore>);

/// A body, which gives its part of the budget back once it has been sent.
struct Held {
    bytes: Bytes,
    _room: Option<OwnedSemaphorePermit>,
}

impl Default for HeldBodies {
    fn default() -> Self {
        Self(Semaphore::new(MAX_TOTAL).into())
    }
}

impl HeldBodies {
    pub async fn read(
        &self,
        body: Body,
        change: impl FnOnce(Bytes) -> Bytes,
    ) -> Result<Bytes, Refusal> {
        let announced = body.size_hint().exact();
        let length = announced.unwrap_or(MAX_BODY as u64);
        if length > MAX_BODY as u64 {
            let why = format!("a model request may have {} MiB", MAX_BODY >> 20);
            return Err(Refusal::Malformed(why));
        }
        let room = self.0.clone().acquire_many_owned(length as u32).await;
        let mut room = room.context("cannot hold the request")?;
        let unread = |why| Refusal::Malformed(format!("cannot read the request: {why}"));
        // Collecting the chunks first would take twice the memory, and the time to get it.
        let mut bytes = Vec::with_capacity(announced.unwrap_or_default() as usize);
        let mut chunks = Limited::new(body, MAX_BODY).into_data_stream();
        while let Some(chunk) = chunks.try_next().await.map_err(unread)? {
            bytes.extend_from_slice(&chunk);
        }
        let bytes = Bytes::from(bytes);
        Ok(Bytes::from_owner(Held { _room: room.split(bytes.len()), bytes: change(bytes) }))
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::network::http;

    #[test]
    fn a_request_waits_until_earlier_ones_have_been_sent() {
        let (held, zeros) = (HeldBodies::default(), Bytes::from(vec![0; MAX_BODY + 1]));
        let read = |length| held.read(http::whole(zeros.slice(..length)), |it| it).now_or_never();
        assert!(matches!(read(MAX_BODY + 1), Some(Err(Refusal::Malformed(_)))));
        let earlier = [read(MAX_BODY), read(MAX_BODY - 1)];
        assert!(matches!(read(1), Some(Ok(_))) && read(2).is_none());
        drop(earlier);
        assert!(matches!(read(2), Some(Ok(bytes)) if bytes.len() == 2));
    }
}
