//! Every change that the box makes to the host's disk passes through a `Mutation`, which has undo
//! record it.
//!
//! A mutation holds the mutation lock from its first check to its last act, so nothing that the box
//! does can come between them. It releases the state lock for all slow work, so lookups and reads
//! go on. Those apply the host's changes meanwhile, and `confirm` starts the request again if one
//! of these changes has outdated a check.

use std::ops::{Deref, DerefMut};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{MutexGuard, PoisonError, TryLockError};
use std::time::Instant;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Shared;
use super::surveyor::Surveyor;
use crate::base::error::Error;
use crate::base::host::git::Git;
use crate::base::stops::Stop;
use crate::workspace::filtered::disk::{self, Identity, Stat};
use crate::workspace::filtered::feed::{EventFlags, OwnWrite};
use crate::workspace::filtered::inodes::NodeId;
use crate::workspace::filtered::outcome::{Halt, Outcome, SlowWork};
use crate::workspace::filtered::state::State;
use crate::workspace::git::directories::create_directory;
use crate::workspace::{Action, Coverage, Observer, Refusal};

/// Both locks. It dereferences to the state.
pub struct Mutation<'a> {
    shared: &'a Shared,
    /// `None` only during slow work, which cannot reach this struct.
    state: Option<MutexGuard<'a, State>>,
    surveyor: MutexGuard<'a, Surveyor>,
    waiting_since: Option<Instant>,
    /// The rules' version when the state lock was last released.
    released_version: u64,
    have_rules_changed: bool,
    /// Whether undo recorded the latest action. `None` if the host has since moved its path.
    coverage: Option<Coverage>,
}

impl<'a> Mutation<'a> {
    pub(super) fn begin(
        shared: &'a Shared,
        waiting_since: Option<Instant>,
        may_wait: bool,
    ) -> Outcome<Self> {
        let surveyor = match shared.mutation.try_lock() {
            Ok(surveyor) => surveyor,
            Err(TryLockError::WouldBlock) if !may_wait => return Err(Halt::Busy),
            Err(_) => shared.mutation.lock().map_err(|_| Errno::IO)?,
        };
        let mut state = shared.lock(waiting_since).ok_or(Errno::IO)?;
        state.feed.reset_log(true);
        Ok(Self {
            shared,
            state: Some(state),
            surveyor,
            waiting_since,
            released_version: 0,
            have_rules_changed: false,
            coverage: None,
        })
    }

