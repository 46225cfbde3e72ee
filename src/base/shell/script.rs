//! Finds the stages of a script: several lines, loops, conditions, subshells and substitutions.
//!
//! It does not follow the flow of control. Each stage is taken to run, in every directory that an
//! earlier `cd` could have led to.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use super::expansion::Yield;
use super::stages::{self, KEYWORDS};
use super::tokens::{MAX_DEPTH, Redirect, Separator, Token, Tokens};
use super::word::Word;
use super::{Input, Stage, directory, programs, read_only, runners};

/// Returns the stages, and the sorted offsets of their programs' names.
pub fn assemble(text: &str, tokens: Tokens) -> Option<(Vec<Stage>, Vec<usize>)> {
    let mut script = Script { text, directories: [None].into(), ..Script::default() };
    script.whole(tokens)?;
    script.names.sort_unstable();
    let is_anywhere = |stage: &Stage| stage.only_reads() && stage.writes.is_empty();
    let is_placed = !script.is_lost || script.stages.iter().all(is_anywhere);
    (is_placed && !script.stages.is_empty()).then_some((script.stages, script.names))
}

/// The same script with the same offsets, but with `;` for each line break that only ends a command.
pub fn with_semicolons(text: &str, tokens: &Tokens) -> String {
    let mut joined = text.to_owned();
    for pair in tokens.windows(2) {
        let [(last, before), (Token::Newline, span)] = pair else { continue };
        let ends_command = match last {
            Token::Word(word) => !word.bare().is_some_and(|word| KEYWORDS.contains(&word)),
            other => matches!(other, Token::Redirect(..)),
        };
        // A comment or a here-document needs its line break.
        if ends_command
            && text.get(before.end..span.end).is_some_and(|it| it.trim_matches(' ') == "\n")
        {
            joined.replace_range(span.clone(), ";");
        }
    }
    joined
}

#[derive(Default)]
struct Script<'a> {
    text: &'a str,
    /// The tokens that are still to be read, last first.
    ahead: Tokens,
    stages: Vec<Stage>,
    names: Vec<usize>,
    directories: BTreeSet<Option<PathBuf>>,
    /// Whether some `cd` could not be followed.
    is_lost: bool,
    /// The variables that are sure to hold a name, and what each yields without quotes.
    known: HashMap<String, Yield>,
    depth: usize,
    open_loops: usize,
}

