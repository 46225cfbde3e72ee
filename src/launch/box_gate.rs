//! Binds the gate to one box: what that box sees, and who is asked about it.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use hyper::Method;
use tokio_util::sync::CancellationToken;

use super::agents::{AgentChoice, AgentSpec};
use super::host_ports::HostPorts;
use super::{App, OfferStyle};
use crate::base::config::Policy;
use crate::base::denial::Denial;
use crate::base::error::Result;
use crate::base::host::git::Git;
use crate::base::net::{AddressClass, Destination, Host, Reach};
use crate::base::stops::{Stop, as_sentence};
use crate::base::text;
use crate::gate::{
    Actor, AnswerOwner, Asker, BoxContext, Decision, Dialog, RemoteUse, Reply, Request,
    RuleOutcome, Subject, USER, cite,
};
use crate::network::{Admit, Dialer};
use crate::sandbox::{self, BoxConnection};
use crate::workspace::{View, Viewer, WorkspaceRoots};

/// Shows a box's dialogs and notices to the user: in the editor, on a terminal, or to nobody.
pub trait Prompter: Asker {
    /// The session in which a dialog would appear just now.
    fn session(&self) -> Option<String>;

    fn turn(&self) -> Option<OpenTurn> {
        None
    }

    fn offer_style(&self) -> OfferStyle {
        OfferStyle::Notice
    }

    /// Shows a dialog on behalf of a sub-run, whose own gate has worded it.
    fn pass_on(&self, _dialog: Dialog) -> LocalBoxFuture<'_, Reply> {
        Box::pin(async { Reply::Nobody("there is no editor to ask") })
    }

    /// Serves a connection to `MCP_PORT` or `BRIDGE_PORT`. Only an editor has MCP servers.
    fn serve_mcp(
        &self,
        _port: u16,
        _stream: BoxConnection,
        _box_gate: Rc<BoxGate>,
        _dialer: Rc<Dialer>,
    ) -> LocalBoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

/// Stands for all turns that are open in one box.
pub struct OpenTurn {
    pub place: WorkspaceRoots,
    pub policy: Policy,
    pub ended: CancellationToken,
}

pub struct BoxGate {
    pub app: Rc<App>,
    pub context: Rc<BoxContext>,
    pub owner: AnswerOwner,
    pub prompter: Rc<dyn Prompter>,
    /// `ask` and `auto` treat alike whatever leaves the box, so this only tells `plan` from those.
    policy: Policy,
    pub(super) host_ports: HostPorts,
}

/// What a box started now would see and be allowed. It starts none, and changes nothing.
pub fn preview(app: &App, place: &WorkspaceRoots) -> Result<(BoxContext, Git)> {
    let settings = Arc::new(app.settings(Some(&place.root))?);
    let mut viewer = app.viewer(settings, &app.programs(Some(place))?)?;
    let view = viewer.look(Some(place), &app.gate.companions(&place.root)?, false)?;
    Ok((context(app, &viewer, Some(place), view, &AgentSpec::default(), Vec::new()), viewer.git))
}

/// `shown` has the host's paths that the box can read besides its trees.
pub(super) fn context(
    app: &App,
    viewer: &Viewer,
    place: Option<&WorkspaceRoots>,
    view: View,
    agent: &AgentSpec,
    shown: Vec<PathBuf>,
) -> BoxContext {
    let upstream = agent.brokered.as_ref().map(|brokered| &brokered.upstream);
    BoxContext {
        principal: app.principal(),
        workspace: place.map(|place| place.root.clone()),
        fork: place.and_then(|place| place.fork.clone()),
        boundary: sandbox::boundary(&viewer.settings),
        settings: viewer.settings.clone(),
        view: Arc::new(view),
        shown,
        agents_hosts: agent.hosts.clone(),
        brokers_login: agent.login_access.brokered().is_some(),
        agents_gateway: agent.gateway.clone(),
        brokered_to: upstream.and_then(|url| Destination::from_url(url).ok()),
        secrets: agent.secrets.clone(),
        directories: viewer.directories.clone(),
        box_writable: viewer.box_writable.clone(),
    }
}

impl BoxGate {
    pub(super) fn new(
        app: Rc<App>,
        context: Rc<BoxContext>,
        owner: AnswerOwner,
        prompter: Rc<dyn Prompter>,
    ) -> Rc<Self> {
        let tree = context.workspace.as_ref().and_then(|root| context.view.tree_of(root));
        let policy =
            if tree.is_some_and(|tree| tree.writable) { Policy::Ask } else { Policy::Plan };
        Rc::new(Self { app, context, owner, prompter, policy, host_ports: HostPorts::default() })
    }

    /// The gate of `place` for what the user has boxgate do with no box, such as a plugin's call.
    pub fn without_box(
        app: &Rc<App>,
        place: Option<&WorkspaceRoots>,
        prompter: Rc<dyn Prompter>,
    ) -> Result<Rc<Self>> {
        let settings = Arc::new(app.settings(place.map(|place| place.root.as_path()))?);
        let agent = AgentChoice::NoAgent.agent_spec(&settings, &app.directories)?;
        let policy = settings.policy;
        let mut viewer = app.viewer(settings, &app.programs(place)?)?;
        let view = viewer.look(None, &[], false)?;
        let context = context(app, &viewer, place, view, &agent, Vec::new());
        let context = Rc::new(BoxContext { principal: "user".into(), ..context });
        let owner = AnswerOwner::Box(0);
        Ok(Rc::new(Self {
            app: app.clone(),
            context,
            owner,
            prompter,
            policy,
            host_ports: HostPorts::default(),
        }))
    }

