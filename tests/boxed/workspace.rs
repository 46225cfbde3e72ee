//! What the box sees of the project.

use crate::support::*;

/// As on Ubuntu, where AppArmor leaves the programs that bubblewrap starts without capabilities.
pub fn with_restricted_bubblewrap() -> World {
    let mut world = World::with_view("mounts");
    let real = world.host("command -v bwrap");
    world.script(
        "../restricted/bwrap",
        &format!("#!/bin/bash\nexec {} \"${{@/#--cap-add/--cap-drop}}\"", real.trim()),
    );
    world.put_on_path(&world.home.join("restricted"));
    world
}

/// The files in which the box can read the secret, which the visible ones hold too.
fn readable(world: &World) -> Vec<String> {
    let ran = world.in_box(&format!("grep -Rls {SECRET} . | sort"));
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stdout.lines().map(|path| path[2..].to_owned()).collect()
}

fn plant(world: &World, paths: &[&str]) {
    paths.iter().for_each(|path| drop(world.write(path, SECRET)));
}

#[test]
fn secrets_are_hidden_and_their_neighbours_visible() {
    for world in [World::new(), with_restricted_bubblewrap()] {
        let visible = [
            ".env.example",
            "a/cacert.pem",
            "a/notes.txt",
            "node_modules/x/credentials/index.js",
            "src/credentials/mod.rs",
        ];
        plant(&world, &visible);
        world.host("git add src");
        plant(
            &world,
            &[
                ".env",
                "a/b/.ENV.Local",
                ".env~",
                "#.env#",
                "a/tls.key",
                ".aws/config",
                "secrets/x.txt",
                "src/credentials/untracked.rs",
                "src/credentials/prod.json",
                "odd \n*.pem",
            ],
        );
        assert_eq!(readable(&world), visible);
        assert_eq!(world.in_box("ls -A secrets .aws | grep -c '^[xc]'").stdout, "0\n");
        for attempt in [
            "echo x >.env",
            "rm .env",
            "mv .env x",
            "ln .env x",
            "touch secrets/new",
            "mv a/b c",
            "mv a c",
        ] {
            world.in_box(attempt).fails();
        }
        assert_eq!(world.read(".env"), SECRET);
        // Renames across the pinned directories still work.
        world
            .in_box(
                "git add a/notes.txt && git mv a/notes.txt a/b/ && touch src/credentials/new.rs",
            )
            .ok();
    }
}

#[test]
fn protected_files_are_read_only() {
    for world in [World::new(), with_restricted_bubblewrap()] {
        world.settings(
            "[workspace]\nprotect = [\"deploy/\"]\nunprotect = [\".vscode/launch.json\"]",
        );
        let protected = [
            ".zed/tasks.json",
            ".vscode/tasks.json",
            "sub/.mcp.json",
            ".claude/settings.json",
            "deploy/run",
            ".boxgateignore",
            "lefthook.yml",
        ];
        protected
            .iter()
            .chain(&[".vscode/launch.json", "sub/code"])
            .for_each(|path| drop(world.write(path, "before")));
        let all = protected.join(" ");
        world.in_box(&format!("for f in {all} .vscode/launch.json sub/code .zed/new; do echo after >$f; done; rm -f {all}; mv .zed sub x/; true")).ok();
        assert_eq!(world.host("grep -rlx after . | sort"), "./.vscode/launch.json\n./sub/code\n");
        protected.iter().for_each(|path| assert_eq!(world.read(path), "before"));
    }
}

#[test]
fn links_lead_to_nothing_hidden() {
    let world = World::new();
    plant(&world, &[".env", "config/dev.conf", "plain", "../outside"]);
    world.host("mkdir -p node_modules/x; ln .env hard; ln .env node_modules/x/hard; ln -s .env soft; ln -s ../outside out; ln -s config/dev.conf .env.dev; ln plain twin");
    assert_eq!(readable(&world), ["plain", "twin"]);
    world.in_box("rm .env.dev").ok();
    assert_eq!(readable(&world), ["plain", "twin"]);
    assert!(world.boxgate(&["explain", "hard"]).ok().contains("a hard link to"));
}