impl Script<'_> {
    fn whole(&mut self, mut tokens: Tokens) -> Option<()> {
        tokens.reverse();
        let outer = std::mem::replace(&mut self.ahead, tokens);
        self.list()?;
        std::mem::replace(&mut self.ahead, outer).is_empty().then_some(())
    }

    fn peek(&self) -> Option<&Token> {
        self.ahead.last().map(|(token, _)| token)
    }

    fn keyword(&self) -> Option<&'static str> {
        let Token::Word(word) = self.peek()? else { return None };
        KEYWORDS.iter().copied().find(|keyword| word.bare() == Some(keyword))
    }

    fn take(&mut self, is_wanted: impl Fn(&Token) -> bool) -> bool {
        self.ahead.pop_if(|(token, _)| is_wanted(token)).is_some()
    }

    fn take_keyword(&mut self, keyword: &str) -> Option<()> {
        self.take(|token| matches!(token, Token::Word(word) if word.bare() == Some(keyword)))
            .then_some(())
    }

    fn skip_newlines(&mut self) {
        while self.take(|token| matches!(token, Token::Newline)) {}
    }

    /// Reads commands up to a closing keyword, a `)` or the end.
    fn list(&mut self) -> Option<()> {
        self.depth += 1;
        (self.depth <= MAX_DEPTH).then_some(())?;
        let mut before = Separator::Sequence;
        loop {
            self.skip_newlines();
            let closes = ["then", "elif", "else", "fi", "do", "done", "}"];
            if matches!(self.peek(), None | Some(Token::Close))
                || self.keyword().is_some_and(|keyword| closes.contains(&keyword))
            {
                self.depth -= 1;
                return matches!(before, Separator::Sequence | Separator::Background).then_some(());
            }
            self.command(before)?;
            before = match self.peek() {
                Some(Token::Separator(separator)) => *separator,
                None | Some(Token::Newline | Token::Close) => Separator::Sequence,
                Some(_) => return None,
            };
            self.take(|token| matches!(token, Token::Separator(_)));
        }
    }

    fn command(&mut self, before: Separator) -> Option<()> {
        _ = self.take_keyword("!");
        match self.keyword() {
            None if self.take(|token| matches!(token, Token::Open)) => {
                self.list()?;
                self.take(|token| matches!(token, Token::Close)).then_some(())?;
            }
            None | Some("time" | "[[") => return self.simple_command(before),
            Some("{") => self.between("{", "}")?,
            Some("if") => {
                self.between("if", "then")?;
                self.list()?;
                while self.keyword() == Some("elif") {
                    self.between("elif", "then")?;
                    self.list()?;
                }
                if self.take_keyword("else").is_some() {
                    self.list()?;
                }
                self.take_keyword("fi")?;
            }
            Some(keyword @ ("while" | "until")) => {
                self.open_loops += 1;
                self.take_keyword(keyword)?;
                self.list()?;
                self.between("do", "done")?;
                self.open_loops -= 1;
            }
            Some("for") => self.for_loop()?,
            Some(_) => return None,
        }
        // The redirections of a compound command make a stage without a program.
        let (stage, values) = self.stage()?;
        (stage.argv.is_empty() && values.is_empty()).then_some(())?;
        if !stage.writes.is_empty() {
            self.add(stage);
        }
        Some(())
    }

    fn between(&mut self, first: &str, last: &str) -> Option<()> {
        self.take_keyword(first)?;
        self.list()?;
        self.take_keyword(last)
    }

    fn for_loop(&mut self) -> Option<()> {
        self.take_keyword("for")?;
        let (Token::Word(name), _) = self.ahead.pop()? else { return None };
        let name = name.bare().filter(|name| self.may_set(name))?;
        self.take_keyword("in")?;
        let mut values = Vec::new();
        loop {
            match self.ahead.pop()?.0 {
                Token::Word(word) => values.push(word),
                Token::Substitution(tokens) => self.whole(tokens)?,
                Token::Newline | Token::Separator(Separator::Sequence) => break,
                _ => return None,
            }
        }
        if values.iter().all(|value| is_relative_name(&value.text) && !value.has_expansion()) {
            // A file that a glob finds may have blanks in its name.
            let is_whole = values.iter().all(|value| runners::is_plain(&value.text));
            self.know(name, if is_whole { Yield::Name } else { Yield::AnyWords });
        }
        self.skip_newlines();
        self.open_loops += 1;
        self.between("do", "done")?;
        self.open_loops -= 1;
        self.known.remove(name);
        Some(())
    }

    fn know(&mut self, name: &str, value: Yield) {
        // The shell sets `_` anew after each command.
        if name != "_" {
            self.known.insert(name.into(), value);
        }
    }

    fn may_set(&self, name: &str) -> bool {
        read_only::is_own_variable(name) && !self.known.contains_key(name)
    }

    /// Reads words and redirections. Also returns the leading assignments.
    fn stage(&mut self) -> Option<(Stage, Vec<Word>)> {
        let (mut stage, mut assignments) = (Stage::default(), Vec::new());
        let (mut source, mut documents) = (None::<std::ops::Range<usize>>, String::new());
        let ends = |token: &Token| {
            matches!(token, Token::Separator(_) | Token::Newline | Token::Open | Token::Close)
        };
        while let Some((token, span)) = self.ahead.pop_if(|(token, _)| !ends(token)) {
            match token {
                Token::Substitution(tokens) => {
                    self.whole(tokens)?;
                    continue;
                }
                Token::Word(word) if stage.argv.is_empty() && word.is_assignment() => {
                    stage.assignments.push(word.text.clone());
                    assignments.push(word);
                }
                Token::Word(mut word) => {
                    word.narrow(&self.known);
                    stage.is_expanded |= word.has_expansion();
                    if !stage.argv.is_empty() {
                        stage.push(word);
                    } else {
                        self.names.push(span.start);
                        match word.bare() {
                            Some("time" | "[[") => stage.push(word),
                            _ => stages::add_word(&mut stage, word).ok()?,
                        }
                    }
                }
                Token::Redirect(Redirect::Read | Redirect::HereString, from)
                    if !from.is_literal() =>
                {
                    stage.is_expanded = true;
                }
                Token::Redirect(redirect, target) => {
                    stages::add_redirect(&mut stage, redirect, target).ok()?;
                }
                Token::HereDocument { body, lines } => {
                    stage.inputs.push(Input::Text(body));
                    documents.extend(["\n", self.text[lines].trim_end_matches('\n')]);
                }
                _ => return None,
            }
            source = Some(source.map_or(span.start, |source| source.start)..span.end);
        }
        stage.source = format!("{}{documents}", &self.text[source.unwrap_or_default()]);
        Some((stage, assignments))
    }

    fn simple_command(&mut self, before: Separator) -> Option<()> {
        let (stage, assignments) = self.stage()?;
        let argv = runners::unwrapped(&stage.argv).1;
        let words: Vec<_> = argv.iter().map(|word| word.text.clone()).collect();
        let only_reads = stage.only_reads();
        let is_readable = match words.first().map(String::as_str) {
            None if assignments.is_empty() => !stage.source.is_empty(),
            None => stage.writes.is_empty() && self.assign(&stage, &assignments, before),
            Some(_) if !assignments.iter().all(Word::is_literal) && !only_reads => false,
            Some("[[" | "time") => only_reads,
            Some("read") => only_reads && words.iter().all(|name| !self.known.contains_key(name)),
            Some(_) if only_reads => true,
            // Such a builtin could set a variable that later stages are judged by.
            Some(_) if programs::is_builtin(argv) && !self.known.is_empty() => false,
            Some(name) => !KEYWORDS.contains(&name) && !directory::is_untrackable(&words),
        };
        // What an interpreter reads may come from a pipe anywhere around it.
        let runs_input = programs::runs_its_input(&stage.words) && stage.inputs.is_empty();
        let needs_width = stage.is_expanded || runs_input;
        let is_judged = only_reads || !needs_width || stage.is_widely_granted();
        (is_readable && is_judged).then_some(())?;
        self.add(stage.clone());
        if words.first().is_some_and(|name| name == "cd") {
            self.enter(&stage);
        }
        Some(())
    }

    /// Returns whether the script may set these variables.
    fn assign(&mut self, stage: &Stage, assignments: &[Word], before: Separator) -> bool {
        // Only an assignment that is sure to run, and in the shell itself, makes a value known.
        let is_sure = self.depth == 1
            && before == Separator::Sequence
            && self.is_in_foreground()
            && !stage.source.contains('<');
        assignments.iter().all(|word| {
            let (name, value) = word.text.split_once('=').unwrap_or_default();
            let may_set = self.may_set(name);
            if is_sure && word.is_literal() && is_relative_name(value) && runners::is_plain(value) {
                self.know(name, Yield::Name);
            }
            may_set
        })
    }

    fn is_in_foreground(&self) -> bool {
        matches!(self.peek(), Some(Token::Newline | Token::Separator(Separator::Sequence)))
    }

    fn add(&mut self, stage: Stage) {
        let count = if stage.only_reads() && stage.writes.is_empty() { 1 } else { usize::MAX };
        let directories = self.directories.iter().take(count).cloned();
        self.stages.extend(directories.map(|directory| Stage { directory, ..stage.clone() }));
    }

    fn enter(&mut self, cd: &Stage) {
        let entered = self.directories.iter().map(|from| directory::enter(from.as_deref(), cd));
        let mut directories = self.directories.clone();
        let is_followed = entered.into_iter().all(|to| {
            to.is_ok_and(|to| {
                directories.insert(Some(to));
                true
            })
        });
        let may_differ = |stage: &Stage| programs::is_builtin(&stage.argv) && !stage.only_reads();
        self.is_lost = self.is_lost
            || !is_followed
            || self.open_loops > 0
            || directories.len() > directory::MAX_DIRECTORIES
            || self.stages.iter().any(may_differ);
        if !self.is_lost {
            self.directories = directories;
        }
    }
}

/// Whether this is a path below the current directory, which no program takes for an option.
fn is_relative_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphanumeric() || first == '.' || first == '_')
        && !text.contains("..")
}
