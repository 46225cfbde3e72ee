//! The answers that live in memory only: for one turn, or for one session.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

/// A connection names no session, so its answers belong to its box.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Holder {
    Session(u64),
    Box(u64),
}

#[derive(Debug, Default)]
pub struct Answers {
    pub workspace: Option<PathBuf>,
    /// Action and pattern.
    pub grants: BTreeSet<(String, String)>,
    /// By the request's identity, with the session in whose turn the user answered.
    pub this_turn: HashMap<[u8; 32], (InTurn, Option<String>)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum InTurn {
    Allowed,
    /// An opaque command was approved, and the terminal that runs it needs no second dialog.
    AllowedToRunOnce,
    Rejected,
}
