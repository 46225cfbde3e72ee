//! What a fork costs, beside `git worktree add`.

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Instant, UNIX_EPOCH};

use support::{World, eventually};

const ROUNDS: usize = 11;
const DEPENDENCIES: [usize; 2] = [0, 200_000];
const STEPS: [&str; 9] = [
    "git worktree add",
    "a new fork, until its first command starts",
    "then, reading a source file and a dependency",
    "then, until boxgate exits",
    "then, until the fork has all dependencies",
    "a command in that fork again",
    "a command with no fork",
    "fork diff",
    "fork apply",
];
const READ: &str = "(cat src/0/0/0.js node_modules/0/0/0.js 2>/dev/null; true)";
const FORKS: &str = "~/.local/share/boxgate/forks";

fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

/// 5,000 source files of 2 KB, and packages of 100 files in 10 folders each.
fn project(dependencies: usize) -> World {
    let world = World::with_view("filtered");
    for file in 0..5000 {
        let text: String = (0..100).map(|line| format!("let a{file:04} = {line:07};\n")).collect();
        world.write(format!("src/{}/{}/{file}.js", file / 1000, file / 20), &text);
    }
    (0..dependencies).for_each(|it| {
        _ = world.write(format!("node_modules/{}/{}/{it}.js", it / 100, it / 10), "text")
    });
    world.host("echo node_modules >.gitignore; git add -A; git commit -qm all; git gc -q; sync");
    world
}

fn wait_for_snapshots(world: &World) {
    eventually("the snapshots are whole", || {
        world.host(&format!("find {FORKS} -maxdepth 3 -name uncaptured")).is_empty().then_some(())
    });
}

fn print(name: &str, mut times: Vec<f64>) {
    times.sort_by(f64::total_cmp);
    println!(
        "{name:<52}{:>8.0} ms ({:.0} to {:.0})",
        times[times.len() / 2],
        times[0],
        times[times.len() - 1]
    );
}

fn run(world: &World, fork: &str, line: &str) {
    world.boxgate(&["run", "--fork", fork, line]).ok();
}

/// The time of each of `STEPS`.
fn one_round(world: &World, round: usize) -> [f64; STEPS.len()] {
    let name = format!("f{round}");
    world.host("sync");
    let worktree = milliseconds(|| _ = world.host(&format!("git worktree add -q ../w{round}")));
    world.host("sync");
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1e3;
    let (began, line) = (now(), format!("date +%s%3N; {READ} >/dev/null; date +%s%3N"));
    let printed = world.boxgate(&["run", "--fork", &name, &line]).ok();
    let printed = printed.lines().map(|it| it.parse().unwrap());
    let moments: Vec<f64> = [began].into_iter().chain(printed).chain([now()]).collect();
    let [start, read, exit] = [1, 2, 3].map(|it| moments[it] - moments[it - 1]);
    let snapshot = milliseconds(|| wait_for_snapshots(world));
    let again = milliseconds(|| run(world, &name, READ));
    let no_fork = milliseconds(|| _ = world.in_box(READ).ok());
    run(world, &name, &format!("echo {round} >>src/0/0/{round}.js; git commit -qam work"));
    let diff = milliseconds(|| _ = world.boxgate(&["fork", "diff", &name]).ok());
    let apply = milliseconds(|| _ = world.boxgate(&["fork", "apply", &name, "--yes"]).ok());
    [worktree, start, read, exit, snapshot, again, no_fork, diff, apply]
}

fn main() {
    let worlds = DEPENDENCIES.map(project);
    worlds.iter().for_each(|world| _ = world.in_box("true").ok());
    // The projects take turns, so that both meet the disk in the same state.
    let rounds: Vec<_> =
        (0..ROUNDS).map(|round| worlds.each_ref().map(|it| one_round(it, round))).collect();
    for (index, world) in worlds.iter().enumerate() {
        println!("With {} files of dependencies", DEPENDENCIES[index]);
        for (step, name) in STEPS.iter().enumerate() {
            print(name, rounds.iter().map(|it| it[index][step]).collect());
        }
        let listed = world.boxgate(&["fork", "list", "--json"]).json();
        let whole = world.host("du -sm --exclude .git . | cut -f1");
        println!(
            "one fork takes {} MiB of disk, and the project {} MiB",
            listed[0]["bytes"].as_u64().unwrap() >> 20,
            whole.trim()
        );

        let all = milliseconds(|| {
            std::thread::scope(|scope| {
                (0..10).for_each(|it| _ = scope.spawn(move || run(world, &format!("t{it}"), READ)))
            });
        });
        print("ten new forks at once", vec![all]);
        wait_for_snapshots(world);
    }
}
