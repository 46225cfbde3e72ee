//! Pushes a commit. The box wrote the repository, so git reads it in another box, and the host only
//! sends the pack that comes out.

use std::collections::HashMap;

use ring::digest::{Context as Hasher, SHA1_FOR_LEGACY_USE_ONLY};

use super::remote::{FLUSH, Reference, Remote, check_branch, pkt_line, read_pkt_line};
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

/// Whether `commit` descends from `ancestor`. Git's protocol does not refuse a forced push, and a
/// box can make git lie about history. So the host itself hashes each commit in `batch`, the output
/// of `git cat-file --batch`.
pub fn descends(commit: &str, ancestor: &str, mut batch: &[u8]) -> bool {
    let mut parents = HashMap::new();
    while let Some((content, rest)) = next_object(batch) {
        let mut hasher = Hasher::new(&SHA1_FOR_LEGACY_USE_ONLY);
        hasher.update(format!("commit {}\0", content.len()).as_bytes());
        hasher.update(content);
        let name: String =
            hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        // Git counts only the lines right after the `tree` line as parents.
        let lines = content.split(|byte| *byte == b'\n').skip(1);
        let own = lines.map_while(|line| str::from_utf8(line.strip_prefix(b"parent ")?).ok());
        parents.insert(name, own.collect::<Vec<_>>());
        batch = rest;
    }
    let mut open = vec![commit];
    while let Some(name) = open.pop() {
        if name == ancestor {
            return true;
        }
        open.extend(parents.remove(name).unwrap_or_default());
    }
    false
}

fn next_object(batch: &[u8]) -> Option<(&[u8], &[u8])> {
    let (header, rest) = batch.split_at(memchr::memchr(b'\n', batch)?);
    let size = str::from_utf8(header).ok()?.rsplit(' ').next()?.parse().ok()?;
    let (content, rest) = rest[1..].split_at_checked(size)?;
    Some((content, rest.get(1..)?))
}
