//! The properties of a brokered login, for any file, any refresh request and any issuer's answer.

use jiff::Timestamp;
use serde_json::Value;

use crate::base::config::Login;
use crate::launch::agents::accounts::{Document, Refresh};
use crate::testing::fuzz::parts;

pub fn check(input: &[u8]) {
    let (mut parts, login) = (parts(input), Login::default());
    let [file, request, answer] = [(); 3].map(|()| parts.next().unwrap_or_default());
    if let Some(refresh) = Refresh::parse(request) {
        // The issuer reads the token that boxgate put in, and no other.
        let other = "boxgate-placeholder &\"=";
        assert_eq!(
            Refresh::parse(refresh.body_with(other).as_bytes()).unwrap().placeholder(),
            other
        );
    }
    let Some(mut document) = Document::parse(file, &login) else { return };
    let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
    let tokens = document.tokens();
    let in_box = document.with_placeholders().tokens();
    for token in &tokens {
        assert_ne!(token.placeholder(), token.value);
        assert!(
            in_box.iter().all(|it| it.value != token.value || it.value.contains("placeholder"))
        );
    }
    let Some(token) = tokens.last() else { return };
    document.renew(token, &answer, Timestamp::UNIX_EPOCH);
    let given = document.answer(token, document.lifetime(token, Timestamp::UNIX_EPOCH));
    for (name, value) in given.as_object().unwrap() {
        assert!(
            !name.ends_with("_token") || value.as_str().unwrap().contains("boxgate-placeholder")
        );
    }
}
