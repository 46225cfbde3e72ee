//! Placeholders that become real values on their way to their own hosts, and rules that name a
//! method and a path.

use serde_json::Value;

use crate::support::*;

const RANDOM: &str = "4eC39HqLyjWDarjtT1zdp7dc";
const STRIPE: &str = "api.stripe.com";
const OTHER: &str = "other.example";

fn with_stripe_key() -> (World, Internet) {
    let mut world = World::new();
    let internet = Internet::echoing(&mut world, &[STRIPE, OTHER]);
    world.write(".env", &format!("STRIPE_KEY=sk_test_{RANDOM}\nPORT=3000\n"));
    (world, internet)
}

/// What the servers have got, apart from the header with which boxgate asks for a plain answer.
fn sent(internet: &Internet) -> Vec<String> {
    let describe = |mut request: Received| {
        request.headers.remove("accept-encoding");
        format!("{} {} {:?}", request.method, request.target, request.headers)
    };
    internet.take().into_iter().map(describe).collect()
}

fn denial(world: &World, line: &str) -> Value {
    world.in_box(line).json()
}

#[test]
fn a_providers_key_needs_one_dialog_and_reaches_its_host_as_it_does_outside() {
    let (world, internet) = with_stripe_key();
    let line = format!(
        ". ./.env; curl -si https://{STRIPE}/a -H \"Authorization: Bearer $STRIPE_KEY\"; \
         curl -si https://{STRIPE}/b -u $STRIPE_KEY: -d x=1; curl -si \"https://{STRIPE}/c?x=1&api_key=$STRIPE_KEY\""
    );
    assert!(world.host(&line).contains(RANDOM));
    let outside = sent(&internet);

    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let refused = editor.prompt(&session, &line, "reject_once");
    assert_eq!((refused.dialogs.len(), sent(&internet).len()), (1, 0));
    assert!(refused.output().contains("the user rejected it"), "{refused:?}");

    let turn = editor.prompt(&session, &line, "allow_always");
    let [title] = turn.titles()[..] else { panic!("{turn:?}") };
    assert!(title.starts_with("Let the box use `STRIPE_KEY` with `api.stripe.com`?"), "{title}");
    assert_eq!(sent(&internet), outside);
    // The server has repeated all three spellings, in its body and in a link.
    let output = turn.output();
    assert!(output.contains("Bearer sk_test_*****") && output.contains("Basic *****"), "{output}");
    assert!(output.contains("api_key=sk_test_BoxgatePlaceholder"), "{output}");
    assert!(!editor.has_received(RANDOM) && !format!("{:?}", world.audit()).contains(RANDOM));
    let grant = &world.grants()[0];
    assert_eq!(
        (&grant["action"], &grant["pattern"]),
        (&"secret.use".into(), &"STRIPE_KEY api.stripe.com".into())
    );
}

#[test]
fn any_other_host_or_place_gets_only_the_placeholder() {
    let (world, internet) = with_stripe_key();
    world.settings(&format!("network.allow = ['{STRIPE}', '{OTHER}']"));
    world.boxgate(&["grants", "add", "secret.use", "STRIPE_KEY api.stripe.com"]).ok();
    let key = "-H \"Authorization: Bearer $STRIPE_KEY\"";
    for (request, is_swapped) in [
        (format!("https://{STRIPE}/ {key}"), true),
        (format!("https://{OTHER}/ {key}"), false),
        (format!("https://{OTHER}/ {key} -H 'Host: {STRIPE}'"), false),
        (format!("https://{STRIPE}:8443/ {key}"), false),
        (format!("https://{STRIPE}/?author=$STRIPE_KEY -H Idempotency-Key:$STRIPE_KEY"), false),
        (
            format!("https://{STRIPE}/$STRIPE_KEY?text=$STRIPE_KEY -A $STRIPE_KEY -d $STRIPE_KEY"),
            false,
        ),
    ] {
        world.in_box(&format!(". ./.env; curl -sf {request}")).ok();
        let [got] = &internet.take()[..] else { panic!("{request}") };
        let got = format!("{got:?}{}", String::from_utf8_lossy(&got.body));
        assert_eq!(
            (got.contains(RANDOM), got.contains("Placeholder")),
            (is_swapped, !is_swapped),
            "{got}"
        );
    }
    let foreign = format!(". ./.env; curl -s https://{STRIPE}/ -u stranger: -H X-Key:$STRIPE_KEY");
    assert!(denial(&world, &foreign)["rule"].as_str().unwrap().contains("another key"));
    // The request goes to the host of its connection, whatever it names itself.
    world.in_box(&format!(". ./.env; curl -sf https://{STRIPE}/ {key} -H 'Host: {OTHER}'")).ok();
    assert_eq!(internet.take()[0].headers["host"], STRIPE);
}

