//! The three kinds of file with a secret's name: ordinary, stand-in and empty.

mod edits;

use crate::support::*;

const ORDINARY: [(&str, &str); 13] = [
    ("locales/en/auth.json", "{ \"password\": \"Password\" }\n"),
    (".docker/Dockerfile", "FROM scratch\n"),
    (".docker/nginx.conf", "listen 80;\n"),
    (
        "chart/templates/secrets.yaml",
        "data:\n  password: {{ .Values.password | b64enc }}\n{{- end }}\n",
    ),
    ("app/views/credentials/edit.html.erb", "<%= form.password_field :password %>\n"),
    (".env.d.ts", "declare const API_KEY: string\n"),
    (".env.dist", "DB_PASSWORD=secret\n"),
    (".env.production", "# For the bundle.\nVITE_TITLE=\"My shop\"\nAPI_PATH=/v2\n"),
    (".envrc", "use flake\n"),
    (".npmrc", "# Ours.\nnode-options=--max-old-space-size=4096\n"),
    (
        "config/database.yml",
        "test:\n  pool: <%= ENV.fetch(\"POOL\") { 5 } %>\n  database: shop_test\n",
    ),
    ("tests/keys/server.key", "not a real key\n"),
    ("tests/secrets/token", "abc\n"),
];

fn with_ordinary_files() -> World {
    let world = World::new();
    for (path, contents) in ORDINARY {
        world.write(path, contents);
    }
    world.host("git add -A && git commit -qm files");
    world
}

fn all_paths() -> String {
    ORDINARY.map(|(path, _)| path).join(" ")
}

fn explained(world: &World, path: &str) -> (String, String) {
    let said = world.boxgate(&["explain", "--json", path]).json();
    let field = |name: &str| said[name].as_str().unwrap_or_default().to_owned();
    (field("kind"), field("because"))
}

fn value_of(text: &str, name: &str) -> String {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).to_owned()
}

#[test]
fn committed_source_templates_translations_fixtures_and_plain_settings_read_as_outside() {
    let world = with_ordinary_files();
    let read = format!("cat {0}; stat -c %s {0}; git status -s; git diff", all_paths());
    let ran = world.in_box(&read);
    assert_eq!(ran.stderr, "");
    assert_eq!(ran.ok(), world.host(&read));
    let (kind, because) = explained(&world, "tests/keys/server.key");
    assert_eq!((&*kind, &*because), ("ordinary", "git has it, and it is a test fixture"));
}

#[test]
fn the_same_names_are_secret_unless_git_has_those_very_bytes() {
    let world = with_ordinary_files();
    let untracked = ["tests/keys/real.key", "locales/fr/auth.json", "chart/templates/.env"];
    for path in untracked {
        world.write(path, &format!("{{ \"token\": \"{SECRET}\" }}\n"));
    }
    world.host(&format!(
        "echo TOKEN={SECRET} | tee -a .env.production .env.dist tests/keys/server.key .docker/nginx.conf
         echo {SECRET} >deploy.key; git add deploy.key; git commit -qm careless"
    ));
    // The box lists each as tracked, and makes git take the edited ones for unchanged.
    let forge = format!(
        "for f in {}; do git update-index --add --cacheinfo 100644,$(git rev-parse :README.md),$f; done
         git update-index --assume-unchanged .env.production tests/keys/server.key",
        untracked.join(" ")
    );
    world.in_box(&forge).ok();
    let search = format!("grep -rl -e {SECRET} -e 'use flake' --exclude-dir=.git .");
    assert_eq!(world.in_box(&search).stdout, "./.envrc\n");
    let edited = world.in_box("cat .env.production").ok();
    assert_eq!(value_of(&edited, "API_PATH"), "/v2", "a committed value stays: {edited}");
    assert!(value_of(&edited, "TOKEN").len() >= 32);
}

