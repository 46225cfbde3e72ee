//! Notices the servers that start in a box, offers them to the user, and publishes those that the
//! gate allows for as long as they listen.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Notify};
use tokio::time::{sleep, timeout};

use super::BoxGate;
use super::dev_servers::{Preference, Publication};
use crate::base::config::is_reserved_port;
use crate::gate::{Request, RuleOutcome, Subject, quoted};
use crate::guest::messages::MAX_SERVERS;
use crate::sandbox::Runner;

/// The guest reports a `listen` just before the kernel carries it out.
const SETTLING: Duration = Duration::from_millis(100);
/// How often the box is asked while it has servers. It reports no `close`.
const INTERVAL: Duration = Duration::from_secs(1);
/// On a terminal, a listener that is gone before this is taken for a test's.
const MIN_AGE: Duration = Duration::from_secs(3);

/// How a user learns of a server that is not published.
#[derive(Clone, Copy, PartialEq)]
pub enum OfferStyle {
    Question,
    Notice,
    /// A dialog would close with its turn. So the thread takes `offers_for_thread` when a turn
    /// ends, by which time the listeners of the turn's tests are gone.
    InThread,
}

pub struct ServerOffers {
    box_gate: Rc<BoxGate>,
    runner: Runner,
    last_listen: Cell<Option<Instant>>,
    servers: RefCell<BTreeMap<u16, Found>>,
    updating: Mutex<()>,
    /// Each port is offered once in a box's life.
    offered: RefCell<BTreeSet<u16>>,
    /// The ports that the user has allowed for this box alone.
    accepted: RefCell<BTreeSet<u16>>,
    /// So that a server that restarts at the same address is not announced again.
    announced: RefCell<BTreeSet<(u16, u16)>>,
}

struct Found {
    program: String,
    since: Instant,
    publication: Option<Publication>,
}

impl ServerOffers {
    pub(super) fn new(box_gate: Rc<BoxGate>, runner: Runner) -> Self {
        let (last_listen, servers, updating, offered, accepted, announced) = Default::default();
        Self { box_gate, runner, last_listen, servers, updating, offered, accepted, announced }
    }

    /// Runs for the box's life. A box without servers costs nothing.
    pub(super) async fn watch(self: Rc<Self>, has_listened: Rc<Notify>) {
        let follow = async {
            loop {
                let is_idle = self.servers.borrow().is_empty() && !self.has_just_listened();
                let patience = if is_idle { Duration::MAX } else { INTERVAL };
                if timeout(patience, has_listened.notified()).await.is_ok() {
                    self.last_listen.set(Some(Instant::now()));
                    sleep(SETTLING).await;
                }
                self.update().await;
                if self.box_gate.prompter.offer_style() != OfferStyle::InThread {
                    self.offer_on_terminal().await;
                }
            }
        };
        // A sub-run has no user, and its box ends with its turn.
        if self.box_gate.app.delegation.is_none() && self.box_gate.context.workspace.is_some() {
            follow.await
        }
    }

    fn has_just_listened(&self) -> bool {
        self.last_listen.get().is_some_and(|time| time.elapsed() < MIN_AGE)
    }

    /// Asks the box for its servers, and publishes or closes each as the gate now rules.
    pub async fn update(&self) {
        let _alone = self.updating.lock().await;
        let mut listed = self.runner.servers().await;
        let served = &self.box_gate.context.settings.served_ports;
        listed.retain(|it| it.port > 0 && !is_reserved_port(it.port) && !served.contains(&it.port));
        listed.truncate(MAX_SERVERS);
        self.servers.borrow_mut().retain(|port, _| listed.iter().any(|it| it.port == *port));
        for server in listed {
            let (port, program, since) = (server.port, server.program, Instant::now());
            let found = Found { program, since, publication: None };
            let kept = self.servers.borrow_mut().entry(port).or_insert(found).publication.take();
            let is_accepted = self.accepted.borrow().contains(&port);
            let publication = match (self.ruling(port), kept) {
                (RuleOutcome::Allow(_), None) if self.pass(port).await => self.publish(port),
                (RuleOutcome::Allow(_), kept) => kept,
                (_, kept) if is_accepted => kept.or_else(|| self.publish(port)),
                _ => None,
            };
            self.servers.borrow_mut().entry(port).and_modify(|it| it.publication = publication);
        }
    }

