//! Runs surveys. The first one has a thread of its own, so that it runs while the agent starts.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use crate::base::error::{Error, Result};
use crate::base::store::Withheld;
use crate::workspace::view::PublishedRules;
use crate::workspace::{View, Viewer};

pub type WithheldPaths = BTreeMap<PathBuf, Withheld>;
/// Stores a change of what stays hidden. It gets the paths before and after.
pub type RecordWithheld = Box<dyn Fn(&WithheldPaths, &WithheldPaths) -> Result<()> + Send>;

type Walk = Box<dyn FnMut() -> Result<View> + Send>;

pub struct Surveyor {
    first: Option<JoinHandle<(Walk, Result<View>)>>,
    /// The first survey's thread has this until it is joined.
    walk: Option<Walk>,
    published: Arc<PublishedRules>,
}

/// Gives an empty view to whoever waits for a first survey that failed.
struct Fallback(Arc<PublishedRules>);

impl Drop for Fallback {
    fn drop(&mut self) {
        self.0.surveyed.get_or_init(View::default);
    }
}

/// A launch that fails early must not leave the first survey's thread waiting for its start.
impl Drop for Surveyor {
    fn drop(&mut self) {
        self.published.begin_survey();
    }
}

impl Surveyor {
    pub fn begin(
        view: &View,
        mut viewer: Viewer,
        published: Arc<PublishedRules>,
        record: RecordWithheld,
    ) -> io::Result<Self> {
        let writable = view.trees.iter().any(|tree| tree.writable);
        let (roots, fork) = (view.roots.clone(), view.fork.clone());
        let mut walk: Walk = Box::new(move || {
            let before = viewer.withheld.clone();
            let bare = View { roots: roots.clone(), fork: fork.clone(), ..View::default() };
            let view = viewer.survey(bare, writable)?;
            if before != viewer.withheld {
                record(&before, &viewer.withheld)?;
            }
            Ok(view)
        });
        let fallback = Fallback(published.clone());
        let first = std::thread::Builder::new().name("view survey".into()).spawn(move || {
            fallback.0.is_wanted.wait();
            let view = walk();
            if let Ok(view) = &view {
                fallback.0.publish(view.trees.clone());
                _ = fallback.0.surveyed.set(view.clone());
            }
            drop(fallback);
            (walk, view)
        })?;
        Ok(Self { first: Some(first), walk: None, published })
    }

    /// The first call waits for the first survey, and each published call runs another.
    pub fn survey(&mut self) -> Result<View> {
        if let Some(walk) = &mut self.walk {
            return walk();
        }
        self.published.begin_survey();
        let joined = self.first.take().and_then(|first| first.join().ok());
        let (walk, view) = joined.ok_or_else(|| Error::new("the survey failed"))?;
        self.walk = Some(walk);
        view
    }
}
