//! A shell in one box that lasts, so that a test can change things on the host meanwhile.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use super::{World, eventually};

const END: &str = "\u{1e}";

pub struct Shell {
    pub process: Child,
    output: BufReader<ChildStdout>,
}

impl Shell {
    pub fn in_box(world: &World) -> Self {
        let mut command = world.command(World::binary());
        let mut shell = Self::of(command.args(["run", "--", "bash"]));
        shell.ok("true");
        shell
    }

    pub fn of(bash: &mut std::process::Command) -> Self {
        let piped = bash.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = piped.spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()), process }
    }

    /// Whether it succeeded, and its stdout and stderr.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> (bool, String) {
        let input = self.process.stdin.as_mut().unwrap();
        writeln!(input, "{{ {line}\n}} 2>&1 </dev/null; echo \"{END}$?\"").unwrap();
        let mut output = Vec::new();
        self.output.read_until(END.as_bytes()[0], &mut output).unwrap();
        let mut status = String::new();
        self.output.read_line(&mut status).unwrap();
        assert!(
            output.pop().is_some() && !status.is_empty(),
            "the box ended: {}",
            self.last_words()
        );
        (status == "0\n", String::from_utf8_lossy(&output).into_owned())
    }

    #[track_caller]
    pub fn ok(&mut self, line: &str) -> String {
        let (is_ok, output) = self.run(line);
        assert!(is_ok, "`{line}` failed: {output}");
        output
    }

    #[track_caller]
    pub fn fails(&mut self, line: &str) -> String {
        let (is_ok, output) = self.run(line);
        assert!(!is_ok, "`{line}` succeeded: {output}");
        output
    }

    #[track_caller]
    pub fn eventually_prints(&mut self, line: &str, expected: &str) {
        eventually(&format!("`{line}` prints {expected:?}"), || {
            (self.run(line).1 == expected).then_some(())
        });
    }

    /// Closes its input, and waits until it has exited.
    pub fn finish(&mut self) -> std::process::ExitStatus {
        self.process.wait().unwrap()
    }

    /// Waits for boxgate to exit, and returns its stderr.
    pub fn last_words(&mut self) -> String {
        let mut said = String::new();
        self.process.stderr.as_mut().unwrap().read_to_string(&mut said).unwrap();
        said
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
