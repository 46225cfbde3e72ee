//! Finds the addresses and the credentials in tools' settings, and pairs them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::downloads::Kind;
use super::syntax::{self, Entries};
use super::table::{Field, RULES, Rule, STAND_INS, Star, VARIABLES};
use crate::network::Endpoint;
use crate::secrets::addresses::{split_list, without_credentials};
use crate::secrets::formats::has_placeholder;

/// Of addresses, and of credentials for a place. The first ones count.
pub const MAX_REGISTRIES: usize = 256;

pub type Variables = BTreeMap<String, String>;

/// An address, and the credential for its downloads.
#[derive(Clone)]
pub struct Registry {
    pub kind: Kind,
    pub target: Endpoint,
    /// Ends with a slash.
    pub url: Url,
    pub login: Login,
    /// Set if the pairing rests on this file, which a box could have written.
    pub named_by: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Login {
    /// Says to the user which credential this is.
    pub label: String,
    /// `None` for a password that Maven has encrypted.
    pub header: Option<(HeaderName, HeaderValue)>,
    /// The password as it is before base64.
    pub password: Option<String>,
    in_open_file: Option<PathBuf>,
}

/// Who could have written a file.
#[derive(Clone, Copy)]
pub enum Author<'a> {
    User,
    /// The file is open to a box. `visible` are the variables that the box has anyway.
    Box {
        file: &'a Path,
        hides_tokens: bool,
        visible: &'a Variables,
    },
}

#[derive(Clone)]
struct Address {
    kind: Kind,
    url: Url,
    /// The family, and the name as a variable would spell it.
    name: Option<(&'static str, String)>,
    /// From the URL itself.
    login: Option<Login>,
    in_open_file: Option<PathBuf>,
}

/// All that the files have said so far. A later file wins.
#[derive(Clone, Default)]
pub struct Settings {
    addresses: Vec<Address>,
    by_name: BTreeMap<(&'static str, String), Login>,
    by_place: BTreeMap<String, Login>,
    by_host: BTreeMap<String, Login>,
}

/// One file, while it is read.
struct Source<'a> {
    tool: &'a str,
    author: Author<'a>,
    variables: &'a Variables,
    /// Maven's, which `${name}` refers to.
    properties: BTreeMap<&'a str, &'a str>,
}

impl Settings {
    pub fn add_netrc(&mut self, text: &str) {
        for [host, user, password] in syntax::of_netrc(text) {
            let fields = BTreeMap::from([(Field::User, user), (Field::Password, password)]);
            if let Some(login) = Login::of(".netrc".into(), &fields) {
                self.by_host.entry(host.to_lowercase()).or_insert(login);
            }
        }
    }

    pub fn add(&mut self, tool: &str, entries: &Entries, author: Author, variables: &Variables) {
        let properties = entries
            .iter()
            .filter_map(|(name, value)| Some((name.split_once(".properties.")?.1, value.as_str())));
        let source = Source { tool, author, variables, properties: properties.collect() };
        for rule in RULES.iter().filter(|rule| rule.tools.contains(&tool)) {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for (name, value) in entries {
                if let Some((field, star)) = rule.field_of(name) {
                    groups.entry(star).or_default().push((field, value.as_str()));
                }
            }
            groups.iter().for_each(|(star, fields)| self.add_group(&source, rule, star, fields));
        }
    }

    fn add_group(&mut self, source: &Source, rule: &Rule, star: &str, fields: &[(Field, &str)]) {
        let name = fields.iter().rfind(|(field, _)| *field == Field::Name).map_or(star, |it| it.1);
        let key = |name: &str| match rule.star {
            // Maven's ids never pass through a variable, so each spelling is another server.
            Star::Name(family @ "maven") => Some((family, name.to_owned())),
            Star::Name(family) => Some((family, name.to_uppercase().replace(['-', '.'], "_"))),
            _ => None,
        };
        match (key(name), rule.star) {
            (Some(key), _) => {
                let label = format!("{}:{name}", key.0).trim_end_matches(':').to_owned();
                self.by_name.extend(source.login(label, fields).map(|login| (key, login)));
            }
            (_, Star::Place) if star.contains("//") && self.by_place.len() < MAX_REGISTRIES => {
                let place = source.plain_text(star).map(|it| it.trim_end_matches('/').to_owned());
                self.by_place.extend(place.zip(source.login(source.tool.into(), fields)));
            }
            _ => {}
        }
        for (_, list) in fields.iter().filter(|(field, _)| *field == Field::Url) {
            // In a file of the user's, one variable may hold a whole address with its password.
            let whole = matches!(source.author, Author::User).then(|| source.plain_text(list));
            for (item, _) in split_list(whole.flatten().as_deref().unwrap_or(list)) {
                // Go's list may go on with a word in place of an address.
                let before_word =
                    item.rsplit_once([',', '|']).filter(|it| ["direct", "off"].contains(&it.1));
                let item = before_word.map_or(item, |it| it.0).trim();
                // uv's variables may give an index its name.
                let named = item.split_once('=').filter(|(name, _)| !name.contains('/'));
                let (name, item) = named.unwrap_or((name, item));
                if self.addresses.len() < MAX_REGISTRIES {
                    self.addresses.extend(source.address(rule.kind, item, key(name)));
                }
            }
        }
    }

