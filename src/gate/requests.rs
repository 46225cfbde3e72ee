//! Turns what an agent asks for into subjects. Each agent words its requests differently.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::subject::{IN_PROJECT, IN_SCRATCH};
use super::{BoxContext, RuleOutcome, Subject};
use crate::base::config::Policy;
use crate::base::shell::{self, Split, Stage};
use crate::secrets::names::is_secret_name;
use crate::workspace::{Access, mountable};

const PATH_KEYS: [&str; 16] = [
    "file_path",
    "filePath",
    "filepath",
    "path",
    "notebook_path",
    "absolute_path",
    "source",
    "destination",
    "from",
    "to",
    "old_path",
    "new_path",
    "oldPath",
    "newPath",
    "move_path",
    "movePath",
];
const DIRECTORY_KEYS: [&str; 4] = ["cwd", "workdir", "dir_path", "directory"];
const MAX_PATHS: usize = 1000;

/// A request is allowed only if all its subjects are.
#[derive(Debug, Clone)]
pub struct Request {
    pub subjects: Vec<Subject>,
    /// What the user is shown: a command's whole source, a tool's arguments.
    pub source: String,
    pub mode: RequestMode,
    /// Where a command would run.
    pub directory: Option<PathBuf>,
    /// For each folder that the project needs, the file that names it, or `None` for a command.
    pub(super) named_in: Vec<Option<PathBuf>>,
    /// A hash that is equal for requests that count as the same, so that one answer settles them
    /// all.
    pub(super) identity: [u8; 32],
    /// The id for the audit record, set when the caller will add a trace to that record.
    pub(super) record: Option<uuid::Uuid>,
}

/// What follows the decision, which determines whether and how the user is asked.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RequestMode {
    /// The agent, or the proxy, asks first and then acts.
    Permission,
    /// boxgate will run the command itself.
    Terminal,
    /// boxgate reads or writes a file in the box. The agent could do that itself, so no dialog
    /// shows.
    FileAccess,
    /// The user picks among the agent's own options, so no grant can answer.
    UserChoice,
}

impl Request {
    fn new(subjects: Vec<Subject>, source: String, detail: &str) -> Self {
        let actions: Vec<_> = subjects.iter().map(Subject::action).collect();
        let identity = crate::base::config::sha256(format!("{actions:?}{detail}").as_bytes());
        let (mode, named_in) = (RequestMode::Permission, Vec::new());
        Self { subjects, source, mode, directory: None, named_in, identity, record: None }
    }

    pub fn of(subject: Subject) -> Self {
        let text = subject.text();
        Self::new(vec![subject], text.clone(), &text)
    }

    pub fn with_mode(self, mode: RequestMode) -> Self {
        Self { mode, ..self }
    }

    pub fn plugin(used: super::PluginUse) -> Self {
        let detail = used.params.to_string();
        Self::new(vec![Subject::Plugin(Box::new(used))], String::new(), &detail)
    }

    pub fn remote(used: super::RemoteUse) -> Self {
        let (source, detail) =
            (used.target.clone(), format!("{:?}", (&used.target, &used.details)));
        Self::new(vec![Subject::Remote(Box::new(used))], source, &detail)
    }

    pub fn recorded_as(self, id: uuid::Uuid) -> Self {
        Self { record: Some(id), ..self }
    }

    /// `diff` is Markdown, and shows the changes to all these files.
    pub fn held(paths: Vec<PathBuf>, diff: String) -> Self {
        Self::new(paths.into_iter().map(Subject::Held).collect(), diff.clone(), &diff)
    }

    /// Each folder comes with the file that names it, or with `None` if a command does.
    pub fn folders(folders: Vec<(PathBuf, Option<PathBuf>)>) -> Self {
        let (folders, named_in): (Vec<_>, _) = folders.into_iter().unzip();
        let detail = format!("{folders:?}");
        let subjects = folders.into_iter().map(Subject::Companion).collect();
        Self { named_in, ..Self::new(subjects, String::new(), &detail) }
    }

