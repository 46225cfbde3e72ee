//! Gives the box the user's own instruction files, skills and hooks, read-only, with the files that
//! those import or that the user's settings name.
//!
//! Nothing is mounted in the box's home, because the box can write there. It gets links and copies.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::system::entries;
use super::toolchains::{Toolchains, is_executable};
use crate::base::box_layout::BOX_HOME;
use crate::base::config::Directories;
use crate::base::config::setup::{Layout, fits};
use crate::base::host::files::{is_plain_relative, open_regular_without_links, read_unless_link};
use crate::base::host::{BoxWritableDirs, ResolvedPath};
use crate::base::text;
use crate::launch::agents::AgentSpec;
use crate::sandbox::{Mount, Plan};
use crate::secrets::detect::is_listed;
use crate::secrets::names::{DEPENDENCY_TREES, is_secret_name, is_source_code};
use crate::secrets::tokens::{has_token, without_tokens};

const COPIES: &str = "/run/boxgate/instructions";
const MAX_BYTES: u64 = 1 << 20;
/// Claude and Gemini follow imports this far.
const MAX_IMPORT_DEPTH: usize = 5;
/// Of the files that are imported or named, and of those that are searched in a folder of scripts.
const MAX_FILES: usize = 200;
const DOCUMENTS: &str = "md mdx mdc markdown txt rst";
const SCRIPTS: &str = "sh bash zsh fish pl jq awk";

#[derive(Default)]
pub struct Added {
    /// The caller must mount these as companions, so that the path rules hide any secrets in them.
    pub folders: Vec<PathBuf>,
    /// The files of which the box has a copy, or would have if they existed.
    pub copied: BTreeSet<PathBuf>,
    /// Documents that the caller must write into the box's home. Gemini imports nothing through a link.
    pub in_home: Vec<(PathBuf, String)>,
    pub left_out: Vec<String>,
}

struct Adder<'a> {
    plan: &'a mut Plan,
    directories: &'a Directories,
    box_writable: &'a BoxWritableDirs,
    layout: &'a Layout,
    workspace: Option<&'a Path>,
    added: Added,
}

pub fn add(toolchains: &mut Toolchains, agent: &AgentSpec, workspace: Option<&Path>) -> Added {
    let (plain, carried) = (Layout::default(), &agent.carried);
    let layout = carried.layout.unwrap_or(&plain);
    let (directories, box_writable) = (toolchains.directories, &toolchains.programs.box_writable);
    let (plan, added) = (&mut *toolchains.plan, Added::default());
    let mut adder = Adder { plan, directories, box_writable, layout, workspace, added };

    // Folders come first, since a file in one of them needs nothing more.
    let listed =
        agent.instructions.iter().map(|path| (path, layout.on_host(&directories.home, path)));
    let (folders, files): (Vec<_>, Vec<_>) = listed.partition(|(_, on_host)| on_host.is_dir());
    for (path, on_host) in folders {
        adder.add_folder(&on_host, Some(path));
    }
    layout.scripts.iter().for_each(|path| adder.add_scripts(path));
    for folder in carried.folders.iter().filter(|folder| folder.is_dir()) {
        adder.add_folder(folder, None);
    }
    for (path, on_host) in files {
        adder.add_instructions(&on_host, Some(path));
    }
    let parents = workspace.iter().flat_map(|root| root.ancestors().skip(1));
    let in_parents = parents.flat_map(|it| layout.in_parents.iter().map(|name| it.join(name)));
    for path in in_parents.chain(layout.machine_files.iter().cloned()) {
        adder.add_instructions(&path, None);
    }
    for path in carried.files.iter().flat_map(|pattern| fitting(pattern)) {
        adder.add_named(&path);
    }
    adder.added
}

pub fn is_document(path: &Path) -> bool {
    has_extension(path, DOCUMENTS)
}

fn has_extension(path: &Path, list: &str) -> bool {
    path.extension().and_then(|it| it.to_str()).is_some_and(|it| is_listed(list, it))
}

