//! A private organisation's packages on a real Gitea, over HTTPS. Each is called `gadget`, and
//! prints [`RUNS`].

use serde_json::json;

use crate::gitea::Gitea;
use crate::support::{Company, World, free_port};

pub const RUNS: &str = "the gadget runs\n";

pub struct Packages {
    gitea: Gitea,
    plain_port: u16,
    /// Such as `localhost:1234`.
    pub host: String,
    /// Opens all of Gitea's API for the user `bot`.
    pub token: String,
}

impl Packages {
    /// The world trusts the server, and its boxes may connect to it.
    pub fn start(world: &mut World) -> Self {
        let (company, plain_port) = (Company::new(world), free_port());
        let host = format!("localhost:{}", company.front("127.0.0.1", plain_port));
        let mut own = World::new();
        for name in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT"] {
            world.set(name, &company.file);
            own.set(name, &company.file);
        }
        world.settings(&format!("network.allow = ['{host}']"));
        let gitea =
            Gitea::serving(own, plain_port, &format!("https://{host}"), "DISABLE_SSH = true");
        let this = Self { token: gitea.bots_token.clone(), gitea, plain_port, host };
        let organisation = json!({ "username": "acme", "visibility": "private" });
        this.send("true", &format!("--json '{organisation}'"), "v1/orgs");
        this
    }

    /// `kind` is `npm`, `pypi`, `cargo`, `go` or `maven`.
    pub fn url(&self, kind: &str) -> String {
        format!("https://{}/api/packages/acme/{kind}", self.host)
    }

    pub fn url_with_password(&self, kind: &str) -> String {
        self.url(kind).replace("://", &format!("://bot:{}@", self.token))
    }

    /// Runs `before`, and then curl with these options, in the server's own world.
    fn send(&self, before: &str, options: &str, path: &str) {
        let Self { token, plain_port, .. } = self;
        let url = format!("http://127.0.0.1:{plain_port}/api/{path}");
        self.gitea
            .world
            .host(&format!("{before} && curl -sS --fail-with-body -u bot:{token} {options} {url}"));
    }

    pub fn publish_npm(&self) {
        let (world, url) = (&self.gitea.world, self.url("npm"));
        world.write("npm/package.json", r#"{"name":"@acme/gadget","version":"1.0.0"}"#);
        world.write("npm/index.js", &format!("process.stdout.write({RUNS:?})"));
        let login = format!("--{}/:_authToken={}", url.trim_start_matches("https:"), self.token);
        world.host(&format!("cd npm && npm publish --cafile $SSL_CERT_FILE --fetch-retries 0 --registry {url}/ {login}"));
    }

    pub fn publish_python(&self) {
        let (world, wheel) = (&self.gitea.world, "gadget-1-py3-none-any.whl");
        world.write("wheel/gadget.py", &format!("print({RUNS:?}, end='')"));
        world.write(
            "wheel/gadget-1.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: gadget\nVersion: 1\n",
        );
        world
            .write("wheel/gadget-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
        world.write("wheel/gadget-1.dist-info/RECORD", "");
        let digest = format!("$(sha256sum <{wheel} | cut -d' ' -f1)");
        let form =
            format!("-F name=gadget -F version=1 -F sha256_digest={digest} -F content=@{wheel}");
        self.send(
            &format!("(cd wheel && python3 -m zipfile -c ../{wheel} *)"),
            &form,
            "packages/acme/pypi",
        );
    }

    pub fn publish_crate(&self) {
        let world = &self.gitea.world;
        world.write(
            "crate/Cargo.toml",
            "[package]\nname = 'gadget'\nversion = '1.0.0'\nedition = '2021'\n",
        );
        world.write("crate/src/lib.rs", &format!("pub fn run() {{ print!({RUNS:?}) }}"));
        world.host(&format!(
            "export CARGO_REGISTRIES_ACME_INDEX=sparse+{}/ CARGO_REGISTRIES_ACME_TOKEN='Bearer {}'
             export CARGO_REGISTRIES_ACME_CREDENTIAL_PROVIDER=cargo:token RUSTC=$(dirname {cargo})/rustc
             cd crate && {cargo} publish --registry acme --no-verify --allow-dirty",
            self.url("cargo"),
            self.token,
            cargo = env!("CARGO"),
        ));
    }

    /// The module is `acme.test/gadget`, at `v1.0.0`.
    pub fn publish_go(&self) {
        let world = &self.gitea.world;
        world.write("acme.test/gadget@v1.0.0/go.mod", "module acme.test/gadget\n");
        world.write("acme.test/gadget@v1.0.0/says.txt", RUNS);
        let pack = "python3 -c \"import glob, zipfile
with zipfile.ZipFile('module.zip', 'w') as it: [it.write(name) for name in glob.glob('acme.test/*/*')]\"";
        self.send(pack, "-T module.zip", "packages/acme/go/upload");
    }

    /// A parent POM, which Maven needs before any plugin. It is `test.acme:gadget:1`.
    pub fn publish_maven(&self) {
        let id = "<groupId>test.acme</groupId><artifactId>gadget</artifactId><version>1</version>";
        let pom = format!(
            "<project><modelVersion>4.0.0</modelVersion>{id}<packaging>pom</packaging></project>"
        );
        self.gitea.world.write("gadget.pom", &pom);
        self.send("true", "-T gadget.pom", "packages/acme/maven/test/acme/gadget/1/gadget-1.pom");
    }

    /// Searches a new box, what boxes have left on the host, and the audit log.
    #[track_caller]
    pub fn assert_token_is_not_in_box(&self, world: &World) {
        let dump = format!(
            "env; cat /proc/[0-9]*/environ; find -L ~ {} /etc /run/boxgate /tmp -type f -size -64k -exec cat {{}} +",
            world.home.display()
        );
        let seen = world.in_box(&dump).stdout + &world.boxgate(&["log", "--json", "--all"]).ok();
        assert!(seen.contains("about project") && !seen.contains(&self.token));
        let left = format!(
            "grep -rlsF {} ~/.local/{{share,state}}/boxgate ~/.cache/boxgate || true",
            self.token
        );
        assert_eq!(world.host(&left), "");
    }
}
