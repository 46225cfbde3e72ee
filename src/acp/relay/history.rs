//! The user's own messages, when an agent replays a thread.
//!
//! They come from the box, so the screen would have to escape them, and Zed shows them as plain text
//! with every backslash. So boxgate keeps each prompt that would not come back as it was, and sends the
//! editor its own copy in place of the message that stands for it. The box only picks among those.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::attachments::plain_name;
use super::sessions::Attachment;
use super::{Effect, Host, Relay, SessionKey, Visibility};
use crate::acp::markdown::without_images;
use crate::acp::messages::{ContentBlock, to_json};
use crate::base::jsonrpc::{Message, NOTE_START};

const MAX_PROMPT_BYTES: usize = 64 << 10;
const MAX_HELD_BYTES: usize = 16 << 20;
/// How much of a replayed message is searched for each prompt.
const MAX_COMPARED_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Replay {
    /// The kept prompts that have yet to be replayed, oldest first. Each is a list of blocks.
    prompts: Vec<Vec<Value>>,
    /// The chunks so far of the message that is being replayed.
    held: Vec<Value>,
    held_bytes: usize,
}

impl Replay {
    pub fn of(prompts: Vec<String>) -> Self {
        let prompts = prompts.iter().filter_map(|it| serde_json::from_str(it).ok()).collect();
        Self { prompts, ..Self::default() }
    }
}

impl<H: Host> Relay<H> {
    /// Has the server keep this prompt, unless an agent's replay of it would pass unchanged.
    pub(super) fn keep_prompt(&mut self, key: SessionKey, message: &Message) {
        // Most prompts need no second parse. In JSON, only the list of blocks has a bracket by itself.
        let may_matter = message.text.contains(['<', '!']) || message.text.matches('[').count() > 1;
        if !may_matter && !message.text.contains("\"uri\"") && !message.text.contains("\\u") {
            return;
        }
        let params = message.params();
        let blocks: Vec<_> = params["prompt"].as_array().into_iter().flatten().map(kept).collect();
        let text: String = blocks.iter().filter_map(|block| block["text"].as_str()).collect();
        let is_needed = blocks.iter().any(|block| block["type"] == "resource_link")
            || text.contains(NOTE_START)
            || matches!(without_images(&text), Cow::Owned(_));
        let blocks = Value::Array(blocks).to_string();
        if let Some(session) = self.sessions.get(key)
            && is_needed
            && blocks.len() <= MAX_PROMPT_BYTES
        {
            self.effects.push_back(Effect::SavePrompt(session.name.clone(), blocks));
        }
    }

    /// The chunks of one message are held until it is whole, which only a load's answer can vouch for.
    pub(super) fn handle_users_chunk(&mut self, key: SessionKey, update: Value, weight: usize) {
        let last = self.sessions.get(key).and_then(|session| session.replay.held.last());
        if last.is_some_and(|last| last["messageId"] != update["messageId"]) {
            self.release_users_message(key);
        }
        let Some(session) = self.sessions.get_mut(key) else { return };
        let replay = &mut session.replay;
        replay.held_bytes += weight;
        let may_go_on = update["messageId"].is_string()
            && matches!(session.attachment, Attachment::Opening(_))
            && !replay.prompts.is_empty()
            && replay.held_bytes <= MAX_HELD_BYTES;
        replay.held.push(update);
        if !may_go_on {
            self.release_users_message(key);
        }
    }

    pub(super) fn release_users_message(&mut self, key: SessionKey) {
        let session = self.sessions.get_mut(key).filter(|it| !it.replay.held.is_empty());
        let Some(session) = session else { return };
        let (chunks, prompts) =
            (std::mem::take(&mut session.replay.held), &mut session.replay.prompts);
        session.replay.held_bytes = 0;
        let replayed: String = chunks.iter().map(|chunk| outline(&chunk["content"])).collect();
        let replayed = &replayed[..replayed.floor_char_boundary(MAX_COMPARED_BYTES)];
        let Some(at) = prompts.iter().position(|prompt| stands_for(replayed, prompt)) else {
            for mut update in chunks.into_iter().filter_map(without_notes) {
                session.screen_update(&mut update, 0, &|_| Visibility::Outside);
                session.pass_on(&mut self.to_editor, update);
            }
            return;
        };
        let contents = chunks.iter().map(|chunk| &chunk["content"]);
        let mut images = contents.filter(|it| it["type"] == "image" && it["data"].is_string());
        for block in prompts.remove(at) {
            let content = match (block["type"] == "image").then(|| images.next()) {
                None => block,
                Some(Some(image)) => {
                    json!({ "type": "image", "data": image["data"], "mimeType": image["mimeType"] })
                }
                Some(None) => to_json(ContentBlock::text("[Image]")),
            };
            let mut update = json!({ "sessionUpdate": "user_message_chunk", "content": content });
            if let Some(id) = chunks[0]["messageId"].as_str() {
                update["messageId"] = json!(id);
            }
            session.send(&mut self.to_editor, update);
        }
        // This ends the user's message, so that the box cannot complete a tag that the user left open.
        self.say(key, "\n");
    }
}

