//! The real binary under faults, over many turns, and at its limits. `scripts/test-endurance` runs it.

#[path = "../support/mod.rs"]
mod support;

mod faults;
mod junk;
mod limits;
mod soak;

use support::{Server, World};

const AGENT: [&str; 3] = ["--", "bash", "agent.sh"];

fn number_from(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |number| number.parse().expect(variable))
}

/// Readies a world for `AGENT`. Every host name leads to `outside`.
fn furnish(world: &mut World, outside: &Server, settings: &str) {
    world.set("HTTP_PROXY", outside.url());
    world.settings(&format!(
        "commands.allow = [\"curl\", \"touch\", \"sleep\", \"./work.sh\"]\n{settings}"
    ));
    world.write("agent.sh", include_str!("agent.sh"));
    world.write(".env", support::SECRET);
    world.host("git add agent.sh && git commit -qm agent");
}
