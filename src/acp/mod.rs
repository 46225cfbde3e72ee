//! Speaks the Agent Client Protocol (ACP), to the editor on one side and to boxed agents on the
//! other.

pub mod live_output;
pub mod markdown;
pub mod messages;
pub mod relay;
pub mod server;
mod shell_agent;
mod tool_server;
