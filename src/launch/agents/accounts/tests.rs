use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use proptest::prelude::*;
use serde_json::json;

use super::Account;
use super::browser::{listening_port, page_of};
use super::tokens::LoginFile;
use crate::base::config::Login;

#[test]
fn an_account_follows_the_at_sign() {
    let shown = |text: &str| text.parse::<Account>().ok().map(|account| account.to_string());
    assert_eq!(shown("claude").unwrap(), "claude");
    assert_eq!(shown("claude@default").unwrap(), "claude");
    assert_eq!(shown("claude@my-work.2").unwrap(), "claude@my-work.2");
    for text in ["claude@", "claude@..", "claude@a/b", "claude@a@b", "claude@-x", "claude@a b"] {
        assert_eq!(shown(text), None, "{text}");
    }
}

#[test]
fn every_built_in_login_has_a_command_and_a_file() {
    let logins = Login::built_in();
    let agent = ["node".to_owned(), "acp".to_owned()];
    assert_eq!(logins["codex"].argv(&agent).unwrap(), ["node", "acp", "cli", "login"]);
    assert_eq!(logins["opencode"].argv(&agent).unwrap(), ["node", "auth", "login"]);
    assert!(logins.values().all(|login| login.argv(&agent).is_ok() && login.file().is_ok()));
}

#[test]
fn a_login_file_lies_below_the_home() {
    let is_taken =
        |file: &str| Login { file: Some(file.into()), ..Login::default() }.file().is_ok();
    assert!(is_taken(".a/b.json"));
    assert!(!["", "/etc/passwd", "../x", "a/../../x", "."].into_iter().any(is_taken));
}

#[test]
fn pointers_reach_into_a_jwt_and_take_either_unit_of_time() {
    let logins = Login::built_in();
    let claims = json!({ "exp": 1_800_000_000, "email": "a@example.invalid" });
    let jwt = format!("e30.{}.x", URL_SAFE_NO_PAD.encode(claims.to_string()));
    let of = |value: serde_json::Value| LoginFile::new(value.to_string().as_bytes());
    let codex = of(json!({ "tokens": { "access_token": jwt, "id_token": jwt } }));
    let gemini = of(json!({ "expiry_date": 1_800_000_000_000_u64 }));
    assert_eq!(codex.text(logins["codex"].user.as_ref()).unwrap(), "a@example.invalid");
    for tokens in [codex.tokens(&logins["codex"]), gemini.tokens(&logins["gemini"])] {
        assert_eq!(tokens.expires_at.unwrap().as_second(), 1_800_000_000);
    }
}

#[test]
fn only_https_pages_of_the_logins_hosts_are_opened() {
    let hosts = ["id.example.com".parse().unwrap(), "localhost:443".parse().unwrap()];
    assert!(page_of(&hosts, "https://id.example.com/authorize?x=1").is_some());
    for page in [
        "http://id.example.com/",
        "https://id.example.com@other.example/",
        "https://localhost/",
        "file:///etc/passwd",
        "--help",
    ] {
        assert_eq!(page_of(&hosts, page), None, "{page}");
    }
}

#[test]
fn only_listening_sockets_count() {
    assert_eq!(listening_port("  0: 0100007F:05AF 00000000:0000 0A 0:0"), Some(1455));
    assert_eq!(listening_port("  1: 0100007F:05AF 0100007F:9C40 01 0:0"), None);
    assert_eq!(listening_port("  sl  local_address rem_address   st"), None);
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn an_accounts_name_is_one_plain_file_name(text in "[a@./ é-]{0,8}") {
        if let Ok(account) = text.parse::<Account>() {
            prop_assert!(!account.name().contains('/') && !account.name().starts_with('.'));
            prop_assert_eq!(account.to_string().parse::<Account>().unwrap(), account);
        }
    }

    #[test]
    fn any_expiry_that_a_file_gives_is_read_or_ignored(end in any::<f64>()) {
        let document = LoginFile::new(json!({ "expiry_date": end }).to_string().as_bytes());
        let tokens = document.tokens(&Login::built_in()["gemini"]);
        prop_assert!(tokens.expires_at.is_some() || !(0.0..1e14).contains(&end));
    }
}
