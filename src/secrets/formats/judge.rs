//! Whether a value is plainly harmless, and whether it looks secret. Most values are neither.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use super::keys::{Key, is_flag};
use super::references::{Reference, references};
use super::shapes::{self, is_dummy, is_number, is_plain, is_random, long_words, tokens_in};
use super::text::{BREAKS, span_of};
use super::urls::{self, Part};
use crate::secrets::detect::is_listed;
use crate::secrets::randomness::{looks_random, words_in};
use crate::secrets::tokens::{self, PLAIN_VALUES, PUBLIC_WORDS};

/// Masks each byte of a harmless reference. No text holds it, since a file with one is refused.
pub const REFERENCE: char = '\0';
const FLAGS: &str = "true false yes no on off null nil none undefined enabled disabled 0 1";
/// Google's API keys and JSON web tokens are also made to be given to browsers.
const CLIENT_TOKENS: &str = "AIza eyJ";
const MAX_SETTING_BYTES: usize = 500;
/// A longer line that speaks of a secret counts as holding one, since the search is not linear.
const MAX_SEARCHED_BYTES: usize = 1000;
/// A longer value counts as a secret, unread.
pub const MAX_JUDGED_BYTES: usize = 16 << 10;

pub fn is_harmless(key: &Key, value: &str) -> bool {
    let value = value.trim();
    // People write quotes in Java's properties too, where they are a part of the value.
    let value = value.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(value);
    if value.is_empty() || is_listed(FLAGS, value) {
        return true;
    }
    if value.len() > MAX_JUDGED_BYTES || value.contains(REFERENCE) || shapes::has_private_key(value)
    {
        return false;
    }
    if key.is_package() && shapes::is_version(value) || is_options(value) && !key.mentions_secret()
    {
        return true;
    }
    if key.is_public() {
        return is_for_browsers(key, value);
    }
    let masked = masked(key, value);
    if is_only_references(&masked) {
        return true;
    }
    let is_shown = if masked.contains("://") {
        let is_open = |url| urls::hidden_parts(key, url).is_some_and(|parts| parts.is_empty());
        let may_be_url = !key.is_secret() || key.ends_in("dsn string");
        // 1Password's `op://` names a secret, and does not hold it.
        (may_be_url || masked.starts_with("op://")) && items(&masked).all(is_open)
    } else if is_number(value) {
        is_harmless_number(key, value)
    } else {
        is_harmless_setting(key, &masked)
    };
    is_shown && tokens_in(value).next().is_none()
}

/// The URLs of a list of them. A comma may also be inside one, between its hosts.
pub fn items(value: &str) -> impl Iterator<Item = &str> {
    let words = value.split_whitespace();
    words.flat_map(|word| {
        let is_list = word.split(',').all(|item| item.contains("://"));
        word.split(move |it| is_list && it == ',')
    })
}

/// Options with at most a number for a value, such as `--max-old-space-size=4096`.
fn is_options(value: &str) -> bool {
    value.split_whitespace().all(|option| match option.split_once('=') {
        Some((flag, number)) => {
            is_flag(flag)
                && is_number(number)
                && is_harmless_number(&Key::default().member(flag), number)
        }
        None => is_flag(option) || option == "-y",
    })
}

fn is_for_browsers(key: &Key, value: &str) -> bool {
    let has_password = shapes::credentials_in(value).is_some_and(|it| it.contains(':'));
    let is_for_clients =
        |prefix| is_listed(CLIENT_TOKENS, prefix) && !key.has_word("service secret");
    let own_prefix = shapes::token_prefix(value).filter(|it| value.len() >= it.len() + 8);
    // A shell takes several assignments on one line, and only the first has the public prefix.
    let has_assignment = value.split([' ', '\t', ';']).skip(1).any(|word| {
        word.split_once('=').is_some_and(|(name, _)| {
            !name.contains(char::is_lowercase) || tokens::is_secret_name(name)
        })
    });
    !has_password
        && !has_assignment
        && !value.contains('\n')
        && tokens_in(value).chain(own_prefix).all(is_for_clients)
}

fn is_only_references(masked: &str) -> bool {
    let mut words = masked.split(|it| it == REFERENCE || " :/-_.,@".contains(it));
    masked.contains(REFERENCE) && words.all(|it| it.is_empty() || is_listed(PLAIN_VALUES, it))
}

fn is_harmless_number(key: &Key, number: &str) -> bool {
    let digits = number.split('.').next().unwrap_or(number).len();
    match key.mentions_secret() {
        true => key.is_amount() && !key.is_secret() && number.len() <= 10,
        // A PIN has four digits or more.
        false if key.is_amount() || key.is_setting() => number.len() <= 12,
        false => digits <= 3 && number.len() <= 6,
    }
}

