//! Takes the filtered view's place on systems that have no FUSE for it.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use tokio::sync::mpsc::UnboundedSender;

use super::{Observer, View, ViewKind, Viewer};
use crate::base::error::{Error, Result};
use crate::base::store::Withheld;

type WithheldPaths = BTreeMap<PathBuf, Withheld>;

fn needs_linux() -> Error {
    ViewKind::refusal("it needs Linux", "use --backend seatbelt")
}

pub fn check_device() -> Result<()> {
    Err(needs_linux())
}

pub fn serve(
    _view: &View,
    _viewer: Viewer,
    _user: (u32, u32),
    _notices: UnboundedSender<String>,
    _observer: Option<std::sync::Arc<dyn Observer>>,
    _record: impl Fn(&WithheldPaths, &WithheldPaths) -> Result<()> + Send + 'static,
) -> Result<Vec<OwnedFd>> {
    Err(needs_linux())
}

pub async fn hand_over(_link: &tokio::net::UnixStream, _: Vec<OwnedFd>) -> std::io::Result<()> {
    Ok(())
}
