//! A key that is set beside a gateway's variable goes to that gateway alone. A loopback server
//! stands in for the company's proxy, so that a request for a vendor could not leave this machine.

use serde_json::json;

use crate::support::*;

fn behind_proxy() -> (World, Server) {
    let (mut world, proxy) = (World::new(), Server::saying("from outside"));
    ["HTTP_PROXY", "HTTPS_PROXY"].into_iter().for_each(|name| world.set(name, proxy.url()));
    world.set("NO_PROXY", "127.0.0.1");
    (world, proxy)
}

/// Runs a preset whose program makes one request to the broker. Returns the editor's error.
fn call_model(world: &World, agent: &str, settings: &str, route: &str) -> String {
    let command = json!(["curl", "-s", "-d", "x", format!("http://127.0.0.1:29171{route}")]);
    world.settings(&format!("[agents.{agent}]\ncommand = {command}\n{settings}"));
    Editor::spawn(world, &[agent]).call("initialize", Editor::greeting())["error"].to_string()
}

#[test]
fn every_presets_key_goes_to_its_gateway_alone() {
    let (mut world, proxy) = behind_proxy();
    let plain = world.env.clone();
    // The agent, its key, the gateway's variable and path, the route, and what the gateway gets.
    for case in [
        "claude ANTHROPIC_API_KEY ANTHROPIC_BASE_URL /team /v1/messages /team/v1/messages",
        "claude ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL / /v1/messages /v1/messages",
        "codex OPENAI_API_KEY OPENAI_BASE_URL /v1 /v1/responses /v1/responses",
        "gemini GEMINI_API_KEY GOOGLE_GEMINI_BASE_URL / /v1beta/models/m /v1beta/models/m",
        "gemini GOOGLE_API_KEY GOOGLE_VERTEX_BASE_URL / /v1beta/models/m /v1beta/models/m",
        "opencode ANTHROPIC_API_KEY ANTHROPIC_BASE_URL / /v1/messages /v1/messages",
        "opencode ANTHROPIC_API_KEY ANTHROPIC_BASE_URL /team/v1/ /v1/messages /team/v1/messages",
        "opencode OPENAI_API_KEY OPENAI_BASE_URL /openai /v1/responses /openai/responses",
        "grok XAI_API_KEY GROK_XAI_API_BASE_URL /v1 /v1/responses /v1/responses",
        "grok XAI_API_KEY GROK_MODELS_BASE_URL /v1 /v1/responses /v1/responses",
    ] {
        let words: Vec<_> = case.split(' ').collect();
        let [agent, key, variable, path, route, target] = words.try_into().unwrap();
        let gateway = Server::saying("an answer");
        world.env = plain.clone();
        world.set(key, SECRET);
        world.set(variable, gateway.url() + path);
        call_model(&world, agent, "", route);
        let [request] = &gateway.received()[..] else { panic!("{case}") };
        assert_eq!(request.target, target, "{case}");
        assert!(request.headers.values().any(|value| value.ends_with(SECRET)), "{case}");
        assert!(proxy.received().is_empty(), "{case}");
    }
}

#[test]
fn a_gateway_gets_no_other_key_and_a_wrong_url_stops_the_start() {
    let (mut world, proxy) = behind_proxy();
    let [own, other, in_settings] = [(); 3].map(|()| Server::saying("an answer"));
    let counts = || [&own, &other, &in_settings, &proxy].map(|server| server.received().len());
    world.set("OPENAI_API_KEY", SECRET);
    world.set("OPENAI_BASE_URL", own.url());
    world.set("ANTHROPIC_BASE_URL", other.url());
    call_model(&world, "opencode", "", "/v1/responses");
    assert_eq!(counts(), [1, 0, 0, 0]);

    let upstream = format!("upstream = \"{}\"", in_settings.url());
    call_model(&world, "opencode", &upstream, "/v1/responses");
    assert_eq!(counts(), [1, 0, 1, 0]);

    world.set("OPENAI_BASE_URL", "no URL");
    assert!(call_model(&world, "opencode", "", "/v1/responses").contains("OPENAI_BASE_URL"));
    assert_eq!(counts(), [1, 0, 1, 0]);
}
