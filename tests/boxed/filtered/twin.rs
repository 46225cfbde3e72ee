//! Runs a copy of the present test in a box, for system calls that no shell makes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::support::*;

/// Tells the twin's messages from what the test harness prints.
const MARK: char = '\u{1e}';

pub fn is_this() -> bool {
    std::env::var_os("BOXGATE").is_some()
}

pub fn install(world: &mut World) {
    let program = std::env::current_exe().unwrap();
    world.host(&format!("mkdir ~/bin; ln {0} ~/bin/twin || cp {0} ~/bin/twin", program.display()));
    world.put_on_path(&world.home.join("bin"));
}

/// The harness names a test's thread after the test.
pub fn command_line() -> String {
    let test = std::thread::current().name().unwrap().to_owned();
    format!("twin --include-ignored --nocapture --exact {test}")
}

/// In the twin: answers each order of the test outside, until that ends.
pub fn serve<O: DeserializeOwned, A: Serialize>(mut answer: impl FnMut(O) -> A) {
    for line in std::io::stdin().lines() {
        let answer = answer(serde_json::from_str(&line.unwrap()).unwrap());
        println!("{MARK}{}", serde_json::json!(answer));
    }
}

pub struct Twin {
    pub process: Child,
    output: BufReader<ChildStdout>,
    stderr: tempfile::NamedTempFile,
}

impl Twin {
    pub fn in_box(world: &World) -> Self {
        let (mut command, stderr) =
            (world.command(World::binary()), tempfile::NamedTempFile::new().unwrap());
        command.args(["run", "--"]).args(command_line().split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.reopen().unwrap());
        let mut process = command.spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()), process, stderr }
    }

    pub fn order(&mut self, order: impl Serialize) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{}", serde_json::json!(order)).unwrap();
    }

    #[track_caller]
    pub fn answer<A: DeserializeOwned>(&mut self) -> A {
        let mut lines = (&mut self.output).lines().map(Result::unwrap);
        let answer = lines.find_map(|line| Some(line.split_once(MARK)?.1.to_owned()));
        serde_json::from_str(&answer.unwrap_or_else(|| panic!("it ended: {}", self.stderr())))
            .unwrap()
    }

    #[track_caller]
    pub fn ask<A: DeserializeOwned>(&mut self, order: impl Serialize) -> A {
        self.order(order);
        self.answer()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.stderr.path()).unwrap()
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
