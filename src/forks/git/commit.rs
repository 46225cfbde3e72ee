//! Reads a commit, and writes one like it.

use super::Signer;
use super::scratch::Repo;
use crate::base::error::Result;

pub struct Commit {
    pub tree: String,
    pub parents: Vec<String>,
    /// The variables that give a new commit the same author and committer.
    pub identities: Vec<(String, String)>,
    pub message: Vec<u8>,
}

impl Commit {
    pub fn read(repo: &Repo, name: &str) -> Result<Self> {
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

    pub fn write(&self, repo: &Repo, signer: Option<&Signer>) -> Result<String> {
        let repo =
            repo.with(self.identities.clone()).with(signer.iter().flat_map(|it| it.0.clone()));
        let parents = self.parents.iter().flat_map(|parent| ["-p", parent]);
        let arguments =
            ["commit-tree", &self.tree].into_iter().chain(parents).chain(signer.map(|_| "-S"));
        repo.text(&arguments.collect::<Vec<_>>(), &self.message)
    }
}
