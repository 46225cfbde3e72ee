//! Puts fetches and pushes to the gate, and words their dialogs.

use hyper::StatusCode;

use super::history::Change;
use super::{GitRemotes, Remote};
use crate::base::denial::Denial;
use crate::base::error::Error;
use crate::base::net::{Destination, Reach};
use crate::base::quote::code_block;
use crate::base::stops::Stop;
use crate::base::text;
use crate::gate::{Always, MAX_LISTED, RemoteUse, RuleOutcome, Subject, quoted};
use crate::network::git::{Push, Update};
use crate::network::http::Refusal;

/// Each proof runs a command in the box. Further branches of one push count as maybe forced.
const MAX_PROOFS: usize = 64;

impl Remote {
    fn used(&self, action: &'static str, question: String) -> RemoteUse {
        let (target, at, writes) = (self.name.clone(), self.at.clone(), action == "git.push");
        let (details, always, allowed_by) = (None, None, None);
        RemoteUse { action, target, at, question, details, always, allowed_by, writes }
    }

    /// A push of `what`, which is a branch, `lfs`, or `*` for all that a grant can cover.
    fn pushing(&self, what: &str, question: String) -> RemoteUse {
        let verb = "pushes that neither force nor delete, to";
        let always = Some(Always { pattern: format!("{} {what}", self.name), verb });
        RemoteUse { always, ..self.used("git.push", question) }
    }
}

impl GitRemotes {
    fn ruling(&self, subject: Subject) -> RuleOutcome {
        self.gate.app.gate.evaluate(&self.gate.actor(), &subject)
    }

    fn ruling_on(&self, used: RemoteUse) -> RuleOutcome {
        self.ruling(Subject::Remote(used.into()))
    }

    fn rule_allowing(&self, used: RemoteUse) -> Option<String> {
        if let RuleOutcome::Allow(rule) = self.ruling_on(used) { Some(rule) } else { None }
    }

    pub(super) fn is_open(&self, to: &Destination) -> bool {
        matches!(self.ruling(Subject::Connect(to.clone())), RuleOutcome::Allow(_))
    }

    /// A push begins with a read too: the server lists its refs before git says what it will change.
    pub(super) fn reading(&self, remote: &Remote, for_push: bool) -> RemoteUse {
        let name = quoted(&remote.name);
        let question = match for_push {
            false => format!("Let the box fetch from {name}, with your git credentials?"),
            true => {
                format!("Let the box read {name} with your git credentials, to prepare a push?")
            }
        };
        let under = |pattern: String| RemoteUse {
            always: Some(Always { pattern, verb: "fetching from" }),
            ..remote.used("git.fetch", question.clone())
        };
        let siblings = remote.name.rsplit_once('/').map(|(owner, _)| under(format!("{owner}/*")));
        let pushes = for_push.then(|| remote.pushing("*", String::new()));
        let allowed_by = siblings.into_iter().chain(pushes).find_map(|it| self.rule_allowing(it));
        RemoteUse { allowed_by, ..under(remote.name.clone()) }
    }

    pub(super) async fn pass_read(&self, remote: &Remote, for_push: bool) -> Result<(), Denial> {
        // If no push can follow, nobody is asked about its first step.
        if for_push {
            self.check_rules(remote.pushing("*", String::new())).await?;
        }
        self.gate.pass_remote(self.reading(remote, for_push)).await
    }

    /// Applies the rules that refuse, and asks nobody.
    async fn check_rules(&self, used: RemoteUse) -> Result<(), Denial> {
        match self
            .gate
            .context
            .evaluate(&Subject::Remote(used.clone().into()), self.gate.actor().policy)
        {
            RuleOutcome::Deny(_) => self.gate.pass_remote(used).await,
            _ => Ok(()),
        }
    }

    /// For a server to which the remote has sent Git LFS, after an answer about that remote.
    pub(super) async fn check_storage(
        &self,
        remote: &Remote,
        is_upload: bool,
    ) -> Result<(), Denial> {
        let action = if is_upload { "git.push" } else { "git.fetch" };
        self.check_rules(remote.used(action, String::new())).await
    }

    /// Whether the question about the repository takes the place of the one about its host. Other
    /// repositories share that one, since a build may fetch dozens of public ones.
    pub(super) fn stands_for_host(&self, remote: &Remote, for_push: bool) -> bool {
        !self.is_open(&remote.at)
            && match self.ruling_on(self.reading(remote, for_push)) {
                RuleOutcome::Allow(_) => true,
                RuleOutcome::Ask => self.settings().is_projects(&remote.name),
                RuleOutcome::Deny(_) => false,
            }
    }

    /// The project's own remote may well be on the company's network.
    pub(super) fn reach(&self, remote: &Remote) -> Reach {
        match self.gate.context.names(&remote.at) || self.settings().is_projects(&remote.name) {
            true => Reach::Named,
            false => Reach::PublicOnly,
        }
    }

