//! Each package manager downloads from a private registry in the box as it does outside, with a
//! credential that the box never has and that can do nothing else.

use crate::package_managers::{world_with, world_with_managers};
use crate::packages::{Packages, RUNS};
use crate::support::{Editor, Internet, SECRET, World};
use crate::tools;

const UV_RUN: &str = "uv run -q --no-cache --python /usr/bin/python3 -m gadget";
const MAVEN: &str =
    "mvn -B -q validate >&2 && ls ~/.m2/repository/test/acme/gadget/1/*.pom | wc -l";

fn pom(repositories: &str) -> String {
    format!(
        "<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId>{repositories}
         <parent><groupId>test.acme</groupId><artifactId>gadget</artifactId><version>1</version></parent></project>"
    )
}

fn maven_settings(password: &str, mirrors: &str) -> String {
    let server = format!("<id>acme</id><username>bot</username><password>{password}</password>");
    format!("<settings><servers><server>{server}</server></servers>{mirrors}</settings>")
}

/// The box comes first, since it would find the package in the host's cache.
#[track_caller]
fn assert_as_outside(world: &World, line: &str, lock_file: &str) {
    assert_eq!(world.in_box(line).ok(), RUNS);
    let locked = world.read(lock_file);
    assert!(locked.contains("gadget"), "{locked}");
    assert_eq!(world.host(&format!("rm -rf {lock_file} .venv node_modules; {line}")), RUNS);
    assert_eq!(world.read(lock_file), locked);
}

#[test]
#[ignore = "needs Gitea, uv, Go and Maven; run make test-full"]
fn the_users_own_settings_serve_downloads_and_nothing_else() {
    let mut world = world_with_managers();
    let packages = Packages::start(&mut world);
    let token = &packages.token;

    packages.publish_python();
    let index = packages.url_with_password("pypi");
    world.write("../.config/pip/pip.conf", &format!("[global]\r\nindex-url = {index}/simple\r\n"));
    let pip = "python3 -m pip -q --no-input install --no-cache-dir -t .venv gadget &&
        python3 -m pip freeze --path .venv >frozen && python3 .venv/gadget.py && rm -r .venv";
    assert_as_outside(&world, pip, "frozen");

    let index = format!("[[index]]\nname = 'acme'\nurl = '{}/simple'\n", packages.url("pypi"));
    world.write(
        "../.config/uv/uv.toml",
        &format!("{index}default = true\nauthenticate = 'always'\n"),
    );
    world.set("UV_INDEX_ACME_USERNAME", "bot");
    world.set("UV_INDEX_ACME_PASSWORD", token);
    world.write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3'\ndependencies = ['gadget']");
    assert_as_outside(&world, UV_RUN, "uv.lock");
    // With a lock file, uv asks for the file without a look at the index.
    assert_eq!(world.in_box(&format!("rm -r .venv; UV_FROZEN=1 {UV_RUN}")).ok(), RUNS);

    packages.publish_crate();
    let registry =
        format!("index = 'sparse+{}/'\ncredential-provider = 'cargo:token'", packages.url("cargo"));
    world.write("../.cargo/config.toml", &format!("[registries.acme]\n{registry}\n"));
    world.write(
        "../.cargo/credentials.toml",
        &format!("[registries.acme]\ntoken = 'Bearer {token}'\n"),
    );
    let needs = "[dependencies]\ngadget = { version = '1', registry = 'acme' }";
    world.write(
        "Cargo.toml",
        &format!("[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n{needs}"),
    );
    world.write("src/main.rs", "fn main() { gadget::run() }");
    assert_as_outside(&world, "cargo run -q", "Cargo.lock");

    packages.publish_go();
    world.write("../.netrc", &format!("machine {} login bot password {token}\n", packages.host));
    world.write("go.mod", "module example.invalid/app\ngo 1.21\n");
    world.host(&format!(
        "go telemetry off; go env -w GOPROXY={},off GOSUMDB=off GOFLAGS=-modcacherw",
        packages.url("go")
    ));
    let go = "go get acme.test/gadget@v1.0.0; go mod download acme.test/gadget; cat $(go env GOMODCACHE)/acme.test/*/says.txt";
    assert_as_outside(&world, go, "go.sum");

    packages.publish_maven();
    let mirror = format!("<id>acme</id><mirrorOf>*</mirrorOf><url>{}</url>", packages.url("maven"));
    world.write(
        "../.m2/settings.xml",
        &maven_settings(token, &format!("<mirrors><mirror>{mirror}</mirror></mirrors>")),
    );
    world.write("pom.xml", &pom(""));
    assert_eq!(world.in_box(MAVEN).ok(), "1\n");
    let java = "keytool -importcert -noprompt -keystore ~/trusted -storepass made-up -file $SSL_CERT_FILE
        export MAVEN_OPTS=\"-Duser.home=$HOME -Djavax.net.ssl.trustStore=$HOME/trusted -Djavax.net.ssl.trustStorePassword=made-up\"";
    assert_eq!(world.host(&format!("{java}; {MAVEN}")), "1\n");

    for publish in [
        "cargo publish --registry acme --no-verify --allow-dirty".into(),
        format!(
            "python3 -m pip -q download gadget -d /tmp && uv publish -u bot -p none --publish-url {} /tmp/*.whl",
            packages.url("pypi")
        ),
        format!("curl -fsS -T go.mod {}/upload", packages.url("go")),
        format!("curl -fsS -T pom.xml {}/test/acme/app/1/app-1.pom", packages.url("maven")),
        format!("curl -fsS -X DELETE {}/api/v1/crates/gadget/1.0.0/yank", packages.url("cargo")),
        format!("curl -fsS https://{}/api/v1/user", packages.host),
    ] {
        let refused = world.in_box(&publish).fails();
        assert!(refused.contains("401"), "{publish}: {refused}");
    }
    packages.assert_token_is_not_in_box(&world);
}

