//! Turns the parsed file into services, and refuses each value that could reach the host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde_saphyr::Spanned;

use super::syntax::{self, Shape, Text};
use super::{Bind, COMPOSE_FILE, Compose, Health, Port, PortPicker, Service, Storage};
use crate::base::config::ports::{is_reserved_port, stable_ports};
use crate::base::error::{Error, Result};
use crate::base::text;

const MAX_SERVICES: usize = 16;
const MAX_PORTS: usize = 64;
const MAX_HEALTH_WAIT: Duration = Duration::from_secs(600);

struct Checker<'a> {
    root: &'a Path,
    file: &'a str,
    pick_port: PortPicker<'a>,
    volumes: BTreeSet<String>,
    /// The host's ports that services of this file already use.
    outside: BTreeSet<u16>,
    /// The service that listens on each port of the network that the services share.
    inside: BTreeMap<u16, String>,
}

pub fn file(
    parsed: syntax::File,
    root: &Path,
    file: &str,
    pick_port: PortPicker,
) -> Result<Compose> {
    if parsed.services.len() > MAX_SERVICES {
        return Err(Error::usage(format!("{file}: services: more than {MAX_SERVICES}")));
    }
    let mut checker = Checker {
        root,
        file,
        pick_port,
        volumes: parsed.volumes.into_keys().collect(),
        outside: BTreeSet::new(),
        inside: BTreeMap::new(),
    };
    let (mut waiting, mut variables) = (Vec::new(), BTreeSet::new());
    for (name, service) in &parsed.services {
        let checked = checker.service(name, service)?;
        if !variables.insert(checked.url_variable()) {
            let why = format!("another name differs from `{name}` only in - and _");
            return Err(checker.refuse("services", service, &why).fix("rename one of them"));
        }
        waiting.push((checked, service));
    }
    let mut services: Vec<Service> = Vec::new();
    while let Some((_, first)) = waiting.first() {
        let has_started = |name: &&str| services.iter().any(|service| service.name == *name);
        let is_next = |(_, of): &(_, &Spanned<syntax::Service>)| {
            dependencies(&of.value).iter().all(has_started)
        };
        let Some(next) = waiting.iter().position(is_next) else {
            let why = "it names no service of this file, or goes round in a circle";
            return Err(match &first.value.depends_on {
                Some(list) => checker.refuse("depends_on", list, why),
                None => checker.refuse("depends_on", first, why),
            });
        };
        services.push(waiting.remove(next).0);
    }
    Ok(Compose { services })
}

fn dependencies(service: &syntax::Service) -> Vec<&str> {
    match service.depends_on.as_ref().map(|needs| &needs.value) {
        None => Vec::new(),
        Some(Shape::One(name)) => vec![name],
        Some(Shape::List(names)) => names.iter().map(|name| name.value.as_str()).collect(),
        Some(Shape::Map(names)) => names.keys().map(String::as_str).collect(),
    }
}

/// The rule is strict because a name becomes a host name, and part of the names of a variable, a
/// container or a volume.
fn is_plain_name(name: &str) -> bool {
    name.len() <= 40
        && name != "localhost"
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
}

