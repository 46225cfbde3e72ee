//! The box edits files with a secret's name. Only the filtered view allows that.

use super::{all_paths, value_of, with_ordinary_files};
use crate::support::*;

fn filtered(mut world: World) -> World {
    world.use_view("filtered");
    world
}

fn with_secret_file() -> (World, String) {
    let (world, real) =
        (filtered(World::new()), format!("# Ours.\nPORT=3000\nAPI_KEY={SECRET} # live\n"));
    world.write(".env", &real);
    world.host("chmod 600 .env; echo .env >.gitignore");
    (world, real)
}

fn in_session(world: &World) -> (Editor, String) {
    Editor::in_session(world, &["shell", "--policy", "auto"])
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn ordinary_files_are_edited_moved_and_committed_as_outside() {
    let all = all_paths();
    let work = [
        format!("for f in {all}; do echo >>$f; done; git commit -qam appended"),
        format!("sed -i '1s/^/ /' {all}; git stash -q; git stash pop -q"),
        format!("cat {all}; git commit -qam edited; git switch -q --detach HEAD~2; git switch -q main"),
        "tar -cf .git/t tests; tar -xf .git/t; git status -s".to_owned(),
        "git mv tests/keys tests/moved; git rm -qr tests/secrets chart".to_owned(),
        "cat tests/moved/*; git commit -qm moved; git status -s; git rev-parse HEAD^{tree}; ls tests".to_owned(),
    ];
    let (inside, outside) = (filtered(with_ordinary_files()), with_ordinary_files());
    for line in work.map(|line| format!("set -e; {line}")) {
        let ran = inside.in_box(&line);
        assert_eq!(ran.stderr, "", "{line}");
        assert_eq!(ran.ok(), outside.host(&line), "{line}");
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn an_open_ordinary_file_never_gives_what_the_user_adds() {
    let world = filtered(with_ordinary_files());
    let mut shell = Shell::in_box(&world);
    assert!(shell.ok("exec 3<.env.production; cat .env.production").contains("# For the bundle"));
    world.host(&format!("echo KEY={SECRET} >>.env.production"));
    let read = shell.run("cat <&3; cat .env.production").1;
    assert!(read.contains("\nKEY=") && !read.contains(SECRET), "{read}");

    world.host("git restore .env.production");
    assert_eq!(shell.ok("echo A=b >>.env.production; git status -s"), " M .env.production\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn what_a_box_wrote_stays_its_own_until_the_host_changes_it() {
    let world = filtered(World::new());
    world.write(".env.example", "# Fill in.\nDB_PASSWORD=\n");
    world.in_box("cp .env.example .env; echo made in the box >dev.key").ok();
    world.in_box("sed -i s/=$/=chosen/ .env; echo NAME=x >>.env").ok();
    let expected = "# Fill in.\nDB_PASSWORD=chosen\nNAME=x\nmade in the box\n";
    assert_eq!(world.in_box("cat .env dev.key").ok(), expected);
    assert_eq!(world.host("cat .env dev.key"), expected);

    world.host(&format!("echo KEY={SECRET} | tee -a .env dev.key"));
    let read = world.in_box("cat .env dev.key").ok();
    assert!(read.contains("KEY=") && !read.contains(SECRET) && !read.contains("made"), "{read}");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn an_added_variable_is_held_and_merged_however_it_is_saved() {
    for (save, is_tracked) in [
        ("echo GREETING=hello >>.env", false),
        ("echo GREETING=hello >>.env", true),
        ("sed -i '$aGREETING=hello' .env", false),
        ("(cat .env; echo GREETING=hello) >.env.tmp.12.34 && mv .env.tmp.12.34 .env", false),
        ("all=$(cat .env); printf '%s\\nGREETING=hello\\n' \"$all\" >.env", true),
    ] {
        let (world, real) = with_secret_file();
        if is_tracked {
            world.host("rm .gitignore; git add -A; git commit -qm settings");
        }
        let (mut editor, session) = in_session(&world);
        let turn = editor.prompt(&session, &format!("{save}; grep GREETING .env"), "allow_once");
        assert_eq!(
            (turn.output().as_str(), turn.dialogs.len()),
            ("GREETING=hello\n", 1),
            "{turn:#?}"
        );
        let dialog = turn.dialogs[0].to_string();
        assert!(
            dialog.contains("+GREETING=hello") && dialog.contains("stay as they are"),
            "{dialog}"
        );
        assert!(!dialog.contains(SECRET));
        assert_eq!(
            world.host("cat .env; stat -c %a .env*"),
            format!("{real}GREETING=hello\n600\n"),
            "{save}"
        );
        // No rule calls this value harmless, but the box wrote it.
        let later = world.in_box("cat .env").ok();
        assert!(value_of(&later, "GREETING") == "hello" && !later.contains(SECRET), "{later}");
        editor.prompt(&session, "/box-undo", "allow_once");
        assert_eq!(world.read(".env"), real, "{save}");
    }
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn no_edit_loses_or_moves_a_secret_unnoticed() {
    let (world, real) = with_secret_file();
    world.write(".env.example", "PORT=\nAPI_KEY=\n");
    world.host("git add -A; git commit -qm template");
    let (mut editor, session) = in_session(&world);
    for line in [
        "sed -i s/API_KEY/VITE_KEY/ .env",
        "sed -i 's/PORT=3000/PORT=\"/' .env",
        "cp .env.example .env",
        "touch .env; rm .env",
    ] {
        let turn = editor.prompt(&session, line, "allow_once");
        assert!(
            turn.dialogs.is_empty() && turn.text().contains("not applied"),
            "{line}: {turn:#?}"
        );
        assert_eq!(world.read(".env"), real, "{line}");
    }
    let unchanged = editor.prompt(&session, "touch .env; sed -i s/none/x/ .env", "allow_once");
    assert!(
        unchanged.dialogs.is_empty() && !unchanged.text().contains("not applied"),
        "{unchanged:#?}"
    );

    let rejected = editor.prompt(&session, "echo PORT=1 >.env", "reject_once");
    assert!(rejected.dialogs[0].to_string().contains("You lose the real value of `API_KEY`"));
    assert_eq!(world.read(".env"), real);
    assert_eq!(value_of(&editor.prompt(&session, "cat .env", "").output(), "PORT"), "3000");

    let id = editor.begin_prompt(&session, "echo A=1 >>.env");
    let dialog = editor.dialog();
    world.host("echo B=2 >>.env");
    editor.choose(&dialog, "allow_once");
    assert!(editor.finish(&id, "").text().contains("changed outside the box"));
    assert_eq!(world.read(".env"), real + "B=2\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_placeholder_reaches_no_commit() {
    let (world, _) = with_secret_file();
    world.write(".env.test", "DB_PASSWORD=hunter2\n");
    world.host("echo build >>.gitignore; git add -A; git commit -qm settings");
    for copy in ["cp .env .env.example", "grep KEY .env >>README.md", "cp .env.test .env.ci"] {
        assert!(world.in_box(copy).fails().contains("stand-in"), "{copy}");
    }
    world.in_box("mkdir build && cp .env build/bundle").ok();
    let said = world.in_box("echo A=1 >>.env.test; git commit -qam edit").fails();
    assert!(said.contains("commit it on the host"), "{said}");
    assert_eq!(
        world.host("git log --format=%s; cat .env.test"),
        "settings\nfirst\nDB_PASSWORD=hunter2\n"
    );
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_box_makes_a_virtual_environment_named_dot_env() {
    let world = filtered(World::new());
    world.in_box("python3 -m venv --without-pip .env").ok();
    let run = ".env/bin/python -c 'import sys; print(sys.prefix)'";
    assert_eq!(world.in_box(run).ok(), world.host(run));
}
