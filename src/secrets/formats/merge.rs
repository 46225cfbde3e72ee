//! Carries an edit of a stand-in over to the real file.
//!
//! The edited text is the base. Each placeholder that is still under its own key gets its real
//! value back, and each comment returns beside the line that it was with. The result is then read
//! again, and is used only if it has exactly the entries that it should.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use super::text::{self, BLANKS, BREAKS, Edit};
use super::tree::Kind;
use super::{Document, Entry, Format, Unmergeable, has_placeholder, placeholder};

/// A comment that the stand-in lacks, with the blanks or the line break that went with it.
struct Comment<'a> {
    text: &'a str,
    /// Where it was taken out of the stand-in.
    at: usize,
    has_own_line: bool,
}

/// Which line of the edited text a line of the stand-in became.
#[derive(Clone, Copy)]
enum Fate {
    Same(usize),
    Changed(usize),
    /// It is gone, and this line is now in its place.
    Gone(usize),
}

impl Document {
    /// The real text with the edit that turned `stand_in(seed, is_shown)` into `edited`, which is
    /// not trusted. No comment is lost: one that cannot stay where it was goes to the end.
    pub fn merge(
        &self,
        seed: &Path,
        is_shown: &dyn Fn(&Entry) -> bool,
        edited: &str,
    ) -> Result<String, Unmergeable> {
        let edits = self.edits(seed, is_shown);
        let stand_in = text::apply(&self.text, &edits);
        if edited.strip_prefix(self.mark) == Some(&stand_in) {
            return Ok(format!("{}{}", self.mark, self.text));
        }
        let edited = Self::parse(self.format, edited).map_err(Unmergeable::Unparsed)?;
        let stand_in = Self::parse(self.format, &stand_in).ok();
        let stand_in = stand_in.filter(|it| it.entries.len() == self.entries.len());
        let stand_in = stand_in.ok_or(Unmergeable::DoesNotFit)?;
        let sources = self.sources(&stand_in, &edited, is_shown)?;

        let comments = self.removed_comments(&edits);
        let in_place = comments_in_place(&comments, &stand_in, &edited);
        let at_end = comments.iter().map(|it| on_own_line(it, &edited.text, edited.text.len()));
        let at_end: Vec<_> = at_end.collect();
        // A YAML value's spelling depends on its indentation and on the brackets around it.
        let spellings = [false, true].into_iter().filter(|&it| !it || self.format == Format::Yaml);
        let mut attempts = [&in_place, &at_end]
            .into_iter()
            .flat_map(|comments| spellings.clone().map(move |requotes| (comments, requotes)));
        let merged = attempts.find_map(|(comments, requotes)| {
            let merged = self.filled(&edited, &sources, comments, requotes)?;
            self.is_faithful(&merged, &edited, &sources).then_some(merged)
        });
        Ok(self.mark.to_owned() + &merged.ok_or(Unmergeable::DoesNotFit)?)
    }

    /// For each entry of `edited`, the real entry that its placeholder stands for, if it has one.
    fn sources(
        &self,
        stand_in: &Self,
        edited: &Self,
        is_shown: &dyn Fn(&Entry) -> bool,
    ) -> Result<Vec<Option<&Entry>>, Unmergeable> {
        let identity = |it: &'_ Entry| (it.place.clone(), it.key.clone(), it.value.clone());
        let (mut hidden, mut shown) = (HashMap::<_, Vec<_>>::new(), HashSet::new());
        for (real, entry) in self.entries.iter().zip(&stand_in.entries).rev() {
            let is_placeholder = has_placeholder(entry.value.as_bytes())
                || self.has_short_placeholders && !is_shown(real);
            if real.value == entry.value || !is_placeholder {
                shown.insert((identity(entry), entry.spelling.may_run_on));
            } else {
                hidden.entry(identity(entry)).or_default().push(real);
            }
        }
        let sources = edited.entries.iter().map(|it| hidden.get_mut(&identity(it))?.pop());
        let sources: Vec<_> = sources.collect();

        let line = |at| text::line_number(&edited.text, at);
        let has_one = |at: &&Range<usize>| has_placeholder(edited.text[(*at).clone()].as_bytes());
        if let Some(comment) = edited.comments.iter().find(has_one) {
            return Err(Unmergeable::MovedPlaceholder { line: line(comment.start) });
        }
        let hidden_names = names_of_hidden(&edited.entries, &sources);
        for (entry, _) in edited.entries.iter().zip(&sources).filter(|(_, real)| real.is_none()) {
            let line = || line(entry.spelling.span.start);
            if has_placeholder(entry.value.as_bytes()) {
                return Err(Unmergeable::MovedPlaceholder { line: line() });
            } else if shown.contains(&(identity(entry), entry.spelling.may_run_on)) {
                continue;
            } else if entry.spelling.may_run_on {
                return Err(Unmergeable::UnclearEnd { line: line() });
            } else if variables_in(&entry.value).any(|name| hidden_names.contains(name)) {
                return Err(Unmergeable::NewReference { line: line() });
            }
        }
        Ok(sources)
    }

