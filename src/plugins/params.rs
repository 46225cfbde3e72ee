//! Checks an action's parameters against its JSON Schema.

use boon::{CompileError, Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::text;

const MAX_BYTES: usize = 1 << 20;
const LOCATION: &str = "urn:boxgate:params";

pub struct Schema {
    compiled: Schemas,
    index: SchemaIndex,
    defaults: Vec<(String, Value)>,
}

impl Schema {
    pub fn new(schema: &Value) -> Result<Self> {
        if schema["type"] != "object" {
            return Err(Error::usage("its params are not a schema with \"type\": \"object\""));
        }
        let (mut compiler, mut compiled) = (Compiler::new(), Schemas::new());
        // With no scheme registered, a `$ref` can load no file and no URL.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let invalid = |error: CompileError| {
            let reason = condensed(&format!("{error:#}"));
            Error::usage(format!("its params are no JSON Schema: {reason}"))
        };
        compiler.add_resource(LOCATION, schema.clone()).map_err(invalid)?;
        let index = compiler.compile(LOCATION, &mut compiled).map_err(invalid)?;
        let properties = schema["properties"].as_object().into_iter().flatten();
        let defaults = properties
            .filter(|(_, property)| !property["default"].is_null())
            .map(|(name, property)| (name.clone(), property["default"].clone()));
        Ok(Self { compiled, index, defaults: defaults.collect() })
    }

    /// Returns `params` with defaults filled in, so that the gate and the dialog see what is sent.
    pub fn check(&self, mut params: Value) -> Result<Value> {
        if params.to_string().len() > MAX_BYTES {
            return Err(Error::usage("the parameters are larger than 1 MiB"));
        }
        if let Err(error) = self.compiled.validate(&params, self.index) {
            let causes: Vec<_> = error.causes.iter().take(5).map(ToString::to_string).collect();
            let what = format!("the parameters do not fit: {}", condensed(&causes.join("; ")));
            return Err(Error::usage(what).fix("follow the action's schema"));
        }
        if let Value::Object(given) = &mut params {
            // Some models write 7.0 for 7, which passes the schema but is no valid id in a path.
            for value in given.values_mut().filter(|value| value.is_f64()) {
                let whole = value.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 1e15);
                if let Some(whole) = whole {
                    *value = json!(whole as i64);
                }
            }
            for (name, default) in &self.defaults {
                given.entry(name).or_insert_with(|| default.clone());
            }
        }
        Ok(params)
    }
}

/// Makes a schema refuse unknown parameters unless it says otherwise, so that a misspelled one is
/// not silently lost.
pub fn closed(schema: Option<Value>) -> Value {
    let mut schema = schema.unwrap_or(json!({ "type": "object", "properties": {} }));
    if let Value::Object(keywords) = &mut schema {
        keywords.entry("additionalProperties").or_insert(json!(false));
    }
    schema
}

/// The names of a schema's parameters.
pub fn names(schema: &Value) -> Vec<&str> {
    schema["properties"].as_object().into_iter().flatten().map(|(name, _)| &**name).collect()
}

fn condensed(message: &str) -> String {
    text::shortened(&message.split_whitespace().collect::<Vec<_>>().join(" "), 600)
}
