//! What the released version has stored. It wrote the archive during four turns: two plain ones, one
//! that it then undid, and one in which it was killed.

use super::{files, undo};
use crate::support::*;

const FORMAT_1: &[u8] = include_bytes!("checkpoints-1.tar.gz");

#[test]
fn checkpoints_of_format_1_open_and_undo() {
    for has_later_turn in [false, true] {
        let world = World::new();
        world.host("umask 022; chmod 644 README.md; mkdir old; echo gone >old/file; echo zero >edited; chmod 750 edited; ln -s edited link");
        let first = files(&world);
        world.host("umask 022; rm -r old; ln -sf README.md link; mkdir new; echo made >new/file; echo cut >edited");
        world.boxgate(&["undo", "--list"]).ok();
        std::fs::write(world.home.join("old.tar.gz"), FORMAT_1).unwrap();
        world.host("cd ~/.local/state/boxgate/checkpoints/*; rm -r ./*; tar -xzf ~/old.tar.gz --no-same-owner");
        if has_later_turn {
            world.in_box("echo later >edited").ok();
            assert!(!undo(&world).contains("not recorded"));
        }

        assert!(undo(&world).contains("The turn's end was not recorded"));
        assert_eq!(world.read("edited"), "two\n");
        undo(&world);
        assert_eq!(world.read("edited"), "one\n");
        undo(&world);
        assert_eq!(files(&world), first);
        assert_eq!(
            world.host("cat ~/.local/state/boxgate/checkpoints/*/undone/*/regretted"),
            "regretted\n"
        );
    }
}
