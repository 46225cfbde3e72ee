//! Words a request for the user. The title alone must be enough to decide, so it holds the subject
//! and what "always" would cover, and all that comes from the box stands in code spans.

use std::path::{Path, PathBuf};

use super::{ANY_TARGET, BoxContext, IN_PROJECT, Request, RequestMode, Subject};
use crate::base::quote::code_span;
use crate::base::text;

pub(super) const MAX_SHOWN: usize = 2000;
pub const MAX_LISTED: usize = 12;

#[derive(Debug, Clone, PartialEq)]
pub struct Question {
    pub title: String,
    /// An ACP tool kind.
    pub kind: &'static str,
    /// The action and pattern of each grant that "always" would store. If empty, "always" is not
    /// offered.
    pub grants: Vec<(String, String)>,
    /// Markdown for the dialog's body: what the title cannot show in full.
    pub in_full: Option<String>,
}

impl Question {
    /// `open` holds the subjects that no rule or grant has settled.
    pub(super) fn new(context: &BoxContext, request: &Request, open: &[&Subject]) -> Self {
        let grants: Option<Vec<_>> = open
            .iter()
            .map(|subject| Some((subject.action().to_owned(), subject.always_pattern()?)))
            .collect();
        let mut grants =
            grants.filter(|_| request.mode != RequestMode::UserChoice).unwrap_or_default();
        dedup(&mut grants);
        // Nothing is remembered that the title could not show whole.
        if grants.len() > MAX_LISTED
            || grants.iter().any(|(_, pattern)| pattern.chars().count() > MAX_SHOWN)
        {
            grants.clear();
        }
        let (asked, kind) = headline(context, request, open);
        let mut described: Vec<_> =
            grants.iter().map(|(action, pattern)| describe_grant(action, pattern)).collect();
        dedup(&mut described);
        let title = match (described.is_empty(), open.first()) {
            (false, _) => format!("{asked} Always allows {}.", described.join("; ")),
            (true, Some(Subject::Opaque { why, .. } | Subject::Unparsable { why, .. })) => {
                format!("{asked} Only once, because {}.", text::one_line(why))
            }
            (true, _) => asked,
        };
        let in_full = match open.first() {
            Some(Subject::Plugin(it)) => it.in_full(),
            Some(Subject::Held(_)) => Some(request.source.clone()),
            _ => None,
        };
        Self { title, kind, grants, in_full }
    }
}

