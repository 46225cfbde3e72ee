//! Real jobs on a Node project: an install, a type check and a test run. The bare project and a
//! box take turns in one run. The first install needs an npm registry.

#[path = "../tests/support/mod.rs"]
mod support;
#[path = "support/workloads.rs"]
mod workloads;

use std::process::Command;

use support::World;
use workloads::compare_in_new_boxes;

const PACKAGES: &str =
    "eslint@9.39.1 jest@29.7.0 rxjs@7.8.2 typescript@5.9.3 express@5.1.0 lodash@4.17.21";
const TEST_FILES: usize = 20;
const JOBS: [(&str, &str); 3] = [
    ("npm ci from a warm cache", "npm ci --offline --no-audit --no-fund --silent"),
    (
        "tsc on the source of RxJS",
        "npx tsc --noEmit --skipLibCheck --lib esnext,dom --target es2022 --moduleResolution node src/index.ts",
    ),
    ("jest", "npx jest --silent 2>/dev/null"),
];

fn project() -> World {
    let mut world = World::with_view("filtered");
    world.set("PATH", std::env::var_os("PATH").unwrap());
    world.write("package.json", "{}");
    world.write(".gitignore", "node_modules\n");
    // With your own settings for the registry, and the scratch home's cache.
    let mut install = Command::new("npm");
    install.args(["install", "--silent", "--no-audit", "--omit-lockfile-registry-resolved=false"]);
    install.arg("--cache").arg(world.home.join(".npm"));
    assert!(
        install.args(PACKAGES.split(' ')).current_dir(&world.project).status().unwrap().success()
    );
    world.host("cp -r node_modules/rxjs/src src; rm src/tsconfig*");
    for number in 0..TEST_FILES {
        let test = "test('loads', () => expect(require('express')().get('env')).toBe('test'));";
        world.write(format!("tests/{number}.test.js"), test);
    }
    world
}

fn main() {
    let world = project();
    let count = world.host("npm ls --all --parseable | wc -l; find node_modules -type f | wc -l");
    println!("packages and files: {}", count.replace('\n', " "));
    for (name, line) in JOBS {
        compare_in_new_boxes(name, 7, &world, line);
    }
}