    /// The variables that the box gets in place of those with a credential.
    pub fn stand_ins(&self) -> impl Iterator<Item = (String, &'static str)> {
        let is_plain = |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        self.by_name.keys().filter(move |(_, name)| is_plain(name)).flat_map(|(family, name)| {
            let its = STAND_INS.iter().filter(move |(of, ..)| of == family);
            its.map(move |(_, variable, value)| (variable.replace('*', name), *value))
        })
    }

    /// The longest path comes first, as npm picks its tokens.
    pub fn registries(&self) -> Vec<Registry> {
        let places: Vec<_> = self.by_place.iter().filter_map(|it| self.at_place(it)).collect();
        let paired = self.addresses.iter().rev().filter_map(|address| {
            let Address { kind, url, name, login, in_open_file } = address;
            let named = name.as_ref().and_then(|name| self.by_name.get(name));
            let of_host = || match kind {
                Kind::Npm => {
                    let is_above = |it: &&Registry| url.as_str().starts_with(it.url.as_str());
                    let above = places.iter().filter(is_above);
                    above.max_by_key(|it| it.url.path().len()).map(|it| &it.login)
                }
                Kind::Python | Kind::Go => {
                    let with_port = &url[Position::BeforeHost..Position::AfterPort];
                    self.by_host.get(with_port).or(self.by_host.get(url.host_str()?))
                }
                Kind::Cargo | Kind::Maven => None,
            };
            // A user with no password is a token, unless the password is kept elsewhere.
            let whole = login.as_ref().filter(|login| login.password.is_some());
            let login = whole.or(named).or_else(of_host).or(login.as_ref())?;
            Registry::new(*kind, url.clone(), login, in_open_file)
        });
        let mut all: Vec<_> = paired.chain(places.clone()).collect();
        all.sort_by_key(|it| std::cmp::Reverse(it.url.path().len()));
        all
    }

    /// A token goes over plain HTTP only if a registry's own address does.
    fn at_place(&self, (place, login): (&String, &Login)) -> Option<Registry> {
        if !place.starts_with("//") {
            return Registry::new(Kind::Npm, as_folder(place)?, login, &None);
        }
        let plain = as_folder(&format!("http:{place}"))?;
        let mut of_npm = self.addresses.iter().filter(|address| address.kind == Kind::Npm);
        match of_npm.find(|address| address.url.origin() == plain.origin()) {
            Some(address) => Registry::new(Kind::Npm, plain, login, &address.in_open_file),
            None => Registry::new(Kind::Npm, as_folder(&format!("https:{place}"))?, login, &None),
        }
    }
}

impl Registry {
    fn new(kind: Kind, url: Url, login: &Login, in_open_file: &Option<PathBuf>) -> Option<Self> {
        let named_by = in_open_file.clone().or(login.in_open_file.clone());
        let target = Endpoint::from_url(&url).ok()?;
        Some(Self { kind, target, url, login: login.clone(), named_by })
    }
}

impl Source<'_> {
    fn in_open_file(&self) -> Option<PathBuf> {
        if let Author::Box { file, .. } = self.author { Some(file.into()) } else { None }
    }

    /// Notes in `used` each variable that goes into the text.
    fn expand(&self, text: &str, from: &Variables, used: &mut BTreeSet<String>) -> Option<String> {
        let mut lookup = |name: &str| {
            let variable = name.strip_prefix("env.").unwrap_or(name);
            let value = from.get(variable).inspect(|_| _ = used.insert(variable.into()));
            value.cloned().or(self.properties.get(name).map(|it| it.to_string()))
        };
        match (self.tool, text.strip_prefix('$')) {
            ("bun", Some(name)) if !name.starts_with('{') => lookup(name),
            ("npm" | "pnpm" | "yarn" | "bun" | "pip" | "maven", _) => {
                syntax::expanded(text, &mut lookup)
            }
            _ => Some(text.into()),
        }
    }

    /// A secret in an address would show in the dialog, and in which connections boxgate reads.
    fn plain_text(&self, text: &str) -> Option<String> {
        let from =
            if let Author::Box { visible, .. } = self.author { visible } else { self.variables };
        self.expand(text, from, &mut BTreeSet::new())
    }

