//! Carries connections into the services' network, which has nothing but loopback.

use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::task::spawn_local;

use crate::messages::{RELAY_SOCKETS, RelayMode};
use crate::ports::{dial, retry};

pub async fn run(mode: &str, ports: &[&str]) -> io::Result<i32> {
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
                let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
                spawn_local(outside(listener, socket));
            }
        }
    }
    std::future::pending().await
}

async fn inside(listener: UnixListener, port: u16) {
    loop {
        let (mut client, _) = retry(async || listener.accept().await).await;
        spawn_local(async move { copy_bidirectional(&mut client, &mut dial(port).await?).await });
    }
}

async fn outside(listener: TcpListener, socket: PathBuf) {
    loop {
        let (mut client, _) = retry(async || listener.accept().await).await;
        let socket = socket.clone();
        spawn_local(async move {
            client.set_nodelay(true)?;
            copy_bidirectional(&mut client, &mut UnixStream::connect(socket).await?).await
        });
    }
}