    pub fn mcp_call(name: String, arguments: String) -> Self {
        let detail = format!("{name:?}{arguments}");
        Self::new(vec![Subject::McpCall(name)], arguments, &detail)
    }

    /// `variables` are set for the command. They count against grants, as leading assignments do.
    pub fn command(
        context: &BoxContext,
        text: &str,
        directory: &Path,
        variables: &[String],
    ) -> Self {
        let subjects_of = |stages: Vec<Stage>| {
            let subjects = stages.into_iter().flat_map(|mut stage| {
                stage.assignments.splice(..0, variables.iter().cloned());
                context.subjects_of_stage(stage, directory)
            });
            subjects.collect::<Vec<_>>()
        };
        let (subjects, canonical) = match shell::split(text) {
            Split::Stages(stages) => {
                let exact = stages.iter().map(|it| {
                    (it.covering_patterns().into_iter().next(), &it.directory, &it.writes)
                });
                let canonical = format!("{:?}", exact.collect::<Vec<_>>());
                (subjects_of(stages), canonical)
            }
            Split::Opaque { why, seen } => {
                let whole = Subject::Opaque { text: text.into(), why, seen };
                let parts = shell::split_script(text).map(subjects_of);
                let parts = parts.filter(|parts| context.may_judge_in_parts(&whole, parts));
                (parts.unwrap_or_else(|| vec![whole]), text.into())
            }
            Split::Unparsable { why } => {
                (vec![Subject::Unparsable { text: text.into(), why }], text.into())
            }
        };
        let assign = |it: &String| format!("{} ", shlex::try_quote(it).unwrap_or_default());
        let source = variables.iter().map(assign).collect::<String>() + text;
        // An agent's terminal may add a harmless variable to a command that was just approved.
        let variables: Vec<_> =
            variables.iter().filter(|it| !shell::is_harmless_assignment(it)).collect();
        let detail = format!("{:?}{variables:?}{canonical}", context.view.resolve(directory));
        Self { directory: Some(directory.into()), ..Self::new(subjects, source, &detail) }
    }

    /// `tool_call` is an ACP tool call, merged with the earlier updates about it.
    pub fn tool_call(context: &BoxContext, tool_call: &Value, cwd: &Path) -> Self {
        let (input, kind) = (&tool_call["rawInput"], tool_call["kind"].as_str());
        let title = tool_call["title"].as_str().unwrap_or_default();
        let command = command_in(&input["command"]).or_else(|| command_in(&input["cmd"]));
        if let Some(tool) = unnamed_tool_of_boxgate(tool_call).filter(|_| command.is_none()) {
            return Self::of(Subject::Tool { name: format!("boxgate/{tool}"), edits: false });
        }
        if kind == Some("execute") || kind.is_none() && command.is_some() {
            let directory = DIRECTORY_KEYS.iter().find_map(|key| input[key].as_str());
            let directory = directory.or_else(|| directory_in_prose(tool_call)).unwrap_or_default();
            let text = command.unwrap_or_else(|| title.to_owned());
            return Self::command(context, &shell::unwrap_script(&text), &cwd.join(directory), &[]);
        }

        let has_diff = tool_call["content"]
            .as_array()
            .is_some_and(|items| items.iter().any(|item| item["type"] == "diff"));
        let edits = matches!(kind, Some("edit" | "delete" | "move")) || has_diff;
        let is_about_files = edits || matches!(kind, Some("read" | "search"));
        let paths = if is_about_files { paths_in(tool_call, cwd) } else { Vec::new() };
        let detail = format!("{kind:?}{paths:?}{input}{}{title}", tool_call["content"]);
        if paths.is_empty() || paths.len() > MAX_PATHS {
            let name = tool_name(tool_call).unwrap_or(title);
            let source = if input.is_null() { title.to_owned() } else { input.to_string() };
            let subject = Subject::Tool { name: name.to_owned(), edits };
            return Self::new(vec![subject], source, &format!("{name}{detail}"));
        }
        let subjects = paths
            .iter()
            .map(|path| if edits { context.write(path) } else { context.read_or_mount(path) })
            .collect();
        Self::new(subjects, kind.unwrap_or("edit").to_owned(), &detail)
    }

