//! Translates a plan into bubblewrap's arguments, and explains bubblewrap's failures.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::plan::refuse_pinned_links;
use super::{Mount, Plan, apparmor};
use crate::base::error::{Context, Error, Result};
use crate::base::host::files::{create_private_directory, memory_file};
use crate::base::host::process::{self, Lifetime, Options};
use crate::base::host::{Programs, cached_folder};
use crate::base::text;
use crate::guest;
use crate::guest::messages::{Cache, Cover, Covers, Decoy, TRIAL, VIEW_IS_BOUND};

pub const GUEST: &str = "/run/boxgate/guest";
/// bubblewrap's own limit.
const MAX_ARGUMENTS: usize = 9000;
/// The limit on what we read from `--info-fd`, where bubblewrap writes a few lines.
const MAX_INFO_BYTES: u64 = 4096;

/// Who mounts the covers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CoverMounter {
    /// Preferred: it takes linear time, mounts by descriptor, and can cover links too.
    Guest,
    /// For systems that give no program but bubblewrap rights in a user namespace.
    Bubblewrap,
}

#[derive(Default)]
pub struct Invocation {
    pub arguments: Vec<OsString>,
    /// The child must inherit these.
    pub descriptors: Vec<OwnedFd>,
}

pub fn program(programs: &Programs) -> Result<PathBuf> {
    programs.find("bwrap").ok_or_else(|| {
        Error::new(format!("cannot find bubblewrap (`bwrap`) in {}", programs.searched()))
            .fix("install the package `bubblewrap`")
    })
}

/// Plans to mount the guest from a copy in `cache`. That saves each start from copying it twice, once
/// to bubblewrap and once into the box. Where `cache` allows no programs, the plan stays as it is.
pub fn mount_cached_guest(plan: &mut Plan, cache: &Path) -> Result<()> {
    let (all, name) = (cache.join("guest"), "guest");
    create_private_directory(&all)?;
    let fill = |draft: &Path| {
        let mut file =
            File::options().write(true).create_new(true).mode(0o700).open(draft.join(name))?;
        file.write_all(guest::EXECUTABLE)?;
        file.sync_all()
    };
    let folder = all.join(guest::DIGEST);
    let lock = cached_folder::lock(&folder, fill)
        .with_context(|| format!("cannot write to {}", text::path(&all)))?;
    if rustix::fs::access(folder.join(name), rustix::fs::Access::EXEC_OK).is_ok() {
        plan.add(GUEST, Mount::ReadOnly(folder.join(name)));
        plan.locks.push(lock);
    }
    Ok(())
}

/// `view` is where the host has mounted the filtered view, if bubblewrap is to bind it into the box.
/// `info` is the pipe for `guest_pid`.
pub fn invocation(
    plan: &Plan,
    mounter: CoverMounter,
    [link, info]: [OwnedFd; 2],
    view: Option<&Path>,
) -> Result<Invocation> {
    let mut call = Invocation::default();
    // `--unshare-all` only tries for a user namespace. Without one, root would stay root.
    call.add(["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"]);
    call.add(["--as-pid-1", "--hostname", "boxgate"]);
    call.add(["--uid", &plan.user.0.to_string(), "--gid", &plan.user.1.to_string()]);
    // The guest drops its capabilities before anything else runs. The drop is explicit because
    // bubblewrap keeps them when root starts it.
    call.add([if mounter == CoverMounter::Guest { "--cap-add" } else { "--cap-drop" }, "ALL"]);
    let filter = call.data(&seccomp_filter()?)?;
    call.add(["--seccomp", &filter, "--proc", "/proc", "--dev", "/dev"]);
    if rustix::process::geteuid().is_root() {
        // The host's root may write these without any capability, whatever its id in the box.
        call.add(["--ro-bind", "/proc/sys", "/proc/sys"]);
        call.add(["--ro-bind-try", "/proc/sysrq-trigger", "/proc/sysrq-trigger"]);
    }
    if !plan.shows(Path::new(GUEST)) {
        call.file(Path::new(GUEST), guest::EXECUTABLE, "--file", true)?;
    }

    let covers =
        if mounter == CoverMounter::Bubblewrap { plan.setup.trees.as_slice() } else { &[] };
    let filtered = &plan.setup.filtered;
    // bubblewrap takes the source of a cover from the host, and would bind real files over the view.
    if covers.iter().any(|tree| filtered.iter().any(|root| Path::new(&tree.root).starts_with(root)))
    {
        return Err(Error::new("bubblewrap cannot mount a cover inside the filtered view"));
    }
    // A file written beside the project would vanish with the box, so such writes must fail. Where
    // the project lies in a tmpfs such as `/tmp`, its parent folder therefore gets a read-only one.
    let trees = plan.mounts().filter(|(_, mount)| matches!(mount, Mount::Tree { writable: true }));
    let mut beside: Vec<_> = trees.filter_map(|(root, _)| root.parent()).collect();
    beside.retain(|parent| {
        let above = plan.mounts().filter(|(target, _)| parent.starts_with(target));
        let above = above.filter(|(_, mount)| !matches!(mount, Mount::Directory));
        matches!(above.last(), Some((target, Mount::Temporary)) if target != *parent)
    });
    // A folder must be mounted before those inside it.
    beside.sort();
    beside.dedup();
    let mut unmounted = beside.clone();
    for (target, mount) in plan.mounts() {
        for parent in unmounted.extract_if(.., |parent| target.starts_with(parent)) {
            call.at("--tmpfs", &[parent]);
        }
        if matches!(mount, Mount::Tree { .. }) && !filtered.is_empty() {
            // The view itself serves a tree inside another, and knows whether it is read-only.
            let Some(index) = filtered.iter().position(|root| root == target) else { continue };
            match view {
                Some(view) => call.at("--bind", &[&view.join(index.to_string()), target]),
                None => call.at("--dir", &[target]),
            }
            continue;
        }
        if mounter == CoverMounter::Guest && call.below_overlay(plan, target) {
            continue;
        }
        call.mount(target, mount, plan.source_of(target))?;
        if let Some(tree) = covers.iter().find(|tree| {
            tree.root == target.as_os_str() && matches!(mount, Mount::Tree { writable: true })
        }) {
            call.pin(tree)?;
        }
    }
    for tree in covers {
        for (path, cover) in &tree.covers {
            call.cover(&Path::new(&tree.root).join(path), cover)?;
        }
    }
    for parent in beside {
        call.at("--remount-ro", &[parent]);
    }
    let (link, info) = (call.inherit(link), call.inherit(info));
    call.add(["--info-fd", &info, "--remount-ro", "/", "--chdir", "/", "--", GUEST, &link]);
    call.add(view.and(Some(VIEW_IS_BOUND)));

    if call.arguments.len() > MAX_ARGUMENTS {
        let what = "the project has more hidden and protected files than bubblewrap can cover";
        return Err(Error::new(what).fix("hide their directories as a whole in .boxgateignore, or reveal those that are harmless"));
    }
    Ok(call)
}

