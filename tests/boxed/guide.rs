//! Follows the guide as a user would: types each command and answer in its `console` blocks, and
//! compares what the terminal shows.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use regex_lite::Regex;

use crate::support::{Terminal, World};

const GUIDE: &str = include_str!("../../docs/guide.md");
/// The ends of the questions after which the guide shows an answer.
const QUESTIONS: [&str; 2] = ["(Enter rejects):", "[y/N]"];
const SHOP: &str = "
    mkdir -p ~/src/shop ~/.ssh && cd ~/src/shop && mkdir .husky data src
    printf 'PORT=3000\\nSTRIPE_KEY=made-up-secret\\n' >.env && printf '.env\\ndata\\n' >.gitignore
    echo 'npm run lint' >.husky/pre-commit && echo Shop | tee README.md data/dev.db src/cart.js
    git init -q && git add -A && git commit -qm 'Start the shop' && git branch spike";

/// Each command, with the lines that follow it.
fn steps() -> Vec<(String, Vec<String>)> {
    let (mut steps, mut events) = (Vec::<(String, Vec<String>)>::new(), Parser::new(GUIDE));
    let is_console = |event: &Event| matches!(event, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(kind))) if &**kind == "console");
    while events.any(|event| is_console(&event)) {
        let Some(Event::Text(block)) = events.next() else { panic!("a block is empty") };
        for line in block.lines() {
            match line.strip_prefix("$ ") {
                Some(command) => steps.push((command.into(), Vec::new())),
                None => steps.last_mut().unwrap().1.push(line.into()),
            }
        }
    }
    steps
}

/// Without what differs from run to run: times, commits, placeholders, terminal escapes and spacing.
fn steady(text: &str) -> String {
    let escapes = r"\x1b(\[[?\d;]*[a-zA-Z]|\(B|\\)|[\x00-\x08\x0e-\x1a]";
    let varying =
        Regex::new(&[r"\d{4}-\d\d-\d\d [\d:]{8}", "[0-9a-f]{7,}", escapes].join("|")).unwrap();
    varying.replace_all(text, "").split_whitespace().collect()
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn every_command_of_the_guide_shows_what_the_guide_says() {
    let mut world = World::with_view("filtered");
    world.host("mkdir ~/bin");
    std::os::unix::fs::symlink(World::binary(), world.home.join("bin/boxgate")).unwrap();
    world.put_on_path(&world.home.join("bin"));
    world.host(SHOP);

    let (steps, mut differences) = (steps(), String::new());
    assert!(steps.len() > 15, "{steps:?}");
    for (line, expected) in steps {
        let mut command = world.command("setsid");
        command.args(["--ctty", "--wait", "bash", "-c", &line]);
        command.current_dir(world.home.join("src/shop"));
        let mut terminal = Terminal::of(command, None);
        for (line, question) in expected.iter().flat_map(|line| QUESTIONS.map(|it| (line, it))) {
            if let Some((_, answer)) = line.split_once(question) {
                terminal.after(question, &format!("{}\r", answer.trim()));
            }
        }
        let shown = terminal.finish().replace(world.home.to_str().unwrap(), "~");
        let expected = expected.join("\n");
        let parts: Vec<_> = expected.split('…').map(|it| regex_lite::escape(&steady(it))).collect();
        let pattern = Regex::new(&format!("^{}$", parts.join(".*"))).unwrap();
        if !pattern.is_match(&steady(&shown)) {
            differences += &format!("$ {line}\n{expected}\n\nshows instead:\n{shown}\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
}
