//! The AppArmor profile that boxgate needs where only named programs may make user namespaces, as
//! on Ubuntu 24.04.

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::text;

/// The Debian package installs this as it is.
const PACKAGED: &str = include_str!("../../packaging/boxgate.apparmor");
const PACKAGED_HEAD: &str = r#"profile boxgate "/usr/bin/boxgate""#;

pub const REMEDY: &str = "run `boxgate doctor --apparmor-profile | sudo tee /etc/apparmor.d/boxgate-local`, \
    then `sudo apparmor_parser --replace /etc/apparmor.d/boxgate-local`";

/// The profile for a boxgate that is installed at `program`. Its name lets it stand beside the
/// package's.
pub fn profile(program: &Path) -> Result<String> {
    // AppArmor reads most other characters as a pattern or a variable.
    let is_plain = |path: &&str| path.chars().all(|c| c.is_alphanumeric() || "/._-+ ".contains(c));
    let path = program.to_str().filter(is_plain).ok_or_else(|| {
        Error::new(format!("a profile cannot name {} exactly", text::path(program)))
            .fix("install boxgate in /usr/local/bin")
    })?;
    Ok(PACKAGED.replace(PACKAGED_HEAD, &format!(r#"profile boxgate-local "{path}""#)))
}
