//! What is known about particular programs: which run their arguments, and how wide a grant to offer.
//!
//! Lists are names separated by spaces.

use super::file_changes::FILE_CHANGERS;
use super::word::Word;

const SHELLS: &str = "sh bash dash zsh ksh ash fish csh tcsh nu pwsh";
const INTERPRETERS: &str = "python pypy ipython node nodejs deno tsx ts-node ruby irb perl php lua \
    luajit rscript julia tclsh expect osascript sqlite psql mysql gdb lldb ed ex vi vim nvim emacs";
const TEXT_LANGUAGES: &str = "awk gawk mawk nawk sed gsed";
/// Programs whose arguments are another command.
const WRAPPERS: &str = "env xargs find sudo doas su runuser pkexec timeout gtimeout time nice ionice \
    nohup setsid stdbuf chrt taskset prlimit setpriv flock chroot unshare nsenter bwrap busybox watch \
    parallel script strace ltrace perf valgrind hyperfine entr watchexec xvfb-run caffeinate arch xcrun \
    ssh tmux screen npx pnpx bunx uvx pipx corepack cross-env dotenv direnv mise asdf nix nix-shell \
    eval exec command builtin trap noglob nocorrect repeat";
/// Builtins that change the shell for later stages, or evaluate array indexes, which can hold
/// commands.
const BUILTINS: &str = "source . export declare typeset local readonly unset set shopt alias hash \
    enable let read mapfile readarray getopts wait fc bind compgen complete jobs";

/// Programs that no argument can make run anything, so it does not matter what a glob expands to.
const INERT: &str = "ls cat head tail wc grep egrep fgrep echo pwd cd true false which type file stat \
    du df diff cmp comm cut tr nl tac rev paste column fold od hexdump strings basename dirname \
    realpath readlink date sleep seq uname whoami id ps jq mkdir touch md5sum sha1sum sha256sum shasum";
/// Programs for which "always" covers any arguments, except those in `HAZARDS`.
const TOOLS: &str = "rg fd sort uniq tree printf test [ pytest jest vitest tsc eslint prettier mypy rustfmt \
    mocha ava tap tape c8 nyc black isort flake8 pylint pyright unittest rspec rubocop phpunit curl wget";
/// Programs for which "always" covers only the exact command: they destroy something that undo does
/// not keep, or are known to run their arguments.
const EXACT_ONLY: &str = "dd shred kill pkill killall r groovy scala kotlin swift elixir iex erl \
    clojure guile racket ghci mongosh redis-cli duckdb zx concurrently nodemon npm-run-all chronic \
    retry unbuffer gosu dotenvx op doppler sg fakeroot proot firejail rlwrap pixi micromamba";

/// Programs whose first word is a target or a subcommand, some of which deploy or destroy.
const NEEDS_TARGET: &str = "make gmake just rake task aws gcloud az terraform tofu pulumi helm vercel \
    netlify wrangler fly flyctl heroku";

/// Programs that share a set of subcommands.
struct Family {
    programs: &'static str,
    /// Subcommands for which "always" covers only the exact command.
    exact: &'static str,
    /// Subcommands for which "always" also fixes the next word, as in `npm run build *`.
    named: &'static str,
    /// Subcommands that run their arguments, or store a command for later.
    launchers: &'static str,
}

const FAMILIES: &[Family] = &[
    Family {
        programs: "git",
        exact: "push send-pack filter-repo gc prune clean",
        named: "remote worktree",
        launchers: "config submodule bisect filter-branch difftool mergetool for-each-repo hook \
            merge-index send-email instaweb daemon credential remote-ext",
    },
    Family {
        programs: "cargo",
        exact: "publish yank login owner",
        named: "",
        launchers: "watch rustc rustdoc",
    },
    Family {
        programs: "npm pnpm yarn bun",
        exact: "publish unpublish deprecate login adduser token owner workspace workspaces recursive",
        named: "run run-script",
        launchers: "exec exe x dlx create init explore node config set",
    },
    Family { programs: "go", exact: "", named: "mod", launchers: "run tool env" },
    Family { programs: "pip", exact: "", named: "", launchers: "config" },
    Family { programs: "ruff", exact: "", named: "", launchers: "" },
    Family {
        programs: "uv poetry pipenv pdm hatch conda bundle rustup",
        exact: "publish",
        named: "",
        launchers: "run exec tool shell",
    },
    Family {
        programs: "gh",
        exact: "api repo release secret auth workflow gist",
        named: "pr issue run",
        launchers: "alias extension config",
    },
    Family {
        programs: "docker podman kubectl",
        exact: "push rm rmi delete apply system volume",
        named: "",
        launchers: "run exec create compose container debug",
    },
];

