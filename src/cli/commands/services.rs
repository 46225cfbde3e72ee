//! `boxgate up` and `boxgate down`.

use std::process::ExitCode;

use serde_json::json;

use crate::base::config::BackendSetting;
use crate::base::config::compose::COMPOSE_FILE;
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::cli::{app_on, print, print_json};
use crate::launch::services::Stack;
use crate::launch::{preview, services};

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
    let app = app_on(args.backend)?;
    let place = app.here()?;
    let (context, _) = preview(&app, &place)?;
    let Some(compose) = &context.settings.compose else {
        let awaits_trust =
            context.settings.untrusted.is_some() && place.root.join(COMPOSE_FILE).exists();
        return Err(if awaits_trust {
            Error::new(format!("{COMPOSE_FILE} is not trusted")).fix("run `boxgate trust`")
        } else {
            Error::usage("this project has no services").fix(format!("list them in {COMPOSE_FILE}"))
        });
    };
    services::up(&context).await?;
    if args.json {
        let rows = (compose.services.iter())
            .map(|it| json!({ "name": it.name, "image": it.image, "url": it.url() }));
        return print_json(rows.collect::<Vec<_>>());
    }
    let url = |url: Option<String>| url.unwrap_or_else(|| "(no port)".into());
    print(compose.services.iter().map(|it| format!("{}  {}", it.name, url(it.url()))))
}

pub async fn down(args: DownArgs) -> Result<ExitCode> {
    let app = crate::cli::app()?;
    let (root, backend) = (app.here()?.root, args.backend.unwrap_or_default());
    let mut removed = Vec::new();
    for stack in Stack::all(&root, backend, &app.directories.home).await? {
        removed.extend(stack.down(args.volumes).await?);
    }
    if removed.is_empty() {
        return print(["This project has no services to remove."]);
    }
    print(removed.iter().map(|name| format!("Removed {}", text::one_line(name))))
}
