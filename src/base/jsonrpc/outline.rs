//! The strict parser. In one pass, and without building a tree, it refuses whatever two parsers
//! could read differently, and picks out the few fields that routing needs.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// As a tree, 64 MiB of the shortest values would take gigabytes.
const MAX_VALUES: usize = 1_000_000;

#[derive(Debug, Default)]
pub struct Outline<'a> {
    pub is_object: bool,
    pub version: Option<Cow<'a, str>>,
    pub id: Option<&'a RawValue>,
    pub has_method: bool,
    pub method: Option<Cow<'a, str>>,
    pub has_result: bool,
    pub has_error: bool,
    pub has_scalar_params: bool,
    pub session: Option<&'a RawValue>,
    pub chunk: Chunk<'a>,
    pub values: usize,
    /// The keys of every object that is still open.
    keys: Vec<Cow<'a, str>>,
}

/// Parts of `params.update`. Streamed text is nearly all traffic, and needs no more than these.
#[derive(Debug, Default)]
pub struct Chunk<'a> {
    pub kind: Option<Cow<'a, str>>,
    pub message: Option<Cow<'a, str>>,
    pub content_type: Option<Cow<'a, str>>,
    pub text: Option<Cow<'a, str>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    Top,
    Version,
    Id,
    Method,
    Result,
    Error,
    Params,
    Session,
    Update,
    UpdateKind,
    MessageId,
    Content,
    ContentType,
    Text,
    Other,
}

impl Position {
    fn child(self, key: &str) -> Self {
        match (self, key) {
            (Self::Top, "jsonrpc") => Self::Version,
            (Self::Top, "id") => Self::Id,
            (Self::Top, "method") => Self::Method,
            (Self::Top, "result") => Self::Result,
            (Self::Top, "error") => Self::Error,
            (Self::Top, "params") => Self::Params,
            (Self::Params, "sessionId") => Self::Session,
            (Self::Params, "update") => Self::Update,
            (Self::Update, "sessionUpdate") => Self::UpdateKind,
            (Self::Update, "messageId") => Self::MessageId,
            (Self::Update, "content") => Self::Content,
            (Self::Content, "type") => Self::ContentType,
            (Self::Content, "text") => Self::Text,
            _ => Self::Other,
        }
    }
}

impl<'a> Outline<'a> {
    pub fn of(text: &'a str) -> serde_json::Result<Self> {
        let mut outline = Self { keys: Vec::with_capacity(16), ..Self::default() };
        let mut deserializer = serde_json::Deserializer::from_str(text);
        Walker { outline: &mut outline, at: Position::Top }.deserialize(&mut deserializer)?;
        deserializer.end().map(|()| outline)
    }
}

struct Walker<'o, 'a> {
    outline: &'o mut Outline<'a>,
    at: Position,
}

impl<'a> Walker<'_, 'a> {
    fn string(self, text: impl FnOnce() -> Cow<'a, str>) {
        let outline = self.outline;
        let field = match self.at {
            Position::Version => &mut outline.version,
            Position::Method => &mut outline.method,
            Position::UpdateKind => &mut outline.chunk.kind,
            Position::MessageId => &mut outline.chunk.message,
            Position::ContentType => &mut outline.chunk.content_type,
            Position::Text => &mut outline.chunk.text,
            Position::Params => return outline.has_scalar_params = true,
            _ => return,
        };
        *field = Some(text());
    }

    fn scalar<E>(self) -> Result<(), E> {
        self.outline.has_scalar_params |= self.at == Position::Params;
        Ok(())
    }
}

impl<'a> DeserializeSeed<'a> for Walker<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        self.outline.values += 1;
        if self.outline.values > MAX_VALUES {
            return Err(D::Error::custom("more than 1,000,000 values"));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Walker<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        let Self { outline, at } = self;
        outline.is_object |= at == Position::Top;
        let first_key = outline.keys.len();
        while let Some(CowStr(key)) = map.next_key()? {
            // serde_json's `Value` gives such a key a special meaning, unlike other parsers.
            if key.starts_with("$serde_json::private") {
                return Err(M::Error::custom("a reserved key"));
            }
            let at = at.child(&key);
            outline.has_method |= at == Position::Method;
            outline.has_result |= at == Position::Result;
            outline.has_error |= at == Position::Error;
            match at {
                Position::Id => outline.id = Some(map.next_value()?),
                Position::Session => outline.session = Some(map.next_value()?),
                _ => map.next_value_seed(Walker { outline, at })?,
            }
            outline.keys.push(key);
        }
        let keys = &mut outline.keys[first_key..];
        keys.sort_unstable_by(|a, b| a.len().cmp(&b.len()).then_with(|| a.cmp(b)));
        if keys.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(M::Error::custom("a repeated key"));
        }
        outline.keys.truncate(first_key);
        Ok(())
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut items: S) -> Result<(), S::Error> {
        while items
            .next_element_seed(Walker { outline: self.outline, at: Position::Other })?
            .is_some()
        {}
        Ok(())
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<(), E> {
        self.string(|| text.into());
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.string(|| text.to_owned().into());
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        self.scalar()
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        self.scalar()
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        self.scalar()
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        self.scalar()
    }
}

/// A string that is borrowed unless it holds an escape.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct CowStr<'a>(#[serde(borrow)] pub Cow<'a, str>);
