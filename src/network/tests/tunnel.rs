use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection, RootCertStore};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;

use super::support::*;
use crate::network::{Proxy, serve_connection, tls};

/// Both ends of a tunnel to `app.localhost`. `early` is sent without waiting for the answer.
async fn tunnel(early: &str) -> (DuplexStream, TcpStream) {
    let (listener, address) = listen().await;
    let at = format!("app.localhost:{}", address.port());
    let mut client = proxy_to(&[&at]);
    let request = format!("CONNECT {at} HTTP/1.1\r\n\r\n{early}");
    assert_eq!(send(&mut client, &request).await.status, 200);
    (client, listener.accept().await.unwrap().0)
}

fn client_hello(name: &'static str) -> Vec<u8> {
    let config = ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let mut hello = Vec::new();
    ClientConnection::new(Arc::new(config), name.try_into().unwrap())
        .unwrap()
        .write_tls(&mut hello)
        .unwrap();
    hello
}

fn in_small_records(hello: &[u8]) -> Vec<u8> {
    hello[5..]
        .chunks(16)
        .flat_map(|part| [&hello[..3], &[0, part.len() as u8], part].concat())
        .collect()
}

#[test]
fn a_client_that_has_finished_writing_still_gets_its_answer() {
    run(async {
        let (mut client, mut server) = tunnel("question").await;
        client.shutdown().await.unwrap();
        assert_eq!(read_rest(&mut server).await, b"question");
        let answer: Vec<u8> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
        let write = async {
            server.write_all(&answer).await.unwrap();
            drop(server);
        };
        assert!(tokio::join!(write, read_rest(&mut client)).1 == answer);
    });
}

#[test]
fn the_server_may_speak_first_and_finish_first() {
    run(async {
        let (mut client, mut server) = tunnel("").await;
        server.write_all(b"banner").await.unwrap();
        server.shutdown().await.unwrap();
        assert_eq!(read_rest(&mut client).await, b"banner");
        client.write_all(b"reply").await.unwrap();
        drop(client);
        assert_eq!(read_rest(&mut server).await, b"reply");
    });
}

#[test]
fn tls_passes_only_toward_the_judged_name() {
    run(async {
        for (opening, passes) in [
            (client_hello("App.Localhost"), true),
            (in_small_records(&client_hello("app.localhost")), true),
            (client_hello("127.0.0.1"), true),
            (b"\x16 is not TLS".to_vec(), true),
            (client_hello("other.test"), false),
            (in_small_records(&client_hello("other.test")), false),
            (client_hello("app.localhost")[..40].to_vec(), false),
            (b"\x16\x03\x01\x00\x04junk".to_vec(), false),
        ] {
            let (mut client, mut server) = tunnel("").await;
            client.write_all(&opening[..1]).await.unwrap();
            tokio::task::yield_now().await;
            client.write_all(&opening[1..]).await.unwrap();
            client.shutdown().await.unwrap();
            assert_eq!(read_rest(&mut server).await, if passes { opening } else { Vec::new() });
        }
    });
}

#[test]
fn a_forwarded_port_reaches_the_hosts_loopback() {
    run(async {
        let server = Server::start(OK).await;
        let (mut client, stream) = tokio::io::duplex(1024);
        let to = format!("localhost:{}", server.address.port());
        let proxy =
            Proxy::new(Gate::new(crate::base::net::Reach::Named, &[&to]), dialer(&[]), None);
        tokio::task::spawn_local(serve_connection(stream, to.parse().unwrap(), proxy));
        assert_eq!(ask(&mut client, "GET /").await.body, "hello");
    });
}
