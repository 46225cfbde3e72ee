//! Takes what looks like a secret out of a text before it is logged or shown.

use std::sync::LazyLock;

use regex_lite::Regex;

/// In each pattern, the first group is kept and the rest of the match is redacted.
const SHAPES: [&str; 7] = [
    r#"(?i)((?:bearer|basic)\s+|authorization:\s*(?:bearer\s+|basic\s+|token\s+)?)[^\s'"]{4,}"#,
    r#"(?i)([\w.-]*(?:token|secret|passw(?:or)?d|api[_-]?key|access[_-]?key|_key|credential|cookie)[\w.-]*["']?\s*(?:=|:\s|"\s*:)\s*)(?:"[^"]*"|'[^']*'|[^\s'"&]+)"#,
    r#"(?i)(--[\w-]*(?:token|secret|passw(?:or)?d|api-key)\s+|(?:-u|--user)\s+[^\s:]+:)(?:"[^"]*"|'[^']*'|\S+)"#,
    r"(://)[^/\s@]+@",
    r#"(://[^\s?'"]+\?)[^\s'"]+"#,
    r"()\b(?:sk-|sk_live_|gh[pousr]_|github_pat_|glpat-|xox[abpr]-|npm_|AKIA|AIza|eyJ)[\w.-]{12,}",
    r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----).*",
];
const MAX_CHARACTERS: usize = 1000;

static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    SHAPES.iter().map(|shape| Regex::new(shape).expect("the shapes are valid")).collect()
});

pub fn looks_secret(text: &str) -> bool {
    PATTERNS.iter().any(|pattern| pattern.is_match(text))
}

pub fn redacted(subject: &str, secrets: &[String]) -> String {
    // Search twice the length that is kept, so that no secret is cut before it is recognised.
    let mut text: String = subject.chars().take(2 * MAX_CHARACTERS).collect();
    for secret in secrets.iter().map(|secret| secret.trim()).filter(|secret| secret.len() >= 4) {
        text = text.replace(secret, "[redacted]");
    }
    for pattern in PATTERNS.iter() {
        text = pattern.replace_all(&text, "${1}[redacted]").into_owned();
    }
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Shows only the name in `NAME=value`. A line of base64 can look like a name and `=` too, but has
/// no value after it, and is masked whole.
pub fn masked(line: &str) -> String {
    let is_name = |name: &str| {
        let name = name.strip_prefix("export ").unwrap_or(name);
        name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
    };
    match line.split_once('=') {
        Some((name, value)) if is_name(name) && value.contains(char::is_alphanumeric) => {
            format!("{name}=***")
        }
        _ => "***".into(),
    }
}
