//! Joins two lines of commits, and signs new ones.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use super::mirror::{Head, State};
use super::objects::selection;
use super::scratch::Repo;
use crate::base::error::{Error, Result};
use crate::base::host::git::Config;

/// Each takes four runs of git. More are joined by a merge commit.
const MAX_REPLAYED: usize = 200;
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
pub struct Signer(Vec<(OsString, OsString)>);

struct Commit {
    tree: String,
    parents: Vec<String>,
    /// The variables that give a new commit the same author and committer.
    identities: Vec<(String, String)>,
    message: Vec<u8>,
}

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

impl Commit {
    fn read(repo: &Repo, name: &str) -> Result<Self> {
        let format = "--format=format:%T%x00%P%x00%an%x00%ae%x00%ad%x00%cn%x00%ce%x00%cd%x00%B";
        let shown = repo.run(&["log", "-1", "--date=raw", format, name, "--"], b"")?;
        let mut fields = shown.splitn(9, |byte| *byte == 0);
        let mut next = || String::from_utf8_lossy(fields.next().unwrap_or_default()).into_owned();
        let (tree, parents) = (next(), next().split_whitespace().map(Into::into).collect());
        let variables = ["AUTHOR", "COMMITTER"]
            .iter()
            .flat_map(|role| ["NAME", "EMAIL", "DATE"].map(|part| format!("GIT_{role}_{part}")));
        // Without the `@`, git would take a small number of seconds for another kind of date.
        let mut value =
            |name: &str| if name.ends_with("DATE") { format!("@{}", next()) } else { next() };
        let identities = variables.map(|name| (name.clone(), value(&name))).collect();
        Ok(Self { tree, parents, identities, message: fields.next().unwrap_or_default().to_vec() })
    }

    fn write(&self, repo: &Repo, signer: Option<&Signer>) -> Result<String> {
        let repo =
            repo.with(self.identities.clone()).with(signer.iter().flat_map(|it| it.0.clone()));
        let parents = self.parents.iter().flat_map(|parent| ["-p", parent]);
        let arguments =
            ["commit-tree", &self.tree].into_iter().chain(parents).chain(signer.map(|_| "-S"));
        repo.text(&arguments.collect::<Vec<_>>(), &self.message)
    }
}

/// Joins one branch as the project and the fork have it.
pub struct Join<'a> {
    pub repo: &'a Repo,
    /// What the fork has fetched, pushed, tagged or branched from. Those commits keep their names.
    pub published: Vec<&'a str>,
    pub merge_message: String,
}

impl Join<'_> {
    /// The commit that has both sides' work, or else the files that conflict.
    pub fn of(
        &self,
        base: Option<&str>,
        project: Option<&str>,
        fork: Option<&str>,
    ) -> Result<Result<Option<String>, Vec<PathBuf>>> {
        let repo = self.repo;
        let (project, fork) = match (project, fork) {
            _ if fork == base || fork == project => return Ok(Ok(project.map(Into::into))),
            _ if project == base => return Ok(Ok(fork.map(Into::into))),
            (Some(project), Some(fork)) => (project, fork),
            _ => return Ok(Ok(project.or(fork).map(Into::into))),
        };
        if repo.is_ancestor(project, fork)? {
            return Ok(Ok(Some(fork.into())));
        } else if repo.is_ancestor(fork, project)? {
            return Ok(Ok(Some(project.into())));
        }
        let projects_tree = repo.tree_of(Some(project))?;
        let merged =
            repo.merge_trees(&repo.tree_of(base)?, &projects_tree, &repo.tree_of(Some(fork))?)?;
        if !merged.stages.is_empty() {
            return Ok(Err(merged.conflicts()));
        } else if merged.tree == projects_tree {
            // The project has all of it, as after an apply that was cut short.
            return Ok(Ok(Some(project.into())));
        }
        if let Some(base) = base
            && let Some(replayed) = self.replay(base, project, fork)?
            && repo.tree_of(Some(&replayed))? == merged.tree
        {
            return Ok(Ok(Some(replayed)));
        }
        let mut identities = Commit::read(repo, fork)?.identities;
        identities.retain(|(name, _)| !name.ends_with("DATE"));
        let (parents, message) =
            (vec![project.into(), fork.into()], self.merge_message.clone().into());
        Commit { tree: merged.tree, parents, identities, message }
            .write(repo, None)
            .map(|it| Ok(Some(it)))
    }

    /// Puts the fork's commits on top of the project's, if they are a plain line of its own that fits.
    fn replay(&self, base: &str, project: &str, fork: &str) -> Result<Option<String>> {
        let repo = self.repo;
        let list = |more: &[&str]| {
            let selection =
                selection([fork].into_iter(), [base, project].iter().chain(more).copied());
            repo.text(&["rev-list", "--reverse", "--topo-order", "--stdin"], selection.as_bytes())
        };
        let own = list(&[])?;
        if own.lines().count() > MAX_REPLAYED
            || !repo.is_ancestor(base, fork)?
            || list(&self.published)? != own
        {
            return Ok(None);
        }
        let mut top = project.to_owned();
        for name in own.lines() {
            let commit = Commit::read(repo, name)?;
            let [parent] = &commit.parents[..] else { return Ok(None) };
            let merged = repo.merge_trees(
                &repo.tree_of(Some(parent))?,
                &repo.tree_of(Some(&top))?,
                &commit.tree,
            )?;
            if !merged.stages.is_empty() {
                return Ok(None);
            }
            top = Commit { tree: merged.tree, parents: vec![top], ..commit }.write(repo, None)?;
        }
        Ok(Some(top))
    }
}