/// The files that a path with a `*` in its last part stands for.
fn fitting(path: &Path) -> Vec<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Some(folder) = path.parent().filter(|_| name.contains('*')) else {
        return vec![path.into()];
    };
    let found = entries(folder).filter(|it| fits(&name, &it.file_name().to_string_lossy()));
    found.map(|entry| entry.path()).collect()
}

impl Adder<'_> {
    fn resolve(&self, path: &Path) -> Option<ResolvedPath> {
        let is_boxgates =
            |it: &ResolvedPath| self.directories.own().iter().any(|own| it.end.starts_with(own));
        harmless_trail(path, &self.directories.home, self.box_writable)
            .filter(|it| !is_boxgates(it))
    }

    fn link(&mut self, below_home: &Path, target: &Path) {
        self.plan.setup.links.push((Path::new(BOX_HOME).join(below_home).into(), target.into()));
    }

    fn leave_out(&mut self, path: &Path, why: &str) {
        self.added.left_out.push(format!("{} is left out: {why}", text::path(path)));
    }

    /// Whether the box has this file as a part of a folder.
    fn has(&self, real: &Path) -> bool {
        let mut folders = self.added.folders.iter().map(PathBuf::as_path).chain(self.workspace);
        folders.any(|folder| real.starts_with(folder)) || self.plan.shows(real)
    }

    fn add_folder(&mut self, on_host: &Path, below_home: Option<&Path>) {
        let Some(resolved) = self.resolve(on_host) else { return };
        // Settings name what is in the folder by its path on the host.
        self.plan.add_trail(&resolved);
        if let Some(path) = below_home {
            self.link(path, &resolved.end);
        } else if self.has(&resolved.end) {
            return;
        }
        let (home, box_writable) = (&self.directories.home, self.box_writable);
        let resolve = |path: PathBuf| harmless_trail(&path, home, box_writable);
        self.added.folders.extend(follow_entries(self.plan, &resolved.end, resolve));
        self.added.folders.push(resolved.end);
    }

    /// A hook often has its token written into it. Its neighbours then come along one by one.
    fn add_scripts(&mut self, below_home: &Path) {
        let folder = self.layout.on_host(&self.directories.home, below_home);
        if !folder.is_dir() {
            return;
        }
        let mut walk = ignore::WalkBuilder::new(&folder);
        walk.standard_filters(false).filter_entry(|entry| {
            !DEPENDENCY_TREES.iter().chain(&[".git", ".venv"]).any(|it| entry.file_name() == *it)
        });
        let found = walk.build().flatten().map(ignore::DirEntry::into_path);
        let files: Vec<_> = found.filter(|path| path.is_file()).take(MAX_FILES + 1).collect();
        let holds_token = |path: &PathBuf| {
            let text = self.resolve(path).and_then(|it| read_unless_link(&it.end).ok()?);
            text.is_some_and(|text| has_token(&text))
        };
        if files.len() > MAX_FILES || files.iter().any(holds_token) {
            files.iter().for_each(|path| self.add_named(path));
        } else {
            self.add_folder(&folder, Some(below_home));
        }
    }

    /// Adds a file that the agent reads by itself, at its place in the home or else at its own path.
    fn add_instructions(&mut self, on_host: &Path, below_home: Option<&Path>) {
        self.added.copied.insert(on_host.into());
        let resolved = on_host.is_file().then(|| self.resolve(on_host)).flatten();
        let Some((real, text)) = resolved.and_then(|it| Some((it.end.clone(), bytes_of(&it.end)?)))
        else {
            return;
        };
        // Anyone can leave a link in a shared folder, and a repository can hold one.
        let is_users = self.is_users_own(on_host, below_home.is_some());
        if !is_users && (real.parent() != on_host.parent() || !is_document(&real)) {
            return;
        }
        let place = below_home.map_or(on_host.into(), |path| Path::new(COPIES).join(path));
        self.plan.add(&place, Mount::File(text.clone()));
        if let Some(path) = below_home {
            self.link(path, &place);
        }
        if self.layout.has_imports {
            let may_import = is_users && !self.box_writable.holds(&real);
            self.add_imports(on_host, &real, &String::from_utf8_lossy(&text), may_import, 1);
        }
    }

    /// A file above the project may belong to a repository, or to another user.
    fn is_users_own(&self, path: &Path, is_listed: bool) -> bool {
        let owners = [0, rustix::process::getuid().as_raw()];
        let mut folders = path.ancestors().skip(1).filter(|it| *it != self.directories.home);
        is_listed
            || path.symlink_metadata().is_ok_and(|it| owners.contains(&it.uid()))
                && !self.box_writable.holds(path)
                && !folders
                    .any(|folder| [".git", ".hg", ".jj"].iter().any(|it| folder.join(it).exists()))
    }

    fn add_imports(
        &mut self,
        file: &Path,
        real: &Path,
        text: &str,
        may_import: bool,
        depth: usize,
    ) {
        for name in imports(text).filter(|_| depth <= MAX_IMPORT_DEPTH) {
            let from =
                |file: &Path| self.directories.expand(name.as_ref(), file.parent().unwrap_or(file));
            // The box's copy is no link, so it looks for its neighbours where the link is.
            let wanted = without_dots(&from(file));
            let Some(source) = [from(file), from(real)].into_iter().find(|it| it.is_file()) else {
                continue;
            };
            let resolved = self.resolve(&source).filter(|it| is_document(&it.end));
            match resolved {
                Some(it) if self.has(&it.end) && it.end == wanted => self.link_from_home(&wanted),
                _ if !may_import => self.leave_out(&source, &format!(
                    "{} imports it, and a repository or a box may have written that; add its folder to workspace.companions",
                    text::path(file)
                )),
                None => self.leave_out(&source, "only Markdown and text files that hold no secret are imported"),
                Some(_) if !self.may_copy(&wanted) => {}
                Some(resolved) => {
                    self.added.copied.insert(source);
                    let Some(text) = self.add_document(&wanted, &resolved.end) else { continue };
                    let may_import = !self.box_writable.holds(&resolved.end);
                    self.add_imports(&wanted, &resolved.end, &text, may_import, depth + 1);
                }
            }
        }
    }

    /// False for a file that has been dealt with, and for one too many.
    fn may_copy(&mut self, path: &Path) -> bool {
        if self.added.copied.len() >= MAX_FILES {
            let notice =
                format!("only {MAX_FILES} files that your settings name or import come along");
            self.added.left_out.push(notice);
            return false;
        }
        self.added.copied.insert(path.into())
    }

    fn add_document(&mut self, path: &Path, real: &Path) -> Option<String> {
        let text = read_unless_link(real).ok().flatten();
        let Some(text) = text.as_deref().and_then(without_tokens) else {
            self.leave_out(path, "it holds a private key, or is not text of at most 1 MiB");
            return None;
        };
        // An agent may look beside the copy of the file that imports this one.
        if let Some(below) = self.layout.below_home(&self.directories.home, path) {
            self.plan.add(Path::new(COPIES).join(below), Mount::File(text.clone().into_bytes()));
        }
        self.plan.add(path, Mount::File(text.clone().into_bytes()));
        let places = self.places_in_home(path).into_iter();
        self.added.in_home.extend(places.map(|place| (place, text.clone())));
        Some(text)
    }

    /// Lets the box reach the file by `~` too.
    fn link_from_home(&mut self, path: &Path) {
        for place in self.places_in_home(path) {
            self.link(&place, path);
        }
    }

    /// Where `~` leads to this file, but for places that a link serves already.
    fn places_in_home(&self, path: &Path) -> BTreeSet<PathBuf> {
        let home = &self.directories.home;
        let places =
            [self.layout.below_home(home, path), path.strip_prefix(home).ok().map(Into::into)];
        let is_free = |place: &PathBuf| {
            let in_box = Path::new(BOX_HOME).join(place);
            is_plain_relative(place)
                && !self.plan.setup.links.iter().any(|(link, _)| in_box.starts_with(link))
        };
        places.into_iter().flatten().filter(is_free).collect()
    }

    /// A hook's command also names its logs and its data. Only programs and documents come along.
    fn add_named(&mut self, path: &Path) {
        let path = &without_dots(path);
        let is_script = is_executable(path) || is_source_code(path) || has_extension(path, SCRIPTS);
        // A container has system programs of its own, which the host's must not replace.
        let is_system = ["/usr", "/bin", "/sbin"].iter().any(|it| path.starts_with(it));
        if is_system || !path.is_file() || !is_script && !is_document(path) {
            return;
        }
        let Some(resolved) = self.resolve(path) else {
            return self
                .leave_out(path, "it has a secret's name, or a box could have made a link to it");
        };
        let real = &resolved.end;
        if self.has(real) {
            self.plan.add_trail(&resolved);
            return self.link_from_home(path);
        }
        if !self.may_copy(path) {
            return;
        }
        if !is_script {
            self.add_document(path, real);
            return;
        }
        let mount = match read_unless_link(real).ok().flatten() {
            Some(text) if has_token(&text) => {
                return self.leave_out(
                    path,
                    "it seems to hold a credential; have it read that from a variable",
                );
            }
            // A box could put a link in the file's place before it is mounted.
            Some(text) if self.box_writable.holds(real) => Mount::Script(text),
            None if self.box_writable.holds(real) => return,
            _ => Mount::ReadOnly(real.clone()),
        };
        self.plan.add(path, mount);
        self.link_from_home(path);
    }
}

