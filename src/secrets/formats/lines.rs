//! Reads the formats that have an assignment on each line: dotenv, INI, Java properties, npmrc and
//! yarnrc. No crate tells where their values are, and each has dialects that disagree on where a
//! value ends. This reader takes the longest reading or refuses the file, so that the rest of a
//! secret is never taken for a key.

use std::ops::Range;

use super::errors::{Cause, Fault};
use super::keys::{self, Key};
use super::shapes::is_plain;
use super::text::{BLANKS, BREAKS, line_end, next_line, skip_blanks, span_of};
use super::tree::{Id, Kind, Name, Node, Spelling, Tree};
use super::{Format, has_placeholder};

/// Tools wrap base64 at 60, 64 or 76 columns, and a name may take some of the first line.
const MIN_WRAPPED_LINE: usize = 32;
const MAX_WRAPPED_LINE: usize = 76;

struct Reader<'a> {
    format: Format,
    text: &'a str,
    tree: Tree,
    /// The first has no name, and holds what comes before any section header.
    sections: Vec<(Name, Vec<(Name, Id)>)>,
    /// The value that the next line may continue, and the indentation of its key.
    last: Option<(Id, usize)>,
    /// The quotes that a value has left open, as a shell reads it.
    open_quotes: Vec<char>,
}

pub fn read(format: Format, text: &str) -> Result<Tree, Fault> {
    let sections = vec![(Name::fixed("", 0..0), Vec::new())];
    let tree = Tree::default();
    let mut reader = Reader { format, text, tree, sections, last: None, open_quotes: Vec::new() };
    let mut at = 0;
    while at < text.len() {
        at = next_line(text, reader.line(at)?);
    }
    let Reader { mut tree, sections, .. } = reader;
    let sections = sections.into_iter().map(|(name, it)| (name, tree.add(Node::Map(it)))).collect();
    tree.root = Some(tree.add(Node::Map(sections)));
    Ok(tree)
}

