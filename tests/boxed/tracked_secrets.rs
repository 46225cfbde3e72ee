//! Hidden files that git tracks stay in the box's commits as they are, and out of its sight.

use crate::support::*;

const HIDDEN: [&str; 4] = [".env.test", "secrets/deep/a b", "edited.key", ".npmrc"];

/// The user has edited one of the hidden files, and has one more that git does not track.
fn with_tracked_secrets() -> World {
    let world = World::new();
    for path in HIDDEN {
        world.write(path, &format!("TOKEN={SECRET}\n"));
    }
    world.host("git add -A && git commit -qm secrets && echo MORE=1 >>edited.key");
    world.write(".env", SECRET);
    world
}

#[test]
fn emptying_the_index_and_adding_all_keeps_hidden_files() {
    let world = with_tracked_secrets();
    let (empty, fill) =
        ("git rm -rq --cached .", "echo x >>README.md && git add . && git commit -qm again");
    world.in_box(&format!("{empty} && {fill}")).ok();
    world.in_box(empty).ok();
    world.in_box(fill).ok();
    assert_eq!(world.host("git diff --name-only HEAD~2 HEAD"), "README.md\n");
    assert_eq!(world.host("git status --porcelain"), " M edited.key\n?? .env\n");

    world.in_box("git rm -q --cached .env.test && git commit -qm meant").ok();
    assert_eq!(world.host("git show --name-status --format="), "D\t.env.test\n");
}

#[test]
fn git_stops_where_it_has_no_version_of_a_hidden_file_to_keep() {
    let world = with_tracked_secrets();
    let said = world.in_box("git status -s; git reset -q HEAD~ && git add -A").fails();
    assert!(said.contains("is hidden in the box"), "{said}");

    world.host("git add --intent-to-add .env; echo x >>README.md");
    assert!(world.in_box("git commit -qam all").fails().contains(".env"));
    assert_eq!(world.host("git log --format=%s"), "first\n");
}

#[test]
fn a_tracked_hidden_file_copies_whole_and_git_takes_it_for_unchanged() {
    let world = with_tracked_secrets();
    let copy = "cp -r . /tmp/copy && tar -cf /tmp/all.tar --exclude=.git . && mkdir /tmp/tar
        tar -C /tmp/tar -xf /tmp/all.tar 2>/dev/null
        for f in .env.test secrets/deep/* edited.key .npmrc .env; do
          [ $(stat -c %s \"$f\") = $(cat \"$f\" | wc -c) ] && cmp \"$f\" \"/tmp/copy/$f\" && cmp \"$f\" \"/tmp/tar/$f\" || exit
        done; head -qn1 /tmp/copy/{secrets/deep/a*,README.md}";
    let ran = world.in_box(copy);
    assert!(ran.stderr.lines().all(|line| line.contains("but got no contents")), "{ran:?}");
    assert_eq!(ran.ok(), "# hidden by boxgate\nabout project\n");
    assert_eq!(world.in_box(&format!("grep -rl {SECRET} .; git status -s; git diff")).ok(), "");

    let work = "echo x >>README.md && git stash -q && git stash pop -q && git commit -qam one
        git switch -qc topic HEAD~ && touch new && git add -A && git commit -qm two && git rebase -q main";
    world.in_box(&format!("set -e; {work}")).ok();
    assert_eq!(world.host("git diff --name-only HEAD~2 HEAD"), "README.md\nnew\n");
    assert_eq!(world.host("git status --porcelain"), " M edited.key\n?? .env\n");
}

#[test]
fn an_edit_of_the_same_size_stays_modified_on_the_host() {
    let world = with_tracked_secrets();
    world.write(".env.test", &format!("OTHER={SECRET}\n"));
    assert_eq!(world.in_box("git update-index -q --refresh; git add -u; git status -s").ok(), "");
    assert_eq!(world.host("git diff --name-only"), ".env.test\nedited.key\n");
}

#[test]
fn a_revealed_file_shows_what_git_has_and_not_what_the_user_adds() {
    let world = World::new();
    world.write(".env", "PASSWORD=hunter2\n");
    world.write("secrets/plain", "FIXTURE=1\n");
    world.host("git add -A && git commit -qm fixtures");
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let read = "cat .env secrets/plain";
    assert!(!editor.prompt(&session, read, "").output().contains("hunter2"));
    editor.prompt(&session, "/box-grants reveal", "");
    assert_eq!(editor.prompt(&session, read, "").output(), "PASSWORD=hunter2\nFIXTURE=1\n");

    world.host(&format!("echo TOKEN={SECRET} | tee -a .env secrets/plain"));
    assert_eq!(editor.prompt(&session, read, "").output(), "PASSWORD=hunter2\nFIXTURE=1\n");
    assert_eq!(world.in_box(read).ok(), "PASSWORD=hunter2\nFIXTURE=1\n");
}

#[test]
fn a_blob_of_another_repository_is_never_shown() {
    let world = World::new();
    let other = world.repository("other");
    let blob = world.host_in(&other, "git rev-parse :README.md");
    for path in [".env", ".env.test"] {
        world.write(path, "PORT=3000\n");
    }
    // Beside jj, a tracked hidden file reads as its blob.
    world.host(&format!(
        "git add -A; mkdir .jj; echo {}/.git/objects >.git/objects/info/alternates
         git update-index --cacheinfo 100644,{},.env",
        other.display(),
        blob.trim()
    ));
    assert_eq!(world.host("git cat-file blob :.env"), "about other\n");
    assert_eq!(world.in_box("cat .env .env.test").stdout, "PORT=3000\n");
}
