//! Issues, pull requests and branches on GitHub and GitHub Enterprise Server.

mod actions;
mod api;
mod checkout;
mod push;
mod remote;
#[cfg(test)]
mod tests;

use api::Api;
use remote::Remote;
use serde_json::{Value, json};
use url::Url;

use super::manifest::template::{as_text, pick};
use super::{
    Action, Call, Delivery, Descriptor, Error, Event, Need, Pending, Plugin, Probe, Request,
    Result, Signature, Wakes, Webhook, Work, WorkCheck,
};

/// `OWNER/REPO`. It limits work checks and webhooks to that repository.
const REPOSITORY: &str = "BOXGATE_GITHUB_REPOSITORY";
// The fields of each kind of response that the model gets.
const BRIEF: &str = "number title state draft user.login labels.name updated_at";
const ISSUE: &str =
    "number title state user.login labels.name assignees.login body comments html_url";
const PULL: &str = "number title state draft merged mergeable user.login body head.ref head.sha \
    head.repo.full_name base.ref comments review_comments changed_files html_url";
const COMMENT: &str = "user.login created_at path line body";
const FILE: &str = "filename previous_filename status additions deletions patch";

pub struct GitHub {
    descriptor: Descriptor,
    actions: Vec<Action>,
    api: Api,
}

impl GitHub {
    pub fn new() -> Self {
        let descriptor = Descriptor {
            name: "github".into(),
            label: "GitHub".into(),
            category: "code".into(),
            description: "Issues, pull requests and branches. The box has no token, so use these tools instead of gh".into(),
            setup: "Under [plugins.github], set token_command = [\"gh\", \"auth\", \"token\"], or name a variable in token_env. For GitHub Enterprise Server, set url = \"https://HOST/api/v3\"".into(),
            scopes: ["read", "write", "push"].map(Into::into).into(),
            url: Need::Optional,
            default_url: Some("https://api.github.com".into()),
            variables: vec![REPOSITORY.into()],
            ..Descriptor::default()
        };
        Self { descriptor, actions: actions::all(), api: Api::default() }
    }

    async fn perform(&self, action: &str, params: &Value, call: &Call) -> Result<String> {
        let text = |name: &str| as_text(&params[name]);
        let (owner, repo, number) = (text("owner"), text("repo"), text("number"));
        let at = |method, rest: &[&str]| {
            Request::new(method, [&["repos", &owner, &repo], rest].concat())
        };
        let one = async |request, fields| {
            Ok(picked(&self.api.send(request, call).await?.json()?, fields))
        };
        let limit = params["limit"].as_f64().unwrap_or(1.0) as usize;
        let list = async |path: &[&str], fields| {
            let mut request = at("GET", path);
            if let Some(state) = params["state"].as_str() {
                request = request.query("state", state);
            }
            // GitHub lists pull requests among the issues.
            let keep = |item: &Value| action != "list_issues" || item["pull_request"].is_null();
            let (items, has_more) = self.api.list(request, limit, keep, call).await?;
            let more = if has_more { "\nThere are more; raise limit to see them." } else { "" };
            Ok(picked(&json!(items), fields) + more)
        };
        let remote =
            || call.url().map(|api| Remote { web: web_url(api), owner: &owner, repo: &repo, call });
        match action {
            "list_issues" => list(&["issues"], BRIEF).await,
            "list_pulls" => list(&["pulls"], BRIEF).await,
            "list_comments" => list(&["issues", &number, "comments"], COMMENT).await,
            "list_review_comments" => list(&["pulls", &number, "comments"], COMMENT).await,
            "list_pull_files" => list(&["pulls", &number, "files"], FILE).await,
            "get_issue" => one(at("GET", &["issues", &number]), ISSUE).await,
            "get_pull" => one(at("GET", &["pulls", &number]), PULL).await,
            "comment" => {
                call.touched(&format!("{owner}/{repo}#{number}"));
                let request = at("POST", &["issues", &number, "comments"]);
                one(request.json(&pick(params, &["body"])), "id html_url").await
            }
            "open_pull" => {
                let body = pick(params, &["head", "base", "title", "body", "draft"]);
                let pull = self.api.send(at("POST", &["pulls"]).json(&body), call).await?.json()?;
                call.touched(&format!("{owner}/{repo}#{}", pull["number"]));
                Ok(picked(&pull, "number state html_url"))
            }
            "checkout" => {
                let depth = params["depth"].as_f64().unwrap_or(1.0) as u32;
                remote()?.checkout(params["ref"].as_str(), depth).await
            }
            "push" => remote()?.push(&text("branch"), &text("commit")).await,
            _ => Err(Error::new("no such action")),
        }
    }
}

