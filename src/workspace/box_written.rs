//! What boxes have written into files with a secret's name. It is no secret from them, so later
//! boxes of the workspace see it too. Only digests are kept.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ring::digest::{Context, SHA256};

use crate::base::error::Result;
use crate::base::store::Store;
use crate::secrets::formats::Entry;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Digest(Vec<u8>);

impl Digest {
    /// The inode counts, or a box could write its guesses at the user's file, and see which of them
    /// makes that file its own.
    pub fn of_file(inode: u64, contents: &[u8]) -> Self {
        Self::of(&[b"file", &inode.to_le_bytes(), contents])
    }

    pub fn of_value(file: &Path, entry: &Entry) -> Self {
        let file = file.as_os_str().as_encoded_bytes();
        Self::of(&[b"value", file, entry.name.as_bytes(), entry.value.as_bytes()])
    }

    fn of(parts: &[&[u8]]) -> Self {
        let mut context = Context::new(&SHA256);
        for part in parts {
            context.update(&(part.len() as u64).to_le_bytes());
            context.update(part);
        }
        Self(context.finish().as_ref().to_vec())
    }
}

/// Its clones share one set.
#[derive(Debug, Clone, Default)]
pub struct BoxWritten {
    digests: Arc<Mutex<HashSet<Digest>>>,
    /// The folder of the store, and the workspace.
    kept_in: Option<(PathBuf, PathBuf)>,
}

impl BoxWritten {
    pub fn load(store: &Store, state: &Path, workspace: Option<&Path>) -> Result<Self> {
        let Some(workspace) = workspace else { return Ok(Self::default()) };
        let digests = store.box_written(workspace)?.into_iter().map(Digest).collect();
        let kept_in = Some((state.to_owned(), workspace.to_owned()));
        Ok(Self { digests: Arc::new(Mutex::new(digests)), kept_in })
    }

    fn all(&self) -> MutexGuard<'_, HashSet<Digest>> {
        self.digests.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_empty(&self) -> bool {
        self.all().is_empty()
    }

    pub fn contains(&self, digest: &Digest) -> bool {
        self.all().contains(digest)
    }

    /// It writes to the disk. If that fails, later boxes take these contents for the user's.
    pub fn remember(&self, mut digests: Vec<Digest>) {
        digests.retain(|digest| self.all().insert(digest.clone()));
        let Some((state, workspace)) = self.kept_in.as_ref().filter(|_| !digests.is_empty()) else {
            return;
        };
        let digests: Vec<_> = digests.iter().map(|digest| digest.0.as_slice()).collect();
        // The view's threads cannot share the main thread's connection to the store.
        let stored = Store::open(state).and_then(|it| it.add_box_written(workspace, &digests));
        if let Err(error) = stored {
            tracing::warn!("{error}");
        }
    }
}
