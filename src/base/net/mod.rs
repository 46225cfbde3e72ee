//! Hosts, ports, addresses and routes as values. Nothing here opens a connection.

mod address;
mod destination;
mod pattern;
mod request_pattern;
mod route;

pub use address::AddressClass;
pub use destination::{Destination, Host, LOOPBACK, split_port};
pub use pattern::HostPattern;
pub use request_pattern::{RequestPattern, SecretHost};
pub use route::{PlainPath, Route};

/// Which addresses an allowed destination may resolve to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    PublicOnly,
    /// The user's settings name this exact host, so it may be or resolve to a local address.
    Named,
}