    fn login(&self, label: String, fields: &[(Field, &str)]) -> Option<Login> {
        let mut used = BTreeSet::new();
        let secret = fields.iter().filter(|(field, _)| !matches!(field, Field::Url | Field::Name));
        let filled = secret
            .map(|(field, text)| Some((*field, self.expand(text, self.variables, &mut used)?)));
        let mut filled: BTreeMap<_, _> = filled.flatten().collect();
        filled.retain(|_, value| !value.is_empty() && !has_placeholder(value.as_bytes()));
        // Only an address or one of uv's variables may have a token as its user.
        let may_be_token = self.tool == VARIABLES || fields.contains(&(Field::Password, ""));
        if !may_be_token
            && !filled.keys().any(|it| matches!(it, Field::Password | Field::Base64Password))
        {
            filled.remove(&Field::User);
        }
        let label = match self.author {
            Author::User => label,
            // The user must hear of each variable, since a box may have chosen any.
            Author::Box { .. } if !used.is_empty() => Vec::from_iter(used).join(","),
            Author::Box { file, hides_tokens: true, .. } => file.to_string_lossy().into_owned(),
            Author::Box { .. } => return None,
        };
        let login = Login::of(label, &filled)?;
        let is_encrypted = |it: &String| it.starts_with('{') && it.ends_with('}');
        let is_usable = self.tool != "maven" || !login.password.as_ref().is_some_and(is_encrypted);
        let header = login.header.filter(|_| is_usable);
        Some(Login { header, in_open_file: self.in_open_file(), ..login })
    }

    fn address(
        &self,
        kind: Kind,
        text: &str,
        name: Option<(&'static str, String)>,
    ) -> Option<Address> {
        // The index of any other registry of cargo's is a git repository.
        let text = if kind == Kind::Cargo { text.strip_prefix("sparse+")? } else { text };
        let clean = without_credentials(text);
        let url = as_folder(&self.plain_text(&clean)?)?;
        let after_user = clean.split_once("://").map(|(_, rest)| format!("@{rest}"));
        let user = text.split_once("://").zip(after_user).and_then(|((_, rest), after_user)| {
            Some(percent_decode_str(rest.rsplit_once(&after_user)?.0).decode_utf8_lossy())
        });
        let login = user.as_deref().map(|user| user.split_once(':').unwrap_or((user, "")));
        let login = match login {
            Some((user, password)) => {
                let fields = [(Field::User, user), (Field::Password, password)];
                let login = self.login(self.tool.into(), &fields);
                // The box has this password, and sends it itself.
                (login.is_some() || password.is_empty()).then_some(login)?
            }
            None => None,
        };
        Some(Address { kind, url, name, login, in_open_file: self.in_open_file() })
    }
}

impl Login {
    fn of(label: String, fields: &BTreeMap<Field, String>) -> Option<Self> {
        let get = |field| fields.get(&field).cloned();
        let decoded = |field| String::from_utf8(STANDARD.decode(get(field)?).ok()?).ok();
        let password = get(Field::Password).or_else(|| decoded(Field::Base64Password));
        let by_parts = (get(Field::User), password.clone());
        let basic = match (get(Field::Pair), by_parts) {
            (Some(pair), _) if !pair.contains(':') => Some(pair),
            (Some(pair), _) => Some(STANDARD.encode(pair)),
            (None, (None, None)) => None,
            (None, (user, password)) => {
                Some(STANDARD.encode([user, password].map(Option::unwrap_or_default).join(":")))
            }
        };
        let bearer = get(Field::Token).map(|token| format!("Bearer {token}"));
        let (name, value) = match bearer.or(basic.map(|basic| format!("Basic {basic}"))) {
            Some(value) => (AUTHORIZATION, value),
            None => {
                let name = get(Field::Header).map_or(Ok(AUTHORIZATION), |name| name.parse());
                // Another header, such as `Host`, could change what the request does.
                let is_for_login = |name: &HeaderName| {
                    ["auth", "token", "key"].iter().any(|word| name.as_str().contains(word))
                };
                (name.ok().filter(is_for_login)?, get(Field::Value)?)
            }
        };
        let mut value: HeaderValue = value.trim().parse().ok()?;
        value.set_sensitive(true);
        Some(Self { label, header: Some((name, value)), password, in_open_file: None })
    }
}

fn as_folder(url: &str) -> Option<Url> {
    let url = Url::parse(&format!("{}/", url.trim_end_matches('/'))).ok()?;
    let is_bare = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    (matches!(url.scheme(), "http" | "https") && is_bare && url.fragment().is_none()).then_some(url)
}
