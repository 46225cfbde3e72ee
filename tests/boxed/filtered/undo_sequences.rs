//! Random file and git commands in a box, with the user's own in between. A twin of the project gets
//! only the user's commands. After the undo, the project must be the same as that twin.
//!
//! For the twin to be the right answer, each side keeps to its own names, though they share folders,
//! the index, `packed-refs`, the objects and the list of stashes. `BOXGATE_TEST_SEED` and
//! `BOXGATE_TEST_SEQUENCES` choose the run.

use fastrand::Rng;

use super::world;
use crate::support::*;
use crate::undo::{files, undo};

const STEPS: usize = 24;
const SAME_COMMITS: &str =
    "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'";
const SET_UP: &str = "
    set -e; rm -rf .git; git init -q; echo '*.db' >.gitignore; mkdir -p shared box/deep; touch shared/keep
    for side in b u; do for it in 0 1 2; do echo $side$it >shared/$side$it; done; done
    echo deep >box/deep/b0; git add -A; git commit -qm first
    git branch b0; git branch u0; git tag b-tag; git gc -q; git branch b1; git branch u1
    echo stashed >shared/b0; git stash -q; echo staged >shared/b1; git add shared/b1
    echo rows | tee box/b0.db >shared/u0.db; ln shared/b2 box/b1; ln -s deep box/b2; chmod 750 box/deep";
/// `A` and `B` stand for paths, `R` for a branch, and `N` for a number that is new each time.
const ON_FILES: [&str; 9] = [
    "echo N >A",
    "echo N >>A",
    "rm -rf A",
    "mv -T A B",
    "cp -aT A B",
    "ln -fT A B",
    "chmod u=rwx,go=r A",
    "sed -i s/$/N/ A",
    "truncate -s 2 A",
];
const IN_BOX: [&str; 17] = [
    "mkdir -p A && echo N >A/b0",
    "ln -sfnT deep A",
    "mv box box-N && mkdir box",
    "git add -A A",
    "git rm -rqf A",
    "git commit -qm N A",
    "git commit -q --amend -m N --only",
    "git branch -f R",
    "git branch -D R",
    "git branch -M R b9",
    "git tag -d b-tag",
    "git stash -q -- A && git reset -q A",
    "git checkout -q HEAD -- A",
    "git reset -q --soft HEAD~",
    "git gc -q --prune=now",
    "git clean -qfdx box",
    "git stash drop -q",
];
const ON_HOST: [&str; 6] = [
    "git add -A A",
    "git branch -f R $(git commit-tree -m N $(git mktree </dev/null))",
    "git branch -D R",
    "git pack-refs --all",
    "git status",
    "git repack -qdk",
];
/// The last thing that a box does, now and then. The user's work is then at stake too.
const FINALES: [&str; 4] = [
    "rm -rf .git",
    "git reset -q --hard; git clean -qfdx",
    "rm -rf shared box*",
    "git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now",
];
const GIT_STATE: &str = "git fsck --full --no-dangling 2>&1; echo $?; git for-each-ref; git stash list; \
    git ls-files --stage; git reflog --all --format='%gD %H %gs' | sort";

fn number_from(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

fn command(rng: &mut Rng, side: char, number: usize) -> String {
    let (folders, git): (&[&str], &[&str]) = if side == 'b' {
        (&["shared", "box", "box/deep"], &IN_BOX)
    } else {
        (&["shared"], &ON_HOST)
    };
    let template =
        if rng.bool() { rng.choice(ON_FILES) } else { rng.choice(git).copied() }.unwrap();
    let mut path = || {
        let (folder, ending) =
            (rng.choice(folders).unwrap(), if rng.u8(..5) == 0 { ".db" } else { "" });
        format!("{folder}/{side}{}{ending}", rng.u8(..4))
    };
    let (a, b) = (path(), path());
    let words = [(" A", format!(" {a}")), (">A", format!(">{a}")), (" B", format!(" {b}"))];
    let line = words
        .iter()
        .fold(template.replace("-A A", "--all A"), |line, (from, to)| line.replace(from, to));
    line.replace(" R", &format!(" {side}{}", rng.u8(..3))).replace('N', &number.to_string())
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn undo_takes_back_exactly_what_the_box_did() {
    let seed = number_from("BOXGATE_TEST_SEED", 1);
    let mut undone = 0;
    for sequence in 0..number_from("BOXGATE_TEST_SEQUENCES", 10) {
        let mut rng = Rng::with_seed(seed << 32 | sequence);
        let (world, twin) = (world(), world());
        let on_host = |line: &str| {
            for side in [&world, &twin] {
                side.host(&format!("{SAME_COMMITS}; ({line}) >/dev/null 2>&1; true"));
            }
        };
        on_host(SET_UP);
        let mut shell = Shell::in_box(&world);
        let mut script = Vec::new();
        for step in 0..STEPS {
            let side = if rng.u8(..3) == 0 { 'u' } else { 'b' };
            let line = command(&mut rng, side, step);
            script.push(format!("{side}: {line}"));
            if side == 'u' {
                on_host(&line);
            } else {
                shell.run(&line);
            }
            // The box is killed, and another goes on.
            if rng.u8(..16) == 0 {
                script.push("new box".into());
                drop(shell);
                shell = Shell::in_box(&world);
            }
        }
        if let Some(line) = FINALES.get(rng.usize(..8)) {
            script.push(format!("b: {line}"));
            shell.run(line);
        }
        drop(shell);
        let context = format!("seed {seed}, sequence {sequence}:\n{}", script.join("\n"));
        let mut reports = String::new();
        while world.boxgate(&["undo"]).stderr.contains("--yes") {
            reports += &undo(&world);
            undone += 1;
        }
        let [ours, theirs] = [&world, &twin].map(|side| files(side) + &side.host(GIT_STATE));
        let difference = similar::TextDiff::from_lines(&theirs, &ours).unified_diff().to_string();
        assert!(ours == theirs, "{context}\n{reports}\n{difference}");
    }
    assert!(undone > 0);
}
