//! The user's answers that are kept in memory only, for one turn or for one session.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

/// What a remembered answer belongs to. A network connection cannot be traced to a session, so
/// answers about connections belong to the box.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum AnswerOwner {
    Session(u64),
    Box(u64),
}

#[derive(Debug, Default)]
pub struct Answers {
    pub workspace: Option<PathBuf>,
    /// The grants for this session, each as an action and a pattern.
    pub grants: BTreeSet<(String, String)>,
    /// The answers of the current turn, by `Request::identity`. Each names the session in whose
    /// turn the user gave it.
    pub this_turn: HashMap<[u8; 32], (TurnAnswer, Option<String>)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TurnAnswer {
    Allowed,
    /// An opaque command was approved, and the terminal that runs it needs no second dialog.
    AllowedToRunOnce,
    Rejected,
}
