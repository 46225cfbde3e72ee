//! Which lines of a text hold a secret, and of what kind.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::secrets::randomness::{is_placeholder, looks_random, words_in};

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    /// Source code, where a value without quotes is a variable and not a secret.
    Code,
    Other,
}

/// Each provider's kind of token, the prefixes that it uses, and the pattern of a live token. The
/// group captures the random part. A prefix comes before any shorter one that it starts with.
const TOKENS: [(&str, &str, &str); 23] = [
    (
        "Anthropic key",
        "sk-ant-api03- sk-ant-oat01- sk-ant-admin01- sk-ant-",
        r"sk-ant-[a-z]{2,8}\d\d-([\w-]{40,})",
    ),
    ("OpenRouter key", "sk-or-v1-", r"sk-or-v1-([0-9a-f]{64})"),
    ("OpenAI key", "sk-proj- sk-svcacct- sk-admin-", r"sk-(?:proj|svcacct|admin)-([\w-]{40,})"),
    ("OpenAI key", "sk-", r"sk-([[:alnum:]]{48})"),
    ("xAI key", "xai-", r"xai-([[:alnum:]]{60,})"),
    ("Google API key", "AIza", r"AIza([\w-]{35})"),
    ("Google OAuth secret", "GOCSPX-", r"GOCSPX-([\w-]{28})"),
    ("AWS access key", "AKIA ASIA", r"A[KS]IA([A-Z0-9]{16})"),
    ("Azure storage key", "AccountKey=", r"AccountKey=([[:alnum:]+/]{86})=="),
    ("DigitalOcean token", "dop_v1_ doo_v1_ dor_v1_", r"do[opr]_v1_([0-9a-f]{64})"),
    ("GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", r"gh[opusr]_([[:alnum:]]{36,})"),
    ("GitHub token", "github_pat_", r"github_pat_(\w{60,})"),
    ("GitLab token", "glpat- gldt- glrt- glptt-", r"gl(?:pat|dt|rt|ptt)-([\w-]{20,})"),
    ("npm token", "npm_", r"npm_([[:alnum:]]{36})"),
    ("PyPI token", "pypi-", r"pypi-AgE([\w-]{50,})"),
    ("Hugging Face token", "hf_", r"hf_([[:alpha:]]{34})"),
    (
        "Slack token",
        "xoxa- xoxb- xoxp- xoxr- xoxs-",
        r"xox[abprs]-(?:\d{6,}-){1,3}([[:alnum:]]{20,})",
    ),
    (
        "Slack webhook",
        "hooks.slack.com/services/",
        r"hooks\.slack\.com/services/T\w+/B\w+/([[:alnum:]]{24})",
    ),
    ("Stripe key", "sk_live_ rk_live_ sk_test_ rk_test_ whsec_", r"[rs]k_live_([[:alnum:]]{20,})"),
    ("SendGrid key", "SG.", r"SG\.([\w-]{22}\.[\w-]{43})"),
    ("Vault token", "hvb. hvs.", r"hv[bs]\.([\w-]{24,})"),
    ("private key", "AGE-SECRET-KEY-1", r"AGE-SECRET-KEY-1([0-9A-Z]{58})"),
    ("JSON web token", "eyJ", r"eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.([\w-]{40,})"),
];

/// Code that reads keys is full of the header alone, so the first line of a body must follow.
const PRIVATE_KEY: &str = r#"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[\s"'`+,\\*/#]|\\[nr]|[A-Za-z-]{4,12}: [^\n\\]{1,80})*[[:alnum:]+/]{60}|PuTTY-User-Key-File-\d: [^\n]+\nEncryption: "#;
const URL_PASSWORD: &str = r#"://[\w.%+-]{0,64}:([\w.%+~!*=-]{12,200})@[\w\[]"#;
const HEADER: &str = r"(?:Bearer|Basic) ([\w+/=.~-]{20,})";
/// A name, perhaps a type, an operator, perhaps a quote, the value, and what ends it.
const ASSIGNMENT: &str = r#"(?i:secret|token|pass|pwd|key|credential|auth)[\w.-]{0,30}\\?["'`]?\]?[ \t]*(?::[ \t]*[\w&' ]{1,16}=|:=|=>|[:=>])[ \t]*[br]?\\?(["'`]?)([\w+/=.~!@#$%^&*-]{20,})(.?)"#;

pub(super) const SECRET_WORDS: &str =
    "secret secrets token password passwd pass passphrase pwd credential
    credentials auth apikey secretkey accesskey privatekey authtoken accesstoken apitoken";
/// Words that make a following `key` a secret. Alone it means little: every map has keys.
const KINDS_OF_KEY: &str = "api access account admin app auth client consumer deploy encryption
    hmac jwt license master priv private service session shared signing subscription";
const HARMLESS_WORDS: &str = "public pub publishable example sample dummy fake test mock expected
    next page pagination continuation idempotency request change lock hashed";
const HARMLESS_ENDINGS: &str = "id ids name names path file url uri arn endpoint type hash digest
    sha checksum fingerprint address version prefix pattern regex chars header env var";

