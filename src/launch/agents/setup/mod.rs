//! Decides what a box gets of the user's own set-up for its agent.

mod copy;
pub mod mcp;
mod providers;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use copy::Copier;
pub use copy::is_secret_setting;
pub(super) use providers::{Provider, custom_headers};
use serde_json::{Value, json};

use super::AgentSpec;
use crate::base::config::setup::syntax::{self, strings};
use crate::base::config::setup::{
    Dialect, Effect, Layout, RuleFile, SetupFile, has_gemini_condition,
};
use crate::base::config::{Preset, Settings};
use crate::base::error::{Context, Error, Result};
use crate::base::text;
use crate::secrets::tokens::has_token;

/// The policy with which Gemini's preset makes it ask. It outranks the user's.
const GEMINI_ASKS: &str = "/etc/gemini-cli/ask.toml";
const CODEXS_SETTINGS: &str = "~/.codex/config.toml";
const CLAUDES_SETTINGS: &str = "~/.claude/settings.json";

/// What the plan needs to know, besides the agent's `files` and `variables`.
#[derive(Debug, Clone, Default)]
pub struct Carried {
    pub layout: Option<&'static Layout>,
    /// Those of the agent's `files` that each box gets anew.
    pub renewed: BTreeSet<PathBuf>,
    /// Scripts and documents that the user's settings name. They need not exist.
    pub files: BTreeSet<PathBuf>,
    pub folders: BTreeSet<PathBuf>,
    /// In plain text, each with its remedy.
    pub left_out: Vec<String>,
}

impl AgentSpec {
    /// Call this last, so that what boxgate sets outranks the user's settings.
    pub(super) fn add_setup(&mut self, settings: &Settings, home: &Path) -> Result<()> {
        let setup = &settings.setup;
        let Some(layout) = setup.layout else { return Ok(()) };
        if let Some(path) = &setup.unread_ban {
            let what =
                format!("{} computes a ban, which would not hold in a box", text::path(path));
            return Err(Error::usage(what).fix("write each ban's pattern and decision as literals"));
        }
        self.first_mode = setup.first_mode();
        self.carried.layout = Some(layout);
        self.carried.left_out.extend(setup.left_out.iter().cloned());
        let mut copier = Copier {
            layout,
            home,
            taken: self.variables.keys().cloned().chain(Preset::key_names(settings)).collect(),
            hidden: &settings.hidden_variables,
            secrets: &self.secrets,
            carried: &mut self.carried,
        };
        if layout.variables_at.is_none() {
            self.variables.extend(copier.of_variables(&setup.variables));
        }
        let mut copies = std::collections::BTreeMap::<_, Value>::new();
        for file in &setup.files {
            let Some(in_box) = &file.in_box else { continue };
            syntax::merge(copies.entry(in_box.clone()).or_default(), copier.of_file(file));
        }
        if layout.dialect == Dialect::Gemini {
            let files = copies.values().filter_map(|copy| copy["rule"].as_array());
            let bans: Vec<_> = files.flatten().filter_map(ban_beyond_the_gate).collect();
            if !bans.is_empty() {
                copies.insert(GEMINI_ASKS.into(), json!({ "rule": bans }));
            }
        }
        if layout.dialect == Dialect::Claude {
            let bans: Vec<_> = bans_in_home(&setup.rules, home).collect();
            if !bans.is_empty() {
                let copy = copies.entry(CLAUDES_SETTINGS.into()).or_default();
                syntax::merge(copy, json!({ "permissions": { "deny": bans } }));
            }
        }
        // Codex would obey rules that the gate does not know, unless it distrusts the project.
        if let Some(root) = &settings.workspace
            && setup.repositorys_rules.contains(&None)
        {
            let distrust = json!({ root.to_string_lossy(): { "trust_level": "untrusted" } });
            copies.entry(CODEXS_SETTINGS.into()).or_default()["projects"] = distrust;
            let notice =
                "so Codex is told not to trust this project, and skips all of its .codex folder";
            self.carried
                .left_out
                .push(format!("a file in .codex/rules is not understood, {notice}"));
        }
        let targets = layout.targets().filter(|path| self.files.contains_key(path));
        self.carried.renewed.extend(targets.chain(copies.keys().cloned()));
        for (path, mut copy) in copies {
            if let Some(presets) = self.files.get(&path) {
                let unread = |why| Error::usage(format!("files: {}: {why}", text::path(&path)));
                syntax::merge(&mut copy, syntax::parse(&path, presets).map_err(unread)?);
            }
            let written = match path.extension().is_some_and(|it| it == "toml") {
                true => toml::to_string(&copy).context("cannot copy the agent's settings")?,
                false => format!("{copy:#}\n"),
            };
            self.files.insert(path, written);
        }
        let repositorys = setup.repositorys_rules.iter().flatten().flat_map(codex_questions);
        let rules: String =
            setup.files.iter().flat_map(codex_restrictions).chain(repositorys).collect();
        if let Some(path) = &layout.rule_file {
            // Without rules it is empty, which clears those of an earlier box.
            self.files.entry(path.clone()).or_insert(rules);
        }
        Ok(())
    }
}

/// In a box `~` is another folder, so Claude needs each ban that starts there with its whole path.
fn bans_in_home(files: &[RuleFile], home: &Path) -> impl Iterator<Item = String> {
    let bans = files.iter().flat_map(|file| &file.rules).filter(|it| it.effect == Effect::Deny);
    bans.filter_map(move |ban| {
        let (tool, rest) = ban.written.split_once("(~/").filter(|(tool, _)| *tool != "Bash")?;
        Some(format!("{tool}(/{}/{rest}", home.display()))
    })
}

/// The preset turns Gemini's decisions into questions for the gate. A ban that the gate cannot
/// judge must therefore outrank the preset.
fn ban_beyond_the_gate(rule: &Value) -> Option<Value> {
    let mut rule =
        (rule["decision"] == "deny" && has_gemini_condition(rule)).then(|| rule.clone())?;
    rule["priority"] = 999.into();
    Some(rule)
}

/// Codex's rules without those that allow, with which a command would never reach the gate.
fn codex_restrictions(file: &SetupFile) -> impl Iterator<Item = String> {
    let rules = file.value["rules"].as_array().filter(|_| file.in_box.is_none());
    let written = rules.into_iter().flatten().filter_map(|rule| {
        let decision =
            strings(&rule["decision"]).find(|it| ["forbidden", "prompt"].contains(it))?;
        let pattern = rule.get("pattern")?;
        Some(format!("prefix_rule(pattern = {pattern}, decision = \"{decision}\")\n"))
    });
    written.filter(|rule| !has_token(rule))
}

/// A rule that asks, for each of a repository's. The strictest rule wins, so a command that the
/// repository allows still comes to the gate, which knows whether the user trusts that.
fn codex_questions(rules: &Value) -> impl Iterator<Item = String> {
    let patterns = rules.as_array().into_iter().flatten().filter_map(|rule| rule.get("pattern"));
    patterns.map(|pattern| format!("prefix_rule(pattern = {pattern}, decision = \"prompt\")\n"))
}
