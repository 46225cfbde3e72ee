//! No Mac runs these. They read the profile's text back, and judge paths by it as Seatbelt is
//! documented to: the last line that matches decides.

use std::ffi::OsString;
use std::iter::Peekable;
use std::path::{Path, PathBuf};
use std::str::Chars;
use std::sync::{Arc, LazyLock};

use proptest::prelude::*;
use regex_lite::{Regex, RegexBuilder};

use super::Stage;
use super::profile::profile;
use crate::base::box_layout::{BOX_HOME, PROXY_PORT};
use crate::base::config::PathRules;
use crate::guest::messages::{Cover, Covers, Decoy};
use crate::sandbox::{Mount, Plan};
use crate::workspace::{Access, Patterns, Rules};

/// It lies below a secret's name, and would end a string or a regular expression.
const ROOT: &str = r#"/Users/u/secrets/a "b") (allow default) \ [c]+.d"#;

enum Form {
    Word(String),
    Pattern(Regex),
    List(Vec<Form>),
}

struct Evaluator(Vec<Form>);

fn read(text: &mut Peekable<Chars>) -> Vec<Form> {
    let mut forms = Vec::new();
    while let Some(character) = text.next() {
        let mut word = String::new();
        match character {
            ')' => break,
            '(' => {
                let list = read(text);
                forms.push(match &list[..] {
                    [Form::Word(kind), Form::Word(regex)] if kind == "regex" => {
                        Form::Pattern(RegexBuilder::new(regex).nest_limit(200).build().unwrap())
                    }
                    _ => Form::List(list),
                });
            }
            ';' => _ = text.find(|it| *it == '\n'),
            '"' => {
                while let Some(next) = text.next().filter(|it| *it != '"') {
                    word.push(if next == '\\' { text.next().unwrap() } else { next });
                }
                forms.push(Form::Word(word));
            }
            _ if character.is_whitespace() => {}
            _ => {
                word.push(character);
                word.extend(std::iter::from_fn(|| text.next_if(|it| !" \n()".contains(*it))));
                forms.push(Form::Word(word));
            }
        }
    }
    forms
}

impl Form {
    fn matches(&self, path: &str, is_directory: bool) -> bool {
        let matches = |form: &Form| form.matches(path, is_directory);
        match self {
            Form::Pattern(regex) => regex.is_match(path),
            Form::List(list) if let [Form::Word(kind), rest @ ..] = &list[..] => {
                match (&**kind, rest) {
                    ("require-any", _) => rest.iter().any(matches),
                    ("require-all", _) => rest.iter().all(matches),
                    ("require-not", [only]) => !matches(only),
                    ("literal", [Form::Word(it)]) | ("remote", [_, Form::Word(it)]) => it == path,
                    ("subpath", [Form::Word(it)]) => Path::new(path).starts_with(it),
                    ("vnode-type", _) => is_directory,
                    _ => false,
                }
            }
            _ => false,
        }
    }
}

impl Evaluator {
    fn of(profile: &str) -> Self {
        Self(read(&mut profile.chars().peekable()))
    }

    fn allows(&self, operation: &str, path: &str, is_directory: bool) -> bool {
        let decides = |line: &Form| {
            let Form::List(line) = line else { panic!("text outside a rule") };
            let words =
                line.iter().filter_map(|it| if let Form::Word(it) = it { Some(it) } else { None });
            let words: Vec<_> = words.collect();
            let is_meant =
                |it: &&String| *it == "default" || operation.starts_with(it.trim_end_matches('*'));
            let filters = &line[words.len()..];
            let applies =
                filters.is_empty() || filters.iter().any(|it| it.matches(path, is_directory));
            (words[1..].iter().any(is_meant) && applies).then(|| words[0] == "allow")
        };
        self.0.iter().rev().find_map(decides).unwrap()
    }

    /// A path that ends in a slash is a directory.
    fn access(&self, in_project: &str) -> Access {
        let (path, is_directory) =
            (format!("{ROOT}/{}", in_project.trim_end_matches('/')), in_project.ends_with('/'));
        match ["file-read-data", "file-write-data"].map(|it| self.allows(it, &path, is_directory)) {
            [true, true] => Access::Visible,
            [true, false] => Access::ReadOnly,
            [false, writable] => Some(Access::Hidden).filter(|_| !writable).unwrap(),
        }
    }
}

fn rules() -> Rules {
    let (root, list) =
        (Path::new(ROOT), |all: &[&str]| all.iter().map(|it| it.to_string()).collect());
    let mut rules = Rules::new(root);
    let settings = PathRules {
        hide: list(&["/data/**/*.{csv,db}", "prod[0-9].yml"]),
        reveal: list(&["fixtures/", "!real.key"]),
        protect: list(&["deploy/"]),
        unprotect: list(&[".vscode/"]),
        ..PathRules::default()
    };
    rules.add_settings(root, &settings).unwrap();
    let ignored =
        Patterns::from_ignore_file(&root.join(".boxgateignore"), "*.log\n!kept.log\nnotes/\n");
    rules.ignore_files.insert(root.into(), vec![Arc::new(ignored.unwrap())]);
    rules
}

fn plan() -> Plan {
    let mut plan = Plan::default();
    plan.add(ROOT, Mount::Tree { writable: true });
    plan.by_name = vec![rules().by_name()];
    plan.show("/usr".as_ref());
    plan.add("/usr/local/etc", Mount::Temporary);
    plan.add(BOX_HOME, Mount::Writable("/Users/u/boxes/home".into()));
    let twin = Cover::File(Decoy::File { contents: Vec::new(), executable: false });
    plan.setup.trees.push(Covers {
        root: ROOT.into(),
        pinned_directories: vec!["linked".into()],
        covers: vec![("linked/twin".into(), twin)],
        ..Covers::default()
    });
    plan
}

