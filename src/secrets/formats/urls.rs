//! Where the secrets in a URL are. People do not escape the passwords in their settings, and URLs
//! there hold references, so a parser that follows the standard would cut them in the wrong place.

use std::ops::Range;

use super::judge::REFERENCE;
use super::keys::Key;
use super::shapes::{is_number, is_plain, tokens_in};
use super::text::span_of;
use crate::secrets::detect::is_listed;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// A password, a token in the user's place, or the value of a parameter such as `token`.
    Credential,
    /// Something that is not plainly harmless.
    Unknown,
    /// A further such parameter, with its name. It may be the rest of a password with `&` in it.
    Surplus { is_credential: bool },
}

/// The parts that must not be shown, in order. `None` if the text is no URL. Each harmless
/// reference in it must be masked with `REFERENCE`.
pub fn hidden_parts(key: &Key, url: &str) -> Option<Vec<(Range<usize>, Part)>> {
    let (scheme, rest) = url.split_once("://")?;
    let is_scheme = scheme.len() <= 32
        && scheme.starts_with(|it: char| it.is_ascii_lowercase() || it == REFERENCE)
        && has_only(scheme, "+.-:_")
        && is_plain(scheme);
    if !is_scheme {
        return None;
    }
    let whole =
        if credentials_end(scheme, rest).is_some() { Part::Credential } else { Part::Unknown };
    let parts = parts_after_scheme(key, scheme, rest).unwrap_or(vec![(rest, whole)]);
    Some(parts.into_iter().map(|(text, part)| (span_of(url, text), part)).collect())
}

/// `None` if it is unclear which part is the host.
fn parts_after_scheme<'a>(key: &Key, scheme: &str, url: &'a str) -> Option<Vec<(&'a str, Part)>> {
    let (mut parts, mut rest) = (Vec::new(), url);
    if let Some(end) = credentials_end(scheme, url) {
        parts.extend(hidden_credentials(scheme, &url[..end])?);
        rest = &url[end + 1..];
    }
    let (hosts, rest) = rest.split_at(rest.find(['/', '?', ';', '#']).unwrap_or(rest.len()));
    if !hosts.split(',').all(is_host) {
        return None;
    }
    let (path, query) = rest.split_at(rest.find(['?', ';', '#']).unwrap_or(rest.len()));
    // Whoever knows a webhook's path can use it, however plain it looks.
    let is_webhook = scheme.starts_with("http")
        && (key.is_secret() || key.has_word("webhook hook") || hosts.starts_with("hook"))
        && !hosts.starts_with("localhost");
    let is_shown = |it: &str| it.is_empty() || !is_webhook && is_plain_part(it, "._~-@%+:*");
    if let Some(segment) = path.split('/').find(|it| !is_shown(it)) {
        let part = if is_webhook { Part::Credential } else { Part::Unknown };
        parts.push((&path[span_of(path, segment).start..], part));
    }
    parts.extend(hidden_parameters(query));
    Some(parts)
}

/// The user and password end at the last `@`, unless that starts an npm scope in the path.
fn credentials_end(scheme: &str, rest: &str) -> Option<usize> {
    let host = rest.split('/').next().unwrap_or(rest);
    let has_scopes = scheme.ends_with("http") || scheme.ends_with("https") || scheme == "file";
    let is_clear = host.rsplit('@').next().is_some_and(is_host)
        && (host.contains('.') || !host.contains(':') || host.contains("localhost:"));
    let mut ends = rest.rmatch_indices('@').map(|(at, _)| at);
    ends.find(|&at| !(has_scopes && is_clear && rest[..at].ends_with('/')))
}

/// The outer `None` means that the `@` may be in the path or the query instead.
fn hidden_credentials<'a>(scheme: &str, both: &'a str) -> Option<Option<(&'a str, Part)>> {
    if let Some((before, after)) = both.split_once(['/', '?', ';', '#'])
        && (before.rsplit('@').next().is_some_and(is_host)
            || after.contains(['?', ';']) && after.contains('='))
    {
        return None;
    }

    let is_name = |user: &str| is_plain_part(user, "._-@%+");
    Some(match both.split_once(':') {
        // Over HTTP, a user with no password is a token.
        None if is_reference(both)
            || is_name(both) && !scheme.contains("http") && !scheme.contains("redis") =>
        {
            None
        }
        Some((user, password)) if is_name(user) && is_reference(password) => None,
        Some((user, "")) if is_name(user) && !scheme.contains("http") => None,
        Some((user, password))
            if is_name(user) && !is_listed("x x-oauth-basic", password) && !password.is_empty() =>
        {
            Some((password, Part::Credential))
        }
        _ => Some((both, Part::Credential)),
    })
}

/// `query` starts with its `?`, `;` or `#`.
fn hidden_parameters(query: &str) -> Vec<(&str, Part)> {
    let mut parts = Vec::new();
    for parameter in query.split(['?', '&', ';', '#']).filter(|it| !it.is_empty()) {
        let named = parameter.split_once('=').filter(|(name, _)| is_plain_part(name, "._-"));
        let (name, value) = named.unwrap_or(("", parameter));
        let key = Key::default().member(name);
        let is_secret = key.mentions_secret() || key.ends_in("sig signature code");
        let is_harmless = named.is_some() && value.chars().all(|it| it == REFERENCE)
            || !is_secret
                && named.is_some()
                && (is_listed("true false", value)
                    || is_number(value) && (key.is_amount() || value.len() < 3)
                    || key.is_setting() && is_plain_part(value, "._-/%+:"));
        if is_harmless {
            continue;
        }
        let span = span_of(query, parameter);
        parts.push(match (parts.is_empty(), is_secret) {
            (true, true) => (value, Part::Credential),
            (true, false) => (value, Part::Unknown),
            (false, is_credential) => {
                (&query[span.start - 1..span.end], Part::Surplus { is_credential })
            }
        });
    }
    parts
}

/// A host, which may be empty as in `file:///`, and perhaps a port.
fn is_host(text: &str) -> bool {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port),
        _ => (text, "0"),
    };
    let is_address = |it: &str| it.bytes().all(|it| it.is_ascii_hexdigit() || b":.".contains(&it));
    let address = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    (port.parse::<u16>().is_ok() || is_reference(port))
        && address.map_or(has_only(host, "._-*"), is_address)
        && tokens_in(host).next().is_none()
        && (host.contains('.') || is_plain(host))
}

fn is_reference(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it == REFERENCE)
}

fn is_plain_part(text: &str, signs: &str) -> bool {
    has_only(text, signs) && is_plain(text) && tokens_in(text).next().is_none()
}

fn has_only(text: &str, signs: &str) -> bool {
    text.chars().all(|it| it.is_ascii_alphanumeric() || it == REFERENCE || signs.contains(it))
}
