//! The images that boxgate builds for a workspace, each on top of the one before.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::dockerfile::{Selection, needs};
use super::tool_versions::{self, Tools};
use crate::base::config::{DOCKERFILE, Preset, Settings, digest};
use crate::base::error::{Context, Error, Result};
use crate::base::host::files::read_unless_link;
use crate::base::text;
use crate::sandbox::engine::Archive;
use crate::sandbox::leftovers::workspace_key;
use crate::workspace::View;

/// The Dockerfile's name in the build context. It is added last, so no project file can replace it.
pub const DOCKERFILE_IN_CONTEXT: &str = ".boxgate.Dockerfile";
/// The build argument by which a project's Dockerfile names the previous image of the chain.
const BASE_ARGUMENT: &str = "BOXGATE_BASE";
const MAX_CONTEXT_MIB: u64 = 256;

pub struct Recipe {
    pub tag: String,
    pub arguments: HashMap<String, String>,
    /// The third-party images that it builds on.
    pub pulls: Vec<String>,
    pub context: Bytes,
}

/// The inputs that determine a workspace's images. Creating this reads nothing large.
#[derive(Clone)]
pub struct Recipes {
    adapters: String,
    tools: Tools,
    dockerfile: Option<String>,
    workspace: Option<PathBuf>,
}

impl Recipe {
    pub fn new(tag: String, dockerfile: &str, mut context: Archive) -> Result<Self> {
        let added =
            context.add_file(Path::new(DOCKERFILE_IN_CONTEXT), dockerfile.as_bytes(), false);
        added.context("cannot make an archive")?;
        let mut pulls = needs(dockerfile).images;
        pulls.retain(|image| !image.starts_with("localhost/"));
        Ok(Self { tag, arguments: HashMap::new(), pulls, context: context.finish()? })
    }
}

impl Recipes {
    pub fn of(settings: &Settings, workspace: Option<&Path>) -> Result<Self> {
        let tools = workspace.map(|root| read_unless_link(&root.join(tool_versions::FILE)));
        Ok(Self {
            adapters: Preset::pinned_packages(settings)?.join(" "),
            tools: Tools::parse(&tools.transpose()?.flatten().unwrap_or_default()),
            dockerfile: settings.dockerfile.clone(),
            workspace: workspace.map(Path::to_owned),
        })
    }

    /// The tag that boxes use.
    pub fn tag(&self) -> String {
        match (&self.dockerfile, self.tools.dockerfile("")) {
            (Some(_), _) => self.own_tag("project"),
            (None, Some(_)) => self.own_tag("tools"),
            (None, None) => self.base_tag(),
        }
    }

    /// Whether `chain` needs to know what a box sees of the workspace.
    pub fn copies_files(&self) -> bool {
        self.dockerfile.as_deref().is_some_and(|text| !needs(text).sources.is_empty())
    }

    pub fn warning(&self) -> Option<String> {
        let left_out = &self.tools.left_out;
        (!left_out.is_empty() && self.dockerfile.is_none()).then(|| {
            let tools = text::shortened(&text::one_line(&text::some_of(left_out, 4)), 200);
            format!("the image lacks {tools} of {}; {DOCKERFILE} can add them", tool_versions::FILE)
        })
    }

    /// The recipes in build order. This reads every file that the Dockerfile copies.
    pub fn chain(&self, view: &View) -> Result<Vec<Recipe>> {
        let (mut chain, empty) = (Vec::new(), Archive::default);
        if self.dockerfile.as_ref().is_none_or(|text| text.contains(BASE_ARGUMENT)) {
            let mut base = Recipe::new(self.base_tag(), include_str!("base.Dockerfile"), empty())?;
            base.arguments.insert("ADAPTERS".into(), self.adapters.clone());
            chain.push(base);
            if let Some(dockerfile) = self.tools.dockerfile(&self.base_tag()) {
                chain.push(Recipe::new(self.own_tag("tools"), &dockerfile, empty())?);
            }
        }
        if let (Some(dockerfile), Some(root)) = (&self.dockerfile, &self.workspace) {
            let mut own =
                Recipe::new(self.own_tag("project"), dockerfile, context(dockerfile, root, view)?)?;
            own.arguments.extend(chain.last().map(|last| (BASE_ARGUMENT.into(), last.tag.clone())));
            chain.push(own);
        }
        Ok(chain)
    }

    /// A different set of adapters gets a different tag, so that one project's settings cannot
    /// change what other projects run.
    fn base_tag(&self) -> String {
        let built_in = Preset::pinned_packages(&Settings::default()).unwrap_or_default().join(" ");
        match self.adapters == built_in {
            true => "localhost/boxgate-base:latest".into(),
            false => format!("localhost/boxgate-base:{}", &digest(self.adapters.as_bytes())[..16]),
        }
    }

    fn own_tag(&self, kind: &str) -> String {
        format!("localhost/boxgate-{kind}:{}", workspace_key(self.workspace.as_deref()))
    }
}

/// A digest of everything that these recipes are built from.
pub fn inputs(chain: &[Recipe]) -> String {
    let of = |recipe: &Recipe| format!("{} {:?}\n", digest(&recipe.context), recipe.arguments);
    digest(chain.iter().map(of).collect::<String>().as_bytes())
}

/// The build context holds only files that the Dockerfile copies and that a box can see.
fn context(dockerfile: &str, root: &Path, view: &View) -> Result<Archive> {
    let (sources, mut context) = (needs(dockerfile).sources, Archive::default());
    if sources.is_empty() {
        return Ok(context);
    }
    let ignores = read_unless_link(&root.join(".dockerignore"))?.unwrap_or_default();
    let selection = Selection::new(&sources, &ignores)?;
    let admits = |path: &Path, is_directory| match path.strip_prefix(root) {
        Ok(rest) if rest == "" => true,
        Ok(rest) if rest == DOCKERFILE_IN_CONTEXT => false,
        Ok(rest) => selection.holds(rest, is_directory) && view.shows_real(path, is_directory),
        Err(_) => false,
    };
    context.copy(root, Path::new("."), MAX_CONTEXT_MIB, &admits).map_err(|error| {
        Error::new(format!("cannot pack what {DOCKERFILE} copies: {error}"))
            .fix("copy less, or leave folders out in .dockerignore")
    })?;
    Ok(context)
}
