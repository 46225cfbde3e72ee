//! The names that are hidden or protected in every project, and the settings that may hold a token.

use crate::support::*;

fn readable(world: &World) -> String {
    world.in_box(&format!("grep -rl {SECRET} . | LC_ALL=C sort")).ok()
}

#[test]
fn the_secrets_of_common_frameworks_are_hidden_and_their_templates_are_not() {
    let world = World::new();
    let names = ".dev.vars .dev.vars.staging production.env .flaskenv .env-local .env_prod
        local.settings.json config/prod.secret.exs .streamlit/secrets.toml .sentryclirc
        serviceAccountKey.json android/key.properties app-firebase-adminsdk-x1.json .Renviron
        .dev.vars.example .env-example config/prod.exs example.env";
    for name in names.split_whitespace() {
        world.write(name, SECRET);
    }
    let visible = "./.dev.vars.example\n./.env-example\n./config/prod.exs\n./example.env\n";
    assert_eq!(readable(&world), visible);
}

/// `@@` stands for the token.
const WITH_TOKENS: [(&str, &str); 6] = [
    (".mcp.json", r#"{"mcpServers": {"a": {"env": {"API_TOKEN": "@@", "PORT": "1"}}}}"#),
    (".cursor/mcp.json", r#"{"mcpServers": {"a": {"args": ["--api-key", "@@"]}}}"#),
    (".claude/settings.local.json", r#"{"env": {"ANTHROPIC_AUTH_TOKEN": "@@"}}"#),
    (".vscode/launch.json", "{\r\n  // mine\r\n  \"env\": {\"DB\": \"pg://me:@@@db\",},\r\n}\r\n"),
    (".codex/config.toml", "[mcp_servers.a.env]\nSERVICE_KEY = \"@@\"\n"),
    ("docker-compose.override.yml", "services:\n  a:\n    environment:\n      - DB_PASSWORD=@@\n"),
];

#[test]
fn a_settings_file_reaches_the_box_without_its_token_and_is_never_committed() {
    let world = World::new();
    world.write(".mcp.json", "{}");
    world.host("git add -A; git commit -qm mcp");
    for (path, text) in WITH_TOKENS {
        world.write(path, &format!("\u{feff}{}", text.replace("@@", SECRET)));
    }
    let utf16: String = SECRET.chars().flat_map(|letter| [letter, '\0']).collect();
    world.write(".gemini/settings.json", &utf16);
    world.write("notes", SECRET);
    world.write("team.json", &WITH_TOKENS[0].1.replace("@@", SECRET));
    world.host("ln -s ../team.json .vscode/mcp.json; echo mcp.json >.git/info/exclude");
    assert_eq!(readable(&world), "./notes\n");

    let paths = WITH_TOKENS.map(|(path, _)| path).join(" ");
    let copies = WITH_TOKENS.map(|(_, text)| text.replace("@@", "hidden")).concat();
    assert_eq!(world.in_box(&format!("cat {paths} .gemini/settings.json")).ok(), copies);
    world.in_box("echo x >>docker-compose.override.yml").fails();
    world.in_box("git add -A && git commit -qm all").ok();
    assert_eq!(world.host("git show --name-only --format="), "notes\n");
    assert_eq!(
        world.host(&format!("grep -L {SECRET} {paths}; git diff --name-only")),
        ".mcp.json\n"
    );
    assert_eq!(world.boxgate(&["explain", "--json", ".mcp.json"]).json()["harmless_copy"], true);
}

#[test]
fn a_settings_file_is_itself_without_a_token_of_the_users_own() {
    let world = World::new();
    let (mcp, compose) = (r#"{"env": {"API_TOKEN": "${API_TOKEN}"}}"#, "DB_PASSWORD: postgres\n");
    world.write(".mcp.json", mcp);
    world.write("compose.override.yml", compose);
    world.host("git add -A; git commit -qm compose");
    world.write("docker-compose.override.yml", "");
    let edit = "cat .mcp.json compose.override.yml; echo 'A: b' | tee -a *.yml";
    assert_eq!(world.in_box(edit).ok(), format!("{mcp}{compose}A: b\n"));
    assert_eq!(world.in_box(edit).ok(), format!("{mcp}{compose}A: b\nA: b\n"));

    world.host(&format!("echo 'API_TOKEN: {SECRET}' | tee -a compose.override.yml notes"));
    assert_eq!(readable(&world), "./notes\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_token_that_the_user_adds_while_a_box_runs_stays_outside() {
    let world = World::with_view("filtered");
    for (path, _) in &WITH_TOKENS[..3] {
        world.write(path, "{}");
    }
    let mut shell = Shell::in_box(&world);
    assert_eq!(shell.ok("cat .mcp.json; exec 3<.mcp.json"), "{}");
    for (path, text) in WITH_TOKENS {
        world.write(path, &text.replace("@@", SECRET));
        assert_eq!(shell.ok(&format!("cat {path}")), text.replace("@@", "hidden"));
    }
    assert!(!shell.run("cat <&3").1.contains(SECRET));
}

#[test]
fn what_tools_obey_unasked_is_protected_and_its_neighbours_are_not() {
    let world = World::new();
    let protected = "mise.toml .mise.local.toml .config/mise/config.toml .cargo/config.toml
        rust-toolchain.toml .helix/languages.toml .direnv/flake-profile.rc flake.nix a.code-workspace
        .github/hooks/a.json .windsurf/hooks.json .kiro/hooks/a.kiro.hook .jj/repo/config.toml
        .hg/hgrc venv/bin/activate devenv.nix";
    let open =
        ".cargo/audit.toml .github/workflows/ci.yml .hg/dirstate .jj/repo/index .kiro/specs/a.md
        bin/activate config.toml hooks/a venv/bin/pytest venv/pyvenv.cfg";
    let all: Vec<_> = protected.split_whitespace().chain(open.split_whitespace()).collect();
    for path in &all {
        world.write(path, "before\n");
    }
    world.in_box(&format!("for f in {}; do echo after >$f; done; true", all.join(" ")));
    let changed = world.host(&format!("grep -lx after {}", all.join(" ")));
    assert!(changed.split_whitespace().eq(open.split_whitespace()), "{changed}");

    let new_venv = "mkdir -p new/bin && touch new/pyvenv.cfg && echo x >new/bin/activate";
    world.in_box(new_venv).ok();
    world.in_box("mkdir sub; ln -s .. sub/.cargo; ln -s .. sub/up");
    assert!(world.has("sub/up") && !world.has("sub/.cargo"));
}
