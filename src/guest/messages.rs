//! What host and guest say to each other. Paths are `OsString`s, because not all are UTF-8.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

/// An empty directory in the box, where the guest creates decoys before it mounts them.
pub const DECOY_STAGING: &str = "/run/boxgate/decoys";

/// Where the guest answers DNS queries.
pub const RESOLVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53);
/// From here on, an address of the box's loopback stands for a destination outside.
pub const FIRST_ROUTE: Ipv4Addr = Ipv4Addr::new(127, 128, 0, 1);
/// The limit for the answer to `Request::Servers`.
pub const MAX_SERVERS: usize = 16;

/// Where a box gets the folder of a guarded login. It lies in `/`, because Landlock can hide a folder
/// only by allowing all that lies beside it and its parents.
pub const GUARDED_FOLDER: &str = "/.login";

/// `guest bridge ADDRESS FIRST_LINE` joins its stdio to a port of the box's loopback.
pub const BRIDGE: &str = "bridge";
/// `guest git-ssh ADDRESS ARGUMENT...` stands in for ssh. It sends an [`SshRequest`] as one line of
/// JSON and then its stdin, and gets [`SshFrame`]s back.
pub const GIT_SSH: &str = "git-ssh";
/// `guest cover USER_NAMESPACE MOUNT_NAMESPACE` adds covers to a running box.
pub const COVER: &str = "cover";
/// `guest trial` does nothing and succeeds, which shows that a box can start.
pub const TRIAL: &str = "trial";
/// `guest LINK view-is-bound` says that bubblewrap has already bound the filtered view. The socket
/// to the view's server then arrives first on the link.
pub const VIEW_IS_BOUND: &str = "view-is-bound";

#[derive(Debug, Serialize, Deserialize)]
pub struct SshRequest {
    pub arguments: Vec<String>,
    pub wants_version_2: bool,
}

/// A frame is one of these bytes and a big-endian `u32`: the length of the output that follows, or
/// the exit status.
pub struct SshFrame;

impl SshFrame {
    pub const STDOUT: u8 = 1;
    pub const STDERR: u8 = 2;
    pub const EXIT: u8 = 3;
}

/// `guest MODE PORT...` relays connections to a project's services.
pub struct RelayMode;

impl RelayMode {
    /// Relays from the sockets in `RELAY_SOCKETS` to these ports of the loopback.
    pub const INSIDE: &str = "inside";
    /// Relays from these ports to the sockets.
    pub const OUTSIDE: &str = "outside";
    /// Exits with 0 if this port of the loopback accepts a connection.
    pub const REACH: &str = "reach";
}

/// Where the two relay containers mount the volume that holds their sockets.
pub const RELAY_SOCKETS: &str = "/doors";

/// The host's first message. The guest acts on it before any untrusted code runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    pub identities: Vec<Identity>,
    pub trees: Vec<Covers>,
    /// Where to mount the filtered view. Its root holds a directory for each, named by index.
    pub filtered: Vec<OsString>,
    pub caches: Vec<Cache>,
    /// Whether the guest mounts the caches. If not, the back end has done what it can.
    pub mounts_caches: bool,
    /// Symbolic links to make in the box's own home: where, and to what.
    pub links: Vec<(OsString, OsString)>,
    /// Links to the user's settings. A file of the box's own in such a place is moved aside.
    pub settings_links: Vec<(OsString, OsString)>,
    /// Loopback ports whose connections go to the host.
    pub ports: Vec<u16>,
    /// The one of `ports` to which connections that would leave the box are redirected. Under
    /// bubblewrap the guest hands its listener to the host, so that its traffic bypasses the link.
    pub proxy_port: Option<u16>,
    /// The host names without a dot that resolve.
    pub short_names: Vec<String>,
    /// Other addresses to listen on, and the port that each stands for.
    pub stand_in_ports: Vec<(std::net::SocketAddr, u16)>,
    /// An rlimit on processes, for hosts where no cgroup can limit them.
    pub max_processes: Option<u64>,
    pub environment: Vec<(OsString, OsString)>,
    pub directory: OsString,
    /// The agent gets the box's stdin and stdout, and the box ends when the agent exits.
    pub agent: Option<Vec<OsString>>,
    pub guard: Option<Guard>,
    /// Files to write, which the box may then change.
    pub files: Vec<(OsString, Vec<u8>)>,
}

/// For an agent that holds its own login, out of reach of all that it starts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Guard {
    /// Tells the agent, and no other process, where the login's folder is.
    pub folder_variable: String,
    /// More variables that only the agent gets.
    pub variables: Vec<(String, String)>,
    /// The names of the programs that are the agent too, when its first process starts them.
    pub programs: Vec<String>,
    /// The agent's working directory.
    pub directory: OsString,
}

/// The file or directory that the host meant to mount at `path`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    pub path: OsString,
    pub device: u64,
    pub inode: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SetupOutcome {
    /// The listener of `proxy_port` and the resolver's socket are sent next. The host binds the
    /// latter and answers with one byte. Then comes another outcome.
    ListenerFollows,
    Ready,
    /// This system lets only bubblewrap itself mount.
    MayNotMount,
    Failed(SetupError),
}

/// Why the guest gave up. The texts come from the box, so the host escapes them before showing them.
#[derive(Debug, Serialize, Deserialize)]
pub enum SetupError {
    /// Holds the path whose cover another letter case would bypass.
    IgnoresCase(String),
    AgentNotStarted(String),
    Other(String),
}