/// Programs, subcommands (none means all), and the options that run or overwrite something.
const HAZARDS: &[(&str, &str, &str)] = &[
    ("git", "", "--exec --upload-pack --receive-pack --output --ext-diff --template"),
    ("git", "rebase", "-x"),
    ("git", "reset", "--hard"),
    ("git", "rebase merge pull cherry-pick revert", "-s --strategy"),
    ("git", "grep", "-O --open-files-in-pager"),
    ("git", "clone", "-c -u --config"),
    ("git", "ls-remote", "-u"),
    ("cargo", "", "--config -Z -C --codegen"),
    (
        "npm pnpm yarn bun",
        "",
        "--script-shell --node-options --userconfig --globalconfig --config --git --shell-mode --eval --preload",
    ),
    ("go", "", "-exec -toolexec -vettool -ldflags -gccgoflags -compiler"),
    ("pip", "", "--python"),
    ("make gmake", "", "-E -f --eval --file --makefile"),
    ("just", "", "-c --command --shell --shell-arg --set --chooser"),
    ("rg", "", "--pre --hostname-bin"),
    ("fd fdfind", "", "-x -X --exec --exec-batch"),
    ("sort", "", "-o --output --compress-program"),
    ("tree", "", "-o"),
    ("split", "", "--filter"),
    (
        "tar",
        "",
        "-I -F --use-compress-program --to-command --checkpoint-action --info-script --new-volume-script --rsh-command",
    ),
    ("rsync", "", "-e --rsh --rsync-path"),
    ("zip", "", "-T --unzip-command"),
    ("printf test [", "", "-v"),
    ("pytest", "", "-p --pdb --pdbcls --basetemp"),
    ("mypy", "", "--python-executable"),
];

/// Variables that only tune output, whatever their value.
const HARMLESS_VARIABLES: &str = "CI DEBUG NO_COLOR FORCE_COLOR CLICOLOR CLICOLOR_FORCE COLUMNS LINES \
    TZ LANG LC_ALL RUST_LOG RUST_BACKTRACE RUST_TEST_THREADS CARGO_TERM_COLOR NODE_ENV \
    PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE CGO_ENABLED GOOS GOARCH";

pub fn has(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == name)
}

pub fn file_name(command: &str) -> &str {
    command.rsplit('/').next().unwrap_or(command)
}

