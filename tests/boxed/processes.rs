//! Starting the agent wherever it is installed, failing clearly, and leaving nothing behind.

use serde_json::json;

use crate::support::*;

/// Answers `initialize`, and reports as its name what it can read of the files in `$FILES`.
const AGENT: &str = r#"read -r line; id=${line#*\"id\":}
echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"result\":{\"protocolVersion\":1,\"agentInfo\":{\"version\":\"1\",\"name\":\"$(cat $FILES 2>/dev/null)\"}}}"
cat >/dev/null"#;

fn failure_of(world: &World, arguments: &[&str]) -> String {
    let response = Editor::spawn(world, arguments).call("initialize", Editor::greeting());
    response["error"]["message"].as_str().unwrap_or_else(|| panic!("{response}")).to_owned()
}

#[test]
fn an_agent_that_exits_at_once_is_reported_with_its_last_words() {
    let message =
        failure_of(&World::new(), &["--", "sh", "-c", "echo no licence found >&2; exit 7"]);
    assert!(
        message.contains("status 7")
            && message.contains("no licence found")
            && message.contains("fix:"),
        "{message}"
    );
}

#[test]
fn an_agent_that_never_answers_is_given_up_on() {
    let message =
        failure_of(&World::new(), &["--", "sh", "-c", "echo still thinking >&2; sleep 1000"]);
    assert!(message.contains("did not answer") && message.contains("still thinking"), "{message}");
}

#[test]
fn a_missing_program_is_named_with_where_it_was_sought() {
    let world = World::new();
    let message = failure_of(&world, &["--", "no-such-agent"]);
    assert!(message.contains("no-such-agent") && message.contains("/usr/bin"), "{message}");
    let script = world.script("../tools/agent", "#!/usr/bin/env no-such-interpreter\n");
    assert!(failure_of(&world, &["--", script.to_str().unwrap()]).contains("no-such-interpreter"));
}

#[test]
fn a_blocked_bubblewrap_gives_the_remedy_and_never_runs_unboxed() {
    for complaint in [
        "loopback: Failed RTM_NEWADDR: Operation not permitted",
        "setting up uid map: Permission denied",
    ] {
        let mut world = World::new();
        world.script("../fake/bwrap", &format!("#!/bin/sh\necho 'bwrap: {complaint}' >&2; exit 1"));
        world.put_on_path(&world.home.join("fake"));
        assert!(failure_of(&world, &["--", "touch", "ran"]).contains("AppArmor"));
        assert!(world.in_box("touch ran").fails().contains("AppArmor"));
        assert!(!world.has("ran"));
    }
}

#[test]
fn nothing_outlives_the_server() {
    for is_killed in [false, true] {
        let world = World::new();
        let marker = format!("linger-{}", world.root.display());
        let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
        world.write(
            "start.sh",
            &format!("setsid bash -c 'exec -a {marker} sleep 1000' >/dev/null 2>&1 &"),
        );
        editor.prompt(&session, "bash start.sh", "");
        eventually("the child runs", || processes_with(&marker).pop());
        if is_killed {
            editor.kill()
        } else {
            assert_eq!(editor.close().1, 0)
        }
        eventually("nothing is left", || {
            processes_with(world.root.to_str().unwrap()).is_empty().then_some(())
        });
    }
}

#[test]
fn a_launch_removes_the_folder_of_a_box_that_was_killed_before_it_had_a_record() {
    let world = World::new();
    world.host("mkdir -p ~/.cache/boxgate/boxes/{bare,begun,newer}");
    world.write("../.cache/boxgate/boxes/begun/record.json", "");
    world.write("../.cache/boxgate/boxes/newer/record.json", "{}");
    world.in_box("true").ok();
    assert_eq!(world.host("ls ~/.cache/boxgate/boxes"), "newer\n");
}

