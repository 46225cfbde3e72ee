//! The doors in a box's loopback: the proxy, the key broker, MCP servers and forwarded ports. Each
//! asks the gate.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use hyper::header::{HeaderName, HeaderValue};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Machine;
use crate::agents::accounts::{Custody, Refreshes};
use crate::agents::{Brokered, Secret};
use crate::config::Policy;
use crate::egress::{
    self, AddressClass, Admit, Broker, Credential, Destination, Dialer, Host, Reach,
};
use crate::gate::{Actor, Asker, Decision, Denial, Holder, Request, Scene, Subject};
use crate::markdown::code_span;
use crate::relay::{Dialog, Reply};
use crate::sandbox::{Arrival, BRIDGE_PORT, BROKER_PORT, MCP_PORT, NPM_PORT, PROXY_PORT};
use crate::undo::NoRoom;

/// Whom to ask about a box's connections.
pub trait Face: Asker {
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
        _keeper: Rc<Keeper>,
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

pub struct Doors {
    pub keeper: Rc<Keeper>,
    dialer: Rc<Dialer>,
    broker: Option<Rc<Broker>>,
    registries: Option<Rc<egress::Registries>>,
    issuers: Option<(Rc<egress::Issuers>, Rc<Refreshes>)>,
    closed: CancellationToken,
}

pub struct Keeper {
    pub machine: Rc<Machine>,
    pub scene: Rc<Scene>,
    pub holder: Holder,
    pub face: Rc<dyn Face>,
    /// `ask` and `auto` treat alike what leaves the box, so only `plan` matters.
    pub(super) policy: Policy,
}

struct Key {
    keeper: Rc<Keeper>,
    brokered: Brokered,
    dialer: Rc<Dialer>,
}

impl Doors {
    pub fn new(
        machine: Rc<Machine>,
        scene: Rc<Scene>,
        holder: Holder,
        face: Rc<dyn Face>,
        dialer: Rc<Dialer>,
        brokered: Option<Brokered>,
    ) -> Self {
        let tree = scene.workspace.as_ref().and_then(|root| scene.view.tree_of(root));
        let policy =
            if tree.is_some_and(|tree| tree.writable) { Policy::Ask } else { Policy::Plan };
        let keeper = Rc::new(Keeper { machine, scene, holder, face, policy });
        let broker = brokered.map(|brokered| {
            let (upstream, routes) = (brokered.upstream.clone(), brokered.routes.clone());
            Rc::new(Broker {
                upstream,
                replaced_prefix: brokered.replaced_prefix.clone(),
                routes,
                credential: Rc::new(Key {
                    keeper: keeper.clone(),
                    brokered,
                    dialer: dialer.clone(),
                }),
                dialer: dialer.clone(),
            })
        });
        let closed = CancellationToken::new();
        Self { keeper, dialer, broker, registries: None, issuers: None, closed }
    }

    pub fn with_registries(self, registries: Option<egress::Registries>) -> Self {
        Self { registries: registries.map(Rc::new), ..self }
    }

    pub fn with_issuers(self, issuers: Option<egress::Issuers>, custody: &Custody) -> Self {
        let chores = self.keeper.machine.chores.clone();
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
        let face = self.keeper.face.clone();
        tokio::task::spawn_local(self.closed.clone().run_until_cancelled_owned(async move {
            while let Some(notice) = notices.recv().await {
                face.tell(code_span(&notice));
            }
        }));
    }

    /// Asks the user about each change that undo has no room for.
    pub fn ask_all(&self, mut questions: UnboundedReceiver<NoRoom>) {
        let keeper = self.keeper.clone();
        tokio::task::spawn_local(self.closed.clone().run_until_cancelled_owned(async move {
            while let Some(question) = questions.recv().await {
                let (path, why) = (question.path.clone(), question.why.clone());
                if keeper.decide(Subject::BeyondUndo { path, why }).await.is_ok() {
                    question.allow();
                }
            }
        }));
    }

