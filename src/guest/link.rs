//! Many streams over the one byte stream between host and guest. Both ends use this file.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

pub type Stream = Compat<yamux::Stream>;
pub use yamux::Mode as Side;

/// yamux closes the whole link past this many streams, so each side opens at most half.
pub const MAX_STREAMS: usize = 1024;
pub const MAX_FRAME: usize = 64 << 20;
/// Each stream buffers 256 KiB, and all streams share this much more. A fast stream needs the
/// larger window when the link passes through an engine.
const WINDOW_GROWTH: usize = 4 << 20;

#[derive(Clone)]
pub struct Link {
    open_requests: mpsc::UnboundedSender<oneshot::Sender<Stream>>,
}

impl Link {
    /// The returned future drives all traffic, passes each stream that the peer opens to `accept`,
    /// and ends when the link closes.
    pub fn new(
        transport: impl AsyncRead + AsyncWrite + Unpin,
        side: Side,
        mut accept: impl FnMut(Stream),
    ) -> (Self, impl Future<Output = ()>) {
        let mut config = yamux::Config::default();
        config.set_max_num_streams(MAX_STREAMS).set_split_send_size(128 << 10);
        let windows = MAX_STREAMS * yamux::DEFAULT_CREDIT as usize + WINDOW_GROWTH;
        config.set_max_connection_receive_window(Some(windows));
        let mut connection = yamux::Connection::new(transport.compat(), config, side);

        let (open_requests, mut requests) = mpsc::unbounded_channel::<oneshot::Sender<Stream>>();
        let mut waiting = None;
        let driver = poll_fn(move |cx| {
            loop {
                if waiting.is_none()
                    && let Poll::Ready(request) = requests.poll_recv(cx)
                {
                    waiting = request;
                }
                if waiting.is_some()
                    && let Poll::Ready(opened) = connection.poll_new_outbound(cx)
                {
                    let (Ok(stream), Some(request)) = (opened, waiting.take()) else {
                        return Poll::Ready(());
                    };
                    _ = request.send(stream.compat());
                    continue;
                }
                match std::task::ready!(connection.poll_next_inbound(cx)) {
                    Some(Ok(stream)) => accept(stream.compat()),
                    _ => return Poll::Ready(()),
                }
            }
        });
        (Self { open_requests }, driver)
    }

    pub async fn open(&self, header: &impl Serialize) -> io::Result<Stream> {
        let (request, opened) = oneshot::channel();
        _ = self.open_requests.send(request);
        let mut stream = opened.await.map_err(|_| io::Error::other("the box has ended"))?;
        send(&mut stream, header).await?;
        Ok(stream)
    }
}

pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    send_frame(to, &[&serde_json::to_vec(message)?]).await
}

pub async fn send_frame(to: &mut (impl AsyncWrite + Unpin), parts: &[&[u8]]) -> io::Result<()> {
    let length = u32::try_from(parts.iter().map(|part| part.len()).sum::<usize>());
    let mut frame = length.map_err(io::Error::other)?.to_be_bytes().to_vec();
    for part in parts {
        frame.extend_from_slice(part);
    }
    to.write_all(&frame).await?;
    to.flush().await
}

pub async fn receive<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<T> {
    Ok(serde_json::from_slice(&receive_frame(from, limit).await?)?)
}

/// Reads no byte past the frame, so the stream can go on in another format.
pub async fn receive_frame(
    from: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<Vec<u8>> {
    let length = from.read_u32().await? as usize;
    if length > limit {
        return Err(io::Error::other(format!("a frame of {length} bytes is past the limit")));
    }
    let mut frame = vec![0; length];
    from.read_exact(&mut frame).await?;
    Ok(frame)
}