/// Matches under any path, in any case (macOS ignores it) and with a version, as in `python3.12`.
pub fn is_one_of(list: &str, command: &str) -> bool {
    let name = file_name(command).to_ascii_lowercase();
    let name = name.split('@').next().unwrap_or_default();
    has(list, name) || has(list, name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

pub fn is_harmless_assignment(assignment: &str) -> bool {
    assignment.split_once('=').is_some_and(|(name, _)| has(HARMLESS_VARIABLES, name))
        || has("PAGER=cat PAGER= GIT_PAGER=cat GIT_PAGER=", assignment)
}

pub fn is_builtin(argv: &[Word]) -> bool {
    argv.first().is_some_and(|name| has(BUILTINS, &name.text))
}

pub fn is_shell(command: &str) -> bool {
    is_one_of(SHELLS, command)
}

/// Whether the command runs code or other commands that its arguments choose.
pub fn is_launcher(argv: &[Word]) -> bool {
    let lists = [INTERPRETERS, TEXT_LANGUAGES, BUILTINS];
    holds_command(argv)
        || argv.first().is_some_and(|name| lists.iter().any(|list| is_one_of(list, &name.text)))
}

/// Whether some of the command's arguments may be a command line.
pub fn holds_command(argv: &[Word]) -> bool {
    let Some(name) = argv.first() else { return false };
    is_shell(&name.text)
        || is_one_of(WRAPPERS, &name.text)
        || subcommand(argv).is_some_and(|(family, at)| has(family.launchers, &argv[at].text))
}

/// Whether this is an interpreter that was given no script, and so runs what is piped into it.
pub fn runs_its_input(words: &[String]) -> bool {
    let is_interpreter = |word: &String| {
        is_shell(word) || is_one_of(INTERPRETERS, word) || word == "source" || word == "."
    };
    let start = match words.first() {
        Some(name) if is_one_of(WRAPPERS, name) => {
            words.iter().position(|word| word != "." && is_interpreter(word))
        }
        name => name.filter(|name| is_interpreter(name)).map(|_| 0),
    };
    start.is_some_and(|start| {
        let arguments = &words[start + 1..];
        arguments.iter().all(|word| word.starts_with('-'))
            || arguments.iter().any(|word| has("- -s /dev/stdin /dev/fd/0", word))
    })
}

/// The program's family and the position of its subcommand. Only options that are known to leave
/// the subcommand's meaning alone are skipped.
fn subcommand(argv: &[Word]) -> Option<(&'static Family, usize)> {
    let name = &argv.first()?.text;
    let family = FAMILIES.iter().find(|family| is_one_of(family.programs, name))?;
    let mut at = 1;
    loop {
        at += match (family.programs, argv.get(at)?.text.as_str()) {
            ("git", "--no-pager") | ("cargo", "+stable" | "+beta" | "+nightly") => 1,
            ("git", "-C") if argv.get(at + 1)?.is_literal() => 2,
            _ => return Some((family, at)),
        };
    }
}

/// The position of the last argument that could make a harmless tool run something.
pub fn last_hazard(argv: &[Word]) -> Option<usize> {
    let name = &argv.first()?.text;
    if is_one_of(INERT, name) {
        return None;
    }
    let subcommand_at = subcommand(argv).map(|(_, at)| at);
    let subcommand = subcommand_at.map_or("", |at| &argv[at].text);
    // An unknown option before the subcommand (`git -c`) also hides which subcommand it is.
    let hidden_at =
        subcommand_at.filter(|&at| subcommand.starts_with(['-', '+']) || !argv[at].is_literal());
    let options: Vec<&str> = HAZARDS
        .iter()
        .filter(|(programs, _, _)| is_one_of(programs, name))
        .filter(|(_, under, _)| under.is_empty() || hidden_at.is_some() || has(under, subcommand))
        .flat_map(|(_, _, options)| options.split(' '))
        .collect();
    let takes_variables = is_one_of("make gmake just", name);
    // The second file that `uniq` is given is overwritten.
    let takes_output = is_one_of("uniq", name);
    (1..argv.len()).rev().find(|&at| {
        let word = &argv[at];
        hidden_at == Some(at)
            || !options.is_empty() && word.may_expand_to_option()
            || options.iter().any(|option| gives_option(&word.text, option))
            || takes_variables && (word.text.contains('=') || word.has_unknown_expansion())
            || takes_output && !word.text.starts_with('-')
            || word.text.starts_with("ext::")
    })
}

/// Whether `argument` gives `option`, allowing for clusters (`-ix`), attached values and
/// abbreviations (`--exe`).
pub fn gives_option(argument: &str, option: &str) -> bool {
    let name = argument.split(['=', '.']).next().unwrap_or(argument);
    match (option.strip_prefix("--"), &option[1..]) {
        (Some(long), _) => name
            .strip_prefix("--")
            .is_some_and(|name| !name.is_empty() && long.starts_with(&name.replace('_', "-"))),
        (None, letter) if letter.len() == 1 => {
            name.starts_with('-') && !name.starts_with("--") && name.contains(letter)
        }
        (None, word) => name.starts_with('-') && name.trim_start_matches('-') == word,
    }
}

/// Whether an option such as `-c` or `--eval` is given something that reads like code.
pub fn has_inline_script(argv: &[Word]) -> bool {
    let is_code = |word: &Word| word.has_expansion() || word.text.contains([' ', '\n', '(', ';']);
    let takes_code = |text: &str| has("-c -e --eval --exec --command --call runner eval", text);
    argv.windows(2).any(|pair| takes_code(&pair[0].text) && is_code(&pair[1]))
        || argv.iter().any(|it| it.text.split_once('=').is_some_and(|(name, _)| takes_code(name)))
}

/// Whether boxgate knows which of the program's options run something.
pub fn is_known(command: &str) -> bool {
    let listed = FAMILIES.iter().map(|it| it.programs).chain(HAZARDS.iter().map(|it| it.0));
    listed.chain([INERT, TOOLS]).any(|list| is_one_of(list, command))
}

/// How many leading words "always" keeps; `None` where only the exact command is offered.
pub fn offered_width(argv: &[Word]) -> Option<usize> {
    let name = &argv.first()?.text;
    if is_one_of(INERT, name) || is_one_of(TOOLS, name) {
        return Some(1);
    }
    let is_subcommand = |word: &Word| {
        word.text.starts_with(|first: char| first.is_ascii_lowercase())
            && word.text.chars().all(|c| c.is_ascii_alphanumeric() || "-_:".contains(c))
    };
    if let Some((family, at)) = subcommand(argv) {
        // Yarn and pnpm run any installed program that is named in place of a subcommand.
        let runs_code = family.programs.contains("yarn")
            && (holds_command(&argv[at..]) || is_one_of(INTERPRETERS, &argv[at].text));
        return match has(family.named, &argv[at].text) {
            true => (!argv.get(at + 1)?.text.starts_with('-')).then_some(at + 2),
            false => (!runs_code && !has(family.exact, &argv[at].text)).then_some(at + 1),
        };
    }
    let has_family = FAMILIES.iter().any(|family| is_one_of(family.programs, name));
    match argv.get(1) {
        _ if has_family || is_one_of(EXACT_ONLY, name) || is_one_of(FILE_CHANGERS, name) => None,
        Some(word) if is_subcommand(word) && !name.contains(['/', '.']) => Some(2),
        // With no target first, `make *` would cover every target.
        _ if is_one_of(NEEDS_TARGET, name) => None,
        _ => Some(1),
    }
}
