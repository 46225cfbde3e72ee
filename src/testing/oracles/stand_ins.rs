//! No secret or comment reaches a stand-in, and no edit of a stand-in moves or damages a secret.

use std::path::Path;

use crate::secrets::formats::{Document, Entry, Format, has_placeholder};
use crate::testing::fuzz::parts;

pub const FORMATS: [Format; 9] = [
    Format::Dotenv,
    Format::Json,
    Format::Yaml,
    Format::Toml,
    Format::Ini,
    Format::Properties,
    Format::Npmrc,
    Format::Yarnrc,
    Format::Xml,
];
/// Takes the place of each `@@` in a file.
pub const CANARY: &str = "Qz7Jx4Kv9Wm2";
const SEED: &str = "/project/settings";

/// The input is a digit that picks the format, and a file. Two more parts may follow: a piece of
/// the stand-in, and what an edit puts in its place. With no file, the last is tried as a secret.
pub fn check(input: &[u8]) {
    let Some((digit, input)) = input.split_first() else { return };
    let format = FORMATS[usize::from(digit.wrapping_sub(b'0')) % FORMATS.len()];
    let mut parts = parts(input).map(String::from_utf8_lossy);
    let [text, old, new] = [(); 3].map(|()| parts.next().unwrap_or_default());
    if text.is_empty() {
        return check_secret(format, &new);
    }
    let text = text.replace("@@", CANARY);
    if let Some(stand_in) = check_file(format, &text) {
        check_merge(format, &text, &stand_in.replacen(&*old, &new, 1));
    }
}

pub fn stand_in(format: Format, text: &str) -> Option<String> {
    Some(Document::parse(format, text).ok()?.stand_in(Path::new(SEED), &Entry::is_harmless))
}

/// Returns the stand-in, if the file has one.
pub fn check_file(format: Format, text: &str) -> Option<String> {
    let seed = Path::new(SEED);
    let real = Document::parse(format, text)
        .inspect_err(|why| assert!(!why.to_string().contains(CANARY)))
        .ok()?;
    real.has_secret_comment();
    let copy = real.stand_in(seed, &Entry::is_harmless);
    let read = Document::parse(format, &copy).unwrap_or_else(|why| panic!("{why}: {copy:?}"));
    let names = |it: &Document| it.entries().iter().map(|it| it.name.clone()).collect::<Vec<_>>();
    assert_eq!(names(&read), names(&real), "{text:?} {copy:?}");
    assert_eq!(read.stand_in(seed, &|_| true), copy, "a comment is left of {text:?}");

    // A key or a harmless value is shown on purpose, and so is the name of a YAML anchor.
    let mut may_show = format == Format::Yaml && text.contains('&');
    for (real, read) in real.entries().iter().zip(read.entries()) {
        let is_hidden = has_placeholder(read.value.as_bytes());
        assert!(!(real.is_harmless() && real.looks_secret()), "{text:?}");
        assert!(is_hidden || real.is_harmless(), "{text:?} {copy:?}");
        assert!(is_hidden || real.value.trim() == read.value.trim(), "{text:?} {copy:?}");
        // So is the host of a URL.
        may_show |= read.value.contains(CANARY) && (!is_hidden || read.value.contains("://"));
    }
    // The name of an empty section, list or element is a key that is in no entry's name.
    let has_sections = format != Format::Dotenv && text.contains(['[', '{', '<']);
    let is_in_name = names(&real).iter().any(|name| name.contains(CANARY));
    if !may_show && !is_in_name && copy.contains(CANARY) {
        assert!(has_sections && read.entries().iter().all(|it| !it.value.contains(CANARY)));
    }
    assert_eq!(real.merge(seed, &Entry::is_harmless, &copy).as_deref(), Ok(text));
    Some(copy)
}

/// Returns the merged file, if the edit is accepted.
pub fn check_merge(format: Format, text: &str, edited: &str) -> Option<String> {
    let real = Document::parse(format, text).ok()?;
    let merged = real
        .merge(Path::new(SEED), &Entry::is_harmless, edited)
        .inspect_err(|why| assert!(!why.to_string().contains(CANARY)))
        .ok()?;
    assert!(merged == text || !has_placeholder(merged.as_bytes()), "{merged:?}");
    let [result, edited] = [&merged, edited].map(|it| Document::parse(format, it).unwrap());
    assert_eq!(result.entries().len(), edited.entries().len(), "{merged:?}");
    let unnumbered = |it: &Entry| it.name.replace(|it: char| "[0123456789]".contains(it), "");
    for (entry, edited) in result.entries().iter().zip(edited.entries()) {
        let is_real =
            |real: &Entry| real.value == entry.value && unnumbered(real) == unnumbered(entry);
        assert_eq!(entry.name, edited.name, "{merged:?}");
        match has_placeholder(edited.value.as_bytes()) {
            true => assert!(real.entries().iter().any(is_real), "{merged:?}"),
            false => assert!(merged == text || entry.value == edited.value, "{merged:?}"),
        }
    }
    Some(merged)
}

