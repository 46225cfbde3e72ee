//! Reads what the box's git says to a server: which repository it means, and what it would change.

mod ancestry;
mod push;
mod ssh;
#[cfg(test)]
mod tests;
mod web;

pub use ancestry::descends;
pub use push::{Push, Update};
pub use ssh::{SshAddress, SshCall, SshService};
pub use web::WebOperation;

/// Git tries a path with and without `.git`, and Git LFS adds it, so both are one repository.
pub fn without_suffix(path: &str) -> &str {
    let path = path.trim_end_matches('/');
    path.strip_suffix(".git").unwrap_or(path)
}
