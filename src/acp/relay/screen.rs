//! Takes out of a message whatever would make the editor fetch or open something on the host.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Visibility, is_own_id};
use crate::acp::markdown::without_images;
use crate::acp::messages::{ContentBlock, ToolCallContent, to_json};
use crate::base::jsonrpc::RpcError;
use crate::base::quote::code_span;

const MAX_PATHS: usize = 500;

/// Fields that no editor renders as Markdown, and that would be wrong if they were changed.
const VERBATIM: [&str; 17] = [
    "_meta",
    "oldText",
    "newText",
    "data",
    "blob",
    "path",
    "uri",
    "cwd",
    "id",
    "toolCallId",
    "terminalId",
    "sessionId",
    "senderSessionId",
    "recipientSessionId",
    "value",
    "currentValue",
    "currentModeId",
];

/// Removes images from every string outside `VERBATIM`, in unknown fields too. Returns whether any
/// string changed.
pub fn all_text(value: &mut Value) -> bool {
    match value {
        Value::String(text) => match without_images(text) {
            Cow::Owned(screened) => std::mem::replace(text, screened) != *text,
            Cow::Borrowed(_) => false,
        },
        Value::Array(items) => {
            items.iter_mut().fold(false, |changed, item| all_text(item) | changed)
        }
        Value::Object(fields) => fields.iter_mut().fold(false, |changed, (key, field)| {
            // Editors show these as JSON in a code fence, and no line of JSON can close a fence.
            let is_fenced = matches!(key.as_str(), "rawInput" | "rawOutput") && !field.is_string();
            (!is_fenced && !VERBATIM.contains(&key.as_str()) && all_text(field)) | changed
        }),
        _ => false,
    }
}

pub fn error(mut error: RpcError) -> RpcError {
    error.message = without_images(&error.message).into_owned();
    // Zed appends the data to the message.
    fn every_string(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(every_string),
            Value::Object(fields) => fields.values_mut().for_each(every_string),
            other => _ = all_text(other),
        }
    }
    if let Some(data) = &mut error.data {
        every_string(data);
    }
    error
}

/// Drops the locations, diffs and links that would make an editor open a file that the box cannot
/// see. Returns whether anything changed.
pub fn paths(update: &mut Value, visibility: &dyn Fn(&Path) -> Visibility) -> bool {
    // Each lookup costs system calls on the relay's thread, so later paths count as outside.
    let lookups = std::cell::Cell::new(0);
    let look_up =
        |path: &Path| (lookups.replace(lookups.get() + 1) < MAX_PATHS).then(|| visibility(path));
    let is_visible = |path: &Path| look_up(path) == Some(Visibility::Visible);
    // A diff brings both texts along, so its path only names it.
    let can_be_shown = |diff: &Value| {
        matches!(
            diff["path"].as_str().and_then(|it| look_up(it.as_ref())),
            Some(Visibility::Visible | Visibility::InFork)
        )
    };
    let has_visible_path =
        |item: &Value| item["path"].as_str().map(Path::new).is_some_and(is_visible);
    let mut is_changed = false;
    if let Some(locations) = update.get_mut("locations").and_then(Value::as_array_mut) {
        is_changed |= locations.extract_if(.., |location| !has_visible_path(location)).count() > 0;
    }
    let Some(items) = update.get_mut("content").and_then(Value::as_array_mut) else {
        return is_changed;
    };
    // boxgate's terminals belong in its own tool calls only, so an agent may not embed one.
    let is_dropped = |item: &mut Value| !item.is_object() || is_own_id(&item["terminalId"]);
    is_changed |= items.extract_if(.., is_dropped).count() > 0;
    for item in items {
        if item["type"] == "diff" && !can_be_shown(item) {
            let text = format!(
                "A change to {}, which is no visible file of the project.",
                code_span(item["path"].as_str().unwrap_or_default())
            );
            *item = to_json(ToolCallContent::text(text));
            is_changed = true;
        }
        let is_wrapped = item["type"] == "content";
        let block = if is_wrapped { &mut item["content"] } else { item };
        let uri = block["uri"].as_str().or(block["resource"]["uri"].as_str());
        // Only a plain link to a visible file is left for the editor to make a link of.
        let is_plain = |uri: &str| {
            !uri.contains(['!', '<', '[', '\n'])
                && path_in(uri).is_some_and(|path| is_visible(&path))
        };
        if uri.is_some_and(|uri| !is_plain(uri)) {
            if let Some(text) = chunk_as_text(block) {
                *block = to_json(ContentBlock::text(text));
            }
            is_changed = true;
        }
    }
    is_changed
}

/// A suggestion becomes the user's own prompt, in which a link would attach any file of the host. So
/// only those stay that hold nothing but text and links to visible files. None may hold a command of
/// boxgate's, which could grant something with no dialog.
pub fn suggestions(update: &mut Value, visibility: &dyn Fn(&Path) -> Visibility) {
    const MOST: usize = 20;
    let is_plain = |block: &Value| match block["uri"].as_str().and_then(path_in) {
        Some(path) => block["type"] == "resource_link" && visibility(&path) == Visibility::Visible,
        None => block["type"] == "text",
    };
    if let Some(suggestions) = update.get_mut("suggestions").and_then(Value::as_array_mut) {
        suggestions.truncate(MOST);
        suggestions.retain(|it| {
            it["prompt"].as_array().is_some_and(|all| {
                let text: String = all.iter().filter_map(|block| block["text"].as_str()).collect();
                all.len() <= MOST && all.iter().all(is_plain) && !text.contains("/box-")
            })
        });
    }
}

/// The text to show in place of a content block. `None` for an image or a sound with inline data,
/// which only loses its URI.
pub fn chunk_as_text(block: &mut Value) -> Option<String> {
    if (block["type"] == "image" || block["type"] == "audio")
        && block["data"].as_str().is_some_and(|data| !data.is_empty())
    {
        remove(block, "", "uri");
        return None;
    }
    let uri = block["uri"].as_str().or(block["resource"]["uri"].as_str());
    let text = block["text"].as_str().or(block["resource"]["text"].as_str());
    let uri = uri.map(|uri| format!(" {} ", code_span(uri)));
    Some(uri.as_deref().into_iter().chain(text).collect::<Vec<_>>().join("\n"))
}

/// The file that a `file:` URI, an editor's own scheme, or a bare path names.
pub fn path_in(uri: &str) -> Option<PathBuf> {
    let Ok(url) = url::Url::parse(uri) else { return Some(PathBuf::from(uri)) };
    let in_query =
        url.query_pairs().find(|(key, _)| key == "path").map(|(_, path)| PathBuf::from(&*path));
    if url.scheme() == "file" {
        url.to_file_path().ok()
    } else {
        in_query.filter(|_| url.scheme() == "zed")
    }
}

/// The object at `key`, which is made empty if it is anything else. `parent` must be an object.
pub fn object_at<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    if !parent[key].is_object() {
        parent[key] = json!({});
    }
    &mut parent[key]
}

pub fn remove(value: &mut Value, pointer: &str, key: &str) -> Option<Value> {
    value.pointer_mut(pointer)?.as_object_mut()?.shift_remove(key)
}
