//! An editor that expects the worst, and keeps count of what it is owed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::*;

pub struct Conversation {
    pub editor: Editor,
    input: Option<Box<dyn Write + Send>>,
    rng: Rng,
    last_id: u64,
    pub unanswered: BTreeSet<u64>,
    pub has_ended: bool,
    whole_turns: BTreeSet<u64>,
    /// The program or host of each dialog that got "always", by its tool call.
    chosen: BTreeMap<String, String>,
    /// The tool calls of the dialogs whose answers came in time.
    heard: BTreeSet<String>,
}

/// The first `tool-N` or `host-N` in a title or a pattern. N is the id of its prompt.
pub fn subject_in(text: &str) -> Option<String> {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.find(|word| word.starts_with("tool-") || word.starts_with("host-")).map(str::to_owned)
}

impl Conversation {
    pub fn new(mut editor: Editor, rng: Rng, last_id: u64) -> Self {
        Self {
            input: Some(editor.take_output()),
            editor,
            rng,
            last_id,
            unanswered: BTreeSet::new(),
            has_ended: false,
            whole_turns: BTreeSet::new(),
            chosen: BTreeMap::new(),
            heard: BTreeSet::new(),
        }
    }

    /// The server may be dead.
    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        _ = self.input.as_mut().map(|input| input.write_all(format!("{message}\n").as_bytes()));
    }

    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.unanswered.insert(self.last_id);
        self.send(json!({ "id": self.last_id, "method": method, "params": params }));
        self.last_id
    }

    pub fn open(&mut self, session: &str, world: &World) {
        let named = json!({ "boxgate": { "sessionId": session } });
        self.request(
            "session/new",
            json!({ "cwd": world.project, "mcpServers": [], "_meta": named }),
        );
    }

    pub fn prompt(&mut self, session: &str) -> u64 {
        let id = self.last_id + 1;
        let text = format!("tool-{id}; ./work.sh {id}; curl -s http://host-{id}.example/");
        self.say(session, &text)
    }

    fn say(&mut self, session: &str, text: &str) -> u64 {
        let prompt = json!([{ "type": "text", "text": text }]);
        self.request("session/prompt", json!({ "sessionId": session, "prompt": prompt }))
    }

    /// Takes one message, if one is still owed and the server lives.
    pub fn listen(&mut self) -> bool {
        !self.unanswered.is_empty() && self.take_message()
    }

    fn take_message(&mut self) -> bool {
        let line = self.editor.read_line();
        let Some(message) = line.as_ref().and_then(|line| line.parse::<Value>().ok()) else {
            assert_eq!(self.editor.read_line(), None, "only a kill may cut a line: {line:?}");
            self.has_ended = true;
            return false;
        };
        self.editor.received.extend(line);
        let (params, text) = (&message["params"], |it: &Value| it.as_str().unwrap().to_owned());
        match message["method"].as_str() {
            None => {
                let id = message["id"].as_u64().unwrap();
                assert!(self.unanswered.remove(&id), "a second answer: {message}");
                self.whole_turns
                    .extend((message["result"]["stopReason"] == "end_turn").then_some(id));
            }
            Some("session/request_permission") => {
                let options =
                    ["allow_always", "allow_always", "allow_once", "allow_session", "reject_once"];
                let (mut option, call) = (self.rng.choice(options).unwrap(), &params["toolCall"]);
                if text(&call["title"]).contains("no way back") {
                    option = "reject_once";
                }
                if option == "allow_always" {
                    let subject = subject_in(&text(&call["title"])).unwrap();
                    self.chosen.insert(text(&call["toolCallId"]), subject);
                }
                let outcome = json!({ "outcome": "selected", "optionId": option });
                self.send(json!({ "id": message["id"], "result": { "outcome": outcome } }));
            }
            _ if params["update"]["status"] == "completed" => {
                self.heard.insert(text(&params["update"]["toolCallId"]));
            }
            _ => {}
        }
        true
    }

    /// The first tries may still meet the box that is dying.
    pub fn recovers(&mut self, world: &World) {
        for attempt in 0..4 {
            let session = if attempt == 0 { "a".to_owned() } else { format!("after-{attempt}") };
            self.request("initialize", Editor::greeting());
            self.open(&session, world);
            let id = self.say(&session, "sleep 0");
            while self.listen() {}
            if self.has_ended || self.whole_turns.contains(&id) {
                return;
            }
        }
        panic!("no turn works any more: {:#?}", self.editor.received.last());
    }

    /// The exit status.
    pub fn finish(&mut self) -> i32 {
        self.input = None;
        while self.take_message() {}
        let status = eventually("boxgate exits", || self.editor.process.try_wait().unwrap());
        assert!(!self.editor.stderr().contains("panicked"));
        status.code().unwrap_or(-1)
    }

    pub fn was_warned(&self) -> bool {
        self.editor.has_received("could not be saved")
    }

    pub fn chosen_grants(&self) -> BTreeSet<String> {
        self.chosen.values().cloned().collect()
    }

    /// Those that the user has every reason to think stored.
    pub fn confirmed_grants(&self) -> BTreeSet<String> {
        let is_confirmed = |(call, subject): &(&String, &String)| {
            self.heard.contains(*call) && self.whole_turns.contains(&subject[5..].parse().unwrap())
        };
        let confirmed = self.chosen.iter().filter(is_confirmed).filter(|_| !self.was_warned());
        confirmed.map(|(_, subject)| subject.clone()).collect()
    }
}
