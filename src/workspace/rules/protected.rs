//! The names that are read-only in every project. `secrets::names` has the hidden ones.

use std::path::Path;
use std::sync::LazyLock;

use crate::secrets::names::NameGlobs;

/// What an editor, an agent, the shell's prompt, a hook manager or boxgate obeys on the host,
/// without being asked to.
pub const PROTECTED: &str = "
    .zed .vscode .idea .devcontainer .dir-locals.el .nvim.lua .nvimrc .exrc
    .mcp.json .claude .codex .gemini .grok .cursor .opencode opencode.json opencode.jsonc
    .helix *.code-workspace .devcontainer.json .dir-locals-2.el .windsurf
    mise.toml .mise.toml mise.*.toml .mise.*.toml .direnv flake.nix flake.lock shell.nix
    devenv.nix devenv.local.nix devenv.yaml devenv.lock
    rust-toolchain rust-toolchain.toml
    .husky .githooks .lefthook .lefthook-local lefthook.* .lefthook.* lefthook-local.* .lefthook-local.*
    .pre-commit-config.yaml .pre-commit-config.yml
    .boxgate .boxgateignore .coopignore";

/// Protected paths whose last name is too common to protect everywhere. They have no wildcards.
pub const PROTECTED_PATHS: &str = "
    .cargo/config .cargo/config.toml .github/hooks .hg/hgrc .hg/hgrc-not-shared
    .jj/repo/config.toml .jj/workspace-config.toml .kiro/agents .kiro/hooks .kiro/settings
    .config/mise .mise/config.toml .mise/config.local.toml .mise/conf.d
    mise/config.toml mise/config.local.toml mise/conf.d";

/// How a verdict names the rule for `ACTIVATION_SCRIPTS` in a Python environment.
pub const VENV_PATTERN: &str = "bin/activate*";
pub const ACTIVATION_SCRIPTS: [&str; 6] =
    ["activate", "activate.csh", "activate.fish", "activate.nu", "activate.ps1", "Activate.ps1"];

/// Protected in a git directory. `remotes` and `branches` are old ways to define a remote.
pub const PROTECTED_IN_GIT: [&str; 7] =
    ["hooks", "config", "config.worktree", "commondir", "gitdir", "remotes", "branches"];

/// The pattern in `PROTECTED` that this name matches.
pub fn protected_name(name: &str) -> Option<&'static str> {
    static NAMES: LazyLock<NameGlobs> = LazyLock::new(|| NameGlobs::new(&[PROTECTED]));
    NAMES.first_match(name)
}

/// The one of `PROTECTED_PATHS` that this path ends in, in any letter case.
pub fn protected_path(path: &Path) -> Option<&'static str> {
    static PATHS: LazyLock<Vec<&str>> =
        LazyLock::new(|| PROTECTED_PATHS.split_whitespace().collect());
    PATHS.iter().copied().find(|known| ends_in(path, known))
}

/// Whether this folder is on the way to one of `PROTECTED_PATHS`. A link in its place would take
/// the protected file elsewhere.
pub fn is_above_settings(path: &Path) -> bool {
    let folders = |known: &'static str| known.match_indices('/').map(move |(end, _)| &known[..end]);
    PROTECTED_PATHS.split_whitespace().flat_map(folders).any(|folder| ends_in(path, folder))
}

fn ends_in(path: &Path, names: &str) -> bool {
    let path = path.as_os_str().as_encoded_bytes();
    let (above, end) = path.split_at(path.len().saturating_sub(names.len()));
    above.ends_with(b"/") && end.eq_ignore_ascii_case(names.as_bytes())
}
