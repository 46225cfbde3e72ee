mod judging;
mod merging;
mod properties;
mod reading;

use std::path::Path;

use regex_lite::Regex;

use super::{Document, Entry, Format};

const SEED: &str = "/project/settings";

fn parse(format: Format, text: &str) -> Document {
    Document::parse(format, text).unwrap_or_else(|why| panic!("{why}: {text:?}"))
}

fn stand_in(format: Format, text: &str) -> String {
    parse(format, text).stand_in(Path::new(SEED), &Entry::is_harmless)
}

/// The stand-in with `§` for each placeholder, and `¤` for each that is a number.
fn outline(format: Format, text: &str) -> String {
    let [word, number] =
        ["BoxgatePlaceholder[0-9a-f]{22}", r"26942830\d{7}"].map(|it| Regex::new(it).unwrap());
    number.replace_all(&word.replace_all(&stand_in(format, text), "§"), "¤").into_owned()
}

fn pairs(format: Format, text: &str) -> Vec<(String, String)> {
    parse(format, text).entries.into_iter().map(|it| (it.name, it.value)).collect()
}

/// A made-up token, put together here so that no scanner finds one in the source.
fn token(prefix: &str) -> String {
    format!("{prefix}q7Zp2Lx9Vb4Nc8Rt1Km5Hd3Gs6Jw0Fy8Tq2B")
}
