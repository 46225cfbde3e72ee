//! Serves the connections that a box makes to its own loopback: the proxy, the key broker, MCP
//! servers and forwarded ports. Each of them asks the gate.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::agents::accounts::Refreshes;
use super::agents::secret::{Header, Secret, header};
use super::agents::{AgentSpec, Brokered, key_header};
use super::{BoxGate, no_engine};
use crate::base::box_layout::{
    BRIDGE_PORT, BROKER_PORT, ENGINE_PORT, MCP_PORT, NPM_PORT, PROXY_PORT,
};
use crate::base::denial::Denial;
use crate::base::error::{Error, Result};
use crate::base::host::Programs;
use crate::base::net::{Destination, Host};
use crate::gate::Subject;
use crate::network::{
    self, Admit, AwsSigner, Broker, Credential, Dialer, Issuers, Proxy, Registries,
};
use crate::sandbox::BoxConnection;

pub struct PortRouter {
    box_gate: Rc<BoxGate>,
    dialer: Rc<Dialer>,
    broker: Option<Rc<Broker>>,
    registries: Option<Rc<Registries>>,
    issuers: Option<(Rc<Issuers>, Rc<Refreshes>)>,
    closed: CancellationToken,
}

/// The agent's API key or login, which the broker adds to each request that the gate allows.
struct ModelCredential {
    box_gate: Rc<BoxGate>,
    brokered: Brokered,
    dialer: Rc<Dialer>,
}

impl PortRouter {
    pub fn new(
        box_gate: Rc<BoxGate>,
        dialer: Rc<Dialer>,
        agent: &AgentSpec,
        registries: Option<Registries>,
        issuers: Option<Issuers>,
    ) -> Self {
        let broker = agent.brokered.clone().map(|brokered| Broker {
            upstream: brokered.upstream.clone(),
            replaced_prefix: brokered.replaced_prefix.clone(),
            routes: brokered.routes.clone(),
            credential: Rc::new(ModelCredential {
                box_gate: box_gate.clone(),
                brokered,
                dialer: dialer.clone(),
            }),
            dialer: dialer.clone(),
        });
        let background_tasks = box_gate.app.background_tasks.clone();
        let login = agent.login_access.shared();
        let refreshes = login.map(|it| Refreshes { vault: it.vault.clone(), background_tasks });
        Self {
            box_gate,
            dialer,
            broker: broker.map(Rc::new),
            registries: registries.map(Rc::new),
            issuers: issuers.map(Rc::new).zip(refreshes.map(Rc::new)),
            closed: CancellationToken::new(),
        }
    }

    /// Dropping the guard ends every connection, and every task of `spawn`.
    pub fn closing(&self) -> DropGuard {
        self.closed.clone().drop_guard()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        tokio::task::spawn_local(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// The box names the port, so a forwarded one is judged like any other destination.
    pub fn accept(&self, port: u16, stream: BoxConnection) {
        let (gate, dialer) = (self.box_gate.clone(), self.dialer.clone());
        let socket =
            if let BoxConnection::Right(direct) = &stream { direct.socket() } else { None };
        let registry_here = self.registries.clone().filter(|all| all.has_loopback_port(port));
        let proxy = |socket| Proxy::new(gate.clone(), dialer.clone(), socket);
        self.spawn(match port {
            PROXY_PORT if let Some((issuers, refreshes)) = self.issuers.clone() => {
                network::serve_proxy_with_issuers(stream, proxy(socket), issuers, refreshes)
                    .boxed_local()
            }
            PROXY_PORT => network::serve_proxy(stream, proxy(socket)).boxed_local(),
            BROKER_PORT if let Some(broker) = self.broker.clone() => {
                network::serve_broker(stream, broker).boxed_local()
            }
            NPM_PORT if let Some(registries) = self.registries.clone() => {
                network::serve_npm_proxy(stream, proxy(None), registries).boxed_local()
            }
            ENGINE_PORT => no_engine::serve(stream, gate.context.stops().clone()).boxed_local(),
            MCP_PORT | BRIDGE_PORT => self.box_gate.prompter.serve_mcp(port, stream, gate, dialer),
            _ if let Some(registries) = registry_here => {
                network::serve_registry_port(stream, port, proxy(None), registries).boxed_local()
            }
            _ => Box::pin(async move {
                if gate.admit(Destination { host: Host::Localhost, port }).await.is_ok() {
                    network::forward_port(stream, port).await;
                }
            }),
        });
    }
}

impl ModelCredential {
    fn subject(&self) -> Subject {
        Subject::Model(self.brokered.upstream.origin().ascii_serialization())
    }

    fn programs(&self) -> Programs {
        Programs::new(self.box_gate.context.box_writable.clone())
    }

    async fn obtain(&self) -> Result<Vec<Header>> {
        let app = &self.box_gate.app;
        match &self.brokered.secret {
            Secret::None | Secret::Aws { .. } => Ok(Vec::new()),
            Secret::Key(header) => Ok(vec![header.clone()]),
            Secret::Login(login, key) => {
                let token = login.access_token(&self.dialer, &app.background_tasks).await?;
                Ok(vec![key_header(key, &token)?])
            }
            Secret::Printed(helper, templates) => {
                let key = helper.printed((&self.programs(), &app.directories.home)).await?;
                templates.iter().map(|template| header(*template, &key)).collect()
            }
        }
    }

    fn refusal(&self, error: Error) -> Denial {
        let hint = error.fix.unwrap_or_else(|| "try again".into());
        let notice = format!("No model request was sent: {}; {hint}.", error.what);
        self.box_gate.prompter.tell(notice);
        self.subject().denial("the login", &error.what, &hint)
    }
}

impl Credential for ModelCredential {
    fn headers(&self) -> LocalBoxFuture<'_, Result<Vec<Header>, Denial>> {
        Box::pin(async move {
            self.box_gate.decide(self.subject()).await?;
            let own = self.obtain().await.map_err(|error| self.refusal(error))?;
            // As with the agents themselves, a custom header outranks the key's.
            Ok([own, self.brokered.headers.clone()].concat())
        })
    }

    fn signer(&self) -> LocalBoxFuture<'_, Result<Option<AwsSigner>, Denial>> {
        Box::pin(async move {
            let Secret::Aws { region, keys } = &self.brokered.secret else { return Ok(None) };
            let home = &self.box_gate.app.directories.home;
            let signer = keys.signer(region, (&self.programs(), home)).await;
            signer.map(Some).map_err(|error| self.refusal(error))
        })
    }
}