    /// The name of the tool, if this request is for one of boxgate's own MCP tools. Each agent puts
    /// the server's name in front in its own way.
    pub fn tool_of_boxgate(&self) -> Option<&str> {
        let [Subject::Tool { name, .. }] = self.subjects.as_slice() else { return None };
        let prefixes = ["mcp__boxgate__", "mcp_boxgate_", "boxgate__", "boxgate/", "boxgate_"];
        prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))
    }
}

impl BoxContext {
    /// Whether an opaque command may be judged by its stages. The rules that refuse it whole come
    /// first, and an expansion must not carry a stage past a deny rule.
    fn may_judge_in_parts(&self, whole: &Subject, parts: &[Subject]) -> bool {
        let agents_rules = || self.settings.setup.rules.iter().flat_map(|file| &file.rules);
        let is_clear = |part: &Subject| {
            let Subject::Stage { stage, .. } = part else { return true };
            (stage.only_reads() || part.always_grant().is_some())
                && !self.settings.denied_commands.iter().any(|it| stage.may_become(&it.rule))
                && !agents_rules().any(|rule| rule.may_restrict(stage))
        };
        // A script may never reach a write, or may first change what its path leads to. The view
        // refuses a forbidden write anyway, so that alone is no reason to refuse the whole script.
        let is_up_to_view = |part: &Subject| matches!(part, Subject::Write { path, .. } if self.breaks_path_rule(path, Access::Visible).is_some());
        let mut denied = parts.iter().filter(|part| self.denies(part)).peekable();
        let is_doubtful = denied.peek().is_some() && denied.all(is_up_to_view);
        !self.denies(whole) && !is_doubtful && parts.iter().all(is_clear)
    }

    fn denies(&self, subject: &Subject) -> bool {
        matches!(self.evaluate(subject, Policy::Ask), RuleOutcome::Deny(_))
    }

    /// The pattern of the grant that would let an edit do what the stage does.
    fn grant_for_changes(&self, stage: &Stage, directory: &Path) -> Option<&'static str> {
        let mut paths = stage.changed_paths().filter(|paths| paths.len() <= MAX_PATHS)?;
        if paths.is_empty() {
            paths.push(".");
        }
        let writes: Vec<_> = paths.iter().map(|path| self.write(&directory.join(path))).collect();
        let in_project =
            writes.iter().any(|it| matches!(it, Subject::Write { in_project: true, .. }));
        let pattern = if in_project { IN_PROJECT } else { IN_SCRATCH };
        (!writes.iter().any(|write| self.denies(write))).then_some(pattern)
    }

    fn subjects_of_stage(&self, stage: Stage, directory: &Path) -> Vec<Subject> {
        let directory =
            self.view.resolve(&directory.join(stage.directory.as_deref().unwrap_or(Path::new(""))));
        let files: Vec<_> =
            stage.writes.iter().map(|path| self.write(&directory.join(path))).collect();
        let changes = self.grant_for_changes(&stage, &directory);
        let elsewhere = Some(directory).filter(|directory| self.view.tree_of(directory).is_none());
        std::iter::once(Subject::Stage { stage, elsewhere, changes }).chain(files).collect()
    }

    pub fn write(&self, path: &Path) -> Subject {
        let path = self.view.resolve(path);
        Subject::Write { in_project: self.view.tree_of(&path).is_some(), path }
    }

    pub fn read(&self, path: &Path) -> Subject {
        let path = self.view.resolve(path);
        Subject::Read { in_project: self.view.tree_of(&path).is_some(), path }
    }

    /// A read outside the project becomes a request to mount its folder, where that is safe.
    fn read_or_mount(&self, path: &Path) -> Subject {
        let read = self.read(path);
        let Subject::Read { path, in_project: false } = &read else { return read };
        let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        if self.may_offer(folder, path) { Subject::Companion(folder.to_owned()) } else { read }
    }

    /// Whether the user may be asked to give the box `folder`, for the sake of `path` in it. A dot
    /// folder of the home or a secret is never offered, because the box picks the path and the user
    /// may not look closely.
    pub fn may_offer(&self, folder: &Path, path: &Path) -> bool {
        let in_home = path.strip_prefix(&self.directories.home).ok();
        let is_private = path.iter().any(is_secret_name)
            || in_home.is_some_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(b"."));
        let system = ["/run", "/var/run", "/var/lib", "/var/log", "/root"];
        let is_system = in_home.is_none() && system.iter().any(|it| path.starts_with(it));
        path.exists()
            && !self.shows(path)
            && !is_private
            && !is_system
            && mountable(folder, &self.directories, &self.box_writable).is_ok()
    }
}

