//! Copies bytes between the box and a server that it was allowed to reach.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use futures_util::TryStreamExt;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::io::ReaderStream;

use super::dialer::{self, Duplex, Stream};
use super::read_ahead::poll_piece;
use super::redact::{Redactor, StreamRedactor};
use super::splice::{self, MIN_SPLICE_BYTES};
use crate::base::net::{Destination, Host};

const MAX_PIECE: usize = 128 << 10;
const MAX_CLIENT_HELLO: usize = 64 * 1024;

/// Copies until both directions have ended, or one has broken. `client_socket` is a duplicate
/// descriptor of `client`, if that is a plain socket. The `secrets` are masked on their way to the box.
pub(super) async fn join(
    client: impl Duplex,
    server: Stream,
    to: &Destination,
    client_socket: Option<OwnedFd>,
    secrets: Redactor,
) {
    let sockets = client_socket.and_then(|client| {
        Some([dialer::tcp_socket(&server)?.as_fd().try_clone_to_owned().ok()?, client])
    });
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let outward = async {
        let opening = match to.host {
            Host::Name(_) => read_opening(&to.host, &mut from_client).await?,
            // Whoever allows an address allows every name that it serves.
            Host::Localhost | Host::Address(_) => Vec::new(),
        };
        match copy_and_close(&mut opening.as_slice().chain(from_client), &mut to_server).await {
            // A server that stops reading may still have an answer on its way.
            Err(TunnelError::Writer(_)) => Ok(()),
            outcome => outcome,
        }
    };
    let inward = async {
        if !secrets.is_empty() {
            return copy_masked(&mut from_server, &mut to_client, StreamRedactor::new(secrets))
                .await;
        }
        let mut start = (&mut from_server).take(MIN_SPLICE_BYTES);
        copy(&mut start, &mut to_client).await?;
        if let Some(sockets) = sockets.filter(|_| start.limit() == 0)
            && let [Ok(server), Ok(client)] = sockets.map(|it| TcpStream::from_std(it.into()))
        {
            splice::transfer(&server, &client, u64::MAX).await.map_err(TunnelError::Reader)?;
        }
        copy_and_close(&mut from_server, &mut to_client).await
    };
    match tokio::try_join!(outward, inward) {
        Ok(_) => {}
        Err(TunnelError::Refused(why)) => tracing::warn!("closed the tunnel to {to}: {why}"),
        Err(TunnelError::Reader(cause) | TunnelError::Writer(cause)) => {
            tracing::debug!("the tunnel to {to} broke: {cause}")
        }
    }
}

enum TunnelError {
    Reader(io::Error),
    Writer(io::Error),
    Refused(String),
}

async fn copy_and_close(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> Result<(), TunnelError> {
    copy(from, to).await?;
    to.shutdown().await.map_err(TunnelError::Writer)
}

async fn copy(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> Result<(), TunnelError> {
    loop {
        let piece =
            poll_fn(|cx| poll_piece(from, MAX_PIECE, cx)).await.map_err(TunnelError::Reader)?;
        if piece.is_empty() {
            return Ok(());
        }
        to.write_all(&piece).await.map_err(TunnelError::Writer)?;
        to.flush().await.map_err(TunnelError::Writer)?;
    }
}

async fn copy_masked(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    mut secrets: StreamRedactor,
) -> Result<(), TunnelError> {
    let mut chunks = ReaderStream::new(from);
    while let Some(chunk) = chunks.try_next().await.map_err(TunnelError::Reader)? {
        to.write_all(&secrets.push(chunk)).await.map_err(TunnelError::Writer)?;
        to.flush().await.map_err(TunnelError::Writer)?;
    }
    copy_and_close(&mut &secrets.finish()[..], to).await
}

/// Reads the client's first bytes, and refuses a TLS hello that names another host. A shared front
/// end, such as a CDN, would route by that name and not by the one that the gate judged.
async fn read_opening(
    host: &Host,
    client: &mut (impl AsyncRead + Unpin),
) -> Result<Vec<u8>, TunnelError> {
    let unreadable = || TunnelError::Refused("its TLS greeting cannot be read".to_owned());
    let mut opening = Vec::with_capacity(4096);
    let mut acceptor = Acceptor::default();
    let mut parsed = 0;
    while opening.len() <= MAX_CLIENT_HELLO {
        let ended = client.read_buf(&mut opening).await.map_err(TunnelError::Reader)? == 0;
        // A TLS record starts with its type and the major version.
        match opening[..] {
            [0x14..=0x17] if !ended => continue,
            [0x14..=0x17, 3, ..] if ended => break,
            [0x14..=0x17, 3, ..] => {}
            _ => return Ok(opening),
        }
        while parsed < opening.len() {
            let taken = acceptor.read_tls(&mut &opening[parsed..]).ok().filter(|&taken| taken > 0);
            parsed += taken.ok_or_else(unreadable)?;
            if let Some(accepted) = acceptor.accept().map_err(|_| unreadable())? {
                return match accepted.client_hello().server_name() {
                    Some(name) if name.parse().as_ref() != Ok(host) => {
                        Err(TunnelError::Refused(format!("its TLS greeting names {name}")))
                    }
                    _ => Ok(opening),
                };
            }
        }
    }
    Err(unreadable())
}
