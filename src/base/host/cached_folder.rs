//! A folder in boxgate's cache that is filled once, and that boxes then mount read-only.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Has `fill` make `folder` if that is missing, and then removes the folders beside it that no
/// running box uses. The folder stays for as long as the returned file is open.
pub fn lock(folder: &Path, fill: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<File> {
    let all = folder.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let one_at_a_time = File::open(all)?;
    one_at_a_time.lock()?;
    if !folder.exists() {
        for old in fs::read_dir(all)? {
            let old = old?.path();
            if File::open(&old)?.try_lock().is_ok() {
                fs::remove_dir_all(old)?;
            }
        }
        let draft = all.join("draft");
        fs::create_dir(&draft)?;
        fill(&draft)?;
        fs::rename(draft, folder)?;
    }
    let lock = File::open(folder)?;
    lock.lock_shared()?;
    // A child that another thread is starting may still share the descriptor.
    one_at_a_time.unlock()?;
    Ok(lock)
}
