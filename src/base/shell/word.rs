//! Quote removal for one word, and the way back to text.

use std::collections::HashMap;

use super::Unsupported;
use super::expansion::{Expansion, UNSAFE_EXPANSION, Yield};

const EXPANSION: Unsupported = Unsupported("an expansion with `$`");
const BACKTICKS: Unsupported = Unsupported("backticks");
const OPEN_QUOTE: Unsupported = Unsupported("an unclosed quote");
pub const UNSUPPORTED_HERE_DOCUMENT: Unsupported =
    Unsupported("a here-document that is not plain text");

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Word {
    pub text: String,
    /// The word in order, cut wherever quoting starts or stops.
    parts: Vec<(Quoting, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Quoting {
    Bare,
    Quoted,
    /// The part's text is the expansion as it was written.
    Expanded(Expansion),
}

/// Reads the expansion at the start of a text, which may be in double quotes, and returns its
/// length too.
pub type Expander<'a> = &'a mut dyn FnMut(&str, bool) -> Result<(Expansion, usize), Unsupported>;

impl Word {
    pub fn literal(text: &str) -> Self {
        let mut word = Self::default();
        word.push(Quoting::Quoted, text);
        word
    }

    /// Reads up to the first unquoted blank or operator, and returns what follows.
    pub fn read(text: &str) -> Result<(Self, &str), Unsupported> {
        let mut refuse =
            |text: &str, _| Err(if text.starts_with('`') { BACKTICKS } else { EXPANSION });
        let (word, rest) = Self::read_parts(text, &mut refuse)?;
        match word.braces() {
            Some(_) => Err(Unsupported("a brace expansion")),
            None => Ok((word, rest)),
        }
    }

    /// The same, for a word that may hold expansions.
    pub fn read_with<'a>(text: &'a str, expand: Expander) -> Result<(Self, &'a str), Unsupported> {
        let (mut word, rest) = Self::read_parts(text, expand)?;
        if let Some(inside) = word.braces() {
            // A range of letters can yield a backtick, which bash then acts on.
            if inside.contains("..") && !inside.chars().all(|c| c == '.' || c.is_ascii_digit()) {
                return Err(UNSAFE_EXPANSION);
            }
            let is_name =
                !word.has_expansion() && !word.text.starts_with(['{', '-', '*', '?', '[']);
            let yields = if is_name { Yield::Names } else { Yield::AnyWords };
            word.push(Quoting::Expanded(Expansion { yields, is_quoted: false }), "");
        }
        Ok((word, rest))
    }

    pub fn expanded(text: &str, yields: Yield) -> Self {
        let mut word = Self::default();
        word.push(Quoting::Expanded(Expansion { yields, is_quoted: false }), text);
        word
    }

    /// Stands for the paths that `find` gives a command.
    pub fn names() -> Self {
        Self::expanded("…", Yield::Names)
    }

    /// Stands for the words that `xargs` gives a command.
    pub fn any_words() -> Self {
        Self::expanded("…", Yield::AnyWords)
    }

    fn read_parts<'a>(mut rest: &'a str, expand: Expander) -> Result<(Self, &'a str), Unsupported> {
        let mut word = Self::default();
        while let Some((next, after)) = first_character(rest) {
            rest = match next {
                " " | "\t" | "\n" | ";" | "&" | "|" | "<" | ">" | "(" | ")" => break,
                "'" => {
                    let (quoted, after) = after.split_once('\'').ok_or(OPEN_QUOTE)?;
                    word.push(Quoting::Quoted, quoted);
                    after
                }
                "\"" => word.read_double_quoted(after, expand)?,
                "\\" => {
                    let (escaped, after) =
                        first_character(after).ok_or(Unsupported("a backslash at its end"))?;
                    if escaped != "\n" {
                        word.push(Quoting::Quoted, escaped);
                    }
                    after
                }
                "`" => word.read_expansion(rest, false, expand)?,
                "$" if !after.is_empty() && !after.starts_with([' ', '\t', '\n']) => {
                    word.read_expansion(rest, false, expand)?
                }
                _ if next.contains(char::is_control) => {
                    return Err(Unsupported("a control character"));
                }
                _ => {
                    word.push(Quoting::Bare, next);
                    after
                }
            };
        }
        Ok((word, rest))
    }

    fn read_expansion<'a>(
        &mut self,
        text: &'a str,
        is_quoted: bool,
        expand: Expander,
    ) -> Result<&'a str, Unsupported> {
        let (expansion, length) = expand(text, is_quoted)?;
        self.push(Quoting::Expanded(expansion), &text[..length]);
        Ok(&text[length..])
    }

    /// Returns `None` if the text holds anything but words, such as an operator or a comment.
    pub fn read_all(text: &str) -> Option<Vec<Self>> {
        let mut words = Vec::new();
        let mut rest = text.trim_ascii_start();
        while !rest.trim_ascii_start().is_empty() {
            let (word, after) = Self::read(rest).ok()?;
            if word.parts.is_empty() || rest.starts_with('#') {
                return None;
            }
            words.push(word);
            rest = after.trim_start_matches([' ', '\t']);
        }
        Some(words)
    }

    fn read_double_quoted<'a>(
        &mut self,
        mut rest: &'a str,
        expand: Expander,
    ) -> Result<&'a str, Unsupported> {
        self.push(Quoting::Quoted, "");
        loop {
            let (next, after) = first_character(rest).ok_or(OPEN_QUOTE)?;
            let (text, after) = match (next, first_character(after)) {
                ("\"", _) => return Ok(after),
                ("\\", Some(("\n", after))) => ("", after),
                ("\\", Some(escaped @ ("$" | "`" | "\"" | "\\", _))) => escaped,
                ("$", Some(("(", after))) if let Some(found) = cat_of_here_document(after) => found,
                // A `$` starts no expansion before these characters, as is common in regular
                // expressions.
                ("$", Some(("\"" | " " | "|" | ")" | "/" | "'", _))) => (next, after),
                ("$", _) if after.starts_with("\\|") => (next, after),
                ("$" | "`", _) => {
                    rest = self.read_expansion(rest, true, expand)?;
                    continue;
                }
                _ => (next, after),
            };
            self.push(Quoting::Quoted, text);
            rest = after;
        }
    }

    fn push(&mut self, quoting: Quoting, text: &str) {
        self.text.push_str(text);
        match self.parts.last_mut() {
            Some((last @ (Quoting::Bare | Quoting::Quoted), part)) if *last == quoting => {
                part.push_str(text)
            }
            _ => self.parts.push((quoting, text.into())),
        }
    }

    fn bare_characters(&self) -> impl Iterator<Item = char> {
        let bare = self.parts.iter().filter(|(quoting, _)| *quoting == Quoting::Bare);
        bare.flat_map(|(_, part)| part.chars())
    }

    /// `{}` and `stash@{0}` stay as they are: an expansion needs a comma or a range inside.
    fn braces(&self) -> Option<String> {
        let bare: String = self.bare_characters().collect();
        let inside = bare.split_once('{').and_then(|(_, rest)| rest.rsplit_once('}'));
        let inside = inside.map(|(inside, _)| inside.to_owned());
        inside.filter(|inside| inside.contains(',') || inside.contains(".."))
    }

    fn yields(&self) -> impl Iterator<Item = Yield> {
        self.parts.iter().filter_map(|(quoting, _)| match quoting {
            Quoting::Expanded(expansion) => Some(expansion.yields),
            _ => None,
        })
    }

    pub fn has_expansion(&self) -> bool {
        self.yields().next().is_some()
    }

    pub fn has_unknown_expansion(&self) -> bool {
        self.yields().any(|yields| matches!(yields, Yield::AnyWord | Yield::AnyWords))
    }

    pub fn is_one_word(&self) -> bool {
        !self.has_glob() && self.yields().all(|it| matches!(it, Yield::Name | Yield::AnyWord))
    }

    /// Takes note of the variables that hold a name. `known` has what each yields without quotes.
    pub fn narrow(&mut self, known: &HashMap<String, Yield>) {
        for (quoting, text) in &mut self.parts {
            let braced = text.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
            if let Quoting::Expanded(expansion) = quoting
                && let Some(yields) = braced.or(text.strip_prefix('$')).and_then(|it| known.get(it))
            {
                expansion.yields = if expansion.is_quoted { Yield::Name } else { *yields };
            }
        }
    }

    /// The text, if none of it is quoted.
    pub fn bare(&self) -> Option<&str> {
        matches!(self.parts[..], [(Quoting::Bare, _)]).then_some(&self.text)
    }

    pub fn has_glob(&self) -> bool {
        self.bare_characters().any(|c| c == '*' || c == '?')
            || self.bare_characters().skip_while(|&c| c != '[').any(|c| c == ']')
    }

    pub fn has_tilde(&self) -> bool {
        self.parts.iter().enumerate().any(|(index, (quoting, part))| {
            *quoting == Quoting::Bare
                && (index == 0 && part.starts_with('~')
                    || part.contains("=~")
                    || part.contains(":~"))
        })
    }

    pub fn is_literal(&self) -> bool {
        !self.has_glob() && !self.has_tilde() && !self.has_expansion()
    }

    /// Whether a file with a chosen name, or a chosen value, could turn this word into an option.
    pub fn may_expand_to_option(&self) -> bool {
        let name = self.text.split('=').next().unwrap_or_default();
        let first = self.parts.iter().find(|(_, text)| !text.is_empty());
        let starts_unknown =
            matches!(first, Some((Quoting::Expanded(it), _)) if it.yields == Yield::AnyWord);
        starts_unknown
            || self.yields().any(|yields| yields == Yield::AnyWords)
            || (self.has_glob() || self.has_expansion())
                && name.starts_with(['*', '?', '[', '-'])
                && (!name.starts_with("--") || name.contains(['*', '?', '[', '$', '`']))
    }

    pub fn is_assignment(&self) -> bool {
        let Some((Quoting::Bare, start)) = self.parts.first() else { return false };
        start
            .split_once('=')
            .is_some_and(|(name, _)| is_name(name.strip_suffix('+').unwrap_or(name)))
    }

    /// Shell text for this word. Two words that can mean different things never share it.
    pub fn canonical(&self) -> String {
        if self.is_literal() {
            return quote(&self.text);
        }
        // In a pattern a lone `*` means any arguments, so the glob needs another spelling.
        if self.bare() == Some("*") {
            return "''*".into();
        }
        let parts = self.parts.iter().map(|(quoting, part)| match quoting {
            Quoting::Bare | Quoting::Expanded(_) => part.clone(),
            Quoting::Quoted => single_quote(part),
        });
        parts.collect()
    }
}

