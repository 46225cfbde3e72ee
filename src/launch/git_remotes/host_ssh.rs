//! Runs the user's own ssh, once it is certain that no box can steer it.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::{Child, Command};

use super::programs::plain_words;
use super::settings::Settings;
use crate::base::error::{Error, Result};
use crate::base::host::process::Group;
use crate::base::net::Destination;
use crate::base::text;
use crate::network::git::{SshAddress, SshCall};

/// ssh asks nothing, lends the server nothing, and leaves nothing running.
const OPTIONS: &str = "
    -a -x -T -oBatchMode=yes -oClearAllForwardings=yes -oPermitLocalCommand=no -oTunnel=no
    -oControlMaster=no -oLogLevel=ERROR";
/// The settings that name a program or a library.
const CODE: &str = "proxycommand knownhostscommand pkcs11provider securitykeyprovider";
/// The options that `core.sshCommand` may have in a file that is not trusted. They only pick a key,
/// a user or a port.
const HARMLESS_OPTIONS: &str = "identitiesonly identityfile identityagent user port addkeystoagent";
/// The limit for ssh's config and the files that it includes.
const MAX_CONFIG_FILES: usize = 256;

pub struct HostSsh<'a> {
    settings: &'a Settings,
    /// A shell line, as git takes it.
    line: String,
}

impl<'a> HostSsh<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let configured = settings.all("core.sshcommand").next_back();
        let line = match (variable("GIT_SSH_COMMAND"), configured, variable("GIT_SSH")) {
            (Some(line), ..) => line,
            (_, Some(entry), _) if !entry.value.is_empty() => {
                settings.check_command(entry, only_picks_identity(&entry.value))?;
                entry.value.clone()
            }
            (.., Some(program)) => shlex::try_quote(&program).unwrap_or_default().into(),
            _ => "ssh".into(),
        };
        settings.check_paths(&line, "git's ssh command")?;
        let ssh = Self { settings, line };
        ssh.check_config()?;
        Ok(ssh)
    }

    /// Where the address leads by ssh's config. This looks no name up.
    pub async fn destination(&self, address: &SshAddress) -> Result<Destination> {
        let prepare =
            |sh: &mut Command| self.call(sh, &["-G", "-oCanonicalizeHostname=no"], address);
        let unusable = || {
            Error::new("git's ssh command is missing on the host, or cannot print its settings")
                .fix("check that `ssh -G HOST` works there; boxgate needs OpenSSH's options")
        };
        let printed = self.settings.output("sh", "", prepare).await?.ok_or_else(unusable)?;
        let mut settings = printed.lines().filter_map(|line| line.split_once(' '));
        for (name, value) in settings.clone().filter(|(name, _)| is_in(CODE, name)) {
            self.settings.check_paths(value, &format!("ssh's `{name}`"))?;
        }
        let host = settings
            .clone()
            .find(|(name, _)| *name == "hostname")
            .and_then(|(_, host)| host.parse().or_else(|_| format!("[{host}]").parse()).ok());
        let port = settings.find(|(name, _)| *name == "port").and_then(|(_, it)| it.parse().ok());
        host.zip(port).map(|(host, port)| Destination { host, port }).ok_or_else(unusable)
    }

    pub fn start(&self, call: &SshCall, wants_version_2: bool) -> Result<(Child, Group)> {
        self.settings.spawn("sh", |sh| {
            sh.env_remove("GIT_PROTOCOL")
                .envs(wants_version_2.then_some(("GIT_PROTOCOL", "version=2")));
            self.call(sh, &["-oSendEnv=GIT_PROTOCOL"], &call.address);
            sh.arg(call.command()).stderr(Stdio::piped());
        })
    }

    fn call(&self, sh: &mut Command, options: &[&str], address: &SshAddress) {
        sh.args(["-c", &format!("{} \"$@\"", self.line), "ssh"]);
        sh.args(OPTIONS.split_whitespace()).args(options);
        sh.args(address.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        sh.arg(address.login());
    }

    /// Even `ssh -G` runs commands of the config, so this reads the files first.
    fn check_config(&self) -> Result<()> {
        let Settings { programs, home, .. } = self.settings;
        let words = shlex::split(&self.line).unwrap_or_default();
        let named =
            words.array_windows().filter(|[option, _]| option == "-F").map(|[_, file]| file);
        let in_home =
            |path: &str| home.join(path.trim_start_matches("~/").trim_start_matches("$HOME/"));
        let mut open: Vec<_> =
            named.map(|file| in_home(file)).chain([home.join(".ssh/config")]).collect();
        for _ in 0..MAX_CONFIG_FILES {
            let Some(file) = open.pop() else { return Ok(()) };
            let name = text::path(&file);
            if !programs.is_trusted(&file) {
                return Err(Error::new(format!("a box can write {name}, which ssh obeys"))
                    .fix("keep ssh's config outside your projects, as a copy and not a link"));
            }
            let config =
                file.is_file().then(|| std::fs::read(&file).ok()).flatten().unwrap_or_default();
            for line in String::from_utf8_lossy(&config).lines() {
                let (keyword, rest) = line.trim().split_once([' ', '\t', '=']).unwrap_or_default();
                let rest = rest.trim_start_matches([' ', '\t', '=']);
                match keyword.to_lowercase().as_str() {
                    "include" => {
                        for pattern in shlex::split(rest).unwrap_or_default() {
                            let is_relative = !pattern.starts_with(['~', '/']);
                            let pattern =
                                if is_relative { format!(".ssh/{pattern}") } else { pattern };
                            open.extend(candidates(&in_home(&pattern)));
                        }
                    }
                    "match" if let Some((_, command)) = rest.split_once("exec") => {
                        self.settings.check_paths(command, &format!("`Match exec` in {name}"))?
                    }
                    _ => {}
                }
            }
        }
        Err(Error::new(format!("ssh's config includes more than {MAX_CONFIG_FILES} files")))
    }
}

/// The files that match a pattern of `Include`, and each folder in which a new one would.
fn candidates(pattern: &Path) -> Vec<PathBuf> {
    let (mut paths, mut searched) = (vec![PathBuf::new()], Vec::new());
    for part in pattern.iter().map(|part| part.to_string_lossy()) {
        let glob = globset::Glob::new(&part).ok().filter(|_| part.contains(['*', '?', '[']));
        let Some(glob) = glob.map(|it| it.compile_matcher()) else {
            paths.iter_mut().for_each(|path| path.push(&*part));
            continue;
        };
        let entries = paths.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let matching =
            entries.filter(|it| glob.is_match(it.file_name())).map(|it| it.path()).collect();
        searched.extend(std::mem::replace(&mut paths, matching));
    }
    searched.into_iter().chain(paths).collect()
}

fn only_picks_identity(line: &str) -> bool {
    let words = plain_words(line).unwrap_or_default();
    let mut words = words.iter().map(String::as_str);
    if !matches!(words.next(), Some("ssh" | "/usr/bin/ssh")) {
        return false;
    }
    while let Some(word) = words.next() {
        let Some((option, joined)) = word.split_at_checked(2) else { return false };
        let value = if joined.is_empty() { words.next().unwrap_or_default() } else { joined };
        let is_harmless = match option {
            "-i" | "-l" | "-p" => true,
            "-F" => ["/dev/null", "none"].contains(&value),
            "-o" => value.split([' ', '=']).next().is_some_and(|it| is_in(HARMLESS_OPTIONS, it)),
            _ => false,
        };
        if !is_harmless {
            return false;
        }
    }
    true
}

fn is_in(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(name))
}
