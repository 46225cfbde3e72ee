//! The decision itself: rules, stored grants, this turn's answers, then the user.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;

use super::answers::{Answers, TurnAnswer};
use super::{
    AnswerOwner, BoxContext, Purpose, Question, Request, RequestMode, RuleOutcome, Subject,
};
use crate::base::config::{ModeAllows, Policy, Unlisted};
use crate::base::denial::Denial;
use crate::base::store::{AuditRecord, GrantScope, Outcome, Store};
use crate::base::text;
use crate::secrets::redact::redacted;

/// The action and the pattern of the grant for everything that stays inside the box.
pub const INSIDE_THE_BOX: (&str, &str) = ("box", "inside");

/// How the gate reaches the user: through the editor, on a terminal, or not at all.
pub trait Asker {
    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Answer>;
    /// Shows a notice, which is Markdown.
    fn tell(&self, notice: String);
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Answer {
    Allow(Scope),
    Reject,
    Cancelled,
    /// Nobody could be asked, for this reason.
    Nobody(&'static str),
}

/// How far an approval reaches.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scope {
    Once,
    Session,
    Workspace,
    Everywhere,
    /// Not just this request, but everything inside the box, in this workspace.
    Box,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    Allowed,
    Denied(Denial),
    Cancelled,
}

/// Who makes a request, and under which policy.
pub struct Actor<'a> {
    pub context: &'a BoxContext,
    pub policy: Policy,
    /// What the mode that the user picked in the agent's menu allows.
    pub mode: ModeAllows,
    pub owner: AnswerOwner,
    pub session: Option<String>,
}

impl<'a> Actor<'a> {
    pub fn outside_session(context: &'a BoxContext, policy: Policy, owner: AnswerOwner) -> Self {
        Self { context, policy, mode: ModeAllows::Nothing, owner, session: None }
    }
}

pub struct Gate {
    store: Rc<Store>,
    answers: RefCell<HashMap<AnswerOwner, Answers>>,
    /// The open dialogs, by holder and request. Each token is cancelled when its dialog ends.
    being_asked: RefCell<HashMap<(AnswerOwner, [u8; 32]), CancellationToken>>,
}

/// A decision, and the rule for the audit record.
type Settled = (Decision, String);

impl Gate {
    pub fn new(store: Rc<Store>) -> Self {
        Self { store, answers: RefCell::default(), being_asked: RefCell::default() }
    }

    pub async fn decide(
        &self,
        actor: &Actor<'_>,
        request: &Request,
        asker: &dyn Asker,
    ) -> Decision {
        let key = (actor.owner, request.identity);
        let (decision, rule) = loop {
            let open = match self.settle(actor, request) {
                Ok(settled) => break self.announced(settled, request, asker),
                Err(open) => open,
            };
            // The same question is on the screen already. Its answer will settle this one.
            let earlier = self.being_asked.borrow().get(&key).cloned();
            if let Some(dialog) = earlier.filter(|dialog| !dialog.is_cancelled()) {
                dialog.cancelled().await;
                continue;
            }
            let dialog = CancellationToken::new();
            self.being_asked.borrow_mut().retain(|_, dialog| !dialog.is_cancelled());
            self.being_asked.borrow_mut().insert(key, dialog.clone());
            let _ends = dialog.drop_guard();
            break self.ask(actor, request, &open, asker).await;
        };
        self.audit(actor, request, &decision, &rule);
        decision
    }

    /// The ruling on one subject from rules and grants alone. `boxgate explain` shows exactly this.
    pub fn evaluate(&self, actor: &Actor, subject: &Subject) -> RuleOutcome {
        let outcome = actor.context.evaluate(subject, actor.policy);
        // Only boxgate's own refusals outrank the agent's rules. No policy, mode or grant does.
        if !matches!(outcome, RuleOutcome::Deny(_))
            && let Some(ruling) = actor.context.agents_ruling(subject)
        {
            return ruling;
        }
        if outcome != RuleOutcome::Ask {
            return outcome;
        }
        let grant = self.covering_grant(actor, subject.covering_grants());
        if let Some(rule) = grant.or_else(|| self.allowed_inside(actor, subject)) {
            return RuleOutcome::Allow(rule);
        }
        let is_unlisted = || match subject {
            Subject::Connect(_) | Subject::McpServer(_) => true,
            Subject::Remote(it) => {
                let connecting = self.evaluate(actor, &Subject::Connect(it.at.clone()));
                let mut routes = actor.context.settings.allowed_requests.iter();
                !matches!(connecting, RuleOutcome::Allow(_))
                    && !routes.any(|route| route.rule.is_for(&it.at))
            }
            _ => false,
        };
        if actor.context.settings.unlisted == Unlisted::Deny && is_unlisted() {
            let (rule, reason) = ("network.unlisted", "this host is not listed");
            return RuleOutcome::Deny(subject.denial(rule, reason, &hint_for(subject)));
        }
        RuleOutcome::Ask
    }

