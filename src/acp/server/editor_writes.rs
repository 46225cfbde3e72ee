//! Has the editor carry out an agent's `fs/write_text_file`, where the settings ask for that. Only
//! such writes show in Zed's review bar.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::SessionContext;
use crate::base::config::Writer;
use crate::gate::Reply;
use crate::workspace::ViewKind;

/// The box can change no file meanwhile, so this bounds how long a formatter may take.
const TIMEOUT: Duration = Duration::from_secs(60);

pub fn is_wanted(session: &SessionContext) -> bool {
    let (context, can_write) = (&session.live.context, session.relay.read().editor().writes_files);
    if context.settings.writer != Writer::Editor || !can_write || context.fork.is_some() {
        return false;
    }
    let notice = "The box wrote the file, and not the editor: `workspace.writer` needs the filtered view, and this box has mounts. `boxgate doctor` says why.";
    let (can_pin, mut told) =
        (context.view.kind() == ViewKind::Filtered, session.live.told_this_turn.borrow_mut());
    if !can_pin && !told.iter().any(|it| it == notice) {
        told.push(notice.into());
        drop(told);
        session.tell(notice);
    }
    can_pin
}

/// Returns whether the editor has written the file. It is not asked to write one that the view does
/// not lend, and the box's own write then meets that file's rules.
pub async fn write(session: &SessionContext, path: &Path, content: &str) -> bool {
    let view = session.live.context.view.clone();
    let real = view.resolve(path);
    // An editor knows its buffers by the path's own spelling, but must get no `..` to follow.
    let spelled = if path.iter().any(|part| part == "..") { &real } else { path };
    let Some(spelled) = spelled.to_str().map(str::to_owned) else { return false };
    let ((pinned, is_pinned), (release, released)) = (oneshot::channel(), mpsc::channel::<()>());
    let (path, box_writable) = (path.to_owned(), session.live.context.box_writable.clone());
    let lending = spawn_blocking(move || {
        let mut pinned = Some(pinned);
        view.lend(&real, &mut || {
            // Only now that the box can change nothing does a look at the path prove anything.
            let is_direct = crate::base::host::ResolvedPath::of(&path).is_some_and(|it| {
                it.end == real && !it.links.iter().any(|(link, _)| box_writable.holds(link))
            });
            let is_asked = is_direct && pinned.take().is_some_and(|it| it.send(()).is_ok());
            !is_asked || released.recv_timeout(TIMEOUT) != Err(mpsc::RecvTimeoutError::Timeout)
        })
    });
    if is_pinned.await.is_err() {
        return false;
    }
    let name = &session.info.name;
    let reply = session.relay.await_reply(|it| it.ask_to_write(name, &spelled, content)).await;
    drop(release);
    _ = lending.await;
    matches!(reply, Reply::Other(Ok(_)))
}
