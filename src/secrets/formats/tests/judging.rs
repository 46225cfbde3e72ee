use super::{parse, token};
use crate::secrets::formats::Format::{self, *};

/// Asserts both verdicts for each assignment in `lines`, which `|` or a line break separates.
fn assert_verdicts(lines: &str, is_harmless: bool, looks_secret: bool) {
    let is_wrong = |line: &&str| {
        let entry = parse(Dotenv, line).entries.remove(0);
        (entry.is_harmless(), entry.looks_secret()) != (is_harmless, looks_secret)
    };
    assert_eq!(
        lines.split(['|', '\n']).map(str::trim).filter(is_wrong).collect::<Vec<_>>(),
        [""; 0]
    );
}

fn secret_names(format: Format, text: &str) -> Vec<String> {
    let entries = parse(format, text).entries.into_iter();
    entries.filter(|it| it.looks_secret()).map(|it| it.name).collect()
}

#[test]
fn what_programs_need_to_start_is_harmless() {
    let lines = "A= | A=true | USE_AUTH=1 | PORT=5432 | A=30 | ACCESS_TOKEN_EXPIRE_MINUTES=11520
        NODE_ENV=development | LOG_LEVEL=debug | DB_HOST=db.internal | AWS_REGION=us-east-1
        APP_NAME=My Shop | APP_NAME=Cafe\u{301} ✅ | PORT='\"80\"' | TZ=Europe/Paris | JWT_ALGORITHM=HS256 | TOKEN_TTL=15m | A=127.0.0.1
        DB_USER=postgres | DB_PASSWORD_FILE=/run/secrets/db | AUTH_PROVIDER=google | PGHOST=db
        MODEL=claude-3-5-sonnet-20241022 | NODE_OPTIONS=--max-old-space-size=4096
        TOKEN=${TOKEN} | TOKEN=$GITHUB_TOKEN | TOKEN=${A:-} | TOKEN=${A:?must be set}
        AUTHORIZATION=Bearer ${env:TOKEN} | TOKEN={{ vault.token }} | TOKEN=op://vault/item/field
        PORT=${PORT:-3000} | A=${DB_HOST:-db} | DATABASE_URL=file:./dev.db
        A=http://localhost:3000/api/v1 | A=https://a.example,https://b.example | A=redis://cache/0
        A=postgres://app@db/app?sslmode=disable | A=postgres://app:${PASSWORD}@db:${PORT}/app
        A=https://h.example/@scope/ | NEXTAUTH_URL=http://localhost:3000 | A=ssh://git@h/a.git
        VITE_TITLE=anything at all! | NEXT_PUBLIC_SENTRY_DSN=https://abc123@o1.sentry.example/2";
    assert_verdicts(lines, true, false);
    assert_verdicts(
        &format!("{} | {}", token("VITE_KEY=pk_live_"), token("VITE_A=AIza")),
        true,
        false,
    );
}

#[test]
fn an_unknown_value_or_a_dummy_is_neither_harmless_nor_secret() {
    let lines = "A=hunter2 | A=postgres | A=1234 | A=$ECRET | A=!@%^ | PASSWORD_NAME=hunter2
        SECRET_KEY=changethis | PASSWORD=changeme | API_KEY=your-key-here | TOKEN=xxx
        TOKEN=<token> | API_KEY=sk-... | TOKEN=ghp_xxxxxxxxxxxxxxxxxxxx | TOKEN=CHANGE_ME
        DB_CONNECTION=app/hunter2@db | DB_USER=app:1234 | A=postgres://app:changethis@db/app | ADMIN=admin@example.com
        CLIENT_ID=3f2b8c1e-9d4a-4e7b-a6c5-1b0d9e8f7a62 | A=9f2b8c1e9d4a4e7ba6c51b0d9e8f7a629f2b8c1e
        A=https://github.example/a/9f2b8c1e9d4a4e7ba6c51b0d9e8f7a629f2b8c1e/plugin.js";
    assert_verdicts(lines, false, false);
}

