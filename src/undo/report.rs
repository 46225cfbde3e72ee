//! Describes turns, plans and outcomes to the user. The box chose the names, so all are quoted.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::checkpoint::Scope;
use super::disk;
use super::git::{GitFile, refs};
use super::plan::Step;
use super::record::{Header, Kind, Label, Node, Record, RefChange};
use super::tracker::Tracker;
use super::turns::{self, Proposal, Turn, UndoResult};
use crate::base::error::{Context, Result};
use crate::base::quote::code_span;
use crate::base::text;

const PROMPT_CHARACTERS: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    Markdown,
}

impl Style {
    pub fn quote(self, name: &str) -> String {
        match self {
            Self::Plain => text::one_line(name),
            Self::Markdown => code_span(name),
        }
    }
}

impl Label {
    /// The label of a turn that begins now.
    pub fn new(agent: String, prompt: &str, session: Option<String>) -> Self {
        let mut words = String::new();
        for word in prompt.split_whitespace() {
            words.extend([if words.is_empty() { "" } else { " " }, word]);
            if let Some((end, _)) = words.char_indices().nth(PROMPT_CHARACTERS) {
                words.replace_range(end.., "…");
                break;
            }
        }
        let (prompts, sessions) = (vec![words], session.into_iter().collect());
        Self { began: disk::now(), agent, prompts, sessions }
    }
}

impl Header {
    fn time(&self) -> String {
        let time = jiff::Timestamp::from_nanosecond(self.label.began.into()).unwrap_or_default();
        time.to_zoned_datetime(jiff::tz::TimeZone::system())
            .strftime("%Y-%m-%d %H:%M:%S")
            .to_string()
    }

    fn prompts(&self, style: Style) -> String {
        let quote = |prompt: &String| match style {
            Style::Plain => format!("\"{}\"", text::one_line(prompt)),
            Style::Markdown => code_span(prompt),
        };
        match (self.kind, &self.label.prompts[..]) {
            (Kind::BetweenTurns, _) => "between turns".into(),
            (_, []) => "prompt unknown".into(),
            (_, prompts) => prompts.iter().map(quote).collect::<Vec<_>>().join(" together with "),
        }
    }

    fn agent(&self) -> &str {
        if self.label.agent.is_empty() { "unknown" } else { &self.label.agent }
    }

    pub(super) fn name(&self, number: u64, style: Style) -> String {
        let (time, agent, prompts) = (self.time(), style.quote(self.agent()), self.prompts(style));
        format!("turn {number} ({time}, {agent}: {prompts})")
    }
}

/// Names paths as the user knows them. Git's own files are named by what they stand for.
struct PathNamer<'a> {
    record: &'a Record,
    workspace: &'a Path,
    style: Style,
    limit: usize,
}

