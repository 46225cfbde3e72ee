//! A server in the box answers on the host's loopback, by `serve.ports` or after an offer.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::{Editor, World, eventually, free_port};

/// Perl is in every box that has git.
pub const SERVER: &str = r#"use IO::Socket::INET;
$SIG{PIPE} = "IGNORE";
my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 5, ReuseAddr => 1) or die;
while (my $client = $server->accept) { print $client "$ARGV[0] got " . <$client>; close $client }
"#;

pub fn announced(text: &str) -> u16 {
    let (_, rest) = text.split_once("Port 5173 of the box is at http://localhost:").expect(text);
    rest[..5].parse().unwrap()
}

pub fn ask(address: (&str, u16)) -> Option<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    stream.write_all(b"hello\n").ok()?;
    stream.read_to_string(&mut answer).ok()?;
    Some(answer).filter(|answer| !answer.is_empty())
}

#[test]
fn a_listed_port_answers_on_the_hosts_loopback_at_a_stable_port() {
    let world = World::new();
    world.write("server.pl", SERVER);
    world.settings("serve.ports = [5173]");
    let start = "for port in 5173 5174; do perl server.pl $port >/dev/null 2>&1 & done";
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let port = announced(&editor.prompt(&session, start, "allow_once").text());
    let answer = eventually("the server answers", || ask(("127.0.0.1", port)));
    assert_eq!(answer, "5173 got hello\n");
    assert_eq!(ask(("127.0.0.2", port)), None, "it listens on more than one address");
    assert!(
        world.audit().iter().any(|it| it["action"] == "net.serve" && it["rule"] == "serve.ports")
    );

    // The new box starts while the old one still runs.
    editor.set_policy(&session, "plan");
    assert_eq!(announced(&editor.prompt(&session, "/box", "allow_once").text()), port);
    editor.close();
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    assert_eq!(announced(&world.in_box("true").stderr), port);
}

#[test]
fn a_second_editor_is_told_of_another_port() {
    let world = World::new();
    world.settings("serve.ports = [5173]");
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let first = announced(&editor.prompt(&session, "true", "allow_once").text());
    assert_ne!(announced(&world.in_box("true").stderr), first);
}

#[test]
fn a_port_needs_trust_and_the_capability() {
    let world = World::new();
    world.write(".boxgate/project.toml", "serve.ports = [5173]");
    assert!(!world.in_box("true").stderr.contains("localhost"));
    assert!(world.boxgate(&["trust", "--yes"]).ok().contains("publish the box's port 5173"));
    announced(&world.in_box("true").stderr);
    world.settings("capabilities.allow = ['shell']");
    let stderr = world.in_box("true").stderr;
    assert!(stderr.contains("not published: `net.serve`"), "{stderr}");
}

/// Starts the server in the background, and waits until it listens.
fn start(port: u16) -> String {
    format!(
        "perl server.pl {port} >/dev/null 2>&1 & echo $! >/tmp/{port}; until echo 2>/dev/null >/dev/tcp/127.0.0.1/{port}; do sleep 0.02; done"
    )
}

fn is_closed(port: u16) -> Option<()> {
    TcpStream::connect(("127.0.0.1", port)).is_err().then_some(())
}

#[test]
fn a_server_that_outlives_its_turn_is_offered_and_published_at_its_own_port() {
    let (world, port, of_test) = (World::new(), free_port(), free_port());
    world.write("server.pl", SERVER);
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let line = [start(of_test), "kill $!; wait".into(), start(40000), start(port)].join("; ");
    let turn = editor.prompt(&session, &line, "reject_once");
    let (text, command) = (turn.text(), format!("/box-grants publish {port}"));
    assert!(turn.dialogs.is_empty() && text.contains(&format!("`{command}`")), "{turn:?}");
    assert!(text.contains("`perl` listens") && text.matches("listens").count() == 1, "{text}");
    assert!(!editor.prompt(&session, "true", "").text().contains("listens"));
    assert!(is_closed(port).is_some());

    let url = format!("http://localhost:{port}");
    assert!(editor.prompt(&session, &command, "").text().contains(&url));
    assert_eq!(ask(("127.0.0.1", port)), Some(format!("{port} got hello\n")));
    assert!(editor.prompt(&session, "/box", "").text().contains(&url));

    editor.prompt(&session, &format!("kill $(cat /tmp/{port})"), "");
    eventually("the host has its port back", || is_closed(port));
    editor.prompt(&session, &start(port), "");
    eventually("the new server answers", || ask(("127.0.0.1", port)));
    world.boxgate(&["grants", "revoke", "--all"]).ok();
    eventually("the port closes", || is_closed(port));
}

#[test]
fn a_granted_server_gets_another_port_if_the_host_uses_its_own() {
    let (world, port) = (World::new(), free_port());
    let _taken = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    world.write("server.pl", SERVER);
    world.boxgate(&["grants", "add", "net.serve", &port.to_string()]).ok();
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let text = editor.prompt(&session, &start(port), "").text();
    let (_, rest) = text.split_once("http://localhost:").expect(&text);
    assert_eq!(ask(("127.0.0.1", rest[..5].parse().unwrap())), Some(format!("{port} got hello\n")));
}

#[test]
fn a_dev_server_and_a_shell_in_a_fork_have_the_forks_files() {
    let (world, port) = (World::new(), free_port());
    world.write("server.pl", SERVER);
    let (mut editor, session) =
        Editor::in_session(&world, &["shell", "--policy", "auto", "--fork", "f"]);
    editor.prompt(&session, &format!("sed -i 's/ got / forked /' server.pl; {}", start(port)), "");
    editor.prompt(&session, &format!("/box-grants publish {port}"), "");
    assert_eq!(ask(("127.0.0.1", port)), Some(format!("{port} forked hello\n")));
    let look = |flags| {
        format!(
            "echo 'grep -c forked server.pl; exit 0' | {} shell {flags} 2>/dev/null",
            World::binary().display()
        )
    };
    assert_eq!([world.host(&look("--fork f")), world.host(&look(""))], ["1\n", "0\n"]);
}
