//! Adds the user's credentials to downloads from private registries.
//!
//! Tools still use the registries' real URLs, so no URL of boxgate's ends up in a lock file.

mod credential;
mod downloads;
mod project;
mod settings;
mod syntax;
mod table;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use credential::{AskAboutRegistry, RegistryCredential};
use hyper::http::request::Parts;
use project::ProjectFiles;
pub use settings::Registry;
use settings::{Author, Settings, Variables};
use table::{ProjectFile, VARIABLES};

use super::Endpoint;
use crate::secrets::formats::Format;

/// One of the user's own files.
pub struct RegistryFile {
    /// Its name in `tools.toml`.
    pub tool: &'static str,
    /// `None` for `.netrc`.
    pub format: Option<Format>,
    pub text: String,
    /// Its path, if a box could have written it, as in a repository of dotfiles.
    pub open_to_box: Option<PathBuf>,
}

#[derive(Default)]
pub struct Registries {
    settings: Settings,
    /// Those that the user's own settings name, and then those that the user must agree to.
    own: Vec<Registry>,
    asked: Vec<Registry>,
    open_files: Vec<RegistryFile>,
    project: ProjectFiles,
    /// The variables that a file which is open to the box may take a credential from.
    offered: Variables,
    visible: Variables,
}

impl Registries {
    pub fn of(files: Vec<RegistryFile>, variables: &Variables) -> Self {
        let (open_files, own): (Vec<_>, _) =
            files.into_iter().partition(|it| it.open_to_box.is_some());
        let mut settings = Settings::default();
        for RegistryFile { tool, format, text, .. } in own {
            match format {
                None => settings.add_netrc(&text),
                _ => settings.add(tool, &syntax::entries(format, &text), Author::User, variables),
            }
        }
        let of_npm = variables.iter().filter_map(|(name, value)| {
            let (prefix, setting) = name.split_at_checked("npm_config_".len())?;
            prefix.eq_ignore_ascii_case("npm_config_").then(|| (setting.into(), value.clone()))
        });
        settings.add("npm", &of_npm.collect(), Author::User, variables);
        settings.add(VARIABLES, &variables.clone().into_iter().collect(), Author::User, variables);
        Self { own: settings.registries(), settings, open_files, ..Self::default() }
    }

    /// The variables that the box gets in place of those with a credential.
    pub fn stand_ins(&self) -> Vec<(String, &'static str)> {
        self.settings.stand_ins().collect()
    }

    /// `folders` are searched for files that name registries. Those may take a credential from the
    /// `offered` variables, and any other text from the `visible` ones, which the box has.
    pub fn add_project(
        &mut self,
        root: &Path,
        folders: &[PathBuf],
        offered: Variables,
        visible: Variables,
    ) {
        (self.project, self.offered, self.visible) =
            (ProjectFiles::new(root, folders), offered, visible);
        if !self.open_files.is_empty() {
            self.asked = self.named_by(&[]);
        }
    }

    fn refresh(&mut self) {
        let mut project = std::mem::take(&mut self.project);
        if let Some(files) = project.read_if_changed() {
            self.asked = self.named_by(&files);
        }
        self.project = project;
    }

    fn named_by(&self, files: &[(&Path, &ProjectFile, String)]) -> Vec<Registry> {
        let users = self.open_files.iter().filter(|it| it.format.is_some());
        let users = users.filter_map(|it| {
            Some((it.open_to_box.as_deref()?, it.tool, it.format, true, &it.text))
        });
        let projects = files
            .iter()
            .map(|(path, it, text)| (*path, it.tool, Format::of(path), it.hides_tokens, text));
        let mut settings = self.settings.clone();
        for (file, tool, format, hides_tokens, text) in users.chain(projects) {
            let author = Author::Box { file, hides_tokens, visible: &self.visible };
            settings.add(tool, &syntax::entries(format, text), author, &self.offered);
        }
        let mut registries = settings.registries();
        registries.retain(|registry| registry.named_by.is_some());
        registries
    }

    /// The registry of which this request is a download. For a crate, it is only the likeliest.
    fn find(&self, target: &Endpoint, request: &Parts) -> Option<&Registry> {
        let (method, path) = (&request.method, request.uri.path());
        let is_there =
            |it: &&Registry| it.target.scheme == target.scheme && it.target.to.is_same(&target.to);
        let there = || self.own.iter().chain(&self.asked).filter(is_there);
        let is_signed = request.uri.query().is_some_and(downloads::is_signed);
        let found =
            there().find(|it| !is_signed && it.kind.is_download(it.url.path(), method, path));
        found.or_else(|| {
            let shared = |it: &&Registry| {
                it.url.path().split('/').zip(path.split('/')).take_while(|(a, b)| a == b).count()
            };
            let of_cargo = there().filter(|it| it.kind == downloads::Kind::Cargo);
            of_cargo.rev().max_by_key(shared).filter(|_| downloads::may_be_crate(method, path))
        })
    }
}

#[cfg(any(test, fuzzing))]
impl Registries {
    /// Takes this text for the project's only file. Any other name than those in `PROJECT_FILES` is ignored.
    pub fn with_project_file(mut self, name: &str, text: &str, offered: Variables) -> Self {
        let known = table::PROJECT_FILES.iter().filter(|file| file.path == name);
        let files: Vec<_> = known.map(|file| (name.as_ref(), file, text.into())).collect();
        self.offered = offered;
        self.asked = self.named_by(&files);
        self
    }

    /// `request` is a method and a URL.
    pub fn find_for(&self, request: &str) -> Option<&Registry> {
        let (method, uri) = request.split_once(' ')?;
        let (head, ()) =
            hyper::Request::builder().method(method).uri(uri).body(()).ok()?.into_parts();
        self.find(&Endpoint::from_uri(&head.uri).ok()?, &head)
    }
}
