//! Keeps the known secrets out of model requests. A value from a hidden file often also stands in a
//! bundle, a log or git's history, where the agent can read it.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use tokio::time::{Instant, timeout_at};

use super::usable::Value;
use super::{BoxSecrets, Current};
use crate::gate::quoted;
use crate::secrets::known::Known;
use crate::secrets::masker::Masker;
use crate::workspace::secret_values::{self, SecretValue};

/// How long after the box's start a model request still waits for git's history. The first request
/// cannot hold a command's output yet.
const HISTORY_WAIT: Duration = Duration::from_secs(3);

pub struct ModelMask {
    secrets: Rc<BoxSecrets>,
    history: Shared<LocalBoxFuture<'static, Rc<Vec<SecretValue>>>>,
    started: Instant,
    /// The files' state that `masker` was built from, and whether it has the history.
    built_from: RefCell<Option<(Rc<Current>, bool)>>,
    /// Each secret comes with its description in Markdown.
    masker: RefCell<Option<Masker<Rc<str>>>>,
    /// A value that the user has replaced may still be valid, and is still in the logs.
    earlier: RefCell<Vec<SecretValue>>,
    told: RefCell<HashSet<Rc<str>>>,
}

impl ModelMask {
    pub fn start(secrets: Rc<BoxSecrets>) -> Self {
        let (view, git) = (secrets.box_gate.context.view.clone(), secrets.git.clone());
        let prompter = secrets.box_gate.prompter.clone();
        let (sender, read) = tokio::sync::oneshot::channel();
        // boxgate's exit would wait for a task of the runtime, and does not wait for a thread.
        std::thread::spawn(move || sender.send(secret_values::in_history(&view, &git)).is_ok());
        let history = async move {
            let (values, is_complete) = read.await.unwrap_or_default();
            if !is_complete {
                prompter.tell("Git's history is too long to search for secrets in full, so one in a deleted file could reach the model.".into());
            }
            Rc::new(values)
        };
        let (built_from, masker, earlier, told) = Default::default();
        let (history, started) = (history.boxed_local().shared(), Instant::now());
        Self { secrets, history, started, built_from, masker, earlier, told }
    }

    /// Catches up with the hidden files, and returns whether there is anything to mask.
    pub async fn prepare(&self) -> bool {
        self.secrets.refresh().await;
        let history = timeout_at(self.started + HISTORY_WAIT, self.history.clone()).await.ok();
        let (current, has_history) = (self.secrets.current(), history.is_some());
        let before = self.built_from.replace(Some((current.clone(), has_history)));
        if !before.is_some_and(|(files, had)| Rc::ptr_eq(&files, &current) && had == has_history) {
            self.masker
                .replace(self.build(&current, history.as_deref().map_or(&[], Vec::as_slice)));
        }
        self.masker.borrow().is_some()
    }

    fn build(&self, current: &Current, history: &[SecretValue]) -> Option<Masker<Rc<str>>> {
        let mut in_files = self.earlier.borrow_mut();
        let present: HashSet<_> = current.values.iter().map(|it| &it.known.value).collect();
        in_files.retain(|it| !present.contains(&it.known.value));
        in_files.truncate(secret_values::MAX_VALUES);
        in_files.splice(..0, current.values.iter().cloned());

        let variables = self.secrets.outside_files.usable.iter().filter_map(|it| match &it.value {
            Value::Fixed(value) => Some(Known::new(&it.name, value, &it.placeholder, true)),
            Value::Printed(_) => None,
        });
        let variables: Vec<_> = variables.collect();
        let of_files = in_files.iter().chain(history).map(|SecretValue { file, known, .. }| {
            let name = if known.name.is_empty() { "a secret".into() } else { quoted(&known.name) };
            (known, format!("{name} of {}", quoted(&file.to_string_lossy())))
        });
        let all = of_files.chain(variables.iter().map(|it| (it, quoted(&it.name))));
        Masker::new(all.flat_map(|(known, source)| {
            let source = Rc::<str>::from(source);
            known.parts.iter().map(move |part| (part, source.clone()))
        }))
    }

    pub fn apply(&self, body: Bytes) -> Bytes {
        let mut news = Vec::new();
        let note = |source: &Rc<str>| {
            if self.told.borrow_mut().insert(source.clone()) {
                news.push(source.to_string());
            }
        };
        let masked = self.masker.borrow().as_ref().and_then(|masker| masker.masked(&body, note));
        if !news.is_empty() {
            self.secrets.box_gate.prompter.tell(format!(
                "The agent has come across the real value of {}. The model gets a placeholder instead, but programs in the box can read that copy.",
                crate::base::text::some_of(&news, 5)
            ));
        }
        masked.map_or(body, Bytes::from)
    }
}
