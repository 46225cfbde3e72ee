//! An editor writes a secret under a harmless name before it renames it, and no rule can know that
//! file for a secret. So the box waits to open a file that the host has just made.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::time::{Duration, Instant};

use crate::secrets::names::{TEMPORARY_LIFE, is_temporary};
use crate::workspace::filtered::inodes::Name;

const ORDINARY_LIFE: Duration = Duration::from_millis(200);

/// The names that count as drafts, each with the time at which that ends.
#[derive(Default)]
pub struct Drafts(HashMap<Name, Instant>);

impl Drafts {
    pub fn add(&mut self, name: Name, age: Duration) {
        let (now, left) = (Instant::now(), life(&name.1).saturating_sub(age));
        if self.0.len() % 1024 == 1023 {
            self.0.retain(|_, until| *until > now);
        }
        if !left.is_zero() {
            self.0.insert(name, now + left);
        }
    }

    /// Returns whether the name was still a draft.
    pub fn remove(&mut self, name: &Name) -> bool {
        self.0.remove(name).is_some_and(|until| until > Instant::now())
    }

    pub fn contains(&self, name: &Name) -> bool {
        self.0.get(name).is_some_and(|until| *until > Instant::now())
    }
}

pub fn life(name: &OsStr) -> Duration {
    if is_temporary(name) { TEMPORARY_LIFE } else { ORDINARY_LIFE }
}
