//! Copies an agent's settings without their credentials, and notes the files that they name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Value, json};

use super::Carried;
use crate::base::box_layout::BOX_HOME;
use crate::base::config::setup::syntax::as_text;
use crate::base::config::setup::{Dialect, Layout, SetupFile, fits, fits_any};
use crate::base::text;
use crate::launch::agents::spec::PLACEHOLDER;
use crate::secrets::formats::{Document, Entry, Format};
use crate::secrets::redact::looks_secret;
use crate::secrets::tokens::has_token;

/// The box has its own value for each of these.
const BOXES_OWN: [&str; 6] = ["*_PROXY", "HOME", "TMPDIR", "XDG_*", "NODE_OPTIONS", "*_CA_CERTS"];
const MAX_NAMED: usize = 10;

/// A word of a command that takes its value from a variable, with the header that it may complete.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)([\w-]+:\s*)?((bearer|basic|token)\s+)?\S*\$\S*").expect("it is valid")
});

pub struct Copier<'a> {
    pub layout: &'static Layout,
    pub home: &'a Path,
    /// The variables that boxgate sets, and those that hold keys.
    pub taken: BTreeSet<String>,
    /// The patterns of `env.hide`.
    pub hidden: &'a [String],
    pub secrets: &'a [String],
    pub carried: &'a mut Carried,
}

/// One file on its way into the box.
struct Copying<'a> {
    file: &'a SetupFile,
    /// The paths of the settings that looked secret.
    withheld: Vec<String>,
}

/// Whether a setting or a variable may hold a credential.
pub fn is_secret_setting(name: &str, value: &str) -> bool {
    // The names of models, and above all their ARNs, can look random.
    if name.to_lowercase().ends_with("model") {
        return has_token(value);
    }
    let judged = Document::parse(Format::Json, &json!({ name: value }).to_string());
    !judged.is_ok_and(|it| !it.entries().iter().any(Entry::looks_secret))
}

/// Whether the option before a command's argument, such as `--password`, marks it as a credential.
fn is_secret_argument(option: &Value, argument: &Value) -> bool {
    let name = option.as_str().and_then(|it| it.strip_prefix("--"));
    let value = argument.as_str().filter(|it| !it.starts_with(['-', '$']));
    name.zip(value).is_some_and(|(name, value)| {
        is_secret_setting(name, value) && !is_secret_setting("x", value)
    })
}

