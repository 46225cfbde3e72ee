//! Which stages only read. A program that is not listed here never does, and a listed one does only
//! if none of its arguments can make it write a file or run something.
//!
//! Lists are names separated by spaces.

use super::programs::{self, gives_option, has};
use super::runners::{self, system_program};
use super::word::{Word, is_name};
use super::{Stage, text_tools};

/// Programs that only read, whatever their arguments are.
const READERS: &str = "ls cat head tail wc grep egrep fgrep echo pwd cd true false : which whereis \
    type stat du df diff cmp comm cut tr nl tac rev paste join column fold fmt expand unexpand od \
    hexdump strings basename dirname realpath readlink sleep seq expr uname whoami id groups ps \
    pgrep nproc free uptime printenv jq cksum md5sum sha1sum sha256sum sha512sum shasum zcat";
/// Programs that only read unless they get one of these options.
const READERS_UNLESS: &[(&str, &str)] = &[
    ("rg", "--pre --hostname-bin"),
    ("fd fdfind", "-x -X --exec --exec-batch"),
    ("sort", "-o -T --output --compress-program --temporary-directory"),
    ("tree", "-o -R"),
    ("file", "-C --compile"),
    ("base64", "-o --output"),
];
/// Programs that can be asked for their version. Yarn and pnpm are left out, because a project
/// chooses which program answers for them.
const VERSIONED: &str = "node npm npx bun deno python python3 pip pip3 uv ruby gem perl php cargo \
    rustc rustup java javac gcc g++ cc clang make cmake git gh docker bash sed awk find tsc";
/// Whole commands that only read.
const QUERIES: &[&str] = &[
    "env",
    "hostname",
    "tee",
    "node -v",
    "npm -v",
    "ruby -v",
    "php -v",
    "python -V",
    "python3 -V",
    "cargo -V",
    "rustc -V",
    "java -version",
    "go version",
];

const GIT_READERS: &str = "status diff log show blame annotate grep ls-files ls-tree rev-parse \
    rev-list describe shortlog merge-base cat-file check-ignore check-attr show-ref for-each-ref \
    name-rev diff-tree diff-files diff-index count-objects cherry range-diff show-branch version";
const GIT_HAZARDS: &str = "--output --ext-diff --open-files-in-pager --help";
/// The options of `git branch` and `git tag` that make their operands patterns or commits.
const GIT_FILTERS: &str = "-l --list --contains --no-contains --merged --no-merged --points-at";
const GIT_LIST_FLAGS: &str = "--sort --format --color --no-color --column --no-column";
const GIT_BRANCH_FLAGS: &str =
    "-a -r -v -vv -av -avv -va -rv --all --remotes --verbose --show-current";
const GIT_CONFIG_QUERIES: &str = "-l --list --get --get-all --get-regexp";
const GIT_CONFIG_FLAGS: &str = "--global --local --system --show-origin --show-scope --name-only";

const FIND_HAZARDS: &str = "-delete -fprint -fprint0 -fprintf -fls -ok -okdir -files0-from -rm";

/// Variables in upper case that scripts use for themselves. Any other may steer a program.
const OWN_VARIABLES: &str = "F D N FILE FILES DIR DIRS SRC OUT ROOT NAME COUNT LINE PATTERN";
/// Variables in lower case that zsh or bash obeys.
const SHELL_VARIABLES: &str = "path cdpath fpath manpath module_path mailpath fignore psvar prompt \
    watch argv commands functions aliases galiases saliases options histchars auto_resume";
/// How many programs deep `xargs` and `find -exec` are followed.
const MAX_NESTING: usize = 4;

impl Stage {
    /// Whether the program changes no file and runs nothing that could. The stage's redirections
    /// are judged apart from this.
    pub fn only_reads(&self) -> bool {
        let is_harmless = |assignment: &String| match self.words.first() {
            None => assignment.split('=').next().is_some_and(is_own_variable),
            Some(name) if name == "read" && assignment.starts_with("IFS=") => true,
            Some(_) => programs::is_harmless_assignment(assignment),
        };
        self.assignments.iter().all(is_harmless)
            && (self.argv.is_empty() || only_reads(&self.argv, MAX_NESTING))
    }
}

