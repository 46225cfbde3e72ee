//! Wakes an agent for its plugins' work, one run at a time, with nobody to ask.

mod polls;
mod runs;
pub(super) mod webhooks;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use polls::News;
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::installed::Installed;
use super::registry::Registry;
use super::{Event, Wakes};
use crate::base::config::digest;
use crate::base::error::{Context, Error, Result};
use crate::base::store::{Ledger, Waiting};
use crate::headless::Report;
use crate::launch::BoxGate;
use crate::launch::agents::Choice;

/// A run that fails is tried again after the next interval. The last try starts a new session.
const MAX_ATTEMPTS: u32 = 3;

/// How long a poll's news waits for a webhook that would tell the same.
const WEBHOOK_GRACE: Duration = Duration::from_secs(5);

pub struct Schedule {
    pub interval: Duration,
    pub run_timeout: Duration,
}

pub struct Watcher {
    box_gate: Rc<BoxGate>,
    registry: Registry,
    workspace: PathBuf,
    /// Names this agent in this workspace, in the store.
    name: String,
    _lock: File,
    schedule: Schedule,
    arrived: Notify,
    identities: RefCell<HashMap<String, String>>,
    /// Of polled work, by plugin, task and signature. Events have theirs in the store.
    attempts: RefCell<HashMap<[String; 3], u32>>,
    report: Box<dyn Fn(Happening)>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Happening {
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

/// What has had its chance since the last interval began.
#[derive(Default)]
struct Tried {
    events: HashSet<i64>,
    tasks: HashSet<(String, String)>,
}

impl Watcher {
    pub async fn new(
        box_gate: Rc<BoxGate>,
        schedule: Schedule,
        report: Box<dyn Fn(Happening)>,
    ) -> Result<Rc<Self>> {
        let workspace = box_gate
            .context
            .workspace
            .clone()
            .ok_or_else(|| Error::usage("watch needs a project"))?;
        if box_gate.app.agent == Choice::Shell {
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
            registry: Registry::load(&box_gate.context).await,
            box_gate,
            workspace,
            name,
            _lock: lock,
            schedule,
            arrived: Notify::new(),
            identities: RefCell::default(),
            attempts: RefCell::default(),
            report,
        }))
    }

    /// Does what there is to do now.
    pub async fn once(&self) -> Result<()> {
        self.announce(None)?;
        self.round(&mut Tried::default(), None).await
    }

