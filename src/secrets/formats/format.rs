//! Which format a file's name stands for.

use std::fmt;
use std::path::Path;

use crate::secrets::detect::is_listed;
use crate::secrets::names::is_source_code;

#[derive(Debug, Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Dotenv,
    Json,
    Yaml,
    Toml,
    Ini,
    Properties,
    Npmrc,
    /// The settings of Yarn 1. Later versions use YAML.
    Yarnrc,
    Xml,
}

/// Each format's whole names, and its extensions.
const NAMES: [(Format, &str, &str); 9] = [
    (Format::Dotenv, ".flaskenv .renviron .secrets", "env"),
    (Format::Json, ".dockercfg", "json jsonc json5 tfstate"),
    (Format::Yaml, "kubeconfig .condarc condarc .mambarc .gemrc gemrc", "yml yaml kubeconfig"),
    (Format::Toml, "", "toml"),
    (
        Format::Ini,
        ".pypirc .s3cfg .boto .sentryclirc .databrickscfg hgrc .hgrc pip.conf credentials",
        "ini cnf",
    ),
    (Format::Properties, "", "properties"),
    (Format::Npmrc, "npmrc", "npmrc"),
    (Format::Yarnrc, "yarnrc", "yarnrc"),
    (Format::Xml, "nuget.config", "xml"),
];

impl Format {
    /// Goes by the name alone, in any letter case.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.to_ascii_lowercase();
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        let listed = NAMES
            .iter()
            .find(|(_, names, ends)| is_listed(names, &name) || is_listed(ends, extension));
        let is_kin_of = |stem: &str| {
            name.strip_prefix(stem)
                .is_some_and(|it| it.is_empty() || it.starts_with(['.', '-', '_']))
        };
        match listed {
            Some((format, ..)) => Some(*format),
            None if is_source_code(Path::new(&name)) => None,
            None if [".env", ".envrc", ".dev.vars"].into_iter().any(is_kin_of) => {
                Some(Self::Dotenv)
            }
            None => name.contains(".tfstate.").then_some(Self::Json),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Dotenv => "dotenv",
            Self::Json => "JSON",
            Self::Yaml => "YAML",
            Self::Toml => "TOML",
            Self::Ini => "INI",
            Self::Properties => "Java properties",
            Self::Npmrc => "npmrc",
            Self::Yarnrc => "yarnrc",
            Self::Xml => "XML",
        })
    }
}
