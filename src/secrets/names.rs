//! The names that are hidden or read-only in every project.

use std::path::Path;
use std::sync::LazyLock;

use globset::{Glob, GlobSet};

pub const HIDDEN: &str = "
    .env .env.* .envrc *.secret *.secrets *.tfvars *.tfvars.json *.tfstate *.tfstate.*
    *.pem *.key *.p12 *.pfx *.jks *.keystore *.p8 *.ppk *.kdbx *.ovpn *.pkcs12
    id_rsa* id_ed25519* id_ecdsa* id_dsa*
    .netrc _netrc .npmrc .yarnrc .yarnrc.yml .pypirc .git-credentials .htpasswd
    .dockercfg .pgpass .my.cnf .s3cfg .boto .vault-token vault-token
    secrets .secrets credentials .aws .kube .ssh .gnupg .docker
    credentials.json .credentials.json service_account.json service-account.json *-sa.json
    client_secret*.json firebase-adminsdk*.json gha-creds-*.json auth.json secret.json secrets.json
    *.secret.json kubeconfig kubeconfig.yaml kubeconfig.yml database.yml
    credentials.y*ml secrets.y*ml credentials.toml
    *.env .env-* .env_* .flaskenv .dev.vars .dev.vars.* .envrc.local .envrc.private .renviron
    local.settings.json *.secret.exs secrets.toml .secrets.toml .secrets.y*ml .sentryclirc
    serviceaccountkey.json service-account-key.json *-firebase-adminsdk-*.json .runtimeconfig.json
    application_default_credentials.json *.private.env.json
    key.properties keystore.properties secrets.properties *.keytab
    .terraformrc credentials.tfrc.json .vault_pass* .vault-pass* .authinfo .databrickscfg";

/// These beat `HIDDEN`.
pub const PUBLIC: &str = "
    *.example *.sample *.template example.env sample.env template.env
    *.example.env *.sample.env *.template.env
    .env-example .env-sample .env-template .env_example .env_sample .env_template
    cacerts.pem cacert.pem ca-bundle.pem ca-bundle.crt ca-certificates.crt ca-cert.pem";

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

/// The same, where only the folders above make a common name special. These have no wildcards.
pub const PROTECTED_PATHS: &str = "
    .cargo/config .cargo/config.toml .github/hooks .hg/hgrc .hg/hgrc-not-shared
    .jj/repo/config.toml .jj/workspace-config.toml .kiro/agents .kiro/hooks .kiro/settings
    .config/mise .mise/config.toml .mise/config.local.toml .mise/conf.d
    mise/config.toml mise/config.local.toml mise/conf.d";

/// The rule for the scripts in `bin` of a Python environment that the survey finds.
pub const OF_A_VENV: &str = "bin/activate*";
pub const ACTIVATION_SCRIPTS: [&str; 6] =
    ["activate", "activate.csh", "activate.fish", "activate.nu", "activate.ps1", "Activate.ps1"];

pub const IGNORE_FILES: [&str; 2] = [".boxgateignore", ".coopignore"];
pub const ATTRIBUTES: &str = ".gitattributes";
pub const DEPENDENCY_TREES: [&str; 2] = ["node_modules", "site-packages"];
/// Often just the name of a module, so tracked source code in such a directory stays visible.
pub const AMBIGUOUS_DIRECTORIES: [&str; 2] = ["credentials", "secrets"];
/// The last two are old ways to define a remote.
pub const PROTECTED_IN_GIT: [&str; 7] =
    ["hooks", "config", "config.worktree", "commondir", "gitdir", "remotes", "branches"];
/// Credential stores, and the keys of tools that encrypt a repository.
pub const HIDDEN_IN_GIT: [&str; 4] = ["credentials", ".git-credentials", "git-crypt", "crypt"];

const SOURCE_EXTENSIONS: &str = "
    rs go py pyi js jsx mjs cjs ts tsx mts cts vue svelte java kt kts scala groovy clj cs fs swift m mm
    c h cc cpp cxx hpp zig rb php ex exs erl hs ml lua dart proto";

pub const BACKUP_ENDS: [&str; 10] =
    ["~", ".swp", ".swo", ".swn", ".bak", ".orig", ".old", ".save", "___jb_tmp___", "___jb_old___"];

