//! Tells a randomly generated value from one that a person typed.

/// Each is long enough not to occur in a random value by chance.
const PLACEHOLDER_WORDS: &str =
    "... example sample placeholder changeme dummy redacted deadbeef your_ your-";
/// A run this long, such as `xxxxxx` or `123456`, was typed by a person.
const TYPED_RUN: usize = 6;

pub fn is_placeholder(value: &[u8]) -> bool {
    let lower = value.to_ascii_lowercase();
    let has_run = |step: u8| {
        lower.chunk_by(|a, b| a.wrapping_add(step) == *b).any(|run| run.len() >= TYPED_RUN)
    };
    let has_word = |word: &str| memchr::memmem::find(&lower, word.as_bytes()).is_some();
    PLACEHOLDER_WORDS.split_whitespace().any(has_word) || has_run(0) || has_run(1)
}

/// Entropy alone cannot tell, since a long identifier has as much as a short key. But an identifier
/// consists of words, and seldom changes between digits, capitals and small letters.
pub fn looks_random(value: &[u8]) -> bool {
    let is_reference = matches!(value, [b'$' | b'%' | b'@', ..] | [b'.' | b'~', b'/' | b'.', ..]);
    let characters = value.iter().filter(|byte| byte.is_ascii_alphanumeric()).count();
    let distinct = value.iter().collect::<std::collections::BTreeSet<_>>().len();
    let changes = value.array_windows().filter(|[a, b]| changes_class(*a, *b)).count();
    let in_words: usize = value.chunk_by(same_word).filter(|it| is_word(it)).map(<[u8]>::len).sum();
    !is_reference
        && !is_placeholder(value)
        && distinct >= 9
        && changes * 6 >= characters
        && in_words * 2 < characters
}

/// A capital followed by a small letter is no change: it only begins a word.
fn changes_class(a: u8, b: u8) -> bool {
    a.is_ascii_alphanumeric()
        && b.is_ascii_alphanumeric()
        && (a.is_ascii_digit() != b.is_ascii_digit()
            || a.is_ascii_lowercase() && b.is_ascii_uppercase())
}

/// The words of a name, such as `api` and `Key` in `apiKey_2`.
pub fn words_in(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.chunk_by(same_word).filter(|word| word[0].is_ascii_alphabetic())
}

fn same_word(a: &u8, b: &u8) -> bool {
    a.is_ascii_alphabetic() && b.is_ascii_alphabetic() && !changes_class(*a, *b)
}

fn is_word(run: &[u8]) -> bool {
    let vowels = run.iter().filter(|letter| b"aeiouyAEIOUY".contains(letter)).count();
    let has_one_case =
        run[1..].iter().all(u8::is_ascii_lowercase) || run.iter().all(u8::is_ascii_uppercase);
    run.len() >= 3
        && has_one_case
        && vowels * 4 >= run.len()
        && !run.iter().all(u8::is_ascii_hexdigit)
}
