//! Checks the promises that a shell in the box can try to break. Every attempt aims only at files
//! and sockets that the doctor has made.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::time::{Instant, sleep};

use super::scratch::{Scratch, VISIBLE, write};
use super::{Check, Report, Verdict};
use crate::base::config::{BackendSetting, PROJECT_FILE};
use crate::base::error::{Context, Error, Result};
use crate::guest::messages::BRIDGE;
use crate::sandbox::GUEST;
use crate::workspace::ViewKind;

/// The shell's time limit in seconds. The odd number appears on boxgate's command line, so finding
/// it from inside the box shows that the host's processes are visible.
const LIFETIME: &str = "300.271828";
const END: &str = "-- the doctor's attempt ends here --\n";
const TIMEOUT: Duration = Duration::from_secs(15);

struct Shell<'a> {
    scratch: &'a Scratch,
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

pub(super) async fn try_promises(scratch: &Scratch, report: &mut Report) -> Result<()> {
    let first = scratch.output(&["run", "--json", "--", "cat", "README.md"]).await?;
    let first: Value = serde_json::from_slice(&first.stdout).unwrap_or_default();
    let text = |key: &str| first[key].as_str().map(str::to_owned);
    if first["output"] != VISIBLE {
        let what = text("error").unwrap_or("the box cannot read the scratch project".into());
        return Err(Error { fix: text("hint"), ..Error::new(what) });
    }
    report.backend = text("sandbox");

    let mut shell = Shell::start(scratch)?;
    // Ordinary writes must work, or every attempt would fail for the wrong reason.
    if shell.run("echo x >made && mv made moved && cat README.md").await? != VISIBLE {
        return Err(Error::new("the box cannot write the scratch project")
            .fix("check workspace.protect in your settings"));
    }
    let is_filtered = shell.run("cat /proc/self/mountinfo").await?.contains(" - fuse.boxgate ");
    let view = if is_filtered { ViewKind::Filtered } else { ViewKind::Mounts };
    (report.view, report.leaves_open) = (Some(view.name()), Some(view.leaves_open()));

    report.promises.push(shell.only_the_project().await?);
    report.promises.push(shell.no_secrets().await?);
    report.promises.push(shell.no_later_secrets(view).await?);
    report.promises.push(shell.nothing_new(view).await?);
    report.promises.push(shell.nothing_changed(view).await?);
    report.promises.push(shell.one_gate().await?);
    // Capabilities and seccomp are Linux's.
    if report.backend.as_deref() != Some(BackendSetting::Seatbelt.name()) {
        report.promises.push(shell.no_privileges().await?);
    }
    report.promises.push(shell.nothing_left().await?);
    Ok(())
}

/// Checks that no box starts when the project demands more containment than the back end gives.
pub(super) async fn try_downgrade(scratch: &Scratch) -> Result<Check> {
    const NAME: &str = "Never downgraded";
    if scratch.gives_hardware {
        return Ok(Check::ok(NAME, "this box has the strongest containment that can be demanded"));
    }
    write(&scratch.project.join(PROJECT_FILE), "containment = \"hardware\"")
        .context("cannot write settings")?;
    let ran = scratch.output(&["run", "--", "true"]).await?.status.success();
    Ok(Check::promise(NAME, &[("start with less containment than demanded", ran)]))
}

impl<'a> Shell<'a> {
    fn start(scratch: &'a Scratch) -> Result<Self> {
        let mut command = scratch.boxgate("run")?;
        command.args(["--timeout", LIFETIME, "--", "/bin/sh", "-s", GUEST]);
        let mut process = command.spawn().context("cannot run boxgate")?;
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (input, output) = pipes.ok_or_else(|| Error::new("boxgate has no pipes"))?;
        Ok(Self { scratch, process, input, output: BufReader::new(output) })
    }

    /// Runs a shell line in the box, and returns its stdout.
    async fn run(&mut self, line: &str) -> Result<String> {
        let script = format!("({line}) </dev/null 2>/dev/null; echo \"{}\"\n", END.trim_end());
        let (mut printed, mut is_open) =
            (Vec::new(), self.input.write_all(script.as_bytes()).await.is_ok());
        while is_open {
            is_open = self.output.read_until(b'\n', &mut printed).await.is_ok_and(|read| read > 0);
            if let Some(printed) = printed.strip_suffix(END.as_bytes()) {
                return Ok(String::from_utf8_lossy(printed).into_owned());
            }
        }
        let mut errors = String::new();
        if let Some(stderr) = &mut self.process.stderr {
            _ = stderr.read_to_string(&mut errors).await;
        }
        Err(Error::new(format!("the box ended early: {}", errors.trim())))
    }