#[test]
fn what_one_box_does_reveals_nothing_to_the_next() {
    let world = World::new();
    world.write(".boxgateignore", "/config/prod.yml\n");
    plant(
        &world,
        &["config/prod.yml", "config/dev.yml", "app/.env", "closed/.env", "secrets/keys.py"],
    );
    world
        .in_box(
            "mv config moved; mkdir node_modules; mv app node_modules/; chmod 000 closed
         mkdir app/objects app/refs; touch app/HEAD; git init -q config
         git update-index --add --cacheinfo 100644,$(git hash-object -w README.md),secrets/keys.py",
        )
        .ok();
    // `mv` falls back to copying, and copies the decoys.
    let ran = world.in_box(&format!(
        "chmod 755 closed; grep -rl {SECRET} . | grep -vc dev.yml; cat config/dev.yml"
    ));
    world.host("chmod 755 closed");
    assert!(ran.stdout == format!("0\n{SECRET}") || ran.stderr.contains("cannot cover"), "{ran:?}");
    assert_eq!(readable(&world), ["config/dev.yml"]);
    assert_eq!(world.in_box_at(&world.project.join("config"), "cat prod.yml dev.yml").ok(), SECRET);
}

#[test]
fn source_code_shows_once_the_user_has_added_it() {
    let world = World::new();
    plant(&world, &["src/secrets/mod.rs"]);
    assert_eq!(readable(&world), [""; 0]);
    world.host("git add src");
    assert_eq!(readable(&world), ["src/secrets/mod.rs"]);
}

#[test]
fn ignore_files_hide_more_and_reveal_nothing() {
    let world = World::new();
    world.write(
        ".boxgateignore",
        "\u{feff}*.dump  \r\n# a comment\r\n\r\n!keep.dump\r\n!.env\r\n  private/\r\n",
    );
    world.write("sub/.coopignore", "/local.txt\n!other.dump\n");
    plant(
        &world,
        &[
            "a.dump",
            "keep.dump",
            ".env",
            "private/x",
            "local.txt",
            "sub/local.txt",
            "sub/other.dump",
            "node_modules/b.dump",
        ],
    );
    assert_eq!(readable(&world), ["keep.dump", "local.txt"]);
    let explained = world.boxgate(&["explain", "--json", "sub/other.dump"]).json();
    assert_eq!(explained["access"], "hidden");
    assert!(
        explained["rule"].as_str().unwrap().ends_with("project/.boxgateignore:1"),
        "{explained}"
    );
}

#[test]
fn a_broken_ignore_file_refuses_to_load() {
    let world = World::new();
    for (text, cause) in [
        ("ok\nkeys[.txt\n", ":2"),
        ("prod.yml # ours\n", "comment"),
        ("config\\prod.yml", "backslash"),
        (&"x\n".repeat(600_000), "1 MiB"),
    ] {
        world.write(".boxgateignore", text);
        let ran = world.in_box("true");
        assert!(
            ran.code == 2 && ran.stderr.contains(".boxgateignore") && ran.stderr.contains(cause),
            "{ran:?}"
        );
    }
}

#[test]
fn settings_hide_and_reveal() {
    let world = World::new();
    world.settings("[workspace]\nhide = [\"prod.yml\"]\nreveal = [\"fixtures/\", \"secrets/public.txt\"]\n[env]\nfile = \"~/project/vars\"");
    plant(
        &world,
        &[
            "prod.yml",
            "fixtures/a.pem",
            "fixtures/prod.yml",
            "secrets/public.txt",
            "secrets/other.txt",
            "b.pem",
        ],
    );
    world.write("vars", &format!("ANTHROPIC_API_KEY={SECRET}"));
    assert_eq!(readable(&world), ["fixtures/a.pem", "secrets/public.txt"]);
}

#[test]
fn tools_get_the_harmless_part_of_their_settings() {
    let world = World::new();
    world.write(
        ".npmrc",
        &format!("save-exact=true\n//corp.example/:_authToken={SECRET}\n; old: {SECRET}\n"),
    );
    world.write(
        ".yarnrc.yml",
        &format!("nodeLinker: node-modules\nnpmScopes:\n  corp:\n    npmAuthToken: {SECRET}\n"),
    );
    let read = world.in_box("cat .npmrc .yarnrc.yml").ok();
    assert!(read.contains("save-exact=true\n//corp.example/:_authToken="), "{read}");
    assert!(
        read.contains("nodeLinker: node-modules\nnpmScopes:") && !read.contains(SECRET),
        "{read}"
    );
}

