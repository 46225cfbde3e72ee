//! The harmless copies that the box reads in place of git's config and of hidden settings files.

use std::fmt::Write;

use super::git::filters;
use crate::base::host::git::Config;
use crate::secrets::copies::{is_listed, without_credentials};

/// The git settings that are kept, as `section` or `section.variable`, in any subsection.
const GIT_KEYS: &str = "
    extensions index feature pack status push pull fetch rebase color advice log column rerere
    core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.worktree
    core.ignorecase core.precomposeunicode core.symlinks core.autocrlf core.eol core.safecrlf
    core.whitespace core.sparsecheckout core.sparsecheckoutcone core.sharedrepository core.hookspath
    core.quotepath core.abbrev core.commentchar core.splitindex core.untrackedcache
    user.name user.email init.defaultbranch merge.ff merge.conflictstyle diff.algorithm diff.renames
    remote.url remote.pushurl remote.fetch remote.push remote.mirror remote.promisor remote.tagopt
    remote.partialclonefilter remote.pushdefault branch.remote branch.merge branch.rebase
    branch.pushremote submodule.url submodule.active submodule.branch submodule.ignore
    lfs.repositoryformatversion";

pub fn of_git_config(config: &Config) -> String {
    let mut copy = String::new();
    let is_kept = |(key, _): &&(String, String)| !key.starts_with("filter.");
    for (key, value) in config.iter().filter(is_kept).chain(&filters::in_box(config)) {
        let Some(((section, _), (rest, variable))) = key.split_once('.').zip(key.rsplit_once('.'))
        else {
            continue;
        };
        let subsection = rest.split_once('.').map(|(_, subsection)| subsection);
        let is_harmless =
            is_listed(GIT_KEYS, section) || is_listed(GIT_KEYS, &format!("{section}.{variable}"));
        if (is_harmless || section == "filter")
            && !matches!(key.as_str(), "push.gpgsign" | "push.pushoption" | "log.showsignature")
        {
            let quoted = |text: &str| git_quoted(&without_credentials(text));
            let subsection = subsection.map_or(String::new(), |name| format!(" {}", quoted(name)));
            _ = writeln!(copy, "[{section}{subsection}]\n\t{variable} = {}", quoted(value));
        }
    }
    copy
}

fn git_quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
