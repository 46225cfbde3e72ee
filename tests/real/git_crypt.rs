//! An unlocked git-crypt repository.

use crate::support::*;

#[test]
#[ignore = "needs git-crypt, Python and /dev/fuse; run scripts/test-full"]
fn an_encrypted_file_is_hidden_and_unchanged_in_the_boxs_commits() {
    for view in ["filtered", "mounts"] {
        let world = World::with_view(view);
        world.write(".gitattributes", "conf/*.yml filter=git-crypt diff=git-crypt\n");
        for path in ["conf/prod.yml", "conf/notes.txt"] {
            world.write(path, &format!("token: {SECRET}\n"));
        }
        world.host("git-crypt init && git add -A && git commit -qm conf && touch conf/prod.yml");

        let read = format!("grep -rl {SECRET} .; git status -s");
        assert_eq!(world.in_box(&read).ok(), "./conf/notes.txt\n", "{view}");
        let copy = "python3 -c 'import shutil; shutil.copytree(\"conf\", \"/tmp/c\")' && diff -r conf /tmp/c";
        world.in_box(copy).ok();
        let commit =
            "echo x >>README.md && git stash -q && git stash pop -q && git commit -qam docs";
        world.in_box(commit).ok();
        let said = world.in_box("echo a: b >conf/new.yml && git add conf/new.yml").fails();
        assert!(said.contains("needs git's filter 'git-crypt'"), "{said}");
        assert_eq!(world.host("git show --name-only --format="), "README.md\n");
        assert_eq!(world.host("git status -s"), "?? conf/new.yml\n");
    }
}
