//! Kills some part at a random point of ordinary work, also with a full disk or a locked store. The
//! work is then undone, with the same faults.
//!
//! `BOXGATE_TEST_SEED` and a round's number fix its plan. `BOXGATE_TEST_ROUNDS` says how many run.

mod conversation;
mod forks;
mod site;
mod undo;

use std::collections::BTreeMap;
use std::time::Duration;

use conversation::Conversation;
use fastrand::Rng;
use serde_json::json;
use site::Site;

use crate::number_from;
use crate::support::*;

/// After these the home is a new one, so that first launches get their faults too.
const ROUNDS_PER_SITE: u64 = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Agent,
    Box,
    Server,
    Engine,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hardship {
    FullDisk,
    LockedStore,
}

/// Each moment is a count of the server's messages.
#[derive(Debug)]
struct Plan {
    agent: &'static [&'static str],
    hardship: Option<Hardship>,
    hardship_at: usize,
    victim: Victim,
    kill_at: usize,
    kill_delay: Duration,
}

impl Plan {
    fn draw(rng: &mut Rng) -> Self {
        let victims = [Victim::Agent, Victim::Box, Victim::Server, Victim::Engine];
        let has_engine = matches!(Engine::under_test(), Some(Engine::Docker | Engine::Podman));
        let victim = victims[rng.usize(..3 + usize::from(has_engine))];
        let kill_at = if rng.u8(..5) == 0 { 0 } else { rng.usize(..45) };
        let start_up = if Engine::under_test().is_some() { 600_000 } else { 120_000 };
        // Long enough, in some rounds, for the turn to be in the middle of its changes.
        let patience = if rng.bool() { 8000 } else { 200_000 };
        Self {
            agent: if victim == Victim::Agent || rng.bool() { &crate::AGENT } else { &["shell"] },
            hardship: [None, None, Some(Hardship::FullDisk), Some(Hardship::LockedStore)]
                [rng.usize(..4)],
            hardship_at: if rng.u8(..3) == 0 { 0 } else { rng.usize(..=kill_at) },
            victim,
            kill_at,
            kill_delay: Duration::from_micros(
                rng.u64(..if kill_at == 0 { start_up } else { patience }),
            ),
        }
    }
}

#[test]
#[ignore = "needs a small disk of its own; run scripts/test-endurance"]
fn no_fault_loses_an_answer_a_grant_or_a_file_or_leaves_anything_behind() {
    let _disk = site::DISK.lock();
    let (seed, rounds) =
        (number_from("BOXGATE_TEST_SEED", 1), number_from("BOXGATE_TEST_ROUNDS", 12));
    let (outside, mut tally) = (Server::saying("from outside"), BTreeMap::<_, u32>::new());
    let (mut grants, mut changed, mut cut_short) = (0, 0, 0);
    for first in (0..rounds).step_by(ROUNDS_PER_SITE as usize) {
        let mut sites = [("mounts", false), ("filtered", false), ("filtered", true)]
            .map(|(view, shares_disk)| Site::new(view, shares_disk, &outside));
        for round in first..rounds.min(first + ROUNDS_PER_SITE) {
            let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ round);
            let plan = Plan::draw(&mut rng);
            println!("seed {seed}, round {round}: {plan:?}");
            let has_struck = play(&mut sites[round as usize % 3], &plan, rng, round * 100);
            *tally.entry((Some(plan.victim).filter(|_| has_struck), plan.hardship)).or_default() +=
                1;
        }
        grants += sites.iter().map(|site| site.grants.len()).sum::<usize>();
        changed += sites.iter().map(|site| site.undos.rounds_with_changes).sum::<u32>();
        cut_short += sites.iter().map(|site| site.undos.undos_cut_short).sum::<u32>();
    }
    tally.iter().for_each(|(fault, rounds)| println!("{rounds:>5} rounds of {fault:?}"));
    println!("{grants:>5} grants");
    println!(
        "{changed:>5} rounds with changes to undo, and {cut_short} undos that stopped halfway"
    );
    assert!(changed > 0);
    let was_killed = |part| tally.keys().any(|(victim, _)| *victim == Some(part));
    assert!(grants > 0 && [Victim::Agent, Victim::Box, Victim::Server].into_iter().all(was_killed));
}

/// Returns whether the victim was there to be killed.
fn play(site: &mut Site, plan: &Plan, mut rng: Rng, first_id: u64) -> bool {
    let mut begin_hardship = {
        let mut rng = rng.fork();
        move |site: &mut Site| plan.hardship.into_iter().for_each(|it| site.begin(it, &mut rng))
    };
    if plan.hardship_at == 0 {
        begin_hardship(site);
    }
    let before = undo::state(&site.world);
    let mut talk = Conversation::new(Editor::spawn(&site.world, plan.agent), rng.fork(), first_id);
    let server = talk.editor.process.id();
    talk.request("initialize", Editor::greeting());
    ["a", "b"].into_iter().for_each(|session| talk.open(session, &site.world));
    ["a", "b", "a"].into_iter().for_each(|session| _ = talk.prompt(session));
    if rng.u8(..4) == 0 {
        let switch = json!({ "sessionId": "b", "configId": "boxgate.policy", "value": "plan" });
        talk.request("session/set_config_option", switch);
    }
    for heard in 1..=plan.kill_at {
        talk.listen();
        if heard == plan.hardship_at {
            begin_hardship(site);
        }
    }
    std::thread::sleep(plan.kill_delay);
    let has_struck = site.kill(plan.victim, server, &mut rng);
    while talk.listen() {}
    site.end_hardship();

    if plan.victim != Victim::Server && !talk.has_ended {
        talk.recovers(&site.world);
        site.note_cgroups(server);
    }
    let status = talk.finish();
    let is_refusal = plan.hardship.is_some() && status == 1 && talk.editor.has_received("fix:");
    if plan.victim != Victim::Server && !is_refusal {
        assert_eq!((status, &talk.unanswered), (0, &Default::default()));
    }
    assert!(plan.hardship.is_some() || !talk.was_warned());
    site.is_clean(status != 0 || plan.victim == Victim::Engine);
    site.has_grants(&talk.confirmed_grants(), &talk.chosen_grants());
    let is_promised = site.world.is_filtered() || plan.hardship != Some(Hardship::FullDisk);
    undo::takes_all_back(site, &before, is_promised, &mut rng);
    has_struck
}
