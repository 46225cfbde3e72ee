//! Says which of each tool's settings name a registry or hold its credential.

use super::downloads::Kind;

/// Stands for the environment among the tools.
pub const VARIABLES: &str = "variables";

/// The settings whose patterns match with the same text for `*` describe one registry.
pub struct Rule {
    pub kind: Kind,
    /// The tools whose files have these settings, by their names in `tools.toml`.
    pub tools: &'static [&'static str],
    pub star: Star,
    /// Letter case does not count, and `-` and `_` are alike.
    pub fields: &'static [(&'static str, Field)],
}

/// What the text for `*` means.
#[derive(Clone, Copy, PartialEq)]
pub enum Star {
    /// Nothing but which settings belong together.
    Nothing,
    /// The registry's name, unless a field gives that. A credential and an address of the same name
    /// belong together within the family that is named here, whichever files they are in.
    Name(&'static str),
    /// The address below which the credential holds, mostly without a scheme.
    Place,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    /// One address, or a list. Each may have a user and a password in it.
    Url,
    Name,
    /// Follows `Bearer`.
    Token,
    /// The whole value of a header.
    Value,
    /// That header's name, if it is not `Authorization`.
    Header,
    User,
    Password,
    Base64Password,
    /// `user:password`, as it is or in base64.
    Pair,
}

use Field::*;

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    Rule { kind: Kind::Npm, tools: &["npm", "pnpm", "yarn"], star: Star::Nothing, fields: &[
        ("registry", Url), ("*:registry", Url),
    ] },
    Rule { kind: Kind::Npm, tools: &["npm", "pnpm", "yarn"], star: Star::Place, fields: &[
        ("*:_authToken", Token), ("*:_auth", Pair), ("*:username", User), ("*:_password", Base64Password),
        ("npmRegistries.*.npmAuthToken", Token), ("npmRegistries.*.npmAuthIdent", Pair),
    ] },
    Rule { kind: Kind::Npm, tools: &["yarn", VARIABLES], star: Star::Name("yarn"), fields: &[
        ("npmRegistryServer", Url), ("npmAuthToken", Token), ("npmAuthIdent", Pair),
        ("npmScopes.*.npmRegistryServer", Url), ("npmScopes.*.npmAuthToken", Token), ("npmScopes.*.npmAuthIdent", Pair),
        ("YARN_REGISTRY", Url), ("YARN_NPM_REGISTRY_SERVER", Url),
        ("YARN_NPM_AUTH_TOKEN", Token), ("YARN_NPM_AUTH_IDENT", Pair),
    ] },
    Rule { kind: Kind::Npm, tools: &["bun", VARIABLES], star: Star::Name("bun"), fields: &[
        ("install.registry", Url), ("install.registry.url", Url), ("install.registry.token", Token),
        ("install.registry.username", User), ("install.registry.password", Password),
        ("install.scopes.*.url", Url), ("install.scopes.*.token", Token),
        ("install.scopes.*.username", User), ("install.scopes.*.password", Password), ("install.scopes.*", Url),
        ("BUN_CONFIG_REGISTRY", Url), ("BUN_CONFIG_TOKEN", Token),
    ] },
    Rule { kind: Kind::Python, tools: &["pip", "uv"], star: Star::Nothing, fields: &[
        ("*index-url", Url), ("*find-links", Url),
    ] },
    Rule { kind: Kind::Python, tools: &[VARIABLES], star: Star::Nothing, fields: &[
        ("PIP_*INDEX_URL", Url), ("PIP_FIND_LINKS", Url), ("UV_*INDEX_URL", Url), ("UV_FIND_LINKS", Url),
    ] },
    Rule { kind: Kind::Python, tools: &["uv", VARIABLES], star: Star::Name("uv"), fields: &[
        ("index[*].url", Url), ("index[*].name", Name), ("tool.uv.index[*].url", Url), ("tool.uv.index[*].name", Name),
        ("UV_INDEX", Url), ("UV_DEFAULT_INDEX", Url), ("UV_INDEX_*_USERNAME", User), ("UV_INDEX_*_PASSWORD", Password),
    ] },
    Rule { kind: Kind::Cargo, tools: &["cargo", VARIABLES], star: Star::Name("cargo"), fields: &[
        ("registries.*.index", Url), ("registries.*.token", Value),
        ("CARGO_REGISTRIES_*_INDEX", Url), ("CARGO_REGISTRIES_*_TOKEN", Value),
    ] },
    Rule { kind: Kind::Go, tools: &["go", VARIABLES], star: Star::Nothing, fields: &[
        ("GOPROXY", Url),
    ] },
    // Servers, mirrors and repositories all have an id.
    Rule { kind: Kind::Maven, tools: &["maven"], star: Star::Name("maven"), fields: &[
        ("*.id", Name), ("*.url", Url), ("*.username", User), ("*.password", Password),
        ("*.configuration.httpHeaders.property.name", Header), ("*.configuration.httpHeaders.property.value", Value),
    ] },
];

/// A file in a project that may name registries.
pub struct ProjectFile {
    pub path: &'static str,
    pub tool: &'static str,
    /// Whether the box is kept from a token in this file. In any other it can read one, and send it.
    pub hides_tokens: bool,
}

pub const PROJECT_FILES: [ProjectFile; 11] = {
    const fn file(path: &'static str, tool: &'static str, hides_tokens: bool) -> ProjectFile {
        ProjectFile { path, tool, hides_tokens }
    }
    [
        file(".npmrc", "npm", true),
        file(".yarnrc", "yarn", true),
        file(".yarnrc.yml", "yarn", true),
        file("bunfig.toml", "bun", false),
        file("requirements.txt", "pip", false),
        file("requirements.in", "pip", false),
        file("pyproject.toml", "uv", false),
        file("uv.toml", "uv", false),
        file(".cargo/config.toml", "cargo", true),
        file(".mvn/settings.xml", "maven", false),
        file("pom.xml", "maven", false),
    ]
};

/// The variables that a tool needs before it will ask a registry that wants a login, by the login's
/// family. `*` stands for the login's name.
pub const STAND_INS: [(&str, &str, &str); 4] = [
    ("cargo", "CARGO_REGISTRIES_*_TOKEN", "boxgate-placeholder"),
    ("cargo", "CARGO_REGISTRIES_*_CREDENTIAL_PROVIDER", "cargo:token"),
    ("uv", "UV_INDEX_*_USERNAME", "boxgate"),
    ("uv", "UV_INDEX_*_PASSWORD", "boxgate-placeholder"),
];

impl Rule {
    /// The field that a setting of this name fills, and the text for `*`.
    pub fn field_of<'a>(&self, name: &'a str) -> Option<(Field, &'a str)> {
        let plain = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
        let is_alike = |a: &str, b: &str| a.bytes().map(plain).eq(b.bytes().map(plain));
        self.fields.iter().find_map(|(pattern, field)| {
            let Some((before, after)) = pattern.split_once('*') else {
                return is_alike(pattern, name).then_some((*field, ""));
            };
            let (start, rest) = name.split_at_checked(before.len())?;
            let (star, end) = rest.split_at_checked(rest.len().checked_sub(after.len())?)?;
            (is_alike(before, start) && is_alike(after, end)).then_some((*field, star))
        })
    }
}
