//! Enters the view's refusals in the box's record of stops. It looks only at the replies, so no
//! handler has to know of the record.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use fuser::{FopenFlags, INodeNo};
use rustix::io::{Errno, Result};

use crate::base::stops::{Cause, Operation, Stop, Stops};
use crate::workspace::Access;
use crate::workspace::filtered::open_files::Source;
use crate::workspace::filtered::requests::open::Opened;
use crate::workspace::filtered::server::Runner;
use crate::workspace::filtered::state::State;
use crate::workspace::fork_tree::Hidden;
use crate::workspace::stand_in::NOTICE;
use crate::workspace::view::Role;

/// How many of the threads that last read git's config are remembered.
const MAX_READERS: usize = 64;

/// What a request is about: a file, or a name in a directory.
pub struct Target(INodeNo, Option<OsString>);

#[derive(Clone)]
pub struct Witness(Arc<Parts>);

struct Parts {
    runner: Runner,
    stops: Arc<Stops>,
    readers: Mutex<VecDeque<(u32, Reader)>>,
}

/// Git reads stand-ins only to pass them to the filter that ignores them, which is worth no report.
/// A request names a thread and no program. But git starts by reading its config twice, once for the
/// repository's format, whereas a program that walks the tree reads it once.
#[derive(Clone, Copy, PartialEq)]
enum Reader {
    HasReadConfig(INodeNo),
    Git,
}

/// The stand-ins that say something about their reader.
enum StandIn {
    GitConfig,
    /// A hidden file that reads as empty, or as a notice.
    Blank(PathBuf),
    WithPlaceholders(PathBuf),
}

impl Target {
    pub fn file(node: INodeNo) -> Self {
        Self(node, None)
    }

    pub fn name(parent: INodeNo, name: &OsStr) -> Self {
        Self(parent, Some(name.to_owned()))
    }

    fn path(&self, state: &State) -> Option<PathBuf> {
        let mut path = state.inodes.path(self.0.0)?;
        path.extend(&self.1);
        Some(path)
    }
}

impl Witness {
    pub fn new(runner: Runner, stops: Arc<Stops>) -> Self {
        Self(Arc::new(Parts { runner, stops, readers: Mutex::default() }))
    }

    /// Wraps a reply, so that a refusal is in the record before the program learns of it. Of several
    /// targets, the first that has a rule against it is blamed.
    pub fn of<T, F: FnOnce(Result<T>), const N: usize>(
        &self,
        targets: [(Operation, Target); N],
        reply: F,
    ) -> impl FnOnce(Result<T>) + use<T, F, N> {
        let Self(parts) = self.clone();
        move |result| {
            if let Err(errno @ (Errno::ROFS | Errno::BUSY | Errno::ACCESS)) = result
                && let Ok(Some(stop)) = parts.runner.now(|state| refusal(state, &targets, errno))
            {
                parts.stops.record(stop);
            }
            reply(result)
        }
    }

    /// Wraps the reply to a thread that opens a file for reading.
    pub fn of_read<F: FnOnce(Result<Opened>)>(
        &self,
        node: INodeNo,
        thread: u32,
        reply: F,
    ) -> impl FnOnce(Result<Opened>) + use<F> {
        let Self(parts) = self.clone();
        self.of([(Operation::Read, Target::file(node))], move |result: Result<Opened>| {
            // A stand-in is never cached, so an ordinary open pays nothing here.
            if let Ok(Opened { handle, caching: FopenFlags::FOPEN_DIRECT_IO }) = result
                && let Ok(Some(it)) = parts.runner.now(|state| stand_in(state, node, handle))
            {
                parts.note_read(thread, node, it);
            }
            reply(result)
        })
    }

    /// Notes a name that the box did not find, if its directory is hidden. The record does not say
    /// whether the host has the name.
    pub fn note_missing(&self, state: &mut State, parent: INodeNo, name: &OsStr) {
        // Git and search tools look for these in every directory.
        let is_probe = name.as_bytes().starts_with(b".git") || name.as_bytes().ends_with(b"ignore");
        if let Ok(scope) = state.scope(parent.0)
            && (scope.is_closed || state.policy.is_closed_in_fork(&scope))
            && !is_probe
        {
            let cause = Cause::Hidden(match scope.is_closed {
                true => scope.lineage.verdict().rule.to_string(),
                false => "the project's rules".into(),
            });
            let path = state.policy.in_project(&scope.path);
            self.0.stops.record(Stop::Path { operation: Operation::Read, path, cause });
        }
    }
}

