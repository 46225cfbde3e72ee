//! Notices a change to any of a few files, most of which do not exist, with few system calls.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::base::host::files::changed_at;

/// A directory that has changed more recently could change again, and keep its time.
const SETTLED: Duration = Duration::from_millis(50);

type Stamp = Option<(u64, u64, SystemTime)>;

/// What a change to a file calls for. The greatest decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It is reported once.
    ReadSettings,
    NewBox,
}

#[derive(Default)]
pub struct Stamps {
    files: Vec<(PathBuf, Stamp, Need)>,
    /// Each file, or for a missing one the directory in which it would have to appear.
    witnesses: Vec<(PathBuf, Stamp)>,
}

impl Stamps {
    pub fn add(&mut self, files: impl IntoIterator<Item = PathBuf>, need: Need) {
        self.files.extend(files.into_iter().map(|file| (file.clone(), stamp(&file), need)));
        self.witnesses.clear();
    }

    pub fn look(&mut self) -> Option<Need> {
        let is_same = |(path, was): &(PathBuf, Stamp)| stamp(path) == *was;
        if !self.witnesses.is_empty() && self.witnesses.iter().all(is_same) {
            return None;
        }
        // The witnesses come first, so that no change falls between the two.
        self.witnesses = self.files.iter().map(|(file, ..)| witness_of(file)).collect();
        self.witnesses.sort();
        self.witnesses.dedup();
        let mut needed = None;
        for (file, was, need) in &mut self.files {
            let now = stamp(file);
            needed = needed.max((now != *was).then_some(*need));
            if *need == Need::ReadSettings {
                *was = now;
            }
        }
        self.witnesses.retain(|_| needed != Some(Need::NewBox));
        needed
    }
}

fn witness_of(file: &Path) -> (PathBuf, Stamp) {
    let is_there = |path: &Path| path.symlink_metadata().is_ok();
    let missing = file.ancestors().take_while(|path| !is_there(path)).last();
    let directory = missing.and_then(Path::parent).map(|above| (above.to_owned(), stamp(above)));
    // A file system with whole seconds for its times never shows in time that it has settled.
    let has_settled = |(.., changed): (u64, u64, SystemTime)| {
        changed.duration_since(UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() != 0)
            && changed + SETTLED < SystemTime::now()
    };
    let directory = directory.filter(|(_, stamp)| stamp.is_some_and(has_settled));
    directory.unwrap_or_else(|| (file.to_owned(), stamp(file)))
}

fn stamp(file: &Path) -> Stamp {
    let metadata = std::fs::metadata(file).ok()?;
    Some((metadata.ino(), metadata.len(), changed_at(&metadata)))
}

#[cfg(test)]
#[test]
fn a_file_is_noticed_wherever_it_appears_and_its_neighbour_is_not() {
    let scratch = tempfile::tempdir().unwrap();
    let at = |name: &str| scratch.path().join(name);
    std::fs::create_dir(at("elsewhere")).unwrap();
    std::os::unix::fs::symlink("elsewhere/target", at("link")).unwrap();
    for (watched, written) in [("a", "a"), ("a", "a"), ("b/c", "b/c"), ("link", "elsewhere/target")]
    {
        std::thread::sleep(2 * SETTLED);
        let mut stamps = [Need::ReadSettings, Need::NewBox].map(|need| {
            let mut stamps = Stamps::default();
            stamps.add([at(watched), at("missing")], need);
            stamps
        });
        let mut look = || stamps.each_mut().map(Stamps::look);
        assert_eq!([look(), look()], [[None; 2]; 2]);
        std::fs::write(at(&format!("beside-{}", written.len())), "").unwrap();
        std::thread::sleep(2 * SETTLED);
        assert_eq!(look(), [None; 2]);
        std::fs::create_dir_all(at(written).parent().unwrap()).unwrap();
        std::fs::write(at(written), "new").unwrap();
        assert_eq!(look(), [Some(Need::ReadSettings), Some(Need::NewBox)], "{watched}");
        assert_eq!(look(), [None, Some(Need::NewBox)], "{watched}");
    }
}
