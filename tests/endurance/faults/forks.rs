//! Makes and applies forks while boxgate is killed or the disk fills up. Neither side may lose anything.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::site::{DISK, folder_on_small_disk};
use crate::number_from;
use crate::support::*;

const SET_UP: &str = "rm -rf .git README.md; git init -q; mkdir src node_modules; echo node_modules >.gitignore; echo dep >node_modules/dep
    for it in $(seq 100); do seq $it 900 >src/$it; done; git add -A; git commit -qm first";
const WORK: &str =
    "sed -i 1s/$/-fork/ src/*; git commit -qam fork; echo more >>src/1; cat node_modules/dep";
const MINE: &str = "echo mine >>src/2; git commit -qam mine; echo dirty >>src/3";
const FILES: &str = "cksum src/*; git status --short; git fsck --no-dangling 2>&1; git show HEAD:src/{1,2} | cksum; ls -A";

/// Runs a command under a fault. `usual` is how long it takes without one.
fn harm(world: &World, filler: &Path, arguments: &[&str], usual: Duration, rng: &mut Rng) -> bool {
    let is_killed = rng.bool();
    if !is_killed {
        world.host(&format!(
            "cat /dev/zero >{0} 2>/dev/null; truncate -s -{1}K {0}",
            filler.display(),
            rng.u32(..1500)
        ));
    }
    let mut command = world.command(World::binary());
    let mut process =
        command.args(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    if is_killed {
        std::thread::sleep(usual.mul_f64(rng.f64()));
        process.kill().unwrap();
    }
    let status = process.wait().unwrap();
    _ = std::fs::remove_file(filler);
    assert_ne!(status.code(), Some(101), "it panicked");
    !status.success()
}

#[test]
#[ignore = "needs a small disk of its own; run scripts/test-endurance"]
fn a_fault_in_making_or_applying_a_fork_loses_nothing() {
    let (_disk, rng) = (DISK.lock(), &mut Rng::with_seed(number_from("BOXGATE_TEST_SEED", 1)));
    let (make, apply) = (["run", "--fork", "f", "true"], ["fork", "apply", "f", "--yes"]);
    let (mut usual, mut expected, mut cut_short) = ([Duration::ZERO; 2], String::new(), 0);
    // The first round has no fault, and gives the right result.
    for round in 0..=number_from("BOXGATE_TEST_ROUNDS", 6) {
        let (mut world, own) = (World::with_view("filtered"), folder_on_small_disk());
        world.set("XDG_DATA_HOME", own.path().join("data"));
        world.set("XDG_STATE_HOME", own.path().join("state"));
        // On another disk than the fork's, the project has nothing to lend.
        if round % 3 != 2 {
            world.project = own.path().join("project");
            std::fs::create_dir(&world.project).unwrap();
        }
        world.host(SET_UP);
        let mut step = |index: usize, arguments: &[&str]| {
            if round > 0 {
                cut_short += usize::from(harm(
                    &world,
                    &own.path().join("filler"),
                    arguments,
                    usual[index],
                    rng,
                ));
                // A kill can leave git's lock, as it can with git itself, and the message names it.
                world.host("find .git -name '*.lock' -delete");
            }
            let began = Instant::now();
            world.boxgate(arguments).ok();
            usual[index] = if round == 0 { began.elapsed() } else { usual[index] };
        };
        let before = world.host(FILES);
        step(0, &make);
        assert_eq!(world.boxgate(&["run", "--fork", "f", WORK]).ok(), "dep\n");
        assert_eq!(world.host(FILES), before, "round {round}");
        world.host(MINE);
        step(1, &apply);
        if round == 0 {
            expected = world.host(FILES);
        }
        assert_eq!(world.host(FILES), expected, "round {round}");
        world.boxgate(&["fork", "discard"]).ok();
    }
    println!("{cut_short} commands were cut short");
    assert!(cut_short > 0);
}
