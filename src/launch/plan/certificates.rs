//! The certificates that a box trusts besides its system's.

use std::ffi::OsStr;
use std::path::Path;

use crate::network::BoxCertificate;
use crate::sandbox::{Mount, Plan};

/// Node and Bun add this file's certificates to their own.
pub const FOR_NODE: &str = "NODE_EXTRA_CA_CERTS";
const FILE: &str = "/run/boxgate/certificates.pem";

/// Writes one file with these certificates and the user's own extra authorities, and points each
/// certificate's variable at it.
pub fn trust<'a>(plan: &mut Plan, wanted: impl Iterator<Item = (&'a str, &'a BoxCertificate)>) {
    let (variables, own): (Vec<_>, String) =
        wanted.map(|(variable, certificate)| (variable, certificate.pem.as_str())).unzip();
    if !variables.is_empty() {
        let users = plan.variables.get(OsStr::new(FOR_NODE)).map(|file| in_bundle(file.as_ref()));
        plan.add(FILE, Mount::File((users.unwrap_or_default() + &own).into_bytes()));
        for variable in variables {
            plan.set(variable, FILE);
        }
    }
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