    /// Decides without the user if it can. The error holds the subjects that only the user can
    /// settle.
    fn settle<'r>(&self, actor: &Actor, request: &'r Request) -> Result<Settled, Vec<&'r Subject>> {
        let (mut open, mut rules) = (Vec::new(), Vec::new());
        for subject in &request.subjects {
            match (self.evaluate(actor, subject), subject, request.mode) {
                (RuleOutcome::Deny(denial), ..) => return Ok(denied(denial)),
                (_, Subject::Unparsable { why, .. }, RequestMode::Terminal) => {
                    let rule = "built in: commands must parse";
                    let reason = format!("the command was not run: {why}");
                    return Ok(denied(subject.denial(rule, &reason, "mend it, and try again")));
                }
                (_, _, RequestMode::FileAccess) => rules.push("the box's path rules".into()),
                (RuleOutcome::Ask, ..) | (_, _, RequestMode::UserChoice) => open.push(subject),
                (RuleOutcome::Allow(rule), ..) if !rules.contains(&rule) => rules.push(rule),
                (RuleOutcome::Allow(_), ..) => {}
            }
        }
        let mut answers = self.answers.borrow_mut();
        let this_turn = &mut answers.entry(actor.owner).or_default().this_turn;
        let earlier = || "the same request earlier in this turn".to_owned();
        let answered = this_turn.get(&request.identity).map(|(answer, _)| answer);
        match (open.first(), answered, request.mode) {
            (None, ..) => Ok((Decision::Allowed, rules.join("; "))),
            (_, _, RequestMode::UserChoice) => Err(open),
            (Some(subject), Some(TurnAnswer::Rejected), _) => {
                Ok((Decision::Denied(rejection(subject)), earlier()))
            }
            (_, Some(TurnAnswer::Allowed), _) => Ok((Decision::Allowed, earlier())),
            (_, Some(TurnAnswer::AllowedToRunOnce), RequestMode::Terminal) => {
                this_turn.remove(&request.identity);
                Ok((Decision::Allowed, earlier()))
            }
            _ => Err(open),
        }
    }

    /// Tells the user of a denial that had no dialog. They would not otherwise learn why the agent
    /// is stuck.
    fn announced(&self, settled: Settled, request: &Request, asker: &dyn Asker) -> Settled {
        if let (Decision::Denied(denial), RequestMode::Permission | RequestMode::Terminal) =
            (&settled.0, request.mode)
            && denial.rule != USER
            // For held changes, the report of what was not applied gives the reason.
            // A connection is told of as one of the box's stops.
            && !matches!(request.subjects[0], Subject::Held(_) | Subject::Connect(_) | Subject::Remote(_))
        {
            asker.tell(denial.notice());
        }
        settled
    }

    /// The agent's mode, or the grant for everything inside the box, if one covers the subject.
    fn allowed_inside(&self, actor: &Actor, subject: &Subject) -> Option<String> {
        if !actor.context.stays_inside(subject) {
            return None;
        }
        let is_file = matches!(subject.action(), "fs.read" | "fs.write")
            || matches!(subject, Subject::Stage { changes: Some(_), .. });
        if actor.mode >= if is_file { ModeAllows::Edits } else { ModeAllows::Everything } {
            return Some("the mode that the user picked".into());
        }
        let (action, pattern) = INSIDE_THE_BOX;
        self.covering_grant(actor, vec![(action.into(), pattern.into())])
    }

    fn covering_grant(&self, actor: &Actor, grants: Vec<(String, String)>) -> Option<String> {
        let workspace = actor.context.workspace.as_deref();
        let reach = workspace.map_or(GrantScope::Everywhere, GrantScope::Workspace);
        let answers = self.answers.borrow();
        let held = answers.get(&actor.owner).map(|answers| &answers.grants);
        let shown = |pattern: &str| text::shortened(&text::one_line(pattern), 200);
        grants.into_iter().find_map(|(action, pattern)| {
            if held.is_some_and(|held| held.contains(&(action.to_owned(), pattern.clone()))) {
                return Some(format!("this session's grant `{}`", shown(&pattern)));
            }
            // A store that cannot be read grants nothing.
            let grant = self.store.find_grant(&action, &pattern, reach);
            let grant = grant.inspect_err(|error| tracing::warn!("{error}")).ok()??;
            Some(format!("grant {} `{}`", grant.id, shown(&pattern)))
        })
    }

    async fn ask(
        &self,
        actor: &Actor<'_>,
        request: &Request,
        open: &[&Subject],
        asker: &dyn Asker,
    ) -> Settled {
        let question = Question::new(actor.context, request, open);
        let grants = question.grants.clone();
        let keep_for_turn = |answer: TurnAnswer| {
            let entry = (answer, actor.session.clone());
            self.with_answers(actor, |answers| answers.this_turn.insert(request.identity, entry));
        };
        let scope = match asker.ask(question).await {
            Answer::Allow(scope) => scope,
            Answer::Cancelled => return (Decision::Cancelled, "the dialog was cancelled".into()),
            Answer::Reject => {
                keep_for_turn(TurnAnswer::Rejected);
                return denied(rejection(open[0]));
            }
            Answer::Nobody(why) => {
                let cause = match open[0] {
                    Subject::BeyondUndo { why, .. } => {
                        format!("undo has no room for it ({}), so ", text::one_line(why))
                    }
                    _ => String::new(),
                };
                let reason = format!("{cause}it needs the user's approval, and {why}");
                let denial = open[0].denial("nobody to ask", &reason, &hint_for(open[0]));
                return self.announced(denied(denial), request, asker);
            }
        };
        // The user chose among the agent's own options, so the answer settles nothing else.
        if request.mode == RequestMode::UserChoice {
            return (Decision::Allowed, format!("{USER}, once"));
        }
        if scope == Scope::Box {
            let (action, pattern) = INSIDE_THE_BOX;
            self.remember(actor, &[(action.into(), pattern.into())], scope, asker);
            return (Decision::Allowed, format!("{USER}, for everything inside the box"));
        }
        let is_opaque = open
            .iter()
            .any(|subject| matches!(subject, Subject::Opaque { .. } | Subject::Unparsable { .. }));
        // Only the next box can mount a companion folder, so even "once" has to outlast this turn.
        let is_folder = open.iter().all(|subject| matches!(subject, Subject::Companion(_)));
        let scope = if scope == Scope::Once && is_folder { Scope::Session } else { scope };
        if scope != Scope::Once && !grants.is_empty() {
            self.remember(actor, &grants, scope, asker);
            let scope = format!("{scope:?}").to_lowercase();
            return (Decision::Allowed, format!("{USER}, for {scope}"));
        }
        // A write such as posting a comment takes effect each time, so each needs its own answer.
        let is_write = matches!(open[0], Subject::Plugin(it) if it.purpose == Purpose::Writes);
        if is_opaque && request.mode == RequestMode::Permission {
            keep_for_turn(TurnAnswer::AllowedToRunOnce);
        } else if !is_opaque && !is_write {
            keep_for_turn(TurnAnswer::Allowed);
        }
        (Decision::Allowed, format!("{USER}, once"))
    }

    fn remember(
        &self,
        actor: &Actor,
        grants: &[(String, String)],
        scope: Scope,
        asker: &dyn Asker,
    ) {
        let reach = match scope {
            Scope::Workspace | Scope::Box => {
                actor.context.workspace.as_deref().map(GrantScope::Workspace)
            }
            Scope::Everywhere => Some(GrantScope::Everywhere),
            Scope::Once | Scope::Session => None,
        };
        let save = |reach| {
            grants
                .iter()
                .try_for_each(|(action, pattern)| self.store.add_grant(action, pattern, reach))
        };
        match reach.map(save) {
            Some(Ok(())) => return,
            Some(Err(error)) => asker.tell(format!(
                "Your answer could not be saved, so it holds for this session only: {}.",
                error.what
            )),
            None => {}
        }
        self.with_answers(actor, |answers| answers.grants.extend(grants.iter().cloned()));
    }

    fn with_answers<T>(&self, actor: &Actor, change: impl FnOnce(&mut Answers) -> T) -> T {
        let mut answers = self.answers.borrow_mut();
        let answers = answers.entry(actor.owner).or_default();
        answers.workspace.clone_from(&actor.context.workspace);
        change(answers)
    }

    /// Records a denial that the caller has decided on by itself.
    pub fn audit_denial(&self, actor: &Actor, request: &Request, denial: &Denial) {
        self.audit(actor, request, &Decision::Denied(denial.clone()), &denial.rule);
    }

    fn audit(&self, actor: &Actor, request: &Request, decision: &Decision, rule: &str) {
        let first = &request.subjects[0];
        let subject = match first.action() {
            "shell" => request.source.clone(),
            _ => text::some_of(&request.subjects.iter().map(Subject::text).collect::<Vec<_>>(), 10),
        };
        let record = AuditRecord {
            id: request.record.unwrap_or_else(uuid::Uuid::now_v7),
            time: jiff::Timestamp::now(),
            principal: actor.context.principal.clone(),
            workspace: actor.context.workspace.as_ref().map(|path| path.to_string_lossy().into()),
            session: actor.session.clone(),
            action: first.action().into(),
            subject: redacted(&subject, &actor.context.secrets),
            rule: redacted(rule, &actor.context.secrets),
            outcome: match decision {
                Decision::Allowed => Outcome::Allowed,
                Decision::Denied(_) => Outcome::Denied,
                Decision::Cancelled => Outcome::Cancelled,
            },
            trace: Vec::new(),
        };
        if let Err(error) = self.store.record(record) {
            tracing::warn!("a decision is not in the log yet: {error}");
        }
    }

    /// Forgets the answers that held for one turn. Sessions share a box's answers, so those given
    /// in the turns of the sessions in `still_open` stay.
    pub fn end_turn(&self, owner: AnswerOwner, still_open: &[String]) {
        if let Some(answers) = self.answers.borrow_mut().get_mut(&owner) {
            let is_open = |session: &String| still_open.contains(session);
            answers.this_turn.retain(|_, (_, session)| session.as_ref().is_some_and(is_open));
        }
    }

    pub fn forget(&self, owner: AnswerOwner) {
        self.answers.borrow_mut().remove(&owner);
    }

    pub fn session_grants(&self, holders: &[AnswerOwner]) -> Vec<(String, String)> {
        let answers = self.answers.borrow();
        let held = holders.iter().filter_map(|owner| answers.get(owner));
        held.flat_map(|answers| answers.grants.iter().cloned()).collect()
    }

    /// The folders outside a workspace that the user has let its boxes read.
    pub fn companions(&self, workspace: &Path) -> crate::base::error::Result<Vec<PathBuf>> {
        let stored =
            self.store.grants_for("fs.read", workspace)?.into_iter().map(|grant| grant.pattern);
        let answers = self.answers.borrow();
        let here = answers.values().filter(|it| it.workspace.as_deref() == Some(workspace));
        let held = here.flat_map(|answers| &answers.grants);
        let held =
            held.filter(|(action, _)| action == "fs.read").map(|(_, pattern)| pattern.clone());
        let folders: std::collections::BTreeSet<_> =
            stored.chain(held).map(PathBuf::from).filter(|folder| folder.is_absolute()).collect();
        Ok(folders.into_iter().collect())
    }
}

