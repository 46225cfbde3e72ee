//! Reads and writes the peers. Each pipe has one owner, and a slow reader slows whoever feeds it.

use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::codec::FramedRead;

use super::Server;
use super::boxes::BoxHandle;
use crate::acp::relay::BoxId;
use crate::base::jsonrpc::{Lines, MAX_MESSAGE_BYTES, Outgoing};

/// A producer pauses while its consumer's queue is longer than this.
pub const QUEUE_BYTES: usize = 256 << 10;
/// A peer may be writing a long message before it reads again, so it is paused for its own unread
/// answers only when it has caused this much.
const OWN_ANSWER_BYTES: usize = 4 << 20;
/// How long boxes that take nothing may keep the editor from being read.
const STALL: Duration = Duration::from_secs(2);

impl Server {
    pub(super) async fn read_editor(self: &Rc<Self>, input: impl AsyncRead + Unpin) {
        let mut lines = FramedRead::new(input, Lines::new(MAX_MESSAGE_BYTES));
        let (mut caused, mut is_stalled) = (0, false);
        while let Some(Ok(line)) = lines.next().await {
            let before = self.editors_queue();
            self.with(|relay| relay.handle_editor_line(line));
            caused =
                if before == 0 { 0 } else { caused } + self.editors_queue().saturating_sub(before);
            if caused > OWN_ANSWER_BYTES {
                self.until(|| self.editors_queue() <= QUEUE_BYTES).await;
            }
            let has_room = || self.relay.borrow().total_backlog() <= QUEUE_BYTES;
            is_stalled &= !has_room();
            while !is_stalled && !has_room() {
                let backlog = self.relay.borrow().total_backlog();
                is_stalled =
                    timeout(STALL, self.until(|| self.relay.borrow().total_backlog() < backlog))
                        .await
                        .is_err();
            }
            if lines.read_buffer().is_empty() {
                let_writers_go_first().await;
            }
        }
    }

    /// Ends when all is answered, or the editor is gone.
    pub(super) async fn write_editor(&self, mut output: impl AsyncWrite + Unpin) {
        let mut bytes = Vec::new();
        loop {
            bytes = self.take(&mut self.relay.borrow_mut().to_editor, bytes);
            if !bytes.is_empty() {
                if output.write_all(&bytes).await.is_err() || output.flush().await.is_err() {
                    return;
                }
            } else if self.relay.borrow().is_done() {
                return;
            } else {
                self.editor_has_output.notified().await;
            }
        }
    }

    pub(super) async fn read_box(self: &Rc<Self>, id: BoxId, output: impl AsyncRead + Unpin) {
        let mut lines = FramedRead::new(output, Lines::new(MAX_MESSAGE_BYTES));
        let own_queue = || self.box_queue(id);
        let mut caused = 0;
        while let Some(Ok(line)) = lines.next().await {
            let before = own_queue();
            self.with(|relay| {
                relay.handle_agent_line(id, line);
                // Updates come by the hundred, and ask nothing of the server.
                while relay.is_only_forwarding(QUEUE_BYTES)
                    && let Some(line) = Lines::whole_short_line(&mut lines)
                {
                    relay.handle_agent_line(id, line);
                }
            });
            let after = own_queue();
            caused = if before == 0 { 0 } else { caused } + after.saturating_sub(before);
            if caused > OWN_ANSWER_BYTES || after > 2 * MAX_MESSAGE_BYTES {
                self.until(|| own_queue() <= QUEUE_BYTES).await;
            }
            if self.editors_queue() > QUEUE_BYTES {
                self.until(|| self.editors_queue() <= QUEUE_BYTES).await;
            }
            if lines.read_buffer().is_empty() {
                let_writers_go_first().await;
            }
        }
    }

    /// Never ends: once the agent stops listening, the reading side finds out why.
    pub(super) async fn write_box(
        &self,
        id: BoxId,
        handle: &BoxHandle,
        mut input: impl AsyncWrite + Unpin,
        relocation: &crate::sandbox::Relocation,
    ) {
        let mut bytes = Vec::new();
        loop {
            bytes = self
                .relay
                .borrow_mut()
                .outgoing(id)
                .map(|outgoing| relocation.of_lines(self.take(outgoing, bytes)))
                .unwrap_or_default();
            if bytes.is_empty() {
                handle.has_input.notified().await;
            } else {
                _ = input.write_all(&bytes).await;
            }
        }
    }

    pub(super) fn editors_queue(&self) -> usize {
        self.relay.borrow().to_editor.len()
    }

    pub(super) fn box_queue(&self, id: BoxId) -> usize {
        self.relay.borrow().queued_for(id)
    }

    fn take(&self, outgoing: &mut Outgoing, written: Vec<u8>) -> Vec<u8> {
        self.room_was_made.notify_waiters();
        outgoing.take(if written.capacity() > 4 * QUEUE_BYTES { Vec::new() } else { written })
    }

    pub(super) async fn until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            self.room_was_made.notified().await;
        }
    }
}

/// The next read would most likely find nothing. Tokio's own yield also polls the kernel for events.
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
