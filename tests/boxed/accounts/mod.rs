//! Logins, and how much of them a box gets.

mod brokered;
mod guarded;
mod released;
mod toy;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};
use toy::{CALL_MODEL, SAVE_STDIN, SHOW, SNOOP, Toy};

use crate::support::{Editor, Issuer, Ledger, Ran, SECRET, World, eventually, free_port};

/// The user's end, and the program's.
fn terminal() -> (fs::File, fs::File) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = pty::openpt(flags).unwrap();
    pty::unlockpt(&ours).unwrap();
    let its = pty::ioctl_tiocgptpeer(&ours, flags).unwrap();
    (ours.into(), its.into())
}

#[test]
fn one_login_serves_every_project_and_no_box_holds_it() {
    let toy = Toy::with_placeholders();
    toy.sign_in("toy", "made-up-home");
    toy.sign_in("toy@work", "made-up-work");
    let other = toy.world.repository("other");
    toy.world.boxgate_in(&other, &["prompt", "toy", &toy.use_line()]).ok();
    assert_eq!(toy.bearers(), ["made-up-home"]);
    assert_eq!(toy.token_of("toy@work"), "made-up-work");

    let snoop = format!("{SHOW}; {SNOOP} {}", toy.accounts().display());
    let (home, work) = (toy.says("toy", &snoop), toy.says("toy@work", &snoop));
    assert!(home.contains("user-home") && !home.contains("made-up"), "{home}");
    assert!(work.contains("user-work") && !work.contains("made-up"), "{work}");
    assert!(!toy.world.in_box(&snoop).stdout.contains("made-up"));
    let open = format!("find {} -type d ! -perm 700", toy.accounts().display());
    assert_eq!(toy.world.host(&open), "");
}

#[test]
fn a_box_cannot_replace_the_login_or_lead_the_host_along_a_link() {
    let toy = Toy::with_placeholders();
    let diary = toy.world.write("../private/auth.json", &json!({ "access": SECRET }).to_string());
    toy.sign_in("toy", "made-up-home");
    for line in [
        "echo other >~/.toy/auth.json".to_owned(),
        "echo other >~/new; mv ~/new ~/.toy/auth.json".into(),
        format!("ln -sf {} ~/.toy/auth.json", diary.display()),
    ] {
        toy.says("toy", &line);
        assert_eq!(toy.token_of("toy"), "made-up-home");
    }
    assert!(fs::read_to_string(&diary).unwrap().contains(SECRET));
    assert_eq!(toy.world.host(&format!("grep -rl {SECRET} ~/.local || true")), "");
}

#[test]
fn a_login_runs_on_a_terminal_without_the_project_and_a_failed_one_changes_nothing() {
    let line = "test -t 0 && echo on a terminal; ls $PROJECT; ls -d /usr; mkdir -p ~/.toy; echo x >~/.toy/auth.json; exit 3";
    let toy = Toy::with(line, "[env]\npass = ['PROJECT']");
    let (ours, its) = terminal();
    let mut login = toy.world.command(World::binary());
    login.args(["login", "toy"]).env("PROJECT", &toy.world.project);
    let failed = Ran::of(login.stdin(its.try_clone().unwrap()).stdout(its)).fails();
    drop(login);
    let mut screen = Vec::new();
    // A terminal ends with an error.
    _ = std::io::Read::read_to_end(&mut &ours, &mut screen);
    let screen = String::from_utf8_lossy(&screen);
    assert!(screen.contains("on a terminal") && screen.contains("/usr"), "{screen}");
    assert!(screen.contains("No such file") && !screen.contains("README"), "{screen}");
    assert!(failed.contains("ended with status 3"), "{failed}");
    assert_eq!(toy.status("default")["signed_in"], false);
}

