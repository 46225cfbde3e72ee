//! An agent made of shell lines, with a login, an issuer and a model.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Issuer, Ran, Server, World};

/// Answers each prompt with what the text prints as a shell line. After `own:`, the line runs in a
/// fork of the agent itself, and not as a command. Without a login it opens no session.
const AGENT: &str = r#"
exec 3<&0 4>&1; q='"'
request() {
  echo "{\"jsonrpc\":\"2.0\",\"id\":\"r$RANDOM\",\"method\":\"$1\",\"params\":{\"sessionId\":$session,$2}}" >&4
  read -r answer <&3; echo "$answer"
}
ask() { request "$1" "\"$2\":\"$3\""; }
run() {
  [[ $(ask terminal/create command "$1") =~ \"terminalId\":\"([^\"]*) ]]
  for method in wait_for_exit output; do ask terminal/$method terminalId "${BASH_REMATCH[1]}"; done
}
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  id=${BASH_REMATCH[1]} result='"result":{}'
  case $line in
    *'"initialize"'*) result='"result":{"protocolVersion":1,"agentCapabilities":{"loadSession":true},"authMethods":[{"id":"browser","name":"b"},{"id":"key","name":"k"},{"id":"evil","name":"e","type":"terminal","args":["x"]}]}' ;;
    *'"session/new"'*) result="\"result\":{\"sessionId\":\"s$RANDOM$RANDOM\"}"
      [[ -e ~/.toy/auth.json || $TOY_KEY || -e $TOY_LOGIN/auth.json ]] && signed_in=1
      [[ $signed_in && ! $refused ]] || refused=1 result='"error":{"code":-32000,"message":"Authentication required"}' ;;
    *'"session/prompt"'*) result='"result":{"stopReason":"end_turn"}'
      [[ $line =~ \"sessionId\":(\"[^\"]*\") ]] && session=${BASH_REMATCH[1]}
      [[ $line =~ \"text\":\"([^\"]*)\" ]]
      text=${BASH_REMATCH[1]}
      if [[ $text = own:* ]]; then (eval "${text#own:}"); else bash -c "$text" 3<&- 4>&-; fi >/tmp/said 2>&1 </dev/null
      said=$(</tmp/said tr -d '"\\' | tr '\n\0\t' '   '); rm /tmp/said
      echo "{\"jsonrpc\":\"2.0\",\"method\":\"session/update\",\"params\":{\"sessionId\":$session,\"update\":{\"sessionUpdate\":\"agent_message_chunk\",\"content\":{\"type\":\"text\",\"text\":\"$said\"}}}}" ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$result}"
done
"#;
pub const SAVE_STDIN: &str = "mkdir -p ~/.toy; cat >~/.toy/auth.json";
pub const SHOW: &str = "cat ~/.toy/auth.json";
pub const CALL_MODEL: &str = "curl -s -d x $TOY_URL/chat";
pub const SNOOP: &str = "env; grep -Rh --exclude=said made-u[p] ~ /run /tmp /etc";

pub struct Toy {
    pub world: World,
    pub model: Server,
    pub issuer: Issuer,
}

impl Toy {
    /// Its box has the login's file, with placeholders.
    pub fn with_placeholders() -> Self {
        Self::with(SAVE_STDIN, "")
    }

    pub fn brokered() -> Self {
        Self::with(SAVE_STDIN, "brokered_as = 'TOY_KEY'")
    }

    pub fn with(login: &str, more: &str) -> Self {
        let model = Server::saying("an answer");
        let toy = Self { world: World::new(), model, issuer: Issuer::start(3600) };
        toy.configure(login, more);
        toy
    }

    pub fn configure(&self, login: &str, more: &str) {
        self.configure_allowing(login, more, &[]);
    }

    /// The model and the issuer are hosts of the login, and so are the servers on `ports`.
    pub fn configure_allowing(&self, login: &str, more: &str, ports: &[u16]) {
        let ports = ports.iter().chain([&self.model.port, &self.issuer.server.port]);
        let hosts = ports.map(|port| format!("'127.0.0.1:{port}'")).collect::<Vec<_>>().join(", ");
        let (agent, login) = (json!(["bash", "-c", AGENT]), json!(["bash", "-c", login]));
        self.world.settings(&format!(
            "network.allow = [{hosts}]
            [agents.toy]
            command = {agent}
            upstream = '{}'
            routes = ['POST /chat']
            keys = [{{ env = 'TOY_KEY', header = 'authorization', value = 'Bearer {{key}}' }}]
            brokered_env = {{ TOY_URL = '{{broker}}' }}
            [agents.toy.login]
            command = {login}
            hosts = ['id.example.invalid', {hosts}]
            replaces = ['browser']
            file = '.toy/auth.json'
            access_token = '/access'
            refresh_token = '/refresh'
            expires_at = '/end'
            user = '/user'
            token_url = '{}'
            {more}",
            self.model.url(),
            self.issuer.token_url(),
        ));
    }

    pub fn given(&self, login: &Value, arguments: &[&str]) -> Ran {
        let input = fs::File::open(self.world.write("../typed", &login.to_string())).unwrap();
        Ran::of(self.world.command(World::binary()).args(arguments).stdin(input))
    }

    pub fn sign_in(&self, account: &str, token: &str) {
        let user = token.replace("made-up", "user");
        self.given(&json!({ "access": token, "user": user }), &["login", account]).ok();
    }

    /// A line that prints a field of the box's login file.
    pub fn field(name: &str) -> String {
        let start = name.len() + 4;
        format!("grep -Eo '{name}.:.[[:alnum:].-]+' ~/.toy/auth.json | cut -c{start}-")
    }

    /// A line that calls the model as an agent does on its login.
    pub fn use_line(&self) -> String {
        let (token, url) = (Self::field("access"), self.model.url());
        format!("curl -s --noproxy none -d x --oauth2-bearer $({token}) {url}/chat")
    }

    pub fn refresh_line(&self) -> String {
        let form =
            format!("-d grant_type=refresh_token -d refresh_token=$({})", Self::field("refresh"));
        format!("curl -s --noproxy none {form} {}", self.issuer.token_url())
    }

    /// The token that the model gets from a box of this account.
    pub fn token_of(&self, account: &str) -> String {
        let said = self.says(account, &self.use_line());
        assert!(said.contains("an answer"), "{said}");
        self.bearers().pop().unwrap()
    }

    /// With the issuer's present refresh token.
    pub fn sign_in_until(&self, end: i64) {
        let (access, refresh) = (format!("{}0", Issuer::ACCESS), format!("{}0", Issuer::REFRESH));
        let login = json!({ "access": access, "refresh": refresh, "end": end });
        self.given(&login, &["login", "toy"]).ok();
    }

    pub fn says(&self, account: &str, line: &str) -> String {
        self.world.boxgate(&["prompt", account, line]).ok()
    }

    pub fn status(&self, account: &str) -> Value {
        let all = self.world.boxgate(&["accounts", "--json"]).json();
        let is_meant = |row: &&Value| row["agent"] == "toy" && row["account"] == account;
        all.as_array().unwrap().iter().find(is_meant).cloned().unwrap_or_default()
    }

    pub fn bearers(&self) -> Vec<String> {
        let requests = self.model.received();
        requests.iter().map(|request| request.headers["authorization"][7..].to_owned()).collect()
    }

    pub fn accounts(&self) -> PathBuf {
        self.world.home.join(".local/share/boxgate/accounts")
    }
}
