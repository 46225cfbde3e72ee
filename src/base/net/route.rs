//! The requests that a rule names, by their method and path.

use std::str::FromStr;

use hyper::Method;
use percent_encoding::percent_decode_str;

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
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    method: Option<Method>,
    segments: Vec<String>,
}

impl Route {
    pub fn allows(&self, method: &Method, path: &str) -> bool {
        PlainPath::new(path).is_some_and(|path| self.matches(method, &path))
    }

    fn matches(&self, method: &Method, path: &PlainPath<'_>) -> bool {
        if !self.method.as_ref().map_or(METHODS.contains(method), |only| only == method) {
            return false;
        }
        let mut given = path.0.iter();
        for segment in &self.segments {
            match (segment.as_str(), given.next()) {
                ("**", _) => return true,
                ("*", Some(text)) if is_name(&decoded(text)) || is_arn(&decoded(text)) => {}
                (wanted, Some(text)) if wanted == *text => {}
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
            "**" if index + 1 == parts.len() => Ok(part.to_owned()),
            _ if part == "*" || !part.contains('*') => Ok(part.to_owned()),
            _ => Err(wrong("* stands for a whole segment, and ** comes last")),
        });
        Ok(Self { method: known.cloned(), segments: segments.collect::<Result<_, _>>()? })
    }
}

/// The segments of a path that means the same however a server decodes or normalises it.
pub struct PlainPath<'a>(Vec<&'a str>);

impl<'a> PlainPath<'a> {
    pub fn new(path: &'a str) -> Option<Self> {
        let segments: Vec<&str> = path.strip_prefix('/')?.split('/').collect();
        let named = segments.strip_suffix(&[""]).unwrap_or(&segments);
        let is_plain = |segment: &&str| {
            let segment = decoded(segment);
            is_name(&segment) || is_scoped_package(&segment) || is_arn(&segment)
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

/// Bedrock takes a model's ARN, with its one slash encoded, as a single segment.
fn is_arn(segment: &[u8]) -> bool {
    segment.starts_with(b"arn:aws") && segment.splitn(2, |&byte| byte == b'/').all(is_name)
}

/// npm asks for `@scope%2fname`. It is one segment to some servers and two to others, so `*`
/// does not match it; `**` does.
fn is_scoped_package(segment: &[u8]) -> bool {
    segment.starts_with(b"@") && segment.splitn(2, |&byte| byte == b'/').all(is_name)
}
