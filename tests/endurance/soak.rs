//! Memory and descriptors stay flat over `BOXGATE_TEST_TURNS` turns, and an idle server sleeps.

use std::time::Duration;

use serde_json::json;

use crate::support::*;
use crate::{AGENT, furnish, number_from};

/// SQLite's cache alone may grow by 2 MiB, as the log does.
const SLACK_KIB: u64 = 3 << 10;

struct Soak {
    world: World,
    outside: Server,
    editor: Editor,
    session: String,
}

impl Soak {
    fn under(view: &str) -> Self {
        let (mut world, outside) = (World::with_view(view), Server::saying("from outside"));
        furnish(&mut world, &outside, "");
        let (editor, session) = Editor::in_session(&world, &AGENT);
        Self { world, outside, editor, session }
    }

    fn turn(&mut self, number: u64) {
        let (text, dialogs) = match number % 10 {
            3 => (format!("tool-{number}"), 1),
            6 => (format!("curl -s http://host-{number}.example/"), 1),
            9 => (format!("touch made-{}", number % 7), 0),
            _ => ("talk".to_owned(), 0),
        };
        let turn = self.editor.prompt(&self.session, &text, "allow_once");
        assert_eq!((turn.stop_reason(), turn.dialogs.len()), ("end_turn", dialogs), "{turn:#?}");
    }

    /// The first quarter fills the caches.
    fn stays_flat(&mut self, what: &str, count: u64, step: impl Fn(&mut Self, u64)) {
        let server = self.editor.process.id();
        let measure = || {
            let family = Family::of(server);
            (family.0.len(), family.descriptors(), family.own_memory_kib())
        };
        (0..count / 4).for_each(|number| step(self, number));
        let (processes, descriptors, memory) = measure();
        (count / 4..count).for_each(|number| step(self, number));
        // The last turn's checkpoint may still be under way. A file or two are opened on first use.
        let (_, open, now) = eventually("no more is open than before", || {
            Some(measure()).filter(|now| now.0 <= processes && now.1.len() <= descriptors.len() + 2)
        });
        let (before, after) = (descriptors.len(), open.len());
        println!("{count} {what}: {memory} to {now} KiB, {before} to {after} descriptors");
        assert!(now <= memory + SLACK_KIB);
        assert!(!self.editor.stderr().contains("panicked"));
    }
}

fn soak(view: &str) {
    let (mut soak, turns) = (Soak::under(view), number_from("BOXGATE_TEST_TURNS", 200));
    soak.stays_flat(&format!("turns under {view}"), turns, |soak, number| {
        if number % 50 == 25 {
            let next = soak.editor.new_session(&soak.world.project);
            let last = std::mem::replace(&mut soak.session, next);
            soak.editor.result("session/close", json!({ "sessionId": last }));
        }
        soak.turn(number);
    });
    assert_eq!(soak.outside.received().len() as u64, (turns + 3) / 10);
    soak.stays_flat(&format!("crashes under {view}"), (turns / 50).max(8), |soak, _| {
        let crash = soak.editor.prompt(&soak.session, "crash", "");
        assert!(crash.response["error"].is_object(), "{crash:#?}");
        soak.turn(6);
    });
}

#[test]
fn nothing_grows_under_mounts() {
    soak("mounts");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn nothing_grows_under_the_filtered_view() {
    soak("filtered");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn an_idle_server_and_its_box_never_wake() {
    let mut soaks = ["mounts", "filtered"].map(Soak::under);
    soaks.iter_mut().for_each(|soak| (0..10).for_each(|number| soak.turn(number)));
    let activity = || soaks.each_ref().map(|soak| Family::of(soak.editor.process.id()).activity());
    assert!(activity().as_flattened().iter().all(|count| *count > 0));
    // Some timers fire once, and spare threads end.
    eventually("nothing runs for five seconds", || {
        let before = activity();
        std::thread::sleep(Duration::from_secs(5));
        (activity() == before).then_some(())
    });
}
