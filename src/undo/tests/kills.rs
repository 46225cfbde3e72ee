//! Recovery from a kill just before or just after a change. A panic stands for the kill.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::*;
use crate::workspace::Action;

type Act<'a> = Box<dyn Fn() -> std::io::Result<()> + 'a>;

#[test]
fn a_turn_that_is_killed_at_any_change_comes_undone() {
    const MAIN: &str = ".git/refs/heads/main";
    for moment in 0..22 {
        let p = Project::with(&["written", "removed", "replaced", "dir/moved", ".git/HEAD"]);
        p.write(MAIN, "ref: refs/heads/one\n");
        p.write("other", "ref: refs/heads/two\n");
        let before = p.contents();
        let [written, removed, replaced, dir, there, new, moved, main, other] =
            ["written", "removed", "replaced", "dir", "there", "new", "there/moved", MAIN, "other"]
                .map(|it| p.path(it));
        let rename = |from, to| Action::Rename { from, to };
        let steps: [(Action, Act); 11] = [
            (Action::Truncate(&written), Box::new(|| fs::write(&written, ""))),
            (Action::Write(&written), Box::new(|| fs::write(&written, "newer"))),
            (Action::Replace(&removed), Box::new(|| fs::remove_file(&removed))),
            (Action::Create(&new), Box::new(|| fs::write(&new, ""))),
            (rename(&new, &replaced), Box::new(|| fs::rename(&new, &replaced))),
            (rename(&dir, &there), Box::new(|| fs::rename(&dir, &there))),
            (Action::Link { from: &moved, to: &new }, Box::new(|| fs::hard_link(&moved, &new))),
            (Action::Write(&new), Box::new(|| fs::write(&new, "through a link"))),
            (rename(&other, &main), Box::new(|| fs::rename(&other, &main))),
            (
                Action::Exchange(&there, &written),
                Box::new(|| Ok(renameat_with(CWD, &there, CWD, &written, RenameFlags::EXCHANGE)?)),
            ),
            (Action::Replace(&main), Box::new(|| fs::remove_file(&main))),
        ];
        let tracker = p.open();
        let observer =
            tracker.observer(p.roots(), Vec::new(), tokio::sync::mpsc::unbounded_channel().0);
        tracker.begin_turn(Label::new("agent".into(), "prompt", None));
        let die_at = |now: usize| (now == moment).then(|| resume_unwind(Box::new(())));
        let turn = AssertUnwindSafe(|| {
            for (step, (action, act)) in steps.iter().enumerate() {
                let mut act = || {
                    die_at(2 * step);
                    act().unwrap();
                    die_at(2 * step + 1);
                };
                observer.observe(*action, &mut act).unwrap();
            }
        });
        assert!(catch_unwind(turn).is_err());
        drop((observer, tracker));
        if let Some(proposal) = p.propose() {
            assert!(p.carry_out(&proposal).is_complete());
        }
        assert_eq!(p.contents(), before, "killed at {moment}");
    }
}
