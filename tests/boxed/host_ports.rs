//! A port of the host that the project names answers in the box after one dialog.

use crate::support::*;

/// Succeeds if the connection is refused, as it is where nothing listens.
fn is_refused(port: u16) -> String {
    format!("(: </dev/tcp/127.0.0.1/{port}) 2>&1 | grep -q 'Connection refused'")
}

#[test]
fn a_named_port_asks_once_and_names_the_program() {
    let (world, named, other) = (World::new(), Server::saying("named\n"), Server::saying(""));
    let port = named.port;
    world.write(".env", &format!("DATABASE_URL=postgres://me:{SECRET}@localhost:{port}/app\n"));
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let line = format!("curl -s localhost:{port}; curl -s 127.0.0.1:{port}; curl -s [::1]:{port}");

    let turn = editor.prompt(&session, &line, "reject_once");
    let program = std::env::current_exe().unwrap();
    let program = program.file_name().unwrap().to_str().unwrap();
    let [title] = turn.titles()[..] else { panic!("{turn:?}") };
    let expected =
        format!("`localhost:{port}` on your machine, where `{program}` listens? Named in `.env`.");
    assert!(title.contains(&expected), "{title}");
    assert!(turn.output().contains("the user rejected it") && named.received().is_empty());

    for (answer, dialogs) in [("allow_once", 1), ("allow_always", 1), ("reject_once", 0)] {
        let turn = editor.prompt(&session, &line, answer);
        assert_eq!((turn.dialogs.len(), turn.output()), (dialogs, "named\n".repeat(3)));
    }
    let turn = editor.prompt(&session, &format!("{} && echo refused", is_refused(other.port)), "");
    assert_eq!((turn.dialogs.len(), turn.output().as_str()), (0, "refused\n"));

    world.boxgate(&["grants", "revoke", "--all"]).ok();
    assert_eq!(editor.prompt(&session, &line, "reject_once").dialogs.len(), 1);
}

#[test]
fn naming_opens_nothing_and_a_grant_opens_one_port() {
    let (world, server) = (World::new(), Server::saying("hello\n"));
    let (port, fetch) = (server.port, format!("curl -sf localhost:{}", server.port));
    world.settings("network.unlisted = 'allow'");
    let said = world.in_box(&format!("echo 'db_port = {port}' >app.toml; {fetch}")).fails();
    assert!(said.contains(&format!("boxgate grants add net.connect localhost:{port}")), "{said}");
    assert!(server.received().is_empty());

    world.host("rm app.toml");
    world.boxgate(&["grants", "add", "net.connect", &format!("127.0.0.1:{port}")]).ok();
    assert_eq!(world.in_box(&fetch).ok(), world.host(&fetch));
    for pattern in ["localhost", "localhost:29170", "10.0.0.1:5432"] {
        world.boxgate(&["grants", "add", "net.connect", pattern]).fails();
    }
    world.settings(&format!("network.deny = ['localhost:{port}']"));
    assert!(world.in_box(&fetch).fails().contains("network.deny"));
}

#[test]
fn the_box_keeps_its_own_servers_and_its_refusals() {
    let (world, database, app) = (World::new(), Server::saying("host\n"), Server::saying("host\n"));
    let (hidden, closed) = (Server::saying("host\n"), free_port());
    let (port, own) = (database.port, app.port);
    let settings =
        format!("DB_PORT={port}\nREDIS_PORT={closed}\nPORT={own}\nURL=http://localhost:{own}\n");
    world.write(".env", &settings);
    world.write("private.toml", &format!("db_port = {}", hidden.port));
    world.write(".boxgateignore", "private.toml");
    world.write(
        "own.pl",
        r#"use IO::Socket::INET;
my $own = IO::Socket::INET->new(LocalPort => $ARGV[0], Listen => 5) or die "listen: $@";
my $client = IO::Socket::INET->new("localhost:$ARGV[0]") or die "connect: $@";
print { $own->accept } "own\n";
print scalar <$client>;
"#,
    );
    let refusals = [port, closed, own, hidden.port].map(is_refused).join(" && ");
    assert_eq!(world.in_box(&format!("perl own.pl {port} && {refusals}")).ok(), "own\n");
    assert!(!world.audit().iter().any(|it| it["action"] == "net.connect"));
}

#[test]
fn a_port_that_leads_into_another_box_is_never_offered() {
    let world = World::new();
    world.settings("serve.ports = [5173]");
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    let port = crate::dev_servers::announced(&editor.prompt(&session, "true", "allow_once").text());
    world.write(".env", &format!("API=http://localhost:{port}\n"));
    world.boxgate(&["grants", "add", "net.connect", &format!("localhost:{port}")]).ok();
    world.host(&format!("! {}", is_refused(port)));
    world.in_box(&is_refused(port)).ok();
}
