//! Forwards connections between the box's loopback and the host, in both directions.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;

use crate::link::{Link, MAX_STREAMS, Stream};
use crate::messages::{Call, FIRST_ROUTE, Setup};
use crate::routes;

const BUFFER: usize = 128 << 10;
/// Connections wait here while the box has as many open as it may.
const BACKLOG: i32 = 4096;

pub struct Listener {
    socket: TcpListener,
    port: u16,
}

pub fn listen(setup: &Setup) -> Vec<Listener> {
    let bind = |address: IpAddr, port| {
        let socket = std::net::TcpListener::bind((address, port))?;
        socket.set_nonblocking(true)?;
        rustix::net::listen(&socket, BACKLOG)?;
        TcpListener::from_std(socket).map(|socket| Listener { socket, port })
    };
    let mut listeners = Vec::new();
    for &port in &setup.ports {
        let has_routes = setup.proxy_port == Some(port);
        let address = if has_routes { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
        match bind(address.into(), port) {
            Ok(listener) => listeners.push(listener),
            Err(error) => eprintln!("cannot open port {port} in the box: {error}"),
        }
        // Not every kernel has IPv6.
        listeners.extend(bind(Ipv6Addr::LOCALHOST.into(), port));
    }
    for &(address, port) in &setup.stand_in_ports {
        match bind(address.ip(), address.port()) {
            Ok(listener) => listeners.push(Listener { port, ..listener }),
            Err(error) => eprintln!("cannot open {address} in the box: {error}"),
        }
    }
    listeners
}

/// Removes and returns the first listener for this port, which is the one for IPv4.
pub fn take(listeners: &mut Vec<Listener>, port: u16) -> Option<std::net::TcpListener> {
    let index = listeners.iter().position(|listener| listener.port == port)?;
    listeners.remove(index).socket.into_std().ok()
}

pub fn forward_to_host(listeners: Vec<Listener>, link: &Link) {
    let slots = Arc::new(Semaphore::new(MAX_STREAMS / 2 - 64));
    for listener in listeners {
        spawn_local(accept(listener, link.clone(), slots.clone()));
    }
}

pub async fn forward_from_host(port: u16, mut host: Stream) -> io::Result<()> {
    let mut server = dial(port).await?;
    tokio::io::AsyncWriteExt::write_u8(&mut host, 0).await?;
    tokio::io::copy_bidirectional(&mut host, &mut server).await.map(drop)
}

async fn accept(listener: Listener, link: Link, slots: Arc<Semaphore>) {
    loop {
        let (mut client, _) = retry(async || listener.socket.accept().await).await;
        let Ok(permit) = slots.clone().acquire_owned().await else { return };
        let (link, port) = (link.clone(), listener.port);
        spawn_local(async move {
            let _permit = permit;
            client.set_nodelay(true)?;
            let call = match client.local_addr()?.ip() {
                IpAddr::V4(address) if address >= FIRST_ROUTE => routes::call_at(address),
                _ => Some(Call::Port(port)),
            };
            let mut host = link.open(&call.ok_or(io::ErrorKind::NotFound)?).await?;
            tokio::io::copy_bidirectional_with_sizes(&mut client, &mut host, BUFFER, BUFFER).await
        });
    }
}

pub async fn dial(port: u16) -> io::Result<TcpStream> {
    let loopback: [SocketAddr; 2] =
        [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    let server = TcpStream::connect(loopback.as_slice()).await?;
    server.set_nodelay(true).map(|()| server)
}

/// `accept` fails while the process is out of descriptors, which lasts only until some close.
pub async fn retry<T>(accept: impl AsyncFn() -> io::Result<T>) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
