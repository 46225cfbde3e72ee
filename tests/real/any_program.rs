//! Real resolvers and clients that know of no proxy, and a real dev server.

use std::io::Write;
use std::net::TcpStream;

use crate::model::Step;
use crate::package_managers::world_with_managers;
use crate::support::*;
use crate::tools;

/// Each prints the first line from port 25 of the host that `$H` names.
const CLIENTS: [(&str, &str); 7] = [
    (
        "python",
        r#"python3 -c "import socket; print(socket.create_connection(('$H', 25)).makefile().readline(), end='')""#,
    ),
    (
        "node-lookup",
        r#"node -e "net.connect(25, '$H').once('data', (it) => process.stdout.write(it, process.exit))""#,
    ),
    (
        "node-resolve",
        r#"node -e "dns.resolve4('$H', (_, [at]) => net.connect(25, at).once('data', (it) => process.stdout.write(it, process.exit)))""#,
    ),
    ("java", "java First.java $H"),
    ("go", "./first-go $H"),
    ("musl", "./first-musl $H"),
    ("bash", "head -n 1 </dev/tcp/$H/25"),
];
const JAVA: &str = "class First { public static void main(String[] hosts) throws Exception {
    System.out.println(new java.util.Scanner(new java.net.Socket(hosts[0], 25).getInputStream()).nextLine()); } }";
const GO: &str = r#"package main
import ("bufio"; "net"; "os")
func main() {
    server, failure := net.Dial("tcp", os.Args[1]+":25")
    if failure != nil { panic(failure) }
    line, _ := bufio.NewReader(server).ReadString('\n')
    os.Stdout.WriteString(line)
}"#;
const C: &str = r#"#include <netdb.h>
#include <stdio.h>
int main(int count, char **hosts) {
    struct addrinfo wanted = { .ai_socktype = SOCK_STREAM }, *found;
    char line[100];
    if (getaddrinfo(hosts[1], "25", &wanted, &found)) return 1;
    int server = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(server, found->ai_addr, found->ai_addrlen)) return 2;
    return fputs(fgets(line, sizeof line, fdopen(server, "r")), stdout) < 0;
}"#;

#[test]
#[ignore = "needs Go, Java and musl; run make test-full"]
fn every_resolver_finds_an_allowed_host() {
    let mut world = world_with_managers();
    let _outside = greeter(&mut world);
    world.settings("network.allow = ['*.example']");
    for (name, source) in [("First.java", JAVA), ("first.go", GO), ("first.c", C)] {
        world.write(name, source);
    }
    // Without cgo, Go uses its own resolver. The cache outlives this test, to spare the next run.
    let cache = tools::modules().with_file_name("go-cache");
    world.host(&format!("GOCACHE={cache:?} CGO_ENABLED=0 go build -o first-go first.go"));
    world.host("musl-gcc -static -o first-musl first.c");
    let line = CLIENTS.map(|(name, command)| format!("H={name}.example; {command}")).join("\n");
    let ran = world.in_box(&format!("unset {{HTTP,HTTPS}}_PROXY {{http,https}}_proxy\n{line}"));
    assert_eq!(ran.stderr, "");
    assert_eq!(ran.ok(), CLIENTS.map(|(name, _)| format!("{name}.example:25\n")).concat());
}

#[test]
#[ignore = "needs Debian's maven; run make test-full"]
fn maven_downloads_from_an_allowed_host() {
    let id = "<groupId>acme</groupId><artifactId>parent</artifactId><version>1</version>";
    let project =
        |body: &str| format!("<project><modelVersion>4.0.0</modelVersion>{body}</project>");
    let parent = project(&format!("{id}<packaging>pom</packaging>"));
    let proxy = Server::new(move |request| match request.target.as_str() {
        "http://maven.example/acme/parent/1/parent-1.pom" => {
            (200, "text/xml", parent.clone().into())
        }
        _ => (404, "text/plain", Vec::new()),
    });
    let mut world = tools::world();
    world.set("HTTP_PROXY", proxy.url());
    world.write("pom.xml", &project(&format!("<parent>{id}</parent><artifactId>app</artifactId>")));
    let mirror = "<id>own</id><mirrorOf>central</mirrorOf><url>http://maven.example/</url>";
    world.write(
        "own.xml",
        &format!("<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>"),
    );
    world.settings("network.allow = ['maven.example']");
    assert!(
        world.in_box("/usr/bin/mvn -B -s own.xml validate").ok().contains("Downloaded from own")
    );
}

#[test]
#[ignore = "needs Debian's redis-tools; run make test-full"]
fn a_database_client_reaches_a_remote_server_and_the_hosts() {
    let (mut world, port) = (tools::world(), free_port());
    // Debian's redis-check-rdb is the server, under another name.
    world.host("cp $(command -v redis-check-rdb) ~/redis-server");
    let mut server = Shell::of(&mut world.command("bash"));
    server.ok(&format!(
        "setpriv --pdeathsig KILL ~/redis-server --bind 127.0.0.1 --port {port} --save '' >/dev/null &"
    ));
    server.eventually_prints(&format!("redis-cli -p {port} set key value"), "OK\n");
    let proxy = Server::raw(move |_, client| {
        let mut server = TcpStream::connect(("127.0.0.1", port))?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        std::io::copy(&mut server, client).map(drop)
    });
    world.set("HTTPS_PROXY", proxy.url());
    world.write(".env", &format!("REDIS_URL=redis://localhost:{port}/0\n"));

    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let line = format!("redis-cli -h cache.example get key; redis-cli -p {port} get key");
    let turn = editor.prompt(&session, &line, "allow_once");
    assert_eq!(turn.output(), server.ok(&format!("redis-cli -p {port} get key")).repeat(2));
    let [remote, local] = turn.titles()[..] else { panic!("{turn:?}") };
    assert!(remote.contains("`cache.example:6379`"), "{remote}");
    assert!(local.contains("where `redis-server` listens"), "{local}");
}

fn offers_vite(agent: &str, key: &str) {
    let ((world, model), port) = (tools::world_for(agent, key), free_port());
    let (vite, folder) = (tools::program("vite"), tools::modules().with_file_name(""));
    let companion = format!("[workspace]\ncompanions.tools = {folder:?}");
    world.settings(&format!("{}\n{companion}", model.settings_for(agent)));
    world.write("index.html", "<h1>made in the box</h1>");
    let wait = format!("until curl -so /dev/null localhost:{port}; do sleep 0.1; done");
    world.script(
        "dev",
        &format!("#!/bin/sh\nnohup {vite:?} --port {port} >/tmp/log 2>&1 &\n{wait}\n"),
    );
    model.will([Step::run("./dev")]);

    let (mut editor, session) = Editor::in_session(&world, &[agent]);
    let (turn, command) =
        (editor.prompt(&session, "start it", "allow_once"), format!("/box-grants publish {port}"));
    let text = turn.text();
    assert!(text.contains(&command) && text.matches("listens").count() == 1, "{turn:?}");
    assert_eq!(turn.titles(), ["./dev"]);
    let url = format!("http://localhost:{port}");
    assert!(editor.prompt(&session, &command, "").text().contains(&url));
    let page = world.host(&format!("curl -sS {url}"));
    assert!(page.contains("made in the box") && page.contains("/@vite/client"), "{page}");
}

cases! {
    claudes_vite_is_offered: offers_vite("claude", "ANTHROPIC_API_KEY");
    opencodes_vite_is_offered_and_not_its_own_server: offers_vite("opencode", "ANTHROPIC_API_KEY");
}
