//! Words the question about a port of the host that the project names, such as its database's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;

use tokio::task::spawn_blocking;

use super::BoxGate;
use crate::base::config::is_reserved_port;
use crate::base::net::{Destination, Host};
use crate::base::store::GrantScope;
use crate::base::text;
use crate::gate::{Always, RemoteUse, quoted};
use crate::guest::listeners::{self, Listening};
use crate::workspace::named_ports::file_that_names;

const ACTION: &str = "net.connect";

/// What one box has found out so far, by port. Each takes a search, and a client connects often.
#[derive(Default)]
pub struct HostPorts {
    named_in: RefCell<HashMap<u16, PathBuf>>,
    owners: RefCell<HashMap<u16, (Vec<Listening>, Owner)>>,
}

#[derive(Clone)]
enum Owner {
    /// The port may lead into another box.
    Boxgate,
    Programs(Vec<String>),
}

impl BoxGate {
    /// `None` unless a program listens on this port of the host, and the project or a grant names it.
    pub(super) async fn use_of_hosts_port(&self, port: u16) -> Option<RemoteUse> {
        let workspace = self.context.workspace.as_deref().filter(|_| !is_reserved_port(port))?;
        let mut sockets = spawn_blocking(listeners::on_localhost).await.ok()?;
        sockets.retain(|socket| socket.port == port);
        if sockets.is_empty() || self.app.store.service_ports().ok()?.contains(&port) {
            return None;
        }
        let at = Destination { host: Host::Localhost, port };
        let target = at.to_string();
        let grant = self.app.store.find_grant(ACTION, &target, GrantScope::Workspace(workspace));
        let source = match grant.ok()? {
            Some(_) => "a grant".into(),
            None => quoted(&text::path(&self.file_that_names(port).await?)),
        };
        let Owner::Programs(programs) = self.owner_of(port, sockets).await? else { return None };
        let question = format!(
            "Let the box connect to {} on your machine, where {} listens? Named in {source}.",
            quoted(&target),
            programs.join(" and ")
        );
        let always = Some(Always { pattern: target.clone(), verb: "connections to" });
        let (details, allowed_by, writes) = (None, None, false);
        Some(RemoteUse {
            action: ACTION,
            target,
            at,
            question,
            details,
            always,
            allowed_by,
            writes,
        })
    }

    async fn file_that_names(&self, port: u16) -> Option<PathBuf> {
        if let Some(file) = self.host_ports.named_in.borrow().get(&port) {
            return Some(file.clone());
        }
        let view = self.context.view.clone();
        let file = spawn_blocking(move || file_that_names(&view, port)).await.ok()??;
        self.host_ports.named_in.borrow_mut().insert(port, file.clone());
        Some(file)
    }

    async fn owner_of(&self, port: u16, sockets: Vec<Listening>) -> Option<Owner> {
        if let Some((known, owner)) = self.host_ports.owners.borrow().get(&port)
            && *known == sockets
        {
            return Some(owner.clone());
        }
        let (owner, sockets) = spawn_blocking(|| (Owner::of(&sockets), sockets)).await.ok()?;
        self.host_ports.owners.borrow_mut().insert(port, (sockets, owner.clone()));
        Some(owner)
    }
}

impl Owner {
    fn of(sockets: &[Listening]) -> Self {
        let (own_name, mut programs) = (listeners::program_of(std::process::id()), Vec::new());
        for socket in sockets {
            programs.push(match socket.owner().and_then(listeners::program_of) {
                Some(name) if name == "boxgate" || own_name.as_ref() == Some(&name) => {
                    return Self::Boxgate;
                }
                Some(name) => quoted(&name),
                None => format!("a program of {}", user_named(socket.user)),
            });
        }
        programs.dedup();
        Self::Programs(programs)
    }
}

/// Only root can see which process of another user has a socket. A database's user has its name.
fn user_named(id: u32) -> String {
    let (users, id) = (std::fs::read_to_string("/etc/passwd").unwrap_or_default(), id.to_string());
    let line = users.lines().find(|line| line.split(':').nth(2) == Some(&id));
    format!("the user {}", quoted(line.and_then(|line| line.split(':').next()).unwrap_or(&id)))
}
