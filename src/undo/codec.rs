//! Undo's files are in Borsh: little-endian numbers, and a 32-bit length before each name and list.
//!
//! The order of a stored type's fields and variants is part of the format. Changing it needs a new
//! `history::FORMAT`, and a migration.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use borsh::{BorshDeserialize, BorshSerialize};

pub fn encode(value: &impl BorshSerialize) -> Vec<u8> {
    borsh::to_vec(value).expect("no name or list has four billion items")
}

/// File names need not be UTF-8, so they are stored as bytes.
pub fn write_name(name: &impl AsRef<OsStr>, out: &mut impl Write) -> io::Result<()> {
    name.as_ref().as_bytes().serialize(out)
}

pub fn read_name<T: From<OsString>>(input: &mut impl Read) -> io::Result<T> {
    Ok(OsString::from_vec(Vec::deserialize_reader(input)?).into())
}
