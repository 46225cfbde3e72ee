//! Sends a long plain HTTP response to the box without hyper, which would copy every byte twice.

use std::io;
use std::os::fd::OwnedFd;

use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::response::Parts;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;

use super::dialer;
use super::splice::{self, MIN_SPLICE_BYTES};
use super::upstream::Reclaimed;

pub(super) struct Download {
    pub response: Response<Incoming>,
    pub length: u64,
    pub rest: Option<Reclaimed>,
}

/// A body of unknown length does not qualify, because its chunks have to be parsed.
pub(super) fn length_if_long(response: &Response<Incoming>) -> Option<u64> {
    response.body().size_hint().exact().filter(|&length| length >= MIN_SPLICE_BYTES)
}

impl Download {
    /// Sends the response and ends the connection. If the server stops short, so does the body.
    pub async fn deliver(self, client: OwnedFd) -> io::Result<()> {
        let mut client = TcpStream::from_std(client.into())?;
        let (head, mut body) = self.response.into_parts();
        client.write_all(&closing_head(head, self.length)).await?;
        let mut left = self.length;
        while let Some(Ok(frame)) = body.frame().await {
            let bytes = frame.into_data().unwrap_or_default();
            left -= copy(&mut bytes.take(left), &mut client).await?;
        }
        if let Some(Reclaimed { read_ahead, stream }) = self.rest {
            left -= copy(&mut read_ahead.take(left), &mut client).await?;
            if let Some(server) = dialer::tcp_socket(&stream) {
                left -= splice::transfer(server, &client, left).await?;
            }
            copy(&mut stream.take(left), &mut client).await?;
        }
        client.shutdown().await?;
        // Closing with requests unread would reset the connection, and lose the body's last bytes.
        copy(&mut client, &mut sink()).await.map(drop)
    }
}

fn closing_head(Parts { status, mut headers, .. }: Parts, length: u64) -> Vec<u8> {
    headers.insert(header::CONTENT_LENGTH, length.into());
    headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    let mut head = format!("HTTP/1.1 {status}\r\n").into_bytes();
    for (name, value) in &headers {
        head.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    head
}
