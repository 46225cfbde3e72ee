//! What every other layer shares: types, settings, the store, JSON-RPC, and careful calls to the host.

pub mod box_layout;
pub mod config;
pub mod denial;
pub mod error;
pub mod fork_name;
pub mod host;
pub mod jsonrpc;
pub mod log;
pub mod net;
pub mod quote;
pub mod shell;
pub mod stops;
pub mod store;
pub mod text;
