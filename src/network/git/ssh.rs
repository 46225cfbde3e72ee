//! The arguments with which git and Git LFS call ssh. Only the address and git's service are taken
//! from them, so the box chooses no option and no command.

use percent_encoding::percent_decode_str;

use super::without_suffix;

const MAX_NAME: usize = 253;
const MAX_PATH: usize = 1000;

/// The host is as the remote's URL has it, so it may be an alias of ssh's config.
#[derive(Debug, Clone, PartialEq)]
pub struct SshAddress {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
    pub path: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SshService {
    Fetch,
    Archive,
    Push,
    /// Asks for the address of the LFS server, and for a token.
    LfsLogin {
        for_push: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct SshCall {
    pub address: SshAddress,
    pub service: SshService,
}

impl SshAddress {
    /// Reads a URL, or the start of one, as git does. `None` if it is not for ssh.
    pub fn of_url(url: &str) -> Option<Self> {
        let (login, port, path) = match url.split_once("://") {
            Some(("ssh" | "git+ssh" | "ssh+git", rest)) => {
                let rest = percent_decode_str(rest).decode_utf8().ok()?;
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                let (login, port) = match authority.rsplit_once(':') {
                    Some((login, port)) if !port.ends_with(']') => (login, port.parse().ok()),
                    _ => (authority, None),
                };
                let path = if path.starts_with("/~") { &path[1..] } else { path };
                (login.replace(['[', ']'], ""), port, path.to_owned())
            }
            Some(_) => return None,
            None => {
                let (login, path) = url.split_once(':').filter(|(it, _)| !it.contains('/'))?;
                (login.to_owned(), None, path.to_owned())
            }
        };
        Self::new(&login, port, path)
    }

    fn new(login: &str, port: Option<u16>, path: String) -> Option<Self> {
        let (user, host) = login.rsplit_once('@').map_or((None, login), |(a, b)| (Some(a), b));
        // ssh puts both into the shell lines of `ProxyCommand` and `Match exec`.
        let is_name = |name: &str, others: &str| {
            (1..=MAX_NAME).contains(&name.len())
                && !name.starts_with('-')
                && name.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it))
        };
        let is_valid = user.is_none_or(|user| is_name(user, "._-+@"))
            && (is_name(host, "._-") || host.parse::<std::net::Ipv6Addr>().is_ok());
        is_valid.then(|| Self { user: user.map(Into::into), host: host.into(), port, path })
    }

    /// `user@host`, as ssh takes it.
    pub fn login(&self) -> String {
        self.user.as_ref().map_or(self.host.clone(), |user| format!("{user}@{}", self.host))
    }

    pub fn is_same_server(&self, other: &Self) -> bool {
        (&self.user, &self.host, self.port) == (&other.user, &other.host, other.port)
    }

    /// The repository's name in dialogs and grants, which is a URL that git accepts.
    pub fn name(&self) -> String {
        let (login, path) = (self.login(), without_suffix(&self.path));
        match (self.port, self.host.contains(':')) {
            (None, false) => format!("{login}:{path}"),
            (Some(port), false) if path.starts_with('/') => format!("ssh://{login}:{port}{path}"),
            (Some(port), false) => format!("[{login}:{port}]:{path}"),
            (port, true) => format!("[{login}]:{}:{path}", port.unwrap_or(22)),
        }
    }
}

impl SshCall {
    pub fn parse(arguments: &[String]) -> Result<Self, String> {
        let (mut words, mut port) = (arguments.iter().map(String::as_str), None);
        let login = loop {
            match words.next().ok_or("ssh was given no host")? {
                "-p" => {
                    let number = words.next().and_then(|it| it.parse().ok()).filter(|it| *it != 0);
                    port = Some(number.ok_or("a port is a number from 1 to 65535")?);
                }
                // These only say how to connect, which is for the host's settings to decide.
                "-o" => _ = words.next(),
                "-4" | "-6" | "--" => {}
                option if option.starts_with("-o") => {}
                option if option.starts_with('-') => {
                    return Err("the box gives ssh no options; put them in ~/.ssh/config".into());
                }
                login => break login,
            }
        };
        let command = words.collect::<Vec<_>>().join(" ");
        let (service, path) = service_in(&command)
            .ok_or("ssh carries only git's fetches and pushes out of the box")?;
        if !is_plain(path) {
            return Err("the repository's path has `..`, or a character that a shell obeys".into());
        }
        let address = SshAddress::new(login, port, path.into());
        Ok(Self { address: address.ok_or("that is not the name of a user and a host")?, service })
    }

    /// The line for the server's shell.
    pub fn command(&self) -> String {
        let path = &self.address.path;
        match self.service {
            SshService::Fetch => format!("git-upload-pack '{path}'"),
            SshService::Archive => format!("git-upload-archive '{path}'"),
            SshService::Push => format!("git-receive-pack '{path}'"),
            SshService::LfsLogin { for_push } => {
                // Git LFS itself sends no quotes, so a server need not understand them.
                let quote = if path.contains(' ') { "'" } else { "" };
                let operation = if for_push { "upload" } else { "download" };
                format!("git-lfs-authenticate {quote}{path}{quote} {operation}")
            }
        }
    }
}

fn service_in(command: &str) -> Option<(SshService, &str)> {
    let (program, rest) = command.split_once(' ')?;
    let (service, path) = match (program, rest.rsplit_once(' ')) {
        ("git-upload-pack", _) => (SshService::Fetch, rest),
        ("git-upload-archive", _) => (SshService::Archive, rest),
        ("git-receive-pack", _) => (SshService::Push, rest),
        ("git-lfs-authenticate", Some((path, operation @ ("upload" | "download")))) => {
            (SshService::LfsLogin { for_push: operation == "upload" }, path)
        }
        _ => return None,
    };
    Some((service, path.strip_prefix('\'').and_then(|it| it.strip_suffix('\'')).unwrap_or(path)))
}

/// Not every server's shell knows single quotes, so the path must be harmless without them.
fn is_plain(path: &str) -> bool {
    (1..=MAX_PATH).contains(&path.len())
        && path.chars().all(|it| it.is_alphanumeric() || "._-~/+@%=, ".contains(it))
        && path.split(' ').all(|word| !word.is_empty() && !word.starts_with('-'))
        && !path.split('/').any(|segment| segment == "..")
}
