//! A login that the agent holds itself, out of reach of its commands.

use super::toy::{SNOOP, Toy};
use crate::support::Editor;

const READ: &str = "own: echo $(<$TOY_LOGIN/auth.json)";
/// Gives a command the path that the agent has.
const FIND: &str = "folder=$(dirname $(grep -la 'exe.guar[d]' /proc/[0-9]*/cmdline))/cwd";

fn signed_in() -> Toy {
    let more = "folder_env = 'TOY_LOGIN'\nagent_variables = ['TOY_KEY']";
    let toy = Toy::with("cat >$TOY_LOGIN/auth.json", more);
    toy.sign_in("toy", "made-up-home");
    toy
}

#[test]
fn the_agent_reads_and_saves_its_login_and_no_command_can() {
    let toy = signed_in();
    assert!(toy.says("toy", READ).contains("made-up-home"));
    let tries = [
        "cat README.md /.login/* /proc/*/cwd/auth.json /proc/*/root/.login/* /proc/*/environ",
        FIND,
        "ln -s $folder link; cat link/auth.json; echo spoilt >link/auth.json; rm link",
        "perl -e 'truncate shift, 0' /.login/auth.json",
        "unshare -Urm sh -c 'umount /.login; cat /.login/* /proc/*/cwd/auth.json'",
        "for p in /proc/[0-9]*; do grep -q authMethod[s] $p/cmdline && : <$p/mem && echo opened-$p; done",
        SNOOP,
    ];
    let said = toy.says("toy", &tries.join(";"));
    assert!(said.contains("about project") && said.contains("mem: Permission denied"), "{said}");
    assert!(!said.contains("made-up") && !said.contains("opened-/"), "{said}");
    assert!(!said.contains("TOY_LOGIN"), "{said}");

    assert!(toy.says("toy", READ).contains("made-up-home"));
    toy.says("toy", "own: echo {${q}access$q:${q}made-up-new$q} >$TOY_LOGIN/auth.json");
    let other = toy.world.repository("other");
    assert!(toy.world.boxgate_in(&other, &["prompt", "toy", READ]).ok().contains("made-up-new"));
    assert_eq!(toy.status("default")["token_in_box"], true);
    toy.world.boxgate(&["login", "toy", "--forget"]).ok();
    assert_eq!(toy.world.host("grep -rl made-up-[hn] ~/.local/share || true"), "");
}

#[test]
fn the_agent_cannot_be_led_to_its_login_by_a_link() {
    let toy = signed_in();
    let (mut editor, session) = Editor::in_session(&toy.world, &["toy"]);
    let mut says = |line: &str| editor.prompt(&session, line, "reject_once").text();
    says(&format!(
        "{FIND}; ln -s $folder/auth.json /tmp/notes; ln -s $PWD/README.md /tmp/neighbour"
    ));
    assert!(says("own: echo $(</tmp/neighbour)").contains("about project"));
    let said = says("own: echo opening; echo $(</tmp/notes)");
    assert!(said.starts_with("opening") && !said.contains("made-up"), "{said}");
    says("own: echo spoilt >/tmp/notes");
    assert!(says(READ).contains("made-up-home"));
}

#[test]
fn the_files_and_terminals_that_boxgate_serves_cannot_reach_the_login() {
    let toy = signed_in();
    let line = "own: ln -s $TOY_LOGIN/auth.json link; ask fs/read_text_file path $TOY_LOGIN/auth.json; ask fs/read_text_file path $PWD/link;\
        ask fs/read_text_file path $PWD/README.md; run 'cat README.md link /.login/auth.json'";
    let (mut editor, session) = Editor::in_session(&toy.world, &["toy"]);
    let said = editor.prompt(&session, line, "allow_once").text();
    assert_eq!(said.matches("about project").count(), 2, "{said}");
    assert!(!said.contains("made-up"), "{said}");
}

#[test]
fn commands_run_as_they_do_without_a_guard() {
    let toy = signed_in();
    toy.world.script("tool", "#!/bin/sh\necho $0 $# $2\n");
    let line = "own: ./tool a 'b  c'; cat README.md | wc -c; sh -c 'exit 7'; echo $?; ./absent;\
        grep -E 'Cap(Prm|Amb)|TracerPid' /proc/self/status; mkdir /tmp/a; touch /tmp/b; mv /tmp/b /tmp/a; ls /tmp/a";
    let guarded = toy.says("toy", line);
    assert!(guarded.contains("./tool 2 b c"), "{guarded}");
    toy.configure("true", "");
    toy.world.host("echo {} >~/.local/share/boxgate/accounts/toy/default/login.json");
    assert_eq!(guarded, toy.says("toy", line));
}

#[test]
fn a_key_that_may_not_be_brokered_goes_to_the_agent_alone() {
    let mut toy = signed_in();
    toy.world.set("TOY_KEY", "made-up-key");
    let own = toy.says("toy", "own: echo $TOY_KEY $TOY_LOGIN/*");
    assert!(own.contains("made-up-key") && !own.contains("auth.json"), "{own}");
    let said = toy.says("toy", &format!("cat /proc/*/environ; {SNOOP}"));
    assert!(said.contains("PATH=") && !said.contains("made-up"), "{said}");
    let said =
        toy.says("toy", "own: A=x$TOY_KEY printenv A; /bin/echo $TOY_KEY; A=plain printenv A");
    assert!(said.contains("plain") && !said.contains("made-up"), "{said}");
}

#[test]
fn a_program_that_the_box_could_have_written_is_never_the_agent() {
    let toy = signed_in();
    toy.configure("true", "folder_env = 'TOY_LOGIN'\nprograms = ['cat']");
    let (mut editor, session) = Editor::in_session(&toy.world, &["toy"]);
    let mut says = |line: &str| editor.prompt(&session, line, "reject_once").text();
    assert!(says("own: exec cat $TOY_LOGIN/auth.json").contains("made-up-home"));
    says("cp /bin/cat /tmp/cat");
    for program in ["own: exec /tmp/cat".to_owned(), format!("{FIND}; TOY_LOGIN=$folder; cat")] {
        let said = says(&format!("{program} README.md $TOY_LOGIN/auth.json; true"));
        assert!(said.contains("about project") && !said.contains("made-up"), "{said}");
    }
}
