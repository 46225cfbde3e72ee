//! Reads and writes the peers. Each pipe has one owner, and a slow reader slows whoever feeds it.

use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::RelayHandle;
use crate::acp::relay::BoxId;
use crate::base::jsonrpc::{Lines, MAX_MESSAGE_BYTES};
use crate::sandbox::Relocation;

/// A producer pauses while its consumer's queue is longer than this.
pub const QUEUE_BYTES: usize = 256 << 10;
/// A peer that does not read the answers to its own requests is paused only after causing this many
/// bytes of them, because it may be writing a long message before it reads again.
const OWN_ANSWER_BYTES: usize = 4 << 20;
/// How long boxes that take nothing may keep the editor from being read.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn read_editor(relay: &RelayHandle, input: impl AsyncRead + Unpin) {
    let mut lines = Lines::of(input);
    let (mut caused, mut is_stalled) = (0, false);
    let own_queue = || relay.read().to_editor.len();
    let backlog = || relay.read().total_backlog();
    while let Some(Ok(line)) = lines.next().await {
        let before = own_queue();
        relay.with(|relay| relay.handle_editor_line(line));
        caused = if before == 0 { 0 } else { caused } + own_queue().saturating_sub(before);
        if caused > OWN_ANSWER_BYTES {
            relay.until(|relay| relay.to_editor.len() <= QUEUE_BYTES).await;
        }
        is_stalled &= backlog() > QUEUE_BYTES;
        while !is_stalled && backlog() > QUEUE_BYTES {
            let before = backlog();
            let has_shrunk = relay.until(|it| it.total_backlog() < before);
            is_stalled = timeout(STALL_TIMEOUT, has_shrunk).await.is_err();
        }
        if lines.read_buffer().is_empty() {
            let_writers_go_first().await;
        }
    }
}

/// Ends when all is answered, or the editor is gone.
pub async fn write_editor(relay: &RelayHandle, mut output: impl AsyncWrite + Unpin) {
    let mut spare = Vec::new();
    while let Some(bytes) = relay.next_for_editor(spare).await {
        if output.write_all(&bytes).await.is_err() || output.flush().await.is_err() {
            return;
        }
        spare = bytes;
    }
}

pub async fn read_box(relay: &RelayHandle, id: BoxId, output: impl AsyncRead + Unpin) {
    let mut lines = Lines::of(output);
    let mut caused = 0;
    while let Some(Ok(line)) = lines.next().await {
        let before = relay.read().queued_for(id);
        relay.with(|relay| {
            relay.handle_agent_line(id, line);
            // Updates come by the hundred and cause no effects, so they are handled as one batch.
            while relay.is_only_forwarding(QUEUE_BYTES)
                && let Some(line) = Lines::next_buffered(&mut lines)
            {
                relay.handle_agent_line(id, line);
            }
        });
        let after = relay.read().queued_for(id);
        caused = if before == 0 { 0 } else { caused } + after.saturating_sub(before);
        if caused > OWN_ANSWER_BYTES || after > 2 * MAX_MESSAGE_BYTES {
            relay.until(|relay| relay.queued_for(id) <= QUEUE_BYTES).await;
        }
        relay.until(|relay| relay.to_editor.len() <= QUEUE_BYTES).await;
        if lines.read_buffer().is_empty() {
            let_writers_go_first().await;
        }
    }
}

/// Never ends, and ignores errors: if the agent stops listening, `read_box` finds out why.
pub async fn write_box(
    relay: &RelayHandle,
    id: BoxId,
    has_input: &Notify,
    mut input: impl AsyncWrite + Unpin,
    relocation: &Relocation,
) {
    let mut bytes = Vec::new();
    loop {
        bytes = relay.take_for_box(id, bytes).map(|it| relocation.of_lines(it)).unwrap_or_default();
        if bytes.is_empty() {
            has_input.notified().await;
        } else {
            _ = input.write_all(&bytes).await;
        }
    }
}

/// Yields once, so that what was just read is written before a read that would most likely find
/// nothing. Tokio's `yield_now` is slower, because it also polls the kernel for events.
async fn let_writers_go_first() {
    let mut has_yielded = false;
    let step_back = |context: &mut std::task::Context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    };
    std::future::poll_fn(step_back).await;
}
