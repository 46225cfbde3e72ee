//! Passes the user's name and email to jj. The rest of jj's config stays out of the box, because it
//! can run programs and hold tokens.

use super::system::{entries, read_user_config};
use crate::base::config::Directories;
use crate::base::host::BoxWritableDirs;
use crate::base::host::git::Config;
use crate::sandbox::Plan;

pub fn add(
    plan: &mut Plan,
    git: &Config,
    directories: &Directories,
    box_writable: &BoxWritableDirs,
) {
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
