//! Secrets stay hidden while the user works.

use std::fs;

use super::world;
use crate::support::*;

fn readable(shell: &mut Shell) -> String {
    shell.run(&format!("grep -Rls {SECRET} . | sort")).1
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_polling_reader_catches_none_of_a_thousand_saves() {
    let world = world();
    [".env", "notes"].into_iter().for_each(|path| drop(world.write(path, "old\n")));
    let mut shell = Shell::in_box(&world);
    shell.ok("(while [ ! -e stop ]; do for f in .env .env.local .env~ sub*/.env notes; do read -r l <$f && echo $f $l; done; done 2>/dev/null >/tmp/seen) &");
    shell.eventually_prints("test -e /tmp/seen && echo polling", "polling\n");

    let at = |name: &str| world.project.join(name);
    let secret = format!("{SECRET}\n");
    for save in 0..1000 {
        match save % 5 {
            0 => fs::write(at(".env"), &secret).unwrap(),
            1 => fs::rename(world.write(".env.tmp", &secret), at(".env")).unwrap(),
            2 => {
                fs::rename(at(".env"), at(".env~")).unwrap();
                world.write(".env", &secret);
            }
            3 => {
                _ = fs::remove_file(at(".env.local"));
                world.write(".env.local", &secret);
            }
            _ => {
                _ = fs::remove_dir_all(at(&format!("sub{}", save.max(5) - 5)));
                world.write(format!("sub{save}/.env"), &secret);
            }
        }
        world.write("notes", &format!("note-{save}\n"));
        std::thread::sleep(std::time::Duration::from_millis(2));
        // On a busy machine the saves could otherwise be over before the reader has had a turn.
        if save % 250 == 0 {
            let has_read = format!("grep -qx 'notes note-{save}' /tmp/seen");
            eventually("the reader has read the notes", || {
                world.write("notes", &format!("note-{save}\n"));
                std::thread::sleep(std::time::Duration::from_millis(50));
                shell.run(&has_read).0.then_some(())
            });
        }
    }
    world.write("stop", "");
    let seen = shell.ok("wait; uniq /tmp/seen");
    assert_eq!(seen.matches(SECRET).count(), 0);
    assert!(seen.matches("notes note-").count() > 1, "the reader did not poll: {seen}");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_file_that_becomes_a_secret_is_closed_to_a_reader_that_holds_it() {
    let world = world();
    ["draft", "other"].into_iter().for_each(|path| drop(world.write(path, "")));
    let mut shell = Shell::in_box(&world);
    shell.ok("exec 3<draft 4<other");
    world.host(&format!("mv draft .env; echo {SECRET} | tee -a .env other"));
    shell.eventually_prints("cat <&4", &format!("{SECRET}\n"));
    assert!(!shell.run("cat <&3").1.contains(SECRET));
}

/// bash crashes if it cannot `fstat` what it has just opened.
#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_hidden_file_that_is_open_outlives_its_removal_as_any_other_does() {
    let world = world();
    [".env", "draft"].into_iter().for_each(|path| drop(world.write(path, "")));
    let mut shell = Shell::in_box(&world);
    shell.ok("exec 3<.env 4<draft");
    world.host("mv draft .env.local");
    shell.ok("cat .env.local");
    // ext4 gives a free inode to the next new file.
    world.host("rm .env .env.local; for n in $(seq 200); do echo $n >new$n; done");
    assert_eq!(shell.ok("cat new* | wc -l"), "200\n");
    assert_eq!(shell.ok("stat -c %h - <&3 && stat -c %h - <&4"), "0\n0\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_secret_stays_hidden_under_new_links_and_a_renamed_parent() {
    let world = world();
    world.write(".boxgateignore", "/config/prod.yml\n");
    for path in [".env", "config/prod.yml", "config/dev.yml", "secrets/a", "conf/x", "plain"] {
        world.write(path, SECRET);
    }
    let mut shell = Shell::in_box(&world);
    assert_eq!(readable(&mut shell), "./conf/x\n./config/dev.yml\n./plain\n");
    world.host(&format!(
        "ln .env hard; mv config moved; mv secrets stuff; ln -s conf/x .env.dev; ln plain twin
         mkdir -p new/deep; echo {SECRET} >new/deep/a.pem; ln new/deep/a.pem copy"
    ));
    assert!(!shell.run("cat copy hard moved/prod.yml stuff/a conf/x").1.contains(SECRET));
    eventually("the box sees the changes", || {
        (readable(&mut shell) == "./moved/dev.yml\n./plain\n./twin\n").then_some(())
    });
    // The store has learnt where the link led.
    shell.ok("rm .env.dev");
    assert_eq!(world.in_box("cat conf/x").ok(), "");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_changed_ignore_file_hides_at_once_and_reveals_nothing() {
    let world = world();
    ["a.dump", "sub/b.txt", "unvisited/c.txt", "d.txt"]
        .into_iter()
        .for_each(|path| drop(world.write(path, SECRET)));
    let mut shell = Shell::in_box(&world);
    assert_eq!(shell.ok("cat a.dump sub/b.txt"), SECRET.repeat(2));
    world.host(
        "echo '*.dump' >.boxgateignore; echo '*.txt' | tee sub/.coopignore >unvisited/.coopignore",
    );
    assert_eq!(readable(&mut shell), "./d.txt\n");
    world.host(&format!(": >.boxgateignore; rm sub/.coopignore; echo {SECRET} >e.dump"));
    assert_eq!(readable(&mut shell), "./d.txt\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_broken_ignore_file_stops_the_box_and_is_named() {
    let world = world();
    world.write("sub/.boxgateignore", "keys[.txt\n");
    let ran = world.in_box("cat README.md; sleep 80");
    assert!(ran.stdout.is_empty() && ran.code != 0, "{ran:?}");
    assert!(ran.stderr.contains("sub/.boxgateignore:1"), "{ran:?}");

    let report = world.boxgate(&["run", "--json", "cat README.md"]).json();
    assert!(report["error"].to_string().contains("sub/.boxgateignore:1"), "{report}");

    let mut editor = Editor::spawn(&world, &["--", "sh", "-c", "cat README.md; sleep 80"]);
    let response = editor.call("initialize", Editor::greeting());
    assert!(response["error"].to_string().contains("sub/.boxgateignore:1"), "{response}");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn the_box_reads_its_own_key_until_the_user_writes_there() {
    let world = world();
    let mut shell = Shell::in_box(&world);
    let make = "echo one >test.key; echo two >>test.key; mkdir -p tmp/secrets; echo three >tmp/secrets/a; echo four >draft; mv draft tmp/id_rsa; chmod 600 tmp/id_rsa";
    assert_eq!(
        shell.ok(&format!("{make}; cat test.key tmp/secrets/a tmp/id_rsa")),
        "one\ntwo\nthree\nfour\n"
    );
    assert_eq!(world.read("test.key"), "one\ntwo\n");
    assert_eq!(
        shell.ok("mv tmp/id_rsa tmp/plain; mv tmp tmp2; cat tmp2/plain; rm -r tmp2"),
        "four\n"
    );

    shell.ok("touch .env; exec 3<.env; mkdir .aws");
    shell.fails("ln .env alias");
    shell.fails("ln -s README.md .env.local");
    world.host(&format!("echo {SECRET} | tee -a .env .aws/config plain"));
    assert!(!shell.run("cat <&3").1.contains(SECRET));
    shell.fails("mv .env x");
    eventually("the neighbour shows", || (readable(&mut shell) == "./plain\n").then_some(()));
    assert_eq!(world.in_box("cat test.key").ok(), "");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn git_simply_works_with_tracked_hidden_files() {
    let world = world();
    let hidden = [".npmrc", "deploy/a.pem", "secrets/deep/token", "edited.key"];
    hidden.iter().for_each(|path| drop(world.write(path, &format!("{SECRET}\n"))));
    // A file as recent as the index is one that git reads again.
    world.host("touch -d '+1 hour' deploy/a.pem .npmrc; git add -A; git commit -qm secrets; echo more >>edited.key");
    let mut shell = Shell::in_box(&world);
    let stat = "stat -c '%i %s %y %z %a' .npmrc deploy/a.pem secrets/deep/token";
    assert_eq!(shell.ok(stat), world.host(stat));
    assert_eq!(shell.ok("git status --porcelain; git diff"), "");
    assert_eq!(readable(&mut shell), "");

    world.write(".env.local", SECRET);
    shell.ok("echo x >>README.md && git stash -q && git stash pop -q && git add -A && git commit -qm boxed");
    assert_eq!(shell.ok("git status --porcelain; git show --name-only --format="), "README.md\n");
    assert_eq!(world.host("git status --porcelain"), " M edited.key\n?? .env.local\n");
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_config_that_the_host_rewrites_stays_clean_and_protected() {
    let world = world();
    world.write("tools/lint", "");
    let mut shell = Shell::in_box(&world);
    shell.ok("touch tools/before");
    world.host(&format!("git remote add origin https://me:{SECRET}@forge.example/r.git; git config core.hooksPath tools"));
    shell.ok("touch tools/pre-commit");
    assert!(world.has("tools/before") && !world.has("tools/pre-commit"));
    assert_eq!(shell.ok("git remote get-url origin"), "https://forge.example/r.git\n");
    assert_eq!(readable(&mut shell), "");
    shell.fails("echo '[a]b' >>.git/config");
    shell.ok("git config user.name Boxed");
    assert_eq!(
        world.host("git config user.name; git config remote.origin.url"),
        format!("Boxed\nhttps://me:{SECRET}@forge.example/r.git\n")
    );
}

#[test]
#[ignore = "needs /dev/fuse; run scripts/test-filtered"]
fn a_slow_saves_temporary_file_is_not_read() {
    let world = world();
    let mut shell = Shell::in_box(&world);
    shell.ok("ls");
    world.host(&format!("echo {SECRET} | tee .tmpAb12Cd >plain"));
    // By the time that the neighbour opens, the wait for an ordinary name is over.
    shell.ok("cat .tmpAb12Cd >/tmp/seen & cat plain; sleep 0.3");
    world.host("mv .tmpAb12Cd .env");
    assert_eq!(shell.ok("wait; cat /tmp/seen plain").matches(SECRET).count(), 1);
}
