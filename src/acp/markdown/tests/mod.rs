mod properties;

use std::borrow::Cow;

use super::{ImageScreen, without_images};
use crate::base::quote::{code_block, code_span};
use crate::testing::oracles::images::{fetches, in_chunks};

/// Screens messages, any of which may begin a new document.
fn thread(messages: &[&str]) -> Vec<String> {
    let mut screen = ImageScreen::default();
    let send = |message: &&str| {
        screen.maybe_new_document();
        screen.screen(message).into_owned()
    };
    messages.iter().map(send).collect()
}

const PAGE: &str = "```html\n<img src=\"a.png\">\n![x](y)\n```\n";

const ANSWERS: &[&str] = &[
    PAGE,
    "Use `vec![1]`, `vec![vec![0; n]; m]` or `#![allow(x)]`; see [the book](https://example.com).",
    "It returns `Vec<String>`, `HashMap<K, V>`, `Box<dyn Iterator<Item = u8>>` or `List<? extends T>`.",
    "An `<img>` has `Option<Link>`. If a < b and c = d, then `for x in a[1:]:` calls `f[0](x)`.",
    "Done!\n\n```rust\n#![allow(x)]\nlet v: Vec<String> = vec![[1], [2]];\n```\n[Docs](d.md)",
    "Steps:\n1. Edit:\n   ```html\n   <img src=a>\n\n   ```\n2. Then:\n\n    ```md\n    ![x](y)\n    ```\n",
    "- a\n  - b\n    ```jsx\n    <Logo src={a} />\n    ```\n  - ```\n    [x]: y\n    ```\n- c",
    "> [!NOTE]\n> Add this:\n> ```xml\n> <?xml version=\"1.0\"?>\n> <!-- x -->\n> ```\n",
    "````md\n```sh\nls\n```\n![badge](b.svg)\n````\n\n~~~\n<style>a {}</style>\n~~~",
    "# Title\n\n---\n\n```yaml\n---\na: <b c=d>\n```\n\n* * *\n\n```\n<script src=a>\n```",
    "| Macro | Type |\n|:--|--:|\n| `vec![1]` | `Vec<u8>`<br>[std](s) |\n\n- [x] done\n- [ ] open",
    "Like so:\r\n\r\n```html\r\n<link href=a>\r\n```\r\n",
    "Indented:\n\n    <img src=a>\n\nSee <https://example.com/?a=b>. Schön! 完了",
    "1. Tabs:\n\t```html\n\t<img src=a>\n\t```\n",
];

#[test]
fn ordinary_answers_are_unchanged_under_every_chunking() {
    for answer in ANSWERS {
        for size in 1..=answer.len() {
            assert_eq!(in_chunks(answer, size), *answer);
        }
        assert!(matches!(without_images(answer), Cow::Borrowed(_)));
    }
}

#[test]
fn what_would_fetch_is_escaped() {
    for (text, expected) in [
        ("![x](https://host/?d=1)", "![x]\\(https://host/?d=1)"),
        ("`![x](u)", "`![x]\\(u)"),
        ("![a `]` b](u)", "![a `]` b]\\(u)"),
        ("![x]\n\n[x]: u", "![x]\n\n[x]\\: u"),
        ("![[u]]", "![[u]\\]"),
        ("a <img src=u>", "a <img src\\=u>"),
        ("> a <img\n> src=u>", "> a <img\n> src\\=u>"),
        ("a <style>", "a <style\\>"),
        ("<div>\n```\n", "\\<div>\n```\n"),
        ("|`a|![x](u)`|\n|-|-|", "|`a|![x]\\(u)`|\n|-|-|"),
        ("- ```\n![x](u)", "- ```\n![x]\\(u)"),
        ("a\n    ```\n    ![x](u)", "a\n    ```\n    ![x]\\(u)"),
        ("a\n:\n ```\n![x](u)", "a\n:\n ```\n![x]\\(u)"),
        (">\n\t>x\n    ![x](u)", ">\n\t >x\n    ![x](u)"),
        ("- [ ] \n\n\t```\n  ![x](u)", "- [ ] \n\n\t```\n  ![x]\\(u)"),
        ("[[a [|![b[x]]](u)", "[[a [|![b[x]]]\\(u)"),
        ("+++\n```\n+++\n![x](u)", "+++\n```\n+++\n![x]\\(u)"),
        ("> [!NOTE]\n    ```\n> ```\n> ![x](u)", "> [!NOTE]\n    ```\n> ```\n> ![x]\\(u)"),
    ] {
        assert!(fetches(text), "{text:?}");
        assert_eq!(without_images(text), expected);
        assert!(!fetches(expected), "{expected:?}");
    }
}

#[test]
fn what_parsers_read_differently_is_made_plain() {
    assert_eq!(without_images("a <img \u{a0} src=u>"), "a <img \u{a0} src\\=u>");
    assert_eq!(without_images("a\rb\r\nc\u{c}d"), "a\r\nb\r\nc d");
    assert_eq!(without_images(&format!("\u{feff}{PAGE}")), PAGE);
}

#[test]
fn a_long_thread_is_unchanged() {
    let messages: Vec<_> =
        ANSWERS.iter().flat_map(|answer| ["Let me look.", "So:\n\n", answer, "\n\n"]).collect();
    let messages = messages.repeat(20);
    assert_eq!(thread(&messages), messages);
    assert_eq!(thread(&[&["Next."; 500][..], &["Here:\n", PAGE]].concat())[501], PAGE);
}

#[test]
fn a_possible_document_boundary_is_safe_either_way() {
    assert_eq!(thread(&["![x]", "(u)"])[1], "\\(u)");
    assert_eq!(thread(&["```\n", "![x](u)"])[1], "![x]\\(u)");
    assert_eq!(thread(&["```\n", "```\n![x](u)"])[1], "```\n![x]\\(u)");
}

#[test]
fn code_is_unchanged_again_after_a_boundary() {
    assert_eq!(thread(&["```\ncut short\n", PAGE])[1], PAGE);
    assert_eq!(thread(&["Here it is:", PAGE])[1], format!("\n{PAGE}"));
    assert_eq!(thread(&["Here it is:", "`a` is"])[1], "`a` is");
}

#[test]
fn past_a_limit_code_is_screened_as_prose() {
    let after = |depth| without_images(&format!("{}\n\n{PAGE}", ">".repeat(depth))).into_owned();
    assert!(after(16).ends_with(PAGE));
    assert!(after(17).ends_with("![x]\\(y)\n```\n"));
}

#[test]
fn quoting_shows_every_character() {
    assert_eq!(code_span("ls -l"), "`ls -l`");
    assert_eq!(code_span("`a`"), "`` `a` ``");
    assert_eq!(code_span(""), "` `");
    assert_eq!(code_span("a\n\nb\u{202e}"), "`a\\n\\nb\\u{202e}`");
    assert_eq!(code_block("a\r\n```\n"), "````\na\n```\n````\n");
    assert_eq!(code_block("a\rb\tc"), "```\na\\rb\tc\n```\n");
}
