//! Checks the host, then tries each promise from inside a real box.

mod host;
mod in_box;
mod on_wire;
mod scratch;

pub use host::examine;
use scratch::Scratch;
use serde::Serialize;

use crate::base::error::{Error, Result};
use crate::launch::App;
use crate::sandbox::engine::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// A feature is unavailable, or this set-up does not make the promise.
    Note,
    Failed,
}

/// One line of the doctor's report.
#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Report {
    /// The back end and the view of the scratch project's box. Absent if no box started.
    pub backend: Option<String>,
    pub view: Option<&'static str>,
    pub leaves_open: Option<&'static str>,
    pub promises: Vec<Check>,
    pub host: Vec<Check>,
}

/// One way to break a promise, and whether it worked.
type Attempt = (&'static str, bool);

impl Check {
    fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, verdict: Verdict::Ok, detail: detail.into(), fix: None }
    }

    fn problem(name: &'static str, verdict: Verdict, Error { what, fix, .. }: Error) -> Self {
        Self { name, verdict, detail: what, fix }
    }

    fn promise(name: &'static str, attempts: &[Attempt]) -> Self {
        let named = |worked| {
            let matching = attempts.iter().filter(|attempt| attempt.1 == worked);
            matching.map(|attempt| attempt.0).collect::<Vec<_>>().join(", ")
        };
        let broken = named(true);
        if broken.is_empty() {
            return Self::ok(name, format!("could not {}", named(false)));
        }
        let fix = "run no agent here yet; look for a wrapper around the back end's program, and for settings that pass or mount too much";
        Self::problem(name, Verdict::Failed, Error::new(format!("the box could {broken}")).fix(fix))
    }
}

/// Runs the real boxgate program, as an editor or a user would, so that the results hold for it and
/// not for a mock.
pub async fn check_promises(app: &App) -> Result<Report> {
    let scratch = Scratch::create(app)?;
    let mut report = Report::default();
    let outcome = async {
        in_box::try_promises(&scratch, &mut report).await?;
        on_wire::try_promises(&scratch, &mut report.promises).await?;
        in_box::try_downgrade(&scratch, &mut report.promises).await
    };
    if let Err(error) = outcome.await {
        report.promises.push(Check::problem("A working box", Verdict::Failed, error));
    }
    if let Some(kind) =
        Kind::ALL.into_iter().find(|it| report.backend.as_deref() == Some(it.name()))
    {
        let cleared = scratch.clear_engine(kind, &app.directories.home).await;
        cleared.unwrap_or_else(|error| tracing::warn!("{error}"));
    }
    Ok(report)
}
