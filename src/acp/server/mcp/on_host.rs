//! Runs a stdio server on the host, for as long as the bridge in the box stays connected.

use std::rc::Rc;
use std::time::Duration;

use futures_util::{SinkExt, Stream, StreamExt};
use tokio::io::AsyncWrite;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::codec::{FramedWrite, LinesCodec};

use super::GatedServer;
use super::placement::Outside;
use crate::acp::tool_server::{self, HEARTBEAT};
use crate::base::error::{Context, Error, Result};
use crate::base::host::{Programs, process};
use crate::base::jsonrpc::text_lines;
use crate::launch::{BoxGate, tools};
use crate::network::RemotePolicy;
use crate::sandbox::BoxConnection;

/// Time for a server to answer and exit once its input has closed.
const EXIT_GRACE: Duration = Duration::from_secs(2);

pub async fn serve(
    stream: BoxConnection,
    box_gate: Rc<BoxGate>,
    find: impl Fn(&str) -> Option<GatedServer>,
) {
    let (from_box, to_box) = tokio::io::split(stream);
    let mut from_box = text_lines(from_box);
    let Some(wanted) = from_box.next().await else { return };
    if wanted == tools::SERVER {
        return tool_server::serve(from_box, to_box, &box_gate, HEARTBEAT).await;
    }
    let Some(gated) = find(&wanted) else { return };
    if let Err(failure) = run(&gated, from_box, to_box).await {
        gated.report(&failure);
    }
}

async fn run(
    gated: &GatedServer,
    mut from_box: impl Stream<Item = String> + Unpin,
    to_box: impl AsyncWrite + Unpin,
) -> Result<()> {
    let Outside::Program(program) = &gated.server.outside else { return Ok(()) };
    let _permit = gated.server.running.try_acquire().context("the box has started it too often")?;
    let context = &gated.box_gate.context;
    let host = (&Programs::new(context.box_writable.clone()), &*context.directories.home);
    let argv = (&program.command, program.args.as_slice());
    let (mut child, _group) = process::spawn(argv, &program.env, host, |_| ())?;
    let Some((stdin, stdout)) = child.stdin.take().zip(child.stdout.take()) else { return Ok(()) };

    let to_box = Mutex::new(FramedWrite::new(to_box, LinesCodec::new()));
    let outward = async {
        let mut to_server = FramedWrite::new(stdin, LinesCodec::new());
        while let Some(line) = from_box.next().await {
            _ = match gated.screen(line.as_bytes()).await {
                Ok(message) => to_server.send(message).await,
                Err(answer) => to_box.lock().await.send(answer).await,
            };
        }
        drop(to_server);
        tokio::time::sleep(EXIT_GRACE).await;
    };
    let inward = async {
        let mut from_server = text_lines(stdout);
        while let Some(line) = from_server.next().await {
            _ = to_box.lock().await.send(line).await;
        }
    };
    tokio::select! {
        () = outward => return Ok(()),
        () = inward => {}
    }
    match timeout(EXIT_GRACE, child.wait()).await {
        Ok(Ok(status)) if !status.success() => Err(Error::new(format!("it ended with {status}"))
            .fix("the editor's log for this agent has what it printed")),
        _ => Ok(()),
    }
}