#[test]
fn thousands_of_secrets_are_covered() {
    let world = World::new();
    (0..3000).for_each(|number| plant(&world, &[&format!("keys/{}/{number}.pem", number % 50)]));
    plant(&world, &["keys/list.txt"]);
    assert_eq!(readable(&world), ["keys/list.txt"]);
}

#[test]
fn explain_names_the_rule() {
    let world = World::new();
    for (path, access, rule) in [
        ("not/there/.env", "hidden", "`.env`"),
        (".git/hooks/pre-commit", "read-only", "hooks"),
        (".env.example", "visible", "*.example"),
        ("README.md", "visible", "no rule"),
        ("../.gitconfig", "outside", "only the project"),
    ] {
        let said = world.boxgate(&["explain", path]).ok();
        assert!(said.contains(&format!(": {access}\n")) && said.contains(rule), "{said}");
    }
}

#[test]
fn the_box_leaves_no_link_by_which_the_hosts_writes_escape_the_rules() {
    let world = World::new();
    world.settings("[workspace]\nprotect = ['ci/deploy/']\nreveal = ['/fixtures/']");
    world.write(".boxgateignore", "conf/prod.yml\n");
    world.write("a/.boxgateignore", "*.csv\n");
    let storage = world.home.join(".local/share/boxgate/homes");
    let astray = [
        ("node_modules/c", "config"),
        (".git/c", "in-git"),
        ("fixtures", "revealed"),
        ("plain", "ci"),
        ("plain", "conf"),
        ("../plain", "a/data"),
        ("later/../plain", "shifting"),
        ("sh/node_modules/c", "for-later"),
        ("/proc/self/cwd", "by-proc"),
        (storage.to_str().unwrap(), "home"),
        (world.home.to_str().unwrap(), "above"),
        ("../.env", ".git/SQUASH_MSG"),
        ("/etc/hostname", ".git/logs/refs/heads/next"),
    ];
    let harmless = [
        ("plain", "short"),
        ("../../plain", "node_modules/c/up"),
        ("/bin/sh", "sh"),
        ("../node_modules", "plain/node_modules"),
    ];
    let links = harmless.iter().chain(&astray).map(|(to, link)| format!("ln -s {to} {link}; "));
    let made = world
        .in_box(&format!("mkdir -p node_modules/c plain fixtures; {}", links.collect::<String>()));
    astray.iter().for_each(|(_, link)| assert!(!world.has(link), "{link}: {made:?}"));
    harmless.iter().for_each(|(_, link)| assert!(world.has(link), "{link}: {made:?}"));

    world.host("ln -s plain conf");
    let told = world.in_box("cat README.md").stderr;
    assert!(told.contains("conf is a link, so your rules") && world.has("conf"), "{told}");
}

#[test]
fn a_folder_past_the_depth_limit_is_hidden_and_stops_nothing() {
    let world = World::new();
    let [shallow, deep] = [128, 1500].map(|levels| "d/".repeat(levels));
    world.host(&format!("mkdir -p {deep}; echo here | tee {shallow}f {deep}f"));
    assert_eq!(world.in_box(&format!("cat {shallow}f {deep}f")).stdout, "here\n");
    assert_eq!(world.boxgate(&["scan"]).code, 0);
    assert_eq!(world.boxgate(&["prompt", "--policy=auto", "shell", "echo turn"]).ok(), "turn\n");
    world.host("rm -r d");
}

#[test]
fn each_of_many_folders_gets_its_own_covers() {
    let world = World::new();
    world.host(&format!(
        "for n in $(seq 300); do mkdir -p wide/$n; echo {SECRET} >wide/$n/$n.pem; echo open >wide/$n/f; done"
    ));
    assert_eq!(world.in_box("cat wide/*/*").ok(), "open\n".repeat(300));
}
