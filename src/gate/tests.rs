use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::base::config::compose::FIRST_PORT;
use crate::base::config::{ACTIONS, Boundary, Capabilities, Policy, Settings, SettingsFile};
use crate::base::net::{AddressClass, Destination, Reach};
use crate::secrets::redact::redacted;
use crate::testing::{directories, seeded};

fn context(settings: &str) -> BoxContext {
    let file = SettingsFile::parse(settings, "config.toml".as_ref()).unwrap();
    let settings = Settings::combine(&directories(), file, None, false, FIRST_PORT).unwrap();
    BoxContext {
        fork: None,
        principal: "agent:test".into(),
        workspace: None,
        settings: Arc::new(settings),
        view: Arc::default(),
        shown: Vec::new(),
        boundary: Boundary::Kernel,
        brokers_login: false,
        agents_gateway: None,
        agents_hosts: Vec::new(),
        brokered_to: None,
        secrets: Vec::new(),
        directories: directories(),
        box_writable: Default::default(),
    }
}

fn to(text: &str) -> Destination {
    text.parse().unwrap()
}

#[test]
fn local_addresses_need_their_own_name_in_the_settings() {
    let context =
        context("[network]\nunlisted = \"allow\"\nallow = [\"10.0.0.5\", \"localhost:81\"]");
    let is_allowed = |host| {
        matches!(context.evaluate(&Subject::Connect(to(host)), Policy::Auto), RuleOutcome::Allow(_))
    };
    for host in ["10.0.0.5", "127.0.0.1:81", "public.example"] {
        assert!(is_allowed(host), "{host}");
    }
    for host in [
        "10.0.0.6",
        "localhost:82",
        "169.254.169.254",
        "0x7f.1",
        "[::ffff:192.168.0.1]",
        "[fe80::1]",
    ] {
        assert!(!is_allowed(host), "{host}");
    }
}

#[test]
fn the_dialled_address_is_checked_as_well_as_the_name() {
    let context =
        context("[network]\nallow = [\"*.wild.example\", \"named.example\"]\ndeny = [\"8.8.8.8\"]");
    let passes = |host, address: &str| {
        let reach = if context.names(&to(host)) { Reach::Named } else { Reach::PublicOnly };
        let class = AddressClass::of(address.parse().unwrap());
        context.refuses_address(&to(host), &to(address), reach, class).is_none()
    };
    assert!(passes("a.wild.example", "8.8.4.4") && passes("named.example", "10.0.0.1"));
    assert!(
        !passes("a.wild.example", "10.0.0.1")
            && !passes("a.wild.example", "127.0.0.1")
            && !passes("named.example", "8.8.8.8")
    );
}

#[test]
fn work_that_the_box_cannot_contain_is_denied_whatever_the_policy() {
    let context = context("containment = \"hardware\"");
    let command = Request::command(&context, "ls", "/".as_ref(), &[]);
    assert!(
        matches!(context.evaluate(&command.subjects[0], Policy::Auto), RuleOutcome::Deny(denial) if denial.rule == "containment")
    );
    assert_eq!(
        context.evaluate(&Subject::Connect(to("a.example")), Policy::Auto),
        RuleOutcome::Ask
    );
}

#[test]
fn secrets_are_taken_out_and_the_rest_stays() {
    for secret in [
        "curl -H 'Authorization: Bearer hunter22'",
        "PGPASSWORD='a hunter22' psql",
        "x --token hunter22",
        "git clone https://u:hunter22@h/r",
        "curl -u me:hunter22",
        "curl https://h/?sig=hunter22",
        "echo ghp_hunter22hunter22",
    ] {
        assert!(!redacted(secret, &[]).contains("hunter22"), "{secret}");
    }
    assert_eq!(
        redacted("cargo test token::parse -- --nocapture | grep secret", &[]),
        "cargo test token::parse -- --nocapture | grep secret"
    );
}

fn capabilities() -> impl Strategy<Value = Capabilities> {
    let names: Vec<_> =
        ACTIONS.into_iter().chain(["*", "tickets:get"]).map(str::to_owned).collect();
    proptest::sample::subsequence(names, 0..9).prop_map(|names| names.try_into().unwrap())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn capabilities_only_ever_narrow(user in capabilities(), project in capabilities(), sub_agent in capabilities()) {
        let all = user.intersect(&project).intersect(&sub_agent);
        for action in ACTIONS.into_iter().chain(["tickets:get", "tickets:put"]) {
            prop_assert_eq!(all.admits(action), user.admits(action) && project.admits(action) && sub_agent.admits(action));
            prop_assert!(!Capabilities::default().admits(action));
        }
    }

    #[test]
    fn a_title_is_one_line_with_the_boxs_text_in_code_spans(name in "[`!\\[\\]()<>*_\\\\\n x]{1,30}") {
        let request = Request::of(Subject::Tool { name, edits: false });
        let title = Question::new(&context(""), &request, &[&request.subjects[0]]).in_one_line();
        let prose: String = pulldown_cmark::Parser::new(&title).filter_map(|event| if let pulldown_cmark::Event::Text(text) = event { Some(text.into_string()) } else { None }).collect();
        prop_assert!(!title.contains('\n') && !prose.contains(['`', '[', '*', '<', '_']) && prose.contains("Always allows"), "{}", title);
    }
}
