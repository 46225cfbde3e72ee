//! Publishes ports of a box on the host's loopback.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::Ipv4Addr;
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

/// The ports that one box has published. A port closes when no box holds it any more.
#[derive(Default)]
pub struct Published(Vec<(Rc<HostPort>, Rc<Runner>)>);

struct HostPort {
    number: u16,
    boxes: Boxes,
    _listening: AbortOnDropHandle<()>,
}

/// The boxes that have published a port, oldest first.
type Boxes = Rc<RefCell<Vec<Weak<Runner>>>>;

impl DevServers {
    /// `notes` gets a line of Markdown for each port.
    pub async fn publish(
        &self,
        box_gate: &BoxGate,
        runner: &Runner,
        notes: &mut Vec<String>,
    ) -> Published {
        let mut published = Published::default();
        let Some(workspace) = &box_gate.context.workspace else { return published };
        for &port in &box_gate.context.settings.served_ports {
            if let Err(denial) = box_gate.pass(&Request::of(Subject::Serve(port))).await {
                notes.push(format!("Port {port} of the box is not published: {}.", denial.reason));
                continue;
            }
            let reserved = box_gate.app.store.service_ports().unwrap_or_default();
            let Some(host_port) = self.listen(workspace, port, &reserved) else {
                notes.push(format!(
                    "Port {port} of the box is not published: the host has none free."
                ));
                continue;
            };
            notes.push(format!(
                "Port {port} of the box is at http://localhost:{}",
                host_port.number
            ));
            let runner = Rc::new(runner.clone());
            host_port.boxes.borrow_mut().retain(|runner| runner.strong_count() > 0);
            host_port.boxes.borrow_mut().push(Rc::downgrade(&runner));
            published.0.push((host_port, runner));
        }
        published
    }

    fn listen(&self, workspace: &Path, port: u16, reserved: &[u16]) -> Option<Rc<HostPort>> {
        let mut open = self.0.borrow_mut();
        let known = open.entry((workspace.to_owned(), port)).or_default();
        if let Some(host_port) = known.upgrade() {
            return Some(host_port);
        }
        let mut candidates = stable_ports(workspace, "", port).filter(|it| !reserved.contains(it));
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
