//! Tells each kind of registry's downloads from the rest of its host's API, which the same token
//! often opens too.

use hyper::Method;
use percent_encoding::percent_decode_str;

use crate::base::net::PlainPath;

/// The audit endpoints take the list of packages in a POST, but change nothing.
const NPM_AUDITS: [&str; 2] =
    ["-/npm/v1/security/advisories/bulk", "-/npm/v1/security/audits/quick"];
const PYTHON_FILES: [&str; 6] = [".whl", ".tar.gz", ".zip", ".tar.bz2", ".tgz", ".egg"];
/// Parameters that only choose or check a file. Any other could turn a read into something else.
const PARAMETERS: [&str; 7] =
    ["format", "api-version", "version", "download", "sha256", "md5", "hash"];
/// A query with such a parameter is a permission of its own, as in a redirect to storage.
const SIGNATURES: [&str; 3] = ["sig", "token", "credential"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Npm,
    Python,
    Cargo,
    Go,
    Maven,
}

impl Kind {
    /// `root` is the registry's path, and ends with a slash. A crate's file is not among these,
    /// because only the registry can say where it lies.
    pub fn is_download(self, root: &str, method: &Method, path: &str) -> bool {
        let rest = path.strip_prefix(root).or((root.trim_end_matches('/') == path).then_some(""));
        if *method == Method::POST {
            return self == Self::Npm && rest.is_some_and(|rest| NPM_AUDITS.contains(&rest));
        }
        if !is_plain_read(method, path) {
            return false;
        }
        let Some(rest) = rest.map(|rest| percent_decode_str(rest).decode_utf8_lossy()) else {
            return self == Self::Python && lies_beside_index(root, path) && is_python_file(path);
        };
        let segments: Vec<_> = rest.split('/').collect();
        match self {
            Self::Npm => is_npm_package(&segments),
            Self::Python => matches!(segments[..], [_] | [_, ""]) || is_python_file(path),
            Self::Cargo => is_in_cargo_index(&segments),
            Self::Go => is_go_module(&segments),
            Self::Maven => is_maven_artifact(&segments),
        }
    }
}

fn is_plain_read(method: &Method, path: &str) -> bool {
    matches!(*method, Method::GET | Method::HEAD) && PlainPath::new(path).is_some()
}

fn is_npm_package(segments: &[&str]) -> bool {
    let is_version =
        |text: &str| text == "latest" || text.starts_with(|c: char| c.is_ascii_digit());
    let after_name = match segments {
        // GitHub's tarballs: the scope, the name, the version and a digest.
        ["download", scope, _, _, _] if scope.starts_with('@') => return true,
        [scope, _, rest @ ..] if scope.starts_with('@') => rest,
        [name, rest @ ..] if !name.is_empty() && !name.starts_with(['-', '_']) => rest,
        _ => return false,
    };
    match after_name {
        [] => true,
        [version] => is_version(version),
        // GitLab puts a project's path before the package's name. Its archives of source code have
        // such paths too, but with a word and a branch after the hyphen.
        [.., "-", file] => file.ends_with(".tgz"),
        [.., "-", folder, file] => {
            file.ends_with(".tgz") && (folder.starts_with('@') || is_version(folder))
        }
        _ => false,
    }
}

/// A distribution's name has its version after a hyphen, which a forge's `archive.zip` lacks.
fn is_python_file(path: &str) -> bool {
    let file = path.rsplit('/').next().unwrap_or_default().trim_end_matches(".metadata");
    let has_version =
        file.split('-').skip(1).any(|it| it.starts_with(|c: char| c.is_ascii_digit()));
    has_version && PYTHON_FILES.iter().any(|end| file.ends_with(end))
}

