//! A link stands for a folder just as well. If the box could put one in a folder's place, what the
//! user later saves there would land under other rules than its path promises.

use std::path::{Component, Path};

use super::rules::Lineage;
use super::rules::protected::is_above_settings;
use super::view::Tree;
use crate::base::host::Trail;

/// By a link to this, `git init` tests whether links work.
const GITS_TEST_LINK: &str = "testing";

/// `folder` is the entered lineage of the link's directory, in `trees[tree]`.
pub fn leads_astray(
    (trees, tree): (&[Tree], usize),
    folder: &Lineage,
    link: &Path,
    target: &Path,
) -> bool {
    let rules = &trees[tree].survey.rules;
    let own = rules.step(folder, link, true);
    if folder.in_git_storage {
        return target != Path::new(GITS_TEST_LINK);
    } else if own.in_dependencies {
        return false;
    } else if rules.has_rules_below(folder, link) || is_above_settings(link) {
        return true;
    }
    // Any name on the way can become a link later, or cease to be one. So the text counts as it is
    // spelled too, and a `..` after a name could come to mean any place.
    let (mut spelled, mut has_descended) = (link.with_file_name(""), false);
    for part in target.components() {
        match part {
            Component::ParentDir if has_descended && spelled.starts_with(&rules.root) => {
                return true;
            }
            Component::ParentDir => _ = spelled.pop(),
            Component::CurDir => {}
            other => {
                spelled.push(other);
                has_descended = true;
            }
        }
    }
    // A loop leads nowhere.
    let Trail { links, end, .. } = Trail::of(&link.with_file_name(target))
        .unwrap_or_else(|| Trail { end: spelled.clone(), ..Trail::default() });

    let lineage_at = |path: &Path| {
        let tree = trees.iter().rfind(|tree| path.starts_with(tree.root()))?;
        Some(tree.survey.rules.entered(path))
    };
    let is_lawless = |path: &Path| match lineage_at(path) {
        Some(there) => there.in_dependencies || there.in_git_storage,
        // `/proc/self/cwd` is the project, to the user's editor.
        None => {
            path.starts_with("/proc") || rules.box_storage.iter().any(|it| path.starts_with(it))
        }
    };
    let is_laxer = |end: &Path| match end.starts_with(&rules.root) {
        true => lineage_at(end).is_some_and(|there| there.is_laxer_than(&own)),
        // A link that was made earlier may go on from there.
        false => rules.box_storage.iter().any(|storage| storage.starts_with(end)),
    };
    links.iter().any(|(link, _)| is_lawless(link))
        || [spelled, end].iter().any(|end| is_lawless(end) || is_laxer(end))
}
