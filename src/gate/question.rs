//! Words a request for the user. All that comes from the box stands in code spans, except on the
//! agent's own card and on buttons, which show it as it was written.

use std::path::{Path, PathBuf};

use super::{ANY_TARGET, BoxContext, IN_PROJECT, Request, RequestMode, Subject};
use crate::base::quote::code_span;
use crate::base::text;

pub(super) const MAX_SHOWN: usize = 2000;
pub const MAX_LISTED: usize = 12;
/// More blanks in a row than this are no indentation.
const MAX_BLANKS: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub struct Question {
    /// One line of Markdown that is enough to decide.
    pub title: String,
    /// The title for the agent's own card: the command, or what happens to which files.
    pub action: Option<String>,
    /// Markdown for what `action` leaves out.
    pub remark: Option<String>,
    /// A sentence of Markdown that says what "always" covers, or why it is not offered.
    pub note: Option<String>,
    /// What "always" covers, as plain text for its button.
    pub covers: String,
    /// Whether the request has any effect outside the box.
    pub leaves_box: bool,
    /// Whether the answer "everything inside the box" would settle it.
    pub offers_box: bool,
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
        let grants: Option<Vec<_>> = open.iter().map(|subject| subject.always_grant()).collect();
        let mut grants =
            grants.filter(|_| request.mode != RequestMode::UserChoice).unwrap_or_default();
        dedup(&mut grants);
        // Nothing is remembered that the title could not show whole.
        if grants.len() > MAX_LISTED
            || grants.iter().any(|(_, pattern)| pattern.chars().count() > MAX_SHOWN)
        {
            grants.clear();
        }
        let (title, kind) = headline(context, request, open);
        let described = |quote: fn(&str) -> String| {
            let describe = |subject: &&Subject| describe_grant(request, subject, quote);
            let mut described = open.iter().filter_map(describe).collect();
            dedup(&mut described);
            described.join("; ")
        };
        let note = match (grants.is_empty(), open.first()) {
            (false, _) => Some(format!("Always allows {}.", described(quoted))),
            (true, Some(Subject::Opaque { why, .. } | Subject::Unparsable { why, .. })) => {
                Some(format!("Only once, because {}.", text::one_line(why)))
            }
            (true, _) => None,
        };
        let covers = described(|text| format!("“{}”", text::one_line(text)));
        let in_full = match open.first() {
            Some(Subject::Plugin(it)) => it.in_full(),
            Some(Subject::Remote(it)) => it.details.clone(),
            Some(Subject::Held(_)) => Some(request.source.clone()),
            _ => None,
        };
        let offers_box = request.mode != RequestMode::UserChoice
            && context.workspace.is_some()
            && open.iter().all(|subject| context.stays_inside(subject));
        Self {
            title,
            action: action(context, request),
            remark: elsewhere(request).map(|it| {
                format!("It runs in {}, outside the project.", quoted(&it.to_string_lossy()))
            }),
            note,
            covers,
            leaves_box: open.iter().any(|subject| subject.leaves_box()),
            offers_box,
            kind,
            grants,
            in_full,
        }
    }

    /// The title and the note, for a place that has no buttons.
    pub fn in_one_line(&self) -> String {
        [Some(&self.title), self.note.as_ref()]
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// `None` for a tool of which the gate knows only the name, since the agent's title says more.
fn action(context: &BoxContext, request: &Request) -> Option<String> {
    let verb = match (&request.subjects[0], request.source.as_str()) {
        (Subject::Stage { .. } | Subject::Opaque { .. } | Subject::Unparsable { .. }, command) => {
            return Some(without_gaps(&text::printable(command.trim()), MAX_BLANKS));
        }
        (Subject::Write { .. }, "delete") => "Delete",
        (Subject::Write { .. }, "move") => "Move",
        (Subject::Write { .. }, _) => "Edit",
        (Subject::Read { .. }, _) => "Read",
        _ => return None,
    };
    let name = |subject: &Subject| {
        let name = relative(context, Path::new(&subject.text()));
        let is_plain = name.chars().all(|it| it.is_alphanumeric() || "/.-".contains(it));
        if is_plain { name } else { quoted(&name) }
    };
    let mut names = request.subjects.iter().map(name).collect();
    dedup(&mut names);
    Some(format!("{verb} {}", text::some_of(&names, MAX_LISTED)))
}

fn relative(context: &BoxContext, path: &Path) -> String {
    let relative = context.workspace.as_ref().and_then(|root| path.strip_prefix(root).ok());
    let relative = relative.filter(|path| !path.as_os_str().is_empty());
    relative.unwrap_or(path).to_string_lossy().into_owned()
}

/// The directory of a command that runs outside the project.
fn elsewhere(request: &Request) -> Option<&Path> {
    request.subjects.iter().find_map(|subject| match subject {
        Subject::Stage { elsewhere, .. } => elsewhere.as_deref(),
        _ => None,
    })
}

/// The question's first sentence, and its ACP tool kind.
fn headline(context: &BoxContext, request: &Request, open: &[&Subject]) -> (String, &'static str) {
    let relative_name = |path: &Path| quoted(&relative(context, path));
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
            let place = elsewhere(request)
                .map(|it| format!(" in {}, outside the project", relative_name(it)));
            (format!("Run {}{}?", quoted(&request.source), place.unwrap_or_default()), "execute")
        }
        Subject::Write { .. } => match request.source.as_str() {
            "delete" => (format!("Delete {}?", paths()), "delete"),
            "move" => (format!("Move {}?", paths()), "move"),
            _ => (format!("Edit {}?", paths()), "edit"),
        },
        Subject::Peer { name, .. } => (format!("Start the peer {}?", quoted(name)), "other"),
        Subject::Read { .. } | Subject::Companion(_) => (format!("Read {}?", paths()), "read"),
        Subject::Serve(port) => (
            format!("A server listens on port {port} of the box. Publish it on your `localhost`?"),
            "other",
        ),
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
        Subject::Remote(it) => (it.question.clone(), "fetch"),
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

/// Says in words how much the grant for a subject allows.
fn describe_grant(
    request: &Request,
    subject: &Subject,
    quoted: fn(&str) -> String,
) -> Option<String> {
    let (action, pattern) = &subject.always_grant()?;
    if let Subject::Remote(it) = subject {
        return Some(format!("{} {}", it.always.as_ref()?.verb, quoted(pattern)));
    }
    let action = action.as_str();
    Some(match (action, pattern.strip_suffix(" *")) {
        ("shell", Some(words)) => format!("{} with any arguments", quoted(words)),
        // The pattern has quotes of its own, which are harder to read than the agent's.
        ("shell", None) if subject.text() == request.source.trim() => "exactly this command".into(),
        ("shell", None) => format!("exactly {}", quoted(&subject.text())),
        ("fs.write", _) if pattern == IN_PROJECT => "all edits".into(),
        ("fs.write", _) => "writing the box's own temporary files".into(),
        ("fs.read", _) if pattern == IN_PROJECT => "all reads".into(),
        ("fs.read", _) if pattern.starts_with('/') => "reading there, with secrets hidden".into(),
        ("fs.read", _) => "reading the box's own files and toolchains".into(),
        ("tool.use" | "mcp.call", _) => format!("any use of {}", quoted(pattern)),
        _ if action.contains(':') && pattern == ANY_TARGET => {
            format!("any use of {}", quoted(action))
        }
        _ if action.contains(':') => format!("{} for {}", quoted(action), quoted(pattern)),
        ("net.serve", _) => format!("publishing port {pattern}"),
        ("browser.open", _) => format!("opening any page of {}", quoted(pattern)),
        _ => format!("connections to {}", quoted(pattern)),
    })
}

/// Replaces each run of more than `most` blanks with its length, since it could push the rest of a
/// command out of sight. A line break counts as eight.
fn without_gaps(text: &str, most: usize) -> String {
    let is_blank = |byte: &u8| byte.is_ascii_whitespace();
    let mut shown = String::new();
    for run in text.as_bytes().chunk_by(|a, b| is_blank(a) == is_blank(b)) {
        let width: usize = run.iter().map(|byte| if *byte == b' ' { 1 } else { 8 }).sum();
        match is_blank(&run[0]) && width > most {
            true if run.contains(&b'\n') => shown.push_str(&format!("\n‹{} blanks› ", run.len())),
            true => shown.push_str(&format!(" ‹{} spaces› ", run.len())),
            false => shown.push_str(&String::from_utf8_lossy(run)),
        }
    }
    shown
}

/// Quotes text from the box for a title.
pub fn quoted(text: &str) -> String {
    let shown = without_gaps(&text::one_line(text), 8);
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
