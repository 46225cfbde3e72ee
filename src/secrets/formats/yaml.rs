//! Reads YAML, with its anchors, aliases and merge keys, and with Rails' ERB tags.

use std::collections::HashMap;
use std::ops::Range;

use granit_parser::{Event, Options, Parser, ScalarStyle, StructureStyle, Tag};

use super::erb;
use super::errors::{Cause, Fault};
use super::shapes::{is_number, is_plain};
use super::text::line_end;
use super::tree::{Id, Kind, MAX_DEPTH, Name, Node, Spelling, Tree};
use crate::secrets::detect::is_listed;

/// A password that starts with `!` and has no quotes reads as a tag, so others are refused.
const TAGS: &str = "!!str !!int !!float !!bool !!null !!binary !!timestamp !!map !!seq !!set !!omap
    ! !binary !env !env_var !secret !vault !include !ref !sub !getatt !reset !override !unsafe
    !ruby/symbol !ruby/regexp";

/// A list or a map whose end has not come yet.
struct Open {
    node: Node,
    anchor: usize,
    is_flow: bool,
    /// The key whose value comes next.
    name: Option<Name>,
}

struct Reader<'a> {
    text: &'a str,
    masked: &'a str,
    tags: &'a [erb::Tag],
    tree: Tree,
    open: Vec<Open>,
    documents: Vec<Id>,
    anchors: HashMap<usize, Id>,
    /// The anchors of scalars that no alias has used yet, and where they are.
    unused: HashMap<usize, usize>,
    /// Where the last key, value or alias ended.
    end: usize,
}

pub fn read(text: &str) -> Result<Tree, Fault> {
    let tags = erb::tags(text);
    let masked = erb::masked(text, &tags);
    let mut options = Options::default();
    options.disallow_directives = true;
    options.emit_anchor_events = true;
    options.max_buffered_comment_events = usize::MAX;
    let mut reader = Reader {
        text,
        masked: &masked,
        tags: &tags,
        tree: Tree::default(),
        open: Vec::new(),
        documents: Vec::new(),
        anchors: HashMap::new(),
        unused: HashMap::new(),
        end: 0,
    };
    for event in Parser::new_from_str_with_options(&masked, options) {
        let (event, span) = event
            .map_err(|it| Cause::Syntax.at(it.marker().byte_offset().unwrap_or(reader.end)))?;
        let span = span.byte_range().filter(|span| text.get(span.clone()).is_some());
        reader.take(event, span.ok_or(Cause::Syntax.at(reader.end))?)?;
    }
    reader.finish()
}

