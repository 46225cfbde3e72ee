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

/// A workspace's boxes share each port, so that it stays the same when one replaces another.
#[derive(Default)]
pub struct DevServers(RefCell<HashMap<(PathBuf, u16), Weak<Entrance>>>);

/// One box's part in them. A port closes when the last of these is dropped.
#[derive(Default)]
pub struct Published {
    entrances: Vec<(Rc<Entrance>, Rc<Runner>)>,
}

struct Entrance {
    outside: u16,
    boxes: Boxes,
    _listening: AbortOnDropHandle<()>,
}

/// Oldest first.
type Boxes = Rc<RefCell<Vec<Weak<Runner>>>>;

impl DevServers {
    /// `tell` gets a line of Markdown for each port.
    pub async fn publish(
        &self,
        box_gate: &BoxGate,
        runner: &Runner,
        mut tell: impl FnMut(String),
    ) -> Published {
        let mut published = Published::default();
        let Some(workspace) = &box_gate.context.workspace else { return published };
        for &port in &box_gate.context.settings.served_ports {
            if let Err(denial) = box_gate.pass(&Request::of(Subject::Serve(port))).await {
                tell(format!("Port {port} of the box is not published: {}.", denial.reason));
                continue;
            }
            let reserved = box_gate.app.store.services_ports().unwrap_or_default();
            let Some(entrance) = self.entrance(workspace, port, &reserved) else {
                tell(format!("Port {port} of the box is not published: the host has none free."));
                continue;
            };
            tell(format!("Port {port} of the box is at http://localhost:{}", entrance.outside));
            let runner = Rc::new(runner.clone());
            entrance.boxes.borrow_mut().retain(|runner| runner.strong_count() > 0);
            entrance.boxes.borrow_mut().push(Rc::downgrade(&runner));
            published.entrances.push((entrance, runner));
        }
        published
    }

    fn entrance(&self, workspace: &Path, port: u16, reserved: &[u16]) -> Option<Rc<Entrance>> {
        let mut open = self.0.borrow_mut();
        let known = open.entry((workspace.to_owned(), port)).or_default();
        if let Some(entrance) = known.upgrade() {
            return Some(entrance);
        }
        let mut candidates = stable_ports(workspace, "", port).filter(|it| !reserved.contains(it));
        let (outside, listener) = candidates.find_map(|outside| {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, outside)).ok()?;
            listener.set_nonblocking(true).ok()?;
            Some((outside, TcpListener::from_std(listener).ok()?))
        })?;
        let boxes = Boxes::default();
        let _listening = AbortOnDropHandle::new(spawn_local(accept(listener, port, boxes.clone())));
        let entrance = Rc::new(Entrance { outside, boxes, _listening });
        *known = Rc::downgrade(&entrance);
        Some(entrance)
    }
}

async fn accept(listener: TcpListener, port: u16, boxes: Boxes) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(spawn_local(carry(client, port, boxes.borrow().clone()))),
            // Out of descriptors; some will come back.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// To the newest box in which something listens.
async fn carry(mut client: TcpStream, port: u16, boxes: Vec<Weak<Runner>>) {
    _ = client.set_nodelay(true);
    for runner in boxes.iter().rev().filter_map(Weak::upgrade) {
        if runner.connect(port, &mut client).await {
            return;
        }
    }
}
