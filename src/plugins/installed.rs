//! A plugin with its settings, and the one path of its calls: schema, gate, credential, audit.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use uuid::Uuid;

use super::credential::CredentialSource;
use super::params::Schema;
use super::{Action, Call, Effect, Plugin, Work};
use crate::base::config::{PluginEntry, namespace};
use crate::base::error::{Error, Result};
use crate::base::net::Destination;
use crate::base::store::Trace;
use crate::base::text;
use crate::gate::{BoxContext, PluginUse, Purpose, Request};
use crate::launch::BoxGate;
use crate::launch::tools::Failure;
use crate::network::Dialer;
use crate::secrets::redact::redacted;

const DEFAULT_DOWNLOAD_MIB: u64 = 100;
const MAX_DOWNLOAD_MIB: u64 = 2048;
const MAX_RESULT_CHARACTERS: usize = 60_000;
/// Models accept tool names of 64 characters, and agents put `mcp__boxgate__` in front.
const MAX_TOOL_NAME: usize = 50;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE: &str = "probe";
const POLL: &str = "poll";

pub struct Installed {
    /// The name in the settings, which may differ from the descriptor's.
    pub name: String,
    pub plugin: Box<dyn Plugin>,
    pub entry: PluginEntry,
    pub scopes: Vec<String>,
    /// The kinds of work to poll.
    pub kinds: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// One for each action.
    schemas: Vec<Schema>,
    credentials: CredentialSource,
    dialer: Rc<Dialer>,
}

pub struct ActionOutput {
    /// For the model.
    pub text: String,
    /// The tasks that the action reported changing. `None` if the action only reads.
    pub touched: Option<Vec<String>>,
}

impl Installed {
    pub fn new(
        name: &str,
        entry: &PluginEntry,
        plugin: Box<dyn Plugin>,
        context: &BoxContext,
    ) -> Result<Self> {
        let descriptor = plugin.descriptor();
        let (secrets, prefix) = (&context.settings.plugin_secrets, namespace(name));
        let is_foreign = |name: &&String| !name.starts_with(&prefix) || secrets.contains(*name);
        if let Some(variable) = descriptor.variables.iter().find(is_foreign) {
            let what = format!("it may not read the variable {}", text::one_line(variable));
            let fix = format!("a plugin reads only {prefix}*, and no token or webhook secret");
            return Err(Error::usage(what).fix(fix));
        }
        if !(1..=MAX_DOWNLOAD_MIB).contains(&entry.max_download_mib.unwrap_or(1)) {
            return Err(Error::usage(format!(
                "max_download_mib is not from 1 to {MAX_DOWNLOAD_MIB}"
            )));
        }
        let mut schemas = Vec::new();
        for (nth, action) in plugin.actions().iter().enumerate() {
            let schema = check_action(name, action, &descriptor.scopes, &plugin.actions()[..nth]);
            let doing = format!("the action {}", text::one_line(&action.name));
            schemas.push(schema.map_err(|error| error.within(doing))?);
        }
        let kinds = plugin.work_check().map(|check| check.kinds()).unwrap_or_default();
        let with_setup = |error: Error| match (&error.fix, descriptor.setup.as_str()) {
            (Some(fix), setup) if !setup.is_empty() => error.clone().fix(format!("{fix}. {setup}")),
            _ => error,
        };
        let credentials =
            CredentialSource::new(name, entry, descriptor, context).map_err(with_setup)?;
        let dialer = Dialer::from_env(|variable| match (variable, &credentials.known.ca) {
            ("NODE_EXTRA_CA_CERTS", Some(ca)) => ca.to_str().map(str::to_owned),
            _ => std::env::var(variable).ok(),
        })?;
        let value = |name: &String| {
            Some((name.clone(), context.settings.variable(name)?.trim().to_owned()))
        };
        Ok(Self {
            name: name.into(),
            entry: entry.clone(),
            scopes: select_known("scope", entry.scopes.as_ref(), &descriptor.scopes)?,
            kinds: select_known("kind of work", entry.work.as_ref(), &kinds)?,
            variables: descriptor.variables.iter().filter_map(value).collect(),
            schemas,
            credentials,
            dialer: Rc::new(dialer),
            plugin,
        })
    }

