//! How the server's tasks share the relay, and wait for it.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;
use tokio::sync::{Notify, oneshot};

use super::host::HostLookups;
use super::pipes::QUEUE_BYTES;
use crate::acp::relay::{self, BoxId, CallId, DialogOwner, EditorRequestId, Effect};
use crate::base::jsonrpc::Outgoing;
use crate::gate::{Dialog, Reply};

type Relay = relay::Relay<HostLookups>;

pub struct RelayHandle {
    relay: RefCell<Relay>,
    /// Borrowed while effects are carried out, so that the effects which they cause do not nest.
    carry_out: RefCell<Box<dyn Fn(Effect)>>,
    awaited_replies: RefCell<BTreeMap<EditorRequestId, oneshot::Sender<Reply>>>,
    editor_has_output: Notify,
    queue_has_shrunk: Notify,
}

impl RelayHandle {
    pub fn new(relay: Relay, carry_out: impl Fn(Effect) + 'static) -> Rc<Self> {
        Rc::new(Self {
            relay: relay.into(),
            carry_out: RefCell::new(Box::new(carry_out)),
            awaited_replies: RefCell::default(),
            editor_has_output: Notify::new(),
            queue_has_shrunk: Notify::new(),
        })
    }

    /// The result must be dropped before the next `await` or call of `with`.
    pub fn read(&self) -> Ref<'_, Relay> {
        self.relay.borrow()
    }

    /// Gives the relay input, and carries out the effects that follow.
    pub fn with<T>(&self, act: impl FnOnce(&mut Relay) -> T) -> T {
        let result = act(&mut self.relay.borrow_mut());
        // The editor's writer is woken first, so that it runs before whatever the effects start.
        if !self.read().to_editor.is_empty() || self.read().is_done() {
            self.editor_has_output.notify_one();
        }
        if let Ok(carry_out) = self.carry_out.try_borrow_mut() {
            while let Some(effect) = { self.relay.borrow_mut().poll_effect() } {
                carry_out(effect);
            }
        }
        result
    }

    pub async fn show_dialog(&self, owner: DialogOwner, dialog: Dialog) -> Reply {
        self.await_reply(|relay| relay.open_dialog(owner, dialog)).await
    }

    pub async fn ask_editor(&self, call: CallId, method: &str, params: Value) -> Reply {
        self.await_reply(|relay| relay.request_from_editor(call, method, params)).await
    }

    /// Waits for the editor's reply to the request that `send` makes.
    pub async fn await_reply(
        &self,
        send: impl FnOnce(&mut Relay) -> Result<EditorRequestId, Reply>,
    ) -> Reply {
        let (sender, reply) = oneshot::channel();
        match self.with(send) {
            Ok(id) => self.awaited_replies.borrow_mut().insert(id, sender),
            Err(reply) => return reply,
        };
        reply.await.unwrap_or(Reply::Cancelled)
    }

    pub fn deliver(&self, id: EditorRequestId, reply: Reply) {
        if let Some(sender) = self.awaited_replies.borrow_mut().remove(&id) {
            _ = sender.send(reply);
        }
    }

    /// Waits for bytes to write to the editor. `None` once the relay is done.
    pub async fn next_for_editor(&self, mut spare: Vec<u8>) -> Option<Vec<u8>> {
        loop {
            spare = self.take(&mut self.relay.borrow_mut().to_editor, spare);
            if !spare.is_empty() {
                return Some(spare);
            } else if self.read().is_done() {
                return None;
            }
            self.editor_has_output.notified().await;
        }
    }

    pub fn take_for_box(&self, id: BoxId, spare: Vec<u8>) -> Option<Vec<u8>> {
        self.relay.borrow_mut().outgoing(id).map(|outgoing| self.take(outgoing, spare))
    }

    /// The queue goes on in the memory of `spare`, unless that is too large to keep.
    fn take(&self, outgoing: &mut Outgoing, spare: Vec<u8>) -> Vec<u8> {
        self.note_shrunk_queue();
        outgoing.take(if spare.capacity() > 4 * QUEUE_BYTES { Vec::new() } else { spare })
    }

    pub fn note_shrunk_queue(&self) {
        self.queue_has_shrunk.notify_waiters();
    }

    /// Waits for a condition on the lengths of the relay's queues.
    pub async fn until(&self, has_room: impl Fn(&Relay) -> bool) {
        while !has_room(&self.read()) {
            self.queue_has_shrunk.notified().await;
        }
    }
}
