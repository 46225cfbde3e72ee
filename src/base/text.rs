//! Shows untrusted text so that it cannot forge or hide what stands around it.

use std::path::Path;

/// One line, with control, invisible and direction-changing characters spelled out.
pub fn one_line(text: &str) -> String {
    spelled_out(text, |_| false)
}

/// Like `one_line`, but keeps line breaks and tabs.
pub fn printable(text: &str) -> String {
    spelled_out(&text.replace("\r\n", "\n"), |character| matches!(character, '\n' | '\t'))
}

pub fn path(path: &Path) -> String {
    one_line(&path.to_string_lossy())
}

/// The first `limit` characters, followed by a count of those that were cut.
pub fn shortened(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        None => text.to_owned(),
        Some((end, _)) => {
            format!("{}… ({} more characters)", &text[..end], text[end..].chars().count())
        }
    }
}

/// The first `limit` items, followed by a count of the rest.
pub fn some_of(items: &[String], limit: usize) -> String {
    let shown = items[..limit.min(items.len())].join(", ");
    match items.len().saturating_sub(limit) {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

fn spelled_out(text: &str, keep: impl Fn(char) -> bool) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if keep(character) || matches!(character, '\'' | '"' | '\\') {
            shown.push(character);
        } else if is_blank_letter(character) {
            shown.extend(character.escape_unicode());
        } else {
            shown.extend(character.escape_debug());
        }
    }
    shown
}

/// Unicode counts these as printable, though they draw nothing.
fn is_blank_letter(character: char) -> bool {
    matches!(character, '\u{115f}' | '\u{1160}' | '\u{2800}' | '\u{3164}' | '\u{ffa0}')
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_could_hide_text_is_spelled_out() {
        assert_eq!(
            one_line("ls\n\x1b[2Krm \u{202e}x\u{200b}\u{3164}"),
            r"ls\n\u{1b}[2Krm \u{202e}x\u{200b}\u{3164}"
        );
        assert_eq!(one_line(r#"echo "é" '日本' a\ b"#), r#"echo "é" '日本' a\ b"#);
        assert_eq!(printable("a\r\n\tb\rc"), "a\n\tb\\rc");
    }

    #[test]
    fn shortening_says_what_is_missing() {
        assert_eq!(shortened("äöüß", 4), "äöüß");
        assert_eq!(shortened("äöüß", 1), "ä… (3 more characters)");
    }
}