/// The host's id for the process that becomes the guest. bubblewrap tells it before it binds
/// anything. `None` if bubblewrap ends first.
pub async fn guest_pid(info: pipe::Receiver) -> Option<u32> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Info {
        child_pid: u32,
    }

    // A wrapper around bubblewrap may keep the pipe open, so this does not wait for its end.
    let (mut info, mut written) = (info.take(MAX_INFO_BYTES), Vec::new());
    while info.read_buf(&mut written).await.ok()? > 0 {
        if let Ok(Info { child_pid }) = serde_json::from_slice(&written) {
            return Some(child_pid);
        }
    }
    None
}

/// Checks that bubblewrap can make a box's namespaces, by running the guest in them. This binds
/// nothing of the host. bubblewrap remounts all below a bind, and would hang and fail at an automount
/// whose server is away, which no box needs.
pub async fn try_out(program: &Path) -> Result<()> {
    let mut call = Invocation::default();
    call.add(["--unshare-all", "--unshare-user", "--proc", "/proc", "--dev", "/dev"]);
    call.file(Path::new(GUEST), guest::EXECUTABLE, "--file", true)?;
    call.add(["--", GUEST, TRIAL]);
    let descriptors = &call.descriptors;
    let options = Options { lifetime: Lifetime::Detached, descriptors, ..Options::default() };
    let mut trial = process::command(program, options);
    trial.args(&call.arguments);
    let output =
        trial.output().await.with_context(|| format!("cannot run {}", program.display()))?;
    let stderr = text::one_line(String::from_utf8_lossy(&output.stderr).trim());
    if output.status.success() { Ok(()) } else { Err(Fault::of(&stderr).to_error(&stderr)) }
}

#[cfg(not(target_os = "linux"))]
fn seccomp_filter() -> Result<Vec<u8>> {
    Err(Error::new("bubblewrap needs Linux").fix("use --backend auto"))
}