fn is_harmless_setting(key: &Key, value: &str) -> bool {
    let has_only = |signs: &str| {
        value.chars().all(|it| {
            it.is_alphanumeric() || !it.is_ascii() || it == REFERENCE || signs.contains(it)
        })
    };
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    // Such as `15m` or `10 MB`.
    let unit = value.trim_start_matches(|it: char| it.is_ascii_digit());
    let is_amount =
        unit.len() < value.len() && is_listed("ms s m h d w y k kb mb g gb days", unit.trim());
    let is_address = value == "localhost"
        || value.parse::<SocketAddr>().is_ok()
        || value.parse::<IpAddr>().is_ok();
    let fits_key = if key.is_secret() {
        key.is_path() && is_path
    } else if key.mentions_secret() {
        key.is_choice() || key.is_path() && value.contains(['/', '.']) || is_amount
    } else {
        key.is_setting()
            || is_amount
            || is_address
            || is_path && !value.contains(' ') && value.matches('/').count() > 1
    };
    fits_key
        && value.len() <= MAX_SETTING_BYTES
        && has_only(" _.-/,:@*~^+[]()'\\<>")
        && !may_be_login(key, value)
        && is_plain(value)
        && !has_named_token(value, is_dummy)
}

/// Whether a value may be `user:password`, `user:password@host` or Oracle's `user/password@host`.
fn may_be_login(key: &Key, value: &str) -> bool {
    let is_port = |text: &str| text.parse::<u16>().is_ok() || text.starts_with(REFERENCE);
    value.rsplit_once('@').is_some_and(|(before, _)| before.contains([':', '/']))
        || value.rsplit_once(':').is_some_and(|(_, last)| {
            key.ends_in("user username")
                || key.ends_in("proxy server host connection database db") && !is_port(last)
        })
}

/// The value with `REFERENCE` for each byte of each reference that has no secret default.
pub fn masked(key: &Key, value: &str) -> String {
    let mut masked = value.to_owned();
    for reference in references(value) {
        if hidden_literals(key, value, &reference).next().is_none() {
            let mask = REFERENCE.to_string().repeat(reference.span.len());
            masked.replace_range(reference.span, &mask);
        }
    }
    masked
}

/// A default is shown if it is harmless under its variable, or under the key whose whole value it
/// is. If one of the two speaks of a secret, then that one decides.
pub fn hidden_literals(
    key: &Key,
    value: &str,
    reference: &Reference,
) -> impl Iterator<Item = Range<usize>> {
    let variable = Key::default().member(reference.name);
    let is_whole = reference.span.len() == value.len();
    let hidden = reference.literals.iter().filter(move |&at| {
        let is_open = |key| is_harmless(key, &value[at.clone()]);
        let is_shown = match (key.mentions_secret(), variable.mentions_secret()) {
            (true, true) => is_open(key) && is_open(&variable),
            (true, false) => is_open(key),
            (false, true) => is_open(&variable),
            (false, false) => is_open(&variable) || is_whole && is_open(key),
        };
        !is_shown
    });
    hidden.cloned()
}

pub fn looks_secret(key: &Key, value: &str) -> bool {
    let value = value.trim();
    if is_harmless(key, value) {
        return false;
    }
    if value.len() > MAX_JUDGED_BYTES
        || shapes::has_private_key(value) && !value.contains("...")
        || tokens_in(value).next().is_some()
    {
        return true;
    }
    // From here on, each reference is judged by its defaults alone.
    let mut masked = value.to_owned();
    for reference in references(value) {
        let variable = Key::default().member(reference.name);
        let judge = if variable.is_secret() { &variable } else { key };
        let mut literals = hidden_literals(key, value, &reference);
        if literals.any(|at| looks_secret(judge, &value[at])) {
            return true;
        }
        masked.replace_range(
            reference.span.clone(),
            &REFERENCE.to_string().repeat(reference.span.len()),
        );
    }
    if is_only_references(&masked) {
        return false;
    }
    let urls = items(&masked).map(|url| Some((url, urls::hidden_parts(key, url)?)));
    // If this is no list of URLs, then it may be one URL with a space in its password.
    let whole = || {
        let parts = urls::hidden_parts(key, &masked)?;
        parts.iter().any(|it| it.1 == Part::Credential).then(|| vec![(masked.as_str(), parts)])
    };
    if let Some(urls) = urls.collect::<Option<Vec<_>>>().or_else(whole) {
        return key.is_secret() && !key.ends_in("dsn string") && !is_dummy(value)
            || urls.iter().any(|(url, parts)| parts.iter().any(|it| part_looks_secret(url, it)));
    }
    // Compose lists the names of the secrets that a service gets.
    if key.is_named("secrets") && is_plain(value) && tokens::is_secret_name(value) {
        return false;
    }
    if key.suggests_secret() || key.is_bundler_host() {
        let token = value.strip_prefix("Bearer ").unwrap_or(value);
        return !is_dummy(token);
    }
    let is_public = key.ends_in(PUBLIC_WORDS)
        || key.has_word("public publishable fingerprint")
        || value.starts_with("-----BEGIN ");
    has_named_token(&masked, is_dummy)
        || shapes::has_login(&masked)
        || !is_public && has_random_word(&masked)
}

