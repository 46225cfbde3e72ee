//! Which port of the host each service has. A service outlives its box, and its URL is in the
//! box's variables, so it cannot move to another port when it finds its own taken.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use super::{Store, blob};
use crate::base::error::Result;

impl Store {
    /// The host's port that is recorded for this service. If there is none, this records the first
    /// of `candidates` that no other service has and no program listens on.
    pub fn port_for(
        &self,
        workspace: &Path,
        service: &str,
        inside: u16,
        candidates: Vec<u16>,
    ) -> Result<Option<u16>> {
        let sql = "SELECT port FROM ports WHERE workspace = ? AND service = ? AND inside = ?";
        let is_unused = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
        let mut unused = candidates.into_iter().filter(is_unused);
        loop {
            // Read after each insert, since another boxgate may have claimed this service or port
            // first.
            let own = self.rows(sql, (blob(workspace), service, inside), |row| row.get(0))?.pop();
            if own.is_some() {
                return Ok(own);
            }
            let Some(port) = unused.next() else { return Ok(None) };
            let row = (port, blob(workspace), service, inside);
            self.execute("INSERT OR IGNORE INTO ports VALUES (?, ?, ?, ?)", row)?;
        }
    }

    /// The ports of all projects' services, including services that are not running.
    pub fn service_ports(&self) -> Result<Vec<u16>> {
        self.rows("SELECT port FROM ports", (), |row| row.get(0))
    }
}
