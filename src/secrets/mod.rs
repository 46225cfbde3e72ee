//! Recognises secrets by a file's name or in a text, and takes them out of a text. Nothing here
//! reads a file or knows a project's rules.

pub mod addresses;
pub mod detect;
pub mod formats;
pub mod known;
#[cfg(test)]
mod known_tests;
pub mod masker;
pub mod names;
mod prefixes;
pub mod providers;
pub mod randomness;
pub mod redact;
pub mod roles;
pub mod tokens;
