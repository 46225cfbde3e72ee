//! Git works in the box, and the box cannot change what git obeys on the host.

use crate::support::*;
use crate::workspace::with_restricted_bubblewrap;

const COMMIT: &str = "echo more >>README.md && git add -A && git commit -qm boxed";

#[test]
fn the_project_gains_no_placeholder_even_after_a_kill() {
    let world = World::new();
    [".env", "secrets/key", ".vscode/tasks.json"]
        .into_iter()
        .for_each(|path| drop(world.write(path, SECRET)));
    let state = || {
        world.host("git status --porcelain --ignored -uall; find . -path ./.git -prune -o -printf '%p %s\\n' | sort; ls .git")
    };
    let before = state();
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    assert_eq!(
        editor.prompt(&session, "cat .env README.md", "allow_once").output(),
        "about project\n"
    );
    assert_eq!(state(), before);
    editor.kill();
    assert_eq!(state(), before);
}

#[test]
fn a_commit_never_records_a_decoy() {
    for world in [World::new(), with_restricted_bubblewrap()] {
        world.write(".npmrc", &format!("save-exact=true\n//corp.example/:_authToken={SECRET}\n"));
        ["deploy/a b.pem", "secrets/deep/token"]
            .into_iter()
            .for_each(|path| drop(world.write(path, SECRET)));
        world.script("secrets/run.sh", SECRET);
        world.write(".gitattributes", "*.pem filter=other\n");
        world.host("ln -s deep/token secrets/link && git add -A && git commit -qm secrets");
        [".env", "secrets/untracked"].into_iter().for_each(|path| drop(world.write(path, SECRET)));

        world.in_box(COMMIT).ok();
        world.in_box("echo again >>README.md && git commit -qam again").ok();
        assert_eq!(world.host("git diff --name-only HEAD~2"), "README.md\n");
        assert_eq!(world.host("git status --porcelain"), "?? .env\n?? secrets/untracked\n");
        world.in_box("git add -f .env").fails();
    }
}

#[test]
fn branches_and_stashes_work_with_the_users_name_and_ignores() {
    let world = World::new();
    world.write("../.config/git/ignore", "*.scratch\n");
    [".env", ".npmrc"].into_iter().for_each(|path| drop(world.write(path, &format!("{SECRET}\n"))));
    world.host("git add .npmrc && git commit -qm npmrc && git config --global commit.gpgsign true && git config commit.gpgsign true");
    let line = format!(
        "git switch -qc secrets/topic && touch a.scratch && {COMMIT} && echo x >>README.md && git stash -q && git stash pop -q && git status -s"
    );
    assert_eq!(world.in_box(&line).ok(), " M README.md\n");
    assert_eq!(
        world.in_box("git log -1 --format=%an%d --name-only").ok(),
        "Test (HEAD -> secrets/topic)\n\nREADME.md\n"
    );
}

fn check_hooks_and_config(world: &World, work_tree: &std::path::Path) {
    let before =
        world.host_in(work_tree, "git config --list --local; ls $(git rev-parse --git-path hooks)");
    world.in_box_at(work_tree, COMMIT).ok();
    let attempts = "h=$(git rev-parse --git-path hooks); touch $h/planted; mv $h $h.old && mkdir $h && touch $h/planted
        git config core.fsmonitor planted; echo '[a]b' >>$(git rev-parse --git-path config)
        test -f .git && echo 'gitdir: /planted' >.git; mv .git moved; true";
    world.in_box_at(work_tree, attempts).ok();
    assert_eq!(
        world.host_in(work_tree, "git config --list --local; ls $(git rev-parse --git-path hooks)"),
        before
    );
    assert_eq!(world.host_in(work_tree, "git log -1 --format=%s"), "boxed\n");
}

#[test]
fn hooks_and_config_cannot_be_changed_or_swapped() {
    for world in [World::new(), with_restricted_bubblewrap()] {
        check_hooks_and_config(&world, &world.project);
    }
}

