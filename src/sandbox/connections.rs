//! The connections that a box makes to its ports: over the link, or straight to a listener that its
//! guest has handed over.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_local;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::MAX_MESSAGE_BYTES;
use crate::base::box_layout::PROXY_PORT;
use crate::base::host::kernel::allow_many_descriptors;
use crate::guest::descriptors;
use crate::guest::link::{self, Link, MAX_STREAMS, Side, Stream};
use crate::guest::messages::Connection;

pub type BoxConnection = Either<Stream, DirectConnection>;

/// A connection that the host accepted itself. It counts against the box's limit while it is open.
pub struct DirectConnection {
    socket: TcpStream,
    _permit: OwnedSemaphorePermit,
}

/// Starts the task that drives the link, and accepts on the `proxy` listener until the link closes.
pub fn carry(
    transport: impl AsyncRead + AsyncWrite + Unpin + 'static,
    proxy: Option<TcpListener>,
    accept: impl Fn(u16, BoxConnection) + 'static,
    closed: &CancellationToken,
) -> (Link, AbortOnDropHandle<()>) {
    let accept = Rc::new(accept);
    let accept_direct = accept.clone();
    let (link, driver) = Link::new(transport, Side::Client, move |mut stream| {
        let accept = accept.clone();
        spawn_local(async move {
            if let Ok(Connection { port }) = link::receive(&mut stream, MAX_MESSAGE_BYTES).await {
                accept(port, Either::Left(stream));
            }
        });
    });
    let listening = proxy.map(|it| AbortOnDropHandle::new(spawn_local(listen(it, accept_direct))));
    let closes = closed.clone().drop_guard();
    let task = spawn_local(async move {
        driver.await;
        drop((listening, closes));
    });
    (link, AbortOnDropHandle::new(task))
}

pub(super) async fn receive_listener(link: &UnixStream) -> io::Result<TcpListener> {
    let [listener] = descriptors::receive_async(link).await?;
    // BBR, if it is the default, would set a timer for each packet on the box's loopback.
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_congestion(&listener, "reno");
    TcpListener::from_std(listener.into())
}

async fn listen(listener: TcpListener, accept: Rc<impl Fn(u16, BoxConnection)>) {
    // Each connection takes up to six descriptors, and the rest of boxgate needs some too.
    let max_connections = (allow_many_descriptors() as usize / 8).min(MAX_STREAMS / 2);
    let slots = Arc::new(Semaphore::new(max_connections));
    while let Ok(permit) = slots.clone().acquire_owned().await {
        match listener.accept().await.and_then(|(it, _)| it.set_nodelay(true).map(|()| it)) {
            Ok(socket) => {
                accept(PROXY_PORT, Either::Right(DirectConnection { socket, _permit: permit }))
            }
            // We are out of descriptors, which lasts only until some close.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

impl DirectConnection {
    /// A duplicate of the socket's descriptor.
    pub fn socket(&self) -> Option<OwnedFd> {
        self.socket.as_fd().try_clone_to_owned().ok()
    }
}

impl AsyncRead for DirectConnection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for DirectConnection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        pieces: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, pieces)
    }

    /// Otherwise hyper copies each body into a buffer of its own, and a download takes half as long
    /// again.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