#[test]
fn a_login_that_waits_for_a_loopback_callback_completes_and_lasts() {
    let busy = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let port = busy.local_addr().unwrap().port();
    // Perl is the login's server, because bash cannot listen.
    let line = format!(
        r#"mkdir ~/.toy; timeout 60 perl -MIO::Socket::INET -e '
        $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:{port}", Listen => 1) or die $!;
        system $ENV{{BROWSER}}, "https://$_" for qw(other.example.invalid/ id.example.invalid/authorize);
        print scalar readline $server->accept' >~/.toy/auth.json"#
    );
    let mut toy = Toy::with(&line, "");
    let browser = toy.world.script("../bin/xdg-open", "#!/bin/sh\necho $1 >>~/pages\n");
    toy.world.put_on_path(browser.parent().unwrap());
    let mut login = toy.world.command(World::binary());
    let mut login =
        login.args(["login", "toy"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut told = BufReader::new(login.stderr.take().unwrap()).lines().map(Result::unwrap);
    let early = told.by_ref().take_while(|line| !line.contains("/authorize"));
    let early = early.collect::<Vec<_>>().concat();
    assert!(early.contains("https://other.example.invalid/"), "{early}");
    assert!(early.contains(&format!("cannot call the login back on port {port}")), "{early}");

    drop(busy);
    let ended = eventually("the login ends", || {
        let browser = TcpStream::connect(("127.0.0.1", port));
        _ = browser.and_then(|mut browser| browser.write_all(b"made-up-called-back\n"));
        login.try_wait().unwrap()
    });
    assert!(ended.success(), "{:?}", told.collect::<Vec<_>>());
    let pages =
        || fs::read_to_string(toy.world.home.join("pages")).ok().filter(|it| !it.is_empty());
    assert_eq!(eventually("a page opens", pages), "https://id.example.invalid/authorize\n");
    assert_eq!(
        toy.world.host("cat ~/.local/share/boxgate/accounts/toy/*/login.json"),
        "made-up-called-back"
    );
    assert!(toy.says("toy", SHOW).starts_with("boxgate-placeholder-"));
}

#[test]
fn accounts_with_homes_of_their_own_share_only_their_threads() {
    let toy = Toy::with(SAVE_STDIN, "threads = '.toy/threads'");
    toy.sign_in("toy", "made-up-home");
    toy.sign_in("toy@work", "made-up-work");
    let (mut editor, session) = Editor::in_session(&toy.world, &["toy@work"]);
    toy.says("toy", "echo made-up-note >~/note; echo made-up-thread >~/.toy/threads/one");
    let seen = editor.prompt(&session, SNOOP, "reject_once").text();
    assert!(seen.contains("made-up-thread") && !seen.contains("made-up-note"), "{seen}");
}

#[test]
fn the_editors_button_leads_to_boxgates_login_and_a_running_server_follows() {
    let toy = Toy::with_placeholders();
    let mut editor = Editor::spawn(&toy.world, &["toy@work"]);
    let greeting =
        json!({ "protocolVersion": 1, "clientCapabilities": { "auth": { "terminal": true } } });
    let methods = editor.result("initialize", greeting)["authMethods"].clone();
    let ids: Vec<_> = methods.as_array().unwrap().iter().map(|method| &method["id"]).collect();
    assert_eq!(ids, ["key", "boxgate-login"]);
    let opening = json!({ "cwd": toy.world.project, "mcpServers": [] });
    assert_eq!(editor.call("session/new", opening.clone())["error"]["code"], -32000);

    let words = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap();
    let appended = words(&methods[1]["args"]);
    toy.given(
        &json!({ "access": "made-up", "user": "user-new" }),
        &["acp", "toy@work", &appended[0]],
    )
    .ok();
    let session = editor.new_session(&toy.world.project);
    assert!(editor.prompt(&session, SHOW, "reject_once").text().contains("user-new"));

    let older = &methods[1]["_meta"]["terminal-auth"];
    assert_eq!(older["command"], json!(World::binary().canonicalize().unwrap()));
    let arguments = words(&older["args"]);
    toy.given(
        &json!({ "access": "made-up", "user": "user-newer" }),
        &[&arguments[0], &arguments[1]],
    )
    .ok();
    assert!(editor.prompt(&session, SHOW, "reject_once").text().contains("user-newer"));

    editor.result("logout", json!({}));
    eventually("the login is gone", || toy.status("work").is_null().then_some(()));
}

#[test]
fn without_a_terminal_the_way_to_sign_in_is_named() {
    let toy = Toy::brokered();
    let methods = Editor::spawn(&toy.world, &["toy@work"]).initialize()["authMethods"].to_string();
    assert!(methods.contains("boxgate login toy@work") && !methods.contains("args"), "{methods}");
    let failed = toy.world.boxgate(&["prompt", "toy@work", "true"]).fails();
    assert!(failed.contains("boxgate login toy@work"), "{failed}");
}

#[test]
fn single_use_refresh_tokens_survive_two_boxes_and_a_restart() {
    let toy = Toy::brokered();
    toy.sign_in_until(1);
    let mut editors = [(); 2].map(|()| Editor::in_session(&toy.world, &["toy"]));
    let twice = format!("{CALL_MODEL} & {CALL_MODEL}; wait; {SNOOP}");
    let turns = editors.each_mut().map(|(editor, session)| editor.begin_prompt(session, &twice));
    for ((editor, _), turn) in editors.iter_mut().zip(turns) {
        let said = editor.finish(&turn, "reject_once").text();
        assert!(
            said.contains("TOY_KEY=boxgate-placeholder") && !said.contains("made-up"),
            "{said}"
        );
        editor.kill();
    }
    assert!(toy.says("toy", CALL_MODEL).contains("an answer"));
    assert_eq!(toy.bearers(), vec![format!("{}1", Issuer::ACCESS); 5]);
    assert_eq!(toy.issuer.server.received().len(), 1);
}

#[test]
fn a_refresh_is_saved_though_the_client_hangs_up_and_boxgate_exits() {
    let toy = Toy::brokered();
    toy.sign_in_until(1);
    let (mut editor, session) = Editor::in_session(&toy.world, &["toy"]);
    editor.prompt(&session, &format!("{CALL_MODEL} >/dev/null 2>&1 &"), "reject_once");
    eventually("the token is spent", || (toy.issuer.ledger().issued == 1).then_some(()));
    editor.close();
    assert!(toy.says("toy", CALL_MODEL).contains("an answer"));
    assert_eq!(toy.issuer.server.received().len(), 1);
}

#[test]
fn an_outage_keeps_the_login_and_a_refusal_ends_it() {
    let toy = Toy::brokered();
    toy.sign_in_until(1);
    toy.issuer.ledger().is_down = true;
    assert!(toy.says("toy", CALL_MODEL).contains("status 503"));
    assert_eq!(toy.status("default")["signed_in"], true);

    *toy.issuer.ledger() = Ledger { issued: 7, ..Default::default() };
    let said = toy.says("toy", &format!("{CALL_MODEL}; {CALL_MODEL}"));
    assert!(said.contains("has expired") && said.contains("boxgate login toy"), "{said}");
    assert_eq!((toy.issuer.ledger().refusals, toy.bearers().len()), (1, 0));
    assert_eq!(toy.status("default")["expired"], true);
    assert!(toy.world.boxgate(&["accounts"]).ok().contains("has expired"));
}

#[test]
fn an_environment_key_counts_for_the_default_account_alone() {
    let mut toy = Toy::brokered();
    toy.world.set("TOY_KEY", "made-up-key");
    toy.world.boxgate(&["prompt", "toy@work", CALL_MODEL]).fails();
    toy.sign_in("toy@work", "made-up-work");
    let signed_in = toy.given(&json!({ "access": "made-up-home" }), &["login", "toy"]);
    assert!(signed_in.stderr.contains("TOY_KEY is set"), "{signed_in:?}");
    for account in ["toy", "toy@default", "toy@work"] {
        toy.says(account, CALL_MODEL);
    }
    assert_eq!(toy.bearers(), ["made-up-key", "made-up-key", "made-up-work"]);
}

#[test]
fn a_box_with_a_key_neither_sees_nor_spoils_the_login() {
    let mut toy = Toy::with_placeholders();
    toy.sign_in("toy", "made-up-home");
    toy.world.set("TOY_KEY", "made-up-key");
    assert!(
        !toy.says("toy", &format!("{SNOOP}; echo $TOY_KEY >~/.toy/auth.json")).contains("made-up")
    );
    toy.says("toy", "echo $TOY_KEY >~/new; mv ~/new ~/.toy/auth.json");
    toy.world.env.remove("TOY_KEY");
    assert_eq!(toy.token_of("toy"), "made-up-home");
}

#[test]
fn the_env_file_hands_no_agent_another_ones_key() {
    let more = "[agents.claude]\nkeys = []\n[env]\nfile = '~/env'";
    let mut toy = Toy::with(&format!("env; {SAVE_STDIN}"), more);
    toy.world.set("IMPORTED", "from-host");
    toy.world.set("ANTHROPIC_AUTH_TOKEN", "made-up-imported");
    let lines = "\u{feff}TOY_KEY=made-up-early\r\nANTHROPIC_API_KEY=made-up-claudes\r\nANTHROPIC_AUTH_TOKEN\r\n# note\r\nIMPORTED\r\nTOY_KEY=made-up-toys\r\n";
    toy.world.write("../env", lines);
    let login = toy.given(&json!({}), &["login", "toy@work"]).ok();
    for seen in
        [toy.says("toy", &format!("{CALL_MODEL}; env")), toy.world.in_box("env").ok(), login]
    {
        assert!(seen.contains("IMPORTED=from-host") && !seen.contains("made-up"), "{seen}");
    }
    assert_eq!(toy.bearers(), ["made-up-toys"]);
}

#[test]
fn accounts_shows_who_is_signed_in_and_no_token() {
    let toy = Toy::with_placeholders();
    assert_eq!(toy.status("default")["signed_in"], false);
    toy.given(&json!({ "access": SECRET, "user": "ada\u{1b}[2J" }), &["login", "toy@work"]).ok();
    toy.world.host("touch -d '3 hours ago' ~/.local/share/boxgate/accounts/toy/work/login.json");
    let (status, table) = (toy.status("work"), toy.world.boxgate(&["accounts"]).ok());
    assert_eq!(status["token_age_seconds"].as_u64().unwrap() / 3600, 3);
    assert_eq!(
        [&status["signed_in"], &status["token_in_box"], &status["expired"]],
        [true, false, false]
    );
    assert!(
        table.contains(r"signed in as ada\u{1b}[2J, token 3 h old, kept on the host"),
        "{table}"
    );
    assert!(!format!("{status}{table}").contains(SECRET));

    toy.world.boxgate(&["login", "toy@work", "--forget"]).ok();
    assert_eq!(toy.status("work"), Value::Null);
    toy.world.boxgate(&["login", "toy@work", "--forget"]).fails();
}

#[test]
fn every_command_checks_the_accounts_name() {
    let toy = Toy::with_placeholders();
    for name in ["toy@../x", "toy@", "shell@work", "nobody@work"] {
        for command in
            [&["login", name][..], &["acp", name], &["prompt", name, "x"], &["setup", "zed", name]]
        {
            assert_eq!(toy.world.boxgate(command).code, 2, "{command:?}");
        }
    }
    assert!(
        toy.world.boxgate(&["setup", "zed", "toy@work", "--dry-run"]).ok().contains("toy@work")
    );
    assert!(!toy.accounts().exists());
}
