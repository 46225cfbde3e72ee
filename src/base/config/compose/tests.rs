use proptest::prelude::*;

use super::*;
use crate::testing::oracles::compose as oracle;
use crate::testing::oracles::compose::parse;

const USUAL: &str = r#"version: "3.8"
services:
  app-cache:
    image: redis:7
    command: redis-server --save '' # no snapshots
    expose: [6379]
    depends_on:
      db: { condition: service_healthy }
  db:
    image: postgres:16
    environment:
      POSTGRES_PASSWORD: pa$$word
      VERSION: 1.10
      DEBUG: true
    ports:
      - "127.0.0.1:5433:5432"
    volumes:
      - data:/var/lib/postgresql/data
      - ../db/init.sql:/docker-entrypoint-initdb.d/init.sql:ro
    healthcheck:
      test: ["CMD-SHELL", "pg_isready -U $$POSTGRES_USER"]
      interval: 1m30s
      retries: 2
volumes:
  data:
"#;

/// Parses a file with one service, in which `lines` start at line 4.
fn with(lines: &str) -> Result<Compose> {
    parse(&format!("services:\n  db:\n    image: postgres\n    {lines}\n"))
}

#[test]
fn a_usual_file_is_read_as_compose_reads_it() {
    let compose = parse(USUAL).unwrap();
    let [db, cache] = &compose.services[..] else { panic!("{compose:?}") };
    assert_eq!(db.url().unwrap(), "postgresql://localhost:5433");
    let values: Vec<_> = db.environment.values().collect();
    assert_eq!(values, ["true", "pa$word", "1.10"]);
    let health = db.health.as_ref().unwrap();
    assert_eq!(health.test, ["/bin/sh", "-c", "pg_isready -U $POSTGRES_USER"]);
    assert_eq!(health.start_timeout.as_secs(), 180);
    let bind = &db.storage["/docker-entrypoint-initdb.d/init.sql"];
    assert!(
        matches!(bind, Storage::Bind(bind) if bind.source == Path::new("/src/shop/db/init.sql"))
    );
    assert_eq!(cache.command.as_ref().unwrap(), &["redis-server", "--save", ""]);
    assert_eq!(cache.url_variable(), "BOXGATE_SERVICE_APP_CACHE_URL");
}

#[test]
fn a_file_as_windows_saves_it_is_the_same() {
    let saved = format!("\u{feff}{}", USUAL.replace('\n', "  \r\n"));
    assert_eq!(parse(&saved), parse(USUAL));
}

#[test]
fn two_clones_get_different_ports_and_keep_them() {
    let port = |root| {
        Compose::parse(Path::new(root), USUAL, FIRST_PORT).unwrap().services[1].ports[0].outside
    };
    assert_eq!(port("/a/shop"), port("/a/shop"));
    assert_ne!(port("/a/shop"), port("/b/shop"));
}

#[test]
fn a_key_outside_the_subset_is_refused_by_name_and_line() {
    let keys = "privileged cap_add devices pid ipc network_mode networks build env_file extends \
        security_opt sysctls volumes_from container_name extra_hosts dns restart secrets configs \
        userns_mode cgroup_parent runtime labels logging provider post_start use_api_socket";
    for key in keys.split_whitespace() {
        let error = with(&format!("{key}: x")).unwrap_err().what;
        assert_eq!(
            error,
            format!("/src/shop/.boxgate/compose.yml:4: the key `{key}` is not allowed")
        );
    }
    for (text, line, key) in [
        ("include: [other.yml]\nservices: {}", 1, "include"),
        ("services: {}\nname: other", 2, "name"),
        ("services: {}\nvolumes:\n  v:\n    driver_opts: {device: /}", 4, "driver_opts"),
        ("services: {}\nvolumes:\n  v:\n    external: true", 4, "external"),
        ("services:\n  a:\n    image: x\n    <<: {privileged: true}", 4, "privileged"),
    ] {
        let error = parse(text).unwrap_err().what;
        assert!(error.contains(&format!(":{line}: the key `{key}`")), "{error}");
    }
}

#[test]
fn a_value_that_could_reach_the_host_is_refused_by_key_and_line() {
    for (line, why) in [
        ("ports: ['0.0.0.0:1:1']", "loopback only"),
        ("ports: ['[::]:1:1']", "loopback only"),
        ("ports: ['${P}:1']", "`$`"),
        ("ports: ['1-9:1-9']", "one TCP port"),
        ("ports: ['53:53/udp']", "one TCP port"),
        ("ports: ['29170:80']", "taken"),
        ("volumes: ['/var/run/docker.sock:/s']", "outside the project"),
        ("volumes: ['../..:/s']", "outside the project"),
        ("volumes: ['../../shop-2:/s']", "outside the project"),
        ("volumes: ['~/.ssh:/s']", "outside the project"),
        ("volumes: ['$$HOME:/s']", "`$`"),
        ("volumes: ['./a:/s:z']", ":ro or :rw"),
        ("volumes: ['./a:/../s']", "absolute"),
        ("volumes: ['anothers:/s']", "no volume"),
        ("environment: [AWS_SECRET_ACCESS_KEY]", "no value"),
        ("environment: {TOKEN: }", "no value"),
        ("environment: {TOKEN: '${TOKEN}'}", "not filled in"),
        ("command: echo $HOME", "not filled in"),
        ("depends_on: [db]", "circle"),
    ] {
        let error = with(line).unwrap_err().what;
        let key = line.split(':').next().unwrap();
        assert!(error.contains(&format!(":4: {key}: ")) && error.contains(why), "{line}: {error}");
    }
    let error = with("expose: [1]\n  other: {image: x, expose: [1]}").unwrap_err().what;
    assert!(error.contains(":5: expose: db has port 1 too"), "{error}");
    let error = parse("services: {a-b: {image: x}, a_b: {image: x}}").unwrap_err().what;
    assert!(error.contains("only in - and _"), "{error}");
    assert!(with("image: again").unwrap_err().what.contains(":4: "));
}

#[test]
fn aliases_and_nesting_that_grow_without_end_are_refused() {
    let doubling = (1..40).map(|n| format!("  s{n}: &a{n} {{<<: [*a{0}, *a{0}]}}\n", n - 1));
    let text = format!("services:\n  s0: &a0 {{image: x}}\n{}", doubling.collect::<String>());
    assert!(parse(&text).is_err());
    assert!(with(&format!("command: {}", "[".repeat(100_000))).is_err());
}

proptest! {
    #![proptest_config(crate::testing::seeded(512))]

    #[test]
    fn a_bind_that_is_accepted_lies_in_the_project(source in r"(\.\./|\./|/|~|a|shop|src|\$|:){1,8}") {
        oracle::check(format!("services: {{db: {{image: x, volumes: ['{source}:/s']}}}}").as_bytes());
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_with_its_name(at in 0..USUAL.len(), cut in 0..9usize, new in "[ -~\n]{0,4}") {
        let text = [&USUAL[..at], &new, &USUAL[USUAL.len().min(at + cut)..]].concat();
        oracle::check(text.as_bytes());
    }
}