static TOKEN_SHAPES: LazyLock<Regex> = LazyLock::new(|| compile(&TOKENS.map(|(.., shape)| shape)));
static PRIVATE_KEYS: LazyLock<Regex> = LazyLock::new(|| compile(&[PRIVATE_KEY]));
static URL_PASSWORDS: LazyLock<Regex> = LazyLock::new(|| compile(&[URL_PASSWORD]));
static HEADERS: LazyLock<Regex> = LazyLock::new(|| compile(&[HEADER]));
static ASSIGNMENTS: LazyLock<Regex> = LazyLock::new(|| compile(&[ASSIGNMENT]));

/// One matcher for all the patterns. It works on bytes, so a text need not be UTF-8.
pub(super) fn compile(patterns: &[&str]) -> Regex {
    let bytes = syntax::Config::new().unicode(false).utf8(false);
    Regex::builder().syntax(bytes).build_many(patterns).expect("the patterns are valid")
}

/// Whether `word` is one of the words in `list`, in any letter case.
pub fn is_listed(list: &str, word: impl AsRef<[u8]>) -> bool {
    list.split_ascii_whitespace()
        .any(|listed| word.as_ref().eq_ignore_ascii_case(listed.as_bytes()))
}

/// The most specific kind of secret on each line that has one. Lines count from 1.
pub fn secrets(text: &[u8], language: Language) -> BTreeMap<usize, &'static str> {
    let mut found: Vec<_> = known_tokens(text).map(|(span, kind)| (span.start, kind)).collect();
    found.extend(PRIVATE_KEYS.find_iter(text).map(|hit| (hit.start(), "private key")));
    let by_context = [(&URL_PASSWORDS, "password in a URL"), (&HEADERS, "authorization header")];
    for (pattern, kind) in by_context {
        let values = pattern.captures_iter(text).filter_map(|hit| hit.get_group(1));
        found.extend(values.filter(|it| looks_random(&text[*it])).map(|it| (it.start, kind)));
    }
    for hit in ASSIGNMENTS.captures_iter(text) {
        let groups = [0, 1, 2, 3].map(|group| hit.get_group(group));
        let [Some(whole), Some(quote), Some(value), Some(end)] = groups else { continue };
        if is_literal(&text[quote], &text[end], language)
            && is_secret_name(name_around(text, whole.start))
            && looks_random(&text[value])
        {
            found.push((whole.start, "random value with a secret's name"));
        }
    }
    let breaks: Vec<_> =
        if found.is_empty() { Vec::new() } else { memchr::memchr_iter(b'\n', text).collect() };
    let line = |at| breaks.partition_point(|&line_end| line_end < at) + 1;
    found.into_iter().rev().map(|(at, kind)| (line(at), kind)).collect()
}

/// The tokens in a provider's own format, each with its kind.
pub fn known_tokens(text: &[u8]) -> impl Iterator<Item = (Range<usize>, &'static str)> {
    TOKEN_SHAPES.captures_iter(text).filter_map(|hit| {
        let (whole, random) = hit.get_match().zip(hit.get_group(1))?;
        (stands_alone(text, whole.range()) && !is_placeholder(&text[random]))
            .then(|| (whole.range(), TOKENS[whole.pattern().as_usize()].0))
    })
}

/// How the providers' tokens begin. Looking for these is much cheaper than compiling the patterns.
pub(super) fn token_prefixes() -> impl Iterator<Item = &'static str> {
    TOKENS.iter().flat_map(|(_, prefixes, _)| prefixes.split(' '))
}

pub fn has_private_key(text: &[u8]) -> bool {
    PRIVATE_KEYS.is_match(text)
}

/// False if the match is only a part of a longer run of base64.
fn stands_alone(text: &[u8], span: Range<usize>) -> bool {
    let joins_before = match text[..span.start] {
        [.., b'\\', b'n' | b't'] => false,
        [.., last] => last.is_ascii_alphanumeric() || last == b'+',
        [] => false,
    };
    !joins_before && !text.get(span.end).is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'+')
}

fn is_literal(quote: &[u8], end: &[u8], language: Language) -> bool {
    match (quote, end) {
        ([], _) if language == Language::Code => false,
        ([], end) => !matches!(end, b"(" | b"[" | b"{" | b":"),
        (quote, end) => end == quote || end == b"\\",
    }
}

fn name_around(text: &[u8], at: usize) -> &[u8] {
    let in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.-".contains(byte);
    let before = text[..at].iter().rev().take(60).take_while(in_name).count();
    &text[at - before..at + text[at..].iter().take_while(in_name).count()]
}

pub(super) fn is_secret_name(name: &[u8]) -> bool {
    let words: Vec<_> = words_in(name).collect();
    // In an environment variable such as `STRIPE_KEY`, any `_KEY` counts.
    let is_variable = name.ends_with(b"_KEY") && !name.iter().any(u8::is_ascii_lowercase);
    // A "client token" only makes a request safe to repeat.
    let is_nonce =
        matches!(words[..], [.., a, b] if is_listed("client", a) && is_listed("token", b));
    let is_key = |pair: &[&[u8]]| is_listed(KINDS_OF_KEY, pair[0]) && is_listed("key", pair[1]);
    (is_variable
        || words.iter().any(|word| is_listed(SECRET_WORDS, word))
        || words.windows(2).any(is_key))
        && !is_nonce
        && !words.iter().any(|word| is_listed(HARMLESS_WORDS, word))
        && !words.last().is_some_and(|word| is_listed(HARMLESS_ENDINGS, word))
}
