//! What only a walk of the trees can tell. The first walk runs while the agent starts, and another
//! follows whenever the host changes something that it could depend on.

use std::collections::BTreeMap;
use std::io;
use std::net::Shutdown;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::disk::{self, Time};
use super::state::State;
use crate::base::error::{Error, Result};
use crate::base::store::Withheld;
use crate::workspace::rules::{Access, Fact};
use crate::workspace::survey::{Found, Survey};
use crate::workspace::view::{Later, Roots};
use crate::workspace::{View, Viewer};

pub type WithheldPaths = BTreeMap<PathBuf, Withheld>;
type Record = Box<dyn Fn(&WithheldPaths, &WithheldPaths) -> Result<()> + Send>;

pub struct Surveys {
    stage: Stage,
    later: Arc<Later>,
    /// When the latest one began.
    pub taken: Time,
    pub is_due: bool,
}

enum Stage {
    First(JoinHandle<(Walker, Result<View>)>),
    Done(Box<Walker>),
    Failed,
}

struct Walker {
    viewer: Viewer,
    roots: Roots,
    writable: bool,
    record: Record,
}

impl Walker {
    fn walk(&mut self) -> Result<View> {
        let before = self.viewer.withheld.clone();
        let view = View { roots: self.roots.clone(), ..View::default() };
        let view = self.viewer.survey(view, self.writable)?;
        if before != self.viewer.withheld {
            (self.record)(&before, &self.viewer.withheld)?;
        }
        Ok(view)
    }
}

/// Nobody may wait for ever for a survey that failed.
struct Fallback(Arc<Later>);

impl Drop for Fallback {
    fn drop(&mut self) {
        self.0.surveyed.get_or_init(View::default);
    }
}

/// A launch that fails early must not leave the first one waiting.
impl Drop for Surveys {
    fn drop(&mut self) {
        self.later.begin_survey();
    }
}

impl Surveys {
    pub fn begin(view: &View, viewer: Viewer, record: Record) -> io::Result<Self> {
        let (later, taken) = (view.later.clone().unwrap_or_default(), disk::now());
        let writable = view.trees.iter().any(|tree| tree.writable);
        let mut walker = Walker { viewer, roots: view.roots.clone(), writable, record };
        let fallback = Fallback(later.clone());
        let first = std::thread::Builder::new().name("view survey".into()).spawn(move || {
            fallback.0.is_wanted.wait();
            let view = walker.walk();
            if let Ok(view) = &view {
                fallback.0.publish(view.trees.clone());
                _ = fallback.0.surveyed.set(view.clone());
            }
            drop(fallback);
            (walker, view)
        })?;
        Ok(Self { stage: Stage::First(first), later, taken, is_due: false })
    }

    pub fn is_first_under_way(&self) -> bool {
        matches!(self.stage, Stage::First(_))
    }

    pub fn is_current(&self) -> bool {
        matches!(self.stage, Stage::Done(_)) && !self.is_due
    }

    pub fn first(&self) -> Arc<Later> {
        self.later.clone()
    }
}

impl State {
    /// Comes before every decision. Once it has failed, it always does.
    pub fn be_surveyed(&mut self) -> rustix::io::Result<()> {
        if self.surveys.is_current() {
            return Ok(());
        }
        let (walker, view) = match std::mem::replace(&mut self.surveys.stage, Stage::Failed) {
            Stage::Failed => return Err(Errno::IO),
            Stage::First(first) => {
                self.surveys.later.begin_survey();
                let (walker, view) =
                    first.join().map_err(|_| self.stop(Error::new("the survey failed")))?;
                let mut view = view.map_err(|error| self.stop(error))?;
                view.warnings.drain(..).for_each(|warning| self.tell(warning));
                (Box::new(walker), view)
            }
            Stage::Done(mut walker) => {
                (self.surveys.is_due, self.surveys.taken) = (false, disk::now());
                let mut view = walker.walk().map_err(|error| self.stop(error))?;
                for (tree, old) in view.trees.iter_mut().zip(&self.trees) {
                    if tree.survey.rules.ignore_files != old.survey.rules.ignore_files {
                        self.surveys.later.has_new_ignore_file.store(true, Ordering::Relaxed);
                    }
                    keep_narrow(&mut tree.survey, &old.survey);
                }
                (walker, view)
            }
        };
        self.surveys.stage = Stage::Done(walker);
        self.adopt(view);
        Ok(())
    }

    fn adopt(&mut self, view: View) {
        self.trees = view.trees;
        self.vetted.clear();
        for tree in 0..self.trees.len() {
            let survey = &self.trees[tree].survey;
            let found: Vec<_> =
                survey.found.iter().map(|(path, found)| (path.clone(), found.clone())).collect();
            for directory in survey.rules.git_directories.clone() {
                if let Ok(opened) = self.open_path(&directory, OFlags::PATH) {
                    self.watch_git_directory(&opened);
                }
            }
            for (path, found) in found {
                let Some(stat) = self.stat_path(&path) else { continue };
                let rules = &mut self.trees[tree].survey.rules;
                // In this view they lead to no process of the host.
                if matches!(stat.kind(), FileType::Socket | FileType::Fifo) {
                    rules.facts.remove(&path);
                    continue;
                }
                let lineage = rules.lineage(&path, stat.is_directory());
                if lineage.access() == Access::Hidden && !self.made.holds(&stat) {
                    self.keep_secret(&path, &stat, &lineage);
                    if !matches!(found, Found::OpenDirectory | Found::Link) {
                        self.stand_ins.note(path, stat.is_directory());
                    }
                }
            }
        }
        self.stand_ins.unannounced.clear();
        self.publish_rules();
        self.judge_open_files_again();
    }

    /// Follows each change to the rules, so that the gate and the relay decide as the view does.
    pub fn publish_rules(&mut self) {
        self.nodes.epoch += 1;
        self.surveys.later.publish(self.trees.clone());
    }

    fn stop(&self, error: Error) -> Errno {
        _ = self.surveys.later.breakdown.set(error.within("the filtered view has stopped the box"));
        _ = self.guest.shutdown(Shutdown::Both);
        Errno::IO
    }
}

/// While a box runs, rules only narrow: an editor empties an ignore file before it writes it, and
/// the box can forge the index.
fn keep_narrow(new: &mut Survey, old: &Survey) {
    let (rules, old_rules) = (&mut new.rules, &old.rules);
    rules.facts.retain(|_, fact| !matches!(fact, Fact::TrackedSource));
    for (path, fact) in &old_rules.facts {
        let is_stricter = |new: &Fact| matches!((fact, new), (Fact::Hidden(_), Fact::ReadOnly(_)));
        // Each survey finds those anew, and a directory that it could not list may be open again.
        if !matches!(fact, Fact::Secret(_)) && rules.facts.get(path).is_none_or(is_stricter) {
            rules.facts.insert(path.clone(), fact.clone());
        }
    }
    for (directory, files) in &old_rules.ignore_files {
        let kept = rules.ignore_files.entry(directory.clone()).or_default();
        let gone: Vec<_> = files.iter().filter(|file| !kept.contains(file)).cloned().collect();
        kept.extend(gone);
    }
    rules.git_directories.extend(old_rules.git_directories.iter().cloned());
}