#[test]
fn a_key_is_followed_as_it_changes_and_an_answer_covers_only_its_own_file() {
    let (world, internet) = with_stripe_key();
    world.write(".env.production", "STRIPE_KEY=sk_live_Zk2Lq7Xw1Rb5Tn3Vy9f8\n");
    world.boxgate(&["grants", "add", "secret.use", "STRIPE_KEY api.stripe.com"]).ok();
    let call =
        |file| format!(". ./{file}; curl -s https://{STRIPE}/ -H \"X-Api-Key: $STRIPE_KEY\"");
    let mut shell = Shell::in_box(&world);
    assert!(
        shell.ok(&call(".env.production")).contains("STRIPE_KEY api.stripe.com .env.production")
    );
    assert!(shell.ok(&call(".env")).contains("sk_test_***"));
    assert_eq!(
        internet.take().iter().map(|it| &it.headers["x-api-key"]).collect::<Vec<_>>(),
        [&format!("sk_test_{RANDOM}")]
    );

    world.write(".env", "STRIPE_KEY=sk_test_Rb5Tn3Vy9f8Zk2Lq7Xw1\n");
    shell.ok(&call(".env"));
    assert_eq!(internet.take()[0].headers["x-api-key"], "sk_test_Rb5Tn3Vy9f8Zk2Lq7Xw1");
}

#[test]
fn the_settings_name_hosts_and_routes_for_a_value_from_a_command_a_file_or_the_environment() {
    let mut world = World::new();
    let internet = Internet::echoing(&mut world, &[OTHER]);
    world.write(".env", "\u{feff}PRINTED=old-value-1\r\nIN_FILE='a value/with+signs&1' # note\r\nBOTH=from-file-1\r\n");
    world.write("../vault", "from-command-1\n");
    world.set("BOTH", "from-environment-1");
    world.set("IN_ENV", "from-environment-2");
    world.set("UNNAMED_TOKEN", SECRET);
    world.settings(&format!(
        "[secrets]\nPRINTED = {{ hosts = ['{OTHER}'], command = 'cat vault' }}\nBOTH.hosts = ['{OTHER}']\n\
         IN_FILE.hosts = ['https://{OTHER}/']\nIN_ENV = {{ hosts = ['*.example:443'], routes = ['GET /v1/**'] }}\n\
         BROKEN = {{ hosts = ['{OTHER}'], command = ['false'] }}"
    ));
    let read = "FROM_FILE() { grep -o \"$1=[^ ]*\" .env | cut -d= -f2 | tr -d \"'\\r\"; }";
    let headers =
        "-H \"A: $PRINTED\" -H \"B: $(FROM_FILE PRINTED)\" -H \"C: $BOTH\" -H \"D: $IN_ENV\"";
    let seen = world
        .in_box(&format!(
            "{read}; env; curl -sf \"https://{OTHER}/v1/x?q=$(FROM_FILE IN_FILE)\" {headers}"
        ))
        .ok();
    let [got] = &internet.take()[..] else { panic!("{seen}") };
    assert_eq!(got.target, "/v1/x?q=a%20value%2Fwith%2Bsigns%261");
    assert_eq!(
        ["a", "b", "c", "d"].map(|name| &got.headers[name]),
        ["from-command-1", "from-command-1", "from-file-1", "from-environment-2"]
    );
    for hidden in ["from-command", "from-file", "from-environment", "signs", "UNNAMED_TOKEN"] {
        assert!(!seen.contains(hidden) && seen.contains("IN_ENV=BoxgatePlaceholder"), "{seen}");
    }

    for (request, rule) in [
        ("/v1/x -X DELETE -H \"D: $IN_ENV\"", "secrets.IN_ENV.routes"),
        ("/v1/../admin --path-as-is -H \"D: $IN_ENV\"", "secrets.IN_ENV.routes"),
        ("/app.git/git-receive-pack -u me:$BOTH -d x", "built in: a push asks"),
        ("/ -H \"D: $BROKEN\"", "the secret's command"),
        // The setting is for the secret, and does not open the host.
        ("/v1/x", "nobody to ask"),
    ] {
        assert_eq!(denial(&world, &format!("curl -s https://{OTHER}{request}"))["rule"], rule);
    }
    assert!(internet.take().is_empty());
}

