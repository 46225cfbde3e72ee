//! Copies the files that the user attaches from outside the project into the box. A copy needs no
//! mount, so the box gets nothing else of the file's folder, and need not start again.

use std::io::Read;
use std::path::Path;

use serde_json::Value;
use tokio::task::spawn_blocking;

use super::SessionContext;
use crate::acp::messages::permission_response;
use crate::acp::relay::{AttachedFile, Call, Delivery, TurnId, plain_name};
use crate::base::host::ResolvedPath;
use crate::base::host::files::open_regular_without_links;
use crate::base::quote::code_span;
use crate::base::text;
use crate::gate::BoxContext;
use crate::sandbox::FileError;
use crate::secrets::detect::{self, Language};
use crate::secrets::names::{is_secret_name, is_source_code};
use crate::workspace::PRIVATE_FOLDERS;

/// In the box's own `/tmp`, which ends with the box.
const FOLDER: &str = "/tmp/boxgate-attachments";
/// For all the files of one prompt.
const MAX_BYTES: usize = 60 << 20;

/// Why the box gets no copy of a file.
enum Refusal {
    Secret(String),
    Failed(String),
}

pub async fn deliver(session: &SessionContext, turn: TurnId, files: Vec<AttachedFile>) {
    let (context, mut room) = (&session.live.context, MAX_BYTES);
    for file in files {
        let Some(resolved) = ResolvedPath::of(&file.path) else { continue };
        let is_in_view = context.view.tree_of(&context.view.resolve(&file.path)).is_some();
        // The relay withholds the embedded text of a file with a secret's name, and says so.
        let is_screened = file.is_embedded && resolved.end.iter().rev().take(2).any(is_secret_name);
        if is_in_view || is_screened || !resolved.end.is_file() {
            continue;
        }
        let delivery = match copy(session, &file.path, resolved, &mut room).await {
            Ok(None) => continue,
            Ok(Some(copy)) => Delivery::Copy(copy),
            // The agent still has the text that the editor has embedded.
            Err(Refusal::Failed(_)) if file.is_embedded => continue,
            Err(Refusal::Secret(why) | Refusal::Failed(why)) => {
                let name = code_span(&text::path(&file.path));
                session.tell(&format!("Not sent, because {why}: {name}. If the agent is to have it, put a copy without secrets in the project."));
                Delivery::Withheld(why)
            }
        };
        session.relay.with(|relay| relay.deliver(session.key, turn, file, delivery));
    }
}

/// Returns the copy's path, or `None` if the box has that very file already.
async fn copy(
    session: &SessionContext,
    path: &Path,
    resolved: ResolvedPath,
    room: &mut usize,
) -> Result<Option<String>, Refusal> {
    let (context, runner) = (&session.live.context, &session.live.runner);
    if resolved.links.iter().any(|(link, _)| context.box_writable.holds(link)) {
        let why = "it leaves a project by a link, which an agent could have made";
        return Err(Refusal::Secret(why.into()));
    }
    if is_private(context, path) || is_private(context, &resolved.end) {
        return Err(Refusal::Secret("its name or its folder marks it as a secret".into()));
    }
    let most = *room;
    let contents = spawn_blocking(move || read_unless_secret(&resolved.end, most)).await;
    let contents = contents.map_err(|_| Refusal::Failed("it cannot be read".into()))??;
    if context.shows(path) && runner.read_file(path).await.is_ok_and(|seen| seen == contents) {
        return Ok(None);
    }
    *room -= contents.len();
    let name = plain_name(&path.file_name().unwrap_or_default().to_string_lossy());
    let digest = crate::base::config::digest(path.as_os_str().as_encoded_bytes());
    let copy = format!("{FOLDER}/{}/{name}", &digest[digest.len() - 8..]);
    match runner.write_file(Path::new(&copy), &contents).await {
        Ok(()) => Ok(Some(copy)),
        Err(FileError::Missing | FileError::Failed(_)) => {
            Err(Refusal::Failed("the box's /tmp did not take it".into()))
        }
    }
}

fn is_private(context: &BoxContext, path: &Path) -> bool {
    path.iter().any(|name| is_secret_name(name) || PRIVATE_FOLDERS.iter().any(|it| name == *it))
        || context.directories.own().iter().any(|own| path.starts_with(own))
}

fn read_unless_secret(path: &Path, most: usize) -> Result<Vec<u8>, Refusal> {
    let mut contents = Vec::new();
    open_regular_without_links(path)
        .and_then(|file| file.take(most as u64 + 1).read_to_end(&mut contents))
        .map_err(|error| Refusal::Failed(format!("it cannot be read ({})", error.kind())))?;
    if contents.len() > most {
        return Err(Refusal::Failed("a prompt's attachments can have 60 MiB in all".into()));
    }
    let language = if is_source_code(path) { Language::Code } else { Language::Other };
    // Without its zero bytes, the ASCII of a UTF-16 file reads as that of any other.
    let narrow: Vec<_> = contents.iter().copied().filter(|byte| *byte != 0).collect();
    match detect::secrets(&narrow, language).pop_first() {
        Some((line, kind)) => Err(Refusal::Secret(format!("line {line} holds a secret ({kind})"))),
        None => Ok(contents),
    }
}

/// Agents ask before they read outside the project, but the user has answered that by attaching the
/// file. Returns the result for a permission request that is about nothing else.
pub fn permission(call: &Call) -> Option<Value> {
    let tool_call = &call.params["toolCall"];
    let (input, title) = (&tool_call["rawInput"], tool_call["title"].as_str().unwrap_or_default());
    // Gemini names the file in the title alone. opencode asks for its folder, with that as the title.
    // The model chooses any tool's input, but not its kind or its title.
    let named = input["file_path"].as_str().or(input["filepath"].as_str());
    let path = Path::new(named.or(title.rsplit(' ').next())?);
    let is_read = tool_call["kind"] == "read" || path.parent() == Some(Path::new(title));
    let is_copy = path.starts_with(FOLDER) && path.iter().all(|part| part != "..");
    if !is_read || !is_copy || !input["command"].is_null() {
        return None;
    }
    let once = call.params["options"].as_array()?.iter().find(|it| it["kind"] == "allow_once")?;
    Some(permission_response(Some(once["optionId"].as_str()?.to_owned().into())))
}
