//! JSON-RPC over lines. Knows nothing of boxes or policy.

mod chunk_template;
mod envelope;
mod framing;
mod outline;
mod skeleton;
mod write;

pub use chunk_template::ChunkTemplate;
pub use envelope::{Id, Kind, Malformed, Message, RpcError};
pub use framing::{Line, Lines, MAX_MESSAGE_BYTES};
pub use write::Outgoing;

/// Begins a block of text that boxgate adds to a prompt, for the agent to read.
pub const NOTE_START: &str = "[boxgate: ";

#[cfg(test)]
mod tests;
