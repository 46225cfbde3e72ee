use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use super::scan::{Scan, named_by_command, words};
use crate::testing::seeded;

/// A project, and beside it `my lib` and `lib`, which look like packages of every kind.
fn scratch() -> (tempfile::TempDir, PathBuf) {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    for mark in super::manifests::MANIFESTS.iter().flat_map(|it| it.marks) {
        for lib in ["lib", "my lib"] {
            write(&root.join(lib).join(mark), "");
        }
    }
    write(&root.join("documents/diary"), "");
    fs::create_dir(root.join("project")).unwrap();
    (scratch, root)
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn found(root: &Path) -> Vec<PathBuf> {
    Scan::of(root.join("project")).found.into_iter().map(|it| it.folder).collect()
}

#[test]
fn each_kind_of_manifest_names_its_folder_however_it_is_saved() {
    let (_scratch, root) = scratch();
    let absolute = format!("{}/my lib\n", root.display());
    let url = format!("dependencies = [\"lib @ file://{}/lib\"]\n", root.display());
    for (file, text, expected) in [
        (".git/objects/info/alternates", absolute.as_str(), Some("my lib")),
        (".git/objects/info/alternates", "../../../lib\n", Some("lib")),
        ("package.json", r#"{"dependencies":{"a":"file:../my lib"}}"#, Some("my lib")),
        ("package.json", r#"{"dependencies": {"a": "link:../lib"}}"#, Some("lib")),
        ("Cargo.toml", "a = { path = '../lib' } # mine\n", Some("lib")),
        ("go.mod", "replace example.org/a => ../lib\n", Some("lib")),
        ("go.work", "use (\n\t../lib\n)\n", Some("lib")),
        ("requirements.txt", "-e ../lib[test]\n", Some("lib")),
        ("pyproject.toml", url.as_str(), Some("lib")),
        ("Gemfile", "gem 'a', path: '../lib'\n", Some("lib")),
        ("pom.xml", "<module>../lib</module>\n", Some("lib")),
        ("settings.gradle.kts", "includeBuild(\"../lib\")\n", Some("lib")),
        ("Cargo.toml", "# a = { path = \"../lib\" }\n", None),
        ("go.mod", "// replace example.org/a => ../lib\n", None),
        ("package.json", r#"{"scripts": {"a": "cd ../lib && make"}}"#, None),
        ("package.json", r#"{"dependencies": {"a": "file:../documents"}}"#, None),
    ] {
        let path = root.join("project").join(file);
        for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', " \r\n"))] {
            write(&path, &text);
            assert_eq!(found(&root), Vec::from_iter(expected.map(|it| root.join(it))), "{text}");
        }
        fs::remove_file(path).unwrap();
    }
}

#[test]
fn members_links_and_dependencies_of_dependencies_are_followed() {
    let (_scratch, root) = scratch();
    write(&root.join("project/Cargo.toml"), "members = [\"crates/*\"]");
    write(&root.join("project/crates/a/Cargo.toml"), "");
    let scan = Scan::of(root.join("project"));
    assert!(scan.found.is_empty() && scan.is_current());
    write(&root.join("project/crates/a/Cargo.toml"), "b.path = \"../../../lib\"");
    write(&root.join("lib/Cargo.toml"), "c.path = \"../my lib\"\nd.path = \"../project\"");
    assert!(!scan.is_current());
    assert_eq!(found(&root), [root.join("lib"), root.join("my lib")]);

    fs::remove_file(root.join("project/Cargo.toml")).unwrap();
    fs::create_dir_all(root.join("project/node_modules/@me")).unwrap();
    std::os::unix::fs::symlink("../../../my lib", root.join("project/node_modules/@me/a")).unwrap();
    assert_eq!(found(&root), [root.join("my lib")]);
}

#[test]
fn a_command_names_a_folder_only_to_a_tool_that_takes_one() {
    let (_scratch, root) = scratch();
    let named = |line| named_by_command(line, &root.join("project"));
    for line in [
        "npm i ../lib",
        "pnpm add a@link:../lib | tail",
        "cd .. && cargo add --path=lib",
        "bash -c 'git clone --shared ../lib'",
        ".venv/bin/pip install -e ../lib",
    ] {
        assert_eq!(named(line), [root.join("lib")], "{line}");
    }
    for line in ["ls ../lib", "echo npm ../lib", "npm i ../documents", "git log ../lib"] {
        assert!(named(line).is_empty(), "{line}");
    }
}

#[test]
fn a_quoted_path_is_found_after_any_text_and_words_are_no_longer_than_the_text() {
    let outcome = TestRunner::new(seeded(500)).run(&"[a-cé\"'#=<( /.:\r\n]{0,60}", |before| {
        let text = format!("{before}\npath = \"../my lib\"");
        prop_assert_eq!(words(&text, Some("#")).last(), Some("../my lib"));
        prop_assert!(words(&text, Some("#")).map(str::len).sum::<usize>() <= 2 * text.len());
        Ok(())
    });
    outcome.unwrap();
}
