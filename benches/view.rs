//! What the filtered view costs. The bare tree and the box take turns in one run.
//!
//! Arguments pick parts: `status`, `build`, `files`, `memory`, `launch`, `saves`.

#[path = "../tests/support/mod.rs"]
mod support;
#[path = "support/workloads.rs"]
mod workloads;

use std::fs;
use std::time::Duration;

use support::{Editor, SECRET, Shell, World};
use workloads::{BUILD, cargo_project, compare, compare_in_new_boxes, milliseconds};

const ROUNDS: usize = 9;
const FILES_PER_FOLDER: usize = 20;

fn with_files(count: usize, contents: &str) -> World {
    let world = World::with_view("filtered");
    for number in 0..count {
        let folder = number / FILES_PER_FOLDER;
        world.write(format!("src/{}/{folder}/{number}.rs", folder / 50), contents);
    }
    world.write(".env", SECRET);
    world
}

/// On the host and in one box, which lasts as an agent's does.
fn shells(world: &World) -> [Shell; 2] {
    [Shell::of(&mut world.command("bash")), Shell::in_box(world)]
}

fn status() {
    let world = with_files(50_000, "");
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

/// The worst case: nothing but small files, in a box that has seen none of them.
fn files() {
    let world = with_files(5000, &"fn main() {}\n".repeat(158));
    // The view treats a file that has only just been written with more care.
    std::thread::sleep(Duration::from_secs(2));
    for (name, line) in [
        ("find, by name", "find src -name absent"),
        ("find, by size", "find src -size +1M"),
        ("grep -r", "! grep -r absent src"),
        // No copy is removed, since ext4 is slow to make files just after that.
        ("cp -r", "cp -r src copy$SRANDOM"),
    ] {
        compare_in_new_boxes(&format!("first {name}, 5,000 files"), ROUNDS, &world, line);
    }
}

fn memory() {
    let world = with_files(300_000, "");
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let show = |when: &str, editor: &Editor| {
        let megabytes = editor.memory("VmRSS") as f64 * 1.024e-3;
        println!("{:<62}{megabytes:>10.1} MB", format!("the server's memory {when}"));
    };
    editor.prompt(&session, "ls", "");
    show("before a walk", &editor);
    editor.prompt(&session, "find . -size +1M", "");
    show("after a walk of 300,000 files", &editor);
    std::thread::sleep(Duration::from_secs(130));
    show("after two idle minutes", &editor);
}

fn launch() {
    let worlds = [200, 200_000].map(|count| with_files(count, ""));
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
    let parts: [(&str, fn()); 6] = [
        ("status", status),
        ("build", build),
        ("files", files),
        ("memory", memory),
        ("launch", launch),
        ("saves", saves),
    ];
    for (name, part) in parts {
        if picked.is_empty() || picked.iter().any(|word| word == name) {
            part();
        }
    }
}
