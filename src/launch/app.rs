//! The handles that all boxes of one boxgate process share, and who is acting through them.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use tokio_util::task::TaskTracker;

use super::agents::AgentChoice;
use super::dev_servers::DevServers;
use super::folders::NeededFolders;
use super::tools::Toolboxes;
use super::undo::Trackers;
use crate::base::config::setup::{LAYOUTS, Setup};
use crate::base::config::{Capabilities, Directories, Overrides, Policy, Settings, Untrusted};
use crate::base::error::{Context, Result};
use crate::base::fork_name::ForkName;
use crate::base::host::git::Git;
use crate::base::host::{BoxWritableDirs, Programs};
use crate::base::stops;
use crate::base::store::Store;
use crate::gate::{BoxContext, Gate};
use crate::sandbox::Chooser;
use crate::workspace::{self, BoxWritten, ViewKind, Viewer, WorkspaceRoots};

pub struct App {
    pub directories: Directories,
    pub store: Rc<Store>,
    pub gate: Gate,
    pub flags: Overrides,
    /// The fork in which boxes work, unless a thread has another. Set it before the first box starts.
    pub fork: RefCell<Option<ForkName>>,
    pub agent: AgentChoice,
    pub tools: Toolboxes,
    /// Tasks that must finish before boxgate exits.
    pub background_tasks: TaskTracker,
    pub trackers: Trackers,
    pub folders: NeededFolders,
    pub(super) dev_servers: DevServers,
    /// Set once the system has refused a guest the mount of the filtered view, which only a launch
    /// can find out. From then on the host mounts the view.
    pub(super) host_mounts_view: Cell<bool>,
    /// Set in a sub-run.
    pub delegation: Option<Delegation>,
}

/// The terms on which an agent works for someone else, who passes on no more than their own rights.
pub struct Delegation {
    /// Who asked for the work, as the audit log names them.
    pub caller: String,
    pub directory: PathBuf,
    /// The workspace of the turn that waits for this work, if one does.
    pub within: Option<WorkspaceRoots>,
    pub capabilities: Capabilities,
}

impl App {
    pub fn open(flags: Overrides, agent: AgentChoice) -> Result<Rc<Self>> {
        Self::open_in(Directories::from_environment()?, flags, agent)
    }

    pub fn open_in(
        directories: Directories,
        flags: Overrides,
        agent: AgentChoice,
    ) -> Result<Rc<Self>> {
        let store = Rc::new(Store::open(&directories.state)?);
        Ok(Rc::new(Self::new(directories, store, flags, agent)))
    }

    fn new(
        directories: Directories,
        store: Rc<Store>,
        flags: Overrides,
        agent: AgentChoice,
    ) -> Self {
        Self {
            trackers: Trackers::new(directories.clone()),
            directories,
            gate: Gate::new(store.clone()),
            store,
            flags,
            fork: RefCell::default(),
            agent,
            tools: Toolboxes::default(),
            folders: NeededFolders::default(),
            background_tasks: TaskTracker::new(),
            dev_servers: DevServers::default(),
            host_mounts_view: Cell::new(false),
            delegation: None,
        }
    }

    /// The app for a sub-run. It has a gate of its own, so no answer that the user gave for one of
    /// the caller's sessions applies to it.
    pub fn for_sub_run(
        &self,
        agent: AgentChoice,
        policy: Option<Policy>,
        mut delegation: Delegation,
    ) -> Rc<Self> {
        let mut policy = policy.or(self.flags.policy);
        if let Some(own) = &self.delegation {
            delegation.capabilities = delegation.capabilities.intersect(&own.capabilities);
            policy = policy.min(self.flags.policy.or(policy));
        }
        let flags = Overrides { policy, ..self.flags };
        let mut app = Self::new(self.directories.clone(), self.store.clone(), flags, agent);
        app.host_mounts_view.set(self.host_mounts_view.get());
        if delegation.within.is_some() {
            // The sub-run's changes are then undone together with the turn that waits for it.
            app.trackers = self.trackers.clone();
        }
        app.delegation = Some(delegation);
        Rc::new(app)
    }

    /// Who acts, as the audit log names them.
    pub fn principal(&self) -> String {
        match &self.delegation {
            Some(delegation) => format!("{}:{}", delegation.caller, self.agent.name()),
            None if self.agent == AgentChoice::NoAgent => "user".into(),
            None => format!("agent:{}", self.agent.name()),
        }
    }

    /// The name under which a box's home and its sessions are stored. A sub-run has its own: in a
    /// shared home it could plant settings that the same agent later obeys with wider rights. The
    /// names cannot clash, because no agent's name has a dot.
    pub fn storage_name(&self) -> String {
        match &self.delegation {
            Some(_) => self.principal().replace([':', '/'], "."),
            None => self.agent.name(),
        }
    }

    /// The directory in which the work starts.
    pub fn directory(&self) -> Result<PathBuf> {
        self.delegation.as_ref().map_or_else(current_directory, |it| Ok(it.directory.clone()))
    }

    /// In a sub-run, the workspace of the turn that waits for it.
    pub fn within(&self) -> Option<&WorkspaceRoots> {
        self.delegation.as_ref()?.within.as_ref()
    }

