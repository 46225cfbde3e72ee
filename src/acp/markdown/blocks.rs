//! Follows lists, quotes and fences far enough to know when text is certainly in a code block.
//!
//! Where parsers or their options differ, or a new document may have begun, every possible parser
//! state is tracked. States merge again when they agree, as at a fence that names a language.

use super::line::{Body, Fence, Line, MARGIN_COLUMNS, Tail};

const MAX_STATES: usize = 64;
const MAX_DEPTH: usize = 16;
/// Leaves enough of a line's margin to tell what follows its containers.
const MAX_CONTAINER_COLUMNS: usize = MARGIN_COLUMNS - 20;
const CODE_INDENT: usize = 4;

/// Every state that a parser may be in after the text so far. Empty once a limit has been passed,
/// and from then on nothing counts as code.
pub(super) struct BlockStates {
    current: Vec<(BlockState, Line)>,
    next: Successors,
}

impl Default for BlockStates {
    fn default() -> Self {
        Self { current: vec![(BlockState::START, Line::EMPTY)], next: Successors::default() }
    }
}

impl BlockStates {
    pub(super) fn all_in_code(&self) -> bool {
        !self.current.is_empty() && self.current.iter().all(|(state, line)| state.in_code(line))
    }

    pub(super) fn all_in_text(&self) -> bool {
        self.current.iter().all(|(_, line)| line.body == Body::Text)
    }

    pub(super) fn push(&mut self, next: char) {
        for (_, line) in &mut self.current {
            line.push(next);
        }
    }

    pub(super) fn end_line(&mut self) {
        for (state, mut line) in self.current.drain(..) {
            if line.body == Body::Overflow {
                line.body = Body::Empty;
                state.read(&line, &mut self.next);
                line.body = Body::Text;
            }
            state.read(&line, &mut self.next);
        }
        if !self.next.over_limit {
            self.current.extend(self.next.states.drain(..).map(|state| (state, Line::EMPTY)));
        }
    }

    pub(super) fn add_new_document(&mut self) {
        if self.current.is_empty() {
            return;
        }
        self.current.push((BlockState::START, Line::EMPTY));
        for index in (1..self.current.len()).rev() {
            if self.current[..index].contains(&self.current[index]) {
                self.current.swap_remove(index);
            }
        }
        if self.current.len() > MAX_STATES {
            self.current.clear();
        }
    }
}

#[derive(Default)]
struct Successors {
    states: Vec<BlockState>,
    over_limit: bool,
}

