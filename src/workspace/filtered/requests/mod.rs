//! The handlers, which combine the state's owners to answer one request. They keep nothing between
//! requests. A handler that takes `&mut State` leaves the disk as it is, and any other takes a
//! `Mutation`.

pub mod attributes;
mod git_config;
mod held;
pub mod io;
pub mod lending;
pub mod listing;
pub mod locking;
pub mod lookup;
pub mod names;
pub mod open;
pub mod rename;
pub mod replay;
mod repositories;
pub mod review;
mod shared_inodes;
