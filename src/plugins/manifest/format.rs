//! A manifest, as written. The JSON Schema is generated from these types.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::template::{JsonTemplate, Template};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::plugins::{Action, Auth, Descriptor, Effect, Need, Signature, Wakes};

pub type ManifestFile = File<HttpAction>;

/// A plugin that turns each action into one HTTP request.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "boxgate plugin manifest")]
pub struct File<A> {
    /// For your editor; boxgate ignores it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    pub name: String,
    pub label: Option<String>,
    /// For the agent.
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub category: String,
    /// How to get a token, and what to put in the settings.
    #[serde(default)]
    pub setup: String,
    /// In place of a missing `url` in the settings.
    pub url: Option<String>,
    /// The default is `Authorization: Bearer {token}`.
    pub auth: Option<Auth>,
    /// The default is `required` with an `auth`, and `optional` without.
    pub token: Option<Need>,
    /// Variables that templates may name. Each starts with `BOXGATE_NAME_`.
    #[serde(default)]
    pub env: Vec<String>,
    pub actions: BTreeMap<String, A>,
    pub probe: Option<ProbeBlock>,
    /// By kind of work.
    #[serde(default)]
    pub poll: BTreeMap<String, PollBlock>,
    pub webhook: Option<WebhookBlock>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpAction {
    /// For the agent. A dialog shows its first sentence.
    pub description: String,
    /// Any word. The settings grant scopes.
    pub scope: String,
    #[serde(default)]
    pub method: Method,
    /// Below the plugin's URL. `{name}` stays in its segment; `{name*}` may hold slashes.
    pub path: Template,
    /// An entry whose value is missing is left out, and a list repeats it.
    #[serde(default)]
    pub query: BTreeMap<String, Template>,
    #[serde(default)]
    pub headers: BTreeMap<String, Template>,
    /// JSON whose strings are templates. `"{name}"` alone keeps the parameter's type.
    pub body: Option<JsonTemplate>,
    /// A JSON Schema for an object.
    pub params: Option<Value>,
    /// The default is `reads` for GET and HEAD, and else `writes`.
    pub effect: Option<Effect>,
    /// What "always" is limited to. The default is the whole action.
    pub subject: Option<Template>,
    /// The task that it changes. `{reply.NAME}` is a field of the answer.
    pub task: Option<Template>,
    /// The fields of a JSON answer that the model gets, as dotted paths. The default is all.
    #[serde(default)]
    pub pick: Vec<String>,
    /// Saves the answer as a file of this name, which the box can read.
    pub download: Option<Template>,
    /// Keeps the answer with the audit record as this media type, and from the model.
    pub artifact: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    #[default]
    Get,
    Head,
    Post,
    Put,
    Patch,
    Delete,
}

/// A GET request that says as whom the token works.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProbeBlock {
    pub path: Template,
    /// Filled from the answer, as `{login}`.
    pub identity: Template,
}

/// A GET request that lists open work. `Link` headers are followed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PollBlock {
    pub path: Template,
    #[serde(default)]
    pub query: BTreeMap<String, Template>,
    /// The dotted path of the list in the answer. The default is the answer itself.
    #[serde(default)]
    pub items: String,
    #[serde(default)]
    pub when: Conditions,
    /// Filled from each item, like `signature` and `summary`.
    pub task: Template,
    /// Changes whenever the agent should look again.
    pub signature: Template,
    pub summary: Template,
}

/// Its templates are filled from `body` and `headers`, as `{body.sender.login}`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookBlock {
    pub signature: Signature,
    /// Equal for duplicates. By default, deliveries with the same body are duplicates.
    pub id: Option<Template>,
    /// Who caused the event. The probe's identity makes it an echo.
    pub sender: Option<Template>,
    #[serde(default)]
    pub when: Conditions,
    /// The first whose conditions hold and whose task can be filled counts.
    pub events: Vec<EventBlock>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventBlock {
    #[serde(default)]
    pub when: Conditions,
    pub task: Template,
    pub summary: Template,
    #[serde(default)]
    pub wakes: Wakes,
}

/// Dotted paths, and the text that each must have, in any letter case. A condition that names an
/// unset variable is left out.
pub type Conditions = BTreeMap<String, Template>;

impl<A: DeserializeOwned> File<A> {
    /// Comments and trailing commas are tolerated.
    pub fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text).or_else(|error| {
            let lenient = if error.is_data() { None } else { without_comments(text) };
            let error = match lenient.map(|text| serde_json::from_str(&text)) {
                Some(Ok(file)) => return Ok(file),
                Some(Err(error)) => error,
                None => error,
            };
            Err(Error::usage(text::shortened(&text::one_line(&error.to_string()), 600)))
        })
    }

    pub fn descriptor(&self, actions: &[Action]) -> Descriptor {
        let scopes: std::collections::BTreeSet<_> =
            actions.iter().map(|it| it.scope.clone()).collect();
        let need = |is_needed| if is_needed { Need::Required } else { Need::Optional };
        Descriptor {
            name: self.name.clone(),
            label: self.label.clone().unwrap_or_else(|| self.name.clone()),
            category: self.category.clone(),
            description: self.description.clone(),
            setup: self.setup.clone(),
            scopes: scopes.into_iter().collect(),
            token: self.token.unwrap_or(need(self.auth.is_some())),
            url: need(self.url.is_none()),
            default_url: self.url.clone(),
            auth: self.auth.clone().unwrap_or_default(),
            variables: self.env.clone(),
        }
    }
}

/// Replaces comments and trailing commas with spaces, so that errors keep their line and column.
/// This only scans, and leaves the limit on nesting to the parser.
fn without_comments(text: &str) -> Option<String> {
    use jsonc_parser::tokens::Token;
    let mut scanner = jsonc_parser::Scanner::new(text, &Default::default());
    let (mut bytes, mut comma) = (text.as_bytes().to_vec(), None);
    while let Some(token) = scanner.scan().ok()? {
        let range = scanner.token_start()..scanner.token_end();
        match token {
            Token::CommentLine(_) | Token::CommentBlock(_) => {
                for byte in bytes[range].iter_mut().filter(|byte| **byte != b'\n') {
                    *byte = b' ';
                }
            }
            Token::Comma => comma = Some(range.start),
            Token::CloseBrace | Token::CloseBracket if let Some(at) = comma.take() => {
                bytes[at] = b' '
            }
            _ => comma = None,
        }
    }
    String::from_utf8(bytes).ok()
}