#[test]
fn a_variable_of_a_known_shape_and_a_urls_password_need_no_settings() {
    let mut world = World::new();
    let internet = Internet::echoing(&mut world, &["api.github.com", OTHER]);
    world.set("GITHUB_TOKEN", format!("ghp_{RANDOM}"));
    world.write(".env", &format!("SEARCH_URL=https://app:Zk2%40Lq7Xw1@{OTHER}/index\n"));
    let line = ". ./.env; curl -s $SEARCH_URL; curl -s https://api.github.com/ -H \"Authorization: token $GITHUB_TOKEN\"";
    world.host(line);
    let outside = sent(&internet);
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let turn = editor.prompt(&session, &format!("{line}; env"), "allow_once");
    assert_eq!((turn.dialogs.len(), sent(&internet)), (2, outside), "{turn:?}");
    assert!(
        turn.output().contains("GITHUB_TOKEN=ghp_BoxgatePlaceholder")
            && !editor.has_received(RANDOM)
    );
}

#[test]
fn a_urls_whole_login_and_a_default_password_work_as_they_do_outside() {
    let mut world = World::new();
    let internet = Internet::echoing(&mut world, &[OTHER]);
    let logins =
        [format!("A_URL=https://{RANDOM}:x-oauth-basic"), "B_URL=https://app:elastic".into()];
    world.write(".env", &logins.map(|login| format!("{login}@{OTHER}/\n")).concat());
    let line = ". ./.env; curl -s $A_URL; curl -s $B_URL -A elasticsearch";
    world.host(line);
    let outside = sent(&internet);
    let (mut editor, session) = Editor::in_session(&world, &["shell", "--policy", "auto"]);
    let turn = editor.prompt(&session, line, "allow_once");
    assert_eq!(sent(&internet), outside);
    assert!(turn.output().contains("elasticsearch") && !editor.has_received(RANDOM), "{turn:?}");
}

#[test]
fn a_placeholder_that_was_cut_short_stands_for_one_value_or_is_refused() {
    let mut world = World::new();
    let internet = Internet::echoing(&mut world, &[STRIPE, OTHER]);
    world.write(".env.test", "A_TOKEN=9f8Zk2Lq7Xw1Rb5T\nB_TOKEN=4eC39HqLyjWDarjt\n");
    world.write(".env", &format!("C_TOKEN={RANDOM}\n"));
    world.host("git add -f .env.test && git commit -qm test");
    world.settings(&format!(
        "secrets.A_TOKEN.hosts = ['{STRIPE}', '{OTHER}']\nsecrets.B_TOKEN.hosts = ['{OTHER}']"
    ));
    let line = |host| {
        format!(". ./.env; . ./.env.test; curl -s https://{host}/ -H A:$A_TOKEN -H C:$C_TOKEN")
    };
    world.in_box(&line(STRIPE)).ok();
    let headers = &internet.take()[0].headers;
    assert!(headers["a"] == "9f8Zk2Lq7Xw1Rb5T" && headers["c"].starts_with("BoxgatePlaceholder"));
    assert!(denial(&world, &line(OTHER))["rule"].as_str().unwrap().contains("two short secrets"));
}

#[test]
fn an_npmrc_that_a_box_can_write_sends_no_variable_unasked() {
    let mut world = World::new();
    let internet = Internet::echoing(&mut world, &[OTHER]);
    world.set("CORP_TOKEN", RANDOM);
    world.settings(&format!("network.allow = ['{OTHER}']"));
    world.write("npmrc", &format!("//{OTHER}/:_authToken=${{CORP_TOKEN}}\n"));
    world.host("ln -s $PWD/npmrc ~/.npmrc");
    let has_token = || {
        world.in_box(&format!("curl -sf https://{OTHER}/gadget")).ok();
        format!("{:?}", internet.take()[0].headers).contains(RANDOM)
    };
    assert!(!has_token());
    world.boxgate(&["grants", "add", "secret.use", &format!("CORP_TOKEN {OTHER}")]).ok();
    assert!(has_token());
}

