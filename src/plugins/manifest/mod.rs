//! A plugin that is a JSON file: each action is one request.

mod checks;
pub mod format;
pub mod template;

use std::collections::BTreeMap;
use std::path::Path;

use format::{HttpAction, ManifestFile, Method};
use serde_json::{Value, json};
use template::{Template, as_text, pick};

use super::http::{CrossOrigin, header_of};
use super::{
    Action, Call, Descriptor, Effect, Pending, Plugin, Probe, Request, Webhook, WorkCheck, params,
};
use crate::base::error::{Error, Result};
use crate::base::host::files::read_own;
use crate::base::text;

pub struct Manifest {
    file: ManifestFile,
    descriptor: Descriptor,
    actions: Vec<Action>,
}

impl Manifest {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_own(path)?.unwrap_or_default();
        Self::parse(&text).map_err(|error| error.within(text::path(path)))
    }

    pub fn gitea() -> Self {
        Self::parse(include_str!("../../../plugins/gitea.json")).expect("a test has parsed it")
    }

    pub fn parse(text: &str) -> Result<Self> {
        let file = ManifestFile::parse(text)?;
        let mut actions = Vec::new();
        for (name, action) in &file.actions {
            let within =
                |error: Error| error.within(format_args!("the action {}", text::one_line(name)));
            actions.push(action.checked(name, &file.env).map_err(within)?);
        }
        if let Some(auth) = &file.auth {
            header_of(&auth.header, &auth.value)?;
            if !auth.value.contains("{token}") && !auth.value.contains("{token_base64}") {
                return Err(Error::usage("auth.value has no {token}")
                    .fix("write {token} there, and keep the token itself in a variable"));
            }
        }
        checks::check(&file)?;
        Ok(Self { descriptor: file.descriptor(&actions), file, actions })
    }

    /// The values that fill templates. A field of `given` never overrides or poses as a variable.
    fn values(&self, given: Value, variables: &BTreeMap<String, String>) -> Value {
        let mut values =
            if let Value::Object(fields) = given { fields } else { Default::default() };
        values.retain(|name, _| !self.file.env.contains(name));
        values.extend(variables.iter().map(|(name, value)| (name.clone(), json!(value))));
        Value::Object(values)
    }
}

impl Plugin for Manifest {
    fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    fn actions(&self) -> &[Action] {
        &self.actions
    }

    fn subject(&self, action: &str, params: &Value) -> Option<String> {
        Some(self.file.actions.get(action)?.subject.as_ref()?.fill_or_blank(params))
    }

    fn execute<'a>(
        &'a self,
        action: &'a str,
        params: &'a Value,
        call: &'a Call,
    ) -> Pending<'a, String> {
        Box::pin(async move {
            let action =
                self.file.actions.get(action).ok_or_else(|| Error::new("no such action"))?;
            action.run(self.values(params.clone(), &call.variables), call).await
        })
    }

    fn probe(&self) -> Option<&dyn Probe> {
        self.file.probe.as_ref().map(|block| block as _)
    }

    fn work_check(&self) -> Option<&dyn WorkCheck> {
        (!self.file.poll.is_empty()).then_some(self)
    }

    fn webhook(&self) -> Option<&dyn Webhook> {
        self.file.webhook.as_ref().map(|block| block as _)
    }
}

impl HttpAction {
    fn checked(&self, name: &str, variables: &[String]) -> Result<Action> {
        let schema = params::closed(self.params.clone());
        let declared = params::names(&schema);
        let known =
            [&declared[..], &variables.iter().map(String::as_str).collect::<Vec<_>>()].concat();
        let sent = [&self.path].into_iter().chain(self.query.values()).chain(self.headers.values());
        let body = self.body.iter().flat_map(|body| body.templates());
        check_placeholders(sent.chain(body).chain(&self.download), &known)?;
        check_placeholders(&self.subject, &declared)?;
        check_placeholders(&self.task, &[&known[..], &["reply"]].concat())?;
        check_path(&self.path)?;
        self.headers.keys().try_for_each(|name| header_of(name, "").map(drop))?;
        if self.download.is_some() && self.artifact.is_some() {
            return Err(Error::usage("it has both download and artifact").fix("keep one"));
        }
        Ok(Action {
            name: name.into(),
            description: self.description.clone(),
            scope: self.scope.clone(),
            effect: self.effect(),
            params: schema,
        })
    }

