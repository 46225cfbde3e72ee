//! What each of git's settings becomes in the box. A setting stays as it is, unless it holds a
//! credential or needs something that only the host has.

use super::filters::suggests_encryption;
use crate::secrets::addresses::without_credentials;
use crate::secrets::randomness::words_in;
use crate::secrets::tokens::tokens;

/// Settings that sign, sign in, or reach a program, a server or a folder of the host. These lists
/// name a `section` or a `section.variable`, in any subsection.
const OF_THE_HOST: &str = "
    credential trace2 https core.askpass core.sshcommand core.gitproxy core.fsmonitor
    commit.gpgsign tag.gpgsign tag.forcesignannotated push.gpgsign log.showsignature
    http.proxy http.proxyauthmethod http.proxysslcainfo http.proxysslcert http.curloptresolve
    http.sslcert http.sslcainfo http.sslcapath remote.proxy init.templatedir maintenance.repo
    gc.worktreepruneexpire ssh.variant lfs.access";
/// Settings that exist to carry a credential, although their names do not say so.
const CREDENTIALS: &str = "http.extraheader push.pushoption";
/// A variable with one of these in its name is a credential. Git gives names in lower case, so
/// their words cannot be told apart.
const SECRET_PARTS: &str = "token secret passw passphrase credential cookie authorization";
const SECRET_ENDS: &str = "pass pwd pw key auth pat";
/// Sections whose variables are the names of commands.
const BY_COMMAND: &str = "alias pager";
/// Settings whose values are names, refs, addresses or paths. Those can look as random as a token.
const NAMES: &str = "
    branch remote submodule url user author committer extensions safe include includeif
    core.worktree core.hookspath lfs.url lfs.pushurl";
const PAGERS: &str = "pager core.pager interactive.difffilter";
const EDITORS: &str = "core.editor sequence.editor";
/// Variables whose value is a command.
const COMMANDS: &str = "cmd command driver external textconv";

/// A word that ends in one of these can announce a token to `tokens`.
const TOKEN_HINTS: &str = "
    token secret password passwd passphrase credential credentials key authorization cookie pass
    pat auth dsn pwd bearer basic string";
const MIN_TOKEN_BYTES: usize = 20;

/// A key of git's config, such as `remote.origin.url`.
pub struct Key<'a> {
    pub section: &'a str,
    pub subsection: Option<&'a str>,
    pub variable: &'a str,
}

impl<'a> Key<'a> {
    pub fn parse(key: &'a str) -> Option<Self> {
        let (section, rest) = key.split_once('.')?;
        let (subsection, variable) =
            rest.rsplit_once('.').map_or((None, rest), |(name, variable)| (Some(name), variable));
        Some(Self { section, subsection, variable })
    }

    pub fn is_in(&self, list: &str) -> bool {
        list.split_whitespace().any(|listed| match listed.split_once('.') {
            Some(pair) => pair == (self.section, self.variable),
            None => listed == self.section,
        })
    }

    pub fn is_include(&self) -> bool {
        self.is_in("include.path includeif.path")
    }

    fn is_named_as_secret(&self) -> bool {
        let has = |part| self.variable.contains(part);
        let ends_in = |end| self.variable.ends_with(end);
        self.is_in(CREDENTIALS)
            || !self.is_in(BY_COMMAND)
                && (SECRET_PARTS.split_whitespace().any(has)
                    || SECRET_ENDS.split_whitespace().any(ends_in))
    }

    /// Whether the box must not learn this value, or some part of it.
    pub fn holds_credential(&self, value: &str) -> bool {
        self.is_secret(value)
            || is_address(value) && without_credentials(value) != value
            || self.subsection.is_some_and(|name| without_credentials(name) != name)
    }

    /// Whether the value has a secret that cannot be cut out of it.
    fn is_secret(&self, value: &str) -> bool {
        let is_script = self.section == "credential" && value.starts_with('!');
        !is_flag(value)
            && (self.is_named_as_secret()
                || is_script
                || !self.is_in(NAMES) && has_token(&without_login(value)))
    }

