//! Recognises secrets, by a file's name and by a text's contents. Nothing here knows of a project.

pub mod copies;
pub mod detect;
pub mod names;
pub mod randomness;
pub mod redact;
pub mod tokens;