#[test]
fn a_linked_worktree_works_whatever_its_name() {
    let world = World::new();
    for name in ["a", "project-feature", "z"] {
        world.host(&format!("git worktree add -q ../{name}"));
        let (folder, line) = (world.home.join(name), "git status -sb");
        assert_eq!(world.in_box_at(&folder, line).ok(), world.host_in(&folder, line));
    }
}

#[test]
fn a_linked_worktree_commits_and_sees_no_other() {
    let world = World::new();
    world.host("git worktree add -q ../linked");
    let linked = world.home.join("linked");
    world.write(linked.join(".env"), SECRET);
    check_hooks_and_config(&world, &linked);
    assert_eq!(world.host_in(&linked, "git ls-files"), "README.md\n");
    assert_eq!(
        world
            .in_box_at(
                &linked,
                "ls -A ../project; echo x >../project/.git/worktrees/linked/commondir"
            )
            .stdout,
        ".git\n"
    );
    assert_eq!(world.read(".git/worktrees/linked/commondir"), "../..\n");
}

#[test]
fn a_project_in_var_tmp_has_the_same_path_as_outside() {
    let (world, project) = (World::new(), tempfile::tempdir_in("/var/tmp").unwrap());
    world.host_in(project.path(), "git init -q");
    let line = "git rev-parse --show-toplevel";
    assert_eq!(world.in_box_at(project.path(), line).ok(), world.host_in(project.path(), line));
}

#[test]
fn a_worktree_beside_the_project_is_refused_with_a_hint() {
    let world = World::new();
    assert!(
        world
            .in_box("git worktree add ../second")
            .fails()
            .contains("hint: the box cannot write beside")
    );
    world.in_box("touch ../beside").fails();
    world.in_box("touch /tmp/scratch inside").ok();
    assert_eq!(world.host("git worktree list | wc -l"), "1\n");
}

#[test]
fn a_submodule_commits_as_the_workspace_and_inside_its_parent() {
    let world = World::new();
    world.repository("library");
    world.host("git -c protocol.file.allow=always submodule -q add ../library vendor/hooks && git commit -qm submodule");
    check_hooks_and_config(&world, &world.project.join("vendor/hooks"));
    world.in_box(&format!("cd vendor/hooks && {COMMIT}")).ok();
    world.in_box("touch .git/modules/vendor/hooks/hooks/planted || echo x >>.git/modules/vendor/hooks/config || echo x >vendor/hooks/.git").fails();
    world.in_box("cd vendor/hooks; rm .git; mkdir g; echo 'gitdir: g' >.git").fails();
}

#[test]
fn hooks_that_are_missing_or_linked_cannot_be_planted() {
    for change in [
        "rm -r .git/hooks",
        "mv .git/hooks scripts && ln -s ../scripts .git/hooks",
        "git config core.hooksPath tools/hooks",
    ] {
        let world = World::new();
        world.host(change);
        world.in_box("rm .git/hooks; mkdir -p .git/hooks; touch $(git rev-parse --git-path hooks)/planted; touch fine").ok();
        assert_eq!(world.host("find . -name planted -o -name fine"), "./fine\n", "{change}");
    }
}

#[test]
fn a_protected_link_is_refused_where_nothing_can_pin_it() {
    let world = with_restricted_bubblewrap();
    world.host("mv .git/hooks scripts && ln -s ../scripts .git/hooks");
    assert!(world.in_box("true").fails().contains("core.hooksPath"));
}

