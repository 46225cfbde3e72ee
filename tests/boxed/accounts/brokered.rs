//! A login whose file has placeholders in the box.

use serde_json::json;

use super::toy::{SAVE_STDIN, SHOW, SNOOP, Toy};
use crate::support::{Issuer, SECRET, Server};

/// Sends a field of the box's login file to a URL, in a header.
fn send(field: &str, header: &str, url: &str) -> String {
    format!("curl -s --noproxy none -d x -H {header}:$({}) {url}", Toy::field(field))
}

#[test]
fn boxes_refresh_through_placeholders_and_spend_no_token_twice() {
    let toy = Toy::with_placeholders();
    toy.sign_in_until(0);
    let refresh = toy.refresh_line();
    let at_once = std::thread::scope(|scope| {
        let line = format!("{refresh}; {}; {SNOOP}", toy.use_line());
        [(); 3]
            .map(|()| line.clone())
            .map(|line| scope.spawn(|| toy.says("toy", &{ line })))
            .map(|it| it.join().unwrap())
    });
    for said in at_once {
        assert!(said.contains("access_token:boxgate-placeholder-"), "{said}");
        assert!(said.contains("an answer") && !said.contains("made-up"), "{said}");
    }
    // A box that started after the refresh has spent the new token, which is as good.
    let issued = toy.issuer.ledger().issued;
    toy.says("toy", &format!("{refresh}; {refresh}"));
    assert_eq!(toy.issuer.ledger().issued, issued + 1, "an agent that is behind is caught up");
    assert_eq!(toy.issuer.ledger().refusals, 0);
    assert_eq!(toy.token_of("toy"), format!("{}{}", Issuer::ACCESS, issued + 1));
    assert_eq!(toy.status("default")["expires_at"].as_str().map(|it| it > "2020"), Some(true));

    toy.world.boxgate(&["login", "toy", "--forget"]).ok();
    assert_eq!(toy.world.host("grep -rl made-up-[ar] ~/.local/share || true"), "");
}

#[test]
fn a_token_goes_only_to_its_own_api_and_never_comes_back() {
    let toy = Toy::with_placeholders();
    let echo = Server::new(|request| (401, "text/plain", format!("{:?}", request.headers).into()));
    let (first, second) = (echo.url(), toy.model.url());
    let apis = format!("apis = {{ one = ['POST {first}/chat'], two = ['{second}/**'] }}");
    toy.configure_allowing(SAVE_STDIN, &apis, &[echo.port]);
    let one = json!({ "type": "oauth", "access": "made-up-one", "refresh": "made-up-refresh" });
    let login = json!({ "one": one, "two": { "type": "api", "key": "made-up-two" } });
    toy.given(&login, &["login", "toy"]).ok();

    let lines = [
        send("access", "authorization", &format!("{first}/chat")),
        send("access", "authorization", &format!("{first}/keys")),
        send("access", "authorization", &format!("{second}/chat")),
        send("refresh", "authorization", &format!("{first}/chat")),
        send("access", "user-agent", &format!("{first}/chat")),
        send("key", "x-api-key", &format!("{second}/chat")),
    ];
    let said = toy.says("toy", &format!("{SHOW}; {}", lines.join(";")));
    assert!(said.contains("type:oauth") && !said.contains("made-up"), "{said}");
    assert_eq!(said.matches("rule:login.apis").count(), 3, "{said}");
    let [swapped, unswapped] = echo.received().try_into().unwrap();
    assert_eq!(swapped.headers["authorization"], "made-up-one");
    assert!(unswapped.headers["user-agent"].starts_with("boxgate-placeholder"));
    let [other] = toy.model.received().try_into().unwrap();
    assert_eq!(other.headers["x-api-key"], "made-up-two");
}

#[test]
fn a_second_login_keeps_the_first_providers() {
    let toy = Toy::with_placeholders();
    toy.given(&json!({ "one": { "access": "made-up-one" } }), &["login", "toy"]).ok();
    let add =
        r#"cat ~/.toy/auth.json; sed -i 's/^{/{"two":{"key":"made-up-two"},/' ~/.toy/auth.json"#;
    toy.configure(add, "");
    let shown = toy.given(&json!({}), &["login", "toy"]).ok();
    assert!(shown.contains("boxgate-placeholder") && !shown.contains("made-up"), "{shown}");
    assert_eq!(toy.token_of("toy"), "made-up-one");
    assert!(toy.says("toy", SHOW).contains("key:boxgate-placeholder"));
}

#[test]
fn requests_on_a_login_carry_no_secret_of_the_project() {
    let toy = Toy::with_placeholders();
    toy.sign_in("toy", "made-up-home");
    toy.world.write(".env", &format!("API_SECRET={SECRET}\n"));
    toy.world.write("app.log", &format!("started with {SECRET}\n"));
    toy.says("toy", &format!("{} --data-binary @app.log", toy.use_line()));
    let [request] = toy.model.received().try_into().unwrap();
    let body = String::from_utf8(request.body).unwrap();
    assert!(body.contains("started with") && !body.contains(SECRET), "{body}");
}

#[test]
fn a_login_that_is_not_json_is_refused_with_a_remedy() {
    let toy = Toy::with("mkdir ~/.toy; echo token = made-up >~/.toy/auth.json", "");
    let failed = toy.given(&json!({}), &["login", "toy"]).fails();
    assert!(failed.contains("is not JSON") && failed.contains("folder_env"), "{failed}");
}
