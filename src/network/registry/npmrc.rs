//! The user's npm tokens, and the requests to which each may be added.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::base::net::PlainPath;
use crate::network::Endpoint;

/// The audit endpoints take the list of packages in a POST, but change nothing.
const AUDITS: [&str; 2] = ["-/npm/v1/security/advisories/bulk", "-/npm/v1/security/audits/quick"];

#[derive(Debug)]
pub struct Token {
    pub target: Endpoint,
    pub header: HeaderValue,
    /// The token's own path, then those of the registries below it. Each ends with a slash.
    roots: Vec<String>,
}

/// Sorted with the longest path first, as npm picks them. A line with an unset variable is ignored.
pub fn tokens(npmrc: &str, lookup: &dyn Fn(&str) -> Option<String>) -> Vec<Token> {
    let setting = |line: &str| {
        let (key, value) = line.split_once('=')?;
        Some((expanded(key.trim(), lookup)?, expanded(unquoted(value.trim()), lookup)?))
    };
    let lines = npmrc.split(['\r', '\n']).filter(|line| !line.trim_start().starts_with(['#', ';']));
    let settings: BTreeMap<_, _> = lines.filter_map(setting).collect();
    let registries: Vec<Url> = settings
        .iter()
        .filter(|(key, _)| *key == "registry" || key.ends_with(":registry"))
        .filter_map(|(_, url)| as_folder(url))
        .collect();

    let token = |key: &String| {
        let (place, _) = key.rsplit_once(':').filter(|_| key.starts_with("//"))?;
        // The key has no scheme. A token goes over plain HTTP only if the user's registry URL does.
        let plain = as_folder(&format!("http:{place}"))?;
        let is_plain = registries.iter().any(|registry| registry.origin() == plain.origin());
        let url = if is_plain { plain } else { as_folder(&format!("https:{place}"))? };
        let below = registries.iter().filter(|registry| {
            registry[..Position::AfterPath].starts_with(&url[..Position::AfterPath])
        });
        let mut header: HeaderValue = authorization(&settings, place)?.parse().ok()?;
        header.set_sensitive(true);
        let roots = [&url].into_iter().chain(below).map(|url| url.path().to_owned()).collect();
        Some(Token { target: Endpoint::from_url(&url).ok()?, header, roots })
    };
    let mut tokens: Vec<_> = settings.keys().filter_map(token).collect();
    tokens.sort_by_key(|token| std::cmp::Reverse(token.roots[0].len()));
    tokens
}

impl Token {
    /// Allows only package reads and audits, because one token often opens its host's whole API.
    pub fn covers(&self, method: &str, path: &str) -> bool {
        let mut rests = self.roots.iter().filter_map(|root| path.strip_prefix(root));
        PlainPath::new(path).is_some()
            && rests.any(|rest| match method {
                "GET" | "HEAD" => is_package(&percent_decode_str(rest).decode_utf8_lossy()),
                "POST" => AUDITS.contains(&rest),
                _ => false,
            })
    }
}

fn is_package(path: &str) -> bool {
    let segments: Vec<_> = path.split('/').collect();
    let is_version =
        |text: &str| text == "latest" || text.starts_with(|c: char| c.is_ascii_digit());
    let after_name = match segments[..] {
        // GitHub's tarballs: the scope, the name, the version and a digest.
        ["download", scope, _, _, _] if scope.starts_with('@') => return true,
        [scope, _, ref rest @ ..] if scope.starts_with('@') => rest,
        [name, ref rest @ ..] if !name.is_empty() && !name.starts_with(['-', '_']) => rest,
        _ => return false,
    };
    match after_name {
        [] => true,
        [version] => is_version(version),
        // GitLab puts a project's path before the package's name.
        [.., file] => file.ends_with(".tgz") && after_name.contains(&"-"),
    }
}

fn authorization(settings: &BTreeMap<String, String>, place: &str) -> Option<String> {
    let get = |name| settings.get(&format!("{place}:{name}")).filter(|value| !value.is_empty());
    let by_password = || {
        let password = STANDARD.decode(get("_password")?).ok()?;
        Some(STANDARD.encode([get("username")?.as_bytes(), b":", &password].concat()))
    };
    let basic = || Some(format!("Basic {}", get("_auth").cloned().or_else(by_password)?));
    get("_authToken").map(|token| format!("Bearer {token}")).or_else(basic)
}

fn as_folder(url: &str) -> Option<Url> {
    Url::parse(&format!("{}/", url.trim_end_matches('/'))).ok()
}

fn unquoted(value: &str) -> &str {
    let quoted =
        ['"', '\''].into_iter().find_map(|mark| value.strip_prefix(mark)?.split_once(mark));
    quoted.or_else(|| value.split_once(['#', ';'])).map_or(value, |(value, _)| value.trim_end())
}

/// Fills in `${NAME}`, and `${NAME?}`, which may be unset.
fn expanded(text: &str, lookup: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    let mut parts = text.split("${");
    let start = parts.next()?.to_owned();
    parts.try_fold(start, |text, part| {
        let (name, rest) = part.split_once('}')?;
        let value = lookup(name.trim_end_matches('?')).or(name.ends_with('?').then(String::new))?;
        Some(text + &value + rest)
    })
}
