//! Reads TOML.

use std::ops::Range;

use toml::de::{DeTable, DeValue};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::errors::{Cause, Fault};
use super::tree::{Id, Kind, MAX_DEPTH, Name, Node, Spelling, Tree};

pub fn read(text: &str) -> Result<Tree, Fault> {
    let table = DeTable::parse(text)
        .map_err(|error| Cause::Syntax.at(error.span().map_or(0, |span| span.start)))?;
    let comments = Source::new(text).lex().filter(|token| token.kind() == TokenKind::Comment);
    let comments = comments.map(|token| token.span().start()..token.span().end()).collect();
    let mut tree = Tree { comments, ..Tree::default() };
    tree.root = Some(add(&mut tree, text, &DeValue::Table(table.into_inner()), 0..0, 0)?);
    Ok(tree)
}

fn add(
    tree: &mut Tree,
    text: &str,
    value: &DeValue,
    span: Range<usize>,
    depth: usize,
) -> Result<Id, Fault> {
    if depth > MAX_DEPTH {
        return Err(Cause::TooComplex.at(span.start));
    }
    let spelled = &text[span.clone()];
    let scalar = |value: &str, kind| Node::Scalar(value.into(), Spelling::new(span, kind, None));
    let node = match value {
        DeValue::String(string) => scalar(string, Kind::Text),
        DeValue::Integer(_) => scalar(&spelled.replace('_', ""), Kind::Integer),
        DeValue::Float(_) => scalar(&spelled.replace('_', ""), Kind::Float),
        DeValue::Boolean(_) => scalar(spelled, Kind::Flag),
        DeValue::Datetime(_) => scalar(spelled, Kind::Text),
        DeValue::Array(array) => {
            let items = array.iter().map(|it| add(tree, text, it.get_ref(), it.span(), depth + 1));
            Node::List(items.collect::<Result<_, _>>()?)
        }
        DeValue::Table(table) => {
            let mut members: Vec<_> = table.iter().collect();
            members.sort_by_key(|(key, _)| key.span().start);
            let members = members.into_iter().map(|(key, value)| {
                // A table's name is repeated in the header of each table below it.
                let is_replaceable = !value.get_ref().is_table() && !value.get_ref().is_array();
                let name = Name { is_replaceable, ..Name::fixed(&**key.get_ref(), key.span()) };
                Ok((name, add(tree, text, value.get_ref(), value.span(), depth + 1)?))
            });
            Node::Map(members.collect::<Result<_, _>>()?)
        }
    };
    Ok(tree.add(node))
}
