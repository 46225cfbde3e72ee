//! What programs find of the system and of git in a box, compared with outside.

use crate::support::*;

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nbWFkZSB1cA==\n-----END CERTIFICATE-----\n";

#[track_caller]
fn assert_as_outside(world: &World, line: &str) -> String {
    let outside = world.host(line);
    assert_eq!(world.in_box(line).ok(), outside, "{line}");
    outside
}

#[test]
fn git_obeys_the_users_own_settings() {
    let world = World::new();
    world.write("../.message", "From the template\n");
    world.write("../work.gitconfig", "[alias]\nwork = !echo at work\n");
    world.write("team.gitconfig", "[alias]\nteam = !echo in the team\n[commit]\ngpgSign = true\n");
    world.write(".gitattributes", "*.txt diff=upper merge=mine\n");
    world.host(
        r#"git config --global alias.last 'log -1 --author=Test --format=%s'
        git config --global url.https://forge.example/.insteadOf forge:
        git config --global commit.template '~/.message'
        git config --global 'includeIf.gitdir:~/project/.path' '~/work.gitconfig'
        git config --global diff.upper.textconv 'tr a-z A-Z <'
        git config merge.mine.driver 'echo merged >%A'
        git config alias.quoted '!echo "a \"b\"; #c"'
        git remote add origin forge:r.git
        echo one >a.txt; git add -A; git commit -qm base
        git switch -qc other; echo two >a.txt; git commit -qam two
        git switch -q main; echo three >a.txt; git commit -qam three
        git config include.path ../team.gitconfig"#,
    );
    let seen = assert_as_outside(
        &world,
        "set -e; git last; git work; git team; git quoted; git remote get-url origin
         git diff other | tail -2; git cat-file blob $(git merge-tree --write-tree main other):a.txt
         ! GIT_EDITOR='head -1' git commit --allow-empty",
    );
    let expected = "three\nat work\nin the team\na \"b\"; #c\nhttps://forge.example/r.git\n\
                    -TWO\n+THREE\nmerged\nFrom the template\n";
    assert_eq!(seen, expected);
    world.in_box("git commit -q --allow-empty -m unsigned").ok();
}

/// Hooks in `~/folder`: one refuses a commit by a list beside it, and one is a link to a program.
fn write_hooks(world: &World, folder: &str) {
    let check = "#!/bin/sh\n! git diff --cached | grep -f \"$(dirname $0)/words\"";
    world.script(format!("../{folder}/pre-commit"), check);
    world.write(format!("../{folder}/words"), "forbidden\n");
    world.write(format!("../{folder}/.env"), &format!("TOKEN={SECRET}\n"));
    world.script("../tools/sign-off", "#!/bin/sh\necho checked >>$1");
    world.host(&format!("ln -s ~/tools/sign-off ~/{folder}/commit-msg"));
}

const COMMIT_TWICE: &str = "echo forbidden >a; git add a; git commit -qm one 2>&1 || echo refused
    echo fine >a; git commit -qam two; git log -1 --format=%B; git reset -q --hard HEAD~";

#[test]
fn hooks_outside_the_project_run() {
    for (scope, path) in [("--global", "'~/hooks/'"), ("--local", "~/hooks")] {
        let world = World::new();
        write_hooks(&world, "hooks");
        world.host(&format!("git config {scope} core.hooksPath {path}"));
        if scope == "--local" {
            let refusal = world.in_box("git commit --allow-empty -m one").fails();
            assert!(refusal.contains("hooks` to workspace.companions"), "{refusal}");
            world.in_box(&format!("cat {}", world.home.join("hooks/words").display())).fails();
            world.settings("[workspace]\ncompanions = { hooks = '~/hooks' }");
        }
        let seen = assert_as_outside(&world, COMMIT_TWICE);
        assert_eq!(seen, "+forbidden\nrefused\ntwo\nchecked\n\n");
        let line =
            format!("cd {}; cat words .env; ! touch words", world.home.join("hooks").display());
        let seen = world.in_box(&line).ok();
        assert!(seen.starts_with("forbidden") && !seen.contains(SECRET), "{seen}");
    }
}

