//! `boxgate up` and `boxgate down`.

use std::process::ExitCode;

use serde_json::json;

use crate::base::config::compose::COMPOSE_FILE;
use crate::base::config::{BackendSetting, Overrides};
use crate::base::error::{Error, Result};
use crate::launch::agents::Choice;
use crate::launch::services::Stack;
use crate::launch::{App, services};

#[derive(clap::Args)]
pub struct UpArgs {
    /// Which engine, if this is docker or podman
    #[arg(long)]
    backend: Option<BackendSetting>,
    /// Print the services as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct DownArgs {
    /// Which engine, if this is docker or podman
    #[arg(long)]
    backend: Option<BackendSetting>,
    /// Delete the services' data too
    #[arg(long, short)]
    volumes: bool,
}

pub async fn up(args: UpArgs) -> Result<ExitCode> {
    let flags = Overrides { backend: args.backend, ..Overrides::default() };
    let app = App::open(flags, Choice::Nobody)?;
    let place = app.here()?;
    let (context, _) = app.preview(&place)?;
    let Some(compose) = &context.settings.compose else {
        let is_waiting =
            context.settings.untrusted.is_some() && place.root.join(COMPOSE_FILE).exists();
        return Err(if is_waiting {
            Error::new(format!("{COMPOSE_FILE} is not trusted")).fix("run `boxgate trust`")
        } else {
            Error::usage("this project has no services").fix(format!("list them in {COMPOSE_FILE}"))
        });
    };
    services::up(&context).await?;
    if args.json {
        let rows = (compose.services.iter())
            .map(|it| json!({ "name": it.name, "image": it.image, "url": it.url() }));
        return crate::cli::print([json!(rows.collect::<Vec<_>>())]);
    }
    let url = |url: Option<String>| url.unwrap_or_else(|| "(no port)".into());
    crate::cli::print(compose.services.iter().map(|it| format!("{}  {}", it.name, url(it.url()))))
}

pub async fn down(args: DownArgs) -> Result<ExitCode> {
    let app = crate::cli::app()?;
    let (root, backend) = (app.here()?.root, args.backend.unwrap_or_default());
    let mut removed = Vec::new();
    for stack in Stack::all(&root, backend, &app.directories.home).await? {
        removed.extend(stack.down(args.volumes).await?);
    }
    if removed.is_empty() {
        return crate::cli::print(["This project has no services to remove."]);
    }
    crate::cli::print(
        removed.iter().map(|name| format!("Removed {}", crate::base::text::one_line(name))),
    )
}
