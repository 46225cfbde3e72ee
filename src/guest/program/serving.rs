//! Starts the agent and answers the host's requests, once the box is set up.

use std::io;
use std::path::Path;
use std::rc::Rc;

use tokio::io::AsyncWrite;
use tokio::net::UnixStream;
use tokio::task::{LocalSet, spawn_local};

use crate::children::Children;
use crate::link::{self, Link, Side, Stream};
use crate::messages::{Cache, Channel, Request, Setup, SetupError, SetupOutcome};
use crate::runs::Runs;
use crate::{caches, files, ports, routes, servers};

pub fn exit_after(work: impl Future<Output = io::Result<i32>>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = LocalSet::new().block_on(&runtime, work)?;
    std::process::exit(status)
}

/// Fills the caches that have no overlay, and makes the links in the box's home. These paths lead
/// through files that an earlier box wrote, so call this only without privileges. A failure is only
/// an inconvenience, and does not stop the box.
pub fn prepare_home<'a>(setup: &Setup, unseeded: impl IntoIterator<Item = &'a Cache>) {
    for cache in unseeded {
        if let Err(error) = caches::copy(cache) {
            eprintln!("cannot fill the cache {:?}: {error}", cache.directory);
        }
    }
    for (path, contents) in &setup.files {
        if let Err(error) = std::fs::write(path, contents) {
            eprintln!("cannot write {path:?}: {error}");
        }
    }
    for (path, _) in &setup.settings_links {
        if std::fs::symlink_metadata(path).is_ok_and(|it| it.is_file()) {
            _ = std::fs::rename(path, Path::new(path).with_added_extension("replaced"));
        }
    }
    for (path, target) in setup.links.iter().chain(&setup.settings_links) {
        if let Err(error) = files::replace_link(Path::new(path), target) {
            eprintln!("cannot link {path:?}: {error}");
        }
    }
}

/// For a box whose connections cannot be redirected. Node uses a proxy only if it is told to.
pub fn rely_on_proxy(setup: &mut Setup) {
    setup.environment.insert(0, ("NODE_USE_ENV_PROXY".into(), "1".into()));
}

/// Starts the agent on our own stdio. Returns its status, or 0 when the link closes.
pub async fn serve(
    mut socket: UnixStream,
    setup: &Setup,
    listeners: Result<Vec<ports::Listener>, SetupError>,
    use_link: impl FnOnce(&Link),
) -> io::Result<i32> {
    let started = listeners.and_then(|listeners| {
        let children = Children::start(setup)?;
        let agent = setup.agent.as_deref().map(|argv| children.spawn_agent(argv)).transpose()?;
        Ok((listeners, children, agent))
    });
    let started = send_outcome(&mut socket, started).await?;
    let Some((listeners, children, agent)) = started else { return Ok(1) };

    let runs = Rc::new(Runs::new(children));
    let (link, driver) =
        Link::new(socket, Side::Server, |stream| _ = spawn_local(answer(stream, runs.clone())));
    ports::forward_to_host(listeners, &link);
    use_link(&link);

    let agent_exited = async {
        match agent {
            Some(agent) => agent.exit.await.map_or(1, |exit| exit.status()),
            None => std::future::pending().await,
        }
    };
    Ok(tokio::select! {
        () = driver => 0,
        status = agent_exited => status,
    })
}

/// Tells the host whether the setup has succeeded, and returns what it started if so.
pub async fn send_outcome<T>(
    host: &mut (impl AsyncWrite + Unpin),
    started: Result<T, SetupError>,
) -> io::Result<Option<T>> {
    match started {
        Ok(started) => link::send(host, &SetupOutcome::Ready).await.map(|()| Some(started)),
        Err(error) => link::send(host, &SetupOutcome::Failed(error)).await.map(|()| None),
    }
}

/// Answers one request. A request for a `Channel` is returned to the caller, because only a
/// container's guest serves those.
pub async fn answer(mut stream: Stream, runs: Rc<Runs>) -> io::Result<Option<(Channel, Stream)>> {
    match link::receive(&mut stream, link::MAX_FRAME).await? {
        Request::Run(spec) => runs.run(spec, stream).await,
        Request::Control(run, control) => runs.control(run, control),
        Request::ReadFile(path) => files::read(path.into(), stream).await,
        Request::WriteFile(path) => files::write(path.into(), stream).await,
        Request::Connect(port) => ports::forward_from_host(port, stream).await,
        Request::Route(address) => link::send(&mut stream, &routes::call_at(address)).await,
        Request::Servers => link::send(&mut stream, &servers::list(runs.agent())).await,
        Request::Open(channel) => return Ok(Some((channel, stream))),
    }
    .map(|()| None)
}
