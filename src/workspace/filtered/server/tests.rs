//! Requests go on while another is stuck in slow work. These tests call the handlers as the FUSE
//! threads do, with no mount, and hold the slow work until the other requests have been answered.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fuser::RequestId;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::{Attempt, Runner, Shared};
use crate::base::config::{Directories, Settings};
use crate::base::host::Programs;
use crate::base::host::git::Git;
use crate::base::store::Store;
use crate::workspace::filtered::disk;
use crate::workspace::filtered::inodes::{NodeId, TOP};
use crate::workspace::filtered::outcome::Outcome;
use crate::workspace::filtered::requests::{io, lookup, names, open};
use crate::workspace::{Action, Coverage, Observer, Refusal, ViewKind, Viewer, WorkspaceRoots};

/// Turns a deadlock into a failure. No test that passes waits this long.
const GIVE_UP: Duration = Duration::from_secs(60);

/// Stops the first thread that passes it after `arm`.
#[derive(Clone, Default)]
struct Trap(Arc<Mutex<Option<Channels>>>);

/// To say that a thread is stuck, and to let it go on.
type Channels = (Sender<()>, Receiver<()>);

impl Trap {
    /// Returns a function that waits until a thread is stuck. Dropping its result frees the thread.
    fn arm(&self) -> impl FnOnce() -> Sender<()> + use<> {
        let ((stuck, is_stuck), (free, is_free)) = (channel(), channel());
        *self.0.lock().unwrap() = Some((stuck, is_free));
        move || is_stuck.recv_timeout(GIVE_UP).map(|()| free).unwrap()
    }

    fn pass(&self) {
        let Some((stuck, is_free)) = self.0.lock().unwrap().take() else { return };
        stuck.send(()).unwrap();
        assert_eq!(is_free.recv_timeout(GIVE_UP), Err(RecvTimeoutError::Disconnected));
    }
}

/// Like undo, it holds its own lock for as long as it copies.
struct SlowUndo(Mutex<Trap>);

impl Observer for SlowUndo {
    fn observe(&self, _: Action, act: &mut dyn FnMut()) -> std::result::Result<Coverage, Refusal> {
        let trap = self.0.lock().unwrap();
        trap.pass();
        act();
        Ok(Coverage::Recorded)
    }

    fn name_of(&self, _: u64, _: u64) -> Option<PathBuf> {
        None
    }

    fn note_host_change(&self, _: &Path) {
        drop(self.0.lock());
    }

    fn note_closed(&self, _: u64, _: u64) {
        drop(self.0.lock());
    }

    fn note_ignored_file_closed(&self) {}
}

struct Project {
    root: PathBuf,
    shared: Arc<Shared>,
    runner: Runner,
    undo_copy: Trap,
    /// Only a survey that finds a new link with a hidden name passes this.
    survey: Trap,
    _scratch: tempfile::TempDir,
}

impl Project {
    /// It has the files `a`, `b` and `dir/c`, each holding its name, and whatever `prepare` adds.
    fn new(prepare: impl FnOnce(&Path)) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let [root, home, config_home, config, data, state, cache] =
            ["project", "home", "xdg", "config", "data", "state", "cache"].map(|it| top.join(it));
        fs::create_dir_all(root.join("dir")).unwrap();
        for name in ["a", "b", "dir/c"] {
            fs::write(root.join(name), name).unwrap();
        }
        prepare(&root);
        // The view takes a file from the clock tick in which it started for a new one.
        let prepared = disk::now();
        while disk::now().0 == prepared.0 && disk::now().1 < prepared.1 + 20_000_000 {
            std::thread::sleep(Duration::from_millis(1));
        }
        let directories = Directories { home, config_home, config, data, state, cache };
        let store = Store::open(&directories.state).unwrap();
        let settings =
            Settings::load(&directories, &store, Default::default(), None).unwrap().into();
        let git = Git::new(&Programs::new(Default::default()), &directories.home);
        let (git_settings, box_writable, withheld) = Default::default();
        let kind = ViewKind::Filtered;
        let mut viewer = Viewer {
            kind,
            directories,
            settings,
            git,
            git_settings,
            box_writable,
            withheld,
            box_written: Default::default(),
        };
        let roots = WorkspaceRoots { root: root.clone(), ..WorkspaceRoots::default() };
        let view = viewer.look(Some(&roots), &[], true).unwrap();