    /// The actions that both the scopes and the capabilities allow.
    pub fn granted<'a>(&'a self, context: &'a BoxContext) -> impl Iterator<Item = &'a Action> {
        self.plugin.actions().iter().filter(|action| {
            self.scopes.contains(&action.scope)
                && context.settings.capabilities.admits(&format!("{}:{}", self.name, action.name))
        })
    }

    pub async fn call(
        &self,
        name: &str,
        params: Value,
        box_gate: &Rc<BoxGate>,
    ) -> Result<ActionOutput, Failure> {
        let mut actions = self.plugin.actions().iter().zip(&self.schemas);
        let (action, schema) =
            actions.find(|(action, _)| action.name == name).ok_or_else(|| {
                let (plugin, name) = (&self.name, text::one_line(name));
                Error::usage(format!("the plugin {plugin} has no action {name}"))
                    .fix("`boxgate plugin list` shows the actions")
            })?;
        let params = schema.check(params)?;
        let writes = action.effect == Effect::Writes;
        let request = Request::plugin(PluginUse {
            target: self.plugin.subject(name, &params),
            purpose: if writes { Purpose::Writes } else { Purpose::Reads },
            description: action.description.clone(),
            params: params.clone(),
            ..self.plugin_use(name)
        });
        if !self.scopes.contains(&action.scope) {
            let denial = request.subjects[0].denial(
                &format!("plugins.{}.scopes", self.name),
                &format!("the scope `{}` is not granted", action.scope),
                "ask the user to add it to the plugin's scopes",
            );
            box_gate.app.gate.audit_denial(&box_gate.actor(), &request, &denial);
            return Err(denial.into());
        }
        self.through_gate(request, action.effect, box_gate, async |call| {
            let text = call.masked(&self.plugin.execute(name, &params, call).await?);
            Ok(ActionOutput {
                text: shortened_or_saved(text, name, call).await,
                touched: writes.then(|| call.tasks.take()),
            })
        })
        .await
    }

    /// Returns the account that owns the token.
    pub async fn probe(&self, box_gate: &Rc<BoxGate>) -> Result<String, Failure> {
        let missing = || Error::usage(format!("the plugin {} has no probe", self.name));
        let probe = self.plugin.probe().ok_or_else(missing)?;
        let request = Request::plugin(self.plugin_use(PROBE));
        let ask = async |call: &Call| Ok(call.masked(probe.identity(call).await?.trim()));
        self.through_gate(request, Effect::Reads, box_gate, ask).await
    }

    pub async fn poll(&self, kind: &str, box_gate: &Rc<BoxGate>) -> Result<Vec<Work>, Failure> {
        let Some(check) = self.plugin.work_check() else { return Ok(Vec::new()) };
        let request =
            Request::plugin(PluginUse { target: Some(kind.into()), ..self.plugin_use(POLL) });
        self.through_gate(request, Effect::Reads, box_gate, async |call| {
            let masked = |work: Work| Work {
                task: call.masked(&work.task).to_lowercase(),
                signature: call.masked(&work.signature),
                summary: call.masked(&work.summary),
            };
            Ok(check.check(kind, call).await?.into_iter().map(masked).collect())
        })
        .await
    }

    pub async fn shut_down(&self) {
        match tokio::time::timeout(SHUTDOWN_TIMEOUT, self.plugin.shut_down()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!("the plugin {} did not clean up: {error}", self.name),
            Err(_) => tracing::warn!("the plugin {} did not clean up in time", self.name),
        }
    }

