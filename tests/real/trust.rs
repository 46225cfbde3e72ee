//! Real TLS clients trust the box's authority, and still trust what they trust outside.

use std::collections::BTreeSet;

use crate::package_managers::world_with_managers;
use crate::support::{Company, Ran, Server, World};

/// Each client's name, and a command that makes it ask for `$URL`.
const CLIENTS: [(&str, &str); 12] = [
    ("curl", "curl -sS $URL"),
    ("curl-with-no-variables", "env -i curl -sS $URL"),
    ("wget", "wget -qO- $URL"),
    ("git", "git ls-remote $URL"),
    ("node", "node -e 'fetch(process.env.URL)'"),
    ("python", "python3 -c \"import urllib.request as it; it.urlopen('$URL')\""),
    ("pip", "python3 -m pip index versions --retries 0 --index-url $URL any"),
    ("uv", "echo any | uv pip compile --no-cache --index-url $URL -"),
    ("ruby", "ruby -r net/http -e 'Net::HTTP.get(URI(ENV[\"URL\"]))'"),
    ("go", "GOPROXY=$URL GOFLAGS=-mod=mod go list -m example.invalid/any@latest"),
    ("cargo", "CARGO_NET_RETRY=0 cargo info --index sparse+$URL/ any"),
    ("java", "java Fetch.java $URL"),
];
const FETCH: &str = "class Fetch { public static void main(String[] urls) throws Exception {
    System.out.write(java.net.URI.create(urls[0]).toURL().openStream().readAllBytes());
    System.out.flush(); } }";

/// One server behind two ports with the company's certificate.
struct Site {
    server: Server,
    company: Company,
    /// boxgate ends the TLS of this one.
    read: u16,
    tunnelled: u16,
}

impl Site {
    fn new(world: &mut World) -> Self {
        let (server, company) = (Server::saying("served\n"), Company::new(world));
        let [read, tunnelled] = [(); 2].map(|()| company.front("127.0.0.1", server.port));
        let allow = format!("'GET localhost:{read}/**', 'localhost:{tunnelled}'");
        world.settings(&format!("network.allow = [{allow}]"));
        // boxgate itself goes by this too.
        world.set("NODE_EXTRA_CA_CERTS", &company.file);
        world.write("Fetch.java", FETCH);
        Self { server, company, read, tunnelled }
    }

    /// Those of the clients whose request has arrived.
    #[track_caller]
    fn assert_reached(&self, run: impl Fn(&str) -> Ran, port: u16, clients: &[&str], by: &[&str]) {
        let before = self.server.received().len();
        let chosen = CLIENTS.iter().filter(|(name, _)| clients.contains(name));
        let line = |(name, command): &(&str, &str)| {
            format!("export URL=https://localhost:{port}/{name}; {command}\n")
        };
        let ran = run(&chosen.map(line).collect::<String>());
        let received = self.server.received().split_off(before);
        let names = received.iter().filter_map(|request| request.target.split('/').nth(1));
        assert_eq!(BTreeSet::from_iter(names), by.iter().copied().collect(), "{ran:#?}");
    }
}

fn outside(world: &World, line: &str) -> Ran {
    Ran::of(world.command("bash").args(["-c", line]))
}

#[test]
#[ignore = "needs Go, uv, Java and Ruby; run make test-full"]
fn every_client_trusts_the_boxs_authority() {
    let mut world = world_with_managers();
    let site = Site::new(&mut world);
    let all = CLIENTS.map(|(name, _)| name);
    site.assert_reached(|line| world.in_box(line), site.read, &all, &all);

    let count = "grep -c 'BEGIN CERT' ${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}
        keytool -list -cacerts -storepass changeit | grep -c trustedCertEntry";
    let numbers = |text: String| text.lines().map(|it| it.parse().unwrap()).collect::<Vec<u32>>();
    let one_more: Vec<_> = numbers(world.host(count)).iter().map(|count| count + 1).collect();
    assert_eq!(numbers(world.in_box(count).ok()), one_more);
    assert_eq!(world.in_box("java -version").stderr, outside(&world, "java -version").stderr);
}

#[test]
#[ignore = "needs Go, uv and Ruby; run make test-full"]
fn a_client_trusts_the_users_own_authority_where_it_does_outside() {
    let mut world = world_with_managers();
    let site = Site::new(&mut world);
    let file = site.company.file.display();
    let check = |world: &World, clients: &[&str], trusting: &[&str]| {
        site.assert_reached(|line| outside(world, line), site.tunnelled, clients, trusting);
        site.assert_reached(|line| world.in_box(line), site.tunnelled, clients, trusting);
        site.assert_reached(|line| world.in_box(line), site.read, clients, clients);
    };
    check(&world, &["curl", "git", "node", "cargo"], &["node"]);

    // boxgate now knows the company's authority only from the tools' settings.
    world.env.remove("NODE_EXTRA_CA_CERTS");
    world.write("../.config/pip/pip.conf", &format!("[global]\ncert = {file}\n"));
    world.write("../.cargo/config.toml", &format!("http.cainfo = '{file}'\n"));
    world.host(&format!("git config --global http.sslCAInfo {file}"));
    check(&world, &["curl", "git", "pip", "cargo"], &["git", "pip", "cargo"]);

    world.set("SSL_CERT_FILE", &site.company.file);
    let obeying = ["curl", "python", "uv", "ruby", "go"];
    check(&world, &obeying, &obeying);
}

/// Since version 18, a JDK keeps its authorities in this format.
#[test]
#[ignore = "needs Java; run make test-full"]
fn a_jdk_with_a_pkcs12_store_keeps_its_authorities_and_their_names() {
    let mut world = World::new();
    let site = Site::new(&mut world);
    world.host(&format!(
        "home=$(dirname $(dirname $(realpath /usr/bin/java))); mkdir -p ~/jdk/{{bin,lib/security}}
         cp $home/bin/java ~/jdk/bin
         keytool -J-Dkeystore.pkcs12.{{certProtection,mac}}Algorithm=NONE -importcert -noprompt \
           -storetype pkcs12 -keystore ~/jdk/lib/security/cacerts -alias 'own [jdk]' -file {}",
        site.company.file.display()
    ));
    world.put_on_path(&world.home.join("jdk/bin"));
    let store =
        format!("-Djavax.net.ssl.trustStore={}/jdk/lib/security/cacerts", world.home.display());
    for port in [site.read, site.tunnelled] {
        let fetch = format!("/usr/bin/java {store} Fetch.java https://localhost:{port}/");
        assert_eq!(world.in_box(&fetch).ok(), "served\n");
    }
    let list = format!(
        "keytool -list -storepass changeit -keystore {}/jdk/lib/security/cacerts",
        world.home.display()
    );
    assert!(world.in_box(&list).ok().contains("own [jdk], "));
}
