//! A file of environment variables, by Docker's rules.

use std::collections::BTreeMap;
use std::path::Path;

use crate::base::error::{Error, Result};

/// Values are literal, quotes included. A bare name takes the value that `import` gives.
pub fn parse(
    text: &str,
    path: &Path,
    import: impl Fn(&str) -> Option<String>,
) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    let text = text.replace("\r\n", "\n");
    for (index, line) in text.split(['\n', '\r']).map(str::trim_start).enumerate() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = match line.split_once('=') {
            Some((name, value)) => (name, Some(value.to_owned())),
            None => (line.trim_end(), import(line.trim_end())),
        };
        if !is_variable_name(name) || line.contains('\0') {
            // The error leaves the line out, because it may hold a key.
            let what = format!("{}:{}: this is not a variable's name", path.display(), index + 1);
            return Err(Error::usage(what)
                .fix("write NAME=value, with no `export` and no space before `=`"));
        }
        variables.extend(value.map(|value| (name.to_owned(), value)));
    }
    Ok(variables)
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_graphic() && c != '=')
}