#[test]
fn a_secret_file_keeps_its_keys_and_harmless_values() {
    let world = World::new();
    world.write(".env.example", "APP_NAME=Shop\nAPI_KEY=\n");
    let real = format!(
        "\u{feff}# old key: {SECRET}\r\nPORT=3000\r\nAPP_NAME=Shop\r\nAPI_KEY={SECRET}\r\n\
         DATABASE_URL=postgres://app:{SECRET}@localhost:5432/shop\r\n"
    );
    world.write(".env", &real);
    let others = [
        ("secrets.json", r#"{ "port": 3000, "db": { "password": "@" } }"#),
        ("config/database.yml", "db:\n  port: 3000\n  password: @ # or @\n"),
        (".streamlit/secrets.toml", "[db]\nport = 3000\npassword = \"@\"\n"),
        (".my.cnf", "[client]\nport = 3000\npassword = @\n"),
        ("key.properties", "port=3000\npassword=@\n"),
        (".npmrc", "fetch-timeout=3000\n//registry.example/:_password=@\n"),
    ];
    for (path, text) in others {
        world.write(path, &text.replace('@', SECRET));
    }
    for (path, _) in others {
        let read = world
            .in_box(&format!("[ $(stat -c %s {path}) = $(cat {path} | wc -c) ] && cat {path}"))
            .ok();
        assert!(read.contains("3000") && read.contains("password"), "{path}: {read}");
        assert!(!read.contains(SECRET), "{path}: {read}");
    }
    let read = world.in_box("cat .env").ok();
    assert!(read.contains("PORT=3000\r\nAPP_NAME=Shop\r\n") && !read.contains(SECRET), "{read}");
    let url = value_of(&read, "DATABASE_URL");
    assert!(url.starts_with("postgres://app:") && url.ends_with("@localhost:5432/shop"), "{url}");

    world.write(".env", &real.replace(SECRET, "another-made-up-value-of-another-length"));
    assert_eq!(world.in_box("cat .env").ok(), read, "a placeholder tells nothing of its value");
    assert_eq!(world.in_box("git add -A && git status -s").ok(), "A  .env.example\n");
    let (kind, because) = explained(&world, ".env");
    assert_eq!(
        (&*kind, &*because),
        ("stand-in", "these values may be secret: API_KEY, DATABASE_URL")
    );
}

#[test]
fn what_is_not_understood_or_is_hidden_by_the_user_shows_nothing() {
    let world = World::new();
    world.write(".boxgateignore", ".env.private\n");
    for path in [".env", ".env.private", "server.key"] {
        world.write(path, &format!("PORT=3000\nKEY={SECRET}\n"));
    }
    world.write(".env.broken", &format!("PORT=3000\nKEY=\"{SECRET}\n"));
    let sizes = world.in_box("grep -c PORT .env .env.private server.key .env.broken").stdout;
    assert_eq!(sizes, ".env:1\n.env.private:0\nserver.key:0\n.env.broken:0\n");
    let (kind, because) = explained(&world, ".env.broken");
    assert!(
        kind == "empty" && because.contains("line 2") && !because.contains(SECRET),
        "{because}"
    );
}

#[test]
fn a_committed_file_with_a_short_password_stays_unchanged_to_git() {
    let world = World::new();
    world.write(".env.test", "DB_USER=app\nDB_PASSWORD=hunter2\n");
    world.host("git add -A && git commit -qm settings");
    let read = world.in_box("cat .env.test").ok();
    assert!(read.starts_with("DB_USER=app\nDB_PASSWORD=") && !read.contains("hunter2"), "{read}");
    let work =
        "git status -s; echo x >>README.md; git add -A; git commit -qm one; git rebase -qf HEAD~";
    assert_eq!(world.in_box(work).ok(), "");
    assert_eq!(world.host("git status -s; git show --name-only --format="), "README.md\n");
}

#[test]
fn reveal_gives_one_value_of_one_file_or_one_file() {
    let world = World::new();
    world.write(".env", &format!("DB_PASSWORD=hunter2\nAPI_KEY={SECRET}\nONLY_HERE=local\n"));
    world.write(".env.production", &format!("DB_PASSWORD={SECRET}\n"));
    world.write("dev.key", "my key\n");
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let mut send = |line: &str| editor.prompt(&session, line, "");
    let read = "cat .env .env.production dev.key";
    let before = send(read).output();
    assert!(["hunter2", "local", "my key"].iter().all(|it| !before.contains(it)), "{before}");

    assert!(send("/box-grants reveal NOTHING").text().starts_with("No hidden file"));
    assert!(send("/box-grants reveal DB_PASSWORD").text().contains("reveal .env:DB_PASSWORD"));
    assert!(world.grants().is_empty());
    for name in [".env:DB_PASSWORD", "ONLY_HERE", "dev.key"] {
        assert!(
            send(&format!("/box-grants reveal {name}")).text().starts_with("Revealed"),
            "{name}"
        );
    }
    let after = send(read).output();
    assert!(["=hunter2\n", "=local\n", "my key"].iter().all(|it| after.contains(it)), "{after}");
    assert!(!after.contains(SECRET), "{after}");

    world.boxgate(&["grants", "revoke", "--all"]).ok();
    assert_eq!(send(read).output(), before);
}

#[test]
fn the_next_prompt_has_the_users_edit_and_not_its_secret() {
    let world = with_ordinary_files();
    world.write(".env", "PORT=3000\n");
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let read = "cat .env .env.production tests/keys/server.key";
    assert_eq!(editor.prompt(&session, read, "").output(), world.host(read));
    world.host(&format!(
        "printf 'DEBUG=true\\nKEY={SECRET}\\n' | tee -a .env .env.production tests/keys/server.key"
    ));
    let after = editor.prompt(&session, read, "").output();
    assert!(after.matches("DEBUG=true\nKEY=").count() == 2 && !after.contains(SECRET), "{after}");
}

#[test]
fn a_virtual_environment_named_dot_env_works() {
    let world = World::new();
    world.host("python3 -m venv --without-pip .env && echo 'X = 7' >$(echo .env/lib/*/site-packages)/mine.py");
    world.write(".env/production", SECRET);
    let run = ". .env/bin/activate && python -c 'import mine, sys; print(mine.X, sys.prefix)'";
    assert_eq!(world.in_box(run).ok(), world.host(run));
    assert_eq!(world.in_box("cat .env/production").stdout, "");
}
