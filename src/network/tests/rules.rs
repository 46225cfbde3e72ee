//! The pure decisions. Nothing here opens a connection.

use hyper::Method;
use proptest::prelude::*;

use super::support::try_dialer;
use crate::base::net::Route;
use crate::base::net::{AddressClass, Destination, HostPattern};
use crate::network::dialer::Endpoint;
use crate::network::host_proxy::ProxySettings;
use crate::testing::seeded;

fn to(text: &str) -> Destination {
    text.parse().unwrap()
}

fn pattern(text: &str) -> HostPattern {
    text.parse().unwrap()
}

fn routed(route: &str, method: &str, path: &str) -> bool {
    let (route, method): (Route, Method) = (route.parse().unwrap(), method.parse().unwrap());
    route.allows(&method, path)
}

#[test]
fn a_destination_has_one_spelling() {
    for (text, canonical) in [
        ("Example.COM.", "example.com:443"),
        ("bücher.example:80", "xn--bcher-kva.example:80"),
        ("ｅxample。com", "example.com:443"),
        ("LOCALHOST.:1", "localhost:1"),
        ("0x7f.1", "127.0.0.1:443"),
        ("2130706433", "127.0.0.1:443"),
        ("012.0.0.5.", "10.0.0.5:443"),
        ("[::ffff:10.0.0.5]:80", "10.0.0.5:80"),
        ("[0:0::1]", "[::1]:443"),
    ] {
        assert_eq!(to(text).to_string(), canonical);
    }
    let long = "a.".repeat(200);
    for text in [
        "", "a..b", "a b", "a\nb", "a@b", "a`b", "*.a", "a:0", "a:+1", "a:", "a:65536", "::1",
        &long,
    ] {
        assert!(text.parse::<Destination>().is_err(), "{text:?}");
    }
    assert_eq!(Destination::from_url(&"http://u:p@A.test/x".parse().unwrap()), Ok(to("a.test:80")));
}

#[test]
fn addresses_are_classed_by_where_they_lead() {
    for (class, addresses) in [
        ("public", "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::808:808 2002:808:808::1"),
        ("loopback", "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1"),
        ("private", "10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 fd00::1 2002:a00:1:: 64:ff9b:1::1"),
        ("link-local", "169.254.0.1 fe80::1 64:ff9b::a9fe:1"),
        (
            "reserved",
            "0.0.0.0 224.0.0.1 255.255.255.255 192.0.2.1 198.18.0.1 :: ::7f00:1 ff02::1 2001::1",
        ),
    ] {
        for address in addresses.split(' ') {
            assert_eq!(AddressClass::of(address.parse().unwrap()).to_string(), class, "{address}");
        }
    }
    let local = ["localhost", "a.localhost", "10.1", "0", "[fe80::1]"];
    assert!(local.iter().all(|text| to(text).is_local()));
    assert!(!["localhost.test", "notlocalhost", "8.8.8.8"].iter().any(|text| to(text).is_local()));
}

#[test]
fn a_pattern_matches_what_it_names_and_no_neighbour() {
    for (rule, matching, other) in [
        (" Example.com ", "example.com:22", "www.example.com"),
        ("*.example.org", "a.b.example.org", "example.org"),
        ("*.example.org", "a.example.org", "badexample.org"),
        ("example.com:8443", "example.com:8443", "example.com"),
        ("localhost:5432", "[::1]:5432", "localhost:5433"),
        ("127.1:80", "localhost:80", "127.0.0.2:80"),
        ("10.0.0.5", "[::ffff:a00:5]", "10.0.0.50"),
    ] {
        assert!(pattern(rule).matches(&to(matching)), "{rule}");
        assert!(!pattern(rule).matches(&to(other)), "{rule}");
    }
    let covering = ["a.b.c:1", "a.b.c", "*.b.c:1", "*.b.c", "*.c:1", "*.c"];
    assert_eq!(to("a.b.c:1").covering_patterns(), covering);
}

#[test]
fn a_pattern_knows_its_kind() {
    for (rule, one_host, loopback_port, whole_loopback) in [
        ("example.com:80", true, None, false),
        ("*.example.com", false, None, false),
        ("[::1]:80", true, Some(80), false),
        ("127.0.0.2:80", true, None, false),
        ("localhost", true, None, true),
        ("127.0.0.2", true, None, true),
        ("0.0.0.0", true, None, true),
    ] {
        let rule = pattern(rule);
        let kind = (rule.names_one_host(), rule.loopback_port(), rule.is_whole_loopback());
        assert_eq!(kind, (one_host, loopback_port, whole_loopback), "{rule}");
    }
}

#[test]
fn a_slip_in_a_pattern_is_told_what_to_write() {
    for (slip, advice) in [
        ("https://example.com/docs", "write \"example.com\""),
        ("http://localhost:3000", "write \"localhost:3000\""),
        ("fd00::1", "write \"[fd00::1]\""),
        ("*", "network.unlisted"),
        ("10.0.0.0/8", "address range"),
        (".example.org", "\"*.example.org\""),
        ("example.com:*", "from 1 to 65535"),
    ] {
        let message = slip.parse::<HostPattern>().unwrap_err();
        assert!(message.contains(advice), "{message}");
    }
}

