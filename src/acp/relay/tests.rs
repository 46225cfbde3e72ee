//! The relay's races, in memory.

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::testing::oracles::relay as oracle;
use crate::testing::relay_harness::Harness;
use crate::testing::{any_json, seeded};

#[test]
fn a_cancel_that_overtakes_the_preparation_keeps_the_prompt_from_the_agent() {
    let mut harness = Harness::new();
    let ids = [harness.prompt("s"), harness.prompt("s")];
    harness.cancel("s");
    harness.settle();
    for id in ids {
        assert_eq!(harness.answers_to(id)[0]["result"]["stopReason"], "cancelled");
    }
    assert_eq!(harness.prompts_sent(), 0);
}

#[test]
fn an_agent_that_ignores_a_cancel_loses_its_turn_and_its_late_answer() {
    let mut harness = Harness::new();
    let id = harness.prompt("s");
    harness.run_server();
    harness.cancel("s");
    assert!(harness.answers_to(id).is_empty());
    harness.carry_out(harness.effects.len() - 1);
    harness.settle();
    assert_eq!(
        harness.answers_to(id),
        [&json!({ "jsonrpc": "2.0", "id": id, "result": { "stopReason": "cancelled" } })]
    );
}

#[test]
fn each_agent_of_a_project_is_told_of_held_changes_that_a_box_took_along() {
    let mut harness = Harness::new();
    // In the harness, a box with an even number holds changes.
    harness.relay.pending.next_number();
    for name in ["one", "two"] {
        harness.open(name, "/b");
        harness.settle();
    }
    let told = |harness: &mut Harness| {
        ["s", "one", "two"].map(|name| {
            harness.prompt(name);
            harness.settle();
            harness.agents_got.last().unwrap().1.to_string().contains("git status")
        })
    };
    assert_eq!(told(&mut harness), [false; 3]);
    let id = harness.agents_got.last().unwrap().0;
    assert!(harness.relay.host.holds_changes(id), "{id:?}");
    harness.kill(id);
    assert_eq!(told(&mut harness), [false, true, true]);
    assert_eq!(told(&mut harness), [false; 3]);
}

#[test]
fn a_decision_that_loses_to_a_cancel_is_not_sent() {
    let mut harness = Harness::new();
    harness.prompt("s");
    harness.run_server();
    harness.agent(BoxId(1), json!({ "id": "q", "method": "session/request_permission", "params": { "sessionId": "s1" } }));
    harness.cancel("s");
    harness.settle();
    let answers: Vec<_> = harness
        .agents_got
        .iter()
        .filter(|(_, message)| message["id"] == "q")
        .map(|(_, message)| &message["result"])
        .collect();
    assert_eq!(answers, [&json!({ "outcome": { "outcome": "cancelled" } })]);
}

#[test]
fn a_request_is_cancelled_under_the_id_that_the_agent_knows() {
    let mut harness = Harness::new();
    let id = harness.request("_slow", json!({}));
    harness.cancel_request(id);
    assert_eq!(
        harness.agents_got.last().unwrap().1["params"]["requestId"],
        harness.unanswered[0].1["id"]
    );
    assert_ne!(harness.unanswered[0].1["id"], id);
}

#[test]
fn a_switch_to_plan_in_a_turn_is_answered_only_from_a_read_only_box() {
    let mut harness = Harness::new();
    harness.prompt("s");
    harness.run_server();
    let switch = harness.switch_policy("s", "plan");
    // Too late: the gate has the new policy, and the session would stay in a writable box.
    harness.cancel_request(switch);
    assert!(
        harness.answers_to(switch).is_empty()
            && harness.relay.sessions.iter().all(|(_, session)| session.policy == Policy::Plan)
    );
    harness.settle();
    assert_eq!(harness.answers_to(switch)[0]["result"]["configOptions"][0]["currentValue"], "plan");
    assert_eq!(
        harness.relay.boxes.values().map(|agent| agent.spec.writable).collect::<Vec<_>>(),
        [false]
    );
}

#[test]
fn a_crash_loop_backs_off_and_sends_no_prompt_twice() {
    let mut harness = Harness::new();
    harness.prompt("s");
    harness.run_server();
    let mut delays = Vec::new();
    for _ in 0..8 {
        harness.kill(*harness.relay.boxes.keys().next().unwrap());
        harness.prompt("s");
        delays.extend(harness.effects.drain(..).filter_map(|effect| {
            if let Effect::StartBox(.., delay) = effect { Some(delay.as_millis()) } else { None }
        }));
    }
    assert_eq!(
        (delays, harness.prompts_sent()),
        (vec![0, 250, 500, 1000, 2000, 4000, 8000, 8000], 1)
    );
}

#[test]
fn a_resource_waits_for_rules_that_are_newer_than_it_and_nothing_overtakes_it() {
    let mut harness = Harness::new();
    harness.effects.clear();
    let before = harness.agents_got.len();
    let methods = |harness: &Harness| -> Vec<_> {
        harness.agents_got[before..].iter().map(|(_, message)| message["method"].clone()).collect()
    };
    let embedding = json!({ "uri": "file:///a/notes", "text": "milk" });
    harness.request("_plain", json!({ "text": "\"uri\"" }));
    assert!(harness.effects.is_empty());
    for method in ["_first", "_second"] {
        harness.request(method, embedding.clone());
    }
    harness.request("_last", json!({}));
    assert_eq!(methods(&harness), ["_plain"]);
    harness.carry_out(0);
    assert_eq!(methods(&harness), ["_plain", "_first"]);
    assert_eq!(harness.effects, [Effect::CatchUp(BoxId(1))]);
    harness.carry_out(0);
    assert_eq!(methods(&harness), ["_plain", "_first", "_second", "_last"]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn only_a_hidden_resource_changes_however_deep_it_lies(
        keys in proptest::collection::vec(proptest::option::of("resource|prompt|_meta|text"), 0..6),
        is_block: bool,
    ) {
        let mut harness = Harness::new();
        let [hidden, visible] = [".env", "notes"].map(|name| {
            let resource = json!({ "uri": format!("file:///a/{name}"), "text": "milk" });
            let inner = if is_block { json!({ "type": "resource", "resource": resource }) } else { resource };
            let wrap = |inner, key: &Option<String>| match key {
                Some(key) => json!({ key: inner }),
                None => json!([inner]),
            };
            json!({ "inner": keys.iter().fold(inner, wrap) })
        });
        harness.request("_hidden", hidden);
        harness.request("_visible", visible.clone());
        harness.run_server();
        let [.., (_, first), (_, second)] = &harness.agents_got[..] else { panic!() };
        prop_assert!(first["method"] == "_hidden" && !first.to_string().contains("milk"));
        prop_assert_eq!(&second["params"], &visible);
    }
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn every_request_gets_one_answer_whatever_happens(steps in proptest::collection::vec((0..oracle::KINDS, 0..60_usize, any_json()), 1..50)) {
        oracle::holds_after(steps);
    }
}
