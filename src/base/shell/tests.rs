use std::path::PathBuf;

use proptest::prelude::*;

use super::*;
use crate::testing::oracles::shell as oracle;
use crate::testing::oracles::shell::is_denied;
use crate::testing::seeded;

const COMMIT: &str = "git commit -m \"$(cat <<'EOF'\nDon't run `x` or $(y)\n\n1) \"z\"\nEOF\n)\"";

#[track_caller]
fn stages(text: &str) -> Vec<Stage> {
    match split(text) {
        Split::Stages(stages) => stages,
        other => panic!("{text:?} gave {other:?}"),
    }
}

fn is_covered(text: &str, grants: &[&str]) -> bool {
    let grants: Vec<_> = grants.iter().map(|grant| grant_pattern(grant).unwrap()).collect();
    let is_granted = |stage: &Stage| {
        stage.writes.is_empty() && stage.covering_patterns().iter().any(|p| grants.contains(p))
    };
    matches!(split(text), Split::Stages(stages) if stages.iter().all(is_granted))
}

/// Reports every case that fails, not only the first.
#[track_caller]
fn assert_all(cases: &[&str], holds: impl Fn(&str) -> bool) {
    let failed: Vec<_> = cases.iter().filter(|text| !holds(text)).map(|t| (t, split(t))).collect();
    assert!(failed.is_empty(), "{failed:?}");
}

