use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{MountWatcher, Phase};
use crate::base::host::git::Git;
use crate::base::host::{BoxWritableDirs, Programs};
use crate::workspace::rules::Rules;
use crate::workspace::survey::{Survey, Surveyor};
use crate::workspace::view::{Role, Tree, View};

fn surveyed(root: &Path) -> View {
    let surveyor = Surveyor {
        survey: Survey::new(Rules::new(root)),
        git: &Git::new(&Programs::new(BoxWritableDirs::default()), root),
        users_config: &Vec::new(),
        users_attributes: &root.join("none"),
        needs_decoys: true,
        seeks_cloned_packages: true,
        home: Path::new("/home/user"),
        nested: &[],
        outside_git: None,
        withheld: &mut BTreeMap::new(),
        writable: true,
        follow_ups: Default::default(),
        indexes: Default::default(),
    };
    let (read_at, survey) = (SystemTime::now(), surveyor.run().unwrap());
    let tree = Tree { role: Role::Workspace, writable: true, survey, read_at };
    View { trees: vec![tree], ..View::default() }
}

#[test]
fn a_link_that_the_survey_saw_is_the_users_however_new() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    let make_escape = |name| symlink("node_modules/c", root.join(name)).unwrap();
    let began = SystemTime::now();
    make_escape("users");
    make_escape("remade");
    let view = surveyed(&root);

    // No box starts within one tick of the file system's clock.
    std::thread::sleep(Duration::from_millis(20));
    std::fs::remove_file(root.join("remade")).unwrap();
    make_escape("remade");
    make_escape("planted");
    MountWatcher::new(Arc::new(view), began, Phase::InTurn, Box::new(|_| true)).catch_up();

    let is_left = ["users", "remade", "planted"].map(|name| root.join(name).is_symlink());
    assert_eq!(is_left, [true, false, false]);
}