    fn plugin_use(&self, action: &str) -> PluginUse {
        PluginUse {
            action: format!("{}:{action}", self.name),
            target: None,
            at: self.credentials.known.url.as_ref().and_then(|url| Destination::from_url(url).ok()),
            purpose: Purpose::Checks,
            description: String::new(),
            params: json!({}),
        }
    }

    /// Asks the gate, and only then fetches the token and runs `work`.
    async fn through_gate<T>(
        &self,
        request: Request,
        effect: Effect,
        box_gate: &Rc<BoxGate>,
        work: impl AsyncFnOnce(&Call) -> Result<T>,
    ) -> Result<T, Failure> {
        let record = Uuid::now_v7();
        box_gate.pass(&request.recorded_as(record)).await?;
        let failed = |error: Error| {
            let error = error.within(&self.name);
            let what = redacted(&text::shortened(&error.what, 300), &box_gate.context.secrets);
            _ = box_gate.app.store.add_trace(record, Trace::Failure { error: what });
            error
        };
        let credential = self.credentials.fetch(&box_gate.context).await.map_err(failed)?;
        let second = credential.url.as_ref().and_then(|url| self.plugin.second_origin(url));
        let call = Call {
            plugin: self.name.clone(),
            auth: self.plugin.descriptor().auth.clone(),
            origins: credential.url.iter().chain(&second).map(url::Url::origin).collect(),
            secrets: credential.secrets().into(),
            credential,
            effect,
            variables: self.variables.clone(),
            max_download: self.entry.max_download_mib.unwrap_or(DEFAULT_DOWNLOAD_MIB) << 20,
            dialer: self.dialer.clone(),
            box_gate: box_gate.clone(),
            record,
            requests: 0.into(),
            tasks: Default::default(),
        };
        let masked = |error: Error| Error {
            what: text::shortened(&call.masked(&error.what), 4000),
            fix: error.fix.map(|fix| call.masked(&fix)),
            ..error
        };
        Ok(work(&call).await.map_err(masked).map_err(failed)?)
    }
}

/// Saves a result that is too long for a model as a file, and returns its start.
async fn shortened_or_saved(text: String, action: &str, call: &Call) -> String {
    if text.chars().nth(MAX_RESULT_CHARACTERS).is_none() {
        return text;
    }
    let saved = call.save(&format!("{}_{action}.txt", call.plugin), text.as_bytes()).await;
    let rest = saved.unwrap_or_else(|error| format!("It could not be saved: {error}"));
    format!("{}\nThe result is too long to show whole. {rest}", text::shortened(&text, 4000))
}

fn is_action_name(name: &str) -> bool {
    !name.is_empty()
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
        && ![PROBE, POLL].contains(&name)
}

/// Returns the action's compiled schema, if the action can be offered as a tool.
pub(super) fn check_action(
    plugin: &str,
    action: &Action,
    scopes: &[String],
    earlier: &[Action],
) -> Result<Schema> {
    Err(Error::usage(if !is_action_name(&action.name) {
        format!("its name must be letters, digits, `_` or `-`, and neither {PROBE} nor {POLL}")
    } else if plugin.len() + 1 + action.name.len() > MAX_TOOL_NAME {
        format!("with the plugin's, its name is longer than {MAX_TOOL_NAME} characters")
    } else if earlier.iter().any(|other| other.name == action.name) {
        "another has the same name".into()
    } else if !scopes.contains(&action.scope) {
        "its scope is not among the plugin's".into()
    } else {
        return Schema::new(&action.params);
    }))
}

fn select_known(what: &str, wanted: Option<&Vec<String>>, known: &[String]) -> Result<Vec<String>> {
    let Some(wanted) = wanted else { return Ok(known.to_vec()) };
    let wanted: Vec<_> = wanted.iter().map(|name| name.trim().to_owned()).collect();
    match wanted.iter().find(|name| !known.contains(name)) {
        Some(unknown) => Err(Error::usage(format!("it has no {what} {unknown:?}"))
            .fix(format!("choose from {known:?}"))),
        None => Ok(wanted),
    }
}