#[test]
fn deny_rules_capabilities_and_trust_bind_a_secret_too() {
    let (world, internet) = with_stripe_key();
    let call = |host| format!(". ./.env; curl -s https://{host}/ -u $STRIPE_KEY:");
    for (settings, rule) in [
        (
            format!("network.deny = ['{STRIPE}']\nsecrets.STRIPE_KEY.hosts = ['{STRIPE}']"),
            "network.deny",
        ),
        ("capabilities.allow = ['shell', 'net.connect']".into(), "capabilities.allow"),
        ("network.unlisted = 'deny'".into(), "network.unlisted"),
    ] {
        world.settings(&settings);
        let denial = denial(&world, &call(STRIPE));
        assert!(
            denial["action"] == "secret.use" && denial["rule"].as_str().unwrap().contains(rule),
            "{denial}"
        );
    }
    assert!(internet.take().is_empty());

    world.settings(&format!("network.allow = ['{OTHER}']"));
    world.write(".boxgate/project.toml", &format!("secrets.STRIPE_KEY.hosts = ['{OTHER}']"));
    assert!(!world.in_box(&call(OTHER)).ok().contains("***"));
    assert!(
        world
            .boxgate(&["trust", "--yes"])
            .ok()
            .contains("send the secret STRIPE_KEY to other.example")
    );
    assert!(world.in_box(&call(OTHER)).ok().contains("Basic ***"));
}

#[test]
fn a_bad_request_or_an_unreadable_answer_gets_a_clear_refusal_and_no_value() {
    let mut world = World::new();
    let internet = Internet::of(&mut world, &[OTHER], |request, client| {
        let body = &request.headers["x-key"];
        write!(
            client,
            "HTTP/1.1 200 OK\r\ncontent-encoding: br\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
    });
    world.set("KEY", SECRET);
    world.set("LINES", format!("{SECRET}\nX-Forged: 1"));
    world.settings(&format!("secrets.KEY.hosts = ['{OTHER}']\nsecrets.LINES.hosts = ['{OTHER}']"));
    for (options, status, words, reaches) in [
        ("-X TRACE -H \"X-Key: $KEY\"", "400", "TRACE is not passed on", 0),
        ("-H \"X-Key: $(yes $KEY | head -17 | xargs)\"", "400", "over 16 placeholders", 0),
        ("-H \"X-Key: $KEY $(printf %070000d 0)\"", "431", "", 0),
        ("-H \"X-Key: $LINES\"", "400", "a line break", 0),
        ("-H \"X-Key: $KEY\"", "502", "could not be checked", 1),
    ] {
        let seen =
            world.in_box(&format!("curl -s -w '%{{http_code}}' https://{OTHER}/ {options}")).stdout;
        assert!(seen.ends_with(status) && seen.contains(words) && !seen.contains(SECRET), "{seen}");
        assert_eq!(internet.take().len(), reaches, "{options}");
    }
    let distrusting = world.in_box(&format!(
        "curl -s --cacert /etc/ssl/certs/ISRG_Root_X1.pem --capath /none https://{OTHER}/"
    ));
    assert!(distrusting.stderr.contains("does not trust its certificate"), "{distrusting:?}");
}

#[test]
fn a_rule_with_a_method_and_a_path_allows_only_those_requests() {
    let (world, internet) = with_stripe_key();
    world.settings(&format!(
        "network.allow = ['GET {OTHER}/docs/*', 'GET {STRIPE}/v1/**']\nsecrets.STRIPE_KEY.hosts = ['{STRIPE}']"
    ));
    let line = format!(
        ". ./.env; curl -s https://{OTHER}/docs/a?x=1; curl -s https://{STRIPE}/v1/a/b -u $STRIPE_KEY:"
    );
    world.host(&line);
    let outside = sent(&internet);
    world.in_box(&line).ok();
    assert_eq!(sent(&internet), outside);
    for request in [
        format!("{OTHER}/docs/a -d x"),
        format!("{OTHER}/docs/a/b"),
        format!("{OTHER}/docs/%2e%2e"),
        format!("{OTHER}/upload"),
        format!("{STRIPE}/v1/charges -d x -u $STRIPE_KEY:"),
    ] {
        let denial = denial(&world, &format!(". ./.env; curl -s --path-as-is https://{request}"));
        assert!(denial["reason"].as_str().unwrap().contains("no route"), "{denial}");
    }
    for request in ["-H X-HTTP-Method-Override:DELETE", "-G -d _method=DELETE"] {
        let said = world.in_box(&format!("curl -s https://{OTHER}/docs/a {request}")).ok();
        assert!(said.contains("override the method"), "{said}");
    }
    assert!(internet.take().is_empty());
    assert!(world.audit().iter().any(|it| it["subject"] == "GET other.example/docs/a"));

    world.settings("network.allow = ['FETCH other.example/docs']");
    assert!(world.in_box("true").fails().contains("the method is GET"));
}
