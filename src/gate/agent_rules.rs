//! Asks the permission rules of the agent's own settings about a subject.

use super::{BoxContext, RuleOutcome, Subject};
use crate::base::config::setup::{Act, Effect, ruling};
use crate::base::text;
use crate::secrets::redact::redacted;

impl BoxContext {
    /// `None` if no such rule decides. `Ask` means that the user wants to be asked each time.
    pub(super) fn agents_ruling(&self, subject: &Subject) -> Option<RuleOutcome> {
        let files = &self.settings.setup.rules;
        let of = |act| ruling(files, act);
        let (rule, file) = match subject {
            _ if files.is_empty() => None,
            Subject::Stage { stage, .. } => of(Act::Run(stage)),
            Subject::Opaque { seen, .. } => {
                let seen = seen.iter().filter_map(|stage| of(Act::Run(stage)));
                let strict = seen.filter(|(rule, _)| rule.effect != Effect::Allow);
                strict.chain(of(Act::RunUnknown)).max_by_key(|(rule, _)| rule.effect)
            }
            // bash runs the lines before a syntax error, and deny rules cannot see them.
            Subject::Unparsable { .. } => {
                let mut rules = files.iter().flat_map(|file| &file.rules);
                return rules.any(|rule| rule.effect == Effect::Deny).then_some(RuleOutcome::Ask);
            }
            Subject::Read { path, .. } => of(Act::Read(path)),
            Subject::Write { path, .. } => of(Act::Edit(path)),
            Subject::McpCall(name) => of(Act::Tool(name)),
            Subject::Tool { name, .. } if let Some(name) = name.strip_prefix("mcp__") => {
                ruling(files, Act::Tool(&name.replacen("__", "/", 1)))
            }
            _ => None,
        }?;
        let cited = format!("`{}` in {}", redacted(&rule.written, &self.secrets), text::path(file));
        Some(match rule.effect {
            Effect::Allow => RuleOutcome::Allow(cited),
            Effect::Ask => RuleOutcome::Ask,
            Effect::Deny => {
                let hint = "do without it, or ask the user to do it";
                RuleOutcome::Deny(subject.denial(&cited, "the agent's settings deny this", hint))
            }
        })
    }
}