impl BoxContext {
    /// Whether one answer for the whole box can settle the subject. It settles what the auto policy
    /// would.
    pub(super) fn stays_inside(&self, subject: &Subject) -> bool {
        !subject.leaves_box()
            && matches!(self.evaluate(subject, Policy::Auto), RuleOutcome::Allow(_))
    }
}

/// The rule of a decision that the user made in a dialog.
pub const USER: &str = "the user";

fn denied(denial: Denial) -> Settled {
    let rule = denial.rule.clone();
    (Decision::Denied(denial), rule)
}

fn rejection(subject: &Subject) -> Denial {
    let hint = "do not try another way to the same end; ask the user how to go on";
    subject.denial(USER, "the user rejected it", hint)
}

fn hint_for(subject: &Subject) -> String {
    match subject {
        Subject::Held(_) => "add it to workspace.unprotect".into(),
        Subject::BeyondUndo { .. } => "free some disk space, or raise undo.budget_mib".into(),
        Subject::Remote(it) if it.always.is_none() => "ask the user to do it".into(),
        Subject::Plugin(_) | Subject::Remote(_) => {
            let pattern = text::one_line(&subject.always_pattern().unwrap_or_default());
            let pattern = shlex::try_quote(&pattern).unwrap_or_default();
            format!("allow it beforehand with `boxgate grants add {} {pattern}`", subject.action())
        }
        Subject::Companion(folder) => {
            let folder = text::path(folder);
            let folder = shlex::try_quote(&folder).unwrap_or_default();
            format!("allow it beforehand with `boxgate grants add fs.read {folder}`")
        }
        Subject::Serve(port) => format!("allow it with `boxgate grants add net.serve {port}`"),
        Subject::McpCall(_) => "allow it beforehand with `boxgate grants add`".into(),
        Subject::Connect(to) | Subject::McpServer(to) => format!(
            "add \"{}\" to network.allow",
            subject.always_pattern().unwrap_or_else(|| to.to_string())
        ),
        _ => "allow it beforehand with `boxgate grants add`, or use --policy auto".into(),
    }
}
