//! The work tree: ignored files, large ones, moves, links and modes.

use super::{earlier_version, files, round_trip, state, undo};
use crate::support::*;

fn with_ignored_data() -> World {
    let world = World::new();
    world.host("echo data/ >.gitignore; git add -A; git commit -qm ignore; mkdir data; seq 9999 >data/dev.db");
    world
}

#[test]
fn ignored_files_come_back_and_their_removal_is_reported() {
    let world = with_ignored_data();
    world.write("untracked", "mine");
    let said = round_trip(&world, "git clean -qfdx");
    assert!(said.contains("ignored file data/dev.db") && !said.contains("untracked"), "{said}");
}

#[test]
fn a_moved_folder_is_moved_back() {
    let world = with_ignored_data();
    let inode = world.host("stat -c %i data/dev.db");
    assert_eq!(round_trip(&world, "mv data storage"), "");
    world.host("touch data/other");
    world.in_box("mv data storage").ok();
    assert!(undo(&world).contains("Changed: data (2 files), storage (2 files)."));
    assert_eq!(world.host("stat -c %i data/dev.db"), inode);
    round_trip(&world, "mv data storage; echo more >>storage/dev.db; mv README.md data");
    round_trip(&world, "mv data/dev.db x; mv README.md data/dev.db; mv x README.md");
}

#[test]
fn files_of_any_size_are_restored() {
    let world = World::new();
    world.write("notes", "uncommitted");
    world.host("head -c 20M /dev/urandom >large");
    round_trip(&world, "head -c 17M /dev/zero >notes; echo x | dd of=large conv=notrunc");
    round_trip(&world, "rm large");
}

#[test]
fn hard_links_modes_and_links_are_as_before() {
    let world = World::new();
    world.host(
        "mkdir -p a/private b; echo one >a/one; ln a/one b/one; ln a/one third; echo two >a/private/two
         chmod 750 a; chmod 700 a/private; chmod 604 a/private/two; ln -s a/one soft",
    );
    for line in [
        "rm b/one",
        "rm -r a b third",
        "echo changed >>b/one",
        "echo changed >b/one; rm b/one",
        "sed -i s/one/new/ third",
        "chmod 750 third; rm b/one",
        "ln -f third a/private/two; sed -i s/one/new/ third",
        "mv third a/private/two",
        "ln third fourth; echo changed >fourth",
        "chmod 777 a a/private third; ln -sfn b soft",
        "rm -r a/private; echo file >a/private; rm soft; mkdir soft",
        "echo new >a/private/two; mkdir -p c/d; touch c/d/e; chmod 500 c/d a/private",
    ] {
        round_trip(&world, line);
    }
}

#[test]
fn the_users_later_edit_stays_and_the_earlier_version_is_kept_and_named() {
    let world = World::new();
    ["both", "boxs", "draft"].into_iter().for_each(|path| _ = world.write(path, "only copy"));
    world.in_box("echo clobbered | tee both boxs draft").ok();
    ["both", "draft"].into_iter().for_each(|path| _ = world.write(path, "the user's"));
    let report = undo(&world);
    assert_eq!([world.read("both"), world.read("boxs")], ["the user's", "only copy"]);
    assert!(report.contains("later changes: both, draft."), "{report}");
    assert_eq!(["both", "draft"].map(|it| earlier_version(&report, it)), ["only copy"; 2]);
}

#[test]
fn a_restored_file_is_newer_than_what_was_built_from_the_boxs_version() {
    let world = World::new();
    world.write("source", "old");
    world.in_box("echo one >source").ok();
    world.in_box("head -c 2M /dev/zero >source").ok();
    world.in_box("echo three >source").ok();
    for _ in 0..3 {
        world.host("touch ../built");
        undo(&world);
        world.host("test source -nt ../built");
    }
    assert_eq!(world.read("source"), "old");
}

#[test]
fn what_a_tool_rebuilds_is_not_kept_but_a_name_or_a_late_tag_hides_no_data() {
    let world = World::new();
    world.host(
        "mkdir -p node_modules/a vendored/node_modules src/target data cache; touch cache/CACHEDIR.TAG
         echo tracked >vendored/node_modules/file; git add vendored; git commit -qm vendored
         for it in node_modules/a cache; do echo rebuildable >$it/file; done
         for it in vendored/node_modules src/target data; do echo precious >$it/file; done; sleep 0.05",
    );
    world.in_box("touch data/CACHEDIR.TAG").ok();
    round_trip(
        &world,
        "git rm -rq --cached vendored; touch src/pom.xml; rm -r src/target vendored src data",
    );
    round_trip(&world, "rm -r data");
    world.in_box("rm -r node_modules/a cache/file README.md").ok();
    undo(&world);
    assert!(world.has("README.md") && !world.has("node_modules/a") && !world.has("cache/file"));
    assert_eq!(world.host("grep -rlx rebuildable ~/.local/state | wc -l"), "0\n");

    world.in_box("mv data node_modules/").ok();
    world.in_box("rm -r node_modules/data; touch other").ok();
    undo(&world);
    undo(&world);
    assert_eq!(world.read("data/file"), "precious\n");
}

#[test]
fn a_database_and_its_log_go_back_together_or_not_at_all() {
    let world = World::new();
    world.host("echo old | tee dev.db dev.db-wal other");
    let before = state(&world);
    world.in_box("echo box | tee dev.db dev.db-wal other").ok();
    world.write("dev.db-wal", "user");
    let report = undo(&world);
    assert_eq!(
        ["dev.db", "dev.db-wal", "other"].map(|it| world.read(it)),
        ["box\n", "user", "old\n"]
    );
    ["dev.db", "dev.db-wal"]
        .into_iter()
        .for_each(|it| _ = world.write(it, &earlier_version(&report, it)));
    assert_eq!(state(&world), before);
}

#[test]
fn undo_writes_through_no_link_that_has_taken_a_folders_place() {
    let world = World::new();
    world.host("mkdir folder ../outside; echo old >folder/file; echo private >../outside/file");
    world.in_box("rm folder/file").ok();
    world.host("rmdir folder; ln -s ../outside folder");
    let (before, report) = (files(&world), undo(&world));
    assert_eq!((files(&world), world.read("../outside/file")), (before, "private\n".into()));
    assert_eq!(earlier_version(&report, "folder/file"), "old\n");
}