impl PathNamer<'_> {
    fn path(&self, path: &Path) -> String {
        let relative =
            path.strip_prefix(self.workspace).ok().filter(|it| !it.as_os_str().is_empty());
        self.style.quote(&relative.unwrap_or(path).to_string_lossy())
    }

    fn is_git_path(&self, path: &Path) -> bool {
        self.record.git_directories.contains(path) || self.record.git_file(path).is_some()
    }

    /// Names the paths, except git's files. A listed folder stands for all the paths in it.
    fn files<'p>(&self, paths: impl IntoIterator<Item = &'p PathBuf>) -> Vec<String> {
        let paths: Vec<_> = paths.into_iter().filter(|path| !self.is_git_path(path)).collect();
        let (mut names, mut rest) = (Vec::new(), &paths[..]);
        while let [top, ..] = rest {
            let tree;
            (tree, rest) = rest.split_at(rest.iter().take_while(|it| it.starts_with(top)).count());
            let leaves = 1 + tree.windows(2).filter(|pair| !pair[1].starts_with(pair[0])).count();
            names.push(match leaves {
                1 => self.path(tree[tree.len() - 1]),
                _ => format!("{} ({leaves} files)", self.path(top)),
            });
        }
        names
    }

    fn ref_name(&self, name: &Path) -> String {
        let (kind, short) = match (name.strip_prefix("refs/heads"), name.strip_prefix("refs/tags"))
        {
            (Ok(branch), _) => ("the branch ", branch),
            (_, Ok(tag)) => ("the tag ", tag),
            _ => ("", name),
        };
        format!("{kind}{}", self.style.quote(&short.to_string_lossy()))
    }

    /// For each git directory, names the parts of its state that these paths and refs belong to.
    fn git_state<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p PathBuf>,
        refs: &[RefChange],
    ) -> Vec<String> {
        let mut parts = BTreeMap::<&Path, (Vec<String>, BTreeSet<&str>)>::new();
        for change in refs.iter().filter(|change| change.name != Path::new(refs::STASH)) {
            parts.entry(&change.git_directory).or_default().0.push(self.ref_name(&change.name));
        }
        for (directory, file) in paths.into_iter().filter_map(|it| self.record.git_file(it)) {
            let part = match file {
                GitFile::Index => Some("the index"),
                GitFile::Reflog(name) if name == refs::STASH => Some("the stashes"),
                GitFile::Reflog(_) => Some("reflogs"),
                GitFile::Other(name) if name == "config" => Some("the config"),
                _ => None,
            };
            parts.entry(directory).or_default().1.extend(part);
        }
        let describe = |(directory, (refs, others)): (&Path, (Vec<String>, BTreeSet<&str>))| {
            let refs = (!refs.is_empty()).then(|| text::some_of(&refs, self.limit));
            let parts: Vec<_> = refs.iter().map(String::as_str).chain(others).collect();
            match parts[..] {
                [] => format!("git's state in {}", self.path(directory)),
                _ => format!("git's state in {} ({})", self.path(directory), parts.join(", ")),
            }
        };
        parts.into_iter().map(describe).collect()
    }

    fn sentence(&self, what: &str, names: Vec<String>) -> Option<String> {
        (!names.is_empty()).then(|| format!("{what}: {}.", text::some_of(&names, self.limit)))
    }

    /// Names the paths, except the files that git rewrites in passing, like `FETCH_HEAD`.
    fn notable<'p>(&self, paths: impl IntoIterator<Item = &'p PathBuf>) -> Vec<String> {
        let is_notable = |path: &&PathBuf| match self.record.git_file(path) {
            Some((_, GitFile::Other(name))) => {
                !name.starts_with("objects")
                    && name.as_os_str().as_encoded_bytes().iter().any(u8::is_ascii_lowercase)
            }
            _ => true,
        };
        paths.into_iter().filter(is_notable).map(|path| self.path(path)).collect()
    }
}

/// What a record changed, as a list.
pub fn describe_changes(record: &Record, workspace: &Path, style: Style, limit: usize) -> String {
    let namer = PathNamer { record, workspace, style, limit };
    let paths: Vec<_> = record.net_changes().into_iter().map(|change| change.path).collect();
    let files = namer.files(&paths);
    let files = (!files.is_empty()).then(|| text::some_of(&files, limit));
    let parts: Vec<_> =
        files.into_iter().chain(namer.git_state(&paths, &record.net_refs())).collect();
    if parts.is_empty() { "nothing".into() } else { parts.join(", ") }
}

