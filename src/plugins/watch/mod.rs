//! `boxgate watch`: runs an unattended agent on the work that plugins report.

mod polls;
mod runs;
pub(super) mod webhooks;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::net::Ipv4Addr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use polls::Listing;
use runs::{Reason, Runs, Wake};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::installed::Installed;
use super::registry::Registry;
use super::{Event, Wakes};
use crate::base::config::digest;
use crate::base::error::{Context, Error, Result};
use crate::base::fork_name::ForkName;
use crate::base::store::{Waiting, WatcherState};
use crate::headless::Report;
use crate::launch::BoxGate;
use crate::launch::agents::AgentChoice;
use crate::launch::tools::Failure;

/// A run that fails is tried again after the next interval. The last try starts a new session.
const MAX_ATTEMPTS: u32 = 3;

/// How long a change found by a poll waits for a webhook that may report the same change.
const WEBHOOK_GRACE: Duration = Duration::from_secs(5);

pub struct Watcher {
    box_gate: Rc<BoxGate>,
    registry: Registry,
    workspace: PathBuf,
    /// The store's key for this agent in this workspace.
    name: String,
    _lock: File,
    limits: Limits,
    runs: Runs,
    arrived: Notify,
    identities: RefCell<HashMap<String, String>>,
    /// Failed runs of polled work, by plugin, task and signature. The store counts events' runs.
    attempts: RefCell<HashMap<[String; 3], u32>>,
    log: Box<dyn Fn(LogEntry)>,
}

pub struct Limits {
    pub run_timeout: Duration,
    /// How many runs work at once, each in a fork. `None` for one at a time, in the project itself.
    pub jobs: Option<NonZeroUsize>,
}

/// One line of what `boxgate watch` prints.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum LogEntry {
    Polling {
        plugin: String,
        kinds: Vec<String>,
    },
    Listening {
        plugin: String,
        url: String,
    },
    Woke {
        plugin: String,
        task: String,
        resumed: bool,
    },
    Finished {
        plugin: String,
        task: String,
        /// The fork in which the run's work is waiting.
        #[serde(skip_serializing_if = "Option::is_none")]
        fork: Option<ForkName>,
        #[serde(flatten)]
        report: Report,
    },
    Skipped {
        plugin: String,
        task: String,
        reason: &'static str,
    },
    Failed {
        plugin: String,
        task: Option<String>,
        error: String,
    },
}

/// The events and tasks attempted in this interval. None is retried before the next interval.
#[derive(Default)]
struct Attempted {
    events: HashSet<i64>,
    tasks: HashSet<(String, String)>,
    /// Those of `events` that only wait for a run to end, and how many had ended by then.
    postponed: (Vec<i64>, u64),
}

impl Watcher {
    pub async fn new(
        box_gate: Rc<BoxGate>,
        limits: Limits,
        log: Box<dyn Fn(LogEntry)>,
    ) -> Result<Rc<Self>> {
        let workspace = box_gate.context.workspace.clone();
        let workspace = workspace.ok_or_else(|| Error::usage("watch needs a project"))?;
        if box_gate.app.agent == AgentChoice::Shell {
            return Err(Error::usage("the shell agent would run what others wrote as a command")
                .fix("name an agent with a model"));
        }
        let agent = box_gate.app.agent.name();
        let name = format!("{agent}-{}", &digest(workspace.as_os_str().as_encoded_bytes())[..24]);
        let lock = box_gate.context.directories.state.join(format!("watch-{name}.lock"));
        let lock = File::create(lock).context("cannot make a lock file")?;
        if lock.try_lock().is_err() {
            return Err(Error::new(format!("{agent} is watching this project already"))
                .fix("end the other `boxgate watch`"));
        }
        Ok(Rc::new(Self {
            registry: Registry::load(&box_gate.context, |_| true).await,
            box_gate,
            workspace,
            name,
            _lock: lock,
            limits,
            runs: Runs::default(),
            arrived: Notify::new(),
            identities: RefCell::default(),
            attempts: RefCell::default(),
            log,
        }))
    }

