//! `boxgate fork`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use crate::base::config::Policy;
use crate::base::error::{Context, Error, Result};
use crate::base::fork_name::{self, ForkName};
use crate::base::{log, text};
use crate::cli::console::Console;
use crate::cli::{fails_if, print, print_json, terminal};
use crate::forks::{Fork, Plan, Work, finish_snapshot};
use crate::gate::{Actor, AnswerOwner};
use crate::launch::{App, Forks, preview};
use crate::undo::Label;
use crate::workspace::WorkspaceRoots;

/// For the commands that start a box.
#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Flag {
    /// Work in this private copy of the project, which is made if it is missing
    #[arg(long, value_name = "NAME", value_parser = fork_name::parse)]
    pub fork: Option<ForkName>,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each fork's thread, age, size and changed files
    List {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print a fork's changes as a patch
    Diff(Named),
    /// Merge a fork's commits and changes into the project; exits 1 on a conflict
    Apply(Confirmed),
    /// Merge the project's newer changes into a fork; exits 1 if that leaves conflicts there
    Update(Named),
    /// Remove a fork
    Discard(Confirmed),
    /// boxgate runs this by itself, to keep the project's dependency and build folders for a new fork
    #[command(hide = true)]
    Snapshot { folder: PathBuf },
}

#[derive(clap::Args)]
struct Named {
    /// The fork; may be left out if the project has only one
    #[arg(value_parser = fork_name::parse)]
    name: Option<ForkName>,
}

#[derive(clap::Args)]
struct Confirmed {
    #[command(flatten)]
    fork: Named,
    /// Go on without asking
    #[arg(long, short)]
    yes: bool,
}

