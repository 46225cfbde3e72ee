//! One strict pass over a message: it refuses whatever two parsers could read differently, and
//! picks out the few fields that routing needs, without building a tree.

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
    pub has_plain_params: bool,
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
enum At {
    Top,
    Version,
    Method,
    Params,
    Update,
    UpdateKind,
    MessageId,
    Content,
    ContentType,
    Text,
    Elsewhere,
}

impl<'a> Outline<'a> {
    pub fn of(text: &'a str) -> serde_json::Result<Self> {
        let mut outline = Self { keys: Vec::with_capacity(16), ..Self::default() };
        let mut deserializer = serde_json::Deserializer::from_str(text);
        Walk { outline: &mut outline, at: At::Top }.deserialize(&mut deserializer)?;
        deserializer.end().map(|()| outline)
    }
}

struct Walk<'o, 'a> {
    outline: &'o mut Outline<'a>,
    at: At,
}

impl<'a> Walk<'_, 'a> {
    fn string(self, text: impl FnOnce() -> Cow<'a, str>) {
        let outline = self.outline;
        let field = match self.at {
            At::Version => &mut outline.version,
            At::Method => &mut outline.method,
            At::UpdateKind => &mut outline.chunk.kind,
            At::MessageId => &mut outline.chunk.message,
            At::ContentType => &mut outline.chunk.content_type,
            At::Text => &mut outline.chunk.text,
            At::Params => return outline.has_plain_params = true,
            _ => return,
        };
        *field = Some(text());
    }

    fn scalar<E>(self) -> Result<(), E> {
        self.outline.has_plain_params |= self.at == At::Params;
        Ok(())
    }
}

impl<'a> DeserializeSeed<'a> for Walk<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        self.outline.values += 1;
        if self.outline.values > MAX_VALUES {
            return Err(D::Error::custom("more than 1,000,000 values"));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Walk<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        let Self { outline, at } = self;
        outline.is_object |= at == At::Top;
        let first_key = outline.keys.len();
        while let Some(CowStr(key)) = map.next_key()? {
            let next = match (at, &*key) {
                (At::Top, "id") => {
                    outline.id = Some(map.next_value()?);
                    None
                }
                (At::Params, "sessionId") => {
                    outline.session = Some(map.next_value()?);
                    None
                }
                (At::Top, name) => Some(outline.top_level(name)),
                (At::Params, "update") => Some(At::Update),
                (At::Update, "sessionUpdate") => Some(At::UpdateKind),
                (At::Update, "messageId") => Some(At::MessageId),
                (At::Update, "content") => Some(At::Content),
                (At::Content, "type") => Some(At::ContentType),
                (At::Content, "text") => Some(At::Text),
                _ => Some(At::Elsewhere),
            };
            // serde_json itself would read such an object as something else.
            if key.starts_with("$serde_json::private") {
                return Err(M::Error::custom("a reserved key"));
            }
            if let Some(at) = next {
                map.next_value_seed(Walk { outline, at })?;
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
        while items.next_element_seed(Walk { outline: self.outline, at: At::Elsewhere })?.is_some()
        {
        }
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

impl Outline<'_> {
    fn top_level(&mut self, key: &str) -> At {
        self.has_method |= key == "method";
        self.has_result |= key == "result";
        self.has_error |= key == "error";
        match key {
            "jsonrpc" => At::Version,
            "method" => At::Method,
            "params" => At::Params,
            _ => At::Elsewhere,
        }
    }
}

/// A string that is borrowed unless it holds an escape.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct CowStr<'a>(#[serde(borrow)] pub Cow<'a, str>);
