//! One HTTPS server on loopback that stands for many hosts. It is also the company's proxy that
//! leads to them, so no name is resolved and nothing leaves this machine.

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use base64::Engine;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::http::read_request;
use super::{Received, World};

pub struct Internet {
    pub port: u16,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Internet {
    /// `answer` writes the whole response, and the connection closes after it. The world gets the
    /// proxy and trusts the server, whose `server.pem` and `server.key` are saved in its home.
    pub fn of(
        world: &mut World,
        hosts: &[&str],
        answer: impl Fn(&Received, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let tls = certify(world, hosts);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self { port: listener.local_addr().unwrap().port(), received: Arc::default() };
        world.set("HTTPS_PROXY", format!("http://127.0.0.1:{}", this.port));
        world.set("NO_PROXY", "localhost,127.0.0.1");
        let (answer, received) = (Arc::new(answer), this.received.clone());
        let serve = move |mut socket: TcpStream| {
            let mut first = [0];
            if socket.peek(&mut first).is_ok() && first == *b"C" {
                read_request(&mut BufReader::new(&socket))?;
                socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
            }
            let mut stream = StreamOwned::new(ServerConnection::new(tls).ok()?, socket);
            let request = read_request(&mut BufReader::new(&mut stream))?;
            received.lock().unwrap().push(request.clone());
            answer(&request, &mut stream).ok()?;
            stream.conn.send_close_notify();
            stream.flush().ok()
        };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let serve = serve.clone();
                std::thread::spawn(move || serve(socket));
            }
        });
        this
    }

    /// Every host answers with the request's target and headers.
    pub fn echoing(world: &mut World, hosts: &[&str]) -> Self {
        Self::of(world, hosts, |request, client| {
            let body = format!("{} {:?}\n", request.target, request.headers);
            let head = format!("link: <{}>\r\ncontent-length: {}", request.target, body.len());
            write!(client, "HTTP/1.1 200 OK\r\nconnection: close\r\n{head}\r\n\r\n{body}")
        })
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Received> {
        std::mem::take(&mut self.received.lock().unwrap())
    }
}

fn certify(world: &mut World, hosts: &[&str]) -> Arc<ServerConfig> {
    let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let (mut details, key) = (CertificateParams::default(), new_key());
    details.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    details.distinguished_name.push(DnType::CommonName, "a test's authority");
    let authority = pem("CERTIFICATE", details.self_signed(&key).unwrap().der());
    let file = world.write("../authority.pem", &authority);
    for name in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"] {
        world.set(name, &file);
    }

    let (issuer, key) = (Issuer::new(details, key), new_key());
    let names = hosts.iter().chain(&["localhost", "127.0.0.1"]).map(|it| it.to_string());
    let details = CertificateParams::new(names.collect::<Vec<_>>()).unwrap();
    let certificate = details.signed_by(&key, &issuer).unwrap().der().clone();
    world.write("../server.pem", &pem("CERTIFICATE", &certificate));
    world.write("../server.key", &pem("PRIVATE KEY", &key.serialize_der()));
    #[expect(deprecated, reason = "the product uses this provider too")]
    let provider = rustls::crypto::ring::default_provider();
    ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], PrivatePkcs8KeyDer::from(key.serialize_der()).into())
        .unwrap()
        .into()
}

fn pem(label: &str, der: &[u8]) -> String {
    let line = |bytes| base64::engine::general_purpose::STANDARD.encode(bytes) + "\n";
    let lines: String = der.chunks(48).map(line).collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