fn part_looks_secret(url: &str, (at, part): &(Range<usize>, Part)) -> bool {
    let text = &url[at.clone()];
    // An id in a path is as good as a token, but for a commit's, and that of an Azure feed.
    let is_public =
        |word: &str| url.contains("/_packaging/") || url.contains("git") && word.len() == 40;
    let is_token = |word| is_random(word) && !(shapes::is_hash_or_id(word) && is_public(word));
    match part {
        Part::Credential | Part::Surplus { is_credential: true } => !is_dummy(text),
        _ => long_words(text).any(is_token) || has_named_token(text, is_dummy),
    }
}

/// Manuals write `user:password@host`, or make up a name such as `proxypass`.
fn is_from_manual(text: &str) -> bool {
    let is_made_up = ["pass", "password", "pwd", "token"].iter().any(|it| text.ends_with(it));
    is_dummy(text) || is_made_up && text.bytes().all(|it| it.is_ascii_lowercase())
}

pub fn key_looks_secret(key: &str) -> bool {
    let is_password = |it: &str| !is_dummy(it) && !it.contains("${");
    shapes::credentials_in(key).is_some_and(is_password)
        || shapes::has_private_key(key)
        || tokens_in(key).next().is_some()
        || has_random_word(key)
}

pub fn comment_looks_secret(comment: &str) -> bool {
    // A link to a page often has an id in it, so only a webhook's counts.
    let is_link =
        |word: &&str| word.contains("://") && !word.contains("hook") && !word.contains('@');
    tokens_in(comment).next().is_some()
        || shapes::has_private_key(comment) && !comment.contains("...")
        || has_named_token(&masked(&Key::default(), comment), is_from_manual)
        || has_secret_element(comment)
        || comment.split_whitespace().filter(|word| !is_link(word)).any(has_random_word)
}

fn has_random_word(text: &str) -> bool {
    // Base64 has slashes, which would otherwise cut it into words too short to judge.
    let is_base64 = |word: &str| {
        word.len() >= 32
            && word.bytes().all(|it| it.is_ascii_alphanumeric() || b"+/=".contains(&it))
            && !shapes::is_hash_or_id(word)
            && word.contains(|it: char| it.is_ascii_uppercase())
            && !is_plain(word)
            && looks_random(word.as_bytes())
    };
    let is_digest = |word: &str| {
        shapes::is_hash_or_id(word)
            || ["sha256:", "sha512."]
                .iter()
                .any(|it| text[..span_of(text, word).start].ends_with(it))
    };
    let mut words = text.split_whitespace().filter(|word| !shapes::is_hash_or_id(word));
    words.any(|word| is_base64(word) || long_words(word).any(|it| is_random(it) && !is_digest(it)))
}

/// Whether a text such as a command line or a comment gives a secret's name a value.
fn has_named_token(text: &str, is_dummy: fn(&str) -> bool) -> bool {
    text.split(BREAKS).any(|line| has_named_token_on_line(line, is_dummy))
}

fn has_named_token_on_line(text: &str, is_dummy: fn(&str) -> bool) -> bool {
    // Compiling the patterns takes time, which most files need not spend.
    let mut names = text.split(|it: char| !it.is_ascii_alphanumeric() && !"_.-".contains(it));
    let may_have = text.contains([' ', '=', ':'])
        && (text.contains("://") && text.contains(['@', '?'])
            || text.contains("Basic ")
            || names.any(tokens::is_secret_name));
    if !may_have || text.len() > MAX_SEARCHED_BYTES {
        return may_have;
    }
    let is_secret = |at: Range<usize>| {
        let token = text[at.clone()].trim_end_matches(['*', '/', '-', '>', ' ']);
        // After `password:`, several words without quotes are a sentence.
        let is_prose = text[..at.start].trim_end().ends_with(':')
            && token.split_whitespace().count() > 2
            && words_in(token.as_bytes()).count() > 2;
        !is_prose && !is_dummy(token) && !token.contains(REFERENCE)
    };
    tokens::named_tokens(text).into_iter().any(is_secret)
}

/// Whether a comment holds XML such as `<password>x</password>`.
fn has_secret_element(text: &str) -> bool {
    text.split('<').filter_map(|it| it.split_once('>')).any(|(name, value)| {
        let key = Key::default().member(name);
        let is_sentence = value.split_whitespace().count() > 2;
        name.chars().all(char::is_alphanumeric)
            && key.is_secret()
            && !is_sentence
            && !is_from_manual(value)
            && looks_secret(&key, value)
    })
}