    pub fn settings(&self, workspace: Option<&Path>) -> Result<Settings> {
        let mut settings = Settings::load(&self.directories, &self.store, self.flags, workspace)?;
        self.add_setup(&mut settings)?;
        if let Some(delegation) = &self.delegation {
            settings.capabilities = settings.capabilities.intersect(&delegation.capabilities);
            // The box of the waiting turn has published these ports already.
            settings.served_ports.retain(|_| delegation.within.is_none());
        }
        Ok(settings)
    }

    fn add_setup(&self, settings: &mut Settings) -> Result<()> {
        let AgentChoice::Named(account) = &self.agent else { return Ok(()) };
        let Some(layout) = LAYOUTS.get(&account.agent) else { return Ok(()) };
        let entries = settings.agents.iter().filter(|(name, _)| *name == account.agent);
        if entries.filter_map(|(_, entry)| entry.own_settings).next_back() != Some(false) {
            let (workspace, mut written) =
                (settings.workspace.as_deref(), self.box_writable(None)?);
            written.0.extend(workspace.map(Path::to_owned));
            settings.setup = Setup::load(layout, &self.directories.home, workspace, &written);
        }
        settings.add_project_rules(layout, &self.directories.home, &self.store)
    }

    /// All that waits for the user's trust in a workspace, for any agent.
    pub fn untrusted(&self, workspace: &Path) -> Result<Option<Untrusted>> {
        let mut settings =
            Settings::load(&self.directories, &self.store, self.flags, Some(workspace))?;
        for layout in LAYOUTS.values() {
            settings.add_project_rules(layout, &self.directories.home, &self.store)?;
        }
        Ok(settings.untrusted)
    }

    /// The settings of the current workspace, or the user's alone outside any.
    pub fn settings_here(&self) -> Result<Settings> {
        self.settings(self.here().ok().map(|place| place.root).as_deref())
    }

    pub fn locate(&self, cwd: &Path, extra: &[PathBuf]) -> Result<WorkspaceRoots> {
        let place = match self.within() {
            Some(place) => place.clone(),
            None => workspace::locate(cwd, extra, &self.directories, &self.box_writable(None)?)?,
        };
        Ok(WorkspaceRoots { fork: self.fork.borrow().clone().or(place.fork), ..place })
    }

    /// The workspace of the directory that boxgate was started in.
    pub fn here(&self) -> Result<WorkspaceRoots> {
        self.locate(&self.directory()?, &[])
    }

    /// Every directory that a box could ever write, including those of a box in `place`.
    pub fn box_writable(&self, place: Option<&WorkspaceRoots>) -> Result<BoxWritableDirs> {
        let mut all = self.store.written_directories()?;
        all.extend(self.directories.box_storage());
        if let Some(place) = place {
            all.extend(place.extra.iter().chain([&place.root]).cloned());
        }
        Ok(BoxWritableDirs(all))
    }

    /// Finds the host's programs where no box could have put them.
    pub fn programs(&self, place: Option<&WorkspaceRoots>) -> Result<Programs> {
        self.box_writable(place).map(Programs::new)
    }

    /// A program may do without a variable and still succeed, so the user hears of each that the box
    /// lacks, once in each workspace.
    pub fn news_of_missing_variables(&self, context: &BoxContext) -> Result<Option<String>> {
        let Some(workspace) = &context.workspace else { return Ok(None) };
        let (topic, mut untold) = (|name: &String| format!("variable {name}"), Vec::new());
        for name in context.stops().missing_variables() {
            if !self.store.was_notice_shown(workspace, &topic(&name))? {
                untold.push(name);
            }
        }
        // The next box names those that did not fit, and all of them if the store is locked.
        let mut named = untold.iter().take(stops::MAX_VARIABLES);
        _ = named.try_for_each(|name| self.store.mark_notice_shown(workspace, &topic(name)));
        Ok((!untold.is_empty()).then(|| stops::missing_variables(&untold)))
    }

    pub fn git(&self, context: &BoxContext) -> Git {
        Git::new(&Programs::new(context.box_writable.clone()), &self.directories.home)
    }

    pub fn chooser<'a>(&'a self, settings: &'a Settings, programs: &'a Programs) -> Chooser<'a> {
        Chooser { settings, programs, directories: &self.directories }
    }

    pub(super) fn viewer(&self, settings: Arc<Settings>, programs: &Programs) -> Result<Viewer> {
        let (state, workspace) = (&self.directories.state, settings.workspace.as_deref());
        Ok(Viewer {
            box_written: BoxWritten::load(&self.store, state, workspace)?,
            kind: ViewKind::Mounts,
            directories: self.directories.clone(),
            settings,
            git: Git::new(programs, &self.directories.home),
            git_settings: Arc::default(),
            box_writable: programs.box_writable.clone(),
            withheld: self.store.withheld()?,
        })
    }
}

/// The current directory as the user's shell spells it, so that paths through a link work in the box too.
pub fn current_directory() -> Result<PathBuf> {
    let real = std::env::current_dir().context("cannot find the current directory")?;
    let spelled = std::env::var_os("PWD").map(PathBuf::from);
    let is_same =
        |path: &PathBuf| path.is_absolute() && path.canonicalize().is_ok_and(|it| it == real);
    Ok(spelled.filter(is_same).unwrap_or(real))
}
