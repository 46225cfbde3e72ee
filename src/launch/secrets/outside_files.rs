//! Gives the box placeholders for the secrets that are in no file of the project: variables, what a
//! command prints, and the login of GitHub's `gh`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use super::usable::{Rule, Usable, Value};
use crate::base::config::{Directories, Settings};
use crate::base::host::Programs;
use crate::base::host::files::read_own;
use crate::base::net::Host;
use crate::launch::agents::AgentSpec;
use crate::launch::agents::secret::Helper;
use crate::launch::plan::users_variables;
use crate::secrets::formats::placeholder_for;
use crate::secrets::providers::hosts_of;

const GH_HOSTS: &str = "~/.config/gh/hosts.yml";
const GH_CONFIG: &str = "~/.config/gh/config.yml";

#[derive(Default)]
pub struct OutsideFiles {
    pub(super) usable: Vec<Usable>,
}

impl OutsideFiles {
    /// Puts the placeholders into `agent`. A box without a project gets none.
    pub fn add_to(
        agent: &mut AgentSpec,
        settings: &Settings,
        host: (&Programs, &Directories),
    ) -> Self {
        let Some(workspace) = &settings.workspace else { return Self::default() };
        let mut all = Self::default();
        for (name, entry) in &settings.secrets {
            let remedy = format!("check secrets.{name}.command");
            let command = entry.rule.command.as_ref();
            let printed =
                command.map(|it| Value::Printed(Helper::new(&it.line(), Vec::new(), &remedy)));
            let value =
                printed.or_else(|| Some(Value::Fixed(settings.variable(name)?.trim().into())));
            // A variable that `[env]` did not set is the agent's own, such as the key broker's.
            let is_free =
                agent.variables.get(name).is_none_or(|it| settings.variables.get(name) == Some(it));
            if let Some(value) = value.filter(|_| is_free) {
                all.add_variable(agent, workspace, name, value, Rule::set_by(name, entry));
            }
        }
        for (name, value) in users_variables(&settings.hidden_variables, &agent.secrets) {
            if let Some((hosts, _)) = hosts_of(&name, &value)
                && !agent.variables.contains_key(&name)
            {
                let value = Value::Fixed(value.trim().into());
                all.add_variable(agent, workspace, &name, value, Rule::inferred(hosts));
            }
        }
        all.add_gh(agent, workspace, host);
        all
    }

    fn add_variable(
        &mut self,
        agent: &mut AgentSpec,
        seed: &Path,
        name: &str,
        value: Value,
        rule: Rule,
    ) {
        let prefix = match &value {
            Value::Fixed(value) => {
                hosts_of(name, value).map(|(_, it)| it).filter(|it| value.starts_with(it))
            }
            Value::Printed(_) => None,
        };
        let placeholder = prefix.unwrap_or_default().to_owned() + &placeholder_for(seed, name);
        agent.variables.insert(name.into(), placeholder.clone());
        self.usable.push(Usable { name: name.into(), file: None, placeholder, value, rule });
    }

    /// `gh` may keep its token in the system's keyring, so only `gh` itself can tell it.
    fn add_gh(
        &mut self,
        agent: &mut AgentSpec,
        seed: &Path,
        (programs, directories): (&Programs, &Directories),
    ) {
        let folder = std::env::var_os("GH_CONFIG_DIR").map(PathBuf::from);
        let folder = folder.unwrap_or(directories.config_home.join("gh"));
        let read = |name: &str| -> Option<BTreeMap<String, Json>> {
            serde_saphyr::from_str(&read_own(&folder.join(name)).ok()??).ok()
        };
        let Some(logins) = read("hosts.yml").filter(|_| programs.is_trusted(&folder)) else {
            return;
        };
        let mut in_box = BTreeMap::new();
        for (host, login) in logins.iter().filter(|(host, _)| host.parse::<Host>().is_ok()) {
            let placeholder = placeholder_for(seed, &format!("gh {host}"));
            let user = login["user"].as_str().unwrap_or_default();
            let entry = json!({
                "user": user,
                "git_protocol": login["git_protocol"].as_str().unwrap_or("https"),
                "oauth_token": placeholder,
                "users": { user: { "oauth_token": placeholder } },
            });
            in_box.insert(host, entry);
            // GitHub's own servers have their API on other names than the site. A company's has not.
            let is_githubs = host == "github.com" || host.ends_with(".ghe.com");
            let hosts =
                if is_githubs { format!("api.{host} uploads.{host}") } else { host.clone() };
            let line =
                format!("gh auth token --hostname {}", shlex::try_quote(host).unwrap_or_default());
            let variables = vec![("GH_CONFIG_DIR".into(), folder.to_string_lossy().into_owned())];
            let value =
                Value::Printed(Helper::new(&line, variables, "run `gh auth login` on the host"));
            let rule = Rule::inferred(&hosts);
            self.usable.push(Usable {
                name: "GH_TOKEN".into(),
                file: None,
                placeholder,
                value,
                rule,
            });
        }
        // Without the version, `gh` would try to migrate these files, and call the API for that.
        let mut config = read("config.yml").unwrap_or_default();
        config.retain(|key, _| ["git_protocol", "aliases"].contains(&key.as_str()));
        config.insert("version".into(), "1".into());
        for (path, text) in [(GH_HOSTS, json!(in_box)), (GH_CONFIG, json!(config))] {
            agent.files.insert(path.into(), text.to_string());
            agent.carried.renewed.insert(path.into());
        }
    }
}
