//! Copies of settings files with only what is known to be harmless. Anything unknown is left out.

const NPM_KEYS: &str = "
    registry engine-strict save-exact save-prefix legacy-peer-deps strict-peer-deps package-lock
    lockfile-version ignore-scripts fund audit audit-level loglevel progress update-notifier
    prefer-offline prefer-dedupe install-links install-strategy include omit workspaces-update
    omit-lockfile-registry-resolved min-release-age access tag-version-prefix git-tag-version
    auto-install-peers strict-peer-dependencies shamefully-hoist node-linker hoist hoist-pattern
    public-hoist-pattern link-workspace-packages prefer-workspace-packages shared-workspace-lockfile
    enable-pre-post-scripts resolution-mode dedupe-peer-dependents use-node-version
    manage-package-manager-versions package-manager-strict nodedir";

pub fn of_npmrc(text: &str) -> String {
    keep_lines(text, |line| {
        let (key, value) = line.split_once('=')?;
        let key = key.trim().trim_end_matches("[]");
        let is_scope_registry = key.starts_with('@') && key.ends_with(":registry");
        (is_scope_registry || is_listed(NPM_KEYS, key)).then_some(value)
    })
}

/// Kept lines stay as written, so that a file with nothing to drop is the same in the box. Comments
/// are dropped, because people comment out old tokens.
fn keep_lines(text: &str, harmless_value: impl Fn(&str) -> Option<&str>) -> String {
    let keep = |line: &str| {
        if line.trim().is_empty() {
            return Some(line.to_owned());
        }
        let value = harmless_value(line)?;
        let uncommented = value
            .split([' ', '\t'])
            .take_while(|word| !word.starts_with(['#', ';']))
            .collect::<Vec<_>>()
            .join(" ");
        let clean = without_credentials(uncommented.trim().trim_matches(['"', '\'']));
        let is_unchanged = value.trim().trim_matches(['"', '\'']) == clean;
        let key = &line[..line.len() - value.len()];
        let space = if key.ends_with(':') { " " } else { "" };
        Some(if is_unchanged { line.to_owned() } else { format!("{key}{space}{clean}\n") })
    };
    text.split_inclusive('\n').filter_map(keep).collect()
}

/// What cargo needs to build offline as it does on the host: sources, registries and build settings.
pub fn of_cargo_config(text: &str) -> Option<String> {
    let mut config: toml::Table = text.parse().ok()?;
    config.retain(|section, _| {
        is_listed("source registries build target profile alias net resolver term", section)
    });
    if let Some(toml::Value::Table(build)) = config.get_mut("build") {
        // These keys name folders and servers that the box does not have.
        build.retain(|key, _| !is_listed("target-dir build-dir rustc-wrapper", key));
    }
    for section in ["source", "registries"] {
        let entries =
            config.get_mut(section).and_then(toml::Value::as_table_mut).into_iter().flatten();
        for entry in entries.filter_map(|(_, entry)| entry.as_table_mut()) {
            entry.retain(|key, _| {
                is_listed("index registry replace-with protocol git branch tag rev directory", key)
            });
            for (_, value) in entry.iter_mut() {
                if let toml::Value::String(text) = value {
                    *text = without_credentials(text);
                }
            }
        }
    }
    Some(config.to_string())
}

/// Drops the user, password and query of a URL. An SSH user is no secret.
pub fn without_credentials(value: &str) -> String {
    let Some((scheme, rest)) = value.split_once("://") else { return value.to_owned() };
    // The user ends at the last `@`, since a password may hold an unescaped slash. An `@` that
    // follows a slash starts an npm scope instead.
    let user_end =
        rest.rmatch_indices('@').map(|(at, _)| at).find(|&at| !rest[..at].ends_with('/'));
    let (user, rest) = user_end.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
    let rest = rest.split('?').next().unwrap_or(rest);
    match scheme.ends_with("ssh") && !user.is_empty() && !user.contains(':') {
        true => format!("{scheme}://{user}@{rest}"),
        false => format!("{scheme}://{rest}"),
    }
}

/// Whether `name` is one of the words in `list`.
pub fn is_listed(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|listed| listed == name)
}
