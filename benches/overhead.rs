//! What boxgate adds to an agent. The bare and the boxed agent take turns in one run.
//!
//! Arguments pick parts: `relay`, `downloads`, `masking`, `connections`, `guard`, `checkpoints`.

#[path = "support/client.rs"]
mod client;
#[path = "support/network.rs"]
mod network;
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::Command;
use std::time::Instant;

use client::{Client, median, seconds};
use support::World;

/// A round trip takes twice as long when its peers land on different cores, so a median needs many.
const ROUNDS: usize = 21;
const ROUND_TRIPS: u32 = 2000;
const UPDATES: usize = 200_000;
const DECISIONS: u32 = 1000;
const GRANTS: usize = 10_000;

/// A figure of `/proc/PID/status` in KiB, for a process and all below it, the agent left out.
fn memory_beside_agent(pid: &str, field: &str) -> f64 {
    let read = |name: String| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    if read("comm".into()).trim() == "node" {
        return 0.0;
    }
    let own: f64 = read("status".into())
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok())
        .unwrap();
    own + read(format!("task/{pid}/children"))
        .split_whitespace()
        .map(|child| memory_beside_agent(child, field))
        .sum::<f64>()
}

/// Start-up in ms, a round trip in µs, the updates in ms, and in MB the memory when idle, its
/// private part, and the peak.
fn measure(command: Command, world: &World) -> [f64; 6] {
    let start = Instant::now();
    let mut client = Client::start(command, world);
    let start_up = start.elapsed().as_secs_f64();
    (0..100).for_each(|_| _ = client.prompt("nothing"));
    let server = client.process.id().to_string();
    let memory = |field| memory_beside_agent(&server, field) * 1.024e-3;
    let (idle, private) = (memory("VmRSS:"), memory("RssAnon:"));
    let round_trips = seconds(|| (0..ROUND_TRIPS).for_each(|_| _ = client.prompt("nothing")));
    let streaming = seconds(|| assert_eq!(client.prompt(&format!("stream {UPDATES}")), UPDATES));
    [
        start_up * 1e3,
        round_trips / f64::from(ROUND_TRIPS) * 1e6,
        streaming * 1e3,
        idle,
        private,
        memory("VmHWM:"),
    ]
}

/// Under mounts, an empty turn is little but its checkpoint. A new server has no watch yet, and walks the tree.
fn checkpoints() {
    let world = World::with_view("mounts");
    world.host(
        "for d in $(seq 2500); do mkdir -p src/$d && (cd src/$d && for f in $(seq 20); do echo $f >$f; done); done
         git add -A && git commit -qm all && sleep 2 && git status",
    );
    let agent = world.write("../agent.cjs", include_str!("agent.cjs"));
    let round = |_| {
        let mut command = world.command(World::binary());
        command.args(["acp", "--", "node"]).arg(&agent);
        let mut client = Client::start(command, &world);
        // As long as a user takes to type, in which the launch's own survey ends.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let first = seconds(|| _ = client.prompt("nothing"));
        let status = seconds(|| drop(world.host("git status --porcelain")));
        [status, first, seconds(|| _ = client.prompt("nothing"))]
    };
    let rounds: Vec<_> = (0..=ROUNDS).map(round).skip(1).collect();
    for (index, name) in ["git status", "a server's first turn", "a later turn"].iter().enumerate()
    {
        let time = median(rounds.iter().map(|round| round[index])) * 1e3;
        println!("{:<44}{time:>10.1}", format!("50,000 files: {name} (ms)"));
    }
}