#[test]
fn the_server_ends_when_nobody_reads_it_any_more() {
    let world = World::new();
    let opening = json!({ "cwd": world.project, "mcpServers": [], "_meta": { "boxgate": { "sessionId": "s" } } });
    let prompt = json!({ "sessionId": "s", "prompt": [{ "type": "text", "text": "sleep 1000" }] });
    let requests =
        [("initialize", Editor::greeting()), ("session/new", opening), ("session/prompt", prompt)];
    world.write(
        "../in",
        &requests
            .map(|(method, params)| {
                format!(
                    "{}\n",
                    json!({ "jsonrpc": "2.0", "id": method, "method": method, "params": params })
                )
            })
            .concat(),
    );
    let line = format!(
        "{} acp shell --policy auto <../in | grep -m1 -c in_progress",
        World::binary().display()
    );
    assert_eq!(world.host(&line), "1\n");
}

#[test]
fn programs_under_home_run_and_the_rest_of_home_stays_hidden() {
    let mut world = World::new();
    world.write("../.local/share/keyring", SECRET);
    world.write("../.nvm/versions/node/v22.1.0/lib/node_modules/agent/data", "install tree");
    world.script("../.nvm/versions/node/v22.1.0/bin/made-up-node", "#!/bin/bash\nexec bash \"$@\"");
    world.script("../.nvm/versions/node/v22.1.0/bin/node", "#!/bin/sh");
    let files = format!(
        "{0}/.nvm/versions/node/v22.1.0/lib/node_modules/agent/data {0}/.local/share/keyring",
        world.home.display()
    );
    world.script(
        "../.nvm/versions/node/v22.1.0/lib/node_modules/agent/main.js",
        &format!("#!/usr/bin/env made-up-node\nFILES='{files}'\n{AGENT}"),
    );
    world.host(&format!(
        "mkdir -p ~/.local/bin ~/apps && cp {} ~/apps/real && ln -s ../../apps/real ~/.local/bin/boxgate
         ln -s ../../.nvm/versions/node/v22.1.0/lib/node_modules/agent/main.js ~/.local/bin/agent",
        World::binary().display()
    ));
    // As under an editor that was started from the desktop.
    world.set("PATH", "/usr/bin:/bin");
    let mut editor = Editor::of(
        world
            .command(world.home.join(".local/bin/boxgate"))
            .args(["acp", "--"])
            .arg(world.home.join(".local/bin/agent")),
    );
    assert_eq!(editor.initialize()["agentInfo"]["name"], "install tree");
}

#[test]
fn a_script_on_the_command_line_comes_without_its_neighbours() {
    let world = World::new();
    let (own, neighbour) =
        (world.write("../scripts/own.txt", "named"), world.write("../scripts/notes.txt", SECRET));
    let script = world
        .write("../scripts/agent.sh", &format!("FILES=\"$1 {}\"\n{AGENT}", neighbour.display()));
    let mut editor =
        Editor::spawn(&world, &["--", "bash", script.to_str().unwrap(), own.to_str().unwrap()]);
    assert_eq!(editor.initialize()["agentInfo"]["name"], "named");
}

#[test]
fn no_home_variable_is_needed() {
    let mut world = World::new();
    world.env.remove("HOME");
    world.set("XDG_CONFIG_HOME", world.home.join(".config"));
    ["XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"]
        .into_iter()
        .for_each(|name| world.set(name, world.root.join(name)));
    let (mut editor, session) = Editor::in_session(&world, &["shell"]);
    assert_eq!(editor.prompt(&session, "cat README.md", "allow_once").output(), "about project\n");
}

#[test]
fn the_host_runs_nothing_that_a_box_put_on_the_path() {
    let mut world = World::new();
    let other = world.repository("other");
    let plant = |bin: &str| {
        format!(
            "mkdir -p {bin}; for p in git bwrap; do printf '#!/bin/sh\\ntouch {}/ran' >{bin}/$p; chmod +x {bin}/$p; done",
            world.root.display()
        )
    };
    world.in_box(&plant("node_modules/.bin")).ok();
    world.in_box_at(&other, &plant("bin")).ok();
    world.put_on_path(&other.join("bin"));
    world.put_on_path(&world.project.join("node_modules/.bin"));
    assert_eq!(
        world.in_box(&format!("cat README.md; ls {}/bin 2>/dev/null; true", other.display())).ok(),
        "about project\n"
    );
    assert!(!world.root.join("ran").exists());
}

