//! Finds the model provider that the user's own settings choose in the vendor's place: a gateway, a
//! cloud or a local server. The box always talks to the key broker, and never learns the difference.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::mcp::expanded;
use crate::base::config::setup::Dialect;
use crate::base::config::setup::syntax::{as_text, members, strings};
use crate::base::config::{Preset, Settings};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::launch::agents::secret::{AwsKeys, Helper, Secret};
use crate::launch::agents::spec::PLACEHOLDER;

const BEARER: (&str, &str) = ("authorization", "Bearer {key}");
const X_API_KEY: (&str, &str) = ("x-api-key", "{key}");
const X_GOOG_API_KEY: (&str, &str) = ("x-goog-api-key", "{key}");
const BEDROCK_CALLS: [&str; 5] =
    ["invoke", "invoke-with-response-stream", "count-tokens", "converse", "converse-stream"];
/// Claude's other ways to reach a model, each of which signs in by its own scheme.
const NOT_BROKERED: [&str; 4] = [
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
];
/// The providers that opencode knows without a `baseURL`, with their keys' variables.
const KNOWN_TO_OPENCODE: [(&str, &str, &str); 5] = [
    ("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    ("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    ("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    ("deepseek", "https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    ("xai", "https://api.x.ai/v1", "XAI_API_KEY"),
];

#[derive(Default)]
pub struct Provider {
    pub upstream: String,
    /// The start of the box's paths that the upstream's path replaces.
    pub replaced_prefix: String,
    /// If there are none, the preset's hold.
    pub routes: Vec<String>,
    pub secret: Secret,
    pub headers: Vec<(String, String)>,
    /// For the box. `{broker}` is the broker's URL.
    pub variables: BTreeMap<String, String>,
}

struct Finder<'a> {
    preset: &'a Preset,
    settings: &'a Settings,
    own: &'a Value,
    home: &'a Path,
    left_out: &'a mut Vec<String>,
}

impl Provider {
    /// `None` if the preset's keys and the login decide.
    pub fn find(
        preset: &Preset,
        settings: &Settings,
        home: &Path,
        left_out: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let Some(layout) = settings.setup.layout else { return Ok(None) };
        let mut finder = Finder { preset, settings, own: &settings.setup.trusted, home, left_out };
        match layout.dialect {
            Dialect::Claude => finder.of_claude(),
            Dialect::Codex => finder.of_codex(),
            Dialect::Gemini => finder.of_gemini(),
            Dialect::Opencode => finder.of_opencode(),
        }
    }

    fn with<const N: usize>(mut self, variables: [(&str, &str); N]) -> Self {
        self.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
        self
    }
}

/// The headers that a variable adds to each of the agent's requests, whichever provider gets them.
pub fn custom_headers(settings: &Settings) -> Vec<(String, String)> {
    let (name, separator) = match settings.setup.layout.map(|layout| layout.dialect) {
        Some(Dialect::Claude) => ("ANTHROPIC_CUSTOM_HEADERS", '\n'),
        Some(Dialect::Gemini) => ("GEMINI_CLI_CUSTOM_HEADERS", ','),
        _ => return Vec::new(),
    };
    let all = settings.variable(name).unwrap_or_default();
    let pairs = all.split(separator).filter_map(|header| header.split_once(':'));
    pairs.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
}

impl Finder<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        self.settings.variable(name).map(|value| value.trim().to_owned())
    }

    fn is_on(&self, name: &str) -> bool {
        self.variable(name)
            .is_some_and(|it| ["1", "true", "yes", "on"].contains(&&*it.to_lowercase()))
    }

    /// A region or a project, which becomes a part of a URL.
    fn word(&self, names: &[&str], default: Option<&str>) -> Result<String> {
        let value = names.iter().find_map(|name| self.variable(name)).or(default.map(Into::into));
        value.filter(|it| is_word(it)).ok_or_else(|| {
            Error::usage(format!("the model's provider needs a plain name in {}", names[0]))
                .fix(format!("set {} where boxgate starts", names[0]))
        })
    }

    fn helper(&self, line: &str, remedy: &str) -> Helper {
        let all = self.settings.setup.variables.iter().chain(&self.settings.variables);
        // `[env]` also has variables that are meant for the box alone.
        let for_host = all.filter(|(name, _)| {
            self.settings.setup.variables.contains_key(*name) && *name != "PATH"
                || ["AWS_PROFILE", "AWS_REGION"].contains(&name.as_str())
        });
        Helper::new(line, for_host.map(|(name, it)| (name.clone(), it.clone())).collect(), remedy)
    }

    fn of_claude(&self) -> Result<Option<Provider>> {
        // A user who has put the variable into the box has chosen to sign in there.
        let is_refused = |it: &&str| self.is_on(it) && !self.settings.variables.contains_key(*it);
        if let Some(name) = NOT_BROKERED.into_iter().find(is_refused) {
            return Err(not_brokered(name, &format!("list {name} and its key under env.pass")));
        }
        let token = self.variable("ANTHROPIC_AUTH_TOKEN");
        let of_gateway = || Secret::fixed(BEARER, token.as_deref());
        if self.is_on("CLAUDE_CODE_USE_BEDROCK") {
            let mut provider = self.bedrock(self.variable("ANTHROPIC_BEDROCK_BASE_URL"), None)?;
            if self.is_on("CLAUDE_CODE_SKIP_BEDROCK_AUTH") && provider.secret.is_aws() {
                provider.secret = of_gateway()?;
            }
            return Ok(Some(provider.with([
                ("CLAUDE_CODE_USE_BEDROCK", "1"),
                ("CLAUDE_CODE_SKIP_BEDROCK_AUTH", "1"),
                ("ANTHROPIC_BEDROCK_BASE_URL", "{broker}"),
            ])));
        }
        if self.is_on("CLAUDE_CODE_USE_VERTEX") {
            let region = self.word(&["CLOUD_ML_REGION"], Some("us-east5"))?;
            let project =
                self.word(&["ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"], None)?;
            let gateway = self.variable("ANTHROPIC_VERTEX_BASE_URL");
            let is_skipped = self.is_on("CLAUDE_CODE_SKIP_VERTEX_AUTH");
            let models =
                format!("/projects/{project}/locations/{region}/publishers/anthropic/models");
            let provider = Provider {
                upstream: gateway.unwrap_or_else(|| vertex_origin(&region) + "/v1"),
                routes: vec![format!("POST {models}/*")],
                secret: if is_skipped { of_gateway()? } else { self.google_token() },
                ..Provider::default()
            };
            return Ok(Some(provider.with([
                ("CLAUDE_CODE_USE_VERTEX", "1"),
                ("CLAUDE_CODE_SKIP_VERTEX_AUTH", "1"),
                ("ANTHROPIC_VERTEX_BASE_URL", "{broker}"),
                ("ANTHROPIC_VERTEX_PROJECT_ID", &project),
                ("CLOUD_ML_REGION", &region),
            ])));
        }
        let has_key = token.is_some() || self.variable("ANTHROPIC_API_KEY").is_some();
        let Some(line) = self.own["apiKeyHelper"].as_str().filter(|_| !has_key) else {
            return Ok(None);
        };
        let helper = self.helper(line, "check apiKeyHelper in Claude's settings");
        let gateway = self.variable("ANTHROPIC_BASE_URL");
        let provider = Provider {
            upstream: gateway.or(self.preset.upstream.clone()).unwrap_or_default(),
            secret: Secret::Printed(helper, vec![X_API_KEY, BEARER]),
            variables: self.preset.brokered_env.clone(),
            ..Provider::default()
        };
        Ok(Some(provider.with([("ANTHROPIC_API_KEY", PLACEHOLDER)])))
    }

    fn bedrock(&self, gateway: Option<String>, region: Option<&str>) -> Result<Provider> {
        let region = match region.filter(|it| is_word(it)) {
            Some(region) => region.into(),
            None => self.word(&["AWS_REGION", "AWS_DEFAULT_REGION"], Some("us-east-1"))?,
        };
        let pair = self.variable("AWS_ACCESS_KEY_ID").zip(self.variable("AWS_SECRET_ACCESS_KEY"));
        let secret = match (self.variable("AWS_BEARER_TOKEN_BEDROCK"), pair) {
            (Some(token), _) => Secret::fixed(BEARER, Some(&token))?,
            (None, Some((id, secret))) => {
                let keys = AwsKeys::Fixed { id, secret, token: self.variable("AWS_SESSION_TOKEN") };
                Secret::Aws { region: region.clone(), keys }
            }
            (None, None) => {
                let line = self.own["awsCredentialExport"].as_str();
                let helper = self.helper(
                    line.unwrap_or("aws configure export-credentials --format process"),
                    "sign in with the AWS CLI, version 2, or set AWS_BEARER_TOKEN_BEDROCK, \
                     or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                );
                Secret::Aws { region: region.clone(), keys: AwsKeys::Printed(helper) }
            }
        };
        let provider = Provider {
            upstream: gateway.unwrap_or(format!("https://bedrock-runtime.{region}.amazonaws.com")),
            routes: BEDROCK_CALLS.map(|call| format!("POST /model/*/{call}")).into(),
            secret,
            ..Provider::default()
        };
        Ok(provider.with([("AWS_REGION", &region)]))
    }

    fn google_token(&self) -> Secret {
        let helper = self.helper(
            "gcloud auth application-default print-access-token",
            "install gcloud, and run `gcloud auth application-default login` or set GOOGLE_APPLICATION_CREDENTIALS",
        );
        Secret::Printed(helper, vec![BEARER])
    }

    fn of_codex(&self) -> Result<Option<Provider>> {
        let Some(id) = self.own["model_provider"].as_str().filter(|it| *it != "openai") else {
            return Ok(None);
        };
        let table = &self.own["model_providers"][id];
        let built_in = match id {
            "ollama" => Some("http://localhost:11434/v1"),
            "lmstudio" => Some("http://localhost:1234/v1"),
            _ => None,
        };
        let Some(base) = table["base_url"].as_str().or(built_in).filter(|_| table["aws"].is_null())
        else {
            let remedy = "describe it under [model_providers] with a base_url and an env_key";
            let what = format!("boxgate cannot broker Codex's provider {id:?}");
            return Err(Error::usage(what).fix(remedy));
        };
        let takes_openais = table["requires_openai_auth"] == true;
        let name = table["env_key"].as_str().or(takes_openais.then_some("OPENAI_API_KEY"));
        let secret = match (name, &table["auth"]) {
            (Some(name), _) => Secret::fixed(BEARER, Some(&self.key_of(id, name)?))?,
            (None, auth) if auth["command"].is_string() => {
                let words = strings(&auth["command"]).chain(strings(&auth["args"]));
                let line = shlex::try_join(words).unwrap_or_default();
                let helper = self.helper(&line, "check auth.command in Codex's settings");
                Secret::Printed(helper, vec![BEARER])
            }
            (None, _) => Secret::fixed(BEARER, table["experimental_bearer_token"].as_str())?,
        };
        let fixed = members(&table["http_headers"]).map(|(it, value)| (it.clone(), as_text(value)));
        let named = members(&table["env_http_headers"])
            .filter_map(|(it, name)| Some((it.clone(), self.variable(name.as_str()?)?)));
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(members(&table["query_params"]).map(|(it, value)| (it, as_text(value))));

        // Codex uses some of OpenAI's own routes only with a provider of that name.
        let mut variables = self.preset.brokered_env.clone();
        if let Some(text) = variables.get_mut("CODEX_CONFIG")
            && let Ok(mut config) = serde_json::from_str::<Value>(text)
            && let Some(name) = config.pointer_mut("/model_providers/boxgate/name")
        {
            *name = table["name"].as_str().unwrap_or(id).into();
            *text = config.to_string();
        }
        Ok(Some(Provider {
            upstream: format!("{base}?{}", query.finish()).trim_end_matches('?').into(),
            replaced_prefix: "/v1".into(),
            secret,
            headers: fixed.chain(named).collect(),
            variables,
            routes: Vec::new(),
        }))
    }

    fn key_of(&self, provider: &str, name: &str) -> Result<String> {
        self.variable(name).ok_or_else(|| {
            Error::usage(format!(
                "the provider {provider:?} takes its key from {name}, which is not set"
            ))
            .fix(format!("set {name} where boxgate starts, or in the file that env.file names"))
        })
    }

    fn of_gemini(&self) -> Result<Option<Provider>> {
        let chosen = self.own.pointer("/security/auth/selectedType").and_then(Value::as_str);
        if chosen.map_or(!self.is_on("GOOGLE_GENAI_USE_VERTEXAI"), |it| it != "vertex-ai") {
            return Ok(None);
        }
        // With a key, Gemini leaves the project out of its paths, and so the box is given one.
        let (region, path, secret) = match self.variable("GOOGLE_API_KEY") {
            Some(key) => {
                ("global".into(), String::new(), Secret::fixed(X_GOOG_API_KEY, Some(&key))?)
            }
            None => {
                let project =
                    self.word(&["GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID"], None)?;
                let region = self.word(&["GOOGLE_CLOUD_LOCATION"], None)?;
                let path = format!("/projects/{project}/locations/{region}");
                (region, path, self.google_token())
            }
        };
        let origin = self.variable("GOOGLE_VERTEX_BASE_URL").unwrap_or(vertex_origin(&region));
        let provider = Provider {
            upstream: format!("{}/v1beta1{path}", origin.trim_end_matches('/')),
            replaced_prefix: "/v1beta1".into(),
            routes: vec!["POST /v1beta1/publishers/google/models/*".into()],
            secret,
            ..Provider::default()
        };
        Ok(Some(provider.with([
            ("GEMINI_DEFAULT_AUTH_TYPE", "vertex-ai"),
            ("GOOGLE_VERTEX_BASE_URL", "{broker}"),
            ("GOOGLE_API_KEY", PLACEHOLDER),
            ("GOOGLE_CLOUD_PROJECT", ""),
            ("GOOGLE_CLOUD_PROJECT_ID", ""),
            ("GOOGLE_CLOUD_LOCATION", ""),
        ])))
    }

    /// The broker has one upstream, so the provider of the user's `model` is the one that comes along.
    fn of_opencode(&mut self) -> Result<Option<Provider>> {
        let own = self.own;
        let is_routed = |table: &Value| {
            !table["options"]["baseURL"].is_null() || !table["options"]["apiKey"].is_null()
        };
        let routed = || members(&own["provider"]).filter(|(_, it)| is_routed(it)).map(|it| &**it.0);
        let of_model = own["model"].as_str().and_then(|it| Some(it.split_once('/')?.0));
        let Some(id) = of_model.or(routed().next()) else { return Ok(None) };
        let provider = self.opencode_provider(id)?;
        let has_other_key =
            || self.preset.keys.iter().flatten().any(|it| self.variable(&it.env).is_some());
        let mut missed: Vec<_> = routed().filter(|it| *it != id).map(str::to_owned).collect();
        if provider.is_none() && (routed().any(|it| it == id) || has_other_key()) {
            missed.push(id.into());
        }
        if !missed.is_empty() {
            self.left_out.push(format!(
                "opencode's provider {} is left out: a box gets the one provider that `model` names in \
                 your opencode.json, and boxgate must know its options.baseURL and its key",
                text::some_of(&missed, 10)
            ));
        }
        Ok(provider.map(|provider| {
            let options = json!({ "baseURL": "{broker}/v1", "apiKey": PLACEHOLDER });
            let config =
                json!({ "enabled_providers": [id], "provider": { id: { "options": options } } });
            let mut provider = provider.with([("OPENCODE_CONFIG_CONTENT", &config.to_string())]);
            provider.variables.extend(self.preset.brokered_env.clone());
            Provider { replaced_prefix: "/v1".into(), ..provider }
        }))
    }

    fn opencode_provider(&self, id: &str) -> Result<Option<Provider>> {
        let table = &self.own["provider"][id];
        let filled = |value: &Value| {
            let text = expanded(value.as_str()?, Dialect::Opencode, self.settings, self.home).0;
            Some(text).filter(|text| !text.is_empty())
        };
        let options = &table["options"];
        if id == "amazon-bedrock" {
            let gateway = filled(&options["endpoint"]).or(filled(&options["baseURL"]));
            let mut provider = self.bedrock(gateway, options["region"].as_str())?;
            provider.routes.iter_mut().for_each(|it| *it = it.replace(" /", " /v1/"));
            return Ok(Some(provider.with([("AWS_BEARER_TOKEN_BEDROCK", PLACEHOLDER)])));
        }
        let known = KNOWN_TO_OPENCODE.iter().find(|known| known.0 == id);
        let mut names = strings(&table["env"]).chain(known.map(|known| known.2));
        let key = filled(&options["apiKey"]).or_else(|| names.find_map(|it| self.variable(it)));
        // A key that is set beside a gateway's variable belongs to that gateway.
        let gateway =
            known.and_then(|known| self.variable(&known.2.replace("API_KEY", "BASE_URL")));
        let gateway = gateway.map(|it| match url::Url::parse(&it) {
            Ok(url) if url.path() == "/" => format!("{url}v1"),
            _ => it,
        });
        let usual = known.filter(|_| key.is_some()).map(|it| gateway.unwrap_or(it.1.into()));
        let Some(upstream) = filled(&options["baseURL"]).or(usual) else { return Ok(None) };
        let package = table["npm"].as_str().unwrap_or(id);
        if ["google", "azure", "vertex"].iter().any(|it| package.contains(it)) {
            return Ok(None);
        }
        let header = if package.ends_with("anthropic") { X_API_KEY } else { BEARER };
        let headers = members(&options["headers"])
            .filter_map(|(it, value)| Some((it.clone(), filled(value)?)));
        Ok(Some(Provider {
            upstream,
            secret: Secret::fixed(header, key.as_deref())?,
            headers: headers.collect(),
            ..Provider::default()
        }))
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '-')
}

fn vertex_origin(region: &str) -> String {
    match region {
        "global" => "https://aiplatform.googleapis.com".into(),
        "us" | "eu" => format!("https://aiplatform.{region}.rep.googleapis.com"),
        _ => format!("https://{region}-aiplatform.googleapis.com"),
    }
}

fn not_brokered(scheme: &str, to_pass: &str) -> Error {
    Error::usage(format!("boxgate cannot keep the credential of {scheme} outside the box")).fix(format!(
        "use ANTHROPIC_BASE_URL with ANTHROPIC_API_KEY or apiKeyHelper instead; or, to let the box \
         hold the credential, {to_pass} and its host under network.allow in boxgate's settings"
    ))
}
