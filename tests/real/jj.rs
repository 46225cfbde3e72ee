//! A jj repository that shares its work tree with git.

use crate::support::*;
use crate::tools;

#[test]
#[ignore = "needs jj and /dev/fuse; run scripts/test-full"]
fn a_commit_keeps_hidden_files_and_has_the_users_name() {
    for view in ["filtered", "mounts"] {
        let mut world = World::with_view(view);
        world.put_on_path(&tools::modules().with_file_name("jj/bin"));
        world.write(
            "../.config/jj/config.toml",
            "[user]\nname = 'Jo'\nemail = 'jo@example.invalid'\n",
        );
        world.write(".gitignore", ".env\n");
        for path in [".env.test", "secrets/key", ".env"] {
            world.write(path, "PORT=3000\n");
        }
        world.host("git add -A && git commit -qm env && jj git init --colocate");
        world.host(&format!("echo TOKEN={SECRET} >>.env.test && jj status"));

        let line =
            format!("grep -r {SECRET} .env*; echo x >>README.md && jj commit -m docs && jj new");
        assert_eq!(world.in_box(&line).ok(), "", "{view}");
        let committed = world.host("git show --name-only --format=%cn,%ce HEAD~");
        assert_eq!(committed, "Jo,jo@example.invalid\n\nREADME.md\n", "{view}");
        assert_eq!(world.host("jj diff --name-only"), ".env.test\n", "{view}");
    }
}

/// jj tracks a new file at once, and tells git only that it is to be added.
#[test]
#[ignore = "needs jj and /dev/fuse; run scripts/test-full"]
fn a_hidden_file_that_only_jj_tracks_is_not_committed_empty() {
    let mut world = World::with_view("filtered");
    world.put_on_path(&tools::modules().with_file_name("jj/bin"));
    world.write(".env", SECRET);
    world.host("touch -d '-1 hour' .env && jj git init --colocate && jj status");
    world.in_box("! cat .env && echo x >>README.md && jj commit -m docs").ok();
    assert_eq!(
        world.host("git show HEAD:.env; git log -1 --format=%cn"),
        format!("{SECRET}Test\n")
    );
}
