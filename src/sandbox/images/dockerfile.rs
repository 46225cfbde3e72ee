//! Parses just enough of a Dockerfile to tell which images and which files its build needs.

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};

use crate::base::error::{Error, Result};

/// Each pattern becomes a regular expression, and globset panics on one that is too large.
const MAX_PATTERNS: usize = 2000;
const MAX_PATTERN_BYTES: usize = 32 << 10;

#[derive(Debug, Default, PartialEq)]
pub struct Needs {
    /// The images in `FROM` lines, except for variables and the file's own stages.
    pub images: Vec<String>,
    /// What `COPY` and `ADD` read, as patterns below the context's root. An empty one means all.
    pub sources: Vec<String>,
}

pub fn needs(dockerfile: &str) -> Needs {
    let (mut needs, mut stages) = (Needs::default(), vec!["scratch".to_owned()]);
    for instruction in instructions(dockerfile) {
        let (verb, mut rest) = first_word(&instruction);
        let mut is_from_elsewhere = false;
        while rest.starts_with("--") {
            is_from_elsewhere |= rest.starts_with("--from=");
            rest = first_word(rest).1;
        }
        let mut words: Vec<String> = serde_json::from_str(rest).unwrap_or_else(|_| {
            rest.split_whitespace().map(|word| word.replace(['"', '\''], "")).collect()
        });
        match (verb.to_uppercase().as_str(), &words[..]) {
            ("FROM", [image, naming @ ..]) => {
                if !image.contains('$') && !stages.contains(&image.to_lowercase()) {
                    needs.images.push(image.clone());
                }
                stages.extend(naming.last().map(|stage| stage.to_lowercase()));
            }
            ("COPY" | "ADD", _) if !is_from_elsewhere => {
                words.pop();
                let local = words.iter().filter(|it| !it.contains("://"));
                needs.sources.extend(local.map(|it| pattern(it)));
            }
            _ => {}
        }
    }
    needs
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn instructions(dockerfile: &str) -> Vec<String> {
    let (mut instructions, mut open) = (Vec::new(), String::new());
    let lines = dockerfile.lines().map(str::trim);
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.strip_suffix('\\') {
            Some(start) => open.extend([start, " "]),
            None => instructions.push(std::mem::take(&mut open) + line),
        }
    }
    instructions.extend(Some(open).filter(|open| !open.is_empty()));
    instructions
}

/// Normalizes a source, and cuts it off before the first variable, which could stand for anything.
fn pattern(source: &str) -> String {
    let mut parts = Vec::new();
    for part in source.split('/').take_while(|part| !part.contains('$')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// The files that some source names, less what `.dockerignore` leaves out.
pub struct Selection {
    sources: Vec<Vec<GlobMatcher>>,
    /// Each pattern of `.dockerignore`, after whether it is negated. The last match decides.
    ignores: Vec<(bool, GlobMatcher)>,
}

impl Selection {
    pub fn new(sources: &[String], dockerignore: &str) -> Result<Self> {
        let lines = dockerignore.lines().filter(|line| !line.starts_with('#'));
        let sizes = lines.chain(sources.iter().map(String::as_str)).map(str::len);
        if sizes.clone().count() > MAX_PATTERNS || sizes.sum::<usize>() > MAX_PATTERN_BYTES {
            let what =
                ".dockerignore and the Dockerfile's sources have over 2,000 patterns or 32 KiB";
            return Err(Error::usage(what).fix("name folders in place of their files"));
        }
        let glob = |text: &str| {
            let build = |text: &str| GlobBuilder::new(text).literal_separator(true).build();
            let glob = build(text).or_else(|_| build(&globset::escape(text)));
            glob.ok().map(|glob| glob.compile_matcher())
        };
        let parts = |source: &String| {
            source.split('/').filter(|part| !part.is_empty()).filter_map(glob).collect()
        };
        let ignore = |line: &str| {
            let line = line.trim();
            let text = line.strip_prefix('!').unwrap_or(line).trim();
            let text = text.trim_start_matches("./").trim_matches('/');
            Some((line.starts_with('!'), glob(text).filter(|_| !line.starts_with('#'))?))
        };
        let lines = dockerignore.lines().filter(|line| !line.trim().is_empty());
        let ignores = lines.filter_map(ignore).collect();
        Ok(Self { sources: sources.iter().map(parts).collect(), ignores })
    }

    /// Whether the relative `path` is selected. A folder also is if it may contain a selected file.
    pub fn holds(&self, path: &Path, is_directory: bool) -> bool {
        let is_named = self.sources.iter().any(|parts| {
            parts.iter().zip(path).all(|(part, name)| part.is_match(name))
                && (is_directory || path.iter().count() >= parts.len())
        });
        let matches =
            |glob: &GlobMatcher| path.ancestors().any(|above| above != "" && glob.is_match(above));
        let last = self.ignores.iter().rposition(|(_, glob)| matches(glob));
        let may_be_reincluded = |later: &[(bool, GlobMatcher)]| {
            later.iter().any(|(back, glob)| {
                let text = glob.glob().glob();
                *back && (Path::new(text).starts_with(path) || text.contains("*/"))
            })
        };
        is_named
            && last.is_none_or(|last| {
                self.ignores[last].0 || is_directory && may_be_reincluded(&self.ignores[last..])
            })
    }
}
