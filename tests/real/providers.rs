//! Real agents reach Bedrock, Vertex and local models, with the credential on the host.

use ring::hmac;
use serde_json::json;

use crate::model::{DONE, Model, Step};
use crate::support::{Editor, Received, SECRET, World};
use crate::tools::{self, KEY};

const PROFILE: &str =
    "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/x7k2m9q4w1zp";

fn world_with(variables: &[(&str, &str)]) -> (World, Model) {
    let (mut world, model) = (tools::world_for_agents(), Model::start());
    for (name, value) in variables {
        world.set(name, value.replace("{model}", &model.url()));
    }
    (world, model)
}

/// Stands in for a cloud's command-line tool, which needs the cloud.
fn add_tool(world: &mut World, name: &str, printing: &str) {
    world.write("../printed", printing);
    let script = world
        .script(format!("../cloud/{name}"), "#!/bin/sh\necho \"$*\" >>~/calls; cat ~/printed\n");
    world.put_on_path(script.parent().unwrap());
}

/// Returns the model's last request.
fn completes_a_turn(world: &World, model: &Model, agent: &str) -> Received {
    model.will([Step::Run(tools::snooping(world))]);
    let (mut editor, session) = Editor::in_session(world, &[agent]);
    let turn = editor.prompt(&session, "do the task", "allow_once");
    assert!(turn.text().contains(DONE), "{turn:#?}");
    let told = model.told();
    assert!(told.contains("about project") && !told.contains(KEY) && !told.contains(SECRET));
    model
        .requests()
        .into_iter()
        .rfind(|it| it.body.windows(13).any(|it| it == b"about project"))
        .unwrap()
}

/// The signature that Bedrock would compute from what it has received.
fn signature_of(request: &Received) -> String {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let hash = |bytes: &[u8]| hex(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
    let names = ["host", "x-amz-date", "x-amz-security-token"];
    let lines = names.map(|name| format!("{name}:{}\n", request.headers[name])).concat();
    let path = request.target.replace('%', "%25").replace(':', "%3A");
    let canonical =
        format!("POST\n{path}\n\n{lines}\n{}\n{}", names.join(";"), hash(&request.body));
    let time = &request.headers["x-amz-date"];
    let scope = format!("{}/eu-west-1/bedrock/aws4_request", &time[..8]);
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(canonical.as_bytes()));
    hex(&scope.split('/').chain([&*text]).fold(format!("AWS4{KEY}").into_bytes(), |key, part| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().into()
    }))
}

#[test]
#[ignore = "needs the Claude adapter; run make test-full"]
fn claudes_requests_to_bedrock_are_signed_on_the_host() {
    let (mut world, model) = world_with(&[
        ("CLAUDE_CODE_USE_BEDROCK", "1"),
        ("AWS_REGION", "eu-west-1"),
        ("ANTHROPIC_BEDROCK_BASE_URL", "{model}"),
        ("ANTHROPIC_MODEL", PROFILE),
    ]);
    let keys = json!({ "Version": 1, "AccessKeyId": "MADEUPID", "SecretAccessKey": KEY, "SessionToken": SECRET });
    add_tool(&mut world, "aws", &keys.to_string());
    let request = completes_a_turn(&world, &model, "claude");
    assert!(request.target.contains("profile%2Fx7k2m9q4w1zp/invoke"), "{}", request.target);
    assert_eq!(request.headers["x-amz-security-token"], SECRET);
    assert!(request.headers["authorization"].ends_with(&signature_of(&request)));
    assert_eq!(world.read("../calls"), "configure export-credentials --format process\n");
}

#[test]
#[ignore = "needs the Claude adapter; run make test-full"]
fn claude_reaches_vertex_with_a_token_from_the_host() {
    let (mut world, model) = world_with(&[]);
    let env = json!({ "CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "global", "ANTHROPIC_VERTEX_PROJECT_ID": "my-project", "ANTHROPIC_VERTEX_BASE_URL": model.url() + "/v1" });
    world.write("../.claude/settings.json", &json!({ "env": env }).to_string());
    add_tool(&mut world, "gcloud", KEY);
    let request = completes_a_turn(&world, &model, "claude");
    assert!(
        request
            .target
            .starts_with("/v1/projects/my-project/locations/global/publishers/anthropic/models/")
    );
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
}

#[test]
#[ignore = "needs Gemini; run make test-full"]
fn gemini_reaches_vertex_with_a_token_from_the_host() {
    let (mut world, model) = world_with(&[
        ("GOOGLE_GENAI_USE_VERTEXAI", "true"),
        ("GOOGLE_CLOUD_PROJECT", "my-project"),
        ("GOOGLE_CLOUD_LOCATION", "europe-west4"),
        ("GOOGLE_VERTEX_BASE_URL", "{model}"),
    ]);
    add_tool(&mut world, "gcloud", KEY);
    let request = completes_a_turn(&world, &model, "gemini");
    assert!(request.target.starts_with(
        "/v1beta1/projects/my-project/locations/europe-west4/publishers/google/models/"
    ));
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert!(!request.headers.contains_key("x-goog-api-key"));
}

#[test]
#[ignore = "needs opencode; run make test-full"]
fn opencode_reaches_a_local_model_with_no_key() {
    let (world, model) = world_with(&[("ANTHROPIC_API_KEY", KEY)]);
    let local = json!({ "npm": "@ai-sdk/openai-compatible", "options": { "baseURL": model.url() + "/v1" }, "models": { "small": {} } });
    let settings = json!({ "model": "ollama/small", "provider": { "ollama": local } });
    world.write("../.config/opencode/opencode.json", &settings.to_string());
    let (mut editor, session) = Editor::in_session(&world, &["opencode"]);
    assert_eq!(editor.prompt(&session, "hello", "reject_once").text(), DONE);
    let request = model.requests().pop().unwrap();
    assert_eq!(request.target, "/v1/chat/completions");
    assert!(
        !request.headers.contains_key("authorization")
            && !request.headers.contains_key("x-api-key")
    );
}