/// Whether setting this variable can change nothing but the script's own expansions.
pub fn is_own_variable(name: &str) -> bool {
    let is_lower_case = !name.contains(|c: char| c.is_ascii_uppercase());
    let is_obeyed =
        has(SHELL_VARIABLES, name) || name.starts_with("npm_") || name.ends_with("_proxy");
    is_name(name) && (is_lower_case && !is_obeyed || has(OWN_VARIABLES, name))
}

fn only_reads(argv: &[Word], nesting: usize) -> bool {
    let (variables, argv) = runners::unwrapped(argv);
    let Some(name) = argv.first().and_then(system_program) else { return false };
    if nesting == 0 || !variables.into_iter().all(programs::is_harmless_assignment) {
        return false;
    }
    let arguments = &argv[1..];
    if let Some((_, hazards)) = READERS_UNLESS.iter().find(|(programs, _)| has(programs, name)) {
        return lacks_options(arguments, hazards);
    }
    let texts: Vec<_> = arguments.iter().map(|word| word.text.as_str()).collect();
    let is_literal = arguments.iter().all(Word::is_literal);
    let is_query = |query: &&str| query.split(' ').eq([name].into_iter().chain(texts.clone()));
    let is_number = |text: &&str| text.bytes().all(|byte| byte.is_ascii_digit());
    match (name, &texts[..]) {
        _ if has(READERS, name) || QUERIES.iter().any(is_query) => true,
        (_, ["--version"]) => has(VERSIONED, name),
        ("git", _) => git_only_reads(arguments),
        ("find", _) => find_only_reads(arguments, nesting),
        ("xargs", _) => xargs_only_reads(arguments, nesting),
        ("sed", _) => text_tools::sed(arguments).is_some_and(|sed| !sed.is_in_place),
        ("awk" | "gawk" | "mawk", _) => text_tools::awk_only_reads(arguments),
        // The rest of a word that starts with `-I` is that option's value.
        ("date", _) => arguments.iter().all(|word| {
            word.is_literal() && word.text.starts_with("-I")
                || lacks_options(std::slice::from_ref(word), "-s --set")
        }),
        ("uniq", _) => has_one_operand_at_most(arguments, "-f -s -w"),
        ("xxd", _) => has_one_operand_at_most(arguments, "-l -s -c -g"),
        ("test" | "[", _) => is_plain_test(arguments),
        ("[[", [inside @ .., "]]"]) => {
            // Here the operands of a numeric comparison are arithmetic.
            let evaluates = inside.iter().any(|text| has("]] -v -eq -ne -lt -le -gt -ge", text));
            !evaluates && arguments.last().is_some_and(|last| last.bare().is_some())
        }
        // `-v` and `%n` set a variable.
        ("printf", ["--", format, ..] | [format, ..]) => {
            let mut conversions = format.split('%').skip(1);
            let is_modifier = |c: char| !c.is_ascii_alphabetic() || "hjlLtz".contains(c);
            let at = usize::from(texts[0] == "--" && texts.len() > 1);
            arguments[..=at].iter().all(Word::is_literal)
                && (at == 1 || !format.starts_with('-') || format.starts_with("---"))
                && !conversions.any(|it| it.trim_start_matches(is_modifier).starts_with('n'))
        }
        ("command", ["-v" | "-V", ..]) => true,
        _ if !is_literal => false,
        ("node", ["--check" | "-c", file]) => !file.starts_with('-'),
        ("unzip", ["-l", file]) => !file.starts_with('-'),
        // With a colon, the name is that of a file on another machine, which tar reaches by ssh.
        ("tar", [flags, file]) => {
            has("tf tvf tzf tzvf tvzf ztf", flags.trim_start_matches('-')) && !file.contains(':')
        }
        ("exit" | "break" | "continue", rest) => rest.iter().all(is_number),
        ("read", ["-r", "-d", "", names @ ..] | ["-r", names @ ..] | names) => {
            names.iter().all(|name| is_own_variable(name))
        }
        ("export", [_, ..]) => texts.iter().all(|it| programs::is_harmless_assignment(it)),
        ("set", [flags @ .., "pipefail"] | flags) => flags.iter().all(|flag| {
            flag.strip_prefix(['-', '+']).is_some_and(|it| it.chars().all(|c| "euxo".contains(c)))
        }),
        ("npm", ["ls" | "list", rest @ ..])
        | ("pip" | "pip3", ["list" | "show" | "freeze", rest @ ..]) => rest
            .iter()
            .all(|it| !it.starts_with('-') || has("--depth --all --json", option_name(it))),
        _ => false,
    }
}