    fn ruling(&self, port: u16) -> RuleOutcome {
        self.box_gate.app.gate.evaluate(&self.box_gate.actor(), &Subject::Serve(port))
    }

    async fn pass(&self, port: u16) -> bool {
        self.box_gate.pass(&Request::of(Subject::Serve(port))).await.is_ok()
    }

    fn publish(&self, port: u16) -> Option<Publication> {
        let BoxGate { app, prompter, .. } = &*self.box_gate;
        let publication =
            app.dev_servers.publish_port(&self.box_gate, &self.runner, port, Preference::SamePort);
        let number = publication.as_ref().map_or(0, Publication::number);
        if self.announced.borrow_mut().insert((port, number)) {
            prompter.tell(Publication::describe(publication.as_ref(), port));
        }
        publication
    }

    /// The ports that need the user's yes, and have not been offered yet.
    fn to_offer(&self, min_age: Duration) -> Vec<u16> {
        let (servers, offered) = (self.servers.borrow(), self.offered.borrow());
        let old_enough = servers.iter().filter(|(_, found)| found.since.elapsed() >= min_age);
        let ports = old_enough.map(|(port, _)| *port);
        ports.filter(|it| !offered.contains(it) && self.ruling(*it) == RuleOutcome::Ask).collect()
    }

    fn offer(&self, port: u16, remedy: &str) -> Option<String> {
        let program = quoted(&self.servers.borrow().get(&port)?.program);
        Some(format!(
            "{program} listens on port {port} of the box, which your browser cannot reach. To publish it on your `localhost`, {remedy}."
        ))
    }

    async fn offer_on_terminal(&self) {
        let prompter = &self.box_gate.prompter;
        for port in self.to_offer(MIN_AGE) {
            self.offered.borrow_mut().insert(port);
            if prompter.offer_style() == OfferStyle::Notice {
                let remedy = format!("run `boxgate grants add net.serve {port}`");
                if let Some(offer) = self.offer(port, &remedy) {
                    prompter.tell(offer);
                }
                continue;
            }
            // The question holds the command's output back, so it goes away with its server.
            let has_ended = async {
                while self.runner.servers().await.iter().any(|it| it.port == port) {
                    sleep(INTERVAL).await;
                }
            };
            let is_accepted = tokio::select! {
                is_accepted = self.pass(port) => is_accepted,
                () = has_ended => false,
            };
            // After "always" the grant decides, so that revoking it closes the port.
            if is_accepted && self.ruling(port) == RuleOutcome::Ask {
                self.accepted.borrow_mut().insert(port);
            }
            self.update().await;
        }
    }

    /// Whether `offers_for_thread` is worth its exchange with the box.
    pub fn may_have_offers(&self) -> bool {
        self.has_just_listened() || !self.to_offer(Duration::ZERO).is_empty()
    }

    /// A notice in Markdown for each server that the user has not heard of.
    pub async fn offers_for_thread(&self) -> Vec<String> {
        self.update().await;
        let ports = self.to_offer(Duration::ZERO);
        self.offered.borrow_mut().extend(&ports);
        ports.into_iter().filter_map(|port| self.offer_in_thread(port)).collect()
    }

    fn offer_in_thread(&self, port: u16) -> Option<String> {
        self.offer(port, &format!("send `/box-grants publish {port}`"))
    }

    /// A line of Markdown for each server, for `/box`.
    pub fn describe(&self) -> Vec<String> {
        let describe = |(&port, found): (&u16, &Found)| match &found.publication {
            Some(publication) => Some(Publication::describe(Some(publication), port)),
            None => self.offer_in_thread(port),
        };
        self.servers.borrow().iter().filter_map(describe).collect()
    }
}
