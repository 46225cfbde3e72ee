//! What the settings, the policy and the path rules say about one subject, before any grant.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{PeerTask, Purpose, Subject};
use crate::base::box_layout::SCRATCH;
use crate::base::config::{Boundary, Directories, Opaque, Policy, Settings, Sourced, Unlisted};
use crate::base::denial::Denial;
use crate::base::host::BoxWritableDirs;
use crate::base::net::{AddressClass, Destination, HostPattern, Reach};
use crate::base::stops::Stops;
use crate::base::text;
use crate::workspace::{Access, View};

const LOCAL_ADDRESSES: &str = "built in: local addresses";
const ONLY_READS: &str = "built in: the program only reads";

/// Everything about one box that decisions depend on. It is fixed for the box's life.
#[derive(Debug)]
pub struct BoxContext {
    pub principal: String,
    pub workspace: Option<PathBuf>,
    pub settings: Arc<Settings>,
    /// The fork that the box has in the place of the workspace.
    pub fork: Option<crate::base::fork_name::ForkName>,
    pub view: Arc<View>,
    /// The system directories and toolchains that the box has.
    pub shown: Vec<PathBuf>,
    pub boundary: Boundary,
    /// The model and login hosts that the agent needs in order to work.
    pub agents_hosts: Vec<HostPattern>,
    /// Whether boxgate adds the agent's login to its requests, and so reads those anyway.
    pub brokers_login: bool,
    /// The model's API, where the agent calls that itself. The user has chosen it, so it may be local.
    pub agents_gateway: Option<Destination>,
    /// The model's host, while a key is brokered to it. The box may not connect there directly,
    /// because a tunnel could carry someone else's key.
    pub brokered_to: Option<Destination>,
    pub secrets: Vec<String>,
    pub directories: Directories,
    pub box_writable: BoxWritableDirs,
}

#[derive(Debug, Clone, PartialEq)]
pub enum RuleOutcome {
    Allow(String),
    Ask,
    Deny(Denial),
}

/// The rule, the reason and the hint of a denial.
type Refusal = (String, String, String);

impl BoxContext {
    pub fn stops(&self) -> &Arc<Stops> {
        &self.view.stops
    }

    /// The order is capabilities, containment, deny rules, policy, then the settings' allow lists.
    pub fn evaluate(&self, subject: &Subject, policy: Policy) -> RuleOutcome {
        let refusal = self
            .lacks_capability(subject)
            .or_else(|| self.lacks_containment(subject))
            .or_else(|| self.breaks_rule(subject, policy));
        if let Some((rule, reason, hint)) = refusal {
            return RuleOutcome::Deny(subject.denial(&rule, &reason, &hint));
        }
        self.allowing_rule(subject, policy).map_or(RuleOutcome::Ask, RuleOutcome::Allow)
    }

    /// Whether `network.allow` names exactly this host. Only such a host may be, or resolve to, the
    /// user's own machine or network.
    pub fn names(&self, to: &Destination) -> bool {
        let mut allowed = self.settings.allowed_hosts.iter();
        allowed.any(|host| host.rule.names_one_host() && host.rule.matches(to))
            || self.agents_gateway.as_ref().is_some_and(|gateway| gateway.is_same(to))
    }

    /// Whether boxgate may end TLS for this host. An agent that holds its own login must reach its
    /// vendor unread, since the vendor's terms may forbid anything else.
    pub fn may_read(&self, to: &Destination) -> bool {
        self.brokers_login || !self.agents_hosts.iter().any(|host| host.matches(to))
    }

    /// The final check of a connection, on the address that its name resolved to.
    pub fn refuses_address(
        &self,
        to: &Destination,
        address: &Destination,
        reach: Reach,
        class: AddressClass,
    ) -> Option<Refusal> {
        let is_local = class != AddressClass::Public && !matches!(reach, Reach::Named);
        self.denied_host(address).or_else(|| {
            let reason = is_local.then(|| format!("the name leads to a {class} address"))?;
            refuse(LOCAL_ADDRESSES, &reason, &allow_hint(to))
        })
    }

