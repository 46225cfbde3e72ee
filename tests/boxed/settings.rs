//! Settings files, and a project's trust.

use crate::support::*;

const WIDE: &str = "policy = \"auto\"\n[workspace]\nhide = [\"narrow\"]\nreveal = [\"wide.pem\"]\n";

fn with_project_settings() -> World {
    let world = World::new();
    world.write(".boxgate/project.toml", WIDE);
    ["narrow", "wide.pem", "plain"]
        .into_iter()
        .for_each(|name| drop(world.write(name, &format!("{name} "))));
    world
}

#[test]
fn an_unknown_key_names_file_line_and_nearest_key() {
    let world = World::new();
    world.settings("policy = \"ask\"\n\n[network]\nalow = []\n");
    let ran = world.in_box("true");
    assert!(
        ran.code == 2 && ran.stderr.contains("config.toml:4") && ran.stderr.contains("`allow`"),
        "{ran:?}"
    );
    let mut editor = Editor::spawn(&world, &["shell"]);
    assert!(
        editor.call("initialize", Editor::greeting())["error"]["message"]
            .as_str()
            .unwrap()
            .contains("alow")
    );
    assert_eq!(editor.close().1, 2);
}

#[test]
fn a_project_narrows_at_once_and_widens_only_once_trusted() {
    let world = with_project_settings();
    let seen = || world.in_box("cat narrow wide.pem plain").ok();
    assert_eq!(seen(), "plain ");
    let ran = world.boxgate(&["trust"]);
    assert!(
        ran.code == 1
            && ran.stdout.contains("wide.pem")
            && ran.stdout.contains("auto")
            && !ran.stdout.contains("narrow"),
        "{ran:?}"
    );
    assert_eq!(seen(), "plain ");

    world.boxgate(&["trust", "--yes"]).ok();
    assert_eq!(seen(), "wide.pem plain ");
    world.write(".boxgate/project.toml", &format!("{WIDE}unprotect = [\".zed\"]"));
    assert_eq!(seen(), "plain ");
}

#[test]
fn the_first_prompt_asks_for_trust_and_the_box_is_replaced() {
    let world = with_project_settings();
    world.settings("[commands]\nallow = [\"cat\"]");
    let read = "cat narrow wide.pem plain";
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let turn = editor.prompt(&session, read, "reject_once");
    assert!(turn.titles()[0].contains("wide.pem") && turn.output() == "plain ", "{turn:?}");
    assert_eq!(editor.prompt(&session, read, "").dialogs.len(), 0);

    for dialogs in [1, 0] {
        let (mut editor, session) = Editor::in_session(&world, &["shell"]);
        let turn = editor.prompt(&session, read, "allow_always");
        assert_eq!((turn.dialogs.len(), turn.output().as_str()), (dialogs, "wide.pem plain "));
    }
}

#[test]
fn tracked_secrets_are_mentioned_once_with_the_step_that_reveals_them() {
    let world = World::new();
    [("keys/dev.pem", "fixture"), (".env", SECRET)]
        .into_iter()
        .for_each(|(path, text)| drop(world.write(path, text)));
    world.host("git add keys && git commit -qm fixture");
    world
        .in_box("git update-index --add --cacheinfo 100644,$(git hash-object -w README.md),.env")
        .ok();
    let read = "cat keys/dev.pem .env";

    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let turn = editor.prompt(&session, read, "");
    assert!(
        !turn.output().contains("fixture") && turn.text().contains("anyway: `keys/dev.pem`."),
        "{turn:?}"
    );
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    assert!(!editor.prompt(&session, read, "").text().contains("history"));
    editor.prompt(&session, "/box-grants reveal", "");
    let read = "cat keys/dev.pem";
    assert_eq!(editor.prompt(&session, read, "").output(), "fixture");
}
