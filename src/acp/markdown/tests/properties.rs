//! Generated texts, judged by a real parser.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::acp::markdown::without_images;
use crate::testing::oracles::images as oracle;
use crate::testing::seeded;

#[rustfmt::skip]
const INLINE: &[&str] = &[
    "!", "[", "]", "(", ")", "![", "![", "](", "](u)", "](u)", "![x]", "[x]", "[x]: u", "]:", ":",
    "[]", "[[", "]]", "![[", "[^x]", "[^x]: ", "![^x]", "![x](u)", "`", "`", "``", "```", "~~~",
    "\\", "$", "$$", "|", "\n-|-\n", "*", "_", "~", "^", "\"", "'", "{", "}", "# ", "x", "é", " ",
    " ", "\t", "\n", "\n", "\n\n", "\r", "\r\n", "\n> ", "> ", "- ", "[ ] ", "<", ">", "/", "=", "?",
    "<img", "<img ", " src", "src=u", "=u>", "<b", "<div>", "</div>", "<pre>", "<sTyle", "<script",
    "<!--", "-->", "<?", "?>", "<![CDATA[", "<!X", "<a:b", "&lt;", "\u{c}", "\u{b}", "\0",
    "\u{feff}", "\u{a0}",
];
#[rustfmt::skip]
const BRACKETS: &[&str] = &[
    "![", "![", "[", "[", "]", "]", "]", "[[", "]]", "(u)", "(", ")", "!", "x", "x", "|", "`", "$",
    "\\", "^", ":", " ", "\n", "\n\n", "<x:", ">", "*",
];
#[rustfmt::skip]
const IN_TAG: &[&str] =
    &[" ", " ", "\n", "\n>", "\r", "\t", "src", "_", ":", ".", "-", "/", "<", ">", "?", "\\", "|"];
#[rustfmt::skip]
const MARGINS: &[&str] = &[
    " ", " ", "  ", "  ", "  ", "   ", "    ", "\t", ">", "> ", "> ", "- ", "- ", "-", "* ", "+ ",
    "1. ", "2. ", "10) ", "1.", "01. ", ": ", ":", "-\t", "- [ ] ",
];
#[rustfmt::skip]
const BODIES: &[&str] = &[
    "```", "```", "```", "```", "```", "````", "~~~", "```x", "``` ", "```\t", "``` `", "~~~ `", "",
    "", "", "x", "x", "![x](u)", "![x](u)", "![x](u)", "<img src=u>", "![x]", "[x]: u", "[^x]:",
    "---", "+++", "...", "===", "* * *", "# x", "a|b", "-|-", "|-|", "|-", "[!NOTE]", "[ ]", "<div>", "\r",
    "                                                                                  ",
    "----------------------------------------------------------------------------------",
];

fn tokens() -> impl Strategy<Value = Vec<&'static str>> {
    let line = (prop::collection::vec(select(MARGINS), 0..3), select(BODIES))
        .prop_map(|(margin, body)| [&margin[..], &[body, "\n"]].concat());
    let lines = prop::collection::vec(line, 1..9).prop_map(|lines| lines.concat());
    let mixture = |tokens| prop::collection::vec(select(tokens), 1..16);
    let between = |start, tokens, end| {
        prop::collection::vec(select(tokens), 0..9)
            .prop_map(move |middle| [&[start], &middle[..], &[end]].concat())
    };
    prop_oneof![
        4 => lines,
        1 => mixture(INLINE),
        1 => mixture(BRACKETS),
        1 => between("![", BRACKETS, "](u)"),
        1 => between("> x <img", IN_TAG, "=u>"),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), ..seeded(1500) })]

    #[test]
    fn no_prefix_fetches(tokens in tokens()) {
        oracle::no_prefix_fetches(&tokens.concat());
    }

    #[test]
    fn no_choice_of_documents_fetches(
        tokens in tokens(),
        boundaries in prop::collection::vec(0..24usize, 1..4),
    ) {
        oracle::no_choice_of_documents_fetches(&tokens, &boundaries);
    }

    #[test]
    fn chunking_changes_nothing(tokens in tokens(), size in 1..5usize) {
        let text = tokens.concat();
        prop_assert_eq!(super::in_chunks(&text, size), without_images(&text));
    }

    #[test]
    fn quoted_text_stays_code(tokens in tokens()) {
        oracle::quoted_text_stays_code(&tokens.concat());
    }
}
