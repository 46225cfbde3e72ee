//! The requests to which a broker adds its credential.

use std::str::FromStr;

use hyper::Method;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

/// Not TRACE, which echoes the credential, nor CONNECT.
const METHODS: [Method; 7] = [
    Method::GET,
    Method::HEAD,
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::DELETE,
    Method::OPTIONS,
];

/// A method and a path, like `GET /v1/models/*`. `*` is any method or one segment, `**` the rest.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Route {
    method: Option<Method>,
    segments: Vec<Segment>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Segment {
    Exactly(String),
    Any,
    Rest,
}

impl Route {
    pub(super) fn matches(&self, method: &Method, path: &PlainPath<'_>) -> bool {
        if !self.method.as_ref().map_or(METHODS.contains(method), |only| only == method) {
            return false;
        }
        let mut given = path.0.iter();
        for segment in &self.segments {
            match (segment, given.next()) {
                (Segment::Rest, _) => return true,
                (Segment::Exactly(wanted), Some(text)) if wanted == text => {}
                (Segment::Any, Some(text)) if is_name(&decoded(text)) => {}
                _ => return false,
            }
        }
        given.next().is_none()
    }
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong =
            |why: &str| format!("{text:?} is not a route like \"POST /v1/messages\": {why}");
        let [method, path] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(wrong("write a method and a path"));
        };
        let known = METHODS.iter().find(|known| known.as_str().eq_ignore_ascii_case(method));
        if known.is_none() && method != "*" {
            return Err(wrong("the method is GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS or *"));
        }
        let PlainPath(parts) = PlainPath::new(path)
            .ok_or_else(|| wrong("the path starts with / and has no .., // or query"))?;
        let segments = parts.iter().enumerate().map(|(index, &part)| match part {
            "*" => Ok(Segment::Any),
            "**" if index + 1 == parts.len() => Ok(Segment::Rest),
            _ if part.contains('*') => {
                Err(wrong("* stands for a whole segment, and ** comes last"))
            }
            _ => Ok(Segment::Exactly(part.to_owned())),
        });
        Ok(Self { method: known.cloned(), segments: segments.collect::<Result<_, _>>()? })
    }
}

impl TryFrom<String> for Route {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// The segments of a path that means the same however a server decodes or normalises it.
pub(super) struct PlainPath<'a>(Vec<&'a str>);

impl<'a> PlainPath<'a> {
    pub fn new(path: &'a str) -> Option<Self> {
        let segments: Vec<&str> = path.strip_prefix('/')?.split('/').collect();
        let named = segments.strip_suffix(&[""]).unwrap_or(&segments);
        let is_plain = |segment: &&str| {
            let segment = decoded(segment);
            is_name(&segment) || is_scoped_package(&segment)
        };
        named.iter().all(is_plain).then_some(Self(segments))
    }
}

fn decoded(segment: &str) -> Vec<u8> {
    percent_decode_str(segment).collect()
}

fn is_name(segment: &[u8]) -> bool {
    segment.iter().any(|&byte| byte != b'.')
        && segment.iter().all(|byte| byte.is_ascii_graphic() && !br"/\%;?#".contains(byte))
}

/// npm asks for `@scope%2fname`. It is one segment to some servers and two to others, so `*`
/// does not match it; `**` does.
fn is_scoped_package(segment: &[u8]) -> bool {
    segment.starts_with(b"@") && segment.splitn(2, |&byte| byte == b'/').all(is_name)
}
