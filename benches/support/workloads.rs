//! What the benchmarks of the view, of undo and of real jobs share.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::time::Instant;

use crate::support::{Shell, World};

pub const BUILD: &str = "cargo build --offline --quiet --package serde_json";

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

/// Medians, after a round that warms up.
pub fn compare(name: &str, rounds: usize, mut measure: impl FnMut(usize) -> f64) {
    let all: Vec<_> = (0..=rounds).map(|_| [0, 1].map(&mut measure)).collect();
    let [first, second] = [0, 1].map(|side| {
        let mut times: Vec<_> = all[1..].iter().map(|round| round[side]).collect();
        times.sort_by(f64::total_cmp);
        times[rounds / 2]
    });
    println!("{name:<52}{first:>10.1}{second:>10.1} ms   {:.2} times", second / first);
}

/// Runs the line bare and boxed. Each round has a new box, which has cached nothing yet.
pub fn compare_in_new_boxes(name: &str, rounds: usize, world: &World, line: &str) {
    compare(&format!("{name}: bare, boxed"), rounds, |side| {
        let mut shell =
            if side == 0 { Shell::of(&mut world.command("bash")) } else { Shell::in_box(world) };
        // A box's first read waits for the survey, which is no part of the job.
        shell.ok("cat README.md");
        milliseconds(|| drop(shell.ok(line)))
    });
}

/// serde_json and its dependencies, as the guest's manifest and the lock file have them.
pub fn cargo_project() -> World {
    let (mut world, home) = (World::with_view("filtered"), std::env::home_dir().unwrap());
    world.set("PATH", std::env::var_os("PATH").unwrap());
    for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        world.set(name, std::env::var_os(name).unwrap_or(home.join(default).into()));
    }
    world.host(&format!(
        "cp -r {0}/src/guest {0}/Cargo.lock .; cp guest/program/manifest.toml Cargo.toml
         printf '[[bin]]\\nname = \"guest\"\\npath = \"guest/program/main.rs\"' >>Cargo.toml",
        env!("CARGO_MANIFEST_DIR")
    ));
    world
}
