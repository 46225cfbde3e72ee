//! What a piece of text looks like, whatever its key.

use super::has_placeholder;
use super::text::span_of;
use crate::secrets::detect::{is_listed, known_tokens, token_prefixes};
use crate::secrets::randomness::{is_placeholder, looks_random, words_in};

/// A value made only of these words, and of at least one from `DUMMY_MARKS`, asks to be replaced.
const DUMMY_FILLERS: &str = "a the this me it to in with goes api access auth client app db private
    secret key token password pass user name value id not real be please put my";
const DUMMY_MARKS: &str = "change changethis changeit replace replaceme insert enter todo tbd fixme
    your here fake test testing unset yourpassword";

/// This much of a token is enough to know it by.
const MAX_TOKEN_BYTES: usize = 300;
/// A text with more words that start like a token counts as holding one, which bounds the time.
const MAX_CANDIDATES: usize = 8;

pub fn is_number(text: &str) -> bool {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut parts = digits.splitn(2, '.');
    parts.all(|part| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit()))
}

/// Whether each run of letters and digits is short, or is words with at most a number or two.
pub fn is_plain(text: &str) -> bool {
    let is_plain_run = |run: &str| {
        let run = run.as_bytes();
        let count = |test: fn(&u8) -> bool| run.iter().filter(|it| test(it)).count();
        let (digits, vowels) =
            (count(u8::is_ascii_digit), count(|it| b"aeiouyAEIOUY".contains(it)));
        let pieces = words_in(run).count()
            + run.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).count();
        match run.len() {
            0..=7 => true,
            // A date, as in the name of a model or a release.
            8 if digits == 8 => true,
            length => {
                length <= 48
                    && digits <= 4
                    && count(u8::is_ascii_hexdigit) < length
                    && pieces * 3 <= length + 3
                    && (length < 12 || vowels * 5 >= length - digits)
                    && !(length >= 16 && looks_random(run))
            }
        }
    };
    text.split(|it: char| !it.is_ascii_alphanumeric()).all(is_plain_run)
        && !long_words(text).any(|word| word.contains('+') && looks_random(word.as_bytes()))
}

/// The runs that are long enough to be a generated secret.
pub fn long_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"_+-".contains(it));
    words.filter(|word| word.len() >= 20)
}

pub fn is_random(word: &str) -> bool {
    !is_plain(word) && looks_random(word.as_bytes())
}

/// A UUID, or a digest as git, Docker and npm write it.
pub fn is_hash_or_id(word: &str) -> bool {
    let is_hex = |part: &str| part.bytes().all(|it| it.is_ascii_hexdigit());
    word.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && word.split('-').all(is_hex)
        || [40, 64].contains(&word.len()) && is_hex(word)
        || ["sha1-", "sha256-", "sha384-", "sha512-"].iter().any(|it| word.starts_with(it))
}

/// Whether a person wrote this to say that a secret belongs here.
pub fn is_dummy(value: &str) -> bool {
    let words = || words_in(value.as_bytes());
    let is_repeat =
        value.len() >= 3 && ["xX", "*", "."].iter().any(|it| value.chars().all(|c| it.contains(c)));
    let inside = value.strip_prefix('<').and_then(|it| it.strip_suffix('>'));
    let is_typed = |it: char| it.is_ascii_alphanumeric() || " _-.".contains(it);
    if is_repeat || value.len() > 100 || !inside.unwrap_or(value).chars().all(is_typed) {
        return is_repeat;
    }
    let is_request = words().any(|word| is_listed(DUMMY_MARKS, word))
        && words().all(|word| is_listed(DUMMY_MARKS, word) || is_listed(DUMMY_FILLERS, word))
        && !value.contains(|it: char| it.is_ascii_digit());
    // Digits in a row, such as `123456`, are a bad password and not a dummy.
    let letters: Vec<_> = value.bytes().filter(|it| !it.is_ascii_digit()).collect();
    let is_marked = is_placeholder(&letters) && !long_words(value).any(is_random);
    inside.is_some_and(is_plain) || is_request || is_marked
}

/// A package's version or a range of them, such as `^9.0.0`.
pub fn is_version(value: &str) -> bool {
    let range = value.strip_prefix("npm:").or(value.strip_prefix("workspace:")).unwrap_or(value);
    let number = range.trim_start_matches(['^', '~', '>', '<', '=', ' ']);
    let has_sign = number.len() < range.len() || number.contains('.');
    is_listed("* ^ ~ latest next", range)
        || has_sign && number.starts_with(|it: char| it.is_ascii_digit()) && is_plain(number)
}

