//! Publishes ports of a box on the host's loopback.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use super::BoxGate;
use crate::base::config::stable_ports;
use crate::gate::{Request, Subject};
use crate::sandbox::Runner;

/// The host's listeners, by workspace and port in the box. A workspace's boxes share each, so that
/// the URL stays the same when one box replaces another.
#[derive(Default)]
pub struct DevServers(RefCell<HashMap<(PathBuf, u16), Weak<HostPort>>>);

/// One box's hold on a published port. The port closes when no box holds it any more.
pub struct Publication {
    host_port: Rc<HostPort>,
    _runner: Rc<Runner>,
}

/// Which port of the host to take.
#[derive(PartialEq)]
pub enum Preference {
    /// The one that the project always gets.
    Stable,
    /// The one that the server has in the box, so that the URL which it prints works.
    SamePort,
}

struct HostPort {
    number: u16,
    boxes: Boxes,
    _listening: AbortOnDropHandle<()>,
}

/// The boxes that have published a port, oldest first.
type Boxes = Rc<RefCell<Vec<Weak<Runner>>>>;

impl Publication {
    pub fn number(&self) -> u16 {
        self.host_port.number
    }

    /// Says in Markdown where this port of the box is.
    pub fn describe(this: Option<&Self>, port: u16) -> String {
        match this {
            Some(it) => format!("Port {port} of the box is at http://localhost:{}", it.number()),
            None => format!("Port {port} of the box is not published: the host has none free."),
        }
    }
}

impl DevServers {
    /// Publishes `serve.ports`. `notes` gets a line of Markdown for each.
    pub async fn publish(
        &self,
        box_gate: &BoxGate,
        runner: &Runner,
        notes: &mut Vec<String>,
    ) -> Vec<Publication> {
        let mut published = Vec::new();
        if box_gate.context.workspace.is_none() {
            return published;
        }
        for &port in &box_gate.context.settings.served_ports {
            if let Err(denial) = box_gate.pass(&Request::of(Subject::Serve(port))).await {
                notes.push(format!("Port {port} of the box is not published: {}.", denial.reason));
                continue;
            }
            let publication = self.publish_port(box_gate, runner, port, Preference::Stable);
            notes.push(Publication::describe(publication.as_ref(), port));
            published.extend(publication);
        }
        published
    }

    /// Call this only for a port that the gate has allowed.
    pub fn publish_port(
        &self,
        box_gate: &BoxGate,
        runner: &Runner,
        port: u16,
        preference: Preference,
    ) -> Option<Publication> {
        let workspace = box_gate.context.workspace.as_deref()?;
        let reserved = box_gate.app.store.service_ports().unwrap_or_default();
        let same = (preference == Preference::SamePort && is_unused(port)).then_some(port);
        // Each fork has ports of its own, so that a URL always shows the same copy.
        let fork = box_gate
            .context
            .fork
            .as_ref()
            .map(|name| box_gate.context.directories.forks(workspace).join(name.as_str()));
        let workspace = fork.as_deref().unwrap_or(workspace);
        let candidates = same.into_iter().chain(stable_ports(workspace, "", port));
        let host_port =
            self.listen(workspace, port, candidates.filter(|it| !reserved.contains(it)))?;
        let runner = Rc::new(runner.clone());
        host_port.boxes.borrow_mut().retain(|runner| runner.strong_count() > 0);
        host_port.boxes.borrow_mut().push(Rc::downgrade(&runner));
        Some(Publication { host_port, _runner: runner })
    }

    fn listen(
        &self,
        workspace: &Path,
        port: u16,
        mut candidates: impl Iterator<Item = u16>,
    ) -> Option<Rc<HostPort>> {
        let mut open = self.0.borrow_mut();
        open.retain(|_, host_port| host_port.strong_count() > 0);
        let known = open.entry((workspace.to_owned(), port)).or_default();
        if let Some(host_port) = known.upgrade() {
            return Some(host_port);
        }
        let (number, listener) = candidates.find_map(|number| {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            listener.set_nonblocking(true).ok()?;
            Some((number, TcpListener::from_std(listener).ok()?))
        })?;
        let boxes = Boxes::default();
        let _listening = AbortOnDropHandle::new(spawn_local(accept(listener, port, boxes.clone())));
        let host_port = Rc::new(HostPort { number, boxes, _listening });
        *known = Rc::downgrade(&host_port);
        Some(host_port)
    }
}

/// Taking 127.0.0.1 does not show that a port is free: `localhost` may lead to a server on `::1`.
fn is_unused(port: u16) -> bool {
    let attempt = std::net::TcpListener::bind((Ipv6Addr::LOCALHOST, port));
    !attempt.is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
}

async fn accept(listener: TcpListener, port: u16, boxes: Boxes) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(spawn_local(forward(client, port, boxes.borrow().clone()))),
            // The process is out of descriptors, and will get some back as connections end.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Connects the client to the newest box in which something listens on `port`.
async fn forward(mut client: TcpStream, port: u16, boxes: Vec<Weak<Runner>>) {
    _ = client.set_nodelay(true);
    for runner in boxes.iter().rev().filter_map(Weak::upgrade) {
        if runner.connect(port, &mut client).await {
            return;
        }
    }
}
