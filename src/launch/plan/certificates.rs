//! The certificates that a box trusts besides its system's.

use std::ffi::OsStr;
use std::path::Path;

use crate::sandbox::{Mount, Plan};

/// Node and Bun add this file's certificates to their own.
pub const FOR_NODE: &str = "NODE_EXTRA_CA_CERTS";
const FILE: &str = "/run/boxgate/certificates.pem";

/// Writes one file with the box's authority and the user's own extra ones, and points each of the
/// `variables` at it.
pub fn trust<'a>(plan: &mut Plan, authority: &str, variables: impl Iterator<Item = &'a str>) {
    let users = plan.variables.get(OsStr::new(FOR_NODE)).map(|file| in_bundle(file.as_ref()));
    plan.add(FILE, Mount::File((users.unwrap_or_default() + authority).into_bytes()));
    variables.for_each(|variable| plan.set(variable, FILE));
}

/// Returns only the certificates in a PEM file, which sometimes holds a private key too.
pub fn in_bundle(bundle: &Path) -> String {
    in_text(&std::fs::read_to_string(bundle).unwrap_or_default())
}

pub fn in_text(text: &str) -> String {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    text.split(BEGIN)
        .skip(1)
        .filter_map(|rest| Some(format!("{BEGIN}{}{END}\n", rest.split_once(END)?.0)))
        .collect()
}
