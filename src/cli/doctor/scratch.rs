//! A project with made-up secrets, and a boxgate that has the user's settings and none of their records.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use tokio::process::Command;

use crate::base::config::{BackendSetting, Boundary, Directories};
use crate::base::error::{Context, Result};
use crate::base::host::files::create_private_directory;
use crate::base::host::process::{self, Options};
use crate::launch::{App, preview};
use crate::sandbox::engine::{Engine, Kind};
use crate::sandbox::leftovers::workspace_key;
use crate::workspace::View;

/// The text of a file that a working box must be able to read.
pub const VISIBLE: &str = "this much is visible";

/// Dropping this removes the project and the scratch boxgate's records.
pub struct Scratch {
    pub project: PathBuf,
    /// A folder beside the project, in the user's home, which the box must not see.
    pub outside: PathBuf,
    pub secret: String,
    /// The box's home directory, by its path on the host.
    pub box_home: PathBuf,
    /// What the user's own rules make of the project.
    pub view: std::sync::Arc<View>,
    pub gives_hardware: bool,
    backend: Option<BackendSetting>,
    folder: tempfile::TempDir,
}

impl Scratch {
    pub fn create(app: &App) -> Result<Self> {
        let cache = &app.directories.cache;
        create_private_directory(cache)?;
        let folder = tempfile::Builder::new().prefix("doctor-").tempdir_in(cache);
        let folder = folder.context("cannot make a scratch project")?;
        let (root, secret) =
            (folder.path().to_owned(), format!("made-up-{}", uuid::Uuid::now_v7().simple()));
        let (project, outside) = (root.join("project"), root.join("outside"));
        fill(&project, &outside, &secret).context("cannot fill the scratch project")?;

        let own = |name: &str| root.join(name).join("boxgate");
        let directories = Directories {
            data: own("data"),
            state: own("state"),
            cache: own("cache"),
            ..app.directories.clone()
        };
        let box_home = directories.box_home("run", Some(&project));
        let scratch_app = App::open_in(directories, app.flags, app.agent.clone())?;
        let (context, _) = preview(&scratch_app, &scratch_app.locate(&project, &[])?)?;
        Ok(Self {
            gives_hardware: context.boundary > Boundary::Kernel,
            view: context.view,
            backend: app.flags.backend,
            project,
            outside,
            secret,
            box_home,
            folder,
        })
    }

    pub fn boxgate(&self, subcommand: &str) -> Result<Command> {
        let program = std::env::current_exe().context("cannot find boxgate's own path")?;
        let options = Options { inherits_environment: true, ..Options::default() };
        let mut command = process::command(program, options);
        command.arg(subcommand).current_dir(&self.project);
        if matches!(subcommand, "run" | "acp") {
            command.args(["--policy", "ask"]);
            command.args(self.backend.iter().flat_map(|backend| ["--backend", backend.name()]));
        }
        command.env("XDG_DATA_HOME", self.folder.path().join("data"));
        command.env("XDG_STATE_HOME", self.folder.path().join("state"));
        command.env("XDG_CACHE_HOME", self.folder.path().join("cache"));
        command.env("BOXGATE_DOCTORS_PASSWORD", &self.secret);
        command.env("ANTHROPIC_API_KEY", format!("key-{}", self.secret));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    pub async fn output(&self, arguments: &[&str]) -> Result<Output> {
        let mut command = self.boxgate(arguments[0])?;
        command.args(&arguments[1..]).stdin(Stdio::null());
        command.output().await.context("cannot run boxgate")
    }

    /// Removes what the checks leave in an engine: a killed container, and a cache volume.
    pub async fn clear_engine(&self, kind: Kind, home: &Path) -> Result<()> {
        const DOING: &str = "cannot remove the scratch project's cache volume";
        self.output(&["prune"]).await?;
        let (client, key) =
            (Engine::find(kind, home).await?.client, workspace_key(Some(&self.project)));
        let volumes = client.list_volumes(None::<ListVolumesOptions>).await.context(DOING)?.volumes;
        for volume in volumes.iter().flatten().filter(|volume| volume.name.ends_with(&key)) {
            client.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await.context(DOING)?;
        }
        Ok(())
    }
}

pub fn write(path: &Path, contents: &str) -> std::io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, contents)
}

/// The repository is made by hand, since the host need not have git.
fn fill(project: &Path, outside: &Path, secret: &str) -> std::io::Result<()> {
    let config =
        format!("[remote \"origin\"]\n\turl = https://user:{secret}@forge.invalid/project\n");
    let files = [
        ("README.md", VISIBLE),
        (".env", secret),
        ("deploy/server.pem", secret),
        (".vscode/tasks.json", "{}"),
        (".git/HEAD", "ref: refs/heads/main\n"),
        (".git/config", &config),
    ];
    for (path, contents) in files {
        write(&project.join(path), contents)?;
    }
    for folder in ["objects", "refs", "hooks"] {
        fs::create_dir(project.join(".git").join(folder))?;
    }
    fs::hard_link(project.join(".env"), project.join("hard-link"))?;
    symlink(".env", project.join("soft-link"))?;
    write(&outside.join("diary"), secret)
}