static EVALUATOR: LazyLock<Evaluator> =
    LazyLock::new(|| Evaluator::of(&profile(&plan(), "/stage".as_ref(), &[4000]).unwrap()));

#[test]
fn names_decide_whether_or_not_the_file_exists_yet() {
    let visible = "src/main.rs .env.example cacert.pem kept.log data/a.txt prodx.yml fixtures/test.key \
        node_modules/x/test.pem .vscode/settings.json .git/index .git/refs/heads/secrets src/credentials/";
    let read_only = ".git/ .git/config .git/hooks/pre-commit .git/commondir sub/.git .git/modules/a/config \
        .zed/tasks.json a/.boxgateignore deploy/run.sh";
    let hidden = ".env a/.ENV.local .env~ .ssh/config secrets/a.txt a.log notes/a notes/ data/x/y.csv \
        prod1.yml fixtures/real.key linked/twin .git/config.lock";
    for (paths, access) in
        [(visible, Access::Visible), (read_only, Access::ReadOnly), (hidden, Access::Hidden)]
    {
        paths
            .split_whitespace()
            .for_each(|path| assert_eq!(EVALUATOR.access(path), access, "{path}"));
    }
    assert!(!EVALUATOR.allows("file-write-unlink", &format!("{ROOT}/linked"), true));
    assert!(EVALUATOR.allows("file-write-unlink", &format!("{ROOT}/src"), true));
}

#[test]
fn nothing_else_of_the_host_is_open() {
    for (operation, subject, is_allowed) in [
        ("file-read-data", "/usr/bin/git", true),
        ("file-write-data", "/usr/bin/git", false),
        ("file-read-data", "/usr/local/etc/tool.conf", false),
        ("file-read-data", "/Users/u/.zshrc", false),
        ("file-write-data", "/Users/u/boxes/home/.zshrc", true),
        ("file-write-data", "/stage/tmp/a", true),
        ("file-write-data", "/stage/etc/gitconfig", false),
        ("network-outbound", "localhost:4000", true),
        ("network-outbound", "localhost:4001", false),
        ("network-outbound", "/var/run/docker.sock", false),
    ] {
        assert_eq!(
            EVALUATOR.allows(operation, subject, false),
            is_allowed,
            "{operation} {subject}"
        );
    }
}

#[test]
fn generated_files_and_boxgates_ports_get_real_places() {
    let (mut plan, folder) = (plan(), tempfile::tempdir().unwrap());
    plan.add("/etc/npmrc", Mount::File(format!("proxy=http://127.0.0.1:{PROXY_PORT}").into()));
    plan.setup.ports = vec![PROXY_PORT, 5432];
    let variables =
        [("NPMRC", "/etc/npmrc"), ("PATH", "/home/boxgate/bin:/x/home/boxgate:/home/boxgates")];
    plan.setup.environment = variables.map(|(name, value)| (name.into(), value.into())).into();
    let stage = Stage::build(&plan, folder.path()).unwrap();

    let values: Vec<&OsString> = stage.setup.environment.iter().map(|(_, value)| value).collect();
    assert_eq!(values[1], "/Users/u/boxes/home/bin:/x/home/boxgate:/home/boxgates");
    let [(proxy, PROXY_PORT)] = stage.setup.stand_in_ports[..] else { panic!("{:?}", stage.setup) };
    assert_eq!(std::fs::read_to_string(values[0]).unwrap(), format!("proxy=http://{proxy}"));
    let evaluator = Evaluator::of(&std::fs::read_to_string(&stage.profile).unwrap());
    let reaches =
        |port: u16| evaluator.allows("network-outbound", &format!("localhost:{port}"), false);
    assert_eq!([proxy.port(), 5432, PROXY_PORT].map(reaches), [true, true, false]);
    let reads = |path: &PathBuf| evaluator.allows("file-read-data", path.to_str().unwrap(), false);
    assert_eq!([&stage.guest, &stage.profile].map(reads), [true, false]);

    let lines = format!("{{\"mcpServers\":[\"127.0.0.1:{PROXY_PORT}\"]}}\n\"/etc/npmrc\"\n");
    let lines = String::from_utf8(stage.relocation.of_lines(lines.into())).unwrap();
    assert_eq!(lines, format!("{{\"mcpServers\":[\"{proxy}\"]}}\n\"/etc/npmrc\"\n"));
}

proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn the_profile_is_never_looser_than_the_rules(
        names in prop::collection::vec(prop::sample::select(&[
            "src", ".env", ".Env.example", "#.env#", ".a.key.swp", "secrets", "credentials~", ".aws", "node_modules",
            ".git", "hooks", "config", "config~", "data", "a.csv", "a.csv.bak", "prod1.yml", "fixtures", "real.key",
            "deploy", ".vscode", ".zed", "a.log", "kept.log", "notes", ".husky",
        ][..]), 1..5),
        is_directory: bool,
    ) {
        static RULES: LazyLock<Rules> = LazyLock::new(rules);
        let path = names.join("/");
        let ruled = RULES.decide(&Path::new(ROOT).join(&path), is_directory).access;
        let profiled = EVALUATOR.access(&if is_directory { format!("{path}/") } else { path });
        // Such a directory can be listed, for the sake of tracked source code in it.
        let is_listed = is_directory && names.contains(&"secrets");
        prop_assert!(profiled >= ruled || is_listed, "{profiled:?}, where the rules say {ruled:?}");
    }
}
