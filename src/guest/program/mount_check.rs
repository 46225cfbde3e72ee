//! Checks that an engine has made the mounts as it was told. Engines follow links, and some drop
//! the options that they do not know.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::container_messages::{HIDDEN_PINS, StartRequest};
use crate::messages::SetupError;

pub fn check(request: &StartRequest) -> Result<(), SetupError> {
    let refuse =
        |path: &Path, why: &str| Err(SetupError::Other(format!("{} {why}", path.display())));
    if rustix::fs::access(&request.home, rustix::fs::Access::EXEC_OK).is_err() {
        let why = "is closed to the box, so this engine does not run it as you; turn off its mapping of users";
        return refuse(request.home.as_ref(), why);
    }
    let found = mount_table()?;
    let wanted: HashMap<_, _> =
        request.mounts.iter().map(|(path, writable)| (Path::new(path), *writable)).collect();
    for path in wanted.keys() {
        if !found.contains_key(*path) {
            return refuse(path, "is not mounted where the engine was told to");
        }
        crate::covers::check_case_sensitivity(path)?;
    }
    for (path, _) in found.iter().filter(|(_, is_writable)| **is_writable) {
        if path.ancestors().find_map(|above| wanted.get(above)) == Some(&false) {
            return refuse(path, "must be read-only, and the engine has left it writable");
        }
    }
    if fs::read_dir(HIDDEN_PINS).is_ok_and(|mut entries| entries.next().is_some()) {
        return refuse(HIDDEN_PINS.as_ref(), "must be hidden, and the engine has left it open");
    }
    for pin in request.pins.iter().map(Path::new) {
        // A pinned directory is never empty, so this removes nothing. The kernel checks for a mount
        // point first, so "not empty" proves that the pin is missing.
        if fs::remove_dir(pin).is_err_and(|error| error.kind() == io::ErrorKind::DirectoryNotEmpty)
        {
            return refuse(pin, "must stay in place, and the engine cannot pin it");
        }
    }
    Ok(())
}

/// Whether each mount point is writable. Of several mounts on one path, the last one is on top.
fn mount_table() -> io::Result<HashMap<PathBuf, bool>> {
    let entry = |line: &[u8]| {
        let mut fields = line.split(|byte| *byte == b' ').skip(4);
        Some((unescaped(fields.next()?), fields.next()?.starts_with(b"rw")))
    };
    Ok(fs::read("/proc/self/mountinfo")?.split(|byte| *byte == b'\n').filter_map(entry).collect())
}

/// The kernel writes white space and the backslash as three octal digits.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}
