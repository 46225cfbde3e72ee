//! Runs surveys. The first one has a thread of its own, so that it runs while the agent starts.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use crate::base::error::{Error, Result};
use crate::base::store::Withheld;
use crate::workspace::view::{PublishedRules, Roots};
use crate::workspace::{View, Viewer};

pub type WithheldPaths = BTreeMap<PathBuf, Withheld>;
/// Stores a change of what stays hidden. It gets the paths before and after.
pub type RecordWithheld = Box<dyn Fn(&WithheldPaths, &WithheldPaths) -> Result<()> + Send>;

pub struct Surveyor {
    first: Option<JoinHandle<(Walker, Result<View>)>>,
    /// The first survey's thread has this until it is joined.
    walker: Option<Walker>,
    later: Arc<PublishedRules>,
}

struct Walker {
    viewer: Viewer,
    roots: Roots,
    writable: bool,
    record: RecordWithheld,
}

impl Walker {
    fn walk(&mut self) -> Result<View> {
        let before = self.viewer.withheld.clone();
        let view = View { roots: self.roots.clone(), ..View::default() };
        let view = self.viewer.survey(view, self.writable)?;
        if before != self.viewer.withheld {
            (self.record)(&before, &self.viewer.withheld)?;
        }
        Ok(view)
    }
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
        self.later.begin_survey();
    }
}

impl Surveyor {
    pub fn begin(
        view: &View,
        viewer: Viewer,
        later: Arc<PublishedRules>,
        record: RecordWithheld,
    ) -> io::Result<Self> {
        let writable = view.trees.iter().any(|tree| tree.writable);
        let mut walker = Walker { viewer, roots: view.roots.clone(), writable, record };
        let fallback = Fallback(later.clone());
        let first = std::thread::Builder::new().name("view survey".into()).spawn(move || {
            fallback.0.is_wanted.wait();
            let view = walker.walk();
            if let Ok(view) = &view {
                fallback.0.publish(view.trees.clone());
                _ = fallback.0.surveyed.set(view.clone());
            }
            drop(fallback);
            (walker, view)
        })?;
        Ok(Self { first: Some(first), walker: None, later })
    }

    /// The first call waits for the first survey, and each later call runs another.
    pub fn survey(&mut self) -> Result<View> {
        if let Some(walker) = &mut self.walker {
            return walker.walk();
        }
        self.later.begin_survey();
        let joined = self.first.take().and_then(|first| first.join().ok());
        let (walker, view) = joined.ok_or_else(|| Error::new("the survey failed"))?;
        self.walker = Some(walker);
        view
    }
}
