use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::support::*;
use crate::base::net::Reach;

#[test]
fn a_plain_request_arrives_with_the_judged_host_and_no_hop_headers() {
    run(async {
        let server = Server::start(OK).await;
        let at = server.address.to_string();
        let request = format!(
            "POST http://{at}/a?b=c HTTP/1.1\r\nHost: other.test\r\nConnection: x-hop\r\nX-Hop: 1\r\n\
             Proxy-Authorization: x\r\nContent-Length: 2\r\n\r\nhi"
        );
        let mut client = proxy_to(&[&at]);
        assert_eq!(send(&mut client, &request).await.body, "hello");
        assert_eq!(
            server.only_request(),
            format!("post /a?b=c http/1.1\r\nhost: {at}\r\ncontent-length: 2\r\n\r\nhi")
        );
    });
}

#[test]
fn every_request_on_one_connection_is_judged_and_sent_to_its_own_host() {
    run(async {
        let servers = [Server::start(OK).await, Server::start(OK).await, Server::start(OK).await];
        let [first, second, unlisted] = servers.each_ref().map(|server| server.address.to_string());
        let gate = Gate::new(Reach::Named, &[&first, &second]);
        let mut client = gate.proxy(&[]);
        for (at, status) in [(&first, 200), (&first, 200), (&unlisted, 403), (&second, 200)] {
            assert_eq!(ask(&mut client, &format!("GET http://{at}/")).await.status, status);
        }
        gate.revoke_all();
        assert_eq!(ask(&mut client, &format!("GET http://{second}/")).await.status, 403);
        let seen = servers.map(|server| (server.connections.get(), server.requests.take().len()));
        assert_eq!(seen, [(1, 2), (1, 1), (0, 0)]);
    });
}

#[test]
fn a_denial_gives_its_envelope_and_its_reason_in_the_status_line() {
    run(async {
        let at = Server::start(OK).await.address.to_string();
        let answer = ask(&mut proxy_to(&[]), &format!("CONNECT {at}")).await;
        assert!(
            answer.head.starts_with("HTTP/1.1 403 boxgate: not listed  X-Forged: 1\r\n"),
            "{}",
            answer.head
        );
        assert_eq!(serde_json::from_str::<Value>(&answer.body).unwrap(), denial(&at).envelope());
    });
}

#[test]
fn an_admitted_name_is_dialled_only_at_an_address_that_passed() {
    run(async {
        let server = Server::start(OK).await;
        let at = format!("app.localhost:{}", server.address.port());
        for (reach, status, connections) in [(Reach::PublicOnly, 403, 0), (Reach::Named, 200, 1)] {
            let gate = Gate::new(reach, &[&at]);
            let answer = ask(&mut gate.proxy(&[]), &format!("GET http://{at}/")).await;
            assert_eq!(answer.status, status);
            assert_eq!(gate.addresses.take(), ["127.0.0.1 loopback", "[::1] loopback"]);
            assert_eq!(server.connections.get(), connections);
        }
    });
}

#[test]
fn a_failed_connection_gives_its_cause() {
    run(async {
        let not_listening = tokio::net::TcpSocket::new_v4().unwrap();
        not_listening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let at = not_listening.local_addr().unwrap().to_string();
        let answer = ask(&mut proxy_to(&[&at]), &format!("CONNECT {at}")).await;
        assert_eq!(answer.status, 502);
        assert!(answer.body.contains(&format!("cannot connect to {at}")), "{}", answer.body);
    });
}

#[test]
fn what_is_no_proxy_request_is_refused() {
    run(async {
        let at = Server::start(OK).await.address.to_string();
        for line in ["GET /", "GET ftp://AT/", "CONNECT user@AT", "CONNECT /", "TRACE http://AT/"] {
            let answer = ask(&mut proxy_to(&[&at]), &line.replace("AT", &at)).await;
            assert_eq!(answer.status, 400, "{line}");
        }
        for (size, status) in [(30_000, 200), (100_000, 431)] {
            let request = format!("GET http://{at}/ HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(size));
            assert_eq!(send(&mut proxy_to(&[&at]), &request).await.status, status);
        }
    });
}

#[test]
fn the_hosts_proxy_gets_only_what_the_gate_admitted() {
    run(async {
        let host_proxy = Server::start(OK).await;
        let url = format!("http://me:p%40ss@{}", host_proxy.address);
        let gate = Gate::new(Reach::PublicOnly, &["a.test:80", "192.0.2.1:80"]);
        let mut client = gate.proxy(&[("HTTP_PROXY", &url)]);
        for (host, status) in [("b.test", 403), ("192.0.2.1", 403), ("A.test.", 200)] {
            assert_eq!(ask(&mut client, &format!("GET http://{host}/x")).await.status, status);
        }
        let expected = "GET http://a.test/x HTTP/1.1\r\nHost: a.test\r\nProxy-Authorization: Basic bWU6cEBzcw==\r\n\r\n";
        assert_eq!(host_proxy.only_request(), expected.to_lowercase());
    });
}

#[test]
fn a_tunnel_goes_through_the_hosts_proxy() {
    run(async {
        let (host_proxy, at) = listen().await;
        let gate = Gate::new(Reach::PublicOnly, &["a.test:22"]);
        let mut client = gate.proxy(&[("https_proxy", &format!("me:p%40ss@{at}"))]);
        client.write_all(b"CONNECT a.test:22 HTTP/1.1\r\n\r\n").await.unwrap();
        let mut far = host_proxy.accept().await.unwrap().0;
        let (head, _) = read_message(&mut far).await.unwrap();
        assert!(
            head.starts_with("CONNECT a.test:22 ") && head.contains("Basic bWU6cEBzcw=="),
            "{head}"
        );
        far.write_all(b"HTTP/1.0 200 OK\r\n\r\nbanner").await.unwrap();
        far.shutdown().await.unwrap();
        assert_eq!(read_rest(&mut client).await, b"HTTP/1.1 200 OK\r\n\r\nbanner");
    });
}

#[test]
fn a_refusal_by_the_hosts_proxy_is_named() {
    run(async {
        let host_proxy = Server::start("HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n").await;
        let gate = Gate::new(Reach::PublicOnly, &["a.test:80"]);
        for line in ["CONNECT a.test:80", "GET http://a.test/"] {
            let answer =
                ask(&mut gate.proxy(&[("ALL_PROXY", &host_proxy.address.to_string())]), line).await;
            assert_eq!(answer.status, 502);
            assert!(answer.body.contains("answered 407"), "{}", answer.body);
        }
    });
}
