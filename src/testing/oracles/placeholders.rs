//! Whatever a request holds, a secret goes only where its placeholder was. And however a server
//! repeats that request, in whatever chunks, the box does not get the secret.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::Request;
use hyper::header::{HeaderName, HeaderValue};
use hyper::http::request::Parts;
use memchr::memmem;

use crate::network::http::Refusal;
use crate::network::{Places, StreamRedactor, Swap, swap};
use crate::testing::fuzz::parts;

const PLACEHOLDER: &str = "PLACEHOLDER";
const SECRET: &str = "z9 s/e+c\"r&e%t z9";

/// The input has a request's target, and then the names and values of its headers.
pub fn check(input: &[u8]) {
    let mut parts = parts(input);
    let Ok(request) = Request::get(parts.next().unwrap_or_default()).body(()) else { return };
    let (mut head, ()) = request.into_parts();
    while let Some((name, value)) = parts.next().zip(parts.next()) {
        if let (Ok(name), Ok(value)) =
            (HeaderName::from_bytes(name), HeaderValue::from_bytes(value))
        {
            head.headers.append(name, value);
        }
    }
    let places = [Places::Anywhere, Places::CredentialsOnly][input.len() % 2];
    let (before, is_used) = (head.clone(), places.have(&head, PLACEHOLDER));
    let swaps =
        [Swap { placeholder: PLACEHOLDER.into(), secret: SECRET.into(), places, is_common: false }];
    let secrets = match swap(&mut head, &swaps) {
        Ok(secrets) => secrets,
        Err(Refusal::Malformed(why)) => return assert!(!why.contains("z9")),
        Err(_) => panic!("only a malformed request is refused"),
    };
    let is_changed = head.headers != before.headers || head.uri.query() != before.uri.query();
    assert_eq!(is_changed, is_used, "the gate was asked about another request");
    assert!(!places.have(&head, PLACEHOLDER));
    assert_eq!(head.uri.path(), before.uri.path());
    assert!(head.headers.get_all("host").iter().eq(before.headers.get_all("host")));

    let echo = echo_of(&head);
    let mut stream = StreamRedactor::new(secrets);
    let chunks = echo.chunks(input.len() % 7 + 1);
    let mut seen: Vec<u8> = chunks.flat_map(|chunk| stream.push(chunk.to_vec().into())).collect();
    seen.extend(stream.finish());
    assert_eq!(seen.len(), echo.len());
    // A fuzzer learns the secret from the code's comparisons, and may send it itself.
    if memmem::find(input, b"z9").is_none() && !shows_secret(&echo_of(&before)) {
        assert!(!shows_secret(&seen), "{}", seen.escape_ascii());
    }
}

fn echo_of(head: &Parts) -> Vec<u8> {
    let mut echo = head.uri.to_string().into_bytes();
    head.headers.values().for_each(|value| echo.extend([b"\n", value.as_bytes()].concat()));
    echo
}

fn shows_secret(echo: &[u8]) -> bool {
    let decoded = echo.split(|byte| b" \n".contains(byte)).flat_map(|it| STANDARD.decode(it));
    let plain = percent_encoding::percent_decode(echo).collect();
    decoded.chain([plain]).any(|text| memmem::find(&text, &SECRET.as_bytes()[..8]).is_some())
}

#[test]
fn holds_on_random_requests() {
    let pieces: [&[u8]; 12] = [
        b"PLACEHOLDER",
        b"?",
        b"&",
        b"key=",
        b"q=",
        b"%",
        b"a",
        b"#",
        b"\xffauthorization\xff",
        b"\xffhost\xff",
        b"\xffx\xffBasic ",
        b"dTpQTEFDRUhPTERFUg==",
    ];
    let mut random = fastrand::Rng::with_seed(16);
    for _ in 0..5000 {
        let picked = (0..random.usize(..10)).flat_map(|_| pieces[random.usize(..pieces.len())]);
        check(&b"/".iter().chain(picked).copied().collect::<Vec<_>>());
    }
}