/// An index at `…/simple/` keeps its files in another folder of the same parent.
fn lies_beside_index(root: &str, path: &str) -> bool {
    // Azure's links have ids in place of the names of the project and the feed.
    if root.contains("/_packaging/") && root.split('/').nth(1) == path.split('/').nth(1) {
        let in_feed = path.split_once("/_packaging/").and_then(|(_, rest)| rest.split_once('/'));
        return in_feed.is_some_and(|(_, rest)| rest.starts_with("pypi/download/"));
    }
    let parent = root.strip_suffix("simple/").map(|parent| parent.trim_end_matches('+'));
    parent.is_some_and(|parent| parent.ends_with('/') && path.starts_with(parent))
}

fn is_in_cargo_index(segments: &[&str]) -> bool {
    match segments {
        ["config.json"] => true,
        [length @ ("1" | "2"), name] => name.len().to_string() == *length,
        ["3", first, name] => name.len() == 3 && name.get(..1) == Some(first),
        [first, second, name] => name.get(..2) == Some(first) && name.get(2..4) == Some(second),
        _ => false,
    }
}

/// Whether the request is worth comparing with a registry's `dl`.
pub fn may_be_crate(method: &Method, path: &str) -> bool {
    is_plain_read(method, path) && (path.ends_with("/download") || path.ends_with(".crate"))
}

/// `template` is the path and the query of `dl` in a registry's `config.json`.
pub fn is_crate(template: &str, path_and_query: &str) -> bool {
    let whole = match template.contains('{') {
        true => template.to_owned(),
        false => format!("{}/{{crate}}/{{version}}/download", template.trim_end_matches('/')),
    };
    let mut pattern = regex_lite::escape(&whole);
    for (marker, text) in [
        ("crate", r"[\w-]+"),
        ("version", r"\d(?:[\w.+-]|%2[bB])*"),
        ("prefix", r"[\w-]{1,2}(?:/[\w-]{1,2})?"),
        ("lowerprefix", r"[\w-]{1,2}(?:/[\w-]{1,2})?"),
        ("sha256-checksum", "[0-9a-f]{64}"),
    ] {
        pattern = pattern.replace(&regex_lite::escape(&format!("{{{marker}}}")), text);
    }
    regex_lite::Regex::new(&format!("^{pattern}$")).is_ok_and(|it| it.is_match(path_and_query))
}

fn is_go_module(segments: &[&str]) -> bool {
    match segments {
        // A proxy may also serve the checksum database.
        ["sumdb", _, "supported" | "latest"] | ["sumdb", _, "lookup" | "tile", _, ..] => true,
        [_, .., "@latest"] | [_, .., "@v", "list"] => true,
        [_, .., "@v", file] => [".info", ".mod", ".zip"].iter().any(|end| file.ends_with(end)),
        _ => false,
    }
}

fn is_maven_artifact(segments: &[&str]) -> bool {
    match segments {
        [.., file] if file.starts_with("maven-metadata.xml") => true,
        [file] => file.starts_with("archetype-catalog.xml"),
        [".meta", file] => file.starts_with("prefixes.txt"),
        [_group, .., artifact, version, file] => {
            // A snapshot's files have a time in place of the word.
            file.starts_with(&format!("{artifact}-{}", version.trim_end_matches("SNAPSHOT")))
        }
        _ => false,
    }
}

fn names(query: &str) -> impl Iterator<Item = (String, &str)> {
    query.split('&').map(|pair| (pair.split('=').next().unwrap_or(pair).to_lowercase(), pair))
}

pub fn is_signed(query: &str) -> bool {
    names(query).any(|(name, _)| SIGNATURES.iter().any(|word| name.contains(word)))
}

/// The path, with those parameters that a download may need.
pub fn with_harmless_query(path: &str, query: &str) -> String {
    // Some servers take a semicolon for the start of another parameter.
    let kept =
        names(query).filter(|(name, pair)| PARAMETERS.contains(&&**name) && !pair.contains(';'));
    let kept: Vec<_> = kept.map(|(_, pair)| pair).collect();
    if kept.is_empty() { path.into() } else { format!("{path}?{}", kept.join("&")) }
}
