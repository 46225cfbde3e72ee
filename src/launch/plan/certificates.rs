//! Makes each TLS client in a box trust the box's authority, on top of what it trusts outside.
//!
//! The system's bundle gets one more certificate, which serves programs that read no variable or
//! have lost theirs. Clients with a bundle of their own are given a variable or a setting.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::etc::is_public;
use super::places::{self, Places};
use super::system::{entries, read_user_config};
use crate::base::box_layout::SYSTEM_BUNDLES;
use crate::base::host::git::Config;
use crate::base::host::{BoxWritableDirs, ResolvedPath};
use crate::guest::messages::{Cover, Covers, Decoy};
use crate::sandbox::{Mount, Plan};

const FOLDER: &str = "/run/boxgate/certificates";
/// OpenSSL, and so curl, Python, Ruby and cargo, read this in place of the system's bundle. So do
/// Go, httpx and uv.
const GENERAL: &str = "SSL_CERT_FILE";
/// Python's requests lets this override even a file that its program has chosen.
const FOR_REQUESTS: &str = "REQUESTS_CA_BUNDLE";
const FOR_CURL: &str = "CURL_CA_BUNDLE";
/// Node, Bun and Deno add these files to the authorities that they were built with.
const ADDING: [&str; 2] = ["NODE_EXTRA_CA_CERTS", "DENO_CERT"];
/// These replace the bundle that a library ships with.
const REPLACING: [&str; 2] = ["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS"];
/// The box has these only if the user does. They would override a tool's own settings, and the
/// tool manages without them.
const OPTIONAL: [&str; 6] = [
    FOR_CURL,
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "NIX_SSL_CERT_FILE",
];

pub struct Trust {
    /// The box's own authority.
    authority: String,
    home: PathBuf,
    box_writable: BoxWritableDirs,
    /// The system's authorities.
    system: String,
    /// The box's files, by the certificates that each has besides `authority`.
    files: Vec<(String, String)>,
    /// The authorities from settings that `FOR_REQUESTS` overrides.
    overridden: String,
    /// The bundles that the user has named, and that no box can change.
    users: RefCell<BTreeSet<PathBuf>>,
}

impl Trust {
    /// Adds the authority to the system's bundles. Call this once the system is in the plan.
    pub fn new(plan: &mut Plan, authority: &str, places: &Places) -> Self {
        let mut files = Vec::new();
        let bundles: BTreeMap<_, _> =
            SYSTEM_BUNDLES.iter().filter_map(|it| system_file(plan, it.as_ref())).collect();
        for (path, contents) in bundles {
            let certificates = in_text(&String::from_utf8_lossy(&contents));
            if !certificates.is_empty() {
                replace(plan, &path, [&certificates, authority].concat().into_bytes());
                files.push((certificates, path.to_string_lossy().into_owned()));
            }
        }
        // An image may have no bundle, and then the variables still must not name an empty one.
        let of_host =
            || SYSTEM_BUNDLES.iter().map(|it| in_bundle(it.as_ref())).max_by_key(String::len);
        let system = files.first().map(|(it, _)| it.clone()).or_else(of_host).unwrap_or_default();
        let (home, box_writable) =
            (places.directories.home.clone(), places.programs.box_writable.clone());
        let (overridden, users) = Default::default();
        Self { authority: authority.into(), home, box_writable, system, files, overridden, users }
    }

    /// The box's counterpart of a file of authorities that a setting names. `None` if that has none.
    pub fn copy(&mut self, plan: &mut Plan, file: &str, is_overridden: bool) -> Option<String> {
        let certificates = self.read(file)?;
        if is_overridden && certificates != self.system {
            self.overridden += &certificates;
        }
        Some(self.file_with(plan, certificates))
    }

