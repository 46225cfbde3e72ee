//! What the settings, the policy and the path rules say about one subject, before any grant.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{PeerTask, Purpose, Subject};
use crate::base::box_layout::SCRATCH;
use crate::base::config::{
    Boundary, Directories, Opaque, Policy, Settings, Sourced, Unlisted, Work,
};
use crate::base::denial::Denial;
use crate::base::host::BoxWritableDirs;
use crate::base::net::{AddressClass, Destination, HostPattern, Reach};
use crate::base::text;
use crate::workspace::{Access, View};

/// Everything about one box that decisions depend on. It is fixed for the box's life.
#[derive(Debug)]
pub struct BoxContext {
    pub principal: String,
    pub workspace: Option<PathBuf>,
    pub settings: Arc<Settings>,
    pub view: Arc<View>,
    /// The system directories and toolchains that the box has.
    pub shown: Vec<PathBuf>,
    pub boundary: Boundary,
    /// The hosts that the agent cannot do without.
    pub agents_hosts: Vec<HostPattern>,
    /// While a key is brokered to it. A tunnel there could carry someone else's key.
    pub brokered_to: Option<Destination>,
    pub secrets: Vec<String>,
    pub directories: Directories,
    pub box_writable: BoxWritableDirs,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Ruling {
    Allow(String),
    Ask,
    Deny(Denial),
}

/// The rule, the reason and the hint of a denial.
type Refusal = (String, String, String);

impl BoxContext {
    /// The order is capabilities, containment, deny rules, policy, then the settings' allow lists.
    pub fn rule_on(&self, subject: &Subject, policy: Policy) -> Ruling {
        let refusal = self
            .lacks_capability(subject)
            .or_else(|| self.lacks_containment(subject))
            .or_else(|| self.breaks_rule(subject, policy));
        match refusal {
            Some(refusal) => Ruling::Deny(self.denial(subject, refusal)),
            None => self.allowing_rule(subject, policy).map_or(Ruling::Ask, Ruling::Allow),
        }
    }

    pub fn denial(&self, subject: &Subject, (rule, reason, hint): Refusal) -> Denial {
        Denial {
            action: subject.action().into(),
            subject: text::shortened(&subject.text(), 500),
            rule,
            reason,
            hint,
        }
    }

    /// Only a host that the settings name may be, or lead to, the user's own machine or network.
    pub fn names(&self, to: &Destination) -> bool {
        self.settings
            .allowed_hosts
            .iter()
            .any(|host| host.rule.names_one_host() && host.rule.matches(to))
    }

    /// The last word on a connection: the address that is really dialled.
    pub fn refuses_address(
        &self,
        to: &Destination,
        address: &Destination,
        reach: Reach,
        class: AddressClass,
    ) -> Option<Refusal> {
        let is_local = class != AddressClass::Public && !matches!(reach, Reach::Named);
        let refusal = || {
            (
                "built in: local addresses".into(),
                format!("the name leads to a {class} address"),
                format!("ask the user to add \"{to}\" to network.allow"),
            )
        };
        self.denied_host(address).or_else(|| is_local.then(refusal))
    }

    pub fn denied_host(&self, to: &Destination) -> Option<Refusal> {
        let host = self.settings.denied_hosts.iter().find(|host| host.rule.matches(to))?;
        Some((
            named("network.deny", host),
            "the settings deny this host".into(),
            "do without it, or ask the user to change network.deny".into(),
        ))
    }

    fn lacks_capability(&self, subject: &Subject) -> Option<Refusal> {
        let action = if self.is_agents_host(subject) { "model.call" } else { subject.action() };
        let refusal = || {
            (
                "capabilities.allow".into(),
                format!("`{action}` is not among the capabilities"),
                format!("ask the user to add `{action}` to capabilities.allow"),
            )
        };
        (!self.settings.capabilities.admits(action)).then(refusal)
    }

    fn lacks_containment(&self, subject: &Subject) -> Option<Refusal> {
        let work = if subject.leaves_box() {
            Work::Trusted
        } else {
            self.settings.containment.of_commands()
        };
        let refusal = || {
            (
                "containment".into(),
                "this box cannot contain the work as the settings demand".into(),
                "ask the user for a stronger back end".into(),
            )
        };
        (self.boundary < work.needs()).then(refusal)
    }

