//! Holds the source tree to the layers of `docs/architecture.md`.

use std::fs;
use std::path::Path;

use regex_lite::Regex;

/// From the top down. A layer may import only those on later lines, so not its neighbours.
const LAYERS: [&[&str]; 10] = [
    &["cli"],
    &["plugins"],
    &["headless"],
    &["acp"],
    &["launch"],
    &["gate", "network", "sandbox", "undo", "forks"],
    &["workspace"],
    &["secrets"],
    &["base"],
    &["guest"],
];

/// What would give the relay I/O or a clock, which its in-memory tests could not play.
const NOT_IN_THE_RELAY: [&str; 7] =
    ["tokio", "std::fs", "std::io", "Instant", "SystemTime", "crate::launch", "acp::server"];

fn depth(layer: &str) -> Option<usize> {
    LAYERS.iter().position(|line| line.contains(&layer))
}

/// What is wrong with one file, whose path starts below `src`.
fn violations(file: &str, source: &str) -> Vec<String> {
    let layer = file.split('/').next().unwrap();
    let Some(own_depth) = depth(layer) else { return vec![format!("{file} is in no layer")] };
    let lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = lines.collect::<Vec<_>>().join("\n");
    let mut found = Vec::new();

    // This many `super`s lead to the crate's root too.
    let to_root = "super::".repeat(file.trim_end_matches("/mod.rs").split('/').count());
    let from_root = Regex::new(&format!(r"\b(?:crate::|{to_root})(\w+|[{{*])")).unwrap();
    for import in from_root.captures_iter(&code) {
        let other = &import[1];
        // The compiler keeps `testing` out of the product, since only test builds have it.
        let is_allowed = [layer, "testing"].contains(&other) || depth(other) > Some(own_depth);
        if !is_allowed {
            found.push(format!("{file} imports {}", &import[0]));
        }
    }
    if file.starts_with("acp/relay/") {
        let named = NOT_IN_THE_RELAY.iter().filter(|name| code.contains(*name));
        found.extend(named.map(|name| format!("{file} uses {name}")));
    }
    if file != "base/host/process.rs" && !file.contains("tests") && creates_process(&code) {
        found.push(format!("{file} creates a process without `base::host::process`"));
    }
    found
}

/// A file may name the type `process::Command`, but not construct it or rename it.
fn creates_process(code: &str) -> bool {
    let has = |pattern| Regex::new(pattern).unwrap().is_match(code);
    has(r"\bprocess::(\{[^}]*)?(\bCommand\b|\*)") && has(r"\bCommand(::new\b| as )")
        || has(r"\blibc::(v?fork|exec[lv]|posix_spawn|system|popen)")
}

#[test]
fn imports_point_only_down() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    // The guest's program is a crate of its own, so `crate::` means something else in it.
    let exempt = ["lib.rs", "main.rs", "testing/", "guest/program/"];
    let (mut found, mut checked) = (Vec::new(), 0);
    for entry in ignore::WalkBuilder::new(&src).standard_filters(false).build() {
        let path = entry.unwrap().into_path();
        let file = path.strip_prefix(&src).unwrap().to_str().unwrap();
        if file.ends_with(".rs") && !exempt.iter().any(|start| file.starts_with(start)) {
            found.extend(violations(file, &fs::read_to_string(&path).unwrap()));
            checked += 1;
        }
    }
    assert!(checked > 100 && found.is_empty(), "{checked} files: {found:#?}");
}

#[test]
fn each_way_to_import_against_the_layers_is_found() {
    for (file, source, is_allowed) in [
        ("gate/a.rs", "use crate::workspace::View;", true),
        ("gate/a.rs", "use crate::gate::Gate; use super::Gate;", true),
        ("gate/a.rs", "/// See [`crate::cli`].", true),
        ("gate/a.rs", "use crate::network::Dialer;", false),
        ("base/config/a.rs", "let port = crate::sandbox::PORT;", false),
        ("base/config/a.rs", "use super::super::text;", true),
        ("base/config/a.rs", "use super::super::super::gate;", false),
        ("gate/mod.rs", "use super::launch;", false),
        ("gate/a.rs", "use crate::{base, cli};", false),
        ("gate/a.rs", "use crate::*;", false),
        ("acp/server/a.rs", "tokio::spawn(work);", true),
        ("acp/relay/a.rs", "tokio::spawn(work);", false),
        ("helpers/mod.rs", "", false),
        ("gate/a.rs", "std::process::Command::new(program)", false),
        ("gate/a.rs", "use tokio::process::{Child, Command}; Command::new(program)", false),
        ("gate/a.rs", "use tokio::process::Command as Run;", false),
        ("gate/a.rs", "libc::fork()", false),
        ("gate/tests.rs", "std::process::Command::new(program)", true),
        ("launch/a.rs", "use crate::sandbox::Command; Command::new(argv)", true),
    ] {
        assert_eq!(violations(file, source).is_empty(), is_allowed, "{file}: {source}");
    }
}

#[test]
fn the_architecture_page_names_only_files_that_exist() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let page = fs::read_to_string(src.join("../docs/architecture.md")).unwrap();
    let path = Regex::new(r"`([\w/-]+(?:/|\.rs|\.toml|\.sql))`").unwrap();
    let (mut folder, mut checked) = (src.clone(), 0);
    for line in page.lines() {
        let names: Vec<_> = path.captures_iter(line).map(|name| name[1].to_owned()).collect();
        if line.starts_with('#') {
            folder = src.join(names.first().map_or("", String::as_str));
        }
        for name in names {
            let exists = folder.join(&name).exists() || src.join(&name).exists();
            assert!(exists || name == "src/", "{name}");
            checked += 1;
        }
    }
    assert!(checked > 100);
}
