//! A fork hides what a box in the project would, in every folder, and as the rules change.

use super::*;

const FORKS: &str = "~/.local/share/boxgate/forks";

#[test]
fn dependency_and_build_folders_get_stand_ins_too() {
    let world = world();
    world.write("build/.env", &format!("PORT=2\nAPI_KEY={SECRET}\n"));
    world.host(&format!(
        "printf 'deps\nbuild\n' >>.gitignore
         for it in deps/lib node_modules/lib; do
             git init -q $it; git -C $it remote add origin https://me:{SECRET}@example.invalid/a
             echo {SECRET} | tee $it/.git/credentials >$it/.git/config.bak
         done"
    ));
    let look = "cat build/.env; git -C deps/lib remote -v";
    let seen = in_fork(&world, look).ok();
    assert_eq!(seen, world.in_box(look).ok());
    assert!(seen.starts_with("PORT=2") && seen.contains("example.invalid"), "{seen}");
    let remote = in_fork(&world, "find . >/dev/null; git -C node_modules/lib remote -v").ok();
    assert!(remote.contains("example.invalid"), "{remote}");
    assert_eq!(world.host(&format!("grep -rls {SECRET} {FORKS}; true")), "");

    world.write("build/.env", "PORT=3\n");
    assert_eq!(in_fork(&world, "cat build/.env").ok(), "PORT=3\n");
    world.settings("[workspace]\nreveal = ['build/.env']");
    assert!(in_fork(&world, "true").stderr.contains("`build/.env` is no longer hidden"));
    world.boxgate(&["fork", "discard"]).ok();
}

#[test]
fn a_new_rule_hides_what_the_fork_has_wherever_the_hosts_file_is_by_now() {
    for host in ["true", "rm -r notes dist/notes dist/deep/notes"] {
        let world = world();
        world.host(&format!(
            "echo dist >>.gitignore
             for it in . dist dist/deep; do mkdir -p $it/notes; echo {SECRET} >$it/notes/a; echo plain >$it/plain; done"
        ));
        assert!(in_fork(&world, "cat notes/a dist/notes/a").ok().contains(SECRET));
        world.host(&format!("{host}; echo notes >.boxgateignore"));
        let found = in_fork(
            &world,
            &format!("grep -rl {SECRET} . || true; cat plain dist/plain dist/deep/plain"),
        );
        assert_eq!(found.ok(), "plain\nplain\nplain\n", "{host}");
        world.boxgate(&["fork", "discard"]).ok();
    }
}

#[test]
fn the_boxs_changes_to_newly_hidden_paths_are_kept_out_of_its_reach() {
    let world = world();
    world.host(&format!(
        "echo dist >>.gitignore; mkdir -p dist/notes; echo {SECRET} | tee notes >dist/notes/a"
    ));
    in_fork(&world, "echo appended >>notes; echo report >dist/notes/new; echo plain >dist/b").ok();
    world.write(".boxgateignore", "notes\n");
    let ran = in_fork(&world, &format!("grep -rl {SECRET} . || true; cat dist/b; rm dist/b"));
    assert!(ran.stderr.contains("`notes` is now hidden"), "{}", ran.stderr);
    assert!(ran.stderr.contains("`dist/notes` is now hidden"), "{}", ran.stderr);
    assert_eq!(ran.ok(), "plain\n");
    let kept = world.host(&format!("grep -rhx -e appended -e report {FORKS}/*/f/hidden | sort"));
    assert_eq!(kept, "appended\nreport\n");
    assert!(world.boxgate(&["fork", "discard"]).fails().contains("now hidden"));
    apply(&world).ok();
    assert_eq!(world.host("cat notes"), format!("{SECRET}\n"));
}

#[test]
fn no_stand_in_is_written_through_a_link() {
    let world = world();
    world.host("mv .git/info ../info; ln -s \"$PWD/../info\" .git/info");
    let before = world.host("ls ../info; cat ../info/*");
    assert!(in_fork(&world, "true").fails().contains(".git/info is no folder"));
    assert_eq!(world.host("ls ../info; cat ../info/*"), before);
}

#[test]
fn a_name_like_an_editors_draft_costs_no_tracked_file_and_is_no_removal() {
    let world = world();
    world.host("echo one >kept.tmp; git add kept.tmp; git commit -qm kept; echo new >new.tmp");
    let ran = in_fork(&world, "cat kept.tmp; test ! -e new.tmp; echo own >own.tmp");
    assert!(ran.stderr.contains("did not get `new.tmp`"), "{}", ran.stderr);
    assert_eq!(ran.ok(), "one\n");
    apply(&world).ok();
    world.host("echo two >kept.tmp; touch own.tmp");
    world.boxgate(&["fork", "update"]).ok();
    assert_eq!(in_fork(&world, "cat kept.tmp own.tmp").ok(), "two\nown\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn undo_brings_back_nothing_that_has_been_hidden_since() {
    let world = world();
    world.host(&format!(
        "echo dist >>.gitignore; mkdir dist; echo {SECRET} | tee notes >dist/notes; echo plain | tee plain >dist/plain"
    ));
    in_fork(&world, "rm -r dist notes plain").ok();
    world.write(".boxgateignore", "notes\n");
    in_fork(&world, "true").ok();
    world.boxgate(&["undo", "--fork", "f", "--yes"]).ok();
    let look = format!("grep -rl {SECRET} . || true; cat plain dist/plain");
    assert_eq!(in_fork(&world, &look).ok(), "plain\nplain\n");
}

#[test]
fn hiding_and_revealing_folders_is_no_work_of_the_forks() {
    let world = world();
    world.write("notes/a", "note\n");
    world.write(".boxgateignore", "");
    in_fork(&world, "cat notes/a").ok();
    world.write(".boxgateignore", "notes\nnode_modules\n");
    assert_eq!(in_fork(&world, "find notes node_modules -type f; cat untracked").ok(), "new\n");
    world.boxgate(&["fork", "update"]).ok();
    world.write(".boxgateignore", "");
    assert_eq!(in_fork(&world, "cat notes/a").ok(), "note\n");
    assert_eq!(listed(&world)[0]["files"], serde_json::json!([]));
}

#[test]
fn the_boxs_own_output_outlasts_changes_to_other_rules_and_secrets() {
    let world = world();
    world.host("echo dist >>.gitignore; echo '*.dat' >.boxgateignore; mkdir dist; cp .env dist");
    in_fork(&world, "echo own | tee dist/a.dat >dist/own.key; rm dist/.env").ok();
    world.host("echo A=1 >>.env; echo host >dist/own.key");
    in_fork(&world, "true").ok();
    world.host("echo other >>.boxgateignore");
    assert_eq!(in_fork(&world, "test ! -e dist/.env; cat dist/*").ok(), "own\nown\n");
}
