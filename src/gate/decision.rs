//! The decision itself: rules, stored grants, this turn's answers, then the user.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;

use super::answers::{Answers, InTurn};
use super::{BoxContext, Holder, Manner, Purpose, Question, Request, Ruling, Subject};
use crate::base::config::{Policy, Unlisted};
use crate::base::denial::Denial;
use crate::base::store::{AuditRecord, Outcome, Reach, Store};
use crate::base::text;
use crate::secrets::redact::redacted;

/// The gate's face: the editor's dialog, or nobody.
pub trait Asker {
    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Answer>;
    /// Markdown.
    fn tell(&self, notice: String);
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Answer {
    Allow(Scope),
    Reject,
    Cancelled,
    Nobody(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scope {
    Once,
    Session,
    Workspace,
    Everywhere,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    Allowed,
    Denied(Denial),
    Cancelled,
}

pub struct Actor<'a> {
    pub context: &'a BoxContext,
    pub policy: Policy,
    pub holder: Holder,
    pub session: Option<String>,
}

pub struct Gate {
    store: Rc<Store>,
    answers: RefCell<HashMap<Holder, Answers>>,
    /// Each token is cancelled when its dialog ends.
    being_asked: RefCell<HashMap<(Holder, [u8; 32]), CancellationToken>>,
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
        let key = (actor.holder, request.identity);
        let (decision, rule) = loop {
            let open = match self.settle(actor, request) {
                Ok(settled) => break self.announced(settled, request, asker),
                Err(open) => open,
            };
            // The same question is on the screen already. Its answer will settle this one.
            let earlier = self
                .being_asked
                .borrow()
                .get(&key)
                .filter(|dialog| !dialog.is_cancelled())
                .cloned();
            if let Some(dialog) = earlier {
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

    /// What holds for one subject without asking. `explain` shows exactly this.
    pub fn rule_on(&self, actor: &Actor, subject: &Subject) -> Ruling {
        let context = actor.context;
        match context.rule_on(subject, actor.policy) {
            Ruling::Ask => match self.covering_grant(actor, subject) {
                Some(rule) => Ruling::Allow(rule),
                None if matches!(subject, Subject::Connect(_) | Subject::McpServer(_))
                    && context.settings.unlisted == Unlisted::Deny =>
                {
                    Ruling::Deny(context.denial(
                        subject,
                        (
                            "network.unlisted".into(),
                            "this host is not listed".into(),
                            hint_for(subject),
                        ),
                    ))
                }
                None => Ruling::Ask,
            },
            settled => settled,
        }
    }

    /// The error holds the subjects that only the user can settle.
    fn settle<'r>(&self, actor: &Actor, request: &'r Request) -> Result<Settled, Vec<&'r Subject>> {
        let (mut open, mut rules) = (Vec::new(), Vec::new());
        for subject in &request.subjects {
            match (self.rule_on(actor, subject), subject, request.manner) {
                (Ruling::Deny(denial), ..) => return Ok(denied(denial)),
                (_, Subject::Unparsable { why, .. }, Manner::Runs) => {
                    let refusal = (
                        "built in: commands must parse".into(),
                        format!("the command was not run: {why}"),
                        "mend it, and try again".into(),
                    );
                    return Ok(denied(actor.context.denial(subject, refusal)));
                }
                (_, _, Manner::Serves) => rules.push("the box's path rules".into()),
                (Ruling::Ask, ..) | (_, _, Manner::Chooses) => open.push(subject),
                (Ruling::Allow(rule), ..) => {
                    rules.extend(Some(rule).filter(|rule| !rules.contains(rule)))
                }
            }
        }
        let mut answers = self.answers.borrow_mut();
        let this_turn = &mut answers.entry(actor.holder).or_default().this_turn;
        let earlier = || "the same request earlier in this turn".to_owned();
        match (
            open.first(),
            this_turn.get(&request.identity).map(|(answer, _)| answer),
            request.manner,
        ) {
            (None, ..) => Ok((Decision::Allowed, rules.join("; "))),
            (_, _, Manner::Chooses) => Err(open),
            (Some(subject), Some(InTurn::Rejected), _) => {
                Ok((Decision::Denied(rejection(actor.context, subject)), earlier()))
            }
            (_, Some(InTurn::Allowed), _) => Ok((Decision::Allowed, earlier())),
            (_, Some(InTurn::AllowedToRunOnce), Manner::Runs) => {
                this_turn.remove(&request.identity);
                Ok((Decision::Allowed, earlier()))
            }
            _ => Err(open),
        }
    }

    /// A rule decides with no dialog, so the user would not otherwise learn why the agent is stuck.
    fn announced(&self, settled: Settled, request: &Request, asker: &dyn Asker) -> Settled {
        if let (Decision::Denied(denial), Manner::Asks | Manner::Runs) =
            (&settled.0, request.manner)
            && denial.rule != USER
            // The report of what was not applied gives the reason.
            && !matches!(request.subjects[0], Subject::Held(_))
        {
            asker.tell(denial.notice());
        }
        settled
    }

    fn covering_grant(&self, actor: &Actor, subject: &Subject) -> Option<String> {
        let (action, reach) = (
            subject.action(),
            actor.context.workspace.as_deref().map_or(Reach::Everywhere, Reach::Workspace),
        );
        let answers = self.answers.borrow();
        subject.covering_patterns().into_iter().find_map(|pattern| {
            let shown = |pattern: &str| text::shortened(&text::one_line(pattern), 200);
            if answers.get(&actor.holder).is_some_and(|answers| {
                answers.grants.contains(&(action.to_owned(), pattern.clone()))
            }) {
                return Some(format!("this session's grant `{}`", shown(&pattern)));
            }
            // A store that cannot be read grants nothing.
            let grant = self
                .store
                .find_grant(action, &pattern, reach)
                .inspect_err(|error| tracing::warn!("{error}"))
                .ok()??;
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
        let scope = match asker.ask(question).await {
            Answer::Allow(scope) => scope,
            Answer::Cancelled => return (Decision::Cancelled, "the dialog was cancelled".into()),
            Answer::Reject => {
                self.with_answers(actor, |answers| {
                    answers
                        .this_turn
                        .insert(request.identity, (InTurn::Rejected, actor.session.clone()))
                });
                return denied(rejection(actor.context, open[0]));
            }
            Answer::Nobody(why) => {
                let cause = match open[0] {
                    Subject::BeyondUndo { why, .. } => {
                        format!("undo has no room for it ({}), so ", text::one_line(why))
                    }
                    _ => String::new(),
                };
                let denial = actor.context.denial(
                    open[0],
                    (
                        "nobody to ask".into(),
                        format!("{cause}it needs the user's approval, and {why}"),
                        hint_for(open[0]),
                    ),
                );
                return self.announced(denied(denial), request, asker);
            }
        };
        // The agent wrote those buttons, so the answer settles nothing else.
        if request.manner == Manner::Chooses {
            return (Decision::Allowed, format!("{USER}, once"));
        }
        let is_opaque = open
            .iter()
            .any(|subject| matches!(subject, Subject::Opaque { .. } | Subject::Unparsable { .. }));
        // A folder is of use only to the next box, so even "once" has to outlast this turn.
        let is_folder = open.iter().all(|subject| matches!(subject, Subject::Companion(_)));
        let scope = if scope == Scope::Once && is_folder { Scope::Session } else { scope };
        if scope == Scope::Once || grants.is_empty() {
            let kept = if is_opaque {
                (request.manner == Manner::Asks).then_some(InTurn::AllowedToRunOnce)
            } else if matches!(open[0], Subject::Plugin(it) if it.purpose == Purpose::Writes) {
                // The same comment again would be a second comment.
                None
            } else {
                Some(InTurn::Allowed)
            };
            self.with_answers(actor, |answers| {
                answers
                    .this_turn
                    .extend(kept.map(|kept| (request.identity, (kept, actor.session.clone()))))
            });
            return (Decision::Allowed, format!("{USER}, once"));
        }
        self.remember(actor, &grants, scope, asker);
        (Decision::Allowed, format!("{USER}, for {}", format!("{scope:?}").to_lowercase()))
    }

    fn remember(
        &self,
        actor: &Actor,
        grants: &[(String, String)],
        scope: Scope,
        asker: &dyn Asker,
    ) {
        let reach = match scope {
            Scope::Workspace => actor.context.workspace.as_deref().map(Reach::Workspace),
            Scope::Everywhere => Some(Reach::Everywhere),
            Scope::Once | Scope::Session => None,
        };
        match reach.map(|reach| {
            grants
                .iter()
                .try_for_each(|(action, pattern)| self.store.add_grant(action, pattern, reach))
        }) {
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
        let answers = answers.entry(actor.holder).or_default();
        answers.workspace.clone_from(&actor.context.workspace);
        change(answers)
    }

    pub fn audit(&self, actor: &Actor, request: &Request, decision: &Decision, rule: &str) {
        let first = &request.subjects[0];
        let subject = match first.action() {
            "shell" => request.source.clone(),
            _ => text::some_of(&request.subjects.iter().map(Subject::text).collect::<Vec<_>>(), 10),
        };
        let record = AuditRecord {
            id: request.record.unwrap_or_else(uuid::Uuid::now_v7),
            time: jiff::Timestamp::now(),
            principal: actor.context.principal.clone(),
            workspace: actor
                .context
                .workspace
                .as_ref()
                .map(|path| path.to_string_lossy().into_owned()),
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

    /// Sessions share a box's answers, so those given in the turns of `still_open` stay.
    pub fn end_turn(&self, holder: Holder, still_open: &[String]) {
        if let Some(answers) = self.answers.borrow_mut().get_mut(&holder) {
            let is_open = |session: &String| still_open.contains(session);
            answers.this_turn.retain(|_, (_, session)| session.as_ref().is_some_and(is_open));
        }
    }

    pub fn forget(&self, holder: Holder) {
        self.answers.borrow_mut().remove(&holder);
    }

    pub fn session_grants(&self, holders: &[Holder]) -> Vec<(String, String)> {
        let answers = self.answers.borrow();
        holders
            .iter()
            .filter_map(|holder| answers.get(holder))
            .flat_map(|answers| answers.grants.iter().cloned())
            .collect()
    }

    /// The folders outside a workspace that the user has let its boxes read.
    pub fn companions(&self, workspace: &Path) -> crate::base::error::Result<Vec<PathBuf>> {
        let stored =
            self.store.grants_for("fs.read", workspace)?.into_iter().map(|grant| grant.pattern);
        let answers = self.answers.borrow();
        let held = answers
            .values()
            .filter(|answers| answers.workspace.as_deref() == Some(workspace))
            .flat_map(|answers| &answers.grants);
        let held =
            held.filter(|(action, _)| action == "fs.read").map(|(_, pattern)| pattern.clone());
        let folders: std::collections::BTreeSet<_> =
            stored.chain(held).map(PathBuf::from).filter(|folder| folder.is_absolute()).collect();
        Ok(folders.into_iter().collect())
    }
}

const USER: &str = "the user";

fn denied(denial: Denial) -> Settled {
    let rule = denial.rule.clone();
    (Decision::Denied(denial), rule)
}

fn rejection(context: &BoxContext, subject: &Subject) -> Denial {
    context.denial(
        subject,
        (
            USER.into(),
            "the user rejected it".into(),
            "do not try another way to the same end; ask the user how to go on".into(),
        ),
    )
}

fn hint_for(subject: &Subject) -> String {
    match subject {
        Subject::Held(_) => "add it to workspace.unprotect".into(),
        Subject::BeyondUndo { .. } => "free some disk space, or raise undo.budget_mib".into(),
        Subject::Plugin(it) => {
            let pattern = text::one_line(&subject.always_pattern().unwrap_or_default());
            let pattern = shlex::try_quote(&pattern).unwrap_or_default();
            format!("allow it beforehand with `boxgate grants add {} {pattern}`", it.action)
        }
        Subject::McpCall(_) => "allow it beforehand with `boxgate grants add`".into(),
        Subject::Connect(to) | Subject::McpServer(to) => format!(
            "add \"{}\" to network.allow",
            subject.always_pattern().unwrap_or_else(|| to.to_string())
        ),
        _ => "allow it beforehand with `boxgate grants add`, or use --policy auto".into(),
    }
}
