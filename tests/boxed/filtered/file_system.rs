//! The view keeps up with the host, shares its locks, and ends cleanly.

use std::fs::File;

use super::coherence::{overflow, while_stopped};
use super::world;
use crate::support::*;

const LISTING: &str = "find . -path ./.git -prune -o -type d -printf '%p %m\\n' -o -printf '%p %y %m %s %n %l\\n' | sort; grep -r --exclude-dir=.git . . | sort";

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn edits_on_the_host_show_through_warm_caches() {
    let world = world();
    let mut shell = Shell::in_box(&world);
    for change in [
        "mkdir -p a/b; echo one >a/b/file; echo two >other; ln -s other link",
        "echo owt >other",
        "echo longer >>a/b/file; chmod 755 a/b/file",
        "echo new >a/draft; mv a/draft other",
        "mv a c; ln -sf c link",
        "ln other c/twin; echo both >c/twin",
        "rm -r c/b; echo file >c/b; rm other; mkdir other",
        "git add -A; git commit -qm all; git checkout -q HEAD~",
        "mkdir many; cd many; seq 300 | xargs touch",
    ] {
        // The kernel also remembers what does not exist.
        shell.run("stat a a/b/file c c/b c/twin other link many");
        world.host(change);
        shell.eventually_prints(LISTING, &world.host(&format!("{LISTING}; true")));
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn locks_hold_between_the_box_and_the_host() {
    let world = world();
    let file = File::open(world.write("lock", "")).unwrap();
    let mut shell = Shell::in_box(&world);
    file.lock().unwrap();
    shell.fails("flock -n lock true");
    shell.fails("timeout -s KILL 0.1 flock lock true");
    shell.ok("flock lock touch got &");
    assert!(!world.has("got"));
    file.unlock().unwrap();
    shell.ok("wait; test -e got; exec 3<lock; flock 3");
    assert!(file.try_lock().is_err());
    shell.ok("exec 3<&-");
    eventually("the lock is free", || file.try_lock().ok());
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn programs_sockets_and_large_files_work() {
    let world = world();
    let mut shell = Shell::in_box(&world);
    assert_eq!(shell.ok("cp /bin/echo program; ./program runs"), "runs\n");
    shell.fails("chmod -x program; ./program");
    assert_eq!(shell.ok("mkfifo pipe; echo through >pipe & cat pipe; wait"), "through\n");
    assert_eq!(shell.ok("truncate -s 5G large; echo end >>large; tail -c 4 large"), "end\n");
    assert_eq!(world.host("stat -c %s large"), "5368709124\n");
    assert_eq!(
        shell.ok("head -c 30M /dev/urandom | tee random | cksum"),
        world.host("cksum <random")
    );
    assert_eq!(
        shell.ok("chmod 6755 program; umask 0; touch open; stat -c %a program open"),
        "755\n666\n"
    );
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_host_has_no_mount_and_a_kill_leaves_nothing_waiting() {
    let world = world();
    let marker = world.root.join("waiter").display().to_string();
    let file = File::open(world.write("lock", "")).unwrap();
    file.lock().unwrap();
    let mut shell = Shell::in_box(&world);
    shell.ok(&format!("flock lock echo {marker} & while :; do echo x >busy; rm busy; done &"));
    eventually("it waits for the lock", || processes_with(&marker).pop());
    // By its device number, since the host may have the view of another test's box for a moment.
    let device = shell.ok("grep -m1 fuse.boxgate /proc/self/mountinfo | cut -d' ' -f3");
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(device.contains(':') && !mounts.contains(&format!(" {} ", device.trim())));
    shell.fails("test -e /dev/fuse");

    shell.process.kill().unwrap();
    eventually("the box is gone", || processes_with(&marker).is_empty().then_some(()));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_box_stops_when_the_view_cannot_go_on() {
    let world = world();
    let (mut editor, session) = Editor::in_session(&world, &["--policy", "auto", "shell"]);
    let turn =
        editor.begin_prompt(&session, "touch started; while :; do cat README.md; sleep 0.05; done");
    eventually("the command runs", || world.has("started").then_some(()));
    world.write(".boxgateignore", "keys[.txt\n");
    let ended = editor.finish(&turn, "reject_once");
    assert!(
        ended.response["error"].to_string().contains(".boxgateignore:1"),
        "{:#}",
        ended.response
    );
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn nothing_is_missed_when_the_kernel_drops_events() {
    let world = world();
    let mut shell = Shell::in_box(&world);
    shell.run("cat README.md; stat late");
    while_stopped(&shell.process, || {
        overflow(&world.project);
        world.host("echo late | tee late >>README.md; echo a >.boxgateignore; echo hidden >a");
    });
    assert!(!shell.run("cat a").1.contains("hidden"));
    assert_eq!(shell.ok("cat README.md late"), "about project\nlate\nlate\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn names_that_the_kernel_has_wrong_do_not_wait_behind_a_flood() {
    let world = world();
    world.write("moved/file", "");
    let mut shell = Shell::in_box(&world);
    let watcher = format!(
        r#"$| = 1; open $events, "<&=", $number = syscall {}, 0;
           syscall {}, $number, $here = ".", {}; print "watching\n";
           while (sysread $events, $read, 4096) {{ print "$_\n" for unpack "(x12 L/Z)*", $read }}"#,
        libc::SYS_inotify_init1,
        libc::SYS_inotify_add_watch,
        libc::IN_CREATE | libc::IN_DELETE
    );
    shell.ok(&format!("test -e moved -a ! -e .gitignore; perl -e '{watcher}' >/tmp/heard &"));
    shell.eventually_prints("cat /tmp/heard", "watching\n");

    while_stopped(&shell.process, || {
        world.host("seq -f other-%g 500 | xargs touch; touch .gitignore; mv moved other-name");
    });
    shell.eventually_prints("grep -c ^other- /tmp/heard", "501\n");
    assert_eq!(
        shell.ok("head -n 250 /tmp/heard | grep -v ^other- | uniq"),
        "watching\n.gitignore\nmoved\n"
    );
    shell.ok("test -e .gitignore -a ! -e moved");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_file_shows_its_own_inode_while_the_box_still_holds_the_last_one_that_had_it() {
    let world = world();
    world.host("mkdir old");
    let mut shell = Shell::in_box(&world);
    shell.ok("exec 3<old");
    // ext4 gives a free inode to the next new file.
    world.host("rmdir old; for n in $(seq 100); do mkdir new$n; echo $n >new$n/file; done");
    shell.eventually_prints("cat new*/file | wc -l", "100\n");
    let inodes = "stat -c '%i %n' new* new*/file; find new* -printf '%i %p\\n'";
    assert_eq!(shell.ok(inodes), world.host(inodes));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_box_cannot_fill_boxgates_memory() {
    let world = world();
    world.write(".env", SECRET);
    let mut shell = Shell::in_box(&world);
    shell.ok("for n in $(seq 8); do truncate -s 60M $n.key; truncate -s 0 $n.key; done");
    shell.ok("head -c 1000000 /dev/zero | tr '\\0' '#' >>.git/info/exclude");
    let refused =
        shell.fails("(for n in $(seq 400); do exec {fd}<.git/info/exclude || exit; done)");
    assert!(refused.contains("Too many open files"), "{refused}");
    let status = std::fs::read_to_string(format!("/proc/{}/status", shell.process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() < 300_000, "{peak}");
    shell.eventually_prints("cat README.md", "about project\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn an_edit_of_an_installed_package_spares_the_store_that_it_is_linked_from() {
    let world = world();
    world.host(
        "mkdir -p ../store node_modules/p; cd ../store; echo old | tee a b c d
         chmod 755 *; ln * ../project/node_modules/p",
    );
    let edit = "cd node_modules/p; echo new >>a; echo new >b; truncate -s 1 c; chmod 600 d
                cat a b c; stat -c %a *";
    assert_eq!(world.in_box(edit).ok(), "old\nnew\nnew\no755\n755\n755\n600\n");
    assert_eq!(world.host("cat node_modules/p/a; ls -A node_modules/p"), "old\nnew\na\nb\nc\nd\n");
    assert_eq!(world.host("cd ../store; cat * | uniq; stat -c %a * | uniq"), "old\n755\n");
}