    /// Ends only with an error.
    pub async fn watch(self: &Rc<Self>, port: Option<u16>) -> Result<()> {
        let Some(port) = port else {
            self.announce(None)?;
            return self.work(None).await;
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        self.announce(Some(listener.local_addr().context("cannot listen")?.port()))?;
        tokio::select! {
            never = self.listen(listener) => match never {},
            ended = self.work(Some(WEBHOOK_GRACE)) => ended,
        }
    }

    pub async fn shut_down(&self) {
        self.registry.shut_down().await;
    }

    fn announce(&self, port: Option<u16>) -> Result<()> {
        let mut has_source = false;
        for slot in &self.registry.0 {
            let plugin = slot.name.clone();
            let failed = |error: Error| Happening::Failed {
                plugin: plugin.clone(),
                task: None,
                error: error.to_string(),
            };
            let Ok(installed) = slot.get().map_err(|error| self.tell(failed(error))) else {
                continue;
            };
            if !installed.kinds.is_empty() {
                has_source = true;
                self.tell(Happening::Polling {
                    plugin: plugin.clone(),
                    kinds: installed.kinds.clone(),
                });
            }
            match port.filter(|_| installed.plugin.webhook().is_some()) {
                Some(port) if self.secret_of(installed).is_some() => {
                    has_source = true;
                    self.tell(Happening::Listening {
                        url: format!("http://127.0.0.1:{port}/{plugin}"),
                        plugin,
                    });
                }
                Some(_) => {
                    let variable = installed.entry.webhook_secret_variable(&plugin);
                    self.tell(failed(
                        Error::new("its webhook is off").fix(format!("set {variable}")),
                    ));
                }
                None => {}
            }
        }
        let nothing = || {
            Error::usage("there is nothing to watch")
                .fix("turn on a plugin with a work check, or one with a webhook and give --port")
        };
        (has_source || !self.ledger().waiting()?.is_empty()).then_some(()).ok_or_else(nothing)
    }

    async fn work(&self, grace: Option<Duration>) -> Result<()> {
        loop {
            let mut tried = Tried::default();
            self.round(&mut tried, grace).await.unwrap_or_else(|error| tracing::warn!("{error}"));
            let next = Instant::now() + self.schedule.interval;
            loop {
                tokio::select! {
                    biased;
                    () = sleep_until(next) => break,
                    () = self.arrived.notified() => {}
                }
                self.take_events(&mut tried)
                    .await
                    .unwrap_or_else(|error| tracing::warn!("{error}"));
            }
        }
    }

    /// A run can take long, so what is news is asked anew after each.
    async fn round(&self, tried: &mut Tried, grace: Option<Duration>) -> Result<()> {
        loop {
            self.take_events(tried).await?;
            let snapshot = self.poll().await;
            let news = self.news(&snapshot)?;
            if let Some(grace) = grace.filter(|_| !news.is_empty()) {
                tokio::time::sleep(grace).await;
            }
            // What came in meanwhile may be the same news, and says more.
            if self.ledger().waiting()?.iter().any(|it| !tried.events.contains(&it.sequence)) {
                continue;
            }
            let mut news = news.into_iter();
            let is_first =
                |news: &News| tried.tasks.insert((news.plugin.into(), news.work.task.clone()));
            let Some(News { plugin, kind, work }) = news.find(is_first) else { return Ok(()) };
            let key = [plugin.into(), work.task.clone(), work.signature.clone()];
            let attempt = self.attempts.borrow_mut().remove(&key).unwrap_or(0) + 1;
            let summary = format!("{kind}: {}", work.summary);
            match self.wake((plugin, &work.task), &summary, attempt, &snapshot, None).await? {
                false if attempt < MAX_ATTEMPTS => {
                    _ = self.attempts.borrow_mut().insert(key, attempt)
                }
                false => self.advance((plugin, &work.task), &snapshot, &[]).await?,
                true => {}
            }
        }
    }

    async fn take_events(&self, tried: &mut Tried) -> Result<()> {
        let ledger = self.ledger();
        while let Some(waiting) =
            ledger.waiting()?.into_iter().find(|it| tried.events.insert(it.sequence))
        {
            // While its plugin is broken, an event waits.
            let Ok(installed) = self.registry.get(&waiting.plugin) else { continue };
            self.take_event(installed, &waiting, tried).await?;
        }
        Ok(())
    }

    async fn take_event(
        &self,
        installed: &Installed,
        waiting: &Waiting,
        tried: &mut Tried,
    ) -> Result<()> {
        let Ok(Event { task, sender, summary, wakes, .. }) = serde_json::from_str(&waiting.event)
        else {
            return self.ledger().finish(waiting.sequence);
        };
        let plugin = installed.name.clone();
        let is_sender =
            |name: &String| sender.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name.trim()));
        let own = match self.identity(installed).await {
            Ok(own) => own,
            Err(error) => {
                self.tell(Happening::Failed { plugin, task: Some(task), error });
                return Ok(());
            }
        };
        let reason = if own.as_ref().is_some_and(is_sender) {
            "it is the echo of the plugin's own action"
        } else if installed
            .entry
            .senders
            .as_ref()
            .is_some_and(|senders| !senders.iter().any(is_sender))
        {
            "its sender is not listed"
        } else if wakes == Wakes::Waiting && self.ledger().session_of(&plugin, &task)?.is_none() {
            "no session waits for it"
        } else if waiting.attempts >= MAX_ATTEMPTS - u32::from(wakes == Wakes::Waiting) {
            "its runs failed too often"
        } else {
            // Counted first, so that an event that brings boxgate down cannot do so for ever.
            self.ledger().count_attempt(waiting.sequence)?;
            let snapshot = self.poll().await;
            let (attempt, event) = (waiting.attempts + 1, Some(waiting.sequence));
            self.wake((&plugin, &task), &summary, attempt, &snapshot, event).await?;
            tried.tasks.insert((plugin, task));
            return Ok(());
        };
        self.ledger().finish(waiting.sequence)?;
        self.tell(Happening::Skipped { plugin, task, reason });
        Ok(())
    }

    async fn identity(&self, installed: &Installed) -> Result<Option<String>, String> {
        if installed.plugin.probe().is_some()
            && !self.identities.borrow().contains_key(&installed.name)
        {
            let identity =
                installed.probe(&self.box_gate).await.map_err(|failure| failure.to_string())?;
            self.identities.borrow_mut().insert(installed.name.clone(), identity);
        }
        Ok(self.identities.borrow().get(&installed.name).cloned())
    }

    fn ledger(&self) -> Ledger<'_> {
        Ledger { store: &self.box_gate.app.store, watcher: &self.name }
    }

    fn tell(&self, happening: Happening) {
        (self.report)(happening);
    }
}
