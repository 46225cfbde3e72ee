use std::fs;
use std::path::{Path, PathBuf};

use super::Kind::{self, Docker, Podman};
use super::address::{Host, sockets};
use crate::base::config::digest;
use crate::base::error::Result;

fn found(kind: Kind, home: &Path, variables: &[(&str, &str)]) -> Result<Vec<PathBuf>> {
    let variable = |name: &str| Some(variables.iter().find(|(set, _)| *set == name)?.1.to_owned());
    sockets(kind, &Host { home, user: 501, variable: &variable })
}

fn home_with_contexts() -> tempfile::TempDir {
    let home = tempfile::tempdir().unwrap();
    for (name, address) in [("colima", "unix:///c.sock"), ("far", "ssh://me:hunter2@far.invalid")] {
        let folder = home.path().join(".docker/contexts/meta").join(digest(name.as_bytes()));
        fs::create_dir_all(&folder).unwrap();
        let meta = serde_json::json!({"Name": name, "Endpoints": {"docker": {"Host": address}}});
        fs::write(folder.join("meta.json"), meta.to_string()).unwrap();
    }
    let config = "\u{feff}{\r\n\"currentContext\": \"colima\"}\r\n";
    fs::write(home.path().join(".docker/config.json"), config).unwrap();
    home
}

#[test]
fn the_variable_beats_the_context_which_beats_the_usual_places() {
    let home = home_with_contexts();
    let docker = |variables| found(Docker, home.path(), variables).unwrap();
    let both = [("DOCKER_HOST", "unix:///d.sock"), ("DOCKER_CONTEXT", "far")];
    assert_eq!(docker(&both), [Path::new("/d.sock")]);
    assert_eq!(docker(&[("DOCKER_HOST", " ")]), [Path::new("/c.sock")]);
    let default_sockets = docker(&[("DOCKER_CONTEXT", "default")]);
    assert_eq!(
        default_sockets[..2],
        ["/var/run/docker.sock", "/run/user/501/docker.sock"].map(Path::new)
    );
    assert!(default_sockets.contains(&home.path().join(".colima/default/docker.sock")));
    assert_eq!(docker(&[("DOCKER_CONFIG", "/nowhere")]), default_sockets);
}

#[test]
fn podman_has_a_variable_and_a_rootless_socket_of_its_own() {
    let podman = |variables| found(Podman, Path::new("/h"), variables).unwrap();
    assert_eq!(podman(&[("CONTAINER_HOST", "unix:/p.sock")]), [Path::new("/p.sock")]);
    let rootless = podman(&[("DOCKER_HOST", "unix:///d.sock"), ("XDG_RUNTIME_DIR", "/r")]);
    assert_eq!(rootless[0], Path::new("/r/podman/podman.sock"));
}

#[test]
fn an_engine_elsewhere_is_refused_and_no_other_stands_in() {
    let home = home_with_contexts();
    for (kind, name, value, says) in [
        (Docker, "DOCKER_HOST", "tcp://far.invalid:2376", "cannot see the workspace"),
        (Docker, "DOCKER_HOST", "tcp://localhost:2375", "cannot see the workspace"),
        (Docker, "DOCKER_HOST", "unix://relative.sock", "no socket of this machine"),
        (Docker, "DOCKER_CONTEXT", "far", "context `far` names ssh://far.invalid,"),
        (Docker, "DOCKER_CONTEXT", "gone", "context `gone` does not exist"),
        (Podman, "CONTAINER_HOST", "ssh://far.invalid/p.sock", "cannot see the workspace"),
    ] {
        let error = found(kind, home.path(), &[(name, value)]).unwrap_err();
        assert!(error.what.contains(says) && error.fix.is_some(), "{value}: {error}");
    }
}

#[tokio::test]
async fn podman_is_asked_once_for_each_socket_and_docker_always() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let scratch = tempfile::tempdir().unwrap();
    let (socket, cache) = (scratch.path().join("socket"), scratch.path().join("cache"));
    // Each answer names a kernel one newer.
    let serve = |first: u32| {
        _ = fs::remove_file(&socket);
        let listener = tokio::net::UnixListener::bind(&socket).unwrap();
        tokio::spawn(async move {
            for kernel in first.. {
                let mut client = listener.accept().await.unwrap().0;
                _ = client.read(&mut [0; 1024]).await;
                let answer = format!("HTTP/1.0 200 OK\r\n\r\n{{\"KernelVersion\":\"{kernel}\"}}");
                _ = client.write_all(answer.as_bytes()).await;
            }
        });
    };
    serve(1);
    let path = socket.to_str().unwrap();
    let client =
        bollard::Docker::connect_with_unix(path, 60, bollard::API_DEFAULT_VERSION).unwrap();
    let engine = |kind| super::Engine { client: client.clone(), kind, socket: socket.clone() };
    let kernel = async |kind| engine(kind).info(&cache).await.unwrap().kernel;
    assert_eq!([kernel(Podman).await, kernel(Podman).await], ["1", "1"]);
    assert_eq!([kernel(Docker).await, kernel(Docker).await], ["2", "3"]);
    fs::write(engine(Podman).info_file(&cache), "[[1,").unwrap();
    assert_eq!([kernel(Podman).await, kernel(Podman).await], ["4", "4"]);
    serve(10);
    assert_eq!(kernel(Podman).await, "10");
}
