//! Checks the image screen and the quoting with a real Markdown parser.

use pulldown_cmark::{Event, Options, Parser, Tag};

use crate::acp::markdown::{ImageScreen, without_images};
use crate::base::quote::{code_block, code_span};

/// Each part of the input is a chunk. An empty part marks where a new document may begin.
pub fn check(input: &[u8]) {
    let chunks: Vec<_> = crate::testing::fuzz::parts(input).map(String::from_utf8_lossy).collect();
    let text = chunks.concat();
    no_prefix_fetches(&text);
    assert_eq!(in_chunks(&text, 1), without_images(&text));
    quoted_text_stays_code(&text);
    let boundaries: Vec<_> =
        (0..chunks.len()).filter(|at| chunks[*at].is_empty()).take(3).collect();
    no_choice_of_documents_fetches(&chunks, &boundaries);
}

pub fn no_prefix_fetches(text: &str) {
    let output = without_images(text);
    for (at, _) in output.match_indices([')', ']', '>', 'u', '\n']) {
        assert!(!fetches(&output[..=at]), "{:?}", &output[..=at]);
    }
    assert!(!fetches(&output), "{output:?}");
}

pub fn no_choice_of_documents_fetches(chunks: &[impl AsRef<str>], boundaries: &[usize]) {
    let mut screen = ImageScreen::default();
    let mut documents = vec![String::new()];
    for (index, chunk) in chunks.iter().enumerate() {
        if boundaries.contains(&index) {
            screen.maybe_new_document();
            documents.push(String::new());
        }
        let sent = screen.screen(chunk.as_ref());
        for document in &mut documents {
            document.push_str(&sent);
            assert!(!fetches(document), "{document:?}");
        }
    }
}

pub fn quoted_text_stays_code(text: &str) {
    let (span, block) = (code_span(text), code_block(text));
    let both = format!("{span}\n{block}end");
    for options in option_sets() {
        let events: Vec<_> = Parser::new_ext(&both, options).collect();
        let [_, Event::Code(_), _, Event::Start(Tag::CodeBlock(_)), code @ .., _, _, end, _] =
            &events[..]
        else {
            panic!("{events:?}");
        };
        assert!(code.iter().all(|event| matches!(event, Event::Text(_))));
        assert_eq!(end, &Event::Text("end".into()));
    }
    assert_eq!(without_images(&block), block.as_str());
}

fn option_sets() -> [Options; 5] {
    let github = Options::ENABLE_TABLES
        | Options::ENABLE_FOOTNOTES
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_TASKLISTS
        | Options::ENABLE_GFM;
    let zed = github
        | Options::ENABLE_SMART_PUNCTUATION
        | Options::ENABLE_HEADING_ATTRIBUTES
        | Options::ENABLE_PLUSES_DELIMITED_METADATA_BLOCKS
        | Options::ENABLE_OLD_FOOTNOTES
        | Options::ENABLE_SUPERSCRIPT
        | Options::ENABLE_SUBSCRIPT;
    [Options::empty(), github, zed, zed | Options::ENABLE_MATH, Options::all()]
}

/// Whether there is an image, or any HTML but an inline tag that has no value and runs nothing.
pub fn fetches(document: &str) -> bool {
    let mut events = option_sets().into_iter().flat_map(|set| Parser::new_ext(document, set));
    events.any(|event| match event {
        Event::Start(Tag::Image { .. } | Tag::HtmlBlock) => true,
        Event::InlineHtml(html) => {
            let html = html.to_lowercase();
            let name = html[1..].split([' ', '\t', '\r', '\n', '/', '>']).next().unwrap();
            html.contains('=')
                || name.starts_with(['!', '?'])
                || ["script", "style"].contains(&name)
        }
        _ => false,
    })
}

pub fn in_chunks(text: &str, size: usize) -> String {
    let mut screen = ImageScreen::default();
    let characters: Vec<char> = text.chars().collect();
    characters
        .chunks(size)
        .map(|chunk| screen.screen(&String::from_iter(chunk)).into_owned())
        .collect()
}
