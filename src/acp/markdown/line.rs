//! A fixed-size summary of one line, with all that block structure depends on. The margin is the
//! line's leading indentation and markers of lists and quotes.

pub(super) const MARGIN_COLUMNS: usize = 80;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Line {
    margin: [u8; MARGIN_COLUMNS],
    columns: usize,
    pub(super) body: Body,
}

/// What follows the margin.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Body {
    Empty,
    /// The margin did not fit, so it is not known whether text follows.
    Overflow,
    Run(Fence, Tail),
    /// `[` and this many more characters, white space aside: short enough for a task's `[x]`.
    Checkbox(u8),
    /// Anything longer that begins with `[`, as the `[!NOTE]` of an alert does.
    Bracket,
    /// Begins with `|`, which can turn the margin into a table's delimiter row.
    Pipe,
    Text,
}

/// A run of backticks or tildes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fence {
    pub(super) marker: char,
    pub(super) length: usize,
}

/// What follows a run of backticks or tildes. Of a mixture, the last variant here counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tail {
    Nothing,
    Spaces,
    Tabs,
    Info,
}

/// Whether the character can be part of indentation, a container's marker or a rule.
pub(super) fn is_margin(character: char) -> bool {
    matches!(character, ' ' | '\t' | '>' | '-' | '+' | '*' | '.' | ')' | ':' | '0'..='9')
}

impl Line {
    pub(super) const EMPTY: Self =
        Self { margin: [0; MARGIN_COLUMNS], columns: 0, body: Body::Empty };

    /// The margin, with tabs expanded to spaces.
    pub(super) fn margin(&self) -> &[u8] {
        &self.margin[..self.columns]
    }

    /// The fence that this line opens, if its margin allows one.
    pub(super) fn opening_fence(&self) -> Option<Fence> {
        match self.body {
            Body::Run(fence, _) if fence.length >= 3 => Some(fence),
            _ => None,
        }
    }

    pub(super) fn push(&mut self, next: char) {
        self.body = match (self.body, next) {
            (Body::Empty, '\t') => self.extend_margin(b' ', 4 - self.columns % 4),
            (Body::Empty, _) if is_margin(next) => self.extend_margin(next as u8, 1),
            (Body::Empty, '`' | '~') => Body::Run(Fence { marker: next, length: 1 }, Tail::Nothing),
            (Body::Empty, '[') => Body::Checkbox(0),
            (Body::Empty, '|') => Body::Pipe,
            (Body::Empty, _) => Body::Text,
            (Body::Run(fence, Tail::Nothing), _) if next == fence.marker => {
                Body::Run(Fence { length: fence.length.saturating_add(1), ..fence }, Tail::Nothing)
            }
            (Body::Run(Fence { marker: '`', .. }, _), '`') => Body::Text,
            (Body::Run(fence, tail), ' ') => Body::Run(fence, tail.max(Tail::Spaces)),
            (Body::Run(fence, tail), '\t') => Body::Run(fence, tail.max(Tail::Tabs)),
            (Body::Run(fence, _), _) => Body::Run(fence, Tail::Info),
            (Body::Checkbox(_), ' ' | '\t') => self.body,
            (Body::Checkbox(count @ ..2), _) => Body::Checkbox(count + 1),
            (Body::Checkbox(_), _) => Body::Bracket,
            (settled, _) => settled,
        };
    }

    fn extend_margin(&mut self, byte: u8, count: usize) -> Body {
        let Some(free) = self.margin.get_mut(self.columns..self.columns + count) else {
            return Body::Overflow;
        };
        free.fill(byte);
        self.columns += count;
        Body::Empty
    }
}
