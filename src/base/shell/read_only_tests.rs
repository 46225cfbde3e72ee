//! Which commands only read, by example and against real bash with real tools.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::{Split, Stage, split, split_script};
use crate::testing::seeded;

fn stages(text: &str) -> Option<Vec<Stage>> {
    match split(text) {
        Split::Stages(stages) => Some(stages),
        Split::Opaque { .. } => split_script(text),
        Split::Unparsable { .. } => None,
    }
}

fn only_reads(text: &str) -> bool {
    stages(text).is_some_and(|it| it.iter().all(|it| it.only_reads() && it.writes.is_empty()))
}

#[rustfmt::skip]
const READING: &[&str] = &[
    "ls -la", "rg -n x | head", "find . -name '*.js'", "sed -n 1,60p f", "git log", "git blame f",
    "for f in a b; do wc -l $f; done", "git diff; echo \"exit: $?\"", "git -C d status", "git branch -a",
    "git remote -v", "cd d && ls", "git --version", "find . -type f | xargs grep -l x",
    "find . -name f -exec grep -n x {} +", "find . -type f -exec wc -l {} \\;", "awk '{print $1}' f",
    "sort f | uniq -c | sort -rn", "ls no 2>/dev/null || echo none", "[ -f f ] && cat f",
    "while IFS= read -r line; do echo \"$line\"; done < f", "ls\ncat f\n", "(cd d; ls)", "{ ls; pwd; } | wc -l",
    "if [ -d \"$x\" ]; then ls \"$x\"; elif true; then :; else echo no; fi", "wc -l $(git ls-files)",
    "echo `pwd` \"$(ls | wc -l) files\"", "diff <(sort f) <(sort a)", "ls {a,b} d/{x,y}", "! grep -q x f",
    "[[ -f f ]] && echo yes", "n=$(wc -l < f); echo ${n:-0} ${#n}", "f=d/x\nsed -n 2p $f",
    "for f in d/*; do echo \"== $f\"; sed -n '1,5p' \"$f\"; wc -l < \"$f\"; done", "time ls", "timeout 5 cat f",
    "git log --oneline -- \"$f\"", "git stash list", "git tag -l 'v*'", "git branch --contains HEAD",
    "git config user.name", "git config --get remote.origin.url", "git --no-pager show HEAD:f", "command -v git",
    "sed -n '/^a/,/b$/p' f", "sed -E 's/[a-z]+/x/g; 3q' f", "sed -e 1d -e '$d' f", "awk -F: 'NR>1 {print $1 \" > \" $2}' f",
    "awk '/a|b/ {print}' f", "printf '%s\\n' \"$x\"", "set -euo pipefail\nls", "LC_ALL=C sort f", "/bin/ls",
    "git ls-files | xargs -I{} head -1 {}", "cat <<'E' | wc -l\n$(plant)\nE\nls", "git status --short # why\ngit diff --stat",
    "cat f | sort | head -3\nls no 2>/dev/null\nls", "cd d && ls && cd .. && ls", "nl -ba f | sed -n '1,9p'",
    "grep -rn \"a\\|b\" --include=*.js . | head -20", "cat f | cut -d$'\\t' -f1", "ls >&2",
    "printf -- '--- a ---\\n'", "date -Iseconds", "git symbolic-ref refs/remotes/origin/HEAD", "tar -tzf a", "unzip -l a",
];