    fn effect(&self) -> Effect {
        let is_safe = matches!(self.method, Method::Get | Method::Head);
        self.effect.unwrap_or(if is_safe { Effect::Reads } else { Effect::Writes })
    }

    async fn run(&self, mut values: Value, call: &Call) -> Result<String> {
        let mut request = request(self.method, &self.path, &self.query, &values)?;
        if let Some(body) = self.body.as_ref().and_then(|body| body.fill(&values)) {
            request = request.json(&body);
        }
        for (name, template) in &self.headers {
            request.headers.extend(template.fill(&values).map(|value| (name.clone(), value)));
        }
        if self.effect() == Effect::Reads {
            request = request.only_reads();
        }
        if let Some(name) = &self.download {
            return call.download(request, &name.fill_or_blank(&values)).await;
        }
        if let Some(media_type) = &self.artifact {
            let mut content = Vec::new();
            let keep = |bytes: &[u8]| {
                content.extend(bytes);
                Ok(())
            };
            call.transfer(request, CrossOrigin::ThroughGate, keep).await?;
            call.artifact(media_type, &content)?;
            return Ok("Done. The result is kept in the audit record, for the user.".into());
        }
        let response = call.send(request).await?.success()?;
        let reply = response.json().ok();
        let paths: Vec<_> = self.pick.iter().map(String::as_str).collect();
        let mut text = match &reply {
            _ if response.body.is_empty() => format!("Done ({}).", response.status),
            Some(reply) if !paths.is_empty() => pick(reply, &paths).to_string(),
            // Serialised again, so that no JSON escape can keep the token from being masked.
            Some(reply) if response.body.contains(&b'\\') => reply.to_string(),
            _ => response.text(),
        };
        if response.next_page().is_some() {
            text += "\nThere are more pages.";
        }
        values["reply"] = reply.unwrap_or_default();
        if let Some(task) = self.task.as_ref().and_then(|task| task.fill(&values)) {
            call.touched(&task);
        }
        Ok(text)
    }
}

fn request(
    method: Method,
    path: &Template,
    query: &BTreeMap<String, Template>,
    values: &Value,
) -> Result<Request> {
    let missing = |name| Error::usage(format!("the path needs {name}, which is missing or empty"));
    let mut request = Request::new(&format!("{method:?}"), path.segments(values).map_err(missing)?);
    for (name, template) in query {
        let items = match template.value(values) {
            Some(Value::Array(items)) => items,
            value => value.into_iter().filter(|value| !value.is_null()).collect(),
        };
        for item in &items {
            request = request.query(name, as_text(item));
        }
    }
    Ok(request)
}

/// Refuses a query or a whole URL. Either would be escaped, which is never what the author meant.
fn check_path(path: &Template) -> Result<()> {
    match path.fill_or_blank(&Value::Null) {
        text if text.contains('?') => Err(Error::usage("its path has a `?`").fix("use \"query\"")),
        text if text.contains("://") => {
            Err(Error::usage("its path is a whole URL").fix("give what follows the plugin's url"))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_placeholders<'a>(
    templates: impl IntoIterator<Item = &'a Template>,
    known: &[&str],
) -> Result<()> {
    match templates.into_iter().flat_map(Template::names).find(|name| !known.contains(name)) {
        Some(name) => Err(Error::usage(format!("nothing fills {{{name}}}"))
            .fix(format!("declare it in params or env, or use one of {known:?}"))),
        None => Ok(()),
    }
}
