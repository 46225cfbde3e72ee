//! Reads XML that holds settings: attributes, and elements with either text or other elements.

use std::collections::HashMap;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use super::errors::{Cause, Fault};
use super::shapes::is_plain;
use super::text::span_of;
use super::tree::{Id, Kind, MAX_DEPTH, Name, Node, Spelling, Tree};

#[derive(Default)]
struct Element {
    attributes: Vec<(Name, Id)>,
    /// The children, grouped by name, and each name's index among them.
    children: Vec<(Name, Vec<Id>)>,
    groups: HashMap<String, usize>,
    text: String,
    /// From the first to the last byte of text that is not white space.
    span: Option<std::ops::Range<usize>>,
}

pub fn read(text: &str) -> Result<Tree, Fault> {
    // The reader would skip a second byte-order mark without counting it.
    if text.starts_with('\u{feff}') {
        return Err(Cause::Syntax.at(0));
    }
    let (mut tree, mut reader) = (Tree::default(), Reader::from_str(text));
    let (mut current, mut parents) = (Element::default(), Vec::new());
    loop {
        let start = reader.buffer_position() as usize;
        let event = reader.read_event().map_err(|_| Cause::Syntax.at(start))?;
        let span = start..reader.buffer_position() as usize;
        let spelled = &text[span.clone()];
        match event {
            Event::Start(_) if parents.len() == MAX_DEPTH => {
                return Err(Cause::TooComplex.at(start));
            }
            Event::Start(tag) => {
                let (name, element) = open(&mut tree, text, &tag, start)?;
                parents.push((name, std::mem::replace(&mut current, element)));
            }
            Event::Empty(tag) => {
                let (name, element) = open(&mut tree, text, &tag, start)?;
                current.adopt(name, element.close(&mut tree, start)?);
            }
            Event::End(_) => {
                let (name, parent) = parents.pop().ok_or(Cause::Syntax.at(start))?;
                let id = std::mem::replace(&mut current, parent).close(&mut tree, start)?;
                current.adopt(name, id);
            }
            Event::Text(_) | Event::GeneralRef(_) => {
                let decoded = unescape(spelled).map_err(|_| Cause::Syntax.at(start))?;
                current.add_text(text, spelled, &decoded);
            }
            Event::CData(_) => {
                current.add_text(text, spelled, &spelled["<![CDATA[".len()..spelled.len() - 3]);
            }
            Event::Comment(_) => tree.comments.push(span),
            Event::Decl(_) if is_plain_declaration(spelled) => {}
            Event::Decl(_) | Event::PI(_) | Event::DocType(_) => {
                return Err(Cause::Unsupported("a DOCTYPE or a processing instruction").at(start));
            }
            Event::Eof if parents.is_empty() && current.span.is_none() => break,
            Event::Eof => return Err(Cause::Syntax.at(current.span.map_or(start, |it| it.start))),
        }
    }
    if !current.children.is_empty() {
        tree.root = Some(current.close(&mut tree, 0)?);
    }
    Ok(tree)
}

fn is_plain_declaration(spelled: &str) -> bool {
    let mut words = spelled.split(|it: char| "<>?=\"'".contains(it) || it.is_whitespace());
    spelled.len() < 80 && words.all(is_plain)
}

fn open(
    tree: &mut Tree,
    text: &str,
    tag: &BytesStart,
    at: usize,
) -> Result<(Name, Element), Fault> {
    let name_of = |name: &str| {
        let is_valid = name.chars().all(|it| it.is_alphanumeric() || "_-.:".contains(it));
        is_valid.then(|| Name::fixed(name, at..at)).ok_or(Cause::Syntax.at(at))
    };
    let name = name_of(tag.name().into_inner())?;
    // The attributes are read from the text itself, so that each value's place in it is known.
    let content = &text[at + 1..][..tag.len()];
    let tag = BytesStart::from_content(content, name.text.len());
    let mut element = Element::default();
    // The check for repeated names takes quadratic time, and a repeat does no harm here.
    for attribute in tag.attributes().with_checks(false) {
        let attribute = attribute.map_err(|_| Cause::Syntax.at(at))?;
        let value = unescape(&attribute.value).map_err(|_| Cause::Syntax.at(at))?;
        let inside = span_of(text, &attribute.value);
        let quote = text[inside.end..].chars().next();
        let spelling = Spelling::new(inside.start - 1..inside.end + 1, Kind::Text, quote);
        let id = tree.add(Node::Scalar(value.into_owned(), spelling));
        element.attributes.push((name_of(attribute.key.into_inner())?, id));
    }
    Ok((name, element))
}

impl Element {
    fn add_text(&mut self, text: &str, spelled: &str, decoded: &str) {
        self.text += decoded;
        if !spelled.trim().is_empty() {
            let span = span_of(text, spelled.trim());
            self.span = Some(self.span.as_ref().map_or(span.start, |it| it.start)..span.end);
        }
    }

    fn adopt(&mut self, name: Name, id: Id) {
        let group = *self.groups.entry(name.text.clone()).or_insert(self.children.len());
        match self.children.get_mut(group) {
            Some((_, ids)) => ids.push(id),
            None => self.children.push((name, vec![id])),
        }
    }

    fn close(self, tree: &mut Tree, at: usize) -> Result<Id, Fault> {
        let mut members = self.attributes;
        match self.span {
            Some(span) if !self.children.is_empty() => {
                return Err(Cause::Unsupported("text between elements").at(span.start));
            }
            None if !self.children.is_empty() || !members.is_empty() => {}
            span => {
                let spelling = Spelling::new(span.unwrap_or(at..at), Kind::Untyped, None);
                let id = tree.add(Node::Scalar(self.text.trim().to_owned(), spelling));
                if members.is_empty() {
                    return Ok(id);
                }
                members.push((Name::fixed("", at..at), id));
            }
        }
        for (name, ids) in self.children {
            members.push((name, if let [id] = ids[..] { id } else { tree.add(Node::List(ids)) }));
        }
        Ok(tree.add(Node::Map(members)))
    }
}
