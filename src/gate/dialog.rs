//! A dialog for the editor to show, and the user's reply to it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Answer, Scope};
use crate::base::jsonrpc::RpcError;

/// No update from the box can change or dismiss a dialog while it is open.
#[derive(Debug, Clone, Default)]
pub struct Dialog {
    /// Markdown that is shown unscreened, so any text from the box must stand in code spans.
    pub title: String,
    /// Markdown about the buttons, which is shown only until the answer.
    pub note: Option<String>,
    /// The agent's tool call that the dialog sits on. Without one, it gets a card of its own.
    pub card: Option<Card>,
    /// The tool call's `kind`, `content`, `locations` and `rawInput`. They may come from the box.
    pub details: Map<String, Value>,
    pub options: Vec<DialogOption>,
}

/// How a dialog looks on the card of an agent's tool call.
#[derive(Debug, Clone)]
pub struct Card {
    /// As the agent sent it, so not always a string.
    pub id: Value,
    /// The action as it was written. It takes the place of the dialog's title.
    pub title: String,
    /// Markdown for what that title leaves out.
    pub remark: Option<String>,
    /// All the content that the agent gave the card.
    pub content: Vec<Value>,
}

/// One button of a dialog: ACP's `PermissionOption`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DialogOption {
    #[serde(rename = "optionId")]
    pub id: OptionId,
    pub name: String,
    pub kind: OptionKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum OptionId {
    Allow(Scope),
    AllowBox,
    Reject,
    /// An id that is not one of boxgate's own, such as that of an agent's option.
    Other(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OptionKind {
    AllowOnce,
    AllowAlways,
    RejectOnce,
    RejectAlways,
}

/// How a request of boxgate's own to the editor has ended.
#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    /// The user picked this option in a dialog.
    Selected(OptionId),
    /// The response to a request that is no dialog, or one that names no option.
    Other(Result<Value, RpcError>),
    Cancelled,
    /// Nobody could be asked, for this reason.
    Nobody(&'static str),
}

impl Dialog {
    /// A dialog about boxgate's own business, which shows nothing but its title.
    pub fn plain(title: String, options: Vec<DialogOption>) -> Self {
        let details = Map::from_iter([("kind".into(), "other".into())]);
        Self { title, details, options, ..Self::default() }
    }
}

impl DialogOption {
    pub fn allow(scope: Scope, name: &str) -> Self {
        let kind =
            if scope == Scope::Once { OptionKind::AllowOnce } else { OptionKind::AllowAlways };
        Self { id: OptionId::Allow(scope), name: name.into(), kind }
    }

    pub fn allow_box() -> Self {
        let name = "Allow everything inside the box, in this project".into();
        Self { id: OptionId::AllowBox, name, kind: OptionKind::AllowAlways }
    }

    /// The name without what it says after a colon about its reach.
    pub fn short_name(&self) -> &str {
        self.name.split_once(": ").map_or(&self.name, |(start, _)| start)
    }

    pub fn reject(name: &str) -> Self {
        Self { id: OptionId::Reject, name: name.into(), kind: OptionKind::RejectOnce }
    }

    pub fn allows(&self) -> bool {
        matches!(self.kind, OptionKind::AllowOnce | OptionKind::AllowAlways)
    }
}

impl From<OptionId> for String {
    fn from(id: OptionId) -> Self {
        match id {
            OptionId::Allow(Scope::Once) => "allow_once".into(),
            OptionId::Allow(Scope::Session) => "allow_session".into(),
            OptionId::Allow(Scope::Workspace) => "allow_always".into(),
            OptionId::Allow(Scope::Everywhere) => "allow_everywhere".into(),
            OptionId::AllowBox | OptionId::Allow(Scope::Box) => "allow_box".into(),
            OptionId::Reject => "reject_once".into(),
            OptionId::Other(id) => id,
        }
    }
}

impl From<String> for OptionId {
    fn from(id: String) -> Self {
        let scopes = [Scope::Once, Scope::Session, Scope::Workspace, Scope::Everywhere];
        let mut own = scopes.map(Self::Allow).into_iter().chain([Self::AllowBox, Self::Reject]);
        own.find(|own| String::from(own.clone()) == id).unwrap_or(Self::Other(id))
    }
}

impl Reply {
    /// Parses the response to `session/request_permission`. Nothing else reads that response.
    pub fn to_dialog(response: Result<Value, RpcError>) -> Self {
        let Ok(result) = response else { return Self::Nobody("no dialog could be shown") };
        match (result["outcome"]["outcome"].as_str(), result["outcome"]["optionId"].as_str()) {
            (Some("selected"), Some(id)) => Self::Selected(id.to_owned().into()),
            (Some("cancelled"), _) => Self::Cancelled,
            _ => Self::Other(Ok(result)),
        }
    }

    /// The one of `options` that the user picked.
    pub fn selected<'a>(&self, options: &'a [DialogOption]) -> Option<&'a DialogOption> {
        let Self::Selected(id) = self else { return None };
        options.iter().find(|option| option.id == *id)
    }

    /// What the reply means to the gate. Whatever is not a clear yes is a no.
    pub fn answer(&self) -> Answer {
        match self {
            Self::Selected(OptionId::Allow(scope)) => Answer::Allow(*scope),
            Self::Selected(_) | Self::Other(_) => Answer::Reject,
            Self::Cancelled => Answer::Cancelled,
            Self::Nobody(why) => Answer::Nobody(why),
        }
    }
}
