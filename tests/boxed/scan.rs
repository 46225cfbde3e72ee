//! `boxgate scan`.

use serde_json::json;

use crate::support::World;

/// In two parts, so that no scanner finds it here.
fn token() -> String {
    ["ghp", "k3Jd9Qw2Zx7Lm4Vb8Nc1Rt6Yh5Gf0PsAeUiO"].join("_")
}

#[test]
fn reports_exactly_the_files_in_which_the_box_finds_the_token() {
    let (world, token) = (World::new(), token());
    let line = format!("first\ntoken = \"{token}\"\n");
    let seen = [".vscode/extensions.json", "node_modules/x/.env", "src/app.py"];
    let unseen = [".env", "secrets/notes.txt", "ignored.txt", "../outside.txt", "../docs/.env"];
    seen.iter().chain(&unseen).for_each(|path| _ = world.write(path, &line));
    let companion = world.write("../docs/howto.md", &line);
    world.settings("[workspace]\ncompanions = { docs = \"~/docs\" }\n");
    world.write(".boxgateignore", "ignored.txt\n");
    world.write(".npmrc", &format!("fund=false\n//r.example/:_authToken={token}\n"));
    world.host(&format!(
        "ln .env hard; ln -s ../outside.txt soft; git remote add origin https://me:{token}@git.example/x"
    ));

    let ran = world.boxgate(&["scan"]);
    let files = [companion.to_str().unwrap()].into_iter().chain(seen);
    let expected: String = files.map(|file| format!("{file}:2: GitHub token\n")).collect();
    assert_eq!((ran.code, &ran.stdout), (1, &expected), "{ran:?}");
    let search = format!("grep -RlF {token} {}/docs . | sed s,^./,, | sort", world.home.display());
    let mut reported: Vec<_> = ran.stdout.lines().map(|it| it.split(':').next().unwrap()).collect();
    reported.sort();
    assert_eq!(world.in_box(&search).stdout.lines().collect::<Vec<_>>(), reported);

    let narrow = world.boxgate(&["scan", "--json", "src", "src/app.py", ".env"]);
    let finding = json!({ "file": "src/app.py", "line": 2, "kind": "GitHub token" });
    assert_eq!(narrow.json()["findings"], json!([finding]));
    assert!(!format!("{ran:?}{narrow:?}").contains(&token[4..12]));
    for wrong in ["missing", "../outside.txt"] {
        assert_eq!(world.boxgate(&["scan", wrong]).code, 2);
    }
}

#[test]
fn skips_binary_and_huge_files_but_reads_utf16_and_any_name() {
    let (world, token) = (World::new(), token());
    world.write("binary", &format!("\0 {token}"));
    world.write("huge.log", &format!("{token}{}", "\n".repeat(4 << 20)));
    let clean = world.boxgate(&["scan"]);
    assert!(clean.stderr.contains("over 4 MiB: huge.log"), "{clean:?}");
    assert_eq!(clean.ok(), "");

    let wide = format!("\u{feff}\r\n{token}\r\n");
    let wide: Vec<_> = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(world.project.join("a\n\x1b[2Jb"), wide).unwrap();
    assert_eq!(world.boxgate(&["scan"]).stdout, "a\\n\\u{1b}[2Jb:2: GitHub token\n");
}

#[test]
fn warns_of_hidden_files_in_any_commit() {
    let world = World::new();
    [".env", "src/credentials/mod.rs", "notes"].iter().for_each(|path| _ = world.write(path, "x"));
    world.host(
        "git add -A; git commit -qm add; git rm -rq .env src notes; git commit -qm remove
         git checkout -qb side; echo y >old.pem; git add -A; git commit -qm key; git checkout -q main
         echo z >never.pem",
    );
    assert_eq!(
        world.boxgate(&["scan", "--json"]).json()["hidden_in_history"],
        json!([".env", "old.pem"])
    );
    let ran = world.boxgate(&["scan"]);
    assert!(ran.code == 0 && ran.stderr.contains("can read them: .env, old.pem\n"), "{ran:?}");
}
