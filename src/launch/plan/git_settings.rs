//! The box's git config: who the user is and what they ignore, and nothing that signs or signs in.

use super::system::{pass_variables, read_user_config};
use crate::base::config::Directories;
use crate::base::host::BoxWritableDirs;
use crate::base::host::git::Config;
use crate::sandbox::{Mount, Plan};
use crate::workspace::{FILTER_SCRIPT, KEEP_INDEXED_FILTER, copies, users_git_file};

const CONFIG: &str = "/etc/gitconfig";
const IGNORES: &str = "/etc/gitignore";
const ATTRIBUTES: &str = "/etc/gitattributes";

pub fn add(
    plan: &mut Plan,
    user_config: &Config,
    directories: &Directories,
    box_writable: &BoxWritableDirs,
) {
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
