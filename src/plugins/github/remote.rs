//! Git's smart HTTP protocol over the plugins' client, so that no git process ever has the token.

use std::io::{self, Read};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use url::Url;

use crate::base::error::Context;
use crate::plugins::{Auth, Call, Error, Request, Result};

pub const FLUSH: &str = "0000";

pub struct Remote<'a> {
    pub web: Url,
    pub owner: &'a str,
    pub repo: &'a str,
    pub call: &'a Call,
}

pub struct Reference {
    pub name: String,
    pub object: String,
}

impl Remote<'_> {
    /// `service` is `git-upload-pack` or `git-receive-pack`.
    pub async fn references(&self, service: &str) -> Result<Vec<Reference>> {
        let request = self.request("GET", &["info", "refs"]).query("service", service);
        let response = self.call.send(request).await?.success()?;
        let (mut rest, mut references) = (response.body.as_slice(), Vec::new());
        while !rest.is_empty() {
            let line =
                read_pkt_line(&mut rest).context("the answer is not git's")?.unwrap_or_default();
            let entry = line.split('\0').next().and_then(|entry| entry.split_once(' '));
            if let Some((object, name)) = entry.filter(|(object, _)| is_object_name(object)) {
                references.push(Reference { name: name.into(), object: object.into() });
            }
        }
        Ok(references)
    }

    pub fn post(&self, service: &str, body: Vec<u8>) -> Request {
        self.request("POST", &[service])
            .header("Accept", format!("application/x-{service}-result"))
            .body(&format!("application/x-{service}-request"), body)
    }

    fn request(&self, method: &str, rest: &[&str]) -> Request {
        let token = self.call.credential().token.as_deref().unwrap_or_default();
        let value = format!("Basic {}", BASE64_STANDARD.encode(format!("x-access-token:{token}")));
        Request::new(method, [&[self.owner, &format!("{}.git", self.repo)], rest].concat())
            .below(self.web.clone())
            .auth(Auth { header: "Authorization".into(), value })
    }
}

pub fn is_object_name(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Follows the rules of `git check-ref-format`.
pub fn check_branch(name: &str) -> Result<()> {
    let is_fine =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    let is_banned = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    let is_valid = name.len() <= 255
        && name.split('/').all(is_fine)
        && !name.contains(is_banned)
        && !["..", "@{"].iter().any(|pair| name.contains(pair))
        && !name.ends_with('.')
        && !name.starts_with("refs/")
        && name != "HEAD";
    if is_valid { Ok(()) } else { Err(Error::usage("that is not a branch's name")) }
}

/// Frames `text` as a pkt-line.
pub fn pkt_line(text: &str) -> String {
    format!("{:04x}{text}", text.len() + 4)
}

/// Returns `None` for a flush packet, which ends a section.
pub fn read_pkt_line(input: &mut impl Read) -> io::Result<Option<String>> {
    let mut digits = [0; 4];
    input.read_exact(&mut digits)?;
    let length =
        usize::from_str_radix(&String::from_utf8_lossy(&digits), 16).map_err(io::Error::other)?;
    let Some(length) = length.checked_sub(4) else { return Ok(None) };
    let mut text = vec![0; length];
    input.read_exact(&mut text)?;
    Ok(Some(String::from_utf8_lossy(&text).trim_end_matches('\n').to_owned()))
}
