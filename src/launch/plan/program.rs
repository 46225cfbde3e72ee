//! Makes the agent runnable in the box. It finds and mounts the program, its interpreter, its
//! install tree, and any script that its command line names.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::system::entries;
use super::toolchains::{Toolchains, is_executable};
use crate::base::config::Directories;
use crate::base::error::{Error, Result};
use crate::base::host::files::open_regular_without_links;
use crate::base::host::{Programs, ResolvedPath};
use crate::base::text;
use crate::sandbox::Mount;
use crate::sandbox::container::system::{HOST_PROGRAM_LINKS, belongs_to_image};
use crate::secrets::names::is_secret_name;

/// Where version managers keep Node, for when the editor's PATH lacks it. `*` is a version.
const NODE_HOMES: [&str; 7] = [
    ".nvm/versions/node/*/bin",
    ".config/nvm/versions/node/*/bin",
    ".local/share/fnm/node-versions/*/installation/bin",
    ".local/share/mise/installs/node/*/bin",
    ".asdf/installs/nodejs/*/bin",
    ".volta/tools/image/node/*/bin",
    ".nodenv/versions/*/bin",
];
/// Where Node is installed without a version manager, below the home unless absolute.
const NODE_FOLDERS: [&str; 5] = [
    ".local/bin",
    ".npm-global/bin",
    "n/bin",
    ".nix-profile/bin",
    "/home/linuxbrew/.linuxbrew/bin",
];
/// The kernel's limit on a chain of `#!` interpreters.
const MAX_INTERPRETERS: usize = 4;

#[derive(Debug, Default)]
pub struct AgentProgram {
    pub argv: Vec<OsString>,
    /// Folders that the box's PATH needs besides the user's.
    pub path: Vec<PathBuf>,
    /// Source trees, which get the same rules as any companion folder.
    pub packages: Vec<PathBuf>,
}

struct ProgramMounter<'a, 'b> {
    toolchains: &'a mut Toolchains<'b>,
    workspace: Option<&'a Path>,
    mounted: AgentProgram,
}

pub fn mount(
    toolchains: &mut Toolchains,
    workspace: Option<&Path>,
    argv: &[OsString],
) -> Result<AgentProgram> {
    let Some((program, arguments)) = argv.split_first() else {
        return Err(Error::usage("the agent's command is empty"));
    };
    let mut mounter = ProgramMounter { toolchains, workspace, mounted: AgentProgram::default() };
    let program = match mounter.toolchains.plan.image {
        Some(_) => mounter.add_to_container(program)?,
        None => mounter.add_program(program, 0)?,
    };
    mounter.mounted.argv.push(program.into());
    for argument in arguments {
        let file = mounter
            .absolute(Path::new(argument))
            .filter(|file| file.is_file() && !file.iter().rev().take(2).any(is_secret_name));
        // A bare word such as `acp` is never taken as a file, even if a file has that name.
        let file =
            file.filter(|_| argument.as_encoded_bytes().iter().any(|byte| b"/.".contains(byte)));
        if let Some(file) = &file {
            mounter.add_file(file)?;
        }
        mounter.mounted.argv.push(file.map_or(argument.clone(), Into::into));
    }
    Ok(mounter.mounted)
}

impl ProgramMounter<'_, '_> {
    fn add_program(&mut self, name: &OsStr, depth: usize) -> Result<PathBuf> {
        let path = match name.to_str().filter(|name| !name.contains('/')) {
            Some(name) => self.search(name)?,
            None => self.absolute(name.as_ref()).filter(|path| is_executable(path)).ok_or_else(
                || Error::new(format!("{} is no program", text::path(name.as_ref()))),
            )?,
        };
        let end = self.add_file(&path)?;
        // A script that a box can write must not choose what is mounted, beyond asking for Node.
        if depth < MAX_INTERPRETERS
            && let Some(interpreter) = interpreter_of(&end)
            && (interpreter == "node" || !self.toolchains.programs.box_writable.holds(&end))
        {
            self.add_program(interpreter.as_ref(), depth + 1).map_err(|error| {
                error.within(format_args!("{} needs an interpreter", text::path(&path)))
            })?;
        }
        Ok(path)
    }

    /// For a container. The image supplies the interpreters, and a program in the image is
    /// preferred to the host's program of the same name.
    fn add_to_container(&mut self, name: &OsStr) -> Result<PathBuf> {
        let (programs, home) = (self.toolchains.programs, &self.toolchains.directories.home);
        let outside_image = |path: &Path| {
            Some(ResolvedPath::of(path)?.end)
                .filter(|end| is_executable(end) && !belongs_to_image(end))
        };
        if let Some(bare) = name.to_str().filter(|name| !name.contains('/')) {
            // On a Mac, the engine's virtual machine can mount little besides the home directory.
            let is_shared = |end: PathBuf| cfg!(target_os = "linux") || end.starts_with(home);
            let on_host = find_program(bare, programs, home);
            if let Some(program) = on_host.filter(|it| outside_image(it).is_some_and(is_shared)) {
                let end = self.add_file(&program)?;
                let link = Path::new(HOST_PROGRAM_LINKS).join(bare);
                self.toolchains.plan.add(link, Mount::Link(end));
            }
            return Ok(bare.into());
        }
        let path = self.absolute(name.as_ref()).unwrap_or_default();
        match outside_image(&path) {
            Some(_) if belongs_to_image(&path) => self.add_file(&path),
            Some(_) => self.add_file(&path).map(|_| path),
            None => Ok(path),
        }
    }

