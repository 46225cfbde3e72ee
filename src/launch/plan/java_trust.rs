//! Adds the box's authority to each JDK's trust store. The variables that could name another store
//! make every JVM print a line, so the box gets a longer copy of `cacerts` in its place.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;

use super::catalog::TOOLS;
use super::certificates::{replace, system_file};
use super::places::Places;
use super::project::Project;
use super::system::entries;
use crate::base::box_layout::{JDK_TRUST_STORES, SYSTEM_JAVA_STORES};
use crate::sandbox::Plan;

/// Folders of JDKs among which a version manager or a build chooses.
const JDK_FOLDERS: [&str; 6] = [
    "/usr/lib/jvm",
    "$SDKMAN_CANDIDATES_DIR/java",
    "$MISE_DATA_DIR/installs/java",
    "$ASDF_DATA_DIR/installs/java",
    "$GRADLE_USER_HOME/jdks",
    "~/.jdks",
];
/// The magic number and the version of the JKS format.
const JKS_START: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const DIGEST_BYTES: usize = 20;
/// The object ids of an X.509 certificate and of an alias in PKCS #12.
const CERTIFICATE_ID: &[u8] = b"\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01";
const ALIAS_ID: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x09\x14";

/// Call this once the toolchains and the caches are in the plan.
pub fn add(plan: &mut Plan, places: &Places, project: &Project, authority: &str) {
    let base64: String = authority.lines().filter(|line| !line.starts_with('-')).collect();
    let Ok(authority) = STANDARD.decode(base64) else { return };
    let homes = jdk_homes(plan, places, project);
    let files = homes.iter().flat_map(|home| JDK_TRUST_STORES.map(|store| home.join(store)));
    let mut files: BTreeSet<_> = files.collect();
    match plan.image {
        Some(_) => files.extend(SYSTEM_JAVA_STORES.map(PathBuf::from)),
        // A distribution's JDKs all link to one store, which is then read only once.
        None => files = files.iter().filter_map(|file| file.canonicalize().ok()).collect(),
    }
    let stores: BTreeMap<_, _> = files.iter().filter_map(|it| system_file(plan, it)).collect();
    for (path, store) in stores {
        if let Some(longer) = with_authority(&store, &authority) {
            replace(plan, &path, longer);
        }
    }
}

/// Each store costs about a millisecond, so only a JVM project gets more than the usual JDK's.
fn jdk_homes(plan: &Plan, places: &Places, project: &Project) -> Vec<PathBuf> {
    if let Some(image) = &plan.image {
        return image.variables.get("JAVA_HOME").map(Into::into).into_iter().collect();
    }
    let mut homes =
        Vec::from_iter(["<java>", "$JAVA_HOME"].iter().flat_map(|it| places.on_host(it)));
    if TOOLS["maven"].is_used_by(project) {
        let folders = JDK_FOLDERS.iter().filter_map(|folder| places.on_host(folder));
        homes.extend(folders.flat_map(|folder| entries(&folder)).map(|entry| entry.path()));
    }
    homes
}

/// A store in the JKS format, which every JDK reads. `None` if the store is of no known format.
fn with_authority(store: &[u8], authority: &[u8]) -> Option<Vec<u8>> {
    let (count, entries) = match store.strip_prefix(&JKS_START) {
        Some(rest) => {
            let (count, rest) = rest.split_first_chunk()?;
            (u32::from_be_bytes(*count), rest[..rest.len().checked_sub(DIGEST_BYTES)?].to_vec())
        }
        None => {
            let entries = entries_of_pkcs12(store).filter(|entries| !entries.is_empty())?;
            (entries.len().try_into().ok()?, entries.concat())
        }
    };
    let count = count.checked_add(1)?.to_be_bytes();
    let mut longer = [&JKS_START[..], &count, &entries, &entry("boxgate", authority)?].concat();
    // keytool checks this digest, which the format makes of the password and a fixed phrase.
    let mut digest = ring::digest::Context::new(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY);
    "changeit".bytes().for_each(|byte| digest.update(&[0, byte]));
    digest.update(b"Mighty Aphrodite");
    digest.update(&longer);
    longer.extend(digest.finish().as_ref());
    Some(longer)
}

/// A trusted certificate in JKS: its tag, its alias, a date, its type and its bytes.
fn entry(alias: &str, certificate: &[u8]) -> Option<Vec<u8>> {
    let alias_length = u16::try_from(alias.len()).ok()?.to_be_bytes();
    let length = u32::try_from(certificate.len()).ok()?.to_be_bytes();
    let head = [&[0, 0, 0, 2], &alias_length[..], alias.as_bytes(), &[0; 8], b"\0\x05X.509"];
    Some([&head.concat(), &length[..], certificate].concat())
}

/// Since version 18, a JDK's store is PKCS #12 with no password, so its certificates lie in the
/// clear. Each is followed by its alias, by which Java tells the authorities that it shipped with.
fn entries_of_pkcs12(store: &[u8]) -> Option<Vec<Vec<u8>>> {
    let starts: Vec<_> = memmem::find_iter(store, CERTIFICATE_ID).chain([store.len()]).collect();
    let entry_in = |(number, bounds): (usize, &[usize])| {
        let (wrapper, attributes) = der(&store[bounds[0] + CERTIFICATE_ID.len()..bounds[1]])?;
        let alias = memmem::find(attributes, ALIAS_ID).and_then(|at| {
            let (wide, _) = der(der(&attributes[at + ALIAS_ID.len()..])?.0)?;
            let units = wide.as_chunks().0.iter().map(|unit| u16::from_be_bytes(*unit));
            String::from_utf16(&units.collect::<Vec<_>>()).ok().filter(|it| it.is_ascii())
        });
        entry(&alias.unwrap_or_else(|| number.to_string()), der(wrapper)?.0)
    };
    starts.windows(2).enumerate().map(entry_in).collect()
}

/// The contents of the DER value at the start of `bytes`, and what follows it.
fn der(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&[_tag, first], rest) = bytes.split_first_chunk()?;
    if first < 0x80 {
        return rest.split_at_checked(first.into());
    }
    let (digits, rest) =
        rest.split_at_checked((first & 0x7f).into()).filter(|it| it.0.len() < 4)?;
    rest.split_at_checked(digits.iter().fold(0, |length, digit| length << 8 | usize::from(*digit)))
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn a_store_of_any_bytes_is_left_alone_or_gains_the_authority(
        start in proptest::sample::select(vec![&JKS_START[..], CERTIFICATE_ID, b""]),
        rest in proptest::collection::vec(proptest::sample::select(vec![0, 1, 2, 4, 0x81, 0xff]), 0..40),
    ) {
        if let Some(longer) = with_authority(&[start, &rest].concat(), b"authority") {
            let entries = &longer[..longer.len() - DIGEST_BYTES];
            proptest::prop_assert!(entries.starts_with(&JKS_START) && entries.ends_with(b"authority"));
        }
    }
}