#[test]
#[ignore = "needs Gitea, uv, Maven and Yarn; run make test-full"]
fn an_address_that_only_the_project_names_asks_once() {
    let mut world = world_with_managers();
    world.host(&format!("ln -s {} ~/.local/bin", tools::program("yarn").display()));
    let packages = Packages::start(&mut world);
    let token = &packages.token;
    packages.publish_maven();
    packages.publish_python();
    packages.publish_crate();
    packages.publish_npm();
    world.write("../.m2/settings.xml", &maven_settings("${env.ACME_TOKEN}", ""));
    world.write("../.npmrc", "update-notifier=false\naudit=false\n");
    world.set("ACME_TOKEN", token);
    world.set("UV_INDEX_ACME_USERNAME", "bot");
    world.set("UV_INDEX_ACME_PASSWORD", token);
    world.set("CARGO_REGISTRIES_ACME_TOKEN", format!("Bearer {token}"));

    let repository =
        format!("<repository><id>acme</id><url>{}</url></repository>", packages.url("maven"));
    world.write("server/pom.xml", &pom(&format!("<repositories>{repository}</repositories>")));
    let index = format!(
        "[[tool.uv.index]]\nname = 'acme'\nurl = '{}/simple'\ndefault = true",
        packages.url("pypi")
    );
    world.write(
        "pyproject.toml",
        &format!("[project]\nname = 'app'\nversion = '1'\ndependencies = ['gadget']\n{index}"),
    );
    world.write(
        ".cargo/config.toml",
        &format!("registries.acme.index = 'sparse+{}/'", packages.url("cargo")),
    );
    let npm = packages.url("npm");
    let npmrc = |token: &str| {
        format!("@acme:registry={npm}/\n{}/:_authToken={token}\n", npm.trim_start_matches("https:"))
    };
    world.write(".npmrc", &npmrc("${ACME_TOKEN}"));
    world.write("yarn/.yarnrc.yml", &format!("enableTelemetry: false\nnpmMinimalAgeGate: 0\nnpmRegistryServer: {npm}\nnpmAlwaysAuth: true\nnpmAuthToken: ${{ACME_TOKEN}}\n"));
    for folder in [".", "yarn"] {
        world.write(format!("{folder}/package.json"), r#"{"dependencies":{"@acme/gadget":"1"}}"#);
    }
    world.write("yarn/yarn.lock", "");
    let npm_run = "npm install -s --cache $(mktemp -d) && node -r @acme/gadget -e ''";
    let yarn_run = "(cd yarn && yarn install >/dev/null && yarn node -r @acme/gadget -e '')";

    let refused = world.in_box(npm_run.replace(" -s", "").as_str()).fails();
    assert!(refused.contains("403") && refused.contains("secret.use"), "{refused}");

    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    for (line, label, kind, printed) in [
        (format!("(cd server; {MAVEN})"), "maven:acme", "maven", "1\n"),
        (UV_RUN.into(), "uv:ACME", "pypi/simple", RUNS),
        (
            "cargo info -q --registry acme gadget | sed -n 1p".into(),
            "cargo:ACME",
            "cargo",
            "gadget\n",
        ),
        (format!("{npm_run} && {yarn_run}"), "ACME_TOKEN", "npm", &RUNS.repeat(2)),
    ] {
        let turn = editor.prompt(&session, &line, "allow_always");
        let address = packages.url(kind).replace("https://", "");
        let question = format!("Let the box use `{label}` for downloads from `{address}`?");
        assert!(matches!(turn.titles()[..], [only] if only.starts_with(&question)), "{turn:?}");
        assert!(turn.output().ends_with(printed), "{}{}", turn.output(), turn.text());
    }
    // The box sends the placeholder of a token that stands in the file itself.
    world.write(".npmrc", &npmrc(token));
    world.host("rm -r yarn node_modules");
    let turn = editor.prompt(&session, npm_run, "allow_once");
    assert!(turn.dialogs.len() == 1 && turn.titles()[0].contains("use `.npmrc` for"), "{turn:?}");
    assert_eq!(turn.output(), RUNS);
    editor.close();
    assert_eq!(world.in_box(&format!("rm -r .venv; {UV_RUN}")).ok(), RUNS);
    packages.assert_token_is_not_in_box(&world);
}

#[test]
#[ignore = "needs Maven; run make test-full"]
fn maven_reaches_a_named_host_and_the_storage_behind_it_gets_no_password() {
    let mut world = world_with(&[]);
    let internet = Internet::of(
        &mut world,
        &["maven.example", "storage.example"],
        |request, client| {
            let id =
                "<groupId>test.acme</groupId><artifactId>gadget</artifactId><version>1</version>";
            let pom = format!(
                "<project><modelVersion>4.0.0</modelVersion>{id}<packaging>pom</packaging></project>"
            );
            let (status, body) =
                match (&*request.target, request.headers.contains_key("authorization")) {
                    ("/file?signature=1", _) => ("200 OK", pom),
                    (_, false) => ("401 Unauthorized", String::new()),
                    (path, true) if path.ends_with(".pom") => (
                        "302 Found\r\nlocation: https://storage.example/file?signature=1",
                        String::new(),
                    ),
                    _ => ("404 Not Found", String::new()),
                };
            write!(
                client,
                "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
        },
    );
    world.settings("network.allow = ['maven.example', 'GET storage.example/**']");
    let mirror = "<mirrors><mirror><id>acme</id><mirrorOf>*</mirrorOf><url>https://maven.example/all</url></mirror></mirrors>";
    world.write("pom.xml", &pom(""));

    world.write("../.m2/settings.xml", &maven_settings("{COQLCE6DU6GtcS5P=}", mirror));
    let refused = world.in_box(&format!("{MAVEN} || exit 1"));
    assert!(refused.code == 1 && format!("{refused:?}").contains("cannot decrypt"), "{refused:?}");
    internet.take();

    world.write("../.m2/settings.xml", &maven_settings(SECRET, mirror));
    assert_eq!(world.in_box(&MAVEN.replace("-q", "-q -U")).ok(), "1\n");
    let requests = internet.take();
    assert!(requests.iter().any(|request| request.headers["host"] == "storage.example"));
    for request in requests {
        assert_eq!(
            request.headers.contains_key("authorization"),
            request.headers["host"] == "maven.example"
        );
    }
}
