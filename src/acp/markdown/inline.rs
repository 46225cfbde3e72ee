//! Finds the characters that would complete an image or HTML that can fetch.
//!
//! Code spans are screened too: until its closing backtick arrives, a span is rendered as prose.
//! Each construct is therefore stopped as late as possible, which spares `vec![1]` and
//! `Vec<String>`.
//!
//! | Stopped | At |
//! |---|---|
//! | Inline image, wiki image | `](`, `]]` |
//! | Link definition, without which `![x]` is text | `]:` |
//! | HTML block, in which anything goes | `<` at the start of a line |
//! | Attribute value | `=` |
//! | Script, style sheet | the end of the tag's name |
//! | Comment, declaration, processing instruction | `<!`, `?>` |

/// Elements that fetch through their content, with no attribute.
const ACTIVE_ELEMENTS: [&[u8]; 2] = [b"script", b"style"];
const NAME_BYTES: usize = 7;

/// The constructs that may be open in the current paragraph. In doubt, one counts as open.
#[derive(Default)]
pub(super) struct Inline {
    /// The two latest characters, latest first.
    recent: [char; 2],
    line_has_text: bool,
    past_margin: bool,
    image: Image,
    label: Label,
    tag: Tag,
    in_instruction: bool,
    /// After `[[`, whose `]]` can take brackets that seemed to close an image.
    in_wiki_link: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Image {
    #[default]
    None,
    /// Inside `![`, with this many brackets open.
    Open(u8),
    JustClosed,
    /// A bracket may be hidden in a span or a tag, so counting them proves nothing.
    Uncounted,
    /// Like `Uncounted`, but after `![[`.
    Wiki,
}

/// A `[` at the start of a line, which may begin a link definition.
#[derive(Clone, Copy, Default, PartialEq)]
enum Label {
    #[default]
    None,
    Open,
    JustClosed,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Tag {
    #[default]
    None,
    /// The start of the name in lower case, and how many bytes of it are filled.
    Name([u8; NAME_BYTES], usize),
    AfterName,
    Attributes,
}

impl Inline {
    /// Whether the line so far could be all indentation and markers of lists and quotes.
    pub(super) fn in_margin(&self) -> bool {
        !self.past_margin
    }

    /// Nothing is open, and nothing was just seen that the next character could complete.
    pub(super) fn is_idle(&self) -> bool {
        self.past_margin
            && self.line_has_text
            && (self.image, self.label, self.tag) == (Image::None, Label::None, Tag::None)
            && self.recent.into_iter().all(is_inert)
    }

    pub(super) fn maybe_new_document(&mut self) {
        self.past_margin = false;
    }

    pub(super) fn must_escape(&self, next: char) -> bool {
        let previous = self.recent[0];
        let completes = match next {
            '(' => previous == ']' && self.image != Image::None,
            ']' => previous == ']' && self.image == Image::Wiki,
            ':' => previous == ']' && self.label != Label::None,
            '<' => self.in_margin(),
            '=' => self.tag == Tag::Attributes,
            '!' => previous == '<',
            '>' => previous == '?' && self.in_instruction,
            _ => false,
        };
        completes || (self.tag.is_active_element() && !is_name(next))
    }

    pub(super) fn push(&mut self, next: char) {
        if next == '\n' && !self.line_has_text {
            *self = Self::default();
            return;
        }
        self.in_wiki_link |= [next, self.recent[0]] == ['['; 2];
        self.image = match self.image.after(next, self.recent) {
            Image::Open(_) if self.in_wiki_link => Image::Uncounted,
            image => image,
        };
        self.tag = self.tag.after(next, self.recent[0], self.in_margin());
        self.label = match (self.label, next) {
            (_, '[') if self.in_margin() => Label::Open,
            (Label::Open, ']') if self.recent[0] != '\\' => Label::JustClosed,
            (Label::Open, _) => Label::Open,
            _ => Label::None,
        };
        self.in_instruction |= self.recent == ['?', '<'];
        self.line_has_text = next != '\n' && (self.line_has_text || !next.is_ascii_whitespace());
        self.past_margin = next != '\n' && (self.past_margin || !super::line::is_margin(next));
        self.recent = [next, self.recent[0]];
    }
}

impl Image {
    fn after(self, next: char, recent: [char; 2]) -> Self {
        match (self, next) {
            (Self::Wiki, _) => self,
            (_, '[') if recent == ['[', '!'] => Self::Wiki,
            (Self::Uncounted, _) => self,
            (Self::Open(_), '`' | '<' | '$' | '\\') => Self::Uncounted,
            (Self::Open(depth), '[') => depth.checked_add(1).map_or(Self::Uncounted, Self::Open),
            (Self::Open(1), ']') => Self::JustClosed,
            (Self::Open(depth), ']') => Self::Open(depth - 1),
            (Self::Open(_), _) => self,
            (_, '[') if recent[0] == '!' => Self::Open(1),
            _ => Self::None,
        }
    }
}

impl Tag {
    fn after(self, next: char, previous: char, in_margin: bool) -> Self {
        match self {
            _ if previous == '<' && next.is_ascii_alphabetic() => {
                Self::Name([0; NAME_BYTES], 0).with_letter(next)
            }
            Self::None => self,
            Self::Name(..) if is_name(next) => self.with_letter(next),
            Self::Name(..) if is_tag_space(next) => Self::AfterName,
            Self::Name(..) => Self::None,
            // A tag can go on in the next line of a quote.
            _ if is_tag_space(next) || (next == '>' && in_margin) => self,
            _ if is_name(next) || matches!(next, '_' | '.' | ':') => Self::Attributes,
            _ => Self::None,
        }
    }

    fn with_letter(mut self, letter: char) -> Self {
        if let Self::Name(name, length) = &mut self
            && *length < NAME_BYTES
        {
            name[*length] = letter.to_ascii_lowercase() as u8;
            *length += 1;
        }
        self
    }

    fn is_active_element(&self) -> bool {
        matches!(self, Self::Name(name, length) if ACTIVE_ELEMENTS.contains(&&name[..*length]))
    }
}

/// Whether the character can neither start nor complete a construct while `Inline` is idle.
pub(super) fn is_inert(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, ' ' | ',' | '.' | '\'')
}

fn is_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '-'
}

/// As wide as `\s` in JavaScript, which parsers in that language use inside tags.
fn is_tag_space(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}