#[test]
fn words_lose_their_quotes() {
    let cases: &[(&str, &[&str])] = &[
        (r#"e 'a b'"c\"d"\ f '' "\n""#, &["e", "a bc\"d f", "", "\\n"]),
        ("gi\\\nt \\\n  status # ; x", &["git", "status"]),
        (r"find . -exec rm {} \;", &["find", ".", "-exec", "rm", "{}", ";"]),
        ("git >/dev/null log a#b @{u}..HEAD~1", &["git", "log", "a#b", "@{u}..HEAD~1"]),
        (r#"grep "^é$" src/*.rs"#, &["grep", "^é$", "src/*.rs"]),
        ("[ -f x ]", &["[", "-f", "x", "]"]),
        ("\n# why\nls\n\n", &["ls"]),
        (COMMIT, &["git", "commit", "-m", "Don't run `x` or $(y)\n\n1) \"z\""]),
    ];
    for (text, words) in cases {
        assert_eq!(stages(text).iter().map(|s| &s.words).collect::<Vec<_>>(), [words]);
    }
}

#[test]
fn each_stage_has_its_own_source_and_files() {
    let found = stages("A='1 2' x <in 2>>log &&\n cat <<'EOF' >'o t' | wc\n$(no)\nEOF\n");
    let sources: Vec<_> = found.iter().map(|stage| stage.source.as_str()).collect();
    assert_eq!(sources, ["A='1 2' x <in 2>>log", "cat <<'EOF' >'o t'\n$(no)\nEOF", "wc"]);
    assert_eq!(found[0].assignments, ["A=1 2"]);
    assert_eq!(found[0].reads, [PathBuf::from("in")]);
    let writes: Vec<_> = found.into_iter().map(|stage| stage.writes).collect();
    assert_eq!(writes, [vec![PathBuf::from("log")], vec!["o t".into()], vec![]]);
    assert_eq!(stages("> x")[0].writes, [PathBuf::from("x")]);
}

#[test]
fn a_stage_appears_in_every_directory_it_could_run_in() {
    for (text, expected) in [
        ("cd a && cd b && x | y", "x@a/b y@a/b"),
        ("cd ../a 2>/dev/null && cd /b && x", "x@/b"),
        ("x && cd a && y", "x@ y@a"),
        ("cd a; x", "x@ x@a"),
        ("cd a && x || y", "x@a y@ y@a"),
        ("cd a || x", "x@"),
        ("cd a && source v && x", "source@a x@a"),
        ("cd a", "cd@"),
    ] {
        let place =
            |s: Stage| format!("{}@{}", s.words[0], s.directory.unwrap_or_default().display());
        assert_eq!(stages(text).into_iter().map(place).collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn what_cannot_be_known_is_opaque() {
    #[rustfmt::skip]
    let cases = [
        "x $a", "x \"${a:-`y`}\"", "x `y`", "x $(y)", "x $'a'", "x $((1))", "x <(y)", "x {a,b}", "x {1..3}",
        "x\ny", "x # c\ny", "(x)", "{ x; }", "! x", "time x", "[[ a ]]", "f() { x; }", "for a in b; do x; done",
        "*", "~/x", "x >*.rs", "x >~/f", "x >/dev/tcp/host/1", "x >&f", "x 3>f", "x {a}>f", "A=~ x", "x\r",
        "cat <<EOF\n`y`\nEOF", "cat <<'EOF'\na\nEOF\ny", "cat <<'EOF'\na", "x $(cat <<'EOF'\na\nEOF\n)",
        "x \"$(cat <<EOF\n$(y)\nEOF\n)\"", "x \"$(cat <<'EOF'\na\nEOF\ny\n)\"", "x \"$(cat <<'EOF'\nEOF)$(y\nEOF\n)\"",
        "cd && x", "cd - && x", "cd ~ && x", "cd a/.. && x", "cd a | x", "cd a && x & y", "pushd a && x",
        "CDPATH=/ cd a && x", "export CDPATH=/; cd a && x", "builtin cd a; x", "command cd a; x", ". v; x >f",
        "x | sh", "x | python3 -", "x | sudo bash -s a",
    ];
    assert_all(&cases, |text| matches!(split(text), Split::Opaque { .. }));
}

#[test]
fn broken_syntax_is_unparsable() {
    let cases = ["", " # c", "x 'a", "x \"a", "x &&", "| x", "x >", "x )", "if x; then", "x\0"];
    assert_all(&cases, |text| matches!(split(text), Split::Unparsable { .. }));
}

#[test]
fn a_grant_covers_its_stage_and_nothing_beside_it() {
    let grants = ["git status", "head *", "cargo test *", "git commit *", "rg *", "ls *"];
    #[rustfmt::skip]
    let covered = [
        "git  'status'", "git status | head", "cargo test 2>&1 >/dev/null", COMMIT, "ls * ~/x",
        "RUST_LOG=debug cargo test -- --nocapture", "rg x src/*.rs", "rg --pretty --glob=*.rs x",
    ];
    #[rustfmt::skip]
    let open = [
        "git status && touch x", "git status; touch x", "git status\ntouch x", "git status $(touch x)",
        "git status > x", "git status & touch x", "git status -s", "./git status", "PATH=. git status",
        "LD_PRELOAD=x ls", "GIT_EDITOR=x git commit", "PATH=.; ls", "cargo test --config=a", "rg --pre x",
        "rg x *", "git -c a=b commit", "ls ;&>/dev/null ls", "ls &\\\n>/dev/null ls",
    ];
    assert_all(&covered, |text| is_covered(text, &grants));
    let behind = ["npx mocha *", "timeout 60 cargo test *", "A=b npm test *", "timeout 5 ./old"];
    let same = [
        "npx mocha b.js",
        "cargo test",
        "timeout 9 cargo test a",
        "env A=b npm test a",
        "timeout 5 ./old",
    ];
    let other = [
        "npx jest",
        "mocha",
        "npx mocha@1",
        "timeout 60 cargo run",
        "A=c npm test",
        "./timeout 1 cargo test",
        "./old",
    ];
    assert_all(&same, |text| is_covered(text, &behind));
    assert_all(&other, |text| !is_covered(text, &behind));
    assert_all(&open, |text| !is_covered(text, &grants));
}

#[test]
fn always_is_as_wide_as_is_safe() {
    for (text, expected) in [
        ("cargo test -p a", "cargo test *"),
        ("git commit -sm 'a b'", "git commit *"),
        ("git -C a status -s", "git -C a status *"),
        ("git rebase -i main", "git rebase *"),
        ("npm run build -- --watch", "npm run build *"),
        ("head -5", "head *"),
        ("ls *", "ls *"),
        ("cat <<'EOF'\na\nEOF", "cat *"),
        ("rm *", "rm ''*"),
        ("rm '*'", "rm '*'"),
        ("rm \"a b\"/*.o", "rm 'a b'/*.o"),
        ("python3 - <<'EOF'\nprint(1)\nEOF", "python3 - <<< 'print(1)'"),
        ("git push origin", "git push origin"),
        ("npx mocha a.js", "npx mocha *"),
        ("npx -y tsx src/a.ts 1", "npx -y tsx src/a.ts *"),
        ("pnpm exec vitest run", "pnpm exec vitest *"),
        ("bunx prisma generate", "bunx prisma generate *"),
        ("uv run pytest -q", "uv run pytest *"),
        ("uv run --with x python -m pytest a", "uv run --with x python -m pytest *"),
        ("poetry run ruff check .", "poetry run ruff check *"),
        ("bundle exec rspec spec", "bundle exec rspec *"),
        ("python3 -m pip install x", "python3 -m pip install *"),
        ("timeout 60 nice -n 5 cargo test a", "cargo test *"),
        ("env CI=1 A=b npm test", "A=b npm test *"),
        ("node cli.js add x", "node cli.js *"),
        ("node --test a.js", "node --test *"),
        ("bash scripts/ci.sh", "bash scripts/ci.sh *"),
        ("./check.sh all", "./check.sh *"),
        ("go run . x", "go run . *"),
        ("make test", "make test *"),
        ("make", "make"),
        ("npm install x", "npm install *"),
        ("yarn tsx a.ts", "yarn tsx a.ts"),
    ] {
        assert_eq!(stages(text)[0].always_pattern().unwrap(), expected);
    }
}

#[test]
fn launchers_are_covered_only_exactly() {
    #[rustfmt::skip]
    let cases = [
        "bash x", "/bin/SH x", "env -S x", "xargs x", "find .", "sudo x", "python3.12 x", "node x", "awk x",
        "sed x", "timeout 1 sh x", "npx -c x", "eval x", "sh < x", "git -c a=b log", "git config a b", "git lo?",
        "git rebase --exec x", "git rebase --exe=x", "git rebase -ix y", "git -C a rebase -x y",
        "git fetch --upload-pack=x", "sort --compress-program=x", "npm exec x", "go test -exec x",
        "printf -v PATH x", "make test SHELL=x", "npx node -e x", "npx tsx@4 -e x", "uv run python -c x",
        "python -m timeit x", "python /dev/stdin", "node --test -e x", "npx -p a b", "go run -exec x .",
        "bundle exec 'a b'", "python manage.py shell -c 'f()'", "npx pytest -p x", "tool --eval 'a b'",
    ];
    assert_all(&cases, |text| stages(text)[0].covering_patterns() == [text]);
}

#[test]
fn a_grant_that_could_never_match_is_refused() {
    assert_eq!(grant_pattern(" \"cargo\"  test *\r\n").unwrap(), "cargo test *");
    assert_eq!(grant_pattern("git *").unwrap(), "git *");
    #[rustfmt::skip]
    let cases = ["", "*", "bash *", "git -c *", "a | b", "cd a && b", "a > b", "a $b", "npx *", "python -m *", "a b* *", "a b c d e f *"];
    assert_all(&cases, |text| grant_pattern(text).is_err());
}

#[test]
fn rules_are_literal_leading_words() {
    assert_eq!(" git  \"a b\" * ".parse::<Rule>().unwrap().to_string(), "git 'a b'");
    assert_all(&["", "*", "a; b", "a\nb", "a * b", "a $b", "A=1 a", "a >b"], |t| {
        t.parse::<Rule>().is_err()
    });
    for (text, rule, expected) in [
        ("CI=1 cargo test -q", "cargo test", true),
        ("cargo testify", "cargo test", false),
        ("PATH=. cargo test", "cargo test", false),
        ("cargo test --config a", "cargo test", false),
        ("cargo test --config a -q", "cargo test --config a", true),
        ("python -m pytest -q", "python -m pytest", true),
        ("git log", "git", true),
        ("git -c a=b log", "git", false),
        ("git bisect run x", "git", false),
    ] {
        assert_eq!(stages(text)[0].is_allowed_by(&rule.parse().unwrap()), expected, "{text}");
    }
}

#[test]
fn deny_rules_see_through_disguises() {
    #[rustfmt::skip]
    let denied = [
        "git push", "/usr/bin/git 'push' a", "git -C x push", "FOO=1 git push", "env A=1 git push",
        "bash -c 'x; git push'", "sudo sh -c \"eval 'git push'\"", "bash <<'EOF'\ngit push\nEOF", "x\ngit push",
        "x $(git push)", "x `git push`", "for a in b; do git -C \"$a\" push; done", "git rebase --exec='git push'",
    ];
    let allowed = [
        "git pull",
        "git stash push",
        "git commit -m push",
        "echo git push",
        "cat <<'E'\ngit push\nE",
    ];
    assert_all(&denied, |text| is_denied(text, "git push"));
    assert_all(&allowed, |text| !is_denied(text, "git push"));
    assert!(is_denied("rm a -f -r", "rm -rf") && !is_denied("rm -r a", "rm -rf"));
    assert!(
        is_denied("git push a --force", "git push --force")
            && !is_denied("git push a", "git push --force")
    );
}

#[test]
fn wrapping_comes_off_only_where_nothing_is_lost() {
    assert_eq!(unwrap_script("/bin/bash -lc 'ls | wc'"), "ls | wc");
    assert_eq!(
        unwrap_script("\"echo \\\"it's\\\" \"'$HOME\necho two'"),
        "echo \"it's\" $HOME\necho two"
    );
    #[rustfmt::skip]
    let kept = ["ls", "./bash -c ls", "bash -c ls; x", "bash -c ls\nx", "bash -c ls a", "bash -c ls >f", "A=1 bash -c ls", "bash -c \"$a\""];
    assert_all(&kept, |text| unwrap_script(text) == text);
}

#[test]
fn a_command_past_the_limit_is_opaque_yet_can_be_denied() {
    let longest = format!("git push {}", "a".repeat(MAX_COMMAND_BYTES - 9));
    assert_eq!(stages(&longest).len(), 1);
    assert!(matches!(split(&format!("{longest}é")), Split::Opaque { .. }));
    assert!(is_denied(&format!("{longest}é"), "git push"));
    assert_eq!(stages(&format!("{}x", "x && ".repeat(1000))).len(), 1001);
    assert_eq!(stages(&format!("cat >f <<'E'\n{}E", "a << ${b} (\n".repeat(5000))).len(), 1);
}

#[test]
fn pathological_nesting_is_never_split() {
    #[rustfmt::skip]
    let pairs = [
        ("(", ")"), ("{ ", "; }"), ("$(", ")"), ("\"$(", ")\""), ("${a:-", "}"), ("$((", "))"), ("<(", ")"),
        ("if x; then ", "; fi"), ("case a in a) ", ";; esac"), ("x <<E ", ""), ("[[ ( ", " ) ]]"), ("x|$a|", ""),
        ("$(x {\u{10ffff}", ")"),
    ];
    for (open, close) in pairs {
        for depth in [30, 200, MAX_COMMAND_BYTES / (open.len() + close.len()) - 1] {
            for text in
                [open.repeat(depth), format!("{}x{}", open.repeat(depth), close.repeat(depth))]
            {
                assert!(!matches!(split(&text), Split::Stages(_)), "{open} {depth}");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_text_is_handled_and_its_patterns_read_back(
        text in r#"\PC{0,40}|(?s:.{0,20})|([ax=*~#'"\\$`(){}\[\]<>&|;!é \n-]|git |cd |sh -c |<<E|\nE\n){0,14}"#
    ) {
        oracle::check(text.as_bytes());
    }
}
