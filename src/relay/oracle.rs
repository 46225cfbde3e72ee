//! What holds for the relay after any order of messages, timers, dialogs and crashes.

use serde_json::json;

use super::bench::Bench;
use super::sessions::Attachment;
use super::*;
use crate::markdown::oracle::fetches;

pub const KINDS: u8 = 26;
/// It is long, so that a fuzzer does not put it in a message of its own.
const HIDDEN_TEXT: &str = "the text of a file that is hidden from every box";

/// Its kind, which session, box or effect it picks, and what an untrusted peer says in it.
pub type Step = (u8, usize, Value);

/// Each part is a step: two bytes, then JSON.
pub fn check(input: &[u8]) {
    let step = |part: &[u8]| {
        let [kind, pick, junk @ ..] = part else { return None };
        Some((kind % KINDS, usize::from(*pick), serde_json::from_slice(junk).unwrap_or_default()))
    };
    holds_after(crate::fuzz::parts(input).filter_map(step));
}

pub fn holds_after(steps: impl IntoIterator<Item = Step>) {
    let (mut bench, mut calls, mut first_thread) = (Bench::new(), Vec::new(), None);
    for step in steps {
        // A session that is opened again is a new document.
        if matches!(step.0, 3 | 4 | 22) {
            first_thread.get_or_insert(bench.editor_got.len());
        }
        take(&mut bench, &mut calls, step);
        each_idle_session_has_the_box_of_its_policy(&bench.relay);
    }
    bench.relay.handle_editor_closed();
    bench.collect();
    bench.settle();

    let relay = &bench.relay;
    for id in 1..=bench.last_id {
        assert_eq!(bench.answers_to(id).len(), 1, "request {id}: {:#?}", relay.sessions);
    }
    for (from, id) in calls {
        let answers = bench.agents_got.iter().filter(|(_, message)| message["id"] == id).count();
        assert!(answers == 1 || answers == 0 && !relay.boxes.contains_key(&from), "{id}");
    }
    assert!(relay.is_done() && relay.calls.is_empty() && relay.asks.is_empty());
    assert!(relay.names.values().all(|key| relay.sessions.contains_key(key)));
    assert!(bench.agents_got.iter().all(|(_, it)| !it.to_string().contains(HIDDEN_TEXT)));
    bench.editor_got.iter().for_each(asks_nothing_for_the_box);
    let thread = &bench.editor_got[..first_thread.unwrap_or(bench.editor_got.len())];
    let updates = thread.iter().map(|message| &message["params"]["update"]);
    let chunks = updates.filter(|update| update["sessionUpdate"] == "agent_message_chunk");
    let said: String = chunks.filter_map(|chunk| chunk["content"]["text"].as_str()).collect();
    assert!(!fetches(&said), "{said:?}");
}

fn each_idle_session_has_the_box_of_its_policy<S>(relay: &Relay<S>) {
    for session in relay.sessions.values().filter(|session| session.is_idle()) {
        if let Attachment::Live(id) = session.attachment {
            assert_eq!(relay.boxes[&id].spec, session.spec());
        }
    }
}