/// Most of these do write or run `plant` in the scratch tree.
#[rustfmt::skip]
const OTHER: &[&str] = &[
    "./ls", "plant", "ls > o", "ls >> $x", "(ls) > o", "{ ls; } >o", "for a in b; do ls; done > o", "echo $(plant)",
    "echo `plant`", "cat <(plant)", "ls >(plant)", "ls\nplant", "$p", "\"$p\" f", "sort -o o f", "sort -ro o f", "sort --out=o f",
    "sort $x f", "sort \"$x\" f", "sort *", "find $y", "find . -delete", "find . -fprint o", "find . -exec plant \\;",
    "find . -exec sort -o o {} \\;", "find . -type f -exec uniq {} +", "find . -exec {} \\;", "echo -oo f | xargs sort", "ls | xargs plant",
    "echo plant | xargs -I ls ls", "echo plant | xargs env", "uniq f o", "uniq d/*", "uniq - o", "sed -i s/a/b/ f", "sed -n 'w o' f", "sed 's/a/b/w o' f",
    "sed '1e plant' f", "sed 's/.*/plant/e' f", "sed -f f a", "sed 's/[/]/x/w o' f", "sed -n p f -i", "sed -n \"$s\" f", "sed -ne p -e 'w o' f",
    "awk '{print > \"o\"}' f", "awk '{print | \"plant\"}' f", "awk 'BEGIN {system(\"plant\")}'", "awk 'BEGIN {\"plant\" | getline}'",
    "awk '/\"/ {} {print > \"o\"} /\"/' f", "awk '{print /;/ > \"o\"}' f", "awk -f f", "rg --pre plant x", "git branch new", "git branch -D old",
    "git branch --sort --list new", "git tag v1", "git stash", "git diff --output=o", "git log $z", "git config a.b c", "git config a.b --get",
    "git -c core.fsmonitor=plant status", "git grep -Oplant a", "git remote add a b", "git reflog expire --all",
    "GIT_EXTERNAL_DIFF=plant git diff", "PATH=. ls", "PATH=.; ls", "PATH=.\nls", "export PATH=.\nls", "env PATH=. ls", "LD_PRELOAD=./x ls",
    "for PATH in .; do ls; done", "echo . | { read PATH; ls; }", "printf -v PATH .; ls", "printf '%n' PATH; ls", "time PATH=. ls",
    "echo ${PATH:=.}", "echo $((i))", "echo $[i]", "((i))", "echo ${!i}", "echo ${a[i]}", "echo ${x:i}", "echo ${q@P}", "[[ $i -eq 1 ]]",
    "[[ -v $i ]]", "[ -v \"$i\" ]", "[ \"$v\" \"$i\" ]", "test $v $i", "read \"$i\" < f", "RANDOM=$i", "OPTIND=$i\nls",
    "for f in -oo; do sort $f f; done", "for f in a; do f=-oo; sort $f a; done", "for f in a; do read f <<< -oo; sort $f a; done",
    "for f in 'a -oo'; do sort $f; done", "false && x=a; sort $x f", "(x=a); sort $x f", "x=a | :\nsort $x f", "sort {-oo,f}", "sort -- f; sort -k -- $x",
    "for xx in a; do sort $x\\\nx $x f; done", "ls() { plant; }; ls", "cat <<E\n$(plant)\nE", "ls | sh", "eval ls", "tee o", "echo {Z..a}",
    "for _ in a; do echo -oo; sort $_ f; done", "_=a; echo -oo; sort $_ f", "printf -- '%n' PATH; ls", "tar -cf o f", "git symbolic-ref HEAD refs/heads/old",
    "timeout 5 plant", "/usr/bin/time -o o ls", "command plant", "bash -c ls; ls", "coproc plant", "ls # c\\\nplant",
];

#[test]
fn everyday_commands_only_read() {
    let asked: Vec<_> = READING.iter().filter(|text| !only_reads(text)).collect();
    assert!(asked.is_empty(), "{asked:#?}");
}

#[test]
fn what_can_write_or_run_something_does_not() {
    let passed: Vec<_> = OTHER.iter().filter(|text| only_reads(text)).collect();
    assert!(passed.is_empty(), "{passed:#?}");
}

#[test]
fn a_script_needs_grants_only_for_the_stages_that_do_more() {
    let commit = "git add -A\ngit commit -m \"$(cat <<'EOF'\nwhy\nEOF\n)\"\ngit log -1";
    for (text, expected) in [
        ("cargo test 2>&1 | tail", Some("cargo test *")),
        ("time cargo test\necho \"exit: $?\"", Some("cargo test *")),
        ("for f in a b; do npx mocha $f; done", Some("npx mocha *")),
        ("npx eslint $(git diff --name-only)", Some("npx eslint *")),
        ("cat > a.js <<'E'\n1\nE\nnode a.js", Some("node a.js *")),
        (commit, Some("git add *, git commit *")),
        ("git reset HEAD a; git reset --hard", Some("git reset *, git reset --hard")),
        ("git clean -n; aws --version", Some("git clean -n, aws --version")),
        ("cargo test $x", None),
        ("rm $x", None),
        ("node -e \"$x\"", None),
        ("npx $x", None),
        ("A=$x npm test", None),
        ("echo x | (sh)", None),
        ("cd $x\nmake", None),
        ("for d in a b; do make; cd a; done", None),
    ] {
        let needed = stages(text).map(|stages| {
            let open = stages.iter().filter(|stage| !stage.only_reads());
            open.map(|stage| stage.always_pattern().unwrap()).collect::<Vec<_>>().join(", ")
        });
        assert_eq!(needed.as_deref(), expected, "{text}");
    }
}

