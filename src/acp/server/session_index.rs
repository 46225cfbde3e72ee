//! Keeps the store's list of sessions current, for `session/list` and `session/load`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::base::error::Result;
use crate::base::store::SessionRecord;
use crate::launch::App;

/// How often a record is written when only its time has changed, as it does with every turn.
const REWRITE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct SessionIndex {
    recently_saved: RefCell<BTreeMap<String, (SessionRecord, Instant)>>,
}

impl SessionIndex {
    pub fn save(&self, app: &App, record: SessionRecord) {
        if !record.is_used {
            return;
        }
        let mut saved = self.recently_saved.borrow_mut();
        saved.retain(|_, (_, when)| when.elapsed() < REWRITE_INTERVAL);
        if saved.get(&record.id).is_none_or(|(last, _)| *last != record) {
            let dated = SessionRecord { updated: jiff::Timestamp::now(), ..record.clone() };
            warn(app.store.save_session(&app.storage_name(), &dated));
            saved.insert(record.id.clone(), (record, Instant::now()));
        }
    }

    pub fn delete(&self, app: &App, name: &str) {
        self.recently_saved.borrow_mut().remove(name);
        warn(app.store.forget_session(&app.storage_name(), name));
    }

    pub fn save_prompt(&self, app: &App, name: &str, blocks: &str) {
        warn(app.store.save_prompt(&app.storage_name(), name, blocks));
    }

    pub fn copy_prompts(&self, app: &App, from: &str, to: &str) {
        warn(app.store.copy_prompts(&app.storage_name(), from, to));
    }
}

/// A turn goes on even if the index cannot be written.
fn warn(written: Result<()>) {
    if let Err(error) = written {
        tracing::warn!("{error}");
    }
}
