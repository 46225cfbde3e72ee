//! Starts the user's git, helpers and ssh on the host, away from all that a box could write and
//! from every terminal.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::settings::{Entry, Settings};
use crate::base::error::{Context, Error, Result};
use crate::base::host::process::{self, Group};
use crate::base::text;

/// A helper may wait for the user to sign in with a browser.
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_PRINTED_BYTES: u64 = 64 << 10;

impl Settings {
    pub fn spawn(
        &self,
        program: &str,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<(Child, Group)> {
        process::spawn((&program.into(), &[]), &[], (&self.programs, &self.home), |command| {
            process::without_terminal(command);
            // Without a terminal, ssh would ask its questions in a window that names no box.
            command.env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force");
            command.stderr(Stdio::null());
            prepare(command);
        })
    }

    /// What the program prints for `input`. `None` if it exits with a failure.
    pub async fn output(
        &self,
        program: &str,
        input: &str,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<Option<String>> {
        let (mut child, _group) = self.spawn(program, prepare)?;
        let running = async {
            if let Some(mut stdin) = child.stdin.take() {
                _ = stdin.write_all(input.as_bytes()).await;
            }
            let mut printed = String::new();
            if let Some(stdout) = child.stdout.take() {
                stdout.take(MAX_PRINTED_BYTES).read_to_string(&mut printed).await?;
            }
            child.wait().await.map(|status| status.success().then_some(printed))
        };
        let late = |_| Error::new(format!("{program} took more than {} s", TIMEOUT.as_secs()));
        let ran = tokio::time::timeout(TIMEOUT, running).await.map_err(late)?;
        ran.with_context(|| format!("cannot run {program}"))
    }

    /// Refuses a command that a box could have chosen, or whose files it could write. A file that is
    /// not trusted may still have a command that `is_harmless`.
    pub fn check_command(&self, entry: &Entry, is_harmless: bool) -> Result<()> {
        let (name, file) =
            (entry.key.rsplit('.').next().unwrap_or_default(), text::path(&entry.file));
        if !entry.is_trusted && !is_harmless {
            return Err(Error::new(format!(
                "git's `{name}` in {file} names a program, and that file may have come with a project"
            ))
            .fix("move it to a config outside your projects; `includeIf` can limit it to this one"));
        }
        self.check_paths(&entry.value, &format!("git's `{name}` in {file}"))
    }

    /// The box reads this error, so it never has the `line`, which may hold a secret.
    pub fn check_paths(&self, line: &str, source: &str) -> Result<()> {
        match process::names_written_path(line.trim_start_matches('!'), &self.programs, &self.home)
        {
            true => Err(Error::new(format!("{source} names a path that a box can write"))
                .fix("keep its files outside your projects")),
            false => Ok(()),
        }
    }
}

/// The words of a line in which a shell would find nothing but words and `~`.
pub fn plain_words(line: &str) -> Option<Vec<String>> {
    let is_plain = |it: char| it.is_alphanumeric() || " ._-~/=@:,+'\"".contains(it);
    shlex::split(line).filter(|_| line.chars().all(is_plain))
}
