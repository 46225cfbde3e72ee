//! Compares the user's Node with the version that an adapter declares.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::plan::{find_trusted_program, trusted_programs};
use crate::base::config::Package;
use crate::base::error::{Error, Result};
use crate::base::host::Programs;
use crate::base::host::files::open_regular_without_links;
use crate::base::host::process::{self, Options};
use crate::base::text;

/// The oldest Node on which an adapter is tried, whatever it declares.
pub const OLDEST_WORKING: Version = Version(20, 0);
/// A package that needs more than it declares, the release from which it does, and the Node.
/// Codex's adapter imports zstd from `node:zlib`.
const UNDECLARED: [(&str, Version, Version); 1] =
    [("@agentclientprotocol/codex-acp", Version(2, 14), Version(22, 15))];
const MAX_MANIFEST_BYTES: u64 = 1 << 20;
/// How many installed Nodes are asked for their version.
const MAX_CANDIDATES: usize = 8;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32, u32);

/// The Node that a package asks for, and the oldest on which it may work all the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Need {
    wanted: Version,
    oldest: Version,
}

/// How an adapter's script gets a Node.
pub enum Fit {
    /// The first Node on PATH will do, or nothing says otherwise.
    Usual,
    /// The first Node is too old, but the user has this one too.
    Other(PathBuf),
    /// The only Node is older than the adapter declares, yet likely to work.
    Doubtful(Error),
}

impl Version {
    /// The first version in a text such as `v22.1.0` or `>=20.19 <25`.
    fn first_in(text: &str) -> Option<Self> {
        let text = text.trim_start_matches(|c: char| !c.is_ascii_digit());
        let mut numbers = text.split(['.', ' ', '-']).map(|part| part.trim().parse().ok());
        let major = numbers.next()??;
        let has_minor = text.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('.');
        Some(Self(major, numbers.next().flatten().filter(|_| has_minor).unwrap_or(0)))
    }

    /// The oldest version that one of npm's ranges admits. `None` if it has no lower bound.
    fn oldest_in(range: &str) -> Option<Self> {
        let oldest = |part: &str| Self::first_in(part).filter(|_| !part.trim().starts_with('<'));
        range.split("||").map(oldest).min()?
    }

    pub async fn of(node: &Path) -> Option<Self> {
        // It runs in `/`, because a version manager's shim would obey a file in the project.
        let options = Options { inherits_environment: true, ..Options::default() };
        let mut command = process::command(node, options);
        let output = tokio::time::timeout(ANSWER_TIMEOUT, command.arg("--version").output()).await;
        let output = output.ok()?.ok().filter(|output| output.status.success())?;
        Self::first_in(&String::from_utf8_lossy(&output.stdout))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self(major, 0) => write!(formatter, "{major}"),
            Self(major, minor) => write!(formatter, "{major}.{minor}"),
        }
    }
}

fn read(file: &Path, limit: u64) -> Option<String> {
    let mut bytes = Vec::new();
    open_regular_without_links(file).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether Node runs this program.
pub fn is_script(program: &Path) -> bool {
    let start = program.canonicalize().ok().and_then(|file| read(&file, 256)).unwrap_or_default();
    start.lines().next().is_some_and(|line| line.starts_with("#!") && line.contains("node"))
}

impl Need {
    /// `None` unless the program is a script for Node, and its package is known to need a version.
    pub fn of_program(program: &Path) -> Option<Self> {
        let script = program.canonicalize().ok().filter(|script| is_script(script))?;
        let in_package = script.ancestors().skip(1).take_while(|it| !it.ends_with("node_modules"));
        // A folder such as `dist` may have a manifest of its own, with no name.
        let mut manifests = in_package.filter_map(|folder| {
            let manifest = read(&folder.join("package.json"), MAX_MANIFEST_BYTES)?;
            serde_json::from_str::<serde_json::Value>(manifest.trim_start_matches('\u{feff}')).ok()
        });
        let manifest = manifests.find(|it| it["name"].is_string())?;
        let declared = manifest["engines"]["node"].as_str().and_then(Version::oldest_in);
        let release = manifest["version"].as_str().unwrap_or_default();
        Self::of(manifest["name"].as_str()?, release, declared)
    }

    /// For a package that is not installed, whose declaration cannot be read yet.
    pub fn of_package(package: &Package) -> Option<Self> {
        Self::of(&package.name, &package.version, Some(OLDEST_WORKING))
    }

    fn of(name: &str, release: &str, declared: Option<Version>) -> Option<Self> {
        let release = Version::first_in(release);
        let known = UNDECLARED.iter().find(|it| it.0 == name && release >= Some(it.1));
        let known = known.map(|it| it.2);
        Some(Self { wanted: declared.max(known)?, oldest: known.unwrap_or(OLDEST_WORKING) })
    }
}

/// Finds a Node for `package`. One that is missing or does not answer is left for the launch to report.
pub async fn fit(
    package: &str,
    need: Option<Need>,
    programs: &Programs,
    home: &Path,
) -> Result<Fit> {
    let Some(Need { wanted, oldest }) = need else { return Ok(Fit::Usual) };
    let usual = find_trusted_program("node", programs, home).filter(|it| programs.is_trusted(it));
    let Some(usual) = usual else { return Ok(Fit::Usual) };
    let Some(found) = Version::of(&usual).await.filter(|found| *found < wanted) else {
        return Ok(Fit::Usual);
    };
    let others = trusted_programs("node", programs, home).filter(|it| programs.is_trusted(it));
    for other in others.skip(1).take(MAX_CANDIDATES).collect::<Vec<_>>() {
        if Version::of(&other).await.is_some_and(|version| version >= wanted) {
            return Ok(Fit::Other(other));
        }
    }
    let usual = text::path(&usual);
    let error = Error::new(format!("{package} needs Node {wanted} or later, but {usual} is Node {found}"))
        .fix(format!(
            "install Node {wanted} or later, on PATH or with a version manager such as nvm; it need not become your default"
        ));
    if found < oldest { Err(error) } else { Ok(Fit::Doubtful(error)) }
}

#[cfg(test)]
#[test]
fn a_range_gives_its_oldest_version() {
    for (range, oldest) in [
        (">=22", Some(Version(22, 0))),
        (">= 18.14.0", Some(Version(18, 14))),
        ("^22.12.0 || ^20.19 || >=24", Some(Version(20, 19))),
        (">=20 <25", Some(Version(20, 0))),
        ("18 - 22", Some(Version(18, 0))),
        ("20.x", Some(Version(20, 0))),
        ("<25", None),
        ("* || >=22", None),
        ("", None),
    ] {
        assert_eq!(Version::oldest_in(range), oldest, "{range}");
    }
}
