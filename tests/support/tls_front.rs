//! HTTPS for a plain server on loopback, with a certificate from a made-up company's authority.

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::World;

pub struct Company {
    /// The authority's certificate.
    pub file: PathBuf,
    acceptor: TlsAcceptor,
}

impl Company {
    pub fn new(world: &World) -> Self {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "a made-up company");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let [own_key, key] = [(); 2].map(|()| KeyPair::generate().unwrap());
        let own = authority.self_signed(&own_key).unwrap();
        let file = world.write("../company/authority.crt", &pem("CERTIFICATE", own.der()));

        let names = ["localhost", "127.0.0.1", "127.0.0.2"].map(String::from);
        let mut server = CertificateParams::new(names).unwrap();
        server.use_authority_key_identifier_extension = true;
        let certificate = server.signed_by(&key, &Issuer::new(authority, own_key)).unwrap();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        #[expect(deprecated, reason = "ring is the one provider that boxgate is built with")]
        let config = ServerConfig::builder().with_no_client_auth();
        let config = config.with_single_cert(vec![certificate.der().clone()], key).unwrap();
        Self { file, acceptor: Arc::new(config).into() }
    }

    /// Returns a port of `address` on which the server at `plain_port` answers with TLS.
    pub fn front(&self, address: &str, plain_port: u16) -> u16 {
        let listener = std::net::TcpListener::bind((address, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, acceptor) = (listener.local_addr().unwrap().port(), self.acceptor.clone());
        let serve = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((client, _)) = listener.accept().await {
                let accepting = acceptor.accept(client);
                tokio::spawn(async move {
                    let mut client = accepting.await?;
                    let mut server = TcpStream::connect(("127.0.0.1", plain_port)).await?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        std::thread::spawn(move || runtime.block_on(serve));
        port
    }
}

pub fn pem(kind: &str, der: &[u8]) -> String {
    let encode = |bytes| base64::engine::general_purpose::STANDARD.encode(bytes) + "\n";
    let lines: String = der.chunks(48).map(encode).collect();
    format!("-----BEGIN {kind}-----\n{lines}-----END {kind}-----\n")
}

/// A bundle from a box, without its last certificate, which is the box's own authority.
#[track_caller]
pub fn without_boxs_authority(bundle: &str) -> &str {
    let (others, last) = bundle.rsplit_once("-----BEGIN CERTIFICATE-----").unwrap();
    let base64: String = last.lines().filter(|line| !line.starts_with('-')).collect();
    let der = base64::engine::general_purpose::STANDARD.decode(base64).unwrap();
    assert!(String::from_utf8_lossy(&der).contains("boxgate, for box"), "{bundle}");
    others
}
