use proptest::prelude::*;

use super::without_tokens;
use crate::testing::seeded;

/// `@@` stands for the token.
const PLACES: [&str; 19] = [
    r#"{"env": {"GITHUB_TOKEN": "@@", "PORT": "3000"}}"#,
    "{\"apiKey\":\n  \"@@\"}",
    r#"{"headers": {"Authorization": "@@", "X-API-Key": "@@"}}"#,
    r#"{"args": ["-y", "--api-key", "@@", "--token=@@"]}"#,
    r#"{"args": ["postgres://app:@@@db/app", "https://mcp.example/?api_key=@@"]}"#,
    r#"{"environment": [{"name": "DB_PASSWORD", "value": "@@"}]}"#,
    r#"{"allow": ["Bash(curl -H \"X-Auth: @@\" localhost)", "Bash(MY_SECRET=@@"]}"#,
    r#"{"command": "deploy --password \"@@\" now"}"#,
    "{\n  // \"OLD_TOKEN\": \"@@\",\n  \"a\": 1,\n}",
    "environment:\n  POSTGRES_PASSWORD: @@\n  USER: app\n",
    "environment:\n  - STRIPE_KEY=@@\n  - 'SECRET_KEY_BASE=@@'\n",
    "environment: {APP_SECRET: '@@', A: b}\n",
    "command:\n  - --token\n  - @@\n",
    "JWT_SECRET: |\n  @@\nNEXT: 1\n",
    "JWT_SECRET:\n  @@\nNEXT: 1\n",
    "[env]\nAPI_TOKEN = \"@@\"\n",
    "env = { API_TOKEN = '@@' }\n",
    "password = \"\"\"@@\"\"\"\n",
    "[auth]\nforge.password = @@\n",
];

#[test]
fn a_file_without_a_token_is_itself() {
    for text in [
        r#"{"env": {"A_TOKEN": "${A_TOKEN}", "B_KEY": "${input:api-key}", "C_SECRET": ""}}"#,
        r#"{"headers": {"Authorization": "Bearer ${env:TOKEN}"}, "password": true}"#,
        r#"{"allow": ["Bash(gh auth:*)", "Bash(gh auth status)"], "apiKeyHelper": "bin/key"}"#,
        r#"{"editor.tokenColorCustomizations": {"a": 1}, "auth": {"type": "x"}, "key": "f5"}"#,
        r#"{"clientId": "3f2b8c1e-9d4a-4e7b-a6c5-1b0d9e8f7a62", "MAX_THINKING_TOKENS": "9"}"#,
        r#"{"args": ["--no-auth", "--verbose", "@modelcontextprotocol/server-filesystem"]}"#,
        "image: db@sha256:9f2b8c1e9d4a4e7ba6c51b0d9e8f7a62\nA_TOKEN: ${A_TOKEN:?unset}\n",
        "auth:\n  image: auth\nports: ['5432:5432']\nurl: http://localhost:3000/a@b\n",
        "not a settings file at all",
    ] {
        assert_eq!(without_tokens(text).unwrap(), text);
    }
}

#[test]
fn a_random_value_goes_under_any_name_and_what_cannot_be_searched_has_no_copy() {
    let copy =
        without_tokens(r#"{"url": "https://a.example/s/q7Zp2Lx9Vb4Nc8Rt1Km5/mcp", "pass": 42}"#);
    assert_eq!(copy.unwrap(), r#"{"url": "https://a.example/s/hidden/mcp", "pass": 0}"#);
    assert_eq!(without_tokens("{\0\"\0"), None);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn only_the_token_goes_however_the_file_is_saved(
        place in proptest::sample::select(&PLACES[..]),
        token in "q[a-z0-9é_.!-]{3,12}z",
        line_end in proptest::sample::select(&["\n", "\r\n"][..]),
    ) {
        let place = place.replace('\n', line_end);
        let copy = without_tokens(&place.replace("@@", &token));
        prop_assert_eq!(copy, Some(place.replace("@@", "hidden")));
    }

    #[test]
    fn any_text_is_searched_without_a_panic(
        text in r#"(token|--key|é|\\|"|'|:|=| |\n|\||\$\{|\}|,|://|@|x){0,24}"#,
    ) {
        prop_assert!(without_tokens(&text).is_some());
    }
}
