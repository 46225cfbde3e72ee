//! Git's remotes from a box, against Gitea and sshd.

use std::io::Write;

use serde_json::json;

use crate::forge::{APP, FORGE, Forge};
use crate::model::Step;
use crate::sshd::Sshd;
use crate::support::{Editor, SECRET, Server, Turn, World};
use crate::tools;

const COMMIT: &str = "git commit -q --allow-empty -m \"$RANDOM\"";

/// A thread of the shell agent, in which only what leaves the box is asked about.
struct Thread {
    editor: Editor,
    session: String,
    /// All that commands have printed.
    seen: String,
}

impl Thread {
    fn new(world: &World) -> Self {
        let (editor, session) = Editor::in_session(world, &["--policy", "auto", "shell"]);
        Self { editor, session, seen: String::new() }
    }

    fn run(&mut self, line: &str, answer: &str) -> (bool, Turn) {
        let turn = self.editor.prompt(
            &self.session,
            &format!("({line}) 2>&1 && echo IT-$((1))-WORKED"),
            answer,
        );
        self.seen += &turn.output();
        (turn.output().contains("IT-1-WORKED"), turn)
    }

    /// Each dialog's title must have the words in the same place of `asked`.
    #[track_caller]
    fn check(&mut self, line: &str, answer: &str, works: bool, asked: &[&str]) -> String {
        let (has_worked, turn) = self.run(line, answer);
        let (titles, said) = (turn.titles(), turn.output() + &turn.text());
        let is_as_asked = titles.len() == asked.len()
            && titles.iter().zip(asked).all(|(title, words)| title.contains(words));
        assert!(has_worked == works && is_as_asked, "{line}\n{titles:#?}\n{said}");
        said
    }

    #[track_caller]
    fn works(&mut self, line: &str, answer: &str, asked: &[&str]) -> String {
        self.check(line, answer, true, asked)
    }

    #[track_caller]
    fn fails(&mut self, line: &str, answer: &str, asked: &[&str]) -> String {
        self.check(line, answer, false, asked)
    }
}

/// Makes the project a clone of `url`.
fn check_out(world: &World, url: &str) {
    world.host(&format!(
        "git remote add origin {url} && git fetch -q && git checkout -qfB main origin/main"
    ));
}