#[test]
fn a_route_matches_its_method_and_path() {
    for (route, method, path, expected) in [
        ("POST /v1/messages", "POST", "/v1/messages", true),
        ("POST /v1/messages", "GET", "/v1/messages", false),
        ("POST /v1/messages", "POST", "/v1/messages/batches", false),
        ("POST /models/*", "POST", "/models/m-2.5:generateContent", true),
        ("POST /models/*", "POST", "/models/", false),
        ("POST /models/*", "POST", "/models/a/b", false),
        ("POST /models/*", "POST", "/models/@a%2fb", false),
        ("* /**", "GET", "/", true),
        ("* /**", "GET", "/@scope%2fname", true),
        ("* /**", "TRACE", "/", false),
        ("* /**", "trace", "/", false),
    ] {
        assert_eq!(routed(route, method, path), expected, "{route}: {method} {path}");
    }
    for path in [
        "/..", "/a/./b", "/%2e%2E", "/%252e", "/a%2fb", "/a%5cb", "/..;", "//a", "/@a%2f..",
        "/a%00", "*",
    ] {
        assert!(!routed("* /**", "GET", path), "{path}");
    }
    for slip in ["/v1", "GET v1", "TRACE /", "GET /**/a", "GET /a*", "GET /a?b"] {
        assert!(slip.parse::<Route>().is_err(), "{slip}");
    }
    assert_eq!("get  /a".parse::<Route>().unwrap(), "GET /a".parse().unwrap());
}

#[test]
fn the_environment_decides_what_is_chained() {
    for (no_proxy, url, expected) in [
        ("", "https://a.test", Some("secure.test:3128")),
        ("", "http://a.test", Some("any.test:80")),
        ("", "http://127.0.0.1:81", None),
        ("", "https://localhost", None),
        ("b.test, a.test", "https://www.a.test", None),
        ("a.test", "https://nota.test", Some("secure.test:3128")),
        ("*.a.test", "https://www.a.test", None),
        ("a.test:8443", "https://a.test:8443", None),
        ("10.0.0.0/8", "https://10.1.2.3", None),
        ("*", "https://10.1.2.3", None),
    ] {
        let settings = ProxySettings::from_env(&|name| match name {
            "https_proxy" | "http_proxy" => Some(String::new()),
            "HTTPS_PROXY" => Some("secure.test:3128".into()),
            "ALL_PROXY" => Some("http://any.test/".into()),
            "NO_PROXY" => Some(no_proxy.into()),
            _ => None,
        });
        let target = Endpoint::from_url(&url.parse().unwrap()).unwrap();
        let proxy = settings.unwrap().proxy_for(&target).map(|proxy| proxy.endpoint.to.to_string());
        assert_eq!(proxy.as_deref(), expected, "{no_proxy}: {url}");
    }
    let error =
        try_dialer(&[("ALL_PROXY", "socks5://me:hunter2@a.test")]).err().unwrap().to_string();
    assert!(error.contains("ALL_PROXY") && !error.contains("hunter2"), "{error}");
}

const HOST: &str = r"(([abA]|localhost)\.){0,3}([ab]|localhost)\.?|127\.[12]|\[::[12]\]";

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn covering_patterns_are_those_that_match(star in r"(\*\.)?", rule in HOST, port in "(:[12])?", host in HOST) {
        let to = to(&format!("{host}:1"));
        let covering = to.covering_patterns();
        prop_assert!(covering.iter().all(|text| pattern(text).matches(&to) && pattern(text).to_string() == *text));
        if let Ok(rule) = format!("{star}{rule}{port}").parse::<HostPattern>() {
            prop_assert_eq!(rule.matches(&to), covering.contains(&rule.to_string()));
        }
    }

    #[test]
    fn what_parses_is_safe_to_show_and_parses_back(text in r"([a-fx0-9.:%*\[\]]|xn--|\PC|\s){0,8}") {
        if let Ok(parsed) = text.parse::<Destination>() {
            let shown = parsed.to_string();
            prop_assert!(shown.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c)));
            prop_assert_eq!(to(&shown), parsed);
        }
        if let Ok(parsed) = text.parse::<HostPattern>() {
            prop_assert_eq!(pattern(&parsed.to_string()), parsed);
        }
    }

    #[test]
    fn a_routed_path_stays_under_its_prefix(tail in r"(a|@|/|\.|\\|%2e|%2f|%5c|%25){0,6}") {
        let path = format!("/v1/{tail}");
        if routed("GET /v1/**", "GET", &path) {
            let decoded = percent_encoding::percent_decode_str(&path).decode_utf8().unwrap();
            let tidied = url::Url::parse(&format!("http://a.test{decoded}")).unwrap();
            prop_assert_eq!(tidied.path(), decoded);
        }
    }
}
