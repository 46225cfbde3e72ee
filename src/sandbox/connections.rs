//! The connections that a box makes to its ports: over the link, or straight to a listener that its
//! guest has handed over.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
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
use crate::guest::messages::{Call, FIRST_ROUTE, RESOLVER, Request};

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
    accept: impl Fn(Call, BoxConnection) + 'static,
    closed: &CancellationToken,
) -> (Link, AbortOnDropHandle<()>) {
    let accept = Rc::new(accept);
    let accept_direct = accept.clone();
    let (link, driver) = Link::new(transport, Side::Client, move |mut stream| {
        let accept = accept.clone();
        spawn_local(async move {
            if let Ok(call) = link::receive(&mut stream, MAX_MESSAGE_BYTES).await {
                accept(call, Either::Left(stream));
            }
        });
    });
    let listening = proxy.map(|it| spawn_local(listen(it, link.clone(), accept_direct)));
    let listening = listening.map(AbortOnDropHandle::new);
    let closes = closed.clone().drop_guard();
    let task = spawn_local(async move {
        driver.await;
        drop((listening, closes));
    });
    (link, AbortOnDropHandle::new(task))
}

pub(super) async fn receive_listener(link: &mut UnixStream) -> io::Result<TcpListener> {
    let [listener, resolver] = descriptors::receive_async(link).await?;
    // The socket is in the box's network, where the guest may not take a port below 1024. We may,
    // because the kernel gives the owner of a user namespace every capability in it.
    _ = rustix::net::bind(&resolver, &RESOLVER);
    drop(resolver);
    link.write_u8(0).await?;
    // BBR, if it is the default, would set a timer for each packet on the box's loopback.
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_congestion(&listener, "reno");
    TcpListener::from_std(listener.into())
}

async fn listen(listener: TcpListener, link: Link, accept: Rc<impl Fn(Call, BoxConnection)>) {
    // Each connection takes up to six descriptors, and the rest of boxgate needs some too.
    let max_connections = (allow_many_descriptors() as usize / 8).min(MAX_STREAMS / 2);
    let slots = Arc::new(Semaphore::new(max_connections));
    while let Ok(permit) = slots.clone().acquire_owned().await {
        match listener.accept().await.and_then(|(it, _)| it.set_nodelay(true).map(|()| it)) {
            Ok(socket) => {
                if let Ok(Some(call)) = purpose_of(&socket, &link).await {
                    accept(call, Either::Right(DirectConnection { socket, _permit: permit }));
                }
            }
            // We are out of descriptors, which lasts only until some close.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// The address at which a redirected connection arrives stands for its destination.
async fn purpose_of(socket: &TcpStream, link: &Link) -> io::Result<Option<Call>> {
    match socket.local_addr()?.ip() {
        IpAddr::V4(address) if address >= FIRST_ROUTE => {
            link::receive(&mut link.open(&Request::Route(address)).await?, MAX_MESSAGE_BYTES).await
        }
        _ => Ok(Some(Call::Port(PROXY_PORT))),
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
