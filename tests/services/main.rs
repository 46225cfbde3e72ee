//! A real Redis, started from a compose file on real engines.

#[path = "../support/mod.rs"]
mod support;

use std::net::TcpListener;
use std::sync::Mutex;

use support::{Editor, Engine, Ran, SECRET, Server, World, eventually};

const IMAGE: &str = "boxgate-test/redis:latest";
/// From this machine's programs. Debian's redis-check-rdb is the server, under another name.
const ARCHIVE: &str = r#"set -e; mkdir -p root/{bin,data}
install "$(command -v redis-check-rdb)" root/bin/redis-server
install "$(command -v redis-cli)" "$(command -v busybox)" root/bin
for name in sh cat ls nc ip sleep find; do ln -s busybox root/bin/$name; done
cp -L --parents $(ldd root/bin/redis-{server,cli} | grep -o '/lib[^ ]*') root
tar -C root -cf root.tar ."#;

const REDIS: &str = "services:
  cache:
    image: boxgate-test/redis
    command: sh -c 'sleep 1; exec redis-server --dir /data --save 3600 1 --protected-mode no'
    expose: [6379]
    healthcheck:
      test: [CMD, redis-cli, ping]
";

/// A trusted project, whose services are removed with it.
struct Project {
    world: World,
    engine: Engine,
}

impl Project {
    fn new(engine: Engine, compose: &str) -> Self {
        static IMPORT: Mutex<()> = Mutex::new(());
        let mut world = World::new();
        engine.offer_to(&mut world);
        let alone = IMPORT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if engine.docker(&["image", "inspect", IMAGE]).code != 0 {
            world.host_in(&world.root, ARCHIVE);
            let archive = world.root.join("root.tar");
            let changes = ["-c", "VOLUME /data", "-c", "ENV PATH=/bin"];
            Ran::of(engine.command().arg("import").args(changes).arg(archive).arg(IMAGE)).ok();
        }
        drop(alone);
        let project = Self { world, engine };
        project.trust(compose);
        project
    }

    fn trust(&self, compose: &str) {
        self.world.write(".boxgate/compose.yml", compose);
        self.world.boxgate(&["trust", "--yes"]).ok();
    }

    /// Returns the first service's URL.
    fn up(&self) -> String {
        let ran = self.world.boxgate(&["up", "--json"]);
        ran.json()[0]["url"].as_str().unwrap_or_default().to_owned()
    }

    fn container(&self, service: &str) -> String {
        let name = std::fs::read_dir(self.world.home.join(".local/state/boxgate/services"));
        format!("{}-{service}", name.unwrap().next().unwrap().unwrap().file_name().display())
    }

    fn in_service(&self, service: &str, line: &str) -> Ran {
        self.engine.docker(&["exec", &self.container(service), "sh", "-c", line])
    }

    fn id(&self, service: &str) -> String {
        self.engine.docker(&["inspect", "-f", "{{.Id}}", &self.container(service)]).ok()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        self.world.boxgate(&["down", "--volumes"]);
    }
}

macro_rules! on_each_engine {
    ($($test:ident),*) => {
        on_each_engine!(docker: Docker; $($test),*);
        on_each_engine!(podman: Podman; $($test),*);
    };
    ($module:ident: $engine:ident; $($test:ident),*) => {
        mod $module {
            $(#[test]
            #[ignore = "needs the engines and redis-tools; run make test-full"]
            fn $test() {
                super::$test(super::Engine::$engine);
            })*
        }
    };
}

on_each_engine!(
    a_box_queries_redis_by_name_and_by_the_hosts_own_url,
    up_changes_nothing_twice_and_down_keeps_the_data,
    a_service_reaches_its_neighbour_and_nothing_else,
    a_bind_is_a_copy_of_what_the_box_sees,
    a_service_that_fails_is_named_with_its_log,
    a_service_whose_usual_port_is_taken_gets_another_for_good
);

fn a_box_queries_redis_by_name_and_by_the_hosts_own_url(engine: Engine) {
    let project = Project::new(engine, REDIS);
    let world = &project.world;
    let line = "redis-cli -h cache set greeting hello >/dev/null && echo $BOXGATE_SERVICE_CACHE_URL && \
        redis-cli -u $BOXGATE_SERVICE_CACHE_URL get greeting";
    let printed = world.in_box(line).ok();
    let (url, answer) = printed.split_once('\n').unwrap();
    assert_eq!(answer, "hello\n");
    assert_eq!(world.host(&format!("redis-cli -u {url} get greeting")), "hello\n");
    let rule = world.audit().pop().unwrap()["rule"].to_string();
    assert!(rule.contains("compose.yml"), "{rule}");
    let ports = engine.docker(&["port", &project.container("0doors")]).ok();
    assert_eq!(ports.trim(), format!("6379/tcp -> 127.0.0.1:{}", url.rsplit(':').next().unwrap()));

    let clone = Project::new(engine, REDIS);
    assert_eq!(clone.world.in_box("redis-cli -h cache get greeting").ok(), "\n");
    world.settings("network.deny = ['localhost']");
    assert_ne!(world.in_box("redis-cli -h cache get greeting").stdout, "hello\n");
}

