//! Work checks, and the watermarks that say what the agent has been woken for.

use std::collections::HashMap;

use super::{Happening, Watcher};
use crate::base::error::Result;
use crate::plugins::Work;
use crate::plugins::toolbox::Write;

/// The open work at one moment. A check that failed has no entry.
pub struct Snapshot(Vec<Listing>);

struct Listing {
    plugin: String,
    kind: String,
    work: Vec<Work>,
}

pub struct News<'a> {
    pub plugin: &'a str,
    pub kind: &'a str,
    pub work: &'a Work,
}

impl Watcher {
    pub(super) async fn poll(&self) -> Snapshot {
        let mut listings = Vec::new();
        for installed in self.registry.working() {
            for kind in &installed.kinds {
                let plugin = installed.name.clone();
                match installed.poll(kind, &self.box_gate).await {
                    Ok(work) => listings.push(Listing { plugin, kind: kind.clone(), work }),
                    Err(failure) => self.tell(Happening::Failed {
                        plugin,
                        task: None,
                        error: failure.to_string(),
                    }),
                }
            }
        }
        Snapshot(listings)
    }

    /// The work whose signature is not its watermark. Work that has gone loses its watermark.
    pub(super) fn news<'a>(&self, snapshot: &'a Snapshot) -> Result<Vec<News<'a>>> {
        let (ledger, mut news) = (self.ledger(), Vec::new());
        for Listing { plugin, kind, work } in &snapshot.0 {
            let mut marks = ledger.watermarks(plugin, kind)?;
            for work in distinct(work) {
                if marks.remove(&work.task).as_ref() != Some(&work.signature) {
                    news.push(News { plugin, kind, work });
                }
            }
            marks.keys().try_for_each(|gone| ledger.mark(plugin, kind, gone, None))?;
        }
        Ok(news)
    }

    /// Notes that the agent knows of the task as it was `before` its run. Only what the run wrote
    /// to is looked at again, so whatever else happened meanwhile is still news.
    pub(super) async fn advance(
        &self,
        woken: (&str, &str),
        before: &Snapshot,
        writes: &[Write],
    ) -> Result<()> {
        let ledger = self.ledger();
        for Listing { plugin, kind, work } in before.0.iter().filter(|it| it.plugin == woken.0) {
            if let Some(work) = work.iter().find(|work| work.task == woken.1) {
                ledger.mark(plugin, kind, &work.task, Some(&work.signature))?;
            }
        }
        // A write that names no task is taken to be about the one that the agent was woken for.
        let was_moved = |plugin: &str, task: &String| {
            let names_it = |write: &Write| match write.tasks.as_slice() {
                [] => (plugin, task.as_str()) == woken,
                tasks => tasks.contains(task),
            };
            writes.iter().filter(|write| write.plugin == plugin).any(names_it)
        };
        if writes.is_empty() || before.0.is_empty() {
            return Ok(());
        }
        for Listing { plugin, kind, work } in self.poll().await.0 {
            let Some(earlier) = before.0.iter().find(|it| it.plugin == plugin && it.kind == kind)
            else {
                continue;
            };
            let marks = ledger.watermarks(&plugin, &kind)?;
            let was_news: HashMap<_, _> = distinct(&earlier.work)
                .map(|it| (&it.task, marks.get(&it.task) != Some(&it.signature)))
                .collect();
            for work in distinct(&work).filter(|it| was_moved(&plugin, &it.task)) {
                if was_news.get(&work.task) != Some(&true) {
                    ledger.mark(&plugin, &kind, &work.task, Some(&work.signature))?;
                }
            }
        }
        Ok(())
    }
}

/// Pages can overlap, and a task with two signatures would be news for ever.
fn distinct(work: &[Work]) -> impl Iterator<Item = &Work> {
    let mut seen = std::collections::HashSet::new();
    work.iter().filter(move |work| seen.insert(&work.task))
}
