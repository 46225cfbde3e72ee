use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rustix::fs::FileType;

use super::disk::{Identity, Stat};
use super::feed::{Replay, Urgency};
use super::inodes::{InodeTable, TOP};
use super::open_files::{Lock, Records};
use super::policy::descend;
use super::policy::git_config::{Key, classify};
use crate::guest::messages::FsEvent;

#[test]
fn config_keys_are_harmless_only_if_listed() {
    for (key, value, expected) in [
        ("branch.a.b.merge", "refs/heads/a", Key::Harmless),
        ("branch.main.remote", "origin", Key::Harmless),
        ("branch.main.remote", "host:path", Key::Refused),
        ("remote.origin.url", "git@forge.example:a.git", Key::Address),
        ("remote.origin.url", "ext::program", Key::Refused),
        ("remote.origin.url", "ext::program https://a", Key::Refused),
        ("remote.origin.url", "helper://a", Key::Refused),
        ("remote.origin.url", "--upload-pack=a", Key::Refused),
        ("remote.origin.pushurl", "https://forge.example", Key::Refused),
        ("remote.fetch.vcs", "a", Key::Refused),
        ("submodule.a.update", "!a", Key::Refused),
        ("core.worktree", "..", Key::WorkTree),
        ("core.pager", "a", Key::Refused),
        ("bare", "true", Key::Refused),
    ] {
        assert_eq!(classify(key, &[value]), expected, "{key} = {value}");
    }
}

#[test]
fn a_forgotten_directory_stays_for_as_long_as_a_file_in_it() {
    let stat = |kind, inode| Stat {
        identity: Identity { inode, ..Identity::default() },
        ..Stat::synthetic(kind, 0)
    };
    let mut nodes = InodeTable::new(0);
    nodes.add_root(0, "/project".as_ref(), stat(FileType::Directory, 10));
    let outer = nodes.add_lookup(10, "a".as_ref(), stat(FileType::Directory, 11));
    let inner = nodes.add_lookup(outer, "b".as_ref(), stat(FileType::Directory, 12));
    let file = nodes.add_lookup(inner, "watched".as_ref(), stat(FileType::RegularFile, 13));
    assert!(nodes.forget(inner, 1).is_empty() && nodes.forget(outer, 1).is_empty());
    assert_eq!(nodes.path(file), Some("/project/a/b/watched".into()));
    assert_eq!(nodes.forget(file, 1), [file, inner, outer]);
    assert_eq!(nodes.count(), 2);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_replay_queue_holds_each_name_once_by_urgency_and_ends_on_its_last_change(
        changes in prop::collection::vec((0..5u64, 0..3usize, 0..2usize), 0..200)
    ) {
        let kinds: [&[FsEvent]; 3] =
            [&[FsEvent::RemoveFile], &[FsEvent::MakeFile, FsEvent::Touch], &[FsEvent::MakeDirectory]];
        let urgencies = [Urgency::Stale, Urgency::ForWatchers];
        let mut queue = Replay::default();
        for (parent, kind, urgency) in &changes {
            queue.add((*parent, "name".into()), kinds[*kind], urgencies[*urgency]);
        }
        let (ticket, mut taken) = (queue.ticket(), Vec::new());
        while let Some(replay) = queue.take() {
            let is_urgent = changes.iter().any(|change| (change.0, change.2) == (replay.1.0, 0));
            prop_assert_eq!(queue.has_served(ticket), !is_urgent);
            taken.push(replay);
        }
        prop_assert!(queue.has_served(ticket));
        let mut ranks = Vec::new();
        for replays in taken.chunk_by(|one, next| one.1 == next.1) {
            let own = || changes.iter().enumerate().filter(|(_, change)| change.0 == replays[0].1.0);
            let events: Vec<_> = replays.iter().map(|replay| replay.0).collect();
            prop_assert!(events.len() <= 4 && events.ends_with(kinds[own().next_back().unwrap().1.1]));
            ranks.push(own().map(|(arrival, change)| (change.2, arrival)).min());
        }
        prop_assert!(ranks.is_sorted_by(|one, next| one < next));
        prop_assert!(changes.iter().all(|change| taken.iter().any(|replay| replay.1.0 == change.0)));
    }

    #[test]
    fn an_id_means_one_file_for_as_long_as_the_kernel_knows_it(
        steps in prop::collection::vec((10..13u64, 0..3usize, any::<prop::sample::Index>()), 0..200)
    ) {
        let (mut nodes, mut births, mut known) = (InodeTable::new(0), [0; 13], Vec::new());
        for (inode, step, pick) in steps {
            if step == 0 && !known.is_empty() {
                let (id, _) = known.swap_remove(pick.index(known.len()));
                nodes.forget(id, 1);
                continue;
            }
            births[inode as usize] += i64::from(step == 1);
            let identity = Identity { device: 0, inode, born: (births[inode as usize], 0) };
            let stat = Stat { identity, ..Stat::synthetic(FileType::RegularFile, 0) };
            let id = nodes.add_lookup(TOP, "name".as_ref(), stat);
            prop_assert!(known.iter().all(|other| (other.0 == id) == (other.1 == identity)));
            prop_assert_eq!(nodes.get(id).unwrap().inode().unwrap_or(id), inode);
            known.push((id, identity));
        }
    }

    #[test]
    fn record_locks_conflict_as_they_would_byte_by_byte(
        steps in prop::collection::vec((0..3u64, 0..3usize, 0..12u64, 0..6u64), 0..100)
    ) {
        let (mut records, mut bytes) = (Records::default(), [[libc::F_UNLCK; 18]; 3]);
        for (owner, kind, first, more) in steps {
            let kind = [libc::F_RDLCK, libc::F_WRLCK, libc::F_UNLCK][kind];
            let lock = Lock { handle: 0, owner, process: 0, kind, range: Some((first, first + more)) };
            let range = first as usize..=(first + more) as usize;
            let others = (0..3).filter(|other| *other != owner as usize);
            let is_blocked = others.flat_map(|other| bytes[other][range.clone()].to_vec()).any(|held| {
                ![held, kind].contains(&libc::F_UNLCK) && [held, kind].contains(&libc::F_WRLCK)
            });
            prop_assert_eq!(records.conflicts(lock).next().is_some(), is_blocked);
            if !is_blocked {
                records.set(lock);
                bytes[owner as usize][range].fill(kind);
            }
        }
    }

    /// After a name, `..` would lead wherever a link of that name does.
    #[test]
    fn a_pointer_climbs_only_before_it_descends(parts in prop::collection::vec("\\.\\.|a|b", 1..6)) {
        let climbs = parts.iter().take_while(|part| *part == "..").count();
        let base = Path::new("/1/2/3/4/5/6");
        let expected = (!parts[climbs..].contains(&"..".to_owned()))
            .then(|| base.ancestors().nth(climbs).unwrap().join(parts[climbs..].join("/")));
        prop_assert_eq!(descend(base, parts.join("/").as_ref()), expected);
    }
}
