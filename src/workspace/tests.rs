use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::mount_plan::plan;
use super::rules::Access::{self, Hidden, ReadOnly, Visible};
use super::rules::Rules;
use super::survey::{Found, Survey};
use super::view::{Role, Tree};
use crate::base::config::PathRules;
use crate::guest::messages::Cover;
use crate::secrets::addresses::without_credentials;
use crate::testing::oracles::ignore as oracle;
use crate::testing::oracles::ignore::{ROOT, rules_of};
use crate::testing::seeded;

/// Each of `settings` stands for one settings file, written `hide | reveal | protect | unprotect`.
fn rules(ignore_file: &str, settings: &[&str]) -> Rules {
    let mut rules = rules_of(ignore_file).unwrap();
    for file in settings {
        let mut lists = file.split('|').map(|it| it.split_whitespace().map(String::from).collect());
        let [hide, reveal, protect, unprotect] = [(); 4].map(|()| lists.next().unwrap_or_default());
        let paths = PathRules { hide, reveal, protect, unprotect, ..PathRules::default() };
        rules.add_settings(Path::new(ROOT), &paths).unwrap();
    }
    rules
}

fn access(rules: &Rules, path: &str) -> Access {
    rules.decide(&Path::new(ROOT).join(path), path.ends_with('/')).access
}

#[track_caller]
fn check(rules: &Rules, expected: Access, paths: &str) {
    for path in paths.split_whitespace() {
        assert_eq!(access(rules, path), expected, "{path}");
    }
}

#[test]
fn the_defaults() {
    let rules = rules("", &[]);
    check(
        &rules,
        Hidden,
        ".env a/.Env.prod .envrc x.tfstate.1 ID_RSA.pub .ssh/config.sample credentials.yml app-sa.json secrets/a.rs .git/git-crypt/keys",
    );
    check(&rules, Hidden, ".env~ #.env# .env.swp .secrets.json.swp a.pem.bak .npmrc.~2~");
    check(&rules, Hidden, "lefthook.env lefthook.env~ .lefthook.env.swp");
    check(
        &rules,
        Visible,
        ".env.example a.pem.sample cacert.pem env.rs keyboard.rs node_modules/a/.env lib/site-packages/a.pem .git/refs/heads/secrets .claude/worktrees/a/b",
    );
    check(
        &rules,
        ReadOnly,
        ".git/config .git/commondir a/.git/hooks/x a/.git .ZED/tasks.json .husky/_/h .mcp.json .boxgate/project.toml a/.coopignore",
    );
}

#[test]
fn which_rule_wins() {
    check(&rules("", &[".env.example"]), Hidden, ".env.example");
    check(&rules("a.txt\n!.env", &[]), Hidden, "a.txt a.txt~ .env");
    check(&rules("a.txt", &["| a.txt .npmrc"]), Visible, "a.txt .npmrc");
    check(&rules("", &["*.yml | app.yml"]), Visible, "app.yml");
    check(&rules("", &["prod.pem | *.pem"]), Hidden, "prod.pem");
    check(&rules("", &["| a.pem", "a.pem"]), Hidden, "a.pem");
    check(&rules("", &["| keys/ !keys/real.pem"]), Hidden, "keys/real.pem");
    check(
        &rules("", &["||| config hooks/ vendor/"]),
        ReadOnly,
        ".git/config .git/hooks/x vendor/a/.git/hooks/x",
    );
    check(&rules("logs/", &["||| .git/hooks"]), Visible, ".git/hooks/x .git/logs/HEAD");
}

#[test]
fn a_path_hides_its_file_however_it_is_spelled() {
    let rules = rules("a//b\nc/./d\n././e\nf/.", &[]);
    check(&rules, Hidden, "a/b c/d e f/g");
    check(&rules, Visible, "a/c z/e z/f/g");
    assert!(rules_of("a/../b").unwrap_err().what.contains(":1: a pattern names paths inside"));
}

#[test]
fn credentials_leave_urls() {
    for (url, clean) in [
        ("https://me:p/w@host/a?token=t", "https://host/a"),
        ("https://token@host/@scope/", "https://host/@scope/"),
        ("ssh://git@host/a", "ssh://git@host/a"),
        ("git@host:a.git", "git@host:a.git"),
    ] {
        assert_eq!(without_credentials(url), clean);
    }
}

fn paths() -> impl Strategy<Value = Vec<PathBuf>> {
    let directories = vec(select(&["a", "b", ".zed", ".aws", "node_modules"][..]), 0..4);
    let path = (directories, select(&["x", "y", ".env", ".mcp.json"][..]))
        .prop_map(|(directories, file)| directories.iter().chain([&file]).collect());
    vec(path, 1..12)
}

fn patterns() -> impl Strategy<Value = Vec<&'static str>> {
    vec(select(&["x", "/a", "b/", "a/**/y", "*", "!x", "!.env", "!.aws/", "!b/"][..]), 0..5)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn an_ignore_file_never_reveals_however_it_is_saved(lines in patterns(), paths in paths()) {
        oracle::never_reveals_however_it_is_saved(&lines, &paths);
    }

    #[test]
    fn the_fast_path_passes_no_file_that_a_rule_restricts(
        lines in patterns(),
        hide in patterns(),
        paths in paths(),
        names in vec(
            r"[.#]?(x|y|\.ENV|\.env\.|id_rsa|secrets|lefthook\.|auth|a-sa|\.git|\.zed|\n)[a-c]?(\.rs|\.Pem|\.\u{212a}ey|\.json|\.yaml)?(~|#|\.swp|\.~1~)?",
            50,
        ),
    ) {
        let rules = rules(&lines.join("\n"), &[&format!("{} | a !y", hide.join(" "))]);
        for (path, name) in paths.iter().cycle().zip(&names) {
            oracle::fast_path_agrees_with_the_rules(&rules, &path.with_file_name(name));
        }
        prop_assert!(Rules::new(Path::new(ROOT)).is_ordinary(&Default::default(), Path::new("/project/main.json")));
    }

    #[test]
    fn the_mounts_give_each_file_its_verdict_and_keep_it_in_place(lines in patterns(), protect in patterns(), paths in paths()) {
        let mut survey = Survey::new(rules(&lines.join("\n"), &[&format!("|| {} | y", protect.join(" "))]));
        for path in &paths {
            survey.found.insert(Path::new(ROOT).join(path), Found::File { executable: false, copy: None });
            let directories = path.ancestors().skip(1).filter(|directory| *directory != Path::new(""));
            survey.found.extend(directories.map(|directory| (Path::new(ROOT).join(directory), Found::Directory { tracked: Vec::new() })));
        }
        let tree = Tree { role: Role::Workspace, writable: true, survey: survey.clone(), read_at: std::time::UNIX_EPOCH };
        let covers = plan(&[tree]).remove(0);
        for path in &paths {
            let deepest = covers.covers.iter().rfind(|(covered, _)| path.starts_with(covered));
            let mounted = match deepest.map(|(_, cover)| cover) {
                Some(Cover::File(_) | Cover::Directory(_)) => Hidden,
                Some(Cover::ReadOnly) => ReadOnly,
                _ => Visible,
            };
            prop_assert_eq!(mounted, access(&survey.rules, path.to_str().unwrap()));
            let mut above = deepest.into_iter().flat_map(|(covered, _)| Path::new(covered).ancestors().skip(1));
            prop_assert!(above.all(|directory| directory == Path::new("") || covers.pinned_directories.contains(&directory.into())));
        }
    }
}
