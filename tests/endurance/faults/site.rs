//! A world whose boxgate keeps its files on a small disk: how to harm it, and what must be left.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use super::conversation::subject_in;
use super::{Hardship, Victim};
use crate::support::*;

const MAX_DISK_BYTES: u64 = 64 << 20;

pub struct Site {
    pub world: World,
    pub grants: BTreeSet<String>,
    pub undos: super::undo::Tally,
    own: TempDir,
    filler: Option<NamedTempFile>,
    lock: Option<rusqlite::Connection>,
    cgroups: BTreeSet<PathBuf>,
}

/// One test at a time may fill the small disk.
pub static DISK: std::sync::Mutex<()> = std::sync::Mutex::new(());

pub fn folder_on_small_disk() -> tempfile::TempDir {
    let disk = std::env::var_os("BOXGATE_TEST_DISK").expect("scripts/test-endurance runs this");
    let room = rustix::fs::statvfs(&disk).unwrap();
    assert!(room.f_blocks * room.f_frsize <= MAX_DISK_BYTES, "this disk is not one to fill");
    tempfile::tempdir_in(disk).unwrap()
}

impl Site {
    /// With `shares_disk`, the project is on the small disk too, and undo can link to its files.
    pub fn new(view: &str, shares_disk: bool, outside: &Server) -> Self {
        let own = folder_on_small_disk();
        let mut world =
            Engine::under_test().map_or_else(|| World::with_view(view), |_| World::new());
        for name in ["XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "TMPDIR"] {
            fs::create_dir(own.path().join(name)).unwrap();
            world.set(name, own.path().join(name));
        }
        if shares_disk {
            world.host(&format!("cp -a . {}/project", own.path().display()));
            world.project = own.path().join("project");
        }
        let marker = format!("env.set.SITE = \"{}\"", world.root.display());
        crate::furnish(&mut world, outside, &marker);
        super::undo::furnish(&world);
        let (grants, undos, cgroups) = Default::default();
        Self { world, grants, undos, own, filler: None, lock: None, cgroups }
    }

    fn store(&self) -> rusqlite::Connection {
        let folder = self.own.path().join("XDG_STATE_HOME/boxgate");
        fs::create_dir_all(&folder).unwrap();
        let store = rusqlite::Connection::open(folder.join("boxgate.db")).unwrap();
        store.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
        store
    }

    pub fn begin(&mut self, hardship: Hardship, rng: &mut Rng) {
        match hardship {
            Hardship::FullDisk => {
                let filler = self.filler.insert(NamedTempFile::new_in(&self.own).unwrap());
                let full = std::io::copy(&mut std::io::repeat(0), filler).unwrap_err();
                assert_eq!(full.kind(), std::io::ErrorKind::StorageFull);
                // Some room may be left, so that a later write is the one to fail.
                let (file, pages): (&File, u64) =
                    (filler.as_file(), rng.u64(..24).saturating_sub(8));
                file.set_len(file.metadata().unwrap().len() - pages * 4096).unwrap();
            }
            Hardship::LockedStore => {
                self.lock.insert(self.store()).execute_batch("BEGIN EXCLUSIVE").unwrap();
            }
        }
    }

    pub fn end_hardship(&mut self) {
        (self.filler, self.lock) = (None, None);
        if let Some(engine) = Engine::under_test() {
            eventually("the engine is back", || (engine.docker(&["ps"]).code == 0).then_some(()));
        }
    }

    /// Returns whether there was such a victim.
    pub fn kill(&mut self, victim: Victim, server: u32, rng: &mut Rng) -> bool {
        self.note_cgroups(server);
        let (pid, signal) = match (victim, Engine::under_test()) {
            (Victim::Server, _) => {
                (Some(server), if rng.u8(..4) == 0 { Signal::TERM } else { Signal::KILL })
            }
            (Victim::Agent, _) => {
                let is_agent = |pid: &u32| about(*pid, "cmdline").ends_with("agent.sh\0");
                let marker = format!("SITE={}\0", self.world.root.display());
                let is_ours = |pid: &u32| about(*pid, "environ").contains(&marker);
                (
                    rng.choice(pids().filter(is_agent).filter(is_ours).collect::<Vec<_>>()),
                    Signal::KILL,
                )
            }
            // bubblewrap itself, or the guest; or whatever else the server is running just then.
            (Victim::Box, None) => {
                let family = Family::of(server).0;
                (rng.choice(&family[1..family.len().min(3)]).copied(), Signal::KILL)
            }
            (Victim::Box, Some(engine)) => {
                let container = rng.choice(self.containers());
                return container.is_some_and(|id| engine.docker(&["kill", &id[..12]]).code == 0);
            }
            (Victim::Engine, engine) => {
                let id =
                    fs::read_to_string(engine.unwrap().socket().with_file_name("pid")).unwrap();
                (Some(id.trim().parse().unwrap()), Signal::KILL)
            }
        };
        let pid = pid.and_then(|pid| Pid::from_raw(pid.cast_signed()));
        pid.is_some_and(|pid| kill_process(pid, signal).is_ok())
    }