impl Copier<'_> {
    pub fn of_file(&mut self, file: &SetupFile) -> Value {
        let (mut copy, mut copying) = (file.value.clone(), Copying { file, withheld: Vec::new() });
        self.keeps(&mut copy, "", &mut copying);
        self.name_withheld(&copying.withheld, &text::path(&file.path));
        copy
    }

    pub fn of_variables(&mut self, all: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut kept = all.clone();
        kept.retain(|name, _| self.may_set(name));
        let secret = kept.extract_if(.., |name, value| self.is_secret(name, value));
        let withheld: Vec<_> = secret.map(|(name, _)| name).collect();
        self.name_withheld(&withheld, "the agent's .env file");
        kept
    }

    fn name_withheld(&mut self, names: &[String], place: &str) {
        if !names.is_empty() {
            self.carried.left_out.push(format!(
                "{} in {place} may hold a credential, and stays outside the box; if the box may see it, \
                 put it in a variable and list that under env.pass in boxgate's settings",
                text::some_of(names, MAX_NAMED)
            ));
        }
    }

    fn may_set(&self, name: &str) -> bool {
        let upper = name.to_uppercase();
        !self.taken.contains(name)
            && !fits_any(&self.layout.host_variables, name)
            && !BOXES_OWN.iter().any(|pattern| fits(pattern, &upper))
            && !self.hidden.iter().any(|pattern| fits(&pattern.to_uppercase(), &upper))
    }

    fn is_secret(&self, path: &str, value: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        let is_header = path.to_lowercase().contains("headers/");
        let is_known = |secret: &String| secret.len() >= 8 && value.contains(secret.trim());
        self.secrets.iter().any(is_known)
            || match fits_any(&self.layout.plain, path) && !is_header && !path.contains("/env/") {
                // A ban that was withheld would no longer hold, so only a token counts in a rule.
                true if path.contains("permission") => has_token(value),
                true if ["command", "args", "url"].contains(&name) => {
                    has_token(value) || looks_secret(&REFERENCE.replace_all(value, ""))
                }
                true => has_token(value),
                false => is_header && !value.contains('$') || is_secret_setting(name, value),
            }
    }

    /// Cleans the value at `path`. Returns whether it stays in its table or list.
    fn keeps(&mut self, value: &mut Value, path: &str, copying: &mut Copying) -> bool {
        let layout = self.layout;
        if let Some(why) = layout.cannot_come.get(path) {
            let is_empty = *value == json!([]) || *value == json!({});
            let file = text::path(&copying.file.path);
            let notice = format!("{} in {file} is left out: {why}", path.replace('/', "."));
            self.carried.left_out.extend((!is_empty).then_some(notice));
            return false;
        }
        let variables = layout.variables_at.as_deref();
        let variable = variables.and_then(|at| path.strip_prefix(at)?.strip_prefix('/'));
        if fits_any(&layout.host_only, path) || variable.is_some_and(|name| !self.may_set(name)) {
            return false;
        }
        match value {
            Value::Object(members) => {
                for (key, mut member) in std::mem::take(members) {
                    let below = if path.is_empty() { key.clone() } else { format!("{path}/{key}") };
                    if has_token(&key) {
                        copying.withheld.push(format!("an entry of {}", path.replace('/', ".")));
                    } else if self.keeps(&mut member, &below, copying) {
                        members.insert(self.key_in_box(path, key), member);
                    }
                }
            }
            Value::Array(items) => {
                for at in 1..items.len() {
                    if is_secret_argument(&items[at - 1], &items[at]) {
                        items[at] = PLACEHOLDER.into();
                        copying.withheld.push(path.replace('/', "."));
                    }
                }
                items.retain_mut(|item| self.keeps(item, path, copying));
            }
            Value::Number(_) if variable.is_none() => {}
            Value::String(_) | Value::Number(_) if self.is_secret(path, &as_text(value)) => {
                copying.withheld.push(path.replace('/', "."));
                copying.withheld.dedup();
                // An agent may refuse a whole file in which a required setting is missing.
                *value = PLACEHOLDER.into();
                return variable.is_none() && !path.contains("permission");
            }
            Value::String(text) => self.note_paths(text, path, copying.file),
            _ => {}
        }
        true
    }

    /// Codex records its trust in a hook under the path of the hook's file.
    fn key_in_box(&self, path: &str, key: String) -> String {
        let is_path = path == "hooks/state" && key.starts_with('/');
        match self.layout.below_home(self.home, key.as_ref()).filter(|_| is_path) {
            Some(below) => Path::new(BOX_HOME).join(below).to_string_lossy().into_owned(),
            None => key,
        }
    }

    fn note_paths(&mut self, text: &mut String, path: &str, file: &SetupFile) {
        let folder = file.path.parent().unwrap_or(self.home);
        if self.layout.dialect == Dialect::Opencode {
            self.note_inclusions(text, folder, file.is_trusted);
        }
        if !file.is_trusted {
            return;
        }
        if fits_any(&self.layout.names_folders, path) {
            self.carried.folders.extend(self.anchored(text));
        }
        if fits_any(&self.layout.names_files, path) {
            let words = shlex::split(text).unwrap_or_default();
            let parts = words.iter().flat_map(|word| word.split([';', '|', '&', '(', ')', '=']));
            let named: Vec<_> = parts.chain([&**text]).filter_map(|it| self.anchored(it)).collect();
            self.carried.files.extend(named);
            // A command starts in the project, but a setting that is only a path starts at its file.
            if !path.ends_with("ommand") && !path.ends_with("args") && !text.starts_with(['/', '~'])
            {
                self.carried.files.insert(folder.join(&*text));
            }
        }
    }

    /// opencode replaces `{file:PATH}` with that file's text, and stops if the file is missing.
    fn note_inclusions(&mut self, text: &mut String, folder: &Path, is_trusted: bool) {
        let starts = text.split("{file:").skip(1);
        let names: Vec<_> =
            starts.filter_map(|it| Some(it.split_once('}')?.0.to_owned())).collect();
        for name in names {
            let path = self.anchored(&name).unwrap_or_else(|| folder.join(&name));
            match is_trusted && crate::launch::plan::is_document(&path) {
                true => _ = self.carried.files.insert(path),
                false => {
                    *text = text.replace(&format!("{{file:{name}}}"), "");
                    let why =
                        "only a Markdown or text file that your own settings name comes along";
                    self.carried.left_out.push(format!("{} is left out: {why}", text::path(&path)));
                }
            }
        }
    }

    /// The host's path for a word that starts at the root or the home.
    fn anchored(&self, word: &str) -> Option<PathBuf> {
        let word = word.trim_start_matches("file://");
        let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|it| word.strip_prefix(it));
        in_home.map(|rest| self.home.join(rest)).or(word.starts_with('/').then(|| word.into()))
    }
}