impl From<io::Error> for SetupError {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::IgnoresCase(path) => write!(
                f,
                "{path} is on a file system that ignores letter case, where a mount covers only one spelling"
            ),
            Self::AgentNotStarted(why) | Self::Other(why) => f.write_str(why),
        }
    }
}

/// What to mount over one tree of the host. Paths are relative to `root`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Covers {
    pub root: OsString,
    /// Directories that cannot be renamed or removed, deepest first.
    pub pinned_directories: Vec<OsString>,
    pub pinned_links: Vec<OsString>,
    /// Parents first.
    pub covers: Vec<(OsString, Cover)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Cover {
    ReadOnly,
    /// Undoes a parent's `ReadOnly`.
    Writable,
    File(Decoy),
    /// A read-only directory that holds only these entries.
    Directory(Vec<(OsString, Decoy)>),
    /// Like `Directory`, but writable. The writes are lost when the box ends.
    Scratch(Vec<(OsString, Decoy)>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Decoy {
    File { contents: Vec<u8>, executable: bool },
    Link(OsString),
    Directory,
}

impl Decoy {
    /// Creates the decoy and its parents, in a folder that no box can write.
    pub fn create(&self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        match self {
            Self::Link(target) => symlink(target, path),
            Self::Directory => fs::create_dir_all(path),
            Self::File { contents, executable } => {
                io::Write::write_all(&mut fs::File::create_new(path)?, contents)?;
                let mode = if *executable { 0o755 } else { 0o644 };
                fs::set_permissions(path, fs::Permissions::from_mode(mode))
            }
        }
    }
}

/// A writable cache that starts out like the host's, and has the same path.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cache {
    pub path: OsString,
    /// The box's own folder for this cache. Its `merged` has the same contents as `path`.
    pub directory: OsString,
    /// If set, the box gets only these folders of the host's cache.
    pub only: Option<Vec<OsString>>,
    pub without_overlay: WithoutOverlay,
    /// Where the host's cache is while it is being copied.
    pub seed: OsString,
}

/// What a cache is where no overlay can be mounted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WithoutOverlay {
    #[default]
    Empty,
    Copy,
    ReadOnly,
}

/// FUSE does not notify watchers in the box of changes on the host. The guest therefore repeats
/// each change as a system call, which the view accepts without acting on it, and the kernel then
/// raises the inotify event. Each is one JSON line, answered by one byte.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReplayedEvent {
    pub event: FsEvent,
    pub path: OsString,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FsEvent {
    Touch,
    /// Only makes the kernel drop its pages of the file.
    Reopen,
    MakeFile,
    MakeDirectory,
    MakeLink,
    RemoveFile,
    RemoveDirectory,
}

/// Opens a stream from the host.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The stream then carries the command's stdin one way and `RunFrame`s the other.
    Run(RunSpec),
    /// Acts on the run with this number.
    Control(u64, Control),
    /// Answered by a `FileOutcome`, then the contents.
    ReadFile(OsString),
    /// Followed by the contents as one frame, and answered by a `FileOutcome`.
    WriteFile(OsString),
    /// Answered by one byte if this port of the box's loopback accepts, then by the connection.
    Connect(u16),
    /// Answered by the `Call` that this address stands for, if there is one.
    Route(Ipv4Addr),
    /// Answered by a list of `Server`s.
    Servers,
    /// Only in a container.
    Open(Channel),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Control {
    Signal(i32),
    Resize(WindowSize),
}

/// A stream that only a container's guest offers.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Channel {
    AgentInput,
    AgentOutput,
    /// Answered by an `Exit` when the agent exits.
    AgentExit,
    /// Answered by how often the memory limit and the process limit were hit.
    LimitHits,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RunSpec {
    pub run: u64,
    pub argv: Vec<OsString>,
    pub directory: Option<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub streams: Streams,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Streams {
    /// stderr joins stdout, in the order written.
    #[default]
    Combined,
    Separate,
    Terminal(WindowSize),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// The first byte of each frame that a run sends back.
pub struct RunFrame;

impl RunFrame {
    pub const STDOUT: u8 = 1;
    pub const STDERR: u8 = 2;
    /// Followed by an `Exit` as JSON. Output that is still in the pipes may come after it.
    pub const ENDED: u8 = 3;
    pub const MAX_BYTES: usize = 64 * 1024;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Exited(i32),
    Signalled(i32),
    NotStarted { missing: bool, why: String },
}

impl Exit {
    /// The status as a shell would give it.
    pub fn status(&self) -> i32 {
        match self {
            Self::Exited(code) => *code,
            Self::Signalled(signal) => signal.saturating_add(128),
            Self::NotStarted { missing: true, .. } => 127,
            Self::NotStarted { missing: false, .. } => 126,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FileOutcome {
    Done,
    Missing,
    Failed(String),
}

/// Opens a stream from the guest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Call {
    /// The stream carries a TCP connection to one of the setup's ports.
    Port(u16),
    /// The stream carries a TCP connection that was meant for this host and port.
    Remote { host: String, port: u16 },
    /// Nothing in the box listens on this port. Answered by one byte if the host's may stand in.
    IsHostsPort(u16),
    /// A program has begun to listen on some socket.
    HasListened,
    /// Connections cannot be redirected on this system, for this reason.
    OnlyProxy(String),
}

/// A program that listens on the box's `localhost`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub port: u16,
    pub program: String,
}
