//! Finds the credential that the user's git would send to a repository over HTTP.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use tokio::process::Command;
use url::Url;

use super::programs::plain_words;
use super::settings::Settings;
use crate::base::error::Result;
use crate::base::host::files::read_own;
use crate::network::Redactor;

#[derive(Default)]
pub struct Login {
    pub headers: HeaderMap,
    pub secrets: Redactor,
    /// What a helper has printed. It gets this back once the server has taken it.
    of_helper: Option<String>,
}

pub enum Source {
    ExtraHeaders,
    Password(String, String),
    /// The URL has the user's name, if the settings give one.
    Helpers(Url),
}

impl Login {
    pub fn of_headers<'a>(headers: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut login = Self::default();
        headers.into_iter().for_each(|(name, value)| login.add(name, value));
        login
    }

    fn add(&mut self, name: &str, value: &str) {
        let parsed = (name.trim().parse::<HeaderName>(), value.trim().parse::<HeaderValue>());
        if let (Ok(name), Ok(mut value)) = parsed {
            value.set_sensitive(true);
            if !["accept", "content-type", "transfer-encoding"].contains(&name.as_str()) {
                self.secrets.add(&value);
            }
            self.headers.append(name, value);
        }
    }

    fn add_password(&mut self, user: &str, password: &str) {
        let secret = if password.is_empty() { user } else { password };
        if let Ok(secret) = secret.parse() {
            self.secrets.add(&secret);
        }
        let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.add(AUTHORIZATION.as_str(), &format!("Basic {pair}"));
    }
}

impl Settings {
    /// The places that may have a credential, in the order in which git tries them. This runs nothing.
    pub fn sources(&self, url: &Url) -> Vec<Source> {
        let mut sources = Vec::new();
        let extra = self.extra_headers(url).headers;
        sources.extend((!extra.is_empty()).then_some(Source::ExtraHeaders));
        if extra.contains_key(AUTHORIZATION) {
            return sources;
        }
        let mut for_helpers = url.clone();
        if let Some(own) = self.url_with_login(url) {
            let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let password = decoded(own.password().unwrap_or_default());
            sources.push(Source::Password(decoded(own.username()), password));
            if own.password().is_some() {
                return sources;
            }
            _ = for_helpers.set_username(own.username());
        }
        let netrc = self.home.join(".netrc").canonicalize().ok();
        let netrc = netrc.and_then(|file| read_own(&file).ok()?).unwrap_or_default();
        let in_netrc = netrc_login(&netrc, url.host_str().unwrap_or_default());
        sources.extend(in_netrc.map(|(user, password)| Source::Password(user, password)));
        if !self.list("credential.helper", Some(url)).is_empty() || self.askpass().is_some() {
            sources.push(Source::Helpers(for_helpers));
        }
        sources
    }

    pub async fn login(&self, url: &Url, source: &Source) -> Result<Option<Login>> {
        let mut login = self.extra_headers(url);
        match source {
            Source::ExtraHeaders => {}
            Source::Password(user, password) => login.add_password(user, password),
            Source::Helpers(url) => {
                let asked = format!("capability[]=authtype\nurl={url}\n\n");
                let Some(printed) = self.credential("fill", url, &asked).await? else {
                    return Ok(None);
                };
                let field = |name| printed.lines().find_map(|line| line.strip_prefix(name));
                match ["authtype=", "credential=", "username=", "password="].map(field) {
                    [Some(kind), Some(token), ..] => {
                        login.add(AUTHORIZATION.as_str(), &format!("{kind} {token}"))
                    }
                    [.., Some(user), Some(password)] => login.add_password(user, password),
                    _ => return Ok(None),
                }
                login.of_helper = Some(printed);
            }
        }
        Ok(Some(login))
    }

    /// Lets the helpers store a credential, as git does. One that the server refuses is never
    /// erased, because the box may have provoked that.
    pub async fn approve(&self, url: &Url, login: &Login) {
        if let Some(printed) = &login.of_helper {
            _ = self.credential("approve", url, printed).await;
        }
    }

    fn extra_headers(&self, url: &Url) -> Login {
        let entries = self.list("http.extraheader", Some(url));
        Login::of_headers(entries.iter().filter_map(|entry| entry.value.split_once(':')))
    }

    fn askpass(&self) -> Option<String> {
        let program = std::env::var("GIT_ASKPASS").ok();
        program.filter(|it| it.starts_with('/') && self.programs.is_trusted(it.as_ref()))
    }

    /// Git reads no file here. It gets only the settings that have been checked.
    async fn credential(&self, action: &str, url: &Url, input: &str) -> Result<Option<String>> {
        let helpers = self.list("credential.helper", Some(url));
        for helper in &helpers {
            self.check_command(helper, self.is_installed_helper(&helper.value))?;
        }
        let others = self.all("credential http").filter(|entry| {
            !entry.is("credential.helper")
                && (entry.is_trusted || entry.is("credential.username credential.usehttppath"))
        });
        let helpers = helpers.iter().map(|helper| ("credential.helper", &helper.value));
        let config: Vec<_> = others.map(|it| (it.key.as_str(), &it.value)).chain(helpers).collect();
        let prepare = |git: &mut Command| {
            for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_CONFIG_PARAMETERS"] {
                git.env_remove(name);
            }
            git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
            git.env("GIT_TERMINAL_PROMPT", "0")
                .env("GIT_ASKPASS", self.askpass().unwrap_or_default());
            git.env("GIT_CONFIG_COUNT", config.len().to_string());
            for (index, (key, value)) in config.iter().enumerate() {
                git.env(format!("GIT_CONFIG_KEY_{index}"), key);
                git.env(format!("GIT_CONFIG_VALUE_{index}"), value);
            }
            git.args(["-C", "/", "credential", action]);
        };
        self.output("git", input, prepare).await
    }

    /// Whether the line only picks a helper that the user has installed: one of git's by its name, or
    /// what `gh auth setup-git` writes.
    fn is_installed_helper(&self, line: &str) -> bool {
        let words = plain_words(line.trim_start_matches('!')).unwrap_or_default();
        match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [name] => !line.starts_with('!') && !name.contains('/'),
            ["cache", option] if !line.starts_with('!') => option.starts_with("--timeout="),
            [program, "auth", "git-credential"] => {
                let path = Path::new(program);
                (path.ends_with("gh") || path.ends_with("glab"))
                    && self
                        .programs
                        .find(&path.file_name().unwrap_or_default().to_string_lossy())
                        .is_some_and(|found| found == path || !program.contains('/'))
            }
            _ => false,
        }
    }
}

/// The `default` entry is passed over, since it would go to any server that the box names.
fn netrc_login(netrc: &str, host: &str) -> Option<(String, String)> {
    let lines = netrc.trim_start_matches('\u{feff}').lines();
    let lines = lines.filter(|line| !line.trim_start().starts_with('#'));
    let mut words = lines.flat_map(|line| match line.contains('"') {
        true => shlex::split(line).unwrap_or_default(),
        false => line.split_whitespace().map(String::from).collect(),
    });
    let (mut is_its, mut user, mut password) = (false, None, None);
    while let Some(word) = words.next() {
        match word.as_str() {
            "machine" | "default" if password.is_some() => break,
            "machine" => is_its = words.next()?.eq_ignore_ascii_case(host),
            "default" => is_its = false,
            "login" => user = words.next().filter(|_| is_its),
            "password" => password = words.next().filter(|_| is_its),
            _ => {}
        }
    }
    Some((user.unwrap_or_default(), password?))
}
