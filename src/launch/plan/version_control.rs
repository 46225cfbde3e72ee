//! The box's git and jj settings: who the user is and what they ignore, and nothing that signs or
//! signs in.

use super::system::{entries, pass_variables, read_user_config};
use crate::sandbox::{Mount, Plan};
use crate::workspace::{FILTER_SCRIPT, KEEP_INDEXED_FILTER, Viewer, copies, users_git_file};

const CONFIG: &str = "/etc/gitconfig";
const IGNORES: &str = "/etc/gitignore";
const ATTRIBUTES: &str = "/etc/gitattributes";

pub fn add_git(plan: &mut Plan, viewer: &Viewer) {
    let Viewer { users_git_config: user_config, directories, box_writable, .. } = viewer;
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
    plan.add(CONFIG, Mount::File((copies::of_git_config(user_config) + &own).into_bytes()));
    plan.set("GIT_CONFIG_SYSTEM", CONFIG);
    for role in ["AUTHOR", "COMMITTER"] {
        pass_variables(plan, ["DATE", "NAME", "EMAIL"].map(|part| format!("GIT_{role}_{part}")));
    }
}

/// Passes only the user's name and email, because the rest of jj's config can run programs and hold
/// tokens.
pub fn add_jj(plan: &mut Plan, viewer: &Viewer) {
    let Viewer { users_git_config: git, directories, box_writable, .. } = viewer;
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