    /// Run git only inside `unlocked`.
    pub fn git(&self) -> &'a Git {
        &self.shared.git
    }

    /// For a refusal that is to be told even if the command goes on and succeeds.
    pub fn record_stop(&self, stop: Stop) {
        self.shared.stops.record_as_cause([stop]);
    }

    fn release(&mut self) {
        self.released_version = self.policy.version();
        self.state = None;
    }

    /// Takes the state lock again, and applies the host's latest changes.
    fn reacquire(&mut self) {
        match self.shared.lock(self.waiting_since) {
            Some(state) => self.resume_with(state),
            // After another thread's panic the box is ending, and `confirm` refuses every further
            // act.
            None => self.reacquire_without_host_changes(),
        }
    }

    fn reacquire_without_host_changes(&mut self) {
        let mut state = self.shared.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.policy.set_waiting_since(self.waiting_since);
        self.resume_with(state);
    }

    fn resume_with(&mut self, state: MutexGuard<'a, State>) {
        self.have_rules_changed |= state.policy.version() != self.released_version;
        self.state = Some(state);
    }

    /// Runs slow work without the state lock. Call `confirm` before acting on an earlier check.
    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.release();
        let result = work();
        self.reacquire();
        result
    }

    /// Halts if the rules are no longer those of the earlier checks, or if the host has put
    /// something else at one of these paths.
    pub fn confirm(&self, paths: &[&Path]) -> Outcome<()> {
        if self.shared.state.is_poisoned() {
            Err(Errno::IO.into())
        } else if self.have_rules_changed || paths.iter().any(|it| self.feed.has_host_renamed(it)) {
            Err(Halt::Outdated)
        } else {
            self.policy.require_current()
        }
    }

    /// Has undo keep what the action will destroy, without the state lock, and then runs `act`.
    pub fn recorded<T>(
        &mut self,
        action: Action,
        act: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let Some(observer) = self.shared.observer.as_deref() else { return act(self) };
        self.report_host_changes();
        let (mut act, mut outcome) = (Some(act), None);
        self.release();
        let observed = observer.observe(action, &mut || {
            self.reacquire();
            outcome = act.take().map(|act| act(self));
            self.release();
        });
        // The act is over, and any further act reads the host's changes first.
        self.reacquire_without_host_changes();
        self.coverage = observed.ok().filter(|_| !self.feed.has_host_renamed(action.path()));
        match observed {
            Ok(_) => outcome.unwrap_or(Err(Errno::IO.into())),
            Err(Refusal::Asking) => Err(Halt::Blocked),
            Err(Refusal::NoRoom) => Err(Errno::NOSPC.into()),
        }
    }

    pub fn coverage(&self) -> Option<Coverage> {
        self.coverage
    }

    /// Creates, links, renames or removes a name. `act` makes the system call, updates the tables
    /// and calls `skip_own_events`, all under the state lock.
    ///
    /// That one call has to stay under the lock. A request between it and the update would get
    /// `ESTALE` below a renamed directory, take a new file of the box's own for a secret, or reach
    /// a secret through a rename that is about to be taken back. And inotify does not say who made
    /// a change, so another thread could not tell this call's event from the host's.
    pub fn change_name<T>(
        &mut self,
        action: Action,
        act: impl FnOnce(&mut State) -> Outcome<T>,
    ) -> Outcome<T> {
        self.recorded(action, |this| {
            this.confirm(&[action.path(), action.source().unwrap_or(action.path())])?;
            if action.source().is_some() {
                this.files.note_new_name();
            }
            act(this)
        })
    }

    /// Changes the contents or the metadata of a file, wherever it is by now. Once undo has kept
    /// the file, `prepare` repeats the checks under the state lock, and `write` runs without that
    /// lock.
    pub fn change_file<T>(
        &mut self,
        (id, identity, file): (NodeId, Identity, impl AsFd),
        action: impl FnOnce(&Path) -> Action,
        prepare: impl FnOnce(&mut Self) -> Outcome<()>,
        write: impl FnOnce() -> Outcome<T>,
    ) -> Outcome<T> {
        // The project has this very file. A request that still leads to it by name gets a copy first.
        if self.policy.is_borrowed(identity) {
            return Err(Errno::STALE.into());
        }
        let act = |this: &mut Self| {
            this.confirm(&[])?;
            prepare(this)?;
            let has_links = this.inodes.get(id)?.stat().links > 1;
            let before = has_links.then(|| Stat::of(&file)).transpose()?;
            let written = this.write_unlocked(OwnWrite::File(id, identity), write)?;
            if let Some(before) = before {
                _ = this.policy.keep_vetted(&before, &file);
            }
            Ok(written)
        };
        match self.recorded_path(&file, identity)? {
            Some(path) => self.recorded(action(&path), act),
            None => act(self),
        }
    }

    /// Runs a write without the state lock, while every thread skips its inotify events.
    pub fn write_unlocked<T>(
        &mut self,
        target: OwnWrite,
        write: impl FnOnce() -> Outcome<T>,
    ) -> Outcome<T> {
        self.feed.begin_own_write(target);
        let outcome = self.unlocked(write);
        // A write that failed may have raised no event, so a skipped event may have been the
        // host's.
        if let Some(name) = self.feed.end_own_write().filter(|_| outcome.is_err()) {
            self.apply_change(name, EventFlags::MODIFY, 0);
        }
        outcome
    }

    /// The path under which undo records a change to this file. A held file's is outside the
    /// project.
    fn recorded_path(&mut self, file: impl AsFd, identity: Identity) -> Outcome<Option<PathBuf>> {
        if self.shared.observer.is_none() {
            return Ok(None);
        }
        if self.files.is_ignored_by_undo(identity) {
            // A hard link that the host adds may raise no event.
            if Stat::of(&file)?.links <= 1 {
                return Ok(None);
            }
            self.files.note_new_name();
        }
        let path = disk::path_of(&file).ok_or(Errno::NAMETOOLONG)?;
        if !path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)") {
            Ok(Some(path))
        } else if Stat::of(&file)?.links > 0 {
            Ok(self.with_undo(|undo| undo.name_of(identity.device, identity.inode)).flatten())
        } else {
            Ok(None)
        }
    }

    /// Calls the observer, if there is one, without the state lock.
    pub fn with_undo<T>(&mut self, call: impl FnOnce(&dyn Observer) -> T) -> Option<T> {
        let observer = self.shared.observer.as_deref()?;
        Some(self.unlocked(|| call(observer)))
    }

    pub(super) fn report_host_changes(&mut self) {
        let paths = self.feed.take_unreported();
        if !paths.is_empty() {
            self.with_undo(|undo| {
                for path in &paths {
                    undo.note_host_change(path);
                }
            });
        }
    }

    /// Runs a step that changes nothing, and does on the spot whatever slow work the step needs.
    /// This is for after an act, when the request can no longer start again.
    pub fn complete<T>(&mut self, mut step: impl FnMut(&mut State) -> Outcome<T>) -> Outcome<T> {
        loop {
            match step(self) {
                Err(Halt::Needs(SlowWork::Borrowed(work))) => self.unlocked(work)?,
                Err(Halt::Needs(work)) => {
                    self.waiting_since.get_or_insert_with(Instant::now);
                    self.perform(work);
                }
                outcome => return outcome,
            }
        }
    }

    /// Skips a survey that has become needless while this thread waited for the mutation lock.
    pub(super) fn perform(&mut self, work: SlowWork) {
        match work {
            SlowWork::Survey if self.policy.is_current() => {}
            SlowWork::Survey => self.survey(),
            SlowWork::Vet(path) => {
                let stat = self.policy.open_path(&path, OFlags::PATH).and_then(Stat::of);
                if stat == Err(Errno::NOENT) || stat.is_ok_and(|it| self.policy.is_vetted(&it)) {
                    return;
                }
                self.survey();
                if let Ok(stat) = stat {
                    self.policy.mark_vetted(&stat);
                }
            }
            SlowWork::Git(query) => {
                let git = self.git();
                let store = self.unlocked(|| query(git));
                let State { stand_ins, policy, .. } = &mut **self;
                store(stand_ins.git(), policy);
            }
            SlowWork::Borrowed(work) => _ = self.unlocked(work),
            SlowWork::CreateInfo(info) => {
                _ = self.recorded(Action::Create(&info), |this| {
                    Ok(this.unlocked(|| create_directory(&info))?)
                });
                self.stand_ins.note_info_attempt(info);
            }
        }
    }

    fn survey(&mut self) {
        let Some(start) = self.policy.begin_survey() else { return };
        self.release();
        let surveyed = self.surveyor.survey();
        self.reacquire();
        let changed = self.feed.reset_log(true).directories;
        match surveyed {
            Ok(view) => self.adopt_survey(view, start, changed),
            Err(error) => self.stop_box(error),
        }
    }

    /// Every request fails from now on.
    pub fn stop_box(&mut self, cause: Error) {
        self.policy.fail(cause);
        self.shared.stop_box();
    }

    /// Deletes the held versions that are no longer needed.
    pub fn delete_discarded(&mut self) {
        let discarded = self.policy.held_mut().take_discarded();
        if let Some(folder) = self.policy.held().folder().filter(|_| !discarded.is_empty()) {
            self.unlocked(|| {
                for file in &discarded {
                    folder.delete(file);
                }
            });
        }
    }
}

impl Drop for Mutation<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.delete_discarded();
            self.feed.reset_log(false);
        }
    }
}

impl Deref for Mutation<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.state.as_ref().expect("the state is locked")
    }
}

impl DerefMut for Mutation<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.state.as_mut().expect("the state is locked")
    }
}