    /// Also adds the options of the user's `push.pushOption`, which the box does not get.
    pub(super) async fn pass_push(&self, remote: &Remote, push: &mut Push) -> Result<(), Denial> {
        let (mut changes, mut proofs) = (Vec::new(), 0..MAX_PROOFS);
        for update in &push.updates {
            changes.push(match Change::at_sight(update) {
                Change::MayForce if proofs.next().is_some() => {
                    (self.read_history(update).await, update)
                }
                change => (change, update),
            });
        }
        changes.sort_by_key(|(change, _)| *change);
        let mut used = describe(remote, &changes, &push.options);

        let is_plain = |(change, update): &(Change, &Update)| {
            *change >= Change::FastForward && update.name.starts_with("refs/heads/")
        };
        if push.options.is_empty() && changes.iter().all(is_plain) {
            let granted = |what: &str| self.rule_allowing(remote.pushing(what, String::new()));
            let each =
                || changes.iter().map(|(_, it)| granted(&it.name)).collect::<Option<Vec<_>>>();
            used.allowed_by = granted("*").or_else(|| Some(text::some_of(&each()?, MAX_LISTED)));
            if let [(_, only)] = changes[..] {
                used.always = remote.pushing(&only.name, String::new()).always;
            }
        }
        let configured = self.settings().list("push.pushoption", None);
        if push.options.is_empty() && !configured.is_empty() {
            push.options = configured.iter().map(|entry| entry.value.clone()).collect();
            used.question += " It has the options of your `push.pushOption`.";
        }
        self.gate.pass_remote(used).await
    }

    /// Git LFS uploads from a hook, before the push has named its refs.
    pub(super) async fn pass_upload(&self, remote: &Remote) -> Result<(), Denial> {
        let question = format!("Upload Git LFS files to {}?", quoted(&remote.name));
        let mut used = remote.pushing("lfs", question);
        used.target += " lfs";
        used.allowed_by = self.rule_allowing(remote.pushing("*", String::new()));
        self.gate.pass_remote(used).await
    }

    pub(super) async fn pass_lock(&self, remote: &Remote, request: &str) -> Result<(), Denial> {
        let question =
            format!("Change a Git LFS lock of {}: {}?", quoted(&remote.name), quoted(request));
        let mut used = remote.used("git.push", question);
        used.target += " lock";
        used.details = Some(code_block(request));
        self.gate.pass_remote(used).await
    }

    /// Has the cause told if the box's command fails. Git's own message would mislead.
    pub(super) fn note_failure(&self, remote: &Remote, error: &Error) {
        self.gate.context.stops().record(Stop::Connection(Denial {
            action: "git.fetch".into(),
            subject: remote.name.clone(),
            rule: "git on the host".into(),
            reason: error.what.clone(),
            hint: error.fix.clone().unwrap_or("try the same command on the host".into()),
        }));
    }
}

/// Not every place shows a dialog's body, so the title has all that could do harm.
fn describe(remote: &Remote, changes: &[(Change, &Update)], options: &[String]) -> RemoteUse {
    let list = |show: &dyn Fn(&str, &str) -> String, limit| {
        let shown = changes.iter().map(|(change, update)| show(word(*change), &update.name));
        text::some_of(&shown.collect::<Vec<_>>(), limit)
    };
    let in_title = |word: &str, name: &str| match name.split_once("refs/heads/") {
        Some(("", branch)) => format!("{word} branch {}", quoted(branch)),
        _ => match name.strip_prefix("refs/tags/") {
            Some(tag) => format!("{word} tag {}", quoted(tag)),
            None => format!("{word} {}", quoted(name)),
        },
    };
    let mut question = format!("Push to {}: {}", quoted(&remote.name), list(&in_title, MAX_LISTED));
    let unlisted = changes.iter().skip(MAX_LISTED);
    if let count @ 1.. = unlisted.filter(|(change, _)| *change < Change::FastForward).count() {
        question += &format!(", of which {count} FORCE or DELETE");
    }
    if !options.is_empty() {
        question += &format!(", with the options {}", quoted(&options.join(", ")));
    }
    let refs = changes.iter().map(|(change, Update { name, old, new })| {
        format!("{} {name}\n  {old} -> {new}\n", word(*change))
    });
    let options = options.iter().map(|option| format!("option {option}\n"));
    let details = Some(code_block(&refs.chain(options).collect::<String>()));
    let target = format!("{}: {}", remote.name, list(&|word, name| format!("{word} {name}"), 10));
    RemoteUse { target, details, ..remote.used("git.push", question + "?") }
}

fn word(change: Change) -> &'static str {
    match change {
        Change::Delete => "DELETE",
        Change::Force => "FORCE",
        Change::MayForce => "MAYBE FORCE",
        Change::FastForward => "update",
        Change::Create => "create",
    }
}

/// The HTTP status of a refusal, and what git prints of it.
pub fn in_words(refusal: Refusal) -> (StatusCode, String) {
    let (status, words) = match refusal {
        Refusal::Malformed(what) => (StatusCode::BAD_REQUEST, what),
        Refusal::Denied(Denial { reason, rule, hint, .. }) => {
            (StatusCode::FORBIDDEN, format!("{reason} ({rule}); {hint}"))
        }
        Refusal::Failed(error) => (StatusCode::BAD_GATEWAY, error.to_string()),
    };
    (status, format!("boxgate: {words}"))
}
