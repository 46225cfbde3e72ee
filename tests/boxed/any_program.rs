//! Programs that know of no proxy resolve names and connect, each time by way of the gate.

use serde_json::Value;

use crate::support::*;

/// Prints the greeting, sends a line, closes its half, and prints the rest.
const CLIENT: &str = r#"use IO::Socket::IP;
for (@ARGV) {
  my $server = IO::Socket::IP->new($_) or die "$_: $@\n";
  print scalar <$server>;
  print $server "bye\n";
  shutdown $server, 1;
  print <$server>;
}
"#;

fn world_with(settings: &str) -> (World, Server) {
    let mut world = World::new();
    let outside = greeter(&mut world);
    world.write("client.pl", CLIENT);
    world.settings(settings);
    (world, outside)
}

#[test]
fn any_port_of_an_allowed_name_or_address_answers() {
    let targets =
        ["db.example:5432", "db.example:22", "wiki:80", "192.0.2.7:25", "[2001:db8::7]:7"];
    let (world, _outside) =
        world_with("network.allow = ['db.example', 'wiki', '192.0.2.7', '[2001:db8::7]']");
    let line = format!("env -i perl client.pl '{}'", targets.join("' '"));
    assert_eq!(world.in_box(&line).ok(), targets.map(|it| format!("{it}\nbye\n")).concat());
    let mut decided: Vec<_> = world.audit().into_iter().map(|it| it["subject"].clone()).collect();
    decided.retain(|subject| targets.iter().any(|target| subject == target));
    assert_eq!(decided.len(), targets.len());
}

#[test]
fn a_lookup_alone_sends_nothing_out() {
    let (world, outside) = world_with("");
    let line = "for name in leak.example leak.example other.example db x.invalid; do getent hosts $name || echo none; done";
    let found = world.in_box(line).ok();
    let found: Vec<_> = found.lines().filter_map(|it| it.split(' ').next()).collect();
    assert_eq!(found, ["198.18.0.1", "198.18.0.1", "198.18.0.2", "none", "none"]);
    assert!(outside.received().is_empty());
    assert!(!world.audit().iter().any(|it| it["action"] == "net.connect"));
}

#[test]
fn a_server_of_the_box_and_a_remote_one_share_a_port() {
    let (world, _outside) = world_with("network.allow = ['db.example']");
    world.write(
        "both.pl",
        r#"use IO::Socket::INET;
my $before = IO::Socket::INET->new("db.example:5432") or die "before: $@";
my $own = IO::Socket::INET->new(LocalPort => 5432, Listen => 5) or die "listen: $@";
my $after = IO::Socket::INET->new("db.example:5432") or die "after: $@";
my $local = IO::Socket::INET->new("localhost:5432") or die "local: $@";
print { $own->accept } "own\n";
print scalar <$_> for $before, $after, $local;
"#,
    );
    assert_eq!(world.in_box("perl both.pl").ok(), "db.example:5432\ndb.example:5432\nown\n");
}

#[test]
fn a_refusal_and_a_failure_say_why() {
    let (world, outside) = world_with("network.allow = ['missing.example']");
    let curl = "curl -sS --noproxy '*'";
    let ran = world.in_box(&format!("{curl} -w '%{{http_code}}' http://new.example:8080/"));
    let (body, status) = ran.stdout.rsplit_once('\n').unwrap();
    let denial: Value = serde_json::from_str(body).unwrap();
    assert_eq!((status, &denial["subject"]), ("403", &"new.example:8080".into()));
    let said = world.in_box(&format!("{curl} -k https://new.example/")).fails();
    assert!(said.contains("access denied") && said.contains("network.allow"), "{said}");

    let read = |host| format!("read -r </dev/tcp/{host}/22");
    let hint = |host| world.boxgate(&["run", "--json", &read(host)]).json()["hint"].to_string();
    assert!(hint("new.example").contains("refused `new.example:22`"));
    assert!(outside.received().is_empty());
    assert!(hint("missing.example").contains("503"));
}

#[test]
fn an_unlisted_name_waits_for_its_dialog() {
    let (world, _outside) = world_with("");
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let turn = editor.prompt(&session, "perl client.pl db.example:3306", "allow_always");
    assert!(turn.titles().len() == 1 && turn.titles()[0].contains("`db.example:3306`"), "{turn:?}");
    assert_eq!(turn.output(), "db.example:3306\nbye\n");
    assert_eq!(world.grants()[0]["pattern"], "db.example:3306");
}

#[test]
fn a_long_stream_and_many_connections_arrive_whole() {
    let (world, _outside) = world_with("network.allow = ['*.example']");
    world.write(
        "many.pl",
        r#"use IO::Socket::INET;
my @all = map { IO::Socket::INET->new("n$_.example:$_") or die $@ } 1..100;
readline($all[$_ - 1]) eq "n$_.example:$_\n" or die "mixed up: $_" for 1..100;
my $long = pack "N*", 1..2_000_000;
print { $all[0] } $long;
shutdown $all[0], 1;
undef $/;
print readline($all[0]) eq $long ? "whole" : "broken";
"#,
    );
    assert_eq!(world.in_box("perl many.pl").ok(), "whole");
}
