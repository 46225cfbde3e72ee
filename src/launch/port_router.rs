//! Serves the connections that a box makes: to the proxy, the key broker, MCP servers and
//! forwarded ports, and those that its guest has redirected. Each of them asks the gate.

use std::rc::Rc;

use futures_util::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::agents::AgentSpec;
use super::agents::accounts::LoginBroker;
use super::git_remotes::GitRemotes;
use super::model_key::ModelKey;
use super::secrets::BoxSecrets;
use super::{BoxGate, no_engine};
use crate::base::box_layout::{BRIDGE_PORT, BROKER_PORT, ENGINE_PORT, MCP_PORT, PROXY_PORT};
use crate::base::error::Result;
use crate::base::net::{Destination, Host};
use crate::gate::quoted;
use crate::guest::messages::Call;
use crate::network::{
    self, Authority, Broker, Credential, Credentials, Dialer, Proxy, Registries, RegistryCredential,
};
use crate::sandbox::BoxConnection;

pub struct PortRouter {
    box_gate: Rc<BoxGate>,
    dialer: Rc<Dialer>,
    broker: Option<Rc<Broker>>,
    credentials: Rc<Credentials>,
    secrets: Rc<BoxSecrets>,
    pub has_listened: Rc<Notify>,
    git: Rc<GitRemotes>,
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
        git: Rc<GitRemotes>,
    ) -> Result<Self> {
        let brokered = agent.brokered.clone();
        let broker = brokered
            .map(|it| ModelKey::broker(box_gate.clone(), it, dialer.clone(), &secrets).into());
        let registries = RegistryCredential::new(registries, box_gate.clone());
        let mut all: Vec<Rc<dyn Credential>> = vec![secrets.clone(), Rc::new(registries)];
        if let Some(login) = agent.login_access.brokered().cloned() {
            all.push(Rc::new(LoginBroker::new(login, box_gate.clone(), dialer.clone(), &secrets)));
        }
        let credentials = Rc::new(Credentials { authority: authority.into(), all });
        Ok(Self {
            box_gate,
            dialer,
            broker,
            credentials,
            secrets,
            has_listened: Rc::default(),
            git,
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

    pub fn answer(&self, call: Call, stream: BoxConnection) {
        match call {
            Call::Port(port) => self.accept(port, stream),
            Call::Remote { host, port } => match host.parse() {
                Ok(host) => {
                    let (to, proxy) = (Destination { host, port }, self.proxy_for(&stream));
                    self.serve(network::serve_connection(stream, to, proxy));
                }
                Err(why) => tracing::warn!("closed a connection from the box: {why}"),
            },
            Call::OnlyProxy(why) => self.mention_only_proxy(&why),
            Call::IsHostsPort(port) => {
                let (gate, mut stream) = (self.box_gate.clone(), stream);
                self.spawn(async move {
                    if gate.use_of_hosts_port(port).await.is_some() {
                        _ = stream.write_u8(0).await;
                    }
                    _ = stream.shutdown().await;
                });
            }
            Call::HasListened => self.has_listened.notify_one(),
        }
    }

    /// The user is told once in a project.
    fn mention_only_proxy(&self, why: &str) {
        let BoxGate { app, context, prompter, .. } = &*self.box_gate;
        let topic = "only the proxy";
        if let Some(workspace) = &context.workspace
            && app.store.was_notice_shown(workspace, topic).is_ok_and(|was_shown| !was_shown)
            && app.store.mark_notice_shown(workspace, topic).is_ok()
        {
            prompter.tell(format!(
                "In this box, only programs that use `HTTP_PROXY` reach the network: {}.",
                quoted(why)
            ));
        }
    }

    fn proxy_for(&self, stream: &BoxConnection) -> Proxy {
        let (gate, dialer) = (self.box_gate.clone(), self.dialer.clone());
        let socket = if let BoxConnection::Right(direct) = stream { direct.socket() } else { None };
        Proxy::new(gate, dialer, socket).with(self.credentials.clone())
    }

    /// The box names the port, so a forwarded one is judged like any other destination.
    fn accept(&self, port: u16, stream: BoxConnection) {
        let (gate, dialer) = (self.box_gate.clone(), self.dialer.clone());
        let proxy = self.proxy_for(&stream);
        self.serve(match port {
            PROXY_PORT => network::serve_proxy(stream, proxy).boxed_local(),
            BROKER_PORT if let Some(broker) = self.broker.clone() => {
                network::serve_broker(stream, broker, proxy).boxed_local()
            }
            ENGINE_PORT => no_engine::serve(stream, gate.context.stops().clone()).boxed_local(),
            MCP_PORT | BRIDGE_PORT => self.box_gate.prompter.serve_mcp(port, stream, gate, dialer),
            _ if self.git.serves(port) => {
                self.git.clone().serve(port, stream, self.credentials.clone()).boxed_local()
            }
            _ => {
                let to = Destination { host: Host::Localhost, port };
                network::serve_connection(stream, to, proxy).boxed_local()
            }
        });
    }
}