/// Recognises a call of boxgate's own MCP tools that carries no tool name. Codex reports it as a
/// command, and Gemini names the server only in the call's id. The title must agree too, because
/// the model chooses the input of any tool.
fn unnamed_tool_of_boxgate(tool_call: &Value) -> Option<&str> {
    let title = tool_call["title"].as_str().filter(|_| tool_name(tool_call).is_none())?;
    let input = &tool_call["rawInput"];
    let by_codex = title
        .strip_prefix("boxgate: ")
        .filter(|tool| input["server"] == "boxgate" && input["tool"] == *tool);
    by_codex.or_else(|| {
        let (tool, _) =
            tool_call["toolCallId"].as_str()?.strip_prefix("mcp_boxgate_")?.split_once("__")?;
        (tool_call["kind"] == "other" && title.starts_with(tool)).then_some(tool)
    })
}

fn command_in(value: &Value) -> Option<String> {
    match value {
        Value::Array(words) => {
            shlex::try_join(words.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?).ok()
        }
        other => other.as_str().map(str::to_owned),
    }
}

/// Gemini gives a command's directory only in the text of its description.
fn directory_in_prose(tool_call: &Value) -> Option<&str> {
    let text = tool_call["content"][0]["content"]["text"].as_str()?;
    let rest = text.strip_prefix("[current working directory ").or(text.strip_prefix("[in "))?;
    rest.split_once("] (").map(|(directory, _)| directory).or(rest.strip_suffix(']'))
}

fn tool_name(tool_call: &Value) -> Option<&str> {
    tool_call["name"]
        .as_str()
        .or(tool_call["_meta"]["claudeCode"]["toolName"].as_str())
        .filter(|name| !name.is_empty())
}

/// Collects paths from every field that can name one, so that both ends of a move are judged.
fn paths_in(tool_call: &Value, cwd: &Path) -> Vec<PathBuf> {
    let items = |key: &str| tool_call[key].as_array().into_iter().flatten();
    let listed =
        items("locations").chain(items("content")).filter_map(|item| item["path"].as_str());
    let input = &tool_call["rawInput"];
    let changes = input["changes"].as_object().into_iter().flatten();
    let in_input = std::iter::once(input)
        .chain(changes.clone().map(|(_, change)| change))
        .flat_map(|fields| PATH_KEYS.iter().filter_map(|key| fields[key].as_str()));
    let mut paths: Vec<_> = listed
        .chain(in_input)
        .chain(changes.map(|(path, _)| path.as_str()))
        .filter(|path| !path.is_empty())
        .map(|path| cwd.join(path))
        .collect();
    paths.sort();
    paths.dedup();
    paths
}
