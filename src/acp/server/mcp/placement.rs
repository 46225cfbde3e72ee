//! Where one of the editor's servers runs, and what of it the box learns.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::config::{McpEntry, McpPlace};
use crate::base::error::{Error, Result};
use crate::network::{Remote, Transport};
use crate::secrets::redact::looks_secret;

#[derive(Debug, PartialEq)]
pub enum Placement {
    /// `withheld` names the variables that were left out for want of an `env` list in the settings.
    InBox {
        program: Program,
        withheld: Vec<String>,
    },
    Outside(Outside),
    Nowhere,
}

#[derive(Debug, PartialEq)]
pub enum Outside {
    Program(Program),
    Remote(Box<Remote>),
}

#[derive(Debug, PartialEq)]
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
}

/// Fields that are not named here never reach the box.
#[derive(Deserialize)]
struct Entry {
    name: String,
    r#type: Option<String>,
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<Vec<Pair>>,
    url: Option<String>,
    headers: Option<Vec<Pair>>,
    /// Set for a server of the agent's own settings, if a reference put a secret in its arguments.
    #[serde(default, rename = "hasSecretArgument")]
    has_secret_argument: bool,
}

#[derive(Deserialize)]
struct Pair {
    name: String,
    value: String,
}

pub fn place(server: &Value, settings: &McpEntry) -> Result<Placement> {
    if settings.run == Some(McpPlace::Off) {
        return Ok(Placement::Nowhere);
    }
    // serde's own message would quote the value, which may be a secret.
    let malformed = || Error::new("the editor's entry for it is malformed");
    let entry = Entry::deserialize(server).map_err(|_| malformed())?;
    if entry.name.eq_ignore_ascii_case(crate::launch::tools::SERVER) {
        return Err(Error::new("that is the name of boxgate's own server")
            .fix("rename it in the editor's settings"));
    }
    let pairs = |list: Option<Vec<Pair>>| -> Vec<_> {
        list.into_iter().flatten().map(|pair| (pair.name, pair.value)).collect()
    };
    let transport = match entry.r#type.as_deref() {
        Some("http") => Transport::Streamable,
        Some("sse") => Transport::Sse,
        None | Some("stdio") => {
            let (command, args) = (entry.command.ok_or_else(malformed)?, entry.args);
            let program =
                Program { command, args: args.unwrap_or_default(), env: pairs(entry.env) };
            return place_program(&entry.name, program, entry.has_secret_argument, settings);
        }
        Some(other) => {
            return Err(Error::new(format!("boxgate does not carry the transport {other}"))
                .fix("set it up in the editor as a stdio or an HTTP server"));
        }
    };
    let remote = Remote::new(&entry.url.ok_or_else(malformed)?, &pairs(entry.headers), transport)?;
    Ok(Placement::Outside(Outside::Remote(Box::new(remote))))
}

fn place_program(
    name: &str,
    mut program: Program,
    has_secret: bool,
    settings: &McpEntry,
) -> Result<Placement> {
    if settings.run == Some(McpPlace::Host) {
        return Ok(Placement::Outside(Outside::Program(program)));
    }
    if settings.run.is_none() && (has_secret || looks_secret(&program.args.join(" "))) {
        let fix = format!("{}, or run = \"box\" to let the box see them", super::to_host(name));
        return Err(Error::new("its arguments seem to hold a secret").fix(fix));
    }
    let may_enter = |variable: &String| settings.env.iter().flatten().any(|name| name == variable);
    let withheld = program.env.extract_if(.., |(variable, _)| !may_enter(variable));
    let withheld = withheld.map(|(variable, _)| variable).filter(|_| settings.env.is_none());
    Ok(Placement::InBox { withheld: withheld.collect(), program })
}

impl Program {
    pub fn entry(&self, name: &str) -> Value {
        let env: Vec<_> =
            self.env.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
        json!({ "name": name, "command": self.command, "args": self.args, "env": env })
    }
}
