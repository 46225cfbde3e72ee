//! The subset of Compose's keys that is safe on the host's engine. Any other key fails to parse.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

pub type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    /// Accepted and ignored, as Compose does.
    #[serde(rename = "version")]
    _version: Option<String>,
    pub services: BTreeMap<String, Spanned<Service>>,
    #[serde(default)]
    pub volumes: BTreeMap<String, Option<Volume>>,
}

/// A volume takes no keys. Driver options could bind any folder of the host, and a `name` could
/// select another project's volume.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Volume {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub image: Text,
    pub command: Option<Spanned<Shape<Text>>>,
    pub entrypoint: Option<Spanned<Shape<Text>>>,
    pub environment: Option<Spanned<Shape<Spanned<Option<String>>>>>,
    #[serde(default)]
    pub ports: Vec<Text>,
    #[serde(default)]
    pub expose: Vec<Text>,
    #[serde(default)]
    pub volumes: Vec<Text>,
    pub tmpfs: Option<Spanned<Shape<Text>>>,
    pub healthcheck: Option<Healthcheck>,
    pub depends_on: Option<Spanned<Shape<Dependency>>>,
    pub user: Option<Text>,
    pub working_dir: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Healthcheck {
    pub test: Spanned<Shape<Text>>,
    pub interval: Option<Text>,
    pub timeout: Option<Text>,
    pub start_period: Option<Text>,
    pub retries: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dependency {
    #[serde(rename = "condition")]
    _condition: Condition,
}

/// The two conditions mean the same here, since each service is healthy before the next starts.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Condition {
    ServiceStarted,
    ServiceHealthy,
}

/// A value that Compose accepts as text, a list or a mapping. It is deserialised by hand, because
/// an untagged enum would lose the line numbers.
pub enum Shape<V> {
    One(String),
    List(Vec<Text>),
    Map(BTreeMap<String, V>),
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Shape<V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Any<V>(PhantomData<V>);

        impl<'de, V: Deserialize<'de>> Visitor<'de> for Any<V> {
            type Value = Shape<V>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text in quotes, a list or a mapping")
            }

            fn visit_str<E>(self, text: &str) -> Result<Shape<V>, E> {
                Ok(Shape::One(text.into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Shape<V>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list)).map(Shape::List)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Shape<V>, A::Error> {
                BTreeMap::deserialize(MapAccessDeserializer::new(map)).map(Shape::Map)
            }
        }
        from.deserialize_any(Any(PhantomData))
    }
}
