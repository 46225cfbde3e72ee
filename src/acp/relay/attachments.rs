//! The files that a prompt attaches. The server decides what becomes of each, before the agent gets
//! the prompt.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Host, Relay, SessionKey, TurnId, screen};
use crate::acp::messages::{ContentBlock, to_json};
use crate::base::jsonrpc::{Message, NOTE_START};
use crate::base::text;

#[derive(Debug)]
pub struct AttachedFile {
    /// Which block of the prompt names it.
    block: usize,
    pub path: PathBuf,
    /// The editor has put text into the prompt too, which may be only an outline of the file.
    pub is_embedded: bool,
}

/// What the agent gets in place of a file that the box does not have.
#[derive(Debug)]
pub enum Delivery {
    /// The path of a copy in the box.
    Copy(String),
    /// Nothing, for this reason.
    Withheld(String),
}

impl<H: Host> Relay<H> {
    /// The whole files that the session's waiting prompt names. A selection is not one.
    pub fn attached_files(&self, key: SessionKey) -> Vec<AttachedFile> {
        let line = self.sessions.get(key).and_then(|it| it.turn.as_ref()?.unsent.as_ref());
        let line = line.filter(|line| line.contains("\"uri\""));
        let Some(Ok(message)) = line.map(|line| Message::parse(line.as_bytes())) else {
            return Vec::new();
        };
        let attached = |(block, content): (usize, &Value)| {
            let is_embedded = content["type"] == "resource";
            let uri = match is_embedded {
                true => content["resource"]["uri"].as_str(),
                false => content["uri"].as_str().filter(|_| content["type"] == "resource_link"),
            };
            let uri = uri.filter(|uri| !uri.contains('#'))?;
            let path = screen::path_in(uri).filter(|path| path.is_absolute())?;
            Some(AttachedFile { block, path, is_embedded })
        };
        let params = message.params();
        params["prompt"].as_array().into_iter().flatten().enumerate().filter_map(attached).collect()
    }

    pub fn deliver(&mut self, key: SessionKey, id: TurnId, file: AttachedFile, as_what: Delivery) {
        let turn = self.sessions.get_mut(key).and_then(|session| session.turn.as_mut());
        if let Some(turn) = turn.filter(|turn| turn.id == id) {
            turn.deliveries.push((file, as_what));
        }
    }
}

/// Makes the prompt name the copies. Returns what the agent has to know about them.
pub(super) fn rewrite(params: &mut Value, deliveries: &[(AttachedFile, Delivery)]) -> Vec<String> {
    let mut notes = Vec::new();
    for (file, delivery) in deliveries {
        let Some(block) = params["prompt"].get_mut(file.block) else { continue };
        let path = text::path(&file.path);
        match delivery {
            Delivery::Copy(copy) => {
                let named = if file.is_embedded { &mut block["resource"] } else { block };
                named["uri"] = json!(format!("file://{copy}"));
                notes.push(format!("{NOTE_START}{copy} is a copy of the attached {path}, which is outside the project. Changes to the copy do not reach the user.]"));
            }
            Delivery::Withheld(why) => {
                *block = to_json(ContentBlock::text(format!("[boxgate withheld {path}: {why}]")))
            }
        }
    }
    notes
}

/// A name that is the same in a path, a URI and a command, since some agents decode no URI.
pub fn plain_name(name: &str) -> String {
    name.replace(|it: char| !it.is_ascii_alphanumeric() && !"._-".contains(it), "_")
}
