//! The files in `/etc` that are still exactly as a package has shipped them. Such a file can hold
//! no secret of this machine, and programs from the distribution need theirs.
//!
//! dpkg records each one's digest. Checking those takes too long for every start, so the files are
//! copied to boxgate's cache, once after each change to the installed packages.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::etc::is_public;
use super::system::entries;
use crate::base::config::Directories;
use crate::base::error::{Context, Result};
use crate::base::host::cached_folder;
use crate::base::host::files::{
    create_beneath, create_private_directory, is_plain_relative, open_regular_without_links,
};
use crate::base::host::process::{self, Options};
use crate::base::text;
use crate::sandbox::{Mount, Plan};
use crate::secrets::names::is_secret_name;

const DPKG_STATUS: &str = "/var/lib/dpkg/status";
/// Every system with dpkg has this.
const MD5SUM: &str = "/usr/bin/md5sum";
const IN_BOX: &str = "/run/boxgate/etc";
/// Only the system's boot, its logins and its own upkeep read these. Leaving them out saves their
/// links at each start.
const NEVER_READ: &str = "
    adduser.conf apparmor.d appstream.conf cni containerd cron.d cron.daily cron.hourly cron.monthly
    cron.weekly deluser.conf dhcp e2scrub.conf environment.d grub.d init.d issue issue.net kernel
    libaudit.conf logcheck logrotate.d modprobe.d network PackageKit pam.conf pam.d security selinux
    skel sysctl.conf sysctl.d systemd ucf.conf udev ufw update-motd.d";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Keeps a command line within the kernel's limit.
const FILES_PER_RUN: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Call this last, since a file that the plan already has in `/etc` stays.
pub fn add(plan: &mut Plan, directories: &Directories) -> Result<()> {
    let Ok(status) = fs::metadata(DPKG_STATUS) else { return Ok(()) };
    let all = directories.cache.join("etc");
    create_private_directory(&all)?;
    let copy = all.join(format!("{}-{}.{}", status.ino(), status.ctime(), status.ctime_nsec()));
    let fill =
        |draft: &Path| copy_unchanged(&String::from_utf8_lossy(&fs::read(DPKG_STATUS)?), draft);
    let lock = cached_folder::lock(&copy, fill)
        .with_context(|| format!("cannot copy the packages' settings to {}", text::path(&all)))?;
    plan.locks.push(lock);

    let planned = plan.mounts().filter_map(|(target, mount)| {
        Some((target.strip_prefix("/etc").ok()?.to_owned(), *mount == Mount::Directory))
    });
    let planned = planned.collect();
    link_entries(plan, &copy, Path::new(""), &planned);
    plan.add(IN_BOX, Mount::ReadOnly(copy));
    Ok(())
}

/// Links cost far less than mounts. `planned` has the plan's paths below `/etc`, and says of each
/// whether it is a plain folder, which can take more entries.
fn link_entries(plan: &mut Plan, copy: &Path, folder: &Path, planned: &BTreeMap<PathBuf, bool>) {
    for entry in entries(&copy.join(folder)) {
        let path = folder.join(entry.file_name());
        match planned.range(path.clone()..).next().filter(|(next, _)| next.starts_with(&path)) {
            Some((same, false)) if *same == path => {}
            Some(_) => link_entries(plan, copy, &path, planned),
            None => {
                plan.add(Path::new("/etc").join(&path), Mount::Link(Path::new(IN_BOX).join(&path)))
            }
        }
    }
}

/// The copies are checked, and not the originals, which could change after a check.
fn copy_unchanged(status: &str, draft: &Path) -> io::Result<()> {
    let mut copied = Vec::new();
    for (path, digest) in conffiles(status) {
        if !NEVER_READ.split_whitespace().any(|name| path.starts_with(name))
            && let Some((contents, mode)) = read_public(&Path::new("/etc").join(path))
        {
            create_beneath(draft, path, &contents)?;
            fs::set_permissions(draft.join(path), fs::Permissions::from_mode(mode & 0o755))?;
            copied.push((path, digest));
        }
    }
    for files in copied.chunks(FILES_PER_RUN) {
        let mut command = process::command(MD5SUM, Options::default());
        command.current_dir(draft).args(["--zero", "--"]).args(files.iter().map(|(path, _)| path));
        let listed = process::stdout_within(&mut command, TIMEOUT)?;
        let listed = listed.ok_or_else(|| io::Error::other("md5sum failed"))?;
        let mut lines = listed.split(|&byte| byte == 0);
        for (path, digest) in files {
            if !lines.next().is_some_and(|line| line.starts_with(digest.as_bytes())) {
                fs::remove_file(draft.join(path))?;
            }
        }
    }
    Ok(())
}

/// The contents and the mode. A company's own package may ship a key, so names and modes count too.
fn read_public(path: &Path) -> Option<(Vec<u8>, u32)> {
    if path.iter().any(is_secret_name) || !path.ancestors().all(is_public) {
        return None;
    }
    let (file, mut contents) = (open_regular_without_links(path).ok()?, Vec::new());
    let mode = file.metadata().ok()?.mode();
    // A file that is cut short here no longer has its digest.
    file.take(MAX_FILE_BYTES).read_to_end(&mut contents).ok()?;
    memchr::memmem::find(&contents, b"PRIVATE KEY-----").is_none().then_some((contents, mode))
}

/// The MD5 digest of each file that a package has put in `/etc`, by its path below that folder.
fn conffiles(status: &str) -> BTreeMap<&Path, &str> {
    let fields = status.split("\nConffiles:\n").skip(1);
    let lines = fields.flat_map(|field| field.lines().take_while(|line| line.starts_with(' ')));
    lines
        .filter_map(|line| {
            let (path, digest) = line.strip_prefix(" /etc/")?.rsplit_once(' ')?;
            // Other lines end in a word such as `obsolete` or `newconffile`.
            (digest.len() == 32 && is_plain_relative(path.as_ref()))
                .then_some((path.as_ref(), digest))
        })
        .collect()
}

#[cfg(test)]
#[test]
fn only_the_current_conffiles_below_etc_are_listed() {
    let digest = "0123456789abcdef0123456789abcdef";
    let status = format!(
        "Package: a\nConffiles:\n /etc/a/with space {digest}\n /etc/old {digest} obsolete\n \
         /etc/new newconffile\n /etc/../root/b {digest}\n /opt/c {digest}\nDescription: d\n \
         /etc/in-text {digest}\n\nPackage: b\nConffiles:\n /etc/b {digest}\n"
    );
    let paths: Vec<_> = conffiles(&status).into_keys().collect();
    assert_eq!(paths, ["a/with space", "b"].map(Path::new));
}
