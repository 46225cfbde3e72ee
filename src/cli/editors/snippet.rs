//! Snippets for editors that are set up in code. The block on the editor's page is the template.

use super::Registration;

/// The program and agent that the pages show.
pub const EXAMPLE_PROGRAM: &str = "/absolute/path/to/boxgate";
pub const EXAMPLE_AGENT: &str = "claude";

#[derive(Clone, Copy)]
pub enum Language {
    Lua,
    Elisp,
}

pub struct Snippet {
    pub(super) page: &'static str,
    pub(super) language: Language,
    pub instruction: &'static str,
}

impl Snippet {
    /// Replaces whole string literals in one pass, so that no inserted value is mistaken for a
    /// placeholder.
    pub fn render(&self, registration: &Registration) -> String {
        let fence = match self.language {
            Language::Lua => "```lua",
            Language::Elisp => "```elisp",
        };
        let block = self.page.lines().skip_while(|line| *line != fence).skip(1);
        let fill = |part: &str| match part {
            EXAMPLE_PROGRAM => self.escape(&registration.program),
            EXAMPLE_AGENT => self.escape(&registration.agent),
            _ if part.strip_prefix("boxgate-") == Some(EXAMPLE_AGENT) => {
                self.escape(&registration.name())
            }
            _ => part.to_owned(),
        };
        block
            .take_while(|line| *line != "```")
            .map(|line| line.split('"').map(fill).collect::<Vec<_>>().join("\"") + "\n")
            .collect()
    }

    fn escape(&self, text: &str) -> String {
        let escape = |c: char| match self.language {
            _ if c == '"' || c == '\\' => format!("\\{c}"),
            Language::Lua if c.is_control() => format!("\\u{{{:x}}}", u32::from(c)),
            Language::Elisp if c.is_control() => format!("\\u{:04x}", u32::from(c)),
            _ => c.to_string(),
        };
        text.chars().map(escape).collect()
    }
}
