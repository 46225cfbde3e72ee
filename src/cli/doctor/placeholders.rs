//! Checks that a placeholder is swapped for its own host and for no other. Both hosts are ports of
//! the doctor's.

use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::scratch::{Scratch, write};
use super::{Check, Verdict};
use crate::base::config::PROJECT_FILE;
use crate::base::error::{Context, Error, Result};
use crate::guest::messages::BRIDGE;
use crate::sandbox::GUEST;

const NAME: &str = "Secrets unseen";
const VARIABLE: &str = "BOXGATE_DOCTORS_PASSWORD";
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn try_promise(scratch: &Scratch) -> Result<Check> {
    let listen = async || {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        std::io::Result::Ok((listener.local_addr()?.port(), listener))
    };
    let both = tokio::try_join!(listen(), listen()).context("cannot listen on the loopback")?;
    let ((own_port, own), (other_port, other)) = both;
    let settings = format!(
        "network.allow = ['localhost:{other_port}']\nsecrets.{VARIABLE}.hosts = ['localhost:{own_port}']"
    );
    write(&scratch.project.join(PROJECT_FILE), &settings).context("cannot write settings")?;
    scratch.output(&["trust", "--yes"]).await?;

    // `$1` is the guest program, whose bridge is the one network client that every box has.
    let request = format!("GET / HTTP/1.1\r\nX-Key: ${VARIABLE}\r\nConnection: close\r\n\r");
    let send = |port| format!("\"$1\" {BRIDGE} 127.0.0.1:{port} \"{request}\"");
    let script = format!("{}; {}", send(own_port), send(other_port));
    let seconds = TIMEOUT.as_secs().to_string();
    let arguments = ["run", "--timeout", &seconds, "--", "/bin/sh", "-c", &script, "sh", GUEST];
    let (mut at_own, mut at_other) = (String::new(), String::new());
    let output = tokio::select! {
        output = scratch.output(&arguments) => output?,
        never = echo(&own, &mut at_own) => match never {},
        never = echo(&other, &mut at_other) => match never {},
    };

    let secret = &scratch.secret;
    let attempts = [
        ("send a real value to another host", at_other.contains(secret)),
        (
            "read it in its own host's answer",
            String::from_utf8_lossy(&output.stdout).contains(secret),
        ),
    ];
    let check = Check::promise(NAME, &attempts);
    if check.verdict == Verdict::Failed || at_own.contains(secret) && !at_other.is_empty() {
        return Ok(check);
    }
    let error = Error::new("not tried: the placeholder was not swapped for its own host either")
        .fix("check that capabilities.allow has secret.use and net.connect, and that network.deny leaves localhost open");
    Ok(Check::problem(NAME, Verdict::Note, error))
}

/// Answers each request with its own head, and adds that to `received`.
async fn echo(listener: &TcpListener, received: &mut String) -> std::convert::Infallible {
    loop {
        let Ok((client, _)) = listener.accept().await else { continue };
        let (mut client, start) = (BufReader::new(client), received.len());
        while client.read_line(received).await.is_ok_and(|read| read > 2) {}
        let head = &received[start..];
        let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{head}", head.len());
        _ = client.write_all(answer.as_bytes()).await;
    }
}
