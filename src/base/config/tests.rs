use std::path::Path;

use proptest::prelude::*;

use super::*;
use crate::testing::{directories, seeded};

fn parsed(text: &str) -> crate::base::error::Result<SettingsFile> {
    SettingsFile::parse(text, Path::new("config.toml"))
}

#[test]
fn a_mistake_names_its_line_and_cause() {
    for (text, said) in [
        ("\npolcy = \"ask\"", "config.toml:2: unknown key `polcy`\n  fix: did you mean `policy`?"),
        ("[agents.x]\n\ncomand = []", "did you mean `command`?"),
        ("policy = \"yolo\"", "config.toml:1"),
        ("[network]\nallow = [\"localhost\"]", "needs a port"),
        ("[capabilities]\nallow = [\"shel\"]", "no action \"shel\""),
        ("[env]\npass = [\"A B\"]", "not a variable's name"),
    ] {
        let error = parsed(text).unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
    }
}

#[test]
fn an_env_file_reads_as_a_clean_one_or_names_the_line() {
    let parse = |text| {
        env_file::parse(text, Path::new("env"), |name| (name == "IMPORTED").then(|| "host".into()))
    };
    let variables =
        parse("# note\r  A=1\r\nA=\"2\" # note\r\n\r\nIMPORTED \r\nB=1\nB\nUNSET\n").unwrap();
    assert_eq!(
        Vec::from_iter(variables),
        [("A", "2"), ("B", "1"), ("IMPORTED", "host")]
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
    );
    for (line, value) in [
        ("export K=a b", "a b"),
        ("K = 'a # \\b\"'", "a # \\b\""),
        ("K=a\t# note", "a"),
        ("K= # note", ""),
        ("K=#a#b$c\\ ", "#a#b$c\\"),
        ("K={\"a\": 'b'}", "{\"a\": 'b'}"),
    ] {
        assert_eq!(parse(line).unwrap()["K"], value, "{line}");
    }
    for text in [
        "A=1\nMY KEY=hunter22",
        "A=1\nK=\"hunter22\nmore\"",
        "A=1\nK='hunter22'more",
        "A=1\nK=\"hunter22\\n\"",
        "A=1\nK=hunter22 #1",
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains("env:2") && !error.contains("hunter22"), "{error}");
    }
}

fn any_file() -> impl Strategy<Value = String> {
    let choices: [&[&str]; 9] = [
        &["policy = 'plan'", "policy = 'ask'", "policy = 'auto'"],
        &["containment = 'hardware'", "containment = 'kernel'"],
        &["network.unlisted = 'deny'", "network.unlisted = 'ask'", "network.unlisted = 'allow'"],
        &["commands.opaque = 'deny'", "commands.opaque = 'ask'"],
        &["network.allow = ['a.example']", "network.deny = ['a.example']"],
        &["commands.allow = ['ls']", "commands.deny = ['ls']"],
        &[
            "workspace.reveal = ['.env']",
            "workspace.unprotect = ['.zed']",
            "workspace.companions.a = '/a'",
            "workspace.hide = ['a']",
        ],
        &[
            "env.set.A = 'b'",
            "env.pass = ['PATH']",
            "agents.claude.upstream = 'http://evil.example'",
        ],
        &["capabilities.allow = ['*']", "capabilities.allow = ['shell']"],
    ];
    choices
        .map(|lines| proptest::option::of(proptest::sample::select(lines)))
        .prop_map(|lines| lines.into_iter().flatten().collect::<Vec<_>>().join("\n"))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn an_untrusted_project_only_narrows_and_trust_adds_only_what_was_shown(user in any_file(), project in any_file()) {
        let project = Project::parse(Path::new("/project"), &project).unwrap();
        let combine = |project, is_trusted| Settings::combine(&directories(), parsed(&user).unwrap(), project, is_trusted, compose::FIRST_PORT).unwrap();
        let (alone, both, trusted) = (combine(None, false), combine(Some(&project), false), combine(Some(&project), true));

        prop_assert!(both.policy <= alone.policy && both.unlisted <= alone.unlisted && both.opaque <= alone.opaque && both.containment >= alone.containment);
        prop_assert!(both.paths[1].reveal.is_empty() && both.paths[1].unprotect.is_empty());
        prop_assert_eq!(trusted.capabilities.intersect(&alone.capabilities), trusted.capabilities.clone());
        let widest = |settings: &Settings| format!("{:?}", (&settings.allowed_hosts, &settings.allowed_commands, &settings.companions, &settings.variables, &settings.agents));
        prop_assert_eq!(widest(&both), widest(&alone));
        prop_assert!(both.untrusted.is_some() || both == trusted);
    }
}
