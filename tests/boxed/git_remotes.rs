//! Git's two ways out of a box, on every back end. `tests/real` has the real servers.

use std::io::Write;

use crate::support::*;

const COMMIT: &str = "git commit -q --allow-empty -m \"$RANDOM\"";

/// The user's ssh command is a script, which runs git's command in the home directory.
fn with_ssh_remote() -> World {
    let world = World::new();
    let script = "#!/bin/sh\ncase \"$*\" in *' -G '*) printf 'hostname forge.example\\nport 22\\n'; exit; esac\n\
                  for command; do :; done; cd; exec sh -c \"$command\"\n";
    world.script("../tools/ssh", script);
    world.host(
        "git config --global core.sshCommand ~/tools/ssh && git clone -q --bare . ~/app.git
         git config --global url.git@forge:.pushInsteadOf https://forge.example/
         git remote add origin https://forge.example/app.git",
    );
    world
}

#[test]
fn a_grant_covers_a_push_only_if_the_host_can_prove_it_plain() {
    let world = with_ssh_remote();
    let on_server = || world.host("git -C ~/app.git rev-parse main");
    assert_eq!(world.in_box("git remote -v").ok(), world.host("git remote -v"));
    world.boxgate(&["grants", "add", "git.push", "git@forge:app *"]).ok();
    world.in_box(&format!("{COMMIT} && git push origin main")).ok();
    let pushed = world.host("git rev-parse HEAD");
    assert_eq!(on_server(), pushed);

    // With a graft, every git in the box takes the new commit for a child of the server's.
    let forged = format!(
        "git commit -q --amend --allow-empty -m other && git clone -q . /tmp/c && git reset -q --soft HEAD~
         cd /tmp/c && {COMMIT} && echo $(git rev-parse HEAD) {} >.git/info/grafts && git push git@forge:app.git main",
        pushed.trim()
    );
    let said = world.in_box(&forged).fails();
    assert!(
        said.contains("MAYBE FORCE refs/heads/main") && said.contains("remote rejected"),
        "{said}"
    );
    assert_eq!(on_server(), pushed);
}

#[test]
fn the_host_adds_the_password_once_the_repository_is_allowed() {
    let mut world = World::new();
    let head = world.host("git rev-parse HEAD");
    let line = format!("{} refs/heads/main\0\n", head.trim());
    let refs = format!("001e# service=git-upload-pack\n0000{:04x}{line}0000", line.len() + 4);
    // This is the company's proxy, so that the name resolves nowhere.
    let proxy = Server::raw(move |request, stream| {
        let (status, body) = match request.headers.contains_key("authorization") {
            true => ("200 OK\r\ncontent-type: application/x-git-upload-pack-advertisement", &*refs),
            false => ("401 Unauthorized\r\nwww-authenticate: Basic", ""),
        };
        write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}")
    });
    world.set("http_proxy", proxy.url());
    world.write("../.git-credentials", &format!("http://me:{SECRET}@forge.example\n"));
    world.host("git config --global credential.helper store && git remote add origin http://forge.example/app");
    assert!(
        world
            .in_box("git ls-remote")
            .fails()
            .contains("grants add git.fetch http://forge.example/app")
    );
    assert!(proxy.received().is_empty());

    world.boxgate(&["grants", "add", "git.fetch", "http://forge.example/app"]).ok();
    assert_eq!(world.in_box("git ls-remote").ok(), world.host("git ls-remote"));
    world.settings("[network]\nallow = [\"forge.example\"]");
    world.in_box("git ls-remote http://forge.example/other").fails();
    let to_other: Vec<_> =
        proxy.received().into_iter().filter(|it| it.target.contains("/other/")).collect();
    assert!(to_other.len() == 1 && !to_other[0].headers.contains_key("authorization"));
}
