//! Claude's own login against a mock issuer, and the subscription that the host then brokers.

use serde_json::Value;

use crate::model::{DONE, Model, Step};
use crate::signing_in::{put_behind_proxy, sign_in};
use crate::support::{Editor, Issuer, World};
use crate::tools;

/// Within boxgate's margin, so that every model request needs a refresh.
const SHORT_LIFETIME: u64 = 30;

#[test]
#[ignore = "needs the Claude adapter and openssl; run make test-full"]
fn a_subscription_lasts_through_two_boxes_and_a_restart_and_enters_none() {
    let (mut world, model, issuer) =
        (tools::world_for_agents(), Model::start(), Issuer::start(SHORT_LIFETIME));
    world.settings(&model.settings_for("claude"));
    put_behind_proxy(&mut world, &issuer.server);
    let printed = sign_in(&mut world, "claude@work");
    assert!(
        printed.contains(&format!("Signed in to claude@work as {}", Issuer::USER)),
        "{printed}"
    );
    let by_login = issuer.ledger().issued;

    let snoop = || {
        Step::Run(format!(
            "{}; grep -Rh made-u[p] ~ /run /tmp/claude*; env | grep ^CLAUDE",
            tools::snooping(&world)
        ))
    };
    model.will([snoop(), snoop()]);
    let mut editors = [world.project.clone(), world.repository("other")].map(|project| {
        let mut command = world.command(World::binary());
        let mut editor = Editor::of(command.args(["acp", "claude@work"]).current_dir(&project));
        editor.initialize();
        let session = editor.new_session(&project);
        (editor, session)
    });
    let turns = editors.each_mut().map(|(editor, session)| editor.begin_prompt(session, "look"));
    for ((editor, _), turn) in editors.iter_mut().zip(turns) {
        let turn = editor.finish(&turn, "allow_once");
        assert!(turn.stop_reason() == "end_turn" && turn.text().contains(DONE), "{turn:#?}");
        editor.close();
    }
    let before_restart = issuer.ledger().issued;
    assert!(before_restart >= by_login + 4);

    issuer.ledger().lifetime = 3600;
    for _ in 0..2 {
        assert!(world.boxgate(&["prompt", "claude@work", "again"]).ok().contains(DONE));
    }
    assert_eq!(issuer.ledger().issued, before_restart + 1);
    assert_eq!(issuer.ledger().refusals, 0);

    for request in model.requests() {
        assert!(
            request.headers["authorization"].starts_with(&format!("Bearer {}", Issuer::ACCESS))
        );
        assert!(request.headers["anthropic-beta"].contains("oauth-"), "{:?}", request.headers);
    }
    let told = model.told();
    assert!(told.contains("=boxgate-placeholder"), "{told}");
    assert!(!told.contains(Issuer::ACCESS) && !told.contains(Issuer::REFRESH));
    let holders =
        world.host("cd ~/.local/share/boxgate; grep -rlE 'made-up-(access|refresh)' . ~/.cache");
    assert_eq!(holders, "./accounts/claude/work/tokens.json\n");

    // The host's refresh names the client as Claude's own request for the login did.
    let asked =
        issuer.server.received().into_iter().filter(|request| request.target.ends_with("/token"));
    let asked: Vec<Value> =
        asked.map(|request| serde_json::from_slice(&request.body).unwrap()).collect();
    assert!(asked.iter().all(|body| body["client_id"] == asked[0]["client_id"]));
}

#[test]
#[ignore = "needs the Claude adapter and openssl; run make test-full"]
fn a_thread_goes_on_after_the_user_signs_in() {
    let (mut world, model, issuer) =
        (tools::world_for_agents(), Model::start(), Issuer::start(3600));
    world.settings(&model.settings_for("claude"));
    put_behind_proxy(&mut world, &issuer.server);
    let (mut editor, session) = Editor::in_session(&world, &["claude"]);
    let refused = editor.prompt(&session, "hello", "reject_once");
    assert_eq!(refused.response["error"]["code"], -32000, "{refused:#?}");
    sign_in(&mut world, "claude");
    let turn = editor.prompt(&session, "hello again", "reject_once");
    assert!(turn.text().contains(DONE), "{turn:#?}");
}