#[test]
fn a_token_in_a_hook_stays_outside_and_git_stops() {
    for file in ["hooks/pre-commit", "hooks/lib/notify.sh", "tools/sign-off"] {
        let world = World::new();
        write_hooks(&world, "hooks");
        world.script(format!("../{file}"), &format!("#!/bin/sh\nAPI_TOKEN={SECRET}"));
        world.host("git config --global core.hooksPath ~/hooks");
        let refusal = world.in_box("git commit --allow-empty -m one").fails();
        assert!(refusal.contains("may come with a token"), "{file}: {refusal}");
        let search = format!("grep -Rs {SECRET} {}; cat README.md", world.home.display());
        assert_eq!(world.in_box(&search).ok(), world.read("README.md"));
    }
}

#[test]
fn a_hook_that_a_box_could_have_chosen_stops_git() {
    let world = World::new();
    write_hooks(&world, "dotfiles/hooks");
    let mut in_dotfiles = world.command(World::binary());
    Ran::of(in_dotfiles.current_dir(world.home.join("dotfiles")).args(["run", "true"])).ok();
    world.host("git config --global core.hooksPath ~/dotfiles/hooks");
    let refusal = world.in_box("echo forbidden >a; git add a; git commit -m one").fails();
    assert!(refusal.contains("+forbidden"), "{refusal}");
    let refusal = world.in_box("echo fine >a; git commit -am two").fails();
    assert!(refusal.contains("tools` to workspace.companions"), "{refusal}");
}

#[test]
fn git_reads_what_the_repository_includes_from_outside() {
    let world = World::new();
    let work = format!(
        "[user]\nemail = me@work.example\npassword = {SECRET}\n[include]\npath = more/aliases\n\
         [vault]\nunseal = hunter22\n"
    );
    world.write("../.gitconfig-work", &work);
    world.write("../more/aliases", "[alias]\nwork = !echo at work\n");
    world.write("../beside", "[user]\nname = At Work\n");
    world.host(
        "git config include.path '~/.gitconfig-work'; git config --add include.path ../../beside",
    );
    let line = "git work; git commit -q --allow-empty -m x; git log -1 --format='%an %ae'";
    assert_eq!(assert_as_outside(&world, line), "at work\nAt Work me@work.example\n");
    let seen = world.in_box("git config --list; cat ~/.gitconfig-work").ok();
    assert!(!seen.contains(SECRET) && !seen.contains("hunter22"), "{seen}");
}

#[test]
fn no_credential_of_git_enters_the_box() {
    let world = World::new();
    for scope in ["--global", "--local"] {
        world.host(&format!(
            "set() {{ git config {scope} \"$@\"; }}
             set http.https://forge.example/.extraHeader 'X-Own: {SECRET}'
             set credential.helper '!echo {SECRET}'
             set url.https://me:{SECRET}@forge.example/.insteadOf forge:
             set sendemail.smtpPass {SECRET}; set sendemail.smtpServer mail.example
             set github.token {SECRET}; set lfs.url https://{SECRET}@forge.example/lfs
             set alias.deploy '!echo API_TOKEN={SECRET}'"
        ));
    }
    let seen = world.in_box("git config --list; cat .git/config $GIT_CONFIG_SYSTEM; env").ok();
    assert!(!seen.contains(SECRET), "{seen}");
    for kept in ["smtpserver=mail.example", "url.https://forge.example/.insteadof=forge:"] {
        assert_eq!(seen.matches(kept).count(), 2, "{seen}");
    }
    assert!(world.in_box("git deploy").fails().contains("holds a credential"));

    world.write("../own.pem", &format!("{CERTIFICATE}{SECRET}"));
    world.host("git config --global http.sslCAInfo '~/own.pem'");
    let bundle = world.in_box("cat $(git config http.sslCAInfo)").ok();
    assert_eq!(without_boxs_authority(&bundle), CERTIFICATE);
}