#[test]
fn what_hooks_and_config_point_at_is_read_only() {
    let world = World::new();
    let protected = [".husky/pre-commit", ".husky/_/h", "scripts/pre-push", "team.gitconfig"];
    protected
        .iter()
        .chain(&["scripts/other"])
        .for_each(|path| drop(world.write(path, "# before\n")));
    world.host("git config core.hooksPath .husky/_; git config include.path ../team.gitconfig; ln -s ../../scripts/pre-push .git/hooks/pre-push");
    world
        .in_box(&format!(
            "for f in {} scripts/other; do echo '# after' >$f; done; mv scripts x; true",
            protected.join(" ")
        ))
        .ok();
    // Under the filtered view `mv` works, and what it leaves in `x` is no hook.
    let changed =
        if world.is_filtered() { "./x/other\n./x/pre-push\n" } else { "./scripts/other\n" };
    assert_eq!(world.host("grep -rl '# after' . | sort"), changed);
    assert_eq!(world.read(".git/hooks/pre-push"), "# before\n");
}

#[test]
fn a_token_in_gits_config_is_not_in_the_box() {
    let world = World::new();
    world.host(&format!("git remote add origin https://me:{SECRET}@forge.example/r.git; git config http.extraHeader 'Authorization: {SECRET}'; git config --global github.token {SECRET}"));
    assert_eq!(world.in_box(&format!("git remote get-url origin; git config --list | grep {SECRET}; grep -r {SECRET} .git /etc/gitconfig")).stdout, "https://forge.example/r.git\n");
}

#[test]
fn a_password_of_a_cloned_package_is_not_in_the_box() {
    let world = World::new();
    for (package, login) in [("private", &*format!("me:{SECRET}@")), ("public", "")] {
        let url = format!("https://{login}forge.example/{package}.git");
        let folder = format!("node_modules/@scope/{package}");
        world.host(&format!("git init -q {folder}; git -C {folder} remote add origin {url}"));
    }
    let read = world.in_box("grep -h url node_modules/*/*/.git/config").ok();
    assert!(
        !read.contains(SECRET) && read.contains("/private.git") && read.contains("/public.git")
    );
}

/// What is said of a planted file. Mounts can only move it aside afterwards.
fn undone<'a>(world: &World, aside: &'a str) -> &'a str {
    if world.is_filtered() { "Read-only file system" } else { aside }
}

#[test]
fn a_forged_pointer_mounts_no_other_repository() {
    let world = World::new();
    let (other, loose) =
        (world.repository("other"), world.write("../loose/file", "").with_file_name(""));
    let look = format!("cat {}/.git/HEAD 2>/dev/null; echo looked", other.display());
    let point = format!("echo 'gitdir: {}/.git' >.git", other.display());
    assert_eq!(world.in_box_at(&loose, &point).code == 0, !world.is_filtered());
    world.host_in(&loose, &point);
    let ran = world.in_box_at(&loose, &look);
    assert!(ran.stdout == "looked\n" && ran.stderr.contains("does not point back"), "{ran:?}");

    let ran = world.in_box(&format!("echo {}/.git >.git/commondir", other.display()));
    assert!(
        ran.stderr.contains(undone(&world, "commondir.planted")) && !world.has(".git/commondir"),
        "{ran:?}"
    );
    assert_eq!(world.in_box(&look).ok(), "looked\n");
}

#[test]
fn a_repository_that_the_box_made_runs_nothing_on_the_host() {
    let world = World::new();
    let config = format!("git config core.fsmonitor 'touch {}/ran'", world.root.display());
    let make =
        "git init -q nested && cd nested && mkdir secrets && touch secrets/a.rs && git add .";
    assert_eq!(world.in_box(&format!("{make} && {config}")).code == 0, !world.is_filtered());
    assert_eq!(world.in_box("ls nested/secrets").ok(), "a.rs\n");
    assert!(!world.root.join("ran").exists());
}

#[test]
fn what_mounts_make_impossible_comes_with_a_hint() {
    let world = World::with_view("mounts");
    assert!(
        world
            .in_box("git remote add origin https://forge.example/r.git")
            .fails()
            .contains("hint: git's config is read-only")
    );
}

