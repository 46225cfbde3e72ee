//! Reads JSON, with the comments and other liberties of JSONC and JSON5.

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, CommentCollectionStrategy, ParseOptions, parse_to_ast};

use super::errors::{Cause, Fault};
use super::tree::{Id, Kind, MAX_DEPTH, Name, Node, Spelling, Tree};

pub fn read(text: &str) -> Result<Tree, Fault> {
    let collect = CollectOptions { comments: CommentCollectionStrategy::AsTokens, tokens: true };
    // Without commas, the rest of a string with a stray quote in it could pass for a key.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = parse_to_ast(text, &collect, &options)
        .map_err(|error| Cause::Syntax.at(error.range().start))?;
    let tokens = parsed.tokens.into_iter().flatten();
    let comments =
        tokens.filter(|it| matches!(it.token, Token::CommentLine(_) | Token::CommentBlock(_)));
    let comments = comments.map(|it| it.range.start..it.range.end).collect();
    let mut tree = Tree { comments, ..Tree::default() };
    tree.root = parsed.value.map(|value| add(&mut tree, text, value, 0)).transpose()?;
    Ok(tree)
}

fn add(tree: &mut Tree, text: &str, value: Value, depth: usize) -> Result<Id, Fault> {
    let span = value.start()..value.end();
    if depth > MAX_DEPTH {
        return Err(Cause::TooComplex.at(span.start));
    }
    let spelled = &text[span.clone()];
    let scalar = |value: &str, kind| Node::Scalar(value.into(), Spelling::new(span, kind, None));
    let node = match value {
        Value::StringLit(string) => scalar(&string.value, Kind::Text),
        Value::NumberLit(_) if spelled.contains('.') => scalar(spelled, Kind::Float),
        Value::NumberLit(_) => scalar(spelled, Kind::Integer),
        Value::BooleanLit(_) | Value::NullKeyword(_) => scalar(spelled, Kind::Flag),
        Value::Array(array) => {
            let items = array.elements.into_iter().map(|item| add(tree, text, item, depth + 1));
            Node::List(items.collect::<Result<_, _>>()?)
        }
        Value::Object(object) => {
            let members = object.properties.into_iter().map(|member| {
                let span = member.name.start()..member.name.end();
                let name = Name::new(member.name.as_str(), span, None);
                Ok((name, add(tree, text, member.value, depth + 1)?))
            });
            Node::Map(members.collect::<Result<_, _>>()?)
        }
    };
    Ok(tree.add(node))
}
