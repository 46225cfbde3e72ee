//! The headers and parameters with which a request could act as another account, or be served as
//! another method or path than the one that a rule has seen.

use hyper::HeaderMap;
use percent_encoding::percent_decode_str;

const KEY_HEADERS: [&str; 4] = ["authorization", "api-key", "x-api-key", "x-goog-api-key"];
/// Names are compared by their letters only, so that `$key`, `api_key` and `apiKey` all match.
const KEY_PARAMETERS: [&str; 5] = ["key", "apikey", "accesstoken", "bearertoken", "oauthtoken"];
const ROUTE_HEADER_STARTS: [&str; 7] = [
    "x-forwarded-method",
    "x-forwarded-prefix",
    "x-forwarded-uri",
    "x-http-method",
    "x-method-override",
    "x-original-",
    "x-rewrite-",
];

/// Many servers read `_` in a header's name as `-`.
pub fn is_key_header(name: &str) -> bool {
    KEY_HEADERS.contains(&&*name.replace('_', "-"))
}

pub fn is_route_header(name: &str) -> bool {
    let name = name.replace('_', "-");
    ROUTE_HEADER_STARTS.iter().any(|start| name.starts_with(start))
}

pub fn is_key_parameter(pair: &str) -> bool {
    KEY_PARAMETERS.contains(&&*letters(&name_in(pair)))
}

pub fn is_route_parameter(pair: &str) -> bool {
    let name = name_in(pair);
    name == "_method" || letters(&name) == "httpmethod"
}

/// Some servers take a semicolon for the start of another parameter.
pub fn parameters(query: Option<&str>) -> impl Iterator<Item = &str> {
    query.into_iter().flat_map(|query| query.split(['&', ';']))
}

/// Whether a server might not go by the request's own method and path.
pub fn changes_route(headers: &HeaderMap, query: Option<&str>) -> bool {
    headers.keys().any(|name| is_route_header(name.as_str()))
        || parameters(query).any(is_route_parameter)
}

fn name_in(pair: &str) -> String {
    let name = pair.split_once('=').map_or(pair, |(name, _)| name);
    percent_decode_str(name).decode_utf8_lossy().to_ascii_lowercase()
}

fn letters(name: &str) -> String {
    name.replace(|it: char| !it.is_ascii_alphabetic(), "")
}