/// However a secret is spelled, its stand-in is that of any other secret, or there is none.
pub fn check_secret(format: Format, middle: &str) {
    let (start, end) = CANARY.split_at(6);
    let secret = format!("{start}{}{end}", middle.replace(char::is_control, ""));
    for (file, other) in spellings(format, &secret).iter().zip(spellings(format, CANARY)) {
        let other = stand_in(format, &other).unwrap_or_else(|| panic!("{other:?} is refused"));
        assert!(!other.contains(start) && other.contains("8080"), "{other:?}");
        // Only the quotes may differ, where the secret has a quote or a backslash of its own.
        if let Some(copy) = stand_in(format, file) {
            assert_eq!(
                copy.replace(['"', '\'', '`'], ""),
                other.replace(['"', '\'', '`'], ""),
                "{file:?}"
            );
        }
    }
}

/// Files that have the secret, which is one line, in each way that the format can write it.
pub fn spellings(format: Format, secret: &str) -> Vec<String> {
    let json = serde_json::Value::from(secret).to_string();
    let escapes = |write: fn(u32) -> String| secret.chars().map(|it| write(it.into())).collect();
    let utf16: String = secret.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
    let utf32: String = escapes(|it| format!("\\U{it:08x}"));
    let xml = quick_xml::escape::escape(secret);
    let (file, values) = match format {
        Format::Dotenv => (
            "# ¤\nexport PASSWORD=§\nPORT=8080\n",
            vec![
                secret.to_owned(),
                format!("{json} # {secret}"),
                format!("'{secret}'"),
                format!("`{secret}`"),
                format!("\"{secret}\""),
                format!("\"\nA=1\n{}", &json[1..]),
                format!("-----BEGIN KEY-----\nAB=\n{secret}\n-----END KEY-----"),
            ],
        ),
        Format::Json => (
            "{\"password\": §, // ¤\n\"port\": 8080}",
            vec![json.clone(), format!("\"{utf16}\""), format!("[{json}]")],
        ),
        Format::Yaml => (
            "# ¤\npassword: §\nport: 8080\n",
            vec![
                json.clone(),
                format!("\"{utf32}\""),
                format!("'{}'", secret.replace('\'', "''")),
                format!("|\n  {secret}\n\n  name: {secret}"),
                format!(">- # {secret}\n  {secret}"),
                format!("&a !!str {json}\nname: *a"),
                format!("\n  - {json}"),
            ],
        ),
        Format::Toml => (
            "[a] # ¤\npassword = §\nport = 8080\n",
            vec![
                json.clone(),
                format!("\"{utf32}\""),
                format!("'{}'", secret.replace('\'', "")),
                format!("\"\"\"\nname = 1\\\n{}\"\"", &json[1..]),
                format!("{{ name = {json} }}"),
            ],
        ),
        Format::Ini => (
            "[a]\n; ¤\npassword = §\nport: 8080\n",
            vec![secret.to_owned(), json.clone(), format!("{secret}\n  name = {secret}")],
        ),
        Format::Properties => (
            "! ¤\ndb.password=§\nport : 8080\n",
            vec![secret.to_owned(), utf16, format!("a\\\n  name={}", secret.replace('\\', "\\\\"))],
        ),
        Format::Npmrc => {
            ("; ¤\r//a.example/:_authToken=§\rport=8080\r", vec![secret.to_owned(), json.clone()])
        }
        Format::Yarnrc => {
            ("# ¤\n\"_authToken\" §\nport 8080\n", vec![secret.to_owned(), json.clone()])
        }
        Format::Xml => (
            "<a>§<port>8080</port></a>",
            vec![
                format!("<password>{xml}<!-- {} -->{xml}</password>", xml.replace('-', "")),
                format!("<password><![CDATA[{}]]></password>", secret.replace('>', "")),
                format!("<password>{}</password>", escapes(|it| format!("&#{it};")) as String),
                format!("<add key='Password' value=\"{xml}\"/>"),
            ],
        ),
    };
    // An ERB tag would reach from one line into the next, for Rails too.
    let comment = secret.replace("<%", "");
    let (before, after) = file.split_once('§').expect("each file has a place for the value");
    let (before, after) = (before.replace('¤', &comment), after.replace('¤', &comment));
    values.iter().map(|value| format!("{before}{value}{after}")).collect()
}
