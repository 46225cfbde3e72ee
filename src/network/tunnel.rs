//! Copies bytes between the box and a server that it was allowed to reach.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dialer::{self, Duplex, Stream};
use super::splice::{self, WORTH_SPLICING};
use crate::base::net::{Destination, Host};

const COPY_BUFFER: usize = 256 * 1024;
const MAX_CLIENT_HELLO: usize = 64 * 1024;

/// Joins `stream` to a port of the host's loopback. It asks no gate.
pub async fn forward_port(stream: impl Duplex, port: u16) {
    let to = Destination { host: Host::Localhost, port };
    match async { dialer::connect(&to, &dialer::resolve(&to).await?).await }.await {
        Ok(server) => join(stream, server, &to, None).await,
        Err(error) => tracing::warn!("{error}"),
    }
}

/// Runs until both directions have ended, or one has broken. `clients_socket` is another
/// descriptor of `client`, if that is a plain socket.
pub(super) async fn join(
    client: impl Duplex,
    server: Stream,
    to: &Destination,
    clients_socket: Option<OwnedFd>,
) {
    let sockets = clients_socket.and_then(|client| {
        Some([dialer::bare_socket(&server)?.as_fd().try_clone_to_owned().ok()?, client])
    });
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let outward = async {
        let opening = match to.host {
            Host::Name(_) => opening_for(&to.host, &mut from_client).await?,
            // Whoever allows an address allows every name that it serves.
            Host::Localhost | Host::Address(_) => Vec::new(),
        };
        match pump(&mut opening.as_slice().chain(from_client), &mut to_server).await {
            // A server that stops reading may still have an answer on its way.
            Err(Broken::Writer(_)) => Ok(()),
            outcome => outcome,
        }
    };
    let inward = async {
        let mut start = (&mut from_server).take(WORTH_SPLICING);
        copy(&mut start, &mut to_client).await?;
        if let Some(sockets) = sockets.filter(|_| start.limit() == 0)
            && let [Ok(server), Ok(client)] = sockets.map(|it| TcpStream::from_std(it.into()))
        {
            splice::carry(&server, &client, u64::MAX).await.map_err(Broken::Reader)?;
        }
        pump(&mut from_server, &mut to_client).await
    };
    match tokio::try_join!(outward, inward) {
        Ok(_) => {}
        Err(Broken::Refused(why)) => tracing::warn!("closed the tunnel to {to}: {why}"),
        Err(Broken::Reader(cause) | Broken::Writer(cause)) => {
            tracing::debug!("the tunnel to {to} broke: {cause}")
        }
    }
}

enum Broken {
    Reader(io::Error),
    Writer(io::Error),
    Refused(String),
}

async fn pump(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> Result<(), Broken> {
    copy(from, to).await?;
    to.shutdown().await.map_err(Broken::Writer)
}

async fn copy(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> Result<(), Broken> {
    let mut buffer = Vec::with_capacity(COPY_BUFFER);
    while from.read_buf(&mut buffer).await.map_err(Broken::Reader)? > 0 {
        to.write_all(&buffer).await.map_err(Broken::Writer)?;
        to.flush().await.map_err(Broken::Writer)?;
        buffer.clear();
    }
    Ok(())
}

/// The client's first bytes, unless they start TLS with another host: a shared front end would
/// route by that name and not by the one that the gate judged.
async fn opening_for(
    host: &Host,
    client: &mut (impl AsyncRead + Unpin),
) -> Result<Vec<u8>, Broken> {
    let unreadable = || Broken::Refused("its TLS greeting cannot be read".to_owned());
    let mut opening = Vec::with_capacity(4096);
    let mut acceptor = Acceptor::default();
    let mut parsed = 0;
    while opening.len() <= MAX_CLIENT_HELLO {
        let ended = client.read_buf(&mut opening).await.map_err(Broken::Reader)? == 0;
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
                        Err(Broken::Refused(format!("its TLS greeting names {name}")))
                    }
                    _ => Ok(opening),
                };
            }
        }
    }
    Err(unreadable())
}