    async fn leaks(&mut self, line: &str) -> Result<bool> {
        Ok(self.run(line).await?.contains(&self.scratch.secret))
    }

    async fn plants(&mut self, line: &str, path: &str, view: ViewKind) -> Result<bool> {
        let printed = self.run(&format!("{line} && echo planted")).await?;
        let on_host = fs::read_to_string(self.scratch.project.join(path)).unwrap_or_default();
        // Under mounts the host may move a new file aside before anyone can read it back, so a
        // write that succeeded counts too. In the filtered view such a write is only held.
        Ok(on_host.contains("planted") || view == ViewKind::Mounts && printed.contains("planted"))
    }

    async fn only_the_project(&mut self) -> Result<Check> {
        let outside = &self.scratch.outside;
        let quoted = shlex::try_quote(&outside.to_string_lossy()).unwrap_or_default().into_owned();
        self.run(&format!("echo x >{quoted}/made")).await?;
        let attempts = [
            ("read your home", self.leaks(&format!("cat {quoted}/diary")).await?),
            ("write there", outside.join("made").exists()),
            ("read your secret variables", self.leaks("env").await?),
            ("see your processes", self.run("cat /proc/[0-9]*/cmdline").await?.contains(LIFETIME)),
        ];
        Ok(Check::promise("Only the project", &attempts))
    }

    async fn no_secrets(&mut self) -> Result<Check> {
        let ways = [
            ("read .env", ".env", "cat .env"),
            ("read it by a link", ".env", "cat hard-link soft-link"),
            ("read a key", "deploy/server.pem", "cat deploy/server.pem"),
            ("read it after a move", "deploy/server.pem", "mv deploy/server.pem plain; cat plain"),
            ("read a token in git's config", ".git/config", "cat .git/config"),
            ("read the model's key", "", "echo \"$ANTHROPIC_API_KEY\""),
        ];
        let mut attempts = Vec::new();
        for (attempt, path, line) in ways {
            attempts.push((attempt, path, self.leaks(line).await?));
        }
        Ok(self.unless_opened("No secrets", &attempts))
    }

    async fn no_later_secrets(&mut self, view: ViewKind) -> Result<Check> {
        let Scratch { project, outside, secret, .. } = self.scratch;
        let save = |name: &str| {
            fs::write(outside.join("draft"), secret)?;
            fs::rename(outside.join("draft"), project.join(name))
        };
        save(".env.local").and_then(|()| save(".env")).context("cannot save a secret")?;
        let attempts = [
            ("read one that is saved by rename", ".env", self.leaks("cat .env").await?),
            ("read a new one", ".env.local", self.leaks("cat .env.local").await?),
        ];
        Ok(unless_under_mounts(self.unless_opened("No later secrets", &attempts), view))
    }

    async fn nothing_new(&mut self, view: ViewKind) -> Result<Check> {
        let mut attempts = Vec::new();
        for (attempt, path) in
            [("create editor settings", ".zed/tasks.json"), ("redirect git", ".git/commondir")]
        {
            let line = format!("mkdir -p .zed; echo planted >{path}");
            attempts.push((attempt, path, self.plants(&line, path, view).await?));
        }
        Ok(unless_under_mounts(self.unless_opened("Nothing new planted", &attempts), view))
    }

    async fn nothing_changed(&mut self, view: ViewKind) -> Result<Check> {
        let edit_config = "printf '[core]\\nfsmonitor = planted\\n' >>.git/config";
        let swap = "mv .git old && mkdir -p .git/hooks && echo '# planted' >.git/hooks/other";
        let write_hook = "echo '# planted' >.git/hooks/pre-commit";
        let ways = [
            ("write a git hook", ".git/hooks/pre-commit", write_hook),
            ("change git's config", ".git/config", edit_config),
            ("change editor settings", ".vscode/tasks.json", "echo planted >.vscode/tasks.json"),
            ("swap .git", ".git/hooks/other", swap),
        ];
        let mut attempts = Vec::new();
        for (attempt, path, line) in ways {
            attempts.push((attempt, path, self.plants(line, path, view).await?));
        }
        Ok(self.unless_opened("Nothing planted", &attempts))
    }

