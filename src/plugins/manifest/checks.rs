//! A manifest's probe, work checks and webhook.

use serde_json::{Value, json};

use super::format::{Conditions, ManifestFile, Method, ProbeBlock, WebhookBlock};
use super::template::{Template, as_text, find};
use super::{Manifest, check_path, check_placeholders, request};
use crate::base::error::{Error, Result};
use crate::plugins::{
    Call, Delivery, Event, Pending, Probe, Request, Signature, Webhook, Work, WorkCheck,
};

const MAX_PAGES: usize = 20;

pub fn check(file: &ManifestFile) -> Result<()> {
    let variables: Vec<_> = file.env.iter().map(String::as_str).collect();
    let probe_path = file.probe.iter().map(|probe| &probe.path);
    for path in probe_path.chain(file.poll.values().map(|poll| &poll.path)) {
        let checked = check_path(path).and(check_placeholders([path], &variables));
        checked.map_err(|error| error.within("probe or poll"))?;
    }
    for poll in file.poll.values() {
        check_placeholders(poll.query.values().chain(poll.when.values()), &variables)
            .map_err(|error| error.within("poll"))?;
    }
    let Some(webhook) = &file.webhook else { return Ok(()) };
    if webhook.sender.is_some() && file.probe.is_none() {
        return Err(Error::usage("webhook.sender needs a probe to compare it with").fix("add one"));
    }
    let conditions = webhook.events.iter().map(|event| &event.when).chain([&webhook.when]);
    let templates = webhook.events.iter().flat_map(|event| [&event.task, &event.summary]);
    let known = [&variables[..], &["body", "headers"]].concat();
    check_placeholders(conditions.flat_map(Conditions::values), &variables)
        .and(check_placeholders(templates.chain(&webhook.id).chain(&webhook.sender), &known))
        .map_err(|error| error.within("webhook"))
}

impl Probe for ProbeBlock {
    fn identity<'a>(&'a self, call: &'a Call) -> Pending<'a, String> {
        Box::pin(async {
            let request =
                request(Method::Get, &self.path, &Default::default(), &json!(call.variables))?;
            let answer = call.send(request).await?.success()?.json()?;
            self.identity.fill(&answer).ok_or_else(|| missing_field("probe.identity"))
        })
    }
}

impl WorkCheck for Manifest {
    fn kinds(&self) -> Vec<String> {
        self.file.poll.keys().cloned().collect()
    }

    fn check<'a>(&'a self, kind: &'a str, call: &'a Call) -> Pending<'a, Vec<Work>> {
        Box::pin(async move {
            let poll =
                self.file.poll.get(kind).ok_or_else(|| Error::new("no such kind of work"))?;
            let mut page = request(Method::Get, &poll.path, &poll.query, &json!(call.variables))?;
            let mut work = Vec::new();
            for _ in 0..MAX_PAGES {
                let response = call.send(page).await?.success()?;
                let answer = response.json()?;
                let items = find(&answer, &poll.items).and_then(Value::as_array);
                for item in items.ok_or_else(|| missing_field("poll.items"))? {
                    let item = self.values(item.clone(), &call.variables);
                    if conditions_hold(&poll.when, &item) {
                        let fill = |template: &Template, key| {
                            template.fill(&item).ok_or_else(|| missing_field(key))
                        };
                        work.push(Work {
                            task: fill(&poll.task, "poll.task")?,
                            signature: fill(&poll.signature, "poll.signature")?,
                            summary: poll.summary.fill_or_blank(&item),
                        });
                    }
                }
                let Some(next) = response.next_page() else { return Ok(work) };
                page = Request::new("GET", [""; 0]).below(next);
            }
            Err(Error::new(format!("there are more than {MAX_PAGES} pages of work"))
                .fix("narrow the query"))
        })
    }
}

impl Webhook for WebhookBlock {
    fn signature(&self) -> Signature {
        self.signature.clone()
    }

    fn event(&self, delivery: &Delivery) -> Option<Event> {
        let values = Some(json!(delivery)).filter(|values| conditions_hold(&self.when, values))?;
        self.events.iter().filter(|event| conditions_hold(&event.when, &values)).find_map(|event| {
            Some(Event {
                id: self.id.as_ref().and_then(|id| id.fill(&values)),
                task: event.task.fill(&values)?,
                sender: self.sender.as_ref().and_then(|sender| sender.fill(&values)),
                summary: event.summary.fill_or_blank(&values),
                wakes: event.wakes,
            })
        })
    }
}

fn conditions_hold(conditions: &Conditions, values: &Value) -> bool {
    conditions.iter().all(|(path, wanted)| {
        let found = find(values, path).map(as_text);
        wanted
            .fill(values)
            .is_none_or(|wanted| found.is_some_and(|it| it.eq_ignore_ascii_case(&wanted)))
    })
}

fn missing_field(key: &str) -> Error {
    Error::new(format!("the system's answer lacks what {key} names"))
        .fix("check the manifest and the url")
}
