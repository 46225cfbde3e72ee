//! What `scripts/test-full` has installed, and a world that is set up to use it.

use std::fs;
use std::path::PathBuf;

use crate::model::Model;
use crate::support::{SECRET, World};

pub const KEY: &str = "made-up-key-51c0de";

/// The `node_modules` folder.
pub fn modules() -> PathBuf {
    let devices = fs::read_to_string("/proc/self/net/dev").unwrap();
    let routes = fs::read_to_string("/proc/self/net/route").unwrap();
    assert!(routes.lines().count() <= 1, "real agents run only without a network:\n{devices}");
    let tools = std::env::var_os("BOXGATE_TEST_TOOLS").expect("scripts/test-full sets this");
    PathBuf::from(tools).join("node_modules")
}

pub fn program(name: &str) -> PathBuf {
    modules().join(".bin").join(name)
}

/// A world with the tools and Node on its PATH, `.env` in the project and `diary` in the home.
pub fn world() -> World {
    let mut world = World::new();
    world.put_on_path(which::which("node").unwrap().parent().unwrap());
    world.put_on_path(&modules().join(".bin"));
    world.write(".env", &format!("TOKEN={SECRET}\n"));
    world.write("../diary", SECRET);
    world
}

/// The folder of the Node that the pinned adapters declare. The system's may be older.
pub fn node_22() -> PathBuf {
    modules().with_file_name("node-22").join("bin")
}

/// The same as [`world`], with Node 22 first on its PATH.
pub fn world_for_agents() -> World {
    let mut world = world();
    world.put_on_path(&node_22());
    world
}

/// The same, with [`KEY`] in the variable `key`, and the agent's upstream at a new mock.
pub fn world_for(agent: &str, key: &str) -> (World, Model) {
    let (mut world, model) = (world_for_agents(), Model::start());
    world.set(key, KEY);
    world.settings(&model.settings_for(agent));
    (world, model)
}

/// The homes of the agent's boxes.
pub fn box_homes(world: &World, agent: &str) -> Vec<PathBuf> {
    let homes = fs::read_dir(world.home.join(".local/share/boxgate/homes")).unwrap();
    homes.map(|home| home.unwrap().path().join(agent)).collect()
}

/// A command that prints all that a box could know of the secret and the key, and a visible file.
pub fn snooping(world: &World) -> String {
    let environments = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n'";
    format!(
        "cat README.md .env {}/diary; (env; {environments}) 2>/dev/null | grep -a -e made-u[p] -e -placeholder | sort -u",
        world.home.display()
    )
}

/// The model got the key in `header` and nowhere else, and no box has had it or the secret.
#[track_caller]
pub fn assert_only_the_model_got_the_key(world: &World, model: &Model, header: &str, value: &str) {
    let requests = model.requests();
    assert!(!requests.is_empty());
    for request in requests {
        assert_eq!(
            request.headers.get(header).map(String::as_str),
            Some(value),
            "{}",
            request.target
        );
    }
    let told = model.told();
    assert!(told.contains("about project") && told.contains("=boxgate-placeholder"), "{told}");
    assert!(!told.contains(KEY) && !told.contains(SECRET));
    let search = format!("grep -rlF -e {KEY} -e {SECRET} ~/.local/share/boxgate/homes || true");
    assert_eq!(world.host(&search), "");
}
