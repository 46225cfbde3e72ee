//! `boxgate prompt`: one turn, with its output and its dialogs on the terminal.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use crate::acp::messages::{OpenSessionRequest, to_json};
use crate::base::config::Overrides;
use crate::base::error::{Context, Error, Result};
use crate::base::{log, text};
use crate::cli::{fails_if, terminal};
use crate::gate::{Dialog, OptionKind, Reply};
use crate::headless::{Client, Frontend, Next, TurnEvent};
use crate::launch::agents::AgentChoice;
use crate::launch::{adapters, current_directory};

#[derive(clap::Args)]
pub struct Args {
    /// claude, codex, gemini, opencode, grok, shell, or an agent from the settings, as NAME or NAME@ACCOUNT
    agent: String,
    /// The prompt, or - to read it from stdin
    text: String,
    #[command(flatten)]
    flags: Overrides,
    #[command(flatten)]
    fork: super::fork::Flag,
    #[command(flatten)]
    peers: crate::cli::peers::Args,
}

struct Terminal {
    /// The shell agent's answer is its command's output, so its report of a failure goes to stderr.
    is_shell: bool,
    last_command_failed: bool,
    ends_in_newline: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let app = args.peers.app_for(args.flags, AgentChoice::named(&args.agent)?)?;
    app.fork.replace(args.fork.fork);
    let text = if args.text == "-" {
        std::io::read_to_string(std::io::stdin()).context("cannot read the prompt")?
    } else {
        args.text
    };
    adapters::install_if_missing(&app).await?;
    let is_shell = app.agent == AgentChoice::Shell;
    let terminal = Terminal { is_shell, last_command_failed: false, ends_in_newline: true };
    let mut client = Client::start(app, terminal, &TaskTracker::new());
    let outcome = run_turn(&mut client, &text).await;
    client.close().await;
    outcome
}

async fn run_turn(client: &mut Client<Terminal>, text: &str) -> Result<ExitCode> {
    let capabilities = json!({ "_meta": { "terminal_output": client.frontend.is_shell } });
    client.initialize("boxgate", capabilities).await?;
    let cwd = current_directory()?.to_string_lossy().into_owned();
    let params = OpenSessionRequest { cwd: &cwd, mcp_servers: &[], session_id: None };
    let opened = client.call("session/new", to_json(params)).await?;
    let result = client.prompt(opened["sessionId"].as_str().unwrap_or_default(), text).await?;
    let terminal = &mut client.frontend;
    if !terminal.ends_in_newline && !terminal.is_shell {
        terminal.show("\n");
    }
    match result["stopReason"].as_str() {
        Some("end_turn") => Ok(fails_if(terminal.is_shell && terminal.last_command_failed)),
        reason => Err(Error::new(format!(
            "the turn stopped early: {}",
            text::one_line(reason.unwrap_or("no reason given"))
        ))),
    }
}

impl Frontend for Terminal {
    fn on_event(&mut self, event: TurnEvent) -> Next {
        let note = |note: &str| _ = writeln!(log::Stderr, "{}", text::printable(note.trim()));
        match event {
            TurnEvent::Notice(notice) => note(&format!("boxgate: {notice}")),
            TurnEvent::Message("Exit status 0.\n") if self.is_shell => {}
            TurnEvent::Message(text) if self.is_shell && self.last_command_failed => note(text),
            TurnEvent::Message(text) => self.show(text),
            TurnEvent::Update(update)
                if update["sessionUpdate"] == "tool_call" && !self.is_shell =>
            {
                note(&format!("[{}]", text::one_line(update["title"].as_str().unwrap_or_default())))
            }
            TurnEvent::Update(update)
                if update["sessionUpdate"] == "tool_call_update" && self.is_shell =>
            {
                self.last_command_failed = update["status"] == "failed";
                if let Some(output) = update["_meta"]["terminal_output"]["data"].as_str() {
                    self.show(output);
                }
            }
            TurnEvent::Update(_) => {}
        }
        Next::Continue
    }

    async fn on_dialog(&mut self, dialog: Dialog) -> Reply {
        let Dialog { title, note, details, options, .. } = dialog;
        let note = note.map(|note| format!(" {note}")).unwrap_or_default();
        let numbered = options.iter().zip(1..);
        let listed: String =
            numbered.map(|(it, number)| format!("\n  {number}) {}", it.name)).collect();
        let body = body_of(&Value::Object(details));
        let question = format!("{body}\n{title}{note}{listed}\nYour choice (Enter rejects):");
        let typed = tokio::task::spawn_blocking(move || terminal::ask(&question)).await;
        let Ok(Some(typed)) = typed else { return Reply::Nobody("there is no terminal to ask on") };
        let by_number =
            typed.parse::<usize>().ok().and_then(|number| options.get(number.checked_sub(1)?));
        let is_yes = typed == "y" || typed == "yes";
        let kind = if is_yes { OptionKind::AllowOnce } else { OptionKind::RejectOnce };
        let picked = by_number.or_else(|| options.iter().find(|option| option.kind == kind));
        picked.map_or(Reply::Cancelled, |option| Reply::Selected(option.id.clone()))
    }
}

/// What an editor would show under a dialog's title. Each line starts with a bar, so that text from
/// the box cannot pass for a question.
fn body_of(tool_call: &Value) -> String {
    let mut shown = String::new();
    let mut add = |mark: &str, lines: &[&str]| {
        for line in lines {
            shown += &format!("\n  |{mark} {line}");
        }
    };
    for item in tool_call["content"].as_array().into_iter().flatten() {
        let [text, old, new] = [&item["content"]["text"], &item["oldText"], &item["newText"]]
            .map(|text| text.as_str().unwrap_or_default().lines().collect::<Vec<_>>());
        let start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        let (old, new) = (&old[start..], &new[start..]);
        let end =
            old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
        add("", &terminal::without_fences(&text.join("\n")).collect::<Vec<_>>());
        add("-", &old[..old.len() - end]);
        add("+", &new[..new.len() - end]);
    }
    shown
}

impl Terminal {
    /// On a terminal, escape sequences from the box are made harmless, because one could redraw a
    /// question that the user is about to answer.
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
