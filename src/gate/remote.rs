//! Something that boxgate does at a server for the box, such as sending a secret or a push.

use crate::base::net::Destination;

#[derive(Debug, Clone, PartialEq)]
pub struct RemoteUse {
    pub action: &'static str,
    /// What the audit log shows. Within a turn, one answer settles all uses with the same action,
    /// target and details.
    pub target: String,
    /// The server. `network.deny` and `network.unlisted` apply to it.
    pub at: Destination,
    /// One line of Markdown, with each text from the box in `quoted`.
    pub question: String,
    /// Markdown for the dialog's body.
    pub details: Option<String>,
    /// The grant that "always" stores, and that settles the use. `None` if it must be asked about.
    pub always: Option<Always>,
    /// The setting that allows the use without a dialog.
    pub allowed_by: Option<String>,
    /// Whether it changes something at the server. The plan policy refuses that.
    pub writes: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Always {
    pub pattern: String,
    /// The words before the pattern in a dialog, such as "fetching".
    pub verb: &'static str,
}
