//! Reflogs, one of which is the list of stashes. A line is `OLD NEW WHO WHEN\tWHY`.

use std::collections::{BTreeSet, HashMap};

pub fn lines(log: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    log.split_inclusive(|byte| *byte == b'\n')
}

/// The part of a line that identifies its entry. Dropping an entry rewrites the first field of the
/// next, and may add a tab to an empty reason, so neither counts.
fn identity(line: &[u8]) -> &[u8] {
    line[memchr::memchr(b' ', line).unwrap_or(0)..].trim_ascii_end()
}

/// The object that the ref pointed at before the entry, and after it.
pub fn objects(line: &[u8]) -> impl Iterator<Item = &str> {
    line.splitn(3, |byte| *byte == b' ').take(2).filter_map(|field| str::from_utf8(field).ok())
}

/// The lines of `log` that `other` lacks. Repeats count, as one second can see two equal entries.
pub fn lacking<'a>(log: &'a [u8], other: &[u8]) -> Vec<&'a [u8]> {
    without(lines(log), lines(other))
}

fn without<'a, 'b>(
    lines: impl Iterator<Item = &'a [u8]>,
    others: impl Iterator<Item = &'b [u8]>,
) -> Vec<&'a [u8]> {
    let mut counts = HashMap::<Vec<u8>, usize>::new();
    for line in others {
        *counts.entry(identity(line).to_vec()).or_default() += 1;
    }
    let is_lacking = |line: &&[u8]| match counts.get_mut(identity(line)) {
        Some(count @ 1..) => {
            *count -= 1;
            false
        }
        _ => true,
    };
    lines.filter(is_lacking).collect()
}

/// The log from `before` the box's change, with what the user has added and dropped since `after`.
pub fn take_back(before: &[u8], after: &[u8], now: &[u8]) -> Vec<u8> {
    let mut merged = without(lines(before), lacking(after, now).into_iter());
    let added = without(lacking(now, after).into_iter(), lacking(before, after).into_iter());
    merged.extend(added);
    merged.concat()
}

/// Drops the entries that lead to a missing object. Git finds `stash@{1}` in the first field of the
/// entry after it, so each entry is also made to start where the one before it ends.
pub fn repair(log: &[u8], missing: &BTreeSet<String>) -> Vec<u8> {
    let (mut repaired, mut previous) = (Vec::new(), None);
    for line in lines(log) {
        let [old, new] = objects(line).collect::<Vec<_>>()[..] else { continue };
        if !missing.contains(new) {
            let none = "0".repeat(old.len());
            let start =
                previous.replace(new).unwrap_or(if missing.contains(old) { &none } else { old });
            repaired.extend([start.as_bytes(), &line[old.len()..]].concat());
        }
    }
    repaired
}
