use std::collections::BTreeSet;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use super::*;
use crate::testing::seeded;
use crate::undo::git::{reflog, refs};
use crate::undo::record::Record;

#[test]
fn the_history_is_private_and_refuses_a_newer_format() {
    let p = Project::with(&["a"]);
    p.turn(|| {});
    assert_eq!(p.history().metadata().unwrap().mode() & 0o777, 0o700);
    fs::write(p.history().join("format"), "3").unwrap();
    assert!(p.open().checkpoint_before_turn(&p).unwrap_err().what.contains("a newer boxgate"));
}

#[test]
fn a_record_that_was_cut_short_gives_its_whole_entries() {
    let p = Project::with(&["dir/a"]);
    p.turn(|| {
        p.link("b", "dir");
        p.remove("dir");
    });
    let bytes = fs::read(p.history().join("turns/1/record")).unwrap();
    let whole = Record::parse(1, &bytes).unwrap();
    assert_eq!((whole.changes.len(), whole.to_bytes()), (3, bytes.clone()));
    for part in (0..bytes.len()).filter_map(|end| Record::parse(1, &bytes[..end])) {
        assert!(part.changes.len() < 3 && whole.changes.starts_with(&part.changes));
    }
}

fn log(entries: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let lines = entries.into_iter().map(|it| format!("{:040} {it:040} who when\twhy\n", 0));
    reflog::repair(lines.collect::<String>().as_bytes(), &BTreeSet::new())
}

proptest! {
    #![proptest_config(seeded(200))]

    /// Each entry is old, the box's or the user's, and is dropped by nobody, the box or the user.
    #[test]
    fn a_reflog_keeps_the_users_changes_and_loses_the_boxs(mut entries in vec((0..3u8, 0..3u8), 0..12)) {
        entries.sort_by_key(|it| it.0);
        let with = |has: fn(u8, u8) -> bool| log((1..).zip(&entries).filter(|(_, it)| has(it.0, it.1)).map(|it| it.0));
        let before = with(|made, _| made == 0);
        let after = with(|made, dropped| made < 2 && dropped != 1);
        let now = with(|made, dropped| dropped == 0 || made == 2 && dropped == 1);
        let expected = with(|made, dropped| made != 1 && dropped != 2);
        let merged = reflog::repair(&reflog::take_back(&before, &after, &now), &BTreeSet::new());
        let from_second_field = |log: &[u8]| log.get(40..).map(<[u8]>::to_vec);
        prop_assert_eq!(from_second_field(&merged), from_second_field(&expected));
    }

    #[test]
    fn packed_refs_give_only_plain_names_and_lose_only_those_asked_for(
        lines in btree_map("(refs/|/|\\.\\./)(a|b|\\.\\.)(/(a|b|\\.\\.))?", any::<(bool, bool)>(), 0..8),
        end in "\r?\n",
    ) {
        let object = "1".repeat(40);
        let line = |(name, (is_tag, _)): (&String, &(bool, bool))| {
            format!("{object} {name}{end}{}", if *is_tag { format!("^{object}{end}") } else { String::new() })
        };
        let is_plain = |name: &str| name.starts_with("refs/") && !name.contains("..");
        let text = |stays: &dyn Fn(&str, bool) -> bool| -> String {
            lines.iter().filter(|(name, it)| stays(name, it.1)).map(line).collect()
        };
        let all = text(&|_, _| true);
        let names = refs::parse_packed(all.as_bytes()).into_keys();
        prop_assert_eq!(names.collect::<BTreeSet<_>>(), lines.keys().filter(|it| is_plain(it)).map(PathBuf::from).collect());
        let unwanted = lines.iter().filter(|(_, it)| it.1).map(|(name, _)| name.into()).collect();
        let rest = text(&|name, is_unwanted| !is_unwanted || !is_plain(name));
        prop_assert_eq!(refs::remove_packed(all.as_bytes(), &unwanted), rest.as_bytes());
    }
}