impl Reader<'_> {
    fn take(&mut self, event: Event, span: Range<usize>) -> Result<(), Fault> {
        let at = span.start;
        if event.tag().is_some_and(|tag| !is_listed(TAGS, Tag::original(tag))) {
            return Err(Cause::Unsupported("an unknown tag").at(at));
        }
        match event {
            Event::Comment { .. } => self.tree.comments.push(span),
            Event::Anchor { name, .. } if !is_plain(&name) || name.contains(['|', '>', '#']) => {
                return Err(Cause::SecretName.at(at));
            }
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let (value, spelling) = self.scalar(&value, style, span, tag.is_some())?;
                self.add_scalar(value, spelling, anchor_id)?;
            }
            Event::Alias { anchor_id, .. } => {
                self.unused.remove(&anchor_id);
                self.end = span.end;
                let id = self.anchors.get(&anchor_id).copied();
                self.place(id.ok_or(Cause::Unsupported("an alias of itself").at(at))?, at)?;
            }
            Event::SequenceStart { style, anchor_id, .. } => {
                self.start(Node::List(Vec::new()), style, anchor_id, at)?;
            }
            Event::MappingStart { style, anchor_id, .. } => {
                self.start(Node::Map(Vec::new()), style, anchor_id, at)?;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Open { node, anchor, .. } = self.open.pop().ok_or(Cause::Syntax.at(at))?;
                let id = self.tree.add(node);
                self.anchors.insert(anchor, id);
                self.place(id, at)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn start(
        &mut self,
        node: Node,
        style: StructureStyle,
        anchor: usize,
        at: usize,
    ) -> Result<(), Fault> {
        if self.open.len() == MAX_DEPTH {
            return Err(Cause::TooComplex.at(at));
        }
        self.open.push(Open { node, anchor, is_flow: style == StructureStyle::Flow, name: None });
        Ok(())
    }

    fn scalar(
        &mut self,
        value: &str,
        style: ScalarStyle,
        mut span: Range<usize>,
        has_tag: bool,
    ) -> Result<(String, Spelling), Fault> {
        let (kind, quote) = match style {
            ScalarStyle::Plain { implicit: true, .. } => {
                let empty = Spelling::new(span.start..span.start, Kind::Flag, None);
                return Ok((String::new(), empty));
            }
            ScalarStyle::Plain { .. } if has_tag && !is_number(value) => (Kind::Text, None),
            ScalarStyle::Plain { .. } => (kind_of_plain(value), None),
            ScalarStyle::SingleQuoted { .. } => (Kind::Text, Some('\'')),
            ScalarStyle::DoubleQuoted { .. } => (Kind::Text, Some('"')),
            _ => {
                span = self.block_span(span.clone()).ok_or(Cause::Syntax.at(span.start))?;
                (Kind::Text, Some('"'))
            }
        };
        self.end = span.end;
        let first = self.tags.partition_point(|tag| tag.span.end <= span.start);
        let count = self.tags[first..].partition_point(|tag| tag.span.start < span.end);
        let value = erb::unmasked(value, self.text, &self.tags[first..][..count])
            .ok_or(Cause::Unsupported("an ERB statement inside a value").at(span.start))?;
        Ok((value, Spelling::new(span, kind, quote)))
    }

    /// The parser's span has only a block's lines. This one starts at its `|` or `>`.
    fn block_span(&self, lines: Range<usize>) -> Option<Range<usize>> {
        let mut at = self.end;
        loop {
            at += self.masked[at..].find(['|', '>', '#'])?;
            if !self.masked[at..].starts_with('#') {
                return Some(at..at + self.masked.get(at..lines.end)?.trim_end().len());
            }
            at = line_end(self.masked, at);
        }
    }

    fn add_scalar(
        &mut self,
        value: String,
        spelling: Spelling,
        anchor: usize,
    ) -> Result<(), Fault> {
        let at = spelling.span.start;
        match self.open.last_mut() {
            Some(Open { node: Node::Map(_), name: name @ None, .. }) => {
                if anchor != 0 || value.contains("<%") {
                    return Err(Cause::Unsupported("an anchor or an ERB tag on a key").at(at));
                }
                let text = if value == "<<" { String::new() } else { value };
                *name = Some(Name::new(text, spelling.span, spelling.quote));
                return Ok(());
            }
            // A password in braces without quotes reads as a key that has no value.
            Some(Open { node: Node::Map(_), is_flow: true, .. }) if spelling.span.is_empty() => {
                return Err(Cause::Unsupported("a key in braces with no value").at(at));
            }
            _ => {}
        }
        let id = self.tree.add(Node::Scalar(value, spelling));
        if anchor != 0 {
            self.anchors.insert(anchor, id);
            self.unused.insert(anchor, at);
        }
        self.place(id, at)
    }

    /// Adds a finished node to the list or map that it is in.
    fn place(&mut self, id: Id, at: usize) -> Result<(), Fault> {
        match self.open.last_mut() {
            Some(Open { node: Node::List(items), .. }) => items.push(id),
            Some(Open { node: Node::Map(members), name, .. }) => {
                let name = name.take().ok_or(Cause::Unsupported("a key that is no text").at(at))?;
                members.push((name, id));
            }
            _ => self.documents.push(id),
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Tree, Fault> {
        // A password that starts with `&` and has no quotes reads as an anchor.
        if let Some(at) = self.unused.values().min() {
            return Err(Cause::Unsupported("a value with an anchor that is never used").at(*at));
        }
        for Range { start, end } in self.tags.iter().filter(|it| it.is_statement).map(|it| &it.span)
        {
            let statement = &self.text[*start..*end];
            if statement.starts_with("<%#") {
                self.tree.comments.push(*start..*end);
            } else if erb::literals(statement).is_none_or(|literals| !literals.is_empty()) {
                return Err(Cause::Unsupported("an ERB statement with a literal").at(*start));
            }
        }
        self.tree.root = match self.documents[..] {
            [] => None,
            [only] => Some(only),
            _ => Some(self.tree.add(Node::List(self.documents))),
        };
        Ok(self.tree)
    }
}

fn kind_of_plain(value: &str) -> Kind {
    match value {
        _ if is_listed("true false yes no on off null ~", value) => Kind::Flag,
        _ if !is_number(value) => Kind::Text,
        _ if value.contains('.') => Kind::Float,
        _ => Kind::Integer,
    }
}
