//! Reads the requests on a connection that would otherwise be a tunnel, ending its TLS if it has any.

use std::cell::OnceCell;

use hyper::body::Incoming;
use hyper::{Request, header};
use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_rustls::LazyConfigAcceptor;

use super::dialer::{Duplex, Endpoint, HTTP_1, HTTP_2, Scheme, Stream};
use super::http::{self, ClientEof};
use super::proxy::Proxy;
use super::{Authority, Server};
use crate::base::net::Destination;

pub(super) const TLS_HANDSHAKE: u8 = 0x16;

/// Gives the connection back if it is neither TLS nor HTTP/1.
pub(super) async fn serve(
    client: impl Duplex,
    proxy: &Proxy,
    authority: &Authority,
    to: &Destination,
) -> Option<Stream> {
    let mut client = BufReader::new(client);
    let (scheme, client, protocol): (_, Stream, _) = match client.fill_buf().await.ok()? {
        [] => return None,
        [TLS_HANDSHAKE, ..] => {
            let (client, protocol) = end_tls(client, proxy, authority, to).await?;
            (Scheme::Https, client, protocol)
        }
        opening if starts_like_http(opening) => (Scheme::Http, Box::new(client), HTTP_1),
        _ => return Some(Box::new(client)),
    };
    let server = OnceCell::new();
    let answer = async |request: Request<Incoming>| {
        let target = || Endpoint { scheme, to: as_spelled(to, &request) };
        let server = server.get_or_init(|| Server::new(proxy, target()));
        server.answer(request.map(http::streamed)).await
    };
    match protocol {
        HTTP_2 => http::serve_http2(client, answer).await,
        _ => http::serve(client, ClientEof::StillListening, answer).await,
    }
    None
}

/// A method and a space, or as much of that as has come. `PRI` opens HTTP/2 without TLS.
pub(super) fn starts_like_http(opening: &[u8]) -> bool {
    let method = opening.split(|&byte| byte == b' ').next().unwrap_or_default();
    !method.is_empty() && method != b"PRI" && method.iter().all(u8::is_ascii_uppercase)
}

async fn end_tls(
    client: impl Duplex,
    proxy: &Proxy,
    authority: &Authority,
    to: &Destination,
) -> Option<(Stream, &'static [u8])> {
    let greeted = LazyConfigAcceptor::new(Acceptor::default(), client).await.ok()?;
    // Every server speaks HTTP/1 to a client that can, so HTTP/2 is only for those that insist,
    // such as gRPC's.
    let insists = greeted.client_hello().alpn().is_some_and(|mut all| all.all(|it| it != HTTP_1));
    let protocol = if insists { HTTP_2 } else { HTTP_1 };
    let config = authority.server(&to.host, protocol);
    let config = config.inspect_err(|error| tracing::warn!("{error}")).ok()?;
    match greeted.into_stream(config).await {
        Ok(client) => Some((Box::new(client), protocol)),
        Err(cause) => {
            tracing::debug!("the box's TLS to {to} failed: {cause}");
            if let Some(rustls::Error::AlertReceived(_)) = cause.get_ref()?.downcast_ref() {
                proxy.gate.note_distrust(to);
            }
            None
        }
    }
}

/// A forwarded port does not say whether the client wrote `localhost` or `127.0.0.1`, but the
/// server's certificate and the links in its answers depend on that.
fn as_spelled(to: &Destination, request: &Request<Incoming>) -> Destination {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let authority = request.uri().authority().map(|it| it.as_str()).or(host);
    let spelled = authority.and_then(|text| Destination::parse(text, to.port).ok());
    spelled.filter(|spelled| spelled.is_same(to)).unwrap_or_else(|| to.clone())
}
