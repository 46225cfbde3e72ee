//! A scratch home and a project in it, and a cleared environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{DEBIAN, Engine};

pub const SECRET: &str = "made-up-secret-7f3a9c";
/// Long, because only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub struct World {
    _root: tempfile::TempDir,
    pub root: PathBuf,
    pub home: PathBuf,
    /// A git repository with one commit, of `README.md`.
    pub project: PathBuf,
    pub env: BTreeMap<String, OsString>,
    /// `workspace.view`, wherever a test's own settings do not name one.
    view: Option<String>,
    /// Goes before a test's own settings.
    preamble: String,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    /// Under the view that `BOXGATE_TEST_VIEW` names, or else the default one. A user who cannot
    /// open /dev/fuse would be refused that, and gets mounts.
    pub fn new() -> Self {
        let without_fuse = || (!can_open_fuse()).then(|| "mounts".to_owned());
        Self::under(std::env::var("BOXGATE_TEST_VIEW").ok().or_else(without_fuse))
            .on_engine_under_test()
    }

    /// Its boxes are containers, of this image or else of boxgate's own.
    pub fn on(engine: Engine, image: Option<&str>) -> Self {
        Self::moved(Self::under(None), engine, image)
    }

    fn on_engine_under_test(self) -> Self {
        match Engine::under_test() {
            Some(engine) => Self::moved(self, engine, Some(DEBIAN)),
            None => self,
        }
    }

    fn moved(mut world: Self, engine: Engine, image: Option<&str>) -> Self {
        engine.offer_to(&mut world);
        let image = image.map(|image| format!("container.image = \"{image}\"\n"));
        world.preamble =
            format!("backend = \"{}\"\n{}", engine.backend(), image.unwrap_or_default());
        world.settings("");
        // No test may pass on another back end by mistake.
        world.script(
            "../blocked/bwrap",
            "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1",
        );
        world.put_on_path(&world.home.join("blocked"));
        world
    }

    pub fn with_view(view: &str) -> Self {
        Self::under(Some(view.into())).on_engine_under_test()
    }

    pub fn use_view(&mut self, view: &str) {
        self.view = Some(view.into());
        self.settings("");
    }

    pub fn is_filtered(&self) -> bool {
        self.view.as_deref() != Some("mounts")
    }

    fn under(view: Option<String>) -> Self {
        let scratch = tempfile::Builder::new().prefix("boxgate-test-").tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let home = root.join("home");
        // No test may find an engine that the machine happens to run.
        let no_engine = format!("unix://{}/no-engine", root.display());
        let env = [
            ("DOCKER_HOST", no_engine.as_ref()),
            ("CONTAINER_HOST", no_engine.as_ref()),
            ("HOME", home.as_os_str()),
            ("PATH", "/usr/local/bin:/usr/bin:/bin".as_ref()),
            ("LANG", "C.UTF-8".as_ref()),
        ];
        let env =
            env.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let (project, preamble) = (home.join("project"), String::new());
        let world = Self { _root: scratch, project, root, home, env, view, preamble };
        world.settings("");
        world.write(
            "../.gitconfig",
            "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n",
        );
        world.repository("project");
        world
    }

    /// Another repository in the home directory.
    pub fn repository(&self, name: &str) -> PathBuf {
        let path = self.home.join(name);
        self.write(path.join("README.md"), &format!("about {name}\n"));
        self.host_in(&path, "git init -q && git add -A && git commit -qm first");
        path
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.insert(name.into(), value.as_ref().into());
    }

    pub fn put_on_path(&mut self, directory: &Path) {
        self.set("PATH", format!("{}:{}", directory.display(), self.env["PATH"].display()));
    }

    /// A relative path starts at the project.
    pub fn write(&self, path: impl AsRef<Path>, contents: &str) -> PathBuf {
        let path = match path.as_ref().strip_prefix("..") {
            Ok(rest) => self.home.join(rest),
            Err(_) => self.project.join(path),
        };
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Written by a child, because a file that any thread here has open for writing cannot be run.
    pub fn script(&self, path: impl AsRef<Path>, contents: &str) -> PathBuf {
        let draft = self.write(path.as_ref().with_extension("draft"), contents);
        let path = draft.with_file_name(path.as_ref().file_name().unwrap());
        assert!(Command::new("cp").arg(&draft).arg(&path).status().unwrap().success());
        fs::remove_file(draft).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.project.join(path).symlink_metadata().is_ok()
    }

    pub fn settings(&self, toml: &str) {
        let section = self.view.as_ref().map(|view| format!("[workspace]\nview = \"{view}\"\n"));
        let toml = match section.filter(|_| !toml.contains("view =")) {
            Some(section) if toml.contains("[workspace]\n") => {
                toml.replace("[workspace]\n", &section)
            }
            Some(section) => format!("{toml}\n{section}"),
            None => toml.to_owned(),
        };
        self.write("../.config/boxgate/config.toml", &format!("{}{toml}", self.preamble));
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.project).stdin(Stdio::null());
        command
    }

    /// Another user cannot always reach the build directory, and names a copy in this variable.
    pub fn binary() -> PathBuf {
        std::env::var_os("BOXGATE_TEST_BINARY")
            .map_or(env!("CARGO_BIN_EXE_boxgate").into(), Into::into)
    }

    pub fn boxgate(&self, arguments: &[&str]) -> Ran {
        self.boxgate_in(&self.project, arguments)
    }

    pub fn boxgate_in(&self, directory: &Path, arguments: &[&str]) -> Ran {
        Ran::of(self.command(Self::binary()).args(arguments).current_dir(directory))
    }

    /// A shell line in a fresh box.
    pub fn in_box(&self, line: &str) -> Ran {
        self.in_box_at(&self.project, line)
    }

    pub fn in_box_at(&self, directory: &Path, line: &str) -> Ran {
        self.boxgate_in(directory, &["run", "--", "bash", "-c", line])
    }

    /// A shell line on the host, which must succeed.
    pub fn host(&self, line: &str) -> String {
        self.host_in(&self.project, line)
    }

    pub fn host_in(&self, directory: &Path, line: &str) -> String {
        Ran::of(self.command("bash").args(["-c", line]).current_dir(directory)).ok()
    }

    pub fn audit(&self) -> Vec<Value> {
        self.boxgate(&["log", "--json", "--all"])
            .ok()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// One of them covers `cargo test`.
    pub fn add_grants(&self, count: usize) {
        self.boxgate(&["grants", "add", "shell", "cargo test *"]).ok();
        let store =
            rusqlite::Connection::open(self.home.join(".local/state/boxgate/boxgate.db")).unwrap();
        let copies = "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
                  INSERT INTO grants (action, pattern, workspace, created)
                  SELECT action, 'cargo tool-' || i || ' *', workspace, created FROM n, grants";
        store.execute(copies, [count as i64]).unwrap();
        assert_eq!(self.grants().len(), count);
    }

    pub fn grants(&self) -> Vec<Value> {
        self.boxgate(&["grants", "list", "--all", "--json"]).json().as_array().unwrap().clone()
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout
    }

    /// Its stderr.
    #[track_caller]
    pub fn fails(self) -> String {
        assert_ne!(self.code, 0, "{self:#?}");
        self.stderr
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:#?}"))
    }
}

pub fn can_open_fuse() -> bool {
    fs::File::options().read(true).write(true).open("/dev/fuse").is_ok()
}

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The ids of the processes whose command line holds `marker`.
pub fn processes_with(marker: &str) -> Vec<i32> {
    let matching = |entry: fs::DirEntry| {
        let line = fs::read(entry.path().join("cmdline")).ok()?;
        entry
            .file_name()
            .to_str()?
            .parse()
            .ok()
            .filter(|_| String::from_utf8_lossy(&line).contains(marker))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(matching).collect()
}
