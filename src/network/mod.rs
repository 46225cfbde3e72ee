//! The host side of everything that leaves the box over the network.
//!
//! Nothing here holds policy: the proxy asks an [`Admit`], and each [`Credential`] asks for itself.

mod authority;
mod aws;
mod broker;
mod credential;
mod dialer;
mod download;
mod fetch;
mod flushed;
pub mod git;
mod held_bodies;
mod host_proxy;
pub mod http;
mod intercept;
pub mod overrides;
mod placeholders;
mod proxy;
mod read_ahead;
mod redact;
mod registry;
mod remote;
mod splice;
#[cfg(test)]
mod tests;
mod tls;
mod tunnel;
mod turn_away;
mod upstream;

pub use authority::Authority;
pub use aws::AwsSigner;
pub use broker::{Broker, KeySource, serve_broker};
pub use credential::{Answer, Approval, Credential, Credentials, Server};
pub use dialer::{Dialer, Endpoint, Scheme};
pub use fetch::{fetch, post};
pub use held_bodies::HeldBodies;
pub use placeholders::{Places, Swap, keys_in_headers, swap};
pub use proxy::{Admit, Proxy, serve_connection, serve_proxy};
pub use redact::Redactor;
#[cfg(any(test, fuzzing))]
pub use redact::StreamRedactor;
pub use registry::{AskAboutRegistry, Registries, Registry, RegistryCredential, RegistryFile};
pub use remote::{Remote, RemotePolicy, SseEndpoints, Transport, serve_remotes};