fn option_name(text: &str) -> &str {
    text.split('=').next().unwrap_or(text)
}

/// Whether no argument is one of the `options`, or can turn into one.
fn lacks_options(arguments: &[Word], options: &str) -> bool {
    // `--` ends the options, unless the option before it takes it as a value.
    let takes_no_value = |word: &Word| {
        let text = word.text.as_str();
        word.is_literal()
            && (!text.starts_with('-')
                || text[1..].parse::<u32>().is_ok()
                || text.starts_with("--") && text.contains('=')
                || has("--oneline --stat --name-only --cached --follow", text))
    };
    let ends_options = |at: &usize| {
        arguments[*at].text == "--" && (*at == 0 || takes_no_value(&arguments[at - 1]))
    };
    let end = (0..arguments.len()).find(ends_options).unwrap_or(arguments.len());
    let gives = |word: &Word| options.split(' ').any(|option| gives_option(&word.text, option));
    !arguments[..end].iter().any(Word::may_expand_to_option) && !arguments.iter().any(gives)
}

/// For programs that overwrite their second operand. `options` are those that take a value.
fn has_one_operand_at_most(arguments: &[Word], options: &str) -> bool {
    let mut rest = arguments;
    while let [option, after @ ..] = rest
        && option.is_literal()
        && option.text.starts_with('-')
        && !has("- --", &option.text)
    {
        let has_value = has(options, &option.text) && after.first().is_some_and(Word::is_literal);
        rest = &after[usize::from(has_value)..];
    }
    rest.len() <= 1 && rest.iter().all(Word::is_one_word)
}

/// `test -v` evaluates the array index in its operand, so nothing may turn into that pair.
fn is_plain_test(arguments: &[Word]) -> bool {
    let may_be_v = |word: &Word| word.text == "-v" || word.may_expand_to_option();
    let may_have_index = |word: &Word| !word.is_literal() || word.text.contains('[');
    arguments.iter().all(Word::is_one_word)
        && !arguments.windows(2).any(|pair| may_be_v(&pair[0]) && may_have_index(&pair[1]))
}