impl Proposal {
    fn namer(&self, style: Style, limit: usize) -> PathNamer<'_> {
        PathNamer { record: &self.record, workspace: &self.workspace, style, limit }
    }

    pub fn question(&self, style: Style) -> String {
        let verb = if self.turn.is_undone { "Redo" } else { "Take back" };
        format!("{verb} {}?", self.turn.header.name(self.turn.number, style))
    }

    /// One sentence for each kind of change, with at most `limit` names in each.
    pub fn describe(&self, style: Style, limit: usize) -> Vec<String> {
        let (namer, plan) = (self.namer(style, limit), &self.plan);
        let paths = |is_wanted: fn(&Step) -> bool| {
            namer.files(plan.steps.iter().filter(|(_, step)| is_wanted(step)).map(|(path, _)| path))
        };
        let restored = paths(|it| it.from != Node::Absent && it.to != Node::Absent);
        let changes = [
            namer.sentence("Restores", restored),
            namer.sentence("Brings back", paths(|it| it.from == Node::Absent)),
            namer.sentence("Deletes", paths(|it| it.to == Node::Absent)),
            namer.sentence("Resets", namer.git_state(plan.steps.keys(), &plan.refs)),
        ];
        let stays = self.describe_what_stays(&namer);
        changes.into_iter().flatten().chain(stays).chain(self.warning()).collect()
    }

    fn warning(&self) -> Option<String> {
        let warning = "The turn's end was not recorded, so these may include edits of yours.";
        (self.turn.header.kind == Kind::UnfinishedTurn).then(|| warning.to_owned())
    }

    fn describe_what_stays(&self, namer: &PathNamer) -> impl Iterator<Item = String> {
        let plan = &self.plan;
        let earlier = |change: &RefChange| match &change.before {
            Some(value) => {
                format!("{} (it was {})", namer.ref_name(&change.name), namer.style.quote(value))
            }
            None => namer.ref_name(&change.name),
        };
        let mut changed = namer.notable(plan.conflicts.keys());
        changed.extend(plan.refs_left.iter().map(earlier));
        changed.extend(plan.repositories_left.iter().map(|path| namer.path(path)));
        let rebuildable = namer.files(&plan.rebuildable);
        let sentences = [
            namer.sentence("Left alone, because of later changes", changed),
            namer.sentence("Left alone, because there is no copy", namer.notable(&plan.not_kept)),
            namer.sentence("Left alone, because a tool rebuilds them", rebuildable),
        ];
        sentences.into_iter().flatten()
    }
}

impl UndoResult {
    /// `command` is how the user reverses this again.
    pub fn describe(&self, style: Style, limit: usize, command: &str) -> Vec<String> {
        let (Proposal { turn, plan, .. }, outcome) = (&self.done, &self.outcome);
        let namer = self.done.namer(style, limit);
        let done = || plan.steps.keys().filter(|path| outcome.is_done(path));
        let failed =
            outcome.failed.iter().map(|(path, why)| format!("{} ({why})", namer.path(path)));
        let mut all = namer.git_state(done(), &plan.refs);
        all.extend(namer.files(done()));
        let earlier = self.earlier.iter().map(|folder| style.quote(&folder.to_string_lossy()));
        let next = match outcome.failed.is_empty() {
            true => format!("`{command}` reverses this."),
            false => "Remove the cause, and ask again to finish.".to_owned(),
        };
        let left_alone = namer.notable(&outcome.left_alone);
        let verb = if turn.is_undone { "Redid" } else { "Took back" };
        std::iter::once(format!("{verb} {}.", turn.header.name(turn.number, style)))
            .chain(namer.sentence("Changed", all))
            .chain(self.done.warning())
            .chain(self.done.describe_what_stays(&namer))
            .chain(namer.sentence("Left alone, because they changed meanwhile", left_alone))
            .chain(namer.sentence("The earlier versions are kept in", earlier.collect()))
            .chain(namer.sentence("Failed", failed.collect()))
            .chain([next])
            .collect()
    }
}

impl Tracker {
    /// A line for each turn that is kept, newest first.
    pub fn list(&self, scope: Option<&dyn Scope>, style: Style) -> Result<Vec<String>> {
        let (_lock, doing) = (self.open(scope)?, "cannot read the undo history");
        let mut lines = Vec::new();
        for turn in turns::turns(&self.history).context(doing)? {
            let record = turns::load(&self.history, turn.number).context(doing)?;
            let changed = describe_changes(&record, &self.history.workspace, style, 3);
            let Turn { number, header, is_undone, .. } = turn;
            let state = if is_undone { " (undone)" } else { "" };
            let (time, agent, prompts) =
                (header.time(), style.quote(header.agent()), header.prompts(style));
            lines.push(match style {
                Style::Plain => {
                    format!("{number:>4}  {time}  {agent}  {prompts}{state}\n      {changed}")
                }
                Style::Markdown => {
                    format!("- **{number}** {time}, {agent}, {prompts}{state}: {changed}")
                }
            });
        }
        Ok(lines)
    }
}
