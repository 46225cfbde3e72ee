//! A plugin that is a stdio MCP server on the host. Each of its tools is an action.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::process::{Child, ChildStdin};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::credential::CredentialSource;
use super::http::with_timeout;
use super::installed::check_action;
use super::{Action, Call, Credential, Descriptor, Effect, Need, Pending, Plugin};
use crate::base::config::{PluginEntry, namespace};
use crate::base::error::{Context, Error, Result};
use crate::base::host::process::Group;
use crate::base::host::{Programs, process};
use crate::base::jsonrpc::mcp::{self, CallToolParams, Empty};
use crate::base::jsonrpc::{LenientMessage, Outgoing, RpcError, text_lines};
use crate::base::text;
use crate::gate::BoxContext;

/// Agents wait about 30 s for the list of tools, and a slow server delays every plugin's tools.
const START_TIMEOUT: Duration = Duration::from_secs(20);
const CALL_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_TOOLS: usize = 500;
/// The variables that a server inherits: what any program needs, and no other system's token.
const INHERITED: &str = "HOME USER LOGNAME LANG LC_ALL TZ TMPDIR SSL_CERT_FILE NODE_EXTRA_CA_CERTS \
    HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy";

pub struct McpPlugin {
    descriptor: Descriptor,
    actions: Vec<Action>,
    /// The server's own name for each action.
    tools: BTreeMap<String, String>,
    launcher: Launcher,
    /// A call takes the server out while it runs, so that cancelling the call ends the server.
    idle: Mutex<Option<Server>>,
}

struct Launcher {
    argv: Vec<String>,
    prefix: String,
    token_variable: String,
    variables: Vec<(String, String)>,
    programs: Programs,
    home: PathBuf,
}

struct Server {
    input: ChildStdin,
    output: LocalBoxStream<'static, String>,
    child: Child,
    _group: Group,
    credential: Credential,
    last_stderr_line: Rc<RefCell<String>>,
    last_id: u64,
}

impl McpPlugin {
    pub async fn start(
        name: &str,
        entry: &PluginEntry,
        argv: &[String],
        context: &BoxContext,
    ) -> Result<Self> {
        let descriptor = Descriptor {
            name: name.into(),
            label: name.into(),
            description: "An MCP server".into(),
            scopes: vec!["read".into(), "write".into()],
            token: Need::Optional,
            url: Need::Optional,
            ..Descriptor::default()
        };
        let credentials = CredentialSource::new(name, entry, &descriptor, context)?;
        let credential = credentials.fetch(context).await?;
        let (prefix, settings) = (namespace(name), &context.settings);
        let all = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let is_own =
            |name: &String| name.starts_with(&prefix) && !settings.plugin_secrets.contains(name);
        let launcher = Launcher {
            argv: argv.to_vec(),
            token_variable: entry.token_variable(name),
            variables: all
                .chain(settings.variables.clone())
                .filter(|(name, _)| is_own(name))
                .collect(),
            prefix,
            programs: Programs::new(context.box_writable.clone()),
            home: context.directories.home.clone(),
        };
        let listing = async {
            let mut server = launcher.launch(&credential).await?;
            server.list().await.map(|listed| (listed, server))
        };
        let (listed, server) = with_timeout(START_TIMEOUT, listing).await?;
        let (mut actions, mut tools) = (Vec::new(), BTreeMap::new());
        for tool in &listed {
            let own_name = tool["name"].as_str().unwrap_or_default();
            let action = action_of(tool, own_name);
            if check_action(name, &action, &descriptor.scopes, &actions).is_ok() {
                tools.insert(action.name.clone(), own_name.to_owned());
                actions.push(action);
            } else {
                tracing::warn!(
                    "the plugin {name}: the tool {own_name:?} has no usable name or schema"
                );
            }
        }
        Ok(Self { descriptor, actions, tools, launcher, idle: Some(server).into() })
    }

    async fn call_tool(&self, name: &str, arguments: &Value, call: &Call) -> Result<Value> {
        let mut idle = self.idle.lock().await;
        let is_reusable = |server: &mut Server| {
            server.credential == call.credential && matches!(server.child.try_wait(), Ok(None))
        };
        let mut server = match idle.take().and_then(|mut it| is_reusable(&mut it).then_some(it)) {
            Some(server) => server,
            None => self.launcher.launch(&call.credential).await?,
        };
        let answer = server.request(mcp::CALL_TOOL, &CallToolParams { name, arguments }).await;
        *idle = Some(server);
        answer
    }
}

impl Plugin for McpPlugin {
    fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    fn actions(&self) -> &[Action] {
        &self.actions
    }

    fn subject(&self, _: &str, _: &Value) -> Option<String> {
        None
    }

    fn execute<'a>(
        &'a self,
        action: &'a str,
        params: &'a Value,
        call: &'a Call,
    ) -> Pending<'a, String> {
        Box::pin(async move {
            let tool = self.tools.get(action).ok_or_else(|| Error::new("no such action"))?;
            let result = with_timeout(CALL_TIMEOUT, self.call_tool(tool, params, call)).await?;
            let mut texts = Vec::new();
            for item in result["content"].as_array().into_iter().flatten() {
                texts.push(content_text(item, call).await?);
            }
            let text = if texts.is_empty() {
                result.get("structuredContent").map_or("Done.".into(), Value::to_string)
            } else {
                texts.join("\n")
            };
            if result["isError"] == true { Err(Error::new(text)) } else { Ok(text) }
        })
    }

    fn shut_down(&self) -> Pending<'_, ()> {
        Box::pin(async {
            let Some(mut server) = self.idle.lock().await.take() else { return Ok(()) };
            drop(server.input);
            server.child.wait().await.map(drop).context("cannot wait for its server")
        })
    }
}

