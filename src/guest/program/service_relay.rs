//! Carries connections into the services' network, which has nothing but loopback.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::task::spawn_local;

use crate::messages::{RELAY_SOCKETS, RelayMode};

/// Out of descriptors; some will come back.
const PAUSE: Duration = Duration::from_millis(100);

pub async fn run(mode: &str, ports: &[String]) -> io::Result<i32> {
    for port in ports {
        let port: u16 = port.parse().map_err(io::Error::other)?;
        let socket = Path::new(RELAY_SOCKETS).join(port.to_string());
        match mode {
            RelayMode::REACH => return Ok(dial(port).await.is_err().into()),
            RelayMode::INSIDE => {
                _ = std::fs::remove_file(&socket);
                spawn_local(inside(UnixListener::bind(socket)?, port));
            }
            _ => {
                _ = spawn_local(outside(
                    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?,
                    socket,
                ))
            }
        }
    }
    std::future::pending().await
}

pub async fn dial(port: u16) -> io::Result<TcpStream> {
    let loopback: [SocketAddr; 2] =
        [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    let server = TcpStream::connect(loopback.as_slice()).await?;
    server.set_nodelay(true).map(|()| server)
}

async fn inside(listener: UnixListener, port: u16) {
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        spawn_local(async move { copy_bidirectional(&mut client, &mut dial(port).await?).await });
    }
}

async fn outside(listener: TcpListener, socket: PathBuf) {
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        let socket = socket.clone();
        spawn_local(async move {
            client.set_nodelay(true)?;
            copy_bidirectional(&mut client, &mut UnixStream::connect(socket).await?).await
        });
    }
}
