//! Shows what one turn changed: as a diff for the user, and as lists of files for an agent's peer.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use similar::TextDiff;

use super::checkpoint::Scope;
use super::contents::Contents;
use super::history::History;
use super::record::{Change, Node, Record, RefChange};
use super::report::Style;
use super::tracker::Tracker;
use super::{areas, losses, turns};
use crate::base::error::{Context, Error, Result};
use crate::base::text;
use crate::secrets::names::is_secret_name;

const MAX_SHOWN_BYTES: u64 = 1 << 20;
/// After this time the search stops, and the diff is correct but not the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

/// How the project stood at some moment of the open turn.
pub struct Baseline(Vec<Change>);

/// Changed files and links, relative to the workspace. What git ignores is left out.
#[derive(Debug, Default)]
pub struct Difference {
    /// Includes new files.
    pub changed: Vec<PathBuf>,
    pub deleted: Vec<PathBuf>,
}

impl Tracker {
    /// A turn's diff, for the terminal. The default is the latest turn that is not undone.
    pub fn diff(&self, number: Option<u64>, scope: Option<&dyn Scope>) -> Result<String> {
        let _lock = self.open(scope)?;
        let (history, doing) = (&self.history, "cannot read the undo history");
        let all = turns::turns(history).context(doing)?;
        let turn = match number {
            Some(number) => turns::numbered(all, number)?,
            None => all
                .into_iter()
                .find(|turn| !turn.is_undone)
                .ok_or_else(|| Error::new("no turn has changed anything"))?,
        };
        let numbers = history.numbers().context(doing)?.into_iter().filter(|it| *it > turn.number);
        let later: Vec<_> = numbers.filter_map(|it| history.load(it).ok()?).collect();
        let mut versions = BTreeMap::<_, Vec<_>>::new();
        for change in later.iter().flat_map(|record| &record.changes) {
            versions.entry(change.path.as_path()).or_default().push(&change.before);
        }
        let record = turns::load(history, turn.number).context(doing)?;
        let contents = Contents::new(history).context(doing)?;
        // What a turn wrote has a copy only once a later turn or an undo has replaced it.
        let read = |path: &Path, node: &Node| {
            let later = versions.get(path).into_iter().flatten();
            let mut same = later.filter(|it| contents.are_same(path, it, node));
            contents.read(path, node).or_else(|| same.find_map(|it| contents.read(path, it)))
        };
        let mut out = format!("Changes of {}\n", turn.header.name(turn.number, Style::Plain));
        write_changes(&mut out, &record, history, read);
        Ok(out)
    }

    /// `scope` is for a box that has no filtered view.
    pub fn baseline(&self, scope: Option<&dyn Scope>) -> Result<Baseline> {
        self.changes_so_far(scope).map(Baseline)
    }

    pub fn changes_since(
        &self,
        baseline: Baseline,
        scope: Option<&dyn Scope>,
    ) -> Result<Difference> {
        let undone = baseline.0.into_iter().map(|it| (it.path, (it.after, it.before)));
        let mut all: BTreeMap<_, _> = undone.collect();
        for Change { path, before, after } in self.changes_so_far(scope)? {
            all.entry(path).or_insert((before, Node::Absent)).1 = after;
        }
        let stamp = |node: &Node| {
            node.version().map(|it| (it.hash, it.size, it.hash.is_none().then_some(it.modified)))
        };
        all.retain(|path, (was, is)| {
            let is_same = if stamp(was).is_some() {
                stamp(was) == stamp(is) && was.mode() == is.mode()
            } else {
                was == is
            };
            !is_same && !areas::is_in_dot_git(path)
        });
        let ignored: BTreeSet<_> =
            losses::ignored(&self.git, all.keys().cloned().collect()).into_iter().collect();
        let is_file = |node: &Node| *node != Node::Absent && !node.is_directory();
        let mut difference = Difference::default();
        for (path, (was, is)) in all.iter().filter(|(path, _)| !ignored.contains(*path)) {
            let path = self.history.relative(path).to_owned();
            match (is_file(was), is_file(is)) {
                (_, true) => difference.changed.push(path),
                (true, false) => difference.deleted.push(path),
                (false, false) => {}
            }
        }
        Ok(difference)
    }
}

fn write_changes(
    out: &mut String,
    record: &Record,
    history: &History,
    read: impl Fn(&Path, &Node) -> Option<Option<Vec<u8>>>,
) {
    let name = |path: &Path| text::path(history.relative(path));
    for RefChange { git_directory, name: reference, before, after } in record.net_refs() {
        let [before, after] =
            [before, after].map(|it| text::one_line(it.as_deref().unwrap_or("nothing")));
        let (reference, directory) = (text::path(&reference), name(&git_directory));
        _ = writeln!(out, "{reference} in {directory}: {before} -> {after}");
    }
    let mut changes = record.net_changes();
    changes.retain(|change| record.git_file(&change.path).is_none());
    let gone = changes.iter().filter(|it| it.after == Node::Absent);
    let origins: BTreeMap<_, _> = gone.filter_map(|it| Some((it.before.id()?, &it.path))).collect();
    let arrived: BTreeSet<_> = changes.iter().filter_map(|it| it.after.id()).collect();
    for Change { path, before, after } in &changes {
        let has_file = before.version().or(after.version()).is_some();
        if *after == Node::Absent && before.id().is_some_and(|id| arrived.contains(&id)) {
            continue;
        } else if let Some(origin) = after.id().and_then(|id| origins.get(&id)) {
            _ = writeln!(out, "{}: moved from {}", name(path), name(origin));
            continue;
        }
        _ = writeln!(out, "{}: {} -> {}", name(path), kind(before), kind(after));
        if !has_file || before.id() == after.id() {
            continue;
        }
        let text = |node: &Node| match node.version() {
            _ if path.iter().any(is_secret_name) => Err("it has a secret's name"),
            Some(version) if version.size > MAX_SHOWN_BYTES => Err("it is large"),
            Some(_) => {
                let bytes = read(path, node).flatten().ok_or("there is no copy of that version")?;
                let text = String::from_utf8(bytes).ok().filter(|it| !it.contains('\0'));
                text.ok_or("it is not text")
            }
            None => Ok(String::new()),
        };
        match text(before).and_then(|old| Ok((old, text(after)?))) {
            Ok((old, new)) => {
                let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&old, &new);
                let (a, b) = (format!("a/{}", name(path)), format!("b/{}", name(path)));
                out.push_str(&text::printable(&diff.unified_diff().header(&a, &b).to_string()));
            }
            Err(why) => _ = writeln!(out, "  not shown, because {why}"),
        }
    }
}

fn kind(node: &Node) -> String {
    match node {
        Node::Absent => "nothing".into(),
        Node::File { version, mode } => format!("file ({} bytes, mode {mode:o})", version.size),
        Node::Link { target } => format!("link to {}", text::path(target)),
        Node::Directory { mode } => format!("folder (mode {mode:o})"),
        Node::Special { .. } => "socket or FIFO".into(),
        Node::Pending { .. } | Node::Unknown => "unknown".into(),
    }
}
