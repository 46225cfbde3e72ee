//! Finds placeholders in the head of a request, and puts the real values in. A body or a path is
//! never changed: a server would store what it finds there, or show it to others.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::{HOST, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Redactor;
use super::http::Refusal;
use super::overrides::is_key_header;

/// Without a limit, a head full of placeholders would grow to many times its size.
const MAX_SWAPS: usize = 16;
/// A header or a parameter whose name ends in one of these carries a credential.
const CREDENTIAL_ENDS: [&str; 7] =
    ["auth", "authorization", "key", "token", "secret", "pass", "password"];

/// Where in a request a placeholder counts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Places {
    Anywhere,
    /// Only under a credential's name. Slack, for one, would post a `text` parameter to a channel.
    CredentialsOnly,
}

pub struct Swap {
    pub placeholder: String,
    pub secret: String,
    pub places: Places,
    /// A password such as `postgres` stays in answers, where that word would be there anyway.
    pub is_common: bool,
}

impl Places {
    fn include(self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        // A server keeps an idempotency key, and shows it in the logs of the account that sent it.
        self == Self::Anywhere
            || CREDENTIAL_ENDS.iter().any(|end| name.ends_with(end)) && !name.contains("idempot")
    }

    /// Whether `swap` would replace this placeholder.
    pub fn have(self, request: &Parts, placeholder: &str) -> bool {
        let mut parameters = parameters(request).map(|(name, value)| (name, value.to_owned()));
        let mut headers = request
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), text_of(name, value)?.1)));
        let has = |(name, text): (&str, String)| {
            self.include(name) && starts_of(placeholder, &text).next().is_some()
        };
        headers.any(has) || parameters.any(has)
    }
}

/// Returns what must be kept out of the response. An error never has a secret in it.
pub fn swap(request: &mut Parts, swaps: &[Swap]) -> Result<Redactor, Refusal> {
    let malformed = |why: &str| Refusal::Malformed(format!("boxgate has added no secret: {why}"));
    let (mut secrets, mut count) = (Redactor::default(), 0);
    for it in swaps.iter().filter(|it| !it.is_common) {
        secrets.add_swapped(&it.secret, &it.placeholder);
    }
    let mut swapped = |name: &str, text: &str, spell: fn(&str) -> String| {
        let mut text = text.to_owned();
        for Swap { placeholder, secret, .. } in swaps.iter().filter(|it| it.places.include(name)) {
            let starts: Vec<_> = starts_of(placeholder, &text).collect();
            count += starts.len();
            if count > MAX_SWAPS {
                return Err(malformed(&format!("the request has over {MAX_SWAPS} placeholders")));
            }
            for start in starts.into_iter().rev() {
                text.replace_range(start..start + placeholder.len(), &spell(secret));
            }
        }
        Ok(text)
    };

    for (name, value) in &mut request.headers {
        let Some((is_basic, text)) = text_of(name, value) else { continue };
        let mut real = swapped(name.as_str(), &text, str::to_owned)?;
        if real == text {
            continue;
        }
        if is_basic {
            // One placeholder may stand for a URL's user and password, and a client adds a colon.
            if text.find(':') == Some(text.len() - 1) && real.matches(':').count() > 1 {
                real.pop();
            }
            let encoded = STANDARD.encode(&real);
            secrets.add_swapped(
                encoded.trim_end_matches('='),
                STANDARD.encode(text).trim_end_matches('='),
            );
            real = format!("Basic {encoded}");
        }
        *value = HeaderValue::from_bytes(real.as_bytes())
            .map_err(|_| malformed("its value has a line break, and so fits in no header"))?;
        value.set_sensitive(true);
    }

    if let Some(query) = request.uri.query() {
        let pairs = query.split('&').map(|pair| match pair.split_once('=') {
            Some((name, value)) => Ok(format!("{name}={}", swapped(name, value, in_query)?)),
            None => Ok(pair.to_owned()),
        });
        let query = pairs.collect::<Result<Vec<_>, Refusal>>()?.join("&");
        let uri = format!("{}?{query}", request.uri.path()).parse();
        request.uri = uri.map_err(|_| malformed("the URL would be too long"))?;
    }
    Ok(secrets)
}

/// The texts of the headers by which an API tells whose account a request is for.
pub fn keys_in_headers(request: &Parts) -> impl Iterator<Item = String> {
    let keys = request.headers.iter().filter(|(name, _)| is_key_header(name.as_str()));
    keys.map(|(name, value)| text_of(name, value).unwrap_or_default().1)
}

/// A placeholder that was cut short is also the start of every longer one, which does not count.
fn starts_of(placeholder: &str, text: &str) -> impl Iterator<Item = usize> {
    let goes_on = |end: usize| text[end..].starts_with(|it: char| it.is_ascii_alphanumeric());
    let starts = text.match_indices(placeholder).map(|(start, _)| start);
    starts.filter(move |start| !goes_on(start + placeholder.len()))
}

pub(super) fn in_query(secret: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(secret, UNSAFE).to_string()
}

fn parameters(request: &Parts) -> impl Iterator<Item = (&str, &str)> {
    request.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='))
}

/// A header's text, and whether that was decoded from Basic authentication.
fn text_of(name: &HeaderName, value: &HeaderValue) -> Option<(bool, String)> {
    let text = value.to_str().ok().filter(|_| name != HOST)?;
    let decoded = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
    let decoded =
        decoded.and_then(|(_, rest)| String::from_utf8(STANDARD.decode(rest.trim()).ok()?).ok());
    // A stand-in for a whole Basic header is `Basic` and a placeholder, which is not UTF-8 when decoded.
    Some((decoded.is_some(), decoded.unwrap_or_else(|| text.to_owned())))
}
