//! What the user's git settings say about remotes, as they were when the box started.

use std::path::{Path, PathBuf};

use url::Url;

use crate::base::host::git::GitSettings;
use crate::base::host::{BoxWritableDirs, Programs};
use crate::base::net::Destination;
use crate::network::git::{SshAddress, without_suffix};
use crate::network::{Dialer, Endpoint, Scheme};
use crate::workspace::GitKey;

pub struct Settings {
    entries: Vec<Entry>,
    /// Each URL of the project's remotes, as written and as the rules rewrite it.
    remotes: Vec<String>,
    pub programs: Programs,
    pub home: PathBuf,
}

pub struct Entry {
    pub key: String,
    pub value: String,
    pub file: PathBuf,
    /// False in a repository's config, which may have come with the project, and in any file that
    /// a box could write.
    pub is_trusted: bool,
}

impl Entry {
    pub fn is(&self, names: &str) -> bool {
        GitKey::parse(&self.key).is_some_and(|key| key.is_in(names))
    }

    pub fn subsection(&self) -> Option<&str> {
        GitKey::parse(&self.key)?.subsection
    }

    /// Whether a setting such as `http.URL.extraHeader` holds for `url`.
    pub fn applies_to(&self, url: &Url) -> bool {
        let Some(pattern) = self.subsection() else { return true };
        // The settings for credentials may name a host alone.
        let with_scheme = match pattern.contains("://") {
            true => pattern.to_owned(),
            false => format!("{}://{pattern}", url.scheme()),
        };
        Url::parse(&with_scheme).is_ok_and(|it| is_on_server(&it, url) && is_below(&it, url))
    }
}

impl Settings {
    pub fn new(git: &GitSettings, box_writable: &BoxWritableDirs, home: &Path) -> Self {
        let programs = Programs::new(box_writable.clone());
        let users = git.files_of_users.iter().zip(&git.users).map(|(file, it)| (file, it, true));
        let local = git.local.iter().map(|(file, entry)| (file, entry, false));
        let mut entries = Vec::new();
        // An included file is only as good as the file that names it.
        let mut follows_untrusted_include = false;
        for (file, (key, value), is_users) in users.chain(local) {
            let Some(parsed) = GitKey::parse(key) else { continue };
            if parsed.is_in("remote url credential http lfs push core.sshcommand include includeif")
            {
                let is_trusted =
                    is_users && !follows_untrusted_include && programs.is_trusted(file);
                follows_untrusted_include |= parsed.is_include() && !is_trusted;
                let (key, value, file) = (key.clone(), value.clone(), file.clone());
                entries.push(Entry { key, value, file, is_trusted });
            }
        }
        let mut settings = Self { entries, remotes: Vec::new(), programs, home: home.into() };
        let rules = ["url.insteadof", "url.pushinsteadof"];
        let urls = settings.all("remote.url remote.pushurl lfs.url lfs.pushurl remote.lfsurl");
        let spellings = urls.flat_map(|Entry { value, .. }| {
            rules.map(|rule| settings.rewritten(value, rule).unwrap_or(value.clone()))
        });
        settings.remotes = spellings.collect();
        settings
    }

    pub fn all<'a>(&'a self, names: &'a str) -> impl DoubleEndedIterator<Item = &'a Entry> {
        self.entries.iter().filter(move |entry| entry.is(names))
    }

    /// The entries of a list, in which an empty value clears those before it.
    pub fn list<'a>(&'a self, name: &'a str, url: Option<&Url>) -> Vec<&'a Entry> {
        let all = self.all(name).filter(|entry| url.is_none_or(|url| entry.applies_to(url)));
        let mut last: Vec<_> = all.rev().take_while(|entry| !entry.value.is_empty()).collect();
        last.reverse();
        last
    }

    fn rewritten(&self, url: &str, rule: &str) -> Option<String> {
        let matching = self.all(rule).filter(|entry| url.starts_with(&entry.value));
        let longest = matching.rev().max_by_key(|entry| entry.value.len())?;
        Some(format!("{}{}", longest.subsection()?, &url[longest.value.len()..]))
    }

    pub fn is_projects(&self, name: &str) -> bool {
        self.remotes.iter().filter_map(|url| name_of(url)).any(|its| its == name)
    }

    /// Whether the settings name a git server that is reached over HTTP at this host and port.
    pub fn names_web_server(&self, to: &Destination) -> bool {
        let sections = self.all("url credential http").filter_map(Entry::subsection);
        let urls = self.remotes.iter().map(String::as_str).chain(sections);
        let mut servers = urls.filter_map(|url| Endpoint::from_url(&url.parse().ok()?).ok());
        servers.any(|server| server.to.is_same(to))
    }