#[test]
fn a_secret_is_known_by_its_key_or_its_shape() {
    let lines = "DB_PASSWORD=hunter2 | DB_PASSWORD=postgres | DB_PASSWORD=1234 | DB_PASSWORD=123456
        DB_PASS=localhost | PGPASSWORD=password | PASSWORD_PROD=hunter2 | API_KEY_2=abc | PIN=123
        PASSWORD=$ECRET1 | PASSWORD=${A}b | PASSWORD=${A:-hunter2} | HOST=${PASSWORD:-hunter2}
        PASSWORD=/a/b/c | PASSWORD=--a | PASSWORD=Sample#9 | SECRET_KEY_BASE=abc | API_KEYS=a,b
        A=https://u:pass@h | A=https://abc@h | A=https://h/?a=b&key=c | A=https://u:abc/@h.example
        SLACK_WEBHOOK_URL=https://h.example/a/b | SENTRY_DSN=https://abc@h/1 | PROXY=u:hunter2@h:80
        A=Server=h;Password=hunter2 | A=deploy --token hunter2 | VITE_URL=mysql://u:hunter2@h
        NODE_OPTIONS=--password=1234 | VITE_A=1 TOKEN=hunter2 | PASSWORD=test!@ | A=mysql://u:a b@h
        PASSWORD=<%= %q(a) %> | A=jdbc:sqlserver://h\\a;password=b";
    assert_verdicts(lines, false, true);
    for start in ["A=", "NAME=", "HOST=ghp_", "VITE_A=sk_live_", "VITE_A=ghp_", "URL=https://h/"] {
        assert_verdicts(&token(start), false, true);
    }
}

#[test]
fn a_secret_may_be_named_by_its_neighbour_or_its_parent() {
    let maven = "<s><server><id>a</id><username>b</username><password>c</password>
        <passphrase>${env.A}</passphrase><privateKey>d</privateKey><httpHeaders><property>
        <name>Private-Token</name><value>e</value></property></httpHeaders></server></s>";
    for (format, text, expected) in [
        (Xml, maven, "s.server.password s.server.privateKey s.server.httpHeaders.property.value"),
        (Json, r#"{"args": ["-y", "--api-key", "a", "--token=b", "c"]}"#, "args[2] args[3]"),
        (
            Json,
            r#"{"github-oauth": {"h.example": "a"}, "auth": {"type": "b"}}"#,
            "github-oauth.h.example",
        ),
        (
            Yaml,
            "env: [TOKEN=x, USER=y]\nsecrets: [db_password]\nnpmAuthIdent: a",
            "env[0] npmAuthIdent",
        ),
        (
            Yaml,
            "passwords: {user: a, b: c}\ndependencies: {password: a}",
            "passwords.b dependencies.password",
        ),
        (Yaml, "BUNDLE_GEMS__EXAMPLE: a:b\nBUNDLE_BUILD__PG: c", "BUNDLE_GEMS__EXAMPLE"),
        (
            Npmrc,
            "always-auth=true\nauth-type=web\n_auth=a\n//h/:_password=b",
            "_auth //h/:_password",
        ),
    ] {
        assert_eq!(secret_names(format, text).join(" "), expected);
    }
}

#[test]
fn a_package_with_a_secret_s_name_is_no_secret() {
    let text = "npmAuthToken: '${NPM_TOKEN-}'\npackageExtensions:\n  jsonwebtoken@*:
    dependencies: {registry-auth-token: ^5.0.0, jsonwebtoken: '*', a: 'npm:b@1'}
    peerDependenciesMeta: {jsonwebtoken: {optional: true}}";
    assert_eq!(secret_names(Yaml, text), [""; 0]);
}

#[test]
fn a_comment_is_secret_if_it_holds_a_value_and_not_if_it_explains_one() {
    let has_secret =
        |comment: &str| parse(Xml, &format!("<!-- {comment} -->")).has_secret_comment();
    for comment in [
        &token("old: "),
        "TOKEN=abc",
        "password: hunter2",
        "<password>a1</password>",
        "https://u:a1@h",
    ] {
        assert!(has_secret(comment), "{comment}");
    }
    for comment in [
        "The password of the role.",
        "password:",
        "Token: ask your team for one",
        "TOKEN=${TOKEN}",
        r#"password: <%= ENV["PASSWORD"] %>"#,
        r#"URL="postgres://myuser:mypass@localhost/a""#,
        "<password>proxypass</password>",
        &token("See https://docs.example/d/"),
    ] {
        assert!(!has_secret(comment), "{comment}");
    }
}
