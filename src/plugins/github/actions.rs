//! What the `github` plugin offers.

use serde_json::{Value, json};

use crate::plugins::{Action, Effect};

/// A parameter's name and schema. A name that ends in `?` is optional.
type Param = (&'static str, Value);

pub fn all() -> Vec<Action> {
    let text = json!({ "type": "string", "minLength": 1 });
    let number = &("number", json!({ "type": "integer", "minimum": 1 }));
    let limit =
        &("limit?", json!({ "type": "integer", "minimum": 1, "maximum": 500, "default": 30 }));
    let state = &("state?", json!({ "enum": ["open", "closed", "all"], "default": "open" }));
    let about =
        |description: &str| json!({ "type": "string", "minLength": 1, "description": description });
    let commit = json!({ "type": "string", "pattern": "^[0-9a-f]{40}$", "description": "As `git rev-parse HEAD` prints it" });
    let depth = json!({ "type": "integer", "minimum": 1, "maximum": 100_000, "default": 1, "description": "Commits of history" });
    let reference = about("A branch, a tag or pull/NUMBER/head; the default branch if absent");
    vec![
        read("list_issues", "List a repository's issues", &[state, limit]),
        read("get_issue", "Read an issue", &[number]),
        read("list_comments", "Read the comments on an issue or a pull request", &[number, limit]),
        read("list_pulls", "List a repository's pull requests", &[state, limit]),
        read("get_pull", "Read a pull request", &[number]),
        read("list_pull_files", "Read the changes of a pull request", &[number, limit]),
        read(
            "list_review_comments",
            "Read the comments on a pull request's lines",
            &[number, limit],
        ),
        read(
            "checkout",
            "Check out a branch, tag or pull request. It lands in a read-only folder outside the project; `git fetch --update-shallow FOLDER HEAD` brings it in",
            &[&("ref?", reference), &("depth?", depth)],
        ),
        action(
            "comment",
            "write",
            "Comment on an issue or a pull request",
            &[number, &("body", text.clone())],
        ),
        action(
            "open_pull",
            "write",
            "Open a pull request. Push its branch first",
            &[
                &("head", about("The branch with the changes, or OWNER:BRANCH in a fork")),
                &("base", about("The branch to merge into")),
                &("title", text.clone()),
                &("body?", json!({ "type": "string" })),
                &("draft?", json!({ "type": "boolean" })),
            ],
        ),
        action(
            "push",
            "push",
            "Push a commit of this project to a branch. It creates or fast-forwards the branch, and never forces",
            &[&("branch", text), &("commit", commit)],
        ),
    ]
}

fn read(name: &str, description: &str, own: &[&Param]) -> Action {
    action(name, "read", description, own)
}

/// Every action takes `owner` and `repo`.
fn action(name: &str, scope: &str, description: &str, own: &[&Param]) -> Action {
    let part = json!({ "type": "string", "pattern": "^[A-Za-z0-9_.-]{1,100}$" });
    let mut all = vec![("owner", part.clone()), ("repo", part)];
    all.extend(own.iter().copied().cloned());
    let required: Vec<_> =
        all.iter().map(|(name, _)| *name).filter(|name| !name.ends_with('?')).collect();
    let properties: serde_json::Map<_, _> =
        all.into_iter().map(|(name, schema)| (name.trim_end_matches('?').into(), schema)).collect();
    Action {
        name: name.into(),
        description: description.into(),
        scope: scope.into(),
        effect: if scope == "read" { Effect::Reads } else { Effect::Writes },
        params: json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false }),
    }
}
