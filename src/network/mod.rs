//! The host side of everything that leaves the box over the network.
//!
//! Nothing here holds policy: the proxy asks an [`Admit`], and the broker asks a [`Credential`].

mod aws;
mod broker;
mod dialer;
mod download;
mod fetch;
mod host_proxy;
pub mod http;
mod intercept;
mod issuers;
mod proxy;
mod redact;
mod registry;
mod remote;
mod route;
mod splice;
#[cfg(test)]
mod tests;
mod tls;
mod tunnel;
mod upstream;

pub use aws::AwsSigner;
pub use broker::{Broker, Credential, serve_broker};
pub use dialer::Dialer;
pub use fetch::{fetch, post};
pub use intercept::BoxCertificate;
pub use issuers::{Issuers, RefreshCache, TokenResponse, serve_proxy_with_issuers};
pub use proxy::{Admit, Proxy, serve_proxy};
pub use redact::Redactor;
pub use registry::{Registries, serve_npm_proxy, serve_registry_port};
pub use remote::{Remote, RemotePolicy, SseEndpoints, Transport, serve_remotes};
pub use route::Route;
pub use tunnel::forward_port;