impl Plugin for GitHub {
    fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    fn actions(&self) -> &[Action] {
        &self.actions
    }

    fn subject(&self, action: &str, params: &Value) -> Option<String> {
        let repository = format!("{}/{}", as_text(&params["owner"]), as_text(&params["repo"]));
        Some(match action {
            "push" => format!("{repository}:{}", as_text(&params["branch"])),
            _ => repository,
        })
    }

    fn execute<'a>(
        &'a self,
        action: &'a str,
        params: &'a Value,
        call: &'a Call,
    ) -> Pending<'a, String> {
        Box::pin(self.perform(action, params, call))
    }

    fn second_origin(&self, url: &Url) -> Option<Url> {
        Some(web_url(url))
    }

    fn probe(&self) -> Option<&dyn Probe> {
        Some(self)
    }

    fn work_check(&self) -> Option<&dyn WorkCheck> {
        Some(self)
    }

    fn webhook(&self) -> Option<&dyn Webhook> {
        Some(self)
    }
}

impl Probe for GitHub {
    fn identity<'a>(&'a self, call: &'a Call) -> Pending<'a, String> {
        Box::pin(async {
            let user = self.api.send(Request::new("GET", ["user"]), call).await?.json()?;
            let login = user["login"].as_str().map(str::to_owned);
            login.ok_or_else(|| {
                Error::new("GitHub's answer has no login").fix("check the plugin's url")
            })
        })
    }
}

impl WorkCheck for GitHub {
    fn kinds(&self) -> Vec<String> {
        vec!["assigned".into(), "mentioned".into()]
    }

    /// Lists issues and does not search: the search index lags, so the agent's own comment would
    /// later look like a change.
    fn check<'a>(&'a self, kind: &'a str, call: &'a Call) -> Pending<'a, Vec<Work>> {
        Box::pin(async move {
            let request =
                Request::new("GET", ["issues"]).query("filter", kind).query("state", "open");
            let (issues, _) = self.api.list(request, usize::MAX, |_| true, call).await?;
            let work = issues.iter().filter_map(|issue| {
                Some(Work {
                    task: task_of(issue, issue, call.variable(REPOSITORY))?,
                    signature: format!("{} {}", issue["updated_at"], issue["comments"]),
                    summary: as_text(&issue["title"]),
                })
            });
            Ok(work.collect())
        })
    }
}

impl Webhook for GitHub {
    fn signature(&self) -> Signature {
        Signature { header: "X-Hub-Signature-256".into(), prefix: "sha256=".into() }
    }

    fn event(&self, Delivery { headers, body, variables }: &Delivery) -> Option<Event> {
        let (kind, action) = (headers.get("x-github-event")?.as_str(), body["action"].as_str()?);
        let issue = body.get("issue").or(body.get("pull_request"))?;
        let (wakes, text) = match (kind, action) {
            ("issues", "opened") => (Wakes::Any, &issue["body"]),
            ("issue_comment", "created") => (Wakes::Any, &body["comment"]["body"]),
            ("pull_request_review", "submitted") => (Wakes::Waiting, &body["review"]["body"]),
            ("issues" | "pull_request", "closed" | "reopened") => (Wakes::Waiting, &Value::Null),
            _ => return None,
        };
        let sender = body["sender"]["login"].as_str()?;
        let (title, text) = (as_text(&issue["title"]), text.as_str().unwrap_or_default());
        Some(Event {
            id: None,
            task: task_of(body, issue, variables.get(REPOSITORY).map(String::as_str))?,
            sender: Some(sender.into()),
            summary: format!("{kind} {action} by {sender}: {title}\n{text}"),
            wakes,
        })
    }
}

fn task_of(parent: &Value, issue: &Value, only: Option<&str>) -> Option<String> {
    let repository = parent["repository"]["full_name"].as_str()?;
    let number = issue["number"].as_u64()?;
    only.is_none_or(|only| only.eq_ignore_ascii_case(repository))
        .then(|| format!("{repository}#{number}"))
}

fn picked(value: &Value, fields: &str) -> String {
    pick(value, &fields.split(' ').collect::<Vec<_>>()).to_string()
}

/// Where git is served, given where the API is.
fn web_url(api: &Url) -> Url {
    let mut web = api.clone();
    web.set_path(api.path().rsplit_once("/api/v").map_or(api.path(), |(before, _)| before));
    let host = api.host_str().and_then(|host| host.strip_prefix("api."));
    if let Some(host) = host.filter(|host| *host == "github.com" || host.ends_with(".ghe.com")) {
        _ = web.set_host(Some(host));
    }
    web
}
