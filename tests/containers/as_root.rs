//! What takes root to set up. `scripts/test-containers` runs these only where it is root.

use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

#[test]
#[ignore = "needs the engines; run make test-full"]
fn where_the_mounter_may_not_enter_the_box_is_refused_unless_mounts_are_chosen() {
    let world = World::new();
    world.write(".env", SECRET);
    let run = || {
        let mut command = world.command("setpriv");
        command.args(["--bounding-set", "-sys_admin"]).arg(World::binary());
        Ran::of(command.args([
            "run",
            "--",
            "cat .env README.md; grep -c fuse.boxgate /proc/mounts",
        ]))
    };
    let ran = run();
    assert_eq!(ran.stdout, "");
    let refusal = ran.fails();
    assert!(refusal.contains("forbids mounting") && refusal.contains("\"mounts\""), "{refusal}");

    world.settings("workspace.view = \"mounts\"");
    assert_eq!(run().stdout, "about project\n0\n");
}

#[test]
#[ignore = "needs the engines; run make test-full"]
fn root_gets_the_view_on_docker_by_itself() {
    let status = crate::status(&World::on(Engine::Docker, Some(DEBIAN)));
    assert!(status.contains("Back end: docker") && status.contains("`filtered` view"), "{status}");
}

/// Like a Mac's disk in the engine's machine, it has an entry in the kernel for each spelling.
struct Disk(PathBuf);

impl Drop for Disk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
#[ignore = "needs the engines and ntfs-3g; run make test-full"]
fn auto_tries_each_back_end_on_a_disk_that_ignores_case_and_none_shows_a_secret() {
    let mut world = World::new();
    Engine::Docker.offer_to(&mut world);
    let disk = Disk(world.home.join("disk"));
    world.host(
        "cd; mkdir disk; truncate -s 8M ntfs; /usr/sbin/mkntfs -FQq ntfs; lowntfs-3g -o ignore_case ntfs disk",
    );
    world.host_in(&disk.0, &format!("git init -q; echo {SECRET} >.env; test -e .ENV"));
    let refusal = |world: &World, backend| {
        let ran = world.boxgate_in(&disk.0, &["run", "--backend", backend, "cat", ".ENV"]);
        assert_eq!(ran.stdout, "");
        ran.fails()
    };
    world.settings("workspace.view = \"mounts\"");
    let why = refusal(&world, "auto");
    let of = |backend| why.split(backend).nth(1).unwrap_or_default().split(';').next().unwrap();
    assert!(["docker: ", "podman: "].map(of).iter().all(|it| it.contains("letter case")), "{why}");
    assert!(why.contains("no back end works") && why.contains("case-sensitive"), "{why}");

    world.set("PATH", "/usr/bin:/bin");
    assert!(refusal(&world, "bubblewrap").contains("letter case"));
    world.settings("");
    assert!(["bubblewrap", "podman"].iter().all(|it| refusal(&world, it).contains("letter case")));
    assert_eq!(world.in_box("cat README.md").ok(), "about project\n");
    world.settings("workspace.companions.disk = \"~/disk\"");
    assert!(world.in_box("true").fails().contains("disk ignores letter case"));
}

/// boxgate does not count ramfs among the file systems whose changes the kernel reports.
#[test]
#[ignore = "needs the engines; run make test-full"]
fn a_project_on_a_disk_that_is_not_local_gets_the_filtered_view_uncached() {
    let mut world = World::new();
    let disk = Disk(world.home.join("disk"));
    world.host("cd; mkdir disk; mount -t ramfs ramfs disk; git clone -q project disk/project");
    world.project = disk.0.join("project");
    let mut shell = Shell::in_box(&world);
    assert_eq!(shell.ok("stat -fc %T .; cat README.md; ! test -e new"), "fuseblk\nabout project\n");
    world.host(&format!("echo changed >README.md; echo new >new; echo {SECRET} >.env"));
    assert_eq!(shell.run("cat README.md new .env 2>/dev/null").1, "changed\nnew\n");
}
