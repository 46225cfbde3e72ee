//! Reads git's index, and rewrites what it has recorded of each file, so that it knows the file's copy.

use std::collections::HashMap;
use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

const HEADER_BYTES: usize = 12;
/// An entry starts with ten numbers: the change time, the time of modification, the device, the
/// inode, the mode, the owner, the group and the size.
const NUMBERS_BYTES: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
const HAS_MORE_FLAGS: u8 = 0x40;

/// The change time and the inode, which tell a file from its copy, cut to git's 32 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileStat {
    changed: [u8; 8],
    inode: [u8; 4],
}

impl FileStat {
    pub fn of(file: &Metadata) -> Self {
        let changed = u64::from(file.ctime() as u32) << 32 | file.ctime_nsec() as u64;
        Self { changed: changed.to_be_bytes(), inode: (file.ino() as u32).to_be_bytes() }
    }
}

/// `copies` has each file's copy. Returns false, and changes nothing, if this is no index that it knows.
pub fn restamp(index: &mut [u8], copies: &HashMap<FileStat, FileStat>) -> bool {
    [&SHA1_FOR_LEGACY_USE_ONLY, &SHA256]
        .into_iter()
        .any(|hash| restamp_by(hash, index, copies).is_some())
}

fn restamp_by(
    hash: &'static Algorithm,
    index: &mut [u8],
    copies: &HashMap<FileStat, FileStat>,
) -> Option<()> {
    let (body, checksum) = index.split_at_mut(index.len().checked_sub(hash.output_len())?);
    // With `index.skipHash`, git leaves the checksum out.
    let has_checksum = checksum.iter().any(|byte| *byte != 0);
    if has_checksum && digest(hash, body).as_ref() != checksum {
        return None;
    }
    for Place { start, .. } in entries(body, hash.output_len())? {
        let entry = &mut body[start..];
        let known = FileStat { changed: *entry.first_chunk()?, inode: *entry[20..].first_chunk()? };
        if let Some(copy) = copies.get(&known) {
            entry[..8].copy_from_slice(&copy.changed);
            entry[20..24].copy_from_slice(&copy.inode);
        }
    }
    if has_checksum {
        checksum.copy_from_slice(digest(hash, body).as_ref());
    }
    Some(())
}

/// Shows `see` the path of each entry. Shows nothing if this is no index that it knows.
pub fn each_name(index: &[u8], mut see: impl FnMut(&[u8])) {
    let read = |hash_bytes| entries(&index[..index.len().checked_sub(hash_bytes)?], hash_bytes);
    let mut path = Vec::new();
    for Place { dropped, name, .. } in [20, 32].into_iter().find_map(read).unwrap_or_default() {
        path.truncate(path.len().saturating_sub(dropped));
        path.extend(&index[name]);
        if path.len() > MAX_PATH_BYTES {
            return;
        }
        see(&path);
    }
}

struct Place {
    start: usize,
    /// The entry's path is the last one without this many bytes, and then `name`.
    dropped: usize,
    name: Range<usize>,
}

fn entries(body: &[u8], hash_bytes: usize) -> Option<Vec<Place>> {
    let number = |at: usize| Some(u32::from_be_bytes(*body.get(at..)?.first_chunk()?));
    let version =
        number(4).filter(|version| body.starts_with(b"DIRC") && (2..=4).contains(version))?;
    let (mut places, mut start) = (Vec::new(), HEADER_BYTES);
    for _ in 0..number(8)? {
        let flags = start + NUMBERS_BYTES + hash_bytes;
        let mut name = flags + if body.get(flags)? & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        // Version 4 says in a number of variable length how much of the last name to drop.
        let mut dropped = usize::MAX;
        if version == 4 {
            let length = body.get(name..)?.iter().position(|byte| byte & 0x80 == 0)? + 1;
            let add = |sum: usize, byte: &u8| sum.wrapping_add(1) << 7 | usize::from(byte & 0x7f);
            dropped = body[name..name + length].iter().fold(usize::MAX, add);
            name += length;
        }
        let end = name + memchr::memchr(0, body.get(name..)?)? + 1;
        places.push(Place { start, dropped, name: name..end - 1 });
        start = if version == 4 { end } else { start + (end - start).next_multiple_of(8) };
    }
    // Extensions must fill the rest exactly, which also rules out the wrong hash function.
    while start < body.len() {
        start = start.checked_add(8)?.checked_add(number(start + 4)? as usize)?;
    }
    (start == body.len()).then_some(places)
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    #[test]
    fn an_index_that_names_no_copied_file_stays_as_it_is(
        (version, count) in (2..5_u8, 0..3_u8),
        rest in proptest::collection::vec(proptest::prop_oneof![proptest::strategy::Just(0_u8), 0..=255_u8], 0..200),
    ) {
        let index = [b"DIRC", &[0, 0, 0, version, 0, 0, 0, count][..], &rest, &[0; 20]].concat();
        each_name(&index, |name| assert!(!name.contains(&0)));
        let mut after = index.clone();
        restamp(&mut after, &HashMap::new());
        proptest::prop_assert_eq!(after, index);
    }
}