#[test]
fn a_forged_git_directory_lifts_no_rule() {
    let world = World::new();
    world.write(".boxgateignore", "private/\n");
    world.write("private/key", SECRET);
    world.host("git worktree add -q ../linked");
    world.in_box("mkdir s .git/g; echo 'gitdir: ../.git/g' >s/.git; ln -s ../../private .git/g/config; touch .git/worktrees/HEAD").ok();
    assert_eq!(
        world.in_box("cat private/key README.md; echo x >.git/worktrees/linked/commondir").stdout,
        "about project\n"
    );
    assert_eq!(world.read(".git/worktrees/linked/commondir"), "../..\n");

    let ran = world.in_box("cp -r .git/{objects,refs,HEAD} .; rm .git/HEAD");
    assert!(ran.stderr.contains(undone(&world, "HEAD.planted")) && !world.has("HEAD"), "{ran:?}");
}

#[test]
fn a_work_tree_becomes_no_git_directory_whichever_name_comes_last() {
    let (head, refs, common) = ("cp .git/HEAD .", "mkdir objects refs", "echo .git >commondir");
    for (first, last) in [(head, refs), (refs, head), (head, common), (common, head)] {
        let world = World::new();
        let ran = world.in_box(&format!("{first}; sleep 0.3; {last}"));
        let is_git_directory = world.has("HEAD") && (world.has("refs") || world.has("commondir"));
        assert!(!is_git_directory, "{first}, then {last}: {ran:?}");
        assert!(ran.stderr.contains(undone(&world, "HEAD.planted")), "{ran:?}");
    }
}

#[test]
fn a_config_that_is_not_utf8_still_protects_and_its_backup_is_hidden() {
    let world = World::new();
    world.host(&format!("git config user.name $'\\xe9'; git config core.hooksPath tools; git config x.token {SECRET}; cp .git/config .git/config~"));
    assert_eq!(
        world.in_box("git config core.hooksPath; cat .git/config~; touch tools/planted").stdout,
        "tools\n"
    );
    assert!(!world.has("tools/planted"));
}

#[test]
fn a_subfolder_made_into_a_work_tree_keeps_the_projects_rules() {
    let world = World::new();
    world.settings("[workspace]\nhide = [\"backend/prod.yml\"]");
    world.write(".boxgate/project.toml", "[commands]\ndeny = [\"git push\"]");
    [("backend/prod.yml", SECRET), ("backend/dev.yml", "visible")]
        .into_iter()
        .for_each(|(path, text)| drop(world.write(path, text)));
    let backend = world.project.join("backend");
    world.in_box_at(&backend, "mkdir .git").ok();
    assert_eq!(world.in_box_at(&backend, "cat *.yml").ok(), "visible");
    assert_eq!(
        world.boxgate_in(&backend, &["explain", "--json", "--command", "git push"]).json()["decision"],
        "deny"
    );
}

#[test]
fn an_unfinished_rebase_runs_no_program_of_the_box_on_the_host() {
    let world = World::new();
    world.host("git commit -q --allow-empty -m second");
    let stop = |more: &str| {
        let editor = format!("printf 'break\\n{more}' >");
        world.in_box(&format!("GIT_SEQUENCE_EDITOR=\"{editor}\" git rebase -qi HEAD~"))
    };
    let told = stop("exec touch ran\\n").stderr;
    let aside =
        if world.is_filtered() { "todo` were not applied" } else { "git-rebase-todo.planted-" };
    assert!(told.contains(aside), "{told}");
    world.host("git rebase --continue || git rebase --abort");
    assert!(!world.has("ran"));

    assert!(!stop("").stderr.contains(aside));
    world.host("git rebase --continue");
}

#[test]
fn the_box_cannot_define_a_remote_the_old_way() {
    let world = World::new();
    for folder in [".git/remotes", ".git/branches"] {
        world.in_box(&format!(
            "mkdir -p {folder}; echo https://example.invalid/ >{folder}/up; touch ran"
        ));
        assert!(world.has("ran") && !world.has(format!("{folder}/up")), "{folder}");
    }
}
