//! Lets the box's git use the user's remotes, while every credential stays on the host.
//!
//! The box's git has a proxy port of its own, on which each request is read (`web.rs`, `lfs.rs`),
//! and the guest stands in for its ssh (`ssh.rs`). Both ask the gate through `approval.rs`.

mod approval;
mod history;
mod host_ssh;
mod lfs;
mod login;
mod programs;
mod settings;
mod ssh;
mod web;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use settings::{Route, Settings};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::Semaphore;

use super::BoxGate;
use crate::base::box_layout::{GIT_PROXY_PORT, GIT_SSH_PORT};
use crate::base::host::git::GitSettings;
use crate::base::net::{Destination, Host};
use crate::network::{self, Credentials, Dialer, Proxy};
use crate::sandbox::{BoxConnection, Runner};

/// The limit for the ssh clients and credential helpers that one box keeps running on the host.
const MAX_PROGRAMS: usize = 32;

pub struct GitRemotes {
    gate: Rc<BoxGate>,
    as_read: GitSettings,
    /// Made on first use, since most boxes reach no remote.
    settings: OnceCell<Settings>,
    usual_dialer: Rc<Dialer>,
    dialers: RefCell<HashMap<Route, Rc<Dialer>>>,
    runner: OnceCell<Runner>,
    /// The login that the server took when it listed the refs, for the requests that follow. The key
    /// is the repository's name, and whether that was for a push.
    logins: RefCell<HashMap<(String, bool), Rc<login::Login>>>,
    tickets: RefCell<lfs::Tickets>,
    program_slots: Semaphore,
}

/// A repository on a server.
#[derive(Debug, Clone)]
struct Remote {
    /// Its URL, with no password and no `.git`.
    name: String,
    at: Destination,
}

impl GitRemotes {
    pub fn new(gate: Rc<BoxGate>, usual_dialer: Rc<Dialer>, as_read: GitSettings) -> Rc<Self> {
        let (settings, dialers, runner, logins, tickets) = Default::default();
        let program_slots = Semaphore::new(MAX_PROGRAMS);
        Rc::new(Self {
            gate,
            as_read,
            settings,
            usual_dialer,
            dialers,
            runner,
            logins,
            tickets,
            program_slots,
        })
    }

    /// Call this once the box runs. A push's history is read in it.
    pub fn attach(&self, runner: &Runner) {
        let mut runner = runner.clone();
        // Otherwise boxgate's own command would use up the hints for the box's.
        runner.stops = Default::default();
        _ = self.runner.set(runner);
    }

    /// Git goes past its proxy to `localhost`, so a forwarded port with a git server counts too.
    pub fn serves(&self, port: u16) -> bool {
        let to = Destination { host: Host::Localhost, port };
        [GIT_PROXY_PORT, GIT_SSH_PORT].contains(&port)
            || self.settings().names_web_server(&to)
            || self.tickets.borrow().lead_to(&to)
    }

    /// A request that is not git's, or has a credential of the box's own, is left to the `others`.
    pub async fn serve(self: Rc<Self>, port: u16, stream: BoxConnection, others: Rc<Credentials>) {
        let proxy = |to: Option<&Destination>| {
            let mut credentials = Credentials::clone(&others);
            let route = to.map(|to| self.settings().route(to)).unwrap_or_default();
            let dialer = self.dialer(&route);
            credentials.all.insert(0, Rc::new(web::Connection { git: self.clone(), route }));
            Proxy::new(self.gate.clone(), dialer, None).with(credentials.into())
        };
        match port {
            GIT_SSH_PORT => self.serve_ssh(stream).await,
            GIT_PROXY_PORT => {
                let mut stream = BufReader::new(stream);
                let to = stream.fill_buf().await.ok().and_then(first_server);
                let proxy = proxy(to.as_ref());
                network::serve_proxy(stream, proxy).await
            }
            _ => {
                let to = Destination { host: Host::Localhost, port };
                network::serve_connection(stream, to.clone(), proxy(Some(&to))).await
            }
        }
    }

    fn dialer(&self, route: &Route) -> Rc<Dialer> {
        let make = |route: &Route| route.dialer().map_or(self.usual_dialer.clone(), Rc::new);
        self.dialers.borrow_mut().entry(route.clone()).or_insert_with_key(make).clone()
    }

    fn settings(&self) -> &Settings {
        self.settings.get_or_init(|| {
            let context = &self.gate.context;
            Settings::new(&self.as_read, &context.box_writable, &context.directories.home)
        })
    }
}

/// The server that the opening bytes of a connection to the proxy ask for.
fn first_server(opening: &[u8]) -> Option<Destination> {
    let mut words = opening.split(|byte| *byte == b' ').map(|word| str::from_utf8(word).ok());
    match (words.next()??, words.next()??) {
        ("CONNECT", authority) => authority.parse().ok(),
        (_, url) => Destination::from_url(&url.parse().ok()?).ok(),
    }
}
