//! A plan and its rules as a Seatbelt profile. The last line that matches an access decides.

use std::collections::HashSet;
use std::fmt::Write;
use std::io::Read;
use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::host::files::open_regular_without_links;
use crate::base::text;
use crate::guest::messages::{Cover, Covers, Decoy};
use crate::sandbox::{Mount, Plan};
use crate::workspace::{Filter, literal};

const BASE: &str = include_str!("base.sb");
/// Operations that reveal contents. Names and sizes stay readable, for `ls` and `git status`.
const REVEALING: &str = "file-read-data file-read-xattr process-exec file-clone";
/// Operations that change a file. Linking counts, because no rule would match the second name.
const CHANGING: &str = "file-write* file-link";
/// No copy is as large as this.
const MAX_COMPARED_BYTES: u64 = 16 << 20;

/// `stage` holds the plan's generated files. The box can connect only to `ports`.
pub fn profile(plan: &Plan, stage: &Path, ports: &[u16]) -> Result<String> {
    let mut profile = Profile(BASE.into());
    for port in ports {
        _ = writeln!(profile.0, "(allow network-outbound (remote ip \"localhost:{port}\"))");
    }
    let within = |path: &Path| Filter::Within(path.into());
    for (target, mount) in plan.mounts() {
        match mount {
            Mount::ReadOnly(source) => profile.open(source, false)?,
            Mount::Writable(source) => profile.open(source, true)?,
            // On Linux an empty folder would hide what a parent shows here.
            Mount::Temporary => profile.add("deny", REVEALING, &within(target))?,
            _ => {}
        }
    }
    for (root, mount) in plan.mounts() {
        let Mount::Tree { writable } = mount else { continue };
        let rules = plan.by_name.iter().find(|rules| rules.root == root);
        let rules =
            rules.ok_or_else(|| Error::new(format!("{} has no rules", text::path(root))))?;
        profile.open(root, *writable)?;
        profile.add("deny", &format!("{REVEALING} {CHANGING}"), &rules.hidden)?;
        profile.add("deny", CHANGING, &rules.read_only)?;
    }
    plan.setup.trees.iter().try_for_each(|tree| profile.cover(tree))?;
    profile.open(stage, false)?;
    profile.open(&stage.join(super::stage::TEMPORARY), true)?;
    Ok(profile.0)
}

struct Profile(String);

impl Profile {
    fn open(&mut self, path: &Path, writable: bool) -> Result<()> {
        let within = Filter::Within(path.into());
        self.add("allow", "file-read* process-exec file-clone", &within)?;
        self.add(if writable { "allow" } else { "deny" }, CHANGING, &within)?;
        // The rules go by this path, so it must stay where it is.
        self.add("deny", "file-write-unlink", &Filter::Exactly(path.into()))
    }

    /// Adds the rules that only the survey can find: hard links, links' targets, git's directories.
    fn cover(&mut self, tree: &Covers) -> Result<()> {
        let path_of = |relative| Path::new(&tree.root).join(relative);
        let (mut hidden, mut read_only, mut writable) = (Vec::new(), Vec::new(), Vec::new());
        for (relative, cover) in &tree.covers {
            let path = path_of(relative);
            match cover {
                Cover::Writable => writable.push(Filter::Within(path)),
                Cover::Scratch(_) => {}
                Cover::ReadOnly => read_only.push(Filter::Within(path)),
                Cover::File(Decoy::File { contents, .. }) if is_contained_in(&path, contents) => {
                    read_only.push(Filter::Within(path))
                }
                Cover::File(_) | Cover::Directory(_) => hidden.push(Filter::Within(path)),
            }
        }
        let pinned = tree.pinned_directories.iter().chain(&tree.pinned_links).map(path_of);
        self.add("deny", "file-write-unlink", &Filter::Any(pinned.map(Filter::Exactly).collect()))?;
        self.add("deny", CHANGING, &Filter::Any(read_only).unless(Filter::Any(writable)))?;
        self.add("deny", &format!("{REVEALING} {CHANGING}"), &Filter::Any(hidden))
    }

    fn add(&mut self, verdict: &str, operations: &str, filter: &Filter) -> Result<()> {
        if let Some(filter) = render(filter)? {
            _ = writeln!(self.0, "({verdict} {operations} {filter})");
        }
        Ok(())
    }
}

/// Whether every line of `file` is also in its sanitized `copy`. Seatbelt cannot substitute a copy
/// for a file, but such a file has nothing to hide, and so stays readable.
fn is_contained_in(file: &Path, copy: &[u8]) -> bool {
    let bare =
        |line: &str| line.replace(|c: char| c.is_whitespace() || c == '"', "").to_lowercase();
    let mut real = Vec::new();
    let opened = open_regular_without_links(file);
    if opened.and_then(|it| it.take(MAX_COMPARED_BYTES).read_to_end(&mut real)).is_err() {
        return false;
    }
    let lines =
        |text: &[u8]| String::from_utf8_lossy(text).lines().map(bare).collect::<HashSet<_>>();
    let kept = lines(copy);
    !copy.is_empty() && real == copy
        || (real.len() as u64) < MAX_COMPARED_BYTES
            && kept.iter().any(|line| !line.is_empty())
            && lines(&real).iter().all(|line| line.is_empty() || kept.contains(line))
}

/// Returns `None` if nothing matches, because Seatbelt takes an empty list to match everything.
fn render(filter: &Filter) -> Result<Option<String>> {
    let each = |filters: &[Filter]| filters.iter().map(render).collect::<Result<Vec<_>>>();
    let joined = |name, parts: Vec<String>| match &parts[..] {
        [] => None,
        [only] => Some(only.clone()),
        _ => Some(format!("({name} {})", parts.join(" "))),
    };
    Ok(match filter {
        Filter::Below(base, regex) => {
            let base = literal(text_of(base)?.trim_end_matches('/'));
            Some(format!("(regex {})", quoted(&format!("^{base}{regex}"))))
        }
        Filter::Exactly(path) => Some(format!("(literal {})", quoted(text_of(path)?))),
        Filter::Within(path) => Some(format!("(subpath {})", quoted(text_of(path)?))),
        Filter::Directory => Some("(vnode-type DIRECTORY)".into()),
        Filter::Any(filters) => {
            joined("require-any", each(filters)?.into_iter().flatten().collect())
        }
        Filter::All(filters) => {
            // An exception that matches nothing excepts nothing.
            let is_void = |(filter, text): &(&Filter, Option<String>)| {
                matches!(filter, Filter::Not(_)) && text.is_none()
            };
            let parts = filters.iter().zip(each(filters)?).filter(|part| !is_void(part));
            let parts: Option<_> = parts.map(|(_, text)| text).collect();
            parts.and_then(|parts| joined("require-all", parts))
        }
        Filter::Not(filter) => render(filter)?.map(|filter| format!("(require-not {filter})")),
    })
}

fn text_of(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| {
        Error::new(format!("Seatbelt cannot name {}, which is not UTF-8", text::path(path)))
            .fix("rename it, or use a container back end")
    })
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}
