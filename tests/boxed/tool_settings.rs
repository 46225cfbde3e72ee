//! The user's settings, variables and caches for each tool, with plain files in place of the tools.
//! `tests/real/package_managers.rs` runs the tools themselves.

use crate::support::*;

/// Too short to be known by its shape, so only its name or its place in a URL gives it away.
const PASSWORD: &str = "hunter2";

fn assert_password_is_not_in_box(world: &World) {
    let home = world.home.display();
    let search = format!("env | grep {PASSWORD}; grep -Rls {PASSWORD} ~ {home} /etc /run/boxgate");
    assert_eq!(world.in_box(&search).stdout, "");
}

#[test]
fn each_tool_gets_the_users_settings_without_credentials_and_without_the_hosts_proxy() {
    // Each file, its text, and what the box must still read there. `PW` is a password, and `gone`
    // marks what the box lacks.
    let files = [
        (
            ".npmrc",
            "; PW\nunheard-of=kept\n//r.example/:_authToken=PW\nproxy=http://gone\nprefix=/gone\n",
            "unheard-of=kept",
        ),
        (
            ".config/pnpm/rc",
            "node-linker=hoisted\n//r.example/:_password=PW\n",
            "node-linker=hoisted",
        ),
        (
            ".yarnrc",
            "ignore-optional true\n\"//r.example/:_authToken\" PW\nhttps-proxy \"http://gone\"\n",
            "ignore-optional true",
        ),
        (
            ".yarnrc.yml",
            "nodeLinker: pnpm\nnpmAuthIdent: me:PW\nhttpsProxy: http://gone\n",
            "nodeLinker: pnpm",
        ),
        (
            ".bunfig.toml",
            "[install]\nexact = true\nregistry = { url = \"https://r.example\", token = \"PW\" }\n",
            "https://r.example",
        ),
        (
            ".config/pip/pip.conf",
            "[global]\nproxy = http://gone\nextra-index-url =\n  https://me:PW@a.example\n  https://me:PW@b.example\n",
            "https://b.example",
        ),
        (
            ".config/uv/uv.toml",
            "index-url = \"https://me:PW@r.example/simple\"\n",
            "https://r.example/simple",
        ),
        (
            ".config/pypoetry/config.toml",
            "[virtualenvs]\nin-project = true\n[pypi-token]\npypi = \"PW\"\n",
            "in-project = true",
        ),
        (
            ".condarc",
            "channels:\n  - https://me:PW@r.example/c\n  - https://r.example/t/PW/d\nproxy_servers:\n  http: http://gone\n",
            "https://r.example/c",
        ),
        (
            ".config/go/env",
            "GOPROXY=https://me:PW@a.example,https://b.example|direct\nGOBIN=/gone\n",
            "https://a.example,https://b.example|direct",
        ),
        (
            ".m2/settings.xml",
            "<settings><offline>true</offline><servers><server><password>PW</password></server></servers><proxies><proxy><host>gone</host></proxy></proxies></settings>",
            "<offline>true</offline>",
        ),
        (
            ".gradle/gradle.properties",
            "org.gradle.jvmargs=-Xmx3g\nrepoPassword=PW\nsystemProp.https.proxyHost=gone\n",
            "-Xmx3g",
        ),
        (
            ".gemrc",
            "---\ngem: --no-document\n:sources:\n- https://PW@r.example/\n",
            "gem: --no-document",
        ),
        (
            ".bundle/config",
            "---\nBUNDLE_JOBS: \"4\"\nBUNDLE_GEMS__R__EXAMPLE: \"me:PW\"\n",
            "BUNDLE_JOBS: \"4\"",
        ),
        (".config/mise/config.toml", "[settings]\njobs = 3\n[env]\nANY = \"PW\"\n", "jobs = 3"),
        (
            ".cargo/config.toml",
            "[env]\nA = \"kept\"\n[build]\nrustc-wrapper = \"gone\"\ntarget-dir = \"/gone\"\n[registry]\ntoken = \"PW\"\n",
            "A = \"kept\"",
        ),
    ];
    let mut world = World::new();
    world.script("../.cargo/bin/made-up-cargo", "#!/bin/sh");
    world.put_on_path(&world.home.join(".cargo/bin"));
    for (path, text, _) in files {
        world.write(format!("../{path}"), &text.replace("PW", PASSWORD));
    }

    let mut shell = Shell::in_box(&world);
    for (path, _, kept) in files {
        let copy = shell.ok(&format!("cat ~/{path}").replace("~/.cargo", "$CARGO_HOME"));
        assert!(copy.contains(kept) && !copy.contains("gone"), "{path}: {copy}");
        // A registry may refuse a placeholder where it would serve someone with no credential.
        assert!(!copy.to_lowercase().contains("token") && !copy.contains("me:"), "{path}: {copy}");
    }
    assert_password_is_not_in_box(&world);
}

