//! Reads the scripts of `sed` and `awk`, far enough to rule out that they write a file or run a
//! command. Whatever is unusual counts as if it did.

use super::programs::has;
use super::word::Word;

/// A call of `sed` whose script only transforms text.
pub struct Sed<'a> {
    pub is_in_place: bool,
    pub files: Vec<&'a Word>,
}

pub fn sed(arguments: &[Word]) -> Option<Sed<'_>> {
    let (mut scripts, mut files, mut is_in_place) = (Vec::new(), Vec::new(), false);
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        let Some(option) = word.text.strip_prefix('-') else {
            files.push(Some(word).filter(|word| !word.may_expand_to_option())?);
            continue;
        };
        word.is_literal().then_some(())?;
        match option.trim_start_matches(['n', 'E', 'r', 's', 'u', 'z']) {
            "" => {}
            // Some versions take an operand before `-e` for the script.
            "e" if files.is_empty() => scripts.push(words.next()?),
            "i" | "i.bak" | "i.orig" => is_in_place = true,
            _ if option == "-in-place" => is_in_place = true,
            _ if has("-quiet -silent -regexp-extended", option) => {}
            _ => return None,
        }
    }
    if scripts.is_empty() && !files.is_empty() {
        scripts.push(files.remove(0));
    }
    let is_safe = |script: &&Word| script.is_literal() && sed_script(&script.text).is_some();
    // On macOS, `-i ''` makes the first file the script, so an empty script proves nothing.
    let is_read = scripts.iter().all(|script| is_safe(script) && !script.text.is_empty());
    is_read.then_some(Sed { is_in_place, files })
}

fn sed_script(mut rest: &str) -> Option<()> {
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_ascii_digit() || " \t\n;,$~+!{}".contains(c));
        let mut characters = rest.chars();
        let Some(command) = characters.next() else { return Some(()) };
        rest = characters.as_str();
        rest = match command {
            '/' => after_part(rest, '/', true)?.trim_start_matches('I'),
            's' | 'y' => {
                let delimiter = characters.next().filter(|c| "/|#,:@!%~_".contains(*c))?;
                let replacement = after_part(characters.as_str(), delimiter, true)?;
                let flags = after_part(replacement, delimiter, false)?;
                let after = flags.trim_start_matches(|c| "gpiImM0123456789 ".contains(c));
                (after.is_empty() || after.starts_with([';', '\n', '}'])).then_some(after)?
            }
            // The text runs to the end of the line. A line that continues it is read as commands,
            // unless this one ends right after the command's backslash.
            'a' | 'i' | 'c' => {
                let text = rest.strip_prefix("\\\n").unwrap_or(rest);
                let (line, after) = text.split_once('\n').unwrap_or((text, ""));
                (!line.ends_with('\\')).then_some(after)?
            }
            _ if "pPdDqQnNgGhHxlz=".contains(command) => rest,
            _ => return None,
        };
    }
}

/// The text after the next `delimiter` that no backslash escapes.
fn after_part(mut rest: &str, delimiter: char, is_pattern: bool) -> Option<&str> {
    loop {
        let mut characters = rest.chars();
        match characters.next().filter(|c| *c != '\n')? {
            '\\' => drop(characters.next()?),
            '[' if is_pattern => {
                // Versions of sed disagree on whether a delimiter counts inside brackets.
                let inside = characters.as_str();
                let (class, after) = inside.split_at(bracket_length(inside)?);
                let plain = class.replace("[:", "").replace(":]", "");
                let is_clear = !class.contains([delimiter, '\n'])
                    && !plain.contains("[.")
                    && !plain.contains("[=");
                characters = is_clear.then_some(after)?.chars();
            }
            found if found == delimiter => return Some(characters.as_str()),
            _ => {}
        }
        rest = characters.as_str();
    }
}

/// The length of a bracket expression, given the text after its `[`.
fn bracket_length(text: &str) -> Option<usize> {
    let rest = text.strip_prefix('^').unwrap_or(text);
    let mut rest = rest.strip_prefix(']').unwrap_or(rest);
    loop {
        rest = &rest[rest.find(['[', ']'])?..];
        rest = match rest.strip_prefix("[:") {
            Some(class) => class.trim_start_matches(char::is_alphabetic).strip_prefix(":]")?,
            None if rest.starts_with(']') => return Some(text.len() - rest.len() + 1),
            None => &rest[1..],
        };
    }
}

pub fn awk_only_reads(arguments: &[Word]) -> bool {
    let mut rest = arguments;
    loop {
        rest = match rest {
            [first, ..] if !first.is_literal() => return false,
            [option, value, rest @ ..] if has("-F -v", &option.text) && value.is_one_word() => rest,
            [option, rest @ ..] if option.text.len() > 2 && option.text.starts_with("-F") => rest,
            [program, files @ ..] => {
                let is_option = |it: &Word| it.text.starts_with('-') || it.may_expand_to_option();
                return !is_option(program)
                    && !files.iter().any(is_option)
                    && awk_program_only_reads(&program.text);
            }
            [] => return false,
        };
    }
}

/// `>` and `|` write or run something only in a `print` statement, and `|` also before `getline`.
fn awk_program_only_reads(program: &str) -> bool {
    if ["system", "getline", "extension", "@", "\\\n"].iter().any(|it| program.contains(it)) {
        return false;
    }
    // A `/` or `#` may start text in which quotes and braces mean nothing. From there on, no
    // string is skipped and no statement is taken to end.
    let (mut is_printing, mut is_certain) = (false, true);
    let mut characters = program.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '"' if is_certain => {
                while let Some((_, inside)) = characters.next().filter(|(_, c)| *c != '"') {
                    if inside == '\\' {
                        characters.next();
                    }
                }
            }
            '/' | '#' => is_certain = false,
            ';' | '}' if is_certain => is_printing = false,
            '>' | '|' if is_printing => return false,
            _ => is_printing |= program[at..].starts_with("print"),
        }
    }
    true
}
