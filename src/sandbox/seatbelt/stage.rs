//! Seatbelt has no mounts and no network namespace, so each file and port that a plan generates
//! needs a real place on the host. The stage is the folder for those files.

use std::ffi::OsStr;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use super::profile::profile;
use crate::base::box_layout::BOX_HOME;
use crate::base::config::is_reserved_port;
use crate::base::error::{Context, Result};
use crate::base::host::files::create_private_directory;
use crate::guest::messages::Setup;
use crate::sandbox::relocation::Relocation;
use crate::sandbox::{GUEST, Mount, Plan};

/// The one part of a stage that the box can write.
pub(super) const TEMPORARY: &str = "tmp";
const OWN: [&str; 3] = [BOX_HOME, "/run/boxgate", "/etc"];

pub struct Stage {
    pub profile: PathBuf,
    pub guest: PathBuf,
    pub setup: Setup,
    pub relocation: Relocation,
}

impl Stage {
    /// `folder` is the box's own, and is removed with it.
    pub fn build(plan: &Plan, folder: &Path) -> Result<Self> {
        let stage = folder.join("stage");
        create_private_directory(&stage.join(TEMPORARY))?;
        let (mut relocation, mut setup) = (Relocation::default(), plan.setup.clone());
        let ports = move_ports(&mut setup, &mut relocation).context("cannot find free ports")?;
        let temporary = stage.join(TEMPORARY);
        let below =
            |root: &Path, target: &Path| root.join(target.strip_prefix("/").unwrap_or(target));
        // Cargo writes in its home, and the real one holds the user's token.
        let cargo = plan.variables.get(OsStr::new("CARGO_HOME")).map(Path::new);

        let mut generated = Vec::new();
        for (target, mount) in plan.mounts() {
            let is_own = OWN.iter().any(|own| target.starts_with(own));
            let is_in_cargo_home = cargo.is_some_and(|cargo| target.starts_with(cargo));
            let place = below(if is_in_cargo_home { &temporary } else { &stage }, target);
            match mount {
                Mount::Writable(_) if is_in_cargo_home => generated.push((target, place, mount)),
                Mount::ReadOnly(source) | Mount::Writable(source) if source != target => {
                    relocation.add(target, source)
                }
                Mount::Temporary if is_own => {
                    let place = below(&temporary, target);
                    create_private_directory(&place)?;
                    relocation.add(target, place);
                }
                Mount::Temporary if is_in_cargo_home => {
                    setup.environment.push(("CARGO_HOME".into(), place.into()))
                }
                Mount::File(_) => generated.push((target, place, mount)),
                Mount::Directory | Mount::Link(_) if is_own || is_in_cargo_home => {
                    generated.push((target, place, mount))
                }
                _ => {}
            }
        }
        for (target, place, _) in &generated {
            relocation.add(target, place);
        }
        let guest = below(&stage, Path::new(GUEST));
        relocation.add(GUEST, &guest);
        write(&guest, crate::guest::EXECUTABLE).context("cannot write the guest")?;
        for (target, place, mount) in generated {
            let made = match mount {
                Mount::File(contents) => write(&place, &relocation.of_bytes(contents)),
                Mount::Link(to) | Mount::Writable(to) => {
                    fs::create_dir_all(place.with_file_name(""))
                        .and_then(|()| symlink(relocation.of(to), &place))
                }
                _ => fs::create_dir_all(&place),
            };
            made.with_context(|| format!("cannot stand in for {}", target.display()))?;
        }

        // Beside the stage, where the box cannot read which files are hidden from it.
        let file = folder.join("profile.sb");
        fs::write(&file, profile(plan, &stage, &ports)?).context("cannot write the profile")?;
        let mut setup = relocated(setup, &relocation);
        setup.environment.push(("TMPDIR".into(), temporary.into()));
        Ok(Self { profile: file, guest, setup, relocation })
    }
}

/// The box shares the host's loopback. Each of boxgate's own ports is therefore moved to a free
/// one, and a port of the host needs no forwarding. Returns all ports that the box may connect to.
fn move_ports(setup: &mut Setup, relocation: &mut Relocation) -> std::io::Result<Vec<u16>> {
    let (own_ports, mut open): (Vec<_>, Vec<_>) =
        std::mem::take(&mut setup.ports).into_iter().partition(|port| is_reserved_port(*port));
    setup.stand_in_ports.clear();
    // Keep every listener open until the end, so that no port is handed out twice.
    let free = own_ports.iter().map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    for (port, free) in own_ports.iter().zip(&free.collect::<Result<Vec<_>, _>>()?) {
        let address = free.local_addr()?;
        relocation.add(format!("127.0.0.1:{port}"), address.to_string());
        setup.stand_in_ports.push((address, *port));
        open.push(address.port());
    }
    Ok(open)
}

fn relocated(mut setup: Setup, relocation: &Relocation) -> Setup {
    let texts = (setup.environment.iter_mut().map(|(_, value)| value))
        .chain(setup.links.iter_mut().flat_map(|(path, target)| [path, target]))
        .chain(setup.settings_links.iter_mut().flat_map(|(path, target)| [path, target]))
        .chain(setup.caches.iter_mut().flat_map(|cache| [&mut cache.seed, &mut cache.directory]))
        .chain(setup.files.iter_mut().map(|(path, _)| path))
        .chain(setup.agent.iter_mut().flatten())
        .chain([&mut setup.directory]);
    for text in texts {
        *text = relocation.of(&*text);
    }
    Setup { identities: Vec::new(), trees: Vec::new(), ..setup }
}

fn write(path: &Path, contents: &[u8]) -> std::io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    let mut file = fs::File::options().write(true).create_new(true).mode(0o700).open(path)?;
    std::io::Write::write_all(&mut file, contents)
}
