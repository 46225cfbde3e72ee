//! The tools that boxgate itself gives an agent, as one stdio MCP server named `boxgate`.
//!
//! A module supplies tools by adding a [`Toolbox`] to the `App`. Nothing is decided here: each
//! toolbox takes its own calls through the gate.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::future::{LocalBoxFuture, join_all};
use serde_json::Value;

use crate::base::config::Settings;
use crate::base::denial::Denial;
use crate::base::error::Error;
use crate::base::jsonrpc::mcp;
pub use crate::base::jsonrpc::mcp::Tool;
use crate::gate::{Asker, BoxContext};
use crate::launch::BoxGate;

/// The server's name, and the line by which the bridge in the box asks for it.
pub const SERVER: &str = mcp::BOXGATE.name;

/// Why a call did not succeed. The model reads this as the call's result.
#[derive(Debug, Clone, PartialEq)]
pub enum Failure {
    Denied(Denial),
    Failed(Error),
}

pub trait Toolbox {
    /// Whether a box with these settings gets any tool. Called as each session opens.
    fn has_tools(&self, settings: &Settings) -> bool;

    /// `prompter` gets a notice about each tool that is configured but cannot be offered.
    fn tools<'a>(
        &'a self,
        context: &'a BoxContext,
        prompter: &'a dyn Asker,
    ) -> LocalBoxFuture<'a, Vec<Tool>>;

    /// Text to add to each of the user's prompts.
    fn briefing(&self, _settings: &Settings) -> Option<String> {
        None
    }

    /// `name` is one of `tools`, and `arguments` are unchecked. `caller` describes the calling box,
    /// and passes its requests through the gate. A cancelled call's future is dropped.
    fn call<'a>(
        &'a self,
        name: &'a str,
        arguments: Value,
        caller: &'a Rc<BoxGate>,
    ) -> LocalBoxFuture<'a, Result<String, Failure>>;

    /// Paragraphs about the tools, which the agent gets as it connects.
    fn instructions<'a>(&'a self, _context: &'a BoxContext) -> LocalBoxFuture<'a, Vec<String>> {
        Box::pin(async { Vec::new() })
    }

    /// Called once every box has ended.
    fn shut_down(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

#[derive(Default)]
pub struct Toolboxes(RefCell<Vec<Rc<dyn Toolbox>>>);

impl Toolboxes {
    pub fn add(&self, toolbox: Rc<dyn Toolbox>) {
        self.0.borrow_mut().push(toolbox);
    }

    pub fn has_tools(&self, settings: &Settings) -> bool {
        self.0.borrow().iter().any(|toolbox| toolbox.has_tools(settings))
    }

    pub fn briefings(&self, settings: &Settings) -> Vec<String> {
        self.0.borrow().iter().filter_map(|toolbox| toolbox.briefing(settings)).collect()
    }

    pub async fn shut_down(&self) {
        let toolboxes = self.0.borrow().clone();
        join_all(toolboxes.iter().map(|toolbox| toolbox.shut_down())).await;
    }

    pub async fn instructions(&self, context: &BoxContext) -> String {
        let toolboxes = self.0.borrow().clone();
        let offered = toolboxes.iter().filter(|toolbox| toolbox.has_tools(&context.settings));
        join_all(offered.map(|toolbox| toolbox.instructions(context))).await.concat().join("\n")
    }

    /// If two tools have the same name, the one from the earlier toolbox wins.
    pub async fn list(
        &self,
        context: &BoxContext,
        prompter: &dyn Asker,
    ) -> Vec<(Tool, Rc<dyn Toolbox>)> {
        let mut listed: Vec<(Tool, _)> = Vec::new();
        let toolboxes = self.0.borrow().clone();
        for toolbox in toolboxes.iter().filter(|toolbox| toolbox.has_tools(&context.settings)) {
            for tool in toolbox.tools(context, prompter).await {
                if listed.iter().all(|(earlier, _)| earlier.name != tool.name) {
                    listed.push((tool, toolbox.clone()));
                }
            }
        }
        listed
    }

    pub async fn find(
        &self,
        name: &str,
        context: &BoxContext,
        prompter: &dyn Asker,
    ) -> Option<Rc<dyn Toolbox>> {
        let mut listed = self.list(context, prompter).await.into_iter();
        listed.find(|(tool, _)| tool.name == name).map(|(_, toolbox)| toolbox)
    }
}

impl From<Denial> for Failure {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Denied(denial) => denial.envelope().fmt(f),
            Self::Failed(error) => error.fmt(f),
        }
    }
}
