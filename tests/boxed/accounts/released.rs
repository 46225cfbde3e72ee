//! Logins as the first release stored them.

use serde_json::json;

use super::toy::{SAVE_STDIN, SNOOP, Toy};

/// The default account has refreshed by renaming, which left its newest login in a box's home.
/// Its latest refresh was never saved. `toy@work` has only the shared file.
fn store_as_released(toy: &Toy) {
    let digest =
        |text: &str| toy.world.host(&format!("printf %s {text} | sha256sum"))[..64].to_owned();
    toy.sign_in("toy", "made-up-setup");
    toy.says("toy", "echo my notes >~/notes");
    let home = toy.world.host("dirname ~/.local/share/boxgate/homes/*/toy/notes");
    let stray = format!("{}/.toy/auth.json", home.trim());
    let file = |name| json!({ "access": format!("made-up-{name}"), "refresh": format!("made-up-r-{name}") });
    let answer = json!({ "access_token": "made-up-newest", "refresh_token": "made-up-r-newest" });
    let refreshes = json!([{ "issuer": "a:443", "spent": digest("made-up-r-renamed"), "answer": answer, "at": "2026-01-01T00:00:00Z" }]);
    toy.world.host(&format!(
        "cd {}/toy && rm -r * && mkdir -p default/shared default/homes work/shared &&
        echo '{{\"user\":\"ada\",\"variables\":{{}}}}' | tee default/record.json >work/record.json &&
        echo '{}' >default/shared/login && echo '{}' >work/shared/login && echo '{refreshes}' >default/refreshes.json &&
        touch -d '1 hour ago' default/record.json default/shared/login &&
        printf %s {stray} >default/homes/{} && rm -f {stray} && mkdir -p $(dirname {stray}) && echo '{}' >{stray}",
        toy.accounts().display(),
        file("first"),
        file("work"),
        digest(&stray),
        file("renamed"),
    ));
}

#[track_caller]
fn assert_no_token_is_left(toy: &Toy) {
    let said = toy.says("toy@work", &format!("cat ~/notes; {SNOOP}"));
    assert!(said.contains("my notes") && !said.contains("made-up"), "{said}");
    assert_eq!(toy.world.host("grep -rl made-up ~/.local/share/boxgate/homes || true"), "");
    assert_eq!(toy.status("default")["user"], "ada");
}

#[test]
fn a_login_that_was_in_the_box_is_brokered() {
    let toy = Toy::with_placeholders();
    store_as_released(&toy);
    assert_no_token_is_left(&toy);
    assert_eq!([toy.token_of("toy"), toy.token_of("toy@work")], ["made-up-newest", "made-up-work"]);
}

#[test]
fn a_login_that_was_in_the_box_is_guarded() {
    let toy = Toy::with_placeholders();
    store_as_released(&toy);
    toy.configure(SAVE_STDIN, "folder_env = 'TOY_LOGIN'");
    assert_no_token_is_left(&toy);
    assert!(toy.says("toy", "own: echo $(<$TOY_LOGIN/auth.json)").contains("made-up-r-newest"));
}