impl Checker<'_> {
    fn origin<T>(&self, key: &str, at: &Spanned<T>) -> String {
        format!("{}:{}: {key}", self.file, at.referenced.line())
    }

    fn refuse<T>(&self, key: &str, at: &Spanned<T>, why: &str) -> Error {
        let why = text::shortened(&text::one_line(why), 300);
        Error::usage(format!("{}: {why}", self.origin(key, at)))
    }

    fn service(&mut self, name: &str, at: &Spanned<syntax::Service>) -> Result<Service> {
        if !is_plain_name(name) {
            let why = format!("`{name}` is no name: use a-z first, then a-z, 0-9, - and _");
            return Err(self.refuse("services", at, &why));
        }
        let from = &at.value;
        let mut ports = Vec::new();
        let published = from.ports.iter().map(|port| ("ports", port));
        for (key, port) in published.chain(from.expose.iter().map(|port| ("expose", port))) {
            ports.extend(self.port(name, key, port)?);
        }
        let mut storage: BTreeMap<_, _> =
            from.volumes.iter().map(|volume| self.storage(volume)).collect::<Result<_>>()?;
        if let Some(at) = &from.tmpfs {
            for path in self.words("tmpfs", at)? {
                storage.insert(self.target("tmpfs", at, &path)?, Storage::Temporary);
            }
        }
        let text = |key, at: &Option<Text>| {
            at.as_ref().map(|at| self.text(key, at, &at.value)).transpose()
        };
        let words = |key, at: &Option<_>| at.as_ref().map(|at| self.words(key, at)).transpose();
        let environment = from.environment.as_ref().map(|at| self.environment(at));
        Ok(Service {
            name: name.into(),
            image: self.image(&from.image)?,
            command: words("command", &from.command)?,
            entrypoint: words("entrypoint", &from.entrypoint)?,
            environment: environment.transpose()?.unwrap_or_default(),
            user: text("user", &from.user)?,
            working_dir: text("working_dir", &from.working_dir)?,
            health: from.healthcheck.as_ref().map(|it| self.health(it)).transpose()?.flatten(),
            ports,
            storage,
        })
    }

    /// Refuses `$VARIABLE`. Compose would fill in the user's variables, which may hold secrets.
    fn text<T>(&self, key: &str, at: &Spanned<T>, text: &str) -> Result<String> {
        let pieces: Vec<_> = text.split("$$").collect();
        if pieces.iter().any(|piece| piece.contains(['$', '\0'])) {
            return Err(self
                .refuse(key, at, "your variables are not filled in")
                .fix("write the value itself, and $$ for a dollar sign"));
        }
        Ok(pieces.join("$"))
    }

    fn without_dollar<'t>(&self, key: &str, at: &'t Text) -> Result<&'t str> {
        if at.value.contains(['$', '\0']) {
            return Err(self
                .refuse(key, at, "`$` is not allowed here")
                .fix("write the value itself"));
        }
        Ok(at.value.trim())
    }

    fn image(&self, at: &Text) -> Result<String> {
        let image = self.without_dollar("image", at)?;
        let is_reference = image.starts_with(|first: char| first.is_ascii_alphanumeric())
            && !image.contains("..")
            && image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
        is_reference
            .then(|| image.to_owned())
            .ok_or_else(|| self.refuse("image", at, "this is no image's name"))
    }

    fn words(&self, key: &str, at: &Spanned<Shape<Text>>) -> Result<Vec<String>> {
        match &at.value {
            Shape::One(line) => shlex::split(&self.text(key, at, line)?)
                .ok_or_else(|| self.refuse(key, at, "a quote is not closed")),
            Shape::List(words) => words.iter().map(|at| self.text(key, at, &at.value)).collect(),
            Shape::Map(_) => Err(self.refuse(key, at, "it takes text or a list")),
        }
    }

    fn environment(
        &self,
        at: &Spanned<Shape<Spanned<Option<String>>>>,
    ) -> Result<BTreeMap<String, String>> {
        let pair = |at: &Spanned<()>, name: &str, value: Option<&str>| {
            let Some(value) = value.filter(|_| !name.is_empty() && !name.contains('=')) else {
                let why = format!("`{name}` has no value, and your own is not passed");
                return Err(self.refuse("environment", at, &why).fix("write NAME: value"));
            };
            Ok((self.text("environment", at, name)?, self.text("environment", at, value)?))
        };
        fn place<T>(at: &Spanned<T>) -> Spanned<()> {
            Spanned::new((), at.referenced, at.defined)
        }
        match &at.value {
            Shape::One(_) => Err(self.refuse("environment", at, "it takes a list or a mapping")),
            Shape::List(lines) => (lines.iter())
                .map(|at| match at.value.split_once('=') {
                    Some((name, value)) => pair(&place(at), name, Some(value)),
                    None => pair(&place(at), &at.value, None),
                })
                .collect(),
            Shape::Map(pairs) => {
                pairs.iter().map(|(name, at)| pair(&place(at), name, at.value.as_deref())).collect()
            }
        }
    }

    /// Returns `None` if the service has already listed this port.
    fn port(&mut self, service: &str, key: &str, at: &Text) -> Result<Option<Port>> {
        let spec = self.without_dollar(key, at)?;
        let number = |text: &str| {
            let why = "it takes one TCP port, as 5432, 5433:5432 or 127.0.0.1:5433:5432";
            text.parse().ok().filter(|port| *port > 0).ok_or_else(|| self.refuse(key, at, why))
        };
        let parts: Vec<_> = spec.strip_suffix("/tcp").unwrap_or(spec).rsplitn(3, ':').collect();
        let (outside, inside): (Option<u16>, u16) = match parts[..] {
            [inside] | [inside, "", "127.0.0.1"] => (None, number(inside)?),
            [inside, outside] | [inside, outside, "127.0.0.1"] => {
                (Some(number(outside)?), number(inside)?)
            }
            _ => {
                let refusal = self.refuse(key, at, "a port can be published on loopback only");
                return Err(refusal.fix("leave the address out, or write 127.0.0.1"));
            }
        };
        match self.inside.insert(inside, service.into()) {
            Some(other) if other == service => return Ok(None),
            Some(other) => {
                let why = format!("{other} has port {inside} too, and services share one network");
                return Err(self.refuse(key, at, &why).fix("have one of them listen on another"));
            }
            None if self.inside.len() > MAX_PORTS => {
                return Err(self.refuse(key, at, &format!("more than {MAX_PORTS} ports")));
            }
            None => {}
        }
        let is_free = |port: &u16| !is_reserved_port(*port) && !self.outside.contains(port);
        let outside = match outside {
            Some(port) => Some(port),
            None => {
                let candidates = stable_ports(self.root, service, inside).filter(is_free);
                (self.pick_port)(self.root, service, inside, candidates.collect())?
            }
        };
        let outside = outside
            .filter(is_free)
            .ok_or_else(|| self.refuse(key, at, "the host's port is taken"))?;
        self.outside.insert(outside);
        Ok(Some(Port { inside, outside }))
    }

    /// Checks the path in the container at which something is mounted.
    fn target<T>(&self, key: &str, at: &Spanned<T>, path: &str) -> Result<String> {
        let is_plain = path.starts_with('/')
            && Path::new(path).file_name().is_some()
            && !path.contains([':', ',', '$'])
            && !Path::new(path).components().any(|part| part == Component::ParentDir);
        let why = "the path in the container must be absolute, and below /";
        is_plain
            .then(|| path.trim_end_matches('/').to_owned())
            .ok_or_else(|| self.refuse(key, at, why))
    }

    fn storage(&self, at: &Text) -> Result<(String, Storage)> {
        let refuse = |why: &str| self.refuse("volumes", at, why);
        let parts: Vec<_> = self.without_dollar("volumes", at)?.split(':').collect();
        let (source, target, writable) = match parts[..] {
            [target] => return Ok((self.target("volumes", at, target)?, Storage::Anonymous)),
            [source, target] | [source, target, "rw"] => (source, target, true),
            [source, target, "ro"] => (source, target, false),
            _ => return Err(refuse("it takes SOURCE:TARGET, and then :ro or :rw at most")),
        };
        let storage = if source.starts_with(['.', '/', '~']) {
            let source = self.in_workspace(source).ok_or_else(|| {
                refuse(&format!("{source} is outside the project"))
                    .fix("name a path of the project, relative to .boxgate")
            })?;
            Storage::Bind(Bind { source, origin: self.origin("volumes", at) })
        } else if is_plain_name(source) && self.volumes.contains(source) {
            Storage::Volume { name: source.into(), writable }
        } else {
            return Err(refuse(&format!("there is no volume `{source}`")).fix(
                "list it, in lower case, under the file's own `volumes:`; a path starts with a dot",
            ));
        };
        Ok((self.target("volumes", at, target)?, storage))
    }

    /// Resolves a bind's source, or returns `None` if it is outside the workspace. As in Compose,
    /// the path is relative to the file's folder, and `..` is resolved without following links.
    fn in_workspace(&self, source: &str) -> Option<PathBuf> {
        let mut path = PathBuf::new();
        for part in self.root.join(COMPOSE_FILE).with_file_name(source).components() {
            match part {
                Component::ParentDir => _ = path.pop(),
                other => path.push(other),
            }
        }
        Some(path).filter(|path| path.starts_with(self.root) && !source.starts_with('~'))
    }

    fn health(&self, from: &syntax::Healthcheck) -> Result<Option<Health>> {
        let words = match &from.test.value {
            Shape::One(line) => vec!["CMD-SHELL".into(), self.text("test", &from.test, line)?],
            _ => self.words("test", &from.test)?,
        };
        if words == ["NONE"] {
            return Ok(None);
        }
        let why = "a list starts with CMD or CMD-SHELL, and goes on with the command";
        let test = Health::command(&words).ok_or_else(|| self.refuse("test", &from.test, why))?;
        let seconds = |key, at: &Option<Text>, default| {
            let Some(at) = at else { return Ok(Duration::from_secs(default)) };
            let parsed = at.value.parse::<jiff::SignedDuration>().ok();
            let parsed = parsed.and_then(|span| Duration::try_from(span).ok());
            parsed.ok_or_else(|| self.refuse(key, at, "it takes a time, such as 5s or 1m30s"))
        };
        let tries =
            seconds("interval", &from.interval, 30)?.saturating_mul(from.retries.unwrap_or(3));
        let start_timeout = seconds("start_period", &from.start_period, 0)?.saturating_add(tries);
        Ok(Some(Health {
            test,
            timeout: seconds("timeout", &from.timeout, 30)?.min(MAX_HEALTH_WAIT),
            start_timeout: start_timeout.min(MAX_HEALTH_WAIT),
        }))
    }
}

impl Health {
    /// The command line for a health check's `test`, in the list form of Compose files and images.
    pub fn command(test: &[String]) -> Option<Vec<String>> {
        match test {
            [kind, command @ ..] if kind == "CMD" && !command.is_empty() => Some(command.to_vec()),
            [kind, line @ ..] if kind == "CMD-SHELL" && !line.is_empty() => {
                Some(vec!["/bin/sh".into(), "-c".into(), line.join(" ")])
            }
            _ => None,
        }
    }
}
