//! A redirected connection goes to the proxy's port, at a loopback address that stands for its
//! real destination. This is the table of those addresses.

use std::net::Ipv4Addr;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::messages::{Call, FIRST_ROUTE};
use crate::resolver::Addresses;

/// A host, as it would stand in a URL, and a port.
pub type Route = (String, u16);

fn table() -> MutexGuard<'static, Addresses<Route>> {
    static TABLE: LazyLock<Mutex<Addresses<Route>>> =
        LazyLock::new(|| Addresses::new(FIRST_ROUTE, 1 << 22).into());
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn address_of(route: Route) -> Ipv4Addr {
    table().address_of(route)
}

pub fn at(address: Ipv4Addr) -> Option<Route> {
    table().value_at(address).cloned()
}

/// What a connection to the proxy's port at this address is for.
pub fn call_at(address: Ipv4Addr) -> Option<Call> {
    at(address).map(|(host, port)| Call::Remote { host, port })
}
