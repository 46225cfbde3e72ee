use super::*;
use crate::workspace::rules::Lineage;

fn with_root() -> (InodeTable, NodeId) {
    let (mut table, root) = (InodeTable::new(0), Stat::synthetic(FileType::Directory, 2));
    table.add_root(0, "/project".as_ref(), root);
    let root = table.known(&root).unwrap();
    (table, root)
}

fn enter(table: &mut InodeTable, parent: NodeId, inode: u64) -> NodeId {
    let stat = Stat::synthetic(FileType::Directory, inode);
    let id = table.add_lookup(parent, inode.to_string().as_ref(), stat);
    let (path, lineage) = (table.path(id).unwrap(), Lineage::default());
    table.cache_scope(id, 0, Arc::new(Scope { path, tree: 0, lineage, is_closed: false }));
    id
}

#[test]
fn moving_a_directory_outdates_the_scopes_below_it_even_if_its_own_has_left_the_cache() {
    let (mut table, root) = with_root();
    let outer = enter(&mut table, root, 3);
    for inode in 0..MAX_CACHED_SCOPES as u64 {
        enter(&mut table, root, 10 + inode);
    }
    let inner = enter(&mut table, outer, 4);
    assert!(table.cached_scope(outer, 0).is_none() && table.cached_scope(inner, 0).is_some());

    table.detach(root, "3".as_ref());
    table.attach(root, "secrets".as_ref(), outer);
    assert!(table.cached_scope(inner, 0).is_none());
    assert_eq!(table.path(inner).unwrap(), Path::new("/project/secrets/4"));
}

#[test]
fn a_file_keeps_its_other_names_in_order_until_every_lookup_is_forgotten() {
    let ((mut table, root), file) = (with_root(), Stat::synthetic(FileType::RegularFile, 3));
    let [id, ..] = ["a", "b", "c", "b"].map(|name| table.add_lookup(root, name.as_ref(), file));
    table.detach(root, "a".as_ref());
    assert!(table.get(id).unwrap().names().map(|(_, name)| name).eq(["b", "c"]));

    assert!(table.forget(id, 3).is_empty());
    assert_eq!(table.forget(id, 1), [id]);
    assert_eq!(table.child(root, "c".as_ref()), None);
}
