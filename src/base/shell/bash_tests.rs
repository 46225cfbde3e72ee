//! Compares the splitter with real bash, using programs that only record how they were called.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::{Split, Stage, split};
use crate::testing::seeded;

const RECORDER: &str =
    "#!/bin/sh\nprintf '%s\\0' \"$PWD\" \"$V\" \"${0##*/}\" \"$@\" >\"$LOG/$$\"\n";

#[rustfmt::skip]
const HEADS: &[&str] = &["p", "p", "q", "'p'", "\\q", "V=1 p", "V='a b' q", ">f p", "cd d && p", "cd d; q", "cd no; p"];
#[rustfmt::skip]
const ARGUMENTS: &[&str] = &[
    " a", " -b=c", " 'x; q'", " \"y | \\\" \\$ \\a\"", " a\\ b", " \\;", " ''", " é", " a#b", " {}", " @{1}", " a~",
    " 2", " \"a$\"", " \\\n c", " a\\\nb", " '\n'", " V=2", " >f", " >> g", " 2>'h i'", " &>g", " >|f", " 2>&1",
    " >/dev/null", " </dev/null", " <<< 'q'", " \"$(cat <<'E'\n`q` it's) $(q)\n\nE\n)\"",
];
const SEPARATORS: &[&str] = &[" && ", "&&", " | ", "|", " |& ", "; ", " || ", " &&\n", " & "];
#[rustfmt::skip]
const ENDS: &[&str] = &["", "", "", "\n", ";", " # ; q", " <<'E'\n$(q)\nE", " <<-E >g\n\tq\n\tE\n", " <<\"E\" | q\nq\nE"];
/// These include no `/`, `.` or `~`, so any path that they form stays in the scratch folder.
#[rustfmt::skip]
const NOISE: &[&str] = &[
    " ", "\t", "\n", "\r", "\\", "\\\n", "'", "\"", "#", "$", "`", "&", "|", ";", "<", ">", "(", ")", "{", "}", ",",
    "=", "!", "1", "2", "q", "E", "\nE\n", "$(q)", "<<E",
];

fn command_line() -> impl Strategy<Value = String> {
    let stage = || {
        (select(HEADS), prop::collection::vec(select(ARGUMENTS), 0..4))
            .prop_map(|(head, arguments)| format!("{head}{}", arguments.concat()))
    };
    let separated = (stage(), select(SEPARATORS)).prop_map(|(stage, separator)| stage + separator);
    (prop::collection::vec(separated, 0..3), stage(), select(ENDS))
        .prop_map(|(first, last, end)| first.concat() + &last + end)
}

fn damaged_command_line() -> impl Strategy<Value = String> {
    let damage = prop::collection::vec((any::<prop::sample::Index>(), select(NOISE)), 1..4);
    (command_line(), damage).prop_map(|(text, damage)| {
        let mut text = text.replace("/dev/null", "f").replace('~', "");
        for (index, noise) in damage {
            text.insert_str(text.floor_char_boundary(index.index(text.len() + 1)), noise);
        }
        text
    })
}

/// The directory, `$V` and the arguments of each call; and the files made.
#[derive(Debug, Default, PartialEq)]
struct Effects {
    calls: BTreeSet<Vec<String>>,
    files: BTreeSet<PathBuf>,
}

fn predicted(stages: &[Stage], work: &Path) -> Effects {
    let mut effects = Effects::default();
    for stage in stages {
        let directory = stage.directory.as_ref().map_or(work.into(), |to| work.join(to));
        effects.files.extend(stage.writes.iter().map(|file| directory.join(file)));
        let value = stage.assignments.iter().rev().find_map(|text| text.strip_prefix("V="));
        let context = [directory.to_str().unwrap(), value.unwrap_or("")].map(String::from);
        effects.calls.insert([&context, &stage.words[..]].concat());
    }
    effects
}

fn observed(text: &str, programs: &Path, work: &Path) -> Effects {
    let log = tempfile::tempdir().unwrap();
    fs::create_dir(work.join("d")).unwrap();
    // Background stages hold descriptor 9, whatever they redirect, so this waits for them too.
    let output = Command::new(which::which("bash").unwrap())
        .args(["--norc", "-c", r#"exec "$BASH" --norc -c "$0" 9>&1"#, text])
        .env_clear()
        .envs([("PATH", programs), ("LOG", log.path())])
        .current_dir(work)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(!complaints.contains("syntax error"), "{text:?}: {complaints}");
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let call =
        |file| fs::read_to_string(file).unwrap().split_terminator('\0').map(String::from).collect();
    Effects {
        calls: entries(log.path()).map(call).collect(),
        files: entries(work)
            .chain(entries(&work.join("d")))
            .filter(|path| path.is_file())
            .collect(),
    }
}

/// Returns how many of the lines were split, and so compared.
fn compare(lines: impl Strategy<Value = String>, cases: u32, is_exact: fn(&str) -> bool) -> u32 {
    let programs = tempfile::tempdir().unwrap();
    for name in ["p", "q"] {
        fs::write(programs.path().join(name), RECORDER).unwrap();
        fs::set_permissions(programs.path().join(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    std::os::unix::fs::symlink(which::which("cat").unwrap(), programs.path().join("cat")).unwrap();
    let compared = Cell::new(0);
    let result = TestRunner::new(seeded(cases)).run(&lines, |text| {
        let Split::Stages(stages) = split(&text) else { return Ok(()) };
        compared.set(compared.get() + 1);
        let scratch = tempfile::tempdir().unwrap();
        let work = scratch.path().canonicalize().unwrap();
        let (said, did) = (predicted(&stages, &work), observed(&text, programs.path(), &work));
        prop_assert!(did.calls.is_subset(&said.calls), "{did:?} is not in {said:?}");
        prop_assert!(did.files.is_subset(&said.files), "{did:?} is not in {said:?}");
        prop_assert!(!is_exact(&text) || did == said, "{did:?} is not {said:?}");
        Ok(())
    });
    result.unwrap();
    compared.get()
}

#[test]
fn bash_does_what_the_stages_say() {
    let runs_every_stage = |text: &str| !text.contains("||") && !text.contains("cd ");
    let compared = compare(command_line(), 400, runs_every_stage);
    assert!(compared > 280, "only {compared} lines were split");
}

#[test]
fn bash_does_no_more_than_the_stages_say_on_damaged_lines() {
    let compared = compare(damaged_command_line(), 1200, |_| false);
    assert!(compared > 240, "only {compared} lines were split");
}
