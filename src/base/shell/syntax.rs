//! The bash grammar, run within a budget.

use std::cell::Cell;
use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::word::Word;
use super::{MAX_COMMAND_BYTES, Stage, tokens};

/// Work is counted in pieces of input read and in reports of progress (one per 100 parser steps).
/// Counting instead of timing gives the same verdict on every machine.
const PIECE_BYTES: usize = 64;
const COST_OF_PROGRESS: usize = 100;
const BUDGET_PER_BYTE: usize = 4;
const BASE_BUDGET: usize = 10_000;

pub struct Syntax<'a> {
    text: &'a str,
    tree: Tree,
}

impl<'a> Syntax<'a> {
    /// Parses the first 64 KiB; `None` if that takes more than linear work.
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = &text[..text.floor_char_boundary(MAX_COMMAND_BYTES)];
        let input = parser_input(text);
        let budget = Cell::new(BASE_BUDGET + BUDGET_PER_BYTE * input.len());
        let spend = |cost: usize| {
            budget.set(budget.get().saturating_sub(cost));
            budget.get() > 0
        };
        let mut read = |at: usize, _| match input.get(at..) {
            Some(rest) if spend(1) => &rest[..rest.len().min(PIECE_BYTES)],
            _ => &[],
        };
        let mut progress = |_: &ParseState| match spend(COST_OF_PROGRESS) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        };
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
        let options = ParseOptions::new().progress_callback(&mut progress);
        let tree = parser.parse_with_options(&mut read, None, Some(options))?;
        (budget.get() > 0).then_some(Self { text, tree })
    }

    pub fn error_line(&self) -> Option<usize> {
        let error = self.nodes().find(|node| node.is_error() || node.is_missing());
        let line = error.map_or(0, |node| node.start_position().row) + 1;
        self.tree.root_node().has_error().then_some(line)
    }

    /// Where the list, pipe and redirection operators start, in order.
    pub fn operators(&self) -> Vec<usize> {
        self.nodes()
            .filter(|node| !node.is_named() && !node.is_missing())
            .filter(|node| tokens::starts_with_operator(node.kind()))
            .map(|node| node.start_byte())
            .collect()
    }

    /// Where the name of each simple command starts, at any depth, in order.
    pub fn command_names(&self) -> Vec<usize> {
        let names = ["command_name", "test_command", "declaration_command", "unset_command"];
        let nodes = self.nodes().filter(|node| names.contains(&node.kind()));
        nodes.map(|node| node.start_byte()).collect()
    }

    /// The simple commands at any depth, as far as their words are literal.
    pub fn commands(&self) -> Vec<Stage> {
        self.nodes()
            .filter(|node| node.kind() == "command")
            .map(|node| self.command(node))
            .collect()
    }

    fn command(&self, node: Node) -> Stage {
        let mut stage = Stage::default();
        let mut cursor = node.walk();
        let arguments = node.children_by_field_name("argument", &mut cursor);
        for part in node.child_by_field_name("name").into_iter().chain(arguments) {
            let word = self.text.get(part.byte_range()).and_then(|text| Word::read(text).ok());
            stage.push(word.map_or_else(|| Word::literal("…"), |(word, _)| word));
        }
        stage.source = stage.words.join(" ");
        stage
    }

    /// In source order, without recursion: the tree can be as deep as the text is long.
    fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        let mut cursor = self.tree.walk();
        std::iter::from_fn(move || {
            if !cursor.goto_first_child() {
                while !cursor.goto_next_sibling() {
                    if !cursor.goto_parent() {
                        return None;
                    }
                }
            }
            Some(cursor.node())
        })
    }
}

/// A copy that is safe to parse, with the same offsets. Non-ASCII bytes are replaced, because the
/// grammar's C scanner indexes an ASCII table with any character. `<<<` is replaced, because the
/// grammar accepts it in fewer places than `<`.
fn parser_input(text: &str) -> Vec<u8> {
    let text = text.replace("<<<", "<  ");
    text.bytes().map(|byte| if byte.is_ascii() { byte } else { b'x' }).collect()
}