/// What holds for any transport. The project is a clone of the repository that dialogs call `name`.
fn fetches_and_pushes(world: &World, name: &str) -> String {
    let on_server = |name: &str| world.host(&format!("git ls-remote origin {name} | cut -f1"));
    let head = || world.host("git rev-parse HEAD");
    world.host(&format!("git clone -q \"$(git config remote.origin.url)\" ~/other && cd ~/other && echo theirs >news && git add news && {COMMIT} && git push -q"));
    let mut thread = Thread::new(world);

    let fetch = format!("fetch from `{name}`");
    assert!(thread.fails("git fetch", "reject_once", &[&fetch]).contains("the user rejected it"));
    thread.works("git ls-remote && git pull -q", "allow_always", &[&fetch]);
    assert_eq!(world.read("news"), "theirs\n");
    let state = "git remote -v; git for-each-ref; git ls-remote -q";
    assert!(thread.works(state, "reject_once", &[]).contains(&world.host(state)));

    // The pack is too large for git to send in one piece.
    let (before, update) = (head(), format!("Push to `{name}`: update branch `main`?"));
    let push =
        format!("head -c 3000000 /dev/urandom >large && git add large && {COMMIT} && git push");
    let said = thread.fails(&push, "reject_once", &[&update]);
    assert!(
        said.contains("[remote rejected] main -> main (boxgate: the user rejected it"),
        "{said}"
    );
    assert_eq!([on_server("main"), world.host("git rev-parse origin/main")], [&*before, &before]);
    thread.works("git push", "allow_always", &[&update]);
    thread.works(&format!("{COMMIT} && git push && git push"), "reject_once", &[]);
    assert_eq!([on_server("main"), world.host("git rev-parse origin/main")], [head(), head()]);

    // The grant covers no other ref, and no option.
    let new = "create branch `side`, create tag `v1`";
    thread.works("git tag v1 && git push origin main:side v1", "allow_once", &[new]);
    thread.works(
        &format!("{COMMIT} && git push -o ci.skip"),
        "allow_once",
        &["with the options `ci.skip`"],
    );

    // Nor does it cover forcing, even if the box's git says that the commit builds on the server's.
    let before = head();
    let rewrite =
        "git commit -q --amend --allow-empty -m other && git replace --graft HEAD origin/main";
    let (_, turn) = thread.run(&format!("{rewrite} && git push -f"), "reject_once");
    assert!(turn.titles()[0].contains(": FORCE branch `main`"), "{turn:#?}");
    let dialog = turn.dialogs[0].to_string();
    assert!(
        dialog.contains(before.trim())
            && dialog.contains(head().trim())
            && !dialog.contains("allow_always")
    );
    assert_eq!(on_server("main"), before);
    let harm = "DELETE branch `side`, FORCE branch `main`";
    thread.works("git replace -d HEAD && git push -f origin main :side", "allow_once", &[harm]);
    assert_eq!([on_server("main"), on_server("side")], [head(), String::new()]);
    thread.works("git push origin :v1", "allow_once", &["DELETE tag `v1`"]);

    // A clone elsewhere in the box can prove its history too.
    let elsewhere = format!(
        "git clone -q --depth 1 \"$(git config remote.origin.url)\" /tmp/c && cd /tmp/c && {COMMIT} && git push"
    );
    thread.works(&elsewhere, "reject_once", &[]);

    thread.editor.set_policy(&thread.session.clone(), "plan");
    let said = thread.fails("git push origin main:planned", "allow_once", &["git push origin"]);
    assert!(said.contains("policy: plan") && on_server("planned").is_empty(), "{said}");
    let audit = world.audit();
    let has = |action: &str, subject: &str| {
        audit.iter().any(|it| it["action"] == action && it["subject"] == subject)
    };
    assert!(
        has("git.fetch", name) && has("git.push", &format!("{name}: DELETE refs/tags/v1")),
        "{audit:#?}"
    );
    thread.seen
}

/// The trace shows each header and each answer that Git LFS gets.
fn uses_lfs(world: &World, name: &str) -> String {
    world.host("git lfs install && git pull -q && git lfs track '*.bin' && git add .gitattributes");
    let mut thread = Thread::new(world);
    let traced = "export GIT_TRACE=1 GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1";
    let push = format!(
        "{traced}; echo $RANDOM$RANDOM >a.bin && git add a.bin && {COMMIT} && git push origin HEAD:refs/heads/lfs-$RANDOM"
    );
    let upload = format!("Upload Git LFS files to `{name}`?");
    thread.fails(&push, "reject_once", &[&upload]);
    thread.works(&push, "allow_once", &[&upload, "create branch `lfs-"]);
    world.host("git push -q");
    let clone = format!(
        "{traced}; git clone -q \"$(git config remote.origin.url)\" /tmp/c && cmp a.bin /tmp/c/a.bin"
    );
    assert!(thread.works(&clone, "reject_once", &[]).contains("Boxgate-Ticket"));
    thread.works(
        "git lfs lock a.bin && git lfs locks | grep a.bin && git lfs unlock a.bin",
        "allow_once",
        &["lock", "unlock"],
    );
    // Gitea's own tokens for Git LFS are JWTs.
    assert!(!thread.seen.contains("Bearer ey"), "{}", thread.seen);
    thread.seen
}

fn add_repository(forge: &Forge, name: &str, is_private: bool) {
    let repository =
        json!({ "name": name, "private": is_private, "auto_init": true, "default_branch": "main" });
    forge.gitea.api("POST", "user/repos", repository);
    forge.gitea.api(
        "PUT",
        &format!("repos/owner/{name}/collaborators/bot"),
        json!({ "permission": "write" }),
    );
}