    fn removed_comments(&self, edits: &[Edit]) -> Vec<Comment<'_>> {
        let (mut comments, mut at, mut end) = (Vec::new(), 0, 0);
        for Edit { span, text } in edits {
            at += span.start - end;
            if text.is_empty() {
                let removed = &self.text[span.clone()];
                let has_own_line = text::is_line_start(&self.text, span.start)
                    && (removed.ends_with(BREAKS) || span.end == self.text.len());
                comments.push(Comment { text: removed, at, has_own_line });
            }
            (at, end) = (at + text.len(), span.end);
        }
        comments
    }

    /// The edited text with the real values and the comments. `None` if a comment is in a value.
    fn filled(
        &self,
        edited: &Self,
        sources: &[Option<&Entry>],
        comments: &[Edit],
        requotes: bool,
    ) -> Option<String> {
        let mut edits = comments.to_vec();
        let mut done = HashSet::new();
        for (entry, real) in edited.entries.iter().zip(sources) {
            // The entries of an alias have the span of its anchor.
            if let Some(real) = real.filter(|_| done.insert(entry.spelling.span.start)) {
                let text = match real.spelling.kind {
                    Kind::Text if requotes && !real.value.contains("<%") => {
                        placeholder::in_double_quotes(&real.value)
                    }
                    _ => self.text[real.spelling.span.clone()].to_owned(),
                };
                edits.push(Edit { span: entry.spelling.span.clone(), text });
            }
        }
        edits.sort_by_key(|edit| (edit.span.start, edit.span.end));
        let are_disjoint = edits.array_windows().all(|[a, b]| a.span.end <= b.span.start);
        are_disjoint.then(|| text::apply(&edited.text, &edits))
    }

    /// Whether each entry of the result is the edited one, or the real one behind its placeholder.
    fn is_faithful(&self, merged: &str, edited: &Self, sources: &[Option<&Entry>]) -> bool {
        let Ok(result) = Self::parse(self.format, merged) else { return false };
        let expected = edited.entries.iter().zip(sources);
        let expected = expected.map(|(it, real)| (&it.name, &real.unwrap_or(it).value));
        !has_placeholder(merged.as_bytes())
            && result.entries.iter().map(|it| (&it.name, &it.value)).eq(expected)
    }
}

/// The names by which a reference would reach a hidden value, directly or through other values.
fn names_of_hidden<'a>(entries: &'a [Entry], sources: &[Option<&Entry>]) -> HashSet<&'a str> {
    let (mut pending, mut users) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for (entry, real) in entries.iter().zip(sources) {
        pending.extend(real.map(|_| entry));
        for name in variables_in(&entry.value) {
            users.entry(name).or_default().push(entry);
        }
    }
    let mut names = HashSet::new();
    while let Some(entry) = pending.pop() {
        for name in [&*entry.name, entry.place.rsplit('\0').next().unwrap_or_default()] {
            names.insert(name);
            pending.extend(users.remove(name).unwrap_or_default());
        }
    }
    names
}

/// Every name that some dialect would expand in a value: `$A`, `${A}`, `${section:a}`, `%(a)s`.
fn variables_in(value: &str) -> impl Iterator<Item = &str> {
    value
        .split(['$', '%'])
        .skip(1)
        .flat_map(|rest| {
            let name = rest.trim_start_matches(['{', '(', '!']);
            let until = |signs: &str| {
                name.split(|it: char| !it.is_alphanumeric() && !signs.contains(it))
                    .next()
                    .unwrap_or("")
            };
            [until("_"), until("_.-"), until("_:").rsplit(':').next().unwrap_or("")]
        })
        .filter(|name| !name.is_empty())
}

