//! A program that goes through a tree gets attributes with each listing, and a small file's contents
//! with its open. It must find what it finds outside.

use std::time::Duration;

use crate::support::*;

const STAT_ALL: &str =
    r"find tree -type f ! -name .env -printf '%p %i %s %b %m %n %T@ %C@\n' | sort";
const READ_ALL: &str = "grep -ra --exclude=.env '' tree | sort | cksum";

/// Folders whose listings take several replies, with sizes around a page's and the view's limit.
fn world() -> World {
    let world = super::world();
    let sizes = [0, 1, 4095, 4096, 4097, 65536, 65537];
    for (number, size) in (0..400).zip(sizes.iter().cycle()) {
        let name = format!("tree/{}/{number}{}", number % 5, "n".repeat(number % 200));
        world.write(name, &number.to_string().repeat(*size)[..*size]);
    }
    for folder in 0..5 {
        world.write(format!("tree/{folder}/.env"), &format!("KEY={SECRET}\n"));
        world.write(format!("tree/{folder}/notes"), "before\n");
    }
    world.host("cd tree; ln 1/1n 2/linked; ln -s 1n 1/link; touch -d '1960-01-01 1:2:3.5' 3/3nnn");
    // The view takes no shortcut for a file that has changed within the last second.
    std::thread::sleep(Duration::from_millis(1100));
    world
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_walk_finds_what_it_does_outside_before_and_after_the_hosts_changes() {
    let world = world();
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let mut is_as_outside = || {
        for line in [&format!("{STAT_ALL} | cksum"), READ_ALL, "ls -AiU tree/* | cksum"] {
            assert_eq!(editor.prompt(&session, line, "").output(), world.host(line), "{line}");
        }
        let keys = editor.prompt(&session, "grep -rh KEY= tree", "").output();
        assert!(keys.matches("KEY=").count() == 5 && !keys.contains(SECRET), "{keys}");
    };
    is_as_outside();
    world.host(
        "cd tree; for d in *; do echo after! >$d/notes; done; truncate -s 9 2/2nn 4/4nnnn
         echo more >>2/linked; mv 0/5nnnnn 0/0; chmod 600 3/*",
    );
    is_as_outside();
}