    pub fn denied_host(&self, to: &Destination) -> Option<Refusal> {
        let host = self.settings.denied_hosts.iter().find(|host| host.rule.matches(to))?;
        let hint = "do without it, or have network.deny changed";
        refuse(&cite("network.deny", host), "the settings deny this host", hint)
    }

    fn lacks_capability(&self, subject: &Subject) -> Option<Refusal> {
        let action = if self.is_agents_host(subject) { "model.call" } else { subject.action() };
        if self.settings.capabilities.admits(action) {
            return None;
        }
        let hint = format!("ask the user to add `{action}` to capabilities.allow");
        refuse("capabilities.allow", &format!("`{action}` is not among the capabilities"), &hint)
    }

    fn lacks_containment(&self, subject: &Subject) -> Option<Refusal> {
        // What boxgate does itself, such as connecting to a host, needs no boundary.
        if subject.leaves_box() || self.boundary >= self.settings.containment {
            return None;
        }
        let reason = "this box cannot contain the work as the settings demand";
        refuse("containment", reason, "ask the user for a stronger back end")
    }

    fn breaks_rule(&self, subject: &Subject, policy: Policy) -> Option<Refusal> {
        let denied_stage = |stage: &crate::base::shell::Stage| {
            let rule =
                self.settings.denied_commands.iter().find(|rule| stage.is_denied_by(&rule.rule))?;
            let hint = "do without it, or ask the user to run it";
            refuse(&cite("commands.deny", rule), "the settings deny this command", hint)
        };
        let denied_as_opaque = |why: &str| {
            if self.settings.opaque != Opaque::Deny {
                return None;
            }
            let reason = format!("the command cannot be known before it runs: {why}");
            refuse("commands.opaque", &reason, "write it with literal words only")
        };
        let is_plan = policy == Policy::Plan;
        let denied_by_plan = |reason| {
            let hint = "describe the change, or ask the user to switch the policy";
            refuse("policy: plan", reason, hint)
        };
        match subject {
            Subject::Stage { stage, .. } => denied_stage(stage),
            Subject::Opaque { why, seen, .. } => {
                seen.iter().find_map(denied_stage).or_else(|| denied_as_opaque(why))
            }
            Subject::Unparsable { why, .. } => denied_as_opaque(why),
            Subject::Read { path, .. } => self.breaks_path_rule(path, Access::ReadOnly),
            Subject::Write { in_project: true, .. }
            | Subject::Tool { edits: true, .. }
            | Subject::Peer { task: PeerTask::Delegate, .. }
                if is_plan =>
            {
                denied_by_plan("the project is read-only under the plan policy")
            }
            // The write is held, and the user reviews it when the turn ends.
            Subject::Write { path, .. } if self.view.holds_writes_to(path) => None,
            Subject::Write { path, .. } if self.view.judges_writes_to(path) => None,
            Subject::Held(_) | Subject::BeyondUndo { .. } => None,
            Subject::Write { path, .. } => self.breaks_path_rule(path, Access::Visible),
            Subject::Connect(to) | Subject::Open { at: to, .. } => {
                self.denied_host(to).or_else(|| self.needs_explicit_allow(to))
            }
            Subject::Model(_) => self.denied_host(self.brokered_to.as_ref()?),
            Subject::McpServer(at) => self.denied_host(at),
            Subject::Plugin(it) if it.purpose == Purpose::Writes && is_plan => {
                denied_by_plan("no plugin may write under the plan policy")
            }
            Subject::Plugin(it) => self.denied_host(it.at.as_ref()?),
            Subject::Remote(it) if it.writes && is_plan => {
                denied_by_plan("nothing may be changed under the plan policy")
            }
            Subject::Remote(it) => self.denied_host(&it.at),
            Subject::Serve(_) | Subject::Peer { .. } => None,
            Subject::Companion(_) | Subject::Tool { .. } | Subject::McpCall(_) => None,
        }
    }

    fn needs_explicit_allow(&self, to: &Destination) -> Option<Refusal> {
        let (rule, reason) = if self.names(to) {
            return None;
        } else if to.is_local() {
            (LOCAL_ADDRESSES, "this address is on the user's machine or network")
        } else if self.brokered_to.as_ref().is_some_and(|model| model.host == to.host) {
            ("built in: the key broker", "the model's host is reached through the key broker only")
        } else {
            return None;
        };
        refuse(rule, reason, &allow_hint(to))
    }