    fn search(&mut self, name: &str) -> Result<PathBuf> {
        let programs = self.toolchains.programs;
        let Some(found) = find_program(name, programs, &self.toolchains.directories.home) else {
            let (name, searched) = (text::one_line(name), programs.searched());
            let what = format!("cannot find `{name}` in {searched}, or beside a Node in your home");
            return Err(Error::new(what));
        };
        self.mounted.path.extend(found.parent().map(Path::to_owned));
        Ok(found)
    }

    /// Makes a file available in the box, and returns its path with all links resolved.
    fn add_file(&mut self, path: &Path) -> Result<PathBuf> {
        let resolved = ResolvedPath::of(path)
            .ok_or_else(|| Error::new(format!("{} is a loop of links", text::path(path))))?;
        let (end, toolchains) = (&resolved.end, &mut *self.toolchains);
        let is_system = ["/proc", "/sys", "/dev", "/etc"].iter().any(|it| end.starts_with(it))
            || toolchains.plan.image.is_some() && belongs_to_image(end);
        let in_workspace = self.workspace.is_some_and(|workspace| end.starts_with(workspace));
        let in_node_modules = end.iter().any(|name| name == "node_modules");
        let box_writable = &toolchains.programs.box_writable;
        if in_workspace || is_system || box_writable.link_escape(&resolved).is_some() {
            // Nothing is mounted for such a file. Either the box has it anyway, or running it fails.
            toolchains.plan.add_trail(&resolved);
        } else if box_writable.holds(end) && !in_node_modules {
            toolchains.plan.add_trail(&resolved);
            toolchains.plan.show(end);
        } else {
            let is_installed = toolchains.plan.shows(end) || in_node_modules;
            toolchains.add_program(&resolved);
            if !is_installed {
                self.mounted.packages.extend(package_of_script(end, toolchains.directories));
            }
        }
        Ok(resolved.end)
    }

    fn absolute(&self, path: &Path) -> Option<PathBuf> {
        let cwd = std::env::current_dir().unwrap_or_else(|_| "/".into());
        (!path.as_os_str().is_empty()).then(|| self.toolchains.directories.expand(path, &cwd))
    }
}

/// The root of the JavaScript or Python package that holds `file`, if `file` is a script.
fn package_of_script(file: &Path, directories: &Directories) -> Option<PathBuf> {
    file.extension().filter(|end| ["js", "mjs", "cjs", "ts", "py"].iter().any(|it| end == it))?;
    let mut folders = file.ancestors().skip(1).take_while(|it| !directories.is_shared_folder(it));
    let manifests = ["package.json", "pyproject.toml"];
    folders.find(|it| manifests.iter().any(|name| it.join(name).is_file())).map(Path::to_owned)
}

/// Prefers a program that no box could have written.
fn find_program(name: &str, programs: &Programs, home: &Path) -> Option<PathBuf> {
    find_trusted_program(name, programs, home).or_else(|| programs.all(name).next())
}

/// Finds a program on PATH or next to a Node, skipping any that a box could have written.
pub fn find_trusted_program(name: &str, programs: &Programs, home: &Path) -> Option<PathBuf> {
    trusted_programs(name, programs, home).next()
}

/// All such programs: those on PATH, then those beside the newest Node.
pub fn trusted_programs(
    name: &str,
    programs: &Programs,
    home: &Path,
) -> impl Iterator<Item = PathBuf> {
    let beside_node =
        std::iter::once_with(|| node_homes(home)).flatten().map(move |bin| bin.join(name));
    let is_clean = |path: &PathBuf| {
        ResolvedPath::of(path).is_some_and(|resolved| !programs.box_writable.touches(&resolved))
    };
    programs.all(name).chain(beside_node.filter(|path| is_executable(path))).filter(is_clean)
}

fn interpreter_of(script: &Path) -> Option<String> {
    let mut head = Vec::new();
    open_regular_without_links(script).ok()?.take(256).read_to_end(&mut head).ok()?;
    let line = String::from_utf8_lossy(head.strip_prefix(b"#!")?).lines().next()?.to_owned();
    let mut words = line.split_whitespace();
    let first = words.next()?;
    let named = words.find(|word| !word.starts_with('-') && !word.contains('='));
    named.filter(|_| first.ends_with("/env")).or(Some(first)).map(str::to_owned)
}

/// The folders that may hold Node, newest version first.
fn node_homes(home: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for (versions, bin) in NODE_HOMES.iter().filter_map(|pattern| pattern.split_once("/*/")) {
        for version in entries(&home.join(versions)) {
            let name = version.file_name().to_string_lossy().into_owned();
            let numbers: Vec<u32> = name.split(['v', '.']).flat_map(str::parse).collect();
            found.push((numbers, version.path().join(bin)));
        }
    }
    found.sort();
    let managed = found.into_iter().rev().map(|(_, bin)| bin);
    managed.chain(NODE_FOLDERS.map(|bin| home.join(bin))).collect()
}