    /// A URL of the settings that has a user or a password for this repository.
    pub fn url_with_login(&self, url: &Url) -> Option<Url> {
        let with_login = |text: &str| {
            Url::parse(text).ok().filter(|it| !it.username().is_empty() || it.password().is_some())
        };
        let mut remotes = self.remotes.iter().filter_map(|it| with_login(it));
        let bases = self.all("url").filter_map(|entry| with_login(entry.subsection()?));
        let covering = bases.filter(|base| is_on_server(base, url) && is_below(base, url));
        let own = remotes.find(|it| web_name(it) == web_name(url));
        own.or_else(|| covering.max_by_key(|base| base.path().len()))
    }

    /// The URL that one of the user's rules has turned into this address.
    pub fn web_origin(&self, address: &SshAddress) -> Option<Url> {
        self.all("url.insteadof").filter(|rule| rule.is_trusted).find_map(|rule| {
            let base = SshAddress::of_url(rule.subsection()?)?;
            let rest = address.path.strip_prefix(&base.path)?;
            let url = Url::parse(&format!("{}{rest}", rule.value)).ok()?;
            (base.is_same_server(address) && is_on_server(&rule.value.parse().ok()?, &url))
                .then_some(url)
        })
    }

    /// The last value of a setting such as `http.proxy` for a server, or else the last general one.
    fn for_server(&self, name: &'static str, to: &Destination) -> Option<&Entry> {
        let urls = ["https", "http"].map(|scheme| Url::parse(&format!("{scheme}://{to}")).ok());
        let is_its = |entry: &&Entry| {
            let pattern = entry.subsection().and_then(|it| Url::parse(it).ok());
            pattern.is_some_and(|it| urls.iter().flatten().any(|url| is_on_server(&it, url)))
        };
        self.all(name)
            .rfind(is_its)
            .or_else(|| self.all(name).rfind(|it| it.subsection().is_none()))
    }

    /// A server whose certificate is not checked gets no credential, and its TLS is left alone.
    pub fn skips_verification(&self, to: &Destination) -> bool {
        let value = self.for_server("http.sslverify", to).map(|it| it.value.to_lowercase());
        value.is_some_and(|value| ["false", "no", "off", "0"].contains(&value.as_str()))
    }

    /// Whoever picks the proxy and the authorities can read the credential, so only a trusted file may.
    pub fn route(&self, to: &Destination) -> Route {
        let value =
            |name| Some(self.for_server(name, to).filter(|it| it.is_trusted)?.value.clone());
        let authorities = std::env::var("GIT_SSL_CAINFO").ok().or_else(|| value("http.sslcainfo"));
        let authorities = authorities.map(|file| self.home.join(file.trim_start_matches("~/")));
        let authorities = authorities.filter(|file| self.programs.is_trusted(file));
        Route { proxy: value("http.proxy"), authorities }
    }
}

/// Where git's settings depart from the environment about how to reach a server.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Route {
    proxy: Option<String>,
    authorities: Option<PathBuf>,
}

impl Route {
    /// `None` if the usual dialer has to do, as for a SOCKS proxy.
    pub fn dialer(&self) -> Option<Dialer> {
        let lookup = |name: &str| {
            let of_git = match name {
                "http_proxy" | "https_proxy" => self.proxy.clone(),
                "NODE_EXTRA_CA_CERTS" => {
                    self.authorities.as_ref().map(|it| it.to_string_lossy().into())
                }
                _ => None,
            };
            of_git.or_else(|| std::env::var(name).ok())
        };
        Dialer::from_env(lookup).ok().filter(|_| *self != Self::default())
    }
}

fn name_of(url: &str) -> Option<String> {
    SshAddress::of_url(url).map(|it| it.name()).or_else(|| web_name(&url.parse().ok()?))
}

/// The name of a repository in dialogs and grants.
pub fn web_name(url: &Url) -> Option<String> {
    let path = url.path().trim_end_matches('/');
    let path = without_suffix(path.strip_suffix("/info/lfs").unwrap_or(path));
    Some(format!("{}{path}", origin(&Endpoint::from_url(url).ok()?)))
}

pub fn origin(server: &Endpoint) -> String {
    let scheme = if server.scheme == Scheme::Https { "https" } else { "http" };
    format!("{scheme}://{}", server.authority())
}

/// A `*` in the pattern stands for one label of the host.
fn is_on_server(pattern: &Url, url: &Url) -> bool {
    let labels =
        |url: &Url| url.host_str().unwrap_or_default().split('.').map(String::from).collect();
    let (wanted, given): (Vec<_>, Vec<_>) = (labels(pattern), labels(url));
    (pattern.scheme(), pattern.port(), wanted.len()) == (url.scheme(), url.port(), given.len())
        && wanted.iter().zip(&given).all(|(wanted, given)| wanted == "*" || wanted == given)
}

fn is_below(pattern: &Url, url: &Url) -> bool {
    let rest = without_suffix(url.path()).strip_prefix(without_suffix(pattern.path()));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
