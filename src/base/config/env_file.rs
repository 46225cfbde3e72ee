//! A file of environment variables, one on each line. It may be written for Docker, a shell or a
//! dotenv library. Nothing is expanded, and a line whose end is in doubt is refused.

use std::collections::BTreeMap;
use std::path::Path;

use crate::base::error::{Error, Result};

const BLANKS: [char; 2] = [' ', '\t'];

/// A bare name takes the value that `import` gives.
pub fn parse(
    text: &str,
    path: &Path,
    import: impl Fn(&str) -> Option<String>,
) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    let text = text.replace("\r\n", "\n");
    for (index, line) in text.split(['\n', '\r']).map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        // The error leaves the line out, because it may hold a key.
        let error = |what| Error::usage(format!("{}:{}: {what}", path.display(), index + 1));
        let exported = line.strip_prefix("export").filter(|rest| rest.starts_with(BLANKS));
        let line = exported.unwrap_or(line);
        let (name, spelled) = line.split_once('=').map_or((line, None), |it| (it.0, Some(it.1)));
        let name = name.trim();
        if !is_variable_name(name) || line.contains('\0') {
            return Err(error("this is not a variable's name").fix("write NAME=value"));
        }
        let value = match spelled.map(value_of) {
            None => import(name),
            Some(Ok(value)) => Some(value.to_owned()),
            Some(Err(what)) => {
                return Err(error(what).fix("put the whole value in single quotes, on one line"));
            }
        };
        variables.extend(value.map(|value| (name.to_owned(), value)));
    }
    Ok(variables)
}

/// The value without its quotes and its comment.
fn value_of(spelled: &str) -> Result<&str, &'static str> {
    let trimmed = spelled.trim_start();
    if let Some(quote) = trimmed.chars().next().filter(|first| matches!(first, '"' | '\'')) {
        let (value, rest) = trimmed[1..].split_once(quote).ok_or("the quote is never closed")?;
        return match rest.trim_start() {
            _ if quote == '"' && value.contains('\\') => {
                Err("the backslash may be an escape or a part of the value")
            }
            rest if rest.is_empty() || rest.starts_with('#') => Ok(value),
            _ => Err("more follows the closing quote"),
        };
    }
    let mark = spelled.match_indices('#').find(|(at, _)| spelled[..*at].ends_with(BLANKS));
    match mark.map(|(at, _)| (&spelled[..at], &spelled[at + 1..])) {
        None => Ok(trimmed),
        Some((value, comment)) if comment.is_empty() || comment.starts_with(BLANKS) => {
            Ok(value.trim())
        }
        Some(_) => Err("the `#` may start a comment or be a part of the value"),
    }
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_graphic() && c != '=')
}
