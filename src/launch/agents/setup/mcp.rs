//! The MCP servers in the user's own settings for an agent, written as an editor would pass them.

use std::io::Read;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::is_secret_setting;
use crate::base::config::Settings;
use crate::base::config::setup::Dialect;
use crate::base::config::setup::syntax::{as_text, members, strings};
use crate::base::error::{Error, Result};
use crate::base::host::files::{open_regular_without_links, read_unless_link};
use crate::base::host::{BoxWritableDirs, ResolvedPath};
use crate::base::text;

/// Claude keeps much else in this file, and rewrites it all the time. So it is read as a thread
/// opens, and not with the settings.
const CLAUDES_FILE: &str = ".claude.json";
const MAX_CLAUDES_BYTES: u64 = 64 << 20;
/// ACP has no way to pass these on, and a server without them would offer more than the user meant.
const TOOL_FILTERS: [&str; 4] = ["enabled_tools", "disabled_tools", "includeTools", "excludeTools"];

/// Each server's name, and its entry or why it has none.
pub fn servers(
    settings: &Settings,
    home: &Path,
    box_writable: &BoxWritableDirs,
) -> Vec<(String, Result<Value>)> {
    let setup = &settings.setup;
    let from_file;
    let Some(layout) = setup.layout else { return Vec::new() };
    let listed = match layout.dialect {
        Dialect::Claude => {
            match of_claude(&layout.on_host(home, CLAUDES_FILE.as_ref()), settings, box_writable) {
                Ok(servers) => from_file = servers,
                Err(error) => return vec![(CLAUDES_FILE.into(), Err(error))],
            }
            &from_file
        }
        Dialect::Codex => &setup.trusted["mcp_servers"],
        Dialect::Gemini => &setup.trusted["mcpServers"],
        Dialect::Opencode => &setup.trusted["mcp"],
    };
    let is_on = |(name, server): &(&String, &Value)| {
        let lists = &setup.trusted["mcp"];
        let is_in = |list: &str| strings(&lists[list]).any(|it| it == *name);
        server["enabled"] != false
            && !is_in("excluded")
            && (!lists["allowed"].is_array() || is_in("allowed"))
    };
    let reader = Reader { settings, home, dialect: layout.dialect };
    let entries = members(listed).filter(is_on);
    entries.map(|(name, server)| (name.clone(), reader.entry(name, server))).collect()
}

/// The user's servers for every project, and those for this one.
fn of_claude(path: &Path, settings: &Settings, box_writable: &BoxWritableDirs) -> Result<Value> {
    let Some(resolved) = ResolvedPath::of(path).filter(|it| it.end.exists()) else {
        return Ok(Value::Null);
    };
    let unread = |why: &str| Error::new(format!("{} is not read: {why}", text::path(path)));
    if box_writable.touches(&resolved) {
        return Err(unread("a box could have written it").fix("keep it outside your projects"));
    }
    let mut text = String::new();
    let file = open_regular_without_links(&resolved.end);
    let read = file.and_then(|file| file.take(MAX_CLAUDES_BYTES).read_to_string(&mut text));
    read.map_err(|error| unread(&error.to_string()))?;
    if !text.contains("\"mcpServers\"") {
        return Ok(Value::Null);
    }
    let all: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| unread(&format!("line {} is not valid JSON", error.line())))?;
    let root = settings.workspace.as_deref().and_then(Path::to_str).unwrap_or_default();
    let project = &all["projects"][root];
    let mut servers = Map::new();
    let both = members(&all["mcpServers"]).chain(members(&project["mcpServers"]));
    servers.extend(both.map(|(name, server)| (name.clone(), server.clone())));
    servers.retain(|name, _| !strings(&project["disabledMcpServers"]).any(|it| it == name));
    Ok(servers.into())
}

struct Reader<'a> {
    settings: &'a Settings,
    home: &'a Path,
    dialect: Dialect,
}

