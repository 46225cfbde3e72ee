//! Real package managers give the same result in the box as outside, with the user's own settings
//! and caches, and what they do in the box leaves them working on the host.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::{SECRET, Server, Shell, World};
use crate::tools;

/// A world with Node, and with a link to each of these programs in `~/.local/bin`.
pub fn world_with(programs: &[PathBuf]) -> World {
    let mut world = World::new();
    world.put_on_path(which::which("node").unwrap().parent().unwrap());
    let bin = world.home.join(".local/bin");
    fs::create_dir_all(&bin).unwrap();
    for program in programs {
        std::os::unix::fs::symlink(program, bin.join(program.file_name().unwrap())).unwrap();
    }
    world.put_on_path(&bin);
    world
}

/// A world with Node, Go, uv and cargo, besides what the system has.
pub fn world_with_managers() -> World {
    let mut world = world_with(&["go", "uv"].map(|name| installed("managers/bin").join(name)));
    world.put_on_path(Path::new(env!("CARGO")).parent().unwrap());
    fs::create_dir(world.home.join(".cargo")).unwrap();
    world.set("UV_PYTHON_DOWNLOADS", "never");
    world
}

fn installed(path: &str) -> PathBuf {
    tools::modules().with_file_name(path)
}

/// Serves `~/served`, and lets the box reach it. As real registries do, it refuses a credential
/// that it does not know, even for what it would serve without one.
fn serve(world: &World) -> Server {
    let root = world.home.join("served");
    let server = Server::new(move |request| {
        let path = root.join(request.target.trim_start_matches('/'));
        let is_users = |value: &String| value.contains(SECRET) || value.starts_with("Basic dXNlcj");
        match fs::read(path.join("index.html")) {
            _ if !request.headers.get("authorization").is_none_or(is_users) => {
                (401, "text/plain", Vec::new())
            }
            Ok(page) => (200, "text/html", page),
            Err(_) => fs::read(path)
                .map_or((404, "text/plain", Vec::new()), |file| (200, "application/json", file)),
        }
    });
    world.settings(&format!("network.allow = ['127.0.0.1:{}']", server.port));
    server
}

