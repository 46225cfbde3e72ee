//! The context that a plugin gets for one call.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use url::{Origin, Url};
use uuid::Uuid;

use super::{Auth, Credential, Effect};
use crate::base::error::{Error, Result};
use crate::base::store::Trace;
use crate::launch::BoxGate;
use crate::network::{Dialer, Redactor};

/// The host's services for one call that the gate has allowed.
pub struct Call {
    pub(super) plugin: String,
    pub(super) credential: Credential,
    pub(super) auth: Auth,
    /// The only origins to which the token is sent.
    pub(super) origins: Vec<Origin>,
    pub(super) effect: Effect,
    pub(super) variables: BTreeMap<String, String>,
    pub(super) max_download: u64,
    pub(super) dialer: Rc<Dialer>,
    pub(super) box_gate: Rc<BoxGate>,
    /// The id of the gate's audit record.
    pub(super) record: Uuid,
    pub(super) secrets: RefCell<Redactor>,
    pub(super) requests: Cell<u32>,
    pub(super) tasks: RefCell<Vec<String>>,
}

impl Call {
    /// [`Call::send`] adds the token by itself, so most plugins never look at this.
    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    /// One of the descriptor's variables, if it is set.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// Records that this call changed `task`. `boxgate watch` then does not wake the agent for that
    /// change, and sends the task's later events to this session.
    pub fn touched(&self, task: &str) {
        self.tasks.borrow_mut().push(task.to_lowercase());
    }

    pub(super) fn url(&self) -> Result<&Url> {
        let missing = || Error::usage("the plugin has no url").fix("set url in its table");
        self.credential.url.as_ref().ok_or_else(missing)
    }

    pub(super) fn masked(&self, text: &str) -> String {
        self.secrets.borrow().masked_text(text)
    }

    pub(super) fn trace(&self, trace: Trace) {
        if let Err(error) = self.box_gate.app.store.add_trace(self.record, trace) {
            tracing::warn!("a plugin's request is not in the log: {error}");
        }
    }
}
