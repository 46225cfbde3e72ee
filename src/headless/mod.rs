//! Turns without an editor. boxgate plays the client itself, against the same server as ever.

mod client;
pub mod peers;
mod sub_run;

pub use client::{Attendant, Client, Heard, Next};
pub use sub_run::{Report, SubRun};
