//! Bounds the memory of the model requests that are held whole, to be searched or signed.

use std::sync::Arc;

use hyper::body::{Body as _, Bytes};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::http::{self, Body, Refusal};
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
        let length = body.size_hint().exact().unwrap_or(MAX_BODY as u64);
        if length > MAX_BODY as u64 {
            let why = format!("a model request may have {} MiB", MAX_BODY >> 20);
            return Err(Refusal::Malformed(why));
        }
        let room = self.0.clone().acquire_many_owned(length as u32).await;
        let mut room = room.context("cannot hold the request")?;
        let unread = |why| Refusal::Malformed(format!("cannot read the request: {why}"));
        let bytes = http::read_body(body, MAX_BODY).await.map_err(unread)?;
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
