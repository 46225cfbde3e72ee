//! Shows untrusted text as code that it cannot break out of.

/// A Markdown code span on one line. Line breaks and invisible characters are spelled out as
/// escapes. The caller must not put it next to a backtick, after a backslash or in a table.
pub fn code_span(text: &str) -> String {
    let text = spelled_out(text, &[]);
    let ticks = "`".repeat(longest_backtick_run(&text) + 1);
    // Markdown strips one space from each end of a code span, unless the span is all spaces.
    let padding = match text.trim_matches(' ') {
        "" if text.is_empty() => return "` `".to_owned(),
        "" => "",
        _ if text.starts_with(['`', ' ']) || text.ends_with(['`', ' ']) => " ",
        _ => "",
    };
    format!("{ticks}{padding}{text}{padding}{ticks}")
}

/// A fenced Markdown block that ends with a line break. Invisible characters are spelled out as
/// escapes. The caller must put it at the very start of a line.
pub fn code_block(text: &str) -> String {
    let text = spelled_out(&text.replace("\r\n", "\n"), &['\n', '\t']);
    let fence = "`".repeat(longest_backtick_run(&text).max(2) + 1);
    let lines = text.strip_suffix('\n').unwrap_or(&text);
    format!("{fence}\n{lines}\n{fence}\n")
}

fn longest_backtick_run(text: &str) -> usize {
    text.split(|character| character != '`').map(str::len).max().unwrap_or(0)
}

fn spelled_out(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if can_hide_text(character) && !kept.contains(&character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Controls, line separators, and characters that reorder text or have no width.
fn can_hide_text(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}
