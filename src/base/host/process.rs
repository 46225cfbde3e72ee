//! Starts a program that the user's settings name, where no box can have a hand in what it runs.

use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};

use super::{Programs, Trail};
use crate::base::error::{Context, Error, Result};

/// Ends the program's process group when dropped: a launcher such as `npx` has children.
pub struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        _ = self.0.map(|group| rustix::process::kill_process_group(group, Signal::KILL));
    }
}

/// Its stdin and stdout are pipes, and `prepare` sets the rest. It starts at home: in the project,
/// `npx` or `python -m` would load what the box wrote.
pub fn spawn(
    (program, args): (&String, &[String]),
    variables: &[(String, String)],
    (programs, home): (&Programs, &Path),
    prepare: impl FnOnce(&mut Command),
) -> Result<(Child, Group)> {
    let values = variables.iter().map(|(_, value)| value);
    let mut texts = [program].into_iter().chain(args).chain(values);
    if texts.any(|text| names_written_path(text, programs, home)) {
        return Err(Error::new("its command names a path that a box can write")
            .fix("keep its files outside your projects"));
    }
    let found = match program.contains('/') {
        true => Some(home.join(program.trim_start_matches("~/")))
            .filter(|path| programs.is_trusted(path)),
        false => programs.find(program),
    };
    let missing = || Error::new(format!("cannot find {program} on the host"));
    let path = programs.path.iter().filter(|folder| programs.is_trusted(folder));

    let mut command = Command::new(found.ok_or_else(missing)?);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).kill_on_drop(true);
    prepare(&mut command);
    command.args(args).current_dir(home).env("PWD", home);
    command.env("PATH", std::env::join_paths(path).unwrap_or_default()).envs(variables.to_vec());
    super::kernel::end_with_us(&mut command);
    let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    Ok((child, group))
}

/// Any path could be code, whether it stands alone, in a list, after `=` or in a shell line.
pub fn names_written_path(text: &str, programs: &Programs, home: &Path) -> bool {
    let parts = text.split(['=', ':', ',']);
    let words = text.split(['=', ':', ',', ' ', ';', '\'', '"']);
    [text].into_iter().chain(parts).chain(words).any(|word| {
        let word = word.trim_start_matches("~/").trim_start_matches("$HOME/");
        Trail::of(&home.join(word)).is_none_or(|trail| programs.box_writable.touches(&trail))
    })
}
