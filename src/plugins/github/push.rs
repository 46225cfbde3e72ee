//! Pushes a commit. The box wrote the repository, so git reads it in another box, and the host only
//! sends the pack that comes out.

use super::remote::{FLUSH, Reference, Remote, check_branch, pkt_line, read_pkt_line};
use crate::network::git::descends;
use crate::plugins::boxes::ReadOnlyBox;
use crate::plugins::{Error, Result};

const SERVICE: &str = "git-receive-pack";
const ZERO_OBJECT: &str = "0000000000000000000000000000000000000000";

impl Remote<'_> {
    pub async fn push(&self, branch: &str, commit: &str) -> Result<String> {
        check_branch(branch)?;
        if commit == ZERO_OBJECT {
            return Err(Error::usage("this action deletes no branch"));
        }
        let (name, references) = (format!("refs/heads/{branch}"), self.references(SERVICE).await?);
        let old = references.iter().find(|it| it.name == name).map(|it| it.object.as_str());
        if old == Some(commit) {
            return Ok(format!("{branch} is at {commit} already."));
        }
        let reader = self.call.read_only_box().await?;
        let pack = pack(&reader, commit, old, &references).await;
        reader.close().await;

        let command =
            pkt_line(&format!("{} {commit} {name}\0 report-status", old.unwrap_or(ZERO_OBJECT)));
        let body = [command.as_bytes(), FLUSH.as_bytes(), &pack?].concat();
        let response = self.call.send(self.post(SERVICE, body)).await?.success()?;
        let mut rest = response.body.as_slice();
        let report: Vec<_> =
            std::iter::from_fn(|| read_pkt_line(&mut rest).ok().flatten()).collect();
        if !report.contains(&format!("ok {name}")) {
            return Err(Error::new(format!("the push was refused: {}", report.join("; "))));
        }
        Ok(format!("Pushed {commit} to {branch} of {}/{}.", self.owner, self.repo))
    }
}

/// Packs every object that `commit` needs and the remote lacks.
async fn pack(
    reader: &ReadOnlyBox<'_>,
    commit: &str,
    old: Option<&str>,
    remote_refs: &[Reference],
) -> Result<Vec<u8>> {
    let git = async |arguments: &[&str], input: Vec<u8>| {
        reader.run(&[&["git", "--no-replace-objects"], arguments].concat(), input).await
    };
    let names = remote_refs.iter().map(|it| it.object.as_str()).chain([commit]);
    let asked: String = names.map(|name| format!("{name}\n")).collect();
    let found =
        git(&["cat-file", "--batch-check=%(objectname) %(objecttype)"], asked.into()).await?;
    let found = String::from_utf8_lossy(&found);
    let commits: Vec<_> = found.lines().filter_map(|line| line.strip_suffix(" commit")).collect();
    if !commits.contains(&commit) {
        return Err(Error::usage(format!("the project has no commit {commit}")));
    }
    if let Some(old) = old {
        let mut between = Vec::new();
        if commits.contains(&old) {
            let names =
                git(&["rev-list", "--ancestry-path", &format!("{old}..{commit}")], Vec::new())
                    .await?;
            between = git(&["cat-file", "--batch"], names).await?;
        }
        if !descends(commit, old, &between) {
            return Err(Error::new(format!(
                "the branch is at {old}, which this commit does not build on"
            ))
            .fix("check the branch out and merge it, or push to a new branch"));
        }
    }
    let shared = remote_refs.iter().filter(|it| commits.contains(&it.object.as_str()));
    let wanted: String =
        shared.map(|it| format!("^{}\n", it.object)).chain([format!("{commit}\n")]).collect();
    git(&["pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset"], wanted.into())
        .await
}
