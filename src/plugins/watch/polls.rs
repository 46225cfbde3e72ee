//! Polls for work. A task's watermark is the signature that it had when the agent last saw it.

use std::collections::HashMap;

use super::Watcher;
use crate::base::error::Result;
use crate::plugins::Work;
use crate::plugins::toolbox::RecordedWrite;

/// One plugin's open work of one kind, at one moment.
pub struct Listing {
    pub plugin: String,
    pub kind: String,
    work: Vec<Work>,
}

impl Watcher {
    /// A check that fails has no listing.
    pub(super) async fn poll(&self) -> Vec<Listing> {
        let mut listings = Vec::new();
        for installed in self.registry.working() {
            for kind in &installed.kinds {
                let plugin = installed.name.clone();
                match installed.poll(kind, &self.box_gate).await {
                    Ok(work) => listings.push(Listing { plugin, kind: kind.clone(), work }),
                    Err(failure) => self.report_failure(&plugin, None, failure),
                }
            }
        }
        listings
    }

    /// The work whose signature differs from its watermark. Work that is gone loses its watermark.
    pub(super) fn changes<'a>(&self, now: &'a [Listing]) -> Result<Vec<(&'a Listing, &'a Work)>> {
        let (stored, mut changes) = (self.stored(), Vec::new());
        for listing @ Listing { plugin, kind, work } in now {
            let mut marks = stored.watermarks(plugin, kind)?;
            for work in distinct(work) {
                if marks.remove(&work.task).as_ref() != Some(&work.signature) {
                    changes.push((listing, work));
                }
            }
            for gone in marks.keys() {
                stored.mark(plugin, kind, gone, None)?;
            }
        }
        Ok(changes)
    }

    /// Moves the task's watermark to its state `before` the run. Only tasks that the run wrote to
    /// are moved further, so any other change in the meantime still wakes the agent.
    pub(super) async fn advance_watermarks(
        &self,
        woken: (&str, &str),
        before: &[Listing],
        writes: &[RecordedWrite],
    ) -> Result<()> {
        let stored = self.stored();
        for Listing { plugin, kind, work } in before.iter().filter(|it| it.plugin == woken.0) {
            if let Some(work) = work.iter().find(|work| work.task == woken.1) {
                stored.mark(plugin, kind, &work.task, Some(&work.signature))?;
            }
        }
        // A write that names no task is taken to be about the one that the agent was woken for.
        let was_written = |plugin: &str, task: &String| {
            let names_it = |write: &RecordedWrite| match write.tasks.as_slice() {
                [] => (plugin, task.as_str()) == woken,
                tasks => tasks.contains(task),
            };
            writes.iter().filter(|write| write.plugin == plugin).any(names_it)
        };
        if writes.is_empty() || before.is_empty() {
            return Ok(());
        }
        for Listing { plugin, kind, work } in self.poll().await {
            let Some(earlier) = before.iter().find(|it| it.plugin == plugin && it.kind == kind)
            else {
                continue;
            };
            let marks = stored.watermarks(&plugin, &kind)?;
            let was_changed: HashMap<_, _> = distinct(&earlier.work)
                .map(|it| (&it.task, marks.get(&it.task) != Some(&it.signature)))
                .collect();
            for work in distinct(&work).filter(|it| was_written(&plugin, &it.task)) {
                if was_changed.get(&work.task) != Some(&true) {
                    stored.mark(&plugin, &kind, &work.task, Some(&work.signature))?;
                }
            }
        }
        Ok(())
    }
}

/// Keeps each task's first entry. Pages can overlap, and a task with two signatures would always
/// look changed.
fn distinct(work: &[Work]) -> impl Iterator<Item = &Work> {
    let mut seen = std::collections::HashSet::new();
    work.iter().filter(move |work| seen.insert(&work.task))
}
