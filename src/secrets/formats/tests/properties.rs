use std::collections::HashMap;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{SEED, pairs, parse};
use crate::secrets::formats::shapes::without_secret_parts;
use crate::secrets::formats::{Format, placeholder};
use crate::testing::oracles::stand_ins::{
    CANARY, FORMATS, check_file, check_merge, check_secret, spellings, stand_in,
};
use crate::testing::seeded;

/// Whatever means something in one of the formats.
const SYNTAX: &str = r#"([ "'`\\#;!=:,&*|<>@%$/?é\[\]{}-]| #|: |://|\$\{A|<%=|%>|name|1){0,6}"#;

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_stand_in_is_the_same_for_every_secret(format in select(&FORMATS[..]), middle in SYNTAX) {
        check_secret(format, &middle);
    }

    #[test]
    fn a_key_with_a_secret_has_the_same_name_in_the_stand_in(
        spelled in "(§|//|ssh://|a@|[/@:.a]){1,8}",
    ) {
        let key = spelled.replace('§', &CANARY.repeat(2));
        let word = placeholder::placeholder_for(Path::new(SEED), "");
        let shown = without_secret_parts(&key, &word).unwrap_or(key.clone());
        prop_assert!(!shown.contains(CANARY), "{shown}");
        prop_assert_eq!(without_secret_parts(&shown, "¤"), without_secret_parts(&key, "¤"));
    }

    #[test]
    fn how_a_file_is_saved_changes_no_entry(
        format in select(&FORMATS[..]),
        which: Index,
        mark in select(&["", "\u{feff}"][..]),
        line_end in select(&["\n", "\r\n"][..]),
    ) {
        let clean = which.get(&spellings(format, CANARY)).replace('\r', "\n");
        let save = |text: &str| mark.to_owned() + &text.replace('\n', line_end);
        let copy = check_file(format, &save(&clean));
        prop_assert_eq!(copy, stand_in(format, &clean).as_deref().map(save));
    }

    #[test]
    fn a_file_with_no_secret_and_no_comment_is_its_own_stand_in(
        format in select(&FORMATS[..]),
        which: Index,
    ) {
        let text = stand_in(format, which.get(&spellings(format, CANARY)).as_str()).unwrap();
        prop_assert_eq!(parse(format, &text).stand_in(Path::new(SEED), &|_| true), text);
    }

    #[test]
    fn any_edit_is_merged_faithfully_or_refused(
        format in select(&FORMATS[..]),
        which: Index,
        at: Index,
        inserted in prop_oneof![SYNTAX, "\n[ a=:\"]{0,4}\n?"],
    ) {
        let text = which.get(&spellings(format, CANARY)).clone();
        let mut edited = check_file(format, &text).unwrap();
        edited.insert_str(at.index(edited.len() + 1), &inserted);
        check_merge(format, &text, &edited);

        let edited = stand_in(format, &text).unwrap().replace("8080", "9090");
        prop_assert_eq!(check_merge(format, &text, &edited), Some(text.replace("8080", "9090")));
    }

    /// A shell decides what an `.envrc` or a sourced `.env` means, and `shlex` splits as one does.
    #[test]
    fn dotenv_is_read_as_a_shell_reads_it(
        values in prop::collection::vec(r#"([a-z#][a-z=#:/@]{0,6})?|'[a-z #="\n]{0,6}'|"([a-z #='\n]|\\"){0,6}""#, 1..4),
        comment in "( # [a-z'\"]{0,3})?",
    ) {
        let lines = values.iter().enumerate().map(|(n, it)| format!("export A{n}={it}{comment}\n"));
        let text: String = lines.collect();
        let words = shlex::split(&text).unwrap().into_iter().filter(|word| word != "export");
        let read = pairs(Format::Dotenv, &text).into_iter().map(|(name, it)| format!("{name}={it}"));
        prop_assert_eq!(read.collect::<Vec<_>>(), words.collect::<Vec<_>>());
    }

    #[test]
    fn properties_are_read_as_java_reads_them(
        lines in prop::collection::vec(
            (" {0,2}", " ?[=:] ?", r#"([a-z #!:'"]|=a|\\[ntq\\ :]|\\u00e9|\\\n {0,2}[a-z]){0,6}"#, "(\n[#!][a-z=]{0,3})?"),
            1..4,
        ),
    ) {
        let line = |(n, (indent, sign, value, comment)): (usize, &(_, _, _, _))| {
            format!("{indent}a.{n}{sign}{value}{comment}\n")
        };
        let text: String = lines.iter().enumerate().map(line).collect();
        let expected = java_properties::read(text.as_bytes()).unwrap();
        prop_assert_eq!(HashMap::from_iter(pairs(Format::Properties, &text)), expected);
    }

    #[test]
    fn ini_is_read_as_python_reads_it(
        lines in prop::collection::vec(
            (" ?[=:] ?", "[a-z][a-z=: ]{0,4}(\n {1,3}[a-z][a-z=:]{0,4}){0,2}", "(\n[#;][a-z=]{0,3}|\n)?"),
            1..4,
        ),
    ) {
        let line = |(n, (sign, value, comment)): (usize, &(_, _, _))| format!("a{n}{sign}{value}{comment}\n");
        let text = format!("[s]\n{}", lines.iter().enumerate().map(line).collect::<String>());
        let mut ini = configparser::ini::Ini::new();
        ini.set_multiline(true);
        let section = ini.read(text.clone()).unwrap().remove("s").unwrap();
        let expected = section.into_iter().map(|(name, it)| (format!("s.{name}"), it.unwrap()));
        prop_assert_eq!(HashMap::<_, _>::from_iter(pairs(Format::Ini, &text)), expected.collect());
    }
}
