//! The copy without credentials that the box reads in place of git's config.

use super::git::config::Key;
use super::git::filters;
use crate::base::host::git::Config;
use crate::secrets::addresses::without_credentials;

/// The box reads an included file of the work tree as it is, so these follow the includes.
const AFTER_INCLUDES: &str = "[commit]\n\tgpgSign = false\n[tag]\n\tgpgSign = false\n";
/// A repository's config cannot choose a file of the host for the box. Where these name one, the
/// user's own setting holds.
const FILES: &str = "core.excludesfile core.attributesfile";

/// The filters come last, to override those of an included file.
pub fn of_git_config(config: &Config) -> String {
    let (mut copy, mut has_includes) = (String::new(), false);
    for (key, value) in config {
        let Some(key) = Key::parse(key).filter(|key| key.section != "filter") else { continue };
        if let Some(value) = key.value_in_box(value)
            && !(key.is_in(FILES) && value.starts_with(['/', '~']))
        {
            has_includes |= key.is_include();
            copy += &git_entry(&key, &value);
        }
    }
    for (key, value) in &filters::in_box(config) {
        copy.extend(Key::parse(key).map(|key| git_entry(&key, &without_credentials(value))));
    }
    copy + if has_includes { AFTER_INCLUDES } else { "" }
}

fn git_entry(Key { section, subsection, variable }: &Key, value: &str) -> String {
    let subsection = subsection.map(|name| format!(" {}", git_quoted(&without_credentials(name))));
    let (subsection, value) = (subsection.unwrap_or_default(), git_quoted(value));
    format!("[{section}{subsection}]\n\t{variable} = {value}\n")
}

fn git_quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
