//! What undo costs under the filtered view.
//!
//! Recording cannot be switched off. To see its share, set `BOXGATE_BENCH_BASELINE` to a build that
//! does not record, which then takes turns with the bare tree and this build.

#[path = "../tests/support/mod.rs"]
mod support;
#[path = "support/workloads.rs"]
mod workloads;

use std::time::Duration;

use support::{Editor, Shell, World};
use workloads::{BUILD, cargo_project, milliseconds};

const ROUNDS: usize = 12;

/// Prints each side's median, after a round that warms up. Ext4 is slower to make files just after
/// many were removed, so the last two sides swap places in every other round. Each then follows the
/// same sides as the other does.
fn compare(name: &str, sides: usize, mut measure: impl FnMut(usize) -> f64) {
    let mut all = vec![vec![0.0; sides]; ROUNDS + 1];
    for (number, round) in all.iter_mut().enumerate() {
        let mut order: Vec<_> = (0..sides).collect();
        if number % 2 == 1 {
            order.swap(sides - 2, sides - 1);
        }
        order.into_iter().for_each(|side| round[side] = measure(side));
    }
    print!("{name:<56}");
    for side in 0..sides {
        let mut times: Vec<_> = all[1..].iter().map(|round| round[side]).collect();
        times.sort_by(f64::total_cmp);
        print!("{:>10.1}", times[ROUNDS / 2]);
    }
    println!(" ms");
}

fn with_files(count: usize) -> World {
    let world = World::with_view("filtered");
    (0..count)
        .for_each(|it| _ = world.write(format!("src/{}/{}/{it}.rs", it / 1000, it / 20), "text"));
    world
}

fn first_turn() {
    let worlds = [200, 200_000].map(with_files);
    // A prompt that comes at once still waits for the view's survey, which starts with the box.
    for (when, pause) in [("a second after the start", 1), ("at once", 0)] {
        compare(&format!("first turn, {when}: 200, 200,000 files"), 2, |side| {
            let (mut editor, session) =
                Editor::in_session(&worlds[side], &["shell", "--policy", "auto"]);
            std::thread::sleep(Duration::from_secs(pause));
            milliseconds(|| drop(editor.prompt(&session, "echo more >>README.md", "")))
        });
    }
    let kib = worlds
        .each_ref()
        .map(|world| world.host("du -sk ~/.local/state/boxgate/checkpoints | cut -f1"));
    println!(
        "{:<56}{:>10}{:>10} KiB",
        "their history, after 26 such turns",
        kib[0].trim(),
        kib[1].trim()
    );
}

/// Each run has a box of its own, and its time includes the end of that box, where the record is saved.
fn command(name: &str, world: &World, reset: &str, line: &str) {
    let builds: Vec<_> = std::env::var_os("BOXGATE_BENCH_BASELINE")
        .into_iter()
        .chain([World::binary().into()])
        .collect();
    let sides = if builds.len() > 1 { "bare, baseline, boxed" } else { "bare, boxed" };
    compare(&format!("{name}: {sides}"), 1 + builds.len(), |side| {
        world.host(reset);
        let mut shell = match side {
            0 => Shell::of(&mut world.command("bash")),
            _ => Shell::of(world.command(&builds[side - 1]).args(["run", "--", "bash"])),
        };
        shell.ok("ls");
        milliseconds(|| {
            shell.ok(line);
            shell.finish();
        })
    });
}

fn build() {
    let world = cargo_project();
    command("clean build", &world, "rm -rf target", BUILD);
}

/// 100 packages of 50 files each, from archives in the project, over an earlier install.
fn install() {
    let mut world = World::with_view("filtered");
    world.set("PATH", std::env::var_os("PATH").unwrap());
    world.host(
        r#"set -e; mkdir vendor package; for file in $(seq 49); do seq $file 900 >package/$file.js; done
           for it in $(seq 100); do
             echo "{\"name\":\"p$it\",\"version\":\"1.0.0\"}" >package/package.json; tar czf vendor/p$it.tgz package
           done
           rm -r package; echo '{}' >package.json; npm install --offline --no-audit --silent ./vendor/*.tgz"#,
    );
    command("npm ci", &world, "true", "npm ci --offline --no-audit --silent");
}

/// The worst case: nothing but small files, all of which are recorded.
fn files() {
    let world = with_files(5000);
    command("copy 5,000 files", &world, "rm -rf copy", "cp -r src copy");
    command("remove 5,000 files", &world, "rm -rf copy; cp -r src copy", "rm -r copy");
}

fn main() {
    let picked: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: [(&str, fn()); 4] =
        [("turn", first_turn), ("build", build), ("install", install), ("files", files)];
    for (name, part) in parts {
        if picked.is_empty() || picked.iter().any(|word| word == name) {
            part();
        }
    }
}