static NAMES: LazyLock<Names> = LazyLock::new(Names::compile);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Named {
    Public(&'static str),
    Hidden(&'static str),
    Protected(&'static str),
}

struct Names {
    globs: GlobSet,
    /// In order of precedence.
    meanings: Vec<Named>,
}

impl Names {
    fn compile() -> Self {
        let meanings: Vec<_> = (PUBLIC.split_whitespace().map(Named::Public))
            .chain(HIDDEN.split_whitespace().map(Named::Hidden))
            .chain(PROTECTED.split_whitespace().map(Named::Protected))
            .collect();
        let glob = |(Named::Public(pattern)
                    | Named::Hidden(pattern)
                    | Named::Protected(pattern)): &Named| Glob::new(pattern);
        let globs = meanings.iter().map(glob).collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
        Self { globs: globs.expect("the default patterns are valid"), meanings }
    }

    fn first(&self, name: &str) -> Option<Named> {
        let name = globset::Candidate::new(name);
        self.globs
            .is_match_candidate(&name)
            .then(|| self.meanings[self.globs.matches_candidate(&name)[0]])
    }
}

/// What the defaults say about a name, in any letter case.
pub fn judge(name: &str) -> Option<Named> {
    // A line break would let a name slip past `*`.
    let name = name.to_lowercase().replace('\n', " ");
    let of_original =
        |original| NAMES.first(original).filter(|named| matches!(named, Named::Hidden(_)));
    match NAMES.first(&name) {
        own @ (None | Some(Named::Protected(_))) => originals(&name).find_map(of_original).or(own),
        own => own,
    }
}

/// True only of a name of which `judge` says nothing. It allocates nothing, and runs no matcher.
pub fn is_ordinary(name: &[u8]) -> bool {
    // Each pattern as the texts around its stars, filed by the last byte of a match.
    static PATTERNS: LazyLock<Vec<Vec<Vec<&str>>>> = LazyLock::new(|| {
        let text = |(Named::Public(it) | Named::Hidden(it) | Named::Protected(it)): &Named| *it;
        let last_names = PROTECTED_PATHS.split_whitespace().filter_map(|it| it.rsplit('/').next());
        let names = NAMES.meanings.iter().map(text).chain(last_names);
        let backups = BACKUP_ENDS.into_iter().chain(["#"]).map(|end| vec!["", end]);
        let all: Vec<Vec<_>> = names.map(|it| it.split('*').collect()).chain(backups).collect();
        let last_of = |parts: &[&str]| parts.last()?.bytes().last();
        let ending_in = |byte| {
            all.iter().filter(|it| last_of(it).is_none_or(|last| last == byte)).cloned().collect()
        };
        (0..128).map(ending_in).collect()
    });
    let same = |(ours, theirs): (&u8, u8)| ours.to_ascii_lowercase() == theirs;
    let may_match = |parts: &Vec<&str>| {
        let (start, end) = (parts[0], parts[parts.len() - 1]);
        let holds = |part: &&str| {
            name.windows(part.len().max(1)).any(|it| it.iter().zip(part.bytes()).all(same))
        };
        name.iter().zip(start.bytes()).all(same)
            && name.iter().rev().zip(end.bytes().rev()).all(same)
            && parts.iter().all(holds)
    };
    let candidates = name.last().and_then(|it| PATTERNS.get(usize::from(it.to_ascii_lowercase())));
    name.is_ascii() && candidates.is_some_and(|candidates| !candidates.iter().any(may_match))
}

/// The one of `PROTECTED_PATHS` that this path ends in, in any letter case.
pub fn protected_path(path: &Path) -> Option<&'static str> {
    static PATHS: LazyLock<Vec<&str>> =
        LazyLock::new(|| PROTECTED_PATHS.split_whitespace().collect());
    PATHS.iter().copied().find(|known| ends_in(path, known))
}

/// Whether this is a folder on the way to one of `PROTECTED_PATHS`, which a link would lead around.
pub fn is_above_settings(path: &Path) -> bool {
    let folders = |known: &'static str| known.match_indices('/').map(move |(end, _)| &known[..end]);
    PROTECTED_PATHS.split_whitespace().flat_map(folders).any(|folder| ends_in(path, folder))
}

fn ends_in(path: &Path, names: &str) -> bool {
    let path = path.as_os_str().as_encoded_bytes();
    let (above, end) = path.split_at(path.len().saturating_sub(names.len()));
    above.ends_with(b"/") && end.eq_ignore_ascii_case(names.as_bytes())
}

pub fn is_secret_name(name: &std::ffi::OsStr) -> bool {
    matches!(judge(&name.to_string_lossy()), Some(Named::Hidden(_)))
}

/// The files of which this may be an editor's backup or swap file.
pub fn originals(name: &str) -> impl Iterator<Item = &str> {
    let numbered = name
        .strip_suffix('~')
        .and_then(|name| name.rsplit_once(".~"))
        .map(|(original, _)| original);
    let autosaved = || name.strip_prefix('#')?.strip_suffix('#');
    let original = numbered
        .or_else(|| BACKUP_ENDS.iter().find_map(|end| name.strip_suffix(end)))
        .or_else(autosaved);
    // Vim puts a dot before the name.
    let undotted = original.and_then(|original| original.strip_prefix('.'));
    original.into_iter().chain(undotted).filter(|original| !original.is_empty())
}

pub fn is_source_code(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        SOURCE_EXTENSIONS.split_whitespace().any(|known| extension == known)
    })
}

#[cfg(test)]
#[test]
fn no_name_that_a_default_matches_is_ordinary() {
    for Named::Public(it) | Named::Hidden(it) | Named::Protected(it) in &NAMES.meanings {
        for name in [it.replace('*', ""), it.replace('*', "x").to_uppercase()] {
            assert!(!is_ordinary(name.as_bytes()), "{name}");
        }
    }
    assert!(["main.rs", "package.json", "a.test.js"].iter().all(|it| is_ordinary(it.as_bytes())));
}