fn git_only_reads(mut arguments: &[Word]) -> bool {
    let is_cosmetic = |setting: &str| {
        setting == "core.pager=cat"
            || has("color.ui core.quotepath core.quotePath", option_name(setting))
    };
    let (subcommand, arguments) = loop {
        arguments = match arguments {
            [first, ..] if !first.is_literal() => return false,
            [flag, rest @ ..] if has("--no-pager -P --no-optional-locks", &flag.text) => rest,
            [option, folder, rest @ ..] if option.text == "-C" && folder.is_one_word() => rest,
            [option, setting, rest @ ..]
                if option.text == "-c" && setting.is_literal() && is_cosmetic(&setting.text) =>
            {
                rest
            }
            [subcommand, rest @ ..] => break (subcommand.text.as_str(), rest),
            [] => return false,
        };
    };
    let texts: Vec<_> = arguments.iter().map(|word| word.text.as_str()).collect();
    let options = || texts.iter().filter(|it| it.starts_with('-')).map(|it| option_name(it));
    let operands = texts.len() - options().count();
    let has_only = |lists: &[&str]| options().all(|it| lists.iter().any(|list| has(list, it)));
    // A bare `--sort` or `--format` would take the filter after it as its value.
    let is_filtered = options().any(|it| has(GIT_FILTERS, it))
        && !texts.windows(2).any(|it| has("--sort --format", it[0]) && it[1].starts_with('-'));
    let is_listing =
        |flags| has_only(&[GIT_FILTERS, GIT_LIST_FLAGS, flags]) && (operands == 0 || is_filtered);
    lacks_options(arguments, GIT_HAZARDS)
        && match (subcommand, &texts[..]) {
            ("grep", _) => lacks_options(arguments, "-O"),
            _ if has(GIT_READERS, subcommand) => true,
            _ if !arguments.iter().all(Word::is_literal) => false,
            ("branch", _) => is_listing(GIT_BRANCH_FLAGS),
            ("tag", _) => is_listing("-n"),
            ("remote", [] | ["-v" | "--verbose"] | ["get-url", ..]) => true,
            ("stash", ["list" | "show", ..]) | ("worktree", ["list", ..]) => true,
            ("submodule", ["status"]) => true,
            ("symbolic-ref", [name] | ["--short", name]) => !name.starts_with('-'),
            ("reflog", [] | ["show", ..]) => true,
            ("reflog", _) => !texts.iter().any(|it| has("expire delete drop write", it)),
            ("config", _) => {
                // After the key, git takes an option for the value to set.
                let first = texts.iter().find(|it| !has(GIT_CONFIG_FLAGS, it));
                let is_key = |key: &&str| key.contains('.') && texts.last() == Some(key);
                has_only(&[GIT_CONFIG_QUERIES, GIT_CONFIG_FLAGS])
                    && first.is_some_and(|it| {
                        has(GIT_CONFIG_QUERIES, it)
                            || has("get list", it)
                            || operands == 1 && is_key(it)
                    })
            }
            _ => false,
        }
}

fn find_only_reads(arguments: &[Word], nesting: usize) -> bool {
    let runs = |word: &Word| has("-exec -execdir", &word.text);
    let is_hazard = |word: &Word| word.may_expand_to_option() || has(FIND_HAZARDS, &word.text);
    // An `-exec` may be the value of another option, so each is judged as if it were real.
    let command_only_reads = |at: usize| {
        let rest = &arguments[at + 1..];
        let ends = |end: &usize| {
            rest[*end].text == ";"
                || rest[*end].text == "+" && *end > 0 && rest[end - 1].text == "{}"
        };
        let with_paths = |word: &Word| match word.text.find("{}") {
            Some(_) if word.text.starts_with('-') => Word::any_words(),
            Some(_) => Word::names(),
            None => word.clone(),
        };
        (0..rest.len()).find(ends).is_some_and(|end| {
            let command: Vec<_> = rest[..end].iter().map(with_paths).collect();
            !command.iter().any(runs) && only_reads(&command, nesting - 1)
        })
    };
    !arguments.iter().any(is_hazard)
        && (0..arguments.len()).filter(|&at| runs(&arguments[at])).all(command_only_reads)
}

fn xargs_only_reads(mut arguments: &[Word], nesting: usize) -> bool {
    let mut marks = Vec::new();
    while let [option, rest @ ..] = arguments
        && option.text.starts_with('-')
    {
        let (name, attached) = option.text.split_at(option.text.floor_char_boundary(2));
        let (value, rest) = match rest {
            _ if has("-0 -r -t -0r -r0 --null --no-run-if-empty", &option.text) => ("", rest),
            _ if !has("-n -P -L -d -I", name) || !option.is_literal() => return false,
            _ if !attached.is_empty() => (attached, rest),
            [value, rest @ ..] if value.is_literal() => (value.text.as_str(), rest),
            _ => return false,
        };
        marks.extend((name == "-I").then_some(value));
        arguments = rest;
    }
    let filled = |word: &Word| match marks.iter().any(|mark| word.text.contains(mark)) {
        false if word.is_literal() || marks.is_empty() => word.clone(),
        _ => Word::any_words(),
    };
    let command: Vec<_> = arguments.iter().map(filled).chain([Word::any_words()]).collect();
    arguments.is_empty() || only_reads(&command, nesting - 1)
}
