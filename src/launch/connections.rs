//! The doors in a box's loopback: the proxy, the key broker, MCP servers and forwarded ports. Each
//! asks the gate.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use hyper::header::{HeaderName, HeaderValue};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::App;
use crate::base::box_layout::{BRIDGE_PORT, BROKER_PORT, MCP_PORT, NPM_PORT, PROXY_PORT};
use crate::base::config::Policy;
use crate::base::denial::Denial;
use crate::base::net::{AddressClass, Destination, Host, Reach};
use crate::base::quote::code_span;
use crate::gate::{Actor, Asker, BoxContext, Decision, Dialog, Holder, Reply, Request, Subject};
use crate::launch::agents::accounts::{Custody, Refreshes};
use crate::launch::agents::{Brokered, Secret};
use crate::network;
use crate::network::{Admit, Broker, Credential, Dialer};
use crate::sandbox::Arrival;
use crate::undo::NoRoom;

/// Whom to ask about a box's connections.
pub trait Prompter: Asker {
    /// The session that would be asked just now.
    fn session(&self) -> Option<String>;

    fn turn(&self) -> Option<OpenTurn> {
        None
    }

    /// Shows a dialog that a sub-run's gate has worded.
    fn pass_on(&self, _dialog: Dialog) -> LocalBoxFuture<'_, Reply> {
        Box::pin(async { Reply::Nobody("there is no editor to ask") })
    }

    /// Answers on `MCP_PORT` and `BRIDGE_PORT`. Only an editor brings MCP servers.
    fn serve_mcp(
        &self,
        _port: u16,
        _stream: Arrival,
        _box_gate: Rc<BoxGate>,
        _dialer: Rc<Dialer>,
    ) -> LocalBoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

/// The turns that are open in one box, taken as one.
pub struct OpenTurn {
    pub place: crate::workspace::Place,
    pub policy: Policy,
    pub ended: CancellationToken,
}

pub struct PortRouter {
    pub box_gate: Rc<BoxGate>,
    dialer: Rc<Dialer>,
    broker: Option<Rc<Broker>>,
    registries: Option<Rc<network::Registries>>,
    issuers: Option<(Rc<network::Issuers>, Rc<Refreshes>)>,
    closed: CancellationToken,
}

pub struct BoxGate {
    pub app: Rc<App>,
    pub context: Rc<BoxContext>,
    pub holder: Holder,
    pub prompter: Rc<dyn Prompter>,
    /// `ask` and `auto` treat alike what leaves the box, so only `plan` matters.
    pub(super) policy: Policy,
}

struct Key {
    box_gate: Rc<BoxGate>,
    brokered: Brokered,
    dialer: Rc<Dialer>,
}

impl PortRouter {
    pub fn new(
        app: Rc<App>,
        context: Rc<BoxContext>,
        holder: Holder,
        prompter: Rc<dyn Prompter>,
        dialer: Rc<Dialer>,
        brokered: Option<Brokered>,
    ) -> Self {
        let tree = context.workspace.as_ref().and_then(|root| context.view.tree_of(root));
        let policy =
            if tree.is_some_and(|tree| tree.writable) { Policy::Ask } else { Policy::Plan };
        let box_gate = Rc::new(BoxGate { app, context, holder, prompter, policy });
        let broker = brokered.map(|brokered| {
            let (upstream, routes) = (brokered.upstream.clone(), brokered.routes.clone());
            Rc::new(Broker {
                upstream,
                replaced_prefix: brokered.replaced_prefix.clone(),
                routes,
                credential: Rc::new(Key {
                    box_gate: box_gate.clone(),
                    brokered,
                    dialer: dialer.clone(),
                }),
                dialer: dialer.clone(),
            })
        });
        let closed = CancellationToken::new();
        Self { box_gate, dialer, broker, registries: None, issuers: None, closed }
    }

    pub fn with_registries(self, registries: Option<network::Registries>) -> Self {
        Self { registries: registries.map(Rc::new), ..self }
    }

    pub fn with_issuers(self, issuers: Option<network::Issuers>, custody: &Custody) -> Self {
        let chores = self.box_gate.app.chores.clone();
        let refreshes =
            custody.shared().map(|login| Refreshes { vault: login.vault.clone(), chores });
        Self { issuers: issuers.map(Rc::new).zip(refreshes.map(Rc::new)), ..self }
    }

    /// Dropping this ends every connection.
    pub fn closing(&self) -> DropGuard {
        self.closed.clone().drop_guard()
    }

    /// Passes the filtered view's notices on to the user.
    pub fn tell_all(&self, mut notices: UnboundedReceiver<String>) {
        let prompter = self.box_gate.prompter.clone();
        tokio::task::spawn_local(self.closed.clone().run_until_cancelled_owned(async move {
            while let Some(notice) = notices.recv().await {
                prompter.tell(code_span(&notice));
            }
        }));
    }

