//! Maps a plan's paths and ports to real ones, for Seatbelt, which has no mounts and no network.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// Empty for every other box.
#[derive(Debug, Clone, Default)]
pub struct Relocation {
    /// Longest first.
    moves: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Relocation {
    pub fn add(&mut self, planned: impl AsRef<OsStr>, real: impl AsRef<OsStr>) {
        self.moves.push((planned.as_ref().as_bytes().into(), real.as_ref().as_bytes().into()));
        self.moves.sort_by_key(|(planned, _)| std::cmp::Reverse(planned.len()));
    }

    pub fn of(&self, text: impl AsRef<OsStr>) -> OsString {
        OsString::from_vec(self.of_bytes(text.as_ref().as_bytes()))
    }

    /// Relocates JSON-RPC lines for the agent. Only lines that list MCP servers hold paths that
    /// boxgate wrote, so the others stay as they are.
    pub fn of_lines(&self, lines: Vec<u8>) -> Vec<u8> {
        if self.moves.is_empty() {
            return lines;
        }
        let real = |line: &[u8]| match memchr::memmem::find(line, br#""mcpServers":"#) {
            Some(_) => self.of_bytes(line),
            None => line.to_vec(),
        };
        lines.split_inclusive(|byte| *byte == b'\n').flat_map(real).collect()
    }

    /// Replaces each planned path or address in `text`, unless it is part of a longer name.
    pub fn of_bytes(&self, text: &[u8]) -> Vec<u8> {
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let (mut real, mut at) = (Vec::with_capacity(text.len()), 0);
        while at < text.len() {
            let starts_here = |(planned, _): &&(Vec<u8>, _)| {
                text[at..].starts_with(planned)
                    && !text[..at].last().is_some_and(is_in_name)
                    && !text.get(at + planned.len()).is_some_and(is_in_name)
            };
            let (taken, given) = match self.moves.iter().find(starts_here) {
                Some((planned, to)) => (planned.len(), to.as_slice()),
                None => (1, &text[at..=at]),
            };
            real.extend_from_slice(given);
            at += taken;
        }
        real
    }
}