impl Parts {
    fn note_read(&self, thread: u32, node: INodeNo, stand_in: StandIn) {
        let mut readers = self.readers.lock().unwrap_or_else(PoisonError::into_inner);
        let known = readers.iter().position(|(known, _)| *known == thread);
        let reader = match (known.and_then(|at| readers.remove(at)).map(|it| it.1), stand_in) {
            (Some(Reader::Git), _) => Reader::Git,
            (Some(Reader::HasReadConfig(same)), StandIn::GitConfig) if same == node => Reader::Git,
            (_, StandIn::GitConfig) => Reader::HasReadConfig(node),
            (_, StandIn::Blank(path)) => return self.stops.record(Stop::HiddenRead(path)),
            (_, StandIn::WithPlaceholders(path)) => {
                return self.stops.record(Stop::PlaceholderRead(path));
            }
        };
        readers.truncate(MAX_READERS - 1);
        readers.push_front((thread, reader));
    }
}

fn stand_in(state: &State, node: INodeNo, handle: u64) -> Option<StandIn> {
    let path = state.inodes.path(node.0)?;
    let Source::StandIn { bytes, .. } = &state.files.get(handle).ok()?.source else {
        let hidden = state.policy.hidden_in_fork(&path, &state.inodes.get(node.0).ok()?.stat())?;
        return Some(match (hidden, state.policy.in_project(&path)) {
            (Hidden::GitConfig, _) => StandIn::GitConfig,
            (Hidden::Blank(_) | Hidden::Directory, path) => StandIn::Blank(path),
            (Hidden::WithPlaceholders(_), path) => StandIn::WithPlaceholders(path),
        });
    };
    let is_blank = NOTICE.starts_with(&bytes[..bytes.len().min(NOTICE.len())]);
    match cause(state, &path)? {
        Cause::GitConfig => Some(StandIn::GitConfig),
        // A file that is empty on the host too reads as it does there.
        Cause::Hidden(_) if is_blank && state.policy.stat_path(&path)?.size > 0 => {
            Some(StandIn::Blank(state.policy.in_project(&path)))
        }
        Cause::Hidden(_) if state.stand_ins.is_from_stand_in(0, bytes) => {
            Some(StandIn::WithPlaceholders(state.policy.in_project(&path)))
        }
        _ => None,
    }
}

fn refusal(state: &State, targets: &[(Operation, Target)], errno: Errno) -> Option<Stop> {
    let located = || targets.iter().filter_map(|(it, target)| Some((*it, target.path(state)?)));
    let by_rule = located().find_map(|(operation, path)| {
        let cause = match read_only_tree(state, &path) {
            Some(cause) if errno == Errno::ROFS => cause,
            _ => cause(state, &path)?,
        };
        Some((operation, path, cause))
    });
    let (operation, path, cause) = match (by_rule, errno) {
        (Some(found @ (Operation::Read, _, Cause::Hidden(_))), Errno::ACCESS) => found,
        // The file's own mode refuses this, as it does outside.
        (_, Errno::ACCESS) => return None,
        // The handler knows which key it has refused, and records that.
        (Some((Operation::Move, _, Cause::GitConfig)), Errno::ROFS) => return None,
        (Some(found), _) => found,
        (None, _) => {
            let (operation, path) = located().next()?;
            let is_busy = errno == Errno::BUSY;
            (operation, path, if is_busy { Cause::HoldsGuardedFiles } else { Cause::EscapesRules })
        }
    };
    Some(Stop::Path { operation, path: state.policy.in_project(&path), cause })
}

fn read_only_tree(state: &State, path: &Path) -> Option<Cause> {
    let tree = &state.policy.trees()[state.policy.tree_at(path).ok()?];
    (!tree.writable).then(|| match tree.role {
        Role::Companion => Cause::ReadOnlyFolder(tree.root().to_owned()),
        _ => Cause::ReadOnlyProject,
    })
}

/// The rule that restricts this path, if one does.
fn cause(state: &State, path: &Path) -> Option<Cause> {
    let (policy, stat) = (&state.policy, state.policy.stat_path(path));
    let rules = &policy.trees()[policy.tree_at(path).ok()?].survey.rules;
    let lineage = rules.lineage(path, stat.is_some_and(|stat| stat.is_directory()));
    let (verdict, name) = (lineage.verdict(), path.file_name()?.as_bytes());
    let rule = match verdict.access {
        Access::Visible => policy.secrets().why(stat?.identity)?,
        _ if lineage.in_git_storage && name.starts_with(b"config") => {
            return Some(Cause::GitConfig);
        }
        Access::ReadOnly => return Some(Cause::Protected(verdict.rule.to_string())),
        Access::Hidden => verdict.rule,
    };
    Some(Cause::Hidden(rule.to_string()))
}
