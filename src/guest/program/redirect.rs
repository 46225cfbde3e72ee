//! Lets programs that know of no proxy use the network. The guest answers their lookups, and
//! redirects each TCP connection that would leave the box to the host, which asks the gate.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::io::AsyncReadExt;
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;

use crate::link::Link;
use crate::listeners::{self, is_localhost};
use crate::messages::{Call, RESOLVER, Setup};
use crate::notifications::{Notifications, Paused};
use crate::resolver::{MAX_QUERY_BYTES, Resolver};
use crate::{routes, serving};

/// Past this many, a connection to a closed port of `localhost` is refused without asking the host.
const MAX_WAITING: usize = 256;
/// The host hears of `listen` calls at most this often.
const LISTEN_INTERVAL: Duration = Duration::from_millis(100);

pub struct Redirector(io::Result<Working>);

struct Working {
    shared: Arc<Shared>,
    lookups: tokio::net::UdpSocket,
    to_closed_ports: mpsc::Receiver<(Paused, SocketAddr)>,
}

struct Shared {
    resolver: Mutex<Resolver>,
    proxy_port: u16,
    has_listened: Notify,
}

/// The thread that sees each paused call. It never waits for the host.
struct Watcher {
    shared: Arc<Shared>,
    guests_thread: u32,
    /// The ports on which the box is known to have listened. They stay its own while a server restarts.
    own_ports: HashSet<u16>,
    to_closed_ports: mpsc::Sender<(Paused, SocketAddr)>,
}

/// The resolver's socket. It is still unbound if the guest may not take a port below 1024.
pub fn resolver_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, flags, None)?;
    _ = rustix::net::bind(&socket, &RESOLVER);
    Ok(socket)
}

impl Redirector {
    /// Call this once privileges are dropped, on the thread that will start the box's processes.
    pub fn start(setup: &mut Setup, lookups: OwnedFd) -> Self {
        let working = Working::start(setup, lookups.into());
        if working.is_err() {
            serving::rely_on_proxy(setup);
        }
        Self(working)
    }

    pub fn serve(self, link: &Link) {
        let link = link.clone();
        match self.0 {
            Ok(Working { shared, lookups, to_closed_ports }) => {
                spawn_local(answer_lookups(lookups, shared.clone()));
                spawn_local(try_hosts_ports(to_closed_ports, shared.proxy_port, link.clone()));
                spawn_local(async move {
                    loop {
                        shared.has_listened.notified().await;
                        _ = link.open(&Call::HasListened).await;
                        tokio::time::sleep(LISTEN_INTERVAL).await;
                    }
                });
            }
            Err(why) => {
                spawn_local(async move { link.open(&Call::OnlyProxy(why.to_string())).await });
            }
        }
    }
}

impl Working {
    fn start(setup: &Setup, lookups: UdpSocket) -> io::Result<Self> {
        let proxy_port = setup.proxy_port.ok_or_else(|| io::Error::other("it has no proxy"))?;
        if lookups.local_addr()? != RESOLVER.into() {
            return Err(io::Error::other("the box may not use port 53"));
        }
        let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        if scope.is_ok_and(|scope| matches!(scope.trim(), "2" | "3")) {
            return Err(io::Error::other("kernel.yama.ptrace_scope is above 1"));
        }
        let lookups = tokio::net::UdpSocket::from_std(lookups)?;
        let resolver = Resolver::new(setup.short_names.clone()).into();
        let shared = Arc::new(Shared { resolver, proxy_port, has_listened: Notify::new() });
        let (sender, to_closed_ports) = mpsc::channel(MAX_WAITING);
        let watcher = Watcher {
            shared: shared.clone(),
            guests_thread: rustix::thread::gettid().as_raw_pid().cast_unsigned(),
            own_ports: setup.ports.iter().copied().collect(),
            to_closed_ports: sender,
        };
        // The thread starts before the filter is there, or its own calls would wait for itself.
        let (hand_over, installed) = std::sync::mpsc::channel();
        std::thread::Builder::new().spawn(move || installed.recv().map(|it| watcher.run(&it)))?;
        let refused = |error| io::Error::other(format!("seccomp gives no notifications: {error}"));
        _ = hand_over.send(Notifications::install().map_err(refused)?);
        Ok(Self { shared, lookups, to_closed_ports })
    }
}

impl Shared {
    fn resolver(&self) -> MutexGuard<'_, Resolver> {
        self.resolver.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watcher {
    fn run(mut self, notifications: &Notifications) {
        while let Ok(call) = notifications.next() {
            if call.is_listen() {
                drop(call);
                self.shared.has_listened.notify_one();
            } else if call.thread() != self.guests_thread
                && let Some(asked) = call.address()
            {
                self.connect(call, asked);
            }
        }
    }

    fn connect(&mut self, call: Paused, asked: SocketAddr) {
        let (port, proxy_port) = (asked.port(), self.shared.proxy_port);
        let host = match asked.ip().to_canonical() {
            address if is_localhost(address) => {
                if !self.own_ports.contains(&port) && call.is_tcp_of_the_box() {
                    self.own_ports.extend(listeners::on_localhost().iter().map(|it| it.port));
                    if !self.own_ports.contains(&port) {
                        _ = self.to_closed_ports.try_send((call, asked));
                    }
                }
                return;
            }
            // A program may ask its socket for the peer's address, to connect to another port there.
            IpAddr::V4(address) if address.is_loopback() => match routes::at(address) {
                Some((host, _)) if port != proxy_port => host,
                _ => return,
            },
            IpAddr::V4(address) => {
                let name = self.shared.resolver().name_at(address).cloned();
                name.unwrap_or_else(|| address.to_string())
            }
            IpAddr::V6(address) => format!("[{address}]"),
        };
        if port != 0 && call.is_tcp_of_the_box() {
            call.redirect(asked, routes::address_of((host, port)), proxy_port);
        }
    }
}

async fn answer_lookups(socket: tokio::net::UdpSocket, shared: Arc<Shared>) {
    let mut query = [0; MAX_QUERY_BYTES];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut query).await else { continue };
        let response = shared.resolver().answer(&query[..length]);
        if let Some(response) = response {
            _ = socket.send_to(&response, client).await;
        }
    }
}

/// Unless the host offers its own port of that number, the kernel refuses the connection as usual.
/// A program that waits for its server to come up depends on that refusal.
async fn try_hosts_ports(
    mut calls: mpsc::Receiver<(Paused, SocketAddr)>,
    proxy_port: u16,
    link: Link,
) {
    while let Some((call, asked)) = calls.recv().await {
        let Ok(mut answer) = link.open(&Call::IsHostsPort(asked.port())).await else { return };
        if answer.read_u8().await.is_ok() {
            let address = routes::address_of(("localhost".into(), asked.port()));
            // The caller's socket may be a blocking one, and this thread carries the link.
            tokio::task::spawn_blocking(move || call.redirect(asked, address, proxy_port));
        }
    }
}
