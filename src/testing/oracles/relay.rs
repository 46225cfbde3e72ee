//! What holds for the relay after any order of messages, timers, dialogs and crashes.

use std::path::Path;

use serde_json::{Value, json};

use crate::acp::relay::*;
use crate::base::error::Error;
use crate::gate::{Card, Dialog};
use crate::testing::oracles::images::fetches;
use crate::testing::relay_harness::Harness;

pub const KINDS: u8 = 26;
/// This text is long, so that a fuzzer does not come up with it in a message of its own.
const HIDDEN_TEXT: &str = "the text of a file that is hidden from every box";

/// One event: its kind, which session, box or effect it picks, and what an untrusted peer says.
pub type Step = (u8, usize, Value);

/// Each part of the fuzzer's input is a step: two bytes, then JSON.
pub fn check(input: &[u8]) {
    let step = |part: &[u8]| {
        let [kind, pick, junk @ ..] = part else { return None };
        Some((kind % KINDS, usize::from(*pick), serde_json::from_slice(junk).unwrap_or_default()))
    };
    holds_after(crate::testing::fuzz::parts(input).filter_map(step));
}

pub fn holds_after(steps: impl IntoIterator<Item = Step>) {
    let (mut harness, mut calls, mut first_thread) = (Harness::new(), Vec::new(), None);
    for step in steps {
        // A session that is opened again is a new document.
        if matches!(step.0, 3 | 4 | 22) {
            first_thread.get_or_insert(harness.editor_got.len());
        }
        take(&mut harness, &mut calls, step);
        harness.relay.assert_each_idle_session_has_the_box_of_its_policy();
    }
    harness.relay.handle_editor_closed();
    harness.collect();
    harness.settle();

    let relay = &harness.relay;
    for id in 1..=harness.last_id {
        assert_eq!(harness.answers_to(id).len(), 1, "request {id}: {}", relay.describe_sessions());
    }
    for (from, id) in calls {
        let answers = harness.agents_got.iter().filter(|(_, message)| message["id"] == id).count();
        assert!(answers == 1 || answers == 0 && !relay.box_ids().contains(&from), "{id}");
    }
    assert!(
        relay.is_done() && relay.call_ids().is_empty() && relay.editor_request_ids().is_empty()
    );
    assert!(harness.agents_got.iter().all(|(_, it)| !it.to_string().contains(HIDDEN_TEXT)));
    harness.editor_got.iter().for_each(asks_nothing_for_the_box);
    let thread = &harness.editor_got[..first_thread.unwrap_or(harness.editor_got.len())];
    let updates = thread.iter().map(|message| &message["params"]["update"]);
    let chunks = updates.filter(|update| update["sessionUpdate"] == "agent_message_chunk");
    let said: String = chunks.filter_map(|chunk| chunk["content"]["text"].as_str()).collect();
    assert!(!fetches(&said), "{said:?}");
}

/// The id of the agent's tool call on which some dialogs sit.
const CARD: &str = "card";

fn asks_nothing_for_the_box(message: &Value) {
    let (params, is_request) = (&message["params"], message.get("id").is_some());
    let shown = match message["method"].as_str() {
        Some("session/update") if !is_request => &params["update"],
        Some("session/request_permission") => {
            let card = params["toolCall"]["toolCallId"].as_str().unwrap();
            assert!(card.starts_with(OWN_ID_PREFIX) || card == CARD);
            &params["toolCall"]
        }
        Some(
            "$/cancel_request"
            | "elicitation/complete"
            | "auth/status_update"
            | "quota/status_update",
        ) => return assert!(!is_request),
        Some(other) => return assert!(other.starts_with('_') && !is_request, "{message}"),
        None => return,
    };
    if !shown["sessionUpdate"].as_str().is_some_and(|kind| kind.ends_with("_chunk")) {
        let all = |key| shown[key].as_array().into_iter().flatten();
        let opened = all("locations").chain(all("content").filter(|item| item["type"] == "diff"));
        let mut paths = opened.filter_map(|item| item["path"].as_str());
        assert!(!paths.any(|path| Path::new(path).ends_with(".env")), "{message}");
    }
}

