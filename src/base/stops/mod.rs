//! The record of what one box was refused. The view and the gate write it, and whoever sees a
//! command end reads it, to say why the command failed.

#[cfg(test)]
mod tests;
mod wording;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
pub use wording::{MAX_VARIABLES, NO_ENGINE, as_hint, as_sentence, missing_variables};

use crate::base::denial::Denial;

/// The limit for reads of hidden files, and again for all other stops. Further reads go unrecorded,
/// so that each `grep -r` does not bring a new report. Any other stop displaces the oldest.
const MAX_ENTRIES: usize = 256;

/// One way in which the box has kept a program from what it would get outside. A path in the
/// project is relative to the project.
#[derive(Debug, Clone, PartialEq)]
pub enum Stop {
    Path {
        operation: Operation,
        path: PathBuf,
        cause: Cause,
    },
    /// A program has read a hidden file, and got nothing or a notice in place of its contents.
    HiddenRead(PathBuf),
    /// A program has read a stand-in that has placeholders. Most programs do well with those.
    PlaceholderRead(PathBuf),
    /// The view has refused to change this key of git's config.
    GitKey(String),
    Connection(Denial),
    /// The host could not make a connection that the program had already seen succeed.
    Unreachable(String),
    /// A program has called for Docker's engine.
    Engine,
    /// The project needs a folder that the box lacks. Without `named_in`, a command named it.
    MissingFolder {
        folder: PathBuf,
        named_in: Option<PathBuf>,
    },
    /// A venv links to this Python, which the box lacks.
    MissingPython(PathBuf),
    /// Git would run this hook, which the box lacks.
    MissingHook(PathBuf),
    /// A command, or its error, names this variable of the user's, which the box lacks.
    MissingVariable(String),
    /// The kernel refused something, so that only the command's output tells of it.
    Guess(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operation {
    Read,
    Create,
    Change,
    Remove,
    Move,
}

/// Why the view has refused. A string names the rule.
#[derive(Debug, Clone, PartialEq)]
pub enum Cause {
    Hidden(String),
    Protected(String),
    GitConfig,
    /// The box wrote a stand-in's notice or placeholder where git could commit it.
    CopyOfStandIn,
    /// A folder has to stay in place for the sake of the rules below it.
    HoldsGuardedFiles,
    /// The path is an ordinary one, but this change would have led around the rules for another.
    EscapesRules,
    ReadOnlyProject,
    ReadOnlyFolder(PathBuf),
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Audience {
    User,
    /// The model, or the script that reads a command's result.
    #[default]
    Agent,
}

/// A moment in the record, such as the start of a command.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Mark(u64);

#[derive(Debug, Default)]
pub struct Stops {
    record: Mutex<Record>,
    has_new_entry: Notify,
}

#[derive(Debug, Default)]
struct Record {
    entries: Vec<Entry>,
    now: Mark,
    /// The user's variables that the box lacks. boxgate cannot see a program read one.
    missing_variables: Vec<String>,
    /// Whether the user can type slash commands, which makes some remedies shorter.
    is_in_thread: bool,
}

#[derive(Debug)]
struct Entry {
    stop: Stop,
    last_seen: Mark,
    /// False as long as it may have been a probe, which the program took in its stride.
    matters: bool,
    /// By `Audience`.
    is_told: [bool; 2],
}

impl Stop {
    /// A program that only fails, and says why.
    pub fn as_script(&self) -> String {
        let message = format!("boxgate: {}", wording::of(&[self], false).concat());
        let message = shlex::try_quote(&message).unwrap_or_default();
        format!("#!/bin/sh\nprintf '%s\\n' {message} >&2\nexit 126\n")
    }

    fn is_hidden_read(&self) -> bool {
        matches!(self, Self::HiddenRead(_))
    }

    /// A tree that is read-only as a whole is one cause, however many paths run into it.
    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Path { cause, .. }, Self::Path { cause: others, .. })
                if matches!(cause, Cause::ReadOnlyProject | Cause::ReadOnlyFolder(_)) =>
            {
                cause == others
            }
            _ => self == other,
        }
    }

    /// Whether the output has the error that a program gets for this stop.
    fn is_printed_in(&self, output: &str) -> bool {
        let errors: &[&str] = match self {
            Self::Path { operation: Operation::Read, .. } | Self::MissingPython(_) => {
                &["No such file", "ENOENT", "Permission denied", "EACCES"]
            }
            Self::Path { .. } => &["ead-only file system", "EROFS", "resource busy", "EBUSY"],
            Self::Connection(_) => {
                &["403", "reset by peer", "onnection reset", "ECONNRESET", "access denied"]
            }
            _ => &[],
        };
        errors.iter().any(|error| output.contains(error))
    }
}

