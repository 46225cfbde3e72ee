//! Which committed files with a secret's name are no secret.

use std::path::Path;

use super::HiddenFile;
use crate::secrets::detect::{self, Language};
use crate::secrets::formats::{Document, Entry, Format};
use crate::secrets::roles::{Role, is_public_pem, role_of};
use crate::secrets::tokens::tokens;
use crate::workspace::box_written::Digest;
use crate::workspace::rules::Lineage;
use crate::workspace::survey::Survey;

/// Whether a committed value is no secret. A framework's public prefix outranks the key's name.
pub(super) fn is_no_credential(entry: &Entry) -> bool {
    entry.is_harmless() || !entry.looks_secret()
}

/// Why these contents, which git has, are no secret. `document` is their parsed form, if any.
pub(super) fn why(
    file: &HiddenFile,
    contents: &[u8],
    document: Option<&Document>,
) -> Option<&'static str> {
    let has_no_key = |language| detect::secrets(contents, language).is_empty();
    let text = str::from_utf8(contents).ok();
    let has_no_secret_value = || match document {
        Some(it) => it.entries().iter().all(is_no_credential) && !it.has_secret_comment(),
        // direnv's file is a shell script, and most of those are more than assignments.
        None => file.path.ends_with(".envrc") && text.and_then(tokens) == Some(Vec::new()),
    };
    Some(match role(file.survey, file.path) {
        Some(Role::Translation) => "it is a translation",
        Some(Role::Fixture) => "it is a test fixture",
        Some(Role::Source) if has_no_key(Language::Code) => "it is source code",
        Some(Role::Template) if has_no_key(Language::Other) => "it is a template",
        _ if contents.trim_ascii().is_empty() => "it is empty",
        _ if has_no_secret_value() => "none of its values looks secret",
        _ if document.is_none() && text.is_some_and(is_public_pem) => "it holds no private key",
        _ => return None,
    })
}

/// Whether the box may get more than an empty file at this path. It does not ask git.
pub fn may_be_ordinary(survey: &Survey, path: &Path, lineage: &Lineage) -> bool {
    let by_contents = |(inode, contents): (u64, Vec<u8>)| {
        survey.box_written.contains(&Digest::of_file(inode, &contents))
            || str::from_utf8(&contents).is_ok_and(is_public_pem)
    };
    lineage.is_only_named()
        && (Format::of(path).is_some()
            || role(survey, path).is_some()
            || super::read(path).is_some_and(by_contents))
}

fn role(survey: &Survey, path: &Path) -> Option<Role> {
    role_of(path.strip_prefix(survey.repository_of(path)?.0).ok()?)
}
