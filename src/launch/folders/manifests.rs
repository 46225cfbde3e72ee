//! The files in which a project names other folders. To support another tool, add an entry.

pub struct Manifest {
    /// Below the project's folder.
    pub files: &'static [&'static str],
    /// What starts a comment in those files.
    pub comment: Option<&'static str>,
    /// The folder to which their paths are relative.
    pub base: &'static str,
    /// A path counts only if it leads to a folder that holds one of these. That tells a dependency
    /// from any other word, and keeps the box from having just any folder offered.
    pub marks: &'static [&'static str],
    /// A folder in which the tool links to dependencies.
    pub links: Option<&'static str>,
    /// The first words of the commands that take such a path as an argument.
    pub commands: &'static [&'static str],
}

const PLAIN: Manifest =
    Manifest { files: &[], comment: Some("#"), base: "", marks: &[], links: None, commands: &[] };

/// What may stand before a path.
pub const SCHEMES: [&str; 4] = ["file://", "file:", "link:", "portal:"];

pub const MANIFESTS: &[Manifest] = &[
    Manifest {
        files: &[".git/objects/info/alternates"],
        base: ".git/objects",
        marks: &["pack"],
        ..PLAIN
    },
    // The repository of a linked worktree.
    Manifest { files: &["objects/info/alternates"], base: "objects", marks: &["pack"], ..PLAIN },
    Manifest {
        marks: &[".git", "objects/pack"],
        commands: &["git clone", "git submodule add"],
        ..PLAIN
    },
    Manifest {
        files: &["package.json", "pnpm-workspace.yaml"],
        marks: &["package.json"],
        links: Some("node_modules"),
        commands: &["npm", "pnpm", "yarn", "bun"],
        ..PLAIN
    },
    Manifest {
        files: &["Cargo.toml", ".cargo/config.toml"],
        marks: &["Cargo.toml"],
        commands: &["cargo"],
        ..PLAIN
    },
    Manifest {
        files: &["go.mod", "go.work"],
        comment: Some("//"),
        marks: &["go.mod"],
        commands: &["go"],
        ..PLAIN
    },
    Manifest {
        files: &["pyproject.toml", "requirements.txt", "requirements-dev.txt", "Pipfile"],
        marks: &["pyproject.toml", "setup.py"],
        commands: &["pip", "pip3", "python -m pip", "python3 -m pip", "uv", "poetry"],
        ..PLAIN
    },
    Manifest { files: &["Gemfile"], marks: &["Gemfile"], commands: &["bundle"], ..PLAIN },
    Manifest { files: &["composer.json"], marks: &["composer.json"], ..PLAIN },
    Manifest { files: &["pom.xml"], comment: Some("<!--"), marks: &["pom.xml"], ..PLAIN },
    Manifest {
        files: &["settings.gradle", "settings.gradle.kts"],
        comment: Some("//"),
        marks: &["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"],
        ..PLAIN
    },
    Manifest { files: &["pubspec.yaml"], marks: &["pubspec.yaml"], ..PLAIN },
    Manifest { files: &["mix.exs"], marks: &["mix.exs"], ..PLAIN },
];