/// The question's first sentence, and its ACP tool kind.
fn headline(context: &BoxContext, request: &Request, open: &[&Subject]) -> (String, &'static str) {
    let relative_name = |path: &Path| {
        let relative = context.workspace.as_ref().and_then(|root| path.strip_prefix(root).ok());
        let relative = relative.filter(|path| !path.as_os_str().is_empty());
        quoted(&relative.unwrap_or(path).to_string_lossy())
    };
    let paths_of = |subjects: Vec<&Subject>| {
        let mut paths = subjects.iter().map(|it| relative_name(Path::new(&it.text()))).collect();
        dedup(&mut paths);
        text::some_of(&paths, MAX_LISTED)
    };
    let paths = || paths_of(request.subjects.iter().collect());
    let companions = open.iter().copied().filter(|it| matches!(it, Subject::Companion(_)));
    let folders = paths_of(companions.collect());
    if !folders.is_empty() {
        let name = |file: &Option<_>| {
            file.as_ref().map_or("the command".into(), |it: &PathBuf| relative_name(it))
        };
        let mut sources = request.named_in.iter().map(name).collect();
        dedup(&mut sources);
        let why = match sources.is_empty() {
            true => String::new(),
            false => format!(" Named in {}.", sources.join(", ")),
        };
        let asked = format!(
            "Let the box read {folders}, outside the project?{why} The box restarts for this."
        );
        return (asked, "read");
    }
    match &request.subjects[0] {
        Subject::Stage { .. } | Subject::Opaque { .. } | Subject::Unparsable { .. } => {
            let elsewhere = request.subjects.iter().find_map(|subject| match subject {
                Subject::Stage { elsewhere, .. } => elsewhere.as_deref(),
                _ => None,
            });
            let place =
                elsewhere.map(|it| format!(" in {}, outside the project", relative_name(it)));
            (format!("Run {}{}?", quoted(&request.source), place.unwrap_or_default()), "execute")
        }
        Subject::Write { .. } => match request.source.as_str() {
            "delete" => (format!("Delete {}?", paths()), "delete"),
            "move" => (format!("Move {}?", paths()), "move"),
            _ => (format!("Edit {}?", paths()), "edit"),
        },
        Subject::Peer { name, .. } => (format!("Start the peer {}?", quoted(name)), "other"),
        Subject::Read { .. } | Subject::Companion(_) => (format!("Read {}?", paths()), "read"),
        Subject::Serve(port) => (format!("Publish port {port} of the box?"), "other"),
        Subject::Held(_) => {
            let warning = "Programs outside the box obey these files.";
            (format!("Apply the box's changes to {}? {warning}", paths()), "edit")
        }
        Subject::BeyondUndo { path, why } => (
            format!(
                "Let the box change {} with no way back? Undo cannot keep it: {}. This holds for all else that does not fit in this turn.",
                relative_name(path),
                quoted(why)
            ),
            "delete",
        ),
        Subject::Plugin(it) => (it.question(), "other"),
        Subject::McpCall(name) => (
            format!("Call {}, outside the box, with {}?", quoted(name), quoted(&request.source)),
            "other",
        ),
        Subject::Connect(to) | Subject::McpServer(to) => {
            (format!("Let the box connect to {}?", quoted(&to.to_string())), "fetch")
        }
        Subject::Open { url, at } => {
            let (host, url) = (quoted(&at.host.to_string()), quoted(url));
            (format!("Open a page of {host} in your browser: {url}?"), "fetch")
        }
        Subject::Tool { name, .. } | Subject::Model(name) => {
            let asked = if request.mode == RequestMode::UserChoice {
                format!("The agent asks you to choose: {}", quoted(name))
            } else if *name == request.source {
                format!("Use the tool {}?", quoted(name))
            } else {
                let input = text::shortened(&request.source, 300);
                format!("Use the tool {} with {}?", quoted(name), quoted(&input))
            };
            (asked, "other")
        }
    }
}

/// Says in words how much a grant allows.
fn describe_grant(action: &str, pattern: &str) -> String {
    match (action, pattern.strip_suffix(" *")) {
        ("shell", Some(words)) => format!("{} with any arguments", quoted(words)),
        ("shell", None) => format!("exactly {}", quoted(pattern)),
        ("fs.write", _) if pattern == IN_PROJECT => {
            "changing any file of the project that is not hidden or protected".into()
        }
        ("fs.write", _) => "writing the box's own temporary files".into(),
        ("fs.read", _) if pattern == IN_PROJECT => {
            "reading any file of the project that is not hidden".into()
        }
        ("fs.read", _) if pattern.starts_with('/') => "reading there, with secrets hidden".into(),
        ("fs.read", _) => "reading the box's own files and toolchains".into(),
        ("tool.use" | "mcp.call", _) => format!("any use of {}", quoted(pattern)),
        _ if action.contains(':') && pattern == ANY_TARGET => {
            format!("any use of {}", quoted(action))
        }
        _ if action.contains(':') => format!("{} for {}", quoted(action), quoted(pattern)),
        ("browser.open", _) => format!("opening any page of {}", quoted(pattern)),
        _ => format!("connections to {}", quoted(pattern)),
    }
}

/// Quotes text from the box for a title. A long run of spaces is replaced by its length, since it
/// could push the rest of a command out of sight.
pub fn quoted(text: &str) -> String {
    let line = text::one_line(text);
    let mut shown = String::new();
    for run in line.as_bytes().chunk_by(|a, b| (*a == b' ') == (*b == b' ')) {
        match run {
            [b' ', ..] if run.len() > 8 => shown.push_str(&format!(" ‹{} spaces› ", run.len())),
            _ => shown.push_str(&String::from_utf8_lossy(run)),
        }
    }
    match shown.char_indices().nth(MAX_SHOWN) {
        Some((end, _)) => format!(
            "{} AND {} MORE CHARACTERS THAT DO NOT FIT HERE",
            code_span(&shown[..end]),
            shown[end..].chars().count()
        ),
        None => code_span(&shown),
    }
}

fn dedup<T: Ord + Clone>(items: &mut Vec<T>) {
    let mut seen = std::collections::BTreeSet::new();
    items.retain(|item| seen.insert(item.clone()));
}