fn up_changes_nothing_twice_and_down_keeps_the_data(engine: Engine) {
    let project = Project::new(engine, REDIS);
    let world = &project.world;
    let url = std::thread::scope(|scope| {
        let other = scope.spawn(|| project.up());
        let url = project.up();
        assert_eq!(other.join().unwrap(), url);
        url
    });
    let redis = |words: &str| world.host(&format!("redis-cli -u {url} {words}"));
    redis("set kept yes");
    let id = project.id("cache");
    assert_eq!((project.up(), project.id("cache")), (url.clone(), id));

    world.write(".boxgate/compose.yml", "services: [broken");
    assert!(world.boxgate(&["down"]).ok().contains("-cache"));
    engine.docker(&["inspect", &project.container("cache")]).fails();
    project.trust(REDIS);
    project.up();
    assert_eq!(redis("get kept"), "yes\n");
    world.boxgate(&["down", "--volumes"]).ok();
    project.up();
    assert_eq!(redis("get kept"), "\n");
}

fn a_service_reaches_its_neighbour_and_nothing_else(engine: Engine) {
    let worker = "  worker:\n    image: boxgate-test/redis\n    depends_on: [cache]\n    \
        command: sh -c 'redis-cli -h cache set worked yes && exec redis-server --port 7000'\n    expose: [7000]\n";
    let project = Project::new(engine, &format!("{REDIS}{worker}"));
    assert_eq!(project.world.in_box("redis-cli -h cache get worked").ok(), "yes\n");

    let addresses = project.in_service("worker", "ip -o address").ok();
    assert!(addresses.lines().all(|line| line.contains(" lo ")), "{addresses}");
    let hosts = Server::saying("the host's own");
    project.in_service("worker", &format!("nc 127.0.0.1 {} -e sleep 0", hosts.port)).fails();
    project.in_service("worker", "nc 127.0.0.1 6379 -e sleep 0").ok();
}

fn a_bind_is_a_copy_of_what_the_box_sees(engine: Engine) {
    let project = Project::new(engine, &format!("{REDIS}    volumes: [../seed:/seed]\n"));
    let world = &project.world;
    world.write("seed/rows.sql", "first");
    world.write("seed/.env", SECRET);
    world.write("../outside", SECRET);
    world.host("ln seed/.env seed/twin && ln -s ~/outside seed/link");
    // A box starts its services while its view is still being surveyed.
    world.in_box("true").ok();
    let seen = project.in_service("cache", "cat /seed/* /seed/.env; echo changed >/seed/rows.sql");
    assert_eq!((seen.stdout.as_str(), world.read("seed/rows.sql").as_str()), ("first", "first"));
    world.write("seed/rows.sql", "second");
    project.up();
    assert_eq!(project.in_service("cache", "cat /seed/rows.sql").ok(), "second");

    for (source, why) in [("../seed/.env", "is hidden"), ("../seed/link", "leads out")] {
        project.trust(&format!("{REDIS}    volumes: [{source}:/seed]\n"));
        let error = world.boxgate(&["up"]).fails();
        assert!(error.contains("compose.yml:8: volumes: ") && error.contains(why), "{error}");
    }
}

fn a_service_that_fails_is_named_with_its_log(engine: Engine) {
    let project = Project::new(engine, REDIS);
    let failing = REDIS.replace("exec redis-server", "echo no such table; exit 7;");
    project.world.write(".boxgate/compose.yml", &failing);
    assert!(project.world.boxgate(&["up"]).fails().contains("boxgate trust"));

    let (mut editor, session) = Editor::in_session(&project.world, &["shell"]);
    let turn = editor.prompt(&session, "true", "allow_once");
    assert!(turn.titles()[0].contains("start the service cache from the image"), "{turn:?}");
    let error = turn.response["error"].to_string();
    assert!(error.contains("the service cache: it exited with status 7"), "{error}");
    assert!(error.contains("no such table"), "{error}");
}

fn a_service_whose_usual_port_is_taken_gets_another_for_good(engine: Engine) {
    let compose = REDIS.replace("sleep 1; ", "");
    let project = Project::new(engine, &compose);
    let world = &project.world;
    let state = world.home.join(".local/state/boxgate");
    let store = rusqlite::Connection::open(state.join("boxgate.db")).unwrap();
    let usual: u16 = store.query_row("SELECT port FROM ports", (), |row| row.get(0)).unwrap();
    // As if another project had hashed to the same port, and had come first.
    store.execute("UPDATE ports SET workspace = x'2f'", ()).unwrap();

    let url = project.up();
    assert!(url.starts_with("redis://") && !url.ends_with(&usual.to_string()), "{url}");
    let ping = "echo $BOXGATE_SERVICE_CACHE_URL; redis-cli -u $BOXGATE_SERVICE_CACHE_URL ping";
    assert_eq!(world.in_box(ping).ok(), format!("{url}\nPONG\n"));
    world.boxgate(&["down"]).ok();

    let port: u16 = url.rsplit(':').next().unwrap().parse().unwrap();
    let program = eventually("the port is free", || TcpListener::bind(("127.0.0.1", port)).ok());
    let refusal = world.boxgate(&["up"]).fails();
    assert!(refusal.contains(&port.to_string()) && refusal.contains("choose another"), "{refusal}");
    drop(program);
    eventually("the port is free again", || support::can_bind(port).then_some(()));
    assert_eq!(project.up(), url);
}