    /// The server holds each of its cgroups open.
    pub fn note_cgroups(&mut self, server: u32) {
        let is_a_boxs = |path: &PathBuf| {
            path.starts_with("/sys/fs/cgroup") && path.to_string_lossy().contains("/boxgate-")
        };
        self.cgroups.extend(Family(vec![server]).descriptors().into_iter().filter(is_a_boxs));
    }

    /// The id of each, and its state.
    fn containers(&self) -> Vec<String> {
        let Some(engine) = Engine::under_test() else { return Vec::new() };
        let label = format!("label=boxgate.workspace={}", self.world.project.display());
        let listed = engine
            .docker(&["ps", "--all", "--format", "{{.ID}} {{.Status}}", "--filter", &label])
            .ok();
        listed.lines().map(str::to_owned).collect()
    }

    /// No process or mount outlasts the server. What a kill leaves on disk, the next launch removes.
    pub fn is_clean(&mut self, was_cut_short: bool) {
        let project = self.world.project.to_str().unwrap();
        becomes_empty("processes and mounts", || {
            let has_project = |pid: &u32| {
                ["mountinfo", "cmdline"].iter().any(|file| about(*pid, file).contains(project))
            };
            let left = pids().filter(has_project).map(|pid| about(pid, "cmdline"));
            // A killed Docker can abandon a container that it has not started. Only root could end it.
            left.filter(|line| !(was_cut_short && line == "runc\0init\0")).collect()
        });
        let launch = || {
            was_cut_short.then(|| {
                let ran = self.world.in_box("true");
                print!("{}", ran.stderr);
                ran.ok()
            })
        };
        launch();
        becomes_empty("containers and cgroups", || {
            let cgroups = self.cgroups.iter().filter(|cgroup| cgroup.exists());
            let mut left: Vec<_> = cgroups.map(|cgroup| cgroup.display().to_string()).collect();
            left.extend(self.containers());
            left.first().and_then(|_| launch());
            left
        });
        self.cgroups.clear();

        let mut left: Vec<_> = entries(self.own.path().join("TMPDIR")).collect();
        left.extend(entries(self.own.path().join("XDG_CACHE_HOME/boxgate/boxes")));
        drafts_below(self.own.path(), &mut left);
        assert_eq!(left, [] as [PathBuf; 0]);
    }

    pub fn has_grants(&mut self, confirmed: &BTreeSet<String>, chosen: &BTreeSet<String>) {
        let subject = |grant: &serde_json::Value| {
            assert_eq!(grant["workspace"], self.world.project.to_str().unwrap());
            subject_in(grant["pattern"].as_str().unwrap()).unwrap_or_else(|| panic!("{grant}"))
        };
        let stored: BTreeSet<_> = self.world.grants().iter().map(subject).collect();
        let (lost, invented) =
            (&(&self.grants | confirmed) - &stored, &(&stored - &self.grants) - chosen);
        assert!(lost.is_empty() && invented.is_empty(), "lost {lost:?}, invented {invented:?}");
        let state = self.store().query_row("PRAGMA integrity_check", (), |row| row.get(0));
        assert_eq!(state, Ok("ok".to_owned()));
        self.grants = stored;
    }
}

fn becomes_empty(what: &str, look: impl Fn() -> Vec<String>) {
    let mut last = Vec::new();
    eventually(&format!("no {what} are left"), || {
        let left = look();
        if !left.is_empty() && left != last {
            println!("waiting for {left:?}");
        }
        last = left;
        last.is_empty().then_some(())
    });
}

/// Half-written files. The next checkpoint that has something to store removes those of checkpoints.
fn drafts_below(directory: &Path, found: &mut Vec<PathBuf>) {
    for path in entries(directory).filter(|path| !path.is_symlink() && !path.ends_with("objects")) {
        drafts_below(&path, found);
        found.extend(
            path.file_name().unwrap().to_string_lossy().starts_with(".tmp").then_some(path),
        );
    }
}

fn pids() -> impl Iterator<Item = u32> {
    entries("/proc").filter_map(|path| path.file_name()?.to_str()?.parse().ok())
}

fn about(pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}
