//! macOS's sandbox. It has no mounts and no namespaces, and judges each access by its path or port.

mod profile;
mod stage;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use stage::Stage;

use crate::base::error::{Error, Result};

/// Never from PATH: another program of this name would be no box at all.
pub const PROGRAM: &str = "/usr/bin/sandbox-exec";

pub fn check() -> Result<()> {
    if cfg!(target_os = "macos") && Path::new(PROGRAM).exists() {
        return Ok(());
    }
    Err(Error::new("Seatbelt is part of macOS").fix("use --backend auto"))
}
