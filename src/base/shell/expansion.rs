//! The expansions that can only give text. Arithmetic, array indexes, `${!name}`, `${name@P}` and
//! `${name:=value}` are not among them, because each can run a command or set a variable.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::Unsupported;

pub const UNSAFE_EXPANSION: Unsupported = Unsupported("an expansion that could run something");

/// What an expansion can turn into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Yield {
    /// One word, whose start cannot be taken for an option.
    Name,
    /// One or more such words.
    Names,
    AnyWord,
    AnyWords,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expansion {
    pub yields: Yield,
    pub is_quoted: bool,
}

impl Expansion {
    pub fn of_any_text(is_quoted: bool) -> Self {
        Self { yields: if is_quoted { Yield::AnyWord } else { Yield::AnyWords }, is_quoted }
    }
}

static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\$([?#$]|\{#\w+\}|\{PIPESTATUS\[0\]\})").unwrap());
static TEXT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\$([A-Za-z_]\w*|\d|!|\{\w+((:?[-+]|[#%/^,])[\w .,:*?/#%+=^-]*)?\})").unwrap()
});
static ESCAPES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\$'(\\[tnr0])+'").unwrap());

/// Reads the parameter expansion at the start of `text`, and returns its length too.
pub fn read_parameter(text: &str, is_quoted: bool) -> Result<(Expansion, usize), Unsupported> {
    let any_text = || TEXT.find(text).or_else(|| ESCAPES.find(text).filter(|_| !is_quoted));
    let (expansion, found) = match NUMBER.find(text) {
        Some(found) => (Expansion { yields: Yield::Name, is_quoted }, found),
        None => (Expansion::of_any_text(is_quoted), any_text().ok_or(UNSAFE_EXPANSION)?),
    };
    // zsh takes `[` for an index, and a continued line would make the name longer.
    let after = &text[found.end()..];
    if after.starts_with('[') || after.starts_with("\\\n") {
        return Err(UNSAFE_EXPANSION);
    }
    Ok((expansion, found.end()))
}