#[test]
fn git_works_without_what_only_the_host_has() {
    let (world, server) = (World::new(), Server::saying(""));
    world.settings("[network]\nallow = ['forge.example']");
    let own = world.script("../own/tool", "#!/bin/sh\nexit 1");
    world.host(&format!(
        "set() {{ git config \"$@\"; }}
         set commit.gpgSign true; set tag.gpgSign true; set core.fsmonitor {0}
         set core.pager '{0} --color'; set core.editor '{0} --wait'; set pager.show 'tr a-z A-Z'
         set --global http.proxy {1}; set --global init.templateDir ~/own",
        own.display(),
        server.url()
    ));
    let ran = world.in_box(
        "set -e; git status -s; git init -q /tmp/new
         EDITOR='sed -i 1iedited' git commit -q --allow-empty; git tag -m a a
         PAGER=cat script -qec 'git log -1 --format=%s; git show -s --format=%s' /dev/null
         git ls-remote http://forge.example/r.git",
    );
    assert_eq!(ran.stderr, "");
    assert_eq!(ran.ok(), "edited\r\nEDITED\r\n");
    assert!(server.received()[0].target.contains("forge.example/r.git"));
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_write_to_gits_config_that_changes_nothing_succeeds() {
    let world = World::with_view("filtered");
    let writes = "git config core.hooksPath .husky/_ && git config commit.gpgSign true &&
        git config core.pager 'less -S' && git config filter.own.clean own && git config credential.helper store";
    world.host(&format!("{writes}; git config github.token {SECRET}"));
    let before = world.read(".git/config");
    let ran = world.in_box(writes);
    assert_eq!((ran.code, ran.stderr.as_str()), (0, ""));
    // A right guess at a credential must look like a wrong one.
    world.in_box(&format!("git config github.token {SECRET}")).fails();
    let said = world.in_box("git config core.hooksPath other").fails();
    assert!(said.contains("`core.hookspath` was not changed"), "{said}");
    assert_eq!(world.read(".git/config"), before);
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_branch_is_renamed_and_deleted_with_the_keys_of_other_programs() {
    let [inside, outside] = [(); 2].map(|()| World::with_view("filtered"));
    for world in [&inside, &outside] {
        world.host(
            "for b in a b; do git branch $b; git config branch.$b.vscode-merge-base main; done",
        );
    }
    let line = "git branch -m a c && git branch -qd b";
    inside.in_box(line).ok();
    outside.host(line);
    let list = "git config --local --list | sort";
    assert_eq!(inside.host(list), outside.host(list));
    inside.in_box("git config branch.c.mergeOptions 'x -s own'").fails();
}

#[test]
fn an_env_file_may_be_written_for_a_shell() {
    let world = World::new();
    world.write("../env", "# note\nexport A=\"one two\"\nB=three # note\nC='#4'\n");
    world.settings("[env]\nfile = '~/env'");
    let print = "echo \"$A|$B|$C\"";
    assert_eq!(world.in_box(print).ok(), world.host(&format!(". ~/env; {print}")));
}

/// Runs `line` in a box, on a host that `change` has altered in a mount namespace of its own. The
/// namespace has an empty dpkg database, and a copy of as little of `/etc` as git and bash need.
fn in_box_on_altered_host(world: &World, change: &str, line: &str) -> String {
    let script = format!(
        "set -e; mkdir -p ~/etc ~/lib/dpkg; cp -RP /etc/{{ld.so.cache,passwd,group}} ~/etc
         [ ! -d /etc/alternatives ] || cp -RP /etc/alternatives ~/etc
         mount --bind ~/etc /etc; mount --bind ~/lib /var/lib
         {change}
         exec \"$0\" run -- bash -c \"$1\""
    );
    let mut command = world.command("unshare");
    command.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    Ran::of(command.args(["--mount", "bash", "-c", &script]).arg(World::binary()).arg(line)).ok()
}

#[test]
#[ignore = "needs the right to mount in a namespace; run scripts/test-filtered"]
fn only_what_a_package_has_shipped_in_etc_is_in_the_box() {
    let world = World::new();
    let install = format!(
        "cd /etc; mkdir -p tool/closed ssl/certs java-21; echo 'echo shipped' | tee ssl/tool.cnf tool/{{run,edited}} >/dev/null
         chmod +x tool/run; echo {SECRET} | tee tool/{{private,closed/a,server.key}} unowned >java-21/jmx
         chmod 600 tool/private java-21/jmx; chmod 700 tool/closed; echo open | tee java-21/{{open,more}} >/dev/null
         mkdir python3; cp -p java-21/jmx python3
         (echo Package: tool; echo Conffiles:
          find /etc/tool /etc/ssl /etc/passwd -type f | xargs md5sum | awk '{{print \"\", $2, $1}}') >/var/lib/dpkg/status
         echo {SECRET} >>tool/edited; cd ~/project"
    );
    let look = format!(
        "/etc/tool/run; cat /etc/ssl/tool.cnf /etc/java-21/open; ls /etc/tool/ | grep -v closed; id -un
         grep -Rs {SECRET} /etc/[b-z]* /run/boxgate/etc; true"
    );
    let seen = in_box_on_altered_host(&world, &install, &look);
    assert_eq!(seen, "shipped\necho shipped\nopen\nrun\nboxgate\n");

    let upgrade = "echo new >/etc/tool/run; cd /var/lib/dpkg
        printf 'Package: tool\\nConffiles:\\n /etc/tool/run %.32s\\n' \"$(md5sum </etc/tool/run)\" >new
        mv new status; cd ~/project";
    assert_eq!(in_box_on_altered_host(&world, upgrade, "cat /etc/tool/run"), "new\n");
    assert_eq!(world.host("ls ~/.cache/boxgate/etc | wc -l"), "1\n");
}

#[test]
#[ignore = "needs the right to mount in a namespace; run scripts/test-filtered"]
fn certificates_that_link_through_etc_static_are_there() {
    let world = World::new();
    world.write("../store/cacert/ca-bundle.crt", CERTIFICATE);
    world.write("../store/etc/other", SECRET);
    // `/usr` is shown whole, as Nix's store is. The home is not.
    for store in ["/usr/local/share", "$HOME/store"] {
        let as_on_nixos = format!(
            "mount --bind ~/store {store}; mkdir -p {store}/etc/ssl/certs /etc/ssl/certs
             ln -sf {store}/cacert/ca-bundle.crt {store}/etc/ssl/certs/ca-certificates.crt
             ln -sfn {store}/etc /etc/static
             ln -sf /etc/static/ssl/certs/ca-certificates.crt /etc/ssl/certs/"
        );
        let look = "cat /etc/ssl/certs/ca-certificates.crt";
        let bundle = in_box_on_altered_host(&world, &as_on_nixos, look);
        assert_eq!(without_boxs_authority(&bundle), CERTIFICATE);
    }
    assert_eq!(in_box_on_altered_host(&world, "", "cat /etc/static/other || echo none"), "none\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_folders_mode_holds_as_outside() {
    let world = World::with_view("filtered");
    // The kernel caches nothing about a file until it is a second old.
    let line = "mkdir 000 600 300; touch {000,600,300}/f; sleep 1.1
        for d in 000 600 300; do
          ls -l $d >/dev/null; chmod $d $d
          (: <$d) 2>/dev/null || echo unopened
          ls $d 2>/dev/null || echo unlisted; stat -c %s $d/f 2>/dev/null || echo unreached
          chmod 700 $d; rm -r $d
        done";
    // Root may ignore modes, unless it gives up these capabilities.
    let run = |arguments: &[&str]| {
        let mut command = world.command("setpriv");
        if rustix::process::geteuid().is_root() {
            command.arg("--bounding-set=-dac_override,-dac_read_search");
        }
        Ran::of(command.args(arguments).args(["bash", "-c", line])).ok()
    };
    let outside = run(&[]);
    assert_eq!(outside, "unopened\nunlisted\nunreached\nf\nunreached\nunopened\nunlisted\n0\n");
    assert_eq!(run(&[World::binary().to_str().unwrap(), "run", "--"]), outside);
}

#[test]
fn a_low_limit_on_descriptors_leaves_most_of_them_to_the_box() {
    let world = World::new();
    let open = "for n in $(seq 700); do exec {fd}<README.md || exit; done; cat README.md";
    let in_box = format!("{} run -- bash -c '{open}'", World::binary().display());
    let limited = |line: &str| world.host(&format!("ulimit -n 1024; {line}"));
    assert_eq!(limited(&in_box), limited(open));
}

#[test]
fn switches_that_every_program_obeys_come_along() {
    let mut world = World::new();
    for name in ["NO_COLOR", "CI", "LC_COLLATE", "SOURCE_DATE_EPOCH"] {
        world.set(name, if name == "LC_COLLATE" { "C" } else { "1" });
    }
    world.set("UNKNOWN", "mint");
    let line = "echo $NO_COLOR $CI $LC_COLLATE $SOURCE_DATE_EPOCH";
    assert_eq!(world.in_box(&format!("{line} $UNKNOWN")).ok(), world.host(line));
}