#[test]
fn the_editors_spelling_of_a_path_works_and_projects_stay_apart() {
    let world = World::new();
    let other = world.repository("my other");
    world.host("mkdir ~/elsewhere ~/'my other'/sub && ln -s 'my other' ~/link");
    let spelled = world.home.join("elsewhere/../link/sub");
    let (mut editor, first) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let second = editor.new_session(&spelled);
    let both = format!(
        "cat '{}/../README.md' '{}/README.md' {}/README.md 2>/dev/null",
        spelled.display(),
        other.display(),
        world.project.display()
    );
    assert_eq!(editor.prompt(&first, &both, "").output(), "about project\n");
    assert_eq!(editor.prompt(&second, &both, "").output(), "about my other\nabout my other\n");
}

#[test]
fn home_and_the_root_are_never_a_workspace() {
    let world = World::new();
    world.host("cd ~ && git init -q && mkdir loose && ln -s ~/loose project/out");
    world.in_box("true").ok();
    let mut editor = Editor::of(
        world
            .command(World::binary())
            .args(["acp", "shell", "--policy", "auto"])
            .current_dir(&world.home),
    );
    editor.initialize();
    for cwd in [
        world.home.clone(),
        world.root.clone(),
        "/".into(),
        world.home.join(".config"),
        world.project.join("out"),
    ] {
        assert_eq!(
            editor.call("session/new", json!({ "cwd": cwd, "mcpServers": [] }))["error"]["code"],
            -32602,
            "{cwd:?}"
        );
    }
    let session = editor.new_session(&world.home.join("loose"));
    assert_eq!(editor.prompt(&session, "ls -A ..", "").output(), "loose\n");
}

/// The script leaves what a real bubblewrap does if it is killed just after it forks.
#[test]
fn a_start_fails_and_leaves_nothing_if_bubblewrap_is_killed_halfway() {
    for told_its_child in ["", r#"echo "{\"child-pid\": $!}" >&$2"#] {
        let mut world = World::new();
        let marker = format!("{}/waiting", world.root.display());
        let script = format!(
            "#!/bin/bash\nwhile [[ $1 != --info-fd ]]; do shift || exit; done\n\
             (exec -a {marker} /bin/sleep 600) &\n{told_its_child}\nkill -9 $$"
        );
        world.script("../killed/bwrap", &script);
        world.put_on_path(&world.home.join("killed"));
        let error = world.boxgate(&["run", "--backend", "bubblewrap", "true"]).fails();
        assert!(error.contains("bubblewrap failed"), "{error}");
        eventually("its fork has ended", || processes_with(&marker).is_empty().then_some(()));
    }
}

#[test]
fn nothing_is_left_if_boxgate_is_killed_just_as_it_starts_bubblewrap() {
    let mut world = World::new();
    let (real, ended) = (which::which("bwrap").unwrap(), world.home.join("ended"));
    let script = format!(
        "#!/bin/bash\nkill -9 $PPID\nwhile [[ -e /proc/$PPID/fd/0 ]]; do /bin/sleep 0.01; done\n\
         {real:?} \"$@\" 2>/dev/null\n: >{ended:?}"
    );
    world.script("../killing/bwrap", &script);
    world.put_on_path(&world.home.join("killing"));
    let mut run = world.command(World::binary());
    assert_eq!(run.args(["run", "true"]).status().unwrap().code(), None);
    eventually("bubblewrap has ended", || ended.exists().then_some(()));
    let project = world.project.to_str().unwrap();
    eventually("its fork has ended", || processes_with(project).is_empty().then_some(()));
}
