//! A project's `.tool-versions` as Dockerfile lines that copy each tool from its makers' image.
//!
//! A box can write that file, and a build has the network. So it picks only among these tools, and
//! only by a version number: no plugin runs, and no other text of it reaches the engine.

pub const FILE: &str = ".tool-versions";

struct Tool {
    names: &'static [&'static str],
    /// `{}` stands for the version.
    image: &'static str,
    /// What to copy from the image, and where to.
    folders: &'static [(&'static str, &'static str)],
    /// Dockerfile lines that follow the copy.
    then: &'static str,
}

/// Python and Ruby cannot be relocated, so they are copied into the base image's `/usr/local`.
const TOOLS: [Tool; 8] = [
    Tool {
        names: &["nodejs", "node"],
        image: "node:{}-slim",
        folders: &[("/usr/local", "/opt/node")],
        then: "ENV PATH=/opt/node/bin:$PATH",
    },
    Tool {
        names: &["python"],
        image: "python:{}-slim-bookworm",
        folders: &[("/usr/local", "/usr/local")],
        then: "RUN ldconfig",
    },
    Tool {
        names: &["ruby"],
        image: "ruby:{}-slim-bookworm",
        folders: &[("/usr/local", "/usr/local")],
        then: "RUN ldconfig\nENV GEM_HOME=/home/boxgate/.gem PATH=$PATH:/home/boxgate/.gem/bin",
    },
    Tool {
        names: &["golang", "go"],
        image: "golang:{}",
        folders: &[("/usr/local/go", "/opt/go")],
        then: "ENV PATH=/opt/go/bin:$PATH",
    },
    Tool {
        names: &["rust"],
        image: "rust:{}-slim",
        folders: &[("/usr/local/rustup", "/opt/rustup"), ("/usr/local/cargo", "/opt/cargo")],
        then: "ENV RUSTUP_HOME=/opt/rustup PATH=/opt/cargo/bin:$PATH",
    },
    Tool {
        names: &["java"],
        image: "eclipse-temurin:{}-jdk",
        folders: &[("/opt/java/openjdk", "/opt/java")],
        then: "ENV JAVA_HOME=/opt/java PATH=/opt/java/bin:$PATH",
    },
    Tool {
        names: &["bun"],
        image: "oven/bun:{}",
        folders: &[("/usr/local/bin", "/opt/bun")],
        then: "ENV PATH=/opt/bun:$PATH",
    },
    Tool {
        names: &["deno"],
        image: "denoland/deno:bin-{}",
        folders: &[("/deno", "/usr/local/bin/deno")],
        then: "",
    },
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tools {
    /// Each tool's index in `TOOLS`, and its version.
    pinned: std::collections::BTreeMap<usize, String>,
    /// The lines for which we have no image.
    pub left_out: Vec<String>,
}

impl Tools {
    pub fn parse(text: &str) -> Self {
        let mut tools = Self::default();
        for line in text.lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            // Later versions on a line are fallbacks.
            let (Some(name), Some(version)) = (words.next(), words.next()) else { continue };
            let tool = TOOLS.iter().position(|tool| tool.names.contains(&name));
            match tool.zip(number(name, version)) {
                _ if version == "system" => {}
                Some((tool, version)) => _ = tools.pinned.entry(tool).or_insert(version.into()),
                None => tools.left_out.push(format!("{name} {version}")),
            }
        }
        tools
    }

    pub fn dockerfile(&self, base: &str) -> Option<String> {
        let (mut stages, mut steps) = (String::new(), String::new());
        for (tool, version) in &self.pinned {
            let Tool { names: [name, ..], image, folders, then } = &TOOLS[*tool] else { continue };
            stages += &format!("FROM {} AS {name}\n", image.replace("{}", version));
            steps.extend(
                folders.iter().map(|(from, to)| format!("COPY --from={name} {from} {to}\n")),
            );
            steps += &format!("{then}\n");
        }
        (!stages.is_empty()).then(|| format!("{stages}FROM {base}\n{steps}"))
    }
}

fn number<'a>(name: &str, version: &'a str) -> Option<&'a str> {
    let version = match name {
        // As in `temurin-21.0.2+13`, of which the images name only the first number reliably.
        "java" => version.rsplit('-').next()?.split(['.', '+']).next()?,
        _ => version.strip_prefix('v').unwrap_or(version),
    };
    let is_number =
        |part: &str| (1..=3).contains(&part.len()) && part.bytes().all(|it| it.is_ascii_digit());
    (version.split('.').count() <= 3 && version.split('.').all(is_number)).then_some(version)
}
