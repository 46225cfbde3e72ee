//! Takes a round's work back with undos that are killed or meet a full disk, and then with sound ones.

use std::process::Stdio;
use std::time::Duration;

use fastrand::Rng;

use super::Hardship;
use super::site::Site;
use crate::support::*;

const HARMED_UNDOS: usize = 6;

/// Gives `work.sh` something to destroy.
pub fn furnish(world: &World) {
    world.script("work.sh", include_str!("work.sh"));
    world.host(
        "set -e; echo '/data*' >.gitignore; echo notes >notes; git add .gitignore notes work.sh; git commit -qm work
         git branch unpushed $(git commit-tree -m unpushed HEAD^{tree}); echo stashed >notes; git stash -q
         mkdir data; seq 50000 >data/large; echo shared >data/linked; ln data/linked data/twin
         echo uncommitted >notes; cp -a . ~/pristine",
    );
}

pub fn state(world: &World) -> String {
    world.host(
        "find . -name .git -prune -o -type d -printf '%p %m\\n' -o -printf '%p %m %n %l\\n' -type f -exec cksum {} + | sort
         find .git -name '*.lock'; git fsck --full --no-dangling 2>&1; git for-each-ref; git stash list; git ls-files -s",
    )
}

#[derive(Debug, Default)]
pub struct Tally {
    pub rounds_with_changes: u32,
    pub undos_cut_short: u32,
}

/// `is_promised` is false where a checkpoint has met a full disk, which it only reports.
pub fn takes_all_back(site: &mut Site, before: &str, is_promised: bool, rng: &mut Rng) {
    site.undos.rounds_with_changes += u32::from(state(&site.world) != before);
    for _ in 0..HARMED_UNDOS {
        if state(&site.world) == before {
            break;
        }
        let (listed, found) = (site.world.boxgate(&["undo", "--list"]).ok(), state(&site.world));
        let is_killed = rng.u8(..3) > 0;
        if !is_killed {
            site.begin(Hardship::FullDisk, rng);
        }
        let mut command = site.world.command(World::binary());
        let mut undo = command
            .args(["undo", "--yes"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        if is_killed {
            std::thread::sleep(Duration::from_micros(rng.u64(10_000..80_000)));
            undo.kill().unwrap();
        }
        assert_ne!(undo.wait().unwrap().code(), Some(101), "it panicked");
        site.end_hardship();
        let is_still_open = site.world.boxgate(&["undo", "--list"]).ok() == listed;
        site.undos.undos_cut_short += u32::from(is_still_open && state(&site.world) != found);
    }
    let mut reports = String::new();
    loop {
        let undo = site.world.boxgate(&["undo", "--yes"]);
        if undo.stderr.contains("no turn has changed anything") {
            break;
        }
        reports += &undo.ok();
    }
    if is_promised {
        assert_eq!(state(&site.world), before, "{reports}");
    } else {
        site.world.host("chmod -R u+w .; find . -mindepth 1 -delete; cp -a ~/pristine/. .");
    }
}
