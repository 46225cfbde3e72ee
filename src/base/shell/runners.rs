//! Finds the tool behind a wrapper such as `timeout 60`, or a runner such as `npx`.
//!
//! A wrapper changes nothing about what runs, so grants leave it out. A runner chooses where the
//! tool comes from, so grants keep it.

use super::programs::{self, has, is_one_of};
use super::word::{Word, is_name};

const RUNNERS: &[&str] = &[
    "npx",
    "pnpx",
    "bunx",
    "uvx",
    "bun x",
    "npm exec --",
    "pnpm exec",
    "pnpm dlx",
    "yarn dlx",
    "pipx run",
    "uv run",
    "poetry run",
    "pipenv run",
    "pdm run",
    "hatch run",
    "bundle exec",
    "coverage run",
];
const RUNNER_FLAGS: &str = "-- -y --yes -q --quiet --no-install --offline --frozen --locked \
    --no-sync --no-project --all-extras --dev --isolated -m";
const RUNNER_OPTIONS: &str = "--with --extra --group";

/// Interpreters whose first operand is a script's file.
const SCRIPT_RUNNERS: &str = "sh bash dash zsh python pypy node nodejs tsx ts-node ruby perl php \
    lua rscript julia";
/// For each interpreter, the flags that leave its script the only code that it runs.
const SCRIPT_FLAGS: &[(&str, &str)] = &[
    ("python pypy", "-u -B -O"),
    ("sh bash dash zsh", "-e -x -n -eu -ex"),
    ("node nodejs", "--no-warnings --enable-source-maps --experimental-strip-types"),
];
/// `node --test` has no script after which Node's own options would end.
const NODE_LOADERS: &str =
    "-e -p -r --eval --print --require --import --loader --experimental-loader";
/// Python modules whose arguments are code, or name other code to run.
const PYTHON_LAUNCHERS: &str = "timeit pdb cProfile profile trace runpy code asyncio idlelib";

/// Where a command's tool is named.
#[derive(Clone, Copy)]
pub enum Tool {
    Program(usize),
    Script(usize),
}

pub fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-./@".contains(c))
}

/// The program's name, unless its path could lead to a file that the box wrote.
pub fn system_program(word: &Word) -> Option<&str> {
    let text = word.text.as_str();
    let name = ["/usr/bin/", "/bin/"].iter().find_map(|it| text.strip_prefix(it)).unwrap_or(text);
    (word.is_literal() && !name.contains('/')).then_some(name)
}

/// The variables that `env` sets, and the command without its wrappers.
pub fn unwrapped(mut argv: &[Word]) -> (Vec<&str>, &[Word]) {
    let mut variables = Vec::new();
    while let Some(length) = wrapper_length(argv) {
        let (wrapper, rest) = argv.split_at(length);
        if system_program(&wrapper[0]) == Some("env") {
            variables.extend(wrapper[1..].iter().map(|word| word.text.as_str()));
        }
        argv = rest;
    }
    (variables, argv)
}

fn wrapper_length(argv: &[Word]) -> Option<usize> {
    let text = |at: usize| argv.get(at).filter(|word| word.is_literal()).map(|it| it.text.as_str());
    let after = |flags, options| skip_options(argv, 1, flags, options);
    let is_assignment = |text: &str| text.split_once('=').is_some_and(|(name, _)| is_name(name));
    let length = match system_program(argv.first()?)? {
        "time" => after("-p", ""),
        "nice" => after("", "-n"),
        "stdbuf" => after("-oL -eL -o0 -e0", ""),
        "timeout" => {
            let at = after("--foreground --preserve-status", "-k -s");
            text(at)?.starts_with(|first: char| first.is_ascii_digit()).then_some(at + 1)?
        }
        "env" => (1..).find(|&at| !text(at).is_some_and(is_assignment))?,
        _ => return None,
    };
    text(length).is_some_and(names_tool).then_some(length)
}

fn names_tool(text: &str) -> bool {
    is_plain(text) && !text.starts_with('-')
}

/// The position after the `flags`, and the `options` with their values, that start at `at`.
fn skip_options(argv: &[Word], mut at: usize, flags: &str, options: &str) -> usize {
    let text = |at: usize| argv.get(at).filter(|word| word.is_literal()).map(|it| it.text.as_str());
    loop {
        at += match text(at) {
            Some(flag) if has(flags, flag) => 1,
            Some(option) if has(options, option) && text(at + 1).is_some() => 2,
            _ => return at,
        };
    }
}

/// `None` if a runner is given something other than a tool's name.
pub fn tool(argv: &[Word]) -> Option<Tool> {
    let text = |at: usize| argv.get(at).filter(|word| word.is_literal()).map(|it| it.text.as_str());
    let mut start = 0;
    loop {
        let name = text(start)?;
        let starts_with = |runner: &&&str| {
            runner.split(' ').zip(start..).all(|(word, at)| text(at) == Some(word))
        };
        let script_at = |at| {
            let is_file = |path: &&str| {
                names_tool(path)
                    && path.contains(['.', '/'])
                    && !path.split('/').any(|part| has("dev proc", part))
            };
            text(at).filter(is_file).map(|_| Tool::Script(at))
        };
        start = if let Some(runner) = RUNNERS.iter().find(starts_with) {
            skip_options(argv, start + runner.split(' ').count(), RUNNER_FLAGS, RUNNER_OPTIONS)
        } else if name == "go" && text(start + 1) == Some("run") {
            return script_at(start + 2);
        } else if is_one_of(SCRIPT_RUNNERS, name) {
            let flags = SCRIPT_FLAGS.iter().find(|(programs, _)| is_one_of(programs, name));
            let at = skip_options(argv, start + 1, flags.map_or("", |it| it.1), "");
            match text(at)? {
                "-m" if is_one_of("python pypy", name) => at + 1,
                "--test" if is_one_of("node nodejs", name) => {
                    let loads_code = |word: &Word| {
                        let gives = |option| programs::gives_option(&word.text, option);
                        word.may_expand_to_option() || NODE_LOADERS.split(' ').any(gives)
                    };
                    return (!argv[at..].iter().any(loads_code)).then_some(Tool::Script(at));
                }
                _ => return script_at(at),
            }
        } else {
            return Some(Tool::Program(start));
        };
        let package = text(start).filter(|name| names_tool(name))?.split('.').next()?;
        if has(PYTHON_LAUNCHERS, package) {
            return None;
        }
    }
}
