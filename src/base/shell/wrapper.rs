//! Extracts the script from the `bash -c` or the quotes in which agents report it.

use std::borrow::Cow;

use super::MAX_COMMAND_BYTES;
use super::word::Word;

/// A `bash` anywhere else may be a file that the box wrote.
const SYSTEM_FOLDERS: &[&str] = &["/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"];

/// The script in `bash -lc SCRIPT` or in one quoted word, else the text itself.
///
/// To a shell, one quoted word is the name of a program. So whoever runs a command after this
/// must run the result, not `text`.
pub fn unwrap_script(text: &str) -> Cow<'_, str> {
    let words = (text.len() <= MAX_COMMAND_BYTES).then(|| Word::read_all(text)).flatten();
    let words = words.filter(|words| words.iter().all(Word::is_literal)).unwrap_or_default();
    match words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>()[..] {
        [script] if script.contains(|c| " \t\n;&|<>$`".contains(c)) => script.to_owned().into(),
        [shell, "-c" | "-lc" | "-cl", script] | [shell, "-l" | "--login", "-c", script]
            if is_system_shell(shell) && !script.starts_with(['-', '+']) =>
        {
            script.to_owned().into()
        }
        _ => text.into(),
    }
}

fn is_system_shell(command: &str) -> bool {
    let (folder, name) = command.rsplit_once('/').unwrap_or(("/bin", command));
    SYSTEM_FOLDERS.contains(&folder) && matches!(name, "bash" | "sh" | "zsh")
}
