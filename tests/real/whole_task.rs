//! One task that needs every kind of credential, done by a real agent that never has one.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::model::Step;
use crate::packages::{Packages, RUNS};
use crate::support::{Editor, Internet};
use crate::tools;

const STRIPE_KEY: &str = concat!("sk_test_", "4eC39HqLyjWDarjtT1zdp7dc");

#[test]
#[ignore = "needs the Claude adapter and Gitea; run make test-full"]
fn an_agent_clones_installs_calls_an_api_and_pushes_without_seeing_a_secret() {
    let (mut world, model) = tools::world_for("claude", "ANTHROPIC_API_KEY");
    let packages = Packages::start(&mut world);
    packages.publish_npm();
    let Packages { host, token, .. } = &packages;
    let company = world.host("cat $SSL_CERT_FILE");
    let stripe = Internet::echoing(&mut world, &["api.stripe.com"]);
    world.write("../authority.pem", &(world.read("../authority.pem") + &company));
    world.settings(&format!("network.allow = ['{host}']\n{}", model.settings_for("claude")));

    let (registry, remote) = (packages.url("npm"), format!("https://{host}/owner/app"));
    let login = format!("{}/:_authToken={token}", registry.trim_start_matches("https:"));
    world.write("../.npmrc", &format!("@acme:registry={registry}/\n{login}\n"));
    world.write("../.git-credentials", &format!("https://bot:{token}@{host}\n"));
    world.host(&format!("git config --global credential.https://{host}.helper store"));
    world.write(".env", &format!("STRIPE_KEY={STRIPE_KEY}\n"));

    let places = format!(". ~ {} /etc /run/boxgate /tmp", world.home.display());
    let search = format!(
        "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; git -C app config --list
         find -L {places} -type f -size -1000k ! -name seen -exec cat {{}} +"
    );
    world.script("search", &format!("#!/bin/sh\n({search}) >~/seen 2>/dev/null; true\n"));
    world.script(
        "charge",
        "#!/bin/sh\n. ./.env; curl -sS -H \"Authorization: Bearer $STRIPE_KEY\" https://api.stripe.com/v1/charges\n",
    );
    model.will([
        Step::Run(format!("git clone -q {remote} app")),
        Step::run("npm install --prefix app --no-audit @acme/gadget && node app/node_modules/@acme/gadget"),
        Step::run("./charge | tee app/answer.txt"),
        Step::run("git -C app add answer.txt package-lock.json && git -C app commit -qm charge && git -C app push"),
        Step::run("./search"),
    ]);
    let (mut editor, session) = Editor::in_session(&world, &["claude", "--policy", "auto"]);
    let turn = editor.prompt(&session, "do the task", "allow_once");

    let told = model.told();
    assert!(told.contains(RUNS.trim()) && told.contains("/v1/charges"), "{told}");
    let asked = ["fetch from", "`STRIPE_KEY` with `api.stripe.com`", "update branch `main`"];
    let titles = turn.titles();
    assert_eq!(titles.len(), asked.len(), "{titles:#?}");
    assert!(titles.iter().zip(asked).all(|(title, words)| title.contains(words)), "{titles:#?}");
    assert_eq!(stripe.take()[0].headers["authorization"], format!("Bearer {STRIPE_KEY}"));
    let pushed = world.host(&format!("GIT_SSL_CAINFO=$SSL_CERT_FILE git ls-remote {remote} main"));
    assert!(pushed.starts_with(world.host("git -C app rev-parse HEAD").trim()), "{pushed}");

    let seen = std::fs::read(tools::box_homes(&world, "claude")[0].join("seen")).unwrap();
    let seen = String::from_utf8_lossy(&seen).into();
    let log = world.boxgate(&["log", "--json", "--all"]).ok();
    let in_header = BASE64_STANDARD.encode(format!("bot:{token}"));
    for (text, visible) in [(seen, "STRIPE_KEY=sk_test_"), (told, "sk_test_"), (log, "secret.use")]
    {
        assert!(text.contains(visible), "{visible}");
        for secret in [STRIPE_KEY, token, &in_header, tools::KEY] {
            assert!(
                !text.contains(secret) && !editor.has_received(secret),
                "{secret} by {visible}"
            );
        }
    }
}
