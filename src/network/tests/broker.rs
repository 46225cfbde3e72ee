use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use tokio::io::{AsyncWriteExt, DuplexStream};

use super::support::{Server, *};
use crate::base::denial::Denial;
use crate::base::net::Reach;
use crate::network::*;

const KEY: &str = "made-up/key";

enum Login {
    Valid,
    Expired,
}

impl KeySource for Login {
    fn headers(&self) -> LocalBoxFuture<'_, Result<Vec<(HeaderName, HeaderValue)>, Denial>> {
        Box::pin(async move {
            match self {
                Self::Valid => Ok(vec![(AUTHORIZATION, format!("Bearer {KEY}").parse().unwrap())]),
                Self::Expired => Err(denial("login")),
            }
        })
    }
}

fn broker_with(upstream: &str, login: Login, env: &[(&str, &str)]) -> DuplexStream {
    let routes = ["* /v1/**", "GET /"].map(|route| route.parse().unwrap()).into();
    let broker = Broker {
        upstream: upstream.parse().unwrap(),
        replaced_prefix: String::new(),
        routes,
        source: Rc::new(login),
        held: HeldBodies::default(),
    };
    let (client, stream) = tokio::io::duplex(1 << 16);
    let proxy = Proxy::new(Gate::new(Reach::Named, &[]), dialer(env), None);
    tokio::task::spawn_local(serve_broker(stream, Rc::new(broker), proxy));
    client
}

fn broker(address: std::net::SocketAddr) -> DuplexStream {
    broker_with(&format!("http://{address}"), Login::Valid, &[])
}