#[test]
fn gradles_init_scripts_come_along_unless_they_may_hold_a_credential() {
    let world = World::new();
    world.write("build.gradle", "");
    let mirror = "allprojects { repositories { maven { url 'https://r.example/maven' } } }\n";
    world.write("../.gradle/init.gradle", mirror);
    world.write("../.gradle/init.d/mirror.gradle", mirror);
    let logins = [
        "credentials { username 'me'; password 'PW' }",
        "val repoToken =\n  \"PW\"",
        "maven { url 'https://me:PW@r.example/' }",
    ];
    for (number, login) in logins.iter().enumerate() {
        world.write(format!("../.gradle/init.d/{number}.gradle"), &login.replace("PW", PASSWORD));
    }
    let ran = world.in_box("cat ~/.gradle/init.gradle ~/.gradle/init.d/*");
    assert_eq!(ran.stderr.matches("may hold a credential").count(), logins.len(), "{}", ran.stderr);
    assert_eq!(ran.ok(), mirror.repeat(2));
    assert_password_is_not_in_box(&world);
}

#[test]
fn a_project_with_a_gemfile_can_add_gems_to_the_users_ruby_for_the_box_alone() {
    for (bin, ruby) in [
        (".rbenv/shims", ".rbenv/versions/3.3"),
        (".asdf/shims", ".asdf/installs/ruby/3.3"),
        (".local/share/mise/shims", ".local/share/mise/installs/ruby/3.3"),
        (".rubies/3.3/bin", ".rubies/3.3"),
    ] {
        let mut world = World::new();
        world.script(format!("../{bin}/ruby"), "#!/bin/sh");
        world.put_on_path(&world.home.join(bin));
        world.write(format!("../{ruby}/lib/gems/old"), "");
        world.write(format!("../{ruby}/etc/gemrc"), &format!("gem: -N\npassword: {PASSWORD}\n"));
        world.write("../.rbenv/vars", &format!("DB_PASSWORD={PASSWORD}\n"));
        let install = format!("cd {}/{ruby}; touch lib/gems/new", world.home.display());
        world.in_box(&install).fails();

        world.write("Gemfile", "");
        world.in_box(&install).ok();
        let list = format!("cd {}/{ruby}; ls lib/gems; head -1 etc/gemrc", world.home.display());
        assert_eq!(world.in_box(&list).ok(), "new\nold\ngem: -N\n", "{ruby}");
        assert_eq!(world.host(&list), "old\ngem: -N\n");
        assert_password_is_not_in_box(&world);
    }
}

