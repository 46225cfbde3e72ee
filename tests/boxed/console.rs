//! `boxgate run` and `boxgate shell` ask on the terminal while their command runs.

use crate::support::{QUERY, Server, Terminal, World};

const QUESTION: &str = "[a]lways";
const FETCH: &str = "curl -s http://new.example/";

/// The server stands for the whole network.
fn behind_proxy() -> (World, Server) {
    let (mut world, proxy) = (World::new(), Server::saying("from outside\n"));
    world.set("HTTP_PROXY", proxy.url());
    (world, proxy)
}

#[test]
fn each_answer_holds_as_long_as_it_says() {
    let (world, proxy) = behind_proxy();
    let twice = format!("{FETCH}; {FETCH}");
    assert!(world.in_box(&twice).stdout.contains("cannot ask here"));
    for (typed, fetched) in [("\r", 0), ("y\r", 2), ("a\r", 2)] {
        let shown = Terminal::start(&world, &["run", &twice], None).after(QUESTION, typed).finish();
        assert!(shown.contains("connect to `new.example:80`?"), "{shown}");
        assert_eq!(shown.matches(QUESTION).count(), 1);
        assert_eq!(shown.matches("from outside").count(), fetched, "{shown}");
    }
    assert_eq!(world.in_box(FETCH).ok(), "from outside\n");
    assert_eq!((proxy.received().len(), world.grants().len()), (5, 1));
}

#[test]
fn a_shell_gets_every_key_but_the_answer() {
    let (world, _proxy) = behind_proxy();
    let mut terminal = Terminal::start(&world, &["shell"], None);
    terminal.after("(box)", &format!("{FETCH}; head -n 2 >typed; exit\nahead\n"));
    terminal.after(QUESTION, "y\r").after("from outside", "later\r").finish();
    assert_eq!(world.read("typed"), "ahead\nlater\n");
}

#[test]
fn piped_input_reaches_the_command_and_answers_nothing() {
    let (world, proxy) = behind_proxy();
    let line = format!("{FETCH}; cat >piped");
    Terminal::start(&world, &["run", &line], Some("a\ny\n")).after(QUESTION, "n\r").finish();
    assert_eq!((world.read("piped").as_str(), proxy.received().len()), ("a\ny\n", 0));
}

#[test]
fn the_box_can_neither_answer_nor_write_over_the_question() {
    let (world, proxy) = behind_proxy();
    let ask_terminal = "printf 'a\\n\\033[21t' >/dev/tty";
    let meanwhile = format!(
        "until [ -e asked ]; do sleep 0.05; done; {ask_terminal}; echo covered; touch tried"
    );
    let line = format!("{ask_terminal}; ({meanwhile}) & {FETCH}; wait");
    let mut terminal = Terminal::start(&world, &["run", &line], None);
    terminal.after(QUESTION, "");
    world.write("asked", "");
    crate::support::eventually("the box has tried", || world.has("tried").then_some(()));
    // This is a reply that comes late.
    terminal.after("", QUERY.1).after("no answer", "n\r");
    let shown = terminal.finish();
    assert!(shown.find("covered") > shown.find("no answer"), "{shown:?}");
    assert!(shown.contains("the user rejected it") && terminal.replies == 2, "{shown:?}");
    assert_eq!((proxy.received().len(), world.grants().len()), (0, 0));
}

#[test]
fn a_question_ends_with_its_command() {
    let (world, proxy) = behind_proxy();
    let line = format!("{FETCH} & until [ -e asked ]; do sleep 0.05; done; echo ended");
    let mut terminal = Terminal::start(&world, &["run", &line], None);
    terminal.after(QUESTION, "");
    world.write("asked", "");
    assert!(terminal.finish().contains("ended") && proxy.received().is_empty());
    let mode = rustix::termios::tcgetattr(&terminal.end).unwrap();
    assert!(mode.local_modes.contains(rustix::termios::LocalModes::ICANON));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_held_change_is_shown_without_markdown_fences() {
    let world = World::with_view("filtered");
    let mut terminal = Terminal::start(&world, &["run", "echo one >.mcp.json"], None);
    let shown = terminal.after("[y/N]", "y\r").finish();
    assert!(shown.contains("  | +one") && !shown.contains("```"), "{shown}");
    assert_eq!(world.read(".mcp.json"), "one\n");
}

#[test]
fn a_server_that_stays_up_is_offered() {
    let (world, port) = (World::new(), crate::support::free_port());
    world.write("server.pl", crate::dev_servers::SERVER);
    let mut terminal = Terminal::start(&world, &["run", &format!("perl server.pl {port}")], None);
    terminal.after(&format!("port {port} of the box"), "").after("[N]o:", "y\r");
    terminal.after(&format!("http://localhost:{port}"), "");
    assert_eq!(crate::dev_servers::ask(("127.0.0.1", port)), Some(format!("{port} got hello\n")));
    assert!(world.grants().is_empty());
}