/// The paths after an `@` that starts a word, outside Markdown's code.
fn imports(text: &str) -> impl Iterator<Item = &str> {
    let mut is_fenced = false;
    let prose = text.trim_start_matches('\u{feff}').lines().filter(move |line| {
        is_fenced ^= line.trim_start().starts_with("```");
        !is_fenced
    });
    let words = prose.flat_map(|line| line.split('`').step_by(2)).flat_map(str::split_whitespace);
    words.filter_map(|word| word.strip_prefix('@')?.split('#').next()).filter(|it| !it.is_empty())
}

/// Resolves `.` and `..` by the path's text alone, as the agents do.
fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            std::path::Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
        plain
    })
}

/// Follows the links in a folder, since skills are often kept elsewhere. Returns the linked
/// folders.
fn follow_entries(
    plan: &mut Plan,
    folder: &Path,
    resolve: impl Fn(PathBuf) -> Option<ResolvedPath>,
) -> Vec<PathBuf> {
    let links = entries(folder).map(|entry| entry.path()).filter(|path| path.is_symlink());
    let mut folders = Vec::new();
    for resolved in links.filter_map(resolve) {
        plan.add_trail(&resolved);
        if resolved.end.is_dir() {
            folders.push(resolved.end);
        } else if let Some(bytes) = bytes_of(&resolved.end) {
            let copy = match String::from_utf8(bytes) {
                Ok(text) if is_executable(&resolved.end) => Mount::Script(text),
                other => Mount::File(other.map_or_else(|it| it.into_bytes(), String::into_bytes)),
            };
            plan.add(resolved.end, copy);
        }
    }
    folders
}

/// Resolves a path, unless it has a secret's name or passes a link that a box could have made. Such
/// a link may lead to a file that is hidden from the box.
pub fn harmless_trail(
    path: &Path,
    home: &Path,
    box_writable: &BoxWritableDirs,
) -> Option<ResolvedPath> {
    let is_secret =
        |path: &Path| path.strip_prefix(home).unwrap_or(path).iter().any(is_secret_name);
    ResolvedPath::of(path).filter(|resolved| {
        !resolved.links.iter().any(|(link, _)| box_writable.holds(link))
            && !is_secret(path)
            && !is_secret(&resolved.end)
    })
}

/// Follows no link, because the file may lie in a project, where a box could swap it at any moment.
fn bytes_of(file: &Path) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    open_regular_without_links(file).ok()?.take(MAX_BYTES).read_to_end(&mut text).ok()?;
    Some(text)
}