    /// Handles the work that exists now, and returns.
    pub async fn once(self: &Rc<Self>) -> Result<()> {
        self.log_sources(None)?;
        let mut attempted = Attempted::default();
        loop {
            self.round(&mut attempted, None).await?;
            if self.runs.count() == 0 {
                return Ok(());
            }
            self.runs.one_ended().await;
        }
    }

    /// Ends only with an error.
    pub async fn watch(self: &Rc<Self>, port: Option<u16>, interval: Duration) -> Result<()> {
        let Some(port) = port else {
            self.log_sources(None)?;
            return self.run_forever(interval, None).await;
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        self.log_sources(Some(listener.local_addr().context("cannot listen")?.port()))?;
        tokio::select! {
            never = self.listen(listener) => match never {},
            ended = self.run_forever(interval, Some(WEBHOOK_GRACE)) => ended,
        }
    }

    pub async fn shut_down(&self) {
        self.runs.stop_all();
        self.registry.shut_down().await;
    }

    fn log_sources(&self, port: Option<u16>) -> Result<()> {
        let mut has_source = false;
        for slot in &self.registry.0 {
            let plugin = slot.name.clone();
            let failed = |error| self.report_failure(&slot.name, None, error);
            let Ok(installed) = slot.get().map_err(failed) else { continue };
            if !installed.kinds.is_empty() {
                has_source = true;
                let kinds = installed.kinds.clone();
                (self.log)(LogEntry::Polling { plugin: plugin.clone(), kinds });
            }
            match port.filter(|_| installed.plugin.webhook().is_some()) {
                Some(port) if self.secret_of(installed).is_some() => {
                    has_source = true;
                    let url = format!("http://127.0.0.1:{port}/{plugin}");
                    (self.log)(LogEntry::Listening { plugin, url });
                }
                Some(_) => {
                    let variable = installed.entry.webhook_secret_variable(&plugin);
                    failed(Error::new("its webhook is off").fix(format!("set {variable}")));
                }
                None => {}
            }
        }
        if !has_source && self.stored().waiting()?.is_empty() {
            return Err(Error::usage("there is nothing to watch")
                .fix("turn on a plugin with a work check, or one with a webhook and give --port"));
        }
        Ok(())
    }

    async fn run_forever(
        self: &Rc<Self>,
        interval: Duration,
        grace: Option<Duration>,
    ) -> Result<()> {
        let warn = |error: Error| tracing::warn!("{error}");
        loop {
            let mut attempted = Attempted::default();
            self.round(&mut attempted, grace).await.unwrap_or_else(warn);
            let next = Instant::now() + interval;
            loop {
                let handled = tokio::select! {
                    biased;
                    () = sleep_until(next) => break,
                    () = self.arrived.notified() => self.handle_events(&mut attempted).await,
                    () = self.runs.one_ended() => self.round(&mut attempted, grace).await,
                };
                handled.unwrap_or_else(warn);
            }
        }
    }

    /// Starts a run for each event and changed task. It polls again before each, since it may have waited long.
    async fn round(
        self: &Rc<Self>,
        attempted: &mut Attempted,
        grace: Option<Duration>,
    ) -> Result<()> {
        loop {
            self.handle_events(attempted).await?;
            self.wait_for_room().await;
            let (ended, snapshot) = (self.runs.ended(), Rc::new(self.poll().await));
            // A run that has ended meanwhile has moved the watermarks past this snapshot.
            if self.runs.ended() != ended {
                continue;
            }
            let mut changes = self.changes(&snapshot)?;
            changes.retain(|(listing, work)| !self.is_busy(&listing.plugin, &work.task));
            if let Some(grace) = grace.filter(|_| !changes.is_empty()) {
                tokio::time::sleep(grace).await;
            }
            // A new event goes first, since it may report the same change in more detail.
            if self.stored().waiting()?.iter().any(|it| !attempted.events.contains(&it.sequence))
                || self.runs.ended() != ended
                || attempted.postponed.1 != ended
            {
                continue;
            }
            let first_try = changes.into_iter().find(|(listing, work)| {
                attempted.tasks.insert((listing.plugin.clone(), work.task.clone()))
            });
            let Some((Listing { plugin, kind, .. }, work)) = first_try else {
                return Ok(());
            };
            let key = [plugin.clone(), work.task.clone(), work.signature.clone()];
            let attempt = self.attempts.borrow_mut().remove(&key).unwrap_or(0) + 1;
            let (plugin, task, summary) =
                (plugin.clone(), work.task.clone(), format!("{kind}: {}", work.summary));
            let reason = Reason::Poll { signature: work.signature.clone() };
            self.start(Wake { plugin, task, summary, attempt, before: snapshot.clone(), reason })?;
        }
    }

    async fn handle_events(self: &Rc<Self>, attempted: &mut Attempted) -> Result<()> {
        let (stored, ended) = (self.stored(), self.runs.ended());
        if std::mem::replace(&mut attempted.postponed.1, ended) != ended {
            attempted.postponed.0.drain(..).for_each(|event| _ = attempted.events.remove(&event));
        }
        while let Some(waiting) =
            stored.waiting()?.into_iter().find(|it| attempted.events.insert(it.sequence))
        {
            // An event stays queued while its plugin is broken.
            let Ok(installed) = self.registry.get(&waiting.plugin) else { continue };
            self.handle_event(installed, &waiting, attempted).await?;
        }
        Ok(())
    }

    async fn handle_event(
        self: &Rc<Self>,
        installed: &Installed,
        waiting: &Waiting,
        attempted: &mut Attempted,
    ) -> Result<()> {
        self.wait_for_room().await;
        // Its own run may have ended meanwhile.
        if !self.stored().waiting()?.iter().any(|it| it.sequence == waiting.sequence) {
            return Ok(());
        }
        let Ok(Event { task, sender, summary, wakes, .. }) = serde_json::from_str(&waiting.event)
        else {
            return self.stored().finish(waiting.sequence);
        };
        let plugin = installed.name.clone();
        let is_sender =
            |name: &String| sender.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name.trim()));
        if self.is_busy(&plugin, &task) {
            attempted.postponed.0.push(waiting.sequence);
            return Ok(());
        }
        let own = match self.identity(installed).await {
            Ok(own) => own,
            Err(error) => {
                self.report_failure(&plugin, Some(task), error);
                return Ok(());
            }
        };
        let senders = installed.entry.senders.as_ref();
        let reason = if own.as_ref().is_some_and(is_sender) {
            "it is the echo of the plugin's own action"
        } else if senders.is_some_and(|senders| !senders.iter().any(is_sender)) {
            "its sender is not listed"
        } else if wakes == Wakes::Waiting && self.stored().session_of(&plugin, &task)?.is_none() {
            "no session waits for it"
        } else if waiting.attempts >= MAX_ATTEMPTS - u32::from(wakes == Wakes::Waiting) {
            "its runs failed too often"
        } else {
            // Counted first, so that an event that crashes boxgate is not retried for ever.
            self.stored().count_attempt(waiting.sequence)?;
            let (attempt, before) = (waiting.attempts + 1, Rc::new(self.poll().await));
            attempted.tasks.insert((plugin.clone(), task.clone()));
            return self.start(Wake {
                plugin,
                task,
                summary,
                attempt,
                before,
                reason: Reason::Event(waiting.sequence),
            });
        };
        self.stored().finish(waiting.sequence)?;
        (self.log)(LogEntry::Skipped { plugin, task, reason });
        Ok(())
    }

    /// The account that owns the plugin's token. It is probed once.
    async fn identity(&self, installed: &Installed) -> Result<Option<String>, Failure> {
        let name = &installed.name;
        if installed.plugin.probe().is_some() && !self.identities.borrow().contains_key(name) {
            let identity = installed.probe(&self.box_gate).await?;
            self.identities.borrow_mut().insert(name.clone(), identity);
        }
        Ok(self.identities.borrow().get(name).cloned())
    }

    fn stored(&self) -> WatcherState<'_> {
        WatcherState { store: &self.box_gate.app.store, watcher: &self.name }
    }

    fn report_failure(&self, plugin: &str, task: Option<String>, error: impl ToString) {
        (self.log)(LogEntry::Failed { plugin: plugin.into(), task, error: error.to_string() });
    }
}
