//! Joins forks to the project's rules, its undo history and the gate, and keeps their slow work off
//! the relay's thread.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::mpsc::unbounded_channel;
use tokio::task::spawn_blocking;

use super::{App, held};
use crate::base::error::{Cause, Context, Error, Result};
use crate::base::fork_name::ForkName;
use crate::base::host::Programs;
use crate::base::host::files::CLOCK_LAG;
use crate::base::host::process::{self, Lifetime, Options};
use crate::base::quote::code_span;
use crate::forks::{Applied, Fork, Plan, Signer, Updated, Work};
use crate::gate::{Actor, Asker, Decision, Gate, Request};
use crate::undo::{Label, Tracker};
use crate::workspace::fork_tree::ForkTree;
use crate::workspace::held::HeldChange;
use crate::workspace::projection::Projection;
use crate::workspace::{View, ViewKind, Viewer, WorkspaceRoots};

/// How often a step starts again because the host has changed a file under it.
const ATTEMPTS: u32 = 5;

/// One project's forks.
#[derive(Clone)]
pub struct Forks {
    viewer: Viewer,
    place: WorkspaceRoots,
    programs: Programs,
}

/// A fork that is ready for a box.
pub(super) struct OpenFork {
    pub fork: Fork,
    pub hold: File,
    pub tree: ForkTree,
}

/// The user's answer about an apply's held changes.
#[derive(Clone, Default)]
pub struct Review {
    accepted: Vec<HeldChange>,
    /// Why the others stay in the fork.
    refusal: String,
}

impl Forks {
    pub fn of(app: &App, place: &WorkspaceRoots) -> Result<Self> {
        let (settings, programs) =
            (Arc::new(app.settings(Some(&place.root))?), app.programs(Some(place))?);
        Ok(Self { viewer: app.viewer(settings, &programs)?, place: place.clone(), programs })
    }

    fn folder(&self) -> PathBuf {
        self.viewer.directories.forks(&self.place.root)
    }

    /// The names of the forks, and of any remains of one.
    pub fn names(&self) -> Vec<ForkName> {
        Fork::names(&self.folder())
    }

    pub fn find(&self, name: &ForkName) -> Result<Option<Fork>> {
        Fork::find(&self.folder(), name)
    }

    pub fn get(&self, name: &ForkName) -> Result<Fork> {
        let missing = || {
            Error::usage(format!("this project has no fork named {name}"))
                .fix("`boxgate fork list` shows its forks")
        };
        self.find(name)?.ok_or_else(missing)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut this = self.clone();
        spawn_blocking(move || work(&mut this)).await.context("the work on the fork has failed")?
    }

    /// Runs `work` on the project as a box would see it now.
    fn with_project<T>(
        &mut self,
        work: impl FnMut(&Viewer, &Arc<Projection>) -> Result<T>,
    ) -> Result<T> {
        with_project(&mut self.viewer, (&self.place, &[], false), work).map(|(_, done)| done)
    }

    pub async fn work(&self, name: &ForkName) -> Result<Arc<Work>> {
        let fork = self.get(name)?;
        self.blocking(move |it| {
            fork.work(&it.viewer.git, &is_undone(&it.viewer, &it.place.root)).map(Arc::new)
        })
        .await
    }

    pub async fn plan(&self, work: &Arc<Work>) -> Result<Plan> {
        let work = work.clone();
        self.blocking(move |it| it.with_project(|_, project| work.plan(project.clone()))).await
    }