    pub fn actor(&self) -> Actor<'_> {
        Actor {
            mode: Default::default(),
            context: &self.context,
            policy: self.policy,
            owner: self.owner,
            session: self.prompter.session(),
        }
    }

    pub(super) async fn decide(&self, subject: Subject) -> Result<(), Denial> {
        self.pass(&Request::of(subject)).await
    }

    /// The user learns of a refused connection at once, since the box has tried to leave. For the
    /// agent it matters only if a command fails.
    pub(super) fn record_refusal(&self, denial: &Denial) {
        let unheard = self.context.stops().record_for_user(Stop::Connection(denial.clone()));
        if let Some(clause) = unheard.filter(|_| denial.rule != USER) {
            self.prompter.tell(as_sentence(&clause));
        }
    }

    /// Decides on what boxgate would do at a server for the box. A refusal is one of the box's stops.
    pub async fn pass_remote(&self, used: RemoteUse) -> Result<(), Denial> {
        self.pass(&Request::remote(used)).await.inspect_err(|denial| self.record_refusal(denial))
    }

    /// Records a refusal that the caller has decided on by itself.
    pub(super) fn refuse(&self, subject: Subject, rule: &str, reason: &str, hint: &str) -> Denial {
        let denial = subject.denial(rule, reason, hint);
        self.app.gate.audit_denial(&self.actor(), &Request::of(subject), &denial);
        self.record_refusal(&denial);
        denial
    }

    pub async fn pass(&self, request: &Request) -> Result<(), Denial> {
        match self.app.gate.decide(&self.actor(), request, &*self.prompter).await {
            Decision::Allowed => Ok(()),
            Decision::Denied(denial) => Err(denial),
            Decision::Cancelled => {
                let (reason, hint) = ("the dialog was cancelled", "ask the user how to go on");
                Err(request.subjects[0].denial(USER, reason, hint))
            }
        }
    }
}

impl Admit for BoxGate {
    fn admit(&self, to: Destination) -> LocalBoxFuture<'_, Result<Reach, Denial>> {
        let reach = if self.context.names(&to) { Reach::Named } else { Reach::PublicOnly };
        Box::pin(async move {
            if reach == Reach::PublicOnly
                && to.is_same(&Destination { host: Host::Localhost, port: to.port })
                && let Some(used) = self.use_of_hosts_port(to.port).await
            {
                return self.pass_remote(used).await.map(|()| Reach::Named);
            }
            let decision = self.decide(Subject::Connect(to)).await;
            decision.map(|()| reach).inspect_err(|denial| self.record_refusal(denial))
        })
    }

    fn admit_address(
        &self,
        to: &Destination,
        address: &Destination,
        reach: Reach,
        class: AddressClass,
    ) -> Result<(), Denial> {
        let Some((rule, reason, hint)) = self.context.refuses_address(to, address, reach, class)
        else {
            return Ok(());
        };
        Err(self.refuse(Subject::Connect(to.clone()), &rule, &reason, &hint))
    }

    fn lists_routes(&self, to: &Destination) -> bool {
        let is_open = || {
            let outcome = self.app.gate.evaluate(&self.actor(), &Subject::Connect(to.clone()));
            matches!(outcome, RuleOutcome::Allow(_))
        };
        self.context.settings.allowed_requests.iter().any(|it| it.rule.is_for(to)) && !is_open()
    }

    /// A request that no route names is judged as a connection to its host.
    fn admit_request<'a>(
        &'a self,
        to: &'a Destination,
        method: &'a Method,
        path: &'a str,
    ) -> LocalBoxFuture<'a, Result<Reach, Denial>> {
        let mut routes = self.context.settings.allowed_requests.iter();
        let route = routes.find(|it| it.rule.matches(to, method, path));
        let target = format!("{method} {}{path}", to.host);
        Box::pin(async move {
            let Some(route) = route else {
                return self.admit(to.clone()).await.map_err(|denial| Denial {
                    reason: format!(
                        "network.allow has no route for this request, and {}",
                        denial.reason
                    ),
                    subject: text::shortened(&target, 500),
                    ..denial
                });
            };
            let allowed_by = Some(cite("network.allow", route));
            let (action, at, question) = ("net.connect", to.clone(), String::new());
            let (details, always, writes) = (None, None, false);
            let used =
                RemoteUse { action, target, at, question, details, always, allowed_by, writes };
            self.pass_remote(used).await?;
            Ok(if route.rule.host().names_one_host() { Reach::Named } else { Reach::PublicOnly })
        })
    }

    fn note_failure(&self, what: &str) {
        self.context.stops().record_as_cause([Stop::Unreachable(what.into())]);
    }

    fn note_distrust(&self, to: &Destination) {
        self.record_refusal(&Subject::Connect(to.clone()).denial(
            "built in: the box's certificate authority",
            "boxgate reads requests to this host, to add a credential or check a route, and the program does not trust its certificate",
            "give the program the authorities in $SSL_CERT_FILE",
        ));
    }
}