impl Successors {
    fn add(&mut self, state: BlockState, leaf: Leaf) {
        let state = BlockState { leaf, ..state };
        if !self.over_limit && !self.states.contains(&state) {
            self.states.push(state);
            self.over_limit = self.states.len() > MAX_STATES;
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
struct BlockState {
    containers: [Option<Container>; MAX_DEPTH],
    leaf: Leaf,
}

#[derive(Clone, Copy, PartialEq)]
enum Container {
    Quote,
    Item { width: u8 },
}

#[derive(Clone, Copy, PartialEq)]
enum Leaf {
    None,
    /// The innermost item has no content yet, so a blank line ends it.
    EmptyItem,
    /// A paragraph that the next line may continue, or a heading or table that it may not.
    Text,
    /// Text that may be `[!NOTE]`, after which pulldown-cmark opens a block at any indentation.
    Alert,
    Fenced(Fence),
    /// After `---` or `+++`: pulldown-cmark takes front matter anywhere in a document.
    MetadataStart(u8),
    Metadata(u8),
}

impl BlockState {
    const START: Self = Self { containers: [None; MAX_DEPTH], leaf: Leaf::None };

    fn depth(&self) -> usize {
        self.containers.iter().flatten().count()
    }

    fn truncated(mut self, depth: usize) -> Self {
        self.containers[depth..].fill(None);
        self
    }

    /// How many containers the line continues, and the margin that is left after them.
    fn continued<'a>(&self, line: &'a Line, ends_here: bool) -> (usize, &'a [u8]) {
        let mut rest = line.margin();
        for (depth, container) in self.containers.iter().flatten().enumerate() {
            let (indent, text) = split_indent(rest);
            rest = match *container {
                Container::Quote if indent < CODE_INDENT && text.starts_with(b">") => {
                    after_quote_marker(text)
                }
                Container::Item { width } if indent >= width.into() => &rest[width.into()..],
                Container::Item { .. } if text.is_empty() && ends_here => text,
                _ => return (depth, rest),
            };
        }
        (self.depth(), rest)
    }

    fn in_code(&self, line: &Line) -> bool {
        let (depth, rest) = self.continued(line, false);
        depth == self.depth()
            && match self.leaf {
                Leaf::Fenced(_) | Leaf::MetadataStart(_) | Leaf::Metadata(_) => true,
                Leaf::None => split_indent(rest).0 >= CODE_INDENT,
                Leaf::EmptyItem | Leaf::Text | Leaf::Alert => false,
            }
    }

    /// Adds each state that can follow this one after a complete line.
    fn read(self, line: &Line, next: &mut Successors) {
        let (depth, rest) = self.continued(line, line.body == Body::Empty);
        let inside = depth == self.depth();
        let (indent, text) = split_indent(rest);
        let blank = text.is_empty() && line.body == Body::Empty;
        if self.leaf == Leaf::Alert {
            self.open_leaf(text, line, next);
        }
        match self.leaf {
            Leaf::Fenced(open) if inside => return self.read_fenced(open, rest, line, next),
            Leaf::MetadataStart(_) if line.body == Body::Empty && is_spaces(line.margin()) => {
                return;
            }
            Leaf::MetadataStart(marker) | Leaf::Metadata(marker) if inside => {
                let closes = metadata_marker(line.margin(), line)
                    .is_some_and(|found| found == marker || (marker, found) == (b'-', b'.'));
                return next.add(self, if closes { Leaf::None } else { Leaf::Metadata(marker) });
            }
            // The blank line that ends a metadata block leaves its containers open.
            Leaf::Metadata(_) if blank => next.add(self, Leaf::None),
            Leaf::EmptyItem if blank && inside => {
                next.add(self.truncated(depth.saturating_sub(1)), Leaf::None);
            }
            Leaf::Text | Leaf::Alert
                if !blank
                    && (indent >= CODE_INDENT || !interrupts_paragraph(text, line, inside)) =>
            {
                next.add(self, Leaf::Text);
            }
            _ => {}
        }
        self.truncated(depth).open_blocks(rest, line, next);
    }

    fn read_fenced(self, open: Fence, rest: &[u8], line: &Line, next: &mut Successors) {
        let tail = match line.body {
            Body::Run(run, tail)
                if run.marker == open.marker
                    && run.length >= open.length
                    && rest.len() < CODE_INDENT
                    && is_spaces(rest) =>
            {
                tail
            }
            _ => Tail::Info,
        };
        // With a tab after it, a fence closes in CommonMark but not in pulldown-cmark.
        if tail <= Tail::Tabs {
            next.add(self, Leaf::None);
        }
        if tail >= Tail::Tabs {
            next.add(self, self.leaf);
        }
    }

    fn open_blocks(self, rest: &[u8], line: &Line, next: &mut Successors) {
        let (indent, text) = split_indent(rest);
        if indent >= CODE_INDENT {
            return next.add(self, Leaf::None);
        }
        if text.starts_with(b">") {
            return self.open_container(Container::Quote, after_quote_marker(text), line, next);
        }
        if let Some(marker) = list_marker(text, line) {
            let rest = &text[marker..];
            let empty = is_spaces(rest) && line.body == Body::Empty;
            return self.open_item(indent + marker, if empty { b" " } else { rest }, line, next);
        }
        // A definition, in parsers that have definition lists.
        if text.starts_with(b":") {
            self.open_item(indent + 1, &text[1..], line, next);
        }
        self.open_leaf(rest, line, next);
    }

    fn open_item(self, marker_end: usize, rest: &[u8], line: &Line, next: &mut Successors) {
        let gap = Some(split_indent(rest).0).filter(|&gap| gap <= CODE_INDENT).unwrap_or(1);
        let item = Container::Item { width: (marker_end + gap) as u8 };
        self.open_container(item, &rest[gap..], line, next);
    }

    fn open_container(mut self, new: Container, rest: &[u8], line: &Line, next: &mut Successors) {
        let depth = self.depth();
        if depth == MAX_DEPTH || line.margin().len() - rest.len() > MAX_CONTAINER_COLUMNS {
            next.over_limit = true;
            return;
        }
        self.containers[depth] = Some(new);
        if new != Container::Quote && is_spaces(rest) {
            match line.body {
                Body::Empty => return next.add(self, Leaf::EmptyItem),
                Body::Checkbox(_) => next.add(self, Leaf::EmptyItem),
                _ => {}
            }
        }
        self.open_blocks(rest, line, next);
    }

    fn open_leaf(self, rest: &[u8], line: &Line, next: &mut Successors) {
        if let Some(marker @ (b'-' | b'+')) = metadata_marker(rest, line) {
            next.add(self, Leaf::MetadataStart(marker));
        }
        let leaf = match (line.opening_fence(), line.body) {
            _ if !is_spaces(rest) => Leaf::Text,
            (Some(fence), _) => Leaf::Fenced(fence),
            (_, Body::Empty) => Leaf::None,
            (_, Body::Bracket) if self.containers.contains(&Some(Container::Quote)) => Leaf::Alert,
            _ => Leaf::Text,
        };
        next.add(self, leaf);
    }
}

/// Whether a line certainly ends the paragraph before it.
fn interrupts_paragraph(text: &[u8], line: &Line, in_its_container: bool) -> bool {
    let Some(marker) = list_marker(text, line) else {
        return text.starts_with(b">") || (text.is_empty() && line.opening_fence().is_some());
    };
    let empty = is_spaces(&text[marker..]) && line.body == Body::Empty;
    let starts_list = marker == 1 || (marker == 2 && text.starts_with(b"1"));
    line.body != Body::Pipe && (!in_its_container || (starts_list && !empty))
}

/// The length of the list marker at the start of `text`.
fn list_marker(text: &[u8], line: &Line) -> Option<usize> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let length = match (digits, text.get(digits)?) {
        (0, b'-' | b'+' | b'*') | (1..=9, b'.' | b')') => digits + 1,
        _ => return None,
    };
    let ends = text.get(length).map_or(line.body == Body::Empty, |&byte| byte == b' ');
    (ends && !is_rule(text, line)).then_some(length)
}

fn is_rule(text: &[u8], line: &Line) -> bool {
    let marks = || text.iter().filter(|&&byte| byte != b' ');
    line.body == Body::Empty
        && marks().count() >= 3
        && [b'-', b'*'].iter().any(|mark| marks().all(|byte| byte == mark))
}

/// The repeated character, if the line is three equal characters such as `---`.
fn metadata_marker(text: &[u8], line: &Line) -> Option<u8> {
    let (&[marker, second, third], rest) = text.split_first_chunk()?;
    ([second, third] == [marker; 2] && is_spaces(rest) && line.body == Body::Empty)
        .then_some(marker)
}

fn after_quote_marker(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"> ").unwrap_or(&text[1..])
}

fn split_indent(margin: &[u8]) -> (usize, &[u8]) {
    let text = margin.trim_ascii_start();
    (margin.len() - text.len(), text)
}

fn is_spaces(margin: &[u8]) -> bool {
    margin.trim_ascii_start().is_empty()
}
