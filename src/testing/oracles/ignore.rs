//! Properties of any ignore file: either it is refused with an error that names it, or it hides
//! what it lists and reveals nothing.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::base::error::Result;
use crate::workspace::{Access, Patterns, Rules};

pub const ROOT: &str = "/project";
const ALWAYS_TRIED: [&str; 4] = [".env", "a/id_rsa", ".zed/tasks.json", ".git/hooks/x"];

/// `input` holds the ignore file's text, followed by paths to test.
pub fn check(input: &[u8]) {
    let mut parts = crate::testing::fuzz::parts(input).map(String::from_utf8_lossy);
    let text = parts.next().unwrap_or_default();
    let rules = match rules_of(&text) {
        Ok(rules) => rules,
        Err(error) => {
            assert!(error.what.contains(ROOT), "{error}");
            return assert!(!error.what.contains(char::is_control), "{error:?}");
        }
    };
    let lines: Vec<_> = text.split(['\n', '\r']).collect();
    let paths = parts.map(|path| path.into_owned()).chain(ALWAYS_TRIED.map(String::from));
    let paths: Vec<_> = paths.map(|path| resolved(&path)).collect();
    never_reveals_however_it_is_saved(&lines, &paths);
    for path in &paths {
        fast_path_agrees_with_the_rules(&rules, path);
    }

    let is_plain = |c: char| c.is_alphanumeric() || "._-/".contains(c);
    for line in lines.iter().filter(|line| !text.contains('!') && line.chars().all(is_plain)) {
        let path = Path::new(ROOT).join(resolved(line));
        if path != Path::new(ROOT) && !line.contains(".git") {
            assert_eq!(rules.decide(&path, true).access, Access::Hidden, "{line}");
        }
    }
}

pub fn rules_of(ignore_file: &str) -> Result<Rules> {
    let mut rules = Rules::new(Path::new(ROOT));
    let file = Path::new(ROOT).join(".boxgateignore");
    let patterns = Patterns::from_ignore_file(&file, ignore_file)?;
    rules.ignore_files.insert(ROOT.into(), vec![Arc::new(patterns)]);
    Ok(rules)
}

pub fn never_reveals_however_it_is_saved(lines: &[&str], paths: &[PathBuf]) {
    let untidy =
        |line: &&str| format!(" {line}{}\r\n\r\n", if line.contains('\\') { "" } else { " " });
    let saved = format!("# ours\r\n{}", lines.iter().map(untidy).collect::<String>());
    let all = ["", &lines.join("\n"), &saved].map(|text| rules_of(text).unwrap());
    for path in paths.iter().map(|path| Path::new(ROOT).join(path)) {
        let [none, clean, saved] = all.each_ref().map(|rules| rules.decide(&path, false).access);
        assert!(clean >= none && saved == clean, "{path:?}: {none}, {clean}, {saved}");
    }
}

pub fn fast_path_agrees_with_the_rules(rules: &Rules, file: &Path) {
    let Some(directory) = file.parent().map(|parent| Path::new(ROOT).join(parent)) else { return };
    let (parent, file) = (rules.entered(&directory), Path::new(ROOT).join(file));
    let is_visible = rules.decide(&file, false).access == Access::Visible;
    assert!(is_visible || !rules.is_ordinary(&parent, &file), "{file:?}");
}

/// The path below the root that a person would take this to mean.
fn resolved(text: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for part in Path::new(text).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => _ = path.pop(),
            _ => {}
        }
    }
    path
}
