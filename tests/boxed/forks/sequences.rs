//! Random file and git commands in a fork, and the same ones outside in a twin of the project. Once the
//! fork is applied, the project must be the same as that twin.
//!
//! `BOXGATE_TEST_SEED` and `BOXGATE_TEST_SEQUENCES` choose the run.

use fastrand::Rng;

use super::apply;
use crate::support::*;

const STEPS: usize = 30;
const SAME_COMMITS: &str =
    "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'; umask 022";
const SET_UP: &str = "
    rm -rf .git; git init -q; echo '*.db' >.gitignore; mkdir -p d/e
    for it in f0 f1 d/f0 d/f1 d/e/f0; do seq 9 | sed s,$,$it, >$it; done; git add -A; git commit -qm first
    git branch b0; git tag t0; git gc -q; git branch b1; echo more >>f0; git commit -qam second
    echo stashed >f1; git stash -q; echo staged >d/f0; git add d/f0; echo dirty >>d/f1; echo new >f2; echo rows >f0.db";
/// `@A` and `@B` stand for paths, `@R` for a digit, and `@N` for a number that is new each time.
const COMMANDS: [&str; 30] = [
    "echo @N >@A",
    "echo @N >>@A",
    "printf '\\0@N' >@A",
    "sed -i s/$/@N/ @A",
    "rm -rf @A",
    "mv -T @A @B",
    "cp -aT @A @B",
    "chmod u=rwx,go=r @A",
    "chmod 750 @A",
    "mkdir -p @A",
    "mkdir -p @A && echo @N >@A/f0",
    "ln -sfnT f0 @A",
    "git add -A",
    "git add -A @A",
    "git rm -rqf --cached @A",
    "git commit -qm @N",
    "git commit -qam @N",
    "git commit -q --amend -m @N",
    "git branch -f b@R",
    "git branch -D b@R",
    "git switch -q b@R",
    "git switch -q --detach HEAD~",
    "git tag -fam @N t@R",
    "git stash -q",
    "git stash drop -q",
    "git reset -q --soft HEAD~",
    "git reset -q --hard; git clean -qfdx",
    "git merge -q --no-edit b@R || git merge --abort",
    "git notes add -fm @N",
    "git gc -q --prune=now",
];
const STATE: &str = "find . -name .git -prune -o -printf '%p %y %m %l\\n' | sort
    find . -name .git -prune -o -type f -exec cksum {} + | sort; git fsck --no-dangling 2>&1; cat .git/HEAD
    git for-each-ref; git stash list --format='%H %gs'; git ls-files --stage; git status --short";

fn number_from(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

fn command(rng: &mut Rng, number: usize) -> String {
    let mut path = || {
        rng.choice(["f0", "f1", "f2", "f0.db", "d", "d/f0", "d/f1", "d/e", "d/e/f0", "g"]).unwrap()
    };
    let (a, b) = (path(), path());
    let line = rng.choice(COMMANDS).unwrap().replace("@A", a).replace("@B", b);
    let line = line.replace("@R", &rng.u8(..3).to_string()).replace("@N", &number.to_string());
    format!("({line}) >/dev/null 2>&1")
}

#[test]
fn applying_to_an_unchanged_project_gives_what_the_same_commands_give_without_a_fork() {
    let (seed, mut applied) = (number_from("BOXGATE_TEST_SEED", 1), 0);
    for sequence in 0..number_from("BOXGATE_TEST_SEQUENCES", 6) {
        let (mut rng, world, twin) =
            (Rng::with_seed(seed << 32 | sequence), World::new(), World::new());
        for side in [&world, &twin] {
            side.host(&format!("{SAME_COMMITS}; set -e; {SET_UP}"));
        }
        let mut context = format!("seed {seed}, sequence {sequence}:");
        // The second round shows that a fork goes on from an apply.
        for round in 0..2 {
            let lines: Vec<_> = (0..rng.usize(1..STEPS))
                .map(|step| command(&mut rng, round * STEPS + step))
                .collect();
            let script = format!("{SAME_COMMITS}\n{}\ntrue", lines.join("\n"));
            twin.host(&script);
            world.boxgate(&["run", "--fork", "f", "--", "bash", "-c", &script]).ok();
            let said = apply(&world);
            context += &format!("\n{script}\n{}{}", said.stdout, said.stderr);
            applied += usize::from(said.stdout.starts_with("Applied"));
            let [ours, theirs] = [&world, &twin].map(|side| side.host(STATE));
            let difference =
                similar::TextDiff::from_lines(&theirs, &ours).unified_diff().to_string();
            assert!(ours == theirs, "{context}\n{difference}");
        }
    }
    assert!(applied > 0);
}
