//! The secrets that a box may use without seeing them, and that the model must not see either.

mod credential;
mod for_model;
mod outside_files;
mod usable;

use std::cell::RefCell;
use std::rc::Rc;

pub use for_model::ModelMask;
pub use outside_files::OutsideFiles;
use tokio::sync::Mutex;
use usable::Usable;

use super::BoxGate;
use crate::base::host::git::Git;
use crate::workspace::secret_values::{SecretFiles, SecretValue};

pub struct BoxSecrets {
    box_gate: Rc<BoxGate>,
    git: Git,
    outside_files: OutsideFiles,
    /// Locked while the hidden files are read.
    files: Mutex<SecretFiles>,
    current: RefCell<Rc<Current>>,
}

/// The secrets as they were when the hidden files were last read.
struct Current {
    values: Vec<SecretValue>,
    /// Longest placeholder first, because a shortened one may be the start of another.
    usable: Vec<Usable>,
}

impl BoxSecrets {
    /// It reads nothing yet, so a box that makes no connection pays nothing.
    pub fn new(box_gate: Rc<BoxGate>, git: Git, outside_files: OutsideFiles) -> Rc<Self> {
        let usable = usable::all(&box_gate.context, &outside_files, &[]);
        let current = RefCell::new(Rc::new(Current { values: Vec::new(), usable }));
        Rc::new(Self { box_gate, git, outside_files, files: Mutex::default(), current })
    }

    /// Takes in what the user has changed in the hidden files.
    pub async fn refresh(&self) {
        let mut files = self.files.lock().await;
        let (view, git) = (self.box_gate.context.view.clone(), self.git.clone());
        // If the caller hangs up meanwhile, the next one finds no record, and reads everything.
        let mut taken = std::mem::take(&mut *files);
        let read = move || (taken.read_if_changed(&view, &git), taken);
        let Ok((values, taken)) = tokio::task::spawn_blocking(read).await else { return };
        *files = taken;
        if let Some(values) = values {
            let usable = usable::all(&self.box_gate.context, &self.outside_files, &values);
            self.current.replace(Rc::new(Current { values, usable }));
        }
    }

    fn current(&self) -> Rc<Current> {
        self.current.borrow().clone()
    }
}