/// Whether the text has `user:password@host` with no scheme, as a proxy or Go's MySQL driver takes.
pub fn has_login(text: &str) -> bool {
    let password = |word| Some(str::split_once(word, ':')?.1.rsplit_once('@')?.0);
    let is_real = |it: &str| !it.is_empty() && !it.contains(['/', '\0']) && !is_dummy(it);
    let words =
        text.split_whitespace().filter(|it| !it.starts_with("mailto:") && !it.contains("npm:"));
    words.filter(|it| !it.contains("@sha256:")).filter_map(password).any(is_real)
}

/// The provider's prefix that a token starts with.
pub fn token_prefix(value: &str) -> Option<&'static str> {
    token_prefixes().find(|prefix| value.starts_with(prefix))
}

/// The prefixes of the providers' tokens in a text.
pub fn tokens_in(text: &str) -> impl Iterator<Item = &'static str> {
    let bytes = text.as_bytes();
    let starts = (0..text.len().saturating_sub(16)).filter(|&at| {
        bytes[at].is_ascii_alphabetic() && (at == 0 || !bytes[at - 1].is_ascii_alphanumeric())
    });
    let candidates = starts.filter_map(|at| {
        let prefix = token_prefix(&text[at..])?;
        let nearby = &text[at..text.floor_char_boundary(at + MAX_TOKEN_BYTES)];
        let is_end = |it: char| !it.is_ascii_alphanumeric() && !"_-./+".contains(it);
        let body = nearby[prefix.len()..].split(is_end).next()?;
        (body.len() >= 12).then_some((prefix, body, nearby))
    });
    candidates.enumerate().filter_map(|(index, (prefix, body, nearby))| {
        let is_known = || known_tokens(nearby.as_bytes()).any(|(span, _)| span.start == 0);
        let is_token = index >= MAX_CANDIDATES || is_random(body) || body.len() >= 16 && is_known();
        is_token.then_some(prefix)
    })
}

pub fn has_private_key(text: &str) -> bool {
    text.contains("PRIVATE KEY") && text.contains("-----BEGIN ") || text.contains("PuTTY-User-Key")
}

/// The user and password in a key that is a URL, with or without its scheme.
pub fn credentials_in(key: &str) -> Option<&str> {
    let (scheme, rest) = key.split_once("//")?;
    // An `@` after a slash starts an npm scope.
    let mut ends = rest.rmatch_indices('@').map(|(at, _)| &rest[..at]);
    let is_login = |user: &str| scheme.ends_with("ssh:") && !user.contains(':') && is_plain(user);
    ends.find(|user| !user.ends_with('/')).filter(|user| !is_login(user))
}

/// A key with `cover` for each part that may be a secret, or `None` if it has no such part. A
/// placeholder counts as one, so that a stand-in's entries have the same names as the real ones.
pub fn without_secret_parts(key: &str, cover: &str) -> Option<String> {
    let is_secret = |word: &str| has_placeholder(word.as_bytes()) || is_random(word);
    let has_secret =
        |part: &str| long_words(part).any(is_secret) || tokens_in(part).next().is_some();
    // Only a URL keeps its other parts. Elsewhere a slash may be a digit of base64.
    let is_covered_whole = !key.contains("//")
        && (has_secret(key) || long_words(&key.replace('/', "+")).any(is_secret));
    if has_private_key(key) || is_covered_whole {
        return Some(cover.to_owned());
    }
    let cover_parts = |text: &str| {
        let parts = text.split('/').map(|part| if has_secret(part) { cover } else { part });
        parts.collect::<Vec<_>>().join("/")
    };
    // The scheme decides whether a user counts as a credential, and a stand-in has only the covered one.
    let url = match key.split_once("//") {
        Some((scheme, rest)) => format!("{}//{rest}", cover_parts(scheme)),
        None => key.to_owned(),
    };
    let covered = match credentials_in(&url).map(|it| span_of(&url, it)) {
        Some(it) => format!("{}{cover}@{}", &url[..it.start], cover_parts(&url[it.end + 1..])),
        None => cover_parts(&url),
    };
    (covered != key || has_placeholder(key.as_bytes())).then_some(covered)
}
