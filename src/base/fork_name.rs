//! The name of a fork. It becomes a folder's name and part of a branch's, so it is kept plain.

use std::fmt;
use std::str::FromStr;

use super::config::digest;
use super::error::Error;

const MAX_BYTES: usize = 64;
/// The values of a thread's option that name no fork.
pub const OWN_FORK: &str = "on";
pub const NO_FORK: &str = "off";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct ForkName(String);

impl ForkName {
    /// A name that reads like `label`. It is the same for the same `key`, and differs for others.
    pub fn derived(label: &str, key: &str) -> Self {
        let words = label.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let label: String = words.flat_map(|word| word.chars().chain(['-'])).take(40).collect();
        Self(label + &digest(key.as_bytes())[..8])
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ForkName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
        if [OWN_FORK, NO_FORK].contains(&name) {
            Err(Error::usage(format!("a fork cannot be named `{name}`")))
        } else if name.len() <= MAX_BYTES
            && name.starts_with(|it: char| it.is_ascii_alphanumeric())
            && name.chars().all(is_plain)
        {
            Ok(Self(name.to_owned()))
        } else {
            Err(Error::usage(
                "a fork's name has 1 to 64 letters, digits, `-`, `_` and `.`, and starts with a letter or a digit",
            ))
        }
    }
}

impl fmt::Display for ForkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// For clap, which wants an error that is no more than its text.
pub fn parse(name: &str) -> Result<ForkName, String> {
    name.parse().map_err(|error: Error| error.what)
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn a_derived_name_is_valid_and_no_name_leaves_its_folder(label in ".{0,80}", typed in "[a./ -]{0,4}") {
        let derived = ForkName::derived(&label, &label);
        proptest::prop_assert_eq!(derived.as_str().parse(), Ok(derived.clone()));
        let is_one_name = typed.starts_with('a') && !typed.contains(['/', ' ']);
        proptest::prop_assert_eq!(typed.parse::<ForkName>().is_ok(), is_one_name);
    }
}
