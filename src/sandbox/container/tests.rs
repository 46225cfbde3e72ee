use std::path::Path;

use super::control_socket::ControlSocket;
use super::mounts::{self, Bind, Mounts};
use super::spec::{MountSyntax, mount_syntax};
use super::{Pinning, Reach, boundary};
use crate::base::config::Boundary;
use crate::guest::container_messages::CONTROL_SOCKET;
use crate::guest::descriptors;
use crate::sandbox::engine::{EngineInfo, Kind};
use crate::sandbox::{Mount, Plan};

#[test]
fn no_file_name_becomes_a_podman_option() {
    let syntax_of = |kind, name: &str| {
        mount_syntax(kind, Path::new(name), &Bind { source: "/s".into(), writable: false })
    };
    assert!(matches!(syntax_of(Kind::Podman, "/a:rw"), Ok(MountSyntax::Mount(_))));
    assert!(
        matches!(syntax_of(Kind::Podman, "/a,rw"), Ok(MountSyntax::Bind(bind)) if bind == "/s:/a,rw:ro")
    );
    assert!(syntax_of(Kind::Podman, "/a,b:rw").is_err());
    assert!(matches!(syntax_of(Kind::Docker, "/a,b:rw"), Ok(MountSyntax::Mount(_))));
}

#[test]
fn a_link_gets_a_tmpfs_that_hides_nothing_of_the_image() {
    let (folder, mut plan) = (tempfile::tempdir().unwrap(), Plan::default());
    plan.add("/home/me/link", Mount::Link("project".into()));
    plan.add("/usr/local/bin/agent", Mount::Link("/opt/agent".into()));
    let mounts = mounts::of(&mut plan, b"", Pinning::Hidden, folder.path()).unwrap();
    assert_eq!(Vec::from_iter(&mounts.temporary), [Path::new("/home/me")]);
    assert_eq!(mounts.request.setup.links, [("/home/me/link".into(), "project".into())]);
}

#[test]
fn only_a_virtual_machine_is_hardware_containment() {
    assert_eq!(boundary(Some("io.containerd.kata.v2")), Boundary::Hardware);
    assert_eq!([None, Some("runsc"), Some("crun")].map(boundary), [Boundary::Kernel; 3]);
}

#[test]
fn boxgate_enters_only_a_container_on_its_own_kernel() {
    let reach = |kernel: &str, runtime: &str, is_rootless, is_root| {
        let (kernel, usual_runtime) = (kernel.into(), runtime.into());
        Reach::of(
            &EngineInfo { kernel, usual_runtime, is_rootless, ..EngineInfo::default() },
            "6.8",
            is_root,
        )
    };
    assert_eq!(reach("6.8", "runc", false, true), Reach::Namespaces);
    assert_eq!(reach("6.8", "crun", true, false), Reach::Namespaces);
    assert_eq!(reach("6.8", "runc", false, false), Reach::ControlSocket);
    assert_eq!(reach("6.1", "runc", true, true), Reach::Engine);
    assert_eq!(reach("6.8", "runsc", false, true), Reach::Engine);
    assert_eq!(reach("6.8", "io.containerd.kata.v2", false, true), Reach::Engine);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_control_socket_accepts_only_the_right_token_and_then_closes() {
    use std::io::Read;
    use std::os::unix::net::UnixStream;

    let scratch = tempfile::tempdir().unwrap();
    let file = tempfile::tempfile().unwrap();
    let open = |name| {
        let control_socket =
            ControlSocket::open(scratch.path().join(name), &mut Mounts::default()).unwrap();
        (control_socket, scratch.path().join(name).join(CONTROL_SOCKET))
    };
    let connect = |socket: &Path, token: u8, namespaces: usize| {
        let connection = UnixStream::connect(socket).unwrap();
        descriptors::send(&connection, &[token; 16], &vec![&file; namespaces]).unwrap();
        connection
    };
    let (control_socket, socket) = open("first");
    let _strangers = (UnixStream::connect(&socket), connect(&socket, 2, 3), connect(&socket, 1, 0));
    assert!(control_socket.accept([1; 16]).is_none() && !socket.exists());

    let (control_socket, socket) = open("second");
    let (mut stranger, mut guest) = (connect(&socket, 2, 3), connect(&socket, 1, 3));
    let admitted = control_socket.accept([1; 16]).unwrap();
    rustix::io::write(&admitted.socket, b"!").unwrap();
    assert_eq!([stranger.read(&mut [0]).unwrap(), guest.read(&mut [0]).unwrap()], [0, 1]);
}