/// The same agent in a box, without a login and with one that it keeps under a guard.
fn guard() {
    let mut world = World::new();
    world.set("PATH", std::env::var_os("PATH").unwrap());
    let agent = world.write("../agent.cjs", include_str!("agent.cjs"));
    let command = format!("command = ['node', {agent:?}]");
    world.settings(&format!(
        "[agents.plain]\n{command}\n[agents.guarded]\n{command}\n[agents.guarded.login]
        command = ['sh', '-c', 'echo made-up >$LOGIN/login']\nfile = 'login'\nfolder_env = 'LOGIN'"
    ));
    world.boxgate(&["login", "guarded"]).ok();
    let measure = |name| {
        let (mut command, start) = (world.command(World::binary()), Instant::now());
        command.args(["acp", name]);
        let mut client = Client::start(command, &world);
        let start_up = start.elapsed().as_secs_f64();
        let mut time = |job| seconds(|| _ = client.prompt(job));
        [start_up, time("stream 200000"), time("read 1000"), time("run 100")]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(|_| ["plain", "guarded"].map(measure)).collect();
    let names = ["spawn to session/new", "200,000 updates", "1,000 file reads", "100 commands"];
    println!("{:<34}{:>10}{:>10}", "(ms)", "no guard", "guard");
    for (index, name) in names.iter().enumerate() {
        let [plain, guarded] =
            [0, 1].map(|side| median(rounds.iter().map(|it| it[side][index])) * 1e3);
        println!("{name:<34}{plain:>10.1}{guarded:>10.1}");
    }
}

fn main() {
    let picked: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: [(&str, fn()); 6] = [
        ("relay", relay),
        ("downloads", network::downloads),
        ("masking", network::masking),
        ("connections", network::connections),
        ("guard", guard),
        ("checkpoints", checkpoints),
    ];
    for (name, part) in parts {
        if picked.is_empty() || picked.iter().any(|word| word == name) {
            part();
        }
    }
}

fn relay() {
    let mut world = World::new();
    // With the real toolchains, since each one costs mounts.
    world.set("PATH", std::env::var_os("PATH").unwrap());
    let home = std::env::home_dir().unwrap();
    for (name, default) in
        [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")]
    {
        world.set(name, std::env::var_os(name).unwrap_or(home.join(default).into()));
    }
    (0..200).for_each(|number| drop(world.write(format!("src/{}/{number}.rs", number % 10), "")));
    world.write(".env", support::SECRET);
    let agent = world.write("../agent.cjs", include_str!("agent.cjs"));
    world.add_grants(GRANTS);

    let command = |is_boxed: bool| {
        let mut command = world.command(if is_boxed { World::binary() } else { "node".into() });
        command.args(if is_boxed { &["acp", "--", "node"][..] } else { &[] }).arg(&agent);
        command
    };
    let rounds: Vec<_> = (0..=ROUNDS)
        .map(|_| [false, true].map(|is_boxed| measure(command(is_boxed), &world)))
        .skip(1)
        .collect();
    let of =
        |index: usize| [0, 1].map(|side| median(rounds.iter().map(|round| round[side][index])));

    println!("Medians of {ROUNDS} rounds\n{:<34}{:>10}{:>10}", "", "bare", "boxed");
    let [bare, boxed] = of(0);
    println!(
        "{:<34}{bare:>10.1}{boxed:>10.1}   + {:.1} ms",
        "spawn to session/new (ms)",
        boxed - bare
    );
    for (name, [bare, boxed]) in
        [("prompt round trip (µs)", of(1)), ("200,000 updates (ms)", of(2))]
    {
        println!("{name:<34}{bare:>10.1}{boxed:>10.1}   {:.2} times", boxed / bare);
    }
    for (index, name) in (3..).zip(["memory beside an idle agent", "its private part", "the peak"])
    {
        println!("{:<44}{:>10.1}", format!("{name} (MB)"), of(index)[1]);
    }

    let mut client = Client::start(command(true), &world);
    let decide =
        |_| seconds(|| _ = client.prompt(&format!("ask {DECISIONS}"))) / f64::from(DECISIONS) * 1e6;
    println!(
        "{:<44}{:>10.1}",
        "a decision among 10,000 grants (µs)",
        median((0..ROUNDS).map(decide))
    );
}
