//! Gives the box the user's settings for each tool, without the credentials, and without what names
//! a thing that the box lacks. The credentials go to `Registries`, which stays on the host.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::caches::AddedLine;
use super::catalog::{SettingsFile, TOOLS, Tool};
use super::certificates::Trust;
use super::places::{self, Places};
use super::project::Project;
use super::system::{entries, read_user_config};
use super::variables;
use crate::base::box_layout::BOX_HOME;
use crate::base::error::Result;
use crate::base::host::ResolvedPath;
use crate::base::host::files::read_unless_link;
use crate::base::text;
use crate::network::{Registries, RegistryFile};
use crate::sandbox::{Mount, Plan};
use crate::secrets::addresses::{split_list, without_credentials};
use crate::secrets::formats::{Change, Document, Entry, Format};
use crate::secrets::tokens;

/// Holds the copies, to which the box's home has links. It is writable, and gone with the box.
const COPIES: &str = "/run/boxgate/settings";

pub struct UserSettings {
    files: Vec<UserFile>,
    /// The lines that boxgate puts in a file, by that file's place.
    added: Vec<AddedLine>,
    registries: Registries,
    pub copier: Copier,
}

struct UserFile {
    tool: (&'static str, &'static Tool),
    /// Where the box gets the copy.
    place: &'static str,
    source: Option<Source>,
}

struct Source {
    path: PathBuf,
    document: Document,
    /// False if a box could have written the file, as in a repository of dotfiles. Such a file
    /// chooses no cache and no variable.
    is_trusted: bool,
}

/// Decides what the box gets of each setting, in a file or in a variable.
pub struct Copier {
    home: PathBuf,
    trust: Trust,
    warnings: Vec<String>,
}

