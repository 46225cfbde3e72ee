use std::os::fd::AsFd;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::spawn_local;

use super::support::*;
use crate::base::net::Reach;
use crate::network::{Proxy, serve_proxy};

const LENGTH: usize = 5_000_000;

/// A body in which nothing repeats, so that a lost or doubled piece shows.
fn long_body() -> String {
    (0..LENGTH / 8).map(|index| format!("{index:08}")).collect()
}

fn head(extra: &str) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Length: {LENGTH}\r\n{extra}\r\n")
}

fn get(at: &str) -> String {
    format!("GET http://{at}/ HTTP/1.1\r\n\r\n")
}

/// A connection to the proxy, on a socket that it can splice to.
async fn client_of(allowed: &[&str]) -> TcpStream {
    let (listener, address) = listen().await;
    let client = TcpSocket::new_v4().unwrap();
    // A small buffer makes the proxy finish while the last bytes still wait on its side.
    client.set_recv_buffer_size(64 << 10).unwrap();
    let client = client.connect(address).await.unwrap();
    let stream = listener.accept().await.unwrap().0;
    let socket = stream.as_fd().try_clone_to_owned().ok();
    let gate = Gate::new(Reach::Named, allowed);
    spawn_local(serve_proxy(stream, Proxy::new(gate, dialer(&[]), socket)));
    client
}

/// The client and the server, once the head of `request` has passed from one to the other.
async fn asked(request: &str) -> (TcpStream, TcpStream) {
    let (listener, address) = listen().await;
    let at = address.to_string();
    let mut client = client_of(&[&at]).await;
    client.write_all(request.replace("AT", &at).as_bytes()).await.unwrap();
    let mut server = listener.accept().await.unwrap().0;
    read_through(&mut server, "\r\n\r\n").await.unwrap();
    (client, server)
}

#[test]
fn a_long_body_arrives_whole_however_much_of_it_comes_with_the_head() {
    run(async {
        let body = long_body();
        let head = head("Keep-Alive: 5\r\nX-Kept: 1\r\nX-Kept: 2\r\n");
        let answer = format!("{head}{body}past the length");
        for early in [0, 1, 9_000, 100_000, 1_000_000, LENGTH] {
            let (mut client, mut server) = asked(&get("AT")).await;
            let (start, rest) = answer.as_bytes().split_at(head.len() + early);
            let (has_head, head_came) = tokio::sync::oneshot::channel();
            let write = async {
                server.write_all(start).await.unwrap();
                head_came.await.unwrap();
                _ = server.write_all(rest).await;
            };
            let read = async {
                let head = read_through(&mut client, "\r\n\r\n").await.unwrap();
                has_head.send(()).unwrap();
                (head, read_rest(&mut client).await)
            };
            let (head, arrived) = tokio::join!(write, read).1;
            let mut lines: Vec<_> = head.trim_end().split("\r\n").collect();
            lines[1..].sort();
            let length = &format!("content-length: {LENGTH}");
            let expected =
                ["HTTP/1.1 200 OK", "connection: close", length, "x-kept: 1", "x-kept: 2"];
            assert_eq!(lines, expected);
            assert!(arrived == body.as_bytes(), "{early}: {} bytes", arrived.len());
        }
    });
}

#[test]
fn a_body_that_the_server_cuts_short_arrives_short() {
    run(async {
        let body = long_body();
        for sent in [0, 100, 1_000_000, LENGTH - 1] {
            let (mut client, mut server) = asked(&get("AT")).await;
            let start = head("") + &body[..sent];
            spawn_local(async move { server.write_all(start.as_bytes()).await });
            let head = read_through(&mut client, "\r\n\r\n").await.unwrap();
            assert!(head.contains(&format!("content-length: {LENGTH}\r\n")), "{head}");
            assert!(read_rest(&mut client).await == body.as_bytes()[..sent], "{sent}");
        }
    });
}

#[test]
fn requests_sent_behind_a_download_go_nowhere_and_cost_it_nothing() {
    run(async {
        let body = long_body();
        let server = Server::start(&(head("") + &body)).await;
        let at = server.address.to_string();
        let mut client = client_of(&[&at]).await;
        client.write_all(get(&at).repeat(2).as_bytes()).await.unwrap();
        read_through(&mut client, "\r\n\r\n").await.unwrap();
        client.write_all(get(&at).as_bytes()).await.unwrap();
        assert!(read_rest(&mut client).await == body.as_bytes());
        assert_eq!(server.requests.take().len(), 1);
    });
}

#[test]
fn a_long_body_does_not_overtake_an_earlier_answer() {
    run(async {
        let body = long_body();
        let last = Server::start(&(head("") + &body)).await;
        // Some of these lengths fill the socket, and leave their end in hyper's buffer.
        for earlier in (0..=4_000_000).step_by(250_000).map(|length| &body[..length]) {
            let answer =
                format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{earlier}", earlier.len());
            let [first, long] =
                [&Server::start(&answer).await, &last].map(|it| it.address.to_string());
            let mut client = client_of(&[&first, &long]).await;
            client.write_all([get(&first), get(&long)].concat().as_bytes()).await.unwrap();
            assert!(read_message(&mut client).await.unwrap().1 == earlier);
            assert!(read_message(&mut client).await.unwrap().1 == body);
        }
    });
}

#[test]
fn a_long_length_without_a_body_keeps_the_connection() {
    run(async {
        let at = Server::start(&head("")).await.address.to_string();
        let mut client = client_of(&[&at]).await;
        for _ in 0..2 {
            client.write_all(get(&at).replace("GET", "HEAD").as_bytes()).await.unwrap();
            assert_eq!(read_through(&mut client, "\r\n\r\n").await.unwrap(), head(""));
        }
    });
}

#[test]
fn an_upload_goes_on_while_its_long_answer_comes() {
    run(async {
        let (mut client, mut server) =
            asked("POST http://AT/ HTTP/1.1\r\nContent-Length: 4\r\n\r\n").await;
        server.write_all(head("").as_bytes()).await.unwrap();
        read_through(&mut client, "\r\n\r\n").await.unwrap();
        client.write_all(b"late").await.unwrap();
        assert_eq!(read_through(&mut server, "late").await.unwrap(), "late");
    });
}