    /// The lines for git's system settings. git reads none of OpenSSL's variables.
    pub fn for_git(&mut self, plan: &mut Plan, users: &Config) -> String {
        let usual = self.with_system(self.read_variable(plan, &BTreeMap::new(), GENERAL));
        let mut by_section = BTreeMap::from([("http".to_owned(), usual)]);
        for (key, file) in users {
            let section = match key.strip_suffix(".sslcainfo").map(|it| it.split_once('.')) {
                Some(None) if key.starts_with("http.") => "http".into(),
                Some(Some(("http", url))) if !url.contains(['@', '"', '\\', '\n']) => {
                    format!("http \"{url}\"")
                }
                _ => continue,
            };
            by_section.extend(self.read(file).map(|certificates| (section, certificates)));
        }
        let lines = by_section.into_iter().filter(|(_, certificates)| !certificates.is_empty());
        lines
            .map(|(name, it)| format!("[{name}]\n\tsslCAInfo = {}\n", self.file_with(plan, it)))
            .collect()
    }

    /// Call this once the user's settings are copied. `given` are the variables from boxgate's own
    /// settings, which would replace ours, so those that name a bundle are taken over. `more` names
    /// one that an agent adds to its authorities.
    pub fn set_variables(
        &mut self,
        plan: &mut Plan,
        given: &mut BTreeMap<String, String>,
        more: Option<&str>,
    ) {
        let users = |name: &str| self.read_variable(plan, given, name);
        let general = users(GENERAL);
        let usual = self.with_system(general.clone());
        let for_requests = users(FOR_REQUESTS).or_else(|| users(FOR_CURL));
        let mut wanted = vec![
            (
                GENERAL,
                general.clone().unwrap_or_else(|| self.system.clone()) + &self.in_folders(plan),
            ),
            (FOR_REQUESTS, for_requests.unwrap_or_else(|| usual.clone() + &self.overridden)),
        ];
        wanted.extend(REPLACING.map(|name| (name, users(name).unwrap_or_else(|| usual.clone()))));
        wanted.extend(OPTIONAL.iter().filter_map(|name| Some((*name, users(name)?))));
        // A file with nothing but the box's authority would shut out every other server.
        wanted.retain(|(_, certificates)| !certificates.is_empty());
        let for_node = users(ADDING[0]).or(general);
        for name in ADDING.into_iter().chain(more) {
            wanted.push((name, users(name).or_else(|| for_node.clone()).unwrap_or_default()));
        }
        for (name, certificates) in wanted {
            if given.get(name).is_some_and(|file| self.read(file).is_some()) {
                given.remove(name);
            }
            let file = self.file_with(plan, certificates);
            plan.set(name, file);
        }
    }

    /// Where boxgate ends a tool's TLS, it must accept the servers that the tool would.
    pub fn into_users_bundles(self) -> Vec<PathBuf> {
        self.users.into_inner().into_iter().collect()
    }

    fn with_system(&self, users: Option<String>) -> String {
        self.system.clone() + &users.filter(|it| *it != self.system).unwrap_or_default()
    }

    /// The authorities in those folders of `SSL_CERT_DIR` that the box lacks.
    fn in_folders(&self, plan: &Plan) -> String {
        let folders = std::env::var_os("SSL_CERT_DIR").unwrap_or_default();
        let is_missing =
            |it: &PathBuf| it.is_absolute() && !plan.shows(it) && !it.starts_with("/etc/ssl");
        let files = std::env::split_paths(&folders).filter(is_missing).flat_map(|it| entries(&it));
        files.filter_map(|entry| self.read(entry.path().to_str()?)).collect()
    }

    fn read_variable(
        &self,
        plan: &Plan,
        given: &BTreeMap<String, String>,
        name: &str,
    ) -> Option<String> {
        let in_image = || {
            let file = plan.image.as_ref()?.variables.get(name)?;
            Some(in_text(&String::from_utf8_lossy(&system_file(plan, file.as_ref())?.1)))
        };
        let file = given.get(name).cloned().or_else(|| std::env::var(name).ok());
        file.and_then(|file| self.read(&file)).or_else(in_image)
    }

