//! What only the filtered view does. `scripts/test-filtered` runs these, and all of tests/boxed again.

mod coherence;
mod file_system;
mod operations;
mod planting;
mod secrets;
mod sharing;
mod twin;

use crate::support::*;
use crate::workspace::with_restricted_bubblewrap;

fn world() -> World {
    World::with_view("filtered")
}

fn status(world: &World) -> String {
    let (mut editor, session) = Editor::in_session(world, &["shell"]);
    editor.prompt(&session, "/box", "reject_once").text()
}

#[test]
fn the_view_follows_what_the_system_allows_and_is_never_downgraded() {
    let is_open = std::fs::File::options().read(true).write(true).open("/dev/fuse").is_ok();
    let (automatic, demanded) =
        (status(&World::with_view("auto")), world().in_box("stat -fc %T ."));
    if is_open {
        assert!(
            automatic.contains("`filtered` view") && automatic.contains("temporary"),
            "{automatic}"
        );
        assert!(demanded.ok().starts_with("fuse"));
    } else {
        assert!(automatic.contains("`mounts` view"), "{automatic}");
        assert!(demanded.fails().contains("cannot open /dev/fuse"));
    }

    let restricted = with_restricted_bubblewrap();
    assert!(status(&restricted).contains("`mounts` view"));
    restricted.settings("[workspace]\nview = \"filtered\"");
    assert!(restricted.in_box("true").fails().contains("the filtered view"));
}