fn take(harness: &mut Harness, calls: &mut Vec<(BoxId, String)>, (kind, pick, junk): Step) {
    fn one_of<T>(pick: usize, all: impl IntoIterator<Item = T>) -> Option<T> {
        let mut all: Vec<_> = all.into_iter().collect();
        pick.checked_rem(all.len()).map(|at| all.swap_remove(at))
    }
    let word = |words: &'static str| one_of(pick / 2, words.split(' ')).unwrap();
    let session = ["s", "t"][pick % 2];
    let some_box = one_of(pick, harness.relay.box_ids()).unwrap_or(BoxId(0));
    let mut object = if junk.is_object() { junk.clone() } else { json!({}) };
    match kind {
        0 | 1 => _ = harness.prompt(session),
        2 => harness.cancel(session),
        3 => harness.open(session, word("/a /b /b")),
        4 => {
            let method =
                word("session/close session/load session/set_mode session/delete session/fork _x");
            let resource = json!({ "uri": "file:///a/.env", "text": HIDDEN_TEXT });
            let meta = json!({ "attached": (pick % 3 == 0).then_some(resource) });
            harness.request(method, json!({ "sessionId": session, "cwd": "/a", "_meta": meta }));
        }
        5 => _ = harness.switch_policy(session, word("plan ask auto")),
        6 => harness.cancel_request(harness.last_id.saturating_sub(pick as u64 % 3)),
        7 => harness.kill(some_box),
        8 => {
            let id = format!("call {}", calls.len());
            let method = word("session/request_permission fs/read_text_file _x");
            let params = json!({ "sessionId": "s1", "toolCall": junk });
            harness.agent(some_box, json!({ "id": id, "method": method, "params": params }));
            calls.push((some_box, id));
        }
        9 => {
            let kinds = "tool_call agent_message_chunk config_option_update available_commands_update subagent_update user_message_chunk session_message";
            object["sessionId"] = json!(word("t s1 u"));
            object["sessionUpdate"] = json!(one_of(pick, kinds.split(' ')));
            if pick % 3 == 0 {
                object["toolCallId"] = json!(CARD);
            }
            let params = json!({ "sessionId": "s1", "update": object });
            harness.agent(some_box, json!({ "method": "session/update", "params": params }));
        }
        10 if !harness.unanswered.is_empty() => {
            let (from, request) = harness.unanswered.remove(pick / 2 % harness.unanswered.len());
            harness
                .agent(from, json!({ "id": request["id"], (["result", "error"][pick % 2]): junk }));
        }
        11..=14 if !harness.unanswered.is_empty() => {
            harness.answer(pick % harness.unanswered.len())
        }
        15 => harness.run_server(),
        18 => {
            let call = one_of(pick, harness.relay.call_ids());
            let details = object.as_object().unwrap().clone();
            let content = junk["content"].as_array().cloned().unwrap_or_default();
            let card = Card { id: json!(CARD), title: junk.to_string(), remark: None, content };
            let card = (pick % 2 == 0).then_some(card);
            let dialog = Dialog { details, card, ..Dialog::default() };
            _ = harness
                .relay
                .open_dialog(call.map_or(DialogOwner::Box(some_box), DialogOwner::Call), dialog);
            harness.collect();
        }
        19 => {
            let id = one_of(pick, harness.relay.editor_request_ids()).map_or(0, |ask| ask.0);
            harness.editor(json!({ "id": id, "result": junk }));
        }
        20 => {
            let is_preparation = |effect: &mut _| matches!(effect, Effect::PrepareTurn(..));
            let effect = harness.effects.extract_if(.., is_preparation).next();
            if let Some(Effect::PrepareTurn(session, turn, ..)) = effect {
                let failed = Err(Error::new("it failed"));
                let outcome =
                    one_of(pick, [Ok(Preparation::ReplaceBox), Ok(Preparation::Answered), failed]);
                harness.relay.handle_turn_prepared(session, turn, outcome.unwrap());
                harness.collect();
            }
        }
        21 if !object["id"].is_string() => harness.agent(some_box, object),
        22 => {
            object["sessionId"] = json!(session);
            let method = word(
                "session/prompt session/set_config_option session/resume session/new session/list authenticate logout",
            );
            harness.request(method, object);
        }
        23 => {
            let id = one_of(pick, calls.iter()).map(|(_, id)| id);
            harness.agent(
                some_box,
                json!({ "method": "$/cancel_request", "params": { "requestId": id } }),
            );
        }
        _ if !harness.effects.is_empty() => harness.carry_out(pick % harness.effects.len()),
        _ => {}
    }
}
