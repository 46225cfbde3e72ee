use std::path::Path;

use proptest::prelude::*;

use super::Effect::{Allow, Ask, Deny};
use super::*;
use crate::base::shell::{Split, split};

fn file(dialect: Dialect, name: &str, text: &str) -> RuleFile {
    let (home, workspace) = (Path::new("/home/u"), Path::new("/p"));
    let value = syntax::parse(name.as_ref(), text).unwrap();
    let rules = dialect.rules(&value, &Anchors { home, workspace, source: workspace });
    RuleFile { path: name.into(), rules, may_allow: true }
}

fn on_command(files: &[RuleFile], command: &str) -> Option<Effect> {
    let Split::Stages(stages) = split(command) else { panic!("{command}") };
    ruling(files, Act::Run(&stages[0])).map(|(rule, _)| rule.effect)
}

#[test]
fn each_dialect_says_the_same_about_the_same_commands() {
    let claude = r#"{"permissions": {"allow": ["Bash(git:*)"], "ask": ["Bash(git tag *)"], "deny": ["Bash(git push:*)"]}}"#;
    let codex = "# mine\r\nprefix_rule(pattern=['git'])\r\nprefix_rule(\n pattern = [\"git\", [\"push\", \"x\"]], # no\n decision = \"forbidden\", justification = \"a (b) = \\\"c\\\"\",\n)\nprefix_rule(pattern=[\"git\", \"tag\"], decision=\"prompt\")";
    let gemini = "rule = [{commandPrefix = 'git', decision = 'allow', priority = 1}, {commandRegex = 'git pu(sh|t)', decision = 'deny', priority = 5}, {commandPrefix = ['git tag'], decision = 'ask_user', priority = 5}]";
    let opencode = r#"{"permission": {"bash": {"*": "ask", "git *": "allow", /* no */ "git push *": "deny", "git tag *": "ask",}}}"#;
    for file in [
        file(Dialect::Claude, "a.json", claude),
        file(Dialect::Codex, "a.rules", codex),
        file(Dialect::Gemini, "a.toml", gemini),
        file(Dialect::Opencode, "a.jsonc", opencode),
    ] {
        let mut files = [file];
        let commands = ["git add a", "git push", "git  'push' -f", "git tag v1", "gitk", "make"];
        let effects = commands.map(|command| on_command(&files, command));
        assert_eq!(
            effects,
            [Some(Allow), Some(Deny), Some(Deny), Some(Ask), None, None],
            "{files:?}"
        );
        files[0].may_allow = false;
        assert_eq!(on_command(&files, "git add a"), None);
        assert_eq!(on_command(&files, "git push"), Some(Deny));
    }
}

#[test]
fn an_allow_rule_reaches_no_further_than_it_says_and_lifts_no_other_files_ban() {
    let claude = r#"{"permissions": {"allow": ["Bash(git branch)", "Bash(rm:*)", "Edit(src/**)"], "deny": ["Edit(/src/gen/**)", "Edit(*.lock)"]}}"#;
    let only_git = r#"{"permission": {"bash": {"*": "deny", "git *": "allow"}}}"#;
    let files =
        [file(Dialect::Claude, "a.json", claude), file(Dialect::Opencode, "b.json", only_git)];
    assert_eq!(on_command(&files[..1], "git branch"), Some(Allow));
    assert_eq!(on_command(&files[..1], "git branch -D main"), None);
    assert_eq!(on_command(&files, "git branch -a"), Some(Allow));
    assert_eq!(on_command(&files, "rm a"), Some(Deny));
    let paths = ["/p/src/a", "/p/src/gen/a", "/p/x/y.lock", "/p/a", "/q/src/a"];
    let effects = paths.map(|it| ruling(&files, Act::Edit(it.as_ref())).map(|it| it.0.effect));
    assert_eq!(effects, [Some(Allow), Some(Deny), Some(Deny), None, None]);
}

