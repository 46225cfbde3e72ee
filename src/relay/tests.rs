//! The relay's races, in memory.

use proptest::prelude::*;
use serde_json::json;

use super::bench::Bench;
use super::*;
use crate::testing::{any_json, seeded};

#[test]
fn a_cancel_that_overtakes_the_preparation_keeps_the_prompt_from_the_agent() {
    let mut bench = Bench::new();
    let ids = [bench.prompt("s"), bench.prompt("s")];
    bench.cancel("s");
    bench.settle();
    ids.iter()
        .for_each(|id| assert_eq!(bench.answers_to(*id)[0]["result"]["stopReason"], "cancelled"));
    assert_eq!(bench.prompts_sent(), 0);
}

#[test]
fn an_agent_that_ignores_a_cancel_loses_its_turn_and_its_late_answer() {
    let mut bench = Bench::new();
    let id = bench.prompt("s");
    bench.run_server();
    bench.cancel("s");
    assert!(bench.answers_to(id).is_empty());
    bench.carry_out(bench.effects.len() - 1);
    bench.settle();
    assert_eq!(
        bench.answers_to(id),
        [&json!({ "jsonrpc": "2.0", "id": id, "result": { "stopReason": "cancelled" } })]
    );
}

#[test]
fn each_agent_of_a_project_hears_of_held_changes_that_a_box_took_along() {
    let mut bench = Bench::new();
    // On this bench, a box with an even number holds changes.
    bench.relay.number();
    for name in ["one", "two"] {
        bench.open(name, "/b");
        bench.settle();
    }
    let told = |bench: &mut Bench| {
        ["s", "one", "two"].map(|name| {
            bench.prompt(name);
            bench.settle();
            bench.agents_got.last().unwrap().1.to_string().contains("git status")
        })
    };
    assert_eq!(told(&mut bench), [false; 3]);
    let id = bench.agents_got.last().unwrap().0;
    assert!(bench.relay.surroundings.holds_changes(id), "{id:?}");
    bench.kill(id);
    assert_eq!(told(&mut bench), [false, true, true]);
    assert_eq!(told(&mut bench), [false; 3]);
}

#[test]
fn a_decision_that_loses_to_a_cancel_is_not_sent() {
    let mut bench = Bench::new();
    bench.prompt("s");
    bench.run_server();
    bench.agent(BoxId(1), json!({ "id": "q", "method": "session/request_permission", "params": { "sessionId": "s1" } }));
    bench.cancel("s");
    bench.settle();
    let answers: Vec<_> = bench
        .agents_got
        .iter()
        .filter(|(_, message)| message["id"] == "q")
        .map(|(_, message)| &message["result"])
        .collect();
    assert_eq!(answers, [&json!({ "outcome": { "outcome": "cancelled" } })]);
}

#[test]
fn a_request_is_cancelled_under_the_id_that_the_agent_knows() {
    let mut bench = Bench::new();
    let id = bench.request("_slow", json!({}));
    bench.cancel_request(id);
    assert_eq!(
        bench.agents_got.last().unwrap().1["params"]["requestId"],
        bench.unanswered[0].1["id"]
    );
    assert_ne!(bench.unanswered[0].1["id"], id);
}

#[test]
fn a_switch_to_plan_in_a_turn_is_answered_only_from_a_read_only_box() {
    let mut bench = Bench::new();
    bench.prompt("s");
    bench.run_server();
    let switch = bench.switch_policy("s", "plan");
    // Too late: the gate has the new policy, and the session would stay in a writable box.
    bench.cancel_request(switch);
    assert!(
        bench.answers_to(switch).is_empty()
            && bench.relay.sessions.values().all(|session| session.policy == Policy::Plan)
    );
    bench.settle();
    assert_eq!(bench.answers_to(switch)[0]["result"]["configOptions"][0]["currentValue"], "plan");
    assert_eq!(
        bench.relay.boxes.values().map(|agent| agent.spec.writable).collect::<Vec<_>>(),
        [false]
    );
}

#[test]
fn a_crash_loop_backs_off_and_sends_no_prompt_twice() {
    let mut bench = Bench::new();
    bench.prompt("s");
    bench.run_server();
    let mut delays = Vec::new();
    for _ in 0..8 {
        bench.kill(*bench.relay.boxes.keys().next().unwrap());
        bench.prompt("s");
        delays.extend(bench.effects.drain(..).filter_map(|effect| {
            if let Effect::StartBox { delay, .. } = effect { Some(delay.as_millis()) } else { None }
        }));
    }
    assert_eq!(
        (delays, bench.prompts_sent()),
        (vec![0, 250, 500, 1000, 2000, 4000, 8000, 8000], 1)
    );
}

#[test]
fn a_resource_waits_for_rules_that_are_newer_than_it_and_nothing_overtakes_it() {
    let mut bench = Bench::new();
    bench.effects.clear();
    let before = bench.agents_got.len();
    let methods = |bench: &Bench| -> Vec<_> {
        bench.agents_got[before..].iter().map(|(_, message)| message["method"].clone()).collect()
    };
    let embedding = json!({ "uri": "file:///a/notes", "text": "milk" });
    bench.request("_plain", json!({ "text": "\"uri\"" }));
    assert!(bench.effects.is_empty());
    for method in ["_first", "_second"] {
        bench.request(method, embedding.clone());
    }
    bench.request("_last", json!({}));
    assert_eq!(methods(&bench), ["_plain"]);
    bench.carry_out(0);
    assert_eq!(methods(&bench), ["_plain", "_first"]);
    assert_eq!(bench.effects, [Effect::CatchUp(BoxId(1))]);
    bench.carry_out(0);
    assert_eq!(methods(&bench), ["_plain", "_first", "_second", "_last"]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn only_a_hidden_resource_changes_however_deep_it_lies(
        keys in proptest::collection::vec(proptest::option::of("resource|prompt|_meta|text"), 0..6),
        is_block: bool,
    ) {
        let mut bench = Bench::new();
        let [hidden, visible] = [".env", "notes"].map(|name| {
            let resource = json!({ "uri": format!("file:///a/{name}"), "text": "milk" });
            let inner = if is_block { json!({ "type": "resource", "resource": resource }) } else { resource };
            let wrap = |inner, key: &Option<String>| match key {
                Some(key) => json!({ key: inner }),
                None => json!([inner]),
            };
            json!({ "inner": keys.iter().fold(inner, wrap) })
        });
        bench.request("_hidden", hidden);
        bench.request("_visible", visible.clone());
        bench.run_server();
        let [.., (_, first), (_, second)] = &bench.agents_got[..] else { panic!() };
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