fn over_https() {
    let (world, forge) = (World::new(), Forge::start());
    forge.sign_in(&world);
    check_out(&world, &format!("{APP}.git"));
    let seen = fetches_and_pushes(&world, APP) + &uses_lfs(&world, APP);
    forge.assert_token_is_unseen(&world, &seen);
    other_repositories(&forge);
    other_sources(&forge);
}

fn other_repositories(forge: &Forge) {
    let world = tools::world();
    forge.sign_in(&world);
    world.settings("[network]\nallow = [\"forge.example\"]");
    add_repository(forge, "public", false);
    add_repository(forge, "library", true);
    let mut thread = Thread::new(&world);
    thread.works(&format!("git clone {FORGE}/owner/public /tmp/public"), "reject_once", &[]);
    let submodule =
        format!("git submodule add {FORGE}/owner/library.git && test -f library/README.md");
    thread.works(&submodule, "allow_always", &["owner/library`"]);
    thread.works("npm init -y && git -C library fetch", "reject_once", &[]);

    // The approved repository lends its credential to no other, and to nothing else on the forge.
    let ask = |path: &str| {
        format!(
            "curl -s --path-as-is -x \"$(git config http.proxy)\" -o /dev/null -w '<%{{http_code}}>' '{FORGE}/{path}'"
        )
    };
    let refs = "info/refs?service=git-upload-pack";
    assert!(
        thread.works(&ask(&format!("owner/library/{refs}")), "reject_once", &[]).contains("<200>")
    );
    for path in [
        format!("owner/library/../app/{refs}"),
        format!("owner/library/%2e%2e/app/{refs}"),
        "owner/library/raw/branch/main/README.md".into(),
        "api/v1/user".into(),
    ] {
        assert!(!thread.works(&ask(&path), "reject_once", &[]).contains("<200>"), "{path}");
    }
    forge.gitea.api("PATCH", "repos/owner/library", json!({ "name": "moved" }));
    thread.fails("git -C library fetch", "reject_once", &["owner/moved`"]);
    thread.works("git -C library fetch", "allow_once", &["owner/moved`"]);
    forge.assert_token_is_unseen(&world, &thread.seen);
}

fn other_sources(forge: &Forge) {
    let [token, pair] = forge.secrets();
    let helper = format!(
        "git config --global credential.{FORGE}.helper '!f() {{ echo username=bot; echo password={token}; }}; f'"
    );
    for setup in [
        format!(
            "printf '# mine\\r\\nmachine forge.example\\r\\n login bot password {token}\\r\\n' >~/.netrc"
        ),
        format!("git remote set-url origin https://bot:{token}@forge.example/owner/app.git"),
        format!("git remote set-url origin https://{token}@forge.example/owner/app.git"),
        format!("git config --global url.https://bot:{token}@forge.example/.insteadOf {FORGE}/"),
        format!("git config http.{FORGE}/.extraHeader 'Authorization: Basic {pair}'"),
        helper,
    ] {
        let world = World::new();
        forge.make_reachable(&world);
        world.host(&format!("git remote add origin {APP}.git && {setup}"));
        assert!(
            world.in_box("git ls-remote").fails().contains(&format!("grants add git.fetch {APP}"))
        );
        world.boxgate(&["grants", "add", "git.fetch", &format!("{FORGE}/owner/*")]).ok();
        let ran = world.in_box("GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git ls-remote");
        let trace = ran.stderr.clone();
        assert_eq!(ran.ok(), world.host("git ls-remote"), "{setup}");
        forge.assert_token_is_unseen(&world, &trace);
    }
}

