//! When the trees must be surveyed, and what a survey does to the rules. The first survey runs
//! while the agent starts. Another follows whenever the host changes something that a survey
//! depends on.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use super::{Entry, Policy, Scope, is_repository};
use crate::base::error::Error;
use crate::secrets::names::IGNORE_FILES;
use crate::workspace::View;
use crate::workspace::filtered::disk::{self, Stat, Time};
use crate::workspace::filtered::outcome::{Halt, Outcome, SlowWork};
use crate::workspace::rules::{Access, Fact};
use crate::workspace::survey::{Found, Survey};

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    First,
    Idle,
    /// A survey is running because the rules are stale, so every decision waits for it.
    Refreshing,
    /// A survey is running to find one file's hard links. Only requests for that file wait for it.
    Vetting,
    Failed,
}

/// When a survey began, by the clock that stamps files and by the monotonic clock.
#[derive(Clone, Copy)]
pub struct SurveyStart(Time, Instant);

impl SurveyStart {
    pub fn now() -> Self {
        Self(disk::now(), Instant::now())
    }
}

impl Policy {
    /// Comes before every decision, and halts the request if the rules are stale. Once a survey has
    /// failed, this always fails.
    pub fn require_current(&self) -> Outcome<()> {
        match self.stage {
            Stage::Failed => Err(Errno::IO.into()),
            _ if self.is_current() || self.has_fresh_survey() => Ok(()),
            _ => Err(Halt::Needs(SlowWork::Survey)),
        }
    }

    pub fn is_current(&self) -> bool {
        matches!(self.stage, Stage::Idle | Stage::Vetting) && !self.is_survey_due
    }

    pub fn is_first_survey_pending(&self) -> bool {
        self.stage == Stage::First
    }

    /// Tells the policy since when the request that holds the state lock has waited for slow work.
    pub fn set_waiting_since(&mut self, since: Option<Instant>) {
        self.waiting_since = since;
    }

    /// Whether work that began at `began` has seen all that the host did before the present
    /// request. The request then uses the result even if the host has changed more since. It would
    /// otherwise never be answered while the host keeps changing a file.
    pub fn is_fresh(&self, began: Instant) -> bool {
        self.waiting_since.is_some_and(|since| began >= since)
    }

    fn has_fresh_survey(&self) -> bool {
        self.is_fresh(self.surveyed_at.1)
    }

    pub fn request_survey_if(&mut self, is_needed: bool) {
        self.is_survey_due |= is_needed;
    }

    /// Whether the file has changed since the survey behind the present rules began.
    pub fn is_newer_than_survey(&self, stat: &Stat) -> bool {
        stat.changed >= self.surveyed_at.0
    }

    /// Returns `None` if a survey has failed.
    pub fn begin_survey(&mut self) -> Option<SurveyStart> {
        match self.stage {
            Stage::Failed => return None,
            Stage::First => return Some(self.surveyed_at),
            _ if std::mem::take(&mut self.is_survey_due) => self.stage = Stage::Refreshing,
            _ => self.stage = Stage::Vetting,
        }
        Some(SurveyStart::now())
    }

    pub fn fail(&mut self, error: Error) {
        self.stage = Stage::Failed;
        _ = self.published.failure.set(error.within("the filtered view has stopped the box"));
    }

    /// Replaces the rules with a survey's. Returns the hidden paths that git must be told of, each
    /// with whether it is a directory.
    pub fn adopt(&mut self, mut view: View, start: SurveyStart) -> Vec<(PathBuf, bool)> {
        if self.stage == Stage::First {
            for warning in view.warnings {
                _ = self.notices.send(warning);
            }
        } else {
            for (tree, old) in view.trees.iter_mut().zip(self.trees.iter()) {
                if tree.survey.rules.ignore_files != old.survey.rules.ignore_files {
                    self.note_new_ignore_file();
                }
                keep_narrow(&mut tree.survey, &old.survey);
            }
        }
        (self.trees, self.stage, self.surveyed_at) = (Arc::new(view.trees), Stage::Idle, start);
        self.vetted.clear();
        let mut hidden = Vec::new();
        for tree in 0..self.trees.len() {
            for (path, found) in self.trees[tree].survey.found.clone() {
                let Some(stat) = self.stat_path(&path) else { continue };
                // In this view, a socket or a FIFO leads to no process of the host.
                if matches!(stat.kind(), FileType::Socket | FileType::Fifo) {
                    self.survey_mut(tree).rules.facts.remove(&path);
                    continue;
                }
                let lineage = self.trees[tree].survey.rules.lineage(&path, stat.is_directory());
                if lineage.access() == Access::Hidden && !self.own.contains(&stat) {
                    self.remember_secret(&path, &stat, &lineage);
                    if !matches!(found, Found::OpenDirectory | Found::Link) {
                        hidden.push((path, stat.is_directory()));
                    }
                }
            }
        }
        self.publish();
        hidden
    }

