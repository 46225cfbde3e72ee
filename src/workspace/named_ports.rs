//! Finds the ports of `localhost` that the project's settings files name. A box can write those
//! files, so a name may only ever lead to a question. It all blocks.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::Regex;

use super::rules::Access;
use super::stand_in::{self, HiddenFile};
use super::view::View;
use crate::base::host::walk;
use crate::secrets::formats::{Document, Format};

/// This reaches `service/src/main/resources/application.yml`.
const MAX_DEPTH: usize = 5;
const MAX_FOLDERS: usize = 2000;
const MAX_FILES: usize = 300;
const MAX_FILE_BYTES: u64 = 64 << 10;
const SKIPPED_FOLDERS: [&str; 7] =
    ["node_modules", "site-packages", "vendor", "venv", "target", "build", "dist"];
/// Their values are commands, and the ports in those are the project's own.
const SKIPPED_FILES: [&str; 2] = ["package.json", "composer.json"];
/// The keys under which a project gives the port of its own server.
const OWN_PORT_KEYS: [&str; 5] = ["port", "server.port", "server_port", "app_port", "http_port"];
const USUAL_PORTS: [(&str, u16); 7] = [
    ("postgres", 5432),
    ("postgresql", 5432),
    ("mysql", 3306),
    ("mariadb", 3306),
    ("redis", 6379),
    ("mongodb", 27017),
    ("amqp", 5672),
];

#[derive(Debug, Default, PartialEq)]
struct Ports {
    of_others: BTreeSet<u16>,
    own: BTreeSet<u16>,
}

/// The first file that names the port, relative to the workspace. `None` also if any file gives it
/// as the project's own: a program that waits for that server in the box must not get the host's.
pub fn file_that_names(view: &View, port: u16) -> Option<PathBuf> {
    let (root, mut first) = (view.workspace()?, None);
    for (path, format) in settings_files(view, root) {
        let Some(text) = as_the_box_reads(view, &path) else { continue };
        let ports = ports_in(format, &text);
        if ports.own.contains(&port) {
            return None;
        }
        if ports.of_others.contains(&port) && first.is_none() {
            first = path.strip_prefix(root).ok().map(Path::to_owned);
        }
    }
    first
}

/// Those nearest to the root come first.
fn settings_files(view: &View, root: &Path) -> Vec<(PathBuf, Format)> {
    let (mut files, mut folders) = (Vec::new(), VecDeque::from([(root.to_owned(), 1)]));
    for _ in 0..MAX_FOLDERS {
        let Some((folder, depth)) = folders.pop_front() else { break };
        let listing = walk::open(&folder).and_then(|it| walk::list(&it, || Ok(())));
        let mut entries = listing.unwrap_or_default();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        for entry in entries {
            let (path, name) = (folder.join(&entry.name), entry.name.to_string_lossy());
            if entry.kind.is_dir() {
                let is_skipped = name.starts_with('.') || SKIPPED_FOLDERS.contains(&&*name);
                if depth < MAX_DEPTH && !is_skipped && view.shows_real(&path, true) {
                    folders.push_back((path, depth + 1));
                }
            } else if let Some(format) = Format::of(&path)
                && !SKIPPED_FILES.contains(&&*name)
                && path.symlink_metadata().is_ok_and(|it| it.len() <= MAX_FILE_BYTES)
            {
                files.push((path, format));
                if files.len() == MAX_FILES {
                    return files;
                }
            }
        }
    }
    files
}

/// Whether the box is asked about a port must tell it nothing about a value that it cannot see.
fn as_the_box_reads(view: &View, path: &Path) -> Option<String> {
    let bytes = match view.shows_real(path, false) {
        true => stand_in::read(path)?.1,
        false => view.with_rules(|view| {
            let survey = &view.tree_of(path)?.survey;
            let lineage = &survey.rules.lineage(path, false);
            let file = HiddenFile { survey, path, lineage, tracked: None, blob: &|| None };
            (lineage.access() == Access::Hidden).then(|| file.stand_in().0.bytes())
        })?,
    };
    String::from_utf8(bytes).ok()
}

fn ports_in(format: Format, text: &str) -> Ports {
    const HERE: &str = r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])";
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            // An address, or a connection string such as `Host=localhost;Port=5432`.
            format!(r"(?:^|[^\w.-]){HERE}(?::|[; ].*\bport=)(\d+)"),
            // A URL without a port, whose scheme may name a driver, as `postgresql+psycopg` does.
            format!(r"([a-z]+)[\w+]*://(?:[^/]*@)?{HERE}(?:$|[/?])"),
            // A number, also as the default in `${DB_PORT:5432}`.
            r"^(?:\$\{\w+:-?)?(\d+)\}?$".into(),
        ]
        .map(|pattern| Regex::new(&pattern).expect("the patterns are valid"))
    });
    let ([address, url, number], mut ports) = (&*PATTERNS, Ports::default());
    let Ok(document) = Document::parse(format, text) else { return ports };
    for entry in document.entries() {
        let (key, value) = (entry.name.to_lowercase(), entry.value.to_lowercase());
        let numbers = |pattern: &Regex| -> Vec<u16> {
            pattern.captures_iter(&value).filter_map(|it| it[1].parse().ok()).collect()
        };
        if OWN_PORT_KEYS.contains(&&*key) {
            ports.own.extend(numbers(number));
        } else if key.ends_with("port") {
            ports.of_others.extend(numbers(number));
        }
        ports.of_others.extend(numbers(address));
        for found in url.captures_iter(&value) {
            let usual = USUAL_PORTS.iter().find(|(scheme, _)| *scheme == &found[1]);
            ports.of_others.extend(usual.map(|(_, port)| port));
        }
    }
    ports
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_ways_to_name_a_port() {
        for (format, text, named) in [
            (Format::Dotenv, "URL=postgres://me:pw@localhost:5433/app", &[5433][..]),
            (Format::Dotenv, "URL=postgresql+psycopg://me@127.0.0.1/app", &[5432]),
            (
                Format::Dotenv,
                "\u{feff}export REDIS_PORT=\"6380\" # cache\r\nPGPORT=1\r\n",
                &[1, 6380],
            ),
            (Format::Dotenv, "BROKERS=localhost:9092,[::1]:9093", &[9092, 9093]),
            (Format::Dotenv, "# URL=redis://localhost\nTIMEOUT=5432\nPORT=3000", &[]),
            (
                Format::Dotenv,
                "A=db.example:5432\nB=not-localhost:1\nC=redis://localhost.example",
                &[],
            ),
            (Format::Dotenv, "A=localhost:70000\nB=http://localhost/", &[]),
            (Format::Yaml, "server:\n  port: 8080\ndb:\n  port: ${DB_PORT:5432}", &[5432]),
            (Format::Properties, "url=jdbc:mysql://localhost/app", &[3306]),
            (Format::Json, r#"{ "Db": "Host=localhost;Database=a;Port=5434" }"#, &[5434]),
        ] {
            assert!(ports_in(format, text).of_others.iter().eq(named), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn a_port_counts_exactly_if_its_host_is_this_machine(
            host in "(a|a\\.|a-)?(localhost|127\\.0\\.0\\.1)(\\.a|0)?",
            start in "(|http://|redis://me:pw@)",
            port in 1..=u16::MAX,
        ) {
            let is_here = ["localhost", "127.0.0.1"].contains(&&*host);
            let found = ports_in(Format::Dotenv, &format!("A={start}{host}:{port}\n")).of_others;
            proptest::prop_assert_eq!(found, is_here.then_some(port).into_iter().collect());
        }
    }
}
