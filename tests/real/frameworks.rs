//! Real frameworks that load files with a secret's name.

use crate::support::*;
use crate::tools;

fn assert_as_outside(world: &World, line: &str) -> String {
    let (inside, outside) = (world.in_box(line), world.host(line));
    assert_eq!(inside.stderr, "");
    assert_eq!(inside.ok(), outside);
    outside
}

#[test]
#[ignore = "needs Vite; run make test-full"]
fn vite_builds_the_same_bundle_from_a_committed_env_file() {
    let world = tools::world();
    world.write(
        ".env.production",
        "# Public.\nVITE_API=https://api.example/v2\nVITE_TITLE=\"My shop\"\n",
    );
    world.write("index.html", r#"<script type="module" src="/main.js"></script>"#);
    world.write("main.js", "console.log(import.meta.env.VITE_API, import.meta.env.VITE_TITLE, import.meta.env.VITE_FLAG)");
    world.host("git add . ':!.env' && git commit -qm app");
    world.write(".env.local", &format!("VITE_FLAG=only-here\nSERVER_KEY={SECRET}\n"));
    let tools = tools::modules().with_file_name("");
    world.settings(&format!("[workspace]\ncompanions.tools = {tools:?}"));
    let bundle = assert_as_outside(
        &world,
        "vite build --logLevel error && ls dist/assets && cat dist/assets/*",
    );
    assert!(
        ["api.example/v2", "My shop", "only-here"].iter().all(|it| bundle.contains(it)),
        "{bundle}"
    );
}

#[test]
#[ignore = "needs Node; run make test-full"]
fn suites_sign_and_serve_with_their_committed_keys() {
    let world = tools::world();
    world.host(
        "mkdir -p test/certs && cd test/certs && openssl genpkey -quiet -algorithm ed25519 -out priv.pem
         openssl req -x509 -key priv.pem -subj /CN=localhost -out server.pem && git add . && git commit -qm keys",
    );
    let sign = "node -p \"crypto.sign(null, Buffer.from('x'), fs.readFileSync('test/certs/priv.pem')).toString('hex')\"";
    let serve = "python3 -c \"import ssl; ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain('test/certs/server.pem', 'test/certs/priv.pem')\"";
    assert_eq!(assert_as_outside(&world, &format!("{sign} && {serve}")).len(), 129);
}

#[test]
#[ignore = "needs Node and Ruby; run make test-full"]
fn settings_load_from_committed_files_and_from_stand_ins() {
    let world = tools::world();
    world.write(
        ".env",
        "# Ours.\nPROJECT_NAME=\"Shop API\"\nSECRET_KEY=changethis\nPOSTGRES_PORT=5432\n",
    );
    let database = "default: &default\n  adapter: postgresql\n  pool: <%= ENV.fetch(\"RAILS_MAX_THREADS\") { 5 } %>\n\
                    development:\n  <<: *default\n  database: shop_development\n  password: @\n";
    world.write("config/database.yml", &database.replace('@', "<%= ENV['DB_PASSWORD'] %>"));
    world.host("git add -A && git commit -qm settings");
    let node =
        "node --env-file=.env -p '[process.env.PROJECT_NAME, process.env.SECRET_KEY] + \"\"'";
    // This is how Rails reads the file.
    let ruby = "ruby -ryaml -rerb -e 'c = YAML.unsafe_load(ERB.new(File.read(\"config/database.yml\")).result)
                puts c[\"development\"].sort.map { _1.join(\"=\") }'";
    let loaded = assert_as_outside(&world, &format!("{node} && {ruby}"));
    assert!(loaded.starts_with("Shop API,changethis\n") && loaded.contains("pool=5"), "{loaded}");

    world.write("config/database.yml", &database.replace('@', SECRET));
    let (inside, outside) = (world.in_box(ruby).ok(), world.host(ruby));
    let differing: Vec<_> = inside.lines().filter(|line| !outside.contains(line)).collect();
    assert!(matches!(differing[..], [line] if line.starts_with("password=")), "{inside}");
    assert!(inside.lines().count() == 4 && !inside.contains(SECRET), "{inside}");
}
