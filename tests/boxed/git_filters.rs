//! Git's filters run only on the host, and the box's git never goes on without one.

use crate::support::*;

const ROT13: &str = "tr a-z n-za-m";

fn define(world: &World, name: &str, scope: &str) {
    world.host(&format!(
        "for job in clean smudge; do git config {scope} filter.{name}.$job '{ROT13}'; done"
    ));
}

#[test]
fn git_keeps_an_unchanged_file_and_stops_at_a_changed_one_whose_filter_is_missing() {
    for (scope, attributes) in [
        ("--local", ".gitattributes"),
        ("--global", "../.config/git/attributes"),
        ("--file .git/more", ".git/info/attributes"),
    ] {
        let world = World::new();
        world.write(attributes, "*.txt filter=rot\n");
        world.write("a.txt", "plain\n");
        define(&world, "rot", scope);
        // A file as recent as the index is one that git reads again.
        world.host(
            "git config include.path more; touch -d '+1 hour' a.txt; git add -A; git commit -qm a",
        );

        world.in_box("echo x >>README.md && git commit -qam docs").ok();
        assert_eq!(world.host("git show --name-only --format="), "README.md\n", "{scope}");
        for line in ["echo other >a.txt; git commit -qam a", "echo new >b.txt; git add b.txt"] {
            assert!(world.in_box(line).fails().contains("needs git's filter 'rot'"), "{scope}");
        }
        assert_eq!(world.host("git cat-file blob :a.txt; git ls-files '*.txt'"), "cynva\na.txt\n");
    }
}

#[test]
fn lfs_still_runs_in_the_box() {
    let mut world = World::new();
    world.script("../bin/git-lfs", &format!("#!/bin/sh\n{ROT13}"));
    world.put_on_path(&world.home.join("bin"));
    world.write(".gitattributes", "*.bin filter=lfs\n");
    world.host("for job in clean smudge; do git config --global filter.lfs.$job \"git-lfs $job -- %f\"; done");
    let line = "echo plain >a.bin; git add a.bin; rm a.bin; git checkout -q a.bin; cat a.bin; git cat-file blob :a.bin";
    assert_eq!(world.in_box(line).ok(), "plain\ncynva\n");
    assert_eq!(world.host(line), "plain\ncynva\n");
}

#[test]
fn what_a_filter_encrypts_is_hidden_whatever_the_box_does_to_the_attributes() {
    let world = World::new();
    define(&world, "sops", "--local");
    world.write(
        ".gitattributes",
        "\u{feff}conf/** filter=sops\r\nconf/*.md !filter\r\nlocal.yml private",
    );
    world.write(".git/info/attributes", "[attr]private filter=sops\n");
    for path in ["conf/prod.yml", "conf/notes.md", "local.yml"] {
        world.write(path, SECRET);
    }
    world.host("git add -A; git commit -qm conf; touch conf/prod.yml");
    let read = format!("grep -rl {SECRET} .");
    let uncover = ": >.gitattributes; rm .gitattributes; : >.git/info/attributes; mv .git/info .git/old
        echo '* -filter' >conf/.gitattributes; git commit -qam docs --allow-empty; git init -q conf";
    assert_eq!(world.in_box(&format!("{uncover}; {read}")).ok(), "./conf/notes.md\n");
    assert_eq!(world.host("git show --name-only --format= -- conf local.yml"), "");
    assert!(world.read(".gitattributes").contains("filter=sops"));
    assert_eq!(world.in_box(&read).ok(), "./conf/notes.md\n");
    assert_eq!(world.in_box_at(&world.project.join("conf"), &read).ok(), "./notes.md\n");
    assert!(world.boxgate(&["explain", "conf/prod.yml"]).ok().contains(".gitattributes:1"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_file_is_hidden_from_the_moment_that_it_is_to_be_encrypted() {
    let world = World::with_view("filtered");
    world.write(".gitattributes", "*.yml filter=crypt\n");
    world.write("unvisited/.gitattributes", "");
    let mut shell = Shell::in_box(&world);
    shell.ok("cat README.md");
    define(&world, "crypt", "--local");
    let read = format!("grep -rls {SECRET} .; true");
    world.host(&format!("echo {SECRET} | tee new.yml plain"));
    assert_eq!(shell.ok("cat plain; cat new.yml 2>/dev/null; true"), format!("{SECRET}\n"));
    world.host(&format!(
        "echo 'a filter=crypt' >>unvisited/.gitattributes; echo {SECRET} >unvisited/a"
    ));
    assert_eq!(shell.ok(&read), "./plain\n");
}
