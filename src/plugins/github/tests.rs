use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;

use super::api::limit_in;
use super::remote::check_branch;
use super::{GitHub, REPOSITORY, web_url};
use crate::plugins::tests::response;
use crate::plugins::{Delivery, Wakes, Webhook};

#[test]
fn a_rate_limit_is_waited_out_as_github_asks() {
    let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1500")];
    let unspent = [("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "1500")];
    let secondary = "You have exceeded a secondary rate limit";
    for (answer, limit_hits, until) in [
        (response(403, &spent, ""), 0, Some(1500)),
        (response(429, &[spent[0], spent[1], ("retry-after", "7")], ""), 0, Some(1007)),
        (response(403, &unspent, secondary), 0, Some(1060)),
        (response(403, &unspent, secondary), 2, Some(1240)),
        (response(403, &unspent, "Resource not accessible by integration"), 0, None),
        (response(200, &spent, ""), 0, None),
    ] {
        let found = limit_in(&answer, Timestamp::from_second(1000).unwrap(), limit_hits);
        assert_eq!(found.map(Timestamp::as_second), until, "{answer:?}");
    }
}

#[test]
fn git_is_found_beside_the_api() {
    for (api, web) in [
        ("https://api.github.com", "https://github.com/"),
        ("https://api.example.ghe.com", "https://example.ghe.com/"),
        ("https://api.example.com/api/v3", "https://api.example.com/"),
        ("https://example.com:8443/code/api/v3/", "https://example.com:8443/code"),
    ] {
        assert_eq!(web_url(&api.parse().unwrap()).as_str(), web);
    }
}

#[test]
fn an_invalid_branch_name_is_refused() {
    assert!(check_branch("fix/ä-1.2").is_ok());
    for name in ["", "a b", "a\0b", "a\n", "../tags/v1", "refs/tags/v1", "a/", "a.lock", "HEAD"] {
        assert!(check_branch(name).is_err(), "{name:?}");
    }
}

#[test]
fn a_comment_wakes_any_session_and_a_review_only_a_waiting_one() {
    let event = |kind: &str, action: &str, only: &str| {
        let body = json!({
            "action": action, "issue": { "number": 7 }, "sender": { "login": "someone" },
            "repository": { "full_name": "me/app" },
        });
        let headers = BTreeMap::from([("x-github-event".into(), kind.into())]);
        let variables = BTreeMap::from([(REPOSITORY.into(), only.into())]);
        GitHub::new().event(&Delivery { headers, body, variables }).map(|it| (it.task, it.wakes))
    };
    assert_eq!(event("issue_comment", "created", "Me/App"), Some(("me/app#7".into(), Wakes::Any)));
    assert_eq!(event("pull_request_review", "submitted", "me/app").unwrap().1, Wakes::Waiting);
    assert_eq!(event("issue_comment", "deleted", "me/app"), None);
    assert_eq!(event("issue_comment", "created", "me/other"), None);
}