impl Launcher {
    async fn launch(&self, credential: &Credential) -> Result<Server> {
        let argv =
            self.argv.split_first().ok_or_else(|| Error::usage("its mcp command is empty"))?;
        let (mut child, group) =
            process::spawn(argv, &self.variables, (&self.programs, &self.home), |command| {
                let inherited =
                    INHERITED.split(' ').filter_map(|name| Some((name, std::env::var_os(name)?)));
                command.env_clear().envs(inherited).stderr(Stdio::piped());
                let named = |suffix| format!("{}{suffix}", self.prefix);
                if let Some(url) = &credential.url {
                    command.env(named("URL"), url.as_str().trim_end_matches('/'));
                }
                if let Some(ca) = &credential.ca {
                    command.env(named("CA"), ca);
                }
                if let Some(token) = &credential.token {
                    command.env(named("TOKEN"), token).env(&self.token_variable, token);
                }
            })?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) =
            pipes.ok_or_else(|| Error::new("its server has no pipes"))?;

        // The server's stderr may hold the token, so it is masked and kept from the editor's log.
        let last_stderr_line = Rc::<RefCell<String>>::default();
        let (kept, secrets) = (last_stderr_line.clone(), credential.secrets());
        tokio::task::spawn_local(async move {
            let mut lines = FramedRead::new(stderr, LinesCodec::new_with_max_length(64 << 10));
            while let Some(Ok(line)) = lines.next().await {
                kept.replace(secrets.masked_text(&line));
            }
            _ = tokio::io::copy(lines.get_mut(), &mut tokio::io::sink()).await;
        });
        let mut server = Server {
            input: stdin,
            output: text_lines(stdout).boxed_local(),
            child,
            _group: group,
            credential: credential.clone(),
            last_stderr_line,
            last_id: 0,
        };
        let params = mcp::InitializeParams {
            protocol_version: "2025-06-18",
            capabilities: Empty {},
            client_info: mcp::BOXGATE,
        };
        server.request(mcp::INITIALIZE, &params).await?;
        server.send(|outgoing| outgoing.notify_without_params(mcp::INITIALIZED)).await;
        Ok(server)
    }
}

impl Server {
    async fn list(&mut self) -> Result<Vec<Value>> {
        let (mut tools, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.request(mcp::LIST_TOOLS, &mcp::ListToolsParams { cursor }).await?;
            tools.extend(page["tools"].as_array().into_iter().flatten().cloned());
            if tools.len() > MAX_TOOLS {
                return Err(Error::new(format!("its server has more than {MAX_TOOLS} tools")));
            }
            let Some(next) = page["nextCursor"].as_str() else { return Ok(tools) };
            cursor = Some(next.to_owned());
        }
    }

    /// Ignores a failed write, since reading the response then fails with a better message.
    async fn send(&mut self, write: impl FnOnce(&mut Outgoing)) {
        let mut outgoing = Outgoing::default();
        write(&mut outgoing);
        _ = outgoing.send_to(&mut self.input).await;
    }

    async fn request(&mut self, method: &str, params: &impl Serialize) -> Result<Value> {
        self.last_id += 1;
        let (number, secrets) = (self.last_id, self.credential.secrets());
        self.send(|outgoing| outgoing.request_id_first(number, method, params)).await;
        while let Some(line) = self.output.next().await {
            let Ok(message) = LenientMessage::parse(&secrets.masked(line.as_bytes())) else {
                continue;
            };
            let Some(id) = message.id() else { continue };
            let outcome = match message.method() {
                None if id.number() == Some(number) => {
                    return message.into_outcome().map_err(|error| {
                        let reason = text::shortened(&error.message, 1000);
                        Error::new(format!("its server refused {method}: {reason}"))
                    });
                }
                None => continue,
                Some(mcp::PING) => Ok(json!(Empty {})),
                Some(_) => Err(RpcError::no_such_method("boxgate only calls tools")),
            };
            self.send(|outgoing| outgoing.respond(&id, outcome)).await;
        }
        // Gives the server's last line of stderr time to arrive.
        _ = timeout(Duration::from_secs(1), self.child.wait()).await;
        _ = self.child.kill().await;
        tokio::task::yield_now().await;
        let printed = text::shortened(&text::one_line(&self.last_stderr_line.borrow()), 300);
        Err(Error::new(format!("its server ended without an answer; it last printed `{printed}`")))
    }
}

/// A tool counts as writing unless its server says otherwise.
fn action_of(tool: &Value, name: &str) -> Action {
    let reads = tool["annotations"]["readOnlyHint"] == true;
    Action {
        name: name.replace(['.', '/'], "_"),
        description: tool["description"].as_str().unwrap_or(name).into(),
        scope: if reads { "read" } else { "write" }.into(),
        effect: if reads { Effect::Reads } else { Effect::Writes },
        params: tool["inputSchema"].clone(),
    }
}

/// The text for one item of a tool's result. Images and audio become artifacts, and other binary
/// content becomes a file.
async fn content_text(item: &Value, call: &Call) -> Result<String> {
    let decoded = |data: &str| BASE64_STANDARD.decode(data).context("its server sent bad Base64");
    let resource = &item["resource"];
    if let Some(text) = item["text"].as_str().or(resource["text"].as_str()) {
        Ok(text.into())
    } else if let Some(data) = item["data"].as_str() {
        call.artifact(item["mimeType"].as_str().unwrap_or_default(), &decoded(data)?)?;
        Ok("(A picture or recording is kept in the audit record, for the user.)".into())
    } else if let Some(blob) = resource["blob"].as_str() {
        call.save(resource["uri"].as_str().unwrap_or_default(), &decoded(blob)?).await
    } else {
        Ok(item.to_string())
    }
}