impl Stops {
    fn lock(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_in_thread(&self) {
        self.lock().is_in_thread = true;
    }

    pub fn set_missing_variables(&self, names: Vec<String>) {
        self.lock().missing_variables = names;
    }

    pub fn missing_variables(&self) -> Vec<String> {
        self.lock().missing_variables.clone()
    }

    /// Records each missing variable that the line has as `$NAME`. The line may well succeed without it.
    pub fn blame_expansions(&self, line: &str) {
        let rests = line.split('$').skip(1).map(|rest| rest.trim_start_matches('{'));
        self.blame_variables(rests.filter_map(|rest| words(rest).next()));
    }

    fn blame_variables<'a>(&self, words: impl Iterator<Item = &'a str>) {
        let mut missing = self.missing_variables();
        if !missing.is_empty() {
            let words: HashSet<_> = words.collect();
            missing.retain(|name| words.contains(name.as_str()));
            self.record_as_cause(missing.into_iter().map(Stop::MissingVariable));
        }
    }

    pub fn mark(&self) -> Mark {
        self.lock().now
    }

    pub fn record(&self, stop: Stop) {
        let Record { entries, now, .. } = &mut *self.lock();
        now.0 += 1;
        if let Some(entry) = entries.iter_mut().find(|entry| entry.stop.is_same(&stop)) {
            (entry.stop, entry.last_seen) = (stop, *now);
            return;
        }
        let is_alike = |entry: &Entry| entry.stop.is_hidden_read() == stop.is_hidden_read();
        if entries.iter().filter(|entry| is_alike(entry)).count() == MAX_ENTRIES {
            match entries.iter().position(is_alike) {
                Some(oldest) if !stop.is_hidden_read() => _ = entries.remove(oldest),
                _ => return,
            }
        }
        // A program cannot tell a hidden file from an empty one, so its success proves nothing.
        let matters = stop.is_hidden_read();
        entries.push(Entry { stop, last_seen: *now, matters, is_told: [false; 2] });
        self.has_new_entry.notify_one();
    }

    /// Records a stop that the user learns of at once. Returns its wording if it is new.
    pub fn record_for_user(&self, stop: Stop) -> Option<String> {
        self.record(stop.clone());
        let Record { entries, is_in_thread, .. } = &mut *self.lock();
        let entry = entries.iter_mut().find(|entry| entry.stop == stop)?;
        let was_told = std::mem::replace(&mut entry.is_told[Audience::User as usize], true);
        (!was_told).then(|| wording::of(&[&stop], *is_in_thread).concat())
    }

    /// Records stops that matter, whatever else has happened.
    pub fn record_as_cause(&self, stops: impl IntoIterator<Item = Stop>) {
        for stop in stops {
            self.record(stop.clone());
            self.blame_where(Mark::default(), |it| *it == stop);
        }
    }

    /// Puts a failure down to the stops since the mark. Returns whether the view or the gate has
    /// refused anything in that time.
    pub fn blame(&self, since: Mark, output: &str) -> bool {
        self.blame_variables(words(output));
        self.blame_where(since, |stop| match stop {
            // Python and the agents themselves keep trying to leave caches in such a folder.
            Stop::Path { cause: Cause::ReadOnlyFolder(_), .. } => stop.is_printed_in(output),
            _ => true,
        })
    }

    /// Has every stop so far told, for when no command's status is known.
    pub fn blame_all(&self) {
        self.blame_where(Mark::default(), |_| true);
    }

    /// As `blame`, for a command whose status may hide a failure, as that of a pipeline does. Only
    /// the stops count whose error it has printed.
    pub fn blame_printed(&self, since: Mark, output: &str) -> bool {
        self.blame_where(since, |stop| stop.is_printed_in(output))
    }

    fn blame_where(&self, since: Mark, is_meant: impl Fn(&Stop) -> bool) -> bool {
        let mut has_refused = false;
        for entry in &mut self.lock().entries {
            if entry.last_seen > since && is_meant(&entry.stop) {
                entry.matters = true;
                has_refused |= matches!(
                    entry.stop,
                    Stop::Path { .. } | Stop::GitKey(_) | Stop::Connection(_) | Stop::Engine
                );
            }
        }
        has_refused
    }

    /// The cause and the remedy of each stop that matters and that this audience has not been told
    /// of. Each is a clause in Markdown that also reads as plain text.
    pub fn take(&self, audience: Audience) -> Vec<String> {
        let Record { entries, is_in_thread, .. } = &mut *self.lock();
        let mut untold = Vec::new();
        for entry in entries.iter_mut().filter(|entry| entry.matters) {
            if !std::mem::replace(&mut entry.is_told[audience as usize], true) {
                untold.push(&entry.stop);
            }
        }
        wording::of(&untold, *is_in_thread)
    }

    /// Has each stop told again when it next happens, for a thread that has just joined the box.
    pub fn forget_told(&self) {
        self.lock().entries.retain(|entry| entry.is_told == [false; 2]);
    }

    /// Waits until a new stop has been recorded. It is for one listener.
    pub async fn new_entry(&self) {
        self.has_new_entry.notified().await
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_')
}
