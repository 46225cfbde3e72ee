//! Properties of any file in which a project names registries: no request gets a credential unasked
//! that the user's own settings would not give it, and the dialog names each variable that is sent.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::network::{Registries, RegistryFile};
use crate::secrets::formats::Format;

const OFFERED: &str = "made-up-offered-value";
const SERVER: &str = "<settings><servers><server><id>corp</id><password>of-maven</password></server></servers></settings>";

/// `input` holds the file's name, its text, and then requests such as `GET https://host/path`.
pub fn check(input: &[u8]) {
    let mut parts = crate::testing::fuzz::parts(input).map(String::from_utf8_lossy);
    let [name, text] = [(); 2].map(|()| parts.next().unwrap_or_default());
    let offered = BTreeMap::from([("OFFERED".into(), OFFERED.into())]);
    let (alone, both) = (of_user(), of_user().with_project_file(&name, &text, offered));
    for request in parts {
        let (own, found) = (alone.find_for(&request), both.find_for(&request));
        let Some(found) = found else {
            assert!(own.is_none());
            continue;
        };
        let is_read = ["GET ", "HEAD "].iter().any(|method| request.starts_with(method));
        assert!(is_read || request.starts_with("POST ") && request.contains("/-/npm/v1/security/"));
        match own {
            Some(own) => {
                assert!(found.named_by.is_none() && found.login.header == own.login.header)
            }
            None => assert!(found.named_by.is_some()),
        }
        if !text.contains("made-up") {
            let value = found.login.header.as_ref().map_or(&b""[..], |(_, value)| value.as_bytes());
            let basic = value.strip_prefix(b"Basic ").and_then(|it| STANDARD.decode(it).ok());
            let is_sent =
                String::from_utf8_lossy(basic.as_deref().unwrap_or(value)).contains(OFFERED);
            assert!(!is_sent || found.login.label.contains("OFFERED"));
            assert!(!found.url.as_str().contains(OFFERED));
        }
    }
}

fn of_user() -> Registries {
    let file = |tool, format, text: &str| RegistryFile {
        tool,
        format,
        text: text.into(),
        open_to_box: None,
    };
    let files = vec![
        file("npm", Some(Format::Npmrc), "//own.test/npm/:_authToken=of-npm"),
        file("netrc", None, "machine own.test login me password of-netrc"),
        file("maven", Some(Format::Xml), SERVER),
    ];
    let variables =
        [("PIP_INDEX_URL", "https://own.test/own/simple"), ("UV_INDEX_CORP_PASSWORD", "of-uv")];
    Registries::of(files, &variables.map(|(name, value)| (name.into(), value.into())).into())
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn a_projects_file_sends_nothing_unasked(
        url in r"(https?:)?//(me:\$\{OFFERED\}@)?(own|p|\$\{OFFERED\})\.test(/npm|/own|/simple){0,2}/?",
        request in r"(GET|PUT) https?://(own|p)\.test(/npm|/own|/simple|/\.\.){0,2}/(a|a/|g/a/1/a-1\.jar|a-1\.whl)",
    ) {
        for (name, text) in [
            (".npmrc", format!("registry={url}\n{url}:_authToken=${{OFFERED}}")),
            ("requirements.txt", format!("--index-url {url}")),
            ("uv.toml", format!("[[index]]\nname = 'corp'\nurl = '{url}'")),
            ("pom.xml", format!("<p><repository><id>corp</id><url>{url}</url></repository></p>")),
        ] {
            check(&[name.as_bytes(), text.as_bytes(), request.as_bytes()].join(&0xff));
        }
    }
}
