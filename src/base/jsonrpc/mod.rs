//! The one implementation of JSON-RPC, for both ACP and MCP. It knows nothing of boxes or policy.
//!
//! [`Lines`] frames the input and [`Outgoing`] builds the output. ACP is read as a strict
//! [`Message`], whose bytes can be forwarded unchanged, and MCP as a [`LenientMessage`].

mod chunk_template;
mod envelope;
mod error;
mod framing;
mod lenient;
pub mod mcp;
mod outline;
mod skeleton;
mod write;

pub use chunk_template::ChunkTemplate;
pub use envelope::{Id, Kind, Malformed, Message};
pub use error::RpcError;
pub use framing::{Line, Lines, MAX_MESSAGE_BYTES, text_lines};
pub use lenient::LenientMessage;
pub use write::Outgoing;

/// Begins a block of text that boxgate adds to a prompt, for the agent to read.
pub const NOTE_START: &str = "[boxgate: ";

#[cfg(test)]
mod tests;
