//! What only containers have. `scripts/test-containers` runs these once on each engine.

#[path = "../real/model.rs"]
#[allow(dead_code)]
mod model;
#[path = "../support/mod.rs"]
mod support;

mod as_root;
mod boxes;
mod images;
mod leftovers;
mod view;

use support::{Editor, Engine, World};

fn engine() -> Engine {
    Engine::under_test().expect("scripts/test-containers runs this test")
}

/// The ids of the containers of the world's project.
fn containers_of(world: &World) -> Vec<String> {
    let filter = format!("label=boxgate.workspace={}", world.project.display());
    let listed = engine().docker(&["ps", "--all", "--quiet", "--filter", &filter]).ok();
    listed.lines().map(Into::into).collect()
}

/// The id of the world's one box. The container that mounted its view may still be on its way out.
fn only_container(world: &World) -> String {
    support::eventually("the mounter is gone", || {
        <[String; 1]>::try_from(containers_of(world)).ok().map(|[id]| id)
    })
}

/// What `/box` says.
fn status(world: &World) -> String {
    let (mut editor, session) = Editor::in_session(world, &["shell"]);
    editor.prompt(&session, "/box", "reject_once").text()
}
