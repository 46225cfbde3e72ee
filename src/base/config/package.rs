//! The npm package that provides an agent's ACP adapter.

use std::str::FromStr;

use crate::base::error::{Error, Result};

/// A registry package at an exact version. It is never a URL, a path or one of npm's options.
#[derive(Debug, Clone, PartialEq)]
pub struct Package {
    pub name: String,
    pub version: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Release {
    Pinned,
    Latest,
}

impl Package {
    pub fn at(&self, release: Release) -> String {
        let version = if release == Release::Latest { "latest" } else { &self.version };
        format!("{}@{version}", self.name)
    }
}

impl FromStr for Package {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let shape = r"^((?:@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*)@(\d+\.\d+\.\d+(?:[-+][\w.+-]+)?)$";
        let parts = regex_lite::Regex::new(shape).expect("the pattern is valid").captures(text);
        let package = parts.map(|parts| Self { name: parts[1].into(), version: parts[2].into() });
        // npm treats a name that ends like an archive as a local file.
        let is_archive = [".tgz", ".tar", ".tar.gz"].iter().any(|end| text.ends_with(end));
        package.filter(|_| !is_archive).ok_or_else(|| {
            Error::usage(format!("package: {text:?} is not a name with an exact version"))
                .fix("write it like \"@example/adapter@1.2.3\"")
        })
    }
}