impl<'a> Reader<'a> {
    fn comment_marks(&self) -> &'static [char] {
        match self.format {
            Format::Ini | Format::Npmrc => &['#', ';'],
            Format::Properties => &['#', '!'],
            _ => &['#'],
        }
    }

    fn rest_of_line(&self, at: usize) -> &'a str {
        self.text[at..line_end(self.text, at)].trim_end_matches(BLANKS)
    }

    /// Reads what starts on the line at `at`. Returns an offset in the last line that it took.
    fn line(&mut self, at: usize) -> Result<usize, Fault> {
        let start = skip_blanks(self.text, at);
        let line = self.rest_of_line(start);
        if self.ends_line(start) || self.continues_last(line, start - at) {
            return Ok(start);
        }
        if matches!(self.format, Format::Ini | Format::Npmrc) && line.starts_with('[') {
            let end = line.find(']').filter(|end| self.ends_line(start + end + 1));
            let name = line[1..end.ok_or(Cause::Syntax.at(start))?].trim();
            self.sections.push((Name::fixed(name, start..start), Vec::new()));
            self.last = None;
            return Ok(start);
        }
        let (name, value_start) = self.name(line).ok_or(Cause::NoAssignment.at(start))?;
        let (value, spelling) = self.value(&name.text, value_start)?;
        let end = spelling.span.end;
        // These have no `=`, so with no value nothing shows that they are assignments.
        let is_directive = self.format == Format::Ini && line.starts_with(['!', '%']);
        let has_no_sign = self.format == Format::Yarnrc || is_directive;
        if spelling.span.is_empty() && (has_no_sign || is_padded(&name.text)) {
            return Err(Cause::NoAssignment.at(start));
        }
        let id = self.tree.add(Node::Scalar(value, spelling));
        self.last = Some((id, start - at));
        self.sections.last_mut().expect("there is a first section").1.push((name, id));
        Ok(end)
    }

    /// Whether only blanks and a comment are left of the line. It notes the comment.
    fn ends_line(&mut self, at: usize) -> bool {
        let rest = self.rest_of_line(skip_blanks(self.text, at));
        let is_comment = rest.starts_with(self.comment_marks());
        if is_comment {
            self.tree.comments.push(span_of(self.text, rest));
        }
        is_comment || rest.is_empty()
    }

    /// Adds the line to the value before it, if it is INI's indented continuation, or wrapped
    /// base64, whose last line looks like a name and `=`.
    fn continues_last(&mut self, line: &str, indent: usize) -> bool {
        let Some((id, key_indent)) = self.last else { return false };
        let Node::Scalar(value, spelling) = &mut self.tree.nodes[id] else { return false };
        let span = span_of(self.text, line);
        let continues = self.format == Format::Ini && indent > key_indent
            || spelling.quote.is_none() && is_wrapped_base64(value, line);
        if continues {
            if value.is_empty() {
                spelling.span.start = span.start;
            } else {
                value.push('\n');
            }
            *value += line;
            spelling.span.end = span.end;
        }
        continues
    }

    /// The name that a line assigns to, and where its value starts.
    fn name(&self, line: &'a str) -> Option<(Name, usize)> {
        let has_only = |name: &str, signs: &str| {
            !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || signs.contains(it))
        };
        let (name, rest, signs) = match self.format {
            Format::Dotenv => {
                let exported = line.strip_prefix("export").filter(|it| it.starts_with(BLANKS));
                let (name, rest) = exported.unwrap_or(line).split_once('=')?;
                (name, rest, "_.-")
            }
            Format::Yarnrc => {
                let (name, rest) = line.split_once(BLANKS)?;
                (name.strip_suffix(':').unwrap_or(name), rest, "_.-@/:%~+")
            }
            Format::Npmrc => {
                let (name, rest) = line.split_once('=').or_else(|| self.switch(line))?;
                (name, rest, "_.-@/:%~+[]${}")
            }
            Format::Ini if line.starts_with(['!', '%']) => {
                let (name, rest) = line.split_once(BLANKS)?;
                (name, rest, "!%")
            }
            _ => {
                let (name, rest) = line.split_once(['=', ':']).or_else(|| self.switch(line))?;
                // This is a URL on a line of its own, and not a name and a colon.
                if line[name.len()..].starts_with("://") {
                    return None;
                }
                (name, rest, "_.-@/*[]")
            }
        };
        let spelled = name.trim_matches(BLANKS);
        let unquoted = spelled.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        let text = unquoted.unwrap_or(spelled);
        let is_padding = !rest.is_empty() && rest.bytes().all(|it| it == b'=');
        let name = Name::new(text, span_of(self.text, spelled), unquoted.map(|_| '"'));
        (has_only(text, signs) && !is_padding).then(|| (name, span_of(self.text, rest).start))
    }

    /// A name with no value, such as MySQL's `no-auto-rehash`, as a name and an empty rest.
    fn switch(&self, line: &'a str) -> Option<(&'a str, &'a str)> {
        let is_words = line.bytes().all(|it| it.is_ascii_lowercase() || b"-_".contains(&it));
        let follows_empty = self.last.is_some_and(|(id, _)| {
            matches!(&self.tree.nodes[id], Node::Scalar(_, it) if it.span.is_empty()
                && self.text[..it.span.start].trim_end().ends_with(['=', ':']))
        });
        let is_switch = self.format != Format::Properties
            && is_words
            && is_plain(line)
            && !follows_empty
            && (line.contains(['-', '_']) || keys::is_known(line));
        is_switch.then(|| line.split_at(line.len()))
    }

    fn value(&mut self, name: &str, after_sign: usize) -> Result<(String, Spelling), Fault> {
        let start = skip_blanks(self.text, after_sign);
        let line = self.rest_of_line(start);
        let quotes: &[char] = match self.format {
            Format::Dotenv => &['"', '\'', '`'],
            Format::Properties => &[],
            _ => &['"', '\''],
        };
        if let Some(quote) = line.chars().next().filter(|it| quotes.contains(it))
            && let Some(quoted) = self.quoted(start, quote)?
        {
            return Ok(quoted);
        }
        let span = self.unquoted(name, after_sign, line)?;
        let spelled = &self.text[span.clone()];
        let mut spelling = Spelling::new(span, Kind::Untyped, None);
        spelling.may_run_on = spelled.ends_with('\\');
        if self.format == Format::Properties {
            return Ok((unescaped(spelled, true).ok_or(Cause::Syntax.at(start))?, spelling));
        }
        if spelling.may_run_on && !self.rest_of_line(next_line(self.text, start)).is_empty() {
            return Err(Cause::UnclearEnd.at(start));
        }
        if self.format == Format::Dotenv {
            spelling.may_run_on |= self.leaves_shell_open(spelled, start)?;
        }
        Ok((spelled.to_owned(), spelling))
    }

    /// `None` if more follows the closing quote on the same line, as in `"a"b`.
    fn quoted(&mut self, start: usize, quote: char) -> Result<Option<(String, Spelling)>, Fault> {
        let rest = &self.text[start + 1..];
        let mut is_escaped = false;
        let length = rest.find(|it| {
            let closes = it == quote && !is_escaped;
            is_escaped = it == '\\' && !is_escaped;
            closes
        });
        let inside = &rest[..length.ok_or(Cause::Unclosed.at(start))?];
        let end = start + inside.len() + 2;
        // Dialects disagree on whether a backslash escapes a single quote, or another backslash.
        let may_run_on = inside.ends_with('\\') || quote != '"' && inside.contains(quote);
        let has_lines = inside.contains(BREAKS);
        if has_lines && self.format != Format::Dotenv {
            return Err(Cause::Unclosed.at(start));
        }
        let is_whole = self.ends_line(end);
        if has_lines && (may_run_on || !is_whole) {
            return Err(Cause::UnclearEnd.at(start));
        }
        let value = if quote == '"' { unescaped(inside, false) } else { None };
        let value = value.unwrap_or_else(|| inside.to_owned()).replace("\r\n", "\n");
        let spelling =
            Spelling { span: start..end, kind: Kind::Text, quote: Some(quote), may_run_on };
        Ok(is_whole.then_some((value, spelling)))
    }

    fn unquoted(
        &mut self,
        name: &str,
        after_sign: usize,
        line: &str,
    ) -> Result<Range<usize>, Fault> {
        let Range { start, mut end } = span_of(self.text, line);
        if self.format == Format::Properties {
            // Java keeps the blanks at a value's end, and joins lines at a backslash.
            end = line_end(self.text, start);
            while self.text[start..end].bytes().rev().take_while(|it| *it == b'\\').count() % 2 == 1
                && end < self.text.len()
            {
                end = line_end(self.text, next_line(self.text, end));
            }
        }
        let spelled = &self.text[start..end];
        if spelled.rfind("-----BEGIN ") > spelled.rfind("-----END ") {
            let length = self.text[end..].find("-----END ").ok_or(Cause::Unclosed.at(start))?;
            return Ok(start..line_end(self.text, end + length));
        }
        // Python reads a comment after a value as a part of it, and a password may well hold one.
        let has_comments = match self.format {
            Format::Properties => false,
            Format::Ini => !Key::default().member(name).is_secret(),
            _ => true,
        };
        let mut marks = line.match_indices(self.comment_marks()).map(|(at, _)| start + at);
        if has_comments && let Some(mark) = marks.find(|&at| self.text[..at].ends_with(BLANKS)) {
            self.ends_line(mark);
            end = start + self.text[start..mark].trim_end_matches(BLANKS).len();
        }
        Ok(if start == end { after_sign..after_sign } else { start..end })
    }

    /// Whether a shell would read on after this value. One stray quote in a file is just a part of
    /// a password, but a second one may close a value of several lines.
    fn leaves_shell_open(&mut self, spelled: &str, at: usize) -> Result<bool, Fault> {
        let count = |sign: char| spelled.matches(sign).count();
        let (mut open, mut is_escaped) = (None, false);
        for sign in spelled.chars() {
            match open {
                _ if is_escaped => {}
                None if "\"'`".contains(sign) => open = Some(sign),
                Some(quote) if quote == sign => open = None,
                _ => {}
            }
            is_escaped = sign == '\\' && !is_escaped && open != Some('\'');
        }
        if let Some(quote) = open {
            if self.open_quotes.contains(&quote) {
                return Err(Cause::UnclearEnd.at(at));
            }
            self.open_quotes.push(quote);
        }
        let is_in_brackets = count('(') > count(')') || count('{') > count('}');
        if is_in_brackets && (spelled.ends_with(['(', '{']) || spelled.starts_with("$(")) {
            return Err(Cause::Unclosed.at(at));
        }
        Ok(open.is_some() || is_in_brackets || spelled.contains("<<"))
    }
}

