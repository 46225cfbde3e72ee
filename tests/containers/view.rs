//! How a container gets the filtered view. The view's own tests, in tests/boxed, run on engines too.

use crate::support::*;
use crate::{engine, only_container, status};

#[test]
#[ignore = "needs the engines; run make test-full"]
fn auto_takes_the_filtered_view_on_every_engine() {
    let world = World::new();
    // On Docker the test is another user than the engine, so the helper container mounts the view.
    let (view, kept) = ("filtered", 12);
    let status = status(&world);
    assert!(status.contains(&format!("`{view}` view")), "{status}");

    let report = world.boxgate(&["doctor", "--json"]).json();
    let promises = report["promises"].as_array().unwrap().iter();
    assert_eq!(promises.filter(|row| row["verdict"] == "ok").count(), kept, "{report:#}");
    assert_eq!([&report["backend"], &report["view"]], [engine().backend(), view]);
}

#[test]
#[ignore = "needs the engines; run make test-full"]
fn the_container_has_neither_the_tree_nor_a_capability_nor_a_way_back() {
    let world = World::with_view("filtered");
    let mut shell = Shell::in_box(&world);
    assert_eq!(shell.ok("stat -fc %T .; cat README.md"), "fuseblk\nabout project\n");
    let rights = shell.ok("cat /proc/1/task/*/status | grep -E '^(Cap|Seccomp_)' | sort -u");
    // Each thread has the engine's filter and the box's. The one that starts commands also has the
    // filter that redirects their connections.
    let of_command = shell.ok("grep -E '^(Cap|Seccomp_)' /proc/self/status | sort");
    assert_eq!(rights.replace("Seccomp_filters:\t2\n", ""), of_command);
    assert!(of_command.ends_with("Seccomp_filters:\t3\n"), "{of_command}");
    assert_eq!(rights.matches("\t0000000000000000").count(), 5, "{rights}");
    assert_eq!(shell.ok("ls -A /run/boxgate/hatch"), "");
    assert!(!shell.ok("cat /proc/[0-9]*/cmdline").contains("mount-from"));

    let only = only_container(&world);
    let mounts = engine().docker(&["inspect", "-f", "{{range .Mounts}}{{.Source}} {{end}}", &only]);
    let sources = mounts.ok();
    assert!(sources.contains("/boxes/") && !sources.contains(world.project.to_str().unwrap()));
}

#[test]
#[ignore = "needs the engines; run make test-full"]
fn a_watcher_in_the_container_hears_of_the_hosts_edits() {
    let world = World::with_view("filtered");
    world.write("src/old.js", "first");
    let mut shell = Shell::in_box(&world);
    let watch = "fs.watch('src', (_, name) => console.log(name)); console.log('watching')";
    shell.ok(&format!("cat src/old.js; node -e \"{watch}\" >/tmp/heard &"));
    shell.eventually_prints("cat /tmp/heard", "watching\n");
    world.host("echo second >src/old.js; echo new >src/new.js");
    shell.eventually_prints("sort -u /tmp/heard", "new.js\nold.js\nwatching\n");
    assert_eq!(shell.ok("cat src/*"), "new\nsecond\n");
}