    /// The box's value. `None` if the box does without this setting.
    pub fn value_in_box(&self, value: &str) -> Option<String> {
        let is_command = COMMANDS.split_whitespace().any(|known| known == self.variable);
        // The box has neither the keys of such a driver nor the files that it is for.
        let decrypts = self.is_in("diff merge")
            && self.subsection.is_some_and(|name| {
                suggests_encryption(name) || is_command && suggests_encryption(value)
            });
        if self.is_in(OF_THE_HOST) || decrypts {
            return None;
        }
        if self.is_secret(value) {
            // Without the command, or with a part of it, git would quietly do something else.
            let stop = "sh -c 'echo \"boxgate: this git setting holds a credential, so run it on \
                        the host\" >&2; exit 128' --";
            return match self.section {
                "alias" => Some(format!("!{stop}")),
                _ => is_command.then(|| stop.into()),
            };
        }
        Some(match value {
            _ if is_flag(value) => value.into(),
            _ if self.is_in(PAGERS) => if_installed(value, "cat"),
            _ if self.is_in(EDITORS) => if_installed(value, "${VISUAL:-${EDITOR:-vi}} \"$@\""),
            _ => without_login(value),
        })
    }

    /// Whether this is a rule that rewrites web addresses to those of ssh.
    pub fn sends_web_to_ssh(&self, value: &str) -> bool {
        let is_ssh = |base: &str| match base.split_once("://") {
            Some((scheme, _)) => scheme.contains("ssh"),
            None => base.split('/').next().is_some_and(|host| host.contains(':')),
        };
        self.is_in("url.insteadof")
            && value.starts_with("http")
            && self.subsection.is_some_and(is_ssh)
    }
}

fn is_flag(value: &str) -> bool {
    ["", "true", "false", "yes", "no", "on", "off", "0", "1"]
        .iter()
        .any(|flag| value.eq_ignore_ascii_case(flag))
}

