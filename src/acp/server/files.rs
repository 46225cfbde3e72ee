//! `fs/*`. The box does the reading and writing, because the editor would follow any link that the
//! box swaps in. The editor is asked only for unsaved text, which a read returns and which makes a
//! write fail. `editor_writes.rs` has the one exception, which the settings turn on.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::buffers::{Buffer, editors_buffer, is_same_text};
use super::{SessionContext, editor_writes};
use crate::acp::messages::{ReadTextFileResponse, to_json};
use crate::acp::relay::Call;
use crate::base::error::Error;
use crate::base::host::ResolvedPath;
use crate::base::jsonrpc::RpcError;
use crate::base::quote::code_span;
use crate::base::text;
use crate::gate::{Request, RequestMode};
use crate::sandbox::FileError;

/// How often a write asks the editor anew, because a directory above the file has changed.
const MAX_ATTEMPTS: usize = 20;

pub async fn read(session: &SessionContext, call: &Call) -> Result<Value, RpcError> {
    let path = path_in(call)?;
    let request = Request::of(session.live.context.read(&path)).with_mode(RequestMode::FileAccess);
    session.pass_gate(call, request).await?;

    let on_disk = match session.live.runner.read_file(&path).await {
        Err(FileError::Missing) if session.live.missing_files_read_as_empty => Vec::new(),
        other => other.map_err(failure)?,
    };
    let buffer = match has_link_inside(session, &path) {
        true => Buffer::Unknown,
        false => editors_buffer(session, call, &path, &on_disk).await,
    };
    let text = match buffer {
        Buffer::Unsaved(text) => text,
        Buffer::Saved(text) if str::from_utf8(&on_disk).is_err() => text,
        // The box writes what the agent sends, so the agent must see the file's own line ends.
        _ => String::from_utf8(on_disk)
            .map_err(|_| RpcError::invalid_params("the file is not UTF-8 text"))?,
    };
    let count = |key: &str| {
        call.params[key].as_u64().map(|count| usize::try_from(count).unwrap_or(usize::MAX))
    };
    let lines = text
        .split_inclusive('\n')
        .skip(count("line").unwrap_or(1).saturating_sub(1))
        .take(count("limit").unwrap_or(usize::MAX));
    Ok(to_json(ReadTextFileResponse { content: lines.collect() }))
}

pub async fn write(session: &SessionContext, call: &Call) -> Result<Value, RpcError> {
    let (path, content) = (path_in(call)?, call.params["content"].as_str());
    let content = content.ok_or_else(|| RpcError::invalid_params("content is missing"))?;
    let request = Request::of(session.live.context.write(&path)).with_mode(RequestMode::FileAccess);
    session.pass_gate(call, request).await?;
    let (runner, by_editor) = (&session.live.runner, editor_writes::is_wanted(session));
    // The box makes a new file and its folders, so that the view's rules and undo cover them.
    let is_plain =
        || session.live.context.view.shows_real(&session.live.context.view.resolve(&path), false);
    if by_editor && is_plain() && runner.read_file(&path).await == Err(FileError::Missing) {
        runner.write_file(&path, b"").await.map_err(failure)?;
    }
    check_for_unsaved_changes(session, call, &path, content).await?;
    if !session.relay.read().is_open(call.id) {
        return call.service.cancelled();
    }
    if !by_editor || !editor_writes::write(session, &path, content).await {
        runner.write_file(&path, content.as_bytes()).await.map_err(failure)?;
    }
    Ok(json!({}))
}

/// A write under unsaved changes would leave two versions, and the next save would drop one.
async fn check_for_unsaved_changes(
    session: &SessionContext,
    call: &Call,
    path: &Path,
    content: &str,
) -> Result<(), RpcError> {
    if !session.relay.read().editor().reads_files {
        return Ok(());
    }
    let read = || session.live.runner.read_file(path);
    let Some(on_disk) = read().await.ok().filter(|old| old != content.as_bytes()) else {
        return Ok(());
    };
    let real = session.live.context.view.resolve(path);
    let asked = if has_link_inside(session, path) { &real } else { path };
    let name = text::path(path);
    for _ in 0..MAX_ATTEMPTS {
        let buffer = editors_buffer(session, call, asked, &on_disk).await;
        // Asking takes time, in which the user may save, or the agent write the file itself.
        match (buffer, read().await) {
            (_, Ok(now)) if now == content.as_bytes() => return Ok(()),
            (_, now) if now.as_ref() != Ok(&on_disk) => break,
            (Buffer::Unsettled, _) => {}
            (Buffer::Unsaved(text), _) if !is_same_text(&text, content.as_bytes()) => {
                let notice = format!(
                    "The agent's edit was not written, because {} has unsaved changes in the editor. Save or reload the file, and tell the agent to go on.",
                    code_span(&name)
                );
                session.tell(&notice);
                let what = format!("{name} was not written: it has unsaved changes in the editor");
                let fix =
                    "ask the user to save it, then read it again; do not write it in another way";
                return Err(Error::new(what).fix(fix).into());
            }
            _ => return Ok(()),
        }
    }
    let what = format!("{name} was not written: it or a folder above it changed meanwhile");
    Err(Error::new(what).fix("read it again, and repeat the edit").into())
}

fn has_link_inside(session: &SessionContext, path: &Path) -> bool {
    let box_writable = &session.live.context.box_writable;
    ResolvedPath::of(path)
        .is_none_or(|resolved| resolved.links.iter().any(|(link, _)| box_writable.holds(link)))
}

fn path_in(call: &Call) -> Result<PathBuf, RpcError> {
    let path = call.params["path"].as_str().filter(|path| {
        path.starts_with('/') && path.len() < libc::PATH_MAX as usize && !path.contains('\0')
    });
    path.map(PathBuf::from).ok_or_else(|| RpcError::invalid_params("path is an absolute path"))
}

fn failure(error: FileError) -> RpcError {
    match error {
        FileError::Missing => RpcError::not_found("there is no such file in the box"),
        FileError::Failed(why) => RpcError::internal(why),
    }
}
