//! The file names that suggest a secret, and so are hidden in every project.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use globset::{Glob, GlobSet};

use super::detect::is_listed;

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
    key.properties keystore.properties secrets.properties secrets.xml *.keytab
    .terraformrc credentials.tfrc.json .vault_pass* .vault-pass* .authinfo .databrickscfg";

/// Templates and public certificates. They stay visible even if they match `HIDDEN`.
pub const PUBLIC: &str = "
    *.example *.sample *.template example.env sample.env template.env
    *.example.env *.sample.env *.template.env
    .env-example .env-sample .env-template .env_example .env_sample .env_template
    cacerts.pem cacert.pem ca-bundle.pem ca-bundle.crt ca-certificates.crt ca-cert.pem";

pub const IGNORE_FILES: [&str; 2] = [".boxgateignore", ".coopignore"];
pub const DEPENDENCY_TREES: [&str; 2] = ["node_modules", "site-packages"];
/// These are often just the name of a module, so tracked source code in them stays visible.
pub const AMBIGUOUS_DIRECTORIES: [&str; 3] = ["credentials", "secrets", ".docker"];
/// The patterns of `HIDDEN` that people also choose for a Python virtual environment.
pub const VENV_NAMES: &str = ".env .env.* .env-* .env_* *.env";
/// What a virtual environment holds. These stay visible in a folder with one of those names.
pub const VENV_PARTS: &str =
    "pyvenv.cfg bin lib lib64 include share man .gitignore .lock CACHEDIR.TAG";
/// Credential stores, and the keys of tools that encrypt a repository.
pub const HIDDEN_IN_GIT: [&str; 4] = ["credentials", ".git-credentials", "git-crypt", "crypt"];

const SOURCE_EXTENSIONS: &str = "
    rs go py pyi js jsx mjs cjs ts tsx mts cts vue svelte java kt kts scala groovy clj cs fs swift m mm
    c h cc cpp cxx hpp zig rb php ex exs erl hs ml lua dart proto";

pub const BACKUP_ENDS: [&str; 10] =
    ["~", ".swp", ".swo", ".swn", ".bak", ".orig", ".old", ".save", "___jb_tmp___", "___jb_old___"];

/// Each holds the pattern that matched.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Named {
    Public(&'static str),
    Hidden(&'static str),
}

/// Patterns for file names, which match in any letter case.
pub struct NameGlobs {
    patterns: Vec<&'static str>,
    globs: GlobSet,
}

impl NameGlobs {
    /// Each list has its patterns in lower case, between spaces.
    pub fn new(lists: &[&'static str]) -> Self {
        let patterns: Vec<_> = lists.iter().flat_map(|list| list.split_whitespace()).collect();
        let globs: Result<Vec<_>, _> = patterns.iter().map(|pattern| Glob::new(pattern)).collect();
        Self { globs: globs.and_then(GlobSet::new).expect("the patterns are valid"), patterns }
    }

    pub fn first_match(&self, name: &str) -> Option<&'static str> {
        // A line break would let a name slip past `*`.
        let name = name.to_lowercase().replace('\n', " ");
        let name = globset::Candidate::new(&name);
        let first = || self.patterns[self.globs.matches_candidate(&name)[0]];
        self.globs.is_match_candidate(&name).then(first)
    }
}

/// What the lists say about a name. An editor's backup of a hidden file is hidden too.
pub fn judge(name: &str) -> Option<Named> {
    static NAMES: LazyLock<NameGlobs> = LazyLock::new(|| NameGlobs::new(&[PUBLIC, HIDDEN]));
    let of = |name: &str| {
        let pattern = NAMES.first_match(name)?;
        let kind = if is_listed(PUBLIC, pattern) { Named::Public } else { Named::Hidden };
        Some(kind(pattern))
    };
    let is_hidden = |named: &Named| matches!(named, Named::Hidden(_));
    of(name).or_else(|| originals(&name.to_lowercase()).filter_map(of).find(is_hidden))
}

pub fn is_secret_name(name: &OsStr) -> bool {
    matches!(judge(&name.to_string_lossy()), Some(Named::Hidden(_)))
}

/// The files of which this may be an editor's backup or swap file.
pub fn originals(name: &str) -> impl Iterator<Item = &str> {
    let numbered = name.strip_suffix('~').and_then(|it| Some(it.rsplit_once(".~")?.0));
    let autosaved = || name.strip_prefix('#')?.strip_suffix('#');
    let original = numbered
        .or_else(|| BACKUP_ENDS.iter().find_map(|end| name.strip_suffix(end)))
        .or_else(autosaved);
    // Vim puts a dot before the name.
    let undotted = original.and_then(|original| original.strip_prefix('.'));
    original.into_iter().chain(undotted).filter(|original| !original.is_empty())
}

pub fn is_source_code(path: &Path) -> bool {
    path.extension().and_then(OsStr::to_str).is_some_and(|it| is_listed(SOURCE_EXTENSIONS, it))
}

/// A save can take this long on a busy disk, and the box seldom wants a file with such a name.
pub const TEMPORARY_LIFE: Duration = Duration::from_secs(10);
/// What Rust's, Python's and GLib's libraries, `mktemp`, `sed -i` and Chromium name their files.
const TEMPORARY: &str = r"^\.tmp|\.tmp(\.[0-9a-f.]+)?$|^tmp(\w{8}|\.\w{10})$|^sed[[:alnum:]]{6}$|^\.goutputstream-|\.crswap$";

/// `name` is that of an entry of a git directory, in lower case.
pub fn is_hidden_in_git(name: &str) -> bool {
    let is_backup =
        originals(name).any(|it| it.starts_with("config") || HIDDEN_IN_GIT.contains(&it));
    let is_draft = name.starts_with("config") && name.ends_with(".lock");
    HIDDEN_IN_GIT.contains(&name) || is_backup || is_draft
}

/// Whether an editor may be saving a secret under this name.
pub fn is_temporary(name: &OsStr) -> bool {
    static NAMES: LazyLock<regex_lite::Regex> =
        LazyLock::new(|| regex_lite::Regex::new(TEMPORARY).expect("it is valid"));
    NAMES.is_match(&name.to_string_lossy())
}
