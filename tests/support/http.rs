//! A plain HTTP server on loopback that keeps what it was sent.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

#[derive(Debug, Clone)]
pub struct Received {
    pub method: String,
    pub target: String,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

pub struct Server {
    pub port: u16,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Server {
    /// `answer` gives the status, the content type and the body.
    pub fn new(
        answer: impl Fn(&Received) -> (u16, &'static str, Vec<u8>) + Send + Sync + 'static,
    ) -> Self {
        Self::raw(move |request, stream| {
            let (status, kind, body) = answer(request);
            write!(
                stream,
                "HTTP/1.1 {status} Status\r\ncontent-type: {kind}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
                body.len()
            )?;
            stream.write_all(&body)
        })
    }

    pub fn saying(text: &'static str) -> Self {
        Self::new(move |_| (200, "text/plain", text.into()))
    }

    /// `answer` writes the whole response, and the connection closes after it.
    pub fn raw(
        answer: impl Fn(&Received, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), received: Arc::default() };
        let (answer, received) = (Arc::new(answer), server.received.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (answer, received) = (answer.clone(), received.clone());
                std::thread::spawn(move || {
                    let request = read_request(&mut BufReader::new(&stream))?;
                    received.lock().unwrap().push(request.clone());
                    answer(&request, &mut stream).ok()
                });
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}

pub fn read_request(reader: &mut impl BufRead) -> Option<Received> {
    fn line(reader: &mut impl BufRead) -> Option<String> {
        reader.lines().next()?.ok()
    }
    let first = line(reader)?;
    let mut words = first.split(' ').map(str::to_owned);
    let head = std::iter::from_fn(|| {
        line(reader)?
            .split_once(':')
            .map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
    });
    let mut request = Received {
        method: words.next()?,
        target: words.next()?,
        headers: head.collect(),
        body: Vec::new(),
    };

    let length = request.headers.get("content-length").and_then(|length| length.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_end(&mut request.body).ok()?;
    while request.headers.contains_key("transfer-encoding") {
        let length = u64::from_str_radix(&line(reader)?, 16).ok()?;
        reader.take(length).read_to_end(&mut request.body).ok()?;
        line(reader)?;
        if length == 0 {
            break;
        }
    }
    Some(request)
}

/// For a server that another process starts. It is below the ports that the kernel hands out, so
/// nothing takes it meanwhile.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || 2000 + ((std::process::id() * 50 + TAKEN.fetch_add(1, Relaxed)) % 8000) as u16;
    std::iter::repeat_with(next).find(|port| can_bind(*port)).unwrap()
}

/// The probe must not listen. A child that another test is spawning holds a copy of it until the
/// child executes, and a listening copy would keep the port from the test that asked for it.
pub fn can_bind(port: u16) -> bool {
    let probe = tokio::net::TcpSocket::new_v4().unwrap();
    probe.set_reuseaddr(true).unwrap();
    probe.bind(([127, 0, 0, 1], port).into()).is_ok()
}