        let (undo_copy, survey) = (Trap::default(), Trap::default());
        let (undo, trap) = (Arc::new(SlowUndo(undo_copy.clone().into())), survey.clone());
        let record = Box::new(move |_: &_, _: &_| {
            trap.pass();
            Ok(())
        });
        let (notices, guest) =
            (tokio::sync::mpsc::unbounded_channel().0, UnixStream::pair().unwrap().0);
        let shared = Shared::new(&view, viewer, notices, Some(undo), record, guest).unwrap();
        shared.start_workers().unwrap();
        let runner = Runner::new(shared.clone());
        let project = Self { root, shared, runner, undo_copy, survey, _scratch: scratch };
        assert_eq!(project.read("a"), Ok("a".into()));
        project
    }

    /// Returns once a FUSE thread would be free again.
    fn send<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Attempt) -> Outcome<T> + Send + 'static,
    ) -> Receiver<Result<T>> {
        let (reply, answer) = channel();
        self.runner.run(RequestId(0), move |result| _ = reply.send(result), work);
        answer
    }

    fn look_up(&self, path: &str) -> NodeId {
        ["0"]
            .into_iter()
            .chain(path.split_terminator('/'))
            .fold(TOP, |parent, name| answer(self.send_look_up(parent, name)).unwrap().id)
    }

    fn send_look_up(&self, parent: NodeId, name: &str) -> Receiver<Result<lookup::EntryReply>> {
        let name = name.to_owned();
        self.send(move |it| it.query(|state| lookup::look_up(state, parent, name.as_ref())))
    }

    fn open(&self, id: NodeId) -> Receiver<Result<open::Opened>> {
        self.send(move |it| it.query(|state| open::open_to_read(state, id, OFlags::RDONLY, 1)))
    }

    fn read_opened(&self, opened: Receiver<Result<open::Opened>>) -> Result<String> {
        let handle = answer(opened)?.handle;
        let bytes = answer(self.send(io::read(handle, 0, 100)))?;
        answer(self.send(move |it| open::flush(it, handle, 0)))?;
        Ok(String::from_utf8(bytes).unwrap())
    }

    fn read(&self, path: &str) -> Result<String> {
        self.read_opened(self.open(self.look_up(path)))
    }

    fn remove(&self, parent: NodeId, name: &'static str) -> Receiver<Result<()>> {
        self.send(move |it| {
            it.mutate(|it| names::remove(it, parent, name.as_ref(), AtFlags::empty()))
        })
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        self.shared.end();
    }
}

fn answer<T>(request: Receiver<T>) -> T {
    request.recv_timeout(GIVE_UP).unwrap()
}

#[test]
fn reads_go_on_during_an_undo_copy_and_mutations_queue_behind_it() {
    let project = Project::new(|_| {});
    let (root, until_stuck) = (project.look_up(""), project.undo_copy.arm());
    std::thread::scope(|threads| {
        let first = threads.spawn(|| project.remove(root, "a"));
        let stuck = until_stuck();
        let second = project.remove(root, "b");
        // Undo is told of this change, and has its lock taken.
        fs::write(project.root.join("b"), "host").unwrap();
        assert_eq!(project.read("b"), Ok("host".into()));
        assert_eq!(project.read("a"), Ok("a".into()));
        assert!(!first.is_finished() && second.try_recv().is_err());
        drop(stuck);
        assert_eq!([answer(first.join().unwrap()), answer(second)], [Ok(()); 2]);
    });
    assert!(!project.root.join("a").exists() && !project.root.join("b").exists());
}

#[test]
fn a_mutation_is_checked_again_if_the_host_outdates_it_during_an_undo_copy() {
    let hide_by_rule: fn(&Path) = |root| fs::write(root.join(".coopignore"), "a\n").unwrap();
    let put_secret_there: fn(&Path) = |root| fs::rename(root.join(".env"), root.join("a")).unwrap();
    for change in [hide_by_rule, put_secret_there] {
        let project = Project::new(|root| fs::write(root.join(".env"), "KEY=made-up").unwrap());
        let (root, until_stuck) = (project.look_up(""), project.undo_copy.arm());
        std::thread::scope(|threads| {
            let removal = threads.spawn(|| project.remove(root, "a"));
            let stuck = until_stuck();
            change(&project.root);
            // Another thread reads the events, so the mutation never sees them.
            project.runner.now(|_| {}).unwrap();
            drop(stuck);
            assert_eq!(answer(removal.join().unwrap()), Err(Errno::ROFS));
        });
        assert!(project.root.join("a").exists());
    }
}

