//! Turns without an editor. boxgate plays the client itself, against the server that editors use.

mod client;
pub mod peers;
mod sub_run;

pub use client::{Client, Frontend, Next, TurnEvent};
pub use sub_run::{Report, SubRun};
