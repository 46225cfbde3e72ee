//! Forks: making one, reviewing it, and applying it.

mod applying;
mod borrowing;
mod hiding;
mod histories;
mod making;
mod sequences;
mod threads;
mod untrusted;

use crate::support::*;

/// A project with uncommitted work, a secret and a dependency.
fn world() -> World {
    let world = World::new();
    world.write(".env", &format!("PORT=1\nAPI_KEY={SECRET}\n"));
    world.write("node_modules/dep/lib/index.js", "dep\n");
    world.host(
        "seq 20 >a; seq 5 >b; printf 'node_modules\n.env\n*.log\ntarget\n' >.gitignore
         git add -A; git commit -qm second; echo dirty >>b; echo new >untracked",
    );
    world
}

fn in_fork(world: &World, line: &str) -> Ran {
    world.boxgate(&["run", "--fork", "f", "--", "bash", "-ec", line])
}

fn apply(world: &World) -> Ran {
    world.boxgate(&["fork", "apply", "f", "--yes"])
}

/// All that is in the project, git's files too.
fn everything(world: &World) -> String {
    world.host("find . ! -type d -printf '%p %y %m %l %T@\\n' -o -printf '%p %m\\n' | sort; find . -type f -exec cksum {} + | sort")
}

fn listed(world: &World) -> Vec<serde_json::Value> {
    world.boxgate(&["fork", "list", "--json"]).json().as_array().unwrap().clone()
}