pub fn quote(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+=@%:,./".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) { text.into() } else { single_quote(text) }
}

pub fn single_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn first_character(text: &str) -> Option<(&str, &str)> {
    text.chars().next().map(|first| text.split_at(first.len_utf8()))
}

/// The output of `$(cat <<'EOF' ... )`, given what follows `$(`, and the text after it.
fn cat_of_here_document(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start_matches(' ').strip_prefix("cat")?;
    let text = text.trim_start_matches(' ').strip_prefix("<<")?.trim_start_matches(' ');
    let mark = text.chars().next().filter(|c| matches!(c, '\'' | '"'))?;
    let (delimiter, text) = text[1..].split_once(mark).filter(|(name, _)| is_name(name))?;
    let text = text.trim_start_matches(' ').strip_prefix('\n')?;
    // Inside `$(`, bash also ends the document at a line that only starts with the delimiter,
    // and some versions join continued lines first.
    let lines = text.split_inclusive('\n').take_while(|line| !line.starts_with(delimiter));
    let (body, text) = text.split_at(lines.map(str::len).sum());
    let text = text.strip_prefix(delimiter)?.strip_prefix('\n')?;
    let after = text.trim_start_matches([' ', '\t', '\n']).strip_prefix(')')?;
    (!body.contains("\\\n")).then_some((body.trim_end_matches('\n'), after))
}
