//! Extends the rule for a hidden or protected symbolic link to its target, which the box could
//! otherwise reach directly.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use super::{Surveyor, token_files};
use crate::base::error::{Error, Result};
use crate::base::host::ResolvedPath;
use crate::base::host::files::open_without_links;
use crate::base::store::Withheld;
use crate::base::text;
use crate::secrets::names::{self, Named};
use crate::workspace::rules::{Access, Fact, Why};

pub fn follow(surveyor: &mut Surveyor) -> Result<()> {
    for link in std::mem::take(&mut surveyor.follow_ups.links) {
        search_target(surveyor, &link);
        if surveyor.survey.rules.decide(&link, false).access == Access::Hidden {
            hide_target(surveyor, &link);
        } else {
            let why = format!("the protected link {} leads here", text::path(&link));
            protect(surveyor, &link, why.into())?;
        }
    }
    // Add the facts about places that no walk enters, such as a hook's target in `node_modules`.
    for (path, fact) in surveyor.survey.rules.facts.clone() {
        if path.starts_with(&surveyor.survey.rules.root) && !matches!(fact, Fact::TrackedSource) {
            surveyor.add_fact(&path, fact);
        }
    }
    Ok(())
}

pub fn target_rule(link: &Path) -> Fact {
    Fact::Hidden(format!("the hidden link {} led here", text::path(link)).into())
}

/// Searches a link's target for tokens. Teams keep one settings file, and link each agent's name
/// for it there.
fn search_target(surveyor: &mut Surveyor, link: &Path) {
    let rules = &surveyor.survey.rules;
    if token_files::may_hold_token(link)
        && let Some(ResolvedPath { end, .. }) = ResolvedPath::of(link)
        && end.starts_with(&rules.root)
        && end.is_file()
        && rules.lineage(&end, false).needs_token_search()
        && let Some(fact) = token_files::search(surveyor, &end)
    {
        surveyor.add_fact(&end, fact);
    }
}

fn hide_target(surveyor: &mut Surveyor, link: &Path) {
    let root = &surveyor.survey.rules.root;
    let Some(ResolvedPath { end, .. }) = ResolvedPath::of(link) else { return };
    let name = end.file_name().unwrap_or_default().to_string_lossy();
    let is_template = matches!(names::judge(&name), Some(Named::Public(_)));
    let is_inside = end.starts_with(root) && !link.starts_with(&end) && end.exists();
    if is_inside
        && !is_template
        && surveyor.survey.rules.decide(&end, end.is_dir()).access != Access::Hidden
    {
        surveyor.withheld.insert(end.clone(), Withheld::TargetOf(link.to_owned()));
        surveyor.add_fact(&end, target_rule(link));
    }
}

/// Makes the target of `path`, and each link on the way to it, read-only.
pub fn protect(surveyor: &mut Surveyor, path: &Path, why: Why) -> Result<()> {
    let root = surveyor.survey.rules.root.clone();
    let Some(resolved) = ResolvedPath::of(path) else { return Ok(()) };
    if resolved.end == root {
        let what = format!("{} would make the whole project read-only ({why})", text::path(path));
        return Err(Error::new(what).fix("point it at a folder of its own"));
    }
    for (link, _) in resolved.links.iter().filter(|(link, _)| link.starts_with(&root)) {
        surveyor.add_fact(link, Fact::ReadOnly(why.clone()));
    }
    if resolved.end.starts_with(&root) {
        if !resolved.end.exists() && surveyor.writable && is_creatable(surveyor, &resolved.end) {
            let end = text::path(&resolved.end);
            let warning = format!("{end} is missing, so the box could create it ({why})");
            surveyor.survey.warnings.push(warning);
        }
        surveyor.add_fact(&resolved.end, Fact::ReadOnly(why));
    }
    Ok(())
}

pub fn is_creatable(surveyor: &Surveyor, missing: &Path) -> bool {
    let parent = missing.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(missing);
    surveyor.survey.rules.decide(parent, true).access == Access::Visible
}

/// The text of a link below `directory`, reached through no other link.
pub fn read_link_beneath(directory: &Path, link: &Path) -> Option<OsString> {
    let path = directory.join(link);
    let parent = open_without_links(path.parent()?).ok()?;
    let target = rustix::fs::readlinkat(parent, path.file_name()?, Vec::new()).ok()?;
    Some(OsString::from_vec(target.into_bytes()))
}
