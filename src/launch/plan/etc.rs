//! The parts of the host's `/etc` that programs need on every system. The rest holds keys, which a
//! box that root starts could read. `packaged_settings.rs` adds what the distribution has shipped.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::certificates;
use super::system::entries;
use crate::base::box_layout::SYSTEM_BUNDLES;
use crate::base::host::{ResolvedPath, walk};
use crate::guest::messages::{Cover, Covers, Decoy};
use crate::sandbox::{Mount, Plan};

const MOUNTED: &str = "
    ssl/certs ssl/cert.pem ssl/ca-bundle.pem pki/tls/certs pki/tls/cert.pem pki/ca-trust pki/java
    ca-certificates/extracted crypto-policies fonts terminfo";
const MOUNTED_PREFIXES: [&str; 3] = ["java", "python3", "ld-musl-"];
/// This holds only links, and so many that a search for keys would slow each start.
const ALTERNATIVES: &str = "/etc/alternatives";
/// These are small enough for a copy to cost less than a mount.
const COPIED: &str = "
    ld.so.cache localtime timezone os-release debian_version services protocols mime.types shells inputrc
    ssl/openssl.cnf pki/tls/openssl.cnf maven/m2.conf";
/// A folder of `MOUNTED` is copied too if it has no more files than this, and none that is larger.
const MAX_COPIED_FILES: usize = 2;
const MAX_COPIED_BYTES: u64 = 16 << 10;

pub fn add(plan: &mut Plan) {
    let etc = Path::new("/etc");
    if Path::new(ALTERNATIVES).exists() {
        plan.show(ALTERNATIVES.as_ref());
    }
    let by_prefix = entries(etc).map(|entry| entry.file_name()).filter(|name| {
        MOUNTED_PREFIXES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
    });
    let names = MOUNTED.split_whitespace().map(Into::into).chain(by_prefix);
    for path in names.map(|name| etc.join(name)).filter(|path| is_public(path)) {
        if let Some(files) = few_small_files(&path) {
            plan.add(&path, Mount::Directory);
            for file in files.into_iter().filter(|file| is_public(file)) {
                copy(plan, file);
            }
            continue;
        }
        // For any user but root, the kernel keeps private files closed.
        let needs_covers = rustix::process::geteuid().is_root() && path.is_dir();
        if !needs_covers || cover_private_files(plan, &path).is_ok() {
            plan.show(&path);
        }
    }
    for path in COPIED.split_whitespace().map(|name| etc.join(name)).filter(|it| is_public(it)) {
        match ResolvedPath::of(&path).filter(|resolved| plan.shows(&resolved.end)) {
            Some(resolved) if resolved.end != path => plan.add(path, Mount::Link(resolved.end)),
            _ => copy(plan, path),
        }
    }
    for bundle in SYSTEM_BUNDLES.map(Path::new) {
        // One that is mounted by itself has had its links followed already.
        if bundle.parent().is_some_and(|folder| plan.shows(folder)) || !plan.shows(bundle) {
            follow_bundle(plan, bundle);
        }
    }
}

fn copy(plan: &mut Plan, file: PathBuf) {
    if let Ok(contents) = fs::read(&file) {
        plan.add(file, Mount::File(contents));
    }
}

/// The folder's entries, if copying them costs less than a mount.
fn few_small_files(folder: &Path) -> Option<Vec<PathBuf>> {
    let entries: Vec<_> = fs::read_dir(folder).ok()?.take(MAX_COPIED_FILES + 1).flatten().collect();
    let is_small = |entry: &fs::DirEntry| {
        entry.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_COPIED_BYTES)
    };
    (entries.len() <= MAX_COPIED_FILES && entries.iter().all(is_small))
        .then(|| entries.iter().map(fs::DirEntry::path).collect())
}

/// Whether the file exists, and every user may read it.
pub fn is_public(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| {
        let needed = if metadata.is_dir() { 0o001 } else { 0o004 };
        metadata.mode() & needed != 0
    })
}

fn cover_private_files(plan: &mut Plan, folder: &Path) -> io::Result<()> {
    let (real, mut covers) = (folder.canonicalize()?, Vec::new());
    let is_gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    walk::each_entry(&real, is_gone, |path, _, entry| {
        if entry.kind.is_symlink() || is_public(path) {
            return Ok(entry.kind.is_dir());
        }
        let cover = match entry.kind.is_dir() {
            true => Cover::Directory(Vec::new()),
            false => Cover::File(Decoy::File { contents: Vec::new(), executable: false }),
        };
        covers.push((path.strip_prefix(&real).unwrap_or(path).into(), cover));
        Ok(false)
    })?;
    if !covers.is_empty() {
        plan.setup.trees.push(Covers { root: folder.into(), covers, ..Covers::default() });
    }
    Ok(())
}

/// A bundle may be a link that leaves its folder. On NixOS it leads through `/etc/static` into the
/// store, so the box needs each link on the way.
fn follow_bundle(plan: &mut Plan, bundle: &Path) {
    if !bundle.is_symlink() || !is_public(bundle) {
        return;
    }
    let Some(mut resolved) = ResolvedPath::of(bundle) else { return };
    // The mount of the bundle's folder has already followed the links in its own path.
    resolved.links.retain(|(link, _)| !bundle.starts_with(link));
    plan.add_trail(&resolved);
    if !plan.shows(&resolved.end) {
        plan.add(&resolved.end, Mount::File(certificates::in_bundle(&resolved.end).into_bytes()));
    }
}