    /// Asks the user about each change that undo has no room for.
    pub fn ask_all(&self, mut questions: UnboundedReceiver<NoRoom>) {
        let box_gate = self.box_gate.clone();
        tokio::task::spawn_local(self.closed.clone().run_until_cancelled_owned(async move {
            while let Some(question) = questions.recv().await {
                let (path, why) = (question.path.clone(), question.why.clone());
                if box_gate.decide(Subject::BeyondUndo { path, why }).await.is_ok() {
                    question.allow();
                }
            }
        }));
    }

    /// The port comes from the box, so a forwarded one is judged like any other destination.
    pub fn accept(&self, port: u16, stream: Arrival) {
        let box_gate = self.box_gate.clone();
        let socket = if let Arrival::Right(direct) = &stream { direct.socket() } else { None };
        let serve = match (port, self.broker.clone()) {
            (PROXY_PORT, _) if let Some((issuers, refreshes)) = self.issuers.clone() => {
                let dialer = self.dialer.clone();
                network::serve_proxy_with_issuers(
                    stream, socket, box_gate, dialer, issuers, refreshes,
                )
                .boxed_local()
            }
            (PROXY_PORT, _) => {
                network::serve_proxy_on(stream, socket, box_gate, self.dialer.clone()).boxed_local()
            }
            (BROKER_PORT, Some(broker)) => network::serve_broker(stream, broker).boxed_local(),
            (NPM_PORT, _) if let Some(registries) = self.registries.clone() => {
                network::serve_npm_proxy(stream, box_gate, self.dialer.clone(), registries)
                    .boxed_local()
            }
            (MCP_PORT | BRIDGE_PORT, _) => {
                self.box_gate.prompter.serve_mcp(port, stream, box_gate, self.dialer.clone())
            }
            _ if let Some(registries) =
                self.registries.clone().filter(|all| all.has_loopback_port(port)) =>
            {
                network::serve_registry_port(
                    stream,
                    port,
                    box_gate,
                    self.dialer.clone(),
                    registries,
                )
                .boxed_local()
            }
            _ => Box::pin(async move {
                if box_gate.admit(Destination { host: Host::Localhost, port }).await.is_ok() {
                    network::forward_port(stream, port).await;
                }
            }),
        };
        tokio::task::spawn_local(self.closed.clone().run_until_cancelled_owned(serve));
    }
}

impl BoxGate {
    pub fn actor(&self) -> Actor<'_> {
        Actor {
            context: &self.context,
            policy: self.policy,
            holder: self.holder,
            session: self.prompter.session(),
        }
    }

    async fn decide(&self, subject: Subject) -> Result<(), Denial> {
        self.pass(&Request::of(subject)).await
    }

    pub async fn pass(&self, request: &Request) -> Result<(), Denial> {
        match self.app.gate.decide(&self.actor(), request, &*self.prompter).await {
            Decision::Allowed => Ok(()),
            Decision::Denied(denial) => Err(denial),
            Decision::Cancelled => Err(self.context.denial(
                &request.subjects[0],
                (
                    "the user".into(),
                    "the dialog was cancelled".into(),
                    "ask the user how to go on".into(),
                ),
            )),
        }
    }
}

impl Admit for BoxGate {
    fn admit(&self, to: Destination) -> LocalBoxFuture<'_, Result<Reach, Denial>> {
        let reach = if self.context.names(&to) { Reach::Named } else { Reach::PublicOnly };
        Box::pin(async move { self.decide(Subject::Connect(to)).await.map(|()| reach) })
    }

    fn admit_address(
        &self,
        to: &Destination,
        address: &Destination,
        reach: Reach,
        class: AddressClass,
    ) -> Result<(), Denial> {
        let Some(refusal) = self.context.refuses_address(to, address, reach, class) else {
            return Ok(());
        };
        let denial = self.context.denial(&Subject::Connect(to.clone()), refusal);
        self.app.gate.audit(
            &self.actor(),
            &Request::connect(to.clone()),
            &Decision::Denied(denial.clone()),
            &denial.rule,
        );
        self.prompter.tell(denial.notice());
        Err(denial)
    }
}

impl Credential for Key {
    fn headers(&self) -> LocalBoxFuture<'_, Result<Vec<(HeaderName, HeaderValue)>, Denial>> {
        let upstream = Subject::Model(self.brokered.upstream.origin().ascii_serialization());
        Box::pin(async move {
            self.box_gate.decide(upstream.clone()).await?;
            let header = match &self.brokered.secret {
                Secret::Key(header) => Ok(header.clone()),
                Secret::Login(login) => login
                    .access_token(&self.dialer, &self.box_gate.app.chores)
                    .await
                    .and_then(|token| self.brokered.header(&token)),
            };
            header.map(|header| vec![header]).map_err(|error| {
                let hint = error.fix.unwrap_or_else(|| "try again".into());
                self.box_gate
                    .prompter
                    .tell(format!("No model request was sent: {}; {hint}.", error.what));
                self.box_gate.context.denial(&upstream, ("the login".into(), error.what, hint))
            })
        })
    }
}