fn response(head: &str, body: &str) -> String {
    format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn the_real_key_replaces_every_credential_of_the_box() {
    run(async {
        let server = Server::start(OK).await;
        let request = "POST /v1/m?key=own&alt=sse&%6Bey=own&$key=own&a=1;access_token=own&monkey=1 HTTP/1.1\r\n\
            Host: own\r\nAuthorization: own\r\nAuthorization: own\r\nX-Api-Key: own\r\nx_api_key: own\r\n\
            X-Goog-Api-Key: own\r\nCookie: own\r\nProxy-Authorization: own\r\nX-HTTP-Method-Override: own\r\n\
            Connection: authorization\r\nAnthropic-Version: 1\r\nContent-Length: 2\r\n\r\n{}";
        assert_eq!(send(&mut broker(server.address), request).await.body, "hello");
        let seen = server.only_request();
        assert!(!seen.contains("own"), "{seen}");
        for kept in [
            "post /v1/m?alt=sse&monkey=1 ",
            "anthropic-version: 1",
            &format!("bearer {KEY}"),
            "\r\n{}",
        ] {
            assert!(seen.contains(kept), "{kept} in {seen}");
        }
    });
}

#[test]
fn only_routed_requests_go_out_and_they_share_a_connection() {
    run(async {
        let server = Server::start(OK).await;
        let mut client = broker(server.address);
        let absolute = format!("GET http://{}/v1/m", server.address);
        let connect = format!("CONNECT {}", server.address);
        for line in ["GET /admin", "GET /v1/../admin", "TRACE /v1/m", &absolute, &connect] {
            assert_eq!(ask(&mut client, line).await.status, 403, "{line}");
            assert_eq!(ask(&mut client, "GET /v1/m").await.status, 200);
        }
        assert_eq!((server.connections.get(), server.requests.take().len()), (1, 5));
    });
}

#[test]
fn an_upstream_that_closes_its_connection_is_dialled_again() {
    run(async {
        let server = Server::start(&response("200 OK\r\nConnection: close", "hello")).await;
        let mut client = broker(server.address);
        for connections in 1..=2 {
            assert_eq!(ask(&mut client, "GET /").await.body, "hello");
            assert_eq!(server.connections.get(), connections);
        }
    });
}

#[test]
fn the_upstreams_path_and_query_come_first() {
    run(async {
        let server = Server::start(OK).await;
        for (base, asked, sent) in
            [("/api/", "/v1/m", "/api/v1/m"), ("/mcp", "/", "/mcp"), ("/a?b", "/v1?c", "/a/v1?b&c")]
        {
            let mut client =
                broker_with(&format!("http://{}{base}", server.address), Login::Valid, &[]);
            ask(&mut client, &format!("GET {asked}")).await;
            assert_eq!(server.only_request().split(' ').nth(1), Some(sent));
        }
    });
}

#[test]
fn without_a_credential_nothing_goes_out() {
    run(async {
        let server = Server::start(OK).await;
        for (login, status, connections) in [(Login::Expired, 403, 0), (Login::Valid, 200, 1)] {
            let answer =
                ask(&mut broker_with(&format!("http://{}", server.address), login, &[]), "GET /")
                    .await;
            assert_eq!((answer.status, server.connections.get()), (status, connections));
        }
    });
}

#[test]
fn an_echoed_key_does_not_reach_the_box() {
    run(async {
        for (head, body, kept) in [
            (format!("401 Bad {KEY}"), format!("wrong key {KEY}."), "wrong key ***********."),
            ("400 Bad".into(), KEY.replace('/', r"\/"), "************"),
            (
                format!("200 OK\r\nX-Seen: Bearer {KEY}\r\nSet-Cookie: made-up"),
                "hi".into(),
                "Bearer ***********",
            ),
            (
                "302 Found\r\nLocation: /v1?k=made-up%2Fkey".into(),
                String::new(),
                "location: /v1?k=*",
            ),
            ("500 Bad\r\nContent-Encoding: gzip".into(), "made-up".into(), "withheld"),
            ("500 Bad".into(), KEY.repeat(100_000), "withheld"),
        ] {
            let server = Server::start(&response(&head, &body)).await;
            let answer = ask(&mut broker(server.address), "GET /").await;
            assert_eq!(answer.status.to_string(), head[..3]);
            let all = answer.head + &answer.body;
            assert!(all.contains(kept) && !all.contains("made-up"), "{all}");
            assert_eq!(server.requests.take().len(), 1);
        }
    });
}

#[test]
fn both_bodies_stream_and_hanging_up_ends_the_request() {
    run(async {
        let (listener, address) = listen().await;
        let mut client = broker(address);
        client
            .write_all(b"POST /v1/m HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n")
            .await
            .unwrap();
        let mut server = listener.accept().await.unwrap().0;
        assert!(read_through(&mut server, "\none\r\n").await.is_some());
        client.write_all(b"0\r\n\r\n").await.unwrap();
        assert!(read_through(&mut server, "0\r\n\r\n").await.is_some());
        server.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").await.unwrap();
        for event in ["data: 1\n\n", "data: 2\n\n"] {
            server.write_all(format!("9\r\n{event}\r\n").as_bytes()).await.unwrap();
            assert!(read_through(&mut client, event).await.is_some());
        }
        drop(client);
        assert_eq!(read_rest(&mut server).await, b"");
    });
}

#[test]
fn the_key_goes_only_to_a_server_with_a_trusted_certificate() {
    run(async {
        let [(own, acceptor), (other, misnamed)] = ["127.0.0.1", "other.test"].map(certificate);
        let server = Server::start_with(OK.into(), Some(acceptor)).await;
        let misnamed = Server::start_with(OK.into(), Some(misnamed)).await;
        for (server, base, extra, status) in [
            (&server, &own, &other, 200),
            (&server, &other, &own, 200),
            (&server, &other, &other, 502),
            (&misnamed, &other, &other, 502),
        ] {
            let [base, extra] = [base, extra].map(|file| file.path().to_str().unwrap());
            let env = [("SSL_CERT_FILE", base), ("NODE_EXTRA_CA_CERTS", extra)];
            let upstream = format!("https://{}", server.address);
            let answer = ask(&mut broker_with(&upstream, Login::Valid, &env), "GET /").await;
            assert_eq!(answer.status, status, "{}", answer.body);
            assert_eq!(server.requests.take().len(), usize::from(status == 200));
        }
    });
}

#[test]
fn post_returns_any_status_and_caps_the_answer() {
    run(async {
        for (size, fits) in [(10, true), (2_000_000, false)] {
            let body = "x".repeat(size);
            let server = Server::start(&response("400 Bad", &body)).await;
            let url = format!("http://{}/token?a#b", server.address).parse().unwrap();
            let answer = post(&dialer(&[]), &url, &serde_json::json!({})).await;
            assert_eq!(answer.ok(), fits.then(|| (400, body.into_bytes())));
            let seen = server.only_request();
            assert!(seen.starts_with("post /token?a ") && seen.ends_with("{}"));
            assert!(seen.contains("application/json"));
        }
    });
}
