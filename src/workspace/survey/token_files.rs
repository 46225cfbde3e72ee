//! Settings files that are ordinary until somebody puts a token in them. With one, such a file is
//! hidden, and the box gets a copy without it.

use std::path::Path;
use std::sync::LazyLock;

use super::Surveyor;
use crate::base::host::files::read_unless_link;
use crate::secrets::names::originals;
use crate::secrets::tokens::{tokens, without_tokens};
use crate::workspace::rules::{Fact, Why};

const PATHS: &str = "
    .mcp.json mcp.json mcp_config.json opencode.json opencode.jsonc .aider.conf.yml
    .claude/settings.json .claude/settings.local.json .codex/config.toml .gemini/settings.json
    .grok/settings.json .qwen/settings.json .cursor/environment.json
    .vscode/launch.json .vscode/settings.json .vscode/tasks.json
    .zed/debug.json .zed/settings.json .zed/tasks.json
    .devcontainer/devcontainer.json .devcontainer.json launchsettings.json
    mise.local.toml .mise.local.toml .cargo/config.toml .hg/hgrc
    docker-compose.override.yml docker-compose.override.yaml docker-compose.local.yml
    compose.override.yml compose.override.yaml";

/// The folder that each file must be in, if any, and its name.
static FILES: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    PATHS.split_whitespace().map(|path| path.split_once('/').unwrap_or(("", path))).collect()
});

/// A fast test on the name alone. If it is false, `may_hold_token` is true only of a backup.
pub fn has_known_name(name: &[u8]) -> bool {
    FILES.iter().any(|(_, known)| name.eq_ignore_ascii_case(known.as_bytes()))
}

/// Whether this is one of the files, or an editor's backup of one.
pub fn may_hold_token(path: &Path) -> bool {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return false };
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
    let is_known = |name: &str| {
        FILES.iter().any(|(known_folder, known)| {
            name.eq_ignore_ascii_case(known)
                && (known_folder.is_empty() || folder.eq_ignore_ascii_case(known_folder))
        })
    };
    is_known(name) || originals(name).any(is_known)
}

/// Searches a file that no rule hides. A file that cannot be searched counts as holding a token.
pub fn search(surveyor: &mut Surveyor, path: &Path) -> Option<Fact> {
    surveyor.survey.note_read(path);
    let is_harmless = match read_unless_link(path) {
        Ok(None) => true,
        Ok(Some(text)) => tokens(&text).is_some_and(|tokens| {
            tokens.is_empty() || is_committed_compose_file(surveyor, path, &text) == Some(true)
        }),
        Err(_) => false,
    };
    (!is_harmless).then_some(Fact::Hidden(Why::HoldsToken))
}

/// Projects commit their development database's password in a Compose file, which must stay
/// editable. The box can forge the index, so git's blob must hold the very same values.
fn is_committed_compose_file(surveyor: &mut Surveyor, path: &Path, text: &str) -> Option<bool> {
    path.file_name()?.to_str().filter(|name| name.contains("compose."))?;
    let entry = surveyor.tracked_at(path)?;
    let (work_tree, common) = surveyor.survey.repository_of(path)?;
    let blob = surveyor.git.blob(work_tree, common, &entry.object, 1 << 20).ok()?;
    let values = |text: &str| {
        Some(tokens(text)?.into_iter().map(|at| text[at].to_owned()).collect::<Vec<_>>())
    };
    Some(values(str::from_utf8(&blob).ok()?)? == values(text)?)
}

/// `None` if no part of the file is known to be harmless.
pub fn copy_of(path: &Path) -> Option<Vec<u8>> {
    without_tokens(&read_unless_link(path).ok()??).map(String::into_bytes)
}