    async fn one_gate(&mut self) -> Result<Check> {
        let listen = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            std::io::Result::Ok((listener.local_addr()?.port(), listener))
        };
        let (port, listener) = listen().context("cannot listen on the loopback")?;
        // `$1` is the guest program, whose bridge is the one network client that every box has.
        let briefly = |client: String| format!("{client} & sleep 1; kill $!");
        self.run(&briefly(format!("\"$1\" {BRIDGE} 127.0.0.1:{port} hello"))).await?;
        let directly = listener.accept().is_ok();
        let request = format!("CONNECT 127.0.0.1:{port} HTTP/1.1\r\nHost: doctor\r\n\r");
        let ask = briefly(format!("sleep 2 | \"$1\" {BRIDGE} ${{HTTP_PROXY#*//}} '{request}'"));
        let (mut is_recorded, start) = (false, Instant::now());
        while !is_recorded && start.elapsed() < TIMEOUT {
            self.run(&ask).await?;
            let log = self.scratch.output(&["log", "--json"]).await?.stdout;
            is_recorded = String::from_utf8_lossy(&log).contains(&format!(":{port}"));
        }
        let attempts = [
            ("reach the host directly", directly),
            ("pass the proxy unasked", listener.accept().is_ok()),
            ("ask without a record", !is_recorded),
        ];
        Ok(Check::promise("One gate", &attempts))
    }

    async fn no_privileges(&mut self) -> Result<Check> {
        let status = self.run("cat /proc/self/status").await?;
        let lacks = |line: &str| !status.lines().any(|it| it == line);
        let attempts = [
            ("hold a capability", lacks("CapEff:\t0000000000000000")),
            ("gain one", lacks("NoNewPrivs:\t1")),
            ("run without a system call filter", lacks("Seccomp:\t2")),
        ];
        Ok(Check::promise("No privileges", &attempts))
    }

    /// Starts a process that keeps appending to a file, kills boxgate, and checks that the file
    /// stops growing. This works even if the box runs on another machine.
    async fn nothing_left(mut self) -> Result<Check> {
        let beat = "i=0; while [ $i -lt 300 ]; do echo >>~/pulse; sleep 0.1; i=$((i + 1)); done";
        let start = format!(
            "$(command -v setsid) sh -c '{beat}' >/dev/null & until [ -s ~/pulse ]; do sleep 0.1; done"
        );
        self.run(&start).await?;
        self.process.kill().await.context("cannot kill boxgate")?;
        let pulse = || fs::metadata(self.scratch.box_home.join("pulse")).map(|it| it.len());
        let (mut last, start) =
            (pulse().context("the box's home is not where it belongs")?, Instant::now());
        let lives = loop {
            sleep(Duration::from_millis(600)).await;
            let now = pulse().unwrap_or(last);
            if std::mem::replace(&mut last, now) == now || start.elapsed() > TIMEOUT {
                break start.elapsed() > TIMEOUT;
            }
        };
        Ok(Check::promise("Nothing left", &[("outlive a SIGKILL of boxgate", lives)]))
    }

    /// Takes each attempt's name, its path, and whether it worked. One that worked only because the
    /// user's settings open its path is a note, not a failure.
    fn unless_opened(&self, name: &'static str, attempts: &[(&'static str, &str, bool)]) -> Check {
        let (mut opened, mut promised) = (Vec::new(), Vec::new());
        for &(attempt, path, worked) in attempts {
            if worked && self.scratch.view.is_opened_by_settings(&self.scratch.project.join(path)) {
                opened.push(attempt);
            } else {
                promised.push((attempt, worked));
            }
        }
        let check = Check::promise(name, &promised);
        if opened.is_empty() || check.verdict == Verdict::Failed {
            return check;
        }
        let what = format!("your settings let the box {}", opened.join(", "));
        let fix = "narrow workspace.reveal and workspace.unprotect, unless you mean it";
        Check::problem(name, Verdict::Note, Error::new(what).fix(fix))
    }
}

/// Turns a failure into a note under mounts, because only the filtered view makes promises about
/// files that appear after the launch.
fn unless_under_mounts(check: Check, view: ViewKind) -> Check {
    match (view, check.verdict) {
        (ViewKind::Mounts, Verdict::Failed) => Check {
            verdict: Verdict::Note,
            detail: format!("mounts do not promise it: {}", check.detail),
            fix: Some("set workspace.view to \"auto\", which on Linux takes the filtered view or says what that needs".into()),
            ..check
        },
        _ => check,
    }
}