impl UserSettings {
    /// Reads the files, and tells `places` of the settings that move a cache.
    pub fn read(plan: &Plan, places: &mut Places, trust: Trust) -> Result<Self> {
        let (mut files, mut added, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        let mut for_registries = Vec::new();
        for (name, tool) in TOOLS.iter().filter(|(_, tool)| tool.is_in(plan)) {
            for file in &tool.settings {
                let Some(place) = file.to.as_ref().or(file.at.last()) else { continue };
                let format = file.format;
                added.extend(file.add.clone().map(|line| (place.as_str(), line)));
                let source = locate(name, file, places).and_then(|path| {
                    let parsed = read(&path, places).and_then(|(text, is_trusted)| {
                        let open_to_box = (!is_trusted).then(|| path.clone());
                        for_registries.push(RegistryFile {
                            tool: name,
                            format: Some(format),
                            text: text.clone(),
                            open_to_box,
                        });
                        let parsed = Document::parse(format, &text).map_err(|it| it.to_string());
                        Ok(Source { path: path.clone(), document: parsed?, is_trusted })
                    });
                    parsed.map_err(|why| warnings.push(left_out(&path, why))).ok()
                });
                if let Some(source) = source.as_ref().filter(|source| source.is_trusted) {
                    for entry in source.document.entries() {
                        places.note_setting(name, &entry.name, &entry.value);
                    }
                }
                files.push(UserFile { tool: (name, tool), place, source });
            }
            let mut logins = tool.logins.iter().filter_map(|place| places.on_host(place));
            if let Some(path) = logins.find(|path| path.is_file())
                && let Ok((text, is_trusted)) = read(&path, places)
            {
                let (format, open_to_box) = (Format::of(&path), (!is_trusted).then_some(path));
                for_registries.push(RegistryFile {
                    tool: name,
                    format: format.filter(|_| name != "netrc"),
                    text,
                    open_to_box,
                });
            }
        }
        let registries = Registries::of(for_registries, &variables::all().collect());
        let copier = Copier { home: places.directories.home.clone(), trust, warnings };
        Ok(Self { files, added, registries, copier })
    }

    pub fn add_lines(&mut self, lines: Vec<AddedLine>) {
        self.added.extend(lines);
    }

    /// Returns the registries whose tokens boxgate adds outside the box.
    pub fn add(
        self,
        plan: &mut Plan,
        places: &Places,
        users: &variables::Variables,
        warnings: &mut Vec<String>,
    ) -> (Registries, Trust) {
        let Self { files, added, registries, mut copier } = self;
        plan.add(COPIES, Mount::Temporary);
        let mut referred_to = BTreeSet::new();
        for UserFile { tool, place, source } in files {
            let own = added.iter().filter(|(file, _)| *file == place);
            let own: String = own.map(|(_, line)| format!("{line}\n")).collect();
            let copy = source.and_then(|Source { path, document, is_trusted }| {
                let copy = copier.of_document(plan, tool, &path, document)?;
                if is_trusted {
                    referred_to.extend(variables::referred_to(&copy));
                }
                Some(copy)
            });
            if copy.is_some() || !own.is_empty() {
                // In YAML, a line before this mark would be a document of its own.
                let copy = copy.unwrap_or_default();
                let copy = copy.strip_prefix("---").filter(|_| !own.is_empty()).unwrap_or(&copy);
                put(plan, place, own + copy);
            }
        }
        for place in TOOLS.values().flat_map(|tool| &tool.plain_files) {
            let Some(path) = places.on_host(place).filter(|it| it.is_file()) else { continue };
            if let Some(text) = read_user_config(&path, &places.programs.box_writable) {
                // Tools also look for such a file in the folders above the project.
                plan.add(path, Mount::File(text.clone().into_bytes()));
                put(plan, place, text);
            }
        }
        variables::add(plan, users, &mut copier, &referred_to);
        registries.stand_ins().iter().for_each(|(name, value)| plan.set(name, value));
        warnings.append(&mut copier.warnings);
        (registries, copier.trust)
    }
}

/// No parser can take a credential out of a program, so a script comes along whole or not at all.
pub fn add_scripts(
    plan: &mut Plan,
    places: &Places,
    project: &Project,
    warnings: &mut Vec<String>,
) {
    let tools = TOOLS.values().filter(|tool| !tool.scripts.is_empty() && tool.is_used_by(project));
    for place in tools.flat_map(|tool| &tool.scripts) {
        let Some(path) = places.on_host(place) else { continue };
        let in_folder = entries(&path).map(|entry| {
            (entry.path(), format!("{place}/{}", entry.file_name().to_string_lossy()))
        });
        let files = in_folder.chain([(path.clone(), place.clone())]);
        for (path, place) in files.filter(|(path, _)| path.is_file()) {
            match read(&path, places) {
                Ok((text, _)) if !tokens::mentions_secret(&text) && !tokens::has_token(&text) => put(plan, &place, text),
                Ok(_) => warnings.push(left_out(
                    &path,
                    "it may hold a credential; move the lines that sign in to a script of their own",
                )),
                Err(why) => warnings.push(left_out(&path, why)),
            }
        }
    }
}

/// The file that the tool reads on the host, if there is one.
fn locate(tool: &str, file: &SettingsFile, places: &mut Places) -> Option<PathBuf> {
    for place in &file.located_by {
        let Some(Ok((text, true))) = places.on_host(place).map(|path| read(&path, places)) else {
            continue;
        };
        for entry in Document::parse(file.format, &text).iter().flat_map(Document::entries) {
            places.note_setting(tool, &entry.name, &entry.value);
        }
    }
    // If a setting names a file that is missing, the tool tries no other.
    let decides = |place: &String| {
        places
            .on_host(place)
            .filter(|it| it.is_absolute() && (place.starts_with('{') || it.exists()))
    };
    file.at.iter().find_map(decides).filter(|path| path.is_file())
}

/// Returns the file's text, and whether only the user could have written it.
fn read(path: &Path, places: &Places) -> Result<(String, bool), String> {
    let box_writable = &places.programs.box_writable;
    let resolved = ResolvedPath::of(path)
        .filter(|resolved| !resolved.links.iter().any(|(link, _)| box_writable.holds(link)))
        .ok_or("a box could have made a link on the way to it")?;
    let text = read_unless_link(&resolved.end).map_err(|error| error.to_string())?;
    Ok((text.unwrap_or_default(), !box_writable.holds(&resolved.end)))
}

fn left_out(path: &Path, why: impl std::fmt::Display) -> String {
    format!("the box does not get your settings in {}: {why}", text::path(path))
}

/// Puts a file where its tool looks for it. Nothing is mounted in the box's home, which gets a link.
pub fn put(plan: &mut Plan, place: &str, text: String) {
    let Some(path) = places::in_box(plan, place) else { return };
    if let Ok(in_home) = path.strip_prefix(BOX_HOME) {
        // One folder for all lets a tool create its file through the link of an earlier box.
        let copy = Path::new(COPIES).join(in_home.to_string_lossy().replace('/', "_"));
        plan.add(&copy, Mount::File(text.into_bytes()));
        plan.setup.settings_links.push((path.into(), copy.into()));
    } else if plan.image.is_none() || path.starts_with("/etc") {
        plan.add(path, Mount::File(text.into_bytes()));
    }
}

impl Copier {
    /// What covers a file in a toolchain: a copy if it holds a tool's settings, or else nothing.
    pub fn of_installed(&mut self, plan: &mut Plan, path: &Path) -> String {
        let Some((tool, format)) = Tool::of_installed(path) else {
            return String::new();
        };
        let text = read_unless_link(path).map_err(|error| error.to_string());
        let parse = |text: Option<String>| {
            Document::parse(format, &text.unwrap_or_default()).map_err(|it| it.to_string())
        };
        let document = text.and_then(parse).map_err(|why| self.warnings.push(left_out(path, why)));
        document.ok().and_then(|it| self.of_document(plan, tool, path, it)).unwrap_or_default()
    }

