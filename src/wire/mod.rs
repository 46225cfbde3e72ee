//! JSON-RPC over lines. Knows nothing of boxes or policy.

mod envelope;
mod framing;
mod mould;
#[cfg(any(test, fuzzing))]
pub mod oracle;
mod outline;
mod skeleton;
mod write;

pub use envelope::{Id, Kind, Malformed, Message, RpcError};
pub use framing::{Line, Lines, MAX_MESSAGE_BYTES};
pub use mould::Mould;
pub use write::Outgoing;

/// Begins a block of text that boxgate adds to a prompt, for the agent to read.
pub const NOTE_START: &str = "[boxgate: ";

#[cfg(test)]
mod tests;
