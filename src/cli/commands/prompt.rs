//! `boxgate prompt`: one turn, attended on the terminal.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use crate::base::config::Overrides;
use crate::base::error::{Context, Error, Result};
use crate::base::text;
use crate::cli::terminal;
use crate::headless::{Attendant, Client, Heard, Next};
use crate::launch::agents::Choice;
use crate::launch::current_directory;

#[derive(clap::Args)]
pub struct Args {
    /// claude, codex, gemini, opencode, grok, shell, or an agent from the settings, as NAME or NAME@ACCOUNT
    agent: String,
    /// The prompt, or - to read it from stdin
    text: String,
    #[command(flatten)]
    flags: Overrides,
    #[command(flatten)]
    peers: crate::cli::peers::Args,
}

struct Terminal {
    /// The shell agent's answer is its command's output. Its words go to stderr.
    is_shell: bool,
    last_command_failed: bool,
    ends_in_newline: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let app = args.peers.app_for(args.flags, Choice::named(&args.agent)?)?;
    let text = if args.text == "-" {
        std::io::read_to_string(std::io::stdin()).context("cannot read the prompt")?
    } else {
        args.text
    };
    app.install_if_missing().await?;
    let is_shell = app.agent == Choice::Shell;
    let terminal = Terminal { is_shell, last_command_failed: false, ends_in_newline: true };
    let mut client = Client::start(app, terminal, &TaskTracker::new());
    let outcome = converse(&mut client, &text).await;
    client.close().await;
    outcome
}

async fn converse(client: &mut Client<Terminal>, text: &str) -> Result<ExitCode> {
    let capabilities = json!({ "_meta": { "terminal_output": client.attendant.is_shell } });
    client.initialize("boxgate", capabilities).await?;
    let place = json!({ "cwd": current_directory()?.to_string_lossy(), "mcpServers": [] });
    let session = client.call("session/new", place).await?;
    let result = client.prompt(&session["sessionId"], text).await?;
    let terminal = &mut client.attendant;
    if !terminal.ends_in_newline && !terminal.is_shell {
        terminal.show("\n");
    }
    match result["stopReason"].as_str() {
        Some("end_turn") => Ok(u8::from(terminal.is_shell && terminal.last_command_failed).into()),
        reason => Err(Error::new(format!(
            "the turn stopped early: {}",
            text::one_line(reason.unwrap_or("no reason given"))
        ))),
    }
}

impl Attendant for Terminal {
    fn follow(&mut self, heard: Heard) -> Next {
        let note =
            |note: &str| _ = writeln!(crate::base::log::Stderr, "{}", text::printable(note.trim()));
        match heard {
            Heard::Notice(notice) => note(&format!("boxgate: {notice}")),
            Heard::Message("Exit status 0.\n") if self.is_shell => {}
            Heard::Message(text) if self.is_shell && self.last_command_failed => note(text),
            Heard::Message(text) => self.show(text),
            Heard::Update(update) if update["sessionUpdate"] == "tool_call" && !self.is_shell => {
                note(&format!("[{}]", text::one_line(update["title"].as_str().unwrap_or_default())))
            }
            Heard::Update(update)
                if update["sessionUpdate"] == "tool_call_update" && self.is_shell =>
            {
                self.last_command_failed = update["status"] == "failed";
                let output = update["_meta"]["terminal_output"]["data"].as_str();
                output.into_iter().for_each(|output| self.show(output));
            }
            Heard::Update(_) => {}
        }
        Next::Continue
    }

    async fn decide(&mut self, dialog: Value) -> Result<Option<Value>, &'static str> {
        let options = dialog["options"].as_array().cloned().unwrap_or_default();
        let listed: String = options
            .iter()
            .zip(1..)
            .map(|(option, number)| {
                format!("\n  {number}) {}", option["name"].as_str().unwrap_or_default())
            })
            .collect();
        let title = dialog["toolCall"]["title"].as_str().unwrap_or_default();
        let body = body_of(&dialog["toolCall"]);
        let question = format!("{body}\n{title}{listed}\nYour choice (Enter rejects):");
        let typed = tokio::task::spawn_blocking(move || terminal::ask(&question)).await;
        let typed = typed.ok().flatten().ok_or("there is no terminal to ask on")?;
        let by_number =
            typed.parse::<usize>().ok().and_then(|number| options.get(number.checked_sub(1)?));
        let kind = if typed == "y" || typed == "yes" { "allow_once" } else { "reject_once" };
        let picked = by_number.or_else(|| options.iter().find(|option| option["kind"] == kind));
        Ok(picked.map(|option| option["optionId"].clone()))
    }
}

/// What an editor shows under a dialog's title. The bar keeps it from passing for a question.
fn body_of(tool_call: &Value) -> String {
    let mut shown = String::new();
    let mut add = |mark: &str, lines: &[&str]| {
        lines.iter().for_each(|line| shown += &format!("\n  |{mark} {line}"));
    };
    for item in tool_call["content"].as_array().into_iter().flatten() {
        let [text, old, new] = [&item["content"]["text"], &item["oldText"], &item["newText"]]
            .map(|text| text.as_str().unwrap_or_default().lines().collect::<Vec<_>>());
        let start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        let (old, new) = (&old[start..], &new[start..]);
        let end =
            old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
        add("", &text);
        add("-", &old[..old.len() - end]);
        add("+", &new[..new.len() - end]);
    }
    shown
}

impl Terminal {
    /// An escape sequence from the box could redraw a question that the user is about to answer.
    fn show(&mut self, text: &str) {
        let mut stdout = std::io::stdout();
        let shown = if stdout.is_terminal() { text::printable(text) } else { text.to_owned() };
        self.ends_in_newline =
            text.chars().last().map_or(self.ends_in_newline, |last| last == '\n');
        _ = stdout.write_all(shown.as_bytes()).and_then(|()| stdout.flush());
    }
}

#[cfg(test)]
#[test]
fn a_dialogs_text_and_changed_lines_are_shown() {
    let diff = json!({ "type": "diff", "oldText": "a\nb\nc", "newText": "a\nB\nb2\nc" });
    let text = json!({ "type": "content", "content": { "text": "one\ntwo" } });
    let shown = body_of(&json!({ "content": [text, diff] }));
    assert_eq!(shown, "\n  | one\n  | two\n  |- b\n  |+ B\n  |+ b2");
}
