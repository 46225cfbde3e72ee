//! Servers on loopback, a gate that logs addresses, and a client that sends exact bytes.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use tempfile::NamedTempFile;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio_rustls::TlsAcceptor;

use crate::base::denial::Denial;
use crate::base::net::{AddressClass, Destination, Reach};
use crate::network::dialer::Stream;
use crate::network::*;
pub(crate) use crate::testing::fuzz::run;
pub use crate::testing::oracles::proxy::denial;

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello";

pub fn try_dialer(env: &[(&str, &str)]) -> crate::base::error::Result<Dialer> {
    Dialer::from_env(|name| {
        env.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
    })
}

pub fn dialer(env: &[(&str, &str)]) -> Rc<Dialer> {
    Rc::new(try_dialer(env).unwrap())
}

/// Admits the destinations that it was made with, and local addresses only for named ones.
pub struct Gate {
    allowed: RefCell<Vec<Destination>>,
    reach: Reach,
    pub addresses: RefCell<Vec<String>>,
}

impl Gate {
    pub fn new(reach: Reach, allowed: &[&str]) -> Rc<Self> {
        let allowed = RefCell::new(allowed.iter().map(|to| to.parse().unwrap()).collect());
        Rc::new(Self { allowed, reach, addresses: RefCell::default() })
    }

    pub fn revoke_all(&self) {
        self.allowed.take();
    }

    pub fn proxy(self: &Rc<Self>, env: &[(&str, &str)]) -> DuplexStream {
        let (client, stream) = tokio::io::duplex(1 << 20);
        spawn_local(serve_proxy(stream, Proxy::new(self.clone(), dialer(env), None)));
        client
    }
}

/// A connection to a proxy whose gate admits these destinations by name.
pub fn proxy_to(allowed: &[&str]) -> DuplexStream {
    Gate::new(Reach::Named, allowed).proxy(&[])
}

impl Admit for Gate {
    fn admit(&self, to: Destination) -> LocalBoxFuture<'_, Result<Reach, Denial>> {
        let verdict = self.allowed.borrow().contains(&to).then_some(self.reach);
        Box::pin(async move { verdict.ok_or_else(|| denial(&to.to_string())) })
    }

    fn admit_address(
        &self,
        _: &Destination,
        address: &Destination,
        reach: Reach,
        class: AddressClass,
    ) -> Result<(), Denial> {
        self.addresses.borrow_mut().push(format!("{} {class}", address.host));
        // The tests' servers listen on IPv4, and the same port on IPv6 is not theirs.
        let passes = reach == Reach::Named && address.host.to_string() != "[::1]";
        if passes { Ok(()) } else { Err(denial(&address.to_string())) }
    }
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Gives every request the same answer.
pub struct Server {
    pub address: SocketAddr,
    /// The requests received, each with its head in lower case.
    pub requests: RefCell<Vec<String>>,
    pub connections: Cell<usize>,
}

impl Server {
    pub async fn start(answer: &str) -> Rc<Self> {
        Self::start_with(answer.to_owned(), None).await
    }

    pub async fn start_with(answer: String, tls: Option<TlsAcceptor>) -> Rc<Self> {
        let (listener, address) = listen().await;
        let server =
            Rc::new(Self { address, requests: RefCell::default(), connections: Cell::new(0) });
        let handle = server.clone();
        spawn_local(async move {
            loop {
                let stream = listener.accept().await.unwrap().0;
                server.connections.update(|count| count + 1);
                spawn_local(server.clone().serve(stream, answer.clone(), tls.clone()));
            }
        });
        handle
    }

    async fn serve(
        self: Rc<Self>,
        stream: TcpStream,
        answer: String,
        tls: Option<TlsAcceptor>,
    ) -> Option<()> {
        let mut stream: Stream = match tls {
            Some(tls) => Box::new(tls.accept(stream).await.ok()?),
            None => Box::new(stream),
        };
        loop {
            let (head, body) = read_message(&mut stream).await?;
            self.requests.borrow_mut().push(head.to_lowercase() + &body);
            stream.write_all(answer.as_bytes()).await.ok()?;
            stream.flush().await.ok()?;
        }
    }

    pub fn only_request(&self) -> String {
        let [request] = self.requests.take().try_into().unwrap();
        request
    }
}

pub async fn read_through(stream: &mut (impl AsyncRead + Unpin), end: &str) -> Option<String> {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(stream.read_u8().await.ok()?.into());
    }
    Some(text)
}

/// A head, and the body that its Content-Length announces.
pub async fn read_message(stream: &mut (impl AsyncRead + Unpin)) -> Option<(String, String)> {
    let head = read_through(stream, "\r\n\r\n").await?;
    let length = head
        .to_lowercase()
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).await.ok()?;
    Some((head, String::from_utf8(body).unwrap()))
}

pub async fn read_rest(stream: &mut (impl AsyncRead + Unpin)) -> Vec<u8> {
    let mut rest = Vec::new();
    stream.read_to_end(&mut rest).await.unwrap();
    rest
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

pub async fn send(client: &mut DuplexStream, request: &str) -> Answer {
    client.write_all(request.as_bytes()).await.unwrap();
    let (head, body) = read_message(client).await.unwrap();
    Answer { status: head[9..12].parse().unwrap(), head, body }
}

pub async fn ask(client: &mut DuplexStream, method_and_target: &str) -> Answer {
    send(client, &format!("{method_and_target} HTTP/1.1\r\nHost: other.test\r\n\r\n")).await
}

/// A certificate for `host`: the authority to trust, and the server's side.
pub fn certificate(host: &str) -> (NamedTempFile, TlsAcceptor) {
    let authority = Authority::new().unwrap();
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, &authority.pem).unwrap();
    (file, authority.server(&host.parse().unwrap(), b"http/1.1").unwrap().into())
}
