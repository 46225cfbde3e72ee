//! What the filtered view costs. The bare tree and the box take turns in one run.
//!
//! Arguments pick parts: `status`, `build`, `files`, `launch`, `saves`.

#[path = "../tests/support/mod.rs"]
mod support;
#[path = "support/workloads.rs"]
mod workloads;

use std::fs;
use std::time::Duration;

use support::{Editor, SECRET, Shell, World};
use workloads::{BUILD, cargo_project, milliseconds};

const ROUNDS: usize = 9;
const FILES_PER_FOLDER: usize = 20;

/// Medians, after a round that warms up.
fn compare(name: &str, rounds: usize, mut measure: impl FnMut(usize) -> f64) {
    let all: Vec<_> = (0..=rounds).map(|_| [0, 1].map(&mut measure)).collect();
    let [first, second] = [0, 1].map(|side| {
        let mut times: Vec<_> = all[1..].iter().map(|round| round[side]).collect();
        times.sort_by(f64::total_cmp);
        times[rounds / 2]
    });
    println!("{name:<52}{first:>10.1}{second:>10.1} ms   {:.2} times", second / first);
}

fn with_files(count: usize) -> World {
    let world = World::with_view("filtered");
    for number in 0..count {
        let folder = number / FILES_PER_FOLDER;
        world.write(format!("src/{}/{folder}/{number}.rs", folder / 50), "");
    }
    world.write(".env", SECRET);
    world
}

/// On the host and in one box, which lasts as an agent's does.
fn shells(world: &World) -> [Shell; 2] {
    [Shell::of(&mut world.command("bash")), Shell::in_box(world)]
}

fn status() {
    let world = with_files(50_000);
    world.host("echo .env >.gitignore; sleep 1; git add -A; git commit -qm files");
    let mut shells = shells(&world);
    let mut status =
        |side: usize| milliseconds(|| assert_eq!(shells[side].ok("git status -s"), ""));
    println!("{:<62}{:>10.1} ms", "the first git status in a box, 50,000 files", status(1));
    compare("warm git status, 50,000 files: bare, boxed", ROUNDS, status);
}

fn build() {
    let world = cargo_project();
    let mut shells = shells(&world);
    compare("clean build of serde_json: bare, boxed", 3, |side| {
        shells[side].ok("rm -rf target");
        milliseconds(|| drop(shells[side].ok(BUILD)))
    });
}

/// The worst case: nothing but small files, as in a package install.
fn files() {
    let world = with_files(5000);
    let mut shells = shells(&world);
    let line = "cp -r src copy && rm -r copy";
    compare("copy and remove 5,000 files: bare, boxed", 5, |side| {
        milliseconds(|| drop(shells[side].ok(line)))
    });
    let line = "grep -r absent src; true";
    compare("read 5,000 files: bare, boxed", 5, |side| {
        milliseconds(|| drop(shells[side].ok(line)))
    });
}

fn launch() {
    let worlds = [200, 200_000].map(with_files);
    compare("spawn to session/new: 200, 200,000 files", ROUNDS, |side| {
        let mut editor = None;
        milliseconds(|| editor = Some(Editor::in_session(&worlds[side], &["shell"])))
    });
    compare("run -- cat README.md: 200, 200,000 files", ROUNDS, |side| {
        milliseconds(|| drop(worlds[side].boxgate(&["run", "--", "cat", "README.md"]).ok()))
    });
}

/// A race, so it is counted here and not in a test.
fn saves() {
    for view in ["mounts", "filtered"] {
        let world = World::with_view(view);
        world.write(".env", "");
        let mut shell = Shell::in_box(&world);
        shell.ok("(while [ ! -e stop ]; do for f in .tmp*; do read -r l <$f && echo $l; done; done 2>/dev/null >/tmp/seen) &");
        for save in 0..1000 {
            let draft = world.write(format!(".tmp{save}"), &format!("{SECRET}-{save}\n"));
            std::thread::sleep(Duration::from_millis(5));
            fs::rename(draft, world.project.join(".env")).unwrap();
        }
        world.write("stop", "");
        let caught = shell.ok("wait; sort -u /tmp/seen | wc -l");
        println!(
            "{view}: caught {} of 1,000 saves that keep a harmless name for 5 ms",
            caught.trim()
        );
    }
}

fn main() {
    let picked: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: [(&str, fn()); 5] = [
        ("status", status),
        ("build", build),
        ("files", files),
        ("launch", launch),
        ("saves", saves),
    ];
    for (name, part) in parts {
        if picked.is_empty() || picked.iter().any(|word| word == name) {
            part();
        }
    }
}
