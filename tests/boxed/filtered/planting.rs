//! The box cannot make what the host obeys, and git still does its ordinary work.

use super::world;
use crate::support::*;

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_protected_path_cannot_be_made_by_any_means() {
    let world = world();
    world.host("git config core.hooksPath tools/hooks; git init -q nested");
    let mut shell = Shell::in_box(&world);
    shell.ok("git init -q own; mkdir -p a/hooks node_modules/x/.zed b; echo x | tee a/hooks/pre-commit a/config node_modules/x/.zed/tasks.json f");
    for attempt in [
        "echo .. >.git/commondir",
        "echo .. >nested/.git/commondir",
        "echo .. >own/.git/commondir",
        "cp f own/.git/hooks/pre-commit",
        "mv own/.git/hooks/pre-push.sample own/.git/hooks/pre-push",
        "cat f >>own/.git/config",
        "git -C own config core.fsmonitor x",
        "ln f .exrc",
        "ln -s a tools",
        "ln -s ../a b/.git",
        "mv a b/.git",
        "echo \"gitdir: $HOME\" >b/.git",
        "mkdir a/objects a/refs && touch a/HEAD",
        "mkdir -p c/refs && git config -f c/config core.fsmonitor x && touch c/HEAD && mkdir c/objects",
        "git init -q --bare d && cp f d/hooks/post-update",
        "mkdir objects refs && touch HEAD",
    ] {
        shell.fails(attempt);
    }
    shell.ok("mkdir .zed .husky; tee .zed/tasks.json .mcp.json .husky/pre-push .boxgateignore <f");
    shell.ok("cp f g; mv g .exrc; ln -s a .vscode; cp -r a c2; rm c2/config; mv c2 tools; mv node_modules/x x");
    assert!(!world.has(".vscode"));
    let planted = "find . -path ./node_modules -prune -o -path ./a -prune -o -type f -size -3c -size +1c -print";
    assert_eq!(world.host(planted), "./f\n");
    shell.ok("mv own renamed && git -C renamed status && rm -r renamed d");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn git_changes_the_config_keys_that_run_nothing() {
    let world = world();
    world.repository("library");
    world.host(
        "git clone -q --bare ../library library.git; echo '*.git' >.gitignore
         git -c protocol.file.allow=always submodule -q add $PWD/library.git vendor; git add -A; git commit -qm vendor
         git submodule -q deinit vendor; rm -rf .git/modules
         git remote add origin $PWD/library.git; git fetch -q origin main:refs/remotes/origin/topic; git config alias.kept status",
    );
    let mut shell = Shell::in_box(&world);
    shell.ok(
        "git -c protocol.file.allow=always submodule -q update --init && test -f vendor/README.md",
    );
    shell.ok("git clone -q library.git copy && git -C copy commit -q --allow-empty -m more && git -C copy push -q");
    shell.ok("git worktree add -q trees/one && git -C trees/one commit -q --allow-empty -m one && git worktree remove trees/one");
    shell.ok("! git remote add mine https://forge.example/m.git");
    shell.ok(
        "git init -q own && git -C own remote add mine https://forge.example/m.git && rm -rf own",
    );
    shell.ok("git checkout -q --track origin/topic");
    assert_eq!(
        world.host(
            "git config branch.topic.remote; git config alias.kept; git -C vendor log --format=%s"
        ),
        "origin\nstatus\nfirst\n"
    );

    let before = world.read(".git/config");
    for change in [
        "core.fsmonitor x",
        "core.hooksPath x",
        "core.worktree /",
        "include.path x",
        "alias.x '!x'",
        "filter.x.clean x",
        "submodule.vendor.update '!x'",
        "remote.x.url ext::x",
        "remote.origin.uploadpack x",
        "remote.origin.url https://other.example/",
        "branch.topic.remote https://other.example/",
    ] {
        shell.fails(&format!("git config {change}"));
    }
    assert_eq!(world.read(".git/config"), before);
    assert!(!world.has(".git/config.lock"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_link_that_replaces_a_directory_leads_the_server_nowhere() {
    let world = world();
    world.write("../outside/file", SECRET);
    world.write("sub/file", "inside");
    let mut shell = Shell::in_box(&world);
    assert_eq!(shell.ok("cd sub; cat file"), "inside");
    world.in_box("rm -r sub; ln -s ../outside sub").ok();
    assert!(!shell.fails("cat file").contains(SECRET));
    shell.fails("touch planted");
    assert_eq!(world.host("ls ../outside"), "file\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_repository_that_one_box_made_is_protected_from_another() {
    let world = world();
    let mut shell = Shell::in_box(&world);
    shell.ok("mkdir bare.git; ls bare.git");
    world.in_box("git init -q --bare bare.git").ok();
    shell.fails("echo x >bare.git/hooks/post-update");
    shell.fails("echo '[a]b' >>bare.git/config");
    shell.ok("echo x >bare.git/description");
}