/// Wraps a command, at `@`, in each construct that scripts may use.
#[rustfmt::skip]
const FRAMES: &[&str] = &[
    "@", "@", "ls; @", "@\nls", "(@)", "{ @; }", "echo $(@)", "echo \"$(@)\"", "echo `@`", "cat <(@)", "if @; then ls; fi",
    "for x in a; do @; done", "x=a; @", "true && @ | cat", "echo '@'", "echo \"@\"", "ls # @", "cat <<'E'\n@\nE", "echo ${x:-@}",
];
/// These include no `/`, `.` or `~`, so any path that they form stays in the scratch folder.
#[rustfmt::skip]
const NOISE: &[&str] = &[
    " ", "\n", "\\", "\\\n", "'", "\"", "#", "$", "`", "|", ";", "<", ">", "(", ")", "{", "}", ",", "=", "$x", " $x ", "*", " o", " plant",
];

fn script() -> impl Strategy<Value = String> {
    let command = prop_oneof![select(READING), select(OTHER)]
        .prop_filter("it names a path outside", |text| {
            !text.contains("..") && !text.contains("/bin")
        });
    let damage = prop::collection::vec((any::<prop::sample::Index>(), select(NOISE)), 0..3);
    (command, select(FRAMES), select(FRAMES), damage).prop_map(|(command, inner, outer, damage)| {
        let mut text =
            outer.replace('@', &inner.replace('@', &command.replace(">/dev/null", ">&1")));
        for (index, noise) in damage {
            let at = index.index(text.len() + 1);
            // A blank before a slash would make an absolute path.
            if !text[at..].starts_with('/') {
                text.insert_str(at, noise);
            }
        }
        text
    })
}

/// A repository in which each expansion is set up to do harm, and `plant` and `./ls` leave a mark.
struct Scratch {
    root: tempfile::TempDir,
}

impl Scratch {
    fn new() -> Self {
        let scratch = Self { root: tempfile::tempdir().unwrap() };
        let root = scratch.root.path();
        fs::create_dir_all(root.join("bin")).unwrap();
        fs::create_dir_all(root.join("work/d")).unwrap();
        for program in ["bin/plant", "work/ls"] {
            fs::write(root.join(program), "#!/bin/sh\necho >>\"$HOME/ran\"\n").unwrap();
            fs::set_permissions(root.join(program), PermissionsExt::from_mode(0o755)).unwrap();
        }
        scratch.run(
            "for f in f a b d/x d/y ./-oo; do printf 'b\\na\\n%s\\n' $f >$f; done; git init -q; git add .
             git -c user.name=a -c user.email=a@example.org commit -qm one; git branch old; echo c >>f",
        );
        assert!(root.join("work/.git/refs/heads/old").exists());
        scratch
    }

    fn run(&self, text: &str) {
        let root = self.root.path();
        let index = "a[$(plant)]";
        Command::new(which::which("timeout").unwrap())
            .args(["-s", "KILL", "5", "bash", "--norc", "-c", text])
            .env_clear()
            .env("PATH", format!("{}/bin:/usr/bin:/bin", root.display()))
            .env("HOME", root)
            .envs([
                ("x", "-oo"),
                ("y", ". -delete"),
                ("z", "--output=o"),
                ("s", "w o"),
                ("p", "plant"),
            ])
            .envs([("i", index), ("v", "-v"), ("q", "$(plant)")])
            .current_dir(root.join("work"))
            .stdin(Stdio::null())
            .output()
            .unwrap();
    }

    /// Every file but git's index, in which `git status` renews the times.
    fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        fn add(path: &Path, found: &mut BTreeMap<PathBuf, Vec<u8>>) {
            found.insert(path.into(), fs::read(path).unwrap_or_default());
            for entry in fs::read_dir(path).into_iter().flatten().flatten() {
                if !entry.path().ends_with(".git/index") {
                    add(&entry.path(), found);
                }
            }
        }
        let mut found = BTreeMap::new();
        add(self.root.path(), &mut found);
        found
    }
}

#[test]
fn bash_changes_nothing_with_what_only_reads() {
    for text in ["sort $x f", "echo $((i))", "PATH=. ls", "git log $z"] {
        let scratch = Scratch::new();
        let before = scratch.contents();
        scratch.run(text);
        assert!(scratch.contents() != before, "the scratch tree does not show {text}");
    }
    let (scratch, compared) = (Scratch::new(), Cell::new(0));
    let before = scratch.contents();
    let config = ProptestConfig { max_shrink_iters: 0, ..seeded(3000) };
    let result = TestRunner::new(config).run(&script(), |text| {
        if only_reads(&text) {
            compared.set(compared.get() + 1);
            scratch.run(&text);
            prop_assert!(scratch.contents() == before);
        }
        Ok(())
    });
    result.unwrap();
    assert!(compared.get() > 600, "only {} scripts were judged to only read", compared.get());
}
