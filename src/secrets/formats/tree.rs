//! What every format's reader produces, and how that becomes a flat list of named entries.

use std::ops::Range;

use super::errors::{Cause, Fault};
use super::keys::{self, Key};
use super::{Entry, judge, shapes};

pub const MAX_DEPTH: usize = 64;
/// YAML aliases and long keys multiply a file's size, so these count what it expands to.
const MAX_NODES: usize = 100_000;
const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// Stands in an entry's name for the part of a key that may be a secret.
const HIDDEN_PART: &str = "<hidden>";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    /// Text without quotes, in a format that leaves types to the program.
    Untyped,
    Integer,
    Float,
    /// A boolean or null.
    Flag,
    Key,
}

/// How a value is written in its file.
#[derive(Clone)]
pub struct Spelling {
    /// It includes the quotes.
    pub span: Range<usize>,
    pub kind: Kind,
    pub quote: Option<char>,
    /// Whether some programs would read on into the next lines.
    pub may_run_on: bool,
}

impl Spelling {
    pub fn new(span: Range<usize>, kind: Kind, quote: Option<char>) -> Self {
        Self { span, kind, quote, may_run_on: false }
    }
}

pub struct Name {
    /// An empty name adds nothing to the names of the entries below it.
    pub text: String,
    pub span: Range<usize>,
    pub quote: Option<char>,
    /// False if the name may be written in other places too, such as an XML end tag.
    pub is_replaceable: bool,
}

impl Name {
    pub fn new(text: impl Into<String>, span: Range<usize>, quote: Option<char>) -> Self {
        Self { text: text.into(), span, quote, is_replaceable: true }
    }

    pub fn fixed(text: impl Into<String>, span: Range<usize>) -> Self {
        Self { is_replaceable: false, ..Self::new(text, span, None) }
    }
}

/// An index into `Tree::nodes`. A YAML alias is the index of its anchor's node.
pub type Id = usize;

pub enum Node {
    Scalar(String, Spelling),
    List(Vec<Id>),
    Map(Vec<(Name, Id)>),
}

#[derive(Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    pub root: Option<Id>,
    pub comments: Vec<Range<usize>>,
}

impl Tree {
    pub fn add(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn entries(&self) -> Result<Vec<Entry>, Fault> {
        let mut walk = Walk { tree: self, entries: Vec::new(), nodes: 0, bytes: 0, offset: 0 };
        if let Some(root) = self.root {
            walk.visit(root, Path::default())?;
        }
        Ok(walk.entries)
    }

    fn text_of(&self, id: Id) -> Option<&str> {
        match &self.nodes[id] {
            Node::Scalar(text, _) => Some(text),
            _ => None,
        }
    }
}

#[derive(Clone, Default)]
struct Path {
    name: String,
    place: String,
    key: Key,
    depth: usize,
    is_item: bool,
}

impl Path {
    fn member(&self, name: &str) -> Self {
        let dot = if self.name.is_empty() || name.is_empty() { "" } else { "." };
        Self {
            name: format!("{}{dot}{name}", self.name),
            // A key may hold a dot, but no zero byte.
            place: format!("{}\0{name}", self.place),
            key: if name.is_empty() { self.key.clone() } else { self.key.member(name) },
            depth: self.depth + 1,
            is_item: false,
        }
    }

    fn item(&self, index: usize) -> Self {
        let name = format!("{}[{index}]", self.name);
        Self { name, depth: self.depth + 1, is_item: true, ..self.clone() }
    }
}

struct Walk<'a> {
    tree: &'a Tree,
    entries: Vec<Entry>,
    nodes: usize,
    bytes: usize,
    /// Of the last key or value, for an error's line.
    offset: usize,
}

impl Walk<'_> {
    fn visit(&mut self, id: Id, path: Path) -> Result<(), Fault> {
        self.nodes += 1;
        self.bytes += path.name.len() + path.key.len() + self.tree.text_of(id).map_or(0, str::len);
        if path.depth > MAX_DEPTH || self.nodes > MAX_NODES || self.bytes > MAX_EXPANDED_BYTES {
            return Err(Cause::TooComplex.at(self.offset));
        }
        match &self.tree.nodes[id] {
            Node::Scalar(value, spelling) => self.push(path, value, spelling.clone()),
            Node::List(items) => self.visit_list(items, &path)?,
            Node::Map(members) => self.visit_map(members, &path)?,
        }
        Ok(())
    }

    fn visit_list(&mut self, items: &[Id], path: &Path) -> Result<(), Fault> {
        let mut before: Option<&str> = None;
        for (index, &id) in items.iter().enumerate() {
            let mut item = path.item(index);
            let text = self.tree.text_of(id);
            // In a list of arguments, `--token` names the item after it.
            if let Some(flag) = before.filter(|it| keys::is_flag(it))
                && !text.is_some_and(|it| it.starts_with("--"))
            {
                item.key = path.key.member(flag);
            }
            before = text;
            self.visit(id, item)?;
        }
        Ok(())
    }

    fn visit_map(&mut self, members: &[(Name, Id)], path: &Path) -> Result<(), Fault> {
        let find = |wanted: &str| {
            let (name, id) = members.iter().find(|(it, _)| it.text.eq_ignore_ascii_case(wanted))?;
            Some((name.text.as_str(), self.tree.text_of(*id)?))
        };
        // In `{name: TOKEN, value: x}`, one member names the other.
        let pair = find("value").zip(find("name").or_else(|| find("key")));
        for (name, id) in members {
            self.offset = name.span.start;
            // Cargo names a table after a repository's URL and commit, which is no reason to refuse.
            let is_link = || name.text.contains("://") && !judge::key_looks_secret(&name.text);
            let hidden = shapes::without_secret_parts(&name.text, HIDDEN_PART);
            let hidden = hidden.filter(|_| name.is_replaceable || !is_link());
            let mut member = path.member(hidden.as_deref().unwrap_or(&name.text));
            if hidden.is_some() {
                if !name.is_replaceable {
                    return Err(Cause::SecretName.at(name.span.start));
                }
                self.bytes += name.text.len();
                let own = Path { name: format!("{} (key)", member.name), ..member.member("") };
                self.push(own, &name.text, Spelling::new(name.span.clone(), Kind::Key, name.quote));
            }
            match pair {
                Some(((value, _), (_, label))) if name.text == value => {
                    member.key = path.key.member(label);
                }
                Some((_, (label, _))) if name.text == label => member.key = path.key.member("name"),
                _ => {}
            }
            self.visit(*id, member)?;
        }
        Ok(())
    }

    fn push(&mut self, path: Path, value: &str, spelling: Spelling) {
        self.offset = spelling.span.start;
        let Path { name, place, key, is_item, .. } = path;
        let (key, head) = match keys::assigned_in(value).filter(|_| is_item && !key.is_secret()) {
            Some(variable) => (key.member(variable), variable.len() + 1),
            None => (key, 0),
        };
        self.entries.push(Entry { name, value: value.to_owned(), place, key, head, spelling });
    }
}
