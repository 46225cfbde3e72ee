//! Serves the connections that a box makes to its own loopback: the proxy, the key broker, MCP
//! servers and forwarded ports. Each of them asks the gate.

use std::rc::Rc;

use futures_util::FutureExt;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::agents::AgentSpec;
use super::agents::accounts::Refreshes;
use super::model_key::ModelKey;
use super::secrets::BoxSecrets;
use super::{BoxGate, no_engine};
use crate::base::box_layout::{BRIDGE_PORT, BROKER_PORT, ENGINE_PORT, MCP_PORT, PROXY_PORT};
use crate::base::error::Result;
use crate::base::net::{Destination, Host};
use crate::network::{
    self, Authority, Broker, Credential, Credentials, Dialer, Issuers, Proxy, Registries,
};
use crate::sandbox::BoxConnection;

pub struct PortRouter {
    box_gate: Rc<BoxGate>,
    dialer: Rc<Dialer>,
    broker: Option<Rc<Broker>>,
    credentials: Rc<Credentials>,
    secrets: Rc<BoxSecrets>,
    closed: CancellationToken,
}

impl PortRouter {
    pub fn new(
        box_gate: Rc<BoxGate>,
        dialer: Rc<Dialer>,
        agent: &AgentSpec,
        authority: Authority,
        registries: Registries,
        secrets: Rc<BoxSecrets>,
    ) -> Result<Self> {
        let brokered = agent.brokered.clone();
        let broker = brokered
            .map(|it| ModelKey::broker(box_gate.clone(), it, dialer.clone(), &secrets).into());
        let mut all: Vec<Rc<dyn Credential>> = vec![secrets.clone(), Rc::new(registries)];
        if let Some(login) = agent.login_access.shared() {
            let background_tasks = box_gate.app.background_tasks.clone();
            let refreshes = Refreshes { vault: login.vault.clone(), background_tasks };
            all.push(Rc::new(Issuers::at(&login.issuers, Rc::new(refreshes))?));
        }
        let credentials = Rc::new(Credentials { authority: authority.into(), all });
        Ok(Self {
            box_gate,
            dialer,
            broker,
            credentials,
            secrets,
            closed: CancellationToken::new(),
        })
    }

    /// Dropping the guard ends every connection, and every task of `spawn`.
    pub fn closing(&self) -> DropGuard {
        self.closed.clone().drop_guard()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        tokio::task::spawn_local(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// Which connections boxgate must read depends on the secrets that the project has just now.
    fn serve(&self, connection: impl Future<Output = ()> + 'static) {
        let secrets = self.secrets.clone();
        self.spawn(async move {
            secrets.refresh().await;
            connection.await;
        });
    }

    /// The box names the port, so a forwarded one is judged like any other destination.
    pub fn accept(&self, port: u16, stream: BoxConnection) {
        let (gate, dialer) = (self.box_gate.clone(), self.dialer.clone());
        let socket =
            if let BoxConnection::Right(direct) = &stream { direct.socket() } else { None };
        let proxy = Proxy::new(gate.clone(), dialer.clone(), socket).with(self.credentials.clone());
        self.serve(match port {
            PROXY_PORT => network::serve_proxy(stream, proxy).boxed_local(),
            BROKER_PORT if let Some(broker) = self.broker.clone() => {
                network::serve_broker(stream, broker, proxy).boxed_local()
            }
            ENGINE_PORT => no_engine::serve(stream, gate.context.stops().clone()).boxed_local(),
            MCP_PORT | BRIDGE_PORT => self.box_gate.prompter.serve_mcp(port, stream, gate, dialer),
            _ => {
                let to = Destination { host: Host::Localhost, port };
                network::serve_connection(stream, to, proxy).boxed_local()
            }
        });
    }
}
