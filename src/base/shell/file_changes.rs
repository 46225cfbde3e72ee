//! Which stages do nothing but change the files that they name, as an agent's edit does.

use super::programs::{self, has};
use super::runners::system_program;
use super::word::Word;
use super::{Stage, text_tools};

pub const FILE_CHANGERS: &str = "mkdir rmdir touch cp mv rm ln chmod tee truncate";
const GIT_FILE_CHANGERS: &str = "add mv rm restore";

impl Stage {
    /// The paths that the stage names, if it only changes files. A glob or a variable is left as it
    /// was written, and stands for paths below the same folder.
    pub fn changed_paths(&self) -> Option<Vec<&str>> {
        let (program, arguments) = self.argv.split_first()?;
        self.has_harmless_assignments().then_some(())?;
        let operands: Vec<&Word> = match (system_program(program)?, arguments) {
            ("sed", _) => text_tools::sed(arguments).filter(|sed| sed.is_in_place)?.files,
            ("git", [subcommand, rest @ ..]) if has(GIT_FILE_CHANGERS, &subcommand.text) => {
                // These options start an editor or a dialogue.
                let is_interactive = |word: &Word| {
                    let options = "-e -i -p --edit --interactive --patch --help".split(' ');
                    word.may_expand_to_option()
                        || options.into_iter().any(|it| programs::gives_option(&word.text, it))
                };
                (!rest.iter().any(is_interactive)).then_some(rest)?.iter().collect()
            }
            (name, _) if has(FILE_CHANGERS, name) => arguments.iter().collect(),
            _ => return None,
        };
        let is_placed = |word: &&Word| {
            let hides_path = word.text.starts_with('-') && word.text.contains(['/', '.']);
            let may_climb = !word.is_literal() && word.text.contains("..");
            !hides_path && !may_climb && !word.has_tilde() && !word.has_unknown_expansion()
        };
        operands.iter().all(is_placed).then_some(())?;
        let paths = operands.into_iter().map(|word| word.text.as_str());
        Some(paths.filter(|path| !path.starts_with('-')).collect())
    }
}
