//! Drives the real binary: a scratch home and project, an editor, and an agent that the test plays.

// Each test binary uses its own part of this.
#![allow(dead_code, unused_imports)]

mod editor;
mod engine;
mod family;
mod greeter;
mod http;
mod internet;
mod issuer;
mod peer;
mod puppet;
mod shell;
mod terminal;
mod tls_front;
mod watch;
mod world;

pub use editor::{Editor, Turn};
pub use engine::{BUSYBOX, DEBIAN, Engine};
pub use family::{Family, entries};
pub use greeter::greeter;
pub use http::{Received, Server, can_bind, free_port};
pub use internet::Internet;
pub use issuer::{Issuer, Ledger};
pub use peer::Peer;
pub use puppet::{PUPPET, Puppet, Stage};
pub use shell::Shell;
pub use terminal::{QUERY, Terminal};
pub use tls_front::{Company, pem, without_boxs_authority};
pub use watch::Watch;
pub use world::{Ran, SECRET, World, can_open_fuse, eventually, processes_with};