impl Reader<'_> {
    fn entry(&self, name: &str, server: &Value) -> Result<Value> {
        let has = |key: &&str| !server[*key].is_null() && server[*key] != json!([]);
        if let Some(key) = TOOL_FILTERS.into_iter().chain(["headersHelper"]).find(has) {
            return Err(Error::new(format!("boxgate cannot carry its {key}"))
                .fix("remove that key, or add the server in your editor under the same name"));
        }
        let pair = |name: &str, value: String| json!({ "name": name, "value": value });
        let pairs = |keys: [&str; 2]| -> Vec<_> {
            let all = keys.into_iter().flat_map(|key| members(&server[key]));
            all.map(|(name, value)| pair(name, self.expanded(&as_text(value)).0)).collect()
        };
        let variable = |name: &str| self.settings.variable(name);
        if let Some(url) = server["httpUrl"].as_str().or(server["url"].as_str()) {
            let mut headers = pairs(["headers", "http_headers"]);
            let named = members(&server["env_http_headers"]);
            headers
                .extend(named.filter_map(|(it, name)| Some(pair(it, variable(name.as_str()?)?))));
            let token = server["bearer_token_env_var"].as_str().and_then(variable);
            headers.extend(token.map(|token| pair("Authorization", format!("Bearer {token}"))));
            let kind = server["type"].as_str().filter(|it| ["sse", "ws"].contains(it));
            let (kind, url) = (kind.unwrap_or("http"), self.expanded(url).0);
            return Ok(json!({ "type": kind, "name": name, "url": url, "headers": headers }));
        }
        let words = strings(&server["command"]).chain(strings(&server["args"]));
        let (words, secret): (Vec<_>, Vec<_>) = words.map(|word| self.expanded(word)).unzip();
        let (command, args) = words.split_first().ok_or_else(|| {
            Error::new("it has no command and no URL").fix("check it in the agent's settings")
        })?;
        let mut env = pairs(["env", "environment"]);
        env.extend(strings(&server["env_vars"]).filter_map(|it| Some(pair(it, variable(it)?))));
        let has_secret = secret.contains(&true);
        Ok(
            json!({ "name": name, "command": command, "args": args, "env": env, "hasSecretArgument": has_secret }),
        )
    }

    /// Returns the text with its references replaced, and whether one of them gave a secret.
    fn expanded(&self, text: &str) -> (String, bool) {
        expanded(text, self.dialect, self.settings, self.home)
    }
}

/// Replaces the references to variables and files that this agent allows in its settings. Also
/// returns whether one of them gave what may be a secret.
pub fn expanded(text: &str, dialect: Dialect, settings: &Settings, home: &Path) -> (String, bool) {
    let pattern = match dialect {
        Dialect::Claude => r"\$\{(?<name>\w+)(?::-(?<default>[^}]*))?\}",
        Dialect::Gemini => r"\$\{(?<name>\w+)(?::-(?<default>[^}]*))?\}|\$(?<bare>\w+)",
        Dialect::Opencode => r"\{env:(?<name>\w+)\}|\{file:(?<file>[^}]+)\}",
        Dialect::Codex => return (text.into(), false),
    };
    let (regex, mut has_secret) = (regex_lite::Regex::new(pattern).expect("it is valid"), false);
    let replaced = regex.replace_all(text, |found: &regex_lite::Captures| {
        let part = |name| found.name(name).map(|it| it.as_str());
        let Some(name) = part("name").or(part("bare")) else {
            has_secret = true;
            return contents(part("file").unwrap_or_default(), settings, home).unwrap_or_default();
        };
        let value = settings.variable(name);
        has_secret |= value.as_ref().is_some_and(|value| is_secret_setting(name, value));
        value.or(part("default").map(str::to_owned)).unwrap_or_default()
    });
    (replaced.into_owned(), has_secret)
}

/// Follows no link, because the file may lie in a project, where a box could put one.
fn contents(name: &str, settings: &Settings, home: &Path) -> Option<String> {
    let folder = settings.setup.layout?.on_host(home, ".config/opencode".as_ref());
    let path = name.strip_prefix("~/").map_or_else(|| folder.join(name), |rest| home.join(rest));
    Some(read_unless_link(&path).ok()??.trim().to_owned())
}