#[test]
fn micromambas_environments_are_there_without_their_keys() {
    let mut world = World::new();
    world.script("../bin/micromamba", "#!/bin/sh");
    world.put_on_path(&world.home.join("bin"));
    let app = "../.local/share/mamba/envs/app";
    world.script(format!("{app}/bin/tool"), "#!/bin/sh\necho runs");
    let state = format!(r#"{{"env_vars": {{"MODE": "fast", "MY_KEY": "{PASSWORD}"}}}}"#);
    world.write(format!("{app}/conda-meta/state"), &state);
    let variables = format!("#!/bin/sh\n\nexport LEVEL=high\nexport MY_KEY='{PASSWORD}'\n");
    world.write(format!("{app}/etc/conda/activate.d/env_vars.sh"), &variables);
    let script = format!("if true; then\n  export DB_PASSWORD={PASSWORD}\nfi\n");
    world.write(format!("{app}/etc/conda/activate.d/own.sh"), &script);
    world.write(format!("{app}/etc/conda/activate.d/package.sh"), "if true; then echo set; fi\n");
    let line = "cd $MAMBA_ROOT_PREFIX/envs/app; bin/tool; grep -o fast conda-meta/state
        . etc/conda/activate.d/env_vars.sh; echo $LEVEL; . etc/conda/activate.d/package.sh; mkdir ../new";
    assert_eq!(world.in_box(line).ok(), "runs\nfast\nhigh\nset\n");
    assert_eq!(world.host("ls ~/.local/share/mamba/envs"), "app\n");
    world
        .in_box("cd /run/boxgate/caches/micromamba; test -d merged/envs/new -a ! -e upper/envs")
        .ok();
    assert_password_is_not_in_box(&world);
}

#[test]
fn a_tools_variables_arrive_without_credentials() {
    let mut world = World::new();
    let variables = [
        ("npm_config_save_exact", "true", "true"),
        ("npm_config_//r.example/:_authToken", "PW", ""),
        ("npm_config_https_proxy", "http://gone", ""),
        ("PIP_INDEX_URL", "https://me:PW@r.example/simple", "https://r.example/simple"),
        ("UV_INDEX_CORP_USERNAME", "me", "boxgate"),
        ("UV_INDEX_CORP_PASSWORD", "PW", "boxgate-placeholder"),
        ("UV_CACHE_DIR", "/gone", ""),
        ("POETRY_PYPI_TOKEN_CORP", "PW", ""),
        ("BUNDLE_GEMS__R__EXAMPLE", "me:PW", ""),
        ("BUNDLE_BUILD__PG", "--with-pg", "--with-pg"),
        ("GOFLAGS", "-mod=mod -tags=a,b", "-mod=mod -tags=a,b"),
        ("MAVEN_OPTS", "-Xmx1g -Ddb.password=PW -Dhttp.proxyHost=gone -ea", "-Xmx1g -ea"),
        ("GRADLE_OPTS", "-Dsecret='a -PW'", ""),
        ("CARGO_REGISTRIES_CORP_TOKEN", "PW", "boxgate-placeholder"),
        ("CHROME_BIN", "/usr/bin/chromium", "/usr/bin/chromium"),
        ("CORP_REGISTRY", "https://r.example/", "https://r.example/"),
        ("UNRELATED", "PW", ""),
    ];
    for (name, value, _) in variables {
        world.set(name, value.replace("PW", PASSWORD));
    }
    world.set("NODE_OPTIONS", "--require /gone.js --max-old-space-size=99");
    world.write("../.npmrc", "registry=${CORP_REGISTRY}\n//r.example/:_authToken=${UNRELATED}\n");

    let mut shell = Shell::in_box(&world);
    for (name, _, expected) in variables {
        assert_eq!(shell.run(&format!("printenv {name}")).1.trim(), expected, "{name}");
    }
    let options = shell.ok("echo $NODE_OPTIONS");
    assert!(options.contains("--max-old-space-size=99") && !options.contains("gone"), "{options}");
    assert_password_is_not_in_box(&world);
}

#[test]
fn any_other_variable_arrives_if_it_is_plainly_harmless() {
    let mut world = World::new();
    let (data, outside) = (world.project.join("data"), world.home.join("data"));
    let harmless = [
        ("RAILS_VERSION", "6.1"),
        ("NODE_ENV", "production"),
        ("RUST_LOG", "debug"),
        ("PORT", "8080"),
        ("SKIP_SLOW_TESTS", "1"),
        ("API_URL", "https://staging.example/v1"),
        ("DATA_DIR", data.to_str().unwrap()),
        ("PKG_CONFIG_PATH", "/usr/local/lib/pkgconfig:/usr/lib/pkgconfig"),
        ("PYTHONPATH", "src"),
        ("CC", "clang"),
    ];
    let others = [
        ("PGPASSWORD", PASSWORD),
        ("MYSQL_PWD", PASSWORD),
        ("SSHPASS", PASSWORD),
        ("DOOR", "482915"),
        ("DATABASE_URL", &format!("postgres://me:{PASSWORD}@db.example/app")),
        ("WEBHOOK_URL", "https://hooks.example/services/T0/B0/x8Kq2ZpLw9Rt4VbN7sYc1MdF"),
        ("CACHE_DIR", outside.to_str().unwrap()),
        ("ALL_PROXY", "http://localhost:3128"),
        ("XDG_SESSION_TYPE", "wayland"),
        ("CLAUDECODE", "1"),
        ("CORP_HOST", "wiki.corp.example"),
        ("PIP_TIMEOUT", "5"),
    ];
    harmless.iter().chain(&others).for_each(|(name, value)| world.set(name, value));
    world.write(".boxgate/project.toml", "env.hide = ['CORP_*', 'PIP_TIMEOUT']");
    let print = |variables: &[(&str, &str)]| {
        let names: Vec<_> = variables.iter().map(|it| it.0).collect();
        format!("env | grep -E '^({})=' | sort", names.join("|"))
    };
    assert_eq!(world.host(&print(&harmless)).lines().count(), harmless.len());
    assert_eq!(world.in_box(&print(&harmless)).ok(), world.host(&print(&harmless)));
    assert_eq!(world.in_box(&print(&others)).ok(), "");
}

#[test]
fn a_missing_variable_is_named_once_and_again_when_a_command_needs_it() {
    let mut world = World::new();
    for (name, value) in [("FLAVOUR", "mint"), ("NODE_ENV", "test"), ("CORP_ID", "x")] {
        world.set(name, value);
    }
    world.settings("env.hide = ['CORP_*']");
    world.script("build", "#!/bin/sh\nset -u\necho $FLAVOUR");
    let cause = "the box lacks your variable `FLAVOUR`,";
    let first = world.in_box("true").stderr;
    assert!(
        first.contains(cause) && first.contains("env.pass") && !first.contains("mint"),
        "{first}"
    );
    assert_eq!(world.in_box("echo FLAVOUR $FLAVOURS $NODE_ENV").stderr, "");
    for line in ["echo ${FLAVOUR:-plain}", "./build"] {
        assert!(world.in_box(line).stderr.contains(cause), "{line}");
    }

    world.set("TOPPING", "nuts");
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let told = editor.prompt(&session, "true", "allow_once").text();
    assert!(told.contains("lacks your variable `TOPPING`,"), "{told}");
    let told = editor.prompt(&session, "./build", "allow_once").text();
    assert!(told.contains("lacks your variable `FLAVOUR`,"), "{told}");

    world.settings("env.pass = ['FLAVOUR']\nenv.hide = ['CORP_*']");
    let passed = world.in_box("./build; echo $FLAVOUR");
    assert_eq!((passed.stdout, passed.stderr), (world.host("./build; echo $FLAVOUR"), "".into()));

    (100..141).for_each(|number| world.set(&format!("SORT_{number}"), "mint"));
    assert!(world.in_box("true").stderr.contains("`SORT_139` and 1 more"));
    assert!(world.in_box("true").stderr.contains("variable `SORT_140`,"));
}

#[test]
fn npm_gets_the_global_settings_file_that_it_reads_on_the_host() {
    let mut world = World::new();
    world.script("../node/bin/node", "#!/bin/sh");
    let npm = world.script("../node/lib/node_modules/npm/bin/npm-cli.js", "#!/bin/sh");
    std::os::unix::fs::symlink(npm, world.home.join("node/bin/npm")).unwrap();
    world.put_on_path(&world.home.join("node/bin"));
    let global =
        || world.in_box("sed -e /^prefix/d -e /^update-notifier/d $NPM_CONFIG_GLOBALCONFIG").ok();
    // The host's own /etc/npmrc, if it has one, belongs to another npm.
    assert_eq!(global(), "");
    world.write("../node/etc/npmrc", "tag=beside-node\n");
    assert_eq!(global(), "tag=beside-node\n");

    world.write("../.npmrc", "prefix=~/global\n");
    assert_eq!(global(), "");
    world.write("../global/etc/npmrc", "tag=in-prefix\n");
    assert_eq!(global(), "tag=in-prefix\n");

    let named = world.write("../distribution/npmrc", "tag=named\n");
    world.write("../node/lib/node_modules/npm/npmrc", &format!("globalconfig={}", named.display()));
    assert_eq!(global(), "tag=named\n");
}

#[test]
fn a_settings_file_that_does_not_parse_is_left_out_and_named() {
    let world = World::new();
    world.write("../.config/uv/uv.toml", &format!("a = 1\nindex-url = \"{PASSWORD}\n"));
    world.write("../.npmrc", "\u{feff}fund = false \r\n");
    let ran = world.in_box("cat ~/.npmrc; test ! -e ~/.config/uv/uv.toml");
    assert!(ran.stderr.contains(".config/uv/uv.toml") && ran.stderr.contains("line 2"), "{ran:?}");
    assert!(!ran.stderr.contains(PASSWORD));
    assert!(ran.ok().contains("fund = false"));
}

#[test]
fn the_box_follows_the_users_settings_and_cannot_change_them() {
    let world = World::new();
    world.in_box("echo fund=own >~/.npmrc").ok();
    let file = world.write("../.npmrc", "fund=false\n");
    assert_eq!(world.in_box("cat ~/.npmrc; echo audit=false >>~/.npmrc").stdout, "fund=false\n");
    assert_eq!(world.read(&file), "fund=false\n");
    std::fs::remove_file(file).unwrap();
    world.in_box("test ! -e ~/.npmrc && echo fund=own >~/.npmrc").ok();
}

#[test]
fn a_file_of_authorities_arrives_with_only_its_certificates() {
    let mut world = World::new();
    let certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let file = world.write("../corp/ca.pem", &format!("{certificate}{PASSWORD}\n"));
    world.write("../.npmrc", &format!("cafile={}\n", file.display()));
    let read = ". ~/.npmrc; cat $cafile";
    assert_eq!(without_boxs_authority(&world.in_box(read).ok()), certificate);
    // The box has these two already, and gets no second copy.
    let is_same = ". ~/.npmrc; test $cafile = $SSL_CERT_FILE";
    world.write("../.npmrc", "cafile=/etc/ssl/certs/ca-certificates.crt\n");
    assert_eq!(without_boxs_authority(&world.in_box(read).ok()), world.host(read));
    world.in_box(is_same).ok();
    world.write("../.npmrc", &format!("cafile={}\n", file.display()));
    world.set("SSL_CERT_FILE", file.to_str().unwrap());
    world.in_box(is_same).ok();
}

#[test]
fn caches_are_warm_and_writable_at_their_real_paths_and_the_hosts_stay_as_they_are() {
    let mut world = World::new();
    // Each cache on the host, and where its tool looks in the box.
    let caches = [
        ("moved, here/_cacache", "~/.npm/_cacache"),
        (".cache/yarn", "~/.cache/yarn"),
        (".cache/node/corepack", "~/.cache/node/corepack"),
        (".bun/install/cache", "~/.bun/install/cache"),
        (".cache/pypoetry/virtualenvs", "$POETRY_CACHE_DIR/virtualenvs"),
        (".conda/pkgs", "~/.conda/pkgs"),
        ("gopath/pkg/mod", "$GOMODCACHE"),
        (".gradle/caches/modules-2", "~/.gradle/caches/modules-2"),
        (".gem/ruby", "~/.gem/ruby"),
        (".bundle/cache", "~/.bundle/cache"),
        (".cache/puppeteer", "$PUPPETEER_CACHE_DIR"),
        (".cache/pre-commit/repo1", "$PRE_COMMIT_HOME/repo1"),
    ];
    world.write("../.npmrc", "cache=~/moved, here\n");
    world.host(
        "mkdir -p apps/web && touch apps/web/{yarn.lock,bun.lock,package.json} pyproject.toml \
         environment.yml go.mod build.gradle Gemfile .pre-commit-config.yaml",
    );
    world.set("GOPATH", world.home.join("gopath"));
    let files = caches.map(|(path, _)| world.write(format!("../{path}/file"), "host\n"));
    for private in ["moved, here/_logs/a", ".gem/credentials", ".cache/pre-commit/patch1"] {
        world.write(format!("../{private}"), PASSWORD);
    }

    let mut shell = Shell::in_box(&world);
    for (file, (_, in_box)) in files.iter().zip(caches) {
        let line = format!("echo box >>\"$(echo {in_box})/file\"; cat '{}'", file.display());
        assert_eq!(shell.ok(&line), "host\nbox\n", "{in_box}");
        assert_eq!(world.read(file), "host\n");
    }
    let later = world.write("../.cache/pre-commit/patch2", PASSWORD);
    shell.fails(&format!("cat {}", later.display()));
    shell.finish();
    assert_password_is_not_in_box(&world);
}

#[test]
fn a_cache_is_mounted_once_the_project_uses_its_tool() {
    let world = World::new();
    let read = format!("cat {}", world.write("../.cache/go-build/file", "host\n").display());
    world.in_box(&read).fails();
    world.write("server/go.mod", "");
    assert_eq!(world.in_box(&read).ok(), "host\n");
}

#[test]
fn without_overlays_caches_are_still_writable_and_show_nothing_private() {
    let mut world = crate::workspace::with_restricted_bubblewrap();
    world.write(".pre-commit-config.yaml", "");
    world.write("pnpm-lock.yaml", "");
    let store = world.write("../.local/share/pnpm/store/file", "host\n");
    world.put_on_path(&world.home.join(".local/share/pnpm"));
    world.write("../.cache/ms-playwright/chromium-1/chrome", "browser\n");
    for private in [".cache/ms-playwright/mcp-chrome/Cookies", ".cache/pre-commit/patch1"] {
        world.write(format!("../{private}"), PASSWORD);
    }

    let line = format!(
        "test ! -e {0} && echo box >{0} && touch $PRE_COMMIT_HOME/new \
         && cat $PLAYWRIGHT_BROWSERS_PATH/*/*",
        store.display()
    );
    assert_eq!(world.in_box(&line).ok(), "browser\n");
    assert_eq!(world.read(store), "host\n");
    assert_password_is_not_in_box(&world);
}

#[test]
fn a_link_that_a_box_leaves_in_its_caches_chooses_no_mount() {
    let world = World::new();
    let cached = world.write("../.cache/pip/file", "host\n");
    let private = world.write("../private/file", PASSWORD).with_file_name("");
    world.in_box(&format!("ln -s {} /run/boxgate/caches/uv", private.display())).ok();
    world.write("../.cache/uv/file", "host\n");
    let line = format!("cat {} $UV_CACHE_DIR/file; touch $UV_CACHE_DIR/new", cached.display());
    assert_eq!(world.in_box(&line).ok(), "host\nhost\n");
    assert_eq!(world.host("ls ~/private"), "file\n");
}

/// A made-up Python in `~/prefix`, and the command that makes a venv of it.
fn python(world: &World, prefix: &str, venv: &str) -> String {
    world.write(format!("../{prefix}/lib/python3/os.py"), "");
    let python = world.script(format!("../{prefix}/bin/python3"), "#!/bin/sh\necho python runs");
    format!("mkdir -p {venv}/bin && ln -sf {} {venv}/bin/python", python.display())
}

#[test]
fn a_venvs_python_is_mounted_only_if_the_host_established_it() {
    let world = World::new();
    world.write("pyproject.toml", "");
    let poetrys = "~/.cache/pypoetry/virtualenvs/app";
    world.host(&python(&world, "first", "services/api/.venv"));
    world.in_box(&python(&world, "chosen", ".venv")).ok();
    world.in_box(&python(&world, "miniforge3/envs/a", "venv")).ok();
    world.host(&python(&world, "for-poetry", poetrys));

    let mut shell = Shell::in_box(&world);
    for venv in ["services/api/.venv", "venv", "$POETRY_CACHE_DIR/virtualenvs/app"] {
        assert_eq!(shell.ok(&format!("{venv}/bin/python")), "python runs\n");
    }
    assert!(shell.fails(".venv/bin/python").contains("chosen/bin` on PATH"));
    shell.fails(&format!("ls {}/chosen/lib", world.home.display()));
}
