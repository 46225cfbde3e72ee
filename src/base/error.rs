//! What a person is told when something fails: what, on what, and what to do next.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Displays as `what`, then a line with `fix`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub what: String,
    pub fix: Option<String>,
    pub blame: Blame,
    pub cause: Option<Cause>,
}

/// The failures that a caller can work around. Callers match on these, and never on a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The back end works, but cannot make this box. Another one may.
    UnfitBackend,
    /// The guest may not mount the filtered view. The host still can.
    GuestMayNotMount,
    /// This machine has no filtered view to give. A fork can do without.
    NoFilteredView,
    /// A file has changed between two looks at it, and nothing has been written. Start again.
    ChangedMeanwhile,
}

/// Decides the exit status, and the JSON-RPC code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blame {
    Failure,
    /// Wrong usage or settings.
    Usage,
}

impl Error {
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), fix: None, blame: Blame::Failure, cause: None }
    }

    pub fn usage(what: impl Into<String>) -> Self {
        Self { blame: Blame::Usage, ..Self::new(what) }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    pub fn caused_by(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// Appends what the failed program last printed, if anything.
    pub fn with_output(self, output: &str) -> Self {
        match output.trim() {
            "" => self,
            output => Self { what: format!("{}; it last printed:\n{output}", self.what), ..self },
        }
    }

    /// Puts the step that failed in front of the message.
    pub fn within(self, doing: impl fmt::Display) -> Self {
        Self { what: format!("{doing}: {}", self.what), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)?;
        self.fix.as_ref().map_or(Ok(()), |fix| write!(f, "\n  fix: {fix}"))
    }
}

/// Names the step that a library's error interrupted.
pub trait Context<T> {
    fn context(self, doing: &str) -> Result<T>;
    fn with_context(self, doing: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn context(self, doing: &str) -> Result<T> {
        self.with_context(|| doing.to_owned())
    }

    fn with_context(self, doing: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| Error::new(format!("{}: {cause}", doing())))
    }
}
