//! Runs on the host, and adds the covers on its stdin to the box whose namespaces it is given.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::covers::{self, DecoyStaging};
use crate::messages::Cover;

pub fn run(user: &str, mounts: &str) -> io::Result<()> {
    let wanted: Vec<(OsString, Cover)> = serde_json::from_reader(io::stdin().lock())?;
    let (user, mounts) = (File::open(user)?, File::open(mounts)?);
    let enter_mounts = || move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount));
    // The kernel refuses to re-enter the user namespace that we are in, so this can never mount on
    // the host. Entering the box's gives us every capability there.
    move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
    enter_mounts()?;

    // The decoys are made in a copy of the box's mounts, where the box cannot tamper with them.
    if !crate::privileges::enter_own_mount_namespace() {
        return Err(io::Error::other("this system lets only bubblewrap mount"));
    }
    let mut staging = DecoyStaging::open()?;
    let wanted = wanted.iter().map(|(path, cover)| (Path::new(path), cover));
    let bare = wanted.filter(|(path, _)| !is_covered(path));
    let made: Vec<_> = bare.map(|(path, cover)| (path, staging.make(path, cover))).collect();
    enter_mounts()?;

    // A cover that fails does not stop the others from being mounted.
    let mut outcome = Ok(());
    for (path, cover) in made {
        let attached = cover.and_then(|cover| covers::attach(&cover, path));
        outcome = covers::ignore_missing(attached).and(outcome);
    }
    outcome
}

fn is_covered(path: &Path) -> bool {
    rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
