//! Git's filters are programs of the host. The box's config names a script in place of each, which
//! keeps git from storing or checking out a file unfiltered.

use std::collections::BTreeMap;

use crate::base::host::git::Config;

/// Where the box has that script.
pub const FILTER_SCRIPT: &str = "/etc/git-filter.sh";

/// Parts of the name or the command of a filter that encrypts.
const ENCRYPTING: &str = "crypt cipher secret sops strongbox vault seal gpg openssl";
/// Like `ENCRYPTING`, but too short to count inside another word.
const ENCRYPTING_WORDS: [&str; 3] = ["age", "rage", "enc"];

/// Each filter's commands, by its name and then by `clean`, `smudge` or `process`.
fn commands(config: &Config) -> BTreeMap<&str, BTreeMap<&str, &str>> {
    let mut filters = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (key, command) in config {
        if let Some((name, job)) = key.strip_prefix("filter.").and_then(|it| it.rsplit_once('.'))
            && ["clean", "smudge", "process"].contains(&job)
            && !["", "cat"].contains(&command.trim())
        {
            filters.entry(name).or_default().insert(job, command.as_str());
        }
    }
    filters
}

/// The box's entries for the filters that `config` defines.
pub fn in_box(config: &Config) -> Config {
    let mut entries = Config::new();
    for (name, commands) in commands(config) {
        let mut set = |job: &str, value| entries.push((format!("filter.{name}.{job}"), value));
        let of_lfs: Option<Vec<_>> =
            commands.iter().map(|(job, command)| Some((*job, lfs_arguments(command)?))).collect();
        if let Some(of_lfs) = of_lfs {
            for (job, arguments) in of_lfs {
                set(job, format!("git-lfs {arguments}"));
            }
        } else {
            let script = |job| format!("sh {FILTER_SCRIPT} {job} %f");
            let smudges = commands.keys().any(|job| *job != "clean");
            set("clean", script("clean"));
            set("smudge", if smudges { script("smudge") } else { "cat".into() });
        }
        // Otherwise git goes on without a filter that fails or is not installed.
        set("required", "true".into());
    }
    entries
}

fn lfs_arguments(command: &str) -> Option<&str> {
    let (folder, arguments) =
        command.split_once("git-lfs ").or_else(|| command.split_once("git lfs "))?;
    (folder.is_empty() || folder.ends_with('/') && !folder.contains(' ')).then_some(arguments)
}

/// Whether the name or the command of a filter or a driver suggests that it encrypts.
pub fn suggests_encryption(text: &str) -> bool {
    let text = text.to_lowercase();
    let mut words = text.split(|character: char| !character.is_alphanumeric());
    ENCRYPTING.split_whitespace().any(|part| text.contains(part))
        || words.any(|word| ENCRYPTING_WORDS.contains(&word))
}

/// The names of the filters in `config` that encrypt.
pub fn encrypting(config: &Config) -> impl Iterator<Item = String> {
    commands(config)
        .into_iter()
        .filter(|(name, commands)| {
            suggests_encryption(name) || commands.values().any(|it| suggests_encryption(it))
        })
        .map(|(name, _)| name.to_owned())
}

#[cfg(test)]
#[test]
fn lfs_is_kept_and_every_other_filter_is_replaced() {
    let config = [
        ("filter.lfs.process", "/opt/bin/git-lfs filter-process --skip"),
        ("filter.strip.clean", "/srv/package/strip --token=made-up"),
        ("filter.x.y.smudge", "age -d"),
    ];
    let config: Config = config.map(|(key, value)| (key.into(), value.into())).into();
    let entries: Vec<_> = in_box(&config).iter().map(|(key, it)| format!("{key}={it}")).collect();
    let expected = [
        "filter.lfs.process=git-lfs filter-process --skip",
        "filter.lfs.required=true",
        "filter.strip.clean=sh /etc/git-filter.sh clean %f",
        "filter.strip.smudge=cat",
        "filter.strip.required=true",
        "filter.x.y.clean=sh /etc/git-filter.sh clean %f",
        "filter.x.y.smudge=sh /etc/git-filter.sh smudge %f",
        "filter.x.y.required=true",
    ];
    assert_eq!(entries, expected);
    assert_eq!(encrypting(&config).collect::<Vec<_>>(), ["x.y"]);
}
