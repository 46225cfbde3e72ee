//! Checks a commit out into a new repository that no box has written, and that boxes only read.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::remote::{FLUSH, Remote, is_object_name, pkt_line, read_pkt_line};
use crate::base::error::Context;
use crate::base::host::process::Group;
use crate::base::host::{Programs, process};
use crate::base::text;
use crate::plugins::http::{CrossOrigin, with_timeout};
use crate::plugins::{Error, Result};

const SERVICE: &str = "git-upload-pack";
const UNPACK_TIMEOUT: Duration = Duration::from_secs(600);
/// A small pack can describe a vast tree. Its files may take this many times the download limit.
const MAX_EXPANSION: u64 = 10;

impl Remote<'_> {
    pub async fn checkout(&self, wanted: Option<&str>, depth: u32) -> Result<String> {
        let (wanted, references) = (wanted.unwrap_or("HEAD"), self.references(SERVICE).await?);
        let mut spellings = ["", "refs/heads/", "refs/tags/", "refs/"].iter();
        let found = spellings
            .find_map(|prefix| references.iter().find(|it| it.name == format!("{prefix}{wanted}")));
        let missing =
            || Error::usage(format!("the repository has no {}", text::shortened(wanted, 100)));
        let object = &found.ok_or_else(missing)?.object;
        let name = format!("{}-{}-{}-{depth}", self.owner, self.repo, &object[..12]);
        let fill = async |folder: &Path| {
            with_timeout(UNPACK_TIMEOUT, self.fetch(object, depth, folder)).await
        };
        Ok(format!("{wanted} is {object}. {}", self.call.checkout(&name, fill).await?))
    }

    async fn fetch(&self, object: &str, depth: u32, folder: &Path) -> Result<()> {
        let want = pkt_line(&format!("want {object} shallow ofs-delta no-progress\n"));
        let body = [want, pkt_line(&format!("deepen {depth}\n")), FLUSH.into(), pkt_line("done\n")]
            .concat();
        let mut pack = self.call.staged_file()?.into_file();
        let sink = |bytes: &[u8]| pack.write_all(bytes).context("cannot save the pack");
        let request = self.post(SERVICE, body.into()).only_reads();
        self.call.transfer(request, CrossOrigin::Refused, sink).await?;

        // Before the pack, the response lists the shallow commits, at which history is cut.
        pack.rewind().context("cannot read the pack")?;
        let mut shallow = String::new();
        loop {
            match read_pkt_line(&mut pack).context("the answer is not git's")?.as_deref() {
                Some("NAK") => break,
                Some(error) if error.starts_with("ERR ") => return Err(Error::new(error)),
                Some(line) => {
                    let cut = line.strip_prefix("shallow ").filter(|name| is_object_name(name));
                    shallow.extend(cut.map(|name| format!("{name}\n")));
                }
                None => {}
            }
        }
        self.git(folder, &["init", "--quiet", "--template="], Stdio::null()).await?;
        if !shallow.is_empty() {
            std::fs::write(folder.join(".git/shallow"), shallow)
                .context("cannot write the checkout")?;
        }
        self.git(folder, &["index-pack", "--stdin"], pack.into()).await?;
        self.check_tree(folder, object).await?;
        self.git(folder, &["checkout", "--quiet", "--detach", object], Stdio::null()).await
    }

    async fn check_tree(&self, folder: &Path, object: &str) -> Result<()> {
        let (mut child, _group) =
            self.spawn(folder, &["ls-tree", "-r", "-l", object], Stdio::null())?;
        let Some(stdout) = child.stdout.take() else { return Ok(()) };
        let (mut entries, mut total) = (BufReader::new(stdout).lines(), 0_u64);
        while let Some(entry) = entries.next_line().await.context("cannot list the tree")? {
            let size = entry.split_whitespace().nth(3).and_then(|size| size.parse().ok());
            total = total.saturating_add(size.unwrap_or(0).max(4096));
            self.call.check_size(total / MAX_EXPANSION)?;
        }
        Ok(())
    }

    async fn git(&self, folder: &Path, arguments: &[&str], input: Stdio) -> Result<()> {
        let (child, _group) = self.spawn(folder, arguments, input)?;
        let output = child.wait_with_output().await.context("cannot run git")?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        let failed = || Error::new(format!("git {} failed: {}", arguments[0], stderr.trim()));
        output.status.success().then_some(()).ok_or_else(failed)
    }

    /// Runs git with no configuration, so that the repository's attributes can name no filter.
    /// Symlinks become plain files, since an editor on the host would follow them.
    fn spawn(
        &self,
        folder: &Path,
        arguments: &[&str],
        input: Stdio,
    ) -> Result<(tokio::process::Child, Group)> {
        let context = &self.call.box_gate.context;
        let host = (&Programs::new(context.box_writable.clone()), &*context.directories.home);
        process::spawn((&"git".into(), &[]), &[], host, |command| {
            command
                .env_clear()
                .env("GIT_CONFIG_GLOBAL", "/dev/null")
                .env("GIT_CONFIG_NOSYSTEM", "1");
            command.arg("-C").arg(folder).args(["-c", "core.symlinks=false"]).args(arguments);
            command.stdin(input).stderr(Stdio::piped());
        })
    }
}
