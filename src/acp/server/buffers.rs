//! Finds out whether the editor has text for a file that the disk does not have.
//!
//! ACP has no request for that, so boxgate reads the editor's buffer and compares. The editor opens
//! the path on the host, so its answer counts only if no part of the path was swapped meanwhile.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::SessionContext;
use crate::acp::messages::{ReadTextFileRequest, to_json};
use crate::acp::relay::Call;
use crate::base::host::files::open_regular_without_links;
use crate::gate::Reply;

/// Longer than a tick of the kernel's file clock, within which two changes get the same time.
const CLOCK_TICK: Duration = Duration::from_millis(25);
/// An editor may take this long to reload a file that has changed on disk. Until then, its old
/// text looks like an unsaved change.
const RELOAD_TIME: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(50);

/// The inode and change time of a file, and then of each directory above it that a box can write.
type Identity = Vec<(u64, SystemTime)>;

pub enum Buffer {
    /// The editor cannot be asked about this file, or cannot open it.
    Unknown,
    /// The file's text, as the editor has decoded it.
    Saved(String),
    Unsaved(String),
    /// The file or a directory above it changed while the editor was asked.
    Unsettled,
}

/// `path` must lead through no link that a box can write. `on_disk` is what the box read there.
pub async fn editors_buffer(
    session: &SessionContext,
    call: &Call,
    path: &Path,
    on_disk: &[u8],
) -> Buffer {
    let view = &session.live.context.view;
    let real = view.resolve(path);
    // The editor's buffers are the project's, and so say nothing of a fork's files.
    let can_ask = session.relay.read().editor().reads_files && view.fork_kind.is_none();
    let Some(root) = view.tree_of(&real).filter(|_| can_ask).map(|tree| tree.root()) else {
        return Buffer::Unknown;
    };
    let identify = || identity(&real, root);
    let Some(before) = identify().filter(|_| host_has_the_same(&real, on_disk)) else {
        return Buffer::Unknown;
    };
    let mut ages = before.iter().map(|(_, changed)| changed.elapsed().unwrap_or_default());
    let files_age = ages.next().unwrap_or_default();
    let reloaded = tokio::time::Instant::now() + RELOAD_TIME.saturating_sub(files_age);
    tokio::time::sleep(CLOCK_TICK.saturating_sub(ages.fold(files_age, Duration::min))).await;

    // An editor knows its buffers by the path's own spelling, but must get no `..` to follow.
    let spelled = if path.iter().any(|part| part == "..") { &real } else { path };
    let is_same = || identify().as_ref() == Some(&before);
    let mut is_last_look = false;
    while is_same() {
        let params = to_json(ReadTextFileRequest { path: spelled.to_str() });
        match text_in(session.relay.ask_editor(call.id, "fs/read_text_file", params).await) {
            _ if !is_same() => break,
            None => return Buffer::Unknown,
            Some(text) if is_same_text(&text, on_disk) => return Buffer::Saved(text),
            Some(text) if is_last_look => return Buffer::Unsaved(text),
            Some(_) => tokio::time::sleep(PAUSE).await,
        }
        is_last_look = tokio::time::Instant::now() >= reloaded;
    }
    Buffer::Unsettled
}

/// An editor answers with an error for a file that it cannot open, and so has no buffer for.
fn text_in(reply: Reply) -> Option<String> {
    let Reply::Other(Ok(mut result)) = reply else { return None };
    serde_json::from_value(result.get_mut("content").map(Value::take)?).ok()
}

/// Editors drop a byte-order mark, convert line ends, and differ about the last line's end.
pub fn is_same_text(buffer: &str, file: &[u8]) -> bool {
    fn plain(text: &str) -> impl Iterator<Item = &str> {
        let text = text.trim_start_matches('\u{feff}');
        text.lines().flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'))
    }
    // The editor has guessed the encoding of a file that is not UTF-8, so only its ASCII can be
    // compared.
    let ascii = |bytes: &[u8]| -> String {
        bytes.iter().filter(|byte| (1..0x80).contains(*byte)).copied().map(char::from).collect()
    };
    match str::from_utf8(file) {
        Ok(file) => plain(buffer).eq(plain(file)),
        Err(_) => plain(&ascii(buffer.as_bytes())).eq(plain(&ascii(file))),
    }
}

/// An editor's buffer holds the host's file, while the box may have a stand-in or a held version.
fn host_has_the_same(file: &Path, in_box: &[u8]) -> bool {
    let mut on_host = Vec::new();
    let read = |file: std::fs::File| file.take(in_box.len() as u64 + 1).read_to_end(&mut on_host);
    open_regular_without_links(file).and_then(read).is_ok() && on_host == in_box
}

/// Swapping any part of the path, even back and forth, changes the time of the directory above.
/// `None` unless it is a plain file with one name.
fn identity(file: &Path, root: &Path) -> Option<Identity> {
    let identify = |path: &Path| {
        let metadata = path.symlink_metadata().ok()?;
        let is_plain = if path == file {
            metadata.is_file() && metadata.nlink() == 1
        } else {
            metadata.is_dir()
        };
        let changed = Duration::new(
            metadata.ctime().try_into().ok()?,
            metadata.ctime_nsec().try_into().ok()?,
        );
        // A file system that keeps only whole seconds cannot show a quick swap.
        (is_plain && changed.subsec_nanos() != 0)
            .then(|| (metadata.ino(), SystemTime::UNIX_EPOCH + changed))
    };
    file.ancestors().take_while(|path| path.starts_with(root)).map(identify).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::is_same_text;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn how_a_file_is_saved_is_no_change_but_a_typed_letter_is(
            lines in proptest::collection::vec("[a-cé ]{1,4}", 1..5),
            (mark, line_end, has_last_end) in ("\u{feff}?", "\n|\r\n|\r", any::<bool>()),
            is_utf16: bool,
        ) {
            let last_end = if has_last_end { line_end.as_str() } else { "" };
            let text = lines.join(&line_end) + last_end;
            let file = match is_utf16 {
                true => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
                false => (mark + &text).into_bytes(),
            };
            let buffer = lines.join("\n") + if has_last_end { "\n" } else { "" };
            let edited = format!("x{buffer}");
            prop_assert!(is_same_text(&buffer, &file) && !is_same_text(&edited, &file));
        }
    }
}