    /// The known credentials go altogether, because a registry may refuse a placeholder where it
    /// would serve someone who sends nothing. Whatever else looks secret becomes a placeholder.
    fn of_document(
        &mut self,
        plan: &mut Plan,
        (name, tool): (&str, &Tool),
        path: &Path,
        document: Document,
    ) -> Option<String> {
        let mut change = |entry: &Entry| {
            let value = places::expand(&self.home, entry.value.as_ref());
            // The box has a moved cache by other means, and an output folder only in the project.
            if value.is_absolute() && places::is_named_by_setting(name, &entry.name)
                || tool.outputs.has(&entry.name) && !plan.is_in_tree(&value)
            {
                return Change::Remove;
            }
            self.change(plan, tool, &[&entry.name], &entry.value)
        };
        let rewritten = document.rewritten(&mut change);
        let is_shown = |entry: &Entry| !entry.looks_secret() && !tool.credentials.has(&entry.name);
        let copy = rewritten.map(|document| document.stand_in(path, &is_shown));
        copy.map_err(|why| self.warnings.push(left_out(path, why))).ok()
    }

    /// `names` are the names that one setting goes by.
    pub fn change(&mut self, plan: &mut Plan, tool: &Tool, names: &[&str], value: &str) -> Change {
        if names.iter().any(|name| tool.credentials.has(name) || tool.omit.has(name)) {
            return Change::Remove;
        }
        if names.iter().any(|name| tool.certificates.has(name)) {
            let file = places::expand(&self.home, value.as_ref());
            if file.is_absolute()
                && let Some(copy) = self.trust.copy(plan, value, tool.uses_requests)
            {
                return Change::Replace(copy);
            }
        }
        let clean = without_url_credentials(value, tool.url_token.as_deref());
        if clean == value { Change::Keep } else { Change::Replace(clean.replace('\n', " ")) }
    }
}

/// Cleans each URL of a list.
fn without_url_credentials(value: &str, token_mark: Option<&str>) -> String {
    let clean = |url: &str| {
        let url = without_credentials(url);
        match token_mark.and_then(|mark| url.split_once(mark)).filter(|_| url.contains("://")) {
            Some((before, rest)) => {
                format!("{before}/{}", rest.split_once('/').unwrap_or_default().1)
            }
            None => url,
        }
    };
    split_list(value).into_iter().map(|(url, separator)| clean(url) + separator).collect()
}