    /// Puts a plan's protected and hidden files to the user, as the end of a turn does. `None` if
    /// the user cancels.
    pub async fn review(
        &self,
        plan: &mut Plan,
        (gate, actor): (&Gate, &Actor<'_>),
        asker: &dyn Asker,
    ) -> Option<Review> {
        let (mut shown, diff) = held::show(std::mem::take(&mut plan.held), &self.place.root);
        shown.retain(|change| change.obstacle.is_none());
        let paths: Vec<_> = shown.iter().map(|change| change.path.clone()).collect();
        let refused = |refusal: String| Some(Review { accepted: Vec::new(), refusal });
        if paths.is_empty() {
            return refused("it was not among the changes that you were shown".into());
        }
        match gate.decide(actor, &Request::held(paths, diff), asker).await {
            Decision::Allowed => Some(Review {
                accepted: shown,
                refusal: "it was not among the changes that you were shown".into(),
            }),
            Decision::Denied(denial) => refused(denial.reason),
            Decision::Cancelled => None,
        }
    }

    /// Plans again before acting, since the project may have changed while the user was asked. The
    /// inner error is a plan that has conflicts.
    pub async fn apply(
        &self,
        work: &Arc<Work>,
        review: Review,
        label: Label,
    ) -> Result<Result<Applied, Plan>> {
        let work = work.clone();
        self.blocking(move |this| {
            let (root, programs) = (this.place.root.clone(), this.programs.clone());
            // Two applies at once would each plan without the other's changes.
            let _one_at_a_time = File::open(this.folder()).and_then(|it| it.lock().map(|()| it)).context("cannot lock the project's forks")?;
            // Another thread's open turn must not share this record, so this is not the app's tracker.
            let (tracker, began) = (Arc::new(tracker(&this.viewer, &root)), label.began);
            // Nobody answers here, so undo refuses a change that it has no room for.
            let observer = tracker.observer(work.fork.roots().to_vec(), Vec::new(), unbounded_channel().0);
            tracker.begin_turn(label);
            let applied = this.with_project(|viewer, project| {
                let plan = work.plan(project.clone())?;
                if !plan.conflicts.is_empty() {
                    return Ok(Err(plan));
                }
                let signer = |work_tree: &Path| signer(viewer, &programs, work_tree);
                let history = (&*observer, began, &is_undone(viewer, &root) as _);
                work.apply(plan, (&review.accepted, &review.refusal), &signer, history).map(Ok)
            });
            tracker.end_turn();
            let has_changes = tracker.has_changes();
            tracker.finish_turn();
            tracker.close();
            applied.map_err(|error| match has_changes {
                true => error.fix("remove the cause and apply again, which finishes it; `boxgate undo` takes the part back"),
                false => error,
            })
        })
        .await
    }

    pub async fn update(&self, name: &ForkName) -> Result<Updated> {
        let fork = self.get(name)?;
        self.blocking(move |this| {
            let root = this.place.root.clone();
            this.with_project(|viewer, project| {
                fork.clone().update(project, &viewer.git, &is_undone(viewer, &root))
            })
        })
        .await
    }

    pub async fn discard(&self, name: &ForkName) -> Result<()> {
        let name = name.clone();
        self.blocking(move |it| Fork::discard(&it.folder(), &name)).await
    }

    /// Discards a fork that has nothing to lose. Returns whether it stays.
    pub async fn keep_if_worth_it(&self, name: &ForkName) -> bool {
        if self.find(name).is_ok_and(|it| it.is_none()) {
            return false;
        }
        let is_empty = self.work(name).await.is_ok_and(|work| work.at_stake().is_none());
        !is_empty || self.discard(name).await.is_err()
    }

    /// The lines with which a turn or a command in a fork ends. `next` says how to go on.
    pub async fn waiting(&self, name: &ForkName, next: &str) -> Vec<String> {
        let (work, fork) = (self.work(name).await, code_span(name.as_str()));
        let notices = work.iter().flat_map(|work| work.fork.take_notices()).collect::<Vec<_>>();
        let line = match work.map(|work| work.headline()) {
            Ok(Some(headline)) => format!("Waiting in the fork {fork}: {headline}. {next}"),
            Ok(None) => format!("Nothing is waiting in the fork {fork}."),
            Err(error) => format!(
                "Cannot tell what is waiting in the fork {fork}: {}.",
                code_span(&error.what)
            ),
        };
        notices.into_iter().chain([line]).collect()
    }
}

/// Makes the fork if it is missing, and returns the project's rules with it. It blocks.
pub(super) fn open(
    viewer: &mut Viewer,
    box_of: (&WorkspaceRoots, &[PathBuf], bool),
    name: &ForkName,
) -> Result<(View, OpenFork)> {
    let (root, may_borrow) = (&box_of.0.root, viewer.kind == ViewKind::Filtered);
    with_project(viewer, box_of, |viewer, project| {
        let forks = viewer.directories.forks(root);
        let (fork, hold) = Fork::open(
            (&forks, name),
            (project, &viewer.git),
            may_borrow,
            &is_undone(viewer, root),
        )?;
        if fork.roots() != project.roots() {
            let what = format!(
                "the project's repository is no longer where it was when the fork {name} was made"
            );
            return Err(Error::new(what)
                .fix(format!("save its work with `boxgate fork diff {name}`, and discard it")));
        }
        Ok(OpenFork { tree: fork.tree(project), fork, hold })
    })
}

/// Has a process of its own finish the snapshot of the dependency and build folders, so that the host's
/// later changes cannot reach them and no command has to wait. The view captures what it needs sooner.
pub(super) fn snapshot_in_background(fork: &Fork) {
    let Some(program) = fork.is_uncaptured().then(std::env::current_exe).and_then(Result::ok)
    else {
        return;
    };
    let options =
        Options { has_own_group: true, lifetime: Lifetime::Detached, ..Options::default() };
    if let Err(error) =
        process::command(program, options).args(["fork", "snapshot"]).arg(fork.folder()).spawn()
    {
        tracing::warn!("cannot start the snapshot of the fork's folders: {error}");
    }
}

fn with_project<T>(
    viewer: &mut Viewer,
    (place, companions, writable): (&WorkspaceRoots, &[PathBuf], bool),
    mut work: impl FnMut(&Viewer, &Arc<Projection>) -> Result<T>,
) -> Result<(View, T)> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        let view = Arc::new(viewer.look_for_fork(place, companions, writable)?);
        match work(viewer, &Arc::new(Projection::new(view.clone(), viewer.git.clone()))) {
            Err(error)
                if error.cause == Some(Cause::ChangedMeanwhile)
                    && let Some(attempt) = attempts.next() =>
            {
                // The pauses add up to 1.7 s, in which git finishes most checkouts.
                std::thread::sleep(CLOCK_LAG * 4_u32.pow(attempt) / 2)
            }
            done => return done.map(|done| (Arc::unwrap_or_clone(view), done)),
        }
    }
}

fn tracker(viewer: &Viewer, workspace: &Path) -> Tracker {
    let (history, budget) =
        (viewer.directories.checkpoints(workspace), viewer.settings.undo.budget_bytes());
    Tracker::new(history, workspace.into(), viewer.git.clone(), budget)
}

fn is_undone(viewer: &Viewer, workspace: &Path) -> impl Fn(u64) -> Option<bool> + use<> {
    let tracker = tracker(viewer, workspace);
    move |began| tracker.is_undone(began)
}

/// The settings are those of the project's repository, never the fork's.
fn signer(viewer: &Viewer, programs: &Programs, work_tree: &Path) -> Option<Signer> {
    let settings = viewer.git.settings(work_tree);
    let mut config = settings.users;
    config.extend(settings.local.into_iter().map(|(_, entry)| entry));
    // A box could have replaced such a program. Git then uses its default one, or fails.
    config.retain(|(key, value)| {
        let names_program =
            key.starts_with("gpg.") && (key.ends_with("program") || key.ends_with("command"));
        !names_program || !process::names_written_path(value, programs, &viewer.directories.home)
    });
    let path = programs.path.iter().filter(|folder| programs.is_trusted(folder));
    Signer::of(&config, std::env::join_paths(path).unwrap_or_default())
}