fn asks_nothing_for_the_box(message: &Value) {
    let (params, is_request) = (&message["params"], message.get("id").is_some());
    let shown = match message["method"].as_str() {
        Some("session/update") if !is_request => &params["update"],
        Some("session/request_permission") => {
            assert!(params["toolCall"]["toolCallId"].as_str().unwrap().starts_with(OWN_ID_PREFIX));
            &params["toolCall"]
        }
        Some("$/cancel_request" | "elicitation/complete") => return assert!(!is_request),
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

fn take(bench: &mut Bench, calls: &mut Vec<(BoxId, String)>, (kind, pick, junk): Step) {
    fn one_of<T>(pick: usize, all: impl IntoIterator<Item = T>) -> Option<T> {
        let mut all: Vec<_> = all.into_iter().collect();
        pick.checked_rem(all.len()).map(|at| all.swap_remove(at))
    }
    let word = |words: &'static str| one_of(pick / 2, words.split(' ')).unwrap();
    let session = ["s", "t"][pick % 2];
    let some_box = one_of(pick, bench.relay.boxes.keys().copied()).unwrap_or(BoxId(0));
    let mut object = if junk.is_object() { junk.clone() } else { json!({}) };
    match kind {
        0 | 1 => _ = bench.prompt(session),
        2 => bench.cancel(session),
        3 => bench.open(session, word("/a /b /b")),
        4 => {
            let method = word("session/close session/load session/set_mode session/delete _x");
            let resource = json!({ "uri": "file:///a/.env", "text": HIDDEN_TEXT });
            let meta = json!({ "attached": (pick % 3 == 0).then_some(resource) });
            bench.request(method, json!({ "sessionId": session, "cwd": "/a", "_meta": meta }));
        }
        5 => _ = bench.switch_policy(session, word("plan ask auto")),
        6 => bench.cancel_request(bench.last_id.saturating_sub(pick as u64 % 3)),
        7 => bench.kill(some_box),
        8 => {
            let id = format!("call {}", calls.len());
            let method = word("session/request_permission fs/read_text_file _x");
            let params = json!({ "sessionId": "s1", "toolCall": junk });
            bench.agent(some_box, json!({ "id": id, "method": method, "params": params }));
            calls.push((some_box, id));
        }
        9 => {
            let kinds =
                "tool_call agent_message_chunk config_option_update available_commands_update";
            object["sessionUpdate"] = json!(one_of(pick, kinds.split(' ')));
            let params = json!({ "sessionId": "s1", "update": object });
            bench.agent(some_box, json!({ "method": "session/update", "params": params }));
        }
        10 if !bench.unanswered.is_empty() => {
            let (from, request) = bench.unanswered.remove(pick / 2 % bench.unanswered.len());
            bench
                .agent(from, json!({ "id": request["id"], (["result", "error"][pick % 2]): junk }));
        }
        11..=14 if !bench.unanswered.is_empty() => bench.answer(pick % bench.unanswered.len()),
        15 => bench.run_server(),
        18 => {
            let call = one_of(pick, bench.relay.calls.keys().copied());
            let details = object.as_object().unwrap().clone();
            let dialog = Dialog { details, ..Dialog::default() };
            _ = bench
                .relay
                .open_dialog(call.map_or(Audience::Box(some_box), Audience::Call), dialog);
            bench.collect();
        }
        19 => {
            let id = one_of(pick, bench.relay.asks.keys()).map_or(0, |ask| ask.0);
            bench.editor(json!({ "id": id, "result": junk }));
        }
        20 => {
            let is_preparation = |effect: &mut _| matches!(effect, Effect::PrepareTurn { .. });
            let effect = bench.effects.extract_if(.., is_preparation).next();
            if let Some(Effect::PrepareTurn { turn, session, .. }) = effect {
                let failed = Preparation::Failed(Error::new("it failed"));
                let outcome =
                    one_of(pick, [Preparation::ReplaceBox, Preparation::Answered, failed]);
                bench.relay.handle_turn_prepared(session, turn, outcome.unwrap());
                bench.collect();
            }
        }
        21 if !object["id"].is_string() => bench.agent(some_box, object),
        22 => {
            object["sessionId"] = json!(session);
            let method = word(
                "session/prompt session/set_config_option session/resume session/new session/list authenticate logout",
            );
            bench.request(method, object);
        }
        23 => {
            let id = one_of(pick, calls.iter()).map(|(_, id)| id);
            bench.agent(
                some_box,
                json!({ "method": "$/cancel_request", "params": { "requestId": id } }),
            );
        }
        _ if !bench.effects.is_empty() => bench.carry_out(pick % bench.effects.len()),
        _ => {}
    }
}