    /// Refuses a path whose access in the box is more restricted than `strictest`.
    pub(super) fn breaks_path_rule(&self, path: &Path, strictest: Access) -> Option<Refusal> {
        let Some(verdict) = self.view.decide(path, path.is_dir()) else {
            let is_scratch = SCRATCH.iter().any(|scratch| path.starts_with(scratch));
            let is_readable = strictest == Access::ReadOnly
                && (self.shows(path)
                    || !path.starts_with(&self.directories.home) && !path.exists());
            let home = &self.directories.home;
            let is_home_in_tmp = home.starts_with("/tmp") && path.starts_with(home);
            if is_readable || is_scratch && !is_home_in_tmp {
                return None;
            }
            let hint = "work in the project, or in /tmp";
            return refuse("built in: only the project", "this path is outside the project", hint);
        };
        let has_copy = self.view.may_have_stand_in(path);
        let access = if has_copy { verdict.access.min(Access::ReadOnly) } else { verdict.access };
        if access <= strictest {
            return None;
        }
        let setting =
            if access == Access::Hidden { "workspace.reveal" } else { "workspace.unprotect" };
        let hint = format!("do without it, or ask the user to add it to {setting}");
        refuse(&verdict.rule, &format!("this path is {access} in the box"), &hint)
    }

    /// Whether the path is among the system directories and toolchains that the box can read.
    pub fn shows(&self, path: &Path) -> bool {
        self.shown.iter().any(|shown| path.starts_with(shown))
            || path.starts_with("/etc")
            || path.starts_with("/proc")
    }

    fn is_agents_host(&self, subject: &Subject) -> bool {
        matches!(subject, Subject::Connect(to) if self.agents_hosts.iter().any(|host| host.matches(to)))
    }

    fn allowing_rule(&self, subject: &Subject, policy: Policy) -> Option<String> {
        match subject {
            Subject::Model(_) => Some("the key broker".into()),
            Subject::Plugin(it) if it.purpose == Purpose::Checks => {
                Some("a read-only check that the user started".into())
            }
            Subject::Remote(it) => it.allowed_by.clone(),
            Subject::Serve(port) => {
                self.settings.served_ports.contains(port).then(|| "serve.ports".into())
            }
            // The peer's own requests pass the gate one by one.
            Subject::Peer { .. } => Some("the user named this peer".into()),
            _ if self.is_agents_host(subject) => Some("the agent's own hosts".into()),
            // Agents connect before any turn, when nobody can be asked. Each tool call is asked
            // about.
            Subject::McpServer(_) if self.settings.unlisted != Unlisted::Deny => {
                Some("the editor's MCP servers".into())
            }
            Subject::Connect(to) | Subject::McpServer(to) => {
                let listed = self.settings.allowed_hosts.iter().find(|host| host.rule.matches(to));
                let allows_all = self.settings.unlisted == Unlisted::Allow;
                let listed = listed.map(|host| cite("network.allow", host));
                listed.or(allows_all.then(|| "network.unlisted".into()))
            }
            // bash runs the lines before a syntax error, and deny rules cannot see them, so the
            // user is asked even under the auto policy.
            Subject::Unparsable { .. } if !self.settings.denied_commands.is_empty() => None,
            _ if policy == Policy::Auto && !subject.leaves_box() => Some("policy: auto".into()),
            Subject::Stage { stage, .. } if stage.only_reads() => Some(ONLY_READS.into()),
            Subject::Stage { stage, elsewhere: None, .. } => {
                let mut rules = self.settings.allowed_commands.iter();
                Some(cite("commands.allow", rules.find(|it| stage.is_allowed_by(&it.rule))?))
            }
            _ => None,
        }
    }
}

fn refuse(rule: &str, reason: &str, hint: &str) -> Option<Refusal> {
    Some((rule.into(), reason.into(), hint.into()))
}

fn allow_hint(to: &Destination) -> String {
    format!("add \"{to}\" to network.allow")
}

pub fn cite<T: std::fmt::Display>(key: &str, rule: &Sourced<T>) -> String {
    format!("`{}`, {key} in {}", rule.rule, text::path(&rule.file))
}