/// A registry with packages that export their own names.
fn npm_registry(world: &World, names: &[&str]) -> Server {
    let server = serve(world);
    for name in names {
        let archive = format!("{}/archives/{name}.tgz", server.url());
        let manifest = json!({ "name": name, "version": "1.0.0", "dist": { "tarball": archive } });
        let listing = json!({
            "name": name,
            "dist-tags": { "latest": "1.0.0" },
            "versions": { "1.0.0": manifest },
            "time": { "1.0.0": "2020-01-01T00:00:00Z" },
        });
        world.write(format!("../served/{name}"), &listing.to_string());
        world.write("../package/package.json", &manifest.to_string());
        world.write("../package/index.js", &format!("module.exports = '{name}'"));
        world.host(&format!(
            "cd; mkdir -p served/archives; tar czf served/archives/{name}.tgz package"
        ));
    }
    world.write("package.json", r#"{ "name": "app" }"#);
    server
}

fn contents_of(world: &World, folder: &str) -> String {
    world.host(&format!("find {folder} -type f -exec sha256sum {{}} + | sort"))
}

#[track_caller]
fn assert_secret_is_not_in_box(world: &World) {
    let home = world.home.display();
    let search = format!("env | grep {SECRET}; grep -Rls {SECRET} ~ {home} /etc /run/boxgate");
    assert_eq!(world.in_box(&search).stdout, "");
}

#[test]
#[ignore = "needs pnpm; run make test-full"]
fn pnpm_adds_in_the_box_after_the_host_and_then_on_the_host_again() {
    let mut world = world_with(&[tools::program("pnpm")]);
    let registry = npm_registry(&world, &["one", "two", "three"]);
    world.write("../.npmrc", &format!("registry={}/\nupdate-notifier=false\n", registry.url()));
    world.host("pnpm add one");
    // pnpm's installer puts the folder that holds the store on PATH.
    world.put_on_path(&world.home.join(".local/share/pnpm"));
    let store = contents_of(&world, "~/.local/share/pnpm");

    world.in_box("rm -r node_modules && pnpm install --offline").ok();
    world.in_box("pnpm add two").ok();
    assert_eq!(contents_of(&world, "~/.local/share/pnpm"), store);
    assert!(!world.has(".pnpm-store"));

    world.host("pnpm add three");
    let run = "node -p \"['one', 'two', 'three'].map(require).join()\"";
    assert_eq!(world.host(run), "one,two,three\n");
    assert_eq!(world.in_box(run).ok(), "one,two,three\n");
}

#[test]
#[ignore = "needs pnpm; run make test-full"]
fn pnpm_works_on_the_host_after_a_first_install_in_the_box() {
    let world = world_with(&[tools::program("pnpm")]);
    let registry = npm_registry(&world, &["one", "two"]);
    world.write("../.npmrc", &format!("registry={}/\nupdate-notifier=false\n", registry.url()));
    world.in_box("pnpm add one").ok();
    assert_eq!(world.host("pnpm add two >&2 && node -p \"require('one')\""), "one\n");
}

#[test]
#[ignore = "needs Yarn; run make test-full"]
fn yarn_keeps_the_users_package_extensions_and_the_lock_file() {
    let world = world_with(&[tools::program("yarn")]);
    let registry = npm_registry(&world, &["one", "two"]);
    let settings = format!(
        "enableTelemetry: false\nnpmRegistryServer: {}\nunsafeHttpWhitelist: [127.0.0.1]\n\
         npmAlwaysAuth: true\nnpmAuthToken: {SECRET}\n\
         npmScopes:\n  acme:\n    npmAuthToken: {SECRET}\n\
         packageExtensions:\n  one@*:\n    dependencies:\n      two: 1.0.0\n",
        registry.url()
    );
    world.write("../.yarnrc.yml", &settings);
    world.host("yarn add one");
    let recorded = || ["yarn.lock", ".pnp.cjs"].map(|name| world.read(name));
    let (before, requests) = (recorded(), registry.received().len());
    assert!(before[0].contains("two@npm"));

    let run = "yarn install >&2 && yarn node -p \"require('one')\"";
    assert_eq!(world.in_box(run).ok(), "one\n");
    assert_eq!(recorded(), before);
    assert_eq!(registry.received().len(), requests, "the cache was cold");
    assert_secret_is_not_in_box(&world);

    world.in_box("yarn cache clean --all && yarn install").ok();
    assert!(registry.received().len() > requests);
    assert_eq!(world.host("yarn node -p \"require('one')\""), "one\n");
}

#[test]
#[ignore = "needs npm; run make test-full"]
fn npm_obeys_the_users_node_options_and_variables() {
    let mut world = world_with(&[]);
    world.write("../.npmrc", "node-options=--title=from-npmrc\nupdate-notifier=false\n");
    world.set("npm_config_tag", "from-variable");
    let script = "node -p 'process.title + process.env.npm_config_tag'";
    world.write("package.json", &json!({ "scripts": { "show": script } }).to_string());
    assert_eq!(world.host("npm run -s show"), "from-npmrcfrom-variable\n");
    assert_eq!(world.in_box("npm run -s show").ok(), "from-npmrcfrom-variable\n");
}

/// A project whose venv uses a Python in `prefix`, which is not on PATH.
fn make_venv(world: &World, prefix: &str) {
    world.write(
        "pyproject.toml",
        "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.8'\n",
    );
    world.host(&format!(
        "python=$(realpath /usr/bin/python3); mkdir -p {prefix}/{{bin,lib}}
         cp $python {prefix}/bin/python3; ln -s /usr/lib/${{python##*/}} {prefix}/lib/
         uv venv --clear --python {prefix}/bin/python3 && uv sync && touch .venv/made-on-the-host"
    ));
}

fn world_with_uv() -> World {
    let mut world = world_with(&[installed("managers/bin/uv")]);
    world.set("UV_PYTHON_DOWNLOADS", "never");
    world
}

const SHOW_PYTHON: &str = "uv run python -c 'import sys; print(sys.base_prefix)'";

#[test]
#[ignore = "needs uv; run make test-full"]
fn uv_runs_a_venv_whose_python_is_not_on_path() {
    let world = world_with_uv();
    // The first is there before any box, and the second lies among pyenv's installations.
    for prefix in ["built/python", ".pyenv/versions/3"] {
        make_venv(&world, &format!("~/{prefix}"));
        let expected = format!("{}\n", world.home.join(prefix).display());
        assert_eq!(world.host(SHOW_PYTHON), expected);
        assert_eq!(world.in_box(SHOW_PYTHON).ok(), expected);
        assert_eq!(world.in_box(SHOW_PYTHON).ok(), expected);
        assert!(world.has(".venv/made-on-the-host"));
    }
}

#[test]
#[ignore = "needs uv; run make test-full"]
fn uv_keeps_a_venv_whose_python_the_box_may_not_have() {
    let mut world = world_with_uv();
    world.in_box("true").ok();
    make_venv(&world, "~/later");
    let refusal = world.in_box(SHOW_PYTHON).fails();
    assert!(refusal.contains("later/bin` on PATH"), "{refusal}");
    assert!(world.has(".venv/made-on-the-host"));

    // A running box has looked for venvs already, and no box looks this deep.
    let mut running = Shell::in_box(&world);
    make_venv(&world, "~/latest");
    assert!(running.fails(SHOW_PYTHON).contains("Permission denied"));
    assert!(world.has(".venv/made-on-the-host"));
    world.host("mkdir -p a/b/c/d; mv .venv pyproject.toml a/b/c/d");
    let refusal = world.in_box(&format!("cd a/b/c/d; {SHOW_PYTHON}")).fails();
    assert!(refusal.contains("latest/bin` on PATH"), "{refusal}");
    assert!(world.has("a/b/c/d/.venv/made-on-the-host"));
    world.in_box("rm -r a").ok();
    make_venv(&world, "~/later");

    world.put_on_path(&world.home.join("later/bin"));
    assert_eq!(world.in_box(SHOW_PYTHON).ok(), world.host(SHOW_PYTHON));
}

#[test]
#[ignore = "needs uv; run make test-full"]
fn uv_installs_from_the_index_in_the_users_settings() {
    let world = world_with_uv();
    let index = serve(&world);
    let wheel = "tiny-1-py3-none-any.whl";
    world.write("../wheel/tiny.py", "print('tiny runs')");
    world.write(
        "../wheel/tiny-1.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
    );
    world.write("../wheel/tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
    world.write("../wheel/tiny-1.dist-info/RECORD", "");
    world.write("../served/tiny/index.html", &format!("<a href='{wheel}'>{wheel}</a>"));
    world.host(&format!("cd ~/wheel && python3 -m zipfile -c ../served/tiny/{wheel} *"));
    let url = index.url().replace("://", &format!("://user:{SECRET}@"));
    world.write("../.config/uv/uv.toml", &format!("[[index]]\nurl = '{url}'\ndefault = true\n"));
    make_venv(&world, "~/python");

    let added = world.in_box("uv add -q tiny && uv run -m tiny");
    assert_eq!((&*added.stdout, &*added.stderr), ("tiny runs\n", ""));
    assert_secret_is_not_in_box(&world);
    assert_eq!(world.host("uv run --locked -m tiny"), "tiny runs\n");
}

#[test]
#[ignore = "needs Maven and Java; run make test-full"]
fn apaches_maven_uses_the_mirror_in_the_users_settings() {
    let world = world_with(&[installed("managers/bin/mvn")]);
    let mirror = serve(&world);
    let id = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>";
    let pom = |rest: &str| format!("<project><modelVersion>4.0.0</modelVersion>{rest}</project>");
    world.write(
        "../served/test/parent/1/parent-1.pom",
        &pom(&format!("{id}<packaging>pom</packaging>")),
    );
    world.write("pom.xml", &pom(&format!("<parent>{id}</parent><artifactId>app</artifactId>")));
    let settings = format!(
        "<?xml version=\"1.0\"?>\n<settings xmlns=\"http://maven.apache.org/SETTINGS/1.0.0\">\n\
         <servers><server><id>own</id><username>user</username><password>{SECRET}</password></server></servers>\n\
         <proxies><proxy><host>127.0.0.1</host><port>9</port><nonProxyHosts>127.0.0.1</nonProxyHosts></proxy></proxies>\n\
         <mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>{}</url></mirror></mirrors>\n</settings>\n",
        mirror.url()
    );
    world.write("../.m2/settings.xml", &settings);

    let built = world.in_box("mvn -B validate").ok();
    assert!(built.contains("Downloaded from own") && !built.contains("settings"), "{built}");
    assert_secret_is_not_in_box(&world);
    // Java takes the home from the user database, and not from HOME.
    assert!(
        world.host("MAVEN_OPTS=-Duser.home=$HOME mvn -B validate").contains("Downloaded from own")
    );
}

#[test]
#[ignore = "needs Go; run make test-full"]
fn go_has_the_users_settings_and_a_warm_build_cache() {
    let world = world_with(&[installed("managers/bin/go")]);
    world.write("go.mod", "module example.invalid/app\ngo 1.21\n");
    world.write("app.go", "//go:build own\npackage app\nfunc One() int { return 1 }\n");
    world.host("go telemetry off; go env -w GOFLAGS=-tags=own GOPROXY=off GOTOOLCHAIN=local");
    let build = "go build -x . 2>&1";
    assert!(world.host(build).contains("/compile "));

    assert!(!world.in_box(&format!("go telemetry off; {build}")).ok().contains("/compile "));
    let settings = "go env GOFLAGS GOPROXY GOCACHE";
    assert_eq!(world.in_box(settings).ok(), world.host(settings));
    world.in_box("go clean -cache").ok();
    assert!(!world.host(build).contains("/compile "));
}

#[test]
#[ignore = "needs pre-commit; run make test-full"]
fn pre_commit_has_its_hooks_and_none_of_its_patches() {
    let world = world_with(&[installed("pre-commit/bin/pre-commit")]);
    // The box cannot clone this repository, so only the cache has the hook.
    let hooks = world.repository("hooks");
    world.script(hooks.join("greet"), "#!/bin/sh\necho the hook runs");
    let hook = "- { id: greet, name: greet, entry: greet, language: script, verbose: true }";
    world.write(hooks.join(".pre-commit-hooks.yaml"), hook);
    world.host_in(&hooks, "git add -A && git commit -qm hook && git tag v1");
    let config = format!("repos: [{{ repo: {}, rev: v1, hooks: [id: greet] }}]", hooks.display());
    world.write(".pre-commit-config.yaml", &config);
    world.host("git add -A && pre-commit install --install-hooks");
    world.write("../.cache/pre-commit/patch1700000000-1", SECRET);

    let committed = world.in_box("git commit -m checked 2>&1").ok();
    assert!(committed.contains("the hook runs"), "{committed}");
    assert_secret_is_not_in_box(&world);
    assert!(world.host("pre-commit run --all-files").contains("the hook runs"));
}

#[test]
#[ignore = "needs Playwright; run make test-full"]
fn playwright_finds_its_browsers_and_no_profile() {
    let world = world_with(&[tools::program("playwright-core")]);
    let package = tools::modules().join("playwright-core");
    let find = format!("node -p \"require('{}').chromium.executablePath()\"", package.display());
    let browser = world.host(&find);
    world.script(Path::new(browser.trim()), "#!/bin/sh\necho the browser runs");
    world.write("../.cache/ms-playwright/mcp-chrome-profile/Cookies", SECRET);

    assert_eq!(world.in_box(&format!("{find}; $({find})")).ok(), browser + "the browser runs\n");
    assert_secret_is_not_in_box(&world);
}