/// Whether `line` goes on with the base64 that `value` ends in, and is no empty variable.
fn is_wrapped_base64(value: &str, line: &str) -> bool {
    let is_digit = |it: &u8| it.is_ascii_alphanumeric() || b"+/".contains(it);
    let digits = line.trim_end_matches('=');
    let tail = &value.as_bytes()[value.len().saturating_sub(MAX_WRAPPED_LINE)..];
    let tail = tail.rsplit(|it| !is_digit(it) && *it != b'\n').next().unwrap_or_default();
    let is_name = || {
        let is_variable = digits.len() > 3 && digits.bytes().all(|it| it.is_ascii_uppercase());
        is_variable || keys::is_known(digits)
    };
    digits.as_bytes().iter().all(is_digit)
        && tail.len() >= MIN_WRAPPED_LINE
        && tail.iter().any(u8::is_ascii_uppercase)
        && tail.iter().any(u8::is_ascii_lowercase)
        && !has_placeholder(tail)
        && (line == digits || !is_name())
}

/// Whether a name that has no value may be base64, with the `=` after it as its padding.
fn is_padded(name: &str) -> bool {
    name.len() % 4 == 3
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'/')
        && !is_plain(name)
}

/// Decodes backslash escapes, as Java does or as is usual in double quotes. `None` for a bad `\u`.
fn unescaped(spelled: &str, is_java: bool) -> Option<String> {
    let (mut units, mut rest) = (Vec::new(), spelled);
    while let Some((before, after)) = rest.split_once('\\') {
        units.extend(before.encode_utf16());
        rest = after.get(1..).unwrap_or(after);
        match after.as_bytes().first() {
            Some(b'n') => units.push(b'\n'.into()),
            Some(b'r') => units.push(b'\r'.into()),
            Some(b't') => units.push(b'\t'.into()),
            Some(&sign @ (b'\\' | b'"')) => units.push(sign.into()),
            Some(b'f') if is_java => units.push(0xc),
            Some(b'u') if is_java => {
                units.push(u16::from_str_radix(rest.get(..4)?, 16).ok()?);
                rest = &rest[4..];
            }
            Some(b'\r' | b'\n') if is_java => {
                rest = &after[skip_blanks(after, next_line(after, 0))..]
            }
            _ => {
                units.extend((!is_java).then_some(u16::from(b'\\')));
                rest = after;
            }
        }
    }
    units.extend(rest.encode_utf16());
    Some(String::from_utf16_lossy(&units))
}
