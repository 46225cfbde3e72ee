//! Connects the user's browser to a login that runs in a box. URLs that the login opens go to the
//! host's browser, and the browser's callbacks to localhost are forwarded into the box.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use url::Url;

use crate::base::box_layout::BOX_HOME;
use crate::base::host::process::{self, Lifetime, Options};
use crate::base::net::{Destination, HostPattern};
use crate::sandbox::{Command, Runner};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_PORTS: usize = 8;
const MAX_PAGES: usize = 4;
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;
/// The kernel's `TCP_LISTEN`.
const LISTENING: &str = "0A";

/// Installs a fake `xdg-open` in the box, which only appends each URL to a file beside itself.
const INSTALL_SCRIPT: &str = r#"mkdir -p "${1%/*}" && printf '#!/bin/sh\nprintf "%%s\\n" "$1" >>"$0.pages"\n' >"$1" && chmod +x "$1""#;

pub struct Browser {
    runner: Runner,
    /// The host's `xdg-open`. Only URLs on `hosts` are passed to it.
    opener: Option<PathBuf>,
    hosts: Vec<HostPattern>,
    /// The guest's own ports, which listened before the login started and are not forwarded.
    initial_ports: BTreeSet<u16>,
    forwarded_ports: BTreeSet<u16>,
    /// Ports that are taken on the host, and that the user has been told about.
    busy_ports: BTreeSet<u16>,
    pages_shown: usize,
    listeners: JoinSet<()>,
}

impl Browser {
    /// The path of the fake `xdg-open`, for the login's `BROWSER` variable.
    pub fn in_box() -> PathBuf {
        Path::new(BOX_HOME).join(".local/bin/xdg-open")
    }

    pub async fn new(runner: Runner, opener: Option<PathBuf>, hosts: Vec<HostPattern>) -> Self {
        let argv = ["/bin/sh", "-c", INSTALL_SCRIPT, "sh"].map(Into::into).into_iter();
        runner.run(Command::new(argv.chain([Self::in_box().into()]).collect())).count().await;
        Self {
            initial_ports: listening(&runner).await,
            runner,
            opener,
            hosts,
            forwarded_ports: BTreeSet::new(),
            busy_ports: BTreeSet::new(),
            pages_shown: 0,
            listeners: JoinSet::new(),
        }
    }

    /// Polls the box for new URLs and ports. Dropping the future closes the ports on the host.
    pub async fn run(mut self, tell: impl Fn(String)) -> std::convert::Infallible {
        loop {
            // Pages are read first and shown last, so that their callbacks' ports are open by then.
            let pages = self.runner.read_file(&Self::in_box().with_extension("pages")).await;
            for port in listening(&self.runner).await {
                if let Err(error) = self.forward(port).await
                    && self.busy_ports.insert(port)
                {
                    tell(format!(
                        "the browser cannot call the login back on port {port}: {error}; end what uses that port, then reload the page"
                    ));
                }
            }
            let pages = String::from_utf8_lossy(&pages.unwrap_or_default()).into_owned();
            let whole = pages.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            for page in whole.take(MAX_PAGES).skip(self.pages_shown) {
                self.pages_shown += 1;
                tell(format!("sign in at {}", crate::base::text::shortened(page, 4096)));
                self.open(page);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn forward(&mut self, port: u16) -> std::io::Result<()> {
        if port < FIRST_UNPRIVILEGED_PORT
            || self.initial_ports.contains(&port)
            || self.forwarded_ports.len() == MAX_PORTS
            || self.forwarded_ports.contains(&port)
        {
            return Ok(());
        }
        let bind = |address: IpAddr| TcpListener::bind((address, port));
        let first = bind(Ipv4Addr::LOCALHOST.into()).await?;
        self.forwarded_ports.insert(port);
        // Not every kernel has IPv6.
        for listener in [first].into_iter().chain(bind(Ipv6Addr::LOCALHOST.into()).await) {
            let runner = self.runner.clone();
            self.listeners.spawn_local(async move {
                while let Ok((mut client, _)) = listener.accept().await {
                    let runner = runner.clone();
                    tokio::task::spawn_local(
                        async move { runner.connect(port, &mut client).await },
                    );
                }
            });
        }
        Ok(())
    }

    fn open(&self, page: &str) {
        let (Some(opener), Some(page)) = (&self.opener, page_of(&self.hosts, page)) else { return };
        let options = Options {
            inherits_environment: true,
            has_own_group: true,
            lifetime: Lifetime::Detached,
            ..Options::default()
        };
        // A failure is harmless, because the user has also been shown the address.
        _ = process::command(opener, options).arg(page.as_str()).spawn();
    }
}

/// Accepts only https URLs on `hosts`, so the box cannot make the host fetch what it may not.
pub(super) fn page_of(hosts: &[HostPattern], page: &str) -> Option<Url> {
    let url = Url::parse(page).ok().filter(|url| url.scheme() == "https")?;
    let to = Destination::from_url(&url).ok()?;
    (!to.is_local() && hosts.iter().any(|host| host.matches(&to))).then_some(url)
}

async fn listening(runner: &Runner) -> BTreeSet<u16> {
    let mut ports = BTreeSet::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let table = runner.read_file(table.as_ref()).await.unwrap_or_default();
        ports.extend(String::from_utf8_lossy(&table).lines().filter_map(listening_port));
    }
    ports
}

pub(super) fn listening_port(line: &str) -> Option<u16> {
    let mut columns = line.split_whitespace();
    let (local, state) = (columns.nth(1)?, columns.nth(1)?);
    u16::from_str_radix(local.split_once(':')?.1, 16).ok().filter(|_| state == LISTENING)
}
