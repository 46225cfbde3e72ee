//! Finds link escapes. If a box could put a link where the user expects a folder, a file that the
//! user later saves there would land under laxer rules than its path promises.

use std::path::{Component, Path};

use super::rules::Lineage;
use super::rules::protected::is_above_settings;
use super::view::Tree;
use crate::base::host::ResolvedPath;

/// `git init` makes a link to this name, to test whether links work.
const GITS_TEST_LINK: &str = "testing";

/// Whether a link to `target` escapes the rules. `folder` is what `Rules::entered` gives for the
/// link's directory, which is in `trees[tree]`.
pub fn is_link_escape(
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
    // Any name in the target can become a link later, or cease to be one. So the target is also
    // checked as it is written, and a `..` after a name is refused: it could come to lead anywhere.
    let (mut lexical, mut has_descended) = (link.with_file_name(""), false);
    for part in target.components() {
        match part {
            Component::ParentDir if has_descended && lexical.starts_with(&rules.root) => {
                return true;
            }
            Component::ParentDir => _ = lexical.pop(),
            Component::CurDir => {}
            other => {
                lexical.push(other);
                has_descended = true;
            }
        }
    }
    // A loop leads nowhere.
    let ResolvedPath { links, end, .. } = ResolvedPath::of(&link.with_file_name(target))
        .unwrap_or_else(|| ResolvedPath { end: lexical.clone(), ..ResolvedPath::default() });

    let lineage_at = |path: &Path| {
        let tree = trees.iter().rfind(|tree| path.starts_with(tree.root()))?;
        Some(tree.survey.rules.entered(path))
    };
    let has_no_rules = |path: &Path| match lineage_at(path) {
        Some(there) => there.in_dependencies || there.in_git_storage,
        // When the user's editor follows `/proc/self/cwd`, that leads into the project.
        None => {
            path.starts_with("/proc") || rules.box_storage.iter().any(|it| path.starts_with(it))
        }
    };
    let is_laxer = |end: &Path| match end.starts_with(&rules.root) {
        true => lineage_at(end).is_some_and(|there| there.is_laxer_than(&own)),
        // A link that a box made earlier in its storage may lead on from there.
        false => rules.box_storage.iter().any(|storage| storage.starts_with(end)),
    };
    links.iter().any(|(link, _)| has_no_rules(link))
        || [lexical, end].iter().any(|end| has_no_rules(end) || is_laxer(end))
}