    pub fn note_new_ignore_file(&self) {
        self.published.has_new_ignore_file.store(true, Ordering::Relaxed);
    }

    /// Whether the host's change to this name could change what a survey finds.
    pub fn affects_survey(&self, scope: &Scope, name: &OsStr, kind: Option<FileType>) -> bool {
        let survey = &self.trees[scope.tree].survey;
        let has_rule =
            || self.lineage_in(scope, &scope.path.join(name), false).1.access() != Access::Visible;
        // The user, or another box, has just made a bare repository here.
        let is_new_repository = || {
            let has = |marker: &str| self.stat_path(&scope.path.join(marker)).is_some();
            ["HEAD", "objects", "refs"].iter().any(|marker| name == *marker)
                && !scope.lineage.is_git_directory
                && !scope.lineage.in_git_storage
                && is_repository(has)
        };
        !scope.lineage.in_dependencies
            && (IGNORE_FILES.iter().any(|file| name == *file)
                || is_new_repository()
                || survey.reads(&scope.path, name)
                || name == ".git" && !survey.repositories.contains_key(&scope.path)
                || kind == Some(FileType::Symlink) && has_rule())
    }

    /// Whether this directory has an ignore file that the survey missed, or a file that the survey
    /// read and that has changed since.
    pub fn has_unsurveyed_input(&self, scope: &Scope, opened: impl AsFd) -> bool {
        let survey = &self.trees[scope.tree].survey;
        let is_known =
            self.is_first_survey_pending() || survey.rules.ignore_files.contains_key(&scope.path);
        let is_missed = |file: Stat| {
            !file.is_directory()
                && (self.is_newer_than_survey(&file) || !is_known && !scope.lineage.in_git_storage)
        };
        let read = survey.read.get(&scope.path).into_iter().flatten();
        IGNORE_FILES.iter().any(|name| Stat::at(&opened, name).is_ok_and(is_missed))
            || read
                .flat_map(|name| Stat::at(&opened, name))
                .any(|file| self.is_newer_than_survey(&file))
    }

    /// Whether the survey looked into this directory, and found nothing of note. A running survey
    /// may yet find something.
    pub fn is_plain_directory(&self, scope: &Scope, path: &Path) -> bool {
        let survey = &self.trees[scope.tree].survey;
        let mut noted = (survey.found.keys().chain(survey.rules.facts.keys()))
            .chain(survey.rules.ignore_files.keys().chain(&survey.rules.git_directories));
        self.stage == Stage::Idle
            && !scope.lineage.in_dependencies
            && !noted.any(|noted| noted.starts_with(path))
    }

    /// Comes before a file is read or changed, since another of its hard links may be hidden.
    pub fn require_vetted(&self, entry: &Entry) -> Outcome<()> {
        let has_no_secret = self.fork(entry.tree).is_some();
        match has_no_secret
            || entry.is_hidden()
            || self.is_vetted(&entry.stat)
            || self.has_fresh_survey()
        {
            true => Ok(()),
            false => Err(Halt::Needs(SlowWork::Vet(entry.path.clone()))),
        }
    }

    /// Whether all names of the file are accounted for. A new name changes a file's change time, so
    /// the survey saw all names of an older file.
    pub fn is_vetted(&self, stat: &Stat) -> bool {
        stat.links < 2
            || stat.is_directory()
            || !self.is_newer_than_survey(stat)
            || self.vetted.get(&stat.identity) == Some(&stat.changed)
    }

    pub fn mark_vetted(&mut self, stat: &Stat) {
        self.vetted.insert(stat.identity, stat.changed);
    }

    /// Follows the box's own change to a file, which calls for no survey if the file was vetted.
    pub fn keep_vetted(&mut self, before: &Stat, file: impl AsFd) -> Result<Stat> {
        let after = Stat::of(file)?;
        if after.links > 1 && !after.is_directory() && self.is_vetted(before) {
            self.mark_vetted(&after);
        } else {
            self.vetted.remove(&after.identity);
        }
        Ok(after)
    }
}

/// While a box runs, rules only narrow: an editor empties an ignore file before it writes it, and
/// the box can forge the index.
fn keep_narrow(new: &mut Survey, old: &Survey) {
    new.templates.clone_from(&old.templates);
    let (rules, old_rules) = (&mut new.rules, &old.rules);
    rules.facts.retain(|_, fact| !matches!(fact, Fact::TrackedSource));
    for (path, fact) in &old_rules.facts {
        let is_stricter = |new: &Fact| matches!((fact, new), (Fact::Hidden(_), Fact::ReadOnly(_)));
        // Each survey finds the `Secret` facts anew, and an unlistable directory may be open again.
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