#[test]
fn a_ban_holds_however_the_command_is_spelled() {
    let claude = r#"{"permissions": {"deny": ["Bash(git push)", "Bash(npm publish*)"]}}"#;
    let gemini = "rule = [{commandRegex = 'git push|npm publish', decision = 'deny'}]";
    let opencode =
        r#"{"permission": {"bash": {"*": "allow", "git push*": "deny", "npm publish": "deny"}}}"#;
    let codex = "prefix_rule(pattern=['git', 'push'], decision='forbidden', justification='no ' + 'way')\n\
        prefix_rule(justification=\"\"\"it's \"out\" (now\n\"\"\", pattern=['npm', 'publish'], decision='forbidden')";
    for file in [
        file(Dialect::Claude, "a.json", claude),
        file(Dialect::Gemini, "a.toml", gemini),
        file(Dialect::Opencode, "a.json", opencode),
        file(Dialect::Codex, "a.rules", codex),
    ] {
        let files = [file];
        for text in ["git push 2>&1", "timeout 60 git push", "/bin/git push", "CI=1 npm publish"] {
            assert_eq!(on_command(&files, text), Some(Deny), "{text}: {files:?}");
        }
        assert_ne!(on_command(&files, "git stash push"), Some(Deny));
    }
}

#[test]
fn a_rule_file_that_computes_keeps_its_bans_and_allows_nothing() {
    let literal =
        "prefix_rule(pattern=['make'])\nprefix_rule(pattern=['rm'], decision='forbidden')";
    for (more, make) in [("", Some(Allow)), ("prefix_rule(pattern=[X])", None), ("X = 'a'", None)] {
        let files = [file(Dialect::Codex, "a.rules", &format!("{more}\n{literal}"))];
        assert_eq!([on_command(&files, "make"), on_command(&files, "rm a")], [make, Some(Deny)]);
    }
}

#[test]
fn a_mistake_is_named_without_the_files_text() {
    for (name, text) in [("a.json", "{\n\"k\": hunter22}"), ("a.toml", "\nk = hunter22")] {
        let error = syntax::parse(name.as_ref(), text).unwrap_err();
        assert!(error.contains("line 2") && !error.contains("hunter22"), "{error}");
    }
    assert!(syntax::parse("a.json".as_ref(), &"[".repeat(100_000)).is_err());
}

proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    #[test]
    fn a_pattern_fits_what_its_regular_expression_matches(pattern in "[ab*]{0,6}", text in "[ab]{0,8}") {
        let regex = regex_lite::Regex::new(&format!("^{}$", pattern.replace('*', ".*"))).unwrap();
        prop_assert_eq!(fits(&pattern, &text), regex.is_match(&text));
    }

    #[test]
    fn any_text_is_read_or_refused(text in r#"(prefix_rule|pattern|[()\[\]=,#"'\\ \né]){0,20}"#) {
        if let Ok(value) = syntax::parse("a.rules".as_ref(), &text) {
            prop_assert!(value["rules"].is_array());
        }
    }
}

#[test]
fn the_users_starting_mode_becomes_the_adapters_id() {
    use serde_json::json;
    for (dialect, settings, mode) in [
        (
            Dialect::Claude,
            json!({ "permissions": { "defaultMode": "acceptEdits" } }),
            Some("acceptEdits"),
        ),
        (Dialect::Claude, json!({}), None),
        (Dialect::Codex, json!({ "sandbox_mode": "danger-full-access" }), Some("workspace-write")),
        (
            Dialect::Codex,
            json!({ "sandbox_mode": "danger-full-access", "approval_policy": "never" }),
            Some("agent-full-access"),
        ),
        (
            Dialect::Gemini,
            json!({ "general": { "defaultApprovalMode": "auto_edit" } }),
            Some("autoEdit"),
        ),
    ] {
        assert_eq!(dialect.first_mode(&settings).as_deref(), mode);
    }
}
