use std::path::Path;

use super::hatch::Hatch;
use super::mounts::{self, Bind, Mounts};
use super::spec::{Spelling, spelling};
use super::{Pinning, Reach, boundary};
use crate::base::config::Boundary;
use crate::guest::contained::HATCH_SOCKET;
use crate::guest::descriptors;
use crate::sandbox::engine::{Kind, Traits};
use crate::sandbox::{Mount, Plan};

#[test]
fn no_files_name_becomes_an_option_of_podmans() {
    let spelled = |kind, name: &str| {
        spelling(kind, Path::new(name), &Bind { source: "/s".into(), writable: false })
    };
    assert!(matches!(spelled(Kind::Podman, "/a:rw"), Ok(Spelling::Mount(_))));
    assert!(
        matches!(spelled(Kind::Podman, "/a,rw"), Ok(Spelling::Bind(bind)) if bind == "/s:/a,rw:ro")
    );
    assert!(spelled(Kind::Podman, "/a,b:rw").is_err());
    assert!(matches!(spelled(Kind::Docker, "/a,b:rw"), Ok(Spelling::Mount(_))));
}

#[test]
fn a_link_gets_a_tmpfs_that_hides_nothing_of_the_image() {
    let (folder, mut plan) = (tempfile::tempdir().unwrap(), Plan::default());
    plan.add("/home/me/link", Mount::Link("project".into()));
    plan.add("/usr/local/bin/agent", Mount::Link("/opt/agent".into()));
    let mounts = mounts::of(&mut plan, b"", Pinning::Buried, folder.path()).unwrap();
    assert_eq!(Vec::from_iter(&mounts.temporary), [Path::new("/home/me")]);
    assert_eq!(mounts.orders.setup.links, [("/home/me/link".into(), "project".into())]);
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
            &Traits { kernel, usual_runtime, is_rootless, ..Traits::default() },
            "6.8",
            is_root,
        )
    };
    assert_eq!(reach("6.8", "runc", false, true), Reach::Namespaces);
    assert_eq!(reach("6.8", "crun", true, false), Reach::Namespaces);
    assert_eq!(reach("6.8", "runc", false, false), Reach::Hatch);
    assert_eq!(reach("6.1", "runc", true, true), Reach::Engine);
    assert_eq!(reach("6.8", "runsc", false, true), Reach::Engine);
    assert_eq!(reach("6.8", "io.containerd.kata.v2", false, true), Reach::Engine);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_hatch_admits_only_who_shows_the_token_and_then_closes() {
    use std::io::Read;
    use std::os::unix::net::UnixStream;

    let scratch = tempfile::tempdir().unwrap();
    let file = tempfile::tempfile().unwrap();
    let open = |name| {
        let hatch = Hatch::open(scratch.path().join(name), &mut Mounts::default()).unwrap();
        (hatch, scratch.path().join(name).join(HATCH_SOCKET))
    };
    let knock = |socket: &Path, token: u8, namespaces: usize| {
        let visitor = UnixStream::connect(socket).unwrap();
        descriptors::send(&visitor, &[token; 16], &vec![&file; namespaces]).unwrap();
        visitor
    };
    let (hatch, socket) = open("first");
    let _strangers = (UnixStream::connect(&socket), knock(&socket, 2, 3), knock(&socket, 1, 0));
    assert!(hatch.admit([1; 16]).is_none() && !socket.exists());

    let (hatch, socket) = open("second");
    let (mut stranger, mut guest) = (knock(&socket, 2, 3), knock(&socket, 1, 3));
    let admitted = hatch.admit([1; 16]).unwrap();
    rustix::io::write(&admitted.socket, b"!").unwrap();
    assert_eq!([stranger.read(&mut [0]).unwrap(), guest.read(&mut [0]).unwrap()], [0, 1]);
}
