//! What a key says about its value.

use super::shapes::is_plain;
use crate::secrets::detect::{self, SECRET_WORDS, is_listed};
use crate::secrets::randomness::words_in;
use crate::secrets::tokens;

/// Frameworks put the variables with these prefixes into the code that browsers get.
const PUBLIC_PREFIXES: &str = "VITE_ NEXT_PUBLIC_ REACT_APP_ PUBLIC_ EXPO_PUBLIC_ NUXT_PUBLIC_
    GATSBY_ VUE_APP_ NG_APP_ STORYBOOK_ REDWOOD_ENV_ PLASMO_PUBLIC_";

/// A key that ends in one of these picks one of a few choices, even a key about passwords.
const CHOICES: &str = "type kind mode method strategy provider driver adapter backend engine
    algorithm alg scheme protocol format level policy store storage encoding charset collation";
/// A key that ends in one of these holds a name that is no secret, unless the key speaks of one.
const SETTINGS: &str = "env environment stage profile debug log logger logging channel stack
    host hostname server domain address addr bind origin endpoint url uri proxy registry mirror
    database db dbname schema table collection index bucket queue topic namespace cluster context
    region zone location locale language lang timezone tz currency country theme
    name title label app project service image tag branch version model platform arch
    user username role group owner org organization scope audience issuer
    connection mailer disk cache broadcaster transport encryption ssl tls sslmode sslaccept dialect
    prefix suffix base home source target output pattern extension include exclude
    loglevel linker authsource appname w plugin preset packaging layout client
    pghost pguser pgdatabase pgsslmode";
/// A key that ends in one of these holds a path.
const PATHS: &str = "path file filename dir directory folder socket helper cafile certfile keyfile
    pythonpath gopath classpath";
/// A number under a key with one of these words is an amount.
const AMOUNTS: &str = "port timeout ttl interval delay duration age lifetime expire expires expiry
    expiration retention period window ms millis seconds secs sec minutes hours days
    size length limit max min maximum minimum count pool workers threads concurrency connections
    retries attempts rounds cost rate ratio percent bytes kb mb gb memory width height depth
    pgport uid gid";

/// A value's own key, and what the keys above it say.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Key {
    text: String,
    /// As for each member of `passwords`.
    is_below_secret: bool,
    /// Whether the key is a package's name, such as `jsonwebtoken` below `dependencies`.
    is_package: bool,
}

impl Key {
    pub fn member(&self, name: &str) -> Self {
        // `auth` and `cookie` also head all the settings of those subjects.
        let heads_secrets = !self.is_package && self.names_secret() && !self.ends_in("auth cookie");
        Self {
            // Words that mean something come last, and the bound keeps each question cheap.
            text: name[name.ceil_char_boundary(name.len().saturating_sub(200))..].to_owned(),
            is_below_secret: self.is_below_secret || heads_secrets,
            is_package: self.ends_in("dependencies resolutions")
                || self.is_named("packageExtensions"),
        }
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    /// The key's words, without the registry in npm's `//host/:name`.
    fn words(&self) -> impl Iterator<Item = &[u8]> {
        let own = self.text.rsplit_once("/:").map_or(&*self.text, |(_, own)| own);
        words_in(own.as_bytes())
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.text == name
    }

    pub fn has_word(&self, list: &str) -> bool {
        self.words().any(|word| is_listed_or_plural(list, word))
    }

    pub fn ends_in(&self, list: &str) -> bool {
        self.words().last().is_some_and(|word| is_listed_or_plural(list, word))
    }

    /// Whether the key ends in a secret's name, or in its plural.
    fn names_secret(&self) -> bool {
        let singular = self.text.strip_suffix(['s', 'S']);
        tokens::is_secret_name(&self.text)
            || singular.is_some_and(tokens::is_secret_name) && !self.is_amount()
            || self.ends_in("pwd pin passcode")
            || self.is_named("KEY")
    }

    /// Whether the key is a secret's, as `DB_PASSWORD` and `PASSWORD_PROD` are.
    pub fn is_secret(&self) -> bool {
        self.names_secret()
            || self.has_secret_word()
                && !(self.ends_in("key") || self.is_choice() || self.is_path() || self.is_amount())
                && detect::is_secret_name(self.text.as_bytes())
    }

    /// Whether a value that is not plainly harmless is likely a secret.
    pub fn suggests_secret(&self) -> bool {
        self.is_secret() || self.is_below_secret && !self.is_setting() && !self.ends_in("id email")
    }

    /// Whether the key, or one above it, has anything to do with a secret.
    pub fn mentions_secret(&self) -> bool {
        self.is_below_secret || self.names_secret() || self.has_secret_word()
    }

    fn has_secret_word(&self) -> bool {
        let is_secret = |word| is_listed_or_plural(SECRET_WORDS, word) && !is_listed("auth", word);
        self.words().any(is_secret) || self.has_word("key")
    }

    pub fn is_public(&self) -> bool {
        PUBLIC_PREFIXES.split_whitespace().any(|prefix| self.text.starts_with(prefix))
    }

    pub fn is_package(&self) -> bool {
        self.is_package
    }

    pub fn is_choice(&self) -> bool {
        self.ends_in(CHOICES)
    }

    pub fn is_path(&self) -> bool {
        self.ends_in(PATHS) || self.text.ends_with("APPLICATION_CREDENTIALS")
    }

    pub fn is_amount(&self) -> bool {
        self.has_word(AMOUNTS)
    }

    pub fn is_setting(&self) -> bool {
        self.ends_in(SETTINGS) || self.is_choice() || self.is_path()
    }

    /// Bundler keeps `user:password` under a host's name, as in `BUNDLE_GEMS__EXAMPLE__COM`.
    pub fn is_bundler_host(&self) -> bool {
        self.text.strip_prefix("BUNDLE_").is_some_and(|it| {
            it.split_once("__")
                .is_some_and(|(first, _)| !is_listed("build local mirror gem cache path", first))
        })
    }
}

fn is_listed_or_plural(list: &str, word: &[u8]) -> bool {
    is_listed(list, word) || matches!(word, [one @ .., b's' | b'S'] if is_listed(list, one))
}

/// Whether a name is made of words that keys are known to have, and so is no piece of a secret.
pub fn is_known(name: &str) -> bool {
    let key = Key::default().member(name);
    is_plain(name)
        && key.words().all(|word| word.len() > 1)
        && (key.is_setting() || key.is_amount() || key.is_secret() || key.ends_in("key quick"))
}

/// Whether a list's item is an option such as `--token`.
pub fn is_flag(item: &str) -> bool {
    let is_name =
        |name: &str| name.bytes().all(|it| it.is_ascii_lowercase() || b"-_".contains(&it));
    item.strip_prefix("--").is_some_and(|name| !name.is_empty() && is_name(name) && is_plain(name))
}

/// The name in a list's item such as `TOKEN=x` or `--token=x`.
pub fn assigned_in(item: &str) -> Option<&str> {
    let (name, value) = item.split_once('=')?;
    let is_variable = name.starts_with(|it: char| it.is_ascii_uppercase())
        && name.bytes().all(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
        && (name.contains('_') && is_plain(name) || is_known(name));
    ((is_variable || is_flag(name)) && !value.starts_with('=')).then_some(name)
}
