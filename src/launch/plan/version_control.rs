//! The box's git and jj settings: the user's own, with no credential, and git's ways to its remotes.

use std::path::Path;

use super::system::{entries, pass_variables, read_user_config};
use crate::base::box_layout::{GIT_PROXY_PORT, GIT_SSH_PORT};
use crate::base::host::git::Config;
use crate::guest::messages::GIT_SSH;
use crate::sandbox::{GUEST, Mount, Plan};
use crate::workspace::{
    FILTER_SCRIPT, GitKey, KEEP_INDEXED_FILTER, Viewer, copies, users_git_file,
};

/// Git itself is pointed at this file.
const CONFIG: &str = "/etc/git/config";
/// Libraries such as libgit2 read this one. Cargo would send all its downloads to git's proxy if that
/// stood here, and no library can use the stand-in for ssh.
const CONFIG_OF_LIBRARIES: &str = "/etc/gitconfig";
const IGNORES: &str = "/etc/gitignore";
const ATTRIBUTES: &str = "/etc/gitattributes";
/// Holds a copy of each other file that the user's settings name.
const FILES: &str = "/etc/git";
const FILE_KEYS: [&str; 4] =
    ["commit.template", "blame.ignorerevsfile", "mailmap.file", "diff.orderfile"];

/// `authorities` are the lines that say which certificates git trusts.
pub fn add_git(plan: &mut Plan, viewer: &Viewer, user_config: &Config, authorities: &str) {
    let Viewer { directories, box_writable, .. } = viewer;
    for (in_box, key, name) in [
        (IGNORES, "core.excludesfile", "ignore"),
        (ATTRIBUTES, "core.attributesfile", "attributes"),
    ] {
        let file = users_git_file(user_config, directories, key, name);
        let text = read_user_config(&file, box_writable).unwrap_or_default();
        plan.add(in_box, Mount::File(text.into_bytes()));
    }
    plan.add(FILTER_SCRIPT, Mount::File(include_bytes!("git-filter.sh").into()));

    // The box cannot see the other worktrees, so git would prune them as deleted.
    let own = format!(
        "[core]\n\texcludesFile = {IGNORES}\n\tattributesFile = {ATTRIBUTES}\n\
         [commit]\n\tgpgSign = false\n\
         [tag]\n\tgpgSign = false\n\
         [gc]\n\tworktreePruneExpire = never\n\
         [filter \"{KEEP_INDEXED_FILTER}\"]\n\tclean = sh {FILTER_SCRIPT} hidden %f\n\tsmudge = cat\n\trequired = true\n"
    );
    let (to_ssh, others) =
        with_files_in_box(plan, viewer, user_config).into_iter().partition(|(key, value)| {
            GitKey::parse(key).is_some_and(|key| key.sends_web_to_ssh(value))
        });
    let shared = copies::of_git_config(&others) + &own + authorities;
    let remotes = copies::of_git_config(&to_ssh) + &add_remotes(plan);
    plan.add(CONFIG, Mount::File(format!("{shared}{remotes}").into_bytes()));
    plan.add(CONFIG_OF_LIBRARIES, Mount::File(shared.into_bytes()));
    plan.set("GIT_CONFIG_SYSTEM", CONFIG);
    add_read_only_lfs(plan, user_config);
    for role in ["AUTHOR", "COMMITTER"] {
        pass_variables(plan, ["DATE", "NAME", "EMAIL"].map(|part| format!("GIT_{role}_{part}")));
    }
}

/// Leads git's connections to `launch/git_remotes`. Returns the lines for its config.
fn add_remotes(plan: &mut Plan) -> String {
    plan.setup.ports.extend([GIT_PROXY_PORT, GIT_SSH_PORT]);
    // Gemini blanks `core.sshCommand`, and npm and Go set this variable unless it is set.
    plan.set("GIT_SSH_COMMAND", format!("{GUEST} {GIT_SSH} 127.0.0.1:{GIT_SSH_PORT}"));
    format!("[http]\n\tproxy = http://127.0.0.1:{GIT_PROXY_PORT}\n[ssh]\n\tvariant = ssh\n")
}

/// The user's settings, with a copy in the box of each file that they name outside the project.
fn with_files_in_box(plan: &mut Plan, viewer: &Viewer, user_config: &Config) -> Config {
    let Viewer { directories, box_writable, .. } = viewer;
    let mut config = user_config.clone();
    // The host's git has already followed the includes that apply to the project.
    config.retain(|(key, _)| !key.starts_with("include.") && !key.starts_with("includeif."));
    for (index, (key, value)) in config.iter_mut().enumerate() {
        if !FILE_KEYS.contains(&key.as_str()) || !value.starts_with(['/', '~']) {
            continue;
        }
        let file = directories.expand(Path::new(value), &directories.home);
        if plan.is_in_tree(&file) {
            *value = file.to_string_lossy().into_owned();
        } else if let Some(text) = read_user_config(&file, box_writable) {
            *value = format!("{FILES}/{index}-{key}");
            plan.add(&*value, Mount::File(text.into_bytes()));
        }
    }
    config
}

/// Git LFS needs a store that it can write, which the filter script gives it. Variables override
/// every config file, and a repository's own may define the filter.
fn add_read_only_lfs(plan: &mut Plan, user_config: &Config) {
    let trees = plan.mounts().filter_map(|(root, mount)| match mount {
        Mount::Tree { writable } => Some((root, *writable)),
        _ => None,
    });
    let trees: Vec<_> = trees.collect();
    let has_store = |root: &Path| root.join(".git/lfs").is_dir();
    let uses_lfs = || {
        user_config.iter().any(|(key, _)| key == "filter.lfs.process")
            || trees.iter().any(|(root, _)| has_store(root))
    };
    if trees.iter().all(|(_, writable)| !writable) && uses_lfs() {
        plan.set("GIT_CONFIG_COUNT", "1");
        plan.set("GIT_CONFIG_KEY_0", "filter.lfs.process");
        plan.set("GIT_CONFIG_VALUE_0", format!("sh {FILTER_SCRIPT} lfs"));
    }
}

/// Passes only the user's name and email, because the rest of jj's config can run programs and hold
/// tokens.
pub fn add_jj(plan: &mut Plan, viewer: &Viewer, git: &Config) {
    let Viewer { directories, box_writable, .. } = viewer;
    let folder = directories.config_home.join("jj");
    let mut parts: Vec<_> = entries(&folder.join("conf.d")).map(|entry| entry.path()).collect();
    parts.retain(|part| part.extension().is_some_and(|end| end == "toml"));
    parts.sort();
    // In jj's own order, in which the last wins.
    let files = [directories.home.join(".jjconfig.toml"), folder.join("config.toml")];
    let configs: Vec<toml::Table> = (files.iter().chain(&parts))
        .filter_map(|file| read_user_config(file, box_writable)?.parse().ok())
        .collect();

    for (variable, key) in [("JJ_USER", "name"), ("JJ_EMAIL", "email")] {
        // A file with `--when` holds only for some repositories or commands.
        let mut general = configs.iter().rev().filter(|config| !config.contains_key("--when"));
        let of_jj = general.find_map(|config| config.get("user")?.get(key)?.as_str());
        let of_git = git.iter().rfind(|(name, _)| name.strip_prefix("user.") == Some(key));
        let configured = of_jj.or(of_git.map(|(_, value)| value.as_str()));
        if let Some(value) = std::env::var_os(variable).or(configured.map(Into::into)) {
            plan.set(variable, value);
        }
    }
}