    fn read(&self, file: &str) -> Option<String> {
        let file = Some(places::expand(&self.home, file.as_ref())).filter(|it| it.is_file())?;
        let certificates = in_text(&read_user_config(&file, &self.box_writable)?);
        let resolved = ResolvedPath::of(&file).filter(|_| !certificates.is_empty())?;
        if !self.box_writable.touches(&resolved) {
            self.users.borrow_mut().insert(resolved.end);
        }
        Some(certificates)
    }

    /// Bundles are large, so the box gets one file for all that have the same certificates.
    fn file_with(&mut self, plan: &mut Plan, certificates: String) -> String {
        if let Some((_, path)) = self.files.iter().find(|(its, _)| *its == certificates) {
            return path.clone();
        }
        let path = format!("{FOLDER}/{}.pem", self.files.len());
        plan.add(&path, Mount::File([&*certificates, &self.authority].concat().into_bytes()));
        self.files.push((certificates, path.clone()));
        path
    }
}

/// Where the box has this file of its system or of a toolchain, and the file's contents. `None` if
/// it is missing or cannot be replaced.
pub fn system_file(plan: &Plan, path: &Path) -> Option<(PathBuf, Vec<u8>)> {
    if let Some(image) = &plan.image {
        let found = image.trust_stores.get(path.to_str()?).filter(|it| !plan.shows(it.0.as_ref()));
        return found.map(|(real, contents)| (real.into(), contents.clone()));
    }
    // Seatbelt has no mounts.
    if cfg!(target_os = "macos") {
        return None;
    }
    let real = path.canonicalize().ok().filter(|real| real.is_file() && is_public(real))?;
    let is_in_box = |path: &Path| plan.shows(path) && !plan.is_in_tree(path) || plan.has_file(path);
    // A link that is mounted by itself is a file of its own in the box.
    let is_alone = is_in_box(path) && !plan.shows(path.parent()?);
    let place = if is_alone { path.to_owned() } else { real.clone() };
    is_in_box(&place).then_some(())?;
    Some((place, std::fs::read(real).ok()?))
}

/// Gives the box other contents for a file that `system_file` has found.
pub fn replace(plan: &mut Plan, path: &Path, contents: Vec<u8>) {
    let cache = plan.setup.caches.iter().find(|cache| path.starts_with(&cache.path));
    match cache.map(|cache| cache.path.clone()) {
        // A cache's overlay would hide any mount that comes before it.
        Some(root) => {
            let below = path.strip_prefix(&root).unwrap_or(path).into();
            let covers = vec![(below, Cover::File(Decoy::File { contents, executable: false }))];
            plan.setup.trees.push(Covers { root, covers, ..Covers::default() });
        }
        None if path.parent().is_some_and(|parent| plan.shows(parent)) => {
            plan.replace(path, Mount::Replacement(contents))
        }
        None => plan.replace(path, Mount::File(contents)),
    }
}

/// Returns only the certificates in a PEM file, which sometimes holds a private key too.
pub fn in_bundle(bundle: &Path) -> String {
    in_text(&std::fs::read_to_string(bundle).unwrap_or_default())
}

fn in_text(text: &str) -> String {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let find_end = memchr::memmem::Finder::new(END);
    let (mut certificates, mut done) = (String::with_capacity(text.len()), 0);
    for start in memchr::memmem::find_iter(text.as_bytes(), BEGIN) {
        let body = start + BEGIN.len();
        let length = find_end.find(&text.as_bytes()[body..]).filter(|_| start >= done);
        // Another mark inside means that this certificate was cut short, and a key may follow.
        if let Some(length) = length.filter(|length| !text[body..body + length].contains('-')) {
            done = body + length + END.len();
            certificates.extend([&text[start..done], "\n"]);
        }
    }
    certificates
}
