use std::path::Path;

use super::{SEED, pairs, parse, stand_in, token};
use crate::secrets::formats::Format::{self, *};
use crate::secrets::formats::{Entry, Unmergeable};

fn merge(format: Format, text: &str, edit: impl Fn(&str) -> String) -> Result<String, Unmergeable> {
    parse(format, text).merge(Path::new(SEED), &Entry::is_harmless, &edit(&stand_in(format, text)))
}

#[test]
fn an_edit_of_the_stand_in_is_the_same_edit_of_the_real_file() {
    let dotenv = "\u{feff}# a\r\nPORT=80 # b\r\n\r\n# c\r\nKEY=\"x\r\ny\" # d\r\nEND=1\r\n# e\r\n";
    let json = "{\n  // a\n  \"l\": [\n    {\"token\": \"x\"} /* b */\n  ],\n  \"pin\": 1234\n}\n";
    let yaml = "# a\nd: &d\n  key: | # b\n    x\n  port: 1 # c\np:\n  <<: *d\n";
    let secret_key = &format!("//h/{}/:_authToken=x\rfund=true\r", token(""));
    for (format, text, old, new) in [
        (Dotenv, dotenv, "PORT=80", "PORT=81"),
        (Dotenv, dotenv, "END=1", "NEW=\r\nEND=1"),
        (Json, json, "[\n", "[\n    {\"token\": \"new\"},\n"),
        (Yaml, yaml, "port: 1", "port: 2"),
        (Yaml, yaml, "p:\n", "p:\n  host: db\n"),
        (Toml, "[a] # a\ntoken = 'x'\n\n# b\n[b]\n", "[b]\n", "[b]\nc = 1\n"),
        (Ini, "[a]\npassword = x\n  y\n; a\nport = 1\n", "port = 1", "port = 2"),
        (Properties, "# a\nkey=x\\\n  y\nport=1", "port=1", "port=1\nb=2"),
        (Npmrc, secret_key, "fund=true", "fund=false"),
        (Xml, "<a>\n<!-- a -->\n<s><password>x</password></s>\n</a>", "</a>", "<s/></a>"),
    ] {
        assert_eq!(merge(format, text, |it| it.replace(old, new)), Ok(text.replace(old, new)));
    }
}

#[test]
fn a_variable_can_be_appended_replaced_or_removed_and_the_comments_stay() {
    let text = "# a\nA=x # b\nB=y\n# c";
    let without_a = |it: &str| it.split_once('\n').unwrap().1.to_owned();
    assert_eq!(merge(Dotenv, text, |it| format!("{it}C=\n")).unwrap(), format!("{text}\nC=\n"));
    assert_eq!(merge(Dotenv, text, without_a).unwrap(), "# a\n# b\nB=y\n# c\n");
    let replaced = merge(Dotenv, text, |it| format!("A=${{A}}\n{}", without_a(it)));
    assert_eq!(replaced.unwrap(), "# a\nA=${A} # b\nB=y\n# c\n");
}

#[test]
fn a_tool_may_write_the_whole_file_anew() {
    let sorted = |it: &str| {
        pairs(Dotenv, it)
            .iter()
            .rev()
            .map(|(name, value)| format!("{name}=\"{value}\"\n"))
            .collect()
    };
    let merged = merge(Dotenv, "# a\nB='x y' # b\n# c\nA=1\n", sorted);
    assert_eq!(merged.unwrap(), "# c\nA=\"1\"\n# a\nB='x y' # b\n");

    let as_json = |it: &str| serde_saphyr::from_str::<serde_json::Value>(it).unwrap().to_string();
    let text = "a:\n  key: |\n    x\n    y\n  pass: a, b # c\n  pin: 1234\n";
    let merged = merge(Yaml, text, as_json).unwrap();
    assert_eq!(pairs(Yaml, &merged), pairs(Yaml, text));
    assert!(merged.contains("# c"), "{merged}");
}

#[test]
fn no_edit_moves_a_secret() {
    use Unmergeable::*;
    let dotenv = "PORT=1\nKEY=x\nURL=mysql://u:y@db/app\nALIAS=${KEY}\n";
    let moved = |line| MovedPlaceholder { line };
    for (format, text, old, new, expected) in [
        (Dotenv, dotenv, "KEY=", "VITE_X=", moved(2)),
        (Dotenv, dotenv, "KEY=", "KEY=a", moved(2)),
        (Dotenv, dotenv, "KEY=", "# KEY=", moved(2)),
        (Dotenv, dotenv, "@db", "@other.example", moved(3)),
        (Dotenv, dotenv, "PORT=1", "VITE_X=a'", UnclearEnd { line: 1 }),
        (Dotenv, dotenv, "PORT=1", "VITE_X=\"a\\\\\"", UnclearEnd { line: 1 }),
        (Dotenv, dotenv, "PORT=1", "VITE_X=$KEY", NewReference { line: 1 }),
        (Dotenv, dotenv, "PORT=1", "VITE_X=${A:-${ALIAS}}", NewReference { line: 1 }),
        (Ini, "name = a\nkey = x\n", "key", "  key", moved(1)),
        (Ini, "name = a\nkey = x\n", "= a", "= %(key)s", NewReference { line: 1 }),
        (Properties, "name=a\nkey=x\n", "=a", "=a\\", moved(1)),
        (Yaml, "a: &a {key: x}\nb: 1\n", "b: 1", "b: *a", moved(1)),
        (Yaml, "- name: TOKEN\n  value: x\n", "TOKEN", "VITE_X", moved(2)),
        (Json, r#"{"a": {"pin": 1234}}"#, "\"a\"", "\"b\"", moved(1)),
    ] {
        assert_eq!(merge(format, text, |it| it.replacen(old, new, 1)), Err(expected), "{new}");
    }
    assert_eq!(merge(Dotenv, "KEY=x\n", |it| it.repeat(2)), Err(moved(2)));
    assert_eq!(merge(Dotenv, "KEY=x\n", |it| format!("VITE_X=\"\n{it}\"")), Err(moved(1)));
    assert!(matches!(merge(Dotenv, "KEY=x\n", |it| format!("A=\"\n{it}")), Err(Unparsed(_))));
}

#[test]
fn a_comment_cannot_be_caught_in_a_value() {
    let caught = |it: &str| it.replace("A=1", "VITE_X=\"\nA=1").replace("B=1", "B=1\n\"");
    let merged = merge(Dotenv, "A=1\n# old token\nB=1\n", caught).unwrap();
    assert_eq!(merged, "VITE_X=\"\nA=1\nB=1\n\"\n# old token\n");
}
