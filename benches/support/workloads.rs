//! What the benchmarks of the view and of undo share.

use std::time::Instant;

use crate::support::World;

pub const BUILD: &str = "cargo build --offline --quiet --package serde_json";

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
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