/// A block as it is kept. A file's contents are left out, since the box may have written them.
fn kept(block: &Value) -> Value {
    match (block["type"].as_str(), block["uri"].as_str().or(block["resource"]["uri"].as_str())) {
        (Some("text"), _) => json!({ "type": "text", "text": block["text"] }),
        (Some("resource" | "resource_link"), Some(uri)) => {
            let name = block["name"].as_str().map_or(decoded(last_part(uri)), str::to_owned);
            json!({ "type": "resource_link", "uri": uri, "name": name })
        }
        _ => json!({ "type": "image" }),
    }
}

fn last_part(uri: &str) -> &str {
    let path = uri.split(['?', '#']).next().unwrap_or_default().trim_end_matches('/');
    path.rsplit('/').next().unwrap_or_default()
}

fn decoded(name: &str) -> String {
    percent_decode_str(name).decode_utf8_lossy().into_owned()
}

/// A replayed block as the text that other agents make of it.
fn outline(block: &Value) -> String {
    // opencode marks so what it has read for a mention.
    if block["annotations"]["audience"] == json!(["assistant"]) {
        return String::new();
    }
    let uri = block["uri"].as_str().or(block["resource"]["uri"].as_str());
    block["text"].as_str().map_or_else(|| format!("[{}]", uri.unwrap_or_default()), str::to_owned)
}

/// Whether `replayed` is what an agent has made of this prompt. Agents leave its text as it is, put
/// words of their own for each mention, and may add the files' contents at the end.
fn stands_for(replayed: &str, prompt: &[Value]) -> bool {
    let (mut rest, mut is_adjacent) = (replayed, true);
    for block in prompt {
        rest = rest.trim_start();
        let after = |words: &str| rest.split_once(words).map(|(_, after)| after);
        let found = match (block["text"].as_str().map(str::trim), block["uri"].as_str()) {
            (Some(""), _) => continue,
            (Some(text), _) if is_adjacent => rest.strip_prefix(text),
            (Some(text), _) => after(text),
            (_, Some(uri))
                if !is_adjacent || rest.starts_with(['[', '@']) || rest.starts_with(uri) =>
            {
                let (name, readable) = (last_part(uri), decoded(last_part(uri)));
                let spellings = [name, &readable, &plain_name(&readable)];
                spellings.into_iter().filter_map(after).max_by_key(|rest| rest.len())
            }
            (_, Some(_)) => None,
            (None, None) => Some(rest),
        };
        let Some(found) = found else { return false };
        (rest, is_adjacent) = (found, block["type"] == "text");
    }
    let rest = rest.trim_start();
    rest.is_empty() || rest.starts_with(NOTE_START) || prompt.iter().any(|it| it["type"] != "text")
}

/// Takes off the notes that boxgate has added to the prompt. `None` if nothing else is in the chunk.
fn without_notes(mut update: Value) -> Option<Value> {
    let text = update["content"]["text"].as_str().filter(|text| text.trim_end().ends_with(']'));
    match text.and_then(|text| text.split_once(NOTE_START)) {
        Some((users, _)) if users.trim().is_empty() => return None,
        Some((users, _)) => update["content"]["text"] = json!(users),
        None => {}
    }
    Some(update)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn a_prompt_is_found_in_each_agents_replay_and_in_no_other_message(
            (before, after, name) in ("[a-c<=é] ?[a-c\n]{0,4}", "[a-c<= ]{0,5}", "[x-z]{1,3}( é)?"),
            agent in 0..4,
        ) {
            let uri = url::Url::from_file_path(format!("/p/{name}")).unwrap().to_string();
            let text = |text: &str| json!({ "type": "text", "text": text });
            let resource = json!({ "type": "resource", "resource": { "uri": uri, "text": "milk" } });
            let prompt = [text(&before), kept(&resource), text(&after)];
            let replayed = match agent {
                0 => format!("{before}[@{name}]({uri}){after}\n<context>milk</context>"),
                1 => format!("{before}[@{name}]({uri})\n<context>milk</context>{after}"),
                2 => format!("{} @{uri} {after}\n--- milk ---", before.trim()),
                _ => format!("{before}[/p/{name}]\nmilk{after}{NOTE_START}a note]"),
            };
            prop_assert!(stands_for(&replayed, &prompt) && !prompt[1].to_string().contains("milk"));
            let others = [format!("{before}{name}{after}"), format!("{before}@w{after}"), format!("d{replayed}")];
            prop_assert!(!others.iter().any(|other| stands_for(other, &prompt)));
            let longer = format!("{before}d");
            prop_assert!(stands_for(&before, &prompt[..1]) && !stands_for(&longer, &prompt[..1]));
        }
    }
}
