//! npm in the box, against a real Verdaccio that serves nothing without a token.

use std::net::TcpStream;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::*;
use crate::tools;

/// On loopback, but npm takes its proxy there, as to any other host.
const ELSEWHERE: &str = "127.0.0.2";
const INSTALL: &str = "npm install --no-audit --fetch-retries 0 @acme/gadget";

/// Has the package `@acme/gadget`, and the world's user is signed in to it through a variable.
struct Verdaccio {
    process: Child,
    url: String,
    authority: String,
    token: String,
}

impl Verdaccio {
    fn start(world: &mut World, scheme: &str, host: &str) -> Self {
        let address = host.replace("localhost", "127.0.0.1");
        let port = crate::support::free_port();
        let url = format!("{scheme}://{host}:{port}");
        let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        let key = world.write("../npm/key", &pem("PRIVATE KEY", &made.signing_key.serialize_der()));
        let cert = world.write("../npm/cert", &pem("CERTIFICATE", made.cert.der()));
        world.set("NODE_EXTRA_CA_CERTS", &cert);
        let settings = json!({
            "storage": "./storage",
            "auth": { "htpasswd": { "file": "./users" } },
            "packages": { "**": { "access": "$authenticated", "publish": "$authenticated" } },
            "https": { "key": key, "cert": cert, "ca": cert },
            "listen": format!("{scheme}://{address}:{port}"),
        });
        let settings = world.write("../npm/config.yaml", &settings.to_string());
        let mut command = world.command(tools::program("verdaccio"));
        let process = command
            .env("NODE_NO_WARNINGS", "1")
            .arg("--config")
            .arg(settings)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut registry = Self {
            process,
            url: url.clone(),
            authority: format!("{host}:{port}"),
            token: String::new(),
        };
        eventually("Verdaccio listens", || TcpStream::connect((&*address, port)).ok());

        let user = json!({ "name": "me", "password": "made-up-password" });
        let signed_in = world.host(&format!(
            "curl -sS --cacert ~/npm/cert -X PUT --json '{user}' {url}/-/user/org.couchdb.user:me"
        ));
        let signed_in: Value = serde_json::from_str(&signed_in).unwrap();
        registry.token = signed_in["token"].as_str().unwrap().to_owned();
        world.set("ACME_TOKEN", &registry.token);
        let npmrc = format!(
            "\u{feff}registry={url}/\r\n//{host}:{port}/:_authToken=${{ACME_TOKEN}}\r\nupdate-notifier=false\r\n"
        );
        world.write("../.npmrc", &npmrc);
        world.write("../gadget/package.json", r#"{"name":"@acme/gadget","version":"1.0.0"}"#);
        world.write("../gadget/index.js", "console.log('the gadget runs')");
        // The box starts from the host's cache, which must not have the package.
        world.host("cd ~/gadget && npm publish --cafile ~/npm/cert --cache ~/npm/cache");
        world.write("package.json", r#"{"name":"@acme/app","version":"1.0.0"}"#);
        registry
    }

    fn allow(&self, world: &World, others: &str) {
        world.settings(&format!("network.allow = ['{}', {others}]", self.authority));
    }
}

impl Drop for Verdaccio {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn installs_with_the_token_on_the_host(scheme: &str, host: &str) {
    let mut world = tools::world();
    let registry = Verdaccio::start(&mut world, scheme, host);
    let refused = world.in_box(INSTALL).fails();
    assert!(refused.contains("network.allow"), "the gate comes first: {refused}");

    registry.allow(&world, "");
    let output = world.in_box(&format!("{INSTALL} && node -r @acme/gadget -e ''")).ok();
    assert!(output.contains("the gadget runs"), "{output}");
    let lock: Value = serde_json::from_str(&world.read("package-lock.json")).unwrap();
    let resolved = format!("{}/@acme/gadget/-/gadget-1.0.0.tgz", registry.url);
    assert_eq!(lock["packages"]["node_modules/@acme/gadget"]["resolved"], resolved);
    world.in_box("npm ci --no-audit --cache /tmp/empty && node -r @acme/gadget -e ''").ok();

    let seen = world.in_box("env; npm config ls -l; cat /etc/npmrc; grep -Rah '' ~ || true").ok();
    assert!(seen.contains(&registry.url) && !seen.contains(&registry.token));

    // Without some token, npm would not even try.
    let own_token = format!("--//{}/:_authToken=made-up", registry.authority);
    let refused = world.in_box(&format!("npm publish {own_token}")).fails();
    assert!(refused.contains("E401"), "{refused}");
    assert_ne!(world.in_box(&format!("npm whoami {own_token}")).stdout, "me\n");
    assert_eq!(world.host("npm whoami --cafile ~/npm/cert"), "me\n");
}

#[test]
#[ignore = "needs Verdaccio and npm; run make test-full"]
fn a_private_package_installs_over_http() {
    installs_with_the_token_on_the_host("http", ELSEWHERE);
}

#[test]
#[ignore = "needs Verdaccio and npm; run make test-full"]
fn a_private_package_installs_from_localhost() {
    installs_with_the_token_on_the_host("http", "localhost");
}

#[test]
#[ignore = "needs Verdaccio and npm; run make test-full"]
fn a_private_package_installs_over_https() {
    installs_with_the_token_on_the_host("https", ELSEWHERE);
}

#[test]
#[ignore = "needs Verdaccio, npm and pnpm; run make test-full"]
fn an_npmrc_with_cr_line_ends_keeps_its_token_for_npm_and_pnpm() {
    let mut world = crate::package_managers::world_with(&[tools::program("pnpm")]);
    let registry = Verdaccio::start(&mut world, "https", ELSEWHERE);
    registry.allow(&world, "");
    let npmrc = world.read("../.npmrc").replace("\r\n", "\r") + "cafile=~/npm/cert\r";
    world.write("../.npmrc", &npmrc.replace('~', world.home.to_str().unwrap()));

    world.in_box(&format!("{INSTALL} && node -r @acme/gadget -e ''")).ok();
    world.host("rm -r node_modules package-lock.json");
    world.in_box("pnpm install --fetch-retries 0 && node -r @acme/gadget -e ''").ok();
    assert_eq!(world.host("npm whoami"), "me\n");
}

#[test]
#[ignore = "needs Verdaccio and npm; run make test-full"]
fn a_projects_npmrc_sends_no_token_and_no_variable_elsewhere() {
    let mut world = tools::world();
    let registry = Verdaccio::start(&mut world, "http", "localhost");
    let other = Server::new(|_| (404, "application/json", "{}".into()));
    registry.allow(&world, &format!("'localhost:{}'", other.port));
    let place = format!("//localhost:{}/", other.port);
    let npmrc = format!("@other:registry=http:{place}\n{place}:_authToken=${{ACME_TOKEN}}\n");
    world.write(".npmrc", &npmrc);

    world.in_box(INSTALL).ok();
    world.in_box("npm install @other/thing").fails();
    let received = other.received();
    assert!(!received.is_empty());
    assert!(received.iter().all(|request| !request.headers.contains_key("authorization")));
}
