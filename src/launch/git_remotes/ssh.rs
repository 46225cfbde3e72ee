//! Git over ssh: serves the guest, which stands in for ssh in the box.

use std::pin::pin;

use hyper::Request;
use hyper::body::Bytes;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::Mutex;

use super::approval::in_words;
use super::host_ssh::HostSsh;
use super::{GitRemotes, Remote};
use crate::base::error::{Context, Error};
use crate::base::net::{AddressClass, Destination, Host, Reach};
use crate::gate::RemoteUse;
use crate::guest::messages::{SshFrame, SshRequest};
use crate::network::git::{Push, SshAddress, SshCall, SshService};
use crate::network::http::Refusal;
use crate::network::{self, Admit};
use crate::sandbox::BoxConnection;

const MAX_REQUEST_BYTES: u64 = 16 << 10;
const MAX_LFS_LOGIN_BYTES: u64 = 64 << 10;
const CHUNK_BYTES: usize = 64 << 10;
/// The status with which ssh itself fails.
const FAILED: u32 = 255;

type FromBox = BufReader<ReadHalf<BoxConnection>>;
struct ToBox(Mutex<WriteHalf<BoxConnection>>);

impl ToBox {
    async fn frame(&self, kind: u8, number: u32, payload: &[u8]) -> Result<(), Error> {
        let frame = [&[kind], &number.to_be_bytes()[..], payload].concat();
        self.0.lock().await.write_all(&frame).await.context("git has hung up")
    }

    async fn print(&self, kind: u8, bytes: &[u8]) -> Result<(), Error> {
        self.frame(kind, bytes.len() as u32, bytes).await
    }

    /// Passes all of `output` on, and returns the start of it.
    async fn relay(&self, kind: u8, mut output: impl AsyncRead + Unpin) -> Result<Vec<u8>, Error> {
        let (mut chunk, mut start) = (vec![0; CHUNK_BYTES], Vec::new());
        while let count @ 1.. = output.read(&mut chunk).await.context("cannot read from ssh")? {
            self.print(kind, &chunk[..count]).await?;
            start.extend(chunk[..count].iter().take(CHUNK_BYTES - start.len()));
        }
        Ok(start)
    }
}

impl GitRemotes {
    pub(super) async fn serve_ssh(&self, stream: BoxConnection) {
        let (from_box, to_box) = tokio::io::split(stream);
        let (mut from_box, to_box) =
            (BufReader::with_capacity(CHUNK_BYTES, from_box), ToBox(to_box.into()));
        let status = match self.run_ssh(&mut from_box, &to_box).await {
            Ok(status) => status,
            Err(refusal) => {
                let (_, message) = in_words(refusal);
                _ = to_box.print(SshFrame::STDERR, format!("{message}\n").as_bytes()).await;
                FAILED
            }
        };
        _ = to_box.frame(SshFrame::EXIT, status, &[]).await;
        // Closing with input unread would reset the connection, and could lose the last frames.
        discard(&mut from_box).await;
    }

