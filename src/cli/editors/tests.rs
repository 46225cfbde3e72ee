use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use clap::{Parser, ValueEnum};
use serde_json::Value;

use super::snippet::{EXAMPLE_AGENT, EXAMPLE_PROGRAM};
use super::*;

fn registration(program: &str, agent: &str) -> Registration {
    Registration::new(Path::new(program), agent).unwrap()
}

fn merged(text: &str) -> Result<String> {
    let Method::Json(settings) = Editor::Jetbrains.method() else { unreachable!() };
    settings.merge(text, &registration("/b", "x"))
}

fn run(home: &Path, words: &[&str]) -> Result<()> {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: Args,
    }
    setup(Command::parse_from([&["setup"], words].concat()).args, home, &home.join(".config"))
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn the_folder_shows_what_setup_writes_or_prints() {
    let example = registration(EXAMPLE_PROGRAM, EXAMPLE_AGENT);
    for editor in Editor::value_variants() {
        let name = editor.to_possible_value().unwrap();
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("editors").join(name.get_name());
        let read = |file: &Path| fs::read_to_string(folder.join(file)).unwrap();
        let page = read("README.md".as_ref());
        assert!(page.contains(&format!("boxgate setup {}", name.get_name())), "{editor:?}");
        assert!(page.lines().last().unwrap().starts_with("Status: "), "{editor:?}");
        match editor.method() {
            Method::Json(settings) => {
                let shown = read(settings.file(&folder, &folder).file_name().unwrap().as_ref());
                assert_eq!(shown, settings.example(&example));
                assert_eq!(json(&shown), json(&settings.merge("", &example).unwrap()));
            }
            Method::Snippet(snippet) => {
                let printed = snippet.render(&example);
                assert!(printed.contains(EXAMPLE_PROGRAM), "{editor:?}");
                assert!(page.contains(&format!("\n{printed}```\n")), "{editor:?}");
            }
        }
    }
}

#[test]
fn a_path_stays_text_in_every_language() {
    let odd = "/a \"b\"\\é\n1";
    let lua = r#""/a \"b\"\\é\u{a}1""#;
    let elisp = r#""/a \"b\"\\é\u000a1""#;
    for (editor, literal) in
        [(Editor::Avante, lua), (Editor::Codecompanion, lua), (Editor::AgentShell, elisp)]
    {
        let Method::Snippet(snippet) = editor.method() else { unreachable!() };
        let printed = snippet.render(&registration(odd, "codex@work"));
        let wanted = [literal, "\"codex@work\"", "\"boxgate-codex@work\""];
        assert!(wanted.iter().all(|it| printed.contains(it)), "{printed}");
        assert!(!printed.contains(EXAMPLE_AGENT), "{printed}");
    }
    let Method::Json(zed) = Editor::Zed.method() else { unreachable!() };
    let written = json(&zed.merge("", &registration(odd, odd)).unwrap());
    assert_eq!(written["agent_servers"][format!("boxgate-{odd}")]["command"], odd);
}

#[test]
fn keeps_comments_commas_indentation_line_ends_and_the_byte_order_mark() {
    let before = "// top\n{\n\t\"theme\": \"One\", /* why */\n\t\"agent_servers\": {\n\t\t\"other\": {}, // mine\n\t},\n}\n";
    let entry = "\t\t\"boxgate-x\": {\n\t\t\t\"command\": \"/b\",\n\t\t\t\"args\": [\"acp\", \"x\"]\n\t\t},\n";
    let after = before.replace("mine\n", &format!("mine\n{entry}"));
    assert_eq!(merged(before).unwrap(), after);
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(merged(&windows(before)).unwrap(), windows(&after));
}

#[test]
fn updates_our_entry_and_keeps_what_the_user_added() {
    let before = r#"{"agent_servers": {"boxgate-x": {"command": "/old", "args": ["acp", "x", "--policy", "plan"], "env": {"A": "1"}}}}"#;
    assert_eq!(merged(before).unwrap(), before.replace("/old", "/b"));
    let wrong = r#"{"agent_servers": {"boxgate-x": {"command": "/b", "args": ["acp"]}}}"#;
    assert_eq!(merged(wrong).unwrap(), wrong.replace(r#""acp""#, r#""acp", "x""#));
}

#[test]
fn any_start_gains_the_entry_once() {
    let repeated = r#"{"agent_servers": {}, "agent_servers": {}}"#;
    for start in [
        "",
        " \n",
        "// note",
        "// note\n",
        "{}",
        "{ // note\n}",
        r#"{"agent_servers": null}"#,
        repeated,
    ] {
        let once = merged(start).unwrap();
        assert_eq!(once.contains("// note"), start.contains("// note"));
        let plain: Vec<_> = once.lines().map(|line| line.split("//").next().unwrap()).collect();
        assert_eq!(
            json(&plain.join("\n"))["agent_servers"]["boxgate-x"]["command"],
            "/b",
            "{once}"
        );
        assert_eq!(merged(&once).unwrap(), once);
    }
}

#[test]
fn a_file_that_cannot_be_used_is_left_untouched() {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("settings.json");
    let deep = "[".repeat(100_000);
    for (text, reason) in [
        ("{\n\"a\": 1,\n\"b\": }", "line 3"),
        ("{\n\"a\": 1 \"b\": 2}", "line 2"),
        ("{'a': 1}", "line 1"),
        (&deep, "line 1"),
        ("[]", "not a JSON object"),
        (r#"{"agent_servers": []}"#, "\"agent_servers\" is not"),
    ] {
        fs::write(&file, text).unwrap();
        let error = run(home.path(), &["zed", "--file", file.to_str().unwrap()]).unwrap_err();
        assert!(error.what.contains(reason) && error.what.contains("settings.json"), "{error}");
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
}

#[test]
fn creates_a_missing_file_but_not_in_a_dry_run() {
    let home = tempfile::tempdir().unwrap();
    run(home.path(), &["zed", "--dry-run"]).unwrap();
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
    run(home.path(), &["zed"]).unwrap();
    let written = json(&fs::read_to_string(home.path().join(".config/zed/settings.json")).unwrap());
    let command = &written["agent_servers"]["boxgate-claude"]["command"];
    assert_eq!(command.as_str(), std::env::current_exe().unwrap().to_str());
}

#[test]
fn writes_through_a_link_and_keeps_the_mode() {
    let home = tempfile::tempdir().unwrap();
    let (link, real) = (home.path().join(".jetbrains/acp.json"), home.path().join("dot/acp.json"));
    fs::create_dir(link.parent().unwrap()).unwrap();
    symlink("../dot/acp.json", &link).unwrap();
    run(home.path(), &["jetbrains"]).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    run(home.path(), &["jetbrains", "codex@work"]).unwrap();
    let written = json(&fs::read_to_string(&real).unwrap());
    let names: Vec<_> = written["agent_servers"].as_object().unwrap().keys().collect();
    assert_eq!(names, ["boxgate-claude", "boxgate-codex@work"]);
    assert!(link.is_symlink());
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_snippet_is_never_written_to_a_file() {
    let home = tempfile::tempdir().unwrap();
    let error = run(home.path(), &["avante", "--file", "init.lua"]).unwrap_err();
    assert_eq!(error.blame, crate::base::error::Blame::Usage);
}
