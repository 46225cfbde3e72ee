//! A real Gitea on loopback, with the users `bot` and `owner`, and the repository `owner/app`.

use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::{Ran, World, eventually};
use crate::tools;

pub struct Gitea {
    process: Child,
    /// Apart from the world of the test, in which no token may turn up.
    pub world: World,
    pub url: String,
    pub bots_token: String,
    owners_token: String,
}

impl Gitea {
    pub fn start() -> Self {
        let port = crate::support::free_port();
        Self::serving(World::new(), port, &format!("http://127.0.0.1:{port}"), "DISABLE_SSH = true")
    }

    /// `url` leads to `port` for the programs of `world`. `server` has more lines for that section.
    pub fn serving(world: World, port: u16, url: &str, server: &str) -> Self {
        let url = url.to_owned();
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\nWORK_PATH = {}\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = {url}\n{server}\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\nSQLITE_TIMEOUT = 30000\n[security]\nINSTALL_LOCK = true\n\
             [webhook]\nALLOWED_HOST_LIST = loopback\nDELIVER_TIMEOUT = 60\n[api]\nMAX_RESPONSE_ITEMS = 2\n\
             [indexer]\nISSUE_INDEXER_TYPE = db\n[cron.update_checker]\nENABLED = false\n[log]\nLEVEL = Error\n",
            world.home.display()
        );
        let settings = world.write("../app.ini", &settings);
        let gitea = |arguments: &str| {
            let mut command = world.command(tools::modules().with_file_name("gitea/bin/gitea"));
            command.arg("--config").arg(&settings).args(arguments.split(' '));
            command
        };
        Ran::of(&mut gitea("migrate")).ok();
        let [bots_token, owners_token] = ["bot", "owner"].map(|name| {
            let account = format!("--username {name} --email {name}@example.invalid --random-password");
            let line = format!("admin user create {account} --must-change-password=false --access-token --access-token-scopes all");
            let printed = Ran::of(&mut gitea(&line)).ok();
            printed.split_whitespace().find(|word| word.len() == 40).expect(&printed).to_owned()
        });
        let process = gitea("web").stdout(Stdio::null()).process_group(0).spawn().unwrap();
        let gitea = Self { process, world, url, bots_token, owners_token };
        eventually("Gitea listens", || TcpStream::connect(("127.0.0.1", port)).ok());
        let repository =
            json!({ "name": "app", "private": true, "auto_init": true, "default_branch": "main" });
        gitea.api("POST", "user/repos", repository);
        gitea.api("PUT", "repos/owner/app/collaborators/bot", json!({ "permission": "write" }));
        gitea
    }

    /// As `owner`.
    #[track_caller]
    pub fn api(&self, method: &str, path: &str, body: Value) -> Value {
        let mut curl = self.world.command("curl");
        curl.args([
            "-sS",
            "--fail-with-body",
            "-X",
            method,
            "-H",
            "Content-Type: application/json",
        ]);
        curl.args([
            "-H",
            &format!("Authorization: token {}", self.owners_token),
            "-d",
            &body.to_string(),
        ]);
        serde_json::from_str(&Ran::of(curl.arg(format!("{}/api/v1/{path}", self.url))).ok())
            .unwrap_or_default()
    }

    pub fn open_issue(&self, title: &str) {
        self.api("POST", "repos/owner/app/issues", json!({ "title": title, "assignees": ["bot"] }));
    }

    /// Each as `author: text`.
    pub fn comments(&self, number: u32) -> Vec<String> {
        let comments =
            self.api("GET", &format!("repos/owner/app/issues/{number}/comments"), json!({}));
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let comments = comments.as_array().unwrap().iter();
        comments
            .map(|it| format!("{}: {}", text(&it["user"]["login"]), text(&it["body"])))
            .collect()
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        let group = rustix::process::Pid::from_child(&self.process);
        _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        _ = self.process.wait();
    }
}