    async fn run_ssh(&self, from_box: &mut FromBox, to_box: &ToBox) -> Result<u32, Refusal> {
        let mut line = Vec::new();
        _ = from_box.take(MAX_REQUEST_BYTES).read_until(b'\n', &mut line).await;
        let request: SshRequest = serde_json::from_slice(&line).map_err(|_| {
            Refusal::Malformed("ssh's arguments are malformed, or over 16 KiB".into())
        })?;
        let call = SshCall::parse(&request.arguments).map_err(Refusal::Malformed)?;

        let _slot = self.program_slots.acquire().await;
        let ssh = HostSsh::new(self.settings())?;
        let remote =
            Remote { name: call.address.name(), at: ssh.destination(&call.address).await? };
        self.admit_ssh(&remote, &call).await?;

        let is_version_2 = request.wants_version_2 && call.service == SshService::Fetch;
        let (mut child, _group) = ssh.start(&call, is_version_2)?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(Error::new("ssh has no pipes").into());
        };
        let sending = pin!(async {
            match call.service {
                SshService::Push => self.send_push(&remote, from_box, stdin, to_box).await?,
                SshService::LfsLogin { .. } => drop(stdin),
                SshService::Fetch | SshService::Archive => forward(from_box, stdin).await,
            }
            std::future::pending().await
        });
        let output = async {
            match call.service {
                SshService::LfsLogin { .. } => self.relay_lfs_login(&remote, stdout, to_box).await,
                _ => to_box.relay(SshFrame::STDOUT, stdout).await.map(drop),
            }
        };
        let receiving = async { tokio::try_join!(output, to_box.relay(SshFrame::STDERR, stderr)) };
        let ((), complaints) = tokio::select! {
            refused = sending => return refused,
            received = receiving => received?,
        };
        let status = child.wait().await.context("cannot wait for ssh")?.code();
        let status = status.map_or(FAILED, i32::cast_unsigned);
        if status != FAILED {
            return Ok(status);
        }
        let error = explain(&String::from_utf8_lossy(&complaints), &call.address);
        self.note_failure(&remote, &error);
        Err(error.into())
    }

    async fn admit_ssh(&self, remote: &Remote, call: &SshCall) -> Result<(), Refusal> {
        // ssh resolves names itself. An alias that leads to a local address is the user's own choice.
        let class = match remote.at.host {
            Host::Address(address) => Some(AddressClass::of(address)),
            ref host => host.is_loopback().then(|| AddressClass::of([127, 0, 0, 1].into())),
        };
        if let Some(class) = class {
            let host = &call.address.host;
            let is_alias =
                !host.contains(':') && host.parse().is_ok_and(|it: Host| it != remote.at.host);
            let reach = if is_alias { Reach::Named } else { self.reach(remote) };
            self.gate.admit_address(&remote.at, &remote.at, reach, class)?;
        }
        let for_push =
            matches!(call.service, SshService::Push | SshService::LfsLogin { for_push: true });
        if call.service == SshService::Fetch && self.is_public(&call.address).await {
            let allowed_by = Some("a public repository on an allowed host".into());
            return Ok(self
                .gate
                .pass_remote(RemoteUse { allowed_by, ..self.reading(remote, false) })
                .await?);
        }
        Ok(self.pass_read(remote, for_push).await?)
    }

    /// Whether the box asked for a web address that it may read anyway, and only the user's
    /// `insteadOf` has turned that into ssh.
    async fn is_public(&self, address: &SshAddress) -> bool {
        let Some(mut url) = self.settings().web_origin(address) else { return false };
        let Some(to) = Destination::from_url(&url).ok().filter(|to| self.is_open(to)) else {
            return false;
        };
        let dialer = &self.dialer(&self.settings().route(&to));
        url.set_path(&format!("{}/info/refs", url.path().trim_end_matches('/')));
        url.set_query(Some("service=git-upload-pack"));
        // In version 2, the answer does not list the refs.
        let request = Request::get("/")
            .header("git-protocol", "version=2")
            .header("user-agent", "git/boxgate");
        let Ok(request) = request.body(Bytes::new()) else { return false };
        network::fetch(dialer, &url, request, Some(self.gate.clone())).await.is_ok_and(|answer| {
            let kind = answer.headers().get("content-type");
            answer.status().is_success()
                && kind.is_some_and(|it| it == "application/x-git-upload-pack-advertisement")
        })
    }

    async fn send_push(
        &self,
        remote: &Remote,
        from_box: &mut FromBox,
        mut stdin: ChildStdin,
        to_box: &ToBox,
    ) -> Result<(), Refusal> {
        if from_box.fill_buf().await.is_ok_and(<[u8]>::is_empty) {
            return Ok(());
        }
        let (mut push, _) = Push::read(from_box).await.map_err(Refusal::Malformed)?;
        if !push.updates.is_empty()
            && let Err(denial) = self.pass_push(remote, &mut push).await
        {
            // Git reads no answer before it has sent the whole pack.
            let report = push.refusal(&in_words(denial.into()).1);
            _ = tokio::join!(to_box.print(SshFrame::STDOUT, &report), discard(from_box));
            push = Push::default();
        }
        _ = stdin.write_all(&push.encode()).await;
        match push.has_pack() {
            true => forward(from_box, stdin).await,
            false => discard(from_box).await,
        }
        Ok(())
    }

    async fn relay_lfs_login(
        &self,
        remote: &Remote,
        stdout: ChildStdout,
        to_box: &ToBox,
    ) -> Result<(), Error> {
        let mut printed = Vec::new();
        _ = stdout.take(MAX_LFS_LOGIN_BYTES).read_to_end(&mut printed).await;
        // A server that refuses says why on stderr.
        let Ok(mut login @ Value::Object(_)) = serde_json::from_slice(&printed) else {
            return Ok(());
        };
        self.tickets.borrow_mut().issue(remote, &mut login, None)?;
        to_box.print(SshFrame::STDOUT, login.to_string().as_bytes()).await
    }
}

async fn forward(from_box: &mut FromBox, mut stdin: ChildStdin) {
    _ = tokio::io::copy_buf(from_box, &mut stdin).await;
}

async fn discard(from_box: &mut FromBox) {
    _ = tokio::io::copy_buf(from_box, &mut tokio::io::sink()).await;
}

/// ssh gives the cause of a failure only as text.
fn explain(complaints: &str, address: &SshAddress) -> Error {
    let port = address.port.map(|port| format!("-p {port} ")).unwrap_or_default();
    let command = format!("`ssh {port}{}`", address.login());
    if complaints.contains("Host key verification failed") {
        Error::new("ssh on the host does not know this key of the server's")
            .fix(format!("run {command} once on the host, and check the key there"))
    } else if complaints.contains("Permission denied (") {
        Error::new("the server took none of your ssh keys, and boxgate asks for no passphrase").fix(
            "load the key with `ssh-add` on the host, and start boxgate with SSH_AUTH_SOCK set",
        )
    } else {
        Error::new("ssh failed on the host").fix(format!("try {command} there"))
    }
}