#[test]
fn reads_go_on_during_a_write_and_only_the_hosts_events_are_replayed() {
    let project = Project::new(|_| {});
    let (id, trap) = (project.look_up("a"), Trap::default());
    let (path, until_stuck) = (project.root.join("a"), trap.arm());
    let slow_write = move |attempt: &mut Attempt| {
        attempt.mutate(|mutation| {
            let (entry, file) = mutation.reach(id, OFlags::PATH)?;
            let write = || Ok(fs::write(&path, "box").map(|()| trap.pass())?);
            let target = (id, entry.stat.identity, file);
            mutation.change_file(target, |it| Action::Write(it), |_| Ok(()), write)
        })
    };
    std::thread::scope(|threads| {
        let write = threads.spawn(|| project.send(slow_write));
        let stuck = until_stuck();
        fs::write(project.root.join("b"), "host").unwrap();
        assert_eq!(project.read("b"), Ok("host".into()));
        drop(stuck);
        assert_eq!(answer(write.join().unwrap()), Ok(()));
    });
    let replayed = project.runner.now(|state| {
        Vec::from_iter(std::iter::from_fn(|| state.replay.take()).map(|(_, name)| name.1))
    });
    assert_eq!(replayed.unwrap(), ["b"]);
}

#[test]
fn only_the_requests_that_a_survey_could_affect_wait_for_it() {
    let project = Project::new(|_| {});
    // The box has not entered `dir`, so these raise no event.
    fs::hard_link(project.root.join("b"), project.root.join("dir/key.pem")).unwrap();
    std::os::unix::fs::symlink("c", project.root.join("dir/.env")).unwrap();
    let (a, b, until_stuck) = (project.look_up("a"), project.look_up("b"), project.survey.arm());
    let linked = project.open(b);
    let stuck = until_stuck();
    assert_eq!(project.read("a"), Ok("a".into()));

    // The stuck survey has missed this, so a later request needs another.
    fs::write(project.root.join(".coopignore"), "a\n").unwrap();
    let ignored = project.open(a);
    assert!(linked.try_recv().is_err() && ignored.try_recv().is_err());
    drop(stuck);
    for (opened, contents) in [(linked, "b"), (ignored, "a")] {
        assert_ne!(project.read_opened(opened), Ok(contents.into()));
    }
}

#[test]
fn reads_go_on_while_git_runs() {
    let project = Project::new(|root| {
        for arguments in [&["init", "-q"][..], &["config", "include.path", "../../included"]] {
            let mut git = Command::new("git");
            git.env_clear().envs(std::env::var_os("PATH").map(|it| ("PATH", it))).env("HOME", root);
            assert!(git.args(arguments).current_dir(root).status().unwrap().success());
        }
        fs::write(root.join("id_rsa"), "made-up").unwrap();
    });
    let (root, included) = (project.look_up(""), project.root.with_file_name("included"));
    rustix::fs::mknodat(rustix::fs::CWD, &included, FileType::Fifo, Mode::RWXU, 0).unwrap();
    // The size of a hidden file's stand-in depends on the index.
    let hidden = project.send_look_up(root, "id_rsa");
    // This returns once git has opened the FIFO, and git then waits until it is closed.
    let stuck = fs::File::create(&included).unwrap();
    assert_eq!(project.read("dir/c"), Ok("dir/c".into()));
    assert_eq!(answer(project.remove(root, "a")), Ok(()));
    assert!(hidden.try_recv().is_err());
    fs::remove_file(included).unwrap();
    drop(stuck);
    assert_eq!(answer(hidden).map(|reply| reply.stat.size), Ok(0));
}

#[test]
fn a_bare_repositorys_config_stays_readable_though_its_draft_was_seen() {
    let project = Project::new(|root| {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|it| ("PATH", it))).env("HOME", root);
        let made = git.args(["init", "-q", "--bare", "bare"]).current_dir(root).status();
        assert!(made.unwrap().success());
    });
    // These are the names under which git and the view save a config.
    for draft in ["bare/config.lock", "bare/config.boxgate.lock"] {
        let config = "[core]\nbare = true\n[http]\nextraheader = made-up-token\n";
        fs::write(project.root.join(draft), config).unwrap();
        assert!(!project.read(draft).unwrap_or_default().contains("made-up-token"));
        fs::rename(project.root.join(draft), project.root.join("bare/config")).unwrap();
        let (id, size) = (project.look_up("bare/config"), 1 << 10);
        let handle = answer(project.open(id)).unwrap().handle;
        let shown = String::from_utf8(answer(project.send(io::read(handle, 0, size))).unwrap());
        let shown = shown.unwrap();
        assert!(shown.contains("bare") && !shown.contains("made-up-token"), "{draft}: {shown:?}");
    }
}