fn over_ssh() {
    let world = World::new();
    let sshd = Sshd::start_for(&world);
    check_out(&world, "work:app.git");
    let seen = fetches_and_pushes(&world, "work:app");
    let key = world.read(world.home.join(".ssh/key"));
    let search = world.in_box("cat ~/.ssh/* /etc/git/* .git/config; env; true").ok();
    assert!(search.contains("work:app") && !(search + &seen).contains(key.lines().nth(2).unwrap()));

    // The server gets the options that the user has configured, and the box does not.
    sshd.world
        .script("../app.git/hooks/pre-receive", "#!/bin/sh\necho \"$GIT_PUSH_OPTION_0\" >option\n");
    world.host(&format!("git config --global push.pushOption ci.variable={SECRET}"));
    world.boxgate(&["grants", "add", "git.push", "work:app *"]).ok();
    world.in_box("! git config push.pushOption && git push origin main:a main:b").ok();
    assert_eq!(sshd.world.read("../app.git/option"), format!("ci.variable={SECRET}\n"));
    assert!(world.in_box("git push origin :a").fails().contains("nobody to ask"));
    assert_eq!(sshd.git("branch --list a b"), "  a\n  b\n");
}

/// Through sshd as a jump host, with the key in an agent.
fn over_giteas_ssh() {
    let (mut world, forge) = (World::new(), Forge::start());
    let _jump = Sshd::start_for(&world);
    forge.make_reachable(&world);
    let key = world.read(world.home.join(".ssh/key.pub"));
    forge.gitea.api("POST", "user/keys", json!({ "title": "mine", "key": key }));
    let port = forge.ssh_port;
    world.write(
        "../.ssh/forge.conf",
        &format!("Host forge\nHostName 127.0.0.1\nPort {port}\nProxyJump work\n"),
    );
    world.host(&format!("echo '{}' >>~/.ssh/known_hosts", forge.ssh_host_key.trim()));
    let socket = world.home.join("agent");
    world.set("SSH_AUTH_SOCK", &socket);
    let mut agent =
        crate::support::Shell::of(world.command("ssh-agent").arg("-a").arg(&socket).arg("bash"));
    agent.ok("ssh-add ~/.ssh/key && rm ~/.ssh/key");

    // The user's rule sends web addresses to ssh, and a public repository still needs no answer.
    world.host(&format!("git config --global url.git@forge:.insteadOf {FORGE}/"));
    world.settings("[network]\nallow = [\"forge.example\"]");
    add_repository(&forge, "public", false);
    check_out(&world, APP);
    let mut thread = Thread::new(&world);
    thread.works(&format!("git clone {FORGE}/owner/public /tmp/public"), "reject_once", &[]);
    let said =
        thread.works("git fetch && git remote -v", "allow_always", &["`git@forge:owner/app`"]);
    assert!(said.contains(&world.host("git remote -v")));
    drop(thread);
    uses_lfs(&world, "git@forge:owner/app");
    agent.ok("kill $SSH_AGENT_PID");
    assert!(world.in_box("git fetch").fails().contains("ssh-add"));
}

fn ssh_stops() {
    let world = World::new();
    let sshd = Sshd::start_for(&world);
    check_out(&world, "work:app.git");
    world.boxgate(&["grants", "add", "git.fetch", "work:app"]).ok();
    let stops = |line: &str, cause: &str| {
        let said = world.in_box(line).fails();
        assert!(said.contains(cause) && !said.contains("HTTP_PROXY"), "{line}: {said}");
    };
    stops("$GIT_SSH_COMMAND work touch made", "only git's fetches and pushes");
    stops("git fetch --upload-pack 'touch made; git-upload-pack'", "only git's fetches and pushes");
    stops("git ls-remote work:other.git", "grants add git.fetch work:other");
    stops(&format!("git ls-remote ssh://git@127.0.0.1:{}/r", sshd.port), "local addresses");
    let made = world.home.join("made");
    let option = format!("-o 'ProxyCommand=touch {}'", made.display());
    world.in_box(&format!("GIT_SSH_COMMAND=\"$GIT_SSH_COMMAND {option}\" git fetch")).ok();
    assert!(!made.exists() && !sshd.world.has("../made"));

    // The repository's config may pick a key, and no program.
    world.host("git config core.sshCommand 'touch ~/made; ssh'");
    stops("git fetch", "may have come with a project");
    world.host("git config --unset core.sshCommand");
    world.write("ssh.conf", &format!("Match exec \"touch {}\"\n", made.display()));
    world.host("ln -s ~/project/ssh.conf ~/.ssh/linked.conf");
    stops("git fetch", "which ssh obeys");
    world.host("rm ~/.ssh/linked.conf");
    world.write("../.ssh/own.conf", "ProxyCommand sh ~/project/connect\n");
    stops("git fetch", "names a path that a box can write");
    assert!(!made.exists());

    world.host("rm ~/.ssh/own.conf ~/.ssh/known_hosts");
    stops("git fetch", "run `ssh work` once on the host");
    world.settings("[network]\ndeny = [\"localhost\"]");
    stops("git fetch", "network.deny");
}

