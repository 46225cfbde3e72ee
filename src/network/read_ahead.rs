//! Reads in large pieces, and holds no buffer while it waits. Most connections wait most of the
//! time, so hundreds of them then take little memory.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

/// A connection that is busy holds this much while the others have their turn.
const READ_AHEAD: usize = 32 << 10;

/// The piece is empty at the stream's end.
pub(super) fn poll_piece(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
    cx: &mut Context,
) -> Poll<io::Result<Bytes>> {
    let mut piece = Vec::with_capacity(limit);
    ready!(pin!(stream.read_buf(&mut piece)).poll(cx))?;
    piece.shrink_to_fit();
    Poll::Ready(Ok(piece.into()))
}

/// For a reader that would ask the kernel for a little at a time.
pub(super) struct ReadAhead<S> {
    stream: S,
    unread: Bytes,
}

impl<S> ReadAhead<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, unread: Bytes::new() }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ReadAhead<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Self { stream, unread } = self.get_mut();
        if unread.is_empty() {
            *unread = ready!(poll_piece(stream, READ_AHEAD, cx))?;
        }
        let count = unread.len().min(buffer.remaining());
        buffer.put_slice(&unread[..count]);
        unread.advance(count);
        if unread.is_empty() {
            // An empty slice would keep the whole piece.
            *unread = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ReadAhead<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        pieces: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