#[cfg(target_os = "linux")]
fn seccomp_filter() -> Result<Vec<u8>> {
    let program = guest::seccomp::program().context("cannot compile the seccomp filter")?;
    let bytes = |step: &seccompiler::sock_filter| {
        [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat()
    };
    Ok(program.iter().flat_map(bytes).collect())
}

impl Invocation {
    fn add(&mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
    }

    fn at(&mut self, option: &str, paths: &[&Path]) {
        self.add([option]);
        self.add(paths);
    }

    fn inherit(&mut self, descriptor: OwnedFd) -> String {
        let number = descriptor.as_raw_fd().to_string();
        self.descriptors.push(descriptor);
        number
    }

    fn data(&mut self, contents: &[u8]) -> Result<String> {
        Ok(self.inherit(memory_file(contents).context("cannot hand a file to bubblewrap")?.into()))
    }

    fn file(&mut self, at: &Path, contents: &[u8], option: &str, executable: bool) -> Result<()> {
        let data = self.data(contents)?;
        self.add(["--perms", if executable { "0755" } else { "0644" }, option, &data]);
        self.add([at]);
        Ok(())
    }

    fn mount(&mut self, target: &Path, mount: &Mount, tree: &Path) -> Result<()> {
        match mount {
            Mount::ReadOnly(source) => self.at("--ro-bind", &[source, target]),
            Mount::Writable(source) => self.at("--bind", &[source, target]),
            Mount::Tree { writable } => {
                self.at(if *writable { "--bind" } else { "--ro-bind" }, &[tree, target])
            }
            Mount::Temporary => self.at("--tmpfs", &[target]),
            Mount::Directory => self.at("--dir", &[target]),
            Mount::Link(to) => self.at("--symlink", &[to, target]),
            Mount::File(contents) => self.file(target, contents, "--file", false)?,
            Mount::Replacement(contents) => self.file(target, contents, "--ro-bind-data", false)?,
            Mount::Script(text) => self.file(target, text.as_bytes(), "--file", true)?,
        }
        Ok(())
    }

    /// A plan has each cache as it is without an overlay. The guest needs the host's cache in that
    /// place instead, as the overlay's lower layer. Returns false if `target` is no part of a cache.
    fn below_overlay(&mut self, plan: &Plan, target: &Path) -> bool {
        let is_its = |cache: &&Cache| target.starts_with(&cache.path) || cache.seed == target;
        let Some(cache) = plan.setup.caches.iter().rfind(is_its) else { return false };
        if cache.path == target && target.is_dir() {
            self.at("--ro-bind", &[target, target]);
        } else if cache.path == target || cache.seed == target {
            self.at("--dir", &[target]);
        }
        true
    }

    /// Pins as the guest does: the pins are hidden under a second mount of the tree.
    fn pin(&mut self, tree: &Covers) -> Result<()> {
        let root = Path::new(&tree.root);
        refuse_pinned_links(tree, "on this system")?;
        for directory in &tree.pinned_directories {
            self.at("--tmpfs", &[&root.join(directory)]);
        }
        self.at("--bind", &[root, root]);
        Ok(())
    }

    fn cover(&mut self, path: &Path, cover: &Cover) -> Result<()> {
        match cover {
            Cover::ReadOnly => self.at("--ro-bind", &[path, path]),
            Cover::Writable => self.at("--bind", &[path, path]),
            Cover::File(decoy) => self.decoy(path, decoy, "--ro-bind-data")?,
            Cover::Directory(entries) | Cover::Scratch(entries) => {
                self.at("--tmpfs", &[path]);
                for (name, decoy) in entries {
                    self.decoy(&path.join(name), decoy, "--file")?;
                }
                if matches!(cover, Cover::Directory(_)) {
                    self.at("--remount-ro", &[path]);
                }
            }
        }
        Ok(())
    }

    fn decoy(&mut self, path: &Path, decoy: &Decoy, option: &str) -> Result<()> {
        match decoy {
            Decoy::File { contents, executable } => {
                return self.file(path, contents, option, *executable);
            }
            Decoy::Link(to) => self.at("--symlink", &[to.as_ref(), path]),
            Decoy::Directory => self.at("--dir", &[path]),
        }
        Ok(())
    }
}

/// Why bubblewrap gave up. Its exit status is always 1, so only its stderr tells.
pub enum Fault {
    /// A setuid bubblewrap refuses to give capabilities.
    NoCapabilities,
    AppArmor,
    NoUserNamespaces,
    TooOld,
    Other,
}

impl Fault {
    pub fn of(stderr: &str) -> Self {
        let signs = [
            ("--cap-add", Self::NoCapabilities),
            ("RTM_NEWADDR", Self::AppArmor),
            ("uid map: Permission denied", Self::AppArmor),
            ("No permissions to create", Self::NoUserNamespaces),
            ("Creating new namespace failed", Self::NoUserNamespaces),
            ("max_user_namespaces", Self::NoUserNamespaces),
            ("Unknown option", Self::TooOld),
        ];
        signs.into_iter().find(|(sign, _)| stderr.contains(sign)).map_or(Self::Other, |it| it.1)
    }

    pub fn to_error(&self, stderr: &str) -> Error {
        match self {
            Self::AppArmor => Error::new("this system blocks unprivileged user namespaces (AppArmor)")
                .fix(apparmor::REMEDY),
            Self::NoUserNamespaces => Error::new("this system does not let you make user namespaces")
                .fix("raise the sysctl user.max_user_namespaces, set kernel.unprivileged_userns_clone=1, or let the surrounding container make them"),
            Self::TooOld => Error::new(format!("bubblewrap is too old: {stderr}"))
                .fix("install bubblewrap 0.5 or later"),
            Self::NoCapabilities | Self::Other => Error::new(format!("bubblewrap failed: {stderr}"))
                .fix("check that `bwrap --unshare-all --ro-bind / / true` works"),
        }
    }
}
