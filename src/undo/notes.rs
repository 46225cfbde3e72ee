//! Tells agents about undos, whichever process made them and however long ago.

use std::{fs, io};

use super::history::{History, create_private, write_whole};
use super::record::Kind;
use super::report::{Style, describe_changes};
use super::tracker::Tracker;
use super::turns;
use crate::base::config::digest;

const LAST_UNDO: &str = "last-undo";
const MAX_NOTES: usize = 4;

pub fn announce(history: &History, number: u64) -> io::Result<()> {
    write_whole(&history.path(LAST_UNDO), number.to_string().as_bytes())
}

impl Tracker {
    fn number_in(&self, name: &str) -> u64 {
        fs::read_to_string(self.history.path(name)).ok().and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    /// Whether `take_notes` has work to do. In a project with no undo this costs one system call.
    pub fn has_notes_for(&self, session: &str) -> bool {
        self.history.path(LAST_UNDO).exists()
            && self.number_in(LAST_UNDO) > self.number_in(&told(session))
    }

    /// A note for each undo and redo that this session has not been told of, oldest first.
    pub fn take_notes(&self, session: &str) -> io::Result<Vec<String>> {
        let (last, known) = (self.number_in(LAST_UNDO), self.number_in(&told(session)));
        let headers = self.history.headers()?.into_iter();
        let new = headers.filter(|(it, header)| {
            (known + 1..=last).contains(it) && header.kind.reverses().is_some()
        });
        let mut notes = Vec::new();
        for (number, header) in new.take(MAX_NOTES) {
            let record = turns::load(&self.history, number)?;
            let verb = if matches!(header.kind, Kind::Undo { .. }) { "undone" } else { "redone" };
            let turn = match header.label.prompts.first() {
                Some(prompt) if header.label.sessions.iter().any(|it| it == session) => {
                    format!("your turn that began with {}", Style::Markdown.quote(prompt))
                }
                _ => "a turn".to_owned(),
            };
            let changed = describe_changes(&record, &self.history.workspace, Style::Markdown, 20);
            notes.insert(0, format!("The user has {verb} {turn}. That changed {changed}. Read them again before you rely on them."));
        }
        create_private(&self.history.path("told"))?;
        write_whole(&self.history.path(told(session)), last.to_string().as_bytes())?;
        Ok(notes)
    }
}

fn told(session: &str) -> String {
    format!("told/{}", &digest(session.as_bytes())[..24])
}