/// Git reaches a forwarded port without its proxy.
fn on_a_forwarded_port() {
    let (world, elsewhere) = (World::new(), Server::saying(""));
    let target = elsewhere.url();
    let server = Server::raw(move |request, stream| {
        let head = match request.headers.contains_key("authorization") {
            true => format!("302 Found\r\nlocation: {target}{}", request.target),
            false => "401 Unauthorized\r\nwww-authenticate: Basic".into(),
        };
        write!(stream, "HTTP/1.1 {head}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
    });
    let name = format!("{}/app", server.url());
    world.host(&format!("git remote add origin {name}"));
    world.settings(&format!(
        "[network]\nallow = [\"localhost:{}\", \"localhost:{}\"]",
        server.port, elsewhere.port
    ));
    world.boxgate(&["grants", "add", "git.fetch", &name]).ok();
    assert!(world.in_box("git fetch").fails().contains("sign in once with git on the host"));
    world.host("git config credential.helper '!touch ~/made'");
    assert!(world.in_box("git fetch").fails().contains("may have come with a project"));
    assert!(!world.has("../made"));

    world.host("git config credential.helper store");
    world.write("../.git-credentials", &format!("http://me:{SECRET}@127.0.0.1:{}\n", server.port));
    world.in_box("git fetch");
    let signed_in = |server: &Server| {
        server.received().iter().filter(|it| it.headers.contains_key("authorization")).count()
    };
    assert_eq!((signed_in(&server), signed_in(&elsewhere)), (1, 0));
    assert!(!elsewhere.received().is_empty());
}

/// npm runs git with an ssh command of its own, and Gemini with settings of its own.
fn under_npm_and_gemini() {
    let (world, model) = tools::world_for("gemini", "GEMINI_API_KEY");
    let sshd = Sshd::start_for(&world);
    sshd.world.write("package.json", r#"{"name": "app", "version": "1.0.0"}"#);
    sshd.world.host(&format!("git add . && {COMMIT} && git push -q ~/app.git main"));
    check_out(&world, "work:app.git");
    let dependency = format!("git+ssh://work{}/app.git", sshd.world.home.display());
    model.will([Step::Run(format!(
        "{COMMIT} && git push && git config http.proxy >proxy && npm install --no-audit --prefix used {dependency}"
    ))]);
    let (mut editor, session) = Editor::in_session(&world, &["--policy", "auto", "gemini"]);
    let turn = editor.prompt(&session, "do the task", "allow_once");
    assert_eq!(sshd.git("rev-parse main"), world.host("git rev-parse HEAD"), "{}", model.told());
    assert!(world.has("used/node_modules/app/README.md"), "{}", model.told());
    assert!(
        world.read("proxy").starts_with("http://127.0.0.1:") && turn.dialogs.len() == 3,
        "{:#?}",
        turn.titles()
    );
}

cases! {
    git_works_over_https: over_https();
    git_works_over_ssh: over_ssh();
    lfs_works_over_ssh_with_a_jump_host_and_an_agent: over_giteas_ssh();
    ssh_does_only_what_the_host_has_chosen: ssh_stops();
    a_redirect_takes_no_credential_along: on_a_forwarded_port();
    git_works_under_npm_and_gemini: under_npm_and_gemini();
}