    /// The port comes from the box, so a forwarded one is judged like any other destination.
    pub fn accept(&self, port: u16, stream: Arrival) {
        let keeper = self.keeper.clone();
        let socket = if let Arrival::Right(direct) = &stream { direct.socket() } else { None };
        let serve = match (port, self.broker.clone()) {
            (PROXY_PORT, _) if let Some((issuers, refreshes)) = self.issuers.clone() => {
                let dialer = self.dialer.clone();
                egress::serve_proxy_with_issuers(stream, socket, keeper, dialer, issuers, refreshes)
                    .boxed_local()
            }
            (PROXY_PORT, _) => {
                egress::serve_proxy_on(stream, socket, keeper, self.dialer.clone()).boxed_local()
            }
            (BROKER_PORT, Some(broker)) => egress::serve_broker(stream, broker).boxed_local(),
            (NPM_PORT, _) if let Some(registries) = self.registries.clone() => {
                egress::serve_npm_proxy(stream, keeper, self.dialer.clone(), registries)
                    .boxed_local()
            }
            (MCP_PORT | BRIDGE_PORT, _) => {
                self.keeper.face.serve_mcp(port, stream, keeper, self.dialer.clone())
            }
            _ if let Some(registries) =
                self.registries.clone().filter(|all| all.has_loopback_port(port)) =>
            {
                egress::serve_registry_port(stream, port, keeper, self.dialer.clone(), registries)
                    .boxed_local()
            }
            _ => Box::pin(async move {
                if keeper.admit(Destination { host: Host::Localhost, port }).await.is_ok() {
                    egress::forward_port(stream, port).await;
                }
            }),
        };
        tokio::task::spawn_local(self.closed.clone().run_until_cancelled_owned(serve));
    }
}

impl Keeper {
    pub fn actor(&self) -> Actor<'_> {
        Actor {
            scene: &self.scene,
            policy: self.policy,
            holder: self.holder,
            session: self.face.session(),
        }
    }

    async fn decide(&self, subject: Subject) -> Result<(), Denial> {
        self.pass(&Request::of(subject)).await
    }

    pub async fn pass(&self, request: &Request) -> Result<(), Denial> {
        match self.machine.gate.decide(&self.actor(), request, &*self.face).await {
            Decision::Allowed => Ok(()),
            Decision::Denied(denial) => Err(denial),
            Decision::Cancelled => Err(self.scene.denial(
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

impl Admit for Keeper {
    fn admit(&self, to: Destination) -> LocalBoxFuture<'_, Result<Reach, Denial>> {
        let reach = if self.scene.names(&to) { Reach::Named } else { Reach::PublicOnly };
        Box::pin(async move { self.decide(Subject::Connect(to)).await.map(|()| reach) })
    }

    fn admit_address(
        &self,
        to: &Destination,
        address: &Destination,
        reach: Reach,
        class: AddressClass,
    ) -> Result<(), Denial> {
        let Some(refusal) = self.scene.refuses_address(to, address, reach, class) else {
            return Ok(());
        };
        let denial = self.scene.denial(&Subject::Connect(to.clone()), refusal);
        self.machine.gate.audit(
            &self.actor(),
            &Request::connect(to.clone()),
            &Decision::Denied(denial.clone()),
            &denial.rule,
        );
        self.face.tell(denial.notice());
        Err(denial)
    }
}

impl Credential for Key {
    fn headers(&self) -> LocalBoxFuture<'_, Result<Vec<(HeaderName, HeaderValue)>, Denial>> {
        let upstream = Subject::Model(self.brokered.upstream.origin().ascii_serialization());
        Box::pin(async move {
            self.keeper.decide(upstream.clone()).await?;
            let header = match &self.brokered.secret {
                Secret::Key(header) => Ok(header.clone()),
                Secret::Login(login) => login
                    .access_token(&self.dialer, &self.keeper.machine.chores)
                    .await
                    .and_then(|token| self.brokered.header(&token)),
            };
            header.map(|header| vec![header]).map_err(|error| {
                let hint = error.fix.unwrap_or_else(|| "try again".into());
                self.keeper
                    .face
                    .tell(format!("No model request was sent: {}; {hint}.", error.what));
                self.keeper.scene.denial(&upstream, ("the login".into(), error.what, hint))
            })
        })
    }
}