fn is_address(value: &str) -> bool {
    let is_scheme = |text: &str| !text.starts_with('!') && !text.contains(char::is_whitespace);
    value.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

fn without_login(value: &str) -> String {
    if is_address(value) { without_credentials(value) } else { value.into() }
}

fn has_token(value: &str) -> bool {
    let words: Vec<_> = value.split_whitespace().collect();
    let has_login = |word: &&str| {
        let address = word.split('?').next().unwrap_or(word);
        without_credentials(address) != address
    };
    // As in `curl -u name:password`.
    let gives_login = |[flag, login]: &[&str; 2]| {
        ["-u", "--user"].contains(flag) && login.contains(':') && !login.contains(":$")
    };
    // Nix names each program by a hash.
    let is_in_path = |token: &std::ops::Range<usize>| {
        let word = value[..token.start].rsplit(char::is_whitespace).next().unwrap_or_default();
        word.trim_start_matches(['!', '"', '\'']).starts_with(['/', '~']) && word.ends_with('/')
    };
    words.iter().any(has_login)
        || words.array_windows().any(gives_login)
        || may_have_token(value) && tokens(value).is_none_or(|found| !found.iter().all(is_in_path))
}

/// Spares most starts the milliseconds that it takes to compile the patterns of `tokens`.
fn may_have_token(value: &str) -> bool {
    let is_hint = |word: &[u8]| {
        let word = word.to_ascii_lowercase();
        TOKEN_HINTS.split_whitespace().any(|hint| word.ends_with(hint.as_bytes()))
    };
    let is_long_and_mixed = |run: &str| {
        run.len() >= MIN_TOKEN_BYTES && run.contains(|c: char| !c.is_ascii_lowercase() && c != '-')
    };
    let mut runs = value.split(|c: char| !c.is_ascii_alphanumeric() && !"_+-".contains(c));
    value.contains("://") || words_in(value.as_bytes()).any(is_hint) || runs.any(is_long_and_mixed)
}

/// A command that runs `otherwise` if the box lacks the program. Only the box can tell, since its
/// programs may come from an image. Git hands such commands to a shell.
fn if_installed(command: &str, otherwise: &str) -> String {
    let end = match command.chars().next() {
        Some(quote @ ('"' | '\'')) => command[1..].find(quote).map(|at| at + 2),
        _ => command.find(' ').or(Some(command.len())),
    };
    let is_plain = |program: &&str| !program.contains(['=', '(', '{', ';', '|', '&', '\\', '`']);
    match end.map(|end| &command[..end]).filter(is_plain) {
        Some(program) => format!("command -v {program} >/dev/null || exec {otherwise}; {command}"),
        None => command.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::Key;

    const TOKEN: &str = "q7Zk2LmX9vB4nR8tW1yC5hJ3";

    fn in_box(key: &str, value: &str) -> Option<String> {
        Key::parse(key).unwrap().value_in_box(value)
    }

    #[test]
    fn ordinary_settings_stay() {
        for (key, value) in [
            ("alias.pass", "log --graph --author=me --pretty=format:'%h <%an>' --abbrev-commit"),
            ("alias.up", "!git push -u origin \"$(git branch --show-current)\""),
            ("alias.web", "!open https://forge.example/pulls?q=is:open"),
            ("diff.external", "/nix/store/8k2b7xq1zr9f4c6m3w5yd0hjl1a7s9vp-difft/bin/difft"),
            ("branch.x.merge", &format!("refs/heads/{TOKEN}")),
            ("remote.origin.url", &format!("https://forge.example/{TOKEN}.git")),
            ("url.git@forge.example:.insteadof", "https://forge.example/"),
            ("interactive.singlekey", "true"),
            ("pager.branch", "false"),
            ("merge.ours.driver", "true"),
        ] {
            assert_eq!(in_box(key, value).as_deref(), Some(value), "{key}");
            assert!(!Key::parse(key).unwrap().holds_credential(value), "{key}");
        }
    }

    #[test]
    fn no_credential_stays() {
        for (key, value) in [
            ("http.https://forge.example/.extraheader", "X-Own: hunter22"),
            ("credential.helper", "!echo hunter22"),
            ("sendemail.work.smtppass", "hunter22"),
            ("github.oauth-token", "hunter22"),
            ("user.password", "hunter22"),
            ("tracker.apikey", "hunter22"),
            ("tracker.login", TOKEN),
            ("lfs.url", "https://me:hunter22@forge.example/lfs"),
            ("remote.origin.url", "https://hunter22@forge.example/r.git"),
            ("alias.a", "!curl -u me:hunter22 forge.example"),
            ("alias.b", "push https://hunter22@forge.example/r.git"),
            ("alias.c", "!API_TOKEN=hunter22 deploy"),
            ("alias.d", &format!("!deploy {TOKEN}")),
            ("alias.e", "!curl -H 'Authorization: Bearer hunter22' forge.example"),
            ("merge.own.driver", "own --password hunter22 %A"),
            ("core.pager", "own --token=hunter22"),
        ] {
            let shown = in_box(key, value).unwrap_or_default();
            assert!(!shown.contains("hunter22") && !shown.contains(TOKEN), "{key}: {shown}");
            assert!(Key::parse(key).unwrap().holds_credential(value), "{key}");
        }
    }

    #[test]
    fn what_needs_the_host_is_left_out() {
        for (key, value) in [
            ("http.https://forge.example.proxy", "http://proxy.example"),
            ("diff.git-crypt.textconv", "git-crypt diff"),
            ("credential.helper", "store"),
            ("gc.worktreepruneexpire", "now"),
        ] {
            assert_eq!(in_box(key, value), None, "{key}");
            assert!(!Key::parse(key).unwrap().holds_credential(value), "{key}");
        }
    }
}
