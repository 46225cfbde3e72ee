//! Ends a connection that the box takes for established, although it was refused or has failed.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::dialer::Duplex;
use super::http::{self, ClientEof, Refusal};
use super::intercept::{TLS_HANDSHAKE, starts_like_http};

/// A client that is silent for this long is waiting for the server to speak first.
const PATIENCE: Duration = Duration::from_secs(1);
/// A TLS record with a fatal alert, whose description follows.
const TLS_ALERT: [u8; 6] = [0x15, 3, 3, 0, 2, 2];
const ACCESS_DENIED: u8 = 49;
const INTERNAL_ERROR: u8 = 80;

/// Says why in the client's protocol, if that is HTTP or TLS. `socket` is a duplicate descriptor
/// of `client`, if that is a plain socket.
pub(super) async fn turn_away(client: impl Duplex, socket: Option<OwnedFd>, why: Refusal) {
    let mut client = BufReader::new(client);
    match timeout(PATIENCE, client.fill_buf()).await {
        Ok(Ok([TLS_HANDSHAKE, ..])) => {
            let alert = if let Refusal::Denied(_) = why { ACCESS_DENIED } else { INTERNAL_ERROR };
            _ = client.write_all(&[&TLS_ALERT[..], &[alert]].concat()).await;
            _ = client.shutdown().await;
            // Closing with bytes unread would reset the connection, and lose the alert.
            _ = timeout(PATIENCE, tokio::io::copy_buf(&mut client, &mut tokio::io::sink())).await;
        }
        Ok(Ok(opening)) if starts_like_http(opening) && names_http(opening) => {
            let response = Cell::new(Some(why.into_closing_response()));
            let answer = async |_| response.take().ok_or(Refusal::Malformed(String::new()));
            http::serve(client, ClientEof::StillListening, answer).await;
        }
        // A reset is an error in the program, whereas an orderly end could pass for an empty answer.
        _ => _ = socket.map(|it| rustix::net::sockopt::set_socket_linger(it, Some(Duration::ZERO))),
    }
}

/// Commands of Redis and SMTP also start with a word in capitals.
fn names_http(opening: &[u8]) -> bool {
    memchr::memmem::find(opening, b" HTTP/1.").is_some()
}
