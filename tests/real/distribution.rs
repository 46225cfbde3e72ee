//! Programs from the distribution, and git's helpers, in a box.

use crate::support::*;
use crate::tools;

#[test]
#[ignore = "needs Debian's maven; run make test-full"]
fn the_distributions_maven_finds_its_settings() {
    let world = World::new();
    let line = "/usr/bin/mvn --batch-mode --version 2>&1; cat /usr/share/maven/conf/settings.xml";
    assert_eq!(world.in_box(line).ok(), world.host(line));
}

#[test]
#[ignore = "needs Debian's chromium; make test-full runs it where that is installed"]
fn the_distributions_chromium_renders_a_page() {
    tools::modules();
    let world = World::new();
    world.write("page.html", "<body><script>document.body.append(6 * 7)</script>");
    let sandbox = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
    let line = format!(
        "chromium --version && chromium --headless {sandbox} --disable-gpu --no-first-run \
         --disable-background-networking --disable-component-update --no-proxy-server \
         --user-data-dir=$(mktemp -d -p ~) --dump-dom file://$PWD/page.html"
    );
    let outside = world.host(&line);
    assert!(outside.contains("</script>42"), "{outside}");
    assert_eq!(world.in_box(&line).ok(), outside);
}

#[test]
#[ignore = "needs git-lfs; run make test-full"]
fn lfs_works_in_a_read_only_box() {
    for scope in ["", "--local"] {
        let mut world = World::new();
        world.set("GIT_CONFIG_NOSYSTEM", "1");
        world.host(&format!(
            "git lfs install {scope}; git lfs track '*.bin'; echo one >touched.bin; echo two >edited.bin
             git add -A; git commit -qm large; touch -d '+1 hour' touched.bin; echo three >edited.bin"
        ));
        let line = "git status -s && git diff && git cat-file --filters HEAD:edited.bin";
        let inside = world.boxgate(&["run", "--read-only", "--", "bash", "-c", line]).ok();
        assert!(inside.starts_with(" M edited.bin\ndiff") && inside.ends_with("two\n"), "{inside}");
        assert_eq!(inside, world.host(line));
    }
}

/// A project whose `prepare` script is husky, and whose hook marks each commit's message.
fn with_husky() -> World {
    let world = tools::world();
    world.write("package.json", r#"{ "scripts": { "prepare": "husky" } }"#);
    world.write(".husky/commit-msg", "echo hooked >>$1\n");
    world.write(".gitignore", "node_modules\n.env\n");
    world.write(".npmrc", "update-notifier=false\naudit=false\nfund=false\n");
    world.host(&format!(
        "npm pack --silent --ignore-scripts {}/husky; npm install --ignore-scripts ./husky-*.tgz
         git add -A; git commit -qm husky",
        tools::modules().display()
    ));
    world
}

#[test]
#[ignore = "needs npm and husky; run make test-full"]
fn npm_ci_with_husky_asks_nothing_once_the_host_has_set_it_up() {
    let world = with_husky();
    let fresh = world.in_box("npm ci");
    assert!(fresh.stderr.contains("`core.hookspath` was not changed"), "{fresh:?}");
    assert_eq!(world.host("git config core.hooksPath; ls .husky"), "commit-msg\n");

    let line = "set -o pipefail; npm ci | grep -v '^added' && git commit -q --allow-empty -m a && git log -1 --format=%B";
    let (outside, inside) = (world.host(line), world.in_box(line));
    assert!(outside.contains("hooked"), "{outside}");
    assert_eq!(inside.stderr, "");
    assert_eq!(inside.ok(), outside);
}

#[test]
#[ignore = "needs npm and Node 22; run make test-full"]
fn node_is_silent_and_fetches_whatever_its_options() {
    for (folder, version) in [(None, ""), (Some(tools::node_22()), "v22.")] {
        let (mut world, outside) = (tools::world(), Server::saying(""));
        world.set("HTTPS_PROXY", outside.url());
        if let Some(folder) = folder {
            world.put_on_path(&folder);
        }
        world.settings("[network]\nallow = ['*.example']\n[env.set]\nNODE_OPTIONS = '--title=own'");
        world.write("package.json", r#"{ "scripts": { "get": "node get.js" } }"#);
        let get =
            "fetch(`https://${process.title}.example/`).catch(() => process.emitWarning('kept'))";
        world.write("get.js", get);

        let ran = world.in_box("node -e 1 && node --version");
        assert_eq!(ran.stderr, "");
        assert!(ran.ok().starts_with(version));
        let npm = "npm run --silent --no-update-notifier --node-options=--title=of-npm get";
        let said = world.in_box(&format!("node get.js && {npm}")).stderr;
        assert!(said.matches("Warning: kept").count() == 2 && !said.contains("UNDICI"), "{said}");
        let mut targets: Vec<_> = outside.received().into_iter().map(|it| it.target).collect();
        targets.dedup();
        assert_eq!(targets, ["own.example:443", "of-npm.example:443"]);
    }
}
