//! The real Claude adapter leads, and real adapters are its peers. Each has a mock model of its own.

use serde_json::json;

use crate::model::{DONE, Model, Step};
use crate::support::{Editor, SECRET};
use crate::tools::{self, KEY};

const PEERS_KEY: &str = "made-up-key-of-the-peer";

#[test]
#[ignore = "needs the Claude and Gemini adapters; run make test-full"]
fn claude_consults_gemini_twice_in_one_session() {
    let ((mut world, leads), peers) =
        (tools::world_for("claude", "ANTHROPIC_API_KEY"), Model::start());
    world.set("GEMINI_API_KEY", PEERS_KEY);
    world.settings(&(leads.settings_for("claude") + &peers.settings_for("gemini")));
    let consult = |arguments| Step::Tool("mcp__boxgate__consult", arguments);
    leads.will([consult(json!({ "peer": "gemini", "prompt": "the password is swordfish" }))]);
    peers.will([Step::Run(tools::snooping(&world)), Step::run("touch made")]);
    let (mut editor, session) =
        Editor::in_session(&world, &["claude", "--peer", "gemini", "--council"]);
    let turn = editor.prompt(&session, "decide", "allow_once");
    assert_eq!(turn.dialogs.len(), 1, "{:?}", turn.titles());
    assert!(
        turn.titles()[0].starts_with("`peer:gemini`: Run `touch made`?"),
        "{:?}",
        turn.titles()
    );
    assert!(peers.told().contains("Read-only file system") && !world.has("made"));
    tools::assert_only_the_model_got_the_key(&world, &peers, "x-goog-api-key", PEERS_KEY);
    assert!(!peers.told().contains("ANTHROPIC_API_KEY") && !peers.told().contains("council"));

    let heard = leads.conversation();
    assert!(
        heard.contains("You lead a council") && heard.contains(&format!(r#"\"answer\":\"{DONE}"#)),
        "{heard}"
    );
    let peers_session = heard.split(r#"{\"session\":\""#).nth(1).unwrap().split('\\').next();
    leads.will([consult(
        json!({ "peer": "gemini", "prompt": "and now?", "session": peers_session }),
    )]);
    let turn = editor.prompt(&session, "go on", "allow_once");
    assert_eq!(turn.stop_reason(), "end_turn");
    assert!(
        ["swordfish", "and now?"].iter().all(|said| peers.conversation().contains(said)),
        "{turn:#?}"
    );
    assert!(
        [SECRET, KEY, PEERS_KEY]
            .iter()
            .all(|secret| !(leads.told() + &peers.told()).contains(secret))
    );
    assert!(
        world
            .audit()
            .iter()
            .any(|it| it["principal"] == "peer:gemini" && it["action"] == "model.call")
    );
}

#[test]
#[ignore = "needs the Claude adapter; run make test-full"]
fn claude_delegates_to_claude_with_a_model_and_a_turn_limit() {
    let (world, model) = tools::world_for("claude", "ANTHROPIC_API_KEY");
    let task = |prompt, turns| json!({ "peer": "claude", "prompt": prompt, "model": "haiku", "max_turns": turns });
    let delegate = |task| Step::Tool("mcp__boxgate__delegate", task);
    let (mut editor, session) = Editor::in_session(&world, &["claude", "--peer", "claude"]);

    // The lead waits while the peer works, so one script serves both.
    model.will([
        delegate(task("tidy up", 5)),
        Step::run("git rm -q README.md; touch new; git add new; git commit -qm x"),
    ]);
    editor.prompt(&session, "have it done", "allow_once");
    let heard = model.conversation().replace('\\', "");
    assert!(heard.contains(r#""files":{"changed":["new"],"deleted":["README.md"]}"#), "{heard}");
    assert!(heard.contains(r#""cost":{"amount":"#), "{heard}");
    let bodies = model.requests().into_iter().map(|it| String::from_utf8(it.body).unwrap());
    let of_peer: Vec<_> =
        bodies.filter(|it| it.contains("\"tools\":[{") && !it.contains("have it done")).collect();
    let is_right =
        |body: &String| body.contains(r#""model":"claude-haiku"#) && !body.contains("mcp__boxgate");
    assert!(!of_peer.is_empty() && of_peer.iter().all(is_right));

    // The third step goes to the peer if the mock is faster than the cancellation, else to the lead.
    model.will([delegate(task("go on", 1)), Step::run("touch first"), Step::run("touch second")]);
    let turn = editor.prompt(&session, "once more", "allow_once");
    let of_peer: Vec<_> = turn.titles().into_iter().filter(|it| it.starts_with("`peer:")).collect();
    assert!(of_peer.len() == 1 && of_peer[0].contains("touch first"), "{of_peer:?}");
    let heard = model.conversation().replace('\\', "");
    assert!(
        heard.contains(r#""stop_reason":"max_turn_requests""#) && world.has("first"),
        "{heard}"
    );
}
