//! Signs a fork's commits on the host.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::commit::Commit;
use super::mirror::{Head, State};
use super::objects::selection;
use super::scratch::Repo;
use crate::base::error::{Error, Result};
use crate::base::host::git::Config;

/// What gpg and ssh need to reach their agents, and to ask for a passphrase.
const SIGNERS_VARIABLES: [&str; 11] = [
    "SSH_AUTH_SOCK",
    "SSH_ASKPASS",
    "GNUPGHOME",
    "GPG_TTY",
    "TERM",
    "LANG",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
];

/// The user's settings for signing, as variables for git.
pub struct Signer(pub(super) Vec<(OsString, OsString)>);

impl Signer {
    /// `None` unless the user signs commits. `path` holds only folders that no box can write.
    pub fn of(config: &Config, path: OsString) -> Option<Self> {
        let last =
            |key: &str| config.iter().rfind(|(known, _)| known == key).map(|(_, value)| value);
        last("commit.gpgsign")
            .filter(|it| !["false", "no", "off", "0", ""].contains(&&*it.to_lowercase()))?;
        let settings: Vec<_> = config
            .iter()
            .filter(|(key, _)| key.starts_with("gpg.") || key == "user.signingkey")
            .collect();
        let mut variables = vec![
            ("PATH".into(), path),
            ("GIT_CONFIG_COUNT".into(), settings.len().to_string().into()),
        ];
        for (index, (key, value)) in settings.into_iter().enumerate() {
            variables.push((format!("GIT_CONFIG_KEY_{index}").into(), key.into()));
            variables.push((format!("GIT_CONFIG_VALUE_{index}").into(), value.into()));
        }
        // A forge accepts a signature only if the committer owns the key.
        for (variable, key) in
            [("GIT_COMMITTER_NAME", "user.name"), ("GIT_COMMITTER_EMAIL", "user.email")]
        {
            variables.extend(last(key).map(|value| (variable.into(), value.into())));
        }
        variables.extend(
            SIGNERS_VARIABLES
                .iter()
                .filter_map(|name| Some((name.into(), std::env::var_os(name)?))),
        );
        Some(Self(variables))
    }

    /// Replaces each commit of `state`'s branches and tags that `known` do not lead to.
    pub(super) fn sign(&self, repo: &Repo, state: &mut State, known: &[&str]) -> Result<()> {
        let selection = selection(state.own_tips(), known.iter().copied());
        let new =
            repo.text(&["rev-list", "--reverse", "--topo-order", "--stdin"], selection.as_bytes())?;
        let mut signed = BTreeMap::<_, String>::new();
        for name in new.lines() {
            let mut commit = Commit::read(repo, name)?;
            for parent in &mut commit.parents {
                *parent = signed.get(parent.as_str()).unwrap_or(parent).clone();
            }
            let failed =
                |error: Error| error.within("nothing was changed: cannot sign the commits");
            signed.insert(name, commit.write(repo, Some(self)).map_err(failed)?);
        }
        let detached =
            if let Some(Head::Detached(commit)) = &mut state.head { Some(commit) } else { None };
        detached.into_iter().for_each(|it| *it = signed.get(it.as_str()).unwrap_or(it).clone());
        for (name, object) in &mut state.refs {
            if let Some(new) = signed.get(object.as_str()) {
                object.clone_from(new);
            } else if name.starts_with("refs/tags/")
                && !signed.is_empty()
                && !known.contains(&object.as_str())
            {
                *object = retag(repo, object, &signed)?;
            }
        }
        Ok(())
    }
}

/// An annotated tag names its commit, and so has to follow it.
fn retag(repo: &Repo, object: &str, signed: &BTreeMap<&str, String>) -> Result<String> {
    let contents = repo.run(&["cat-file", "-p", object], b"")?;
    let named =
        contents.strip_prefix(b"object ").and_then(|rest| rest.split_at_checked(object.len()));
    match named.and_then(|(old, rest)| Some((signed.get(str::from_utf8(old).ok()?)?, rest))) {
        Some((new, rest)) => repo.text(&["mktag"], &[b"object ", new.as_bytes(), rest].concat()),
        None => Ok(object.to_owned()),
    }
}