fn comments_in_place(comments: &[Comment], stand_in: &Document, edited: &Document) -> Vec<Edit> {
    let (old, new) = (Lines::of(&stand_in.text), Lines::of(&edited.text));
    let fates = fates(stand_in, &old, edited, &new);
    let place = |comment: &Comment| {
        let line = old.index_of(comment.at);
        let inline = |at| Edit { span: at..at, text: comment.text.to_owned() };
        let is_trailing = text::is_line_end(&stand_in.text, comment.at);
        match fates[line] {
            Fate::Same(to) if !comment.has_own_line => {
                inline(new.start(to) + comment.at - old.start(line))
            }
            Fate::Changed(to) if !comment.has_own_line && is_trailing => {
                let at = text::line_end(&edited.text, new.start(to));
                let gap = if comment.text.starts_with(BLANKS) { "" } else { " " };
                Edit { span: at..at, text: format!("{gap}{}", comment.text) }
            }
            Fate::Same(to) | Fate::Changed(to) | Fate::Gone(to) => {
                on_own_line(comment, &edited.text, new.start(to))
            }
        }
    };
    comments.iter().map(place).collect()
}

/// `at` is the start of a line, or the end of the text.
fn on_own_line(comment: &Comment, text: &str, at: usize) -> Edit {
    let line_break = &text[text::line_end(text, 0)..text::next_line(text, 0)];
    let line_break = if line_break.is_empty() { "\n" } else { line_break };
    let line = if comment.has_own_line { comment.text } else { comment.text.trim_start() };
    let text = match (text::is_line_start(text, at), line.ends_with(BREAKS)) {
        (true, true) => line.to_owned(),
        (true, false) => format!("{line}{line_break}"),
        (false, _) => format!("{line_break}{}", line.trim_end_matches(BREAKS)),
    };
    Edit { span: at..at, text }
}

/// The fate of each line of the stand-in, and then of its end. A line follows its entry, or else
/// its text. Unlike a diff, this takes no quadratic time, and finds entries that a tool sorted.
fn fates(stand_in: &Document, old: &Lines, edited: &Document, new: &Lines) -> Vec<Fate> {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for entry in edited.entries.iter().rev() {
        by_name.entry(&entry.name).or_default().push(new.index_of(entry.spelling.span.end));
    }
    let mut by_entry = HashMap::new();
    for entry in &stand_in.entries {
        if let Some(to) = by_name.get_mut(&entry.name).and_then(Vec::pop) {
            by_entry.entry(old.index_of(entry.spelling.span.end)).or_insert(to);
        }
    }
    let mut by_text = HashMap::<_, Vec<_>>::new();
    for line in 0..new.starts.len() {
        by_text.entry(new.text(line).trim()).or_default().push(line);
    }
    let (mut fates, mut next) = (Vec::new(), 0);
    for line in 0..old.starts.len() {
        let text = old.text(line);
        let same = by_text.get(text.trim()).map_or(&[][..], Vec::as_slice);
        let later = same.get(same.partition_point(|&it| it < next)).copied();
        let to = match (same, by_entry.get(&line)) {
            ([only], _) if !text.trim().is_empty() => Some(*only),
            (_, Some(to)) => Some(*to),
            _ => later.filter(|&to| to == next || !text.trim().is_empty()),
        };
        fates.push(match to {
            Some(to) if new.text(to) == text => Fate::Same(to),
            Some(to) => Fate::Changed(to),
            None => Fate::Gone(next),
        });
        next = to.map_or(next, |to| to + 1);
    }
    fates.push(Fate::Gone(next));
    fates
}

struct Lines<'a> {
    whole: &'a str,
    starts: Vec<usize>,
}

impl<'a> Lines<'a> {
    fn of(whole: &'a str) -> Self {
        Self { whole, starts: text::line_starts(whole).collect() }
    }

    /// The end of the text, if that follows a line break, is one past the last line.
    fn index_of(&self, at: usize) -> usize {
        let is_past = at == self.whole.len() && text::is_line_start(self.whole, at);
        if is_past { self.starts.len() } else { self.starts.partition_point(|&it| it <= at) - 1 }
    }

    fn start(&self, line: usize) -> usize {
        self.starts.get(line).copied().unwrap_or(self.whole.len())
    }

    fn text(&self, line: usize) -> &'a str {
        &self.whole[self.start(line)..text::line_end(self.whole, self.start(line))]
    }
}