#[derive(serde::Serialize)]
struct Listed {
    name: ForkName,
    /// The titles of the threads that work in it.
    threads: Vec<String>,
    made: jiff::Timestamp,
    bytes: u64,
    in_use: bool,
    files: Vec<String>,
    commits: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub async fn run(Args { command }: Args) -> Result<ExitCode> {
    if let Command::Snapshot { folder } = &command {
        let name = folder.file_name().unwrap_or_default().to_string_lossy().parse()?;
        let fork = Fork::find(folder.parent().unwrap_or(folder), &name)?;
        return fork
            .map_or(Ok(()), |it| finish_snapshot(&it))
            .context("cannot finish the fork's snapshot")
            .map(|()| ExitCode::SUCCESS);
    }
    let app = crate::cli::app()?;
    let place = app.here()?;
    let forks = Forks::of(&app, &place)?;
    match command {
        Command::List { json } => list(&app, &place, &forks, json).await,
        Command::Diff(named) => show(&*forks.work(&named.among(&forks)?).await?),
        Command::Apply(Confirmed { fork, yes }) => {
            apply(&app, &place, &forks, &fork.among(&forks)?, yes).await
        }
        Command::Update(named) => {
            let updated = forks.update(&named.among(&forks)?).await?;
            print([updated.describe()]).map(|_| fails_if(updated.has_conflicts()))
        }
        Command::Discard(Confirmed { fork, yes }) => {
            discard(&forks, &fork.among(&forks)?, yes).await
        }
        Command::Snapshot { .. } => Ok(ExitCode::SUCCESS),
    }
}

impl Named {
    fn among(self, forks: &Forks) -> Result<ForkName> {
        match (self.name, &forks.names()[..]) {
            (Some(name), _) => Ok(name),
            (None, [only]) => Ok(only.clone()),
            (None, []) => Err(Error::usage("this project has no fork")
                .fix("`boxgate shell --fork NAME` makes one")),
            (None, names) => {
                let names: Vec<_> = names.iter().map(ToString::to_string).collect();
                Err(Error::usage("this project has several forks")
                    .fix(format!("name one of {}", text::some_of(&names, 20))))
            }
        }
    }
}

async fn list(app: &App, place: &WorkspaceRoots, forks: &Forks, json: bool) -> Result<ExitCode> {
    let mut all = Vec::new();
    for name in forks.names() {
        let Some(fork) = forks.find(&name)? else { continue };
        let work = forks.work(&name).await;
        all.push(Listed {
            threads: app.store.threads_in_fork(&place.root, &name)?,
            made: fork.made().try_into().unwrap_or_default(),
            bytes: fork.bytes(),
            in_use: fork.is_in_use(),
            files: work.iter().flat_map(|work| work.changed_files()).collect(),
            commits: work.as_ref().map_or(0, |work| work.commits()),
            error: work.err().map(|error| error.what),
            name,
        });
    }
    match () {
        () if json => print_json(all),
        () if all.is_empty() => print(["This project has no fork. `--fork NAME` makes one."]),
        () => print(all.iter().map(Listed::describe)),
    }
}

impl Listed {
    fn describe(&self) -> String {
        let age = match jiff::Timestamp::now().duration_since(self.made).as_secs().max(0) {
            seconds @ ..120 => format!("{seconds} s"),
            seconds @ ..7200 => format!("{} min", seconds / 60),
            seconds @ ..172_800 => format!("{} h", seconds / 3600),
            seconds => format!("{} days", seconds / 86_400),
        };
        let state = if self.in_use { ", in use" } else { "" };
        let mut lines = vec![format!(
            "{}  {age} old, {:.1} MiB{state}",
            self.name,
            self.bytes as f64 / f64::from(1 << 20)
        )];
        lines.extend(self.threads.iter().map(|title| format!("thread: {}", text::one_line(title))));
        lines.extend((self.commits > 0).then(|| format!("commits: {}", self.commits)));
        lines.push(match &self.error {
            Some(error) => format!("error: {}", text::one_line(error)),
            None if self.files.is_empty() => "no changed files".into(),
            None => format!("changed: {}", text::some_of(&self.files, 8)),
        });
        lines.join("\n    ")
    }
}

/// The summary goes first, where `git apply` and `patch` skip it.
fn show(work: &Work) -> Result<ExitCode> {
    let (summary, patch) = (work.summary(), work.patch()?);
    print(summary.iter().map(|line| format!("# {line}")))?;
    let mut stdout = std::io::stdout();
    // On a terminal, an escape sequence from the box could hide a line of the patch.
    let patch = if stdout.is_terminal() {
        text::printable(&String::from_utf8_lossy(&patch)).into_bytes()
    } else {
        patch
    };
    match stdout.write_all(&patch) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the output")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

async fn apply(
    app: &App,
    place: &WorkspaceRoots,
    forks: &Forks,
    name: &ForkName,
    yes: bool,
) -> Result<ExitCode> {
    let work = forks.work(name).await?;
    if work.is_empty() {
        return print([format!("Nothing is waiting in the fork `{name}`.")]);
    }
    let conflict = |work: &Arc<Work>, plan: &Plan| {
        Error::new(work.conflict(plan)).fix(format!(
            "run `boxgate fork update {name}`, resolve the conflicts in the fork, and apply again"
        ))
    };
    let mut plan = forks.plan(&work).await?;
    if !plan.conflicts.is_empty() {
        return Err(conflict(&work, &plan));
    }
    if !yes {
        show(&work)?;
        print(work.caveats(&plan))?;
        if !confirm("Apply this to the project?", &format!("apply {name}"))? {
            return Ok(ExitCode::FAILURE);
        }
    }
    let mut review = Default::default();
    if !plan.held.is_empty() {
        let (context, _) = preview(app, place)?;
        let actor = Actor::outside_session(&context, Policy::Ask, AnswerOwner::Box(0));
        let answer = forks.review(&mut plan, (&app.gate, &actor), &*Console::new()).await;
        review =
            answer.ok_or_else(|| Error::new("nothing was changed: the review was cancelled"))?;
    }
    let label = Label::new("fork".into(), &format!("apply {name}"), None);
    let applied =
        forks.apply(&work, review, label).await?.map_err(|plan| conflict(&work, &plan))?;
    print(work.outcome(&applied, "boxgate undo"))
}

async fn discard(forks: &Forks, name: &ForkName, yes: bool) -> Result<ExitCode> {
    if !forks.names().contains(name) {
        forks.get(name)?;
    }
    if !yes && forks.find(name)?.is_some() {
        let lost = match forks.work(name).await {
            Ok(work) => work.at_stake().map(|headline| (work.summary(), headline)),
            Err(error) => {
                Some((vec![text::one_line(&error.what)], "work that cannot be read".into()))
            }
        };
        if let Some((lines, headline)) = lost {
            print(lines)?;
            if !confirm(
                &format!("The fork has {headline}, which would be lost. Discard it?"),
                &format!("discard {name}"),
            )? {
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    forks.discard(name).await?;
    print([format!("Discarded the fork `{name}`.")])
}

fn confirm(question: &str, command: &str) -> Result<bool> {
    log::drain();
    terminal::confirm(question).ok_or_else(|| {
        Error::new(format!(
            "nothing was changed: there is no terminal on which to ask \"{question}\""
        ))
        .fix(format!("run `boxgate fork {command} --yes`"))
    })
}
