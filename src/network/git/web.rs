//! The requests of git and Git LFS over HTTP. No other request gets a credential.

use hyper::{Method, Uri};
use percent_encoding::percent_decode_str;

const MAX_PATH: usize = 1000;
const LOCK_FILTERS: [&str; 5] = ["path", "id", "cursor", "limit", "refspec"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WebOperation {
    /// Lists the refs, which begins each fetch and each push.
    ListRefs {
        for_push: bool,
    },
    Fetch,
    Push,
    /// Asks where LFS objects go or come from. Only the body says which.
    LfsBatch,
    ListLocks,
    ChangeLock,
}

impl WebOperation {
    /// Returns the repository's path too.
    pub fn of<'a>(method: &Method, uri: &'a Uri) -> Option<(Self, &'a str)> {
        let path = Some(uri.path()).filter(|path| is_plain(path))?;
        let before = |end, operation| Some((operation, path.strip_suffix(end)?));
        let is_filter = |pair: &str| LOCK_FILTERS.contains(&pair.split('=').next().unwrap_or(pair));
        match (method, uri.query()) {
            (&Method::GET, Some("service=git-upload-pack")) => {
                before("/info/refs", Self::ListRefs { for_push: false })
            }
            (&Method::GET, Some("service=git-receive-pack")) => {
                before("/info/refs", Self::ListRefs { for_push: true })
            }
            (&Method::GET, query) if query.is_none_or(|it| it.split(['&', ';']).all(is_filter)) => {
                before("/info/lfs/locks", Self::ListLocks)
            }
            (&Method::POST, None) => before("/git-upload-pack", Self::Fetch)
                .or_else(|| before("/git-receive-pack", Self::Push))
                .or_else(|| before("/info/lfs/objects/batch", Self::LfsBatch))
                .or_else(|| before("/objects/batch", Self::LfsBatch))
                .or_else(|| before("/info/lfs/locks/verify", Self::ListLocks))
                .or_else(|| before("/info/lfs/locks", Self::ChangeLock))
                .or_else(|| {
                    let (locks, _id) = path.strip_suffix("/unlock")?.rsplit_once('/')?;
                    Some((Self::ChangeLock, locks.strip_suffix("/info/lfs/locks")?))
                }),
            _ => None,
        }
    }
}

/// Whether the path means the same however a server decodes or normalises it. Azure's projects may
/// have spaces in their names.
fn is_plain(path: &str) -> bool {
    let is_name = |segment: &str| {
        percent_decode_str(segment).decode_utf8().is_ok_and(|name| {
            name.contains(|it| it != '.' && it != ' ')
                && !name.contains(|it: char| it.is_control() || r"/\%;?#*".contains(it))
        })
    };
    path.len() <= MAX_PATH && path.strip_prefix('/').is_some_and(|it| it.split('/').all(is_name))
}
