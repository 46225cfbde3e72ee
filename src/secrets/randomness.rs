//! Tells a value that a generator drew from one that a person typed.

/// Long enough not to occur by chance.
const STAND_INS: [&str; 10] = [
    "...",
    "example",
    "sample",
    "placeholder",
    "changeme",
    "dummy",
    "redacted",
    "deadbeef",
    "your_",
    "your-",
];
/// Of one character, or of characters that count up.
const TYPED_RUN: usize = 6;

pub fn is_placeholder(value: &[u8]) -> bool {
    let lower = value.to_ascii_lowercase();
    let has_run = |step: u8| {
        lower.chunk_by(|a, b| a.wrapping_add(step) == *b).any(|run| run.len() >= TYPED_RUN)
    };
    STAND_INS.iter().any(|word| memchr::memmem::find(&lower, word.as_bytes()).is_some())
        || has_run(0)
        || has_run(1)
}

/// Entropy alone cannot tell: a long identifier has as much as a short key. But it consists of
/// words, and seldom changes between digits, capitals and small letters.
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

/// A capital before small letters only begins a word.
fn changes_class(a: u8, b: u8) -> bool {
    a.is_ascii_alphanumeric()
        && b.is_ascii_alphanumeric()
        && (a.is_ascii_digit() != b.is_ascii_digit()
            || a.is_ascii_lowercase() && b.is_ascii_uppercase())
}

pub fn same_word(a: &u8, b: &u8) -> bool {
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