    fn breaks_rule(&self, subject: &Subject, policy: Policy) -> Option<Refusal> {
        let denied_stage = |stage: &crate::base::shell::Stage| {
            let rule =
                self.settings.denied_commands.iter().find(|rule| stage.is_denied_by(&rule.rule))?;
            Some((
                named("commands.deny", rule),
                "the settings deny this command".into(),
                "do without it, or ask the user to run it".into(),
            ))
        };
        let unknowable = |why: &str| {
            let refusal = || {
                (
                    "commands.opaque".into(),
                    format!("the command cannot be known before it runs: {why}"),
                    "write it with literal words only".into(),
                )
            };
            (self.settings.opaque == Opaque::Deny).then(refusal)
        };
        let in_plan = || {
            (
                "policy: plan".into(),
                "the project is read-only under the plan policy".into(),
                "describe the change, or ask the user to switch the policy".into(),
            )
        };
        match subject {
            Subject::Stage { stage, .. } => denied_stage(stage),
            Subject::Opaque { why, seen, .. } => {
                seen.iter().find_map(denied_stage).or_else(|| unknowable(why))
            }
            Subject::Unparsable { why, .. } => unknowable(why),
            Subject::Peer { task, .. } => {
                (*task == PeerTask::Delegate && policy == Policy::Plan).then(in_plan)
            }
            Subject::Read { path, .. } => self.breaks_path_rule(path, Access::ReadOnly),
            Subject::Write { in_project: true, .. } | Subject::Tool { edits: true, .. }
                if policy == Policy::Plan =>
            {
                Some(in_plan())
            }
            // The user is shown the result when the turn ends.
            Subject::Write { path, .. } if self.view.holds_writes_to(path) => None,
            Subject::Held(_) | Subject::BeyondUndo { .. } => None,
            Subject::Write { path, .. } => self.breaks_path_rule(path, Access::Visible),
            Subject::Connect(to) | Subject::Open { at: to, .. } => {
                self.denied_host(to).or_else(|| self.needs_naming(to))
            }
            Subject::Model(_) => self.denied_host(self.brokered_to.as_ref()?),
            Subject::McpServer(at) => self.denied_host(at),
            Subject::Plugin(it) if it.purpose == Purpose::Writes && policy == Policy::Plan => {
                let (rule, _, hint) = in_plan();
                Some((rule, "no plugin may write under the plan policy".into(), hint))
            }
            Subject::Plugin(it) => self.denied_host(it.at.as_ref()?),
            Subject::Serve(_) => None,
            Subject::Companion(_) | Subject::Tool { .. } | Subject::McpCall(_) => None,
        }
    }

    fn needs_naming(&self, to: &Destination) -> Option<Refusal> {
        let (rule, reason) = match () {
            () if self.names(to) => return None,
            () if to.is_local() => {
                ("built in: local addresses", "this address is on the user's machine or network")
            }
            () if self.brokered_to.as_ref().is_some_and(|model| model.host == to.host) => (
                "built in: the key broker",
                "the model's host is reached through the key broker only",
            ),
            () => return None,
        };
        Some((rule.into(), reason.into(), format!("ask the user to add \"{to}\" to network.allow")))
    }

    fn breaks_path_rule(&self, path: &Path, strictest: Access) -> Option<Refusal> {
        let Some(verdict) = self.view.decide(path, path.is_dir()) else {
            let is_scratch = SCRATCH.iter().any(|scratch| path.starts_with(scratch));
            let is_readable = strictest == Access::ReadOnly
                && (self.shows(path)
                    || !path.starts_with(&self.directories.home) && !path.exists());
            let refusal = || {
                (
                    "built in: only the project".into(),
                    "this path is outside the project".into(),
                    "work in the project, or in /tmp".into(),
                )
            };
            let is_users = self.directories.home.starts_with("/tmp")
                && path.starts_with(&self.directories.home);
            return (!is_readable && (!is_scratch || is_users)).then(refusal);
        };
        let access = if self.view.has_copy(path) {
            verdict.access.min(Access::ReadOnly)
        } else {
            verdict.access
        };
        let setting =
            if access == Access::Hidden { "workspace.reveal" } else { "workspace.unprotect" };
        (access > strictest).then(|| {
            (
                verdict.rule.to_string(),
                format!("this path is {access} in the box"),
                format!("do without it, or ask the user to add it to {setting}"),
            )
        })
    }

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
            Subject::Serve(_) => Some("serve.ports".into()),
            // What the peer then does is asked about.
            Subject::Peer { .. } => Some("the user named this peer".into()),
            _ if self.is_agents_host(subject) => Some("the agent's own hosts".into()),
            // Agents connect before any turn, when nobody can be asked. Its calls are asked about.
            Subject::McpServer(_) if self.settings.unlisted != Unlisted::Deny => {
                Some("the editor's MCP servers".into())
            }
            Subject::Connect(to) | Subject::McpServer(to) => {
                let listed = self
                    .settings
                    .allowed_hosts
                    .iter()
                    .find(|host| host.rule.matches(to))
                    .map(|host| named("network.allow", host));
                listed
                    .or((self.settings.unlisted == Unlisted::Allow)
                        .then(|| "network.unlisted".into()))
            }
            // bash runs the lines before a syntax error, and no deny rule could see them.
            Subject::Unparsable { .. } if !self.settings.denied_commands.is_empty() => None,
            _ if policy == Policy::Auto && !subject.leaves_box() => Some("policy: auto".into()),
            Subject::Stage { stage, elsewhere: None } => self
                .settings
                .allowed_commands
                .iter()
                .find(|rule| stage.is_allowed_by(&rule.rule))
                .map(|rule| named("commands.allow", rule)),
            _ => None,
        }
    }
}

fn named<T: std::fmt::Display>(key: &str, rule: &Sourced<T>) -> String {
    format!("`{}`, {key} in {}", rule.rule, text::path(&rule.file))
}
